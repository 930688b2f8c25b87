import numpy as np
import pytest

from georeformer_core.planning.path import plan_path
from georeformer_core.planning.pursuit import Command, pursue
from support.examples import make_arc, make_graph, make_junction, make_segment


def pursue_segment(segment):
    return pursue(plan_path(make_graph([segment])))


def test_curve_is_followed_at_the_lateral_acceleration_limit():
    speed_m_s, curvature = pursue_segment(make_arc(0, 0, -12, 3.0))
    assert curvature == pytest.approx(-1 / 12, rel=0.05)
    assert speed_m_s == pytest.approx((1.5 * 12) ** 0.5, rel=0.2)


def test_path_on_the_left_gives_positive_curvature():
    assert pursue_segment(make_segment(0, (-9, 1), (50, 1))).curvature > 0


def test_return_to_the_path_respects_the_lateral_acceleration_limit():
    speed_m_s, curvature = pursue(np.linspace([0, 1.6, 0], [40, 1.6, 0], 81))
    assert curvature > 0.05
    assert speed_m_s**2 * curvature == pytest.approx(1.5)


def test_vehicle_stops_before_the_end_of_the_path():
    assert pursue_segment(make_segment(0, (-9, 0), (3.5, 0))).speed_m_s == 0


def test_empty_path_gives_a_stop_command():
    assert pursue(np.zeros((0, 3))) == Command(0, 0)


def test_negative_cruise_speed_gives_a_stop_command():
    assert pursue(plan_path(make_junction(10)), -3) == Command(0, 0)
