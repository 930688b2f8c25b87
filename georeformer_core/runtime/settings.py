"""The node's parameters. The field descriptions are the source of the parameter reference."""

import re
from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, field_validator, model_validator

from georeformer_core.geometry.camera import MAX_CAMERAS, RING_CAMERAS
from georeformer_core.lane_graph import DEFAULT_MIN_CONNECTION_CONFIDENCE
from georeformer_core.planning import PostprocessMode, Turn
from georeformer_core.ros_io.messages import CAMERA_NAME_PATTERN, IMAGE_TYPES
from georeformer_core.utils.schema import Settings
from georeformer_core.utils.traffic_side import TrafficSide

NODE_NAME = "georeformer"
# The parameters that can be changed while the node is configured.
DYNAMIC_PARAMETERS = ("min_confidence", "min_connection_confidence", "turn")
COMPRESSED_SUFFIX = "/compressed"


def _check_topic_name(topic: str) -> str:
    if not re.fullmatch(r"(~?/)?[A-Za-z_]\w*(/[A-Za-z_]\w*)*|", topic, re.ASCII):
        raise ValueError(
            f"{topic!r} is not a valid topic name: each token must start with a letter and "
            "contain only letters, digits and underscores"
        )
    return topic


TopicName = Annotated[str, AfterValidator(_check_topic_name)]


class CameraSettings(Settings):
    """The parameters `camera.<name>.*` of one camera."""

    image_topic: TopicName = Field(
        "",
        description="The topic of this camera's images. If empty, it is "
        "`camera/<name>/image_raw/compressed`, or `camera/<name>/image_raw` when `transport` "
        "is `raw`.",
    )
    info_topic: TopicName = Field(
        "",
        description="The topic of this camera's `CameraInfo`. If empty, it is "
        "`camera/<name>/camera_info`.",
    )
    rectified: bool = Field(
        False,
        description="If true, the images are already rectified, so the node projects with the "
        "`CameraInfo` matrices P and R instead of K and D.",
    )
    required: bool = Field(
        False,
        description="If true, the status is `UNAVAILABLE` instead of `DEGRADED` while this "
        "camera is missing.",
    )


