"""Builds the lane network: a graph whose edges are lanes, and whose nodes are where they meet.

A node is a subset of a `DisjointSet` of waypoints.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from georeformer_core.geometry.polyline import compute_length, move_endpoints, resample
from georeformer_core.geometry.pose import Pose
from georeformer_core.lane_graph import LineType
from georeformer_core.mapping.accumulator import ObservationAccumulator
from georeformer_core.mapping.fused_tracks import SAMPLE_SPACING_M, FusedTrack
from georeformer_core.mapping.lane_merging import LaneMerger, LaneSection, Waypoint
from georeformer_core.utils.types import Floats

_MIN_WEIGHT_M = 5.0  # the observation weight that a sample needs to be mapped
_MIN_WEIGHT_RATIO = 0.1  # of the drive's total weight; the lower limit for a short drive
_SNAP_SAMPLES = 2  # a waypoint snaps to a split that is at most this many samples away
_MAX_NODE_DIAMETER_M, _MAX_NODE_LATERAL_OFFSET_M = 9.0, 2.6
_MAX_TRAJECTORY_STEP_M = 10 * SAMPLE_SPACING_M
_DRIVEN_HALF_WIDTH_M = 1.6
_MIN_CROSSING_DISTANCE_M = 3.0  # between centers; a closer crossing is a duplicate
_UNMARKED_TYPES = LineType.NONE, LineType.NONE


class Lane(NamedTuple):
    """One lanelet of the map.

    Attributes:
        boundaries: (2, points, 3) the left and the right boundary, in meters in the world frame.
        boundary_types: The left and the right type.
        node_ids: The nodes at its start and its end. Lanes that meet have the same id there.
        driven: Whether it follows the vehicle's trajectory, because no lane was detected there.
    """

    boundaries: Floats
    boundary_types: tuple[LineType, LineType]
    node_ids: tuple[int, int]
    driven: bool


def build_lanes(accumulator: ObservationAccumulator) -> list[Lane]:
    """Merge the fused tracks into connected lanelets, and fill gaps with the vehicle's trajectory.

    Tracks are inserted in order of decreasing weight, so the best-observed geometry takes priority.
    The result is empty if no lane has enough observations.
    """
    min_weight_m = _compute_min_weight(accumulator)
    detected = {
        track: LaneSection(samples, track.boundary_types)
        for track, samples in _extract_supported_tracks(accumulator.lanes, min_weight_m)
    }
    if not detected:
        return []
    driven = list(_convert_trajectory(accumulator.trajectory))
    merger, nodes = LaneMerger([*detected.values(), *driven]), DisjointSet()
    routes = {track: merger.insert_lane(lane) for track, lane in detected.items()}

    connections = sorted(accumulator.connection_weights.items(), key=lambda item: -item[1])
    for (predecessor, successor), weight_m in connections:
        if weight_m >= min_weight_m / 2 and routes.get(predecessor) and routes.get(successor):
            _connect_waypoints(routes[predecessor][-1], routes[successor][0], nodes)
    for route in routes.values():
        for source, target in _find_transitions(route):
            _connect_waypoints(source, target, nodes)

    for lane in driven:
        for source, target in _find_transitions(merger.insert_lane(lane)):
            is_connected = _connect_waypoints(source, target, nodes)
            if not is_connected and not _is_lane_change(source, target):
                merger.sections.append(_create_connector(source, target, nodes))

    _align_splits(merger)
    return list(_split_sections(merger.sections, nodes))


def build_crossings(accumulator: ObservationAccumulator) -> list[Floats]:
    """Return each crossing's two long edges as endpoints (2, 2, 3), without duplicates."""
    tracks = _extract_supported_tracks(accumulator.crossings, _compute_min_weight(accumulator))
    crossings = [samples[[0, -1], 1:].swapaxes(0, 1) for _, samples in tracks]
    centers = np.array([edges.mean(axis=(0, 1)) for edges in crossings]).reshape(-1, 3)
    duplicates = {j for _, j in KDTree(centers).query_pairs(_MIN_CROSSING_DISTANCE_M)}
    return [edges for index, edges in enumerate(crossings) if index not in duplicates]


