import json
import sys
from dataclasses import asdict, replace
from functools import partial
from unittest import mock

import numpy as np
import pytest

from georeformer_core.data.lane_table import LaneTable
from georeformer_core.data.openlane import DataSet
from georeformer_core.data.openlane_schema import serialize_predictions
from georeformer_core.evaluation.matching import (
    ClassMatches,
    FrameMatches,
    match_frame,
    resample_labels,
)
from georeformer_core.evaluation.scores import ScoreAccumulator, compute_scores, find_best_threshold
from georeformer_core.lane_graph import Crossing, LaneGraph
from support.command import run_command
from support.examples import make_graph, make_segment, make_street


@pytest.fixture(scope="module")
def official_kit():
    """The evaluation module of the official OpenLane-V2 kit."""
    with pytest.MonkeyPatch.context() as patch:
        for module_name in "ortools", "ortools.graph":  # imported, but used only for the F-score
            patch.setitem(sys.modules, module_name, mock.Mock())
        return pytest.importorskip("openlanev2.lanesegment.evaluation.evaluate")


def resample_graph(labels):
    return resample_labels(LaneTable.from_graph(labels)).to_graph()


def match_graphs(labels, predictions):
    return match_frame(LaneTable.from_graph(labels), LaneTable.from_graph(predictions))


def compute_official_scores(kit, frames):
    """Score (labels, predictions) pairs with the kit's functions, under the paper's protocol."""
    ground_truth, predictions, lane_distances, area_distances = {}, {}, {}, {}
    for index, (labels, graph) in enumerate(frames):
        true = ground_truth[index] = serialize_predictions(resample_graph(labels))
        predicted = predictions[index] = serialize_predictions(graph)
        true["topology_lsls"] = true["topology_lsls"].astype(np.int8)
        lanes = true["lane_segment"], predicted["lane_segment"]
        can_match = kit.pairwise(*lanes, kit.lane_segment_distance_c, relax=True) < 3
        lane_distances[index] = kit.pairwise(
            *lanes, kit.lane_segment_distance, mask=can_match, relax=True
        )
        area_distances[index] = kit.pairwise(true["area"], predicted["area"], kit.area_distance)
    lane_ap = kit._mAP_over_threshold(
        ground_truth,
        predictions,
        lane_distances,
        kit.THRESHOLDS_LANESEG,
        "lane_segment",
        bool,
        True,
    ).mean()
    crossing_ap = kit._mAP_over_threshold(
        ground_truth, predictions, area_distances, kit.THRESHOLDS_AREA, "area", bool, False
    ).mean()
    topology_ap = kit._mAP_topology_lsls(ground_truth, predictions, kit.THRESHOLDS_LANESEG)
    return {
        "mAP": 50 * (lane_ap + crossing_ap),
        "AP_ls": 100 * lane_ap,
        "AP_ped": 100 * crossing_ap,
        "TOP_lsls": 100 * topology_ap,
    }


