"""Random routes and ego poses on a flat map."""

import numpy as np

from georeformer_core.geometry.polyline import compute_length
from georeformer_core.geometry.pose import Pose
from georeformer_core.hdmap.vector_map import MapLane, VectorMap
from georeformer_core.simulation.roads import ReferenceLine, build_reference_lines
from georeformer_core.utils.types import Floats

_SPEED_RANGE_M_S = 6.0, 11.0
_MIN_ROUTE_LENGTH_M = 10.0
_MAX_ROUTE_ATTEMPTS = 50
_CURVATURE_STEP_M = 4.0
_DISTANCE_TO_CURVE_RANGE_M = -5.0, 25.0


def sample_route(road_map: VectorMap, length_m: float, rng: np.random.Generator) -> list[MapLane]:
    """Return a random walk through the lane graph that is at least `length_m` long.

    If every attempt reaches a dead end before that, return the longest attempt.
    """
    attempts = []
    for _ in range(_MAX_ROUTE_ATTEMPTS):
        lane = road_map.lanes[rng.integers(len(road_map.lanes))]
        route, route_length_m = [lane], compute_length(lane.centerline)
        while route_length_m < length_m and lane.successors:
            lane = lane.successors[rng.integers(len(lane.successors))]
            route.append(lane)
            route_length_m += compute_length(lane.centerline)
        if route_length_m >= length_m:
            return route
        attempts.append((route_length_m, route))
    return max(attempts, key=lambda attempt: attempt[0])[1]


def sample_trajectory(road_map: VectorMap, times_s: Floats, rng: np.random.Generator) -> list[Pose]:
    """Return poses along a random route, at a constant speed of 6 to 11 m/s.

    If the map has no route that is long enough, the speed is reduced to fit the longest one found.

    Args:
        road_map: A flat map.
        times_s: (n,) ascending times since the start of the trajectory.
        rng: The random generator.

    Returns:
        One planar world-from-ego pose for each time, up to 0.5 m beside the lane's centerline.
    """
    speed_m_s = rng.uniform(*_SPEED_RANGE_M_S)
    requested_m = speed_m_s * float(times_s[-1])
    first_lane, *other_lanes = sample_route(road_map, max(requested_m, _MIN_ROUTE_LENGTH_M), rng)
    centerlines = [first_lane.centerline, *(lane.centerline[1:] for lane in other_lanes)]
    line = ReferenceLine(np.concatenate(centerlines))
    distance_m = min(requested_m, line.length_m)
    start_m = rng.uniform(0, line.length_m - distance_m)
    return _sample_poses(line, start_m + times_s * speed_m_s * distance_m / (requested_m or 1), rng)


def sample_pose_at_curve(road_map: VectorMap, rng: np.random.Generator) -> Pose:
    """Return a planar world-from-ego pose in or shortly before a curve outside the junctions.

    The probability of a curve is proportional to its squared curvature.
    """
    candidates, heading_changes = [], []
    for line in build_reference_lines(road_map):
        stations_m = np.arange(0, line.length_m, _CURVATURE_STEP_M)
        steps = np.diff(line.get_points(stations_m), axis=0)
        heading_changes.append(np.diff(np.unwrap(np.arctan2(steps[:, 1], steps[:, 0]))))
        candidates += [(line, station_m) for station_m in stations_m[1:-1]]
    if not candidates:  # the map has only junction lanes and short lanes
        return sample_trajectory(road_map, np.zeros(1), rng)[0]
    weights = np.concatenate(heading_changes) ** 2 + 1e-12
    line, station_m = candidates[rng.choice(len(candidates), p=weights / weights.sum())]
    station_m = np.clip(station_m - rng.uniform(*_DISTANCE_TO_CURVE_RANGE_M), 1, line.length_m - 1)
    return _sample_poses(line, np.array([station_m]), rng)[0]


def _sample_poses(line: ReferenceLine, stations_m: Floats, rng: np.random.Generator) -> list[Pose]:
    """Return the poses at `stations_m`, with a random sinusoidal lateral offset from `line`."""
    amplitude_m, wavelength_m, phase = rng.uniform(0, 0.5), rng.uniform(50, 120), rng.uniform(0, 7)
    stencil_m = stations_m[:, None] + np.array([-1.0, 0.0, 1.0])  # for a central difference
    offsets_m = amplitude_m * np.sin(stencil_m / wavelength_m * 2 * np.pi + phase)
    behind, positions, ahead = line.get_points(stencil_m, offsets_m).swapaxes(0, 1)
    dx, dy = (ahead - behind).T
    yaws = np.arctan2(dy, dx)
    return [Pose.planar(x, y, yaw) for (x, y), yaw in zip(positions, yaws, strict=True)]
