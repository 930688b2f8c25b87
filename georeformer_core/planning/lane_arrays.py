"""A lane graph as a structure of arrays, for vectorized repair and tracking."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from georeformer_core.geometry.polyline import PackedPolylines, compute_arc_lengths, resample
from georeformer_core.lane_graph import (
    POINTS_PER_LINE,
    Boundary,
    Crossing,
    LaneGraph,
    LaneSegment,
    LineType,
)
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.types import Bools, Floats, Ints

_LINE_TYPES = tuple(LineType)
_SPACING_TOLERANCE_M = 0.01  # a line counts as evenly spaced if resampling would move it less


@dataclass(frozen=True, eq=False)
class LaneArrays:
    """The n elements (lane segments and crossings) of a graph, one per row.

    Attributes:
        ids: (n,) element ids.
        lines: (n, 3, 10, 3) centerline, left boundary and right boundary, as evenly spaced points
            in meters. A crossing's boundaries are its long edges.
        confidences: (n,) from 0 to 1.
        is_crossing: (n,) True for a crossing, False for a lane segment.
        type_scores: (n, 2, 3) the score of each `LineType`, for the left and the right boundary.
        in_junction: (n,) as `LaneSegment.in_junction`.
        remembered: (n,) as `LaneSegment.remembered`.
        topology: (n, n) the confidence that element i leads into element j.
    """

    ids: Ints
    lines: Floats
    confidences: Floats
    is_crossing: Bools
    type_scores: Floats
    in_junction: NDArray[np.object_]
    remembered: Bools
    topology: Floats

    @classmethod
    def from_graph(cls, graph: LaneGraph) -> Self:
        """Convert `graph`, with its segments before its crossings.

        Raises:
            InputError: If a point is NaN or infinite.
        """
        segments, crossings, elements = graph.segments, graph.crossings, graph.elements
        polylines = [line for segment in segments for line in segment.lines]
        for crossing in crossings:
            polylines += np.mean(crossing.edges, axis=0), *crossing.edges
        lines = _stack_evenly_spaced(polylines).reshape(-1, 3, POINTS_PER_LINE, 3)
        if not np.isfinite(lines).all():
            raise InputError(
                "the lane graph has points that are not finite (NaN or infinity). Remove the "
                "segments and crossings that contain them."
            )

        boundaries = [side for segment in segments for side in (segment.left, segment.right)]
        type_scores = np.zeros((2 * len(elements), len(_LINE_TYPES)))
        type_scores[range(len(boundaries)), [boundary.type for boundary in boundaries]] = [
            boundary.type_confidence for boundary in boundaries
        ]
        in_junction = [segment.in_junction for segment in segments] + [None] * len(crossings)
        return cls(
            ids=np.array([element.id for element in elements], np.int64),
            lines=lines,
            confidences=np.array([element.confidence for element in elements]),
            is_crossing=np.arange(len(elements)) >= len(segments),
            type_scores=type_scores.reshape(-1, 2, len(_LINE_TYPES)),
            in_junction=np.array(in_junction, object),
            remembered=np.array([element.remembered for element in elements], bool),
            topology=np.pad(graph.topology.astype(float), (0, len(crossings))),
        )

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def centerlines(self) -> Floats:
        """(n, 10, 3), a view of `lines`."""
        return self.lines[:, 0]

    def take(self, indices: Ints) -> Self:
        """Return the elements at `indices`, in that order, with the topology between them."""
        arrays = {name: array[indices] for name, array in vars(self).items()}
        arrays["topology"] = arrays["topology"][:, indices]
        return replace(self, **arrays)

    def to_graph(self, template: LaneGraph) -> LaneGraph:
        """Return `template` with its segments, crossings and topology replaced by these."""
        lines = self.lines.astype(np.float32)
        ids, confidences = self.ids.tolist(), self.confidences.tolist()
        remembered = self.remembered.tolist()
        types = self.type_scores.argmax(axis=2).tolist()
        type_confidences = self.type_scores.max(axis=2).tolist()

        def make_segment(i: int) -> LaneSegment:
            left = Boundary(lines[i, 1], _LINE_TYPES[types[i][0]], type_confidences[i][0])
            right = Boundary(lines[i, 2], _LINE_TYPES[types[i][1]], type_confidences[i][1])
            return LaneSegment(
                ids[i], lines[i, 0], left, right, confidences[i], self.in_junction[i], remembered[i]
            )

        def make_crossing(i: int) -> Crossing:
            outline = np.concatenate([lines[i, 1], lines[i, 2, ::-1]])
            return Crossing(ids[i], outline, confidences[i], remembered[i])

        segment_indices = np.flatnonzero(~self.is_crossing)
        return replace(
            template,
            segments=tuple(map(make_segment, segment_indices.tolist())),
            crossings=tuple(map(make_crossing, np.flatnonzero(self.is_crossing).tolist())),
            topology=self.topology[segment_indices][:, segment_indices].astype(np.float32),
        )


def compute_rms_distances(lines: Floats, other_lines: Floats) -> Floats:
    """Return the (n, m) RMS point-to-point distances between lines (n, 10, 3) and (m, 10, 3)."""
    size = POINTS_PER_LINE * 3
    return cdist(lines.reshape(-1, size), other_lines.reshape(-1, size)) / POINTS_PER_LINE**0.5


def _stack_evenly_spaced(polylines: Sequence[Floats]) -> Floats:
    """Return (n, 10, 3). Lines that already have 10 evenly spaced points are not resampled."""
    packed = PackedPolylines.from_list(polylines)
    if (packed.sizes != POINTS_PER_LINE).any():
        return packed.resample(POINTS_PER_LINE)
    lines = packed.points.reshape(-1, POINTS_PER_LINE, 3).astype(float)
    arc_lengths_m = compute_arc_lengths(lines)
    errors_m = abs(arc_lengths_m - arc_lengths_m[:, -1:] * np.linspace(0, 1, POINTS_PER_LINE))
    is_uneven = (errors_m > _SPACING_TOLERANCE_M).any(axis=1)
    lines[is_uneven] = resample(lines[is_uneven], POINTS_PER_LINE)
    return lines
