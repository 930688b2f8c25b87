"""Validates a data set for `georeformer check`, collecting all errors in a single pass."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from georeformer_core.data.frame_lists import (
    FrameKey,
    detect_info_suffix,
    find_info_files,
    get_info_path,
    get_segment_directories,
    list_segment_directories,
    list_splits,
    parse_frame_key,
    read_frame_list,
    sort_keys,
)
from georeformer_core.data.openlane import Frame, Sensor, make_empty_split_error, read_frame
from georeformer_core.geometry.camera import MAX_IMAGE_SIDE_PX, Camera, Rig
from georeformer_core.utils.errors import InputError, error_context
from georeformer_core.utils.files import read_bytes
from georeformer_core.utils.images import decode_image, read_image_size
from georeformer_core.utils.parallel import map_frames

# Intrinsics of a rescaled image put the principal point off center by the same fraction of the
# image size along both axes. Both limits are such fractions.
_MAX_PRINCIPAL_POINT_OFFSET = 0.12
_EQUAL_OFFSET_TOLERANCE = 0.05
_MIN_ESTIMATED_IMAGE_SIDE_PX = 64
_PATH_PREFIX_OR_NUMBER = re.compile(r"^.*?: |-?[0-9][0-9.]*")


class ProblemCollector(list[str]):
    """A list of error messages."""

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Suppress an `InputError` raised in the block, and append its message."""
        try:
            yield
        except InputError as error:
            self.append(str(error))


@dataclass
class SplitReport:
    """The validation result of one split.

    Attributes:
        split: The name of the split.
        frames: The number of frames.
        segments: The number of segments.
        labeled_count: The number of frames with a valid annotation.
        problems: One message for each error.
        drawable_frames: The key and info file of each frame that has a valid camera, sorted by key.
    """

    split: str
    frame_count: int = 0
    segment_count: int = 0
    labeled_count: int = 0
    problems: ProblemCollector = field(default_factory=ProblemCollector)
    drawable_frames: list[tuple[FrameKey, Path]] = field(default_factory=list)


@dataclass(frozen=True)
class _FrameReport:
    problems: ProblemCollector
    # If False, a camera or the annotation may be missing only because it failed to parse.
    is_fully_parsed: bool = False
    camera_names: frozenset[str] = frozenset()
    is_labeled: bool = False
    has_valid_camera: bool = False


def check_split(
    root: Path, split: str, frame_list: Path | None = None, ground_z: float | None = None
) -> SplitReport:
    """Parse every info file and decode every image of a split, and report the errors.

    Args:
        root: The data set's root directory.
        split: The name of the split.
        frame_list: A frame list that defines the split instead of its directory.
        ground_z: Overrides the frames' road height in the ego frame, in meters.
    """
    problems = ProblemCollector()
    info_paths: dict[FrameKey, Path] = {}
    with problems.collect_errors():
        info_paths = _find_frames(root, split, frame_list, problems)
    results = map_frames(
        lambda key: _check_frame(root, key, info_paths[key], ground_z), list(info_paths), split
    )
    reports = dict(zip(info_paths, results, strict=True))

    all_camera_names = frozenset[str]().union(*(report.camera_names for report in reports.values()))
    labeled_count = sum(report.is_labeled for report in reports.values())
    for key, report in reports.items():
        problems.extend(report.problems)
        if not report.is_fully_parsed:
            continue
        if missing_names := sorted(all_camera_names - report.camera_names):
            problems.append(
                f"{info_paths[key]}: has no camera {', '.join(missing_names)}, which other frames "
                "have. Restore the camera, or exclude the frame with --frames."
            )
        if labeled_count and not report.is_labeled:
            problems.append(
                f"{info_paths[key]}: has no annotation, but other frames are labeled. "
                "Restore the annotation, or exclude the frame with --frames."
            )
    return SplitReport(
        split=split,
        frame_count=len(reports),
        segment_count=len({key.segment for key in reports}),
        labeled_count=labeled_count,
        problems=problems,
        drawable_frames=[
            (key, path) for key, path in info_paths.items() if reports[key].has_valid_camera
        ],
    )


def find_split_leaks(root: Path, frame_list: Path) -> list[str]:
    """Return an error message for each segment that `frame_list` assigns to several splits."""
    splits_by_segment = defaultdict(list)
    for split in list_splits(root, frame_list):
        with suppress(InputError):  # `check_split` reports an invalid list
            keys = read_frame_list(root, split, frame_list)
            for stored_split, segment in sorted({(key.split, key.segment) for key in keys}):
                splits_by_segment[f"{stored_split}/{segment}"].append(split)
    return [
        f"{frame_list}: segment {segment} is in {' and '.join(splits)}. This data leakage "
        "inflates scores, so list the segment in only one split."
        for segment, splits in splits_by_segment.items()
        if len(splits) > 1
    ]


