"""The columnar (struct-of-arrays) form of a `LaneGraph`.

File parsing and evaluation use it because it needs no Python object for each lane segment.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from georeformer_core.geometry.polyline import PackedPolylines
from georeformer_core.lane_graph import Boundary, Crossing, LaneGraph, LaneSegment, LineType
from georeformer_core.utils.types import Floats, Ints


@dataclass(frozen=True, eq=False)
class LaneTable:
    """The lane segments and crossings of one frame. Points are in meters, in the ego frame."""

    segment_ids: Sequence[int]
    lines: tuple[PackedPolylines, ...]  # centerlines, left boundaries, right boundaries
    boundary_types: Ints  # (2, segments) `LineType` values: left, right
    boundary_type_confidences: Floats  # (2, segments)
    segment_confidences: Floats  # (segments,)
    in_junction: Sequence[bool | None]
    topology: Floats  # (segments, segments) confidence that the row leads into the column
    crossing_ids: Sequence[int]
    crossing_outlines: PackedPolylines
    crossing_confidences: Floats  # (crossings,)

    @property
    def centerlines(self) -> PackedPolylines:
        return self.lines[0]

    @classmethod
    def from_graph(cls, graph: LaneGraph) -> "LaneTable":
        """Convert `graph`, dropping its tracking flags, extent and missing cameras."""
        segments, crossings = graph.segments, graph.crossings
        sides = [segment.left for segment in segments], [segment.right for segment in segments]
        return cls(
            segment_ids=[segment.id for segment in segments],
            lines=tuple(
                PackedPolylines.from_list([segment.lines[index] for segment in segments])
                for index in range(3)
            ),
            boundary_types=np.array(
                [[boundary.type for boundary in side] for side in sides], np.int64
            ),
            boundary_type_confidences=np.array(
                [[boundary.type_confidence for boundary in side] for side in sides]
            ),
            segment_confidences=np.array([segment.confidence for segment in segments]),
            in_junction=[segment.in_junction for segment in segments],
            topology=graph.topology,
            crossing_ids=[crossing.id for crossing in crossings],
            crossing_outlines=PackedPolylines.from_list(
                [crossing.outline for crossing in crossings]
            ),
            crossing_confidences=np.array([crossing.confidence for crossing in crossings]),
        )

    def to_graph(self) -> LaneGraph:
        """Convert to a `LaneGraph`, whose lines are views of this table's points."""
        left_boundaries, right_boundaries = (
            map(Boundary, lines, map(LineType, types.tolist()), confidences.tolist())
            for lines, types, confidences in zip(
                self.lines[1:], self.boundary_types, self.boundary_type_confidences, strict=True
            )
        )
        segments = map(
            LaneSegment,
            self.segment_ids,
            self.centerlines,
            left_boundaries,
            right_boundaries,
            self.segment_confidences.tolist(),
            self.in_junction,
        )
        crossings = map(
            Crossing, self.crossing_ids, self.crossing_outlines, self.crossing_confidences.tolist()
        )
        topology = self.topology.copy()  # unpickled arrays are read-only
        return LaneGraph(tuple(segments), tuple(crossings), topology)
