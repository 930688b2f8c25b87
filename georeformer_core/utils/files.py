"""File reading with `InputError`s, atomic writing, and the package's own directories."""

import fcntl
import glob
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from georeformer_core.utils.errors import InputError

STAGING_PREFIX = ".partial-"  # of temporary directories; the next write removes abandoned ones


@contextmanager
def open_binary(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for reading, and convert an `OSError` in the block to an `InputError`."""
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error


def read_bytes(path: Path) -> bytes:
    """Return the content of `path`, or raise an `InputError`."""
    with open_binary(path) as file:
        return file.read()


def read_text(path: Path) -> str:
    """Return the UTF-8 text of `path` without any byte order mark, or raise an `InputError`."""
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from error


def write_text(path: Path, text: str) -> None:
    """Replace `path` atomically with `text` in UTF-8."""
    with atomic_file(path) as staged_path:
        staged_path.write_text(text, "utf-8")


def get_cache_directory() -> Path:
    """Return the per-user directory for converted models and compiled kernels."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "georeformer"


def get_resource_directory(name: str) -> Path:
    """Return the repository's top-level directory `name`, or its copy in an installed package."""
    package_directory = Path(__file__).parents[1]
    installed = package_directory / "_shipped" / name
    return installed if installed.is_dir() else package_directory.parent / name


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. It replaces `path` if the block succeeds."""
    check_output_writable(path)
    with _staging_path(path) as staged_path:
        yield staged_path
        _move_tree(staged_path, path)


@contextmanager
def atomic_directory(path: Path, exclusive_depth: int | None = None) -> Iterator[Path]:
    """Yield a temporary path at which the caller creates a directory.

    If the block succeeds, the directory's files are moved into `path`. Other files there are kept.

    Args:
        path: The output directory.
        exclusive_depth: If set, the new directories this many levels below `path` are never merged
            with existing ones, such as those of a concurrent run. 0 stands for `path` itself.

    Raises:
        InputError: `path` is a file or is not writable, or an exclusive directory exists.
    """
    if path.exists() and not path.is_dir():
        raise InputError(f"{path}: is a file, expected an output directory. Choose another path.")
    with _staging_path(path) as staged_path:
        yield staged_path
        if not path.exists():
            path.resolve().parent.mkdir(parents=True, exist_ok=True)
            staged_path.rename(path.resolve())  # fails if a concurrent run has just filled `path`
            return
        with _lock_directory(path):
            if exclusive_depth is not None:
                for directory in _list_directories(staged_path, exclusive_depth):
                    check_output_absent(path / directory)
            _move_tree(staged_path, path)


def check_output_writable(path: Path) -> None:
    """Raise an `InputError` if the file `path` cannot be created. Call it before long work."""
    if path.is_dir():
        raise InputError(f"{path}: is a directory, expected an output file. Choose another path.")
    with _staging_path(path):
        pass


def check_output_absent(path: Path) -> None:
    """Raise an `InputError` if `path` exists and is not an empty directory."""
    is_empty = path.is_dir() and all(e.name.startswith(STAGING_PREFIX) for e in path.iterdir())
    if path.exists() and not is_empty:
        raise InputError(f"{path}: already exists. Remove it, or choose another output path.")


def check_paths_differ(first: Path, second: Path | None) -> None:
    """Raise an `InputError` if both paths resolve to the same file."""
    if second is not None and first.resolve() == second.resolve():
        raise InputError(
            f"{second}: is given twice, and would be overwritten. Choose another output path."
        )


def to_file_name(text: str) -> str:
    """Return `text` with its path separators replaced, so that it names a file in one directory."""
    return re.sub(r"[/\\\0]", "_", text)


@contextmanager
def _staging_path(path: Path) -> Iterator[Path]:
    """Yield a path in a temporary directory, which stays locked until the block or process ends."""
    # The nearest existing directory is on the target's file system, so the final move is a rename.
    path = path.resolve()
    parent = next(directory for directory in (path, *path.parents) if directory.is_dir())
    # A lock may be invisible to the other hosts of a network file system, so each cleans its own.
    host_prefix = f"{STAGING_PREFIX}{to_file_name(platform.node())}@"
    _remove_abandoned_directories(parent, host_prefix)
    try:
        directory = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=parent))
    except OSError as error:
        raise InputError(
            f"{path}: cannot be written ({error.strerror}). Choose another output path."
        ) from error
    try:
        with _lock_directory(directory) as is_locked:
            if is_locked:  # only now may other processes test the lock
                directory = directory.rename(parent / (host_prefix + directory.name))
            yield directory / path.name
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _remove_abandoned_directories(parent: Path, prefix: str) -> None:
    for directory in parent.glob(f"{glob.escape(prefix)}*"):
        with _lock_directory(directory, blocking=False) as is_locked:
            if is_locked:
                shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _lock_directory(directory: Path, blocking: bool = True) -> Iterator[bool]:
    """Yield whether an exclusive lock was acquired. Some file systems do not support locks."""
    with ExitStack() as stack:
        try:
            descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
            is_locked = True
        except OSError:
            is_locked = False
        yield is_locked


def _list_directories(root: Path, depth: int) -> list[Path]:
    """Return the directories that are `depth` levels below `root`, relative to it."""
    directories = [root]
    for _ in range(depth):
        directories = [path for parent in directories for path in parent.iterdir() if path.is_dir()]
    return [directory.relative_to(root) for directory in directories]


def _move_tree(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir():
        for child in list(source.iterdir()):
            _move_tree(child, target / child.name)
    else:
        target = target.resolve()  # replace a symbolic link's target, not the link
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
