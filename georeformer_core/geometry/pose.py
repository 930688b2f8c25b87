"""Rigid transforms. A pose named `a_from_b` maps points from frame b to frame a."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from georeformer_core.utils.errors import InputError
from georeformer_core.utils.types import Floats

_ORTHONORMALITY_TOLERANCE = 0.02  # some calibration files round rotations to two decimals


@dataclass(frozen=True, eq=False)
class Pose:
    """An SE(3) transform, by default the identity. `a_from_b @ b_from_c` is `a_from_c`.

    Attributes:
        rotation: (3, 3) rotation matrix.
        translation: (3,) in meters.

    Raises:
        InputError: `rotation` is not a rotation matrix, or `translation` is not finite.
    """

    rotation: Floats = field(default_factory=lambda: np.eye(3))
    translation: Floats = field(default_factory=lambda: np.zeros(3))

    def __post_init__(self) -> None:
        rotation = np.asarray(self.rotation, np.float64)
        translation = np.asarray(self.translation, np.float64)
        if translation.shape != (3,) or not np.isfinite(translation).all():
            raise InputError(
                f"the translation is {translation.tolist()}, expected 3 finite values in meters."
            )
        if (
            rotation.shape != (3, 3)
            or not np.abs(rotation @ rotation.T - np.eye(3)).max() < _ORTHONORMALITY_TOLERANCE
            or np.linalg.det(rotation) < 0
        ):
            raise InputError(
                "the rotation is not a 3 x 3 rotation matrix (orthonormal, with determinant 1). "
                "Check the calibration."
            )
        object.__setattr__(self, "rotation", rotation)
        object.__setattr__(self, "translation", translation)

    @classmethod
    def planar(cls, x: float, y: float, yaw: float) -> "Pose":
        """Return the pose at (`x`, `y`, 0) in meters, rotated by `yaw` radians about z."""
        cos, sin = np.cos(yaw), np.sin(yaw)
        return cls(np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]), np.array([x, y, 0]))

    @classmethod
    def from_quaternion(cls, xyzw: ArrayLike, translation: ArrayLike) -> "Pose":
        """Return the pose of a unit quaternion in ROS order and a translation in meters."""
        from scipy.spatial.transform import Rotation  # slow to import, and seldom needed

        quaternion = np.asarray(xyzw)
        if (
            quaternion.shape != (4,)
            or not abs(np.linalg.norm(quaternion) - 1) < _ORTHONORMALITY_TOLERANCE
        ):
            raise InputError(
                f"the rotation {quaternion.tolist()} is not a unit quaternion (x, y, z, w). "
                "Check the calibration."
            )
        return cls(Rotation.from_quat(quaternion).as_matrix(), np.asarray(translation))

    @property
    def quaternion(self) -> Floats:
        """The rotation as (x, y, z, w)."""
        from scipy.spatial.transform import Rotation

        return np.asarray(Rotation.from_matrix(self.rotation).as_quat())

    @property
    def yaw(self) -> float:
        """The heading of the x axis in the xy plane, in radians."""
        return float(np.arctan2(self.rotation[1, 0], self.rotation[0, 0]))

    @property
    def matrix(self) -> Floats:
        """The (3, 4) matrix [R | t], for homogeneous points."""
        return np.column_stack([self.rotation, self.translation])

    def inverse(self) -> "Pose":
        """Return `b_from_a` for `a_from_b`."""
        rotation = np.linalg.inv(self.rotation)  # a rounded rotation's transpose is not its inverse
        return Pose(rotation, -rotation @ self.translation)

    def interpolate(self, other: "Pose", fraction: float) -> "Pose":
        """Interpolate (SLERP) from this pose at 0 to `other` at 1. Other fractions extrapolate."""
        from scipy.spatial.transform import Rotation

        rotation_vector = Rotation.from_matrix(self.rotation.T @ other.rotation).as_rotvec()
        rotation = self.rotation @ Rotation.from_rotvec(fraction * rotation_vector).as_matrix()
        return Pose(rotation, self.translation + fraction * (other.translation - self.translation))

    def mirror(self) -> "Pose":
        """Return the same transform between the two frames with their y axes negated."""
        signs = np.array([1, -1, 1])
        return Pose(signs[:, None] * self.rotation * signs, signs * self.translation)

    def apply(self, points: Floats) -> Floats:
        """Return the transformed `points` (..., 3)."""
        return points @ self.rotation.T + self.translation

    def __matmul__(self, other: "Pose") -> "Pose":
        return Pose(self.rotation @ other.rotation, self.apply(other.translation))
