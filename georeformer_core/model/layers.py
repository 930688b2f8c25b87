"""Multilayer perceptrons: the transformer feed-forward network and the prediction heads."""

from itertools import pairwise

from torch import Tensor, nn

from georeformer_core.lane_graph import POINTS_PER_LINE, LineType

LANE, CROSSING = 0, 1  # indices into the class logits


def build_mlp(*widths: int, norm: bool = False) -> nn.Sequential:
    """Build linear layers with ReLU between them.

    Args:
        widths: The input width, the hidden widths and the output width.
        norm: Insert LayerNorm before each ReLU.
    """
    layers: list[nn.Module] = []
    for in_features, out_features in pairwise(widths[:-1]):
        layers.append(nn.Linear(in_features, out_features))
        if norm:
            layers.append(nn.LayerNorm(out_features))
        layers.append(nn.ReLU())
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1]))


def build_xavier_linear(in_features: int, out_features: int, bias: bool = True) -> nn.Linear:
    """Build a linear layer with Xavier-uniform weights and a zero bias."""
    linear = nn.Linear(in_features, out_features, bias)
    nn.init.xavier_uniform_(linear.weight)
    if bias:
        nn.init.zeros_(linear.bias)
    return linear


class FeedForward(nn.Module):
    """A transformer's feed-forward network, without the residual connection."""

    def __init__(self, width: int, hidden_width: int, dropout: float) -> None:
        super().__init__()
        self.expand = build_xavier_linear(width, hidden_width)
        self.contract = build_xavier_linear(hidden_width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.contract(self.dropout(self.expand(x).relu_())))


class PredictionHeads(nn.Module):
    """The per-query heads of one decoder layer.

    Attributes:
        step: The centerline's raw correction (delta in paper section III-C).
        half_width: The offset from each centerline point to the left boundary, in meters.
        classes: The logits of `LANE` and `CROSSING`.
        left_type: The left boundary's `LineType` logits.
        right_type: The right boundary's `LineType` logits.
        mask: The embedding for the auxiliary BEV segmentation loss.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.step = build_mlp(width, width, width, POINTS_PER_LINE * 3)
        self.half_width = build_mlp(width, width, width, POINTS_PER_LINE * 3)
        self.classes = build_mlp(width, width, width, 2, norm=True)
        self.left_type = build_mlp(width, width, width, len(LineType), norm=True)
        self.right_type = build_mlp(width, width, width, len(LineType), norm=True)
        self.mask = build_mlp(width, width, width, width)
