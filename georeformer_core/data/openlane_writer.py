"""Writes frames in the OpenLane-V2 layout, which `georeformer_core.data.openlane` describes."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from georeformer_core.data.frame_lists import FrameKey, get_info_path
from georeformer_core.data.openlane_schema import serialize_annotation
from georeformer_core.geometry.camera import Rig
from georeformer_core.geometry.pose import Pose
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.utils.errors import InputError

_LABEL_DECIMALS = 4  # 0.1 mm


def check_directory_name(name: str, kind: str) -> None:
    """Raise `InputError` unless `name` is a single portable path component.

    Args:
        name: The directory name.
        kind: What it names, such as "split" or "camera", for the error message.
    """
    if not re.fullmatch(r"\w[\w.-]{0,199}", name):
        raise InputError(
            f"{name!r} cannot name a {kind}. Use up to 200 letters, digits, underscores, hyphens "
            "and dots, and do not start with a hyphen or a dot."
        )


def write_frame(
    root: Path,
    key: FrameKey,
    meta_data: Mapping[str, str],
    jpegs: Mapping[str, bytes],
    rig: Rig,
    world_from_ego: Pose | None,
    labels: LaneGraph | None,
    image_stamps_ns: Mapping[str, int] | None = None,
) -> None:
    """Write one frame's images and info file, creating directories as needed.

    Args:
        root: The data set's root directory.
        key: The frame's split, segment and timestamp.
        meta_data: The `source` and `source_id`. The rig's `ground_z` and `traffic_side` are added.
        jpegs: The encoded pinhole image of each camera in `rig`, by name.
        rig: The calibration. Lens distortion is not stored.
        world_from_ego: The vehicle pose, or None to omit it.
        labels: The ground truth, or None for an unlabeled frame.
        image_stamps_ns: The stamp of each camera's image, which becomes its file name. By default
            all images are named after `key.timestamp`.
    """
    sensors = {}
    for camera in rig.cameras:
        stamp = key.timestamp if image_stamps_ns is None else image_stamps_ns[camera.name]
        image_path = f"{key.split}/{key.segment}/image/{camera.name}/{stamp}.jpg"
        _write_file(root / image_path, jpegs[camera.name])
        sensors[camera.name] = {
            "image_path": image_path,
            "extrinsic": _serialize_pose(camera.ego_from_camera),
            "intrinsic": {"K": camera.intrinsics, "distortion": [0.0, 0.0, 0.0]},
        }
    info = {
        "version": "OpenLaneV2_V2.0",
        "segment_id": key.segment,
        "meta_data": {**meta_data, "ground_z": rig.ground_z, "traffic_side": rig.traffic_side},
        "timestamp": int(key.timestamp),
        "sensor": sensors,
    }
    if world_from_ego is not None:
        info["pose"] = _serialize_pose(world_from_ego)
    if labels is not None:
        rounded_labels = labels.map_lines(lambda points: points.round(_LABEL_DECIMALS))
        info["annotation"] = serialize_annotation(rounded_labels)
    _write_file(get_info_path(root, key), json.dumps(info, default=np.ndarray.tolist).encode())


def _serialize_pose(pose: Pose) -> dict[str, object]:
    return {"rotation": pose.rotation, "translation": pose.translation}


def _write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
