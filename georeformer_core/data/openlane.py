"""Reads data sets in the OpenLane-V2 layout, without a preprocessing step.

Directory layout, in which a segment is one continuous drive:

    <root>/<split>/<segment>/info/<timestamp>-ls.json
    <root>/<split>/<segment>/image/<camera>/<timestamp>.jpg

Each info file describes one frame:

    meta_data           optional: source, source_id, and our extensions ground_z and traffic_side
    sensor.<camera>
        image_path      relative to <root>
        extrinsic       ego_from_camera: rotation (3, 3) and translation (3,) in meters
        intrinsic.K     (3, 3) in pixels
    pose                optional: world_from_ego, in the format of `extrinsic`
    annotation          optional: the ground truth, described in `openlane_schema`

OpenLane-V2's centerline task has info files named `<timestamp>.json`, whose annotation contains
only centerlines. They are read if the selected segments have no `-ls.json` file.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, FiniteFloat

from georeformer_core.data.frame_lists import (
    INFO_SUFFIX,
    FrameKey,
    detect_info_suffix,
    find_info_files,
    get_info_path,
    get_segment_directories,
    list_segment_directories,
    parse_frame_key,
    read_frame_list,
    sort_keys,
)
from georeformer_core.data.lane_table import LaneTable
from georeformer_core.data.openlane_schema import (
    FloatArrayField,
    parse_annotation,
    parse_centerline_annotation,
)
from georeformer_core.geometry.camera import Camera, Rig
from georeformer_core.geometry.polyline import PackedPolylines
from georeformer_core.geometry.pose import Pose
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.utils.errors import CameraError, InputError, error_context
from georeformer_core.utils.files import open_binary, read_bytes, read_text
from georeformer_core.utils.images import read_image_size
from georeformer_core.utils.schema import translate_validation_errors
from georeformer_core.utils.traffic_side import TrafficSide
from georeformer_core.utils.types import Floats

SIMULATOR_SOURCE = "GeoReFormerSimulator"  # `meta_data.source` of simulated frames

# The road height in meters by `meta_data.source`, for frames without `ground_z`. Otherwise 0.
_DEFAULT_GROUND_Z_BY_SOURCE = {"ArgoverseV2": -0.33}
_ERROR_HINT = "Correct the file, or download it again."


@dataclass(frozen=True)
class Sensor:
    """One camera's entry in an info file, which does not record the image size."""

    image_path: Path
    intrinsics: Floats  # (3, 3) in pixels
    ego_from_camera: Pose

    def to_camera(self, name: str, size_px: tuple[int, int]) -> Camera:
        """Return a pinhole camera for images of `size_px` (width, height).

        The file's distortion coefficients are ignored, because OpenLane-V2's labels align with
        the lane markings under pinhole projection.
        """
        return Camera(name, *size_px, self.intrinsics, self.ego_from_camera)


@dataclass(frozen=True)
class Frame:
    """The contents of one info file. Images are read on demand.

    Attributes:
        key: The split, segment and timestamp.
        path: The info file.
        source: The name of the original data set, such as "ArgoverseV2".
        source_id: The ID of the drive in the original data set.
        sensors: The image path and calibration of each camera, by name.
        ground_z: The height of the road surface in the ego frame, in meters.
        world_from_ego: The vehicle pose, or None if the file has none.
        labels: The ground-truth lane graph, or None if the file has no lane-segment annotation.
        centerlines: The ground truth of the centerline task, or None for any other file.
        traffic_side: None if the data set does not record it.
    """

    key: FrameKey
    path: Path
    source: str
    source_id: str
    sensors: Mapping[str, Sensor]
    ground_z: float
    world_from_ego: Pose | None
    labels: LaneGraph | None
    centerlines: PackedPolylines | None = None
    traffic_side: TrafficSide | None = None

    def require_labels(self) -> LaneGraph:
        """Return `labels`, or raise an `InputError` that explains why there are none."""
        if self.centerlines is not None:
            raise InputError(
                f"{self.path}: has only centerline annotations. Download the lane-segment (Map "
                f"Element Bucket) annotations, which are named <timestamp>{INFO_SUFFIX}."
            )
        if self.labels is None:
            raise InputError(
                f"{self.path}: has no annotation. Use a labeled split, or run from-bag with --map."
            )
        return self.labels

    @contextmanager
    def error_context(self) -> Iterator[None]:
        """Prefix a `CameraError` with the image path, and any other `InputError` with `path`."""
        try:
            yield
        except CameraError as error:
            raise InputError(f"{self.sensors[error.camera].image_path}: {error.cause}") from error
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from error

    def read_rig(self, names: Sequence[str] = ()) -> Rig:
        """Return the camera rig. Only the image headers are read, for the image sizes.

        Args:
            names: The cameras to include, in this order. Empty selects all cameras.

        Raises:
            InputError: A camera is unknown, an image is unreadable, or a calibration is invalid.
        """
        if unknown_names := [name for name in names if name not in self.sensors]:
            raise InputError(
                f"{self.path}: has no camera {', '.join(unknown_names)}. "
                f"Cameras found: {', '.join(self.sensors)}."
            )
        sizes_px = {}
        for name in names or self.sensors:
            image_path = self.sensors[name].image_path
            with open_binary(image_path) as file, error_context(image_path):
                sizes_px[name] = read_image_size(file)
        with error_context(self.path):
            cameras = (self.sensors[name].to_camera(name, size) for name, size in sizes_px.items())
            return Rig(tuple(cameras), self.ground_z, self.traffic_side)

    def read_cameras(self, names: Sequence[str] = ()) -> tuple[dict[str, bytes], Rig]:
        """Return the encoded (JPEG or PNG) images by camera name, and their rig.

        Args:
            names: The cameras to read, in this order. Empty selects all cameras.

        Raises:
            InputError: A camera is unknown, an image is unreadable, or a calibration is invalid.
        """
        rig = self.read_rig(names)
        return {name: read_bytes(self.sensors[name].image_path) for name in rig.names}, rig


