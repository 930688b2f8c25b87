"""The road between two junctions: its lanes, splits, merges and markings."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from georeformer_core.geometry.polyline import (
    compute_arc_lengths,
    compute_left_normals,
    interpolate,
)
from georeformer_core.hdmap.vector_map import MapLane, Marking, VectorMap
from georeformer_core.lane_graph import LineType
from georeformer_core.utils.types import Floats

LaneCounts = tuple[int, int]  # in the direction of the reference line, and against it

_POINT_SPACING_M = 2.0
_CROSSING_WIDTH_M = 3.2
_MIN_LENGTH_FOR_CROSSING_M = 40.0
_MIN_LENGTH_FOR_TAPER_M = 55.0
_MAX_LANES_PER_DIRECTION = 4


class ReferenceLine:
    """A Frenet frame on a polyline (n, 2).

    A station is an arc length from the start. A lateral offset is positive to the left.
    """

    def __init__(self, points: Floats) -> None:
        self._points = points
        self._stations_m = compute_arc_lengths(points)
        self._normals = compute_left_normals(points)
        self.length_m = float(self._stations_m[-1])

    def get_points(self, stations_m: Floats, offsets_m: Floats | float = 0.0) -> Floats:
        """Convert stations (...) and lateral offsets to Cartesian points (..., 2)."""
        normals = interpolate(self._normals, self._stations_m, stations_m)
        points = interpolate(self._points, self._stations_m, stations_m)
        return points + normals * np.asarray(offsets_m)[..., None]

    def get_stations(self, start_m: float, end_m: float) -> Floats:
        """Return evenly spaced stations from `start_m` to `end_m`, at most 2 m apart."""
        return np.linspace(start_m, end_m, 2 + int((end_m - start_m) / _POINT_SPACING_M))


@dataclass(frozen=True)
class CrossSection:
    """The lateral dimensions of a road from curb to curb."""

    lane_counts: LaneCounts
    lane_width_m: float
    median_width_m: float = 0.0
    parking_width_m: float = 0.0  # on each side
    has_markings: bool = True

    @property
    def width_m(self) -> float:
        """The width of the lanes and the median, without the parking strips."""
        return sum(self.lane_counts) * self.lane_width_m + self.median_width_m


@dataclass
class Carriageway:
    """The lanes of one direction. `start_lanes` and `end_lanes` are ordered from the left."""

    lanes: list[MapLane] = field(default_factory=list)
    markings: list[Marking] = field(default_factory=list)
    start_lanes: list[MapLane] = field(default_factory=list)
    end_lanes: list[MapLane] = field(default_factory=list)


@dataclass(frozen=True)
class Road:
    """The map elements of one road. `markings` includes those of both carriageways."""

    forward: Carriageway
    backward: Carriageway
    markings: list[Marking]
    crossings: list[Floats]
    parking_strips: list[Floats]


def build_reference_lines(road_map: VectorMap) -> list[ReferenceLine]:
    """Return a reference line on the centerline of each lane outside the junctions."""
    return [ReferenceLine(lane.centerline) for lane in road_map.lanes if not lane.in_junction]


def build_road(points: Floats, section: CrossSection, rng: np.random.Generator) -> Road:
    """Return a road with right-hand traffic, centered on the polyline `points` (n, 2)."""
    line = ReferenceLine(points)
    forward_count, backward_count = section.lane_counts
    half_width_m, half_median_m = section.width_m / 2, section.median_width_m / 2
    divider_offset_m = (forward_count - backward_count) * section.lane_width_m / 2
    is_divider_dashed = section.lane_counts == (1, 1) and rng.random() < 0.5
    divider_type = LineType.DASHED if is_divider_dashed else LineType.SOLID
    edge_type = LineType.SOLID if rng.random() < 0.65 else LineType.NONE
    if not section.has_markings:
        divider_type = edge_type = LineType.NONE
    allows_taper = (
        rng.random() >= 0.55 and line.length_m >= _MIN_LENGTH_FOR_TAPER_M and section.has_markings
    )

    forward, backward = (
        _build_carriageway(
            directed_line,
            left_offset_m=offset_m - half_median_m,
            lane_count=lane_count,
            lane_width_m=section.lane_width_m,
            divider_type=divider_type,
            edge_type=edge_type,
            allows_taper=allows_taper and lane_count < _MAX_LANES_PER_DIRECTION,
            rng=rng,
        )
        for directed_line, offset_m, lane_count in (
            (line, divider_offset_m, forward_count),
            (ReferenceLine(points[::-1]), -divider_offset_m, backward_count),
        )
    )
    stations_m = line.get_stations(0, line.length_m)
    dividers = [
        Marking(line.get_points(stations_m, divider_offset_m + offset_m), divider_type, yellow=True)
        for offset_m in sorted({-half_median_m, half_median_m})  # one line if there is no median
    ]

    crossings, parking_strips = [], []
    if not allows_taper and line.length_m > _MIN_LENGTH_FOR_CROSSING_M and rng.random() < 0.25:
        start_m = rng.uniform(15, line.length_m - 18)
        corner_stations_m = np.repeat([start_m, start_m + _CROSSING_WIDTH_M], 2)
        corner_offsets_m = half_width_m * np.array([1, -1, -1, 1])
        crossings.append(line.get_points(corner_stations_m, corner_offsets_m))
    if section.parking_width_m:
        for sign in 1, -1:
            inner = line.get_points(stations_m, sign * half_width_m)
            outer = line.get_points(stations_m, sign * (half_width_m + section.parking_width_m))
            parking_strips.append(np.concatenate([inner, outer[::-1]]))
    markings = dividers + forward.markings + backward.markings
    return Road(forward, backward, markings, crossings, parking_strips)


def _build_carriageway(
    line: ReferenceLine,
    left_offset_m: float,
    lane_count: int,
    lane_width_m: float,
    divider_type: LineType,
    edge_type: LineType,
    allows_taper: bool,
    rng: np.random.Generator,
) -> Carriageway:
    """Build the lanes to the right of `left_offset_m`, cut wherever their count or types change."""
    carriageway = Carriageway()
    if lane_count == 0:
        return carriageway
    length_m = line.length_m
    # Along a taper, an extra lane on the right begins (a split) or ends (a merge).
    taper = rng.choice(["split", "merge", "none"], p=[0.45, 0.3, 0.25]) if allows_taper else "none"
    taper_start_m = taper_end_m = 0.0
    if taper != "none":
        taper_length_m = rng.uniform(14, 22)
        taper_start_m = rng.uniform(10, length_m - taper_length_m - 14)
        taper_end_m = taper_start_m + taper_length_m
    # The lines between lanes may become solid before the junction.
    solid_start_m = length_m - rng.uniform(14, 28) if rng.random() < 0.5 else length_m
    if solid_start_m < taper_end_m + 10:
        solid_start_m = taper_end_m if taper == "split" else length_m

    cut_stations_m = sorted({0.0, taper_start_m, taper_end_m, solid_start_m, length_m})
    for start_m, end_m in pairwise(cut_stations_m):
        stations_m = line.get_stations(start_m, end_m)
        is_taper = taper != "none" and start_m == taper_start_m
        has_extra_lane = (taper == "split" and start_m >= taper_end_m) or (
            taper == "merge" and end_m <= taper_start_m
        )
        inner_type = LineType.SOLID if start_m >= solid_start_m else LineType.DASHED
        line_types = [
            divider_type,
            *[inner_type] * (lane_count + has_extra_lane - 1),
            LineType.NONE if is_taper else edge_type,
        ]
        boundaries = [
            line.get_points(stations_m, left_offset_m - index * lane_width_m)
            for index in range(len(line_types))
        ]
        lanes = [
            MapLane(*sides, *side_types)
            for sides, side_types in zip(pairwise(boundaries), pairwise(line_types), strict=True)
        ]
        if is_taper:
            ramp = (1 - np.cos(np.linspace(0, np.pi, len(stations_m)))) / 2  # from 0 to 1
            lane_index = lane_count - 1 + (ramp if taper == "split" else 1 - ramp)
            offsets_m = left_offset_m - lane_index * lane_width_m
            left = line.get_points(stations_m, offsets_m)
            right = line.get_points(stations_m, offsets_m - lane_width_m)
            lanes.append(MapLane(left, right, LineType.NONE, edge_type))

        if carriageway.lanes:
            _connect_lanes(carriageway.end_lanes, lanes)
        else:
            carriageway.start_lanes = lanes
        carriageway.end_lanes = lanes
        carriageway.lanes += lanes
        carriageway.markings += [Marking(lane.right, lane.right_type) for lane in lanes]
    return carriageway


def _connect_lanes(predecessors: list[MapLane], successors: list[MapLane]) -> None:
    """Connect lanes of equal index. Where the counts differ, the rightmost lanes split or merge."""
    for index in range(max(len(predecessors), len(successors))):
        predecessor = predecessors[min(index, len(predecessors) - 1)]
        predecessor.successors.append(successors[min(index, len(successors) - 1)])
