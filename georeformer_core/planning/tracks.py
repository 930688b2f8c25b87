"""The tracker's state, and its Kalman filter.

State: the points of each element's three lines, in meters in the current ego frame. Each of the 10
positions along an element is an independent filter with one scalar variance, which x, y and z of
the centerline and both boundaries share. The measurement is the same points, so H = I.

Units: the Kalman gain depends only on ratios of variances, so variances are relative. 1 is the
variance of a detection with confidence 1 at the ego origin.

Measurement noise: R = (1 + (range / 18 m)^2) / confidence.

Process noise: Q is the sum of odometry drift, which grows with distance and time, and of the errors
from extrapolating and interpolating a line.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from georeformer_core.geometry.polyline import compute_arc_lengths, compute_spline_weights
from georeformer_core.lane_graph import POINTS_PER_LINE, Extent
from georeformer_core.planning.lane_arrays import LaneArrays
from georeformer_core.planning.motion import MotionStep
from georeformer_core.utils.types import Bools, Floats, Ints

_LAST_INDEX = POINTS_PER_LINE - 1
_TRUNCATION_MARGIN_M = 2.0  # a lane that ends this close to the extent's border continues beyond it
_MIN_TRACK_LENGTH_M = 1.0

_NOISE_DOUBLING_RANGE_M = 18.0
_DRIFT_VARIANCE_PER_M, _DRIFT_VARIANCE_PER_S = 0.03, 0.05
_EXTRAPOLATION_VARIANCE_PER_M = 3.0
# Per squared second difference: resampling 10 points in every frame flattens a long curve.
_INTERPOLATION_VARIANCE_PER_M2 = 1.0

# Time constants of the exponential moving averages.
_CONFIDENCE_RISE_S, _CONFIDENCE_DECAY_S = 0.3, 0.6
_TYPE_SMOOTHING_S = 0.5
_TOPOLOGY_SMOOTHING_S = 0.4


@dataclass(frozen=True, eq=False)
class Tracks(LaneArrays):
    """Elements with variances: either the tracks, or one frame's detections.

    Attributes:
        variances: (n, 10) the state variance P of tracks, or the measurement noise R of detections.
        is_truncated: (n, 2) whether the start and the end are at the border of the graph's extent.
    """

    variances: Floats
    is_truncated: Bools

    @classmethod
    def from_detections(cls, detections: LaneArrays, extent: Extent) -> Self:
        """Attach the measurement noise R to the detections of a graph that covers `extent`."""
        x, y = detections.centerlines[..., 0], detections.centerlines[..., 1]
        range_factors = 1 + (x**2 + y**2) / _NOISE_DOUBLING_RANGE_M**2
        confidence_factors = 1 / detections.confidences.clip(0.01)[:, None]
        return cls(
            **vars(detections),
            variances=range_factors * confidence_factors,
            is_truncated=find_truncated_endpoints(detections, extent),
        )

    def kalman_predict(self, step: MotionStep, extent: Extent) -> Self:
        """Kalman predict step: transform the tracks to the current ego frame, and add Q to P.

        Lanes are static, so the state transition is the inverse of the ego motion `step`. The model
        detects only what is inside `extent`, so each line is also clipped to the border, or
        extrapolated to it if it was truncated. Tracks that leave `extent` are deleted.
        """
        current_from_previous = step.previous_from_current.inverse()
        lines = current_from_previous.apply(self.lines.reshape(-1, 3)).reshape(self.lines.shape)
        centerlines = lines[:, 0]

        # The new points, as fractional indices into the old ones.
        spacings_m = (compute_arc_lengths(centerlines)[:, -1] / _LAST_INDEX).clip(1e-6)
        max_extrapolation = np.minimum(_LAST_INDEX, (step.distance_m + 1) / spacings_m)
        margins_m = _compute_margins(centerlines, extent)
        previous_margins_m = _compute_margins(self.centerlines[:, [0, -1]], extent)
        start_indices = _find_start_indices(
            margins_m, self.is_truncated[:, 0], previous_margins_m[:, 0], max_extrapolation
        )
        end_indices = _LAST_INDEX - _find_start_indices(
            margins_m[:, ::-1], self.is_truncated[:, 1], previous_margins_m[:, 1], max_extrapolation
        )
        indices = np.linspace(start_indices, end_indices, POINTS_PER_LINE, axis=1)
        lines = compute_spline_weights(indices, POINTS_PER_LINE)[:, None] @ lines

        clipped_indices = indices.clip(0, _LAST_INDEX)
        linear_weights = compute_spline_weights(clipped_indices, POINTS_PER_LINE, cubic=False)
        variances = (linear_weights @ self.variances[..., None])[..., 0]
        variances += (
            _EXTRAPOLATION_VARIANCE_PER_M * abs(indices - clipped_indices) * spacings_m[:, None]
        )
        variances += (
            _DRIFT_VARIANCE_PER_M * step.distance_m + _DRIFT_VARIANCE_PER_S * step.duration_s
        )
        second_differences_m = np.linalg.norm(np.diff(centerlines, 2, axis=1), axis=2)
        variances[:, 1:-1] += _INTERPOLATION_VARIANCE_PER_M2 * second_differences_m**2

        lengths_m = (end_indices - start_indices) * spacings_m
        predicted = replace(self, lines=lines, variances=variances)
        return predicted.take(np.flatnonzero(lengths_m > _MIN_TRACK_LENGTH_M))

    def kalman_update(self, indices: Ints, measurements: Self) -> Self:
        """Kalman update step: K = P / (P + R), x += K (z - x), P *= 1 - K.

        Args:
            indices: (m,) the matched tracks. The other tracks keep their predicted state.
            measurements: The m detections that are matched to `indices`.
        """
        lines, variances = self.lines.copy(), self.variances.copy()
        gains = variances[indices] / (variances[indices] + measurements.variances)
        lines[indices] += gains[:, None, :, None] * (measurements.lines - lines[indices])
        variances[indices] *= 1 - gains
        is_truncated = self.is_truncated.copy()
        is_truncated[indices] = measurements.is_truncated
        return replace(self, lines=lines, variances=variances, is_truncated=is_truncated)

    def update_scores(self, indices: Ints, measurements: Self, duration_s: float) -> Self:
        """Update the exponential moving averages of confidences, type scores and topology.

        Args:
            indices: (m,) the matched tracks. The confidences of the other tracks decay toward 0.
            measurements: The m detections that are matched to `indices`.
            duration_s: The time since the previous frame.
        """
        measured_confidences = np.zeros(len(self))
        measured_confidences[indices] = measurements.confidences
        differences = measured_confidences - self.confidences
        confidence_rates = np.where(
            differences > 0,
            _compute_smoothing_factor(duration_s, _CONFIDENCE_RISE_S),
            _compute_smoothing_factor(duration_s, _CONFIDENCE_DECAY_S),
        )

        # A detection that is less confident than its track has proportionally less weight.
        weights = (measurements.confidences / self.confidences[indices].clip(1e-6)).clip(max=1)
        type_scores, topology = self.type_scores.copy(), self.topology.copy()
        type_rates = weights * _compute_smoothing_factor(duration_s, _TYPE_SMOOTHING_S)
        type_scores[indices] += type_rates[:, None, None] * (
            measurements.type_scores - type_scores[indices]
        )
        pairs = np.ix_(indices, indices)
        topology_rate = _compute_smoothing_factor(duration_s, _TOPOLOGY_SMOOTHING_S)
        topology[pairs] += (
            np.outer(weights, weights) * topology_rate * (measurements.topology - topology[pairs])
        )
        return replace(
            self,
            confidences=self.confidences + confidence_rates * differences,
            type_scores=type_scores,
            topology=topology,
            remembered=measured_confidences < self.confidences / 2,
        )

    def reverse_direction(self, mask: Bools) -> Self:
        """Reverse the point order and swap the boundaries of the crossings that `mask` selects."""
        lines, variances = self.lines.copy(), self.variances.copy()
        is_truncated = self.is_truncated.copy()
        lines[mask] = lines[mask][:, [0, 2, 1], ::-1]
        variances[mask], is_truncated[mask] = variances[mask, ::-1], is_truncated[mask, ::-1]
        return replace(self, lines=lines, variances=variances, is_truncated=is_truncated)

    def concatenate(self, other: Self, topology: Floats) -> Self:
        """Return these tracks followed by `other`, with `topology` between all of them."""
        arrays = {
            name: np.concatenate([array, getattr(other, name)])
            for name, array in vars(self).items()
            if name != "topology"
        }
        return replace(self, **arrays, topology=topology)


def find_truncated_endpoints(elements: LaneArrays, extent: Extent) -> Bools:
    """Return (n, 2): whether each element's start and end are at the border of `extent`."""
    return _compute_margins(elements.centerlines[:, [0, -1]], extent) < _TRUNCATION_MARGIN_M


