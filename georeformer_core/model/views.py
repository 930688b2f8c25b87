"""Geometry of the BEV grid: cell centers, the IPM image size, and projection into the cameras."""

import torch
from torch import Tensor

from georeformer_core.model.config import BevConfig

POINTS_PER_PILLAR = 4
MIN_DEPTH_M = 1e-5  # a point at a smaller depth counts as behind the camera
_IPM_PIXELS_PER_CELL = 8  # the total stride of the IPM encoder's stem


def compute_cell_centers(rows: int, columns: int, device: torch.device | None = None) -> Tensor:
    """Return the (rows * columns, 2) cell centers in row-major order, as x and y from 0 to 1."""
    x = (torch.arange(columns, device=device) + 0.5) / columns
    y = (torch.arange(rows, device=device) + 0.5) / rows
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1).flatten(0, 1)


def get_ipm_size(bev: BevConfig) -> tuple[int, int]:
    """Return the height and width, in pixels, of the inverse perspective mapping (IPM) image."""
    return bev.rows * _IPM_PIXELS_PER_CELL, bev.columns * _IPM_PIXELS_PER_CELL


def project_pillars(bev: BevConfig, projections: Tensor, extents: Tensor) -> tuple[Tensor, Tensor]:
    """Project each cell's pillar, a vertical line of points through its center, into every camera.

    The arguments are those of `Encoder.compute_views`.

    Returns:
        The image coordinates (cameras, cells, POINTS_PER_PILLAR, 2), from 0 to 1 across the padded
        image, and the visibility mask (cameras, cells, POINTS_PER_PILLAR).
    """
    z_m = bev.low_m[2] + bev.size_m[2] * (torch.arange(POINTS_PER_PILLAR) + 0.5) / POINTS_PER_PILLAR
    xy_m = compute_cell_centers(bev.rows, bev.columns) * torch.tensor(bev.size_m[:2])
    xy_m += torch.tensor(bev.low_m[:2])

    points = torch.ones(len(xy_m), POINTS_PER_PILLAR, 4)  # homogeneous coordinates
    points[..., :2] = xy_m[:, None]
    points[..., 2] = z_m
    scaled_uv, depth = torch.einsum("cij,npj->cnpi", projections, points).split([2, 1], dim=-1)
    uv = scaled_uv / depth.clamp(min=MIN_DEPTH_M)
    in_bounds = (uv > 0) & (uv < extents[:, None, None]) & (depth > MIN_DEPTH_M)
    return uv, in_bounds.all(dim=-1)