def _compute_min_weight(accumulator: ObservationAccumulator) -> float:
    return min(_MIN_WEIGHT_M, _MIN_WEIGHT_RATIO * accumulator.total_weight_m)


def _extract_supported_tracks(
    tracks: Sequence[FusedTrack], min_weight_m: float
) -> Iterator[tuple[FusedTrack, Floats]]:
    """Yield each track that reaches `min_weight_m` with its samples, highest weight first."""
    for track in sorted(tracks, key=lambda track: -track.weights.max()):
        if len(samples := track.extract_samples(min_weight_m)) > 1:
            yield track, samples


def _convert_trajectory(trajectory: Sequence[Pose]) -> Iterator[LaneSection]:
    """Yield a lane of fixed width for each continuous forward part of the trajectory."""
    cross_section = _DRIVEN_HALF_WIDTH_M * np.array([[0, 0, 0], [0, 1, 0], [0, -1, 0]])
    parts = [[pose.apply(cross_section)] for pose in trajectory[:1]]
    for previous_pose, pose in pairwise(trajectory):
        forward_m = (previous_pose.inverse() @ pose).translation[0]
        if not 0 < forward_m < _MAX_TRAJECTORY_STEP_M:
            parts.append([])
        parts[-1].append(pose.apply(cross_section))
    for lines in (np.stack(part, axis=1) for part in parts if len(part) > 1):
        count = 2 + int(compute_length(lines[0]) / SAMPLE_SPACING_M)
        yield LaneSection(resample(lines, count).swapaxes(0, 1), _UNMARKED_TYPES, driven=True)


def _find_transitions(route: Sequence[Waypoint]) -> list[tuple[Waypoint, Waypoint]]:
    """Return the consecutive waypoints that are on different sections."""
    return [(a, b) for a, b in pairwise(route) if a.section is not b.section]


def _connect_waypoints(source: Waypoint, target: Waypoint, nodes: DisjointSet) -> bool:
    """Join two waypoints in one node and split their sections there. Return whether it did so.

    At least one must be near an endpoint or a split, so that lanes that only pass stay separate.
    """
    source_split, target_split = _snap_to_split(source), _snap_to_split(target)
    if not (source_split or target_split):
        return False
    source, target = source_split or source, target_split or target
    nodes.add(source)
    nodes.add(target)
    if not (
        nodes.connected(source, target)
        or _is_valid_node(nodes.subset(source) | nodes.subset(target))
    ):
        return False
    nodes.merge(source, target)
    for section, index in source, target:
        section.split_indices.add(index)
    return True


def _is_valid_node(waypoints: Collection[Waypoint]) -> bool:
    """Return whether the waypoints are on distinct sections, close together, and in one lane."""
    for a, b in combinations(waypoints, 2):
        offsets_m = a.compute_offset(b.position), b.compute_offset(a.position)
        if (
            a.section is b.section
            or abs(a.position - b.position) >= _MAX_NODE_DIAMETER_M
            or min(abs(offset_m.imag) for offset_m in offsets_m) >= _MAX_NODE_LATERAL_OFFSET_M
        ):
            return False
    return True


def _snap_to_split(waypoint: Waypoint) -> Waypoint | None:
    """Return the section's nearest endpoint or split, or None if it is beyond `_SNAP_SAMPLES`."""
    section, index = waypoint
    nearest = min((0, section.last_index, *section.split_indices), key=lambda i: abs(i - index))
    return Waypoint(section, nearest) if abs(nearest - index) <= _SNAP_SAMPLES else None


