"""Kinematic plausibility check of a pose sequence: detects time jumps, pose jumps and side slip."""

import math
from typing import NamedTuple

import numpy as np

from georeformer_core.geometry.pose import Pose

MAX_TIME_STEP_S = 3.0  # a full-size model needs about 2 s per frame on a CPU
_MAX_SPEED_M_S, _MAX_YAW_RATE_RAD_S, _MAX_ACCELERATION_M_S2 = 70.0, 3.0, 15.0
_POSITION_NOISE_M, _YAW_NOISE_RAD = 0.5, 0.1
_MAX_SLIP_RATIO = 0.15  # lateral displacement per distance driven
_MAX_AXLE_OFFSET_M = 1.5  # an ego origin ahead of the rear axle moves laterally in a turn
_SLIP_TIME_CONSTANT_S = 2.0


class MotionStep(NamedTuple):
    """The ego motion between two consecutive frames.

    Attributes:
        previous_from_current: The current ego pose in the previous ego frame.
        duration_s: The difference between the timestamps.
        fault: The violated limit as a lowercase clause, or "" if the motion is plausible.
    """

    previous_from_current: Pose
    duration_s: float
    fault: str = ""

    @property
    def distance_m(self) -> float:
        return math.hypot(*self.previous_from_current.translation)


class MotionValidator:
    """Checks the poses of one drive, in order, against the limits of a road vehicle."""

    def __init__(self) -> None:
        self._previous: tuple[Pose, int] | None = None
        self._previous_step: MotionStep | None = None
        self._slip_sums_m = np.zeros(3)  # exponentially decaying sums of `_measure_slip`

    def add_pose(self, world_from_ego: Pose, stamp_ns: int) -> MotionStep | None:
        """Return the checked step from the previous pose, or None for the first pose."""
        previous, self._previous = self._previous, (world_from_ego, stamp_ns)
        if previous is None:
            return None
        previous_pose, previous_stamp_ns = previous
        duration_s = (stamp_ns - previous_stamp_ns) / 1e9
        step = MotionStep(previous_pose.inverse() @ world_from_ego, duration_s)
        slip_m = _measure_slip(step)
        if fault := _check_continuity(step, self._previous_step) or _check_slip(*slip_m):
            self._previous_step, self._slip_sums_m = None, np.zeros(3)
            return step._replace(fault=fault)
        self._previous_step = step
        # At a high frame rate, the slip of one step is below the noise, so it is accumulated.
        decay = math.exp(-duration_s / _SLIP_TIME_CONSTANT_S)
        self._slip_sums_m = self._slip_sums_m * decay + slip_m
        return step._replace(fault=_check_slip(*self._slip_sums_m))


def _check_continuity(step: MotionStep, previous_step: MotionStep | None) -> str:
    """Return the fault if the timestamp, the heading or the position jumps, or else ""."""
    duration_s = step.duration_s
    if not 0 < duration_s <= MAX_TIME_STEP_S:
        return (
            f"the timestamp jumps by {duration_s:+.2f} s "
            f"(expected more than 0 s and at most {MAX_TIME_STEP_S:.0f} s)"
        )

    yaw_rad = abs(step.previous_from_current.yaw)
    max_yaw_rad = _YAW_NOISE_RAD + _MAX_YAW_RATE_RAD_S * duration_s
    if yaw_rad > max_yaw_rad:
        return (
            f"the heading jumps by {math.degrees(yaw_rad):.0f}° in {duration_s:.2f} s "
            f"(limit {math.degrees(max_yaw_rad):.0f}°)"
        )

    if previous_step is None:
        expected_m, tolerance_m = 0.0, _POSITION_NOISE_M + _MAX_SPEED_M_S * duration_s
    else:  # constant-velocity extrapolation
        previous_s = previous_step.duration_s
        expected_m = previous_step.distance_m * duration_s / previous_s
        tolerance_m = _POSITION_NOISE_M * (1 + duration_s / previous_s)
        tolerance_m += _MAX_ACCELERATION_M_S2 * duration_s * (duration_s + previous_s) / 2
    if abs(step.distance_m - expected_m) > tolerance_m:
        min_m, max_m = max(0.0, expected_m - tolerance_m), expected_m + tolerance_m
        return (
            f"the position changes by {step.distance_m:.1f} m in {duration_s:.2f} s "
            f"(expected {min_m:.1f} m to {max_m:.1f} m)"
        )
    return ""


def _measure_slip(step: MotionStep) -> tuple[float, float, float]:
    """Return the leftward displacement, the distance, and the displacement that turning allows."""
    (x, y, _), yaw_rad = step.previous_from_current.translation, step.previous_from_current.yaw
    lateral_m = y * math.cos(yaw_rad / 2) - x * math.sin(yaw_rad / 2)  # from the mean heading
    # The yaw rate need not be constant within the step, which acts as an additional lever arm.
    lever_arm_m = _MAX_AXLE_OFFSET_M + step.distance_m / 4
    return lateral_m, step.distance_m, abs(yaw_rad) * lever_arm_m


def _check_slip(lateral_m: float, distance_m: float, turn_allowance_m: float) -> str:
    """Return the fault if the lateral displacement exceeds its limit, or else ""."""
    limit_m = _POSITION_NOISE_M + _MAX_SLIP_RATIO * distance_m + turn_allowance_m
    if abs(lateral_m) > limit_m:
        return (
            f"the pose moves {abs(lateral_m):.1f} m sideways in {distance_m:.1f} m of travel "
            f"(limit {limit_m:.1f} m)"
        )
    return ""
