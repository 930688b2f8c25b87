"""The terrain and its local height fields."""

import numpy as np
import pytest

from georeformer_core import Pose
from georeformer_core.simulation.terrain import Terrain


@pytest.mark.parametrize("seed", range(8))
def test_world_height_of_a_point_is_independent_of_the_ego_pose(seed):
    terrain, world_point = Terrain.sample(np.random.default_rng(seed)), np.array([20.0, 8, 0])

    def compute_world_height(planar_pose):
        world_from_ego, height_field = terrain.place_vehicle(planar_pose)
        xy = planar_pose.inverse().apply(world_point)[:2]
        return world_from_ego.apply(np.array([*xy, height_field.compute_heights(xy)]))[2]

    expected_m = compute_world_height(Pose.planar(35, -5, 2.0))
    assert compute_world_height(Pose.planar(0, 0, 0.3)) == pytest.approx(expected_m, abs=0.04)