class DataSet:
    """The frames of one split, sorted by segment and timestamp. Iteration yields `Frame`s.

    Args:
        root: The directory that contains the splits.
        split: The name of the split.
        segment: Restricts the data set to this segment.
        ground_z: Overrides the frames' road height in the ego frame, in meters.
        frames: A frame list (see `frame_lists`) that defines the split instead of its directory.
        traffic_side: Overrides the traffic side that the frames record.

    Attributes:
        root: The root directory.
        keys: The sorted keys of the frames.

    Raises:
        InputError: The selection has no frames, or the frame list names a missing frame.
    """

    def __init__(
        self,
        root: Path | str,
        split: str,
        segment: str | None = None,
        ground_z: float | None = None,
        frames: Path | None = None,
        traffic_side: TrafficSide | None = None,
    ) -> None:
        self.root = Path(root)
        self._ground_z = ground_z
        self._traffic_side = traffic_side
        if frames is None:
            self.keys, self._info_suffix = _scan_directories(self.root, split, segment)
        else:
            self.keys, self._info_suffix = _resolve_frame_list(self.root, split, segment, frames)

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Frame]:
        return map(self.read, self.keys)

    def get_info_path(self, key: FrameKey) -> Path:
        """Return the path of a frame's info file."""
        return get_info_path(self.root, key, self._info_suffix)

    def read(self, key: FrameKey) -> Frame:
        """Parse a frame's info file. Raises `InputError` if it is unreadable or malformed."""
        frame = read_frame(self.root, key, self.get_info_path(key), self._ground_z)
        return replace(frame, traffic_side=self._traffic_side or frame.traffic_side)

    def read_labels(self, key: FrameKey) -> LaneTable:
        """Parse only a frame's ground truth, which is several times faster than `read`.

        Raises:
            InputError: The info file is malformed or has no lane-segment annotation.
        """
        path = self.get_info_path(key)
        annotation = _read_info_file(path).annotation if self._info_suffix == INFO_SUFFIX else None
        if annotation is None:
            # `require_labels` raises the error that names what is missing.
            return LaneTable.from_graph(self.read(key).require_labels())
        with translate_validation_errors(f"{path}: annotation", _ERROR_HINT):
            return parse_annotation(annotation)


