"""Enumerates the frames of an OpenLane-V2 data set, from its directories or from a frame list.

A frame list (`--frames`) has the format of OpenLane-V2's `data_dict_*.json` files:

    {"<split>": {"<segment>": ["<timestamp>.json", ...]}}

`georeformer_core.data.openlane` describes the directory layout.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from pydantic import ConfigDict, TypeAdapter

from georeformer_core.utils.errors import InputError
from georeformer_core.utils.files import read_text
from georeformer_core.utils.schema import translate_validation_errors

INFO_SUFFIX = "-ls.json"  # info files of the lane-segment task
CENTERLINE_INFO_SUFFIX = ".json"  # info files of the centerline task, a separate download
COUNTER_PERIOD_NS = 500_000_000  # assumed between counter timestamps: OpenLane-V2's 2 Hz

_MIN_FRAME_PERIOD_NS = 1_000_000
_IGNORED_DIRECTORY_PREFIXES = ".", "__MACOSX"
_MAX_NAMES_IN_ERROR = 8
_FRAME_LIST_SCHEMA = TypeAdapter(
    dict[str, dict[str, list[str]]], config=ConfigDict(coerce_numbers_to_str=True)
)


class FrameKey(NamedTuple):
    """Identifies a frame. A segment is one continuous drive, not a lane segment."""

    split: str
    segment: str
    timestamp: str  # decimal digits: nanoseconds, or a frame counter in some data sets

    def __str__(self) -> str:
        return "/".join(self)


def get_info_path(root: Path, key: FrameKey, suffix: str = INFO_SUFFIX) -> Path:
    """Return the path of a frame's info file."""
    return root / key.split / key.segment / "info" / f"{key.timestamp}{suffix}"


def list_splits(root: Path, frame_list: Path | None = None) -> list[str]:
    """Return the names of the splits in `frame_list` if it is given, otherwise in `root`."""
    if frame_list is not None:
        return list(_parse_frame_list(frame_list))
    return [path.name for path in _list_subdirectories(root) if any(path.glob("*/info"))]


def list_segment_directories(root: Path, split: str, segment: str | None = None) -> list[Path]:
    """Return the directories of all segments in `split`, or only that of `segment`.

    Raises:
        InputError: The root, the split or the segment does not exist.
    """
    split_directory = _find_subdirectory(root, split, "split")
    if segment is None:
        return _list_subdirectories(split_directory)
    return [_find_subdirectory(split_directory, segment, "segment")]


def get_segment_directories(root: Path, keys: Iterable[FrameKey]) -> set[Path]:
    """Return the directories of the segments that contain `keys`."""
    return {root / key.split / key.segment for key in keys}


def detect_info_suffix(segment_directories: Iterable[Path]) -> str:
    """Return `INFO_SUFFIX` if any segment has such a file, otherwise `CENTERLINE_INFO_SUFFIX`."""
    has_lane_segments = any(any(find_info_files(path, INFO_SUFFIX)) for path in segment_directories)
    return INFO_SUFFIX if has_lane_segments else CENTERLINE_INFO_SUFFIX


def find_info_files(segment_directory: Path, suffix: str) -> Iterator[Path]:
    """Yield a segment's info files in arbitrary order, skipping macOS's `._*` metadata files."""
    return segment_directory.glob(f"info/[!.]*{suffix}")


def parse_frame_key(info_path: Path, suffix: str) -> FrameKey:
    """Return the key that the path of an info file encodes.

    Raises:
        InputError: The file name without `suffix` is not an integer.
    """
    timestamp = info_path.name.removesuffix(suffix)
    if not timestamp.isdecimal():
        raise InputError(
            f"{info_path}: the file name must be <timestamp>{suffix}, with an integer timestamp. "
            "Rename or remove the file."
        )
    return FrameKey(info_path.parents[2].name, info_path.parents[1].name, timestamp)


