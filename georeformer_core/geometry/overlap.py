"""Proximity queries between points and polylines, in the xy plane. An edge joins two points."""

from typing import NamedTuple

import numpy as np

from georeformer_core.utils.types import Bools, Floats, Ints

MAX_LEVEL_DIFFERENCE_M = 2.5  # with a larger height difference, one road passes over the other
_MIN_SQUARED_LENGTH = 1e-12


class LineProjection(NamedTuple):
    """The nearest location on a polyline, for each of n points."""

    distance_m: Floats  # (n,)
    point_index: Floats  # (n,) fractional: 2.5 is halfway between the line's points 2 and 3


def project_onto_line(points: Floats, line: Floats) -> LineProjection:
    """Project `points` (n, 2 or 3) onto `line` (point_count, 2 or 3)."""
    vertices = line[:, 0] + 1j * line[:, 1]  # complex numbers are faster than a last axis of 2
    offsets = (points[:, 0] + 1j * points[:, 1])[:, None] - vertices[:-1]
    edges = np.diff(vertices)
    squared_lengths = (abs(edges) ** 2).clip(min=_MIN_SQUARED_LENGTH)
    fractions = ((offsets * edges.conj()).real / squared_lengths).clip(0, 1)
    distances_m = abs(offsets - fractions * edges)
    rows, nearest_edges = np.arange(len(points)), distances_m.argmin(axis=1)
    return LineProjection(
        distances_m[rows, nearest_edges], nearest_edges + fractions[rows, nearest_edges]
    )


def find_overlapping_boxes(lines: Floats, max_distance_m: Floats | float) -> Bools:
    """Return (n, n): which `lines` (n, point_count, 3) have close bounding boxes on one level."""
    points = lines.T.astype(np.float32, order="C")
    (min_x, min_y, min_z), (max_x, max_y, max_z) = points.min(axis=1)[..., None], points.max(axis=1)
    starts_before_end = (
        (min_x < max_x + max_distance_m)
        & (min_y < max_y + max_distance_m)
        & (min_z < max_z + MAX_LEVEL_DIFFERENCE_M)
    )
    return starts_before_end & starts_before_end.T


def find_overlapping_edges(
    lines: Floats, first: Ints, second: Ints, max_distance_m: Floats | float
) -> tuple[Bools, Bools]:
    """Find the edges of `lines[first]` whose midpoints are close to `lines[second]`.

    Args:
        lines: (n, point_count, 2 or 3).
        first: (pair_count,) indices into `lines`.
        second: (pair_count,) indices into `lines`.
        max_distance_m: A scalar, or one distance for each pair.

    Returns:
        Two masks (pair_count, point_count - 1): the edges that are close to an edge of the same
        direction, and those that are close to an edge of the opposite direction.
    """
    # The axes are (xy, edges of the first line, edges of the second line, pairs).
    points = lines[..., :2].T.astype(np.float32, order="C")
    starts, edges = points[:, :-1], np.diff(points, axis=1)
    first_edges = edges.take(first, axis=2)[:, :, None]
    second_edges = edges.take(second, axis=2)[:, None]
    midpoints = starts.take(first, axis=2)[:, :, None] + first_edges / 2
    offsets = midpoints - starts.take(second, axis=2)[:, None]
    squared_lengths = _dot(second_edges, second_edges).clip(min=_MIN_SQUARED_LENGTH)
    offsets -= (_dot(offsets, second_edges) / squared_lengths).clip(0, 1) * second_edges
    is_close, alignment = (
        _dot(offsets, offsets) < max_distance_m**2,
        _dot(first_edges, second_edges),
    )
    return (is_close & (alignment > 0)).any(axis=1).T, (is_close & (alignment < 0)).any(axis=1).T


def _dot(a: Floats, b: Floats) -> Floats:
    return a[0] * b[0] + a[1] * b[1]
