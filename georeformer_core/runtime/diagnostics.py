"""Evaluates a statistics snapshot for `/diagnostics`, and throttles the node's log."""

import math
import re
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from georeformer_core.planning.tracking import NO_ODOMETRY
from georeformer_core.ros_io.messages import Status
from georeformer_core.runtime.scheduler import InferenceStatistics
from georeformer_core.runtime.settings import NodeSettings
from georeformer_core.runtime.snapshot import StatisticsSnapshot
from georeformer_core.runtime.topics import IMAGE_LOSS_HINT

GRAPH_SUBJECT = "lane graph"
_LOSS_WARNING_RATIO = 0.2
_SLOW_CAMERA_RATIO = 0.7  # of the fastest camera's rate
_LOG_PERIOD_S = 10.0
_LOG_BURST_SIZE = 20


class DiagnosticLevel(IntEnum):
    """The levels of `diagnostic_msgs/DiagnosticStatus`."""

    OK = 0
    WARN = 1
    ERROR = 2


LEVEL_BY_STATUS = {
    Status.OK: DiagnosticLevel.OK,
    Status.DEGRADED: DiagnosticLevel.WARN,
    Status.UNAVAILABLE: DiagnosticLevel.ERROR,
}


class Diagnostic(NamedTuple):
    """The content of one `DiagnosticStatus`, which is published as `<node>: <subject>`."""

    subject: str
    level: DiagnosticLevel
    message: str
    values: Mapping[str, object] = {}


def collect_diagnostics(
    settings: NodeSettings, snapshot: StatisticsSnapshot, previous: StatisticsSnapshot | None
) -> list[Diagnostic]:
    """Return the diagnostics of the lane graph, transport, clock, tracking and each camera.

    Args:
        settings: The node's parameters.
        snapshot: The current statistics.
        previous: The snapshot of the last call, or None. A failure or a tracking reset since then
            gives a warning even if the node has recovered.
    """
    baseline = previous.inference if previous else InferenceStatistics()
    diagnostics = [
        _diagnose_graph(snapshot, baseline),
        _diagnose_transport(snapshot),
        _diagnose_clock(snapshot, settings.timeout),
    ]
    if settings.postprocess == "tracked":
        diagnostics.append(_diagnose_tracking(snapshot, baseline))
    for name in snapshot.cameras:
        diagnostics.append(_diagnose_camera(snapshot, name, settings.get_camera(name).required))
    return diagnostics


def _diagnose_graph(snapshot: StatisticsSnapshot, baseline: InferenceStatistics) -> Diagnostic:
    model, inference, result = snapshot.model, snapshot.inference, snapshot.inference.last_result
    level, message = LEVEL_BY_STATUS[result.status], result.reason or "OK"
    if level == DiagnosticLevel.OK and inference.failure_count > baseline.failure_count:
        level = DiagnosticLevel.WARN
        message = "inference or publishing failed on a recent image set. The log has the error."
    values = {
        "model": model.name,
        "device": model.device,
        "precision": model.precision,
        "compiled": model.compiled,
        "road height (m)": result.rig.ground_z if result.rig else "unknown",
        "traffic side": model.traffic_side,
        "stamp spread (ms)": f"{snapshot.stamp_spread_ns / 1e6:.1f}",
        "sets": snapshot.set_count,
        "graphs": inference.graph_count,
        "sets dropped for a slow model": snapshot.dropped_frame_count,
        "sets dropped for a missing image": snapshot.superseded_set_count,
        "sets dropped for a failure": inference.failure_count,
        "jumps back in time": snapshot.time_jump_count,
    }
    for stage, time_s in inference.stage_times_s.items():
        values[f"{stage} time (ms)"] = f"{1e3 * time_s:.1f}"
    return Diagnostic(GRAPH_SUBJECT, level, message, values)


def _diagnose_transport(snapshot: StatisticsSnapshot) -> Diagnostic:
    losses = [
        f"{camera.loss_ratio:.0%} from {name}"
        for name, camera in snapshot.cameras.items()
        if camera.loss_ratio >= _LOSS_WARNING_RATIO
    ]
    if not losses:
        return Diagnostic("transport", DiagnosticLevel.OK, "OK")
    message = f"many images are lost: {', '.join(losses)}. {IMAGE_LOSS_HINT}"
    return Diagnostic("transport", DiagnosticLevel.WARN, message)


