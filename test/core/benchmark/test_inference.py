import pytest

from georeformer_core.benchmark.inference import compute_mean_distance_m
from support.examples import make_graph, make_segment


def test_mean_distance_pairs_lanes_by_id():
    first = make_graph([make_segment(0, (0, 0), (9, 0)), make_segment(1, (0, 5), (9, 5))])
    second = make_graph([make_segment(1, (0, 6), (9, 6)), make_segment(0, (0, 0), (9, 0))])
    assert compute_mean_distance_m(first, second) == pytest.approx(0.5)
