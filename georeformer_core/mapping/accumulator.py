"""Tracks the lane graphs of a drive, and accumulates the tracks in the world frame."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from georeformer_core.data.frame_lists import get_stamps_ns
from georeformer_core.data.openlane import DataSet
from georeformer_core.data.predictions import read_prediction_tables
from georeformer_core.geometry.pose import Pose
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.mapping.fused_tracks import FusedTrack, sample_cross_sections
from georeformer_core.planning.lane_arrays import LaneArrays
from georeformer_core.planning.motion import MAX_TIME_STEP_S, MotionValidator
from georeformer_core.planning.tracking import Tracker
from georeformer_core.planning.tracks import find_truncated_endpoints
from georeformer_core.planning.wrong_way import WrongWayDetector, classify_ego_lane
from georeformer_core.utils.errors import InputError, error_context
from georeformer_core.utils.parallel import show_progress
from georeformer_core.utils.types import Floats

_MIN_KEYFRAME_DISTANCE_M = 1.5
_MAX_KEYFRAME_WEIGHT_M = 5.0
_WEIGHT_HALVING_RANGE_M = 25.0
_MAX_SAMPLE_COUNT = 150  # a longer track continues in a new FusedTrack, to bound the update time
_MAX_COORDINATE_M = 100_000.0  # larger coordinates are global ones, such as UTM
# Fewer odometry inconsistencies than this within the window can be errors of the model.
_FATAL_INCONSISTENCY_COUNT, _INCONSISTENCY_WINDOW_NS = 3, 5 * 10**9
_POSE_HINT = "Check the poses: a map needs one continuous drive, with x forward and y left."


class Observation(NamedTuple):
    """One frame of a drive.

    Attributes:
        source: The frame's name in error messages.
        graph: The model's unthresholded output.
        world_from_ego: The pose at `stamp_ns`, or None if there is none.
        stamp_ns: The capture time of the frame's images.
        ground_z: The height of the road in the ego frame, in meters.
    """

    source: str
    graph: LaneGraph
    world_from_ego: Pose | None
    stamp_ns: int
    ground_z: float


class ObservationAccumulator:
    """Fuses the frames of one drive, in order of time.

    Every frame updates the tracker. A frame is a keyframe, and is accumulated, if the vehicle has
    moved 1.5 m since the last one. Its observations are weighted by that distance, so that a
    stationary vehicle adds no evidence, and by their confidence and range. Weights are in meters.

    Attributes:
        lanes: The fused tracks of lane segments.
        crossings: The fused tracks of crossings.
        connection_weights: The total weight of each (predecessor, successor) pair.
        trajectory: The keyframe poses, at the height of the road.
        total_weight_m: The sum of the keyframe weights, which is the upper bound of any weight.
        wrong_way_detector: The detector's state after the last frame.
        had_wrong_way_alarm: Whether the detector raised its alarm in any frame.
    """

    def __init__(self, min_confidence: float) -> None:
        self.lanes: list[FusedTrack] = []
        self.crossings: list[FusedTrack] = []
        self.connection_weights = defaultdict[tuple[FusedTrack, FusedTrack], float](float)
        self.trajectory: list[Pose] = []
        self.total_weight_m = 0.0
        self.wrong_way_detector = WrongWayDetector()
        self.had_wrong_way_alarm = False
        self._min_confidence = min_confidence
        self._tracker = Tracker()
        self._motion_validator = MotionValidator()
        self._active_tracks: dict[int, FusedTrack] = {}  # by the tracker's id
        self._previous_stamp_ns = -1
        self._inconsistency_stamps_ns = deque[int](maxlen=_FATAL_INCONSISTENCY_COUNT)

    def add_frame(
        self, graph: LaneGraph, world_from_ego: Pose, stamp_ns: int, ground_z: float = 0.0
    ) -> None:
        """Add the next frame, with the fields of `Observation`. A repeated stamp is skipped.

        Raises:
            InputError: If the poses are implausible, or repeatedly inconsistent with the lanes.
        """
        if stamp_ns == self._previous_stamp_ns:
            return
        self._previous_stamp_ns = stamp_ns
        direction = classify_ego_lane(graph, self._min_confidence)
        self.wrong_way_detector.add_frame(direction, world_from_ego, stamp_ns)
        self.had_wrong_way_alarm |= self.wrong_way_detector.is_alarmed
        tracked_graph = self._tracker(graph, world_from_ego, stamp_ns)
        self._check_pose(world_from_ego, stamp_ns)

        world_from_road = world_from_ego @ Pose(translation=np.array([0, 0, ground_z]))
        weight_m = _MAX_KEYFRAME_WEIGHT_M
        if self.trajectory:
            displacement_m = world_from_road.translation - self.trajectory[-1].translation
            weight_m = min(weight_m, float(np.linalg.norm(displacement_m)))
        if weight_m >= _MIN_KEYFRAME_DISTANCE_M:
            self.trajectory.append(world_from_road)
            self.total_weight_m += weight_m
            self._add_keyframe(tracked_graph, world_from_ego, weight_m)

    def _check_pose(self, world_from_ego: Pose, stamp_ns: int) -> None:
        step = self._motion_validator.add_pose(world_from_ego, stamp_ns)
        # Any motion is accepted across a gap in the recording.
        if step and step.fault and step.duration_s <= MAX_TIME_STEP_S:
            raise InputError(f"{step.fault}. {_POSE_HINT}")
        if self._tracker.is_odometry_inconsistent:
            stamps_ns = self._inconsistency_stamps_ns
            stamps_ns.append(stamp_ns)
            elapsed_ns = stamp_ns - stamps_ns[0]
            if len(stamps_ns) == stamps_ns.maxlen and elapsed_ns < _INCONSISTENCY_WINDOW_NS:
                raise InputError(
                    f"{self._tracker.reset_reason}. Lanes and odometry were inconsistent "
                    f"{len(stamps_ns)} times in {elapsed_ns / 1e9:.1f} s. {_POSE_HINT}"
                )

    def _add_keyframe(self, graph: LaneGraph, world_from_ego: Pose, weight_m: float) -> None:
        active_ids = {element.id for element in graph.elements}
        self._active_tracks = {
            track_id: track
            for track_id, track in self._active_tracks.items()
            if track_id in active_ids
        }
        elements = LaneArrays.from_graph(graph.confident(self._min_confidence))
        elements = elements.take(np.flatnonzero(~elements.remembered))
        is_truncated = find_truncated_endpoints(elements, graph.extent_m)

        tracks = []
        for i, track_id in enumerate(elements.ids.tolist()):
            ego_samples = sample_cross_sections(elements.lines[i])
            weights = weight_m * elements.confidences[i] * _compute_range_weights(ego_samples[:, 0])
            samples = world_from_ego.apply(ego_samples)
            track = self._active_tracks.get(track_id)
            if track is None or len(track.samples) > _MAX_SAMPLE_COUNT:
                self._active_tracks[track_id] = track = FusedTrack(samples.copy())
                (self.crossings if elements.is_crossing[i] else self.lanes).append(track)
            track.add_observation(samples, weights, elements.type_scores[i], is_truncated[i])
            tracks.append(track)

        for i, j in np.argwhere(elements.topology).tolist():
            range_weight = float(_compute_range_weights(elements.centerlines[j, 0]))
            weight = weight_m * elements.topology[i, j] * range_weight
            self.connection_weights[tracks[i], tracks[j]] += weight


def _compute_range_weights(points: Floats) -> Floats:
    """Return a weight for each ego-frame point (..., 3): 1 at the origin, falling with range."""
    return 1 / (1 + (points[..., 0] ** 2 + points[..., 1] ** 2) / _WEIGHT_HALVING_RANGE_M**2)


def read_observations(drive: DataSet, predictions: Path) -> Iterator[Observation]:
    """Yield each frame of `drive` with its graph from the prediction file `predictions`.

    Raises:
        InputError: If the file has no prediction for a frame.
    """
    tables = read_prediction_tables(predictions)
    if missing_keys := [key for key in drive.keys if key not in tables]:
        raise InputError(
            f"{predictions}: has no prediction for {len(missing_keys)} of the segment's "
            f"{len(drive)} frames, such as {missing_keys[0]}. Run `predict` on this split and "
            "segment."
        )
    stamped_frames = zip(drive, get_stamps_ns(drive.keys), strict=True)
    for frame, stamp_ns in show_progress(stamped_frames, "mapping", len(drive)):
        graph = tables[frame.key].to_graph()
        yield Observation(str(frame.path), graph, frame.world_from_ego, stamp_ns, frame.ground_z)


def accumulate_observations(
    source: Path, observations: Iterable[Observation], min_confidence: float
) -> ObservationAccumulator:
    """Accumulate a whole drive.

    If the first pose is more than 100 km from the world origin, as in UTM coordinates, its x and y
    become the map's origin.

    Args:
        source: The drive's name in error messages.
        observations: The frames in order of time. Those without a pose are skipped.
        min_confidence: The threshold for the tracks that are accumulated.

    Raises:
        InputError: If no frame has a pose, or if the poses are wrong (see `add_frame`).
    """
    accumulator, map_from_world = ObservationAccumulator(min_confidence), None
    for frame_name, graph, world_from_ego, stamp_ns, ground_z in observations:
        if world_from_ego is None:
            continue
        if map_from_world is None:
            is_global = max(abs(world_from_ego.translation)) > _MAX_COORDINATE_M
            origin_m = world_from_ego.translation * [is_global, is_global, 0]
            map_from_world = Pose(translation=-origin_m)
        with error_context(frame_name):
            accumulator.add_frame(graph, map_from_world @ world_from_ego, stamp_ns, ground_z)
    if map_from_world is None:
        raise InputError(
            f"{source}: has no poses. A map needs a `pose` in each frame of a data set, or "
            "odometry on a bag's `odom_topic`."
        )
    return accumulator
