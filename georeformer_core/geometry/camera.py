"""Camera and rig calibration, with plausibility checks.

A camera's optical frame has x right, y down and z forward. As in OpenCV and ROS, pixel centers have
integer coordinates. The ego frame has x forward, y left and z up.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import get_args

import numpy as np

from georeformer_core.geometry.pose import Pose
from georeformer_core.utils.errors import InputError, error_context
from georeformer_core.utils.traffic_side import TrafficSide
from georeformer_core.utils.types import Floats, Pixels

MAX_CAMERAS = 16
MAX_IMAGE_SIDE_PX = 8192
MAX_CAMERA_DISTANCE_M = 30.0
MAX_CAMERA_HEIGHT_M = 8.0

# The camera names of Argoverse 2 and of OpenLane-V2's subset A.
RING_CAMERAS = (
    "ring_front_center",
    "ring_front_left",
    "ring_front_right",
    "ring_rear_left",
    "ring_rear_right",
    "ring_side_left",
    "ring_side_right",
)

_COEFFICIENT_COUNTS = {"plumb_bob": (4, 5), "rational_polynomial": (8, 12, 14), "equidistant": (4,)}
_MIN_FOCAL_LENGTH_RATIO = 0.05  # of the image width; wider than any fisheye lens
# Limits on the y and the z component of the optical axis, a unit vector in the ego frame.
_RIGHT_FACING_AXIS_Y, _MAX_AXIS_Z = -0.8, 0.9


@dataclass(frozen=True)
class Lens:
    """Lens distortion, with the model names and the coefficient order of ROS's `CameraInfo`.

    Raises:
        InputError: The model is unknown, or the coefficients do not fit it.
    """

    model: str
    coefficients: tuple[float, ...]

    def __post_init__(self) -> None:
        if len(self.coefficients) not in _COEFFICIENT_COUNTS.get(self.model, ()):
            raise InputError(
                f"lens model {self.model!r} with {len(self.coefficients)} coefficients is not "
                "supported. Use plumb_bob (5), rational_polynomial (8) or equidistant (4), "
                "or rectify the images."
            )
        if not np.isfinite(self.coefficients).all():
            raise InputError("the distortion coefficients are not finite. Calibrate the camera.")
        object.__setattr__(self, "coefficients", tuple(map(float, self.coefficients)))


@dataclass(frozen=True, eq=False)
class Camera:
    """One calibrated camera. Cameras compare and hash by value, so they can be cache keys.

    Attributes:
        name: The key of this camera's image in a frame.
        width_px: The image width.
        height_px: The image height.
        intrinsics: The (3, 3) camera matrix K, in pixels.
        ego_from_camera: The transform from the optical frame to the ego frame.
        lens: The distortion, or None for a pinhole camera.
        is_crop: Whether the image is a region of interest, which may exclude the principal point.

    Raises:
        InputError: K, the image size or the position is invalid.
    """

    name: str
    width_px: int
    height_px: int
    intrinsics: Floats
    ego_from_camera: Pose
    lens: Lens | None = None
    is_crop: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "intrinsics", np.asarray(self.intrinsics, np.float64))
        with error_context(f"camera {self.name}"):
            k = self.intrinsics
            if k.shape != (3, 3) or not np.isfinite(k).all() or min(k[0, 0], k[1, 1]) <= 0:
                raise InputError(
                    f"K is {k.tolist()}, expected a 3 x 3 matrix with positive focal lengths. "
                    "Calibrate the camera."
                )
            if not np.allclose(k[2], (0, 0, 1)):
                raise InputError(
                    f"the last row of K is {k[2].tolist()}, expected 0, 0, 1. K may be transposed."
                )
            if not all(
                isinstance(side, Integral) and 0 < int(side) <= MAX_IMAGE_SIDE_PX
                for side in self.size_px
            ):
                raise InputError(
                    f"the image is {self.width_px} x {self.height_px}, but each side must be "
                    f"an integer from 1 to {MAX_IMAGE_SIDE_PX} pixels."
                )
            distance_m = np.linalg.norm(self.ego_from_camera.translation)
            if distance_m > MAX_CAMERA_DISTANCE_M:
                raise InputError(
                    f"it is {distance_m:.0f} m from the vehicle's origin (limit "
                    f"{MAX_CAMERA_DISTANCE_M:.0f} m). Give its position in meters, in the "
                    "vehicle's frame."
                )

    @property
    def size_px(self) -> tuple[int, int]:
        """The width and the height."""
        return self.width_px, self.height_px

    @property
    def image_from_ego(self) -> Floats:
        """The (3, 4) pinhole projection from (x, y, z, 1) to depth times (u, v, 1)."""
        return self.intrinsics @ self.ego_from_camera.inverse().matrix

    def image_from_road(self, ground_z: float) -> Floats:
        """Return the (3, 3) homography from (x, y, 1) on the plane z = `ground_z` to the image."""
        x, y, z, origin = self.image_from_ego.T
        return np.column_stack([x, y, origin + ground_z * z])

    def crop(self, left: int, top: int, width_px: int, height_px: int) -> "Camera":
        """Return the calibration of the image region whose first pixel is (`left`, `top`)."""
        k = np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]]) @ self.intrinsics
        return replace(self, width_px=width_px, height_px=height_px, intrinsics=k, is_crop=True)

    def resize(self, width_px: int, height_px: int) -> "Camera":
        """Return the calibration of the image after it is resized as by `cv2.resize`."""
        sx, sy = width_px / self.width_px, height_px / self.height_px
        k = np.array([[sx, 0, (sx - 1) / 2], [0, sy, (sy - 1) / 2], [0, 0, 1]]) @ self.intrinsics
        return replace(self, width_px=width_px, height_px=height_px, intrinsics=k)

    def find_first_road_row(self, ground_z: float, max_depth_m: float) -> int:
        """Return the top row that sees the road within `max_depth_m`, or else `height_px`."""
        # A constant depth on a plane is a straight line in the image, so its two edges suffice.
        columns, rows = np.meshgrid([0, self.width_px], np.arange(self.height_px))
        pixels = np.stack([columns, rows, np.ones_like(rows)], axis=-1)
        rays = pixels @ (self.ego_from_camera.rotation @ np.linalg.inv(self.intrinsics)).T
        height_m = self.ego_from_camera.translation[2] - ground_z
        sees_road = (-rays[..., 2] * max_depth_m > height_m).any(axis=1)
        return int(sees_road.argmax()) if sees_road.any() else self.height_px

    def _get_key(self) -> tuple[object, ...]:
        matrices = self.intrinsics.tobytes(), self.ego_from_camera.matrix.tobytes()
        return self.name, self.size_px, matrices, self.lens

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Camera) and self._get_key() == other._get_key()

    def __hash__(self) -> int:
        return hash(self._get_key())


@dataclass(frozen=True)
class Rig:
    """A vehicle's cameras.

    Attributes:
        cameras: 1 to 16 cameras with unique names.
        ground_z: The height of the road in the ego frame, in meters.
        traffic_side: `right`, `left`, or None for the side of the model's training data.

    Raises:
        InputError: The calibration is implausible, for example an inverted extrinsic.
    """

    cameras: tuple[Camera, ...]
    ground_z: float = 0.0
    traffic_side: TrafficSide | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "cameras", tuple(self.cameras))
        if self.traffic_side not in (None, *get_args(TrafficSide)):
            raise InputError(f"traffic_side is {self.traffic_side!r}. Expected 'right' or 'left'.")
        if not 0 < len(self.cameras) <= MAX_CAMERAS:
            raise InputError(f"a rig needs 1 to {MAX_CAMERAS} cameras, not {len(self.cameras)}.")
        if len(set(self.names)) < len(self.cameras):
            raise InputError(f"camera names repeat in {', '.join(self.names)}. Make them unique.")
        for camera in self.cameras:
            with error_context(f"camera {camera.name}"):
                _check_extrinsics(camera, self.ground_z)
                _check_intrinsics(camera)
        # Transposing the rotation of an upright camera makes it face right, and turns its heading
        # into roll.
        rotations = np.array([camera.ego_from_camera.rotation for camera in self.cameras])
        rolls_differ = np.ptp(rotations[:, 2, :2], axis=0).max() > 0.5
        if (rotations[:, 1, 2] < _RIGHT_FACING_AXIS_Y).all() and rolls_differ:
            raise InputError(
                f"cameras {', '.join(self.names)}: all face to the right, so their rotations are "
                "transposed. Give the transform from camera to vehicle."
            )

    @property
    def names(self) -> tuple[str, ...]:
        """The camera names, in the order of `cameras`."""
        return tuple(camera.name for camera in self.cameras)

    def select_cameras(self, names: Iterable[str]) -> "Rig":
        """Return the rig with only the cameras `names`, in that order."""
        cameras_by_name = dict(zip(self.names, self.cameras, strict=True))
        return replace(self, cameras=tuple(cameras_by_name[name] for name in names))


def compute_undistortion_maps(source: Camera, pinhole: Camera) -> tuple[Pixels, Pixels]:
    """Return the x and the y map with which `cv2.remap` turns `source` images into `pinhole`'s."""
    import cv2  # slow to import, and scoring does not need it

    assert source.lens is not None
    module = cv2.fisheye if source.lens.model == "equidistant" else cv2
    map_x, map_y = module.initUndistortRectifyMap(
        source.intrinsics,
        np.array(source.lens.coefficients),
        np.eye(3),
        pinhole.intrinsics,
        pinhole.size_px,
        cv2.CV_32FC1,
    )
    return map_x, map_y


