"""One closed-loop episode: render, perceive, plan and control until a termination condition."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from georeformer_core.closed_loop.drive_monitor import DriveMonitor, LaneStatus, Navigator
from georeformer_core.closed_loop.vehicle import SimulatedVehicle
from georeformer_core.geometry.camera import Camera, Rig
from georeformer_core.geometry.overlap import project_onto_line
from georeformer_core.geometry.polyline import compute_heading, compute_length
from georeformer_core.geometry.pose import Pose
from georeformer_core.hdmap.vector_map import MapLane, VectorMap
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.planning import Turn
from georeformer_core.planning.path import plan_path
from georeformer_core.planning.postprocess import PostprocessConfig, postprocess
from georeformer_core.planning.pursuit import Command, pursue
from georeformer_core.planning.tracking import Tracker
from georeformer_core.simulation.map_library import crop_large_map
from georeformer_core.simulation.rendering import FAST_TILES
from georeformer_core.simulation.scene_config import SceneConfig
from georeformer_core.simulation.scenery import Appearance, RenderedFrame, render_frame
from georeformer_core.simulation.trajectories import sample_route
from georeformer_core.utils.random_streams import RandomStream, make_rng
from georeformer_core.utils.types import Floats, Pixels

# The outcomes other than lane departures, as written to drive.json.
ARRIVED = "arrived"
END_OF_MAP = "reached the map's end"
STOPPED = "stopped"

FRAME_RATE_HZ = 5
_LATENCY_S = 0.1  # from the images to the command
_MAX_DOWNSCALE = 4  # the bundled model's input has an even lower resolution
_MIN_IMAGE_WIDTH_PX = 320  # a data set's rig may already have small images
_STOP_TIMEOUT_S = 5
_MIN_PROGRESS_M = 1.0  # within the stop timeout
_END_OF_MAP_MARGIN_M = 20.0
_START_ROUTE_LENGTH_M = 500.0
_MIN_START_LANE_LENGTH_M = 15.0  # the distance before the first split or junction
_START_STATION_M = 2.0


class EpisodeStep(NamedTuple):
    """The inputs and results of one control cycle."""

    stamp_ns: int
    frame: RenderedFrame
    odometry: Pose
    raw_graph: LaneGraph  # the model's output
    filtered_graph: LaneGraph  # after post-processing and the confidence filter
    requested_turn: Turn
    path: Floats  # (n, 3) in the ego frame
    lateral_error_m: float


@dataclass(frozen=True)
class Driver:
    """The system under test.

    Attributes:
        perceive: Returns the lane graph for images by camera name, their rig and the odometry.
        postprocess_config: The post-processing between that graph and the path planner.
    """

    perceive: Callable[[Mapping[str, Pixels], Rig, Pose], LaneGraph]
    postprocess_config: PostprocessConfig


class Episode:
    """One episode, on one of `config.maps` or in a generated town.

    Its towns have their own random stream, so they never occur in training or in `simulate`.

    Attributes:
        road_map: The ground-truth map.
        rig: The cameras, downscaled for faster rendering.
        vehicle: The simulated vehicle.
        navigator: The source of turn requests, which also counts junctions and missed turns.
        outcome: The termination reason: `ARRIVED`, `END_OF_MAP`, `STOPPED`, or a lane departure
            of the vehicle's center. It is empty until the episode ends.
        first_wheel_departure: The first lane departure of a wheel, or "". It does not end the
            episode.
    """

    def __init__(self, seed: int, index: int, config: SceneConfig) -> None:
        rng = make_rng(RandomStream.EPISODE, seed, index)
        self.road_map, self._traffic_side = config.create_network(index, "town", rng)
        self._appearance = Appearance.sample(config.look, rng)
        rig = config.create_rig(self._traffic_side, rng)
        self.rig = replace(rig, cameras=tuple(map(_downscale_camera, rig.cameras)))
        odometry_rng, navigation_rng = rng.spawn(2)
        self.vehicle = SimulatedVehicle(_sample_start_pose(self.road_map, rng), odometry_rng)
        self.navigator = Navigator(navigation_rng)
        self.outcome = ""
        self.first_wheel_departure = ""
        self._recent_distances_m = deque[float](maxlen=_STOP_TIMEOUT_S * FRAME_RATE_HZ)

    def run(self, driver: Driver, length_m: float) -> Iterator[EpisodeStep]:
        """Drive up to `length_m`, and yield each step before its command takes effect."""
        vehicle, monitor = self.vehicle, DriveMonitor(self.road_map)
        start_xy = vehicle.pose.translation[None, :2]
        visible_map = crop_large_map(self.road_map, start_xy, length_m + FAST_TILES[0].range_m)
        scenery = self._appearance.build_scenery(visible_map, self._traffic_side)
        tracker, command = Tracker(), Command()
        for frame_number in count(1):
            status = monitor.check_pose(vehicle.pose)
            self.first_wheel_departure = self.first_wheel_departure or status.wheel_departure
            self.navigator.observe_lane(status.lane)
            self._recent_distances_m.append(vehicle.distance_m)
            self.outcome = self._check_termination(status, length_m)
            if self.outcome:
                return

            stamp_ns, odometry = frame_number * 10**9 // FRAME_RATE_HZ, vehicle.odometry
            frame = render_frame(scenery, vehicle.pose, self.rig, FAST_TILES)
            images = dict(zip(self.rig.names, frame.images, strict=True))
            raw_graph = driver.perceive(images, self.rig, odometry)
            result = postprocess(raw_graph, driver.postprocess_config, tracker, odometry, stamp_ns)
            graph, turn = result.filtered_graph, self.navigator.requested_turn
            path = plan_path(graph, turn)
            yield EpisodeStep(
                stamp_ns, frame, odometry, raw_graph, graph, turn, path, status.lateral_error_m
            )

            vehicle.apply_command(command, _LATENCY_S)  # the previous command is still active
            command = pursue(path)
            vehicle.apply_command(command, 1 / FRAME_RATE_HZ - _LATENCY_S)

    def _check_termination(self, status: LaneStatus, length_m: float) -> str:
        """Return the outcome, or "" if the episode continues."""
        if status.center_departure:
            return status.center_departure
        if self.vehicle.distance_m >= length_m:
            return ARRIVED
        if status.lane is not None and _is_near_end_of_map(status.lane, self.vehicle.pose):
            return END_OF_MAP
        distances_m = self._recent_distances_m
        is_window_full = len(distances_m) == distances_m.maxlen
        progress_m = distances_m[-1] - distances_m[0]
        return STOPPED if is_window_full and progress_m < _MIN_PROGRESS_M else ""


def _downscale_camera(camera: Camera) -> Camera:
    factor = min(_MAX_DOWNSCALE, max(1, camera.width_px // _MIN_IMAGE_WIDTH_PX))
    return camera.resize(camera.width_px // factor, camera.height_px // factor)


def _sample_start_pose(road_map: VectorMap, rng: np.random.Generator) -> Pose:
    """Return a pose near the start of a long route, outside junctions if possible."""
    route = sample_route(road_map, _START_ROUTE_LENGTH_M, rng)
    candidates = (
        lane
        for lane in route
        if not lane.in_junction and compute_length(lane.centerline) > _MIN_START_LANE_LENGTH_M
    )
    centerline = next(candidates, route[0]).centerline
    world_from_lane = Pose.planar(
        centerline[0, 0], centerline[0, 1], compute_heading(centerline, 0)
    )
    return world_from_lane @ Pose.planar(_START_STATION_M, 0, 0)


def _is_near_end_of_map(lane: MapLane, world_from_ego: Pose) -> bool:
    """Return whether every route from the pose on `lane` ends within `_END_OF_MAP_MARGIN_M`."""

    def reaches_margin(lane: MapLane, distance_to_lane_end_m: float) -> bool:
        return distance_to_lane_end_m >= _END_OF_MAP_MARGIN_M or any(
            reaches_margin(successor, distance_to_lane_end_m + compute_length(successor.centerline))
            for successor in lane.successors
        )

    projection = project_onto_line(world_from_ego.translation[None], lane.centerline)
    remaining_centerline = lane.centerline[int(projection.point_index[0]) :]
    return not reaches_margin(lane, compute_length(remaining_centerline))