class NodeSettings(Settings):
    """The parameters of the perception node. The commands that read bags take the same ones.

    Each field that has a description is declared as a ROS parameter.
    """

    model: str = Field(
        "",
        description="The model to load: a file path, `demo`, `lanesegnet` or `hf://owner/name`. "
        "If empty, the bundled model runs on simulated cameras only, and the status is "
        "`UNAVAILABLE` on all others.",
    )
    device: str = Field(
        "auto",
        description="The inference device: `cpu`, `cuda`, `cuda:N`, or `auto`, which selects a "
        "GPU if there is one.",
    )
    precision: str = Field(
        "auto",
        description="The inference precision: `float32`, `bfloat16`, `float16`, or `auto`, which "
        "selects half precision if the hardware supports it natively.",
    )
    compile: bool = Field(
        True,
        description="If true, a full-size model is compiled with `torch.compile` while the node "
        "configures, which slows the start and speeds up inference.",
    )
    cameras: tuple[str, ...] = Field(
        RING_CAMERAS,
        min_length=1,
        max_length=MAX_CAMERAS,
        description=f"The names of 1 to {MAX_CAMERAS} cameras. The first is the reference camera, "
        "whose image stamp becomes the stamp of the graph.",
    )
    camera: dict[str, CameraSettings] = Field(default_factory=dict)
    transport: Literal["compressed", "raw"] = Field(
        "compressed",
        description="The image transport: `compressed` for `sensor_msgs/CompressedImage` (JPEG or "
        "PNG), or `raw` for `sensor_msgs/Image`.",
    )
    base_frame: str = Field(
        "base_link",
        min_length=1,
        description="The vehicle frame (x forward, y left, z up) in which results are published.",
    )
    ground_z: float | None = Field(
        None,
        description="The height of the road surface in `base_frame`, in meters. If unset, it is "
        "the height of `base_footprint`, or else the value stored in a fine-tuned model, or "
        "else 0.",
    )
    rig_file: str = Field(
        "",
        description="The path of a YAML file with the camera poses, like `config/rig.yaml`. If "
        "empty, the poses come from `/tf_static` and `/tf`.",
    )
    odom_topic: TopicName = Field(
        "",
        description="The `nav_msgs/Odometry` topic with the vehicle's pose. If empty, it is "
        "`odom`; in a bag without `odom`, it is the bag's only odometry topic.",
    )
    traffic_side: TrafficSide | None = Field(
        None,
        description="The side of the road on which vehicles drive: `right` or `left`. If unset, "
        "it is the side that the model was trained on.",
    )
    sync_tolerance: PositiveFloat = Field(
        0.06,
        le=1,
        description="The maximum difference between the image stamps of one synchronized set, in "
        "seconds (at most 1). It must exceed the spread of the cameras' trigger times.",
    )
    timeout: float = Field(
        1.0,
        ge=0.3,
        description="The time without an image after which a camera counts as lost, in seconds "
        "(at least 0.3). It must exceed the frame period. When all cameras are lost, the status "
        "is `UNAVAILABLE`.",
    )
    min_confidence: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The minimum confidence (0 to 1) of published segments and crossings. If "
        "unset, the model's threshold applies, which can be lower for the lanes ahead of the "
        "vehicle.",
    )
    min_connection_confidence: float = Field(
        DEFAULT_MIN_CONNECTION_CONFIDENCE,
        ge=0,
        le=1,
        description="The confidence (0 to 1) that a connection must exceed to be published as a "
        "successor and predecessor.",
    )
    postprocess: PostprocessMode = Field(
        "tracked",
        description="The post-processing mode: `raw` keeps the network's output, `repaired` "
        "suppresses duplicates and snaps endpoints, and `tracked` also fuses graphs over time, "
        "which requires odometry.",
    )
    turn: Turn = Field(
        "straight",
        description="The branch that `~/path` takes at a fork: `straight`, `left` or `right`.",
    )
    autostart: bool = Field(
        True,
        description="If true, the node configures and activates itself. If false, a lifecycle "
        "manager must request the transitions.",
    )

    @field_validator("cameras")
    @classmethod
    def _check_camera_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name, count in Counter(names).items():
            if count > 1:
                raise ValueError(f"{name!r} is listed {count} times, expected unique names")
        for name in names:
            if not CAMERA_NAME_PATTERN.fullmatch(name):
                raise ValueError(
                    f"{name!r} must start with a letter and contain only letters, digits and "
                    "underscores"
                )
        return names

    @model_validator(mode="after")
    def _check_image_topics_are_unique(self) -> Self:
        ((topic, count),) = Counter(map(self.get_image_topic, self.cameras)).most_common(1)
        if count > 1:
            raise ValueError(
                f"{count} cameras have the image_topic {topic}, expected one topic per camera"
            )
        return self

    @property
    def image_type(self) -> str:
        """The ROS message type of the image topics."""
        return IMAGE_TYPES[self.transport]

    def get_camera(self, name: str) -> CameraSettings:
        """Return the parameters of camera `name`, or the defaults if none are set."""
        return self.camera.get(name, CameraSettings())

    def get_image_topic(self, name: str) -> str:
        """Return the unresolved image topic of camera `name`."""
        suffix = COMPRESSED_SUFFIX if self.transport == "compressed" else ""
        return self.get_camera(name).image_topic or f"camera/{name}/image_raw{suffix}"

    def get_info_topic(self, name: str) -> str:
        """Return the unresolved `CameraInfo` topic of camera `name`."""
        return self.get_camera(name).info_topic or f"camera/{name}/camera_info"

    def get_odom_topic(self) -> str:
        """Return the unresolved odometry topic."""
        return self.odom_topic or "odom"
