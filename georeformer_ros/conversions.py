"""Converts lane graphs to RViz markers, paths to `nav_msgs/Path`, and diagnostics to messages."""

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from geometry_msgs.msg import PoseStamped, Vector3
from nav_msgs.msg import Path
from rclpy.duration import Duration
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from georeformer_core.lane_graph import LaneGraph
from georeformer_core.ros_io.messages import make_points
from georeformer_core.runtime.diagnostics import Diagnostic
from georeformer_core.utils.types import Floats
from georeformer_core.visualization.strokes import build_strokes
from georeformer_ros.utils import get_message_class

_LAYER_SPACING_M = 0.01  # prevents z-fighting


def graph_to_markers(
    graph: LaneGraph, header: Header, min_connection_confidence: float, lifetime_s: float
) -> MarkerArray:
    """Return a `DELETEALL` marker, followed by one line list per kind of element.

    The markers expire after `lifetime_s`, so that they disappear if the node is killed.
    """
    markers = [Marker(header=header, action=Marker.DELETEALL)]
    for layer, stroke in enumerate(build_strokes(graph, min_connection_confidence), start=1):
        if len(stroke.pieces):
            red, green, blue = (channel / 255 for channel in stroke.rgb)
            marker = Marker(
                header=header,
                ns=stroke.name,
                type=Marker.LINE_LIST,
                scale=Vector3(x=stroke.width_m, y=1.0, z=1.0),
                color=ColorRGBA(r=red, g=green, b=blue, a=1.0),
                lifetime=Duration(seconds=lifetime_s).to_msg(),
                points=make_points(get_message_class, stroke.pieces.reshape(-1, 3)),
            )
            marker.pose.position.z = layer * _LAYER_SPACING_M
            markers.append(marker)
    return MarkerArray(markers=markers)


def polyline_to_path(points: Floats, header: Header) -> Path:
    """Convert (N, 3) points in meters to poses whose yaw follows the tangent."""
    path = Path(header=header)
    if len(points):
        dx, dy, _ = np.gradient(points, axis=0).T
        half_yaws = np.arctan2(dy, dx) / 2
        for row in np.column_stack([points, np.sin(half_yaws), np.cos(half_yaws)]).tolist():
            pose = PoseStamped(header=header)
            position, orientation = pose.pose.position, pose.pose.orientation
            position.x, position.y, position.z, orientation.z, orientation.w = row
            path.poses.append(pose)
    return path


def diagnostic_to_status(diagnostic: Diagnostic, node_name: str) -> DiagnosticStatus:
    """Return the status message, named `<node_name>: <subject>`."""
    return DiagnosticStatus(
        level=bytes([diagnostic.level]),
        name=f"{node_name}: {diagnostic.subject}",
        message=diagnostic.message,
        hardware_id="cameras",
        values=[KeyValue(key=key, value=str(value)) for key, value in diagnostic.values.items()],
    )
