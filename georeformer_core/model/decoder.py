"""The lane decoder: each query starts from a reference polyline, which every layer refines."""

from copy import deepcopy
from functools import partial
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from georeformer_core.lane_graph import POINTS_PER_LINE
from georeformer_core.model.config import HEAD_COUNT, ModelConfig
from georeformer_core.model.deformable import (
    DeformableSampler,
    FeatureMaps,
    SamplingPattern,
    make_radial_offsets,
)
from georeformer_core.model.layers import FeedForward, PredictionHeads, build_xavier_linear
from georeformer_core.model.refinement import PointSnapping, apply_bounded_step, apply_logit_step
from georeformer_core.model.topo_ffn import (
    BlendedAdjacency,
    GatedGraphConvolution,
    PairClassifier,
    SerialGraphConvolution,
)

_DENOISING_GROUP, _PADDING_GROUP = 1, 2  # the matching queries are attention group 0


class DecoderOutput(NamedTuple):
    """One decoder layer's predictions for every query."""

    class_logits: Tensor  # (batch, queries, 2) lane, crossing
    lines_m: Tensor  # (batch, queries, 3, 10, 3) centerline, left boundary, right boundary
    type_logits: Tensor  # (batch, queries, 2, 3) left, right; none, solid, dashed
    mask_embeddings: Tensor  # (batch, queries, width); dot product with a BEV cell = mask logit
    topology_logits: Tensor | None  # (batch, from, to); None if the layer has no topology head


class DenoisingQueries(NamedTuple):
    """Denoising queries (DN-DETR), which training appends to the matching queries."""

    references: Tensor  # (batch, denoising queries, 10, 3) noised centerlines, normalized
    position: Tensor  # (batch, denoising queries, width)
    content: Tensor  # (batch, denoising queries, width)
    is_valid: Tensor  # (batch, denoising queries); false for padding

    def build_attention_mask(self, matching_query_count: int) -> Tensor:
        """Block attention between the matching queries, the denoising queries and the padding.

        Without the mask, the denoising queries would leak the ground truth to the matching queries.

        Returns:
            A (batch, all queries, all queries) mask that is true where attention is blocked.
        """
        group = torch.where(self.is_valid, _DENOISING_GROUP, _PADDING_GROUP)
        group = F.pad(group, (matching_query_count, 0))
        return group[:, :, None] != group[:, None]