def _diagnose_clock(snapshot: StatisticsSnapshot, timeout_s: float) -> Diagnostic:
    delays_s = [camera.delay_s for camera in snapshot.cameras.values()]
    delay_s = min((delay for delay in delays_s if delay is not None), key=abs, default=0.0)
    if abs(delay_s) <= timeout_s:
        return Diagnostic("clock", DiagnosticLevel.OK, "OK")
    message = (
        f"images are stamped {abs(delay_s):.0f} s {'before' if delay_s > 0 else 'after'} they "
        "arrive, so they are stale or use another clock than the node. With a bag or a simulator, "
        "set use_sim_time to true and publish /clock; otherwise set it to false."
    )
    return Diagnostic("clock", DiagnosticLevel.WARN, message)


def _diagnose_tracking(snapshot: StatisticsSnapshot, baseline: InferenceStatistics) -> Diagnostic:
    inference = snapshot.inference
    values = {"single frames": inference.untracked_count}
    was_reset = inference.untracked_count > baseline.untracked_count
    if not was_reset and inference.last_result.reset_reason != NO_ODOMETRY:
        return Diagnostic("tracking", DiagnosticLevel.OK, "OK", values)
    message = f"publishing untracked graphs: {inference.last_reset_reason.removesuffix('.')}."
    if inference.last_reset_reason == NO_ODOMETRY:
        message += (
            f" Publish nav_msgs/Odometry on {snapshot.odom_topic} with stamps on the cameras' "
            "clock, set `odom_topic` to another topic, or set `postprocess` to repaired."
        )
    return Diagnostic("tracking", DiagnosticLevel.WARN, message, values)


def _diagnose_camera(snapshot: StatisticsSnapshot, name: str, required: bool) -> Diagnostic:
    camera = snapshot.cameras[name]
    max_rate_hz = max(other.rate_hz for other in snapshot.cameras.values())
    level, message = DiagnosticLevel.OK, "OK"
    if camera.problem:
        level = DiagnosticLevel.ERROR if required else DiagnosticLevel.WARN
        message = camera.problem
    elif camera.rate_hz < _SLOW_CAMERA_RATIO * max_rate_hz:
        message = "slower than the other cameras, so it limits the rate of graphs"
    values = {
        "topic": camera.topic,
        "rate (Hz)": f"{camera.rate_hz:.1f}",
        "age (s)": f"{camera.age_s:.2f}" if math.isfinite(camera.age_s) else "never received",
        "delay (s)": "unknown" if camera.delay_s is None else f"{camera.delay_s:.2f}",
        "lost (%)": f"{100 * camera.loss_ratio:.0f}",
        "images dropped": camera.dropped_count,
    }
    return Diagnostic(f"camera {name}", level, message, values)


class LogThrottle:
    """Selects which state changes of one subject to log.

    Messages that differ only in their numbers count as equal. A message is logged if it differs
    from the last logged one and was not logged within `_LOG_PERIOD_S`. In addition, a token
    bucket of size `_LOG_BURST_SIZE` limits the long-term rate to one line per `_LOG_PERIOD_S`.
    """

    def __init__(self) -> None:
        self._last_key = "OK"
        self._log_times_s: dict[str, float] = {}
        self._bucket_empty_s = -math.inf  # tokens accumulate from this time on

    def should_log(self, message: str, now_s: float) -> bool:
        """Return whether to log `message`, and if so count it as logged."""
        key = re.sub(r"\d+", "", message)
        self._log_times_s = {
            logged_key: time_s
            for logged_key, time_s in self._log_times_s.items()
            if now_s - time_s < _LOG_PERIOD_S
        }
        full_bucket_s = now_s - _LOG_BURST_SIZE * _LOG_PERIOD_S
        next_token_s = max(self._bucket_empty_s, full_bucket_s) + _LOG_PERIOD_S
        if key == self._last_key or key in self._log_times_s or next_token_s > now_s:
            return False
        self._last_key, self._log_times_s[key], self._bucket_empty_s = key, now_s, next_token_s
        return True
