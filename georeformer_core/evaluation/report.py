"""The report of `georeformer evaluate`: scores, confidence intervals and an error breakdown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from georeformer_core.data.frame_lists import FrameKey
from georeformer_core.data.openlane import DataSet
from georeformer_core.data.predictions import read_prediction_tables
from georeformer_core.evaluation.matching import (
    CROSSING_THRESHOLDS_M,
    SEGMENT_THRESHOLDS_M,
    SINGLE_THRESHOLD_M,
    FrameMatches,
    match_frame,
)
from georeformer_core.evaluation.scores import (
    RangeInterval,
    RankedPredictions,
    ScoreAccumulator,
    Scores,
)
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.parallel import map_frames, start_parallel_map
from georeformer_core.utils.types import Ints

_RANGE_INTERVALS_M = {"0-15 m": (0, 15), "15-30 m": (15, 30), "30+ m": (30, np.inf)}
_BOOTSTRAP_SAMPLE_COUNT = 500
_WORST_FRAME_COUNT = 5
_SCORE_NAMES = tuple(Scores.__annotations__)


@dataclass(frozen=True)
class FrameScore:
    """The lane segment score of a single frame. The field names are JSON keys."""

    frame: str  # <split>/<segment>/<timestamp>
    AP_ls: float  # in percent
    lanes: int  # the number of ground-truth lane segments


@dataclass(frozen=True)
class EvaluationReport:
    """An evaluation result. `str` formats it as text, and the field names are JSON keys.

    Attributes:
        scores: The scores over all frames.
        frames: The number of frames.
        segments: The number of segments (drives).
        interval_95: Each score's 95% bootstrap confidence interval, or None for a single segment.
        by_distance: The scores in each range interval. A score without ground truth is None.
        boundary_type_accuracy: The percentage of correct types among the boundaries of the matched
            lane segments, or None if none is matched.
        worst_frames: The frames with the lowest AP_ls, in ascending order.
    """

    scores: Scores
    frames: int
    segments: int
    interval_95: dict[str, tuple[float, float]] | None
    by_distance: dict[str, dict[str, float | None]]
    boundary_type_accuracy: float | None
    worst_frames: list[FrameScore]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object of `evaluate --json`, with the scores at the top level."""
        fields = asdict(self)
        return fields.pop("scores") | fields

    def __str__(self) -> str:
        sections = [
            [f"Frames evaluated: {self.frames}. Segments (drives): {self.segments}."],
            self._format_score_table(),
            self._format_legend(),
            [self._format_boundary_type_accuracy()],
            self._format_worst_frames(),
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def _format_score_table(self) -> list[str]:
        rows: dict[str, Iterable[float | None]] = {"Overall": astuple(self.scores)}
        if self.interval_95 is not None:
            rows["  95% CI, lower bound"] = [lower for lower, _ in self.interval_95.values()]
            rows["  95% CI, upper bound"] = [upper for _, upper in self.interval_95.values()]
        for interval_name, scores in self.by_distance.items():
            rows[f"Range {interval_name}"] = scores.values()

        lines = [_format_row("Scores in % (best: 100)", _SCORE_NAMES)]
        for title, values in rows.items():
            cells = ["-" if value is None else f"{value:.2f}" for value in values]
            lines.append(_format_row(title, cells))
        return lines

    def _format_legend(self) -> list[str]:
        segment_thresholds, crossing_thresholds = (
            ", ".join(f"{threshold_m:g}" for threshold_m in thresholds_m)
            for thresholds_m in (SEGMENT_THRESHOLDS_M, CROSSING_THRESHOLDS_M)
        )
        descriptions = {
            "mAP": "Mean of AP_ls and AP_ped.",
            "AP_ls": f"Average precision of lane segments, matched within {segment_thresholds} m.",
            "AP_ped": (
                "Average precision of pedestrian crossings, "
                f"matched within {crossing_thresholds} m."
            ),
            "TOP_lsls": "Average precision of the connections between lane segments (topology).",
            "95% CI": (
                "Confidence interval. Not computed, because it needs at least two segments."
                if self.interval_95 is None
                else f"Confidence interval, from {_BOOTSTRAP_SAMPLE_COUNT} bootstrap samples of "
                "the segments."
            ),
            "Range": "Distance from the vehicle to an element's nearest point. -: no ground truth.",
        }
        return [f"{term:10}{description}" for term, description in descriptions.items()]

    def _format_boundary_type_accuracy(self) -> str:
        title = "Boundary type accuracy (none, solid or dashed)"
        criterion = f"matched within {SINGLE_THRESHOLD_M:g} m"
        if self.boundary_type_accuracy is None:
            return f"{title}: undefined, because no lane segment is {criterion}."
        return f"{title}: {self.boundary_type_accuracy:.2f}% on the lane segments {criterion}."

    def _format_worst_frames(self) -> list[str]:
        lines = [
            f"  {score.frame}  AP_ls {score.AP_ls:5.1f}, ground-truth lane segments: {score.lanes}"
            for score in self.worst_frames
        ]
        return ["Frames with the lowest AP_ls (split/segment/timestamp):", *lines] if lines else []


def evaluate_file(dataset: DataSet, predictions_path: Path, whole_split: bool) -> EvaluationReport:
    """Evaluate a prediction file against the ground truth of a data set.

    Args:
        dataset: The labeled frames to evaluate.
        predictions_path: A `.pkl` or `.jsonl` prediction file.
        whole_split: Whether `dataset` is a complete split. Predictions for other frames are then
            an error, and are otherwise ignored.

    Raises:
        InputError: A file is malformed, a frame has no ground truth or no predictions, or
            `whole_split` is set and the file has additional frames.
    """
    keys = dataset.keys
    # Worker processes parse the ground truth while this process reads the predictions.
    with start_parallel_map(dataset.read_labels, keys) as label_results:
        first_labels = next(label_results)  # an unlabeled split fails before the slow read below
        predictions = read_prediction_tables(predictions_path)
        labels = dict(zip(keys, [first_labels, *label_results], strict=True))

    if missing_keys := [key for key in keys if key not in predictions]:
        raise InputError(
            f"{predictions_path}: lacks {len(missing_keys)} of the {len(keys)} frames to evaluate "
            f"(first: {missing_keys[0]}). Run predict with the same --data, --split, --segment "
            "and --frames."
        )
    if whole_split and (extra_keys := sorted(predictions.keys() - set(keys))):
        raise InputError(
            f"{predictions_path}: has {len(extra_keys)} frames that are not in this split of "
            f"{dataset.root} (first: {extra_keys[0]}). Check that the data set is complete, or "
            "select a subset with --segment or --frames."
        )
    matches = map_frames(lambda key: match_frame(labels[key], predictions[key]), keys, "scoring")
    return build_report(dict(zip(keys, matches, strict=True)))


def build_report(matches_by_frame: Mapping[FrameKey, FrameMatches]) -> EvaluationReport:
    """Aggregate the matches of one or more frames into a report."""
    frame_matches = list(matches_by_frame.values())
    accumulator = ScoreAccumulator(frame_matches)
    segment_names, segment_indices = np.unique(
        [f"{key.split}/{key.segment}" for key in matches_by_frame], return_inverse=True
    )
    is_type_correct = np.concatenate([frame.is_boundary_type_correct for frame in frame_matches])
    type_accuracy = 100 * float(is_type_correct.mean()) if len(is_type_correct) else None
    return EvaluationReport(
        scores=accumulator.compute_scores(),
        frames=len(frame_matches),
        segments=len(segment_names),
        interval_95=_bootstrap_confidence_intervals(accumulator, segment_indices),
        by_distance={
            name: _compute_range_scores(accumulator, interval_m)
            for name, interval_m in _RANGE_INTERVALS_M.items()
        },
        boundary_type_accuracy=type_accuracy,
        worst_frames=_find_worst_frames(matches_by_frame),
    )


def _bootstrap_confidence_intervals(
    accumulator: ScoreAccumulator, segment_indices: Ints
) -> dict[str, tuple[float, float]] | None:
    """Return each score's 95% percentile bootstrap interval, or None for a single segment.

    Whole segments are resampled (cluster bootstrap), because the frames of a drive are correlated.
    `segment_indices` is (frames,), the segment of each frame.
    """
    segment_count = int(segment_indices.max()) + 1
    if segment_count == 1:
        return None
    samples = np.random.default_rng(0).multinomial(
        segment_count, [1 / segment_count] * segment_count, _BOOTSTRAP_SAMPLE_COUNT
    )

    def score_sample(segment_weights: Ints) -> tuple[float, ...]:
        return astuple(accumulator.compute_subset_scores(segment_weights[segment_indices]))

    sample_scores = list(map_frames(score_sample, list(samples), "bootstrapping"))
    lower_bounds, upper_bounds = np.percentile(sample_scores, [2.5, 97.5], axis=0).tolist()
    return dict(zip(_SCORE_NAMES, zip(lower_bounds, upper_bounds, strict=True), strict=True))


def _compute_range_scores(
    accumulator: ScoreAccumulator, interval_m: RangeInterval
) -> dict[str, float | None]:
    """Return the scores in a range interval, with None for those that lack ground truth."""
    scores: dict[str, float | None] = asdict(
        accumulator.compute_subset_scores(range_interval_m=interval_m)
    )
    if not accumulator.lanes.has_ground_truth(interval_m):
        scores.update(mAP=None, AP_ls=None, TOP_lsls=None)
    if not accumulator.crossings.has_ground_truth(interval_m):
        scores.update(mAP=None, AP_ped=None)
    return scores


def _find_worst_frames(matches_by_frame: Mapping[FrameKey, FrameMatches]) -> list[FrameScore]:
    """Return the frames with the lowest AP_ls. Ties prefer more ground-truth lane segments."""
    scores = [
        FrameScore(str(key), RankedPredictions([frame.lanes]).compute_average_precision(), count)
        for key, frame in matches_by_frame.items()
        if (count := len(frame.lanes.ground_truth_ranges_m))
    ]
    return sorted(scores, key=lambda score: (score.AP_ls, -score.lanes))[:_WORST_FRAME_COUNT]


def _format_row(title: str, cells: Sequence[str]) -> str:
    return f"{title:24}" + "".join(f"{cell:>10}" for cell in cells)
