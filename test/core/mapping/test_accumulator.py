import numpy as np
import pytest
from lanelet2 import geometry
from lanelet2.core import BasicPoint2d

from georeformer_core import InputError, Pose
from support.drives import (
    accumulate_drive,
    add_drive_noise,
    make_highway_drive,
    simulate_labeled_drive,
)
from support.examples import make_graph, make_segment
from support.lanelets import build_lanelet_map, find_ego_lanelets, get_road_lanelets

POSE_FAULTS = {
    "frozen": lambda pose: Pose(),
    "yaw offset": lambda pose: pose @ Pose.planar(0, 0, 0.35),
    "swapped axes": lambda pose: pose @ Pose.planar(0, 0, np.pi / 2),
    "mirrored": lambda pose: Pose.planar(*pose.translation[:2] * [1, -1], -pose.yaw),
    "half scale": lambda pose: Pose(pose.rotation, pose.translation / 2),
}


@pytest.fixture(scope="module", params=[2, 20], ids=["2 Hz", "20 Hz"])
def town_drive(request):
    """The frames and the frame period of a 16 s drive."""
    period_ns = 10**9 // request.param
    frames = simulate_labeled_drive(0, 16 * request.param, period_ns=period_ns)
    return add_drive_noise(frames), period_ns


def test_correct_poses_are_accepted(town_drive, tmp_path):
    frames, period_ns = town_drive
    road_map, _ = build_lanelet_map(frames, tmp_path, period_ns)
    assert get_road_lanelets(road_map)


@pytest.mark.parametrize("fault", POSE_FAULTS)
def test_wrong_poses_raise_an_input_error(town_drive, fault):
    frames, period_ns = town_drive
    with pytest.raises(InputError, match="Check the poses"):
        accumulate_drive([(POSE_FAULTS[fault](pose), graph) for pose, graph in frames], period_ns)


def test_false_positive_detected_while_stationary_is_not_mapped(tmp_path):
    steps_m = np.r_[np.linspace(2, 0, 20), np.zeros(100), np.linspace(0, 2, 20)]
    frames = make_highway_drive([Pose.planar(x, 0, 0) for x in steps_m.cumsum()])
    false_positive = make_segment(9, (5, 15), (25, 20))
    for index in range(22, 118):
        pose, graph = frames[index]
        frames[index] = pose, make_graph([*graph.segments, false_positive])
    road_map, _ = build_lanelet_map(frames, tmp_path)
    assert not geometry.findWithin2d(road_map.laneletLayer, BasicPoint2d(35, 17), 3)


def test_utm_poses_are_made_relative_to_the_first_pose(tmp_path):
    utm_from_local = Pose.planar(456_000, 5_428_000, 0)
    frames = make_highway_drive([Pose.planar(x, 0, 0) for x in range(0, 40, 2)])
    utm_frames = [(utm_from_local @ pose, graph) for pose, graph in frames]
    road_map, _ = build_lanelet_map(utm_frames, tmp_path)
    assert find_ego_lanelets(road_map, Pose.planar(10, 0, 0))
