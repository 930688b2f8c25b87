"""Endpoint snapping, tested through `repair`."""

import numpy as np
import pytest

from georeformer_core.planning.path import plan_path
from georeformer_core.planning.repair import repair
from support.examples import make_graph, make_segment

PREDECESSOR = make_segment(0, (0, 0), (20, 0))


def test_low_confidence_endpoint_moves_to_the_confident_one():
    successor = make_segment(1, (22, 1), (50, 1), confidence=0.2)
    confident, moved = repair(make_graph([PREDECESSOR, successor], [(0, 1, 0.9)])).segments
    np.testing.assert_allclose(confident.centerline, PREDECESSOR.centerline, atol=0.01)
    np.testing.assert_allclose(moved.centerline[[0, -1]], [[20, 0, 0], [50, 1, 0]], atol=0.01)


@pytest.mark.parametrize(
    ("start", "end"),
    [((20, 3.5), (40, 3.5)), ((35, 0), (50, 0)), ((20, 1), (0, 1))],
    ids=["adjacent lane", "distant", "opposite direction"],
)
def test_infeasible_connection_is_removed(start, end):
    graph = make_graph([PREDECESSOR, make_segment(1, start, end)], [(0, 1, 0.99)])
    assert repair(graph).connections() == []


@pytest.mark.parametrize(("threshold", "expected_count"), [(0.5, 1), (0.7, 0)])
def test_connection_is_kept_only_above_the_threshold(threshold, expected_count):
    graph = make_graph([PREDECESSOR, make_segment(1, (23, 0), (50, 0))], [(0, 1, 0.6)])
    assert len(repair(graph, threshold).connections(threshold)) == expected_count


@pytest.mark.parametrize("length_m", np.arange(0.5, 3, 0.25))
def test_route_through_a_short_lane_stays_connected(length_m):
    segments = [
        make_segment(0, (-20, 0), (10, 0)),
        make_segment(1, (10, 0), (10 + length_m, 0), confidence=0.8),
        make_segment(2, (10 + length_m, 0), (50, 0)),
    ]
    assert plan_path(repair(make_graph(segments, [(0, 1, 1), (1, 2, 1)])))[-1, 0] > 39
