import numpy as np
import pytest

from georeformer_core import Pose
from georeformer_core.ros_io.bag_writer import load_typestore
from georeformer_core.ros_io.sensor_messages import make_odometry, make_transforms
from georeformer_core.runtime.odometry import OdometryBuffer
from georeformer_core.runtime.transforms import TransformTree

NS_PER_MS = 10**6
get_type = load_typestore().types.__getitem__


def compute_true_pose(time_ms):
    return Pose.planar(time_ms / 100, 0, time_ms / 10_000)


def make_buffer(times_ms, transforms=None, base_frame="base_link"):
    buffer = OdometryBuffer(base_frame, transforms or TransformTree())
    for time_ms in times_ms:
        pose = compute_true_pose(time_ms)
        buffer.add_message(make_odometry(get_type, time_ms * NS_PER_MS, pose, None))
    return buffer


@pytest.mark.parametrize("time_ms", [1000, 1030, 1170, 1200, 1280])
def test_pose_is_interpolated_from_out_of_order_messages(time_ms):
    pose = make_buffer([1000, 1200, 1100]).interpolate_pose(time_ms * NS_PER_MS)
    np.testing.assert_allclose(pose.matrix, compute_true_pose(time_ms).matrix, atol=1e-9)


def test_stale_odometry_gives_no_pose():
    assert make_buffer([1000, 1100]).interpolate_pose(1700 * NS_PER_MS) is None


def test_stamp_before_the_first_message_gives_no_pose():
    assert make_buffer([1000, 1100]).interpolate_pose(700 * NS_PER_MS) is None


def test_backward_time_jump_clears_the_buffer():
    assert make_buffer([5000, 5100, 1000]).interpolate_pose(5050 * NS_PER_MS) is None


def test_pose_is_transformed_to_the_base_frame():
    transforms, child_from_axle = TransformTree(), Pose.planar(1.5, 0, np.pi)
    transforms.add_static(make_transforms(get_type, 0, "base_link", [("axle", child_from_axle)]))
    pose = make_buffer([1000], transforms, "axle").interpolate_pose(1000 * NS_PER_MS)
    expected = compute_true_pose(1000) @ child_from_axle
    np.testing.assert_allclose(pose.matrix, expected.matrix, atol=1e-9)
