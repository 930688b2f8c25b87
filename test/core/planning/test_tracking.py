from dataclasses import replace

import numpy as np
import pytest

from georeformer_core import Pose
from georeformer_core.evaluation.scores import compute_scores
from georeformer_core.evaluation.temporal_metrics import TemporalMetrics
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.planning.confidence_filter import ConfidenceFilter
from georeformer_core.planning.postprocess import PostprocessConfig, postprocess
from georeformer_core.planning.tracking import NO_ODOMETRY, Tracker
from support.drives import PERIOD_NS, add_detection_noise, simulate_labeled_drive
from support.examples import make_arc, make_graph, make_segment

ROAD = make_graph([make_segment(5, (-50, 0), (50, 0), confidence=0.9)])


def track_straight_drive(tracker, graphs, step_m=2.0):
    """Return the tracker's outputs, with odometry that advances `step_m` along x per frame."""
    return [
        tracker(graph, Pose.planar(index * step_m, 0, 0), index * PERIOD_NS)
        for index, graph in enumerate(graphs)
    ]


def make_parallel_lanes(start_x_m):
    """7 lanes of 15 m, which have enough endpoints for the odometry consistency check."""
    return make_graph(
        [make_segment(i, (start_x_m, 4 * i), (start_x_m + 15, 4 * i)) for i in range(-3, 4)]
    )


@pytest.fixture(scope="module")
def postprocessed_drives():
    """For each mode, 3 drives with simulated detections, as (pose, labels, output) frames."""
    drives = {"raw": [], "tracked": []}
    for seed in range(3):
        rng, frames = np.random.default_rng(seed), simulate_labeled_drive(seed, 30)
        detections = [add_detection_noise(labels, rng, 0.4, 0.1) for _, labels in frames]
        for mode in drives:
            config, tracker = PostprocessConfig(mode, ConfidenceFilter(0.5)), Tracker()
            drive = []
            for index, (pose, labels) in enumerate(frames):
                result = postprocess(detections[index], config, tracker, pose, index * PERIOD_NS)
                drive.append((pose, labels, result.graph))
            drives[mode].append(drive)
    return drives


@pytest.fixture(scope="module")
def temporal_metrics(postprocessed_drives):
    metrics = {mode: TemporalMetrics() for mode in postprocessed_drives}
    for mode, drives in postprocessed_drives.items():
        for drive in drives:
            metrics[mode].start_drive()
            for pose, labels, graph in drive:
                metrics[mode].add(labels, graph.confident(0.5), pose)
    return metrics


def test_graphs_are_marked_as_tracked_after_the_first_frame(postprocessed_drives):
    for mode, drives in postprocessed_drives.items():
        for drive in drives:
            assert [graph.tracked for *_, graph in drive] == [False] + [mode == "tracked"] * 29


def test_tracking_halves_the_jitter(temporal_metrics):
    assert temporal_metrics["tracked"].jitter_m < temporal_metrics["raw"].jitter_m / 2


def test_tracking_keeps_ids_stable(temporal_metrics):
    raw, tracked = temporal_metrics["raw"], temporal_metrics["tracked"]
    assert raw.id_switch_count > 0.8 * raw.kept_count
    assert tracked.id_switch_count < 0.08 * tracked.kept_count


def test_tracking_raises_the_scores(postprocessed_drives):
    raw, tracked = (
        compute_scores([(labels, graph) for drive in drives for _, labels, graph in drive])
        for drives in (postprocessed_drives["raw"], postprocessed_drives["tracked"])
    )
    assert tracked.mAP > raw.mAP + 3
    assert tracked.TOP_lsls > raw.TOP_lsls + 3


def test_occluded_lane_is_remembered_with_its_id_and_a_decaying_confidence():
    graphs = track_straight_drive(Tracker(), [ROAD] * 3 + [LaneGraph()] * 2 + [ROAD])
    segments = [graph.segments[0] for graph in graphs[2:]]
    detected, missed_once, missed_twice, redetected = segments
    assert [segment.remembered for segment in segments] == [False, True, True, False]
    assert detected.confidence > missed_once.confidence > missed_twice.confidence > 0.4
    assert detected.id == missed_once.id == redetected.id


def test_track_without_detections_is_deleted():
    assert track_straight_drive(Tracker(), [ROAD] * 3 + [LaneGraph()] * 20)[-1].segments == ()


def test_predicted_lanes_are_fixed_in_the_world_and_clipped_to_the_extent():
    tracker, pose = Tracker(), Pose.planar(3, 0.2, 0.1)
    graph = make_graph([make_segment(0, (10, 5), (20, 5)), make_segment(1, (-49, 0), (0, 0))])
    tracker(graph, Pose(), 0)
    interior, truncated = tracker(LaneGraph(), pose, PERIOD_NS).segments
    np.testing.assert_allclose(pose.apply(interior.left.points[-1]), [20, 6.75, 0], atol=1e-4)
    assert truncated.centerline[0, 0] == pytest.approx(-49, abs=0.01)


