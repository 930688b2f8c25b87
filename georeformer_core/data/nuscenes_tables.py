"""Reads the camera key frames from the nuScenes metadata tables, without the nuScenes devkit.

Each table is a JSON list of records, `<dataroot>/<version>/<table>.json`. Records reference each
other by token:

    sample_data -> sample -> scene -> log
    sample_data -> calibrated_sensor -> sensor
    sample_data -> ego_pose

`sample_data` and `ego_pose` take gigabytes in the full data set, so the tables are streamed and
only the records of key frames are kept.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import ijson
from pydantic import TypeAdapter

from georeformer_core.data.openlane_schema import FloatArrayField
from georeformer_core.geometry.pose import Pose
from georeformer_core.utils.errors import InputError, error_context
from georeformer_core.utils.files import open_binary
from georeformer_core.utils.parallel import show_progress
from georeformer_core.utils.schema import translate_validation_errors
from georeformer_core.utils.types import Floats

_REFERENCE_CAMERA = "CAM_FRONT"
_ERROR_HINT = "Download the nuScenes metadata again."


class KeyImage(NamedTuple):
    """One camera's image in a key frame, with its calibration."""

    camera: str
    path: Path
    stamp_ns: int
    intrinsics: Floats  # (3, 3) in pixels
    ego_from_camera: Pose


class KeyFrame(NamedTuple):
    """A nuScenes sample. The reference camera's image is first, and gives the frame its stamp."""

    images: list[KeyImage]
    world_from_ego: Pose  # at the stamp of `images[0]`


class Scene(NamedTuple):
    """One continuous drive."""

    name: str
    location: str  # the name of the map, such as "boston-seaport"
    frames: list[KeyFrame]  # in chronological order


class _Record(TypedDict):
    token: str


class _LogRecord(_Record):
    location: str


class _SceneRecord(_Record):
    name: str
    log_token: str


class _SampleRecord(_Record):
    scene_token: str


class _SensorRecord(_Record):
    channel: str
    modality: str


class _PoseRecord(_Record):
    rotation: tuple[float, float, float, float]  # quaternion: w, x, y, z
    translation: tuple[float, float, float]


class _CalibratedSensorRecord(_PoseRecord):
    sensor_token: str
    camera_intrinsic: FloatArrayField


class _SampleDataRecord(_Record):
    sample_token: str
    ego_pose_token: str
    calibrated_sensor_token: str
    timestamp: int  # microseconds
    filename: str
    is_key_frame: bool


class _SampleImage(NamedTuple):
    image: KeyImage
    ego_pose_token: str


def read_scenes(
    dataroot: Path, version: str, scene_names: Collection[str] | None = None
) -> list[Scene]:
    """Read scenes from the tables in `dataroot / version`.

    Args:
        dataroot: The nuScenes root directory.
        version: The name of the metadata directory, such as "v1.0-mini".
        scene_names: The scenes to read, or None for all. Unknown names are ignored.

    Returns:
        The scenes that have camera key frames, ordered by their first stamp.

    Raises:
        InputError: A table is missing or malformed, or a record references an unknown token.
    """
    table_directory = dataroot / version
    if not (table_directory / "scene.json").is_file():
        versions = sorted(path.parent.name for path in dataroot.glob("*/scene.json"))
        raise InputError(
            f"{table_directory}: has no scene.json. --dataroot must contain maps, samples and the "
            f"--version directory. Versions found: {', '.join(versions) or 'none'}."
        )
    try:
        return _join_tables(table_directory, scene_names)
    except KeyError as error:
        raise InputError(
            f"{table_directory}: no record has the token {error}. {_ERROR_HINT}"
        ) from error


def _join_tables(directory: Path, scene_names: Collection[str] | None) -> list[Scene]:
    logs = _read_table(directory, "log", _LogRecord)
    sensors = _read_table(directory, "sensor", _SensorRecord)
    scenes = _read_table(directory, "scene", _SceneRecord)
    samples = _read_table(directory, "sample", _SampleRecord)
    calibrations = _read_table(directory, "calibrated_sensor", _CalibratedSensorRecord)
    cameras_by_calibration = {
        token: (sensor["channel"], _parse_pose(directory, calibration))
        for token, calibration in calibrations.items()
        if (sensor := sensors[calibration["sensor_token"]])["modality"] == "camera"
    }

    images_by_sample = defaultdict[str, list[_SampleImage]](list)
    for record in _stream_table(directory, "sample_data", _SampleDataRecord):
        calibration_token, sample_token = record["calibrated_sensor_token"], record["sample_token"]
        if not (record["is_key_frame"] and calibration_token in cameras_by_calibration):
            continue
        if scene_names is None or (
            scenes[samples[sample_token]["scene_token"]]["name"] in scene_names
        ):
            camera, ego_from_camera = cameras_by_calibration[calibration_token]
            image = KeyImage(
                camera=camera,
                path=directory.parent / record["filename"],
                stamp_ns=1000 * record["timestamp"],
                intrinsics=calibrations[calibration_token]["camera_intrinsic"],
                ego_from_camera=ego_from_camera,
            )
            images_by_sample[sample_token].append(_SampleImage(image, record["ego_pose_token"]))
    for images in images_by_sample.values():
        images.sort(key=lambda item: (item.image.camera != _REFERENCE_CAMERA, item.image.camera))
    references = {token: images[0] for token, images in images_by_sample.items()}

    pose_tokens = {reference.ego_pose_token for reference in references.values()}
    poses = {
        record["token"]: _parse_pose(directory, record)
        for record in _stream_table(directory, "ego_pose", _PoseRecord)
        if record["token"] in pose_tokens
    }

    frames_by_scene = defaultdict[str, list[KeyFrame]](list)
    for sample_token in sorted(references, key=lambda token: references[token].image.stamp_ns):
        frame = KeyFrame(
            images=[item.image for item in images_by_sample[sample_token]],
            world_from_ego=poses[references[sample_token].ego_pose_token],
        )
        frames_by_scene[samples[sample_token]["scene_token"]].append(frame)
    return [
        Scene(scenes[token]["name"], logs[scenes[token]["log_token"]]["location"], frames)
        for token, frames in frames_by_scene.items()
    ]


def _read_table[T: _Record](directory: Path, table: str, record_type: type[T]) -> dict[str, T]:
    """Return all records of a table by token."""
    return {record["token"]: record for record in _stream_table(directory, table, record_type)}


def _stream_table[T](directory: Path, table: str, record_type: type[T]) -> Iterator[T]:
    """Yield the records of a table, validated against `record_type`."""
    path = directory / f"{table}.json"
    schema = TypeAdapter[Any](record_type)
    with open_binary(path) as file, translate_validation_errors(path, _ERROR_HINT):
        records = ijson.items(file, "item", use_float=True)
        try:
            yield from map(schema.validate_python, show_progress(records, path.name, unit="record"))
        except ijson.JSONError as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{path}: is not valid JSON ({cause}). {_ERROR_HINT}") from error


def _parse_pose(directory: Path, record: _PoseRecord) -> Pose:
    w, x, y, z = record["rotation"]
    with error_context(f"{directory}: record {record['token']}"):
        return Pose.from_quaternion([x, y, z, w], record["translation"])
