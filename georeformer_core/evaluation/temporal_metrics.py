"""Frame-to-frame stability of predicted lane segments: jitter, lost lanes and ID switches."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from georeformer_core.data.lane_table import LaneTable
from georeformer_core.evaluation.matching import UNMATCHED, match_lane_segments
from georeformer_core.geometry.overlap import project_onto_line
from georeformer_core.geometry.pose import Pose
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.utils.types import Floats


class _MatchedPrediction(NamedTuple):
    id: int
    world_centerline: Floats  # (n, 3) in meters


@dataclass
class TemporalMetrics:
    """Accumulates statistics over consecutive frames.

    They cover each ground-truth lane segment that was matched in one frame and is still labeled
    in the next.

    Attributes:
        lost: The number of those that are unmatched in the next frame.
        kept: The number of those that are matched again, by an overlapping prediction.
        id_switches: The number of kept ones whose prediction changed its ID.
    """

    lost_count: int = 0
    kept_count: int = 0
    id_switch_count: int = 0
    _displacement_sum_m: float = 0.0
    # By ground-truth ID.
    _previous_matches: dict[int, _MatchedPrediction] = field(default_factory=dict)

    @property
    def jitter_m(self) -> float:
        """The mean displacement of a kept centerline between frames, in the world frame."""
        return self._displacement_sum_m / max(1, self.kept_count)

    def start_drive(self) -> None:
        """Clear the previous frame, so that no comparison spans two drives. Counts are kept."""
        self._previous_matches = {}

    def add(self, labels: LaneGraph, predictions: LaneGraph, world_from_ego: Pose) -> None:
        """Update the statistics with the next frame of the drive.

        Args:
            labels: The ground truth. Its IDs must be stable across frames, as the simulator's are.
            predictions: The predicted graph, in the ego frame.
            world_from_ego: The ground-truth vehicle pose.
        """
        assignment = match_lane_segments(
            LaneTable.from_graph(labels), LaneTable.from_graph(predictions)
        )
        matches = {}
        for label, prediction_index in zip(labels.segments, assignment.tolist(), strict=True):
            previous = self._previous_matches.get(label.id)
            if prediction_index == UNMATCHED:
                self.lost_count += previous is not None
                continue
            prediction = predictions.segments[prediction_index]
            current = _MatchedPrediction(prediction.id, world_from_ego.apply(prediction.centerline))
            matches[label.id] = current
            if previous is not None:
                self._compare_predictions(previous, current)
        self._previous_matches = matches

    def _compare_predictions(
        self, previous: _MatchedPrediction, current: _MatchedPrediction
    ) -> None:
        distances_m, indices = project_onto_line(
            current.world_centerline, previous.world_centerline
        )
        # Exclude points beyond the previous endpoints: a lane that is clipped at the edge of the
        # perception range grows and shrinks as the vehicle moves, which is not jitter.
        is_overlapping = (indices > 0) & (indices < len(previous.world_centerline) - 1)
        if is_overlapping.any():
            self.kept_count += 1
            self.id_switch_count += current.id != previous.id
            self._displacement_sum_m += float(np.mean(distances_m[is_overlapping]))
