"""Converts between `LaneGraph` and `georeformer_ros/msg/LaneGraph`, and builds basic messages.

The message classes of rclpy and of `rosbags` take the same keyword arguments. Functions that build
messages therefore take `types`, which returns the class for a type name, and import no ROS.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from georeformer_core.geometry.pose import Pose
from georeformer_core.lane_graph import (
    DEFAULT_MIN_CONNECTION_CONFIDENCE,
    Boundary,
    Crossing,
    Extent,
    LaneGraph,
    LaneSegment,
    LineType,
)
from georeformer_core.utils.types import Floats

Message = Any  # an instance of an rclpy or `rosbags` message class
MessageTypes = Callable[[str], Any]  # maps "package/msg/Name" to the message class

SIMULATED_FRAME_PREFIX = "georeformer_sim_"  # marks the TF frames of simulated cameras
FOOTPRINT_FRAME = "base_footprint"  # the TF frame on the road surface
IMAGE_TYPES = {"compressed": "sensor_msgs/msg/CompressedImage", "raw": "sensor_msgs/msg/Image"}
CAMERA_NAME_PATTERN = re.compile(
    r"[A-Za-z]\w*", re.ASCII
)  # camera names that are valid in a topic name

_NS_PER_S = 10**9
# KIND_UNKNOWN, KIND_ROAD and KIND_JUNCTION in LaneSegment.msg.
_KIND_BY_IN_JUNCTION = {None: 0, False: 1, True: 2}
_IN_JUNCTION_BY_KIND = {kind: in_junction for in_junction, kind in _KIND_BY_IN_JUNCTION.items()}


class Status(IntEnum):
    """The values of the `status` field in LaneGraph.msg."""

    UNAVAILABLE = 0
    DEGRADED = 1
    OK = 2


def read_stamp_ns(header: Message) -> int:
    """Return the stamp of a `std_msgs/Header` in nanoseconds."""
    return int(header.stamp.sec) * _NS_PER_S + int(header.stamp.nanosec)


def read_pose(position: Message, orientation: Message) -> Pose:
    """Convert a `geometry_msgs` `Point` or `Vector3`, and a `Quaternion`, to a `Pose`."""
    return Pose.from_quaternion(
        [orientation.x, orientation.y, orientation.z, orientation.w],
        [position.x, position.y, position.z],
    )


def make_header(types: MessageTypes, stamp_ns: int, frame_id: str) -> Message:
    """Build a `std_msgs/Header`."""
    seconds, nanoseconds = divmod(stamp_ns, _NS_PER_S)
    stamp = types("builtin_interfaces/msg/Time")(sec=seconds, nanosec=nanoseconds)
    return types("std_msgs/msg/Header")(stamp=stamp, frame_id=frame_id)


def make_points(types: MessageTypes, points: Floats) -> list[Message]:
    """Convert (n, 3) points to a list of `geometry_msgs/Point`."""
    point_class = types("geometry_msgs/msg/Point")
    return [point_class(x=x, y=y, z=z) for x, y, z in points.astype(float).tolist()]


def graph_to_message(
    graph: LaneGraph,
    types: MessageTypes,
    header: Message,
    model: str,
    status: Status = Status.OK,
    reason: str = "",
    min_connection_confidence: float = DEFAULT_MIN_CONNECTION_CONFIDENCE,
) -> Message:
    """Build a `georeformer_ros/LaneGraph` message.

    Args:
        graph: The graph to convert. All of its elements are included.
        types: Returns the message class for a type name.
        header: The stamp and the TF frame of the graph.
        model: The name of the model that produced the graph.
        status: An `UNAVAILABLE` message has an empty extent.
        reason: Why `status` is not `OK`.
        min_connection_confidence: Connections above this confidence become successors and
            predecessors, sorted by descending confidence.
    """

    def make_message(type_name: str, **fields: object) -> Message:
        return types(f"georeformer_ros/msg/{type_name}")(**fields)

    def make_boundary(boundary: Boundary) -> Message:
        return make_message(
            "LaneBoundary",
            points=make_points(types, boundary.points),
            type=int(boundary.type),
            type_confidence=boundary.type_confidence,
        )

    successors, predecessors = defaultdict(list), defaultdict(list)
    connections = graph.connections(min_connection_confidence)
    for source, target, confidence in sorted(connections, key=lambda connection: -connection[2]):
        successors[source].append(make_message("Connection", id=target.id, confidence=confidence))
        predecessors[target].append(make_message("Connection", id=source.id, confidence=confidence))

    segments = [
        make_message(
            "LaneSegment",
            id=segment.id,
            confidence=segment.confidence,
            remembered=segment.remembered,
            kind=_KIND_BY_IN_JUNCTION[segment.in_junction],
            centerline=make_points(types, segment.centerline),
            left_boundary=make_boundary(segment.left),
            right_boundary=make_boundary(segment.right),
            successors=successors[segment],
            predecessors=predecessors[segment],
            left_neighbors=[make_message("Neighbor", **vars(neighbor)) for neighbor in left],
            right_neighbors=[make_message("Neighbor", **vars(neighbor)) for neighbor in right],
        )
        for segment, (left, right) in zip(graph.segments, graph.neighbors, strict=True)
    ]
    crossings = [
        make_message(
            "Crossing",
            id=crossing.id,
            confidence=crossing.confidence,
            remembered=crossing.remembered,
            outline=make_points(types, crossing.outline),
        )
        for crossing in graph.crossings
    ]
    extent = Extent(0.0, 0.0, 0.0, 0.0) if status == Status.UNAVAILABLE else graph.extent_m
    return make_message(
        "LaneGraph",
        header=header,
        status=int(status),
        status_reason=reason,
        missing_cameras=list(graph.missing_cameras),
        model=model,
        tracked=graph.tracked,
        extent=make_message("Extent", **extent._asdict()),
        segments=segments,
        crossings=crossings,
    )


def graph_from_message(message: Message) -> LaneGraph:
    """Convert a `georeformer_ros/LaneGraph` message. Unlisted connections get confidence 0."""
    index_by_id = {segment.id: index for index, segment in enumerate(message.segments)}
    topology = np.zeros((len(index_by_id), len(index_by_id)), np.float32)
    for segment in message.segments:
        for successor in segment.successors:
            topology[index_by_id[segment.id], index_by_id[successor.id]] = successor.confidence
    segments = tuple(
        LaneSegment(
            id=segment.id,
            centerline=_read_points(segment.centerline),
            left=_read_boundary(segment.left_boundary),
            right=_read_boundary(segment.right_boundary),
            confidence=segment.confidence,
            in_junction=_IN_JUNCTION_BY_KIND.get(segment.kind),
            remembered=segment.remembered,
        )
        for segment in message.segments
    )
    crossings = tuple(
        Crossing(
            id=crossing.id,
            outline=_read_points(crossing.outline),
            confidence=crossing.confidence,
            remembered=crossing.remembered,
        )
        for crossing in message.crossings
    )
    return LaneGraph(
        segments=segments,
        crossings=crossings,
        topology=topology,
        missing_cameras=tuple(message.missing_cameras),
        extent_m=Extent(*(getattr(message.extent, name) for name in Extent._fields)),
        tracked=message.tracked,
    )


def _read_points(points: list[Message]) -> Floats:
    return np.array([(point.x, point.y, point.z) for point in points], np.float32)


def _read_boundary(boundary: Message) -> Boundary:
    points = _read_points(boundary.points)
    return Boundary(points, LineType(boundary.type), boundary.type_confidence)
