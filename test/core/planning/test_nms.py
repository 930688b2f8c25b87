"""Cluster merging and non-maximum suppression, tested through `repair`."""

import numpy as np
import pytest

from georeformer_core.lane_graph import Crossing
from georeformer_core.planning.repair import repair
from support.examples import make_graph, make_segment, make_street


def test_low_confidence_cluster_is_merged_without_the_adjacent_lane():
    segments = [
        make_segment(i, (-40, y), (40, y), confidence=0.2)
        for i, y in enumerate([0.3, 0, -0.3, 2.8])
    ]
    merged, adjacent = repair(make_graph(segments)).segments
    assert (merged.confidence, adjacent.confidence) == pytest.approx((1 - 0.8**3, 0.2))
    np.testing.assert_allclose(merged.centerline[:, 1], 0, atol=1e-6)


def test_lane_covered_by_two_lanes_is_suppressed_unless_it_is_oncoming():
    segments = [
        make_segment(0, (0, 0), (20, 0)),
        make_segment(1, (20, 0), (40, 0)),
        make_segment(2, (0, 0.3), (40, 0.3), confidence=0.9),
        make_segment(3, (40, 0), (0, 0)),
    ]
    assert [segment.id for segment in repair(make_graph(segments)).segments] == [0, 1, 3]


def test_reversed_duplicate_of_a_crossing_is_suppressed():
    (crossing,) = make_street().crossings
    duplicate = Crossing(21, np.roll(crossing.outline, 2, axis=0) + 0.2, 0.5)
    repaired = repair(make_graph([], [], [duplicate, crossing]))
    assert [crossing.id for crossing in repaired.crossings] == [20]


def test_connections_of_a_duplicate_are_transferred_to_the_kept_lane():
    segments = [
        make_segment(0, (-20, 0), (10, 0)),
        make_segment(1, (-20, 0), (10.5, 0), confidence=0.9),
        make_segment(2, (13, 0), (50, 0)),
    ]
    repaired = repair(make_graph(segments, [(0, 2, 0.3), (1, 2, 0.99)]))
    assert [(a.id, b.id) for a, b, _ in repaired.connections()] == [(0, 2)]
