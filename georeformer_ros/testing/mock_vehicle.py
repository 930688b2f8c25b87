"""Mock camera drivers with fault injection."""

import heapq
import struct
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import QoSProfile
from rclpy.serialization import serialize_message
from sensor_msgs.msg import CameraInfo, CompressedImage
from sensor_msgs.msg import Image as ImageMessage
from tf2_msgs.msg import TFMessage

from georeformer_core.geometry.camera import Rig
from georeformer_core.ros_io.messages import Message, make_header
from georeformer_core.ros_io.sensor_messages import (
    get_optical_frame_id,
    make_camera_info,
    make_static_transforms,
)
from georeformer_core.utils.images import Image
from georeformer_ros.utils import LATCHED_QOS, get_message_class

_STAMP_BYTES = slice(4, 12)  # in a CDR-serialized message that starts with a header


@dataclass
class MockCamera:
    """One camera driver. Any field can be changed while the vehicle runs.

    Attributes:
        image_publisher: Publishes `images`.
        info_publisher: Publishes `info`.
        images: Serialized image messages, which are published in rotation. May be empty.
        info: The serialized `CameraInfo`, or None to publish none.
        trigger_offset_s: The time from the start of a cycle to this camera's trigger.
        latency_s: The time from the trigger to publishing.
        clock_offset_s: Added to this camera's stamps.
        cycle_interval: The camera triggers once in this many cycles, or never if it is 0.
    """

    image_publisher: Publisher
    info_publisher: Publisher
    images: Sequence[bytes]
    info: bytes | None
    trigger_offset_s: float = 0.0
    latency_s: float = 0.0
    clock_offset_s: float = 0.0
    cycle_interval: int = 1


class ScheduledImage(NamedTuple):
    """An image that is to be published at the monotonic time `due_s`."""

    due_s: float
    cycle: int
    camera: str
    stamp_ns: int


class MockVehicle:
    """Publishes the images and `CameraInfo` of a rig from a background thread.

    Args:
        node: Owns the publishers.
        rig: The cameras.
        frames: The images by camera name, for each frame. Encoded files are published as
            `CompressedImage`, and RGB arrays as `Image`.
        qos: The QoS of the camera topics.
        period_s: The duration of a trigger cycle.

    Attributes:
        cameras: The drivers by camera name.
        paused: While True, no camera triggers.
        clock_offset_s: Added to all stamps. Reducing it makes time jump backward.
        cycle: The index of the current trigger cycle.
        published: Each published image, with the monotonic time at which publishing started.
    """

    def __init__(
        self,
        node: Node,
        rig: Rig,
        frames: Sequence[Mapping[str, Image]],
        qos: QoSProfile | int = 5,
        period_s: float = 0.1,
    ) -> None:
        self.period_s = period_s
        self.paused = False
        self.clock_offset_s = 0.0
        self.cycle = 0
        self.published: list[tuple[ScheduledImage, float]] = []
        self.tf_static_publisher = node.create_publisher(TFMessage, "/tf_static", LATCHED_QOS)
        self.cameras: dict[str, MockCamera] = {}
        for camera in rig.cameras:
            frame_id = get_optical_frame_id(camera.name, simulated=True)
            header = make_header(get_message_class, 0, frame_id)
            messages = [make_image_message(header, frame[camera.name]) for frame in frames]
            image_class, prefix = type(messages[0]), f"camera/{camera.name}"
            suffix = "/compressed" if image_class is CompressedImage else ""
            self.cameras[camera.name] = MockCamera(
                node.create_publisher(image_class, f"{prefix}/image_raw{suffix}", qos),
                node.create_publisher(CameraInfo, f"{prefix}/camera_info", qos),
                [serialize_message(message) for message in messages],
                serialize_message(make_camera_info(get_message_class, header, camera)),
            )
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_cycles, daemon=True)

    def publish_extrinsics(self, rig: Rig) -> None:
        """Publish the camera poses of `rig` on `/tf_static`."""
        message = make_static_transforms(get_message_class, rig, 0, simulated=True)
        self.tf_static_publisher.publish(message)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop_event.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run_cycles(self) -> None:
        queue: list[ScheduledImage] = []  # a heap, ordered by due time
        cycle_start_s, epoch_offset_s = time.monotonic(), time.time() - time.monotonic()
        for self.cycle in count():
            for name, camera in self.cameras.items():
                interval = camera.cycle_interval
                if not self.paused and interval and self.cycle % interval == 0:
                    trigger_s = cycle_start_s + camera.trigger_offset_s
                    offset_s = epoch_offset_s + camera.clock_offset_s + self.clock_offset_s
                    due_s, stamp_ns = (
                        trigger_s + camera.latency_s,
                        round((trigger_s + offset_s) * 1e9),
                    )
                    heapq.heappush(queue, ScheduledImage(due_s, self.cycle, name, stamp_ns))
            cycle_start_s += self.period_s
            while queue and queue[0].due_s < cycle_start_s:
                self._stop_event.wait(queue[0].due_s - time.monotonic())
                self._publish_image(heapq.heappop(queue))
            if self._stop_event.wait(cycle_start_s - time.monotonic()):
                return

    def _publish_image(self, scheduled: ScheduledImage) -> None:
        camera = self.cameras[scheduled.camera]
        if (info := camera.info) is not None:
            camera.info_publisher.publish(_replace_stamp(info, scheduled.stamp_ns))
        if images := camera.images:
            image = _replace_stamp(images[scheduled.cycle % len(images)], scheduled.stamp_ns)
            self.published.append((scheduled, time.monotonic()))
            camera.image_publisher.publish(image)


def make_image_message(header: Message, image: Image) -> Message:
    """Return a `CompressedImage` for an encoded file, or a bgr8 `Image` for an RGB array."""
    if isinstance(image, bytes):
        message = CompressedImage(header=header, format="jpeg")
        message.data.frombytes(image)
        return message
    height, width, _ = image.shape
    message = ImageMessage(
        header=header, height=height, width=width, encoding="bgr8", step=3 * width
    )
    message.data.frombytes(image[..., ::-1].tobytes())
    return message


def _replace_stamp(serialized: bytes, stamp_ns: int) -> bytes:
    """Patch the header stamp, which is much faster than serializing an image again."""
    stamp = struct.pack("<iI", *divmod(stamp_ns, 10**9))
    return b"".join(
        [serialized[: _STAMP_BYTES.start], stamp, memoryview(serialized)[_STAMP_BYTES.stop :]]
    )
