"""Load test: measure the node's latency and memory with full-size cameras and periodic faults."""

import argparse
import json
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.serialization import deserialize_message
from tf2_msgs.msg import TFMessage

from georeformer_core.data.openlane import DataSet
from georeformer_core.geometry.camera import Rig
from georeformer_core.geometry.pose import Pose
from georeformer_core.ros_io.messages import Status, make_header, read_stamp_ns
from georeformer_core.ros_io.sensor_messages import BASE_FRAME, WORLD_FRAME, make_transforms
from georeformer_core.simulation.benchmark_frames import render_benchmark_frames
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.images import Image, decode_image
from georeformer_ros.msg import LaneGraph
from georeformer_ros.testing.mock_vehicle import MockVehicle
from georeformer_ros.utils import get_message_class, make_unique_namespace, ros_context, run_program

_FRAME_COUNT = 6
_CYCLES_PER_FRAME = 50  # each frame repeats, so that its lanes are tracked
_WARM_UP_S = 3.0
_DRAIN_TIME_S = 3.0
_FAULT_DURATION_S = 3.0
_TIME_JUMP_S = 2.05
_MEMORY_SAMPLE_PERIOD_S = 5.0
_MEMORY_BIN_COUNT = 6  # the report has the median memory of each of this many time spans
_MOTION_PERIOD_S = 0.02  # of /tf and odometry


def inject_faults(vehicle: MockVehicle, rig: Rig) -> Iterator[str]:
    """Alternately start a fault and yield its name, and end it and yield "". It never stops."""
    for index, camera in cycle(enumerate(vehicle.cameras.values())):
        for name, target, attribute, faulty_value in (
            ("a dead camera", camera, "cycle_interval", 0),
            ("a lagging camera", camera, "latency_s", 0.8),
            ("broken images", camera, "images", [_corrupt_image(camera.images[0])]),
            ("a camera on another clock", camera, "clock_offset_s", 1000.0),
            ("a pause", vehicle, "paused", True),
        ):
            original_value = getattr(target, attribute)
            setattr(target, attribute, faulty_value)
            yield name
            setattr(target, attribute, original_value)
            yield ""

        vehicle.clock_offset_s -= _TIME_JUMP_S
        yield "a jump back in time"
        vehicle.clock_offset_s += _TIME_JUMP_S
        yield ""

        yaw = Pose.planar(0, 0, 0.001 * (index + 1))
        rotated = (replace(c, ego_from_camera=yaw @ c.ego_from_camera) for c in rig.cameras)
        vehicle.publish_extrinsics(replace(rig, cameras=tuple(rotated)))
        yield "a new calibration"
        yield ""


def _corrupt_image(serialized: bytes) -> bytes:
    """Erase the JPEG signature of a compressed image, or give a raw one an unknown encoding."""
    return serialized.replace(b"\xff\xd8\xff", b"\0\0\0", 1).replace(b"bgr8", b"nv12", 1)


class _ReceivedGraph(NamedTuple):
    stamp_ns: int
    status: int
    arrival_s: float


