"""Sampling of trajectories and of poses at curves."""

import numpy as np
import pytest

from georeformer_core.geometry.polyline import compute_length, resample
from georeformer_core.hdmap.labeling import label_frame
from georeformer_core.hdmap.map_files import find_maps, read_map
from georeformer_core.planning.routes import compute_turn_angle, routes_ahead, select_route
from georeformer_core.simulation.towns import generate_town
from georeformer_core.simulation.trajectories import sample_pose_at_curve, sample_trajectory
from support.reference import get_reference_path


@pytest.mark.parametrize("layout", ["regular", "natural"])
def test_trajectory_follows_a_lane_in_its_direction(layout):
    town = generate_town(np.random.default_rng(0), layout=layout)
    for pose in sample_trajectory(town, np.arange(60.0), np.random.default_rng(0)):
        segments = label_frame(town, pose).segments
        centerlines = np.array([resample(segment.centerline, 400) for segment in segments])
        points, steps = centerlines[:, :-1], np.diff(centerlines, axis=1)
        is_aligned = steps[..., 0] > 0.95 * np.linalg.norm(steps, axis=-1)
        assert np.linalg.norm(points[is_aligned], axis=1).min() < 0.7


def test_every_argoverse_map_gives_a_labeled_trajectory():
    paths = find_maps(get_reference_path("data/argoverse_maps"))
    assert len(paths) == 20
    for path in paths:
        road_map = read_map(path).flatten()
        poses = sample_trajectory(road_map, np.arange(40.0), np.random.default_rng(0))
        assert compute_length(np.array([pose.translation for pose in poses])) > 20
        assert all(label_frame(road_map, pose).segments for pose in poses)


def test_curve_sampling_gives_a_curve_ahead_more_often_than_trajectory_sampling():
    rng = np.random.default_rng(0)
    town = generate_town(rng)

    def compute_curve_fraction(poses):
        routes = (select_route(routes_ahead(label_frame(town, pose)), "straight") for pose in poses)
        ego_lanes = [route.segments[0] for route in routes if route]
        return np.mean(
            [
                not lane.in_junction and abs(compute_turn_angle(lane.centerline)) > 0.5
                for lane in ego_lanes
            ]
        )

    trajectory_poses = [sample_trajectory(town, np.zeros(1), rng)[0] for _ in range(30)]
    curve_poses = [sample_pose_at_curve(town, rng) for _ in range(30)]
    baseline_fraction = compute_curve_fraction(trajectory_poses)
    assert compute_curve_fraction(curve_poses) > max(0.5, 3 * baseline_fraction)
