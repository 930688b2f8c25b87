"""A pure pursuit controller, with a speed limit from the path's curvature and length."""

import math
from typing import NamedTuple

import numpy as np

from georeformer_core.geometry.polyline import compute_arc_lengths, interpolate
from georeformer_core.utils.types import Floats

DEFAULT_SPEED_M_S = 8.0
_MAX_LATERAL_ACCELERATION_M_S2, _MAX_DECELERATION_M_S2 = 1.5, 1.5
_LOOKAHEAD_TIME_S, _MIN_LOOKAHEAD_M = 0.8, 3.5
_STOP_MARGIN_M = 4.0  # before the path's end, since the vehicle extends ahead of its rear axle


class Command(NamedTuple):
    """A driving command. The default stops the vehicle."""

    speed_m_s: float = 0.0
    curvature: float = 0.0  # 1/m, positive to the left


def pursue(path: Floats, cruise_m_s: float = DEFAULT_SPEED_M_S) -> Command:
    """Pure pursuit: steer along the circular arc from the rear axle to a lookahead point.

    Args:
        path: Points (n, 3) in meters, from `plan_path`. The ego origin is taken as the rear axle.
        cruise_m_s: The maximum speed.

    Returns:
        A command whose speed is reduced for curves and for the path's end, and is never negative.
        It is a stop if `path` has fewer than 3 points or `cruise_m_s` is not positive.
    """
    if len(path) < 3 or not cruise_m_s > 0:
        return Command()
    arc_lengths_m = compute_arc_lengths(path)
    speed_m_s = min(cruise_m_s, _compute_speed_limit(path, arc_lengths_m))

    lookahead_m = np.array(max(_MIN_LOOKAHEAD_M, _LOOKAHEAD_TIME_S * speed_m_s))
    x, y, _ = interpolate(path, arc_lengths_m, lookahead_m).tolist()
    curvature = 2 * y / max(x**2 + y**2, 1e-6)
    # The lateral acceleration limit also applies to the arc that returns to the path.
    arc_limit_m_s = math.sqrt(_MAX_LATERAL_ACCELERATION_M_S2 / max(abs(curvature), 1e-6))
    return Command(min(speed_m_s, arc_limit_m_s), curvature)


def _compute_speed_limit(path: Floats, arc_lengths_m: Floats) -> float:
    """Return the highest speed in m/s that allows braking for every curve and for the end."""
    edges = np.diff(path[:, 0] + 1j * path[:, 1])
    curvatures = abs(np.angle(edges[1:] * edges[:-1].conj())) / abs(edges[1:]).clip(min=1e-6)
    # Squared speeds: v^2 = a_lateral / curvature in a curve, plus 2 a d for braking over d.
    curve_limits = _MAX_LATERAL_ACCELERATION_M_S2 / curvatures.clip(min=1e-6)
    curve_limits = curve_limits + 2 * _MAX_DECELERATION_M_S2 * arc_lengths_m[:-2]
    stop_limit = 2 * _MAX_DECELERATION_M_S2 * max(0.0, arc_lengths_m[-1] - _STOP_MARGIN_M)
    return math.sqrt(min(curve_limits.min(), stop_limit))
