"""Duplicate removal: cluster merging and non-maximum suppression (NMS)."""

from dataclasses import replace

import numpy as np

from georeformer_core.geometry.overlap import find_overlapping_boxes, find_overlapping_edges
from georeformer_core.planning.lane_arrays import LaneArrays, compute_rms_distances
from georeformer_core.utils.types import Bools, Floats, Ints

# The radius at confidence 0. It halves toward confidence 1: a confident query may be on a fork.
_CLUSTER_RADIUS_M = 1.5
_CLUSTER_WEIGHT_EXPONENT = 2

_LANE_OVERLAP_M, _CROSSING_OVERLAP_M = 0.8, 1.5
_MIN_UNCOVERED_EDGES = 1  # of a centerline's nine edges, for an element to survive NMS
_MIN_TRANSFER_CONFIDENCE_RATIO = 0.6  # a less confident duplicate has unreliable connections
_MAX_TRANSFER_DISTANCE_M = 4.0  # between the duplicate's endpoint and the kept element's


def merge_clusters(elements: LaneArrays) -> LaneArrays:
    """Cluster merging: fuse the queries that detect the same element.

    A network that cannot decide which query should report a lane divides the confidence among
    several, so that each one is below any threshold. In order of decreasing confidence, each
    element joins the first cluster leader whose centerline is within the cluster radius (RMS
    distance), or becomes a leader.

    Returns:
        One element per cluster, with the leader's id and boundary types, the confidence-weighted
        mean of the members' lines, and the noisy-OR of their confidences, 1 - prod(1 - c).
    """
    elements = elements.take(np.argsort(-elements.confidences, kind="stable"))
    radii_m = _CLUSTER_RADIUS_M * (1 - elements.confidences[:, None] / 2)
    is_close = compute_rms_distances(elements.centerlines, elements.centerlines) < radii_m
    is_close &= elements.is_crossing[:, None] == elements.is_crossing
    leader_of = list(range(len(elements)))
    for index, candidate in np.argwhere(np.tril(is_close, -1)).tolist():
        if leader_of[index] == index and leader_of[candidate] == candidate:
            leader_of[index] = candidate
    leader_indices = np.unique(leader_of).astype(int)
    is_member = leader_indices[:, None] == leader_of  # (clusters, elements)

    weights = is_member * elements.confidences.clip(1e-3) ** _CLUSTER_WEIGHT_EXPONENT
    weights /= weights.sum(axis=1, keepdims=True)
    leaders = elements.take(leader_indices)
    return replace(
        leaders,
        lines=np.tensordot(weights, elements.lines, axes=1),
        confidences=1 - (1 - is_member * elements.confidences.clip(0, 1)).prod(axis=1),
        topology=np.maximum(weights @ elements.topology @ weights.T, leaders.topology),
    )


def non_maximum_suppression[T: LaneArrays](elements: T, transfer_connections: bool = True) -> T:
    """Greedy non-maximum suppression, with centerline coverage instead of IoU.

    An element is suppressed if every edge of its centerline overlaps a more confident element that
    is kept. Several such elements can cover it together. Lanes that split or merge have an
    uncovered part, and are kept. Lanes overlap only if they have the same direction.

    Args:
        elements: The candidates, in any order.
        transfer_connections: Whether a kept element receives the connections of those that it
            suppresses.

    Returns:
        The kept elements, in order of decreasing confidence.
    """
    order = np.argsort(-elements.confidences, kind="stable")
    centerlines, is_crossing = elements.centerlines[order], elements.is_crossing[order]
    tolerances_m = np.where(is_crossing, _CROSSING_OVERLAP_M, _LANE_OVERLAP_M).astype(np.float32)
    is_same_class = is_crossing[:, None] == is_crossing
    may_overlap = find_overlapping_boxes(centerlines, tolerances_m) & is_same_class
    i, j = np.nonzero(np.tril(may_overlap, -1))  # j is the more confident one
    parallel, antiparallel = find_overlapping_edges(centerlines, i, j, tolerances_m[i])

    # Coverage is a bit mask, with one bit per centerline edge.
    edge_count = parallel.shape[1]
    pair_masks = (parallel | antiparallel & is_crossing[i, None]) @ (1 << np.arange(edge_count))
    coverage_masks, max_covered = [0] * len(order), edge_count - _MIN_UNCOVERED_EDGES
    for index, suppressor, mask in np.column_stack([i, j, pair_masks])[pair_masks > 0].tolist():
        if coverage_masks[suppressor].bit_count() <= max_covered:
            coverage_masks[index] |= mask
    is_kept = np.array([mask.bit_count() <= max_covered for mask in coverage_masks], bool)

    if transfer_connections:
        is_replaced = is_kept[j] & ~is_kept[i]
        pairs = order[np.column_stack([i, j])[is_replaced]]
        topology = _transfer_connections(elements, pairs, parallel[is_replaced])
        elements = replace(elements, topology=topology)
    return elements.take(order[is_kept])


def _transfer_connections(elements: LaneArrays, pairs: Ints, edge_overlaps: Bools) -> Floats:
    """Return the topology, with the suppressed elements' connections copied at shared endpoints.

    Args:
        elements: All elements, before suppression.
        pairs: (pairs, 2) the index of a suppressed element and the index of a kept one.
        edge_overlaps: (pairs, 9) which edges of the suppressed element overlap the kept one.
    """
    topology, (suppressed, kept) = elements.topology.copy(), pairs.T
    confidences, centerlines = elements.confidences, elements.centerlines
    is_reliable = confidences[suppressed] > _MIN_TRANSFER_CONFIDENCE_RATIO * confidences[kept]
    # Successors (rows) attach to the last point, and predecessors (columns) to the first.
    for endpoint, connections in (-1, topology), (0, topology.T):
        offsets_m = centerlines[suppressed, endpoint] - centerlines[kept, endpoint]
        is_close = np.linalg.norm(offsets_m, axis=1) < _MAX_TRANSFER_DISTANCE_M
        for source, target in pairs[is_reliable & edge_overlaps[:, endpoint] & is_close].tolist():
            connections[target] = np.maximum(connections[target], connections[source])
    return topology
