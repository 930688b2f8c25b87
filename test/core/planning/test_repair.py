from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest

from georeformer_core.evaluation.scores import compute_scores
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.planning.path import plan_path
from georeformer_core.planning.repair import repair
from georeformer_core.planning.tracking import Tracker
from georeformer_core.ros_io.bag_writer import load_typestore
from georeformer_core.ros_io.messages import graph_to_message, make_header
from support.drives import PERIOD_NS, add_detection_noise, simulate_labeled_drive
from support.examples import lift_segment, make_graph, make_segment


def make_random_graph(rng):
    """60 overlapping lanes between 8 clusters of endpoints, with a random topology."""
    centers = rng.uniform(-15, 15, (8, 2))
    endpoints = centers[rng.integers(8, size=(60, 2))] + rng.normal(0, 0.7, (60, 2, 2))
    segments = [make_segment(i, *pair, confidence=rng.random()) for i, pair in enumerate(endpoints)]
    return LaneGraph(tuple(segments), (), rng.random((60, 60)) ** 0.5)


def assert_consistent(graph):
    """Assert the properties that `repair` guarantees, on the graph and on its ROS message."""
    assert len({element.id for element in graph.elements}) == len(graph.elements)
    for a, b in combinations(graph.segments, 2):
        assert np.linalg.norm(a.centerline - b.centerline, axis=1).max() > 0.7
    for a, b in combinations(graph.crossings, 2):
        assert np.linalg.norm(a.outline.mean(axis=0) - b.outline.mean(axis=0)) > 0.3
    connections = {(a.id, b.id) for a, b, _ in graph.connections()}
    for a, b in product(graph.segments, repeat=2):
        lines_meet = all((x[-1] == y[0]).all() for x, y in zip(a.lines, b.lines, strict=True))
        assert lines_meet == ((a.id, b.id) in connections)

    get_type = load_typestore().types.__getitem__
    segments = graph_to_message(graph, get_type, make_header(get_type, 0, ""), "").segments
    assert {(s.id, successor.id) for s in segments for successor in s.successors} == connections
    assert {(p.id, s.id) for s in segments for p in s.predecessors} == connections
    neighbors = {
        (segment.id, neighbor.id, neighbor.same_direction, neighbor.lane_change_allowed)
        for segment in segments
        for neighbor in (*segment.left_neighbors, *segment.right_neighbors)
    }
    assert neighbors == {(b, a, *flags) for a, b, *flags in neighbors}


@pytest.mark.parametrize("seed", range(12))
def test_repaired_graph_is_consistent_at_any_threshold(seed):
    rng = np.random.default_rng(seed)
    ((_, labels),) = simulate_labeled_drive(seed, 1)
    graphs = [make_random_graph(rng), make_random_graph(rng), add_detection_noise(labels, rng, 0.6)]
    repaired_graphs = [repair(graph) for graph in graphs]
    assert repaired_graphs[0].connections()
    for graph in repaired_graphs:
        assert_consistent(graph)
        assert_consistent(graph.confident(0.7))


@pytest.mark.parametrize("seed", range(3))
def test_tracked_graphs_are_consistent(seed):
    rng, tracker = np.random.default_rng(seed), Tracker()
    graphs = [
        tracker(add_detection_noise(labels, rng), pose, index * PERIOD_NS)
        for index, (pose, labels) in enumerate(simulate_labeled_drive(seed, 12))
    ]
    assert any(graph.connections() for graph in graphs)
    for graph in graphs:
        assert_consistent(graph)


@pytest.fixture(scope="module")
def scoring_graphs():
    """The labels of 8 frames, exact detections of them, and noisy detections."""
    rng = np.random.default_rng(0)
    labels = [graph for seed in range(8) for _, graph in simulate_labeled_drive(seed, 1)]
    exact = [add_detection_noise(graph, rng, 0, miss_rate=0, duplicate_rate=0) for graph in labels]
    return labels, exact, [add_detection_noise(graph, rng, noise_m=0.2) for graph in labels]


def test_repair_preserves_the_scores_of_exact_detections(scoring_graphs):
    labels, exact, _ = scoring_graphs
    scores = compute_scores(zip(labels, map(repair, exact), strict=True))
    assert min(scores.mAP, scores.TOP_lsls) > 93


def test_repair_raises_the_map_score_of_noisy_detections(scoring_graphs):
    labels, _, noisy = scoring_graphs
    raw = compute_scores(zip(labels, noisy, strict=True))
    repaired = compute_scores(zip(labels, map(repair, noisy), strict=True))
    assert repaired.mAP > raw.mAP + 3
    assert repaired.TOP_lsls > raw.TOP_lsls - 1  # the input topology has no errors to correct


def test_empty_graph_keeps_its_metadata():
    assert repair(LaneGraph(missing_cameras=("left",))).missing_cameras == ("left",)


def test_zero_length_lanes_give_finite_points():
    segment = make_segment(0, (0, 0), (1, 0)).map_lines(np.zeros_like)
    repaired = repair(make_graph([segment, replace(segment, id=1)], [(0, 1, 1.0)]))
    assert all(np.isfinite(segment.centerline).all() for segment in repaired.segments)


def test_lanes_on_a_bridge_do_not_interact_with_the_lane_below():
    ground_lane = make_segment(0, (-20, 0), (20, 0), confidence=0.6)
    bridge_lanes = [
        lift_segment(make_segment(1, (-20, 0), (20, 0)), 7),
        lift_segment(make_segment(2, (20, 0), (50, 0)), 7),
        lift_segment(make_segment(3, (-20, 3.5), (20, 3.5)), 7),
    ]
    graph = repair(make_graph([ground_lane, *bridge_lanes]))
    assert [(a.id, b.id) for a, b, _ in graph.connections()] == [(1, 2)]
    assert (graph.segments[-1].id, graph.neighbors[-1]) == (0, ([], []))
    assert plan_path(graph)[-1].tolist() == pytest.approx([20, 0, 0], abs=0.5)
