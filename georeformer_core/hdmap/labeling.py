"""OpenLane-V2's labels for one pose on a map. The converters, training and the simulator use it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from georeformer_core.geometry.polyline import compute_length
from georeformer_core.geometry.pose import Pose
from georeformer_core.hdmap.vector_map import MapLane, VectorMap
from georeformer_core.lane_graph import Boundary, Crossing, Extent, LaneGraph, LaneSegment
from georeformer_core.utils.types import Floats

LABEL_RADIUS_M = float(np.hypot(Extent().max_x, Extent().max_y))
_MIN_LENGTH_M = 1.0
_ID_STRIDE = 100_000  # added to the id of a lane each time it re-enters the range
# A road is on the vehicle's level up to this height difference plus this grade times its distance.
_MAX_HEIGHT_M, _MAX_GRADE = 2.0, 0.06


class _ClippedLane(NamedTuple):
    left: Floats
    right: Floats
    has_start: bool  # whether it includes the first point of the unclipped lane
    has_end: bool


def label_frame(
    vector_map: VectorMap,
    world_from_ego: Pose,
    ground_z: float = 0.0,
) -> LaneGraph:
    """Return the lanes and crossings within 50 m ahead and behind and 25 m to each side.

    Args:
        vector_map: The map. Roads on another level, such as bridges, are not labeled.
        world_from_ego: The vehicle's pose in the map frame. On a flat map, only its x, y and yaw
            are used, and all points get the height `ground_z`.
        ground_z: The height of the road in the ego frame, in meters.

    Returns:
        The labels in the ego frame, in meters. Lines keep the map's point spacing.
    """
    origin = world_from_ego.translation[:2]
    if vector_map.is_flat:
        translation, rotation = origin, Pose.planar(0, 0, world_from_ego.yaw).rotation[:2]
        offset = np.array([0, 0, ground_z])
    else:
        translation, rotation = world_from_ego.translation, world_from_ego.rotation
        offset = np.zeros(3)

    def transform_and_clip(left: Floats, right: Floats) -> Iterator[_ClippedLane]:
        boundaries = (np.array([left, right]) - translation) @ rotation + offset
        return _clip_lane(boundaries, ground_z)

    segments: list[LaneSegment] = []
    start_rows: dict[MapLane, int] = {}  # the segment that contains each lane's start
    end_rows: dict[MapLane, int] = {}
    for index in vector_map.lane_index.find_near(origin, LABEL_RADIUS_M).tolist():
        lane = vector_map.lanes[index]
        parts = transform_and_clip(lane.left, lane.right)
        for part_index, (left, right, has_start, has_end) in enumerate(parts):
            if has_start:
                start_rows[lane] = len(segments)
            if has_end:
                end_rows[lane] = len(segments)
            boundaries = Boundary(left, lane.left_type), Boundary(right, lane.right_type)
            lane_id, centerline = index + part_index * _ID_STRIDE, (left + right) / 2
            segments.append(
                LaneSegment(lane_id, centerline, *boundaries, in_junction=lane.in_junction)
            )

    topology = np.zeros((len(segments), len(segments)), np.float32)
    for lane, row in end_rows.items():
        columns = [
            start_rows[successor] for successor in lane.successors if successor in start_rows
        ]
        topology[row, columns] = 1

    crossings = []
    for index in vector_map.crossing_index.find_near(origin, LABEL_RADIUS_M).tolist():
        corners = vector_map.crossings[index]
        for left, right, _, _ in transform_and_clip(corners[:2], corners[:1:-1]):
            outline = np.array([left[0], left[-1], right[-1], right[0]])
            crossings.append(Crossing(len(vector_map.lanes) + index, outline))
    return LaneGraph(tuple(segments), tuple(crossings), topology)


def _clip_lane(boundaries: Floats, ground_z: float) -> Iterator[_ClippedLane]:
    """Yield each part of `boundaries` (2, n, 3), in the ego frame, whose centerline is in range."""
    x, y, z = (boundaries[0] + boundaries[1]).T / 2
    max_height_m = _MAX_HEIGHT_M + _MAX_GRADE * np.hypot(x, y)
    normalized = np.array([x / Extent().max_x, y / Extent().max_y, (z - ground_z) / max_height_m])
    # Liang-Barsky: the interval of each step, from 0 to 1, that lies inside the unit cube.
    starts = normalized[:, :-1]
    steps = normalized[:, 1:] - starts
    steps[steps == 0] = 1e-12
    low, high = (-1 - starts) / steps, (1 - starts) / steps
    enter = np.minimum(low, high).max(axis=0, initial=0)
    leave = np.maximum(low, high).min(axis=0, initial=1)
    inside = np.flatnonzero(enter < leave)
    if not len(inside):
        return

    breaks = (np.diff(inside) > 1) | (leave[inside[:-1]] < 1)
    for run in np.split(inside, np.flatnonzero(breaks) + 1):
        first, last = run[0], run[-1]
        part = boundaries[:, first : last + 2].copy()
        part[:, 0] += enter[first] * (boundaries[:, first + 1] - boundaries[:, first])
        part[:, -1] -= (1 - leave[last]) * (boundaries[:, last + 1] - boundaries[:, last])
        if compute_length(part[0] + part[1]) / 2 >= _MIN_LENGTH_M:
            has_end = last == len(enter) - 1 and leave[last] == 1
            yield _ClippedLane(part[0], part[1], first == 0 and enter[0] == 0, has_end)
