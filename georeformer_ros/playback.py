"""A minimal bag player, for machines without `ros2 bag play`."""

import argparse
import threading
import time
from pathlib import Path

from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.time import Time
from rosbags.interfaces import Connection, QosDurability
from rosgraph_msgs.msg import Clock

from georeformer_core.ros_io.bag_reader import Bag, open_bag
from georeformer_core.ros_io.messages import IMAGE_TYPES
from georeformer_ros.utils import LATCHED_QOS, get_message_class, get_non_ros_arguments, ros_context

_GLOBAL_TOPICS = ("/tf", "/tf_static")
_QUEUE_DEPTH = 10
_CLOCK_PERIOD_S = 0.02
_SUBSCRIBER_POLL_PERIOD_S = 0.1
_DISCOVERY_DELAY_S = 1.0  # before the first message
_DELIVERY_DELAY_S = 1.0  # after the last message
_LOOP_DELAY_S = 0.5


class Player(Node):
    """Publishes the messages of `bag` and `/clock`. Its methods return once `stop_event` is set."""

    def __init__(self, bag: Bag, stop_event: threading.Event) -> None:
        super().__init__("player")
        self._bag = bag
        self._stop_event = stop_event
        self._clock_publisher = self.create_publisher(Clock, "/clock", _QUEUE_DEPTH)
        self._publishers_by_topic: dict[str, Publisher] = {}
        self._image_publishers: list[Publisher] = []
        for connection in bag.connections:
            if connection.topic not in (*self._publishers_by_topic, "/clock"):
                self._advertise_topic(connection)

    def wait_for_subscriber(self) -> None:
        """Block until an image topic has a subscriber, which may still be loading its model."""
        if self._image_publishers:
            self.get_logger().info("waiting for a subscriber to the images (--no-wait skips this)")
            while not any(p.get_subscription_count() for p in self._image_publishers):
                if self._stop_event.wait(_SUBSCRIBER_POLL_PERIOD_S):
                    return

    def play_bag(self, rate: float) -> None:
        """Play the bag once, at `rate` times real time."""
        start_s, bag_start_ns, last_clock_s = None, 0, 0.0
        for connection, receive_time_ns, data in self._bag.read_serialized():
            if start_s is None:
                start_s, bag_start_ns = time.monotonic(), receive_time_ns
            due_s = start_s + (receive_time_ns - bag_start_ns) / 1e9 / rate
            while True:  # publishes /clock until the message is due
                if self._stop_event.is_set():
                    return
                now_s = time.monotonic()
                if now_s - last_clock_s >= _CLOCK_PERIOD_S:
                    elapsed_ns = round((min(now_s, due_s) - start_s) * rate * 1e9)
                    bag_time = Time(nanoseconds=bag_start_ns + elapsed_ns)
                    self._clock_publisher.publish(Clock(clock=bag_time.to_msg()))
                    last_clock_s = now_s
                if now_s >= due_s:
                    break
                self._stop_event.wait(min(due_s - now_s, _CLOCK_PERIOD_S))
            if connection.topic in self._publishers_by_topic:
                self._publishers_by_topic[connection.topic].publish(bytes(data))

    def _advertise_topic(self, connection: Connection) -> None:
        topic = connection.topic
        try:
            message_class = get_message_class(connection.msgtype)
        except (ModuleNotFoundError, AttributeError):
            self.get_logger().warning(f"skipping {topic}: {connection.msgtype} is not installed")
            return
        profiles = getattr(connection.ext, "offered_qos_profiles", [])
        is_latched = topic == "/tf_static" or any(
            profile.durability == QosDurability.TRANSIENT_LOCAL for profile in profiles
        )
        # A topic moves into the player's namespace, unless it is global or already there.
        is_absolute = topic in _GLOBAL_TOPICS or topic.startswith(f"{self.get_namespace()}/")
        publisher = self.create_publisher(
            message_class,
            topic if is_absolute else topic.lstrip("/"),
            LATCHED_QOS if is_latched else _QUEUE_DEPTH,
        )
        self._publishers_by_topic[topic] = publisher
        if connection.msgtype in IMAGE_TYPES.values():
            self._image_publishers.append(publisher)


def main() -> None:
    """Play the bag that the command line names."""
    parser = argparse.ArgumentParser("player", description="Play a rosbag2 bag and publish /clock.")
    add_argument = parser.add_argument
    add_argument("bag", type=Path, help="a rosbag2 directory, or an MCAP or SQLite file")
    add_argument("--rate", type=float, default=1.0, help="playback speed factor (default: 1)")
    add_argument("--loop", action="store_true", help="restart at the end of the bag")
    add_argument("--no-wait", action="store_true", help="do not wait for an image subscriber")
    arguments = parser.parse_args(get_non_ros_arguments())
    if not arguments.rate > 0:
        parser.error(f"--rate is {arguments.rate:g}, expected a value above 0")

    with open_bag(arguments.bag.expanduser()) as bag, ros_context() as stop_event:
        player = Player(bag, stop_event)
        if not arguments.no_wait:
            player.wait_for_subscriber()
        stop_event.wait(_DISCOVERY_DELAY_S)
        player.play_bag(arguments.rate)
        while arguments.loop and not stop_event.wait(_LOOP_DELAY_S):
            player.play_bag(arguments.rate)
        stop_event.wait(_DELIVERY_DELAY_S)
        player.destroy_node()
