"""The traffic side of a map that was built from a drive, and the check of its lane directions."""

from collections.abc import Sequence
from pathlib import Path

from georeformer_core.hdmap.lane_matching import LaneMatcher
from georeformer_core.hdmap.vector_map import MapLane, VectorMap, pair_boundaries
from georeformer_core.mapping.accumulator import ObservationAccumulator
from georeformer_core.mapping.network import Lane
from georeformer_core.planning.wrong_way import describe_wrong_way
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.traffic_side import TrafficSide


def infer_traffic_side(lanes: Sequence[Lane]) -> TrafficSide | None:
    """Return the side that the detected lanes were predicted for, if a two-way road shows it."""
    detected = [MapLane(*pair_boundaries(*lane.boundaries)) for lane in lanes if not lane.driven]
    if not detected:
        return None
    return LaneMatcher(VectorMap("", detected, [], [], [])).infer_traffic_side()


def check_lane_directions(
    source: Path, accumulator: ObservationAccumulator, traffic_side: TrafficSide
) -> str:
    """Check that the vehicle drove in the direction of its lanes.

    Args:
        source: The drive's name in messages.
        accumulator: The accumulated drive.
        traffic_side: The side that the lanes were predicted for.

    Returns:
        A warning if a part of the drive raised the wrong-way alarm, or else "".

    Raises:
        InputError: If most of the drive opposes its lanes.
    """
    detector = accumulator.wrong_way_detector
    diagnosis = f"{source}: {describe_wrong_way(traffic_side)} {detector.format_totals()}"
    if detector.is_mostly_opposed:
        raise InputError(
            f"{diagnosis} No map is written, since its lanes would be reversed. With "
            "--predictions, give the option to `predict` and run it again."
        )
    if accumulator.had_wrong_way_alarm:
        return f"{diagnosis} Check the directions of the map's lanelets."
    return ""
