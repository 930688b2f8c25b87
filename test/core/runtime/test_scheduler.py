"""The scheduler and the assembler as the node drives them, on a clock that the test advances."""

from types import SimpleNamespace

import pytest

from georeformer_core.ros_io.bag_writer import load_typestore
from georeformer_core.ros_io.messages import Status
from georeformer_core.ros_io.sensor_messages import (
    get_optical_frame_id,
    make_camera_info,
    make_static_transforms,
)
from georeformer_core.runtime.calibration import Calibration
from georeformer_core.runtime.frame_assembler import FrameAssembler
from georeformer_core.runtime.frame_processor import FrameResult
from georeformer_core.runtime.scheduler import HEARTBEAT_PERIOD_S, InferenceScheduler
from georeformer_core.runtime.settings import NodeSettings
from support.examples import make_small_rig, make_test_header

PERIOD_NS = 10**8


class MockNode:
    """Three cameras at 10 Hz, of which the last has no `CameraInfo`."""

    def __init__(self):
        rig, get_type = make_small_rig(), load_typestore().types.get
        self.now_s = 0.0
        self.settings = NodeSettings(cameras=rig.names[:3])
        calibration = Calibration(self.settings)
        calibration.transforms.add_static(make_static_transforms(get_type, rig, 0, simulated=True))
        for camera in rig.cameras[:2]:
            header = make_test_header(0, get_optical_frame_id(camera.name, simulated=True))
            calibration.camera_infos[camera.name] = make_camera_info(get_type, header, camera)
        self.assembler = FrameAssembler(self.settings, calibration, lambda: self.now_s)
        self.scheduler = InferenceScheduler(self.settings.timeout, lambda: self.now_s)

    def run_cycle(self, cycle, camera_count=3):
        """Receive one image per camera. Submit and return the resulting frame, if there is one."""
        self.now_s = cycle * PERIOD_NS / 1e9
        image = SimpleNamespace(header=make_test_header(cycle * PERIOD_NS))
        sources = [source for source in self.assembler.get_input_topics() if source.role == "image"]
        for source in sources[:camera_count]:
            self.assembler.add_message(source, image)
        self.assembler.poll()
        if frame := self.assembler.take_latest_frame():
            self.scheduler.submit_frame(frame)
        return frame

    def check_watchdog(self, now_s):
        self.now_s = now_s
        return self.scheduler.check_watchdog(self.assembler)


@pytest.fixture
def node():
    return MockNode()


def test_frames_wait_for_calibration_only_when_a_camera_first_appears(node):
    assert [node.run_cycle(cycle) for cycle in range(4)] == [None] * 4
    for cycle in range(4, 21):
        node.run_cycle(cycle, camera_count=2 if 8 <= cycle < 20 else 3)
    assert node.run_cycle(21).images.min_stamp_ns == 21 * PERIOD_NS


def test_latest_frame_replaces_the_waiting_ones(node):
    submitted = [frame for cycle in range(10) if (frame := node.run_cycle(cycle))]
    assert node.scheduler.take_frame() is submitted[-1]
    assert node.scheduler.dropped_frame_count == len(submitted) - 1 > 0


def test_watchdog_reports_all_cameras_after_the_timeout(node):
    assert node.check_watchdog(node.settings.timeout - 0.01) is None
    result = node.check_watchdog(node.settings.timeout)
    assert result.status == Status.UNAVAILABLE
    assert result.graph.missing_cameras == node.settings.cameras


def test_watchdog_repeats_at_the_heartbeat_period(node):
    node.scheduler.record_heartbeat(node.check_watchdog(5.0))
    assert node.check_watchdog(5.0 + HEARTBEAT_PERIOD_S - 0.01) is None
    assert node.check_watchdog(5.0 + HEARTBEAT_PERIOD_S) is not None


def test_watchdog_is_silent_while_a_frame_is_waiting(node):
    for cycle in range(20):
        node.run_cycle(cycle)
    assert node.check_watchdog(2.0) is None


def test_statistics_count_graphs_and_failures(node):
    frame = [node.run_cycle(cycle) for cycle in range(8)][-1]
    failure = FrameResult.from_exception("publishing", OverflowError("too large"), 0)
    for result in failure, FrameResult(Status.OK, ""):
        node.scheduler.record_inference(frame, result)
    statistics = node.scheduler.statistics
    assert (statistics.graph_count, statistics.failure_count) == (1, 1)
    assert statistics.last_result.status == Status.OK


def test_nonblocking_reservation_fails_during_a_publication(node):
    with (
        node.scheduler.reserve_publication() as first,
        node.scheduler.reserve_publication(blocking=False) as second,
    ):
        assert (first, second) == (True, False)


def test_closed_scheduler_gives_no_frame_and_forbids_publishing(node):
    for cycle in range(8):
        node.run_cycle(cycle)
    node.scheduler.close()
    assert node.scheduler.take_frame() is None
    with node.scheduler.reserve_publication() as may_publish:
        assert not may_publish
