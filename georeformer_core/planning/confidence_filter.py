"""Selects the part of a lane graph that is confident enough for a planner."""

from typing import NamedTuple

from georeformer_core.lane_graph import DEFAULT_MIN_CONNECTION_CONFIDENCE, LaneGraph
from georeformer_core.planning.routes import TURN_ANGLES_RAD, routes_ahead, select_route

# The route threshold applies only if the top confidence reaches this fraction of `min_confidence`.
_MIN_TOP_CONFIDENCE_RATIO = 0.8


class ConfidenceFilter(NamedTuple):
    """A confidence threshold, with a lower one for the routes ahead of the vehicle.

    With quality-aware scores, a long curve gets a low confidence even while the vehicle is in it.
    A single threshold then gives either a clean graph or a path, but not both.

    Attributes:
        min_confidence: The threshold for segments and crossings.
        min_route_confidence: The threshold for the segments of the most likely route for each
            turn, or None. It is not applied while a camera is missing.
    """

    min_confidence: float
    min_route_confidence: float | None = None

    def select(
        self, graph: LaneGraph, min_connection_confidence: float = DEFAULT_MIN_CONNECTION_CONFIDENCE
    ) -> LaneGraph:
        """Return the confident part of `graph`. Routes follow connections above the threshold."""
        top_confidence = max((segment.confidence for segment in graph.segments), default=0.0)
        if (
            self.min_route_confidence is None
            or graph.missing_cameras
            or top_confidence < _MIN_TOP_CONFIDENCE_RATIO * self.min_confidence
        ):
            return graph.confident(self.min_confidence)
        routes = routes_ahead(graph.confident(self.min_route_confidence), min_connection_confidence)
        selected = filter(None, (select_route(routes, turn) for turn in TURN_ANGLES_RAD))
        route_segments = {segment for route in selected for segment in route.segments}
        return graph.confident(self.min_confidence, also=route_segments)
