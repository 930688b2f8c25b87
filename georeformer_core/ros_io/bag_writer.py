"""Converts one segment of a data set to a rosbag2 (MCAP) bag with a vehicle's topics.

/camera/<name>/image_raw/compressed     the image file, not re-encoded
/camera/<name>/camera_info              the intrinsics
/tf_static                              the extrinsics and the road height
/odom, /tf                              the vehicle pose, if the frames have one
/true_lane_graph                        the ground truth, if the frames are labeled
"""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Final

import numpy as np
from rosbags.interfaces import (
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from georeformer_core.data.frame_lists import get_stamps_ns
from georeformer_core.data.openlane import SIMULATOR_SOURCE, DataSet, Frame
from georeformer_core.geometry.camera import RING_CAMERAS, Rig
from georeformer_core.ros_io.messages import (
    CAMERA_NAME_PATTERN,
    Message,
    graph_to_message,
    make_header,
)
from georeformer_core.ros_io.sensor_messages import (
    BASE_FRAME,
    WORLD_FRAME,
    get_optical_frame_id,
    make_camera_info,
    make_odometry,
    make_static_transforms,
    make_transforms,
)
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.files import (
    atomic_directory,
    check_output_absent,
    get_resource_directory,
)
from georeformer_core.utils.images import read_image_format
from georeformer_core.utils.parallel import show_progress

GROUND_TRUTH_TOPIC = "/true_lane_graph"

_STATIC_TRANSFORM_TOPIC = "/tf_static"
_MAX_IMAGE_STAMP_OFFSET_NS = 100_000_000
_BAG_VERSION: Final = 8  # the newest whose QoS format both Humble and Jazzy can read

_BagEntry = tuple[int, str, Message]  # receive time in nanoseconds, topic, message


@cache
def load_typestore() -> Typestore:
    """Return a `rosbags` type store with the ROS 2 Jazzy and `georeformer_ros` message types."""
    store = get_typestore(Stores.ROS2_JAZZY)
    for path in sorted(get_resource_directory("msg").glob("*.msg")):
        definition = path.read_text(encoding="utf-8")
        store.register(get_types_from_msg(definition, f"georeformer_ros/msg/{path.stem}"))
    return store


def write_bag(segment: DataSet, path: Path) -> None:
    """Write a bag atomically.

    Args:
        segment: A data set that is restricted to one segment.
        path: The bag directory, which must be absent or empty.

    Raises:
        InputError: `path` exists, a frame is unreadable, or a camera name is invalid in a topic.
    """
    check_output_absent(path)
    store = load_typestore()
    connections = {}
    with (
        atomic_directory(path, exclusive_depth=0) as temporary_path,
        Writer(temporary_path, version=_BAG_VERSION, storage_plugin=StoragePlugin.MCAP) as writer,
    ):
        for received_ns, topic, message in _generate_entries(segment):
            type_name = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic, type_name, typestore=store, offered_qos_profiles=[_make_qos(topic)]
                )
            writer.write(connections[topic], received_ns, store.serialize_cdr(message, type_name))


def format_required_parameters(frame: Frame) -> str:
    """Return the `-p` arguments that the node needs for a bag of such frames, or "" if none."""
    arguments = []
    if set(frame.sensors) != set(RING_CAMERAS):
        arguments.append(f"-p 'cameras:=[{', '.join(frame.sensors)}]'")
    if frame.traffic_side is not None:  # the node defaults to the model's traffic side
        arguments.append(f"-p traffic_side:={frame.traffic_side}")
    return " ".join(arguments)


