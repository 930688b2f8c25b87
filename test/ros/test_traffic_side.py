"""`traffic_side` and `odom_topic` on the running node."""

import pytest
from diagnostic_msgs.msg import DiagnosticStatus

from georeformer_core.planning.path import plan_path
from georeformer_core.ros_io.messages import graph_from_message
from georeformer_ros.msg import LaneGraph
from support.small_scenes import simulate_small

ODOM_TOPIC = "localization/state"


@pytest.fixture(scope="module")
def left_hand_drive(tmp_path_factory):
    (frame,) = simulate_small(tmp_path_factory.mktemp("left"), traffic_side="left")
    images, rig = frame.read_cameras()
    return rig, [images]


def test_left_hand_node_tracks_the_ego_lane_with_poses_from_odom_topic(harness, left_hand_drive):
    harness.start_node(traffic_side="left", odom_topic=ODOM_TOPIC)
    harness.start_vehicle(*left_hand_drive)
    harness.wait_for_diagnostic(
        "tracking", DiagnosticStatus.WARN, f"{harness.namespace}/{ODOM_TOPIC}"
    )
    harness.start_odometry(ODOM_TOPIC)
    graph, *_ = harness.wait_until(lambda: [graph for graph in harness.graphs if graph.tracked])
    assert graph.status == LaneGraph.OK
    assert len(plan_path(graph_from_message(graph), min_connection_confidence=0))


def test_wrong_traffic_side_degrades_the_status_and_names_the_fix(harness, left_hand_drive):
    harness.start_node(odom_topic=ODOM_TOPIC)
    harness.start_vehicle(*left_hand_drive)
    harness.start_odometry(ODOM_TOPIC, speed_m_s=10)
    graph = harness.wait_for_graph(LaneGraph.DEGRADED, "Set `traffic_side` to left")
    assert not graph.missing_cameras
    values = harness.wait_for_diagnostic("lane graph", DiagnosticStatus.WARN, "is probably wrong")
    assert values["traffic side"] == "right"
