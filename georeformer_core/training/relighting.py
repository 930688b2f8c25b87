"""Batched photometric augmentation of IPM images, which imitates real lighting and cameras."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from georeformer_core.model.config import BevConfig
from georeformer_core.model.views import compute_cell_centers, get_ipm_size

_SKIP_PROBABILITY = 0.15
_CAMERA_XY_M = 1.3, 0.0  # a typical center of the cameras in the ego frame
_MIN_VISIBLE_RANGE_M = 3.0  # the typical distance from there to the nearest visible road


class RandomRelighting:
    """Adds shadows, glare, occlusion by the ego vehicle, color shifts, haze, blur and noise."""

    def __init__(self, bev: BevConfig, device: torch.device) -> None:
        rows, columns = get_ipm_size(bev)
        cell_centers = compute_cell_centers(rows, columns).view(rows, columns, 2)
        xy_m = cell_centers * torch.tensor(bev.size_m[:2]) + torch.tensor(bev.low_m[:2])
        self._xy_m = (xy_m - torch.tensor(_CAMERA_XY_M)).to(device)
        # Sampling grids from -1 to 1. Camera effects are uniform in a panorama around the
        # cameras, and shadows are uniform on the ground.
        azimuth = torch.atan2(self._xy_m[..., 1], self._xy_m[..., 0]) / math.pi
        range_m = self._xy_m.norm(dim=-1).clamp(min=_MIN_VISIBLE_RANGE_M)
        depression = 2 * _MIN_VISIBLE_RANGE_M / range_m - 1
        self._panorama_grid = torch.stack([azimuth, depression], dim=-1)
        self._ground_grid = (2 * cell_centers - 1).to(device)

    def __call__(self, images: Tensor, seed: int) -> Tensor:
        """Return the augmented RGB `images` (batch, rows, columns, 3), with values from 0 to 1."""
        rng = _BatchRandomGenerator(len(images), seed, images.device)
        panorama, ground = self._panorama_grid, self._ground_grid

        # Radial streaks, tree shadows and glare.
        streaks = rng.sample_noise(panorama, 5, 320)
        foliage = rng.sample_noise(ground, 10, 20) + 0.4 * rng.sample_noise(ground, 50, 100)
        shadow = (4 * (foliage - rng.uniform(0, 1.5))).clamp(0, 1) * rng.sample_strength(0.3, 0.65)
        illumination = (1 - shadow) * (1 + streaks * rng.sample_strength(0.5, 0.12))
        glare = rng.sample_noise(panorama, 8, 48).relu() * rng.sample_strength(0.4, 0.15)
        x = torch.addcmul(glare * rng.uniform(0.6, 1.4, 3), images, illumination)

        # The ego vehicle's hood and trunk, as an ellipse.
        offset_m = self._xy_m - rng.uniform(-1, 1, 2) * self._xy_m.new_tensor([1.5, 0.3])
        semi_axes_m = (3 + 3 * rng.uniform(0, 1, 2)) * self._xy_m.new_tensor([1.1, 0.75])
        is_body = (offset_m / semi_axes_m).norm(dim=-1, keepdim=True) < 1
        body_color = rng.uniform(0, 0.8) * rng.uniform(0.8, 1.2, 3) + 0.1 * streaks
        x = torch.where(is_body & (rng.uniform(0, 1) < 0.4), body_color, x)

        x = torch.lerp(x.mean(dim=-1, keepdim=True), x, rng.uniform(0.25, 1.4))  # saturation
        gain = (rng.normal(0.2) + rng.normal(0.07, 3) - 0.08).exp()  # exposure and white balance
        x = (x * gain).clamp(0, 1) ** rng.normal(0.2).exp()  # gamma
        x = torch.lerp(x, rng.uniform(0.2, 0.7), rng.sample_strength(0.4, 0.4))  # haze
        x = torch.lerp(x, _apply_box_blur(x), rng.uniform(-0.6, 0.7))  # sharpening or blur
        x = x + rng.sample_noise(panorama, 96, 1200) * rng.sample_strength(0.6, 0.03)  # noise
        return torch.where(rng.uniform(0, 1) < _SKIP_PROBABILITY, images, x.clamp(0, 1))


def _apply_box_blur(images: Tensor) -> Tensor:
    """Apply a separable 3 x 3 box filter. `avg_pool2d` is slower with three channels."""
    x = F.pad(images[None], (0, 0, 1, 1, 1, 1), mode="replicate")[0]
    x = x[:, :-2] + x[:, 1:-1] + x[:, 2:]
    return (x[:, :, :-2] + x[:, :, 1:-1] + x[:, :, 2:]) / 9


class _BatchRandomGenerator:
    """Draws independent values for each image, by default with shape (batch, 1, 1, channels)."""

    def __init__(self, batch_size: int, seed: int, device: torch.device) -> None:
        self._batch_size, self._device = batch_size, device
        self._generator = torch.Generator(device).manual_seed(seed)

    def uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return self._allocate(1, 1, channels).uniform_(low, high, generator=self._generator)

    def normal(self, std: float, channels: int = 1) -> Tensor:
        return self._allocate(1, 1, channels).normal_(0, std, generator=self._generator)

    def sample_strength(self, probability: float, maximum: float) -> Tensor:
        """Return a uniform value from 0 to `maximum` with `probability`, and otherwise 0."""
        return self.uniform(maximum - maximum / probability, maximum).relu()

    def sample_noise(self, grid: Tensor, rows: int, columns: int) -> Tensor:
        """Interpolate `rows` x `columns` Gaussian noise at `grid` (height, width, 2).

        Returns:
            Value noise (batch, height, width, 1).
        """
        noise = self._allocate(rows, columns).normal_(generator=self._generator)
        sampled = F.grid_sample(noise[None], grid[None], padding_mode="border", align_corners=False)
        return sampled[0, ..., None]

    def _allocate(self, *shape: int) -> Tensor:
        return torch.empty(self._batch_size, *shape, device=self._device)
