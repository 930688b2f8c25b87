"""Reads a bag through the node's `FrameAssembler`, without ROS and without skipping a frame."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter

import numpy as np

from georeformer_core.ros_io.bag_reader import Bag, BagMessage
from georeformer_core.ros_io.messages import IMAGE_TYPES, Message, read_stamp_ns
from georeformer_core.runtime.calibration import Calibration
from georeformer_core.runtime.frame_assembler import FrameAssembler, SensorFrame, summarize_problems
from georeformer_core.runtime.settings import NodeSettings
from georeformer_core.runtime.synchronizer import MAX_CLOCK_OFFSET_NS
from georeformer_core.runtime.topics import (
    ODOMETRY_TYPE,
    InputTopic,
    TopicGraph,
    TopicRole,
    resolve_name,
)
from georeformer_core.utils.errors import InputError

_TF_LOOKAHEAD_NS = 10_000_000_000  # how much of /tf is searched for the initial transforms


class BagFrameReader:
    """Reads the `SensorFrame`s of a bag.

    Args:
        bag: The open bag.
        settings: The node's parameters, which select the topics.
        namespace: The namespace in which relative topic names are resolved.
        pose_required: What happens if `odom_topic` is unset and the bag has several odometry
            topics. If True, that is an error. If False, the frames have no pose.

    Attributes:
        calibration: The cameras' calibration at the current read position.
        assembler: Has the statistics of the messages read so far.
        frame_count: The expected number of frames: the most messages on one image topic.
        odometry_warning: Why the frames have no pose although the bag has odometry, or "".

    Raises:
        InputError: If the bag has none of the image topics, or no usable odometry topic is
            selected as described above.
    """

    def __init__(
        self, bag: Bag, settings: NodeSettings, namespace: str = "", pose_required: bool = True
    ) -> None:
        self.odometry_warning = ""
        odometry_topics = _find_odometry_topics(bag, settings, namespace)
        if len(odometry_topics) == 1:
            settings = settings.model_copy(update={"odom_topic": odometry_topics[0]})
        elif odometry_topics:
            self.odometry_warning = (
                f"{bag.path}: has {len(odometry_topics)} odometry topics "
                f"({', '.join(odometry_topics)}), expected one. Select the pose source with "
                "-p odom_topic:=TOPIC."
            )
            if pose_required:
                raise InputError(self.odometry_warning)

        self._bag = bag
        self._timeout_s = settings.timeout
        self._bag_time_s = 0.0
        self.calibration = Calibration(settings)
        self.assembler = FrameAssembler(
            settings, self.calibration, lambda: self._bag_time_s, low_latency=False
        )
        sources = self.assembler.get_input_topics()
        self.assembler.topics = TopicGraph(
            {source.topic: resolve_name(namespace, source.topic) for source in sources},
            {
                name: type_
                for name, type_ in bag.topic_types.items()
                if type_ in IMAGE_TYPES.values()
            },
            is_bag=True,
        )
        # Several cameras can share one `CameraInfo` topic.
        self._sources_by_topic = defaultdict[str, list[InputTopic]](list)
        for source in sources:
            topic = self.assembler.topics.resolve(source.topic)
            if bag.topic_types.get(topic) == source.type:
                self._sources_by_topic[topic].append(source)

        self.frame_count = max(map(bag.count_messages, self._get_topics("image")), default=0)
        if not self.frame_count:
            problems = {
                name: self.assembler.explain_missing_image(name) for name in settings.cameras
            }
            raise InputError(f"{bag.path}: has none of the cameras. {summarize_problems(problems)}")

    def read_frames(self) -> Iterator[SensorFrame]:
        """Yield every frame of the bag in time order. Call it once."""
        self._preload_calibration()
        for topic, time_ns, message in self._read_records():
            self._bag_time_s = time_ns / 1e9
            if self._sources_by_topic[topic][0].role == "image":
                self.assembler.poll()
                yield from self.assembler.take_all_frames()
            self._add_message(topic, message)
            yield from self.assembler.take_all_frames()
        self.assembler.poll(flush=True)
        yield from self.assembler.take_all_frames()

    def _preload_calibration(self) -> None:
        """Read the calibration ahead, since a recording often has images before it."""
        transforms = self.calibration.transforms
        for _, _, message in self._bag.read_messages(self._get_topics("static transform")):
            transforms.add_fallback(message)
        start_ns = None
        for _, receive_time_ns, message in self._bag.read_messages(self._get_topics("transform")):
            start_ns = start_ns or receive_time_ns
            if receive_time_ns - start_ns > _TF_LOOKAHEAD_NS:
                break
            transforms.add_fallback(message)
        for topic, _, message in self._read_first_records("info"):
            self._add_message(topic, message)

    def _read_records(self) -> Iterator[BagMessage]:
        """Read by receive time if that is plausible, and otherwise by header stamp."""
        if not self._has_artificial_receive_times():
            return self._bag.read_messages(self._sources_by_topic)
        return heapq.merge(*map(self._read_with_stamps, self._sources_by_topic), key=itemgetter(1))

    def _has_artificial_receive_times(self) -> bool:
        """Detect a converted bag: its cameras share a clock, but their latencies differ widely."""
        records = self._read_first_records("image")
        if not records:
            return False
        stamps_ns = [_read_message_stamp_ns(message) for _, _, message in records]
        delays_ns = [time_ns - _read_message_stamp_ns(message) for _, time_ns, message in records]
        shares_clock = np.ptp(stamps_ns) < MAX_CLOCK_OFFSET_NS
        return bool(shares_clock and np.ptp(delays_ns) > self._timeout_s * 1e9)

    def _read_with_stamps(self, topic: str) -> Iterator[BagMessage]:
        for _, _, message in self._bag.read_messages([topic]):
            yield topic, _read_message_stamp_ns(message), message

    def _read_first_records(self, role: TopicRole) -> list[BagMessage]:
        topics = self._get_topics(role)
        return [
            record for topic in topics for record in islice(self._bag.read_messages([topic]), 1)
        ]

    def _get_topics(self, role: TopicRole) -> list[str]:
        return [name for name, sources in self._sources_by_topic.items() if sources[0].role == role]

    def _add_message(self, topic: str, message: Message) -> None:
        for source in self._sources_by_topic[topic]:
            self.assembler.add_message(source, message)


def _find_odometry_topics(bag: Bag, settings: NodeSettings, namespace: str) -> list[str]:
    """Return the configured topic if the bag has it; if none is set, every odometry topic."""
    topics = sorted(name for name, type_ in bag.topic_types.items() if type_ == ODOMETRY_TYPE)
    expected = resolve_name(namespace, settings.get_odom_topic())
    if expected in topics:
        return [expected]
    if settings.odom_topic:
        fix = f"Set it to one of {', '.join(topics)}." if topics else "Record one, or unset it."
        raise InputError(
            f"{bag.path}: `odom_topic` is {expected}, but the bag has no nav_msgs/Odometry "
            f"messages on {'that' if topics else 'any'} topic. {fix}"
        )
    return topics


def _read_message_stamp_ns(message: Message) -> int:
    """Return the header stamp, or for a `TFMessage` the latest stamp of its transforms."""
    parts = getattr(message, "transforms", [message])
    return max((read_stamp_ns(part.header) for part in parts), default=0)