def make_random_frame(rng, lane_count, crossing_count, prediction_count):
    """Return random labels, and predictions that are noisy copies of them or false positives."""

    def add_noise(line):
        return line + rng.normal(0, rng.uniform(0.05, 0.9), 3) + rng.normal(0, 0.2, line.shape)

    true_segments = [
        make_segment(
            index, rng.uniform(-45, 45, 2), rng.uniform(-25, 25, 2), points=rng.integers(2, 14)
        )
        for index in range(lane_count)
    ]
    (street_crossing,) = make_street().crossings
    true_crossings = [
        Crossing(index, street_crossing.outline + rng.uniform(-20, 5, 3) * [1, 1, 0])
        for index in range(crossing_count)
    ]
    true_topology = (rng.random((lane_count, lane_count)) < 0.2).astype(np.float32)
    labels = LaneGraph(tuple(true_segments), tuple(true_crossings), true_topology)

    resampled = resample_graph(labels)
    source_segments = [*true_segments, *resampled.segments, make_segment(99, (0, 0), (9, 9))]
    segments = [
        replace(rng.choice(source_segments).map_lines(add_noise), confidence=rng.random())
        for _ in range(prediction_count)
    ]
    outlines = [crossing.outline for crossing in (*resampled.crossings, street_crossing)]
    crossings = [
        Crossing(index, add_noise(outlines[rng.integers(len(outlines))]), rng.random())
        for index in range(prediction_count // 3)
    ]
    topology = rng.random((prediction_count, prediction_count)) ** 3
    return labels, LaneGraph(tuple(segments), tuple(crossings), topology)


def make_offset_frame(rng, threshold_m):
    """Return a frame whose lane segment is 0.01% inside or outside `threshold_m`.

    The crossing has half that distance, as its thresholds do.

    Returns:
        The (labels, predictions) pair, and the lane segment's distance in meters.
    """
    x, y = rng.uniform(-40, 40), rng.uniform(-20, 20)
    labels = make_graph([make_segment(0, (x, y), (x + 9, y))], crossings=make_street().crossings)
    resampled = resample_graph(labels)
    relaxation = 1 - 0.005 * np.linalg.norm(resampled.segments[0].centerline, axis=1).min()
    distance_m = threshold_m * (1 + rng.choice([-1e-4, 1e-4]))
    # An offset of d in z gives a lane segment a distance of 1.5 d, and a crossing one of d.
    offset = np.array([0, 0, distance_m], np.float32)
    segment = resampled.segments[0].map_lines(partial(np.add, offset / 1.5 / relaxation))
    crossing = Crossing(0, resampled.crossings[0].outline + offset / 2, rng.random())
    predictions = make_graph([replace(segment, confidence=rng.random())], [], [crossing])
    return (labels, predictions), distance_m


def make_frame_matches(ground_truth_count, true_positives=(), false_positives=()):
    """Return matches for lane segments with these confidences, at all three thresholds."""

    def make_class_matches(count, true_confidences, false_confidences):
        confidences = np.array([*true_confidences, *false_confidences])
        is_true_positive = np.tile(np.arange(len(confidences)) < len(true_confidences), (3, 1))
        ranges_m = np.zeros(is_true_positive.shape)
        return ClassMatches(np.zeros(count), confidences, is_true_positive, ranges_m)

    lanes = make_class_matches(ground_truth_count, true_positives, false_positives)
    return FrameMatches(lanes, make_class_matches(0, (), ()), None, None)


@pytest.mark.parametrize("seed", range(6))
def test_scores_equal_official_kit_on_random_frames(official_kit, seed):
    rng = np.random.default_rng(seed)
    element_counts = [(9, 2, 25), (0, 0, 6), (5, 1, 0), (12, 3, 30), (1, 1, 4), (0, 0, 0)]
    frames = [make_random_frame(rng, *counts) for counts in element_counts]
    expected = compute_official_scores(official_kit, frames)
    assert 1 < expected["AP_ls"] < 99
    assert asdict(compute_scores(frames)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_matching_is_exact_near_thresholds(seed):
    rng = np.random.default_rng(seed)
    for threshold_m in (1, 2, 3) * 4:
        frame, distance_m = make_offset_frame(rng, threshold_m)
        matches = match_graphs(*frame)
        expected = [distance_m < limit_m for limit_m in (1, 2, 3)]
        assert matches.lanes.is_true_positive[:, 0].tolist() == expected
        assert matches.crossings.is_true_positive[:, 0].tolist() == expected


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_official_kit_near_thresholds(official_kit, seed):
    rng = np.random.default_rng(seed)
    frames = [make_offset_frame(rng, threshold_m)[0] for threshold_m in (1, 2, 3) * 4]
    expected = compute_official_scores(official_kit, frames)
    assert asdict(compute_scores(frames)) == pytest.approx(expected, abs=0.01)


def test_evaluate_command_equals_official_kit_on_submission_file(
    official_kit, dataset_copy, capsys
):
    preprocessing = pytest.importorskip("openlanev2.lanesegment.preprocessing")
    data_options = "--data", dataset_copy, "--split", "val"
    submission_path = dataset_copy / "submission.pkl"
    assert (
        run_command("predict", "--model", "demo", *data_options, "--out", submission_path) is None
    )
    capsys.readouterr()
    assert (
        run_command("evaluate", *data_options, "--predictions", submission_path, "--json") is None
    )
    scores = json.loads(capsys.readouterr().out)

    frames_by_segment = {}
    for key in DataSet(dataset_copy, "val").keys:
        frames_by_segment.setdefault(key.segment, []).append(f"{key.timestamp}.json")
    point_counts = {"area": 20, "centerline": 10, "left_laneline": 10, "right_laneline": 10}
    preprocessing.collect(
        str(dataset_copy), {"val": frames_by_segment}, "ground_truth", n_points=point_counts
    )
    (official_scores,) = official_kit.evaluate(
        str(dataset_copy / "ground_truth.pkl"), str(submission_path), verbose=False
    ).values()

    assert 30 < scores["AP_ls"] < 99
    assert scores["AP_ls"] == pytest.approx(100 * official_scores["DET_l"], abs=0.01)
    assert scores["TOP_lsls"] == pytest.approx(100 * official_scores["TOP_ll"], abs=0.01)


def test_frame_weights_equal_repeated_frames():
    rng = np.random.default_rng(0)
    matches = [match_graphs(*make_random_frame(rng, 8, 2, 24)) for _ in range(4)]
    weighted = ScoreAccumulator(matches).compute_subset_scores(np.array([2, 0, 1, 3]))
    repeated = ScoreAccumulator([matches[index] for index in (0, 0, 2, 3, 3, 3)]).compute_scores()
    assert asdict(weighted) == pytest.approx(asdict(repeated))


def test_ground_truth_as_predictions_scores_100():
    labels = replace(make_street(), topology=make_street().topology.round())
    scores = compute_scores([(labels, resample_graph(labels))])
    assert set(asdict(scores).values()) == {100}


def test_recall_of_exactly_seven_tenths_reaches_that_recall_level():
    segments = [make_segment(index, (0, 5 * index), (10, 5 * index)) for index in range(10)]
    scores = compute_scores([(make_graph(segments), make_graph(segments[:7]))])
    assert scores.AP_ls == pytest.approx(100 * 8 / 11)


def test_reversed_lane_segment_does_not_match():
    labels = make_graph([make_segment(0, (0, 0), (20, 0))])
    predictions = make_graph([make_segment(0, (20, 0), (0, 0))])
    assert compute_scores([(labels, predictions)]).AP_ls == 0


def test_best_threshold_is_midway_between_true_and_false_positives():
    matches = [make_frame_matches(2, [0.9, 0.705], [0.1]), make_frame_matches(1, [0.8], [0.495])]
    assert find_best_threshold(matches) == 0.6


def test_best_threshold_drops_one_true_positive_to_exclude_three_false_positives():
    assert find_best_threshold([make_frame_matches(4, [0.9, 0.8, 0.7, 0.2], [0.3] * 3)]) > 0.3


def test_best_threshold_accepts_one_false_positive_to_keep_three_true_positives():
    assert find_best_threshold([make_frame_matches(4, [0.9, 0.2, 0.2, 0.2], [0.3])]) <= 0.2


def test_best_threshold_is_none_without_true_positives():
    matches = [make_frame_matches(3, false_positives=[0.5]), make_frame_matches(0)]
    assert find_best_threshold(matches) is None
