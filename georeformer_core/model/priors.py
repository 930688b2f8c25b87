"""Geometric priors by spatially stratified K-medoids (paper section III-B).

Polylines have shape (count, 10, 2), with x and y normalized to the unit square of the BEV.
"""

import numpy as np

from georeformer_core.utils.errors import InputError
from georeformer_core.utils.types import Floats, Ints

# K-medoids needs all pairwise distances, so a larger bin is randomly subsampled.
MAX_LINES_PER_BIN = 2000


def select_stratified_medoids(
    polylines: Floats, query_count: int, grid: tuple[int, int], seed: int = 0
) -> Floats:
    """Select one prior per query from `polylines`, at least one from every occupied bin.

    Args:
        polylines: The centerlines of the training set's lanes and crossings.
        query_count: The number of priors (Q in the paper).
        grid: The number of bin rows and bin columns (R and C in the paper).
        seed: The seed for subsampling and for the initial medoids.

    Returns:
        (query_count, 10, 2) float32 priors.

    Raises:
        InputError: There are fewer polylines than queries, or more occupied bins than queries.
    """
    if len(polylines) < query_count:
        raise InputError(
            f"the data has {len(polylines)} lanes and crossings, fewer than the {query_count} "
            "priors required (one per query). Use more frames or fewer queries."
        )
    bins = assign_bins(polylines, grid)
    occupied_bins, line_counts = np.unique(bins, return_counts=True)
    if len(occupied_bins) > query_count:
        raise InputError(
            f"lanes occupy {len(occupied_bins)} bins of the {grid[0]} x {grid[1]} grid and each "
            f"bin needs a prior, but there are only {query_count} queries. "
            "Use a coarser grid or more queries."
        )
    rng = np.random.default_rng(seed)
    budget = allocate_budget(line_counts, query_count)
    priors = [
        select_medoids(polylines[bins == bin_index], int(prior_count), rng)
        for bin_index, prior_count in zip(occupied_bins, budget, strict=True)
    ]
    return np.concatenate(priors).astype(np.float32)


def assign_bins(polylines: Floats, grid: tuple[int, int]) -> Ints:
    """Return the row-major bin index of each polyline's centroid, on a (rows, columns) grid."""
    rows, columns = grid
    x, y = polylines.mean(axis=1).T
    row, column = np.clip(y * rows, 0, rows - 1), np.clip(x * columns, 0, columns - 1)
    return row.astype(np.int64) * columns + column.astype(np.int64)


def allocate_budget(line_counts: Ints, query_count: int) -> Ints:
    """Return the number of priors of each occupied bin ("Density-Aware Budget Allocation").

    The paper's formula alone can give a bin no prior, or more priors than it has polylines. The
    counts are therefore clamped before the largest-remainder correction restores their sum.
    """
    # w_k = max(1, sqrt(n_k)) and q_k = floor(w_k / sum(w) * Q)
    weights = np.maximum(1, np.sqrt(line_counts))
    quota = weights / weights.sum() * query_count
    budget: Ints = np.clip(np.floor(quota).astype(np.int64), 1, line_counts)

    while budget.sum() < query_count:
        budget[np.where(budget < line_counts, quota - budget, -np.inf).argmax()] += 1
    while budget.sum() > query_count:
        budget[np.where(budget > 1, quota - budget, np.inf).argmin()] -= 1
    return budget


def select_medoids(polylines: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Select `count` polylines by K-medoids (FasterPAM) under the Euclidean distance."""
    import kmedoids  # a training-only dependency
    from scipy.spatial.distance import pdist, squareform

    max_line_count = max(MAX_LINES_PER_BIN, count)
    if len(polylines) > max_line_count:
        polylines = polylines[rng.choice(len(polylines), max_line_count, replace=False)]
    if len(polylines) == count:
        return polylines
    distances = squareform(pdist(polylines.reshape(len(polylines), -1)))
    initial_medoids = rng.choice(len(polylines), count, replace=False)
    return polylines[np.sort(kmedoids.fasterpam(distances, initial_medoids, n_cpu=1).medoids)]
