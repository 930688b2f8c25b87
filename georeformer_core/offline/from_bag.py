"""`georeformer from-bag`: converts a bag to a data set in OpenLane-V2's layout, with map labels.

The bag is read twice. The first pass reads only poses and calibration, so that every check runs
before an image is decoded. The second pass streams the selected images to worker processes.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from georeformer_core.data.frame_lists import INFO_SUFFIX, FrameKey
from georeformer_core.data.openlane import DataSet
from georeformer_core.data.openlane_writer import check_directory_name, write_frame
from georeformer_core.geometry.camera import Rig
from georeformer_core.hdmap.labeling import label_frame
from georeformer_core.hdmap.lane_matching import LaneMatcher
from georeformer_core.hdmap.lanelet2 import read_lanelet2_map
from georeformer_core.hdmap.map_files import read_map
from georeformer_core.hdmap.pose_alignment import DEFAULT_MAX_OFFSET_M, AlignedDrive, align_drive
from georeformer_core.hdmap.projection import parse_origin
from georeformer_core.hdmap.segment_map import write_segment_map
from georeformer_core.hdmap.vector_map import VectorMap
from georeformer_core.offline.frame_selection import (
    PoseSource,
    SelectedFrame,
    SkippedFrames,
    find_pose_source,
    select_frames,
)
from georeformer_core.offline.pinhole_images import to_pinhole_camera, to_pinhole_jpeg
from georeformer_core.ros_io.bag_reader import open_bag
from georeformer_core.ros_io.image_messages import read_image
from georeformer_core.runtime.bag_frames import BagFrameReader
from georeformer_core.runtime.settings import NodeSettings
from georeformer_core.utils.errors import InputError, error_context
from georeformer_core.utils.files import atomic_directory, check_output_absent
from georeformer_core.utils.images import Image
from georeformer_core.utils.parallel import map_stream, show_progress
from georeformer_core.utils.traffic_side import TrafficSide

_SOURCE = "rosbag2"
_MIN_CAMERA_HEIGHT_M = 0.5
_UNREADABLE_REASON = "with an unusable image"


@dataclass(frozen=True)
class ConversionOptions:
    """The options of `convert_bag` that are not node parameters.

    Attributes:
        namespace: The namespace in which topic names are resolved.
        segment: The name of the new segment, or None for the bag's name.
        spacing_m: The minimum distance driven between selected frames.
        max_offset_m: The largest accepted constant offset of the poses from the centerlines.
        height_from_map: Whether to replace each pose's height with the road's.
    """

    namespace: str = ""
    segment: str | None = None
    spacing_m: float = 2.0
    max_offset_m: float = DEFAULT_MAX_OFFSET_M
    height_from_map: bool = False


class BagReport(NamedTuple):
    """The result of `convert_bag`."""

    split_directory: Path
    frame_counts: Mapping[str, int]  # by segment name
    is_labeled: bool
    traffic_side: TrafficSide | None
    ground_z: float
    skipped: SkippedFrames
    warnings: Sequence[str]

    def print_summary(self) -> None:
        for warning in self.warnings:
            print(f"warning: {warning}", file=sys.stderr)
        for line in self.skipped.format_lines():
            print(line)
        print(f"Traffic side {self.traffic_side or 'unknown'}, ground_z {self.ground_z:.2f} m")
        kind = "labeled" if self.is_labeled else "unlabeled"
        for segment, frame_count in self.frame_counts.items():
            print(f"Wrote {frame_count} {kind} frames to {self.split_directory / segment}")


def read_label_map(map_path: Path | None, origin: str | None) -> VectorMap | None:
    """Read the map that the options `--map` and `--origin` describe, or return None without one."""
    if origin is None:
        return None if map_path is None else read_map(map_path)
    if map_path is None or map_path.suffix.lower() != ".osm":
        raise InputError(
            "--origin applies to a Lanelet2 map. Give --map MAP.osm, or omit --origin."
        )
    return read_lanelet2_map(map_path, parse_origin(origin))


def convert_bag(
    bag_path: Path,
    vector_map: VectorMap | None,
    settings: NodeSettings,
    output_directory: Path,
    split: str,
    options: ConversionOptions,
) -> BagReport:
    """Add a bag to `output_directory/split` as one segment, or more if its time goes backwards.

    Args:
        bag_path: A rosbag2 directory, or its `.mcap` or `.db3` file.
        vector_map: The map in whose frame the bag's poses are, or None to write no labels.
        settings: The node's parameters, which name the cameras, the topics and the frames.
        output_directory: The data set to create or to add to. Nothing is written on an error.
        split: The name of the split.
        options: The frame selection and the limits of the checks.

    Raises:
        InputError: If the segment exists, the poses disagree with the map, or no frame is usable.
    """
    segment = options.segment or _derive_segment_name(bag_path)
    check_directory_name(split, "split")
    check_directory_name(segment, "segment")
    _check_segment_absent(output_directory / split / segment)
    _check_split_labeling(output_directory, split, is_labeled=vector_map is not None)
    matcher = None if vector_map is None else LaneMatcher(vector_map)
    traffic_side, warnings = _select_traffic_side(settings.traffic_side, matcher)

    skipped = SkippedFrames()
    with (
        atomic_directory(output_directory, exclusive_depth=2) as staging_directory,
        open_bag(bag_path) as bag,
    ):
        reader = BagFrameReader(bag, settings, options.namespace, pose_required=matcher is not None)
        if reader.odometry_warning:
            warnings.append(reader.odometry_warning)
        source = find_pose_source(bag, reader)
        with error_context(bag_path):
            frames = select_frames(reader, options.spacing_m, skipped)
            _check_frames_remain(len(frames), skipped)
            warnings += _check_rigs(frames)
            if matcher is not None:
                drive = _align_frames(frames, source, matcher, options)
                frames = _keep_mapped_frames(frames, drive, skipped)
                warnings += drive.warnings
                _check_frames_remain(len(frames), skipped)
            elif frames[0].pose is None:
                warnings.append("No frame has a pose, so frames are not selected by distance.")
        segment_names = _assign_segment_names(frames, segment)
        for name in segment_names.values():
            _check_segment_absent(output_directory / split / name)

        writer = _FrameWriter(
            staging_directory, split, segment_names, bag_path, vector_map, traffic_side
        )
        reader = BagFrameReader(bag, settings, options.namespace, pose_required=False)
        frame_counts = writer.write_frames(reader, frames, skipped)
        with error_context(bag_path):
            _check_frames_remain(frame_counts.total(), skipped)
        for topic, count in Counter(topic for topic, _ in bag.corrupt_messages).items():
            warnings.append(f"{count} messages on {topic} are damaged and were skipped.")
    return BagReport(
        split_directory=output_directory / split,
        frame_counts=frame_counts,
        is_labeled=vector_map is not None,
        traffic_side=traffic_side,
        ground_z=frames[0].rig.ground_z,
        skipped=skipped,
        warnings=warnings,
    )


def _derive_segment_name(bag_path: Path) -> str:
    path = bag_path.resolve()
    return re.sub(r"^\W|[^\w.-]", "_", path.stem if path.is_file() else path.name)


def _assign_segment_names(frames: Sequence[SelectedFrame], base_name: str) -> dict[int, str]:
    """Return the name for each segment index: `base_name`, then `base_name-2` and so on."""
    indices = sorted({frame.segment_index for frame in frames})
    return {
        index: base_name if number == 1 else f"{base_name}-{number}"
        for number, index in enumerate(indices, start=1)
    }


def _check_segment_absent(directory: Path) -> None:
    try:
        check_output_absent(directory)
    except InputError as error:
        raise InputError(
            f"{directory}: the segment already exists. Remove it, or give another --segment."
        ) from error


def _check_split_labeling(root: Path, split: str, is_labeled: bool) -> None:
    """Training and scoring reject a split that mixes labeled and unlabeled frames."""
    if not any((root / split).glob(f"*/info/*{INFO_SUFFIX}")):
        return
    if (next(iter(DataSet(root, split))).labels is not None) != is_labeled:
        existing, fix = ("unlabeled", "Omit --map") if is_labeled else ("labeled", "Give --map")
        raise InputError(f"{root / split}: has {existing} frames. {fix}, or use another --split.")


def _select_traffic_side(
    configured: TrafficSide | None, matcher: LaneMatcher | None
) -> tuple[TrafficSide | None, list[str]]:
    inferred = None if matcher is None else matcher.infer_traffic_side()
    if configured and inferred and configured != inferred:
        # The legs of a narrow one-way loop look like a two-way road, so the option takes priority.
        return configured, [
            f"traffic_side is {configured}, but the map's two-way roads have {inferred}-hand "
            f"traffic. Unless they are one-way loops, set it to {inferred}."
        ]
    if traffic_side := configured or inferred:
        return traffic_side, []
    cause = "There is no map" if matcher is None else "The map's roads do not show the side"
    return None, [
        f"{cause}, so no traffic side is recorded. For training, right-hand traffic is assumed. "
        "Give --traffic-side to set it."
    ]


def _check_frames_remain(frame_count: int, skipped: SkippedFrames) -> None:
    if not frame_count:
        causes = " ".join(skipped.format_lines()) or "Its images form no synchronized frame."
        raise InputError(f"has no usable frame. {causes}")


def _check_rigs(frames: Sequence[SelectedFrame]) -> list[str]:
    rig = frames[0].rig
    _to_pinhole_rig(rig, None)  # raises if a data set cannot describe these cameras
    height_m = max(camera.ego_from_camera.translation[2] for camera in rig.cameras) - rig.ground_z
    if height_m >= _MIN_CAMERA_HEIGHT_M:
        return []
    return [
        f"With ground_z = {rig.ground_z:.2f} m, the highest camera is only {height_m:.2f} m above "
        "the road. If the base frame is not on the road, give --ground-z."
    ]


def _to_pinhole_rig(rig: Rig, traffic_side: TrafficSide | None) -> Rig:
    cameras = tuple(map(to_pinhole_camera, rig.cameras))
    return replace(rig, cameras=cameras, traffic_side=traffic_side)


def _align_frames(
    frames: Sequence[SelectedFrame],
    source: PoseSource | None,
    matcher: LaneMatcher,
    options: ConversionOptions,
) -> AlignedDrive:
    poses = [frame.pose for frame in frames if frame.pose is not None]
    if source is None or not poses:
        raise InputError(
            f"none of its {len(frames)} frames has a pose, which labels need. Set `odom_topic` to "
            "a nav_msgs/Odometry topic with the pose in the map's frame and on the cameras' "
            "clock, or omit --map."
        )
    with error_context(f"odom_topic {source.topic} (frame_id {source.frame_id!r})"):
        return align_drive(
            matcher,
            poses,
            float(np.median([frame.rig.ground_z for frame in frames])),
            height_from_map=options.height_from_map,
            max_offset_m=options.max_offset_m,
        )


def _keep_mapped_frames(
    frames: Sequence[SelectedFrame], drive: AlignedDrive, skipped: SkippedFrames
) -> list[SelectedFrame]:
    mapped_frames = []
    for frame, pose, on_map in zip(frames, drive.poses, drive.on_map, strict=True):
        if on_map:
            mapped_frames.append(frame._replace(pose=pose))
        else:
            position = ", ".join(f"{value:.1f}" for value in pose.translation)
            details = f"({position}) at {frame.stamp_ns / 1e9:.2f} s."
            skipped.add_frame("off the mapped lanes", details)
    return mapped_frames


@dataclass(frozen=True)
class _FrameWriter:
    """The second pass, which converts and labels the selected frames in worker processes."""

    root: Path
    split: str
    segment_names: Mapping[int, str]  # by segment index
    bag_path: Path
    vector_map: VectorMap | None
    traffic_side: TrafficSide | None

    def write_frames(
        self, reader: BagFrameReader, frames: Sequence[SelectedFrame], skipped: SkippedFrames
    ) -> Counter[str]:
        """Write `frames` and their segments' maps, and return each segment's frame count."""
        frames_by_index = {frame.frame_index: frame for frame in frames}

        def read_images() -> Iterator[tuple[int, dict[str, Image]]]:
            for frame_index, sensor_frame in enumerate(reader.read_frames()):
                if frame_index not in frames_by_index:
                    continue
                images = {}
                try:
                    for name in sensor_frame.cameras:
                        with error_context(f"camera {name}"):
                            images[name] = read_image(sensor_frame.images.images[name])
                except InputError as error:
                    skipped.add_frame(_UNREADABLE_REASON, str(error))
                else:
                    yield frame_index, images

        def write_item(item: tuple[int, dict[str, Image]]) -> str | InputError:
            frame_index, images = item
            return self._write_frame(frames_by_index[frame_index], images)

        frame_counts = Counter[str]()
        results = map_stream(write_item, read_images(), len(frames))
        with _disable_opencv_threads(), closing(results):
            for result in show_progress(results, "writing frames", len(frames)):
                if isinstance(result, InputError):
                    skipped.add_frame(_UNREADABLE_REASON, str(result))
                else:
                    frame_counts[result] += 1
        for index, name in self.segment_names.items():
            if self.vector_map is not None and frame_counts[name]:
                poses = [frame.pose for frame in frames if frame.segment_index == index]
                positions = np.array([pose.translation[:2] for pose in poses if pose is not None])
                write_segment_map(self.vector_map, positions, self.root / self.split / name)
        return frame_counts

    def _write_frame(self, frame: SelectedFrame, images: Mapping[str, Image]) -> str | InputError:
        """Return the frame's segment name, or the error for which the frame is skipped."""
        jpegs = {}
        try:
            for camera in frame.rig.cameras:
                with error_context(f"camera {camera.name}"):
                    jpegs[camera.name] = to_pinhole_jpeg(images[camera.name], camera)
        except InputError as error:
            return error
        labels = None
        if self.vector_map is not None and frame.pose is not None:
            labels = label_frame(self.vector_map, frame.pose, frame.rig.ground_z)
        key = FrameKey(self.split, self.segment_names[frame.segment_index], str(frame.stamp_ns))
        meta_data = {"source": _SOURCE, "source_id": self.bag_path.resolve().name}
        rig = _to_pinhole_rig(frame.rig, self.traffic_side)
        write_frame(self.root, key, meta_data, jpegs, rig, frame.pose, labels)
        return key.segment


@contextmanager
def _disable_opencv_threads() -> Iterator[None]:
    """OpenCV's thread pool does not survive a fork, and the processes already use every core."""
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(thread_count)
