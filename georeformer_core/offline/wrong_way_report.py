"""The warning about a wrong `traffic_side` that `predict` and `map --bag` print at their end."""

import sys

from georeformer_core.geometry.pose import Pose
from georeformer_core.planning.wrong_way import LaneDirection, WrongWayDetector, describe_wrong_way
from georeformer_core.utils.traffic_side import TrafficSide


def print_wrong_way_warning(
    detector: WrongWayDetector, traffic_side: TrafficSide, first_alarm: str | None
) -> None:
    """Print a warning if there was an alarm, or if most of the distance opposed the ego lane.

    The second condition covers a drive that ends before the alarm threshold is reached.

    Args:
        detector: The detector, after the last frame.
        traffic_side: The side with which the graphs were predicted.
        first_alarm: Where the first alarm occurred, such as "in segment 00003", or None.
    """
    if first_alarm is None and not detector.is_mostly_opposed:
        return
    message = f"warning: {describe_wrong_way(traffic_side)} {detector.format_totals()}"
    if first_alarm is not None:
        message += f" The first alarm is {first_alarm}."
    print(message, file=sys.stderr)


class WrongWayReport:
    """Wrong-way detection over all segments of a data set.

    There is one detector for each traffic side, since a data set can contain both.
    """

    def __init__(self) -> None:
        self._detectors: dict[TrafficSide, WrongWayDetector] = {}
        self._first_alarms: dict[TrafficSide, str] = {}
        self._current_segment: str | None = None

    def add_frame(
        self,
        segment: str,
        traffic_side: TrafficSide,
        direction: LaneDirection,
        world_from_ego: Pose | None,
        stamp_ns: int,
    ) -> bool:
        """Add the next frame in data set order, and return whether the alarm is active in it."""
        detector = self._detectors.setdefault(traffic_side, WrongWayDetector())
        if segment != self._current_segment:
            self._current_segment = segment
            detector.start_drive()
        detector.add_frame(direction, world_from_ego, stamp_ns)
        if detector.is_alarmed:
            self._first_alarms.setdefault(traffic_side, f"in segment {segment}")
        return detector.is_alarmed

    def print_warnings(self) -> None:
        for traffic_side, detector in self._detectors.items():
            print_wrong_way_warning(detector, traffic_side, self._first_alarms.get(traffic_side))
