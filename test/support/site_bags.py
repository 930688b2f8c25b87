"""Bags as a vehicle records them, with the Lanelet2 map of the site where it drives."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer

from georeformer_core.geometry.camera import Rig
from georeformer_core.geometry.pose import Pose
from georeformer_core.hdmap.vector_map import VectorMap
from georeformer_core.ros_io import sensor_messages
from georeformer_core.ros_io.bag_writer import load_typestore
from georeformer_core.ros_io.messages import FOOTPRINT_FRAME, make_header
from georeformer_core.simulation.ground import GroundTexture, Palette
from georeformer_core.simulation.rendering import FAST_TILES, render_flat_ground
from georeformer_core.simulation.rigs import sample_rig
from georeformer_core.simulation.towns import generate_town
from georeformer_core.simulation.trajectories import sample_trajectory
from georeformer_core.utils.images import Image, encode_image, read_image_format
from support.vector_maps import write_lanelet2_map

START_NS, PERIOD_NS = 1_700_000_000 * 10**9, 500_000_000


class BagFrame(NamedTuple):
    stamp_ns: int
    pose: Pose | None
    images: Mapping[str, Image]  # by camera name; an array is recorded as a raw image


class Site(NamedTuple):
    bag_path: Path
    map_path: Path
    rig: Rig  # `--cameras` takes ",".join(rig.names)
    vector_map: VectorMap  # from which the images and the Lanelet2 map were made
    frames: list[BagFrame]


def write_site(directory, traffic_side="right", frame_count=8, seed=0, size_px=(320, 180)):
    """Write `drive/`, a six-camera bag at 2 Hz in a simulated town, and `lanelet2_map.osm`."""
    rng = np.random.default_rng(seed)
    town = generate_town(rng)
    town = town.mirror() if traffic_side == "left" else town
    rig = Rig(tuple(camera.resize(*size_px) for camera in sample_rig(rng, "six").cameras))
    ground, frames = GroundTexture(town, Palette.sample(rng)), []
    times_s = np.arange(frame_count) * PERIOD_NS / 1e9
    for index, pose in enumerate(sample_trajectory(town, times_s, rng)):
        images = render_flat_ground(ground, pose, rig.cameras, FAST_TILES)
        jpegs = dict(zip(rig.names, map(encode_image, images), strict=True))
        frames.append(BagFrame(START_NS + index * PERIOD_NS, pose, jpegs))
    bag_path = write_frames_to_bag(directory / "drive", rig, frames)
    map_path = write_lanelet2_map(town, directory / "lanelet2_map.osm")
    return Site(bag_path, map_path, rig, town, frames)


def write_frames_to_bag(
    path, rig, frames, odometry_topic="/odom", period_ns=PERIOD_NS, footprint=True
):
    """Record `frames` on the node's default topics, `period_ns` apart whatever their stamps."""
    connections = {}
    with Writer(path, version=8, storage_plugin=StoragePlugin.MCAP) as writer:

        def write_message(topic, received_ns, message):
            message_type = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic, message_type, typestore=load_typestore()
                )
            data = load_typestore().serialize_cdr(message, message_type)
            writer.write(connections[topic], received_ns, data)

        static_tf = sensor_messages.make_static_transforms(_get_type, rig, START_NS, False)
        if not footprint:
            static_tf.transforms = [
                transform
                for transform in static_tf.transforms
                if transform.child_frame_id != FOOTPRINT_FRAME
            ]
        write_message("/tf_static", START_NS, static_tf)
        for index, (stamp_ns, pose, images) in enumerate(frames):
            received_ns = START_NS + index * period_ns
            if pose is not None:
                odometry = sensor_messages.make_odometry(_get_type, stamp_ns, pose, None)
                write_message(odometry_topic, received_ns, odometry)
            for camera in rig.select_cameras(images).cameras:
                frame_id = sensor_messages.get_optical_frame_id(camera.name, False)
                header, image = make_header(_get_type, stamp_ns, frame_id), images[camera.name]
                info = sensor_messages.make_camera_info(_get_type, header, camera)
                write_message(f"/camera/{camera.name}/camera_info", received_ns + 1, info)
                suffix = "/compressed" if isinstance(image, bytes) else ""
                topic = f"/camera/{camera.name}/image_raw{suffix}"
                write_message(topic, received_ns + 2, _make_image_message(header, image))
    return path


def _make_image_message(header, image):
    if isinstance(image, bytes):
        data = np.frombuffer(image, np.uint8)
        return _get_type("sensor_msgs/msg/CompressedImage")(header, read_image_format(image), data)
    height, width, _ = image.shape
    fields = header, height, width, "rgb8", 0, 3 * width, image.ravel()
    return _get_type("sensor_msgs/msg/Image")(*fields)


def _get_type(name):
    return load_typestore().types[name]
