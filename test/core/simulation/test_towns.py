"""Town generation: lane connectivity, segment boundaries, and similarity to real maps."""

from collections import Counter

import numpy as np
import pytest

from georeformer_core.hdmap.map_files import find_maps, read_map
from georeformer_core.hdmap.vector_map import MapLane, merge_chains
from georeformer_core.lane_graph import LineType
from georeformer_core.simulation.towns import generate_town
from support.label_statistics import compute_label_statistics
from support.reference import get_reference_path


@pytest.fixture(scope="module", params=["regular", "natural"])
def towns(request):
    return [generate_town(np.random.default_rng(seed), layout=request.param) for seed in range(40)]


def make_straight_lane(start_x, end_x, **attributes):
    centerline, left_offset = np.array([[start_x, 0.0], [end_x, 0.0]]), np.array([0, 1.5])
    return MapLane(centerline + left_offset, centerline - left_offset, **attributes)


def classify_segment_boundary(lane, successor, predecessor_counts):
    if lane.in_junction != successor.in_junction:
        return "junction"
    if len(lane.successors) > 1:
        return "split"
    if predecessor_counts[successor] > 1:
        return "merge"
    if (lane.left_type, lane.right_type) != (successor.left_type, successor.right_type):
        return "line type"
    return "none"


def test_every_lane_has_a_successor(towns):
    assert all(lane.successors for town in towns for lane in town.lanes)


def test_successors_start_at_the_end_of_their_predecessor(towns):
    connections = [
        (lane, successor) for town in towns for lane in town.lanes for successor in lane.successors
    ]
    end_points = [(lane.left[-1], lane.right[-1]) for lane, _ in connections]
    start_points = [(successor.left[0], successor.right[0]) for _, successor in connections]
    np.testing.assert_allclose(end_points, start_points, atol=1e-6)


def test_segment_boundaries_are_exactly_the_four_kinds_of_openlane(towns):
    boundary_kinds = set()
    for town in towns:
        connections = [(lane, successor) for lane in town.lanes for successor in lane.successors]
        predecessor_counts = Counter(successor for _, successor in connections)
        boundary_kinds |= {
            classify_segment_boundary(lane, successor, predecessor_counts)
            for lane, successor in connections
        }
    assert boundary_kinds == {"junction", "split", "merge", "line type"}


def test_lanes_merge_up_to_a_change_of_line_type():
    solid = make_straight_lane(20, 30, left_type=LineType.SOLID)
    middle = make_straight_lane(10, 20, successors=[solid])
    first, second = merge_chains([make_straight_lane(0, 10, successors=[middle]), middle, solid])
    assert first.centerline[:, 0].tolist() == [0, 10, 20]
    assert first.successors == [second]


def test_cycle_of_lanes_merges_into_one_segment():
    forward, backward = make_straight_lane(0, 9), make_straight_lane(9, 0)
    forward.successors, backward.successors = [backward], [forward]
    (cycle,) = merge_chains([forward, backward])
    assert cycle.successors == [cycle]


def test_natural_layout_is_closer_to_real_maps_than_regular_layout():
    rng = np.random.default_rng(0)
    map_paths = find_maps(get_reference_path("data/argoverse_maps"))
    real = compute_label_statistics([read_map(path).flatten() for path in map_paths])
    regular = compute_label_statistics([generate_town(rng) for _ in range(20)])
    natural = compute_label_statistics([generate_town(rng, layout="natural") for _ in range(20)])
    print(*((name, real[name], regular[name], natural[name]) for name in real), sep="\n")

    def compute_relative_error(statistics):
        return np.mean(
            [
                np.abs(np.subtract(statistics[name], expected)).mean() / max(expected)
                for name, expected in real.items()
            ]
        )

    assert compute_relative_error(natural) < 0.6 * compute_relative_error(regular)
