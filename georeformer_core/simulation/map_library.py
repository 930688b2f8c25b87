"""Map files as the simulator's road networks: flattened, mirrored to a traffic side, and cached."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from georeformer_core.hdmap.lane_matching import LaneMatcher
from georeformer_core.hdmap.map_files import find_maps, read_map
from georeformer_core.hdmap.vector_map import VectorMap
from georeformer_core.utils.traffic_side import TrafficSide
from georeformer_core.utils.types import Floats

_MAX_UNCROPPED_SIZE_M = 800.0  # in x or y; generated towns and Argoverse 2 maps are smaller


class RoadNetwork(NamedTuple):
    """A flat map and the side that its traffic drives on."""

    road_map: VectorMap
    traffic_side: TrafficSide


class MapLibrary:
    """The map file at `path`, or all map files below it. Each is read on first use."""

    def __init__(self, path: Path) -> None:
        self.paths = find_maps(path)
        self._maps: dict[Path, tuple[VectorMap, TrafficSide | None]] = {}
        self._mirrored_maps: dict[Path, VectorMap] = {}

    def load_network(
        self, index: int, traffic_side: TrafficSide | None, default_side: TrafficSide = "right"
    ) -> RoadNetwork:
        """Return map `index`, modulo the map count.

        Args:
            index: The index of the scene or episode.
            traffic_side: The requested side, or None for the map's. A map that has the other
                side is mirrored.
            default_side: The side if none is requested and the map has no two-way road.

        Raises:
            InputError: The map file is invalid.
        """
        path = self.paths[index % len(self.paths)]
        if path not in self._maps:
            road_map = read_map(path).flatten()
            self._maps[path] = road_map, LaneMatcher(road_map).infer_traffic_side()
        road_map, map_side = self._maps[path]
        if traffic_side and map_side and traffic_side != map_side:
            if path not in self._mirrored_maps:
                self._mirrored_maps[path] = road_map.mirror()
            road_map = self._mirrored_maps[path]
        return RoadNetwork(road_map, traffic_side or map_side or default_side)


def is_large_map(road_map: VectorMap) -> bool:
    """Return whether the lanes' start points span more than 800 m in x or y."""
    start_points = np.array([lane.left[0] for lane in road_map.lanes])
    return bool(np.ptp(start_points, axis=0).max() > _MAX_UNCROPPED_SIZE_M)


def crop_large_map(road_map: VectorMap, positions: Floats, radius_m: float) -> VectorMap:
    """Crop a large map to `radius_m` around `positions` (n, 2). Return other maps unchanged.

    The time to build a scenery grows with the lane count, which is too high for a whole city.
    """
    return road_map.crop(positions, radius_m) if is_large_map(road_map) else road_map
