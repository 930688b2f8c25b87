"""Detects driving against the ego lane, which is the symptom of a wrong `traffic_side`.

A model assigns lane directions by the traffic side. With the wrong side, it reverses every lane of
a two-way road, including the ego lane.
"""

import math
from enum import IntEnum

import numpy as np

from georeformer_core.geometry.overlap import MAX_LEVEL_DIFFERENCE_M, project_onto_line
from georeformer_core.geometry.polyline import compute_heading
from georeformer_core.geometry.pose import Pose
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.utils.traffic_side import TrafficSide

_MAX_OFFSET_M = 1.7  # from the ego origin to the ego lane's centerline
_MIN_HEADING_COSINE = 0.7  # a lane at more than 45 degrees is a crossing street
_MIN_CONFIDENCE_RATIO = 0.5  # of the model's threshold; the wrong side lowers confidences
_MIN_THRESHOLD = 0.1  # below it, some query lies on the ego lane in either direction
_MIN_OPPOSED_RATIO = 2.0  # of the opposed lane's confidence to the aligned lane's

# The score is the distance driven against the ego lane minus the distance driven along it.
# An overtake follows correct driving and so starts from the minimum; a wrong side does not.
_MIN_SCORE_M, _CLEAR_SCORE_M, _ALARM_SCORE_M, _MAX_SCORE_M = -110.0, 20.0, 40.0, 60.0
_MIN_STEP_M = 1.0  # so that the pose noise of a stationary vehicle does not accumulate
_MAX_STEP_M = 10.0  # so that no single frame decides
_MAX_SPEED_M_S = 10.0  # faster driving counts by time, since a fast overtake is long
_ASSUMED_SPEED_M_S = 3.0  # without odometry
_MIN_MAJORITY_M, _MIN_MAJORITY_RATIO = 10.0, 2.0


class LaneDirection(IntEnum):
    """The ego lane's direction relative to the vehicle's heading, as its sign in the score."""

    ALIGNED = -1
    UNKNOWN = 0
    OPPOSED = 1


def classify_ego_lane(graph: LaneGraph, min_confidence: float) -> LaneDirection:
    """Classify an unthresholded `graph`, from a model whose threshold is `min_confidence`."""
    min_confidence = max(min_confidence, _MIN_THRESHOLD)
    lowest = _MIN_CONFIDENCE_RATIO * min_confidence
    aligned = opposed = 0.0
    for segment in graph.segments:
        if segment.confidence < lowest / _MIN_OPPOSED_RATIO:
            continue
        line = segment.centerline
        (offset_m,), (index,) = project_onto_line(np.zeros((1, 2)), line)
        if offset_m < _MAX_OFFSET_M and abs(line[round(index), 2]) < MAX_LEVEL_DIFFERENCE_M + 1:
            cosine = math.cos(compute_heading(line, index))
            if cosine > _MIN_HEADING_COSINE:
                aligned = max(aligned, segment.confidence)
            elif cosine < -_MIN_HEADING_COSINE:
                opposed = max(opposed, segment.confidence)
    # A lane for both directions is two coincident segments, and is aligned.
    if aligned >= min_confidence or aligned >= max(opposed, lowest):
        return LaneDirection.ALIGNED
    if opposed >= max(_MIN_OPPOSED_RATIO * aligned, lowest):
        return LaneDirection.OPPOSED
    return LaneDirection.UNKNOWN


class WrongWayDetector:
    """A bounded cumulative sum (CUSUM) with hysteresis, over the frames of a drive in order."""

    def __init__(self) -> None:
        self.is_alarmed = False
        self.opposed_m = self.aligned_m = 0.0  # totals
        self._score_m = 0.0
        self._previous: tuple[Pose | None, int] | None = None

    @property
    def is_mostly_opposed(self) -> bool:
        """The verdict on all frames so far, which a drive too short for an alarm also gets."""
        return self.opposed_m >= max(_MIN_MAJORITY_M, _MIN_MAJORITY_RATIO * self.aligned_m)

    def add_frame(
        self, direction: LaneDirection, world_from_ego: Pose | None, stamp_ns: int
    ) -> None:
        step_m = self._measure_step(world_from_ego, stamp_ns)
        self.opposed_m += step_m * (direction == LaneDirection.OPPOSED)
        self.aligned_m += step_m * (direction == LaneDirection.ALIGNED)
        self._score_m = min(max(self._score_m + direction * step_m, _MIN_SCORE_M), _MAX_SCORE_M)
        self.is_alarmed = self._score_m >= (_CLEAR_SCORE_M if self.is_alarmed else _ALARM_SCORE_M)

    def start_drive(self) -> None:
        """Reset the score and the alarm for another drive. The totals are kept."""
        self.is_alarmed, self._score_m, self._previous = False, 0.0, None

    def format_totals(self) -> str:
        share = self.opposed_m / (self.opposed_m + self.aligned_m or 1)
        return f"The ego lane is opposed on {share:.0%} of the distance with a known direction."

    def _measure_step(self, pose: Pose | None, stamp_ns: int) -> float:
        """Return the forward distance that this frame stands for, in meters."""
        previous, self._previous = self._previous, (pose, stamp_ns)
        if previous is None or (seconds := (stamp_ns - previous[1]) / 1e9) <= 0:
            return 0.0
        if pose is None or previous[0] is None:
            return min(_ASSUMED_SPEED_M_S * seconds, _MAX_STEP_M)
        forward_m = -float((pose.inverse() @ previous[0]).translation[0])
        if abs(forward_m) < _MIN_STEP_M:
            self._previous = previous
            return 0.0
        return max(0.0, min(forward_m, _MAX_SPEED_M_S * seconds, _MAX_STEP_M))


def describe_wrong_way(traffic_side: TrafficSide) -> str:
    """Return the diagnosis and the fix for an alarm on graphs predicted with `traffic_side`."""
    other_side = "left" if traffic_side == "right" else "right"
    return (
        "the vehicle keeps driving against the lane that it is in, so `traffic_side` "
        f"({traffic_side}) is probably wrong. Set `traffic_side` to {other_side} "
        f"(--traffic-side {other_side} in a command)."
    )
