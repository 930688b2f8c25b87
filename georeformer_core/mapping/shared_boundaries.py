"""Gives adjacent lanes one shared boundary, which is how Lanelet2 represents adjacency."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from georeformer_core.geometry.overlap import project_onto_line
from georeformer_core.geometry.polyline import compute_length, move_endpoints, resample
from georeformer_core.lane_graph import LineType
from georeformer_core.mapping.network import Lane
from georeformer_core.utils.types import Floats

# The limits within which two boundaries coincide.
_MAX_ENDPOINT_DISTANCE_M = 6.0  # also between their midpoints
_MAX_ENDPOINT_DISTANCE_RATIO = 0.6  # of the shorter one's length
_MAX_MEDIAN_DISTANCE_M = 0.9


class VertexId(NamedTuple):
    """Identifies a boundary endpoint: the left or the right point of a node of the network."""

    node_id: int
    side: int  # 0 for left, 1 for right


@dataclass(frozen=True, eq=False)
class MapBoundary:
    """One line string of the map.

    Attributes:
        points: (n, 3) in meters in the world frame.
        type: The road marking.
        vertex_ids: Its start and its end. Boundaries that meet have the same id there.
    """

    points: Floats
    type: LineType
    vertex_ids: tuple[VertexId, VertexId]


class BoundaryReference(NamedTuple):
    """A lane's use of a boundary, whose points may run against the lane's direction."""

    boundary: MapBoundary
    is_reversed: bool


def share_boundaries(lanes: Sequence[Lane]) -> list[tuple[BoundaryReference, BoundaryReference]]:
    """Return each lane's left and right boundary. Adjacent lanes refer to the same object.

    Coincident boundaries are paired greedily, closest first. Their endpoints are merged in a
    disjoint set, and each merged vertex is moved to the mean of its members.
    """
    boundaries = [
        MapBoundary(points, line_type, (VertexId(start_id, side), VertexId(end_id, side)))
        for lane_boundaries, line_types, (start_id, end_id), _ in lanes
        for side, (points, line_type) in enumerate(zip(lane_boundaries, line_types, strict=True))
    ]
    positions = {
        vertex_id: point
        for boundary in boundaries
        for vertex_id, point in zip(boundary.vertex_ids, boundary.points[[0, -1]], strict=True)
    }
    vertices = DisjointSet(positions)
    shared = _pair_boundaries(boundaries, vertices, {frozenset(lane.node_ids) for lane in lanes})

    def move_to_merged_vertices(boundary: MapBoundary) -> MapBoundary:
        start_ids, end_ids = (sorted(vertices.subset(v)) for v in boundary.vertex_ids)
        start, end = (np.mean([positions[v] for v in ids], axis=0) for ids in (start_ids, end_ids))
        points = move_endpoints(boundary.points, start, end)
        return MapBoundary(points, boundary.type, (start_ids[0], end_ids[0]))

    moved = {boundary: move_to_merged_vertices(boundary) for boundary in boundaries}
    references = []
    for boundary in boundaries:
        replacement, is_reversed = shared.get(boundary, (boundary, False))
        references.append(BoundaryReference(moved[replacement], is_reversed))
    return list(zip(references[::2], references[1::2], strict=True))


def _pair_boundaries(
    boundaries: Sequence[MapBoundary],
    vertices: DisjointSet,
    connected_nodes: Collection[frozenset[int]],
) -> dict[MapBoundary, BoundaryReference]:
    """Return the shared boundary that replaces each paired one, and merge their `vertices`."""

    def can_merge(first: VertexId, second: VertexId) -> bool:
        # A merge must not collapse a lane to zero width (one node) or zero length (its two nodes).
        return vertices.connected(first, second) or all(
            a.node_id != b.node_id and frozenset((a.node_id, b.node_id)) not in connected_nodes
            for a, b in combinations(vertices.subset(first) | vertices.subset(second), 2)
        )

    shared: dict[MapBoundary, BoundaryReference] = {}
    for boundary, other, is_reversed in _find_coincident_boundaries(boundaries):
        other_ids = other.vertex_ids[::-1] if is_reversed else other.vertex_ids
        pairs = list(zip(boundary.vertex_ids, other_ids, strict=True))
        if boundary in shared or other in shared or not all(can_merge(*pair) for pair in pairs):
            continue
        for pair in pairs:
            if can_merge(*pair):  # the first merge can invalidate the second
                vertices.merge(*pair)
        if all(vertices.connected(*pair) for pair in pairs):
            shared[boundary] = BoundaryReference(boundary, False)
            shared[other] = BoundaryReference(boundary, is_reversed)
    return shared


def _find_coincident_boundaries(
    boundaries: Sequence[MapBoundary],
) -> Iterator[tuple[MapBoundary, MapBoundary, bool]]:
    """Yield coincident pairs, closest first, and whether their directions are opposite.

    `boundaries` alternates between left and right boundaries.
    """
    midpoints = np.array([resample(boundary.points, 3)[1] for boundary in boundaries])
    pairs = sorted(KDTree(midpoints).query_pairs(_MAX_ENDPOINT_DISTANCE_M))
    pairs.sort(key=lambda pair: float(np.linalg.norm(midpoints[pair[0]] - midpoints[pair[1]])))
    for i, j in pairs:
        is_reversed = i % 2 == j % 2  # two left or two right boundaries belong to opposite lanes
        points = boundaries[i].points
        other_points = boundaries[j].points[::-1] if is_reversed else boundaries[j].points
        min_length_m = min(compute_length(points), compute_length(other_points))
        limit_m = min(_MAX_ENDPOINT_DISTANCE_M, _MAX_ENDPOINT_DISTANCE_RATIO * min_length_m)
        if np.linalg.norm((points[[0, -1]] - other_points[[0, -1]])[:, :2], axis=1).max() < limit_m:
            distances_m = project_onto_line(resample(points, 9), other_points).distance_m
            if (
                np.median(distances_m) < _MAX_MEDIAN_DISTANCE_M
                and distances_m[2:-2].max() < 2 * _MAX_MEDIAN_DISTANCE_M
            ):
                yield boundaries[i], boundaries[j], is_reversed