class LoadMonitor:
    """Publishes odometry, schedules faults, and measures the node with process id `node_pid`."""

    def __init__(self, node: Node, vehicle: MockVehicle, node_pid: int) -> None:
        self._node = node
        self._vehicle = vehicle
        self._node_pid = node_pid
        self._graphs: list[_ReceivedGraph] = []
        self._memory_samples_mib: list[float] = []
        self._fault_counts = Counter[str]()
        self._stage_times_ms = defaultdict[str, list[float]](list)
        node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)
        node.create_subscription(LaneGraph, "georeformer/lane_graph", self._on_graph, 100, raw=True)
        self._tf_publisher = node.create_publisher(TFMessage, "/tf", 100)
        self._odometry_publisher = node.create_publisher(Odometry, "odom", 10)
        node.create_timer(_MOTION_PERIOD_S, self._publish_motion)

    @property
    def has_ok_graph(self) -> bool:
        return any(graph.status == Status.OK for graph in self._graphs)

    def start_measurement(self, faults: Iterator[str], fault_period_s: float) -> None:
        """Start measuring, with one of `inject_faults`' faults per period, or none if it is 0."""

        def start_fault() -> None:
            self._fault_counts[next(faults)] += 1
            end_timer.reset()

        def end_fault() -> None:
            next(faults)
            end_timer.cancel()

        self._vehicle.published.clear()
        self._node.create_timer(_MEMORY_SAMPLE_PERIOD_S, self._sample_memory)
        end_timer = self._node.create_timer(_FAULT_DURATION_S, end_fault, autostart=False)
        if fault_period_s:
            self._node.create_timer(fault_period_s, start_fault)

    def stop_measurement(self) -> None:
        """Stop the vehicle and all timers. Graphs that still arrive are counted."""
        self._vehicle.stop()
        for timer in self._node.timers:
            timer.cancel()

    def build_report(self) -> dict[str, object]:
        """Return the measurements. Latency is from a set's last image to the graph's arrival.

        Raises:
            InputError: If no graph arrived.
        """
        cycles_by_stamp = {image.stamp_ns: image.cycle for image, _ in self._vehicle.published}
        graph_times_s = {
            cycles_by_stamp[graph.stamp_ns]: graph.arrival_s
            for graph in self._graphs
            if graph.status != Status.UNAVAILABLE and graph.stamp_ns in cycles_by_stamp
        }
        last_image_times_s = {
            image.cycle: time_s
            for image, time_s in self._vehicle.published
            if time_s < graph_times_s.get(image.cycle, np.inf)  # a later image is not in the graph
        }
        cycles = sorted(last_image_times_s)[1:-1]  # the first and the last may be partial
        latencies_ms = [
            1e3 * (graph_times_s[index] - last_image_times_s[index])
            for index in cycles
            if index in graph_times_s
        ]
        if not latencies_ms:
            raise InputError("the node published no lane graph. See its log above.")
        p50_ms, p99_ms, max_ms = np.percentile(latencies_ms, [50, 99, 100]).round(1).tolist()
        memory_bins = np.array_split(self._memory_samples_mib, _MEMORY_BIN_COUNT)
        return {
            "sets": len(cycles),
            "graphs": len(latencies_ms),
            "graphs_percent": round(100 * len(latencies_ms) / len(cycles), 2),
            "p50_ms": p50_ms,
            "p99_ms": p99_ms,
            "worst_ms": max_ms,
            "stages_ms": {name: round(median(ms), 1) for name, ms in self._stage_times_ms.items()},
            "memory_mib": [round(median(samples)) for samples in memory_bins if len(samples)],
            "faults": dict(self._fault_counts),
        }

    def _on_graph(self, serialized: bytes) -> None:
        arrival_s = time.monotonic()  # before deserializing, which is not the node's latency
        graph = deserialize_message(serialized, LaneGraph)
        self._graphs.append(_ReceivedGraph(read_stamp_ns(graph.header), graph.status, arrival_s))

    def _on_diagnostics(self, diagnostics: DiagnosticArray) -> None:
        for status in diagnostics.status:
            if status.name == f"{self._node.get_namespace()}/georeformer: lane graph":
                for entry in status.values:
                    if entry.key.endswith(" time (ms)"):
                        self._stage_times_ms[entry.key.split()[0]].append(float(entry.value))

    def _publish_motion(self) -> None:
        now_ns = self._node.get_clock().now().nanoseconds
        self._tf_publisher.publish(
            make_transforms(get_message_class, now_ns, WORLD_FRAME, [(BASE_FRAME, Pose())])
        )
        header = make_header(get_message_class, now_ns, WORLD_FRAME)
        self._odometry_publisher.publish(Odometry(header=header))

    def _sample_memory(self) -> None:
        """Record RssAnon, which excludes shared libraries and the shared memory of DDS."""
        status = Path(f"/proc/{self._node_pid}/status").read_text()
        for kib in re.findall(r"RssAnon:\s+(\d+)", status):
            self._memory_samples_mib.append(int(kib) / 1024)