class Decoder(nn.Module):
    """A DETR-style decoder with iterative polyline refinement and per-layer prediction heads."""

    priors: Tensor  # (queries, 10, 2) normalized x and y; only with `geometric_priors`
    low_m: Tensor  # (3,) `BevConfig.low_m`
    size_m: Tensor  # (3,) `BevConfig.size_m`

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        decoder_config, width = config.decoder, config.width
        query_count, layer_count = decoder_config.queries, decoder_config.layers
        self.queries = nn.Parameter(torch.randn(query_count, 2 * width))  # position, then content
        if decoder_config.geometric_priors:
            self.register_buffer("priors", torch.full((query_count, POINTS_PER_LINE, 2), 0.5))
        else:
            self.start = build_xavier_linear(width, 3)  # predicts the initial reference point

        heads = PredictionHeads(width)
        self.refine = apply_logit_step
        if decoder_config.bounded_refinement:
            self.refine = partial(apply_bounded_step, scale=decoder_config.step_scale)
            for parameter in heads.step[-1].parameters():
                nn.init.zeros_(parameter)  # an untrained decoder outputs its initial references

        def build_topology_head(layer_index: int) -> nn.Module | None:
            if decoder_config.topo_ffn:
                return BlendedAdjacency(width)
            return PairClassifier(width) if layer_index == layer_count - 1 else None

        self.layers = nn.ModuleList(
            DecoderLayer(config, deepcopy(heads), build_topology_head(index))
            for index in range(layer_count)
        )
        # The explicit device keeps these values when the network is built on the meta device.
        for name, value in ("low_m", config.bev.low_m), ("size_m", config.bev.size_m):
            self.register_buffer(name, torch.tensor(value, device="cpu"), persistent=False)

    def get_initial_references(self) -> Tensor:
        """Return the normalized initial reference polylines (queries, 10, 3).

        They are the geometric priors at road height (paper section III-B), or else one learned
        point per query, repeated along the polyline.
        """
        bev = self.config.bev
        if self.config.decoder.geometric_priors:
            road_z = (bev.ground_z - bev.low_m[2]) / bev.size_m[2]
            return F.pad(self.priors, (0, 1), value=road_z)
        point: Tensor = self.start(self.queries[:, : self.config.width]).sigmoid()
        return point[:, None].expand(-1, POINTS_PER_LINE, -1)

    def forward(
        self,
        bev: Tensor,
        return_intermediate: bool,
        denoising_queries: DenoisingQueries | None = None,
    ) -> list[DecoderOutput]:
        """Decode lanes from BEV features.

        Args:
            bev: (batch, rows, columns, width).
            return_intermediate: Return every layer's output, for deep supervision.
            denoising_queries: Queries to append to the matching queries during training.

        Returns:
            One output per layer if `return_intermediate` is set, otherwise only the last layer's.
        """
        batch_size = bev.shape[0]
        position, x = self.queries.expand(batch_size, -1, -1).chunk(2, dim=-1)
        reference = self.get_initial_references().expand(batch_size, -1, -1, -1)
        attention_mask = None
        if denoising_queries is not None:
            reference = torch.cat([reference, denoising_queries.references], dim=1)
            position = torch.cat([position, denoising_queries.position], dim=1)
            x = torch.cat([x, denoising_queries.content], dim=1)
            attention_mask = denoising_queries.build_attention_mask(len(self.queries))
        anchors = _select_anchors(reference, reference)
        adjacency = x.new_zeros(batch_size, x.shape[1], x.shape[1])  # A^0 = 0 (section III-D)

        outputs = []
        for layer in cast("list[DecoderLayer]", self.layers):
            is_last, heads = layer is self.layers[-1], layer.heads
            x = layer(x, position, anchors, bev, adjacency, attention_mask)

            delta = heads.step(x).view_as(reference)
            reference = self.refine(reference, delta)
            if is_last and not return_intermediate and self.config.lanesegnet_faults:
                reference = self.refine(reference, delta)  # fault 3 in lanesegnet_faults.py
            centerline_m = self.low_m + reference * self.size_m
            half_width_m = heads.half_width(x).view_as(centerline_m)
            lines_m = _stack_lines(centerline_m, half_width_m)
            if layer.snap is not None:
                points = self._normalize(lines_m.detach())[..., :2]
                shift_m, widening_m = layer.snap(x, points, half_width_m.detach()[..., :2], bev)
                reference = reference + shift_m / self.size_m
                centerline_m = centerline_m + shift_m
                lines_m = _stack_lines(centerline_m, half_width_m + widening_m)

            topology_logits = None if layer.topology is None else layer.topology(x, centerline_m)
            if is_last or return_intermediate:
                type_logits = torch.stack([heads.left_type(x), heads.right_type(x)], dim=2)
                class_logits, mask_embeddings = heads.classes(x), heads.mask(x)
                outputs.append(
                    DecoderOutput(
                        class_logits, lines_m, type_logits, mask_embeddings, topology_logits
                    )
                )

            # Every layer has its own loss, so the geometry and the adjacency pass on detached.
            reference = reference.detach()
            anchors = _select_anchors(*self._normalize(lines_m.detach()[:, :, 1:]).unbind(2))
            if topology_logits is not None:
                adjacency = topology_logits.detach().sigmoid()
        return outputs

    def _normalize(self, points_m: Tensor) -> Tensor:
        return (points_m - self.low_m) / self.size_m


