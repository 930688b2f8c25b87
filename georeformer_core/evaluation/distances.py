"""OpenLane-V2's distances between ground-truth and predicted polylines, vectorized over pairs."""

from collections.abc import Callable, Sequence

import numpy as np

from georeformer_core.geometry.polyline import PackedPolylines
from georeformer_core.utils.types import Floats, Ints

# The placeholder for pairs that cannot match, as in the official kit.
NO_MATCH_DISTANCE_M = 1024.0

# Lane segment distances are multiplied by a relaxation factor that decreases with range.
_RELAXATION_PER_M = 0.005
_MIN_RELAXATION = 0.5


def compute_chamfer_distances(squared_distances: Floats) -> Floats:
    """Return the Chamfer distance: the average of both directions' mean nearest-point distances.

    Args:
        squared_distances: (n, m, pairs) between the n and the m points of each pair of polylines.

    Returns:
        (pairs,) distances.
    """
    n, m, _ = squared_distances.shape
    forward_sums = np.sqrt(squared_distances.min(axis=1)).sum(axis=0)
    backward_sums = np.sqrt(squared_distances.min(axis=0)).sum(axis=0)
    return (forward_sums / n + backward_sums / m) / 2


def compute_frechet_distances(squared_distances: Floats) -> Floats:
    """Return the discrete Fréchet distance, by Eiter and Mannila's dynamic program.

    The recurrence is `cost[i, j] = max(d[i, j], min(cost[i-1, j], cost[i, j-1], cost[i-1, j-1]))`.

    Args:
        squared_distances: (n, m, pairs) between the n and the m points of each pair of polylines.

    Returns:
        (pairs,) distances.
    """
    n, m, pair_count = squared_distances.shape
    # The cells of an anti-diagonal are independent, so each anti-diagonal is stored as one row and
    # updated at once: cost[i, j] is diagonals[i + j + 2, i + 1]. The padding is infinite.
    diagonals = np.full((n + m + 1, n + 1, pair_count), np.inf)
    i, j = np.ogrid[:n, :m]
    diagonals[i + j + 2, i + 1] = squared_distances
    diagonals[0, 0] = 0
    for second_last, last, current in zip(diagonals, diagonals[1:], diagonals[2:], strict=False):
        min_predecessor = np.minimum(np.minimum(last[1:], last[:-1]), second_last[:-1])
        np.maximum(current[1:], min_predecessor, out=current[1:])
    return np.sqrt(diagonals[-1, -1])


def compute_ranges_m(lines: PackedPolylines) -> Floats:
    """Return (lines,) ranges: the distance from the ego origin to each line's nearest point."""
    squared_ranges = np.einsum("ij,ij->i", lines.points, lines.points, dtype=np.float64)
    return np.sqrt(np.minimum.reduceat(squared_ranges, lines.first_indices))


def compute_segment_distances(
    ground_truth: Sequence[PackedPolylines],
    predictions: Sequence[PackedPolylines],
    max_distance_m: float,
) -> Floats:
    """Return the lane segment distance of every pair of ground truth and prediction.

    The distance is half the sum of the centerlines' Fréchet distance and both boundaries' Chamfer
    distances, multiplied by the ground truth's relaxation factor.

    Args:
        ground_truth: The centerlines, left boundaries and right boundaries, in meters.
        predictions: The same for the predicted lane segments.
        max_distance_m: The largest matching threshold. Pairs beyond it may be skipped.

    Returns:
        (ground truth, predictions) in meters, with `NO_MATCH_DISTANCE_M` for skipped pairs.
    """
    true_centerlines, predicted_centerlines = ground_truth[0], predictions[0]
    relaxation = np.maximum(
        _MIN_RELAXATION, 1 - _RELAXATION_PER_M * compute_ranges_m(true_centerlines)
    )

    # The distances between the start points and between the end points are lower bounds of the
    # Fréchet distance, and exclude most pairs.
    true_endpoints, predicted_endpoints = (  # (3, 2, lines)
        lines.points.T[:, np.stack([lines.first_indices, lines.last_indices])]
        for lines in (true_centerlines, predicted_centerlines)
    )
    squared_endpoint_distances = _compute_squared_distances(
        true_endpoints[..., None], predicted_endpoints[:, :, None]
    )
    lower_bounds_m = np.sqrt(squared_endpoint_distances.max(axis=0))
    rows, columns = np.nonzero(lower_bounds_m / 2 * relaxation[:, None] < max_distance_m)

    sums_m = _evaluate_pairs(
        compute_frechet_distances, true_centerlines, predicted_centerlines, rows, columns
    )
    for side in 1, 2:
        sums_m += _evaluate_pairs(
            compute_chamfer_distances, ground_truth[side], predictions[side], rows, columns
        )
    # The official kit also excludes pairs by the Chamfer distance of their centerlines.
    centerline_chamfer_m = _evaluate_pairs(
        compute_chamfer_distances, true_centerlines, predicted_centerlines, rows, columns
    )
    can_match = centerline_chamfer_m * relaxation[rows] < max_distance_m

    distances_m = np.full((len(true_centerlines), len(predicted_centerlines)), NO_MATCH_DISTANCE_M)
    distances_m[rows, columns] = np.where(
        can_match, sums_m / 2 * relaxation[rows], NO_MATCH_DISTANCE_M
    )
    return distances_m


