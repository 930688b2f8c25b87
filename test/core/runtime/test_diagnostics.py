from dataclasses import replace

from georeformer_core.planning.tracking import NO_ODOMETRY
from georeformer_core.ros_io.messages import Status
from georeformer_core.runtime.diagnostics import DiagnosticLevel, LogThrottle, collect_diagnostics
from georeformer_core.runtime.frame_processor import FrameResult
from georeformer_core.runtime.scheduler import InferenceStatistics
from georeformer_core.runtime.settings import NodeSettings
from georeformer_core.runtime.snapshot import CameraStatistics, ModelInfo, StatisticsSnapshot

OK_RESULT = FrameResult(Status.OK, "")


def make_snapshot(last_result=OK_RESULT, **inference_fields):
    camera = CameraStatistics(
        "/front", rate_hz=10, age_s=0.1, delay_s=0.1, loss_ratio=0, dropped_count=0, problem=""
    )
    return StatisticsSnapshot(
        ModelInfo("demo", "cpu", "float32", compiled=False, traffic_side="right"),
        {"front": camera},
        InferenceStatistics(last_result, **inference_fields),
        odom_topic="/car/odom",
        stamp_spread_ns=0,
        set_count=5,
        superseded_set_count=0,
        dropped_frame_count=0,
        time_jump_count=0,
    )


def collect_warnings(snapshot, previous=None):
    diagnostics = collect_diagnostics(NodeSettings(cameras=["front"]), snapshot, previous)
    return {d.subject: d.message for d in diagnostics if d.level != DiagnosticLevel.OK}


def test_past_failure_gives_one_warning():
    snapshot = make_snapshot(failure_count=1)
    assert collect_warnings(snapshot, make_snapshot()).keys() == {"lane graph"}
    assert collect_warnings(snapshot, snapshot) == {}


def test_tracking_reset_gives_one_warning_with_its_reason():
    snapshot = make_snapshot(untracked_count=1, last_reset_reason="the pose jumped by 9 m")
    assert collect_warnings(snapshot) == {
        "tracking": "publishing untracked graphs: the pose jumped by 9 m."
    }
    assert collect_warnings(snapshot, snapshot) == {}


def test_missing_odometry_warning_persists_and_names_the_fixes():
    result = replace(OK_RESULT, reset_reason=NO_ODOMETRY)
    snapshot = make_snapshot(result, untracked_count=1, last_reset_reason=NO_ODOMETRY)
    message = collect_warnings(snapshot, snapshot)["tracking"]
    assert "/car/odom" in message
    assert "set `postprocess` to repaired" in message


def test_log_throttle_logs_an_intermittent_fault_once_and_its_end_later():
    throttle = LogThrottle()
    logged = [throttle.should_log(f"{i} lost" if i % 2 else "healthy", i / 10) for i in range(50)]
    assert logged == [True, True] + [False] * 48
    assert [throttle.should_log("healthy", now_s) for now_s in (5, 11, 30)] == [False, True, False]


def test_log_throttle_limits_the_rate_of_distinct_messages():
    throttle = LogThrottle()
    assert sum(throttle.should_log("x" * i, i / 10) for i in range(1, 1002)) == 20 + 10
