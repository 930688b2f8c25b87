"""The input topics, their resolved names, and the diagnosis of a silent image topic."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from georeformer_core.ros_io.messages import IMAGE_TYPES
from georeformer_core.runtime.settings import COMPRESSED_SUFFIX, NODE_NAME, NodeSettings

TF_TYPE = "tf2_msgs/msg/TFMessage"
ODOMETRY_TYPE = "nav_msgs/msg/Odometry"
CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
IMAGE_LOSS_HINT = (
    "Fast DDS drops large images with its default profile: start the publisher with "
    "FASTRTPS_DEFAULT_PROFILES_FILE set to this package's config/fastdds.xml."
)
_TRANSPORT_BY_TYPE = {image_type: transport for transport, image_type in IMAGE_TYPES.items()}

TopicRole = Literal["image", "info", "static transform", "transform", "odometry"]


class InputTopic(NamedTuple):
    """One input of the `FrameAssembler`.

    Attributes:
        topic: The unresolved topic name.
        type: The ROS message type.
        role: What the messages are used for.
        camera: The camera name for the roles `image` and `info`.
    """

    topic: str
    type: str
    role: TopicRole
    camera: str = ""


def list_input_topics(settings: NodeSettings) -> list[InputTopic]:
    """Return every topic that the node subscribes to."""
    inputs = [
        InputTopic("/tf_static", TF_TYPE, "static transform"),
        InputTopic("/tf", TF_TYPE, "transform"),
        InputTopic(settings.get_odom_topic(), ODOMETRY_TYPE, "odometry"),
    ]
    for name in settings.cameras:
        inputs += [
            InputTopic(settings.get_info_topic(name), CAMERA_INFO_TYPE, "info", name),
            InputTopic(settings.get_image_topic(name), settings.image_type, "image", name),
        ]
    return inputs


def resolve_name(namespace: str, name: str) -> str:
    """Return the fully qualified form of a ROS name for our node in `namespace`."""
    if not name.startswith("/"):
        name = f"{namespace.strip('/')}/{name.replace('~', NODE_NAME)}"
    return "/" + name.strip("/")


@dataclass(frozen=True)
class TopicGraph:
    """What is known about the topics of the ROS graph or of a bag, for use in messages.

    Attributes:
        resolved_names: The fully qualified, remapped name of each input topic.
        image_types: The message type of each image topic that has a publisher or is in the bag.
        is_bag: Whether the topics are those of a bag.
    """

    resolved_names: Mapping[str, str] = field(default_factory=dict)
    image_types: Mapping[str, str] = field(default_factory=dict)
    is_bag: bool = False

    def resolve(self, topic: str) -> str:
        """Return the fully qualified name of an input topic."""
        return self.resolved_names.get(topic, topic)

    def explain_silence(self, settings: NodeSettings, camera: str, receives_info: bool) -> str:
        """Return the likely cause and the fix for a camera that delivers no images.

        `receives_info` says whether its `CameraInfo` messages still arrive.
        """
        topic, expected_type = self.resolve(settings.get_image_topic(camera)), settings.image_type
        if self.image_types.get(topic) == expected_type:
            if receives_info:
                return f"its CameraInfo arrives, but no image on {topic}. {IMAGE_LOSS_HINT}"
            return (
                f"no image arrives on {topic}. The driver has stalled, the bag has stopped, or "
                f"the frame period exceeds `timeout` ({settings.timeout:g} s)."
            )

        for candidate in topic, _toggle_compressed_suffix(topic):
            found_type = self.image_types.get(candidate, expected_type)
            if found_type != expected_type:
                transport = _TRANSPORT_BY_TYPE[found_type]
                return (
                    f"{topic} has no {settings.transport} images, but {candidate} has "
                    f"{transport} images. Set `transport` to {transport}."
                )

        problem = f"the bag has no topic {topic}" if self.is_bag else f"{topic} has no publisher"
        if alternative := self._suggest_image_topic(settings, camera):
            return (
                f"{problem}, but there are images on {alternative}. "
                f"Set the namespace, `cameras` or `camera.{camera}.image_topic`."
            )
        fix = "Remove the camera from `cameras`" if self.is_bag else "Start the camera's driver"
        return f"{problem}. {fix}, or set `camera.{camera}.image_topic`."

    def _suggest_image_topic(self, settings: NodeSettings, camera: str) -> str | None:
        """Return a topic named after the camera or, if no configured topic exists, any other."""
        if similar_topics := [topic for topic in self.image_types if camera in topic.split("/")]:
            return min(similar_topics)
        configured = {self.resolve(settings.get_image_topic(name)) for name in settings.cameras}
        return (
            min(self.image_types, default=None) if configured.isdisjoint(self.image_types) else None
        )


def _toggle_compressed_suffix(topic: str) -> str:
    if topic.endswith(COMPRESSED_SUFFIX):
        return topic.removesuffix(COMPRESSED_SUFFIX)
    return topic + COMPRESSED_SUFFIX
