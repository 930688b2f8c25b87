"""The first pass over a bag, which selects frames by distance driven and decodes no images."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from georeformer_core.geometry.camera import Rig
from georeformer_core.geometry.pose import Pose
from georeformer_core.ros_io.bag_reader import Bag
from georeformer_core.runtime.bag_frames import BagFrameReader
from georeformer_core.utils.parallel import show_progress

_MAX_HEADING_STEP_RAD = math.radians(10)


class PoseSource(NamedTuple):
    """The odometry topic in use, and the frame of its first message."""

    topic: str
    frame_id: str


class SelectedFrame(NamedTuple):
    """A frame to convert, without its images."""

    frame_index: int  # in `BagFrameReader.read_frames`
    segment_index: int  # increases where time goes backwards
    stamp_ns: int
    pose: Pose | None
    rig: Rig


@dataclass
class SkippedFrames:
    """The number of skipped frames for each reason, and the first one's details."""

    counts: Counter[str] = field(default_factory=Counter)
    details: dict[str, str] = field(default_factory=dict)

    def add_frame(self, reason: str, details: str = "") -> None:
        self.counts[reason] += 1
        if details:
            self.details.setdefault(reason, details)

    def format_lines(self) -> list[str]:
        return [
            f"Skipped {count} frames {reason}."
            + (f" First occurrence: {self.details[reason]}" if reason in self.details else "")
            for reason, count in self.counts.items()
        ]


def find_pose_source(bag: Bag, reader: BagFrameReader) -> PoseSource | None:
    """Return the odometry topic that `reader` uses, or None if the bag has none."""
    assembler = reader.assembler
    for source in assembler.get_input_topics():
        topic = assembler.topics.resolve(source.topic)
        if source.role == "odometry" and bag.topic_types.get(topic) == source.type:
            for _, _, message in bag.read_messages([topic]):
                return PoseSource(topic, message.header.frame_id)
    return None


def select_frames(
    reader: BagFrameReader, spacing_m: float, skipped: SkippedFrames
) -> list[SelectedFrame]:
    """Return the frames that have every camera and are `spacing_m` or 10 degrees apart.

    Frames without a pose are returned only if no frame has one, and then all of them are.

    Args:
        reader: A reader that has not been iterated yet.
        spacing_m: The minimum distance driven between selected frames.
        skipped: Receives the frames that are not selected.
    """
    frames: list[SelectedFrame] = []
    frames_without_pose: list[SelectedFrame] = []
    segment_index, last_stamp_ns, rig = 0, -1, None
    sensor_frames = show_progress(reader.read_frames(), "reading poses", reader.frame_count)
    for frame_index, sensor_frame in enumerate(sensor_frames):
        if sensor_frame.problems:
            skipped.add_frame("with a missing camera", next(iter(sensor_frame.problems.values())))
            continue
        stamp_ns = sensor_frame.images.stamps_ns[next(iter(sensor_frame.cameras))]
        if stamp_ns <= last_stamp_ns:
            segment_index += 1
        last_stamp_ns, cameras = stamp_ns, tuple(sensor_frame.cameras.values())
        if rig is None or (rig.cameras, rig.ground_z) != (cameras, sensor_frame.ground_z):
            rig = Rig(cameras, sensor_frame.ground_z)
        frame = SelectedFrame(frame_index, segment_index, stamp_ns, sensor_frame.pose, rig)
        if frame.pose is None:
            frames_without_pose.append(frame)
        elif frames and _is_redundant(frames[-1], frame, spacing_m):
            skipped.add_frame(f"within {spacing_m:g} m of the previous one")
        else:
            frames.append(frame)
    if not frames:
        return frames_without_pose
    for frame in frames_without_pose:
        details = f"no valid odometry message is near {frame.stamp_ns / 1e9:.2f} s."
        skipped.add_frame("without a pose", details)
    return frames


def _is_redundant(previous: SelectedFrame, frame: SelectedFrame, spacing_m: float) -> bool:
    assert previous.pose is not None and frame.pose is not None
    return (
        previous.segment_index == frame.segment_index
        and math.dist(previous.pose.translation[:2], frame.pose.translation[:2]) < spacing_m
        and abs(math.remainder(frame.pose.yaw - previous.pose.yaw, math.tau))
        < _MAX_HEADING_STEP_RAD
    )
