"""Runs closed-loop episodes, and reports outcomes and the metrics of each postprocess mode."""

import json
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

import numpy as np
import PIL.Image

from georeformer_core.closed_loop.episode import (
    ARRIVED,
    END_OF_MAP,
    FRAME_RATE_HZ,
    Driver,
    Episode,
    EpisodeStep,
)
from georeformer_core.data.lane_table import LaneTable
from georeformer_core.evaluation.matching import FrameMatches, match_frame
from georeformer_core.evaluation.scores import ScoreAccumulator
from georeformer_core.evaluation.temporal_metrics import TemporalMetrics
from georeformer_core.planning import PostprocessMode
from georeformer_core.planning.confidence_filter import ConfidenceFilter
from georeformer_core.planning.postprocess import PostprocessConfig, postprocess
from georeformer_core.planning.tracking import Tracker
from georeformer_core.utils.errors import InputError
from georeformer_core.visualization.overlay import draw_overlay, write_animation

_SCORING_STRIDE = 5  # in frames; consecutive frames are strongly correlated
_ANIMATION_STRIDE = 2  # in frames
_ANIMATION_SPEEDUP = 3
_ANIMATION_HEIGHT_PX = 360
_MAX_ANIMATION_FRAMES = 100


class PostprocessEvaluator:
    """Measures the accuracy, temporal stability and latency of one postprocess mode.

    It post-processes the raw graphs of the episodes again, and does not affect the vehicle. All
    modes are therefore compared on the same frames.
    """

    def __init__(self, mode: PostprocessMode, min_confidence: float) -> None:
        self._config = PostprocessConfig(mode, ConfidenceFilter(min_confidence))
        self._tracker = Tracker()
        self._temporal_metrics = TemporalMetrics()
        self._frame_matches: list[FrameMatches] = []
        self._latencies_s: list[float] = []

    def start_episode(self) -> None:
        """Reset the state that links consecutive frames."""
        self._tracker = Tracker()
        self._temporal_metrics.start_drive()

    def add_step(self, step: EpisodeStep) -> None:
        """Post-process the step's raw graph, and compare the result with the labels."""
        world_from_ego, _, labels = step.frame
        frame_index, start_s = len(self._latencies_s), time.perf_counter()
        result = postprocess(
            step.raw_graph, self._config, self._tracker, step.odometry, step.stamp_ns
        )
        graph = result.graph
        self._latencies_s.append(time.perf_counter() - start_s)
        self._temporal_metrics.add(labels, result.filtered_graph, world_from_ego)
        if frame_index % _SCORING_STRIDE == 0:
            matches = match_frame(LaneTable.from_graph(labels), LaneTable.from_graph(graph))
            self._frame_matches.append(matches)

    def compute_metrics(self) -> dict[str, float]:
        """Return the metrics of all steps, under their keys in drive.json."""
        temporal = self._temporal_metrics
        kept_count = max(1, temporal.kept_count)
        return asdict(ScoreAccumulator(self._frame_matches).compute_scores()) | {
            "jitter_cm": 100 * temporal.jitter_m,
            "lost_percent": 100 * temporal.lost_count / (kept_count + temporal.lost_count),
            "id_switches_percent": 100 * temporal.id_switch_count / kept_count,
            "median_ms": 1e3 * float(np.median(self._latencies_s)),
        }


