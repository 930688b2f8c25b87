"""Tracking, the path and the example planner, on the running node."""

import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import TwistStamped
from nav_msgs.msg import Path

from georeformer_core.planning.tracking import NO_ODOMETRY
from georeformer_ros.msg import LaneGraph
from support.forked_programs import predict_junction


def test_tracking_warns_without_odometry_and_keeps_ids_with_it(harness, small_drive):
    harness.start_node()
    harness.start_vehicle(small_drive.rig, small_drive.frames[:1])
    assert not harness.wait_for_graph().tracked
    harness.wait_for_diagnostic("tracking", DiagnosticStatus.WARN, NO_ODOMETRY)
    harness.wait_for_log("publishing untracked graphs")

    harness.start_odometry()
    harness.wait_for_diagnostic("tracking", DiagnosticStatus.OK)
    harness.graphs.clear()
    harness.wait_until(lambda: [graph.tracked for graph in harness.graphs[-3:]] == [True] * 3)
    first_ids, _, last_ids = ({s.id for s in graph.segments} for graph in harness.graphs[-3:])
    assert first_ids
    assert first_ids == last_ids


def test_path_follows_turn_and_is_empty_while_unavailable(harness, small_drive):
    paths = harness.record_topic(Path, "georeformer/path")
    harness.start_node(patch=predict_junction)
    vehicle = harness.start_vehicle(*small_drive)

    def wait_for_end_pose(condition):
        harness.wait_until(
            lambda: paths and paths[-1].poses and condition(paths[-1].poses[-1].pose)
        )
        return paths[-1].poses[-1].pose

    end_pose = wait_for_end_pose(lambda pose: abs(pose.position.y) < 0.1)
    assert paths[-1].header.frame_id == "base_link"
    assert end_pose.position.x == pytest.approx(40, abs=0.01)

    assert "turn" in harness.set_parameter("turn", "back").reason
    assert harness.set_parameter("turn", "right").successful
    orientation = wait_for_end_pose(lambda pose: pose.position.y < -10).orientation
    assert (orientation.z, orientation.w) == pytest.approx((-(0.5**0.5), 0.5**0.5), abs=0.01)

    vehicle.paused = True
    harness.wait_for_graph(LaneGraph.UNAVAILABLE)
    harness.wait_until(lambda: not paths[-1].poses)


def test_example_planner_stops_if_the_node_is_unavailable_or_killed(harness, small_drive):
    commands = harness.record_topic(TwistStamped, "example_planner/cmd_vel")
    node = harness.start_node(patch=predict_junction)
    planner = harness.start_program(
        "example_planner", ros_arguments=("-p", "turn:=left"), forked=False
    )
    vehicle = harness.start_vehicle(*small_drive)
    harness.wait_until(lambda: commands and commands[-1].twist.linear.x > 5)

    vehicle.paused = True
    harness.wait_for_graph(LaneGraph.UNAVAILABLE)
    harness.wait_until(lambda: commands[-1].twist.linear.x == 0)

    vehicle.paused = False
    harness.wait_until(lambda: commands[-1].twist.linear.x > 5)
    harness.kill_process(node)
    harness.wait_until(lambda: commands[-1].twist.linear.x == 0)
    assert harness.interrupt_process(planner) == 0
