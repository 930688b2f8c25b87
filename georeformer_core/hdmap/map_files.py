"""Finds map files, and selects the reader by file name."""

from pathlib import Path

from georeformer_core.hdmap import argoverse, segment_map
from georeformer_core.hdmap.lanelet2 import read_lanelet2_map
from georeformer_core.hdmap.nuscenes import read_nuscenes_map
from georeformer_core.hdmap.vector_map import VectorMap
from georeformer_core.utils.errors import InputError

_PATTERNS = (
    "*.osm",
    f"{argoverse.FILE_PREFIX}*.json",
    "boston-*.json",
    "singapore-*.json",
    segment_map.FILE_NAME,
)


def find_maps(path: Path) -> list[Path]:
    """Return `path` if it is a file, and otherwise the map files below it, sorted."""
    if path.is_file():
        return [path]
    paths = {file for pattern in _PATTERNS for file in path.rglob(pattern) if file.name[0] != "."}
    if not paths:
        raise InputError(
            f"{path}: contains no file named {', '.join(_PATTERNS)}. Give a Lanelet2, Argoverse 2 "
            "or nuScenes map, or a directory that contains such maps."
        )
    return sorted(paths)


def read_map(path: Path) -> VectorMap:
    """Read a Lanelet2, Argoverse 2 or nuScenes map, or the map of a data set's segment.

    Raises:
        InputError: If the format is unknown, the file is invalid, or it has no lanes for vehicles.
    """
    if path.name == segment_map.FILE_NAME:
        vector_map = segment_map.read_segment_map(path)
    elif path.name.startswith(argoverse.FILE_PREFIX):
        vector_map = argoverse.read_argoverse_map(path)
    elif path.suffix.lower() == ".osm":
        vector_map = read_lanelet2_map(path)
    elif path.suffix == ".json":
        vector_map = read_nuscenes_map(path)
    else:
        raise InputError(f"{path}: is not a map file. Expected a name that ends in .osm or .json.")
    if not vector_map.lanes:
        raise InputError(f"{path}: has no lanes for vehicles. Use another map.")
    return vector_map
