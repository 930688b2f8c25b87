"""The tracker's innovation check: detects odometry that disagrees with the lanes' motion."""

import math

import numpy as np

from georeformer_core.planning.tracks import Tracks
from georeformer_core.utils.types import Ints

_MIN_CONFIDENCE = 0.5  # of the tracks and detections that the check uses
_MIN_SAMPLE_COUNT = 6  # with fewer elements or endpoints, the respective test is skipped
_MIN_MATCH_RATIO = 0.2
_MAX_ERROR_M, _MAX_MEAN_ERROR_M = 1.5, 0.7
_ERROR_TIME_CONSTANT_S = 1.0
_YAW_LEVER_ARM_M = 25.0  # converts a yaw error to a displacement


class OdometryConsistencyCheck:
    """Compares the tracks, as predicted from the odometry, with each frame's detections.

    The check fails if too few confident elements are matched, or if the median innovation of the
    matched endpoints exceeds a limit, either in this frame or as a moving average.
    """

    def __init__(self) -> None:
        self._mean_error_m = np.zeros(3)  # moving average of x, y and scaled yaw

    def check_frame(
        self,
        tracks: Tracks,
        detections: Tracks,
        track_indices: Ints,
        measurements: Tracks,
        duration_s: float,
    ) -> str:
        """Return the violated limit as a lowercase clause, or "" if the odometry is consistent.

        Args:
            tracks: All tracks, after the Kalman predict step.
            detections: All detections of the frame.
            track_indices: (m,) the matched tracks.
            measurements: The m detections that are matched to `track_indices`.
            duration_s: The time since the previous frame.
        """
        confident_count = min(
            (elements.confidences > _MIN_CONFIDENCE).sum() for elements in (tracks, detections)
        )
        pair_confidences = np.minimum(tracks.confidences[track_indices], measurements.confidences)
        is_confident = pair_confidences > _MIN_CONFIDENCE
        match_count = is_confident.sum()
        if (
            confident_count >= _MIN_SAMPLE_COUNT
            and match_count < _MIN_MATCH_RATIO * confident_count
        ):
            return (
                f"only {match_count} of {confident_count} confident lanes and crossings are at the "
                f"position that odometry predicts (minimum {_MIN_MATCH_RATIO:.0%})"
            )

        # A longitudinal error is observable only at endpoints that the extent does not truncate.
        is_usable = is_confident[:, None] & ~measurements.is_truncated
        is_usable &= ~tracks.is_truncated[track_indices]
        if is_usable.sum() < _MIN_SAMPLE_COUNT:
            return ""
        predicted, measured = (
            centerlines[:, [0, -1], :2][is_usable] @ [1, 1j]  # as x + iy
            for centerlines in (tracks.centerlines[track_indices], measurements.centerlines)
        )
        innovations_m, yaw_errors_rad = measured - predicted, np.angle(measured * predicted.conj())
        error_m = np.median(
            [innovations_m.real, innovations_m.imag, yaw_errors_rad * _YAW_LEVER_ARM_M], axis=1
        )
        # At a high frame rate, wrong odometry causes an error that is small but persistent.
        smoothing = 1 - math.exp(-duration_s / _ERROR_TIME_CONSTANT_S)
        self._mean_error_m += smoothing * (error_m - self._mean_error_m)

        if (displacement_m := math.hypot(*error_m[:2])) >= _MAX_ERROR_M:
            return (
                f"lane displacement differs from odometry by {displacement_m:.1f} m "
                f"(limit {_MAX_ERROR_M} m)"
            )
        if (mean_displacement_m := math.hypot(*self._mean_error_m)) >= _MAX_MEAN_ERROR_M:
            return (
                f"lane displacement differs from odometry by {mean_displacement_m:.2f} m, averaged "
                f"over {_ERROR_TIME_CONSTANT_S:.0f} s (limit {_MAX_MEAN_ERROR_M} m)"
            )
        return ""
