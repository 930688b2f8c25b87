"""The conversion of labels to training targets."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from georeformer_core.geometry.polyline import PackedPolylines, resample
from georeformer_core.lane_graph import POINTS_PER_LINE, Crossing, LaneGraph, LineType
from georeformer_core.model.config import BevConfig
from georeformer_core.model.layers import CROSSING, LANE
from georeformer_core.utils.types import Floats

PADDING_CLASS = -1  # of the targets that pad a frame to the size of its batch
# The BEV segmentation has channels for centerlines, solid lines, dashed lines, crossings and
# segment ends, at a multiple of the BEV grid's resolution.
SEGMENTATION_CHANNEL_COUNT = 5
SEGMENTATION_SCALE = 2

_SUBPIXEL_BITS = 4  # of OpenCV's fixed-point coordinates


class Targets(NamedTuple):
    """The targets of a batch. Each frame has its lanes, then its crossings, then padding."""

    classes: Tensor  # (batch, targets) LANE, CROSSING or PADDING_CLASS
    lines_m: Tensor  # (batch, targets, 3, 10, 3) centerline, left boundary, right boundary
    boundary_types: Tensor  # (batch, targets, 2) LineType of the left and the right boundary
    masks: Tensor  # (batch, targets, rows, columns) bool instance masks on the BEV grid
    adjacency: Tensor  # (batch, targets, targets) bool, from row to column
    segmentation: Tensor  # (batch, 5, 2 * rows, 2 * columns) uint8, from 0 to 255

    def map(self, transform: Callable[[Tensor], Tensor]) -> "Targets":
        """Apply `transform` to every field."""
        return Targets(*map(transform, self))

    def to(self, device: torch.device) -> "Targets":
        return self.map(lambda tensor: tensor.to(device, non_blocking=True))

    def pad_or_truncate(self, target_count: int) -> "Targets":
        """Return the same batch with exactly `target_count` targets in each frame."""
        padding = target_count - self.classes.shape[1]

        def pad_targets(tensor: Tensor, value: int = 0) -> Tensor:
            return F.pad(tensor, (0, 0) * (tensor.ndim - 2) + (0, padding), value=value)

        return Targets(
            pad_targets(self.classes, PADDING_CLASS),
            pad_targets(self.lines_m),
            pad_targets(self.boundary_types),
            pad_targets(self.masks),
            F.pad(self.adjacency, (0, padding, 0, padding)),
            self.segmentation,
        )

    @classmethod
    def concatenate(cls, batches: Sequence["Targets"]) -> "Targets":
        """Pad `batches` to a common target count, and join them along the batch dimension."""
        target_count = max(batch.classes.shape[1] for batch in batches)
        padded = [batch.pad_or_truncate(target_count) for batch in batches]
        return cls(*map(torch.cat, zip(*padded, strict=True)))


def build_targets(labels: LaneGraph, bev: BevConfig, ground_z: float) -> Targets:
    """Return the targets of one frame, as a batch of size 1 with at least one (padding) target.

    Args:
        labels: The ground truth in the ego frame.
        bev: The model's BEV grid.
        ground_z: The road height in the frame of `labels`, in meters. The lines are shifted to
            the model's road height.
    """
    lines_m = compute_target_lines(labels) + np.array([0, 0, bev.ground_z - ground_z])
    lane_count, crossing_count = len(labels.segments), len(labels.crossings)
    boundary_types = np.zeros((lane_count + crossing_count, 2), np.int64)
    for index, segment in enumerate(labels.segments):
        boundary_types[index] = segment.left.type, segment.right.type

    lines_cells = normalize_xy(lines_m, bev) * [bev.columns, bev.rows]
    outlines = np.concatenate([lines_cells[:, 1], lines_cells[:, 2, ::-1]], axis=1)
    masks = np.zeros((len(lines_m), bev.rows, bev.columns), np.uint8)
    for mask, outline in zip(masks, outlines, strict=True):
        cv2.fillPoly(mask, [outline.astype(np.int32)], 1)

    targets = Targets(
        classes=torch.tensor([LANE] * lane_count + [CROSSING] * crossing_count, dtype=torch.int64),
        lines_m=torch.from_numpy(lines_m).float(),
        boundary_types=torch.from_numpy(boundary_types),
        masks=torch.from_numpy(masks).bool(),
        adjacency=torch.from_numpy(np.pad(labels.topology > 0, (0, crossing_count))),
        segmentation=_rasterize_segmentation(
            lines_cells[:lane_count], boundary_types[:lane_count], outlines[lane_count:], bev
        ),
    )
    return targets.map(lambda tensor: tensor[None]).pad_or_truncate(max(1, len(lines_m)))


def compute_target_lines(labels: LaneGraph) -> Floats:
    """Return the centerline and the boundaries of each lane and crossing, (targets, 3, 10, 3).

    As in LaneSegNet, the centerline is the mean of the boundaries, not the annotated one.
    """
    pairs = [(segment.left.points, segment.right.points) for segment in labels.segments]
    pairs += [_orient_crossing_edges(crossing) for crossing in labels.crossings]
    packed = PackedPolylines.from_list([line for pair in pairs for line in pair])
    boundaries = packed.resample(POINTS_PER_LINE).reshape(-1, 2, POINTS_PER_LINE, 3)
    # LaneSegNet resamples twice: when it prepares the data, and again when it loads it.
    boundaries = resample(boundaries, POINTS_PER_LINE)
    return np.concatenate([boundaries.mean(axis=1, keepdims=True), boundaries], axis=1)


def normalize_xy(points_m: Floats, bev: BevConfig) -> Floats:
    """Map `points_m` (..., 2 or 3) to (..., 2), where the BEV range is the unit square."""
    return (points_m[..., :2] - np.array(bev.low_m[:2])) / np.array(bev.size_m[:2])


def _orient_crossing_edges(crossing: Crossing) -> tuple[Floats, Floats]:
    """Return the edges in a canonical direction, forward or to the left."""
    first, second = crossing.edges
    dx, dy = first[-1, :2] - first[0, :2]
    if -45 <= np.degrees(np.arctan2(dy, dx)) <= 135:
        return first, second
    return second[::-1], first[::-1]


def _rasterize_segmentation(
    lane_lines: Floats, boundary_types: np.ndarray, crossing_outlines: Floats, bev: BevConfig
) -> Tensor:
    """Draw the anti-aliased BEV segmentation, from coordinates in BEV cells."""

    def to_fixed_point(lines: Floats) -> Sequence[np.ndarray]:
        pixels = lines * SEGMENTATION_SCALE - 0.5
        return list((pixels * 2**_SUBPIXEL_BITS).round().astype(np.int32))

    size = bev.rows * SEGMENTATION_SCALE, bev.columns * SEGMENTATION_SCALE
    channels = np.zeros((SEGMENTATION_CHANNEL_COUNT, *size), np.uint8)
    centerlines, solid_lines, dashed_lines, crossings, segment_ends = channels
    boundaries = lane_lines[:, 1:]
    for channel, lines in (
        (centerlines, lane_lines[:, 0]),
        (solid_lines, boundaries[boundary_types == LineType.SOLID]),
        (dashed_lines, boundaries[boundary_types == LineType.DASHED]),
        (segment_ends, boundaries[:, :, -1]),
    ):
        cv2.polylines(channel, to_fixed_point(lines), False, 255, 1, cv2.LINE_AA, _SUBPIXEL_BITS)
    for outline in to_fixed_point(crossing_outlines):
        cv2.fillPoly(crossings, [outline], 255, cv2.LINE_AA, _SUBPIXEL_BITS)
    return torch.from_numpy(channels)
