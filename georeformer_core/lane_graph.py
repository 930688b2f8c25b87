"""`LaneGraph`, the result type from which messages, files, images and scores are made.

Points are in meters, in the rig's ego frame: x forward, y left, z up.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from georeformer_core.geometry.overlap import find_overlapping_boxes, find_overlapping_edges
from georeformer_core.geometry.polyline import PackedPolylines
from georeformer_core.utils.types import Bools, Floats

POINTS_PER_LINE = 10  # in predictions; labels may have any point count
DEFAULT_MIN_CONNECTION_CONFIDENCE = 0.5  # OpenLane-V2 counts a connection above this confidence
DEFAULT_MIN_CONFIDENCE = 0.3  # for a model whose card has no threshold

_MAX_SHARED_BOUNDARY_DISTANCE_M = 0.9  # about a quarter of a lane's width
_MIN_SHARED_BOUNDARY_FRACTION = 0.5
_MIN_DASHED_CONFIDENCE = 0.5


class LineType(IntEnum):
    """The marking on a lane boundary, with OpenLane-V2's values."""

    NONE = 0
    SOLID = 1
    DASHED = 2


@dataclass(frozen=True, eq=False)
class Boundary:
    """One edge of a lane segment. Its `points` (n, 3) run in the driving direction."""

    points: Floats
    type: LineType
    type_confidence: float = 1.0


@dataclass(frozen=True, eq=False)
class LaneSegment:
    """A directed piece of one lane. Segments compare and hash by identity.

    Attributes:
        id: Unique among a graph's segments and crossings. In a raw graph it is the query index.
        centerline: (n, 3), in the driving direction.
        left: The boundary on the driver's left.
        right: The boundary on the driver's right.
        confidence: From 0 to 1.
        in_junction: Set in labels. It is None in predictions.
        remembered: The tracker carried it over from earlier frames, without a current detection.
    """

    id: int
    centerline: Floats
    left: Boundary
    right: Boundary
    confidence: float = 1.0
    in_junction: bool | None = None
    remembered: bool = False

    @property
    def lines(self) -> tuple[Floats, Floats, Floats]:
        """The points of the centerline, the left boundary and the right boundary."""
        return self.centerline, self.left.points, self.right.points

    def map_lines(self, transform: Callable[[Floats], Floats]) -> "LaneSegment":
        """Return the segment with `transform` applied to the points (n, 3) of its three lines."""
        return replace(
            self,
            centerline=transform(self.centerline),
            left=replace(self.left, points=transform(self.left.points)),
            right=replace(self.right, points=transform(self.right.points)),
        )


@dataclass(frozen=True, eq=False)
class Crossing:
    """A pedestrian crossing. Its other attributes are those of `LaneSegment`.

    Attributes:
        outline: (2n, 3), along one long edge and back along the other. It is not closed.
    """

    id: int
    outline: Floats
    confidence: float = 1.0
    remembered: bool = False

    @property
    def edges(self) -> tuple[Floats, Floats]:
        """The two long edges (n, 3), in the same direction."""
        point_count = len(self.outline) // 2
        return self.outline[:point_count], self.outline[::-1][:point_count]


@dataclass(frozen=True)
class Neighbor:
    """An adjacent segment. A lane change is allowed across a dashed line, in the same direction."""

    id: int
    same_direction: bool
    lane_change_allowed: bool


class Extent(NamedTuple):
    """The area that a graph covers, in meters. The default is that of OpenLane-V2's labels."""

    min_x: float = -50.0
    max_x: float = 50.0
    min_y: float = -25.0
    max_y: float = 25.0


