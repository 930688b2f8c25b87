"""Builds `Camera` models from `CameraInfo` messages and transforms."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from georeformer_core.geometry.camera import Camera, Lens, Rig
from georeformer_core.geometry.pose import Pose
from georeformer_core.ros_io.messages import FOOTPRINT_FRAME, Message, read_stamp_ns
from georeformer_core.runtime.settings import NodeSettings
from georeformer_core.runtime.topics import TopicGraph
from georeformer_core.runtime.transforms import TransformTree, read_rig_file
from georeformer_core.utils.errors import InputError, error_context

# The sine of 30 degrees. A z axis that points up more steeply is not an optical axis.
_MAX_OPTICAL_AXIS_Z = 0.5
_EQUIDISTANT_COEFFICIENT_COUNT = 4


class Calibration:
    """The latest intrinsics and extrinsics of each camera, which may arrive in any order.

    Attributes:
        transforms: The transforms received so far.
        camera_infos: The latest `CameraInfo` by camera name.
        default_ground_z: The road height in meters if there is neither a `ground_z` parameter nor
            a footprint frame. `FrameProcessor.apply_model_ground_z` sets it.

    Raises:
        InputError: If `rig_file` is invalid or lacks one of `cameras`.
    """

    def __init__(self, settings: NodeSettings) -> None:
        self.transforms = TransformTree()
        self.camera_infos: dict[str, Message] = {}
        self.default_ground_z = 0.0
        self._settings = settings
        self._camera_cache: dict[str, tuple[object, Camera]] = {}  # (cache key, camera) by name
        Pose.from_quaternion([0, 0, 0, 1], [0, 0, 0])  # imports SciPy before the first frame
        self._rig_file_poses = None
        if settings.rig_file:
            self._rig_file_poses = read_rig_file(Path(settings.rig_file).expanduser())
            if missing := [name for name in settings.cameras if name not in self._rig_file_poses]:
                raise InputError(
                    f"{settings.rig_file}: has no camera {', '.join(missing)}. "
                    "Add it to `rig_file`, or remove it from `cameras`."
                )

    def get_ground_z(self, stamp_ns: int) -> float:
        """Return the height of the road in the base frame at `stamp_ns`, in meters."""
        if self._settings.ground_z is not None:
            return self._settings.ground_z
        base_from_footprint = self.transforms.lookup_transform(
            self._settings.base_frame, FOOTPRINT_FRAME, stamp_ns
        )
        if base_from_footprint is None:
            return self.default_ground_z
        return float(base_from_footprint.translation[2])

    def get_camera(
        self, name: str, image_header: Message, ground_z: float, topics: TopicGraph
    ) -> Camera:
        """Return the camera model for an image. It is cached until the calibration changes.

        Args:
            name: The camera name.
            image_header: Gives the stamp, and the frame if the `CameraInfo` has none.
            ground_z: The road height in meters, which the camera must be above.
            topics: Resolves the topic names in error messages.

        Raises:
            InputError: If the calibration is missing or invalid. The message names the camera.
        """
        info_topic = topics.resolve(self._settings.get_info_topic(name))
        info = self.camera_infos.get(name)
        rectified = self._settings.get_camera(name).rectified
        with error_context(f"camera {name}"):
            if info is None:
                raise InputError(
                    f"no CameraInfo on {info_topic}. Publish it, or set `camera.{name}.info_topic`."
                )
            if not (any(info.p if rectified else info.k) and info.width and info.height):
                raise InputError(
                    f"the CameraInfo on {info_topic} is empty, expected a nonzero width, height "
                    f"and {'P' if rectified else 'K'}. Calibrate the camera."
                )
            frame_id = info.header.frame_id or image_header.frame_id
            base_from_camera = self._get_extrinsics(name, frame_id, read_stamp_ns(image_header))
        cache_key = _make_info_key(info), base_from_camera, ground_z
        if name not in self._camera_cache or self._camera_cache[name][0] != cache_key:
            camera = camera_from_info(name, info, base_from_camera, rectified)
            Rig((camera,), ground_z)  # validates the camera's height above the road
            self._camera_cache[name] = cache_key, camera
        return self._camera_cache[name][1]

    def _get_extrinsics(self, name: str, frame_id: str, stamp_ns: int) -> Pose:
        base_frame = self._settings.base_frame
        if self._rig_file_poses is not None:
            pose, source = self._rig_file_poses[name], f"its pose in {self._settings.rig_file}"
        elif transform := self.transforms.lookup_transform(base_frame, frame_id, stamp_ns):
            pose, source = transform, f"its frame {frame_id!r}"
        else:
            raise InputError(
                f"no transform on /tf_static or /tf connects {base_frame} to {frame_id!r}. "
                "Publish one, or set `base_frame` or `rig_file`."
            )
        if pose.rotation[2, 2] > _MAX_OPTICAL_AXIS_Z:
            raise InputError(
                f"{source} is not an optical frame: its z axis points up, expected x right, "
                "y down and z forward."
            )
        return pose


def _make_info_key(info: Message) -> tuple[object, ...]:
    """Return a comparable copy of every field of a `CameraInfo` except the header."""
    matrices = (np.asarray(matrix).tobytes() for matrix in (info.k, info.d, info.r, info.p))
    sizes = info.width, info.height, info.binning_x, info.binning_y
    return *matrices, *sizes, info.distortion_model, info.roi


def camera_from_info(name: str, info: Message, base_from_camera: Pose, rectified: bool) -> Camera:
    """Return the model of the published image, after rectification, cropping and binning.

    Args:
        name: The camera name.
        info: Its `CameraInfo` message.
        base_from_camera: The pose of its optical frame.
        rectified: Whether to use the matrices P and R instead of K and D.

    Raises:
        InputError: If `info` is invalid.
    """
    intrinsics = np.reshape(info.p, (3, 4))[:, :3] if rectified else np.reshape(info.k, (3, 3))
    camera = Camera(name, info.width, info.height, intrinsics, base_from_camera)
    try:
        if rectified and any(info.r):  # a monocular driver may leave R at zero
            rectified_from_camera = Pose(np.reshape(info.r, (3, 3)))
            base_from_rectified = base_from_camera @ rectified_from_camera.inverse()
            camera = replace(camera, ego_from_camera=base_from_rectified)
        elif not rectified and (any(info.d) or info.distortion_model == "equidistant"):
            camera = replace(camera, lens=_read_lens(info))
    except InputError as error:
        raise InputError(f"camera {name}: in its CameraInfo, {error}") from error
    return _apply_roi_and_binning(camera, info)


def _read_lens(info: Message) -> Lens:
    coefficients = tuple(info.d)
    is_zero_padded = not any(coefficients[_EQUIDISTANT_COEFFICIENT_COUNT:])
    if info.distortion_model == "equidistant" and is_zero_padded:
        coefficients = coefficients[:_EQUIDISTANT_COEFFICIENT_COUNT]
    return Lens(info.distortion_model, coefficients)


def _apply_roi_and_binning(camera: Camera, info: Message) -> Camera:
    roi = info.roi
    roi_right, roi_bottom = roi.x_offset + roi.width, roi.y_offset + roi.height
    if roi_right > info.width or roi_bottom > info.height:
        raise InputError(
            f"camera {camera.name}: in its CameraInfo, the ROI ends at {roi_right} x {roi_bottom}, "
            f"outside {info.width} x {info.height}. Set width and height to the full sensor size."
        )
    left, top = (roi.x_offset, roi.y_offset) if roi.width and roi.height else (0, 0)
    binning_x, binning_y = max(1, info.binning_x), max(1, info.binning_y)
    width = (roi.width or info.width) // binning_x
    height = (roi.height or info.height) // binning_y
    if not width * height:
        raise InputError(
            f"camera {camera.name}: in its CameraInfo, binning by {binning_x} x {binning_y} gives "
            f"an image of {width} x {height} pixels. Correct binning_x and binning_y."
        )
    if (width * binning_x, height * binning_y) != camera.size_px:
        camera = camera.crop(left, top, width * binning_x, height * binning_y)
    return camera if binning_x == binning_y == 1 else camera.resize(width, height)
