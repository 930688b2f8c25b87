"""The selection of a bag's odometry topic."""

import subprocess
import sys

import pytest
from rosbags.rosbag2 import Reader, Writer

from georeformer_core import InputError
from georeformer_core.ros_io.bag_reader import open_bag
from georeformer_core.ros_io.bag_writer import load_typestore, write_bag
from georeformer_core.runtime.bag_frames import BagFrameReader
from georeformer_core.runtime.settings import NodeSettings
from support.examples import make_small_rig
from support.small_scenes import simulate_small


@pytest.fixture(scope="module")
def source_bag(tmp_path_factory):
    directory = tmp_path_factory.mktemp("odometry")
    write_bag(simulate_small(directory / "data", rig=make_small_rig()), directory / "bag")
    return directory / "bag"


@pytest.fixture
def read_first_pose(source_bag, tmp_path):
    """Return a function that reads the first pose of a bag with odometry on `topics`."""

    def read_pose(topics, pose_required=True, **settings):
        with Reader(source_bag) as reader, Writer(tmp_path / "bag", version=8) as writer:
            for source, receive_time_ns, data in reader.messages():
                for topic in topics if source.topic == "/odom" else [source.topic]:
                    connection = writer.add_connection(
                        topic, source.msgtype, typestore=load_typestore()
                    )
                    writer.write(connection, receive_time_ns, data)
        with open_bag(tmp_path / "bag") as bag:
            frame_reader = BagFrameReader(bag, NodeSettings(**settings), "", pose_required)
            (frame,) = frame_reader.read_frames()
        return frame.pose

    return read_pose


@pytest.mark.parametrize(
    ("topics", "odom_topic"),
    [(["/ekf/state"], ""), (["/odom", "/wheels"], ""), (["/ekf", "/wheels"], "ekf")],
    ids=["only topic", "default topic", "configured topic"],
)
def test_odometry_topic_is_selected(read_first_pose, topics, odom_topic):
    assert read_first_pose(topics, odom_topic=odom_topic) is not None


def test_bag_without_odometry_has_no_poses(read_first_pose):
    assert read_first_pose([]) is None


def test_ambiguous_odometry_error_lists_the_topics(read_first_pose):
    with pytest.raises(InputError, match=r"2 odometry topics \(/ekf, /wheels\).*odom_topic"):
        read_first_pose(["/ekf", "/wheels"])


def test_ambiguous_odometry_gives_no_poses_if_they_are_optional(read_first_pose):
    assert read_first_pose(["/ekf", "/wheels"], pose_required=False) is None


def test_missing_odom_topic_error_lists_the_alternatives(read_first_pose):
    with pytest.raises(InputError, match=r"`odom_topic` is /gps.*one of /odom, /wheels"):
        read_first_pose(["/odom", "/wheels"], odom_topic="gps")


def test_bag_reader_does_not_import_torch():
    modules = "georeformer_core.offline.bag_settings, georeformer_core.runtime.bag_frames"
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
