"""Route search: finds the ego lane, enumerates the routes from it, and selects one for a turn."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from georeformer_core.geometry.overlap import MAX_LEVEL_DIFFERENCE_M, project_onto_line
from georeformer_core.geometry.polyline import (
    compute_arc_lengths,
    compute_heading,
    compute_length,
    interpolate,
)
from georeformer_core.lane_graph import DEFAULT_MIN_CONNECTION_CONFIDENCE, LaneGraph, LaneSegment
from georeformer_core.planning import Turn
from georeformer_core.utils.types import Floats

TURN_ANGLES_RAD: dict[Turn, float] = {"straight": 0.0, "left": math.pi / 2, "right": -math.pi / 2}
HORIZON_M = 40.0

_MAX_ROUTE_COUNT = 64  # beyond it, the search stops extending routes
_TURN_WINDOW_M = 45.0  # the length of a branch over which its turn angle is measured
_MIN_U_TURN_RAD = math.radians(150)
_TURN_TOLERANCE_RAD = 0.5  # the typical difference between two detections of the same curve

_EGO_LANE_MARGIN_M = 0.3  # how far the ego origin may be outside its lane
_MAX_HEADING_ERROR_RAD = math.radians(50)

# Costs are in radians, since `select_route` adds them to the deviation from the requested turn.
# The ego pose has a low weight, or a drifting vehicle would prefer lanes that confirm its drift.
_COST_PER_LATERAL_OFFSET_M, _COST_PER_HEADING_ERROR_RAD = 0.3, 1.5
_DEAD_END_COST, _REMEMBERED_LANE_COST, _LOG_CONFIDENCE_COST = 3.5, 0.4, 1.6


@dataclass(frozen=True, eq=False)
class Route:
    """A sequence of connected lane segments.

    Attributes:
        segments: The segments in driving order. The first is the ego lane.
        ego_arc_length_m: The distance from the start of the first segment to the vehicle.
        length_m: The distance from the vehicle to the end of the last segment.
        ego_lane_cost: The cost of assuming that the vehicle is in the first segment.
    """

    segments: tuple[LaneSegment, ...]
    ego_arc_length_m: float
    length_m: float
    ego_lane_cost: float

    @property
    def cost(self) -> float:
        """`ego_lane_cost`, plus penalties for ending before the horizon and for low confidence."""
        missing_fraction = max(0.0, 1 - self.length_m / HORIZON_M)
        min_confidence = max(1e-3, min(segment.confidence for segment in self.segments))
        return (
            self.ego_lane_cost
            + _DEAD_END_COST * missing_fraction
            - _LOG_CONFIDENCE_COST * math.log(min_confidence)
        )


def routes_ahead(
    graph: LaneGraph, min_connection_confidence: float = DEFAULT_MIN_CONNECTION_CONFIDENCE
) -> list[Route]:
    """Enumerate the routes from the vehicle by breadth-first search.

    Args:
        graph: A graph in the ego frame. Every segment is used, regardless of its confidence.
        min_connection_confidence: The threshold above which a connection is followed.

    Returns:
        Routes that reach `HORIZON_M` or a dead end. The list is empty if the vehicle is not in a
        lane that matches its heading.
    """
    successors = defaultdict(list)
    for predecessor, successor, _ in graph.connections(min_connection_confidence):
        successors[predecessor].append(successor)
    queue = deque(filter(None, map(_start_route, graph.segments)))
    routes: list[Route] = []
    while queue:
        route = queue.popleft()
        unvisited = [s for s in successors[route.segments[-1]] if s not in route.segments]
        is_at_limit = len(routes) + len(queue) > _MAX_ROUTE_COUNT
        if route.length_m >= HORIZON_M or not unvisited or is_at_limit:
            routes.append(route)
            continue
        for successor in unvisited:
            segments = *route.segments, successor
            length_m = route.length_m + compute_length(successor.centerline)
            queue.append(Route(segments, route.ego_arc_length_m, length_m, route.ego_lane_cost))
    return routes


def select_route(routes: list[Route], turn: Turn) -> Route | None:
    """Select one of the results of `routes_ahead`, or None if there are none.

    At each fork, it takes the branch that minimizes the deviation from `turn` plus `Route.cost`.
    It never changes lanes to reach a turn.
    """
    depth = 0
    while len(routes) > 1:
        errors_rad = np.array([_compute_turn_error(r.segments[depth:], turn) for r in routes])
        # Candidates for the ego lane that have similar turn angles are ranked by cost alone.
        errors_rad = errors_rad.clip(min=errors_rad.min() + _TURN_TOLERANCE_RAD * (depth == 0))
        best_route = routes[(errors_rad + [route.cost for route in routes]).argmin()]
        routes = [route for route in routes if route.segments[depth] is best_route.segments[depth]]
        depth += 1
    return routes[0] if routes else None


def compute_turn_angle(line: Floats) -> float:
    """Return the total heading change along a line (n, 2 or 3) in radians, positive to the left."""
    edges = np.diff(line[:, 0] + 1j * line[:, 1])
    return float(np.angle(edges[1:] * edges[:-1].conj()).sum())


def classify_turn(angle_rad: float) -> Turn:
    """Return the turn whose nominal angle is closest to `angle_rad`."""
    return min(TURN_ANGLES_RAD, key=lambda turn: abs(TURN_ANGLES_RAD[turn] - angle_rad))


def _compute_turn_error(branch: Sequence[LaneSegment], turn: Turn) -> float:
    """Return the deviation of the branch's turn angle from `turn` in radians; 2 pi for a U-turn."""
    angle_rad, start_m = 0.0, 0.0
    for segment in branch:
        arc_lengths_m = start_m + compute_arc_lengths(segment.centerline)
        angle_rad += compute_turn_angle(segment.centerline[arc_lengths_m < _TURN_WINDOW_M])
        start_m = arc_lengths_m[-1]
    return math.tau if abs(angle_rad) > _MIN_U_TURN_RAD else abs(angle_rad - TURN_ANGLES_RAD[turn])


def _start_route(segment: LaneSegment) -> Route | None:
    """Return a route that consists of `segment`, or None if the vehicle is not in it."""
    centerline = segment.centerline
    (offset_m,), (index,) = project_onto_line(np.zeros((1, 2)), centerline)
    if offset_m > HORIZON_M / 4 or index >= len(centerline) - 1:
        return None
    point_indices = np.arange(len(centerline), dtype=float)
    nearest = interpolate(centerline, point_indices, np.array([index]))
    width_m = sum(project_onto_line(nearest, side).distance_m[0] for side in segment.lines[1:])
    heading_error_rad = abs(compute_heading(centerline, index))
    if (
        offset_m > width_m / 2 + _EGO_LANE_MARGIN_M
        or heading_error_rad > _MAX_HEADING_ERROR_RAD
        or abs(nearest[0, 2]) > MAX_LEVEL_DIFFERENCE_M + 1
    ):
        return None
    arc_lengths_m = compute_arc_lengths(centerline)
    ego_arc_length_m = float(np.interp(index, point_indices, arc_lengths_m))
    cost = _COST_PER_LATERAL_OFFSET_M * offset_m + _COST_PER_HEADING_ERROR_RAD * heading_error_rad
    cost += _REMEMBERED_LANE_COST * segment.remembered
    return Route((segment,), ego_arc_length_m, arc_lengths_m[-1] - ego_arc_length_m, cost)
