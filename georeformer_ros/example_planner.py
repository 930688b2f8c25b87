"""An example consumer of `LaneGraph`: it follows the ego lane with pure pursuit."""

import rclpy
from geometry_msgs.msg import TwistStamped
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.time import Time

from georeformer_core.planning.path import plan_path
from georeformer_core.planning.pursuit import DEFAULT_SPEED_M_S, Command, pursue
from georeformer_core.planning.routes import TURN_ANGLES_RAD
from georeformer_core.ros_io.messages import graph_from_message
from georeformer_ros.entry import run_main
from georeformer_ros.msg import LaneGraph
from georeformer_ros.utils import ros_context

MAX_GRAPH_AGE_S = 0.6
STOP_COMMAND = Command()


class ExamplePlanner(Node):
    """Publishes `~/cmd_vel` for each lane graph. The parameters are `turn` and `speed` (m/s)."""

    def __init__(self) -> None:
        super().__init__("example_planner")
        self.declare_parameter("turn", "straight")
        self.declare_parameter("speed", DEFAULT_SPEED_M_S)
        self._frame_id = ""
        self._command_publisher = self.create_publisher(TwistStamped, "~/cmd_vel", 1)
        self.create_subscription(LaneGraph, "georeformer/lane_graph", self._on_graph, 1)
        # The vehicle must also stop if graphs stop arriving.
        self._watchdog = self.create_timer(
            MAX_GRAPH_AGE_S,
            lambda: self.publish_command(STOP_COMMAND),
            clock=Clock(clock_type=ClockType.STEADY_TIME),
        )

    def publish_command(self, command: Command) -> None:
        """Publish a speed and curvature as a twist."""
        message = TwistStamped()
        message.header.stamp = self.get_clock().now().to_msg()
        message.header.frame_id = self._frame_id
        message.twist.linear.x = command.speed_m_s
        message.twist.angular.z = command.speed_m_s * command.curvature
        self._command_publisher.publish(message)

    def _on_graph(self, message: LaneGraph) -> None:
        self._watchdog.reset()
        self._frame_id = message.header.frame_id
        turn, speed = (self.get_parameter(name).value for name in ("turn", "speed"))
        age_s = (self.get_clock().now() - Time.from_msg(message.header.stamp)).nanoseconds / 1e9
        # Check the status first: without perception, an empty graph does not mean an empty road.
        if message.status == LaneGraph.UNAVAILABLE:
            return self._stop_vehicle(message.status_reason)
        if abs(age_s) > MAX_GRAPH_AGE_S:
            return self._stop_vehicle(
                f"the graph's age is {age_s:.1f} s, expected at most {MAX_GRAPH_AGE_S} s. "
                "Check use_sim_time."
            )
        if turn not in TURN_ANGLES_RAD:
            choices = ", ".join(TURN_ANGLES_RAD)
            return self._stop_vehicle(f"`turn` is {turn!r}, expected one of {choices}.")
        # The graph is in the vehicle frame: the vehicle is at the origin and heads along x.
        path = plan_path(graph_from_message(message), turn, min_connection_confidence=0)
        if not len(path):
            return self._stop_vehicle("the vehicle is not in a lane.")
        return self.publish_command(pursue(path, speed))

    def _stop_vehicle(self, reason: str) -> None:
        self.get_logger().warning(f"stopping: {reason}", throttle_duration_sec=5)
        self.publish_command(STOP_COMMAND)


def main() -> None:
    """Run the planner until SIGINT or SIGTERM, and then stop the vehicle."""
    with ros_context() as stop_event:
        node = ExamplePlanner()
        while not stop_event.is_set():
            rclpy.spin_once(node, timeout_sec=0.2)
        node.publish_command(STOP_COMMAND)


if __name__ == "__main__":
    run_main("georeformer_ros.example_planner")
