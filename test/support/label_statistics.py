"""Label statistics for comparing generated towns with real maps."""

from collections.abc import Sequence

import numpy as np

from georeformer_core.geometry.polyline import compute_length, resample
from georeformer_core.hdmap.labeling import label_frame
from georeformer_core.hdmap.vector_map import VectorMap
from georeformer_core.lane_graph import LaneSegment, LineType
from georeformer_core.simulation.trajectories import sample_trajectory
from georeformer_core.utils.types import Floats

_POSES_PER_MAP = 20
_MIN_TURN_ANGLE_DEG = 45


def compute_label_statistics(maps: Sequence[VectorMap]) -> dict[str, tuple[float, ...]]:
    """Return statistics of the labels at random poses on flat maps.

    Each value is the 10th, 50th and 90th percentiles of a distribution, or one percentage.
    """
    rng = np.random.default_rng(0)
    graphs = [
        label_frame(road_map, sample_trajectory(road_map, np.zeros(1), rng)[0])
        for road_map in maps
        for _ in range(_POSES_PER_MAP)
    ]
    lanes = [segment for graph in graphs for segment in graph.segments]
    road_lanes = [lane for lane in lanes if not lane.in_junction]
    unmarked_lanes = [
        lane for lane in road_lanes if lane.left.type == lane.right.type == LineType.NONE
    ]
    turn_lanes = [
        lane
        for lane in lanes
        if lane.in_junction and _compute_heading_range_deg(lane) > _MIN_TURN_ANGLE_DEG
    ]
    crossings = [crossing for graph in graphs for crossing in graph.crossings]
    distributions = {
        "segments per frame": [len(graph.segments) for graph in graphs],
        "crossings per frame": [len(graph.crossings) for graph in graphs],
        "lane width (m)": [
            _compute_width(lane.left.points, lane.right.points) for lane in road_lanes
        ],
        "road segment length (m)": [compute_length(lane.centerline) for lane in road_lanes],
        "road segment heading range (degrees)": list(map(_compute_heading_range_deg, road_lanes)),
        "turn length (m)": [compute_length(lane.centerline) for lane in turn_lanes],
        "turn angle (degrees)": list(map(_compute_heading_range_deg, turn_lanes)),
        "crossing width (m)": [_compute_width(*crossing.edges) for crossing in crossings],
    }
    percentiles = {
        name: tuple(np.percentile(values, [10, 50, 90]).tolist())
        for name, values in distributions.items()
    }
    return percentiles | {
        "segments in junctions (%)": (100 - 100 * len(road_lanes) / len(lanes),),
        "unmarked road segments (%)": (100 * len(unmarked_lanes) / len(road_lanes),),
    }


def _compute_width(left: Floats, right: Floats) -> float:
    return float(np.linalg.norm(resample(left, 5) - resample(right, 5), axis=1).mean())


def _compute_heading_range_deg(lane: LaneSegment) -> float:
    dx, dy, _ = np.diff(resample(lane.centerline, 10), axis=0).T
    return float(np.degrees(np.ptp(np.unwrap(np.arctan2(dy, dx)))))
