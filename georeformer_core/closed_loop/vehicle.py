"""The simulated vehicle: a kinematic bicycle model with actuator limits and noisy odometry."""

import math

import numpy as np

from georeformer_core.geometry.pose import Pose
from georeformer_core.planning.pursuit import Command

WHEELBASE_M = 2.85
TRACK_WIDTH_M = 1.6

_MAX_STEERING_ANGLE_RAD = math.radians(35)
_MAX_STEERING_RATE_RAD_S = math.radians(40)
_MAX_ACCELERATION_M_S2 = 2.0
_MAX_DECELERATION_M_S2 = 4.0
_MAX_TIME_STEP_S = 0.02

# Odometry errors of wheel encoders and a consumer-grade gyroscope.
_ODOMETRY_SCALE_STD = 0.01
_GYRO_BIAS_STD_RAD_S = math.radians(0.1)
_RANDOM_WALK_STD = np.array([0.04, 0.04, math.radians(0.2)])  # x (m), y (m), yaw (rad) after 1 s


class SimulatedVehicle:
    """A kinematic bicycle model whose origin is the center of the rear axle.

    Attributes:
        pose: The true planar world-from-ego pose.
        odometry: The dead-reckoned pose relative to the start. It drifts.
        distance_m: The true distance driven.
        speed_m_s: The true speed.
    """

    def __init__(self, pose: Pose, rng: np.random.Generator) -> None:
        self.pose, self.odometry = pose, Pose()
        self.distance_m = self.speed_m_s = self._steering_rad = 0.0
        self._rng = rng
        self._odometry_scale, self._gyro_bias_rad_s = rng.normal(
            [1, 0], [_ODOMETRY_SCALE_STD, _GYRO_BIAS_STD_RAD_S]
        )

    def apply_command(self, command: Command, duration_s: float) -> None:
        """Track the speed and curvature of `command` for `duration_s`, and update both poses."""
        dx, dy, dyaw = self._integrate_motion(command, duration_s)
        self.pose @= Pose.planar(dx, dy, dyaw)

        scale, yaw_drift = self._odometry_scale, self._gyro_bias_rad_s * duration_s
        biased_motion = [scale * dx, scale * dy, dyaw + yaw_drift]
        measured_motion = self._rng.normal(biased_motion, _RANDOM_WALK_STD * math.sqrt(duration_s))
        self.odometry @= Pose.planar(*measured_motion)

    def _integrate_motion(self, command: Command, duration_s: float) -> tuple[float, float, float]:
        """Advance the actuators, and return the motion (x, y, yaw) in the initial ego frame."""
        target_rad = _clamp(math.atan(WHEELBASE_M * command.curvature), _MAX_STEERING_ANGLE_RAD)
        step_count = math.ceil(duration_s / _MAX_TIME_STEP_S)
        x = y = yaw = 0.0
        for _ in range(step_count):
            step_s = duration_s / step_count
            steering_error_rad = target_rad - self._steering_rad
            self._steering_rad += _clamp(steering_error_rad, _MAX_STEERING_RATE_RAD_S * step_s)
            speed_error_m_s = command.speed_m_s - self.speed_m_s
            limit_m_s2 = _MAX_ACCELERATION_M_S2 if speed_error_m_s > 0 else _MAX_DECELERATION_M_S2
            self.speed_m_s += _clamp(speed_error_m_s, limit_m_s2 * step_s)

            step_m = self.speed_m_s * step_s
            yaw_step = step_m * math.tan(self._steering_rad) / WHEELBASE_M
            x += step_m * math.cos(yaw + yaw_step / 2)  # midpoint rule
            y += step_m * math.sin(yaw + yaw_step / 2)
            yaw += yaw_step
            self.distance_m += step_m
        return x, y, yaw


def _clamp(value: float, max_magnitude: float) -> float:
    return max(-max_magnitude, min(max_magnitude, value))