def _check_extrinsics(camera: Camera, ground_z: float) -> None:
    _, y_m, z_m = camera.ego_from_camera.translation
    _, axis_y, axis_z = camera.ego_from_camera.rotation[:, 2]
    # Inverting the extrinsic of an upright camera makes it face right, and turns its z into y.
    if axis_y < _RIGHT_FACING_AXIS_Y and y_m > max(0.5, z_m):
        raise InputError(
            f"its extrinsic is inverted: it is {y_m:.1f} m to the left and faces across the "
            "vehicle. Give the transform from camera to vehicle."
        )
    if z_m - ground_z > MAX_CAMERA_HEIGHT_M:
        raise InputError(
            f"it is {z_m - ground_z:.0f} m above the road (limit {MAX_CAMERA_HEIGHT_M:.0f} m). "
            "Give its position and ground_z in meters."
        )
    if not (np.isfinite(ground_z) and z_m > ground_z):
        raise InputError(
            f"at z = {z_m:.2f} m it is not above the road at z = {ground_z:.2f} m. Check ground_z, "
            "and that the extrinsic maps camera to vehicle."
        )
    if axis_z > _MAX_AXIS_Z:
        raise InputError(
            "its z axis points up. The extrinsic must be that of the optical frame: x right, "
            "y down, z forward."
        )


def _check_intrinsics(camera: Camera) -> None:
    if (focal_px := camera.intrinsics[0, 0]) < _MIN_FOCAL_LENGTH_RATIO * camera.width_px:
        raise InputError(
            f"K's focal length is {focal_px:.3g}, for an image {camera.width_px} pixels wide. "
            "Give K in pixels."
        )
    x, y = camera.intrinsics[:2, 2]
    # A negative y is allowed, because drivers crop the sky without declaring it.
    if not (camera.is_crop or (0 < x < camera.width_px and y < camera.height_px)):
        raise InputError(
            f"K's principal point ({x:.0f}, {y:.0f}) is outside the {camera.width_px} x "
            f"{camera.height_px} image. Scale K with the image."
        )
