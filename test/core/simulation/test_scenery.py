"""Rendering and labeling of single frames."""

from dataclasses import replace

import numpy as np
import pytest

from georeformer_core import Pose, Rig
from georeformer_core.hdmap.labeling import label_frame
from georeformer_core.hdmap.vector_map import MapLane
from georeformer_core.simulation.rendering import FAST_TILES
from georeformer_core.simulation.scenery import Appearance, render_frame
from support.examples import make_small_rig
from support.vector_maps import make_lane, make_map, make_two_way_road


def make_front_camera_rig(ground_z):
    """Return one camera whose height above the road does not depend on `ground_z`."""
    camera, offset = make_small_rig().cameras[0], Pose(translation=np.array([0, 0, ground_z]))
    return Rig((replace(camera, ego_from_camera=offset @ camera.ego_from_camera),), ground_z)


@pytest.fixture(scope="module")
def reentering_lane_labels():
    """The labels of a lane that leaves the range and reenters it, and of its successor."""
    left_offset = np.array([0, 1.5])
    successor, detour = (
        MapLane(np.add(centerline, left_offset), np.subtract(centerline, left_offset))
        for centerline in ([(130, 0), (300, 0)], [(90, 0), (100, 40), (110, 40), (130, 0)])
    )
    detour.successors = [successor]
    return label_frame(make_map(detour, successor), Pose.planar(100, 0, 0))


def test_labels_are_clipped_to_the_range(reentering_lane_labels):
    end_points = [segment.centerline[[0, -1], :2] for segment in reentering_lane_labels.segments]
    expected = [[(-10, 0), (-3.75, 25)], [(17.5, 25), (30, 0)], [(30, 0), (50, 0)]]
    np.testing.assert_allclose(end_points, expected, atol=1e-6)


def test_labels_are_connected_only_at_unclipped_ends(reentering_lane_labels):
    assert np.argwhere(reentering_lane_labels.topology).tolist() == [[1, 2]]


def test_clipped_labels_have_unique_ids(reentering_lane_labels):
    assert len({segment.id for segment in reentering_lane_labels.segments}) == 3


def test_varied_look_renders_a_map_of_only_junction_lanes():
    road_map = make_map(make_lane((0, 0, 0), (30, 0, 0), in_junction=True)).flatten()
    scenery = Appearance.sample("varied", np.random.default_rng(0)).build_scenery(road_map, "left")
    assert render_frame(scenery, Pose(), make_front_camera_rig(-0.4), FAST_TILES).labels.segments


def test_images_are_independent_of_ground_z():
    appearance = Appearance.sample("clear", np.random.default_rng(0))
    scenery = appearance.build_scenery(make_two_way_road().flatten(), "right")
    expected, actual = (
        render_frame(scenery, Pose(), make_front_camera_rig(ground_z), FAST_TILES).images[0]
        for ground_z in (0, -0.4)
    )
    np.testing.assert_allclose(actual, expected, atol=1)
