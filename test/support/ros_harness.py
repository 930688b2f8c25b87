"""The harness of the ROS tests: real nodes in separate processes, and mock vehicles as input."""

import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from unittest import mock

import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.serialization import deserialize_message, serialize_message
from visualization_msgs.msg import MarkerArray

from georeformer_core import Pose
from georeformer_core.ros_io.messages import read_stamp_ns
from georeformer_core.ros_io.sensor_messages import make_odometry
from georeformer_ros.msg import LaneGraph
from georeformer_ros.testing.mock_vehicle import MockVehicle
from georeformer_ros.utils import get_message_class
from support.forked_programs import ForkedProgram
from support.reference import ROOT

TIMEOUT_S = 300  # only ends a test that would otherwise hang


class RosHarness:
    """Runs programs in a unique namespace, and records what the perception node publishes.

    Attributes:
        node: The test's own node. It spins only inside `wait_until`.
        graphs, markers, diagnostics: The received messages.
        vehicle, vehicle_node: The running mock vehicle and its node, or None.
    """

    def __init__(self, directory):
        self.namespace = f"/test_{uuid.uuid4().hex}"
        self.node = rclpy.create_node("listener", namespace=self.namespace)
        self.graphs = self.record_topic(LaneGraph, "georeformer/lane_graph")
        self.markers = self.record_topic(MarkerArray, "georeformer/markers")
        self.diagnostics = self.record_topic(DiagnosticArray, "/diagnostics")
        self.vehicle = self.vehicle_node = None
        self._log_path = directory / "log.txt"
        self._log_path.touch()
        self._processes = []
        self._clients = {}
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)

    def close(self):
        self.stop_vehicle()
        for process in self._processes:
            process.send_signal(signal.SIGINT)
        for process in self._processes:
            process.wait(TIMEOUT_S)
        self.node.destroy_node()

    # Processes.

    def start_command(self, *command):
        with self._log_path.open("a") as log:
            self._processes.append(
                subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
            )
        return self._processes[-1]

    def start_program(self, name, *arguments, ros_arguments=(), patch=None, forked=True):
        """Start `georeformer_ros.<name>`, from the fork server or else with `python -m`."""
        module = f"georeformer_ros.{name}"
        arguments = [*arguments, "--ros-args", "-r", f"__ns:={self.namespace}", *ros_arguments]
        if not forked:
            return self.start_command(sys.executable, "-m", module, *arguments)
        self._processes.append(ForkedProgram(module, arguments, self._log_path, patch))
        return self._processes[-1]

    def start_node(self, params_file=None, patch=None, forked=True, **parameters):
        flags = ["--params-file", params_file] if params_file else []
        for name, value in parameters.items():
            flags += ["-p", f"{name}:={value}"]
        return self.start_program(
            "perception_node", ros_arguments=flags, patch=patch, forked=forked
        )

    def interrupt_process(self, process):
        """Send SIGINT, check that no program has logged a traceback, and return the exit status."""
        process.send_signal(signal.SIGINT)
        self.wait_until(lambda: process.poll() is not None)
        assert "Traceback" not in self.read_log()
        return process.poll()

    def kill_process(self, process):
        self._processes.remove(process)
        process.kill()
        process.wait()

    def read_log(self):
        """Return the output of all processes so far."""
        return self._log_path.read_text()

    # Inputs.

    def start_vehicle(self, rig, frames, **options):
        assert self.vehicle is None
        name = f"vehicle_{uuid.uuid4().hex}"
        self.vehicle_node = rclpy.create_node(name, namespace=self.namespace)
        self.vehicle = MockVehicle(self.vehicle_node, rig, frames, **options)
        self.vehicle.publish_extrinsics(rig)
        self.vehicle.start()
        return self.vehicle

    def stop_vehicle(self):
        if self.vehicle:
            self.vehicle.stop()
            self.vehicle_node.destroy_node()
            self.vehicle = self.vehicle_node = None

    def start_odometry(self, topic="odom", speed_m_s=0):
        """Publish the poses of a vehicle that drives along x, at 50 Hz."""
        publisher, clock = self.node.create_publisher(Odometry, topic, 10), self.node.get_clock()
        start_ns = clock.now().nanoseconds

        def publish_pose():
            now_ns = clock.now().nanoseconds
            pose = Pose.planar(speed_m_s * (now_ns - start_ns) / 1e9, 0, 0)
            publisher.publish(make_odometry(get_message_class, now_ns, pose, None))

        self.node.create_timer(0.02, publish_pose)

    def call_service(self, service_type, name, **request):
        if name not in self._clients:  # a new client can miss its first response
            self._clients[name] = self.node.create_client(service_type, f"georeformer/{name}")
        client = self._clients[name]
        self.wait_until(client.service_is_ready)
        future = client.call_async(service_type.Request(**request))
        self.wait_until(future.done)
        return future.result()

    def set_parameter(self, name, value):
        """Return the node's `SetParametersResult`."""
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call_service(SetParameters, "set_parameters", parameters=parameters).results[0]

    # Outputs.

    def record_topic(self, message_class, topic, depth=100):
        """Return a list to which the topic's messages are appended."""
        messages = []
        self.node.create_subscription(message_class, topic, lambda m: messages.append(m), depth)
        return messages

    def get_available_graphs(self):
        return [graph for graph in self.graphs if graph.status != LaneGraph.UNAVAILABLE]

    def find_cycle(self, message):
        """Return the vehicle's trigger cycle that has the message's stamp, or None."""
        stamp_ns = read_stamp_ns(message.header)
        images = (image for image, _ in self.vehicle.published[::-1])
        return next((image.cycle for image in images if image.stamp_ns == stamp_ns), None)

    def wait_until(self, condition):
        """Spin until `condition()` is true and return it. Fail if a process fails before that."""
        deadline_s = time.monotonic() + TIMEOUT_S
        while not (result := condition()):
            has_failed = any(process.poll() for process in self._processes)
            if (has_failed and not condition()) or time.monotonic() > deadline_s:
                pytest.fail(self.read_log())
            self._executor.spin_once(timeout_sec=0.05)
        return result

    def wait_for_log(self, text):
        self.wait_until(lambda: text in self.read_log())

    def wait_for_graph(self, status=LaneGraph.OK, reason=""):
        """Return the next matching graph. Unless UNAVAILABLE, its images are from a later cycle."""
        start_cycle = self.vehicle.cycle
        self.graphs.clear()

        def is_match(graph):
            return (
                graph.status == status
                and reason in graph.status_reason
                and (status == LaneGraph.UNAVAILABLE or (self.find_cycle(graph) or 0) > start_cycle)
            )

        return self.wait_until(lambda: next(filter(is_match, self.graphs), None))

    def wait_for_heartbeats(self):
        """Wait until the last three graphs are UNAVAILABLE."""
        self.wait_until(lambda: [g.status for g in self.graphs[-3:]] == [LaneGraph.UNAVAILABLE] * 3)

    def wait_for_diagnostic(self, subject, level, message=""):
        """Return the values of the next matching diagnostic, by key."""
        name = f"{self.namespace}/georeformer: {subject}"
        self.diagnostics.clear()
        status, *_ = self.wait_until(
            lambda: [
                status
                for array in self.diagnostics
                for status in array.status
                if (status.name, status.level) == (name, level) and message in status.message
            ]
        )
        return {entry.key: entry.value for entry in status.values}


@contextmanager
def open_harness(directory):
    # Only the vehicles in this process get the profile: the programs must select it themselves.
    profile_path = str(ROOT / "config/fastdds.xml")
    with mock.patch.dict(os.environ, FASTRTPS_DEFAULT_PROFILES_FILE=profile_path):
        rclpy.init()
        harness = RosHarness(directory)
    try:
        yield harness
    finally:
        harness.close()
        rclpy.shutdown()


def edit_serialized(serialized, message_class, **fields):
    """Return a serialized message with some fields replaced."""
    message = deserialize_message(serialized, message_class)
    for name, value in fields.items():
        setattr(message, name, value)
    return serialize_message(message)
