"""Lateral error and lane departure detection."""

import numpy as np
import pytest

from georeformer_core import Pose
from georeformer_core.closed_loop.drive_monitor import (
    OFF_ROAD,
    ONCOMING_LANE,
    DriveMonitor,
    LaneStatus,
)
from georeformer_core.hdmap.vector_map import MapLane, VectorMap


@pytest.mark.parametrize(
    ("y_m", "center_departure", "wheel_departure"),
    [
        (-0.9, "", ""),
        (-0.7, "", ONCOMING_LANE),
        (0.1, ONCOMING_LANE, ONCOMING_LANE),
        (-2.8, "", OFF_ROAD),
        (-3.6, OFF_ROAD, OFF_ROAD),
    ],
)
def test_lane_status_follows_the_lateral_position(y_m, center_departure, wheel_departure):
    divider, lane_width = np.array([[0.0, 0], [50, 0]]), np.array([0, 3.5])
    ego_lane = MapLane(divider, divider - lane_width)
    oncoming_lane = MapLane(divider[::-1], divider[::-1] + lane_width)
    monitor = DriveMonitor(VectorMap("", [ego_lane, oncoming_lane], [], [], []))

    status = monitor.check_pose(Pose.planar(20, y_m, 0))

    lateral_error_m = pytest.approx(abs(y_m + 1.75))
    assert status == LaneStatus(ego_lane, lateral_error_m, center_departure, wheel_departure)
