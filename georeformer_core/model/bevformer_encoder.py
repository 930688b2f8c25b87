"""The paper's encoder (section III-A): ResNet-50, a feature pyramid and BEVFormer."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from georeformer_core.model import lanesegnet_faults
from georeformer_core.model.backbone import LEVEL_COUNT, Backbone, FeaturePyramid
from georeformer_core.model.config import HEAD_COUNT, BevConfig, BevFormerConfig, ModelConfig
from georeformer_core.model.deformable import (
    DeformableSampler,
    FeatureMaps,
    SamplingPattern,
    make_radial_offsets,
)
from georeformer_core.model.encoder import Encoder
from georeformer_core.model.fused_backbone import FusedBackbone
from georeformer_core.model.inputs import NetworkInput, Views
from georeformer_core.model.layers import FeedForward, build_xavier_linear
from georeformer_core.model.views import POINTS_PER_PILLAR, compute_cell_centers, project_pillars

# The view count is padded to a multiple of this, so that similar rigs have equal tensor shapes.
_VIEW_COUNT_MULTIPLE = 1024


class BevFormerEncoder(Encoder):
    """One learned query per BEV cell attends to the image features around the cell's pillar."""

    has_dynamic_view_count = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        encoder_config = cast(BevFormerConfig, config.encoder)
        width, rows, columns = config.width, config.bev.rows, config.bev.columns

        self.backbone = Backbone(encoder_config.resnet_channels)
        self.pyramid = FeaturePyramid(self.backbone.out_channels, width)
        self.camera_embeddings = nn.Parameter(torch.randn(len(config.cameras), width))
        self.level_embeddings = nn.Parameter(torch.randn(LEVEL_COUNT, width))
        self.cell_embeddings = _make_embeddings(rows * columns, width)
        self.row_embeddings = _make_embeddings(rows, width // 2)
        self.column_embeddings = _make_embeddings(columns, width // 2)
        self.can_bus = (
            lanesegnet_faults.build_can_bus_mlp(width) if config.lanesegnet_faults else None
        )
        self.layers = nn.ModuleList(
            BevFormerLayer(config, encoder_config) for _ in range(encoder_config.layers)
        )

    @staticmethod
    def compute_views(bev: BevConfig, projections: Tensor, extents: Tensor) -> Views:
        """Pair each BEV cell with every camera that sees a point of its pillar, at equal weight."""
        uv, is_point_visible = project_pillars(bev, projections, extents)
        is_cell_visible = is_point_visible.any(dim=-1)  # (cameras, cells)
        camera, cell = is_cell_visible.nonzero(as_tuple=True)
        weight = 1 / is_cell_visible.sum(dim=0)[cell]
        padding = -len(cell) % _VIEW_COUNT_MULTIPLE

        def pad_views(tensor: Tensor) -> Tensor:
            return F.pad(tensor, (0, 0) * (tensor.ndim - 1) + (0, padding))[None]

        return Views(*map(pad_views, (camera, cell, uv[camera, cell], weight)))

    @classmethod
    def make_dummy_views(cls, bev: BevConfig, camera_count: int) -> Views:
        # The count differs from every other dimension, so that tracing cannot identify the two.
        view_count = bev.rows * bev.columns + _VIEW_COUNT_MULTIPLE
        return Views(
            camera=torch.zeros(1, view_count, dtype=torch.int64),
            cell=torch.zeros(1, view_count, dtype=torch.int64),
            uv=torch.zeros(1, view_count, POINTS_PER_PILLAR, 2),
            share=torch.zeros(1, view_count),
        )

    def extract_features(self, images: Tensor) -> list[Tensor]:
        return self.pyramid(self.backbone(images.permute(0, 3, 1, 2)))

    def forward(self, inputs: NetworkInput, features: Sequence[Tensor] = ()) -> Tensor:
        features = features or self.extract_features(inputs.images.flatten(0, 1))
        camera_embeddings = self.camera_embeddings[inputs.camera_ids.flatten()][:, None, None]
        levels = [  # each (batch * cameras, level height, level width, channels)
            level.permute(0, 2, 3, 1) + (camera_embeddings + level_embedding).to(level.dtype)
            for level, level_embedding in zip(features, self.level_embeddings, strict=True)
        ]
        feature_maps = FeatureMaps.from_levels(*levels)

        position = torch.cat(
            torch.broadcast_tensors(self.column_embeddings, self.row_embeddings[:, None]), dim=-1
        )
        bev = self.cell_embeddings.view_as(position).expand(inputs.images.shape[0], -1, -1, -1)
        if self.can_bus is not None:
            bev = bev + self.can_bus(inputs.can_bus)[:, None, None]
        for layer in self.layers:
            bev = layer(bev, position, feature_maps, inputs.views)
        return bev

    def make_fused_copy(self, device: torch.device, dtype: torch.dtype) -> Self:
        # deepcopy's memo argument substitutes the fused backbone for the original.
        return deepcopy(self, {id(self.backbone): FusedBackbone(self.backbone, device, dtype)})

    def load_backbone_weights(self, timm_name: str) -> None:
        self.backbone.load_pretrained_weights(timm_name)


class BevFormerLayer(nn.Module):
    """Self-attention, spatial cross-attention and a feed-forward network, each with post-norm."""

    def __init__(self, config: ModelConfig, encoder_config: BevFormerConfig) -> None:
        super().__init__()
        self.self_attention = BevSelfAttention(config.width, encoder_config.self_points)
        self.cross_attention = SpatialCrossAttention(config.width, encoder_config.cross_points)
        self.ffn = FeedForward(config.width, config.ffn_width, config.dropout)
        self.norms = nn.ModuleList(nn.LayerNorm(config.width) for _ in range(3))
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, bev: Tensor, position: Tensor, features: FeatureMaps, views: Views) -> Tensor:
        """Update `bev` (batch, rows, columns, width). `position` is (rows, columns, width)."""
        bev = self.norms[0](bev + self.dropout(self.self_attention(bev, position)))
        bev = self.norms[1](bev + self.dropout(self.cross_attention(bev, features, views)))
        return self.norms[2](bev + self.ffn(bev))


class BevSelfAttention(nn.Module):
    """BEVFormer's temporal self-attention without history: both slots read the current BEV."""

    def __init__(self, width: int, point_count: int) -> None:
        super().__init__()
        initial_offsets = make_radial_offsets(point_count)[:, None].repeat(1, 2, 1, 1)
        self.pattern = SamplingPattern(2 * width, initial_offsets)
        self.sampler = DeformableSampler()
        self.value = build_xavier_linear(width, width)
        self.output = build_xavier_linear(width, width)

    def forward(self, bev: Tensor, position: Tensor) -> Tensor:
        batch_size, rows, columns, _ = bev.shape
        offsets, logits = self.pattern(torch.cat([bev, bev + position], dim=-1))
        # The mean of two slots on the same map equals one weighted sum over the points of both.
        sampled = self.sampler(
            FeatureMaps.from_levels(self.value(bev).unflatten(-1, (HEAD_COUNT, -1))),
            torch.arange(batch_size, device=bev.device).repeat_interleave(rows * columns),
            compute_cell_centers(rows, columns, bev.device).repeat(batch_size, 1)[:, None, None],
            offsets.flatten(2, 3)[:, :, None],
            logits.softmax(dim=-1).flatten(2)[:, :, None] / 2,
        )
        return self.output(sampled).view_as(bev)


class SpatialCrossAttention(nn.Module):
    """Samples image features around each cell's projected pillar, and averages over the cameras."""

    def __init__(self, width: int, point_count: int) -> None:
        super().__init__()
        initial_offsets = make_radial_offsets(point_count)[:, None].repeat(1, LEVEL_COUNT, 1, 1)
        self.pattern = SamplingPattern(width, initial_offsets)
        self.sampler = DeformableSampler()
        self.value = build_xavier_linear(width, width)
        self.output = build_xavier_linear(width, width)

    def forward(self, bev: Tensor, features: FeatureMaps, views: Views) -> Tensor:
        batch_size, rows, columns, width = bev.shape
        camera_count = features.shapes[0][0] // batch_size
        batch_index = torch.arange(batch_size, device=bev.device)[:, None]
        cell_index = (batch_index * (rows * columns) + views.cell).flatten()
        image_index = (batch_index * camera_count + views.camera).flatten()

        offsets, logits = self.pattern(bev)
        weights = logits.flatten(2).softmax(dim=-1).view_as(logits)
        anchors = views.uv.flatten(0, 1).repeat(1, logits.shape[-1] // POINTS_PER_PILLAR, 1)
        values = self.value(features.values).unflatten(-1, (HEAD_COUNT, -1))
        sampled = self.sampler(
            FeatureMaps(values, features.shapes),
            image_index,
            anchors[:, None],
            # Moving the last dimension preserves the memory layout that `SamplingPattern` chose.
            offsets.movedim(-1, 1).index_select(0, cell_index).movedim(1, -1),
            weights.index_select(0, cell_index),
        )
        weighted = sampled * views.share.reshape(-1, 1)
        mean = weighted.new_zeros(batch_size * rows * columns, width)
        mean.scatter_add_(0, cell_index[:, None].expand_as(weighted), weighted)
        return self.output(mean).view_as(bev)


def _make_embeddings(count: int, width: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(count, width)))
