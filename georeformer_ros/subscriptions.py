"""The node's subscriptions, which are compatible with publishers of any QoS."""

from collections.abc import Callable, Sequence

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.event_handler import SubscriptionEventCallbacks
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription

from georeformer_core.ros_io.messages import IMAGE_TYPES, Message
from georeformer_core.runtime.topics import InputTopic, TopicGraph, TopicRole
from georeformer_ros.utils import get_message_class

_QUEUE_DEPTHS: dict[TopicRole, int] = {
    "image": 5,
    "info": 1,
    "static transform": 100,
    "transform": 200,
    "odometry": 20,
}


class _ManualCallbackGroup(ReentrantCallbackGroup):
    """The executor does not wait on this group's subscriptions, so their messages stay queued."""

    def can_execute(self, entity: object) -> bool:
        return False


class Subscriptions:
    """Subscribes to the input topics.

    Only images wake the executor, because each wake-up holds the GIL for about a millisecond and
    delays inference. Transforms, odometry and `CameraInfo` arrive hundreds of times per second,
    so they stay in their DDS queues until `take_queued_messages` is called.

    Every topic has a volatile, best-effort subscription, which matches any publisher and never
    blocks it. Latched topics also have a transient-local one, to receive past messages.

    Args:
        node: The node that owns the subscriptions.
        sources: The topics.
        on_image: The callback of the image subscriptions.
    """

    def __init__(
        self,
        node: Node,
        sources: Sequence[InputTopic],
        on_image: Callable[[InputTopic, Message], None],
    ) -> None:
        self._node = node
        self._sources = sources
        self._on_image = on_image
        self._manual_group = _ManualCallbackGroup()
        self._subscriptions: dict[
            tuple[InputTopic, ReliabilityPolicy, DurabilityPolicy], Subscription
        ] = {}

    def open(self) -> None:
        """Create the subscriptions."""
        for source in self._sources:
            self._subscribe(source, ReliabilityPolicy.BEST_EFFORT, DurabilityPolicy.VOLATILE)
            if source.role == "static transform":
                self._subscribe(
                    source, ReliabilityPolicy.RELIABLE, DurabilityPolicy.TRANSIENT_LOCAL
                )

    def close(self) -> None:
        """Destroy the subscriptions."""
        while self._subscriptions:
            self._node.destroy_subscription(self._subscriptions.popitem()[1])

    def take_queued_messages(self) -> list[tuple[InputTopic, Message]]:
        """Return the queued messages of all topics except images, without blocking."""
        messages = []
        for (source, _, _), subscription in self._subscriptions.items():
            if source.role == "image":
                continue
            with subscription.handle:
                for _ in range(_QUEUE_DEPTHS[source.role]):
                    taken = subscription.handle.take_message(subscription.msg_type, False)
                    if taken is None:
                        break
                    messages.append((source, taken[0]))
        return messages

    def subscribe_to_latched_info(self) -> None:
        """Add a transient-local subscription for each `CameraInfo` publisher that latches.

        Subscribing unconditionally would make volatile publishers log QoS warnings.
        """
        for source in self._sources:
            if source.role == "info":
                topic = self._node.resolve_topic_name(source.topic)
                for publisher in self._node.get_publishers_info_by_topic(topic):
                    qos = publisher.qos_profile
                    if qos.durability == DurabilityPolicy.TRANSIENT_LOCAL:
                        self._subscribe(source, qos.reliability, qos.durability)

    def query_topic_graph(self) -> TopicGraph:
        """Return the resolved input names, and the image topics that other nodes publish."""
        node = self._node
        resolved_names = {
            source.topic: node.resolve_topic_name(source.topic) for source in self._sources
        }
        image_types = {
            topic: publisher.topic_type
            for topic, types in node.get_topic_names_and_types()
            if set(types) & set(IMAGE_TYPES.values())
            for publisher in node.get_publishers_info_by_topic(topic)
            if publisher.topic_type in IMAGE_TYPES.values()
            and publisher.node_name != node.get_name()
        }
        return TopicGraph(resolved_names, image_types)

    def _subscribe(
        self, source: InputTopic, reliability: ReliabilityPolicy, durability: DurabilityPolicy
    ) -> None:
        if (source, reliability, durability) in self._subscriptions:
            return
        depth = _QUEUE_DEPTHS[source.role]
        self._subscriptions[source, reliability, durability] = self._node.create_subscription(
            get_message_class(source.type),
            source.topic,
            lambda message: self._on_image(source, message),  # never called in the manual group
            QoSProfile(depth=depth, reliability=reliability, durability=durability),
            callback_group=None if source.role == "image" else self._manual_group,
            event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
        )
