"""`georeformer check`: lists the problems of a data set, and visualizes its calibration."""

from collections.abc import Sequence
from pathlib import Path

from georeformer_core.data.frame_lists import FrameKey, list_splits
from georeformer_core.data.openlane import read_frame
from georeformer_core.data.validation import (
    ProblemCollector,
    check_split,
    find_split_leaks,
    find_valid_cameras,
    group_problems,
)
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.files import atomic_file, to_file_name
from georeformer_core.visualization.calibration import draw_calibration
from georeformer_core.visualization.strokes import build_centerline_strokes, build_strokes

_MAX_LISTED_PER_KIND = 5


def check_dataset(
    root: Path,
    split: str | None,
    *,
    frame_list_path: Path | None,
    ground_z: float | None,
    image_directory: Path,
    images_per_split: int,
    list_all: bool,
) -> int:
    """Print each split's statistics and problems, and write calibration images.

    Args:
        root: The data set's root directory.
        split: The split to check, or None for all of them.
        frame_list_path: A data_dict JSON file that lists each split's frames, or None.
        ground_z: The road's height in the ego frame in meters, or None for the data set's.
        image_directory: The directory for the calibration images.
        images_per_split: The number of evenly spaced frames to visualize in each split.
        list_all: Whether to print every problem, instead of the first five of each kind.

    Returns:
        The number of problems.

    Raises:
        InputError: If `root` has no split.
    """
    splits = [split] if split else list_splits(root, frame_list_path)
    if not splits:
        raise InputError(
            f"{root}: has no <split>/<segment>/info directories. Set --data to the data set's "
            "root directory."
        )

    leaks = find_split_leaks(root, frame_list_path) if frame_list_path else []
    _print_problems(leaks, list_all)
    problem_count, image_count = len(leaks), 0
    for split_name in splits:
        report = check_split(root, split_name, frame_list_path, ground_z)
        print(
            f"{split_name}: frames {report.frame_count}, labeled {report.labeled_count}, "
            f"segments {report.segment_count}, problems {len(report.problems)}"
        )
        _print_problems(report.problems, list_all)
        problem_count += len(report.problems)
        frames = _select_evenly(report.drawable_frames, images_per_split)
        image_count += _write_calibration_images(root, frames, ground_z, image_directory)
    if image_count:
        print(
            f"Wrote {image_count} calibration images to {image_directory}. If the calibration is "
            "correct, road markings are continuous across the seams between cameras."
        )
    return problem_count


def _print_problems(problems: Sequence[str], list_all: bool) -> None:
    for group in group_problems(problems):
        listed = group if list_all else group[:_MAX_LISTED_PER_KIND]
        for problem in listed:
            print(f"  {problem}")
        if omitted_count := len(group) - len(listed):
            print(f"    and {omitted_count} more of this kind, which --all lists")


def _select_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    count = min(max_count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _write_calibration_images(
    root: Path,
    frames: Sequence[tuple[FrameKey, Path]],
    ground_z: float | None,
    image_directory: Path,
) -> int:
    """Visualize each of `frames` (key, info file) that has a valid camera, and return the count."""
    image_count, written_segments = 0, set[str]()
    for key, info_path in frames:
        ignored_problems = ProblemCollector()  # `check_split` has reported them
        frame = read_frame(root, key, info_path, ground_z, ignored_problems.collect_errors)
        rig = find_valid_cameras(frame, ignored_problems)
        if rig is None:
            continue
        if frame.labels:
            strokes = build_strokes(frame.labels)
        else:
            strokes = build_centerline_strokes(frame.centerlines or ())
        image = draw_calibration(*frame.read_cameras(rig.names), strokes, str(key))

        suffix = f"_{key.timestamp}" if key.segment in written_segments else ""
        file_name = to_file_name(f"{key.split}_{key.segment}{suffix}.png")
        with atomic_file(image_directory / file_name) as path:
            image.save(path, compress_level=1)
        written_segments.add(key.segment)
        image_count += 1
    return image_count
