import numpy as np
import pytest

from georeformer_core import Pose
from georeformer_core.planning.wrong_way import LaneDirection, WrongWayDetector, classify_ego_lane
from support.drives import PERIOD_NS, simulate_labeled_drive
from support.examples import lift_segment, make_graph, make_segment

ALIGNED, UNKNOWN, OPPOSED = LaneDirection.ALIGNED, LaneDirection.UNKNOWN, LaneDirection.OPPOSED
FORWARD, BACKWARD = make_segment(0, (-30, 0), (30, 0)), make_segment(1, (30, 0), (-30, 0))


def run_detector(*phases, rate_hz=5, noise_m=0.0, has_odometry=True):
    """Return the alarm in each frame. A phase is a direction, a speed in m/s and seconds."""
    detector, rng, x_m, alarms = WrongWayDetector(), np.random.default_rng(0), 0.0, []
    for direction, speed_m_s, seconds in phases:
        for _ in range(round(seconds * rate_hz)):
            x_m += speed_m_s / rate_hz
            pose = Pose.planar(x_m + rng.normal(0, noise_m), 0, 0) if has_odometry else None
            detector.add_frame(direction, pose, round(len(alarms) * 1e9 / rate_hz))
            alarms.append(detector.is_alarmed)
    return alarms


@pytest.mark.parametrize(
    ("segments", "expected"),
    [
        ([FORWARD, make_segment(1, (30, 3.5), (-30, 3.5))], ALIGNED),
        ([BACKWARD, make_segment(0, (-30, 3.5), (30, 3.5))], OPPOSED),
        ([make_segment(0, (-30, 0), (30, 0), confidence=0.45), BACKWARD], ALIGNED),
        ([make_segment(0, (0, -30), (0, 30))], UNKNOWN),
        ([lift_segment(BACKWARD, 6)], UNKNOWN),
        ([make_segment(1, (30, 0), (-30, 0), confidence=0.1)], UNKNOWN),
        ([], UNKNOWN),
    ],
    ids=["aligned", "opposed", "bidirectional", "crossing", "bridge", "low confidence", "empty"],
)
def test_the_ego_lane_is_classified_by_its_direction(segments, expected):
    assert classify_ego_lane(make_graph(segments), 0.4) == expected


@pytest.mark.parametrize("rate_hz", [0.5, 2, 30])
def test_driving_against_the_lane_raises_the_alarm_at_any_frame_rate(rate_hz):
    assert run_detector((OPPOSED, 8, 12), rate_hz=rate_hz)[-1]


def test_the_alarm_clears_after_driving_along_the_lane():
    alarms = run_detector((OPPOSED, 8, 600), (ALIGNED, 8, 6))
    assert any(alarms)
    assert not alarms[-1]


def test_the_alarm_persists_while_stationary_or_without_a_lane():
    assert run_detector((OPPOSED, 8, 6), (ALIGNED, 0, 60), (UNKNOWN, 8, 60))[-1]


@pytest.mark.parametrize(
    "phases",
    [
        [(OPPOSED, 0, 600)],
        [(OPPOSED, -3, 60)],
        [(ALIGNED, 8, 5), (OPPOSED, 8, 8), (ALIGNED, 8, 5)],
        [(ALIGNED, 25, 15), (OPPOSED, 30, 12)] * 5,
    ],
    ids=["stationary", "reversing", "overtake", "repeated fast overtakes"],
)
def test_maneuvers_raise_no_alarm(phases):
    assert not any(run_detector(*phases, noise_m=0.05))


def test_without_odometry_elapsed_time_replaces_distance():
    alarms = run_detector((OPPOSED, 8, 15), has_odometry=False)
    assert not any(alarms[:50])
    assert alarms[-1]


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_true_lanes_with_junctions_and_one_way_streets_are_never_opposed(is_mirrored):
    detector = WrongWayDetector()
    for index, (pose, labels) in enumerate(simulate_labeled_drive(1, 200)):
        pose, labels = (pose.mirror(), labels.mirror()) if is_mirrored else (pose, labels)
        detector.add_frame(classify_ego_lane(labels, 0.3), pose, index * PERIOD_NS)
    assert detector.opposed_m == 0 < detector.aligned_m
