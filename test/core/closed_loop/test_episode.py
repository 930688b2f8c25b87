"""Closed-loop episodes on ground-truth graphs, on corrupted graphs, and with camera faults."""

from types import SimpleNamespace

import numpy as np
import pytest

from georeformer_core.closed_loop.drive_monitor import OFF_ROAD, ONCOMING_LANE
from georeformer_core.closed_loop.episode import ARRIVED, STOPPED, Driver, Episode
from georeformer_core.hdmap.labeling import label_frame
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.planning.confidence_filter import ConfidenceFilter
from georeformer_core.planning.postprocess import PostprocessConfig
from georeformer_core.simulation.scene_config import SceneConfig
from support.examples import make_graph, make_segment


def run_on_labels(length_m, transform_labels):
    """Run an episode whose perception output is `transform_labels` of the ground truth."""
    episode = Episode(7, 0, SceneConfig())
    episode.rig = episode.rig.select_cameras(episode.rig.names[:1])  # the images are unused
    start_pose = episode.vehicle.pose
    driver = Driver(
        lambda *_: transform_labels(label_frame(episode.road_map, episode.vehicle.pose)),
        PostprocessConfig("repaired", ConfidenceFilter(0.5)),
    )
    errors_m = [step.lateral_error_m for step in episode.run(driver, length_m)]
    return SimpleNamespace(episode=episode, start_pose=start_pose, lateral_errors_m=errors_m)


@pytest.fixture(scope="module")
def ground_truth_run():
    return run_on_labels(200, lambda labels: labels)


def test_vehicle_arrives_within_its_lane_on_ground_truth(ground_truth_run):
    episode = ground_truth_run.episode
    assert (episode.outcome, episode.first_wheel_departure) == (ARRIVED, "")
    assert max(ground_truth_run.lateral_errors_m) < 0.4


def test_vehicle_takes_the_requested_turns_on_ground_truth(ground_truth_run):
    navigator = ground_truth_run.episode.navigator
    assert navigator.junction_count > 0
    assert navigator.missed_turn_count == 0


def test_odometry_drift_is_nonzero_and_bounded(ground_truth_run):
    vehicle = ground_truth_run.episode.vehicle
    estimated_pose = ground_truth_run.start_pose @ vehicle.odometry
    assert 0.05 < np.linalg.norm(estimated_pose.translation - vehicle.pose.translation) < 15


def test_vehicle_does_not_move_on_empty_graphs():
    episode = run_on_labels(100, lambda _: LaneGraph()).episode
    assert (episode.outcome, episode.vehicle.distance_m) == (STOPPED, 0)


def test_laterally_shifted_lanes_cause_a_wheel_departure():
    def shift_lanes(labels):
        offset_m = np.array([0, -1.2, 0])
        segments = (lane.map_lines(lambda points: points + offset_m) for lane in labels.segments)
        return LaneGraph(tuple(segments), (), labels.topology)

    episode = run_on_labels(200, shift_lanes).episode
    assert episode.first_wheel_departure in (OFF_ROAD, ONCOMING_LANE)


def test_departure_of_the_vehicle_center_ends_the_episode():
    diverging_lane = make_graph([make_segment(0, (-10, 2), (50, -10))])
    episode = run_on_labels(200, lambda _: diverging_lane).episode
    assert episode.outcome in (OFF_ROAD, ONCOMING_LANE)


@pytest.mark.parametrize("fault", ["black images", "no front cameras"])
def test_bundled_model_stops_without_a_departure_after_a_camera_fault(demo_predictor, fault):
    episode, fault_distance_m = Episode(5, 0, SceneConfig()), 5

    def perceive(images, rig, odometry):
        if episode.vehicle.distance_m > fault_distance_m:
            if fault == "black images":
                images = {name: np.zeros_like(image) for name, image in images.items()}
            else:
                rig = rig.select_cameras(name for name in rig.names if "front" not in name)
        return demo_predictor(images, rig, odometry)

    list(
        episode.run(
            Driver(perceive, PostprocessConfig("tracked", demo_predictor.card.trust())), 100
        )
    )

    assert (episode.outcome, episode.first_wheel_departure) == (STOPPED, "")
    assert episode.vehicle.distance_m > fault_distance_m
