from georeformer_core.lane_graph import Neighbor
from support.examples import DASHED, make_graph, make_segment, make_street


def test_adjacent_and_oncoming_lanes_are_neighbors():
    oncoming = Neighbor(13, same_direction=False, lane_change_allowed=False)
    assert make_street().neighbors == [
        ([oncoming], [Neighbor(12, True, True)]),
        ([oncoming], []),
        ([Neighbor(10, True, True)], []),
        ([Neighbor(10, False, False), Neighbor(11, False, False)], []),
    ]


def test_lane_change_requires_a_dashed_boundary_on_both_lanes():
    graph = make_graph(
        [make_segment(0, (0, 0), (20, 0), right=DASHED), make_segment(1, (0, -3.7), (20, -3.7))]
    )
    assert graph.neighbors == [([], [Neighbor(1, True, False)]), ([Neighbor(0, True, False)], [])]


def test_duplicates_intersecting_lanes_and_lanes_across_a_median_are_not_neighbors():
    segments = [
        make_segment(0, (0, 0), (20, 0)),
        make_segment(1, (0, 0.2), (20, 0.2)),
        make_segment(2, (10, -9), (10, 9)),
        make_segment(3, (20, 6), (0, 6)),
    ]
    assert make_graph(segments).neighbors == [([], [])] * 4
