"""The topology-gated feed-forward network (TopoFFN, paper section III-D) and its ablations.

A topology head predicts the adjacency matrix A, in which A[i, j] is the probability that lane i
leads into lane j. The next decoder layer's graph convolution aggregates the queries X over A.
"""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from georeformer_core.model.layers import build_mlp, build_xavier_linear

_INITIAL_GATE_BIAS = -3.0  # b in the paper: the gate starts at sigmoid(-3) = 0.05


class _GraphConvolution(nn.Module):
    """Base class of the TopoFFN variants.

    `forward` takes X and MLP(X), both (batch, queries, width), and A (batch, from, to). It returns
    the residual that the decoder layer adds to X.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = build_xavier_linear(width, width, bias=False)  # W_s
        self.successors = build_xavier_linear(width, width, bias=False)  # W_f
        self.predecessors = build_xavier_linear(width, width, bias=False)  # W_b

    def apply_gcn(self, x: Tensor, adjacency: Tensor) -> Tensor:
        """Paper section III-D: GCN(X, A) = X W_s + A X W_f + A^T X W_b."""
        return self.own(x) + adjacency @ self.successors(x) + adjacency.mT @ self.predecessors(x)


class GatedGraphConvolution(_GraphConvolution):
    """The paper's variant. With `per_query=False`, all queries share one learned gate value."""

    def __init__(self, width: int, per_query: bool = True) -> None:
        super().__init__(width)
        self.gate: nn.Module = _GlobalGate(_INITIAL_GATE_BIAS)
        if per_query:
            self.gate = nn.Linear(width, 1)
            nn.init.zeros_(self.gate.weight)
            nn.init.constant_(self.gate.bias, _INITIAL_GATE_BIAS)

    def forward(self, x: Tensor, mlp_x: Tensor, adjacency: Tensor) -> Tensor:
        """Paper section III-D: MLP(X) + g(X) GCN(MLP(X), A), with g(X) = sigmoid(w^T X + b)."""
        return mlp_x + self.gate(x).sigmoid() * self.apply_gcn(mlp_x, adjacency)


class SerialGraphConvolution(_GraphConvolution):
    """TopoLogic's variant: an ungated GCN follows the MLP, with no residual path around it."""

    NEIGHBOR_WEIGHT = 0.6

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.output = build_xavier_linear(width, width)

    def forward(self, x: Tensor, mlp_x: Tensor, adjacency: Tensor) -> Tensor:
        return self.output(self.apply_gcn(mlp_x.relu(), self.NEIGHBOR_WEIGHT * adjacency).relu())


class _GlobalGate(nn.Module):
    """A learned gate logit that does not depend on the query."""

    def __init__(self, initial_logit: float) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.tensor([initial_logit]))

    def forward(self, x: Tensor) -> Tensor:
        return self.bias.expand(*x.shape[:-1], 1)


class BlendedAdjacency(nn.Module):
    """GeoReFormer's topology head (paper section III-D, "Topology Construction").

    A is a learned convex combination of feature similarity and end-to-start proximity,
    exp(-distance^power / reach). Both terms are TopoLogic's, which adds them; the convex
    combination keeps A within [0, 1].
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.source = build_mlp(width, width, width, width)
        self.target = build_mlp(width, width, width, width)
        self.blend_logit = nn.Parameter(torch.tensor(0.0))
        self.log_power = nn.Parameter(torch.tensor(math.log(2.0)))
        self.log_reach = nn.Parameter(torch.tensor(math.log(10.0)))

    def forward(self, queries: Tensor, centerlines_m: Tensor) -> Tensor:
        """Predict the logits of A.

        Args:
            queries: (batch, queries, width).
            centerlines_m: (batch, queries, points, 3).

        Returns:
            (batch, from, to) logits.
        """
        similarity = torch.sigmoid(self.source(queries) @ self.target(queries).mT)

        ends, starts = centerlines_m.detach()[:, :, -1], centerlines_m.detach()[:, :, 0]
        # With the coordinate dimension first, the innermost dimension is long enough for SIMD.
        ends, starts = ends.mT.contiguous()[..., None], starts.mT.contiguous()[..., None, :]
        l1_distance_m = (ends - starts).abs().sum(dim=1).clamp(min=1e-6)
        exponent = l1_distance_m ** self.log_power.exp() / self.log_reach.exp()
        # The clamp avoids subnormal results for distant pairs, which are slow on CPUs.
        proximity = torch.exp(-exponent.clamp(max=30))
        proximity = proximity * (1 - torch.eye(queries.shape[1], device=queries.device))

        return torch.lerp(proximity, similarity, self.blend_logit.sigmoid()).logit(eps=1e-6)


class PairClassifier(nn.Module):
    """LaneSegNet's topology head: an MLP on the concatenated embeddings of each pair of queries."""

    EMBEDDING_WIDTH = 128

    def __init__(self, width: int) -> None:
        super().__init__()
        pair_width = 2 * self.EMBEDDING_WIDTH
        self.source = build_mlp(width, width, width, self.EMBEDDING_WIDTH)
        self.target = build_mlp(width, width, width, self.EMBEDDING_WIDTH)
        self.classifier = build_mlp(pair_width, pair_width, pair_width, 1)

    def forward(self, queries: Tensor, centerlines_m: Tensor) -> Tensor:
        """Map `queries` (batch, queries, width) to logits (batch, from, to), ignoring geometry."""
        # W [a, b] = W_a a + W_b b, so the first layer runs once per query instead of once per pair.
        first_layer, *pair_layers = self.classifier
        source_weight, target_weight = cast(Tensor, first_layer.weight).chunk(2, dim=1)
        sources = F.linear(self.source(queries), source_weight, cast(Tensor, first_layer.bias))
        targets = F.linear(self.target(queries), target_weight)
        dtype = cast(Tensor, pair_layers[-1].weight).dtype  # see `GeoReFormer.make_fused_copy`
        pairs = sources.to(dtype)[:, :, None] + targets.to(dtype)[:, None]
        for layer in pair_layers:
            pairs = layer(pairs)
        return pairs[..., 0].float()