def _generate_entries(segment: DataSet) -> Iterator[_BagEntry]:
    """Yield the messages of each frame: transforms, odometry and ground truth, then the images."""
    types = _get_message_class
    stamped_frames = zip(segment, get_stamps_ns(segment.keys), strict=True)
    previous_rig, previous_stamped_pose = None, None
    for frame, stamp_ns in show_progress(stamped_frames, "writing", len(segment)):
        images, rig = frame.read_cameras()
        is_simulated = frame.source == SIMULATOR_SOURCE
        image_stamps_ns = {name: stamp_ns + _get_stamp_offset_ns(frame, name) for name in rig.names}
        # A subscriber must receive the transforms before the frame's first image.
        received_ns = min(stamp_ns, *image_stamps_ns.values())

        if rig != previous_rig:
            _check_camera_names(frame, rig)
            static_transforms = make_static_transforms(types, rig, received_ns, is_simulated)
            yield received_ns, _STATIC_TRANSFORM_TOPIC, static_transforms
            previous_rig = rig
        if (pose := frame.world_from_ego) is not None:
            yield received_ns, "/odom", make_odometry(types, stamp_ns, pose, previous_stamped_pose)
            transforms = make_transforms(types, stamp_ns, WORLD_FRAME, [(BASE_FRAME, pose)])
            yield received_ns, "/tf", transforms
            previous_stamped_pose = stamp_ns, pose
        if frame.labels is not None:
            header = make_header(types, stamp_ns, BASE_FRAME)
            ground_truth = graph_to_message(frame.labels, types, header, model="labels")
            yield received_ns, GROUND_TRUTH_TOPIC, ground_truth
        yield from _generate_camera_entries(images, image_stamps_ns, rig, is_simulated)


def _generate_camera_entries(
    images: Mapping[str, bytes], stamps_ns: Mapping[str, int], rig: Rig, is_simulated: bool
) -> Iterator[_BagEntry]:
    """Yield each camera's `CameraInfo` and `CompressedImage`, ordered by stamp and then by name."""
    types = _get_message_class
    for camera in sorted(rig.cameras, key=lambda camera: (stamps_ns[camera.name], camera.name)):
        stamp_ns, image = stamps_ns[camera.name], images[camera.name]
        header = make_header(types, stamp_ns, get_optical_frame_id(camera.name, is_simulated))
        image_message = types("sensor_msgs/msg/CompressedImage")(
            header=header, format=read_image_format(image), data=np.frombuffer(image, np.uint8)
        )
        namespace = f"/camera/{camera.name}"
        yield stamp_ns, f"{namespace}/camera_info", make_camera_info(types, header, camera)
        yield stamp_ns, f"{namespace}/image_raw/compressed", image_message


def _get_message_class(type_name: str) -> Any:
    return load_typestore().types[type_name]


def _get_stamp_offset_ns(frame: Frame, camera_name: str) -> int:
    """Return an image's stamp minus its frame's stamp, or 0 if its file name is not a stamp."""
    file_stem = frame.sensors[camera_name].image_path.stem
    offset_ns = int(file_stem) - int(frame.key.timestamp) if file_stem.isdecimal() else 0
    return offset_ns if abs(offset_ns) < _MAX_IMAGE_STAMP_OFFSET_NS else 0


def _check_camera_names(frame: Frame, rig: Rig) -> None:
    for name in rig.names:
        if not CAMERA_NAME_PATTERN.fullmatch(name):
            raise InputError(
                f"{frame.path}: the camera name {name!r} cannot be part of a ROS topic name. "
                "Use letters, digits and underscores, and start with a letter."
            )


def _make_qos(topic: str) -> Qos:
    is_latched = topic == _STATIC_TRANSFORM_TOPIC
    unspecified_duration = QosTime(0, 0)
    return Qos(
        history=QosHistory.KEEP_LAST,
        depth=10,
        reliability=QosReliability.RELIABLE,
        durability=QosDurability.TRANSIENT_LOCAL if is_latched else QosDurability.VOLATILE,
        deadline=unspecified_duration,
        lifespan=unspecified_duration,
        liveliness=QosLiveliness.AUTOMATIC,
        liveliness_lease_duration=unspecified_duration,
        avoid_ros_namespace_conventions=False,
    )
