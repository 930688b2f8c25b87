"""The weighted mean of all observations of one tracked lane or crossing, in the world frame.

A lane is stored as samples (n, 3, 3): n cross-sections, each with a centerline point, a left
boundary point and a right boundary point, in meters.
"""

from dataclasses import dataclass, field

import numpy as np

from georeformer_core.geometry.overlap import MAX_LEVEL_DIFFERENCE_M, project_onto_line
from georeformer_core.geometry.polyline import (
    compute_arc_lengths,
    compute_length,
    interpolate,
    sample_spline,
)
from georeformer_core.lane_graph import LineType
from georeformer_core.utils.types import Bools, Floats

SAMPLE_SPACING_M = 2.0
_MIN_ENDPOINT_WEIGHT_RATIO = 0.5  # of the minimum weight of a sample


def sample_cross_sections(lines: Floats) -> Floats:
    """Convert an element's lines (3, points, 3) to samples about `SAMPLE_SPACING_M` apart."""
    count = 2 + int(compute_length(lines[0]) / SAMPLE_SPACING_M)
    return sample_spline(lines, count).swapaxes(0, 1)


@dataclass(eq=False)
class FusedTrack:
    """A running weighted mean, which is extended as more of the element comes into range.

    Attributes:
        samples: (n, 3, 3) the mean cross-sections.
        weights: (n,) the total observation weight of each sample.
        type_votes: (2, 3) the weighted votes for each `LineType`, for the left and right boundary.
        endpoint_sums: (2, 3, 3) the weighted sums of the observed start and end cross-sections.
        endpoint_weights: (2,) the total weights in `endpoint_sums`.
    """

    samples: Floats
    weights: Floats = field(init=False)
    type_votes: Floats = field(default_factory=lambda: np.zeros((2, len(LineType))))
    endpoint_sums: Floats = field(default_factory=lambda: np.zeros((2, 3, 3)))
    endpoint_weights: Floats = field(default_factory=lambda: np.zeros(2))

    def __post_init__(self) -> None:
        self.weights = np.zeros(len(self.samples))

    @property
    def boundary_types(self) -> tuple[LineType, LineType]:
        """The left and the right type with the most votes."""
        left, right = map(LineType, self.type_votes.argmax(axis=1).tolist())
        return left, right

    def add_observation(
        self, samples: Floats, weights: Floats, type_scores: Floats, is_truncated: Bools
    ) -> None:
        """Update the mean with one frame's observation.

        Args:
            samples: (m, 3, 3) the observed cross-sections, in the world frame.
            weights: (m,) their weights.
            type_scores: (2, 3) as `LaneArrays.type_scores`.
            is_truncated: (2,) whether the start and the end are at the border of the graph's
                extent, and thus are not endpoints of the lane itself.
        """
        self._extend_samples(samples)
        distances_m, indices = project_onto_line(self.samples[:, 0], samples[:, 0])
        knots = np.arange(len(samples), dtype=float)
        observed = _interpolate_samples(samples, knots, indices)
        is_observed = (indices > 0) & (indices < knots[-1]) | (distances_m < SAMPLE_SPACING_M / 8)
        is_observed &= abs(observed[:, 0, 2] - self.samples[:, 0, 2]) < MAX_LEVEL_DIFFERENCE_M
        added_weights = np.interp(indices, knots, weights) * is_observed
        self.weights += added_weights
        gains = added_weights / self.weights.clip(min=1e-9)
        self.samples += gains[:, None, None] * (observed - self.samples)

        self.type_votes += weights.mean() * type_scores
        endpoint_weights = weights[[0, -1]] * ~is_truncated
        self.endpoint_sums += endpoint_weights[:, None, None] * samples[[0, -1]]
        self.endpoint_weights += endpoint_weights

    def extract_samples(self, min_weight: float) -> Floats:
        """Return the range of samples that reach `min_weight`, trimmed to the mean endpoints.

        Fewer than two samples are returned if the element has too few observations.
        """
        supported = np.flatnonzero(self.weights >= min_weight)
        if len(supported) < 2:
            return self.samples[:0]
        samples = self.samples[supported[0] : supported[-1] + 1]
        # Each iteration trims the start and reverses the samples, so the second trims the end.
        for endpoint_sum, weight in zip(self.endpoint_sums, self.endpoint_weights, strict=True):
            if weight >= _MIN_ENDPOINT_WEIGHT_RATIO * min_weight and len(samples) > 1:
                endpoint = endpoint_sum / weight
                (distance_m,), (index,) = project_onto_line(endpoint[:1], samples[:, 0])
                if distance_m < 2 * SAMPLE_SPACING_M:
                    samples = np.concatenate([[endpoint], samples[int(index + 1.5) :]])
            samples = samples[::-1]
        return samples

    def _extend_samples(self, observed: Floats) -> None:
        """Add samples of weight 0 where the observation extends beyond either end."""
        arc_lengths_m = compute_arc_lengths(observed[:, 0])
        _, indices = project_onto_line(self.samples[[0, -1], 0], observed[:, 0])
        start_m, end_m = np.interp(indices, np.arange(len(observed)), arc_lengths_m)
        head_m = np.arange(start_m - SAMPLE_SPACING_M, 0, -SAMPLE_SPACING_M)[::-1]
        tail_m = np.arange(end_m + SAMPLE_SPACING_M, arc_lengths_m[-1], SAMPLE_SPACING_M)
        head = _interpolate_samples(observed, arc_lengths_m, head_m)
        tail = _interpolate_samples(observed, arc_lengths_m, tail_m)
        self.samples = np.concatenate([head, self.samples, tail])
        self.weights = np.concatenate([np.zeros(len(head)), self.weights, np.zeros(len(tail))])


def _interpolate_samples(samples: Floats, knots: Floats, targets: Floats) -> Floats:
    return interpolate(samples.reshape(-1, 9), knots, targets).reshape(-1, 3, 3)
