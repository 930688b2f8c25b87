import numpy as np
import pytest

from georeformer_core.hdmap.labeling import label_frame
from georeformer_core.hdmap.lane_matching import LaneMatcher, check_matches
from georeformer_core.hdmap.pose_alignment import align_drive
from georeformer_core.utils.errors import InputError
from support.vector_maps import make_lane, make_map, make_pose, make_two_way_road

CORNER = make_map(make_lane((0, 0), (100, 0)), make_lane((100, 0), (100, 100)))
LEVEL_ROAD = make_map(make_lane((0, 0, 40), (100, 0, 40)))
SLOPE = make_map(make_lane((-100, 0, 30), (200, 0, 60)))


def drive_east(y=0.0, z=0.0, yaw=0.0):
    return [make_pose(x, y, z, yaw) for x in range(10, 90, 2)]


def drive_around_corner(x_offset, y_offset):
    north = [make_pose(100, y, yaw=np.pi / 2) for y in range(10, 90, 2)]
    return [make_pose(x_offset, y_offset) @ pose for pose in drive_east() + north]


@pytest.mark.parametrize("side", ["right", "left"])
def test_traffic_side_follows_the_oncoming_lane(side):
    assert LaneMatcher(make_two_way_road(side)).infer_traffic_side() == side


def test_one_way_roads_have_no_traffic_side():
    assert LaneMatcher(CORNER).infer_traffic_side() is None


def test_two_way_lanelet_has_no_traffic_side():
    vector_map = make_map(make_lane((0, 0), (50, 0)), make_lane((50, 0), (0, 0)))
    assert LaneMatcher(vector_map).infer_traffic_side() is None


def test_pose_under_a_bridge_matches_its_own_level():
    vector_map = make_map(make_lane((-50, 0, 0), (50, 0, 0)), make_lane((0, -50, 6), (0, 50, 6)))
    matches = LaneMatcher(vector_map).match_poses([make_pose(0, 0.5)])
    assert (matches.distances_m[0], matches.heights_m[0]) == pytest.approx((0.5, 0))


@pytest.mark.parametrize(
    ("poses", "message"),
    [
        (drive_east(y=-500, z=40), "median of 500.0 m .* another frame"),
        (drive_east(y=-4, z=40), "median of 4.0 m .* offset"),
        (drive_east(z=40, yaw=np.pi), "run against .* 180 degrees"),
        (drive_east(z=77), "37.0 m above .* vertical datum"),
    ],
)
def test_mismatch_error_gives_the_distance_and_the_cause(poses, message):
    with pytest.raises(InputError, match=message):
        check_matches(LaneMatcher(LEVEL_ROAD).match_poses(poses))


def test_correct_drive_gives_no_warning():
    assert align_drive(LaneMatcher(CORNER), drive_around_corner(0, 0), 0.0).warnings == []


@pytest.mark.parametrize(("x", "y"), [(1.2, -1.2), (4.0, 0.0), (0.0, -1.6)])
def test_constant_offset_is_measured_and_rejected(x, y):
    with pytest.raises(InputError) as error:
        align_drive(LaneMatcher(CORNER), drive_around_corner(x, y), 0.0)
    assert f"(x {x:+.1f} m, y {y:+.1f} m)" in str(error.value)


def test_offset_below_the_limit_is_a_warning():
    drive = align_drive(LaneMatcher(CORNER), drive_around_corner(0, 1.6), 0.0, max_offset_m=2)
    assert "constant offset of 1.6 m" in drive.warnings[0]


def test_brief_deviation_on_a_short_drive_is_only_a_warning():
    poses = drive_around_corner(0, 0)[:46]
    poses[40:] = [make_pose(1.5, 0) @ pose for pose in poses[40:]]
    assert "may have a constant offset" in align_drive(LaneMatcher(CORNER), poses, 0.0).warnings[0]


def test_driving_off_center_in_a_wide_lane_is_no_offset():
    matcher = LaneMatcher(make_map(make_lane((0, 0), (100, 0), width_m=7)))
    assert align_drive(matcher, drive_east(y=-1.7), 0.0).on_map.all()


def test_straight_drive_warns_that_its_offset_is_unobservable():
    assert "has no turn" in align_drive(LaneMatcher(CORNER), drive_east(), 0.0).warnings[0]


def test_drive_that_mostly_leaves_the_map_keeps_its_mapped_part():
    matcher = LaneMatcher(make_map(make_lane((0, 0), (300, 0))))
    drive = align_drive(matcher, [make_pose(x, 0) for x in range(5, 1000, 10)], 0.0)
    assert drive.on_map.tolist() == [True] * 30 + [False] * 70


@pytest.mark.parametrize("ground_z", [0.0, -0.4])
def test_planar_poses_on_a_slope_give_labels_on_the_road_plane(ground_z):
    pose = align_drive(LaneMatcher(SLOPE), drive_east(), ground_z).poses[7]
    (segment,) = label_frame(SLOPE, pose, ground_z).segments
    expected = [(-50, 0, ground_z), (50, 0, ground_z)]
    np.testing.assert_allclose(segment.centerline[[0, -1]], expected, atol=1e-6)


def test_poses_with_heights_but_no_pitch_take_the_slope():
    poses = [make_pose(x, 0, 40 + x / 10) for x in range(10, 90, 2)]
    pose = align_drive(LaneMatcher(SLOPE), poses, 0.0).poses[0]
    assert pose.rotation[2, 0] == pytest.approx(np.sin(np.arctan(0.1)))


def test_planar_poses_stay_on_their_level_under_a_parallel_road():
    upper = make_lane((30, 0.3, 46), (60, 0.3, 46))
    drive = align_drive(LaneMatcher(make_map(upper, *LEVEL_ROAD.lanes)), drive_east(y=0.3), 0.0)
    np.testing.assert_allclose([pose.translation[2] for pose in drive.poses], 40)


def test_wrong_ground_z_error_gives_the_correct_value():
    with pytest.raises(InputError, match=r"give --ground-z -0\.60"):
        align_drive(LaneMatcher(LEVEL_ROAD), drive_east(z=40.6), 0.0)


def test_slightly_wrong_ground_z_is_a_warning():
    drive = align_drive(LaneMatcher(LEVEL_ROAD), drive_east(z=40.15), 0.0)
    assert "give --ground-z -0.15" in drive.warnings[-1]


def test_height_from_map_replaces_another_datum():
    drive = align_drive(LaneMatcher(LEVEL_ROAD), drive_east(z=77), -0.3, height_from_map=True)
    assert drive.poses[0].translation[2] == pytest.approx(40.3)