def _compute_smoothing_factor(duration_s: float, time_constant_s: float) -> float:
    return float(1 - np.exp(-duration_s / time_constant_s))


def _compute_margins(points: Floats, extent: Extent) -> Floats:
    """Return each point's distance to the border of `extent` in meters, negative outside."""
    x, y = points[..., 0], points[..., 1]
    x_margins_m = np.minimum(x - extent.min_x, extent.max_x - x)
    y_margins_m = np.minimum(y - extent.min_y, extent.max_y - y)
    return np.minimum(x_margins_m, y_margins_m)


def _find_start_indices(
    margins_m: Floats, is_truncated: Bools, previous_margins_m: Floats, max_extrapolation: Floats
) -> Floats:
    """Return (n,): the fractional point index at which each line enters the extent.

    The index is negative for a line to extrapolate, and the last index for one that is outside.

    Args:
        margins_m: (n, 10) the margin of each point in the current frame.
        is_truncated: (n,) whether the line's start was at the border.
        previous_margins_m: (n,) the margin of the line's start in the previous frame.
        max_extrapolation: (n,) the limit, in multiples of the point spacing.
    """
    # Detections end slightly inside or outside the border. A track keeps that offset.
    offsets_m = np.minimum(previous_margins_m, np.where(is_truncated, _TRUNCATION_MARGIN_M, 0))
    margins_m = margins_m - offsets_m[:, None]
    rows, is_inside = np.arange(len(margins_m)), margins_m >= 0
    inner_indices = is_inside.argmax(axis=1).clip(min=1)
    outer_m, inner_m = margins_m[rows, inner_indices - 1], margins_m[rows, inner_indices]
    border_indices = inner_indices - 1 - outer_m / (inner_m - outer_m).clip(min=1e-6)
    min_indices = np.where(is_truncated & (inner_m > outer_m), -max_extrapolation, 0)
    return np.where(is_inside.any(axis=1), np.maximum(border_indices, min_indices), _LAST_INDEX)
