"""Checks a drive against the ground-truth map: lateral error, lane departures and missed turns."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from georeformer_core.closed_loop.vehicle import TRACK_WIDTH_M, WHEELBASE_M
from georeformer_core.geometry.overlap import project_onto_line
from georeformer_core.geometry.polyline import compute_heading
from georeformer_core.geometry.pose import Pose
from georeformer_core.hdmap.vector_map import MapLane, ShapeIndex, VectorMap
from georeformer_core.planning import Turn
from georeformer_core.planning.routes import TURN_ANGLES_RAD, classify_turn, compute_turn_angle
from georeformer_core.utils.types import Floats

# The kinds of lane departure, as written to drive.json.
OFF_ROAD = "left the road"
ONCOMING_LANE = "entered an oncoming lane"

_WHEEL_POSITIONS = np.array(
    [[x, sign * TRACK_WIDTH_M / 2, 0] for x in (0, WHEELBASE_M) for sign in (-1, 1)]
)
_VEHICLE_CENTER = np.array([WHEELBASE_M / 2, 0, 0])
_MIN_ALIGNED_COSINE = 0.5  # between the headings of the vehicle and a lane
_SEARCH_RADIUS_M = 6.0


class LaneStatus(NamedTuple):
    """The vehicle's position relative to the lanes.

    Attributes:
        lane: The lane with the nearest centerline among those in the vehicle's direction.
        lateral_error_m: The distance from the rear axle's center to that centerline. It is the
            search radius of 6 m if `lane` is None.
        center_departure: `OFF_ROAD`, `ONCOMING_LANE` or "", for the vehicle's center.
        wheel_departure: The same for the wheels. `OFF_ROAD` takes precedence.
    """

    lane: MapLane | None
    lateral_error_m: float
    center_departure: str
    wheel_departure: str


class DriveMonitor:
    """Measures the lateral error and detects lane departures on a flat map."""

    def __init__(self, road_map: VectorMap) -> None:
        self._road_map = road_map
        self._surface_index = ShapeIndex(road_map.surfaces)

    def check_pose(self, world_from_ego: Pose) -> LaneStatus:
        """Return the lane status of a vehicle at a planar pose."""
        xy = world_from_ego.translation[:2]
        aligned_distances_m: dict[MapLane, float] = {}
        oncoming_polygons = []
        paved_polygons = [
            self._road_map.surfaces[index]
            for index in self._surface_index.find_near(xy, _SEARCH_RADIUS_M)
        ]
        for index in self._road_map.lane_index.find_near(xy, _SEARCH_RADIUS_M).tolist():
            lane = self._road_map.lanes[index]
            (distance_m,), (point_index,) = project_onto_line(xy[None], lane.centerline)
            cosine = math.cos(compute_heading(lane.centerline, point_index) - world_from_ego.yaw)
            paved_polygons.append(lane.outline)
            if cosine > _MIN_ALIGNED_COSINE:
                aligned_distances_m[lane] = float(distance_m)
            elif cosine < -_MIN_ALIGNED_COSINE and not lane.in_junction:
                oncoming_polygons.append(lane.outline)
        aligned_polygons = [lane.outline for lane in aligned_distances_m]

        def classify_departure(point: Floats) -> str:
            if not _is_inside_any(point, paved_polygons):
                return OFF_ROAD
            if _is_inside_any(point, aligned_polygons):
                return ""
            return ONCOMING_LANE if _is_inside_any(point, oncoming_polygons) else ""

        nearest_lane = min(aligned_distances_m, key=aligned_distances_m.__getitem__, default=None)
        wheel_departures = set(map(classify_departure, world_from_ego.apply(_WHEEL_POSITIONS)))
        return LaneStatus(
            nearest_lane,
            min(aligned_distances_m.values(), default=_SEARCH_RADIUS_M),
            classify_departure(world_from_ego.apply(_VEHICLE_CENTER)),
            next((kind for kind in (OFF_ROAD, ONCOMING_LANE) if kind in wheel_departures), ""),
        )


class Navigator:
    """Requests a random turn for each junction, and counts the turns that the vehicle missed.

    Attributes:
        requested_turn: The turn to take at the next junction.
        junction_count: The number of junctions passed.
        missed_turn_count: The number of junctions where the requested turn existed, and the
            vehicle took another one.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._last_road_lane: MapLane | None = None  # the last lane outside a junction
        self._entered_junction = False
        self.requested_turn = self._sample_turn()
        self.junction_count = self.missed_turn_count = 0

    def observe_lane(self, lane: MapLane | None) -> None:
        """Update the counts and the request from the vehicle's current lane, if it has one."""
        if lane is None:
            return
        if lane.in_junction:
            self._entered_junction = True
            return
        if self._entered_junction and self._last_road_lane and lane is not self._last_road_lane:
            self._record_turn(self._last_road_lane, lane)
            self.requested_turn = self._sample_turn()
        self._last_road_lane, self._entered_junction = lane, False

    def _record_turn(self, entry_lane: MapLane, exit_lane: MapLane) -> None:
        available_turns = {
            classify_turn(compute_turn_angle(connector.centerline))
            for connector in entry_lane.successors
        }
        entry_heading = compute_heading(entry_lane.centerline, len(entry_lane.centerline))
        exit_heading = compute_heading(exit_lane.centerline, 0)
        actual_turn = classify_turn(math.remainder(exit_heading - entry_heading, math.tau))
        self.junction_count += 1
        if self.requested_turn in available_turns and actual_turn != self.requested_turn:
            self.missed_turn_count += 1

    def _sample_turn(self) -> Turn:
        turns = list(TURN_ANGLES_RAD)
        return turns[self._rng.integers(len(turns))]


def _is_inside_any(point: Floats, polygons: list[Floats]) -> bool:
    # OpenCV needs float32. Centering first preserves the precision of large world coordinates.
    centered = ((polygon - point[:2]).astype(np.float32) for polygon in polygons)
    return any(cv2.pointPolygonTest(polygon, (0, 0), False) >= 0 for polygon in centered)