def test_repeated_clipping_preserves_the_shape_of_a_curve():
    tracker = Tracker()
    graph = make_graph([make_arc(0, 10, 40, 1.15)])  # it ends at the left border of the extent
    for index in range(12):
        pose = Pose.planar(0, 0, -0.02 * index)
        result = tracker(graph if index == 0 else LaneGraph(), pose, index * 20_000_000)
    x, y, _ = pose.apply(result.segments[0].centerline).T
    assert y[-1] < 18
    np.testing.assert_allclose(np.hypot(x - 10, y - 40), 40, atol=0.04)


def test_low_confidence_duplicate_does_not_take_over_a_track():
    (segment,) = ROAD.segments
    shifted = segment.map_lines(lambda line: line + np.array([0, 0.4, 0]))
    with_duplicate = make_graph([shifted, replace(segment, id=6, confidence=0.1)])
    first, second = track_straight_drive(Tracker(), [ROAD, with_duplicate])
    assert [segment.id for segment in second.segments] == [first.segments[0].id]
    assert not second.segments[0].remembered


def test_occluded_lane_is_not_associated_with_a_narrow_adjacent_lane():
    adjacent = make_graph([make_segment(6, (-50, 2.7), (50, 2.7), confidence=0.9)])
    for graph in track_straight_drive(Tracker(), [ROAD] * 5 + [adjacent] * 4)[5:]:
        actual = sorted((lane.centerline[5, 1], lane.remembered) for lane in graph.segments)
        assert actual == [(0, True), (pytest.approx(2.7), False)]


def test_missing_odometry_resets_the_tracker():
    tracker = Tracker()
    track_straight_drive(tracker, [ROAD] * 2)
    graph = tracker(LaneGraph(), None, 2 * PERIOD_NS)
    assert (graph.tracked, graph.segments, tracker.reset_reason) == (False, (), NO_ODOMETRY)


@pytest.mark.parametrize(
    ("pose", "stamp_ns", "expected_reason"),
    [
        (Pose.planar(6, 0, 0), 0, "timestamp jumps by -0.40 s (expected more than 0 s"),
        (Pose.planar(6, 0, 0), 30 * PERIOD_NS, "timestamp jumps by +5.60 s"),
        (Pose.planar(60, 0, 0), 3 * PERIOD_NS, "position changes by 56.0 m"),
        (Pose.planar(9, 0, 0), 3 * PERIOD_NS, "by 5.0 m in 0.20 s (expected 0.4 m to 3.6 m)"),
        (Pose.planar(6, 1.5, 0), 3 * PERIOD_NS, "1.5 m sideways in 2.5 m of travel (limit 0.9 m)"),
        (Pose.planar(6, 0, 1), 3 * PERIOD_NS, "heading jumps by 57° in 0.20 s (limit 40°)"),
    ],
)
def test_implausible_motion_resets_the_tracker_without_reusing_ids(pose, stamp_ns, expected_reason):
    tracker = Tracker()
    (old_segment,) = track_straight_drive(tracker, [ROAD] * 3)[-1].segments
    other_road = make_graph([make_segment(5, (-50, 9), (50, 9))])
    graph = tracker(other_road, pose, stamp_ns)
    assert expected_reason in tracker.reset_reason
    assert not tracker.is_odometry_inconsistent
    assert (graph.tracked, len(graph.segments)) == (False, 1)
    assert graph.segments[0].id != old_segment.id
    assert tracker(other_road, pose @ Pose.planar(2, 0, 0), stamp_ns + PERIOD_NS).tracked


def test_reversing_does_not_reset_the_tracker():
    assert track_straight_drive(Tracker(), [ROAD] * 4, step_m=-1)[-1].tracked


@pytest.mark.parametrize(
    ("start_xs_m", "expected_reason"),
    [
        ([20, 18], "lane displacement differs from odometry by 2.0 m (limit 1.5 m)"),
        ([20, 10], "only 0 of 7 confident lanes and crossings are at the position"),
    ],
    ids=["within the gate", "outside the gate"],
)
def test_frozen_odometry_with_moving_lanes_resets_the_tracker(start_xs_m, expected_reason):
    tracker = Tracker()
    graphs = track_straight_drive(tracker, map(make_parallel_lanes, start_xs_m), step_m=0)
    assert tracker.is_odometry_inconsistent
    assert tracker.reset_reason.startswith(expected_reason)
    assert graphs[-1].segments[0].centerline[0, 0] == start_xs_m[-1]


def test_odometry_that_matches_the_lane_motion_does_not_reset_the_tracker():
    assert track_straight_drive(Tracker(), map(make_parallel_lanes, [20, 18]))[-1].tracked


def test_inconsistency_flag_is_cleared_by_the_next_frame():
    tracker = Tracker()
    graphs = track_straight_drive(tracker, map(make_parallel_lanes, [20, 18, 18]), step_m=0)
    assert [graph.tracked for graph in graphs] == [False, False, True]
    assert not tracker.is_odometry_inconsistent