def _load_frames(
    data_root: Path | None, split: str, decode: bool
) -> tuple[Sequence[dict[str, Image]], Rig]:
    """Return the images of a few frames that share one rig, and that rig."""
    if data_root is None:
        frames = [(sample.images, sample.rig) for sample in render_benchmark_frames(_FRAME_COUNT)]
    else:
        frames = [frame.read_cameras() for frame in islice(DataSet(data_root, split), _FRAME_COUNT)]
    _, rig = frames[0]
    return [
        {name: decode_image(image)[0] if decode else image for name, image in images.items()}
        for images, frame_rig in frames
        if frame_rig == rig
    ], rig


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("load", description=__doc__)
    add_argument = parser.add_argument
    add_argument("--minutes", type=float, default=1.0, help="duration in minutes (default: 1)")
    add_argument("--rate", type=float, default=10.0, help="image sets per second (default: 10)")
    add_argument(
        "--transport",
        choices=["compressed", "raw"],
        default="compressed",
        help="image transport (default: compressed)",
    )
    add_argument("--model", default="demo", help="the node's `model` parameter (default: demo)")
    add_argument(
        "--fault-every",
        type=float,
        default=60.0,
        metavar="S",
        help="seconds between injected faults, or 0 for none (default: 60)",
    )
    add_argument("--data", type=Path, help="data set whose first frames replace simulated ones")
    add_argument("--split", default="val", help="split of --data (default: val)")
    arguments = parser.parse_args()
    for name in "minutes", "rate":
        if not getattr(arguments, name) > 0:
            parser.error(f"--{name} is {getattr(arguments, name):g}, expected a value above 0")
    if arguments.fault_every and not arguments.fault_every > _FAULT_DURATION_S:
        parser.error(
            f"--fault-every is {arguments.fault_every:g}, expected 0 or more than the duration "
            f"of a fault ({_FAULT_DURATION_S:g} s)"
        )
    return arguments


def main() -> None:
    """Run the load test, and print its report as JSON."""
    arguments = _parse_arguments()
    frames, rig = _load_frames(arguments.data, arguments.split, arguments.transport == "raw")
    parameters = {
        "model": arguments.model,
        "transport": arguments.transport,
        "cameras": rig.names,
        "timeout": max(1.0, 2 / arguments.rate),
    }
    ros_arguments = ["--ros-args"]
    for name, value in parameters.items():
        ros_arguments += ["-p", f"{name}:={json.dumps(value)}"]
    namespace = make_unique_namespace("load")

    with (
        ros_context() as stop_event,
        run_program("perception_node", namespace, *ros_arguments) as process,
    ):
        node, executor = rclpy.create_node("vehicle", namespace=namespace), SingleThreadedExecutor()
        executor.add_node(node)
        vehicle = MockVehicle(node, rig, frames, period_s=1 / arguments.rate)
        for camera in vehicle.cameras.values():
            camera.images = [image for image in camera.images for _ in range(_CYCLES_PER_FRAME)]
        monitor = LoadMonitor(node, vehicle, process.pid)

        def spin_for(duration_s: float) -> None:
            end_s = time.monotonic() + duration_s
            while time.monotonic() < end_s and not stop_event.is_set():
                executor.spin_once(timeout_sec=0.1)
                if process.poll() is not None and not stop_event.is_set():
                    raise InputError("the node exited early. See its error above.")

        vehicle.publish_extrinsics(rig)
        vehicle.start()
        try:
            while not (monitor.has_ok_graph or stop_event.is_set()):
                spin_for(_WARM_UP_S)
            monitor.start_measurement(inject_faults(vehicle, rig), arguments.fault_every)
            spin_for(60 * arguments.minutes)
        finally:
            monitor.stop_measurement()
        spin_for(_DRAIN_TIME_S)
    print(json.dumps(monitor.build_report(), indent=2))
