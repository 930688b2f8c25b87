import json

import numpy as np
import pytest

from georeformer_core.hdmap.map_files import read_map
from georeformer_core.lane_graph import LineType
from georeformer_core.utils.errors import InputError
from support.nuscenes_files import make_map_content


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content):
        (tmp_path / "city.json").write_text(json.dumps(content))
        return read_map(tmp_path / "city.json")

    return write_and_read


def test_lanes_and_their_connector_form_one_segment(read_content):
    eastbound, _ = read_content(make_map_content()).lanes
    np.testing.assert_allclose(eastbound.centerline[[0, -1]], [(0, 2), (90, 2)], atol=1e-9)


def test_connector_takes_the_width_of_its_lanes(read_content):
    eastbound, _ = read_content(make_map_content()).lanes
    np.testing.assert_allclose(eastbound.left[:, 1] - eastbound.right[:, 1], 4)


def test_divider_segments_give_the_line_types(read_content):
    lane, _ = read_content(make_map_content()).lanes
    assert (lane.left_type, lane.right_type) == (LineType.NONE, LineType.DASHED)


def test_dubins_arc_ends_on_its_circle(read_content):
    content = make_map_content()
    content["arcline_path_3"]["link"][0]["segment_length"] = [5 * np.pi, 0, 0]
    content["connectivity"]["link"]["outgoing"] = []
    np.testing.assert_allclose(read_content(content).lanes[0].centerline[-1], (50, 12))


def test_crossing_starts_with_a_long_edge(read_content):
    (corners,) = read_content(make_map_content()).crossings
    assert np.linalg.norm(corners[1] - corners[0]) == 8


def test_missing_record_error_names_the_lane(read_content):
    content = make_map_content()
    del content["arcline_path_3"]["b"]
    with pytest.raises(InputError, match="lane b: the arcline_path_3 record b is missing"):
        read_content(content)


def test_polygon_without_a_token_is_ignored(read_content):
    content = make_map_content()
    expected_count = len(read_content(content).lanes)
    content["polygon"].append({"token": None, "exterior_node_tokens": []})
    assert len(read_content(content).lanes) == expected_count
