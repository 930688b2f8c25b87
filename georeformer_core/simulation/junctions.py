"""A junction of three or four arms: its connecting lanes, crossings and paved area."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, permutations

import numpy as np

from georeformer_core.geometry.polyline import compute_left_normals, compute_length
from georeformer_core.hdmap.vector_map import MapLane
from georeformer_core.utils.types import Floats

_MAX_STRAIGHT_ANGLE_RAD = np.radians(40)
_CROSSING_INSET_M = 0.5
_BEZIER_HANDLE_RATIO = 0.39  # of the chord; approximates a quarter circle


@dataclass(frozen=True)
class JunctionArm:
    """The end of a road at a junction. Lanes are ordered from the left in their own direction."""

    inward: Floats  # (2,) unit vector that points into the junction
    incoming_lanes: list[MapLane]
    outgoing_lanes: list[MapLane]

    @property
    def corners(self) -> tuple[Floats, Floats]:
        """The end points of the road's left and right edges, facing into the junction."""
        incoming, outgoing = self.incoming_lanes, self.outgoing_lanes
        left = outgoing[-1].right[0] if outgoing else incoming[0].left[-1]
        right = incoming[-1].right[-1] if incoming else outgoing[0].left[0]
        return left, right

    def compute_turn_angle(self, target: "JunctionArm") -> float:
        """Return the heading change from this arm into `target` in radians, positive leftward."""
        return float(np.angle(-complex(*target.inward) / complex(*self.inward)))


def connect_arms(arms: Sequence[JunctionArm], wide_turns: bool) -> list[MapLane]:
    """Connect every incoming lane to at least one outgoing lane.

    Args:
        arms: The arms of one junction. The successors of their incoming lanes are modified.
        wide_turns: Connect a single turn lane to every outgoing lane, not only to the nearest.

    Returns:
        The connecting lanes.
    """
    connectors = []
    for source, target in permutations(arms, 2):
        for source_index, target_index in _select_lane_pairs(source, target, arms, wide_turns):
            incoming = source.incoming_lanes[source_index]
            outgoing = target.outgoing_lanes[target_index]
            centerline = _build_bezier_curve(
                incoming.centerline[-1], source.inward, outgoing.centerline[0], -target.inward
            )
            start_span = incoming.left[-1] - incoming.right[-1]
            end_span = outgoing.left[0] - outgoing.right[0]
            start_width_m, end_width_m = np.linalg.norm([start_span, end_span], axis=1)
            half_widths_m = np.linspace(start_width_m, end_width_m, len(centerline))[:, None] / 2
            left_offsets = compute_left_normals(centerline) * half_widths_m
            left_offsets[0], left_offsets[-1] = start_span / 2, end_span / 2  # no gaps at the ends
            connector = MapLane(
                centerline + left_offsets, centerline - left_offsets, in_junction=True
            )
            incoming.successors.append(connector)
            connector.successors.append(outgoing)
            connectors.append(connector)
    return connectors


def build_junction_polygon(arms: Sequence[JunctionArm]) -> Floats:
    """Return the paved area (n, 2): the ends of the arms, joined by rounded curbs."""
    counterclockwise = sorted(arms, key=lambda arm: np.angle(complex(*arm.inward)))
    return np.concatenate(
        [
            _build_bezier_curve(arm.corners[1], arm.inward, next_arm.corners[0], -next_arm.inward)
            for arm, next_arm in pairwise([*counterclockwise, counterclockwise[0]])
        ]
    )


def build_crossing(arm: JunctionArm, width_m: float) -> Floats:
    """Return the corners (4, 2) of a pedestrian crossing inside the junction, across `arm`."""
    left, right = arm.corners
    near, far = _CROSSING_INSET_M * arm.inward, (_CROSSING_INSET_M + width_m) * arm.inward
    return np.array([left + near, right + near, right + far, left + far])


def _select_lane_pairs(
    source: JunctionArm, target: JunctionArm, arms: Sequence[JunctionArm], wide_turns: bool
) -> list[tuple[int, int]]:
    """Return the (incoming, outgoing) lane indices to connect from `source` to `target`."""
    if not source.incoming_lanes or not target.outgoing_lanes:
        return []
    incoming_count, outgoing_count = len(source.incoming_lanes), len(target.outgoing_lanes)
    last_incoming, last_outgoing = incoming_count - 1, outgoing_count - 1
    exit_angles = [
        source.compute_turn_angle(arm) for arm in arms if arm is not source and arm.outgoing_lanes
    ]
    turn_angle = source.compute_turn_angle(target)
    if abs(turn_angle) < _MAX_STRAIGHT_ANGLE_RAD or len(exit_angles) == 1:
        return [(index, min(index, last_outgoing)) for index in range(incoming_count)]

    # Only the outermost lane turns. Without a straight exit, half of the lanes turn each way.
    has_straight_exit = any(abs(angle) < _MAX_STRAIGHT_ANGLE_RAD for angle in exit_angles)
    turn_count = 1 if has_straight_exit else (incoming_count + 1) // 2
    is_left_turn = turn_angle > 0
    if wide_turns and turn_count == 1:
        return [(0 if is_left_turn else last_incoming, index) for index in range(outgoing_count)]
    if is_left_turn:
        return [(index, min(index, last_outgoing)) for index in range(turn_count)]
    return [(last_incoming - index, max(last_outgoing - index, 0)) for index in range(turn_count)]


def _build_bezier_curve(
    start: Floats, start_direction: Floats, end: Floats, end_direction: Floats
) -> Floats:
    """Return points (n, 2) on the cubic Bezier curve with these end points and unit tangents."""
    handle_m = _BEZIER_HANDLE_RATIO * np.linalg.norm(end - start)
    control_points = np.array(
        [start, start + handle_m * start_direction, end - handle_m * end_direction, end]
    )
    t = np.linspace(0, 1, 8 + int(compute_length(control_points) / 2))[:, None]
    bernstein_basis = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    return bernstein_basis @ control_points