@dataclass(frozen=True, eq=False)
class LaneGraph:
    """Lane segments, their connections and neighbors, and pedestrian crossings.

    Attributes:
        segments: In a prediction, sorted by descending confidence.
        crossings: Sorted in the same way.
        topology: (n, n). `topology[i, j]` is the confidence that segment j follows segment i.
        missing_cameras: The expected cameras that were not used for this graph.
        extent_m: The area that the graph covers.
        tracked: An id identifies the same element in this graph and in the previous one.
    """

    segments: tuple[LaneSegment, ...] = ()
    crossings: tuple[Crossing, ...] = ()
    topology: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    missing_cameras: tuple[str, ...] = ()
    extent_m: Extent = field(default_factory=Extent)
    tracked: bool = False

    @property
    def elements(self) -> tuple[LaneSegment | Crossing, ...]:
        """The segments, followed by the crossings."""
        return *self.segments, *self.crossings

    @cached_property
    def neighbors(self) -> list[tuple[list[Neighbor], list[Neighbor]]]:
        """The left and the right neighbors of each segment, computed once from the boundaries."""
        return _find_neighbors(self.segments)

    def confident(self, threshold: float, also: Container[LaneSegment] = ()) -> "LaneGraph":
        """Return the elements whose confidence is at least `threshold`, and the segments `also`."""
        indices = [
            index
            for index, segment in enumerate(self.segments)
            if segment.confidence >= threshold or segment in also
        ]
        return replace(
            self,
            segments=tuple(self.segments[index] for index in indices),
            crossings=tuple(c for c in self.crossings if c.confidence >= threshold),
            topology=self.topology[np.ix_(indices, indices)],
        )

    def connections(
        self, threshold: float = DEFAULT_MIN_CONNECTION_CONFIDENCE
    ) -> list[tuple[LaneSegment, LaneSegment, float]]:
        """Return (segment, successor, confidence) for each connection above `threshold`."""
        return [
            (self.segments[i], self.segments[j], float(self.topology[i, j]))
            for i, j in np.argwhere(self.topology > threshold)
            if i != j
        ]

    def map_lines(self, transform: Callable[[Floats], Floats]) -> "LaneGraph":
        """Return the graph with `transform` applied to the points (n, 3) of every line."""
        return replace(
            self,
            segments=tuple(segment.map_lines(transform) for segment in self.segments),
            crossings=tuple(replace(c, outline=transform(c.outline)) for c in self.crossings),
        )

    def mirror(self) -> "LaneGraph":
        """Return the graph with y negated and left and right swapped: the other traffic side."""
        min_x, max_x, min_y, max_y = self.extent_m
        return replace(
            self,
            segments=tuple(replace(s, left=s.right, right=s.left) for s in self.segments),
            crossings=tuple(replace(c, outline=c.outline[::-1]) for c in self.crossings),
            extent_m=Extent(min_x, max_x, -max_y, -min_y),
        ).map_lines(lambda points: points * np.array([1, -1, 1], points.dtype))


def _find_neighbors(
    segments: tuple[LaneSegment, ...],
) -> list[tuple[list[Neighbor], list[Neighbor]]]:
    neighbors: list[tuple[list[Neighbor], list[Neighbor]]] = [([], []) for _ in segments]
    if not segments:
        return neighbors
    # Boundary 2i is the left one of segment i, and boundary 2i + 1 is its right one.
    boundaries = [boundary for segment in segments for boundary in (segment.left, segment.right)]
    packed = PackedPolylines.from_list([boundary.points for boundary in boundaries])
    parallel, antiparallel = _find_shared_boundaries(packed.resample(POINTS_PER_LINE))
    # Lanes of one direction share a left and a right boundary. Opposite lanes share equal sides.
    is_right = np.arange(len(boundaries)) % 2
    sides_differ = is_right[:, None] != is_right
    for a, b in np.argwhere(np.where(sides_differ, parallel, antiparallel)).tolist():
        if a // 2 != b // 2:
            same_direction = bool(sides_differ[a, b])
            is_dashed = all(
                each.type == LineType.DASHED and each.type_confidence > _MIN_DASHED_CONFIDENCE
                for each in (boundaries[a], boundaries[b])
            )
            neighbor = Neighbor(segments[b // 2].id, same_direction, same_direction and is_dashed)
            neighbors[a // 2][a % 2].append(neighbor)
    return neighbors


def _find_shared_boundaries(lines: Floats) -> tuple[Bools, Bools]:
    """Return symmetric masks of the pairs that overlap in the same and in opposite directions."""
    i, j = np.nonzero(find_overlapping_boxes(lines, _MAX_SHARED_BOUNDARY_DISTANCE_M))
    overlaps = find_overlapping_edges(lines, i, j, _MAX_SHARED_BOUNDARY_DISTANCE_M)
    parallel, antiparallel = np.zeros((2, len(lines), len(lines)), bool)
    parallel[i, j], antiparallel[i, j] = np.mean(overlaps, axis=2) > _MIN_SHARED_BOUNDARY_FRACTION
    return parallel | parallel.T, antiparallel | antiparallel.T
