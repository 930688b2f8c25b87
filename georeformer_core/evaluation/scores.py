"""Aggregates per-frame matches into mAP, AP_ls, AP_ped and TOP_lsls.

The scores equal those of the official OpenLane-V2 kit under the protocol of the LaneSegNet and
GeoReFormer papers.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from georeformer_core.data.lane_table import LaneTable
from georeformer_core.evaluation.matching import ClassMatches, FrameMatches, match_frame
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.utils.types import Bools, Floats, Ints

RangeInterval = tuple[float, float]  # [min, max) in meters from the ego origin

_RECALL_STEPS = 10  # 11-point interpolation: recall 0, 0.1, ..., 1
_CANDIDATE_CONFIDENCE_THRESHOLDS = np.arange(1, 100) / 100

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scores:
    """OpenLane-V2's lane-segment scores, in percent.

    Attributes:
        mAP: The mean of `AP_ls` and `AP_ped`.
        AP_ls: The average precision of lane segments.
        AP_ped: The average precision of pedestrian crossings.
        TOP_lsls: The average precision of the lane segments' successors and predecessors.
    """

    mAP: float  # noqa: N815
    AP_ls: float
    AP_ped: float
    TOP_lsls: float

    def __str__(self) -> str:
        return "  ".join(f"{name} {value:.2f}" for name, value in asdict(self).items())


def compute_scores(frames: Iterable[tuple[LaneGraph, LaneGraph]]) -> Scores:
    """Match and score one or more frames, each a pair of (ground truth, predictions)."""
    frame_matches = [
        match_frame(LaneTable.from_graph(labels), LaneTable.from_graph(predictions))
        for labels, predictions in frames
    ]
    return ScoreAccumulator(frame_matches).compute_scores()


class ScoreAccumulator:
    """Sorts the predictions of all frames once, and then scores any subset of them.

    Args:
        frame_matches: The result of `match_frame` for each frame. Must not be empty.
    """

    def __init__(self, frame_matches: Sequence[FrameMatches]) -> None:
        self.lanes = RankedPredictions([frame.lanes for frame in frame_matches])
        self.crossings = RankedPredictions([frame.crossings for frame in frame_matches])
        self._topology_precisions = np.concatenate(
            [frame.topology_precisions for frame in frame_matches]
        )

    def compute_scores(self) -> Scores:
        """Score all frames, and log a warning for a class without ground truth."""
        for name, predictions in ("AP_ls", self.lanes), ("AP_ped", self.crossings):
            if not predictions.has_ground_truth():
                _logger.warning(
                    "The frames have no ground truth for %s, so it is 100 if there are no "
                    "predictions and 0 otherwise.",
                    name,
                )
        return self.compute_subset_scores()

    def compute_subset_scores(
        self, frame_weights: Ints | None = None, range_interval_m: RangeInterval | None = None
    ) -> Scores:
        """Score a bootstrap sample of the frames, or the elements in a range interval.

        Args:
            frame_weights: (frames,) how many times each frame counts. By default, once.
            range_interval_m: Only elements in this interval count. By default, all do.
        """
        lane_ap = self.lanes.compute_average_precision(frame_weights, range_interval_m)
        crossing_ap = self.crossings.compute_average_precision(frame_weights, range_interval_m)
        weights = self.lanes.compute_ground_truth_weights(frame_weights, range_interval_m)
        topology_ap = (weights * self._topology_precisions).sum() / max(1, weights.sum())
        return Scores((lane_ap + crossing_ap) / 2, lane_ap, crossing_ap, 100 * float(topology_ap))


class RankedPredictions:
    """One class's predictions from all frames, sorted by descending confidence.

    `frame_weights` and `range_interval_m` are as in `ScoreAccumulator.compute_subset_scores`.
    """

    def __init__(self, frames: Sequence[ClassMatches]) -> None:
        ground_truth_ranges_m, confidences, is_true_positive, prediction_ranges_m = (
            np.concatenate(arrays, axis=-1) for arrays in zip(*frames, strict=True)
        )
        frame_indices = np.arange(len(frames))
        ground_truth_counts = [len(frame.ground_truth_ranges_m) for frame in frames]
        prediction_counts = [len(frame.confidences) for frame in frames]
        order = np.argsort(-confidences)

        self._unit_frame_weights = np.ones(len(frames), np.int64)
        self._ground_truth_frame_indices = np.repeat(frame_indices, ground_truth_counts)
        self._ground_truth_ranges_m = ground_truth_ranges_m
        self._prediction_frame_indices = np.repeat(frame_indices, prediction_counts)[order]
        self._prediction_ranges_m = prediction_ranges_m[:, order]
        # One array for each matching threshold.
        self._true_positive_indices = [np.flatnonzero(row[order]) for row in is_true_positive]

    def has_ground_truth(self, range_interval_m: RangeInterval | None = None) -> bool:
        """Return whether any frame has a ground-truth element in the interval."""
        return bool(self.compute_ground_truth_weights(None, range_interval_m).any())

    def compute_ground_truth_weights(
        self, frame_weights: Ints | None, range_interval_m: RangeInterval | None
    ) -> Ints:
        """Return (ground truth,) how many times each element counts."""
        frame_weights = self._unit_frame_weights if frame_weights is None else frame_weights
        weights = frame_weights[self._ground_truth_frame_indices]
        if range_interval_m is None:
            return weights
        return weights * _is_in_interval(self._ground_truth_ranges_m, range_interval_m)

    def compute_average_precision(
        self, frame_weights: Ints | None = None, range_interval_m: RangeInterval | None = None
    ) -> float:
        """Return the 11-point interpolated average precision in percent, averaged over thresholds.

        Without ground truth, it is 100 if there are no predictions and 0 otherwise.
        """
        frame_weights = self._unit_frame_weights if frame_weights is None else frame_weights
        ground_truth_count = int(
            self.compute_ground_truth_weights(frame_weights, range_interval_m).sum()
        )
        weights = unfiltered_weights = frame_weights[self._prediction_frame_indices]
        ranks = weights.cumsum()
        precisions = []
        for indices, ranges_m in zip(
            self._true_positive_indices, self._prediction_ranges_m, strict=True
        ):
            if range_interval_m is not None:
                weights = unfiltered_weights * _is_in_interval(ranges_m, range_interval_m)
                ranks = weights.cumsum()
            if not ground_truth_count:
                return 0.0 if weights.any() else 100.0
            precisions.append(
                _interpolate_precision(
                    weights[indices].cumsum(), ranks[indices], ground_truth_count
                )
            )
        return 100 * float(np.mean(precisions))


def find_best_threshold(frame_matches: Sequence[FrameMatches]) -> float | None:
    """Return the confidence threshold with the best F1 score over lane segments and crossings.

    True positives are averaged over the matching thresholds. The candidates are 0.01 to 0.99 in
    steps of 0.01, and a tie returns the median of the best ones.

    Returns:
        None if no candidate keeps a true positive.
    """
    matches = [matches for frame in frame_matches for matches in (frame.lanes, frame.crossings)]
    ground_truth_count = sum(len(match.ground_truth_ranges_m) for match in matches)
    confidences = np.concatenate([match.confidences for match in matches])
    true_positives = np.concatenate([match.is_true_positive.mean(axis=0) for match in matches])

    def compute_f1_score(threshold: float) -> float:
        is_kept = confidences >= threshold
        return 2 * true_positives[is_kept].sum() / max(1, is_kept.sum() + ground_truth_count)

    f1_scores = np.array([compute_f1_score(value) for value in _CANDIDATE_CONFIDENCE_THRESHOLDS])
    if not f1_scores.any():
        return None
    best_thresholds = _CANDIDATE_CONFIDENCE_THRESHOLDS[f1_scores == f1_scores.max()]
    return float(best_thresholds[len(best_thresholds) // 2])


def _interpolate_precision(
    true_positive_counts: Ints, ranks: Ints, ground_truth_count: int
) -> Floats:
    """Return (11,) the maximum precision at or above each recall level.

    Precision peaks only at true positives, so the curve is evaluated only there.

    Args:
        true_positive_counts: The cumulative number of true positives at each true positive.
        ranks: The cumulative number of predictions at each true positive.
        ground_truth_count: The denominator of the recall.
    """
    precisions = np.append(true_positive_counts / np.maximum(ranks, 1), 0)  # 0 past the last recall
    envelope = np.maximum.accumulate(precisions[::-1])[::-1]
    # Recall is compared in integers, so that rounding cannot put 7 / 10 below the level 0.7.
    scaled_levels = np.arange(_RECALL_STEPS + 1) * ground_truth_count
    return envelope[np.searchsorted(_RECALL_STEPS * true_positive_counts, scaled_levels)]


def _is_in_interval(ranges_m: Floats, interval_m: RangeInterval) -> Bools:
    min_m, max_m = interval_m
    return (min_m <= ranges_m) & (ranges_m < max_m)
