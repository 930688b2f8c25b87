"""Mirroring, caching and cropping of map files."""

from unittest import mock

import numpy as np
import pytest

from georeformer_core.hdmap.lane_matching import LaneMatcher
from georeformer_core.hdmap.map_files import read_map
from georeformer_core.simulation import map_library
from georeformer_core.simulation.map_library import MapLibrary, crop_large_map
from support.examples import make_small_rig
from support.small_scenes import simulate_small
from support.vector_maps import make_lane, make_map, make_two_way_road, write_lanelet2_map


@pytest.fixture
def left_hand_library(tmp_path):
    path = tmp_path / "left.osm"
    write_lanelet2_map(make_two_way_road("left"), path)
    return MapLibrary(path)


@pytest.mark.parametrize(
    ("requested", "expected"), [(None, "left"), ("left", "left"), ("right", "right")]
)
def test_map_is_mirrored_only_for_the_other_traffic_side(left_hand_library, requested, expected):
    road_map, traffic_side = left_hand_library.load_network(0, requested)
    assert traffic_side == LaneMatcher(road_map).infer_traffic_side() == expected


def test_map_is_read_once_for_several_scenes(left_hand_library, tmp_path):
    with mock.patch.object(map_library, "read_map", wraps=read_map) as reader:
        simulate_small(tmp_path / "data", scenes=2, rig=make_small_rig(), maps=left_hand_library)
    assert reader.call_count == 1


@pytest.mark.parametrize(("distance_m", "expected_lane_count"), [(500, 2), (2000, 1)])
def test_only_a_large_map_is_cropped(distance_m, expected_lane_count):
    lanes = (make_lane((x, 0, 0), (x + 50, 0, 0)) for x in (0, distance_m))
    cropped = crop_large_map(make_map(*lanes).flatten(), np.zeros((1, 2)), 100)
    assert len(cropped.lanes) == expected_lane_count
