"""A road network in world coordinates, which the labeling function and the renderer both read.

Points are (n, 3) in meters. A flat map has no heights, and all its points are (n, 2).
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from georeformer_core.geometry.polyline import compute_length, resample
from georeformer_core.lane_graph import LineType
from georeformer_core.utils.types import Floats, Ints


@dataclass(eq=False)
class MapLane:
    """A directed lane between two boundaries. Lanes compare and hash by identity."""

    left: Floats  # in the direction of travel
    right: Floats  # point for point opposite `left`
    left_type: LineType = LineType.NONE
    right_type: LineType = LineType.NONE
    in_junction: bool = False
    successors: list["MapLane"] = field(default_factory=list, repr=False)

    @property
    def centerline(self) -> Floats:
        return (self.left + self.right) / 2

    @property
    def outline(self) -> Floats:
        return np.concatenate([self.left, self.right[::-1]])


@dataclass(frozen=True)
class Marking:
    """A painted line."""

    line: Floats
    type: LineType
    yellow: bool = False


class ShapeIndex:
    """A bounding-box index of polygons or polylines, in x and y."""

    def __init__(self, shapes: Sequence[Floats]) -> None:
        self.shapes = shapes
        boxes = np.array([(shape.min(axis=0)[:2], shape.max(axis=0)[:2]) for shape in shapes])
        self._low, self._high = boxes.reshape(-1, 2, 2).swapaxes(0, 1)

    def find_near(self, xy: Floats, radius_m: float) -> Ints:
        """Return the indices of the shapes whose bounding box is within `radius_m` of `xy`."""
        outside = np.maximum(0, np.maximum(self._low - xy, xy - self._high))
        return np.flatnonzero(np.hypot(*outside.T) < radius_m)


@dataclass(frozen=True, eq=False)
class VectorMap:
    """The lanes, crossings, markings and paved areas of one map."""

    name: str
    lanes: list[MapLane]
    crossings: list[Floats]  # four corners: along one long edge, then back along the other
    markings: list[Marking]
    surfaces: list[Floats]  # paved polygons other than lanes

    @property
    def is_flat(self) -> bool:
        return all(lane.left.shape[1] == 2 for lane in self.lanes[:1])

    @cached_property
    def lane_index(self) -> ShapeIndex:
        return ShapeIndex([lane.outline for lane in self.lanes])

    @cached_property
    def crossing_index(self) -> ShapeIndex:
        return ShapeIndex(self.crossings)

    def flatten(self) -> Self:
        """Return the map without heights."""
        return self._transform_points(lambda points: points[:, :2])

    def mirror(self) -> Self:
        """Return the map with y negated, which changes its traffic side."""
        mirrored = self._transform_points(lambda points: points * [1, -1, 1][: points.shape[1]])
        for lane in mirrored.lanes:
            lane.left, lane.right = lane.right, lane.left
            lane.left_type, lane.right_type = lane.right_type, lane.left_type
        return mirrored

    def crop(self, positions: Floats, radius_m: float) -> Self:
        """Return the whole elements within `radius_m` of any of `positions` (n, 2)."""

        def select_near[T](elements: Sequence[T], index: ShapeIndex) -> list[T]:
            indices = set[int]().union(
                *(index.find_near(xy, radius_m).tolist() for xy in positions)
            )
            return [elements[i] for i in sorted(indices)]

        return replace(
            self,
            lanes=_copy_lanes(select_near(self.lanes, self.lane_index), lambda points: points),
            crossings=select_near(self.crossings, self.crossing_index),
            markings=select_near(
                self.markings, ShapeIndex([marking.line for marking in self.markings])
            ),
            surfaces=select_near(self.surfaces, ShapeIndex(self.surfaces)),
        )

    def _transform_points(self, transform: Callable[[Floats], Floats]) -> Self:
        return replace(
            self,
            lanes=_copy_lanes(self.lanes, transform),
            crossings=[*map(transform, self.crossings)],
            markings=[replace(marking, line=transform(marking.line)) for marking in self.markings],
            surfaces=[*map(transform, self.surfaces)],
        )


def _copy_lanes(lanes: Sequence[MapLane], transform: Callable[[Floats], Floats]) -> list[MapLane]:
    """Copy `lanes`, keeping only the connections among them."""
    copies = {
        lane: replace(lane, left=transform(lane.left), right=transform(lane.right))
        for lane in lanes
    }
    for copy in copies.values():
        copy.successors = [copies[lane] for lane in copy.successors if lane in copies]
    return list(copies.values())


def pair_boundaries(left: Floats, right: Floats) -> tuple[Floats, Floats]:
    """Resample both boundaries of a lane to the same point count, about one point per meter."""
    point_count = 2 + int(max(compute_length(left), compute_length(right)))
    return resample(left, point_count), resample(right, point_count)


def orient_crossing(corners: Floats) -> Floats:
    """Return the four `corners` of a crossing, rotated so that they start with a long edge."""
    starts_long = compute_length(corners[:2]) + compute_length(corners[2:]) >= (
        compute_length(corners[1:3]) + compute_length(corners[[3, 0]])
    )
    return corners if starts_long else np.roll(corners, 1, axis=0)


def merge_chains(lanes: Sequence[MapLane], *, across_attributes: bool = False) -> list[MapLane]:
    """Merge consecutive lanes into OpenLane-V2's lane segments.

    A segment ends at a split or a merge. As in subset A, it also ends where a line type or
    `in_junction` changes. With `across_attributes`, as in subset B, it does not, and it takes
    the attribute values that cover most of its length.
    """
    predecessor_counts = Counter(successor for lane in lanes for successor in lane.successors)
    continuation = {
        lane: successor
        for lane in lanes
        for successor in lane.successors
        if len(lane.successors) == predecessor_counts[successor] == 1
        and (across_attributes or _get_attributes(successor) == _get_attributes(lane))
    }
    continued, merged = set(continuation.values()), set()
    segments: dict[MapLane, MapLane] = {}
    # Lanes that continue another come last: those not merged by then lie on closed loops.
    for first in sorted(lanes, key=lambda lane: lane in continued):
        if first in merged:
            continue
        chain = [first]
        while (successor := continuation.get(chain[-1], first)) is not first:
            chain.append(successor)
        merged.update(chain)
        segments[first] = _concatenate_lanes(chain)
    for segment in segments.values():
        segment.successors = [segments[lane] for lane in segment.successors]
    return list(segments.values())


def _get_attributes(lane: MapLane) -> tuple[LineType, LineType, bool]:
    return lane.left_type, lane.right_type, lane.in_junction


def _concatenate_lanes(chain: Sequence[MapLane]) -> MapLane:
    def find_dominant[T](values: Sequence[T]) -> T:
        # Points are about evenly spaced, so their count stands for length.
        point_counts = Counter[T]()
        for value, lane in zip(values, chain, strict=True):
            point_counts[value] += len(lane.left) - 1
        return point_counts.most_common(1)[0][0]

    first, *rest = chain
    return MapLane(
        np.concatenate([first.left, *(lane.left[1:] for lane in rest)]),
        np.concatenate([first.right, *(lane.right[1:] for lane in rest)]),
        find_dominant([lane.left_type for lane in chain]),
        find_dominant([lane.right_type for lane in chain]),
        find_dominant([lane.in_junction for lane in chain]),
        chain[-1].successors,
    )