def run_and_report_episodes(
    episodes: Iterable[Episode], driver: Driver, length_m: float, output_directory: Path
) -> None:
    """Run `episodes`, print each outcome and a summary, and write the report files.

    Args:
        episodes: The episodes, which have not been run.
        driver: The system under test.
        length_m: The distance at which an episode ends successfully.
        output_directory: An existing directory for `drive.json`, and for `drive.gif`, which shows
            the first episode that has a step.

    Raises:
        InputError: Every episode ended at its start pose.
    """
    min_confidence = driver.postprocess_config.confidence_filter.min_confidence
    evaluators = {
        mode: PostprocessEvaluator(mode, min_confidence) for mode in get_args(PostprocessMode)
    }
    outcome_counts, total_distance_m = Counter[str](), 0.0
    route_records, lateral_errors_m = [], []
    animation: list[PIL.Image.Image] = []
    for episode_index, episode in enumerate(episodes):
        is_animated = not animation
        for evaluator in evaluators.values():
            evaluator.start_episode()
        for step_index, step in enumerate(episode.run(driver, length_m)):
            lateral_errors_m.append(step.lateral_error_m)
            for evaluator in evaluators.values():
                evaluator.add_step(step)
            is_drawn = is_animated and step_index % _ANIMATION_STRIDE == 0
            if is_drawn and len(animation) < _MAX_ANIMATION_FRAMES:
                animation.append(_draw_step(episode, step))
        outcome, distance_m = _describe_outcome(episode), episode.vehicle.distance_m
        outcome_counts[outcome] += 1
        total_distance_m += distance_m
        route_records.append(_make_route_record(episode))
        print(f"route {episode_index}: {outcome} after {distance_m:.0f} m", flush=True)
    if not lateral_errors_m:
        raise InputError(
            f"--maps: all {len(route_records)} routes ended at their start pose "
            f"({_format_counts(outcome_counts)}). Use a map with longer connected lanes."
        )

    p95_error_m, max_error_m = np.percentile(lateral_errors_m, [95, 100])
    mean_error_m = np.mean(lateral_errors_m)
    mode_metrics = {mode: evaluator.compute_metrics() for mode, evaluator in evaluators.items()}
    report = {
        "outcomes": outcome_counts,
        "driven_m": round(total_distance_m),
        "lateral_error_m": {"mean": mean_error_m, "p95": p95_error_m, "worst": max_error_m},
        "frames": len(lateral_errors_m),
        "postprocess": mode_metrics,
        "routes": route_records,
    }
    (output_directory / "drive.json").write_text(json.dumps(report, indent=2) + "\n")
    animation_rate_hz = _ANIMATION_SPEEDUP * FRAME_RATE_HZ / _ANIMATION_STRIDE
    write_animation(animation, output_directory / "drive.gif", animation_rate_hz)
    print(
        f"Outcomes of {len(route_records)} routes on {driver.postprocess_config.mode} graphs: "
        f"{_format_counts(outcome_counts)}.\n"
        f"Distance: {total_distance_m:.0f} m. "
        f"Lateral error: mean {mean_error_m:.2f} m, maximum {max_error_m:.2f} m."
    )
    for mode, metrics in mode_metrics.items():
        print(f"{mode:9}", *(f"{name} {value:.1f}" for name, value in metrics.items()), sep="  ")


def _describe_outcome(episode: Episode) -> str:
    """Return the outcome, with a suffix if a completed episode had a wheel departure."""
    if episode.first_wheel_departure and episode.outcome in (ARRIVED, END_OF_MAP):
        return f"{episode.outcome} with a wheel over the line"
    return episode.outcome


def _make_route_record(episode: Episode) -> dict[str, Any]:
    return {
        "outcome": episode.outcome,
        "wheel_foul": episode.first_wheel_departure,
        "driven_m": round(episode.vehicle.distance_m),
        "junctions": episode.navigator.junction_count,
        "missed_turns": episode.navigator.missed_turn_count,
    }


def _format_counts(outcome_counts: Counter[str]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in outcome_counts.most_common())


def _draw_step(episode: Episode, step: EpisodeStep) -> PIL.Image.Image:
    images = dict(zip(episode.rig.names, step.frame.images, strict=True))
    caption = f"{episode.vehicle.distance_m:.0f} m, turn: {step.requested_turn}"
    return draw_overlay(
        images,
        episode.rig,
        step.filtered_graph,
        step.frame.labels,
        caption,
        _ANIMATION_HEIGHT_PX,
        path=step.path,
    )
