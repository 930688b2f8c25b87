"""The node's publishers and its status log."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Path
from rclpy.duration import Duration
from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from visualization_msgs.msg import MarkerArray

from georeformer_core.geometry.camera import Camera
from georeformer_core.planning.path import plan_path
from georeformer_core.ros_io.messages import Status, graph_to_message, make_header
from georeformer_core.runtime.diagnostics import (
    GRAPH_SUBJECT,
    LEVEL_BY_STATUS,
    Diagnostic,
    DiagnosticLevel,
    LogThrottle,
)
from georeformer_core.runtime.frame_processor import FrameResult
from georeformer_core.runtime.scheduler import LatestItemQueue
from georeformer_core.runtime.settings import NodeSettings
from georeformer_core.visualization.overlay import draw_notice, draw_overlay
from georeformer_ros.conversions import diagnostic_to_status, graph_to_markers, polyline_to_path
from georeformer_ros.entry import format_error
from georeformer_ros.msg import LaneGraph
from georeformer_ros.utils import get_message_class, start_worker_thread

INACTIVE_REASON = "the node is not active"
_LOGGED_SUBJECTS = ("transport", "clock", "tracking")  # the graph's status covers the others
_FLUSH_TIMEOUT_S = 0.5  # per publisher
_OVERLAY_HEIGHT_PX = 540
_OVERLAY_PERIOD_S = 0.5  # drawing takes longer than the bundled model's inference


class Publishers:
    """Publishes results and diagnostics, and logs their changes.

    The path, the markers and the overlay are computed only while they have a subscriber.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._graph_publisher = node.create_publisher(LaneGraph, "~/lane_graph", 10)
        self._path_publisher = node.create_publisher(Path, "~/path", 1)
        self._marker_publisher = node.create_publisher(MarkerArray, "~/markers", 1)
        self._overlay_publisher = _OverlayPublisher(node)
        self._diagnostics_publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._log_throttles = defaultdict[str, LogThrottle](LogThrottle)

    def publish_result(self, result: FrameResult, settings: NodeSettings, model_name: str) -> None:
        """Publish the lane graph, path, markers and overlay. Calls must not overlap."""
        graph, threshold = result.filtered_graph, settings.min_connection_confidence
        header = self._make_header(settings.base_frame, result.stamp_ns)
        message = graph_to_message(
            graph, get_message_class, header, model_name, result.status, result.reason, threshold
        )
        self._graph_publisher.publish(message)
        if self._path_publisher.get_subscription_count():
            points = plan_path(graph, settings.turn, threshold)
            self._path_publisher.publish(polyline_to_path(points, header))
        if self._marker_publisher.get_subscription_count():
            lifetime_s = settings.timeout + 2 * sum(result.stage_times_s.values())
            self._marker_publisher.publish(graph_to_markers(graph, header, threshold, lifetime_s))
        self._overlay_publisher.submit(_OverlayRequest(result, header, threshold))
        self._log_status(result)

    def publish_diagnostics(self, diagnostics: Sequence[Diagnostic]) -> None:
        """Publish on `/diagnostics`, and log the changes of level."""
        node_name = self._node.get_fully_qualified_name()
        statuses = [diagnostic_to_status(diagnostic, node_name) for diagnostic in diagnostics]
        header = self._make_header("")
        self._diagnostics_publisher.publish(DiagnosticArray(header=header, status=statuses))
        for subject, level, message, _ in diagnostics:
            if subject in _LOGGED_SUBJECTS and self._should_log(subject, level.name):
                self._log_at_level(level, f"{subject}: {message}")

    def flush(self) -> None:
        """Wait until subscribers have acknowledged the last result."""
        for publisher in self._graph_publisher, self._path_publisher, self._marker_publisher:
            publisher.wait_for_all_acked(Duration(seconds=_FLUSH_TIMEOUT_S))

    def close(self) -> None:
        """Stop the overlay thread."""
        self._overlay_publisher.close()

    def _make_header(self, frame_id: str, stamp_ns: int | None = None) -> Header:
        if stamp_ns is None:
            stamp_ns = self._node.get_clock().now().nanoseconds
        return make_header(get_message_class, stamp_ns, frame_id)

    def _log_status(self, result: FrameResult) -> None:
        text = f"{result.status.name}: {result.reason}"
        if result.rig and result.status == Status.OK:
            text = f"all cameras are in use, with the road at z = {result.rig.ground_z:.2f} m"
        if self._should_log(GRAPH_SUBJECT, text):
            is_expected = result.reason == INACTIVE_REASON
            level = DiagnosticLevel.OK if is_expected else LEVEL_BY_STATUS[result.status]
            self._log_at_level(level, text)

    def _should_log(self, subject: str, state: str) -> bool:
        return self._log_throttles[subject].should_log(state, time.monotonic())

    def _log_at_level(self, level: DiagnosticLevel, text: str) -> None:
        # rclpy allows only one severity per call site.
        if level == DiagnosticLevel.OK:
            self._node.get_logger().info(text)
        elif level == DiagnosticLevel.WARN:
            self._node.get_logger().warning(text)
        else:
            self._node.get_logger().error(text)


class _OverlayRequest(NamedTuple):
    result: FrameResult
    header: Header
    min_connection_confidence: float


class _OverlayPublisher:
    """Draws and publishes `~/overlay` on a separate thread, so that it does not delay graphs."""

    def __init__(self, node: Node) -> None:
        self._logger = node.get_logger()
        self._publisher = node.create_publisher(Image, "~/overlay", 1)
        self._queue = LatestItemQueue[_OverlayRequest](_OVERLAY_PERIOD_S)
        self._tile_cameras: dict[str, Camera] = {}  # so that a missing camera keeps its tile
        start_worker_thread(self._run_drawing_loop)

    def submit(self, request: _OverlayRequest) -> None:
        if self._publisher.get_subscription_count():
            self._queue.put(request)

    def close(self) -> None:
        self._queue.close()

    def _run_drawing_loop(self) -> None:
        while request := self._queue.get():
            try:
                self._publisher.publish(self._draw_overlay(request))
            except Exception as error:  # the overlay is optional
                self._logger.error(f"overlay: {format_error(error)}", throttle_duration_sec=10)
            del request  # frees the images while the thread waits

    def _draw_overlay(self, request: _OverlayRequest) -> Image:
        result = request.result
        if result.rig is None:
            image = draw_notice("UNAVAILABLE", result.reason, _OVERLAY_HEIGHT_PX)
        else:
            missing = result.filtered_graph.missing_cameras
            retained = [camera for name, camera in self._tile_cameras.items() if name in missing]
            self._tile_cameras = {
                camera.name: camera for camera in (*result.rig.cameras, *retained)
            }
            image = draw_overlay(
                result.images,
                replace(result.rig, cameras=tuple(self._tile_cameras.values())),
                result.filtered_graph,
                caption=result.status.name + (f", without {', '.join(missing)}" if missing else ""),
                height_px=_OVERLAY_HEIGHT_PX,
                min_connection_confidence=request.min_connection_confidence,
            )
        width, height = image.size
        message = Image(
            header=request.header, height=height, width=width, encoding="rgb8", step=3 * width
        )
        message.data.frombytes(image.tobytes())
        return message
