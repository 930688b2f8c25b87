import shutil
from collections import defaultdict

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from georeformer_core.data.openlane import DataSet
from georeformer_core.ros_io.bag_writer import write_bag
from georeformer_core.ros_io.messages import graph_from_message, read_pose, read_stamp_ns
from support.examples import collect_points
from support.reference import get_reference_path


def write_and_read_bag(segment, output_directory):
    """Return the messages by topic, deserialized with only the definitions stored in the bag."""
    bag_path = output_directory / "bag"
    write_bag(segment, bag_path)
    messages = defaultdict(list)
    with AnyReader([bag_path]) as bag:
        for connection, _, data in bag.messages():
            messages[connection.topic].append(bag.deserialize(data, connection.msgtype))
    return dict(messages)


def get_static_transforms(messages):
    transforms = messages["/tf_static"][0].transforms
    return {stamped.child_frame_id: stamped.transform for stamped in transforms}


@pytest.fixture(scope="module")
def real_bag(tmp_path_factory):
    """An unlabeled Argoverse 2 frame, and the messages of its bag."""
    segment = DataSet(get_reference_path("data/argoverse_frames"), "test", "4612f4a4")
    (frame,) = segment
    return frame, write_and_read_bag(segment, tmp_path_factory.mktemp("real_bag"))


@pytest.fixture(scope="module")
def simulated_bag(simulated_root, tmp_path_factory):
    """Simulated frames whose info files declare lens distortion, and the messages of their bag."""
    directory = tmp_path_factory.mktemp("simulated_bag")
    root = shutil.copytree(simulated_root, directory / "data")
    for path in root.rglob("*-ls.json"):
        path.write_text(
            path.read_text().replace(
                '"distortion": [0.0, 0.0, 0.0]', '"distortion": [-0.2, 0.1, 0.3]'
            )
        )
    segment = DataSet(root, "val", "00001")
    return list(segment), write_and_read_bag(segment, directory)


def test_images_are_not_reencoded(real_bag):
    frame, messages = real_bag
    for name, sensor in frame.sensors.items():
        (image,) = messages[f"/camera/{name}/image_raw/compressed"]
        assert image.data.tobytes() == sensor.image_path.read_bytes()


def test_camera_headers_have_image_stamp_and_optical_frame(real_bag):
    frame, messages = real_bag
    for name, sensor in frame.sensors.items():
        for topic in "image_raw/compressed", "camera_info":
            (message,) = messages[f"/camera/{name}/{topic}"]
            assert read_stamp_ns(message.header) == int(sensor.image_path.stem)
            assert message.header.frame_id == f"{name}_optical"


def test_calibration_is_preserved(real_bag):
    frame, messages = real_bag
    transforms = get_static_transforms(messages)
    for name, sensor in frame.sensors.items():
        (camera_info,) = messages[f"/camera/{name}/camera_info"]
        np.testing.assert_array_equal(camera_info.k, sensor.intrinsics.ravel())
        transform = transforms[f"{name}_optical"]
        pose = read_pose(transform.translation, transform.rotation)
        np.testing.assert_allclose(pose.matrix, sensor.ego_from_camera.matrix, atol=1e-6)


def test_footprint_frame_is_at_road_height(real_bag):
    _, messages = real_bag
    assert get_static_transforms(messages)["base_footprint"].translation.z == -0.33


def test_unlabeled_frames_have_no_ground_truth_topic(real_bag):
    _, messages = real_bag
    assert "/true_lane_graph" not in messages


def test_ground_truth_topic_equals_labels(simulated_bag):
    frames, messages = simulated_bag
    for frame, message in zip(frames, messages["/true_lane_graph"], strict=True):
        graph = graph_from_message(message)
        np.testing.assert_allclose(collect_points(graph), collect_points(frame.labels), atol=1e-5)
        np.testing.assert_array_equal(graph.topology, frame.labels.topology)
        expected_kinds = [1 + segment.in_junction for segment in frame.labels.segments]
        assert [segment.kind for segment in message.segments] == expected_kinds


def test_odometry_poses_equal_frame_poses(simulated_bag):
    frames, messages = simulated_bag
    for frame, odometry in zip(frames, messages["/odom"], strict=True):
        pose = read_pose(odometry.pose.pose.position, odometry.pose.pose.orientation)
        np.testing.assert_allclose(pose.matrix, frame.world_from_ego.matrix, atol=1e-9)


def test_odometry_twist_has_forward_speed(simulated_bag):
    _, messages = simulated_bag
    assert 5.5 < messages["/odom"][-1].twist.twist.linear.x < 11.5


def test_simulated_cameras_have_frame_id_prefix(simulated_bag):
    _, messages = simulated_bag
    camera_info = messages["/camera/ring_side_left/camera_info"][0]
    assert camera_info.header.frame_id.startswith("georeformer_sim_")


def test_distortion_in_info_files_is_ignored(simulated_bag):
    _, messages = simulated_bag
    assert not messages["/camera/ring_side_left/camera_info"][0].d.any()


def test_counter_timestamps_become_stamps_half_a_second_apart(tmp_path):
    segment = DataSet(get_reference_path("data/carla_frames"), "val", "0001")
    images = write_and_read_bag(segment, tmp_path)["/camera/ring_rear_left/image_raw/compressed"]
    first_stamp_ns, second_stamp_ns = (read_stamp_ns(image.header) for image in images)
    assert (second_stamp_ns - first_stamp_ns) / 1e9 == pytest.approx(0.5)