def group_problems(problems: Iterable[str]) -> list[list[str]]:
    """Group the messages that differ only in their leading path and their numbers."""
    groups = defaultdict(list)
    for problem in problems:
        groups[_PATH_PREFIX_OR_NUMBER.sub("", problem)].append(problem)
    return list(groups.values())


def find_valid_cameras(frame: Frame, problems: ProblemCollector) -> Rig | None:
    """Return a rig of the cameras that have a plausible calibration and a decodable image.

    Args:
        frame: The frame to check.
        problems: Receives the errors of the other cameras and of the rig.

    Returns:
        None if no camera is valid, or if the valid cameras do not form a valid rig.
    """
    valid_cameras: list[Camera] = []
    for name, sensor in frame.sensors.items():
        size_px = None
        with problems.collect_errors():
            image = read_bytes(sensor.image_path)
            with error_context(sensor.image_path):
                decode_image(image, reduction=8)
                size_px = read_image_size(image)
        with problems.collect_errors(), error_context(frame.path):
            camera = sensor.to_camera(name, size_px or _estimate_image_size(sensor))
            Rig((camera,), frame.ground_z)  # validates the extrinsics against the road height
            if size_px is not None:
                valid_cameras.append(camera)
    if valid_cameras:
        with problems.collect_errors(), error_context(frame.path):
            return Rig(tuple(valid_cameras), frame.ground_z)
    return None


def _find_frames(
    root: Path, split: str, frame_list: Path | None, problems: ProblemCollector
) -> dict[FrameKey, Path]:
    """Return the info file of each frame, sorted by key. Non-fatal errors go to `problems`."""
    if frame_list is not None:
        keys = read_frame_list(root, split, frame_list)
        suffix = detect_info_suffix(get_segment_directories(root, keys))
    else:
        keys = []
        directories = list_segment_directories(root, split)
        suffix = detect_info_suffix(directories)
        for directory in directories:
            paths = list(find_info_files(directory, suffix))
            if not paths:
                problems.append(f"{directory}: has no info/*{suffix} files. Download them.")
            for path in paths:
                with problems.collect_errors():
                    keys.append(parse_frame_key(path, suffix))
    if not keys:
        raise make_empty_split_error(root / split)
    return {key: get_info_path(root, key, suffix) for key in sort_keys(keys)}


def _check_frame(root: Path, key: FrameKey, path: Path, ground_z: float | None) -> _FrameReport:
    problems = ProblemCollector()
    with problems.collect_errors():
        frame = read_frame(root, key, path, ground_z, problems.collect_errors)
        is_fully_parsed = not problems
        rig = find_valid_cameras(frame, problems)
        for camera in rig.cameras if rig else ():
            with problems.collect_errors(), error_context(path):
                _check_intrinsics_scale(camera)
        if frame.labels and not np.isin(frame.labels.topology, (0, 1)).all():
            problems.append(f"{path}: topology_lsls must contain only 0 and 1. Correct the file.")
        return _FrameReport(
            problems=problems,
            is_fully_parsed=is_fully_parsed,
            camera_names=frozenset(frame.sensors),
            is_labeled=frame.labels is not None or frame.centerlines is not None,
            has_valid_camera=rig is not None,
        )
    return _FrameReport(problems)


def _check_intrinsics_scale(camera: Camera) -> None:
    """Raise `InputError` if K appears to belong to a rescaled version of the image.

    `Camera` itself accepts such intrinsics, because a cropped image can legitimately have them.
    """
    relative_cx, relative_cy = camera.intrinsics[:2, 2] / camera.size_px
    if (
        abs(relative_cx - relative_cy) < _EQUAL_OFFSET_TOLERANCE
        and abs(relative_cx - 0.5) > _MAX_PRINCIPAL_POINT_OFFSET
    ):
        raise InputError(
            f"camera {camera.name}: the principal point of K matches an image "
            f"{2 * relative_cx:.2f} times the actual size of {camera.width_px} x "
            f"{camera.height_px} pixels. Scale K with the image."
        )


def _estimate_image_size(sensor: Sensor) -> tuple[int, int]:
    """Return twice the principal point, to validate a calibration whose image is unreadable."""
    principal_point = sensor.intrinsics[:2, 2] if sensor.intrinsics.shape == (3, 3) else np.ones(2)
    size_px = np.clip(2 * principal_point, _MIN_ESTIMATED_IMAGE_SIDE_PX, MAX_IMAGE_SIDE_PX)
    width_px, height_px = size_px.astype(int).tolist()
    return width_px, height_px
