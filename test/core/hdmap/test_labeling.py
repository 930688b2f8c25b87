import numpy as np
import pytest

from georeformer_core.hdmap.labeling import label_frame
from support.vector_maps import make_lane, make_map, make_pose


def test_lane_is_clipped_to_the_range_in_the_ego_frame():
    vector_map = make_map(make_lane((7, -200), (7, 200)))
    (segment,) = label_frame(vector_map, make_pose(10, 0, yaw=np.pi / 2)).segments
    np.testing.assert_allclose(segment.centerline[[0, -1]], [(-50, 3, 0), (50, 3, 0)], atol=1e-9)


def test_flat_map_ignores_the_height_and_pitch_of_the_pose():
    pose = make_pose(0, 0, z=30, pitch=0.1)
    (segment,) = label_frame(make_map(make_lane((0, 0), (40, 0))), pose, ground_z=-0.4).segments
    np.testing.assert_allclose(segment.centerline[-1], (40, 0, -0.4))


def test_lane_that_reenters_the_range_gives_two_segments_with_different_ids():
    vector_map = make_map(make_lane((0, 0), (70, 0), (70, 10), (0, 10)))
    assert len({segment.id for segment in label_frame(vector_map, make_pose(0, 0)).segments}) == 2


def test_successor_is_connected_where_the_shared_endpoint_is_in_range():
    second = make_lane((20, 0), (40, 0))
    vector_map = make_map(make_lane((0, 0), (20, 0), successors=[second]), second)
    assert label_frame(vector_map, make_pose(0, 0)).topology.tolist() == [[0, 1], [0, 0]]


def test_successor_is_not_connected_where_the_shared_endpoint_is_out_of_range():
    second = make_lane((60, 0), (0, 10))
    vector_map = make_map(make_lane((0, 0), (60, 0), successors=[second]), second)
    assert label_frame(vector_map, make_pose(0, 0)).topology.tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize(("z", "expected_id"), [(0, 0), (6, 1)])
def test_only_the_vehicles_level_of_a_bridge_is_labeled(z, expected_id):
    vector_map = make_map(make_lane((-60, 0, 0), (60, 0, 0)), make_lane((0, -60, 6), (0, 60, 6)))
    labels = label_frame(vector_map, make_pose(0, 0, z))
    assert [segment.id for segment in labels.segments] == [expected_id]


def test_steep_road_is_level_in_the_frame_of_a_vehicle_on_it():
    vector_map = make_map(make_lane((-100, 0, -15), (100, 0, 15)))
    (segment,) = label_frame(vector_map, make_pose(0, 0, pitch=np.arctan(0.15))).segments
    np.testing.assert_allclose(segment.centerline[[0, -1]], [(-50, 0, 0), (50, 0, 0)], atol=1e-9)


def test_slope_ahead_keeps_its_heights():
    vector_map = make_map(make_lane((0, 0, 100), (100, 0, 108)))
    (segment,) = label_frame(vector_map, make_pose(0, 0, 100)).segments
    np.testing.assert_allclose(segment.centerline[-1], (50, 0, 4))


def test_crossing_is_clipped_to_the_range():
    corners = [(10, 20), (10, 30), (13, 30), (13, 20)]
    vector_map = make_map(make_lane((0, 0), (20, 0)), crossings=[corners])
    (crossing,) = label_frame(vector_map, make_pose(0, 0)).crossings
    np.testing.assert_allclose(crossing.outline[:, :2], [(10, 20), (10, 25), (13, 25), (13, 20)])
