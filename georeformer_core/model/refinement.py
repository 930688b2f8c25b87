"""Polyline refinement: how a decoder layer updates its reference polylines.

References are normalized: x, y and z range from 0 to 1 across the BEV volume.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_SNAP_SAMPLE_CHANNELS = 24
_SNAP_HIDDEN_WIDTH = 64


def apply_bounded_step(reference: Tensor, delta: Tensor, scale: float) -> Tensor:
    """Bounded coordinate-space refinement (paper section III-C): r + s tanh(delta).

    No coordinate changes by more than the fraction `scale` of the BEV extent.
    """
    return reference + scale * delta.tanh()


def apply_logit_step(reference: Tensor, delta: Tensor) -> Tensor:
    """The baseline of paper section III-C, from Deformable DETR: sigmoid(logit(r) + delta)."""
    reference = reference.clamp(0, 1)
    logit = torch.log(reference.clamp(min=1e-5) / (1 - reference).clamp(min=1e-5))
    return torch.sigmoid(logit + delta)


class PointSnapping(nn.Module):
    """Corrects each polyline point from the BEV features at that point. This is not in the paper.

    Lane Attention has four anchors per boundary, which are 33 m apart on a long lane. That suffices
    to detect the lane, but a small network then misplaces curves by more than a vehicle's lateral
    clearance.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.value = nn.Linear(width, _SNAP_SAMPLE_CHANNELS)
        self.point = nn.Linear(3 * _SNAP_SAMPLE_CHANNELS + 2, _SNAP_HIDDEN_WIDTH)
        self.query = nn.Linear(width, _SNAP_HIDDEN_WIDTH)
        self.along = nn.Linear(_SNAP_HIDDEN_WIDTH, _SNAP_HIDDEN_WIDTH)
        self.mix = nn.Linear(_SNAP_HIDDEN_WIDTH, _SNAP_HIDDEN_WIDTH)
        self.shift = nn.Linear(_SNAP_HIDDEN_WIDTH, 4)
        for parameter in self.shift.parameters():
            nn.init.zeros_(parameter)

    def forward(
        self, queries: Tensor, points: Tensor, half_width_m: Tensor, bev: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Predict horizontal corrections.

        Args:
            queries: (batch, queries, width).
            points: (batch, queries, 3, 10, 2) normalized x and y of the centerline, the left
                boundary and the right boundary.
            half_width_m: (batch, queries, 10, 2) offset from the centerline to the left boundary.
            bev: (batch, rows, columns, width).

        Returns:
            The corrections to add to the centerline and to the half width, each
            (batch, queries, 10, 3) in meters with z = 0.
        """
        values = self.value(bev.float()).float().permute(0, 3, 1, 2)
        grid = 2 * points.transpose(2, 3).flatten(1, 2) - 1
        samples = F.grid_sample(values, grid, padding_mode="border", align_corners=False)
        samples = samples.permute(0, 2, 3, 1).reshape(*half_width_m.shape[:3], -1)
        x = self.point(torch.cat([samples, half_width_m], dim=-1)) + self.query(queries)[:, :, None]
        x = x.relu()
        # A symmetric convolution along the polyline lets an occluded point follow its neighbors.
        padded = F.pad(x, (0, 0, 1, 1))
        x = (self.mix(x) + self.along(padded[:, :, :-2] + padded[:, :, 2:])).relu()
        corrections_m = F.pad(self.shift(x).float().unflatten(-1, (2, 2)), (0, 1))
        centerline_correction_m, half_width_correction_m = corrections_m.unbind(-2)
        return centerline_correction_m, half_width_correction_m