def read_frame(
    root: Path,
    key: FrameKey,
    path: Path,
    ground_z: float | None = None,
    error_handler: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Frame:
    """Parse one info file.

    Args:
        root: The data set's root directory, to which image paths are relative.
        key: The frame's key.
        path: The info file.
        ground_z: Overrides the road height in the ego frame, in meters.
        error_handler: Creates a context manager around the parsing of each camera, the pose and
            the annotation. If it suppresses an error, that part is omitted from the frame.

    Raises:
        InputError: The file is unreadable or malformed.
    """
    info = _read_info_file(path)
    sensors, world_from_ego, labels, centerlines = {}, None, None, None
    for name, fields in info.sensor.items():
        with error_handler():
            sensors[name] = _parse_sensor(fields, root, f"{path}: camera {name}")
    if info.pose is not None:
        with error_handler():
            world_from_ego = _parse_pose(info.pose, f"{path}: pose")
    if info.annotation is not None:
        with error_handler(), translate_validation_errors(f"{path}: annotation", _ERROR_HINT):
            if path.name.endswith(INFO_SUFFIX):
                labels = parse_annotation(info.annotation).to_graph()
            else:
                centerlines = parse_centerline_annotation(info.annotation)

    metadata = info.meta_data
    if ground_z is None:
        ground_z = metadata.ground_z
    if ground_z is None:
        ground_z = _DEFAULT_GROUND_Z_BY_SOURCE.get(metadata.source, 0.0)
    return Frame(
        key=key,
        path=path,
        source=metadata.source,
        source_id=str(metadata.source_id),
        sensors=sensors,
        ground_z=ground_z,
        world_from_ego=world_from_ego,
        labels=labels,
        centerlines=centerlines,
        traffic_side=metadata.traffic_side,
    )


def make_empty_split_error(split_directory: Path) -> InputError:
    """Return the error for a split without info files."""
    return InputError(
        f"{split_directory}: has no <segment>/info/<timestamp>{INFO_SUFFIX} files. These are the "
        "lane-segment (Map Element Bucket) annotations, which are a separate download."
    )


def _scan_directories(root: Path, split: str, segment: str | None) -> tuple[list[FrameKey], str]:
    """Return the sorted keys of the info files on disk, and the suffix of those files."""
    directories = list_segment_directories(root, split, segment)
    suffix = detect_info_suffix(directories)
    paths = [path for directory in directories for path in find_info_files(directory, suffix)]
    if not paths:
        raise make_empty_split_error(root / split)
    return sort_keys(parse_frame_key(path, suffix) for path in paths), suffix


def _resolve_frame_list(
    root: Path, split: str, segment: str | None, frame_list: Path
) -> tuple[list[FrameKey], str]:
    """Return the sorted keys that `frame_list` selects, and the suffix of their info files."""
    keys = read_frame_list(root, split, frame_list)
    if segment is not None:
        keys = [key for key in keys if key.segment == segment]
    if not keys:
        selection = f"segment {segment} of split {split}" if segment else f"split {split}"
        raise InputError(
            f"{frame_list}: lists no frames for {selection}. Select a listed split and segment."
        )
    suffix = detect_info_suffix(get_segment_directories(root, keys))
    paths = (get_info_path(root, key, suffix) for key in keys)
    if missing_paths := [path for path in paths if not path.is_file()]:
        raise InputError(
            f"{frame_list}: {len(missing_paths)} of the listed frames are not in the data set "
            f"(first: {missing_paths[0]}). Download them, or remove them from the list."
        )
    return keys, suffix


class _TransformSchema(BaseModel):
    rotation: FloatArrayField
    translation: FloatArrayField

    def to_pose(self) -> Pose:
        return Pose(self.rotation, self.translation)


class _IntrinsicSchema(BaseModel):
    K: FloatArrayField


class _SensorSchema(BaseModel):
    image_path: str
    extrinsic: _TransformSchema
    intrinsic: _IntrinsicSchema


class _MetadataSchema(BaseModel):
    source: str = ""
    source_id: str | int = ""
    ground_z: FiniteFloat | None = None
    traffic_side: TrafficSide | None = None


class _InfoSchema(BaseModel):
    """The `Any` fields are validated separately, so that an error in one does not hide others."""

    meta_data: _MetadataSchema = _MetadataSchema()
    sensor: dict[str, Any] = Field(min_length=1)
    pose: Any = None
    annotation: Any = None


def _read_info_file(path: Path) -> _InfoSchema:
    with translate_validation_errors(path, _ERROR_HINT):
        return _InfoSchema.model_validate_json(read_text(path))


def _parse_sensor(fields: object, root: Path, error_prefix: str) -> Sensor:
    with translate_validation_errors(error_prefix, _ERROR_HINT):
        sensor = _SensorSchema.model_validate(fields)
    image_path = root / sensor.image_path.replace("\\", "/")  # accept Windows separators
    with error_context(error_prefix):
        return Sensor(image_path, sensor.intrinsic.K, sensor.extrinsic.to_pose())


def _parse_pose(fields: object, error_prefix: str) -> Pose:
    with translate_validation_errors(error_prefix, _ERROR_HINT):
        transform = _TransformSchema.model_validate(fields)
    with error_context(error_prefix):
        return transform.to_pose()
