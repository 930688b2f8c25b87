import json

import numpy as np
import pytest

from georeformer_core.hdmap.labeling import label_frame
from georeformer_core.hdmap.map_files import find_maps, read_map
from georeformer_core.hdmap.segment_map import FILE_NAME, write_segment_map
from georeformer_core.hdmap.vector_map import merge_chains
from georeformer_core.lane_graph import LineType
from georeformer_core.utils.errors import InputError
from support.reference import get_reference_path
from support.vector_maps import make_lane, make_map, make_pose, make_two_way_road


def test_chain_ends_at_a_split():
    branches = [make_lane((10, 0), (20, 0)), make_lane((10, 0), (20, 5))]
    first, *rest = merge_chains([make_lane((0, 0), (10, 0), successors=branches), *branches])
    assert first.successors == rest


def test_chain_ends_at_a_merge():
    last = make_lane((10, 0), (20, 0))
    branches = [make_lane((0, y), (10, 0), successors=[last]) for y in (0, 5)]
    assert len(merge_chains([*branches, last])) == 3


def test_closed_loop_becomes_its_own_successor():
    first = make_lane((0, 0), (10, 0), (10, 10))
    second = make_lane((10, 10), (0, 10), (0, 0), successors=[first])
    first.successors = [second]
    (loop,) = merge_chains([first, second])
    assert loop.successors == [loop]


def test_merging_across_attributes_keeps_the_longest_type():
    second = make_lane((5, 0), (30, 0), left_type=LineType.DASHED)
    first = make_lane((0, 0), (5, 0), left_type=LineType.SOLID, successors=[second])
    (lane,) = merge_chains([first, second], across_attributes=True)
    assert lane.left_type == LineType.DASHED


def test_mirroring_keeps_the_left_boundary_on_the_left():
    (lane,) = make_map(make_lane((0, 5), (10, 5))).mirror().lanes
    assert (lane.left[0, 1], lane.right[0, 1]) == (-3.25, -6.75)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_segment_map_gives_the_same_labels(tmp_path, dimensions):
    second = make_lane((20, 0, 1), (90, 9, 2), in_junction=True)
    first = make_lane((0, 0, 0), (20, 0, 1), left_type=LineType.SOLID, successors=[second])
    original = make_map(first, second, crossings=[[(5, -4, 0), (5, 4, 0), (8, 4, 0), (8, -4, 0)]])
    original = original.flatten() if dimensions == 2 else original
    write_segment_map(original, np.zeros((1, 2)), tmp_path)

    def summarize_labels(vector_map):
        labels = label_frame(vector_map, make_pose(3, 1, yaw=0.2))
        points = np.concatenate(
            [*(segment.left.points for segment in labels.segments), labels.crossings[0].outline]
        )
        return (
            points,
            [(segment.left.type, segment.in_junction) for segment in labels.segments],
            labels.topology.tolist(),
        )

    points, *attributes = summarize_labels(read_map(tmp_path / FILE_NAME))
    expected_points, *expected_attributes = summarize_labels(original)
    np.testing.assert_allclose(points, expected_points, atol=2e-3)
    assert attributes == expected_attributes


def test_segment_map_omits_distant_lanes(tmp_path):
    distant = make_lane((200, 0), (300, 0))
    vector_map = make_map(make_lane((0, 0), (200, 0), successors=[distant]), distant)
    write_segment_map(vector_map, np.zeros((1, 2)), tmp_path)
    assert [lane.successors for lane in read_map(tmp_path / FILE_NAME).lanes] == [[]]


def test_segment_map_with_an_invalid_successor_is_rejected(tmp_path):
    write_segment_map(make_two_way_road(), np.zeros((1, 2)), tmp_path)
    content = json.loads((tmp_path / FILE_NAME).read_text())
    content["lanes"][1]["successors"] = [2]
    (tmp_path / FILE_NAME).write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"lanes\.1: successors must be below 2"):
        read_map(tmp_path / FILE_NAME)


def test_directory_search_finds_only_map_files(tmp_path):
    for name in "site.osm", "._site.osm", "notes.json", "boston-seaport.json":
        (tmp_path / name).touch()
    assert [path.name for path in find_maps(tmp_path)] == ["boston-seaport.json", "site.osm"]


def test_unknown_map_suffix_is_rejected(tmp_path):
    with pytest.raises(InputError, match="is not a map file"):
        read_map(tmp_path / "site.xodr")


def test_argoverse_map_has_heights():
    assert not read_map(find_maps(get_reference_path("data/argoverse_maps"))[0]).is_flat
