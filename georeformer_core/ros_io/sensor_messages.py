"""Builds the TF, odometry and `CameraInfo` messages that a vehicle's drivers would publish.

`types` returns the rclpy or `rosbags` message class for a type name, as in `messages`.
"""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from georeformer_core.geometry.camera import Camera, Rig
from georeformer_core.geometry.pose import Pose
from georeformer_core.ros_io.messages import (
    FOOTPRINT_FRAME,
    SIMULATED_FRAME_PREFIX,
    Message,
    MessageTypes,
    make_header,
)
from georeformer_core.utils.types import Floats

BASE_FRAME = "base_link"
WORLD_FRAME = "odom"


def get_optical_frame_id(camera_name: str, simulated: bool) -> str:
    """Return a camera's TF frame ID. A prefix tells the node that the camera is simulated."""
    prefix = SIMULATED_FRAME_PREFIX if simulated else ""
    return f"{prefix}{camera_name}_optical"


def make_static_transforms(
    types: MessageTypes, rig: Rig, stamp_ns: int, simulated: bool
) -> Message:
    """Build the `/tf_static` message: the footprint and each camera, relative to `BASE_FRAME`."""
    footprint = FOOTPRINT_FRAME, Pose(translation=np.array([0, 0, rig.ground_z]))
    cameras = [
        (get_optical_frame_id(camera.name, simulated), camera.ego_from_camera)
        for camera in rig.cameras
    ]
    return make_transforms(types, stamp_ns, BASE_FRAME, [footprint, *cameras])


def make_transforms(
    types: MessageTypes, stamp_ns: int, parent_frame: str, children: Sequence[tuple[str, Pose]]
) -> Message:
    """Build a `tf2_msgs/TFMessage` from pairs of (child frame ID, parent_from_child)."""
    transforms = [
        types("geometry_msgs/msg/TransformStamped")(
            header=make_header(types, stamp_ns, parent_frame),
            child_frame_id=child_frame,
            transform=types("geometry_msgs/msg/Transform")(
                translation=_make_vector(types, "Vector3", parent_from_child.translation),
                rotation=_make_vector(types, "Quaternion", parent_from_child.quaternion),
            ),
        )
        for child_frame, parent_from_child in children
    ]
    return types("tf2_msgs/msg/TFMessage")(transforms=transforms)


def make_odometry(
    types: MessageTypes, stamp_ns: int, world_from_ego: Pose, previous: tuple[int, Pose] | None
) -> Message:
    """Build a `nav_msgs/Odometry` message with zero covariance.

    Args:
        types: Returns the message class for a type name.
        stamp_ns: The time of the pose.
        world_from_ego: The pose of `BASE_FRAME` in `WORLD_FRAME`.
        previous: The previous (stamp_ns, world_from_ego), from which the twist is computed by
            finite differences. With None, the twist is zero.
    """
    linear_velocity: Floats = np.zeros(3)
    angular_velocity = np.zeros(3)
    if previous is not None:
        previous_stamp_ns, world_from_previous = previous
        elapsed_s = (stamp_ns - previous_stamp_ns) / 1e9
        ego_from_previous = world_from_ego.inverse() @ world_from_previous
        linear_velocity = -ego_from_previous.translation / elapsed_s
        angular_velocity = -Rotation.from_matrix(ego_from_previous.rotation).as_rotvec() / elapsed_s
    pose = types("geometry_msgs/msg/Pose")(
        position=_make_vector(types, "Point", world_from_ego.translation),
        orientation=_make_vector(types, "Quaternion", world_from_ego.quaternion),
    )
    twist = types("geometry_msgs/msg/Twist")(
        linear=_make_vector(types, "Vector3", linear_velocity),
        angular=_make_vector(types, "Vector3", angular_velocity),
    )
    return types("nav_msgs/msg/Odometry")(
        header=make_header(types, stamp_ns, WORLD_FRAME),
        child_frame_id=BASE_FRAME,
        pose=types("geometry_msgs/msg/PoseWithCovariance")(pose=pose, covariance=np.zeros(36)),
        twist=types("geometry_msgs/msg/TwistWithCovariance")(twist=twist, covariance=np.zeros(36)),
    )


def make_camera_info(types: MessageTypes, header: Message, camera: Camera) -> Message:
    """Build a `sensor_msgs/CameraInfo` for a monocular camera without binning or cropping."""
    full_image_roi = types("sensor_msgs/msg/RegionOfInterest")(
        x_offset=0, y_offset=0, height=0, width=0, do_rectify=False
    )
    return types("sensor_msgs/msg/CameraInfo")(
        header=header,
        height=camera.height_px,
        width=camera.width_px,
        distortion_model=camera.lens.model if camera.lens else "plumb_bob",
        d=np.array(camera.lens.coefficients) if camera.lens else np.zeros(5),
        k=camera.intrinsics.ravel(),
        r=np.eye(3).ravel(),
        p=np.column_stack([camera.intrinsics, np.zeros(3)]).ravel(),
        binning_x=0,
        binning_y=0,
        roi=full_image_roi,
    )


def _make_vector(types: MessageTypes, type_name: str, values: Floats) -> Message:
    """Build a `geometry_msgs` `Point`, `Vector3` or `Quaternion` from x, y, z and possibly w."""
    fields = dict(zip("xyzw", values.tolist(), strict=False))
    return types(f"geometry_msgs/msg/{type_name}")(**fields)
