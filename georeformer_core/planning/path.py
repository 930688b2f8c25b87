"""Converts the selected route to a smooth reference path."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from georeformer_core.geometry.polyline import (
    compute_arc_lengths,
    interpolate,
    resample,
    sample_spline,
)
from georeformer_core.lane_graph import DEFAULT_MIN_CONNECTION_CONFIDENCE, LaneGraph
from georeformer_core.planning import Turn
from georeformer_core.planning.routes import HORIZON_M, routes_ahead, select_route
from georeformer_core.utils.types import Floats

_POINT_SPACING_M = 0.5
_MIN_ROUTE_LENGTH_M = 3.0
_UPSAMPLING_FACTOR = 4
_SMOOTHING_SIGMA_M = 2.0
_KERNEL_RADIUS = round(4 * _SMOOTHING_SIGMA_M / _POINT_SPACING_M)  # in points


def plan_path(
    graph: LaneGraph,
    turn: Turn = "straight",
    min_connection_confidence: float = DEFAULT_MIN_CONNECTION_CONFIDENCE,
) -> Floats:
    """Return the smoothed centerline of the route ahead of the vehicle.

    Args:
        graph: A graph in the ego frame. Every segment is used, regardless of its confidence, so
            pass the result of `ConfidenceFilter.select`.
        turn: The branch to prefer at a fork.
        min_connection_confidence: The threshold above which a connection is followed.

    Returns:
        Points (n, 3) in meters, 0.5 m apart, from the vehicle's projection onto its lane to at most
        40 m ahead. n is 0 if the vehicle is not in a lane, or if the route is shorter than 3 m.
    """
    route = select_route(routes_ahead(graph, min_connection_confidence), turn)
    if route is None or route.length_m < _MIN_ROUTE_LENGTH_M:
        return np.zeros((0, 3))
    line = _concatenate_lines([_upsample_line(segment.centerline) for segment in route.segments])
    arc_lengths_m = compute_arc_lengths(line) - route.ego_arc_length_m
    # The points behind the vehicle only support the smoothing kernel.
    behind_count = min(_KERNEL_RADIUS, int(route.ego_arc_length_m / _POINT_SPACING_M))
    ahead_count = int(min(arc_lengths_m[-1], HORIZON_M) / _POINT_SPACING_M) + 1
    targets_m = np.arange(-behind_count, ahead_count) * _POINT_SPACING_M
    return _smooth_line(interpolate(line, arc_lengths_m, targets_m))[behind_count:]


def _upsample_line(line: Floats) -> Floats:
    # The spline requires even spacing, which labels and user-made graphs do not guarantee.
    return sample_spline(resample(line, len(line)), _UPSAMPLING_FACTOR * len(line))


def _concatenate_lines(lines: list[Floats]) -> Floats:
    """Join lines without overlap. In a raw graph, a lane can start before its predecessor ends."""
    result = lines[0]
    for line in lines[1:]:
        is_ahead = (line - result[-1]) @ (result[-1] - result[-2]) > 0
        result = np.concatenate([result, line[is_ahead.argmax() :]])
    return result.astype(float)


def _smooth_line(line: Floats) -> Floats:
    """Gaussian smoothing with twicing: adding the smoothed residual keeps curves from shrinking."""

    def apply_gaussian(points: Floats) -> Floats:
        padding = (_KERNEL_RADIUS, _KERNEL_RADIUS), (0, 0)
        padded = np.pad(points, padding, "reflect", reflect_type="odd")
        filtered = gaussian_filter1d(padded, _SMOOTHING_SIGMA_M / _POINT_SPACING_M, axis=0)
        return filtered[_KERNEL_RADIUS:-_KERNEL_RADIUS]

    smoothed = apply_gaussian(line)
    return smoothed + apply_gaussian(line - smoothed)
