"""Projects the ground texture into cameras: by a homography if it is flat, else by ray casting."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from georeformer_core.geometry.camera import Camera
from georeformer_core.geometry.pose import Pose
from georeformer_core.simulation.ground import Color, GroundTexture, Palette, Tile
from georeformer_core.simulation.terrain import HeightField
from georeformer_core.utils.types import Floats, Pixels


class TileLevel(NamedTuple):
    """One level of detail of the ground texture. Sequences of levels run from far to near."""

    range_m: float  # the level is used up to this distance from the camera
    pixel_size_m: float


DETAILED_TILES = (TileLevel(150.0, 0.25), TileLevel(70.0, 0.1), TileLevel(12.0, 0.016))
FAST_TILES = (TileLevel(70.0, 0.1),)  # for small images, which cannot resolve more

# A near tile is larger than its range, so that it covers the corners of every view.
_NEAR_TILE_SCALE = 1.35
_MAX_NEAR_TILE_RANGE_M = 20.0
_HORIZON_DISTANCE_M = 1e4
_FAR_PLANE_M = 400.0
_RAY_COLUMN_STRIDE = 16  # along an image row, ground coordinates are nearly linear
_HAZE_LEVEL = 245


def render_flat_ground(
    ground: GroundTexture,
    world_from_ego: Pose,
    cameras: Sequence[Camera],
    tile_levels: Sequence[TileLevel] = DETAILED_TILES,
) -> list[Pixels]:
    """Render flat ground and the sky.

    Args:
        ground: The ground texture.
        world_from_ego: A planar pose.
        cameras: Pinhole cameras in an ego frame that has the road at z = 0.
        tile_levels: The levels of detail. Each fills one band of image rows.

    Returns:
        One (height, width, 3) uint8 RGB image for each camera.
    """
    palette = ground.palette
    images, band_edges = [], []
    for camera in cameras:
        top_rows = [camera.find_first_road_row(0.0, level.range_m) for level in tile_levels]
        horizon_row = camera.find_first_road_row(0.0, _HORIZON_DISTANCE_M)
        image = np.empty((camera.height_px, camera.width_px, 3), np.uint8)
        _draw_sky(image, horizon_row, palette.sky)
        image[horizon_row : top_rows[0]] = palette.roadside
        images.append(image)
        band_edges.append([*top_rows, camera.height_px])

    world_from_road = np.vstack([world_from_ego.matrix[:2, [0, 1, 3]], [0, 0, 1]])
    for index, (range_m, pixel_size_m) in enumerate(tile_levels):
        is_near_tile = index > 0 and index == len(tile_levels) - 1
        half_size_m = _NEAR_TILE_SCALE * range_m if is_near_tile else range_m
        tile = ground.draw_tile(world_from_ego.translation[:2], half_size_m, pixel_size_m)
        for image, camera, edges in zip(images, cameras, band_edges, strict=True):
            top, bottom = edges[index : index + 2]
            if top < bottom:
                band_camera = camera.crop(0, top, camera.width_px, bottom - top)
                road_from_band = np.linalg.inv(band_camera.image_from_road(0.0))
                cv2.warpPerspective(
                    tile.image,
                    tile.tile_from_world @ world_from_road @ road_from_band,
                    band_camera.size_px,
                    image[top:bottom],
                    cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                    borderValue=palette.roadside,
                )
    return images


def render_height_field(
    draw_tile: Callable[[float, float], Tile],
    palette: Palette,
    planar_pose: Pose,
    height_field: HeightField,
    cameras: Sequence[Camera],
    tile_levels: Sequence[TileLevel],
) -> list[Pixels]:
    """Render curved ground and the sky by ray casting.

    Args:
        draw_tile: Returns the tile around the vehicle for a half size and a pixel size in meters.
        palette: The colors of the sky and of the ground outside the tiles.
        planar_pose: The vehicle's position and heading in the world frame.
        height_field: The ground in the ego frame.
        cameras: Pinhole cameras in the ego frame.
        tile_levels: The levels of detail. Nearer levels overwrite farther ones.

    Returns:
        One (height, width, 3) uint8 RGB image for each camera.
    """
    images, intersections = [], []
    for camera in cameras:
        ego_xy, depths_m = _cast_camera_rays(camera, height_field)
        horizon_row = int(np.append(np.isfinite(depths_m).any(axis=1), True).argmax())
        image = np.empty((camera.height_px, camera.width_px, 3), np.uint8)
        _draw_sky(image, horizon_row, palette.sky)
        # Broadcasting a whole row is faster than broadcasting one color.
        image[horizon_row:] = np.full((camera.width_px, 3), palette.roadside, np.uint8)
        images.append(image)
        world_xy = planar_pose.translation[:2] + ego_xy @ planar_pose.rotation[:2, :2].T
        intersections.append((world_xy, depths_m))

    for range_m, pixel_size_m in tile_levels:
        half_size_m = _NEAR_TILE_SCALE * range_m if range_m < _MAX_NEAR_TILE_RANGE_M else range_m
        tile = draw_tile(half_size_m, pixel_size_m)
        for image, (world_xy, depths_m) in zip(images, intersections, strict=True):
            is_row_in_range = (depths_m < range_m).any(axis=1)
            if is_row_in_range.any():
                top = int(is_row_in_range.argmax())
                _map_texture(image[top:], tile, world_xy[top:])
    return images


def _cast_camera_rays(camera: Camera, height_field: HeightField) -> tuple[Floats, Floats]:
    """Cast one ray per `_RAY_COLUMN_STRIDE` columns of each row, with padding on both sides.

    Returns:
        The ground points (rows, rays, 2) in the ego frame, and their depths (rows, rays) in
        meters. The depth is infinite beyond the far plane.
    """
    ray_indices = np.arange(-1, camera.width_px // _RAY_COLUMN_STRIDE + 2)
    u, v = np.meshgrid((ray_indices + 0.5) * _RAY_COLUMN_STRIDE - 0.5, np.arange(camera.height_px))
    ego_from_pixels = camera.ego_from_camera.rotation @ np.linalg.inv(camera.intrinsics)
    directions = (np.dstack([u, v, np.ones(u.shape)]) @ ego_from_pixels.T).astype(float)
    eye = camera.ego_from_camera.translation
    depths_m = 1 / height_field.cast_rays(eye, directions).clip(min=1 / _HORIZON_DISTANCE_M)
    ego_xy = eye[:2] + directions[..., :2] * depths_m[..., None]
    return ego_xy, np.where(depths_m < _FAR_PLANE_M, depths_m, np.inf)


def _map_texture(image: Pixels, tile: Tile, world_xy: Floats) -> None:
    """Sample `tile` into `image`, interpolating between the rays' ground points `world_xy`."""
    ray_uv = world_xy @ tile.tile_from_world[:2, :2].T + tile.tile_from_world[:2, 2]
    row_count, ray_count, _ = ray_uv.shape
    padded_uv = cv2.resize(ray_uv.astype(np.float32), (ray_count * _RAY_COLUMN_STRIDE, row_count))
    pixel_uv = padded_uv[:, _RAY_COLUMN_STRIDE : _RAY_COLUMN_STRIDE + image.shape[1]]
    cv2.remap(tile.image, pixel_uv, None, cv2.INTER_LINEAR, image, cv2.BORDER_TRANSPARENT)


def _draw_sky(image: Pixels, horizon_row: int, color: Color) -> None:
    """Fill the rows above `horizon_row` with a gradient from `color` to haze."""
    haze_weights = np.linspace(0, 0.7, horizon_row)[:, None] ** 2
    row_colors = (color + haze_weights * np.subtract(_HAZE_LEVEL, color)).astype(np.uint8)
    image[:horizon_row] = row_colors[:, None].repeat(image.shape[1], axis=1)
