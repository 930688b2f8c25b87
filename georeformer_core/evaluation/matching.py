"""Matches one frame's predictions to its ground truth, by OpenLane-V2's greedy matching.

A prediction is a true positive at a matching threshold if its nearest ground-truth element is
within the threshold, and no more confident prediction has matched that element.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from georeformer_core.data.lane_table import LaneTable
from georeformer_core.evaluation.distances import (
    compute_crossing_distances,
    compute_ranges_m,
    compute_segment_distances,
)
from georeformer_core.geometry.polyline import PackedPolylines
from georeformer_core.lane_graph import DEFAULT_MIN_CONNECTION_CONFIDENCE, POINTS_PER_LINE
from georeformer_core.utils.types import Bools, Floats, Ints

SEGMENT_THRESHOLDS_M = (1.0, 2.0, 3.0)
CROSSING_THRESHOLDS_M = (0.5, 1.0, 1.5)
# The lane segment threshold of the metrics that use only one: boundary types and temporal metrics.
SINGLE_THRESHOLD_M = 2.0
UNMATCHED = -1

_FALSE_EDGE_CONFIDENCE = DEFAULT_MIN_CONNECTION_CONFIDENCE + float(np.finfo(np.float32).eps)


class ClassMatches(NamedTuple):
    """The matching result of one class, lane segments or crossings, in one frame.

    A range is the distance from the ego origin to an element's nearest point. A true positive has
    the range of its ground truth, so that both fall into the same range interval.
    """

    ground_truth_ranges_m: Floats  # (ground truth,)
    confidences: Floats  # (predictions,)
    is_true_positive: Bools  # (thresholds, predictions)
    prediction_ranges_m: Floats  # (thresholds, predictions)


class FrameMatches(NamedTuple):
    """The matching result of one frame, from which all scores are aggregated."""

    lanes: ClassMatches
    crossings: ClassMatches
    topology_precisions: Floats  # (ground-truth lane segments,) average precisions in [0, 1]
    is_boundary_type_correct: Bools  # (2 * lane segments matched at `SINGLE_THRESHOLD_M`,)


def match_frame(labels: LaneTable, predictions: LaneTable) -> FrameMatches:
    """Match one frame at all thresholds.

    Args:
        labels: The ground truth as annotated, which this function resamples.
        predictions: The predictions, which are not resampled.
    """
    ground_truth = resample_labels(labels)

    segment_distances_m = compute_segment_distances(
        ground_truth.lines, predictions.lines, SEGMENT_THRESHOLDS_M[-1]
    )
    segment_assignments = _match_greedily(
        segment_distances_m, predictions.segment_confidences, SEGMENT_THRESHOLDS_M
    )
    crossing_distances_m = compute_crossing_distances(
        ground_truth.crossing_outlines, predictions.crossing_outlines, CROSSING_THRESHOLDS_M[-1]
    )
    crossing_assignments = _match_greedily(
        crossing_distances_m, predictions.crossing_confidences, CROSSING_THRESHOLDS_M
    )

    assignment = segment_assignments[SEGMENT_THRESHOLDS_M.index(SINGLE_THRESHOLD_M)]
    is_matched = assignment != UNMATCHED
    true_types = ground_truth.boundary_types[:, is_matched]
    predicted_types = predictions.boundary_types[:, assignment[is_matched]]

    return FrameMatches(
        lanes=_build_class_matches(
            segment_assignments,
            ground_truth.centerlines,
            predictions.centerlines,
            predictions.segment_confidences,
        ),
        crossings=_build_class_matches(
            crossing_assignments,
            ground_truth.crossing_outlines,
            predictions.crossing_outlines,
            predictions.crossing_confidences,
        ),
        topology_precisions=_compute_topology_precisions(
            ground_truth.topology > 0, predictions.topology, segment_assignments
        ),
        is_boundary_type_correct=(true_types == predicted_types).ravel(),
    )


def match_lane_segments(labels: LaneTable, predictions: LaneTable) -> Ints:
    """Match only the lane segments of one frame, at `SINGLE_THRESHOLD_M`.

    Returns:
        (ground-truth lane segments,) the index of the matched prediction, or `UNMATCHED`.
    """
    ground_truth = resample_labels(labels)
    distances_m = compute_segment_distances(
        ground_truth.lines, predictions.lines, SINGLE_THRESHOLD_M
    )
    return _match_greedily(distances_m, predictions.segment_confidences, [SINGLE_THRESHOLD_M])[0]


def resample_labels(labels: LaneTable) -> LaneTable:
    """Resample each line, and both long edges of each crossing, to `POINTS_PER_LINE` points."""
    outlines = labels.crossing_outlines
    crossing_edges = PackedPolylines(outlines.points, outlines.sizes.repeat(2) // 2)
    groups = [*labels.lines, crossing_edges]
    all_lines = PackedPolylines(
        np.concatenate([group.points for group in groups]),
        np.concatenate([group.sizes for group in groups]),
    )
    resampled = all_lines.resample(POINTS_PER_LINE).astype(np.float32)
    *lines, edges = np.split(resampled, np.arange(1, 4) * len(labels.segment_ids))
    return replace(
        labels,
        lines=tuple(map(PackedPolylines.from_array, lines)),
        crossing_outlines=PackedPolylines.from_array(edges.reshape(-1, 2 * POINTS_PER_LINE, 3)),
    )


def _match_greedily(
    distances_m: Floats, confidences: Floats, thresholds_m: Sequence[float]
) -> Ints:
    """Assign predictions to their nearest ground truth, in order of descending confidence.

    Args:
        distances_m: (ground truth, predictions).
        confidences: (predictions,).
        thresholds_m: The matching thresholds.

    Returns:
        (thresholds, ground truth) the index of the matched prediction, or `UNMATCHED`.
    """
    assignments = np.full((len(thresholds_m), len(distances_m)), UNMATCHED)
    if not distances_m.size:
        return assignments
    order = np.argsort(-confidences)
    nearest_indices = distances_m.argmin(axis=0)
    sorted_distances_m = distances_m.min(axis=0)[order]
    for assignment, threshold_m in zip(assignments, thresholds_m, strict=True):
        candidates = order[sorted_distances_m < threshold_m]
        # The first occurrence of a ground-truth index is its most confident candidate.
        true_indices, first_occurrences = np.unique(nearest_indices[candidates], return_index=True)
        assignment[true_indices] = candidates[first_occurrences]
    return assignments


def _build_class_matches(
    assignments: Ints,
    ground_truth: PackedPolylines,
    predictions: PackedPolylines,
    confidences: Floats,
) -> ClassMatches:
    threshold_indices, true_indices = np.nonzero(assignments != UNMATCHED)
    true_positives = threshold_indices, assignments[threshold_indices, true_indices]

    true_ranges_m = compute_ranges_m(ground_truth).astype(np.float32)
    prediction_ranges_m = np.tile(
        compute_ranges_m(predictions).astype(np.float32), (len(assignments), 1)
    )
    prediction_ranges_m[true_positives] = true_ranges_m[true_indices]
    is_true_positive = np.zeros(prediction_ranges_m.shape, bool)
    is_true_positive[true_positives] = True
    return ClassMatches(true_ranges_m, confidences, is_true_positive, prediction_ranges_m)


def _compute_topology_precisions(
    true_adjacency: Bools, predicted_topology: Floats, assignments: Ints
) -> Floats:
    """Return the average precision of each ground-truth lane segment's edges, for TOP_lsls.

    Args:
        true_adjacency: (ground truth, ground truth) whether the row leads into the column.
        predicted_topology: (predictions, predictions) edge confidences.
        assignments: (thresholds, ground truth) from `_match_greedily`.

    Returns:
        (ground truth,) the mean over the thresholds, and over successors and predecessors.
    """
    # Map the predicted edges onto the ground truth. Every edge of an unmatched lane segment counts
    # as wrong: a true edge is missed, and a non-edge is predicted with the lowest confidence.
    unmatched_confidences = np.where(true_adjacency, 0, _FALSE_EDGE_CONFIDENCE)
    edge_confidences = np.tile(unmatched_confidences, (len(assignments), 1, 1))
    for matrix, assignment in zip(edge_confidences, assignments, strict=True):
        matched = np.flatnonzero(assignment != UNMATCHED)
        matrix[matched[:, None], matched] = predicted_topology[
            assignment[matched, None], assignment[matched]
        ]

    # Axes: (successors or predecessors, thresholds, lane segment, adjacent lane segment).
    is_edge = np.stack([true_adjacency, true_adjacency.T])[:, None]
    confidences = np.stack([edge_confidences, edge_confidences.swapaxes(1, 2)])
    predicted_counts = (confidences > DEFAULT_MIN_CONNECTION_CONFIDENCE).sum(axis=-1)
    true_counts = is_edge.sum(axis=-1)

    ranks = np.arange(1, len(true_adjacency) + 1)
    is_ranked_edge = np.take_along_axis(is_edge, np.argsort(-confidences), axis=-1)
    is_true_positive = is_ranked_edge & (ranks <= predicted_counts[..., None])
    precision_sums = (is_true_positive * is_true_positive.cumsum(axis=-1) / ranks).sum(axis=-1)
    # Without true edges, the average precision is 1 if none is predicted and 0 otherwise.
    average_precisions = np.where(
        true_counts, precision_sums / np.maximum(true_counts, 1), predicted_counts == 0
    )
    return average_precisions.mean(axis=(0, 1))