class DecoderLayer(nn.Module):
    """Self-attention, Lane Attention and a feed-forward network or TopoFFN, each with post-norm.

    The layer owns its prediction heads, its topology head and its snapping module, but
    `Decoder.forward` applies them.
    """

    def __init__(
        self, config: ModelConfig, heads: PredictionHeads, topology_head: nn.Module | None
    ) -> None:
        super().__init__()
        width = config.width
        self.self_attention = nn.MultiheadAttention(
            width, HEAD_COUNT, config.dropout, batch_first=True
        )
        nn.init.xavier_uniform_(self.self_attention.out_proj.weight)
        self.cross_attention = LaneAttention(width, config.decoder.points)
        self.ffn = FeedForward(width, config.ffn_width, config.dropout)
        self.graph: nn.Module | None = None
        if config.decoder.topo_ffn and config.decoder.graph == "serial":
            self.graph = SerialGraphConvolution(width)
        elif config.decoder.topo_ffn:
            self.graph = GatedGraphConvolution(width, per_query=config.decoder.graph == "gated")
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.dropout = nn.Dropout(config.dropout)
        self.heads = heads
        self.topology = topology_head
        self.snap = PointSnapping(width) if config.decoder.snap else None

    def forward(
        self,
        x: Tensor,
        position: Tensor,
        anchors: Tensor,
        bev: Tensor,
        adjacency: Tensor,
        attention_mask: Tensor | None,
    ) -> Tensor:
        """Update the queries.

        Args:
            x: (batch, queries, width) content embeddings. The result has the same shape.
            position: (batch, queries, width) positional embeddings.
            anchors: (batch, queries, heads, 2) normalized reference point of each attention head.
            bev: (batch, rows, columns, width).
            adjacency: (batch, from, to) connection probabilities from the previous layer.
            attention_mask: (batch, queries, queries), true where self-attention and the graph
                convolution are blocked.
        """
        keys, mask_per_head = x + position, None
        if attention_mask is not None:
            mask_per_head = attention_mask.repeat_interleave(HEAD_COUNT, dim=0)
            adjacency = adjacency * ~attention_mask
        attended, _ = self.self_attention(
            keys, keys, x, need_weights=False, attn_mask=mask_per_head
        )
        x = self.norms[0](x + self.dropout(attended))
        x = self.norms[1](x + self.dropout(self.cross_attention(x + position, anchors, bev)))

        # TopoFFN (paper section III-D): H = X + MLP(X) + g(X) GCN(MLP(X), A)
        update = self.ffn(x)
        if self.graph is not None:
            update = self.graph(x, update, adjacency)
        return self.norms[2](x + update)


class LaneAttention(nn.Module):
    """LaneSegNet's deformable cross-attention: each head samples around one lane boundary point."""

    def __init__(self, width: int, point_count: int) -> None:
        super().__init__()
        initial_offsets = make_radial_offsets(point_count // 8).reshape(point_count, 2)
        self.pattern = SamplingPattern(width, initial_offsets.expand(HEAD_COUNT, 1, point_count, 2))
        self.sampler = DeformableSampler()
        self.value = build_xavier_linear(width, width)
        self.output = build_xavier_linear(width, width)

    def forward(self, queries: Tensor, anchors: Tensor, bev: Tensor) -> Tensor:
        """Return (batch, queries, width) features. `DecoderLayer.forward` lists the shapes."""
        batch_size, query_count, _ = queries.shape
        offsets, logits = self.pattern(queries)
        # This is the decoder's only large matrix product, so it runs in the dtype of `bev`.
        values = F.linear(bev, self.value.weight.to(bev.dtype), self.value.bias.to(bev.dtype))
        sampled = self.sampler(
            FeatureMaps.from_levels(values.unflatten(-1, (HEAD_COUNT, -1))),
            torch.arange(batch_size, device=bev.device).repeat_interleave(query_count),
            anchors.flatten(0, 1)[:, :, None],
            offsets,
            logits.softmax(dim=-1),
        )
        return self.output(sampled.float()).view_as(queries)


def _select_anchors(left: Tensor, right: Tensor) -> Tensor:
    """Return x and y of points 0, 3, 6 and 9 of both boundaries (..., 10, 3), as (..., 8, 2)."""
    return torch.cat([left[..., ::3, :2], right[..., ::3, :2]], dim=-2)


def _stack_lines(centerline: Tensor, half_width: Tensor) -> Tensor:
    return torch.stack([centerline, centerline + half_width, centerline - half_width], dim=2)
