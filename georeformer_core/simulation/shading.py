"""Per-pixel effects of the varied look: ground shading, obstacle texture and camera exposure."""

from functools import cache

import cv2
import numpy as np

from georeformer_core.simulation.ground import Tile
from georeformer_core.simulation.obstacles import BoxArray
from georeformer_core.utils.types import Floats, Pixels

_NEUTRAL = 128  # the uint8 texture value that has no effect: a gain of 1, or an offset of 0
_NOISE_SIZE_PX = 512
_NOISE_STD = 32
_LIGHT_MAP_DOWNSCALE = 3  # relative to the tile
_DEAD_LEAVES_SIZE_PX, _DEAD_LEAVES_CROP_PX = 1536, 512
_DEAD_LEAVES_COUNT = 30_000


class GroundShader:
    """Multiplies ground tiles by shadows, stains and asphalt grain, with random strengths."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._grain_std, self._stain_std = rng.uniform(0.01, 0.09), rng.uniform(0.02, 0.16)
        is_sunny = rng.random() < 0.65
        self._shadow_gain = rng.uniform(0.35, 0.8) if is_sunny else 0.93
        self._foliage_threshold = rng.uniform(0.6, 3)  # in standard deviations of the noise
        azimuth = rng.uniform(0, 2 * np.pi)
        # The offset of a point's shadow on the ground, per meter of its height.
        self._shadow_vector = rng.uniform(0.3, 1.6) * np.array([np.cos(azimuth), np.sin(azimuth)])
        self._noise_offset_px = rng.uniform(0, _NOISE_SIZE_PX, 2)

    def shade_tile(self, tile: Tile, shadow_casters: BoxArray) -> None:
        """Shade `tile.image` in place."""
        image, tile_from_world = tile
        light_map = cv2.resize(self._draw_light_map(tile, shadow_casters), image.shape[:2])
        noise = self._warp_noise(tile_from_world, len(image), texel_size_m=0.06, exponent=0.6)
        contrast = _NEUTRAL / _NOISE_STD * self._grain_std
        grain = cv2.convertScaleAbs(noise, alpha=contrast, beta=_NEUTRAL * (1 - contrast))
        gain = cv2.multiply(light_map, grain, scale=1 / _NEUTRAL)
        cv2.multiply(image, cv2.cvtColor(gain, cv2.COLOR_GRAY2RGB), image, 1 / _NEUTRAL)

    def _draw_light_map(self, tile: Tile, shadow_casters: BoxArray) -> Pixels:
        """Return the low-resolution uint8 gain of the shadows and the stains."""
        size_px = len(tile.image) // _LIGHT_MAP_DOWNSCALE
        scale = size_px / len(tile.image)
        map_from_world = np.diag([scale, scale, 1]) @ tile.tile_from_world

        foliage = self._warp_noise(map_from_world, size_px, texel_size_m=0.3, exponent=1.2)
        is_shadow = foliage > _NEUTRAL + _NOISE_STD * self._foliage_threshold
        light = np.where(is_shadow, np.float32(self._shadow_gain), np.float32(1))
        corner_xy = np.tile(shadow_casters.footprints, (1, 2, 1))
        corner_heights_m = shadow_casters.heights_m.repeat(4, axis=1)[..., None]
        shadows_xy = corner_xy + corner_heights_m * self._shadow_vector
        shadows_px = shadows_xy @ map_from_world[:2, :2].T + map_from_world[:2, 2]
        for points in shadows_px.astype(np.int32):
            cv2.fillConvexPoly(light, cv2.convexHull(points), self._shadow_gain)

        noise = self._warp_noise(map_from_world, size_px, texel_size_m=0.45, exponent=1.6)
        contrast = _NEUTRAL / _NOISE_STD * self._stain_std
        stains = _NEUTRAL + (noise.astype(np.float32) - _NEUTRAL) * contrast
        return cv2.convertScaleAbs(cv2.blur(light, (2, 2)) * stains)

    def _warp_noise(
        self, output_from_world: Floats, size_px: int, texel_size_m: float, exponent: float
    ) -> Pixels:
        """Return square noise that is fixed in the world frame, so it moves with the road."""
        noise_from_world = np.column_stack([np.eye(2) / texel_size_m, self._noise_offset_px])
        noise_from_output = noise_from_world @ np.linalg.inv(output_from_world)
        noise_from_output[:, 2] %= _NOISE_SIZE_PX
        # Repeating the texture is several times faster than OpenCV's BORDER_WRAP.
        repeat_count = 1 + int((noise_from_output @ [size_px, size_px, 1]).max()) // _NOISE_SIZE_PX
        texture = np.tile(_generate_noise_texture(exponent), (repeat_count, repeat_count))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(texture, noise_from_output, (size_px, size_px), flags=flags)


def add_obstacle_texture(image: Pixels, offset_px: tuple[float, float], strength: float) -> Pixels:
    """Add a screen-space texture that imitates detail such as windows, lamps and foliage.

    Args:
        image: (height, width, 3) uint8. The texture is scaled to this size.
        offset_px: The x and y of the crop in the texture. Any value is wrapped into range.
        strength: The factor on the zero-mean texture.

    Returns:
        A new image of the same shape and type.
    """
    height_px, width_px = image.shape[:2]
    left, top = (int(value) % (_DEAD_LEAVES_SIZE_PX - _DEAD_LEAVES_CROP_PX) for value in offset_px)
    rows, columns = slice(top, top + _DEAD_LEAVES_CROP_PX), slice(left, left + _DEAD_LEAVES_CROP_PX)
    texture = cv2.resize(_generate_dead_leaves_texture()[rows, columns], (width_px, height_px))
    return cv2.addWeighted(image, 1, texture, strength, -_NEUTRAL * strength)


def apply_exposure(
    image: Pixels, camera_rng: np.random.Generator, frame_rng: np.random.Generator
) -> None:
    """Apply a random camera response curve.

    Args:
        image: (height, width, 3) uint8, modified in place.
        camera_rng: Determines the gain, white balance, gamma and veiling glare. Seed it equally
            for every frame of one camera.
        frame_rng: Determines the small change in gain from frame to frame.
    """
    log_gain = camera_rng.normal(-0.08, 0.2) + frame_rng.normal(0, 0.04)
    channel_gains = np.exp(log_gain + camera_rng.normal(0, 0.035, 3))
    gamma, glare = np.exp(camera_rng.normal(0, 0.14)), 0.12 * camera_rng.random() ** 2
    response = glare + (1 - glare) * channel_gains * np.linspace(0, 1, 256)[:, None] ** gamma
    lookup_table = (255 * response.clip(0, 1)).round().astype(np.uint8)
    cv2.LUT(image, lookup_table[None], image)


@cache
def _generate_noise_texture(exponent: float) -> Pixels:
    """Return tileable uint8 noise whose amplitude spectrum is 1 / frequency**exponent."""
    shape = _NOISE_SIZE_PX, _NOISE_SIZE_PX
    frequencies = np.hypot(np.fft.fftfreq(_NOISE_SIZE_PX)[:, None], np.fft.rfftfreq(_NOISE_SIZE_PX))
    white_noise = np.random.default_rng(round(100 * exponent)).normal(size=shape)
    noise = np.fft.irfft2(np.fft.rfft2(white_noise) / (frequencies + 0.01) ** exponent)
    texture = _NEUTRAL + _NOISE_STD * (noise - noise.mean()) / noise.std()
    return texture.clip(0, 255).astype(np.uint8)


@cache
def _generate_dead_leaves_texture() -> Pixels:
    """Return a sample of the dead leaves model, which has the statistics of natural images.

    It consists of rectangles with power-law sizes that occlude each other.
    """
    rng, count = np.random.default_rng(0), _DEAD_LEAVES_COUNT
    texture = np.full((_DEAD_LEAVES_SIZE_PX, _DEAD_LEAVES_SIZE_PX, 3), _NEUTRAL, np.uint8)
    scales_px = (2.5 / np.sqrt(rng.random((count, 1)))).clip(max=60)
    half_sizes_px = scales_px * np.exp(rng.normal(0, 0.7, (count, 2)))
    centers_px = rng.uniform(0, _DEAD_LEAVES_SIZE_PX, (count, 2))
    corners = np.stack([centers_px - half_sizes_px, centers_px + half_sizes_px], axis=1).astype(int)
    colors = _NEUTRAL + rng.laplace(0, 32, (count, 1)) + rng.laplace(0, 6, (count, 3))
    for (top_left, bottom_right), color in zip(corners.tolist(), colors.tolist(), strict=True):
        cv2.rectangle(texture, top_left, bottom_right, color, cv2.FILLED)
    return texture