def sort_keys(keys: Iterable[FrameKey]) -> list[FrameKey]:
    """Sort by split, segment and numeric timestamp."""
    return sorted(keys, key=lambda key: (key.split, key.segment, int(key.timestamp)))


def has_counter_timestamps(segment_keys: Sequence[FrameKey]) -> bool:
    """Return whether one segment's sorted timestamps are too close together to be nanoseconds."""
    timestamps = [int(key.timestamp) for key in segment_keys]
    return any(later - earlier < _MIN_FRAME_PERIOD_NS for earlier, later in pairwise(timestamps))


def get_stamps_ns(segment_keys: Sequence[FrameKey]) -> list[int]:
    """Return the time of each frame of one segment. Counters are `COUNTER_PERIOD_NS` apart."""
    if has_counter_timestamps(segment_keys):
        return [(index + 1) * COUNTER_PERIOD_NS for index in range(len(segment_keys))]
    return [int(key.timestamp) for key in segment_keys]


def read_frame_list(root: Path, split: str, frame_list: Path) -> list[FrameKey]:
    """Return the sorted keys of the frames that `frame_list` assigns to `split`.

    The list may assign a segment to another split than the directory that stores it. The keys
    then have that directory's name as their `split`.

    Raises:
        InputError: The list is malformed or has no `split`, or a listed segment is missing from
            `root` or is ambiguous.
    """
    splits = _parse_frame_list(frame_list)
    if split not in splits:
        raise InputError(
            f"{frame_list}: has no split {split!r}. Splits found: {', '.join(splits) or 'none'}."
        )
    split_directories = _list_subdirectories(root)
    keys = set()
    for segment, file_names in splits[split].items():
        stored_splits = [path.name for path in split_directories if (path / segment).is_dir()]
        if Path(segment).name != segment or not stored_splits:
            raise InputError(
                f"{frame_list}: segment {segment} is not in any split of {root}. "
                "Download it, or remove it from the list."
            )
        if split not in stored_splits and len(stored_splits) > 1:
            raise InputError(
                f"{frame_list}: segment {segment} is ambiguous, because it exists in the splits "
                f"{' and '.join(stored_splits)}. Rename one of these segment directories."
            )
        stored_split = split if split in stored_splits else stored_splits[0]
        for file_name in file_names:
            timestamp = file_name.removesuffix(".json").removesuffix("-ls")
            if not timestamp.isdecimal():
                raise InputError(
                    f"{frame_list}: {file_name!r} is not a frame name. Expected <timestamp>.json."
                )
            keys.add(FrameKey(stored_split, segment, timestamp))
    return sort_keys(keys)


def _parse_frame_list(path: Path) -> dict[str, dict[str, list[str]]]:
    hint = 'Expected the format {"val": {"10000": ["315969904399927214.json"]}}.'
    with translate_validation_errors(path, hint):
        return _FRAME_LIST_SCHEMA.validate_json(read_text(path))


def _list_subdirectories(parent: Path) -> list[Path]:
    if not parent.is_dir():
        raise InputError(
            f"{parent}: is not a directory. Give the data set's root directory, which contains "
            "the splits (train, val or test)."
        )
    return sorted(
        path
        for path in parent.iterdir()
        if path.is_dir() and not path.name.startswith(_IGNORED_DIRECTORY_PREFIXES)
    )


def _find_subdirectory(parent: Path, name: str, kind: str) -> Path:
    """Return the subdirectory `name`. `kind` is "split" or "segment", for the error message."""
    existing_names = [path.name for path in _list_subdirectories(parent)]
    if Path(name).name not in existing_names:
        listing = ", ".join(existing_names[:_MAX_NAMES_IN_ERROR]) or "none"
        if len(existing_names) > _MAX_NAMES_IN_ERROR:
            listing += ", ..."
        raise InputError(f"{parent}: has no {kind} {name!r}. Directories found: {listing}.")
    return parent / Path(name).name
