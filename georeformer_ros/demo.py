"""Play a simulated drive through the running node, then draw and score the published graphs."""

import argparse
import tempfile
import time
from pathlib import Path

import rclpy

from georeformer_core.lane_graph import LaneGraph
from georeformer_core.offline.demo import DEMO_FRAME_COUNT, simulate_drive, write_demo_report
from georeformer_core.ros_io.bag_writer import write_bag
from georeformer_core.ros_io.messages import Message, graph_from_message, read_stamp_ns
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.files import atomic_directory
from georeformer_ros.entry import run_main
from georeformer_ros.msg import LaneGraph as LaneGraphMessage
from georeformer_ros.utils import make_unique_namespace, ros_context, run_program

_DRAIN_TIME_S = 2.0  # how long to keep receiving after the player exits


def record_node_output(bag_path: Path) -> list[Message]:
    """Play a bag through a node with default parameters, and return its `LaneGraph` messages.

    Raises:
        InputError: If the node exits or the player fails.
    """
    messages: list[Message] = []
    namespace = make_unique_namespace("demo")
    with (
        ros_context() as stop_event,
        run_program("perception_node", namespace) as node,
        run_program("player", namespace, str(bag_path)) as player,
    ):
        listener = rclpy.create_node("listener", namespace=namespace)
        listener.create_subscription(
            LaneGraphMessage,
            "georeformer/lane_graph",
            lambda message: messages.append(message),
            100,
        )
        last_playing_s = time.monotonic()
        while time.monotonic() - last_playing_s < _DRAIN_TIME_S:
            rclpy.spin_once(listener, timeout_sec=0.1)
            if stop_event.is_set():
                raise KeyboardInterrupt
            if node.poll() is not None or player.poll():
                raise InputError("the node or the player exited early. See its error above.")
            if player.poll() is None:
                last_playing_s = time.monotonic()
    return messages


def main() -> None:
    """Run `make demo`."""
    parser = argparse.ArgumentParser("demo", description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path("out"), help="output directory (default: %(default)s)"
    )
    parser.add_argument(
        "--frames",
        type=int,
        default=DEMO_FRAME_COUNT,
        help="number of frames to simulate (default: %(default)s)",
    )
    arguments = parser.parse_args()
    with (
        atomic_directory(arguments.out) as output_directory,
        tempfile.TemporaryDirectory() as dataset_directory,
    ):
        drive = simulate_drive(Path(dataset_directory), arguments.frames, seed=0)
        write_bag(drive, output_directory / "demo_bag")
        graphs_by_stamp = {
            read_stamp_ns(message.header): graph_from_message(message)
            for message in record_node_output(output_directory / "demo_bag")
            if message.status != LaneGraphMessage.UNAVAILABLE
        }
        if not graphs_by_stamp:
            raise InputError("the node published no lane graph. See its log above.")
        # A frame without a graph is scored as an empty graph.
        graphs = [graphs_by_stamp.get(int(key.timestamp), LaneGraph()) for key in drive.keys]
        summary = write_demo_report(drive, graphs, 0.0, output_directory)
    print(f"The node published graphs for {len(graphs_by_stamp)} of {len(drive)} frames.")
    print("Only published lanes are scored. `georeformer demo` also scores low-confidence lanes.")
    print(f"{summary}\nWrote {arguments.out / 'demo.gif'} and {arguments.out / 'demo_bag'}")


if __name__ == "__main__":
    run_main("georeformer_ros.demo")
