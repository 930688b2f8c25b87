"""Multi-object tracking of lanes and crossings. `tracks.py` has the state and the noise model."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from georeformer_core.geometry.pose import Pose
from georeformer_core.lane_graph import DEFAULT_MIN_CONNECTION_CONFIDENCE, LaneGraph
from georeformer_core.planning.lane_arrays import LaneArrays, compute_rms_distances
from georeformer_core.planning.motion import MotionValidator
from georeformer_core.planning.nms import merge_clusters, non_maximum_suppression
from georeformer_core.planning.odometry_consistency import OdometryConsistencyCheck
from georeformer_core.planning.repair import connect_lanes, repair
from georeformer_core.planning.tracks import Tracks
from georeformer_core.utils.types import Floats, Ints

# The values of `Tracker.reset_reason` that contain no measurement.
FIRST_FRAME = "this is the first frame"
NO_ODOMETRY = "there is no odometry"

_MAX_TRACK_COUNT = 100
_MIN_CONFIDENCE = 0.08  # of detections and tracks
_NEW_TRACK_CONFIDENCE_RATIO = 0.7  # of the detection's confidence
# Detections are less accurate longitudinally than laterally, so the lateral gate is narrower.
_RMS_GATE_M, _LATERAL_GATE_M = 2.2, 1.5


class Matches(NamedTuple):
    """The m pairs that data association selects.

    Attributes:
        track_indices: (m,) indices into the tracks.
        detection_indices: (m,) indices into the detections.
        measurements: Those m detections, each with the point order of its track.
    """

    track_indices: Ints
    detection_indices: Ints
    measurements: Tracks


class Tracker:
    """Fuses the lane graphs of one drive over time, with odometry and a Kalman filter.

    Attributes:
        reset_reason: Why the last graph is untracked, as a lowercase clause, or else "".
        is_odometry_inconsistent: Whether that reason is a failed `OdometryConsistencyCheck`.
    """

    def __init__(self) -> None:
        self.reset_reason = ""
        self.is_odometry_inconsistent = False
        self._motion_validator = MotionValidator()
        self._consistency_check = OdometryConsistencyCheck()
        self._tracks: Tracks | None = None
        self._next_id = 0

    def __call__(
        self,
        graph: LaneGraph,
        world_from_ego: Pose | None,
        stamp_ns: int,
        min_connection_confidence: float = DEFAULT_MIN_CONNECTION_CONFIDENCE,
    ) -> LaneGraph:
        """Update the tracks with the next frame.

        Args:
            graph: The model's unthresholded output.
            world_from_ego: The odometry pose at `stamp_ns`, or None if there is none.
            stamp_ns: The capture time of the frame's images.
            min_connection_confidence: The threshold above which two lanes are connected.

        Returns:
            The tracks, as a graph with the properties that `repair` guarantees. After a reset, it
            contains only this frame's detections and `tracked` is False.

        Raises:
            InputError: If a point is NaN or infinite.
        """
        self.is_odometry_inconsistent = False
        if world_from_ego is None:
            self._tracks, self.reset_reason = None, NO_ODOMETRY
            return repair(graph, min_connection_confidence)
        detections = _extract_detections(graph)

        def reset_tracks(reason: str) -> LaneGraph:
            self._tracks, self.reset_reason = _suppress_tracks(self._assign_ids(detections)), reason
            return self._build_graph(self._tracks, graph, min_connection_confidence)

        step = self._motion_validator.add_pose(world_from_ego, stamp_ns)
        if step is None or self._tracks is None:
            return reset_tracks(FIRST_FRAME)
        if step.fault:
            return reset_tracks(step.fault)

        tracks = self._tracks.kalman_predict(step, graph.extent_m)
        matches = solve_data_association(tracks, detections)
        if inconsistency := self._consistency_check.check_frame(
            tracks, detections, matches.track_indices, matches.measurements, step.duration_s
        ):
            self.is_odometry_inconsistent = True
            self._consistency_check = OdometryConsistencyCheck()
            return reset_tracks(inconsistency)
        tracks = tracks.kalman_update(matches.track_indices, matches.measurements)
        tracks = tracks.update_scores(matches.track_indices, matches.measurements, step.duration_s)
        tracks = self._create_tracks(tracks, detections, matches)
        self._tracks, self.reset_reason = _suppress_tracks(tracks), ""
        return self._build_graph(self._tracks, graph, min_connection_confidence)

    def _create_tracks(self, tracks: Tracks, detections: Tracks, matches: Matches) -> Tracks:
        """Return `tracks` followed by a new track for each unmatched detection."""
        unmatched = np.setdiff1d(np.arange(len(detections)), matches.detection_indices)
        new_tracks = self._assign_ids(detections.take(unmatched))
        new_tracks = replace(
            new_tracks, confidences=_NEW_TRACK_CONFIDENCE_RATIO * new_tracks.confidences
        )
        # Connections that involve a new track are taken from the detections.
        track_of_detection = np.empty(len(detections), int)
        track_of_detection[matches.detection_indices] = matches.track_indices
        track_of_detection[unmatched] = len(tracks) + np.arange(len(unmatched))
        topology = np.zeros((len(tracks) + len(unmatched),) * 2)
        topology[np.ix_(track_of_detection, track_of_detection)] = detections.topology
        topology[: len(tracks), : len(tracks)] = tracks.topology
        return tracks.concatenate(new_tracks, topology)

    def _assign_ids(self, tracks: Tracks) -> Tracks:
        """Give `tracks` new ids. An id is never reused, even after a reset."""
        first_id, self._next_id = self._next_id, self._next_id + len(tracks)
        return replace(tracks, ids=np.arange(first_id, self._next_id))

    def _build_graph(
        self, tracks: Tracks, template: LaneGraph, min_connection_confidence: float
    ) -> LaneGraph:
        """Return the output graph. Endpoint snapping does not feed back into the filter state."""
        template = replace(template, tracked=not self.reset_reason)
        return connect_lanes(tracks, min_connection_confidence).to_graph(template)


def solve_data_association(tracks: Tracks, detections: Tracks) -> Matches:
    """Data association: Hungarian matching of predicted tracks and detections, with gating.

    A pair passes the gate if both are lanes or both are crossings, the RMS distance between their
    centerlines is below `_RMS_GATE_M`, and, for lanes, the mean lateral offset is below
    `_LATERAL_GATE_M`. The matching maximizes the total affinity, which falls linearly with the RMS
    distance. Affinity is weighted by both confidences, so that a low-confidence duplicate cannot
    take over a lane's track.
    """
    forward_m = compute_rms_distances(tracks.centerlines, detections.centerlines)
    backward_m = compute_rms_distances(tracks.centerlines, detections.centerlines[:, ::-1])
    is_reversed = detections.is_crossing & (backward_m < forward_m)  # crossings are undirected
    distances_m = np.where(is_reversed, backward_m, forward_m)

    affinities = (1 - distances_m / _RMS_GATE_M).clip(0)
    affinities *= tracks.is_crossing[:, None] == detections.is_crossing
    affinities *= np.outer(tracks.confidences, detections.confidences)
    i, j = np.nonzero((affinities > 0) & ~detections.is_crossing)
    offsets_m = _compute_lateral_offsets(tracks.centerlines[i], detections.centerlines[j])
    affinities[i, j] *= offsets_m < _LATERAL_GATE_M

    rows, columns = linear_sum_assignment(affinities, maximize=True)
    is_within_gate = affinities[rows, columns] > 0
    rows, columns = rows[is_within_gate], columns[is_within_gate]
    measurements = detections.take(columns).reverse_direction(is_reversed[rows, columns])
    return Matches(rows, columns, measurements)


def _compute_lateral_offsets(lines: Floats, other_lines: Floats) -> Floats:
    """Return (n,): the mean distance in meters along the normals of `lines`, for n line pairs."""
    points, other_points = lines @ [1, 1j, 0], other_lines @ [1, 1j, 0]  # as x + iy
    tangents = np.gradient(points, axis=1)
    offsets_m = abs(((other_points - points) * tangents.conj()).imag) / abs(tangents).clip(min=1e-6)
    return offsets_m.mean(axis=1)


def _extract_detections(graph: LaneGraph) -> Tracks:
    """Return the most confident elements after cluster merging, with their measurement noise."""
    confidences = sorted((element.confidence for element in graph.elements), reverse=True)
    threshold = max([_MIN_CONFIDENCE, *confidences[_MAX_TRACK_COUNT - 1 :]])
    clusters = merge_clusters(LaneArrays.from_graph(graph.confident(threshold)))
    return Tracks.from_detections(clusters, graph.extent_m)


def _suppress_tracks(tracks: Tracks) -> Tracks:
    """Delete duplicate tracks (NMS), low-confidence tracks, and those beyond the maximum count."""
    tracks = non_maximum_suppression(tracks)
    count = min(_MAX_TRACK_COUNT, int((tracks.confidences >= _MIN_CONFIDENCE).sum()))
    return tracks.take(np.arange(count))
