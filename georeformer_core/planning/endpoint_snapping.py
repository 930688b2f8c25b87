"""Endpoint snapping: makes connected lanes meet exactly, at shared graph nodes.

Points and directions in the ground plane are complex numbers, x + iy.
"""

from dataclasses import dataclass, replace

import numpy as np

from georeformer_core.geometry.overlap import MAX_LEVEL_DIFFERENCE_M
from georeformer_core.geometry.polyline import compute_arc_lengths, move_endpoints, resample
from georeformer_core.lane_graph import POINTS_PER_LINE
from georeformer_core.planning.lane_arrays import LaneArrays
from georeformer_core.utils.types import Floats

_MAX_SHIFT_M = 5.0  # of an endpoint
_MAX_SHIFT_RATIO = 0.4  # of the lane's length, so that snapping cannot reverse a lane
_MAX_LATERAL_GAP_M = 2.0  # a connection across a wider gap would be a lane change
_MIN_HEADING_COSINE = 0.3
# The gap at which proximity alone scores 0.5. It bridges lanes so short that NMS suppresses them.
_PROXIMITY_M = 1.7
_WEIGHT_EXPONENT = 4  # so that a low-confidence lane barely moves a confident one


@dataclass(eq=False)
class _Node:
    """A cluster of endpoints. Every incoming lane is connected to every outgoing lane."""

    incoming: list[int]
    outgoing: list[int]
    position: complex
    weight: float
    confidence: float = 0.0


def snap_endpoints(elements: LaneArrays, min_connection_confidence: float) -> LaneArrays:
    """Endpoint snapping: cluster connected endpoints, and move each cluster to its weighted mean.

    Returns:
        The elements in the same order. A successor's three lines start exactly where its
        predecessor's end. The topology is above `min_connection_confidence` for lanes that meet
        at a node, and 0 for all other pairs.
    """
    count = len(elements)
    lane_weights = np.maximum(elements.confidences, 0.01) ** _WEIGHT_EXPONENT
    scores = _score_connections(elements)
    nodes = _cluster_endpoints(
        elements.centerlines, lane_weights, scores, min_connection_confidence
    )

    # Lane i starts at endpoint i and ends at endpoint count + i. A node's id is its first endpoint.
    endpoints = np.concatenate([elements.lines[:, :, 0], elements.lines[:, :, -1]])
    node_ids, node_confidences = np.arange(2 * count), np.zeros(2 * count)
    for node in nodes:
        members = node.outgoing + [count + lane for lane in node.incoming]
        node_ids[members], node_confidences[members[0]] = members[0], node.confidence
    start_nodes, end_nodes = node_ids[:count], node_ids[count:]

    endpoint_weights = np.tile(lane_weights, 2)
    endpoint_weights /= np.bincount(node_ids, endpoint_weights)[node_ids]
    node_positions = np.zeros_like(endpoints)
    np.add.at(node_positions, node_ids, endpoints * endpoint_weights[:, None, None])
    starts, ends = node_positions[start_nodes], node_positions[end_nodes]
    lines = resample(move_endpoints(elements.lines, starts, ends), POINTS_PER_LINE)
    lines[:, :, 0], lines[:, :, -1] = starts, ends  # bit-exact, despite rounding in `resample`

    # A pair with a low score that shares a node anyway gets the node's confidence.
    scores = np.where(scores > min_connection_confidence, scores, node_confidences[end_nodes, None])
    return replace(elements, lines=lines, topology=scores * (end_nodes[:, None] == start_nodes))


def _score_connections(elements: LaneArrays) -> Floats:
    """Return (n, n): max(predicted confidence, proximity), or 0 where geometrically infeasible."""
    points = elements.centerlines[..., 0] + 1j * elements.centerlines[..., 1]
    heights_m, is_lane = elements.centerlines[..., 2], ~elements.is_crossing
    gaps_m = points[:, 0] - points[:, -1:]  # from the end of lane i to the start of lane j
    is_candidate = (abs(gaps_m) < 2 * _MAX_SHIFT_M) & is_lane & is_lane[:, None]
    np.fill_diagonal(is_candidate, False)
    i, j = np.nonzero(is_candidate)

    end_directions = _normalize(points[i, -1] - points[i, -2])
    start_directions = _normalize(points[j, 1] - points[j, 0])
    # The real part is longitudinal and the imaginary part is lateral.
    local_gaps_m = gaps_m[i, j] * _normalize(end_directions + start_directions).conj()
    is_feasible = (
        (abs(local_gaps_m.imag) < _MAX_LATERAL_GAP_M)
        & ((end_directions * start_directions.conj()).real > _MIN_HEADING_COSINE)
        & (abs(heights_m[i, -1] - heights_m[j, 0]) < MAX_LEVEL_DIFFERENCE_M)
    )
    proximities = 1 - abs(local_gaps_m) / (2 * _PROXIMITY_M)
    scores = np.zeros(gaps_m.shape)
    scores[i, j] = is_feasible * np.maximum(elements.topology[i, j], proximities)
    return scores


def _cluster_endpoints(
    centerlines: Floats, lane_weights: Floats, scores: Floats, min_score: float
) -> list[_Node]:
    """Greedy agglomerative clustering with average linkage, strongest connection first.

    Two nodes merge if the connections that this adds have a weighted mean score above `min_score`,
    no lane becomes a self-loop, and no endpoint exceeds its maximum shift.

    Returns:
        The nodes that have both incoming and outgoing lanes.
    """
    starts, ends = ((centerlines[:, k, 0] + 1j * centerlines[:, k, 1]).tolist() for k in (0, -1))
    lengths_m = compute_arc_lengths(centerlines)[:, -1]
    max_shifts_m = np.minimum(_MAX_SHIFT_M, _MAX_SHIFT_RATIO * lengths_m).tolist()
    weights = lane_weights.tolist()
    start_nodes = [_Node([], [lane], point, weights[lane]) for lane, point in enumerate(starts)]
    end_nodes = [_Node([lane], [], point, weights[lane]) for lane, point in enumerate(ends)]

    connections = np.argwhere(scores > min_score)
    priorities = scores[*connections.T] * lane_weights[connections].min(axis=1)
    for predecessor, successor in connections[np.argsort(-priorities, kind="stable")].tolist():
        a, b = end_nodes[predecessor], start_nodes[successor]
        if a is b:
            continue
        incoming, outgoing = a.incoming + b.incoming, a.outgoing + b.outgoing
        total_weight = a.weight + b.weight
        position = (a.position * a.weight + b.position * b.weight) / total_weight
        added = [(i, j) for x, y in ((a, b), (b, a)) for i in x.incoming for j in y.outgoing]
        votes = [(weights[i] * weights[j], scores.item(i, j)) for i, j in added]
        mean_score = sum(w * score for w, score in votes) / sum(w for w, _ in votes)
        if (
            mean_score > min_score
            and set(incoming).isdisjoint(outgoing)
            and all(abs(ends[lane] - position) <= max_shifts_m[lane] for lane in incoming)
            and all(abs(starts[lane] - position) <= max_shifts_m[lane] for lane in outgoing)
        ):
            merged = _Node(incoming, outgoing, position, total_weight, mean_score)
            for lane in incoming:
                end_nodes[lane] = merged
            for lane in outgoing:
                start_nodes[lane] = merged
    return [node for node in dict.fromkeys(start_nodes) if node.incoming]


def _normalize(vectors: Floats) -> Floats:
    return vectors / np.maximum(abs(vectors), 1e-9)
