"""A lightweight encoder: inverse perspective mapping (IPM) followed by a U-Net.

IPM projects the camera images onto the ground plane, which gives one top-down image of the road.
The projection has no learned parameters, so the encoder needs little training data and works with
any rig. It assumes a flat road.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self, cast

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from georeformer_core.model.config import BevConfig, IpmConfig, ModelConfig
from georeformer_core.model.encoder import Encoder
from georeformer_core.model.inputs import NetworkInput, Views
from georeformer_core.model.lanesegnet_faults import CAN_BUS_WIDTH
from georeformer_core.model.pretrained_features import FEATURE_CHANNELS, PretrainedFeatures
from georeformer_core.model.views import MIN_DEPTH_M, compute_cell_centers, get_ipm_size

_FEATURE_STRIDE = 4  # IPM pixels between two samples of the image features
_INITIAL_FEATURE_SCALE = 0.2  # a model that gains a backbone starts near its earlier output


class IpmEncoder(Encoder):
    """A strided stem reduces the IPM image to the BEV grid, on which a three-level U-Net runs."""

    # There are no camera embeddings, and the views are always the IPM pixels in row-major order.
    unused_input_names = ("camera_ids", "view_cell")

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        settings = cast(IpmConfig, config.encoder)
        stem_channels, *level_channels = settings.channels
        bev_channels = level_channels[0]
        self.ipm_size = get_ipm_size(config.bev)
        self.stem = nn.Sequential(
            _build_conv_block(3, stem_channels, kernel_size=4, stride=4),
            _build_conv_block(stem_channels, bev_channels, kernel_size=4, stride=2),
        )
        # Positional embeddings: blur and blind spots depend on a cell's position.
        self.rows = nn.Parameter(torch.zeros(bev_channels, config.bev.rows, 1))
        self.columns = nn.Parameter(torch.zeros(bev_channels, 1, config.bev.columns))
        self.first = _ResidualBlock(bev_channels)
        self.downs = nn.ModuleList(
            nn.Sequential(
                _build_conv_block(in_channels, out_channels, stride=2),
                _ResidualBlock(out_channels),
                _ResidualBlock(out_channels),
            )
            for in_channels, out_channels in pairwise(level_channels)
        )
        self.narrows = nn.ModuleList(  # reduce the channel count before each upsampling
            _build_conv_block(in_channels, out_channels, kernel_size=1)
            for in_channels, out_channels in pairwise(level_channels[::-1])
        )
        self.ups = nn.ModuleList(_ResidualBlock(channels) for channels in level_channels[-2::-1])
        self.image_features = None
        if settings.backbone is not None:
            self.image_features = PretrainedFeatures(settings.backbone)
            self.feature_projection = nn.Conv2d(FEATURE_CHANNELS, bev_channels, 2, stride=2)
            self.feature_projection.weight.data *= _INITIAL_FEATURE_SCALE
        self.output = nn.Sequential(
            nn.Linear(bev_channels, config.width), nn.LayerNorm(config.width)
        )

    @staticmethod
    def compute_views(bev: BevConfig, projections: Tensor, extents: Tensor) -> Views:
        """Assign each IPM pixel to the camera in whose image it is nearest the center column."""
        # Training calls this for every augmented frame. Processing one camera at a time keeps the
        # intermediate arrays in the CPU cache, and cv2.copyTo is several times faster than
        # np.where.
        rows, columns = get_ipm_size(bev)
        x_m = bev.low_m[0] + bev.size_m[0] / columns * (np.arange(columns, dtype=np.float32) + 0.5)
        y_m = bev.low_m[1] + bev.size_m[1] / rows * (np.arange(rows, dtype=np.float32) + 0.5)
        best_camera = np.zeros((rows, columns), np.int32)
        best_u, best_v = np.zeros((2, rows, columns), np.float32)
        # The distance from the center column, in image widths: 0.5 is the left or right edge.
        best_distance = np.full((rows, columns), 0.5, np.float32)
        for index, (max_u, max_v) in enumerate(extents.tolist()):
            per_x, per_y, per_z, origin = projections[index].numpy().T[..., None, None]
            u, v, depth = per_x * x_m + (per_y * y_m[:, None] + (per_z * bev.ground_z + origin))
            is_best = depth > MIN_DEPTH_M
            with np.errstate(divide="ignore", invalid="ignore"):
                u /= depth
                v /= depth
            distance = np.abs(u * (1 / max_u) - 0.5)
            is_best &= (distance < best_distance) & (v > 0) & (v < max_v)
            mask = is_best.view(np.uint8)
            for source, target in (distance, best_distance), (u, best_u), (v, best_v):
                cv2.copyTo(source, mask, target)
            cv2.copyTo(np.full_like(best_camera, index), mask, best_camera)

        cell = np.arange(best_camera.size, dtype=np.int32)
        uv = cv2.merge([best_u, best_v]).reshape(-1, 1, 2)
        weight = (best_distance < 0.5).astype(np.float32)
        fields = best_camera.ravel(), cell, uv, weight.ravel()
        return Views(*(torch.from_numpy(field)[None] for field in fields))

    def forward(self, inputs: NetworkInput, features: Sequence[Tensor] = ()) -> Tensor:
        x = self.stem(compute_ipm_image(inputs, *self.ipm_size))
        if self.image_features is not None:
            x = x + self.feature_projection(self._project_features(self.image_features, inputs))
        x = self.first(x + (self.rows + self.columns).to(x.dtype))
        skips = []
        for down in self.downs:
            skips.append(x)
            x = down(x)
        for reduce_channels, up in zip(self.narrows, self.ups, strict=True):
            x = up(skips.pop() + F.interpolate(reduce_channels(x), scale_factor=2))
        return self.output(x.permute(0, 2, 3, 1))

    def make_fused_copy(self, device: torch.device, dtype: torch.dtype) -> Self:
        fused = super().make_fused_copy(device, dtype)
        if fused.image_features is not None:
            fused.image_features.fold_batch_norms()
        return fused

    def load_backbone_weights(self, timm_name: str) -> None:
        if self.image_features is None:
            super().load_backbone_weights(timm_name)
        else:
            self.image_features.load_backbone_weights(timm_name)

    def _project_features(self, extractor: PretrainedFeatures, inputs: NetworkInput) -> Tensor:
        """Return the image features on the ground plane, at twice the BEV grid's resolution."""
        features = extractor(inputs.images.flatten(0, 1)).unflatten(0, inputs.images.shape[:2])
        subsample = slice(_FEATURE_STRIDE // 2, None, _FEATURE_STRIDE)
        views = Views._make(
            field.unflatten(1, self.ipm_size)[:, subsample, subsample].flatten(1, 2)
            for field in inputs.views
        )
        rows, columns = (size // _FEATURE_STRIDE for size in self.ipm_size)
        return compute_ipm_image(inputs._replace(images=features, views=views), rows, columns)


def compute_ipm_image(inputs: NetworkInput, rows: int, columns: int) -> Tensor:
    """Project the camera images, or feature maps in their layout, onto the ground plane.

    Args:
        inputs: A batch whose views come from `IpmEncoder.compute_views`.
        rows: The IPM image's height, from `get_ipm_size`.
        columns: The IPM image's width, from `get_ipm_size`.

    Returns:
        (batch, channels, rows, columns), which is zero where no camera sees the ground.
    """
    batch_size, camera_count, height, _, _ = inputs.images.shape
    views = inputs.views
    grid = 2 * views.uv[:, :, 0] - 1
    # The images are stacked vertically so that one grid_sample reads all of them. The clamp
    # prevents interpolation across the border between two images.
    y_in_image = grid[..., 1].clamp(1 / height - 1, 1 - 1 / height)
    grid[..., 1] = (y_in_image + (2 * views.camera + 1)) / camera_count - 1
    colors = F.grid_sample(
        inputs.images.flatten(1, 2).permute(0, 3, 1, 2),
        grid.view(batch_size, rows, columns, 2),
        padding_mode="border",
        align_corners=False,
    )
    return colors * views.share.view(batch_size, 1, rows, columns)


def make_ipm_input(ipm_images: Tensor, is_visible: Tensor) -> NetworkInput:
    """Wrap precomputed IPM images as the input of one virtual top-down camera.

    Args:
        ipm_images: (batch, rows, columns, 3) normalized RGB.
        is_visible: (batch, rows, columns) mask of the pixels that a real camera saw, optionally
            with a trailing dimension of size 1.
    """
    batch_size, rows, columns, _ = ipm_images.shape
    device = ipm_images.device
    uv = compute_cell_centers(rows, columns, device)[:, None].expand(batch_size, -1, -1, -1)
    cell = torch.arange(rows * columns, device=device).expand(batch_size, -1)
    camera_ids = cell.new_zeros(batch_size, 1)
    views = Views(camera_ids.expand_as(cell), cell, uv, is_visible.flatten(1).float())
    can_bus = ipm_images.new_zeros(batch_size, CAN_BUS_WIDTH)
    return NetworkInput(ipm_images[:, None], camera_ids, views, can_bus)


def _build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    padding = (kernel_size - stride + 1) // 2
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = _build_conv_block(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x)