def compute_crossing_distances(
    ground_truth: PackedPolylines, predictions: PackedPolylines, max_distance_m: float
) -> Floats:
    """Return the Chamfer distance of every pair of ground-truth and predicted crossing.

    Args:
        ground_truth: The outlines of the crossings, in meters.
        predictions: The outlines of the predicted crossings.
        max_distance_m: The largest matching threshold. Pairs beyond it may be skipped.

    Returns:
        (ground truth, predictions) in meters, with `NO_MATCH_DISTANCE_M` for skipped pairs.
    """
    # The gap between the bounding boxes is a lower bound of the Chamfer distance.
    true_min, true_max = _compute_bounding_boxes(ground_truth)
    predicted_min, predicted_max = _compute_bounding_boxes(predictions)
    gaps_m = np.maximum(true_min[:, None] - predicted_max, predicted_min - true_max[:, None])
    rows, columns = np.nonzero(gaps_m.max(axis=-1) < max_distance_m)

    distances_m = np.full((len(ground_truth), len(predictions)), NO_MATCH_DISTANCE_M)
    distances_m[rows, columns] = _evaluate_pairs(
        compute_chamfer_distances, ground_truth, predictions, rows, columns
    )
    return distances_m


def _evaluate_pairs(
    metric: Callable[[Floats], Floats],
    ground_truth: PackedPolylines,
    predictions: PackedPolylines,
    rows: Ints,
    columns: Ints,
) -> Floats:
    """Return `metric` of each pair `(ground_truth[rows[k]], predictions[columns[k]])`."""
    true_sizes = ground_truth.sizes
    if metric is compute_chamfer_distances:
        # The official Chamfer distance drops the repeated last point of closed ground truth.
        points = ground_truth.points
        are_equal = points[ground_truth.first_indices] == points[ground_truth.last_indices]
        true_sizes = true_sizes - are_equal.all(axis=1)

    # Pairs with the same point counts form one batch. Its key packs both counts into an integer.
    batch_keys = true_sizes[rows] << 32 | predictions.sizes[columns]
    distances = np.empty(len(rows))
    for batch_key in set(batch_keys.tolist()):
        in_batch = batch_keys == batch_key
        true_size, predicted_size = divmod(batch_key, 2**32)
        true_points = _gather_points(ground_truth, rows[in_batch], true_size)
        predicted_points = _gather_points(predictions, columns[in_batch], predicted_size)
        distances[in_batch] = metric(
            _compute_squared_distances(true_points[:, :, None], predicted_points[:, None])
        )
    return distances


def _gather_points(lines: PackedPolylines, line_indices: Ints, point_count: int) -> Floats:
    """Return (3, point_count, lines) in float64. NumPy is fastest along a long last axis."""
    point_indices = np.arange(point_count)[:, None] + lines.first_indices[line_indices]
    return lines.points.T.take(point_indices, axis=1).astype(float)


def _compute_squared_distances(first_points: Floats, second_points: Floats) -> Floats:
    """Return squared distances between broadcastable points whose first axis is (x, y, z)."""
    differences = np.subtract(first_points, second_points, dtype=np.float64)
    return np.einsum("i...,i...->...", differences, differences)


def _compute_bounding_boxes(lines: PackedPolylines) -> tuple[Floats, Floats]:
    """Return the minimum and the maximum corners, each (lines, 3)."""
    return (
        np.minimum.reduceat(lines.points, lines.first_indices),
        np.maximum.reduceat(lines.points, lines.first_indices),
    )