def _is_lane_change(source: Waypoint, target: Waypoint) -> bool:
    """Return whether `target` is in another lane, across a dashed boundary of `source`."""
    left_m = source.compute_offset(target.position).imag
    left_type, right_type = source.section.boundary_types
    crossed_type = right_type if left_m < 0 else left_type
    return abs(left_m) > _MAX_NODE_LATERAL_OFFSET_M and crossed_type == LineType.DASHED


def _create_connector(source: Waypoint, target: Waypoint, nodes: DisjointSet) -> LaneSection:
    """Return a straight section, joined to the map just before `source` and after `target`."""
    start = Waypoint(source.section, max(0, source.sample_index - _SNAP_SAMPLES))
    end_index = min(target.section.last_index, target.sample_index + _SNAP_SAMPLES)
    end = Waypoint(target.section, end_index)
    start, end = _snap_to_split(start) or start, _snap_to_split(end) or end
    connector = LaneSection(np.array([start.sample, end.sample]), _UNMARKED_TYPES, driven=True)
    for waypoint, endpoint in (start, Waypoint(connector, 0)), (end, Waypoint(connector, 1)):
        waypoint.section.split_indices.add(waypoint.sample_index)
        nodes.add(waypoint)
        nodes.add(endpoint)
        nodes.merge(waypoint, endpoint)
    return connector


def _align_splits(merger: LaneMerger) -> None:
    """Propagate every endpoint and split to the adjacent lanes, across dashed boundaries.

    Lanelet2 allows a lane change only between lanelets that start and end side by side.
    """
    stack = [
        Waypoint(section, index)
        for section in merger.sections
        for index in {0, section.last_index, *section.split_indices}
    ]
    while stack:
        waypoint = stack.pop()
        center, *boundary_points = waypoint.sample[:, :2] @ [1, 1j]
        for point, line_type in zip(boundary_points, waypoint.section.boundary_types, strict=True):
            if line_type != LineType.DASHED:
                continue
            adjacent_center, height_m = 2 * point - center, waypoint.sample[0, 2]
            (matches,) = merger.find_matches([adjacent_center], [height_m], [waypoint.direction])
            if matches and not _snap_to_split(adjacent := matches[0]):
                adjacent.section.split_indices.add(adjacent.sample_index)
                stack.append(adjacent)


def _split_sections(sections: Sequence[LaneSection], nodes: DisjointSet) -> Iterator[Lane]:
    """Yield a lane between each two consecutive splits, with its ends moved to their nodes."""
    spans: list[tuple[Waypoint, Waypoint]] = []
    for section in sections:
        indices = sorted({0, section.last_index, *section.split_indices})
        waypoints = [Waypoint(section, index) for index in indices]
        spans += pairwise(waypoints)
        for waypoint in waypoints:
            nodes.add(waypoint)

    # `DisjointSet.subset` is unordered. Insertion order keeps the means reproducible.
    members = defaultdict(list)
    for waypoint in nodes:
        members[nodes[waypoint]].append(waypoint)
    node_ids = {root: node_id for node_id, root in enumerate(members)}
    node_points = {root: _average_boundary_points(group) for root, group in members.items()}

    for start, end in spans:
        section, start_root, end_root = start.section, nodes[start], nodes[end]
        boundaries = section.samples[start.sample_index : end.sample_index + 1, 1:].swapaxes(0, 1)
        starts, ends = node_points[start_root], node_points[end_root]
        if section.driven:  # only the endpoints move, so that the lane stays on the trajectory
            boundaries = np.concatenate([starts[:, None], boundaries[:, 1:-1], ends[:, None]], 1)
        yield Lane(
            move_endpoints(boundaries, starts, ends),
            section.boundary_types,
            (node_ids[start_root], node_ids[end_root]),
            section.driven,
        )


def _average_boundary_points(waypoints: Sequence[Waypoint]) -> Floats:
    """Return a node's mean left and right point (2, 3), over its detected lanes if it has any."""
    detected = [waypoint for waypoint in waypoints if not waypoint.section.driven]
    return np.mean([waypoint.sample[1:] for waypoint in detected or waypoints], axis=0)
