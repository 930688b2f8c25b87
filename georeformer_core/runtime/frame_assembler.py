"""Assembles sensor messages into frames: a synchronized image set, its calibration and a pose.

The node and the bag commands both use this module. It does not import torch.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from georeformer_core.geometry.camera import Camera
from georeformer_core.geometry.pose import Pose
from georeformer_core.ros_io.messages import Message, read_stamp_ns
from georeformer_core.runtime.calibration import Calibration
from georeformer_core.runtime.odometry import OdometryBuffer
from georeformer_core.runtime.settings import NodeSettings
from georeformer_core.runtime.synchronizer import (
    MAX_CLOCK_OFFSET_NS,
    MAX_WAIT_S,
    ImageSet,
    Synchronizer,
)
from georeformer_core.runtime.topic_statistics import TopicStatistics
from georeformer_core.runtime.topics import InputTopic, TopicGraph, list_input_topics
from georeformer_core.utils.errors import InputError

_CALIBRATION_WAIT_S = 0.5  # a camera's first images can arrive before its calibration


@dataclass(frozen=True)
class SensorFrame:
    """The input of one inference. It shares no mutable state, so another thread can process it.

    Attributes:
        images: The synchronized image messages.
        cameras: The cameras that have an image and a valid calibration, in configured order.
        ground_z: The height of the road in the base frame, in meters.
        pose: World-from-base at the reference camera's stamp, or None without odometry.
        problems: For each other configured camera, why it cannot be used.
    """

    images: ImageSet[Message]
    cameras: Mapping[str, Camera]
    ground_z: float
    pose: Pose | None
    problems: Mapping[str, str]


def summarize_problems(problems: Mapping[str, str]) -> str:
    """Join the messages by camera name. Those that differ only in the name appear once."""
    cameras_by_message = defaultdict(list)
    for name, problem in problems.items():
        cameras_by_message[re.sub(rf"(?<![A-Za-z]){name}(?![A-Za-z])", "", problem)].append(name)
    return " ".join(
        problems[first] + (f" The same applies to {', '.join(others)}." if others else "")
        for first, *others in cameras_by_message.values()
    )


class FrameAssembler:
    """Takes the messages of all input topics and produces `SensorFrame`s. It is not thread-safe.

    Pass each message to `add_message`, and call `poll` periodically. Then the node calls
    `take_latest_frame`, and a bag reader `take_all_frames`.

    Args:
        settings: The node's parameters.
        calibration: Receives the transforms and `CameraInfo` messages.
        clock: Returns steady time in seconds: the monotonic clock, or a bag's receive time.
        low_latency: See `Synchronizer`.

    Attributes:
        topics: The owner's current view of the topics, for messages about missing cameras.
        topic_statistics: The arrival statistics by camera name.
        set_count: The number of sets that `take_latest_frame` has considered.
        superseded_set_count: How many incomplete sets it discarded for a newer set.
        stamp_spread_ns: The stamp spread of the last set that it considered.
    """

    def __init__(
        self,
        settings: NodeSettings,
        calibration: Calibration,
        clock: Callable[[], float],
        low_latency: bool = True,
    ) -> None:
        self.clock = clock
        self.synchronizer = Synchronizer[Message](
            settings.cameras, settings.sync_tolerance, settings.timeout, low_latency
        )
        self.topics = TopicGraph()
        self.topic_statistics = {name: TopicStatistics() for name in settings.cameras}
        self.set_count = 0
        self.superseded_set_count = 0
        self.stamp_spread_ns = 0
        self._settings = settings
        self._calibration = calibration
        self._odometry = OdometryBuffer(settings.base_frame, calibration.transforms)
        self._released_sets: list[ImageSet[Message]] = []
        self._latest_set: ImageSet[Message] | None = None  # kept while it waits for calibration

    def get_input_topics(self) -> list[InputTopic]:
        """Return the topics whose messages `add_message` takes."""
        return list_input_topics(self._settings)

    def add_message(self, source: InputTopic, message: Message) -> None:
        """Add a message that has just been received on `source`."""
        match source.role:
            case "image":
                now_s, stamp_ns = self.clock(), read_stamp_ns(message.header)
                self.topic_statistics[source.camera].record_image(stamp_ns, now_s)
                self._released_sets += self.synchronizer.add(
                    source.camera, stamp_ns, message, now_s
                )
            case "info":
                self._calibration.camera_infos[source.camera] = message
                self.topic_statistics[source.camera].record_info(self.clock())
            case "static transform":
                self._calibration.transforms.add_static(message)
            case "transform":
                self._calibration.transforms.add_dynamic(message)
            case "odometry":
                self._odometry.add_message(message)

    def poll(self, flush: bool = False) -> None:
        """Release the incomplete sets whose wait has expired, or with `flush` all of them."""
        self._released_sets += self.synchronizer.poll(self.clock(), flush)

    @property
    def has_image_set(self) -> bool:
        """Whether a synchronized set is waiting to be taken as a frame."""
        return bool(self._released_sets) or self._latest_set is not None

    def take_all_frames(self) -> list[SensorFrame]:
        """Return a frame for each released set, oldest first."""
        image_sets, self._released_sets = self._released_sets, []
        return [self._assemble_frame(image_set) for image_set in image_sets]

    def take_latest_frame(self) -> SensorFrame | None:
        """Return the frame of the latest released set, and discard the older sets.

        Returns None if there is no set, or while the set waits for the calibration of a camera
        that has only just started.
        """
        for image_set in self._released_sets:
            self.set_count += 1
            if self._latest_set and len(self._latest_set.images) < len(self._settings.cameras):
                self.superseded_set_count += 1
            self._latest_set, self.stamp_spread_ns = image_set, image_set.stamp_spread_ns
        self._released_sets = []
        if self._latest_set is None:
            return None
        frame = self._assemble_frame(self._latest_set)
        if self._awaits_calibration(frame):
            return None
        self._latest_set = None
        return frame

    def is_silent(self, name: str) -> bool:
        """Return whether the camera has timed out, or will within the wait of one set."""
        limit_s = max(self._settings.timeout - MAX_WAIT_S, MAX_WAIT_S)
        return self.topic_statistics[name].get_image_age_s(self.clock()) > limit_s

    def explain_missing_image(self, name: str, set_stamp_ns: int | None = None) -> str:
        """Return why a camera has no image in the set stamped `set_stamp_ns`, or none at all."""
        if self.is_silent(name):
            cause = self._explain_silence(name)
        else:
            cause = self._explain_stamp_mismatch(name, set_stamp_ns)
        return f"camera {name}: {cause}"

    def _assemble_frame(self, image_set: ImageSet[Message]) -> SensorFrame:
        cameras, problems, ground_z = {}, {}, 0.0
        for name in self._settings.cameras:
            if name not in image_set.images:
                problems[name] = self.explain_missing_image(name, image_set.min_stamp_ns)
                continue
            try:
                header = image_set.images[name].header
                ground_z = self._calibration.get_ground_z(image_set.min_stamp_ns)
                cameras[name] = self._calibration.get_camera(name, header, ground_z, self.topics)
            except InputError as error:
                problems[name] = str(error)
        stamp_ns = next((image_set.stamps_ns[name] for name in cameras), image_set.min_stamp_ns)
        pose = self._odometry.interpolate_pose(stamp_ns)
        return SensorFrame(image_set, cameras, ground_z, pose, problems)

    def _awaits_calibration(self, frame: SensorFrame) -> bool:
        uncalibrated = frame.images.images.keys() - frame.cameras.keys()
        since_s = self.clock() - _CALIBRATION_WAIT_S
        return any(self.topic_statistics[name].first_arrival_s > since_s for name in uncalibrated)

    def _explain_silence(self, name: str) -> str:
        statistics, now_s = self.topic_statistics[name], self.clock()
        receives_info = statistics.get_info_age_s(now_s) + MAX_WAIT_S < min(
            statistics.get_image_age_s(now_s), self._settings.timeout + MAX_WAIT_S
        )
        return self.topics.explain_silence(self._settings, name, receives_info)

    def _explain_stamp_mismatch(self, name: str, set_stamp_ns: int | None) -> str:
        settings, statistics = self._settings, self.topic_statistics[name]
        topic = self.topics.resolve(settings.get_image_topic(name))
        if statistics.has_frozen_stamps:
            return f"the stamps on {topic} do not advance. Stamp each image with its capture time."
        offset_ns = 0 if set_stamp_ns is None else statistics.last_stamp_ns - set_stamp_ns
        offset_text = f"{abs(offset_ns) / 1e9:.1f} s {'ahead of' if offset_ns > 0 else 'behind'}"
        if abs(offset_ns) > MAX_CLOCK_OFFSET_NS:
            return (
                f"the stamps on {topic} are {offset_text} the other cameras', so it uses another "
                "clock. Give all drivers the same clock and the same use_sim_time."
            )
        # The range is asymmetric, because a set that has waited is older than the latest image
        # of a working camera.
        is_in_range = -MAX_WAIT_S < offset_ns / 1e9 < settings.timeout
        if not is_in_range and statistics.get_image_age_s(self.clock()) < MAX_WAIT_S:
            return (
                f"{topic} is {offset_text} the other cameras. Check the driver's latency and clock."
            )
        return (
            f"no image on {topic} arrived in time with a stamp within `sync_tolerance` "
            f"({settings.sync_tolerance:g} s) of the other cameras'."
        )
