import numpy as np
import pytest

from georeformer_core import InputError
from georeformer_core.planning.lane_arrays import LaneArrays
from support.examples import lift_segment, make_graph, make_segment

STRAIGHT = make_segment(0, (0, 0), (45, 0))


def shift_point(segment, distance_m):
    """Move point 4 of each line along x."""
    return segment.map_lines(lambda line: line + np.outer(np.arange(10) == 4, [distance_m, 0, 0]))


def test_only_unevenly_spaced_lines_are_resampled():
    almost_even, uneven = shift_point(STRAIGHT, 0.005), shift_point(STRAIGHT, 0.02)
    lines = LaneArrays.from_graph(make_graph([almost_even, uneven])).lines
    np.testing.assert_array_equal(lines[0], almost_even.lines)
    np.testing.assert_allclose(lines[1], STRAIGHT.lines, atol=1e-9)


@pytest.mark.parametrize("point_count", [2, 5, 20])
def test_other_point_counts_are_resampled_to_ten(point_count):
    segment = STRAIGHT.map_lines(lambda line: np.linspace(line[0], line[-1], point_count))
    lines = LaneArrays.from_graph(make_graph([segment, STRAIGHT])).lines
    np.testing.assert_allclose(lines, [STRAIGHT.lines] * 2, atol=1e-9)


def test_non_finite_points_raise_an_input_error():
    with pytest.raises(InputError, match="not finite"):
        LaneArrays.from_graph(make_graph([lift_segment(STRAIGHT, np.nan)]))
