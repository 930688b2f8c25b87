import numpy as np
import pytest

from georeformer_core.geometry.polyline import compute_arc_lengths
from georeformer_core.planning.path import plan_path
from support.examples import make_arc, make_graph, make_junction, make_segment


def make_fork(*branch):
    """The ego lane forks at x = 5 m into a straight lane and a branch of two segments."""
    ego_lane = make_segment(0, (-20, 0), (5, 0))
    straight_lane = make_segment(1, (5, 0), (50, 0), confidence=0.9)
    return make_graph([ego_lane, straight_lane, *branch], [(0, 1, 1), (0, 2, 1), (2, 3, 1)])


@pytest.mark.parametrize("junction_x_m", [10, 0, -1.5])
@pytest.mark.parametrize(("turn", "y_sign"), [("straight", 0), ("left", 1), ("right", -1)])
def test_path_follows_the_requested_turn_smoothly(turn, y_sign, junction_x_m):
    path = plan_path(make_junction(junction_x_m), turn)
    assert np.sign(path[-1, 1].round()) == y_sign
    assert np.linalg.norm(path[0]) < 0.25
    np.testing.assert_allclose(np.diff(compute_arc_lengths(path)), 0.5, atol=0.02)
    dx, dy, _ = np.diff(path, axis=0).T
    curvatures = np.diff(np.unwrap(np.arctan2(dy, dx))) / 0.5
    assert np.abs(curvatures).max() < 1.25 / 8  # the tightest lane has a radius of 8 m


def test_unavailable_turn_falls_back_to_the_closest_route():
    graph = make_graph(
        [make_segment(0, (-9, 0), (9, 0)), make_segment(1, (9, 0), (50, 0))], [(0, 1, 1)]
    )
    np.testing.assert_allclose(plan_path(graph, "left")[-1], [40, 0, 0], atol=1e-6)


def test_turn_is_found_beyond_a_straight_turn_pocket():
    graph = make_fork(make_segment(2, (5, 0), (25, 0)), make_arc(3, 25, 12, 1.6))
    assert plan_path(graph, "left")[-1, 1] > 5
    assert plan_path(graph, "straight")[-1, 1] <= 5


def test_u_turn_is_not_selected_as_a_left_turn():
    graph = make_fork(make_arc(2, 5, 6, np.pi), make_segment(3, (5, 12), (-40, 12)))
    assert plan_path(graph, "left")[-1, 0] > 39


def test_path_follows_the_arc_between_sparse_points():
    x, y, _ = plan_path(make_graph([make_arc(0, 0, 40, 2.0)])).T
    np.testing.assert_allclose(np.hypot(x, y - 40), 40, atol=0.06)


@pytest.mark.parametrize(
    "segments",
    [
        [],
        [make_segment(0, (30, 0), (-30, 0))],
        [make_segment(0, (-30, 3.5), (30, 3.5))],
        [make_segment(0, (0, -20), (0, 20))],
        [make_segment(0, (8, 0), (40, 0))],
        [make_segment(0, (-30, 0), (1, 0))],
    ],
    ids=["empty", "oncoming", "adjacent", "perpendicular", "starts ahead", "too short"],
)
def test_path_is_empty_without_a_drivable_ego_lane(segments):
    assert plan_path(make_graph(segments)).shape == (0, 3)
