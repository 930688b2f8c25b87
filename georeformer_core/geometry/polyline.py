"""Polylines, as arrays (..., point_count, 2 or 3) in meters.

Lengths are measured in x and y only, as in OpenLane-V2.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from georeformer_core.utils.types import Floats, Ints


@dataclass(frozen=True, eq=False)
class PackedPolylines:
    """Polylines of different point counts in one array, for vectorized operations.

    Attributes:
        points: (total_point_count, 3), line after line.
        sizes: (line_count,) the point count of each line.
    """

    points: Floats
    sizes: Ints

    @classmethod
    def from_list(cls, lines: Sequence[Floats]) -> "PackedPolylines":
        """Pack arrays (point_count, 3)."""
        points = np.concatenate(lines) if len(lines) else np.zeros((0, 3))
        return cls(points, np.fromiter(map(len, lines), np.int64, len(lines)))

    @classmethod
    def from_array(cls, lines: Floats) -> "PackedPolylines":
        """Pack one array (line_count, point_count, 3)."""
        return cls(lines.reshape(-1, 3), np.full(len(lines), lines.shape[1]))

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[Floats]:
        bounds = zip(self.first_indices.tolist(), self.last_indices.tolist(), strict=True)
        return (self.points[first : last + 1] for first, last in bounds)

    @cached_property
    def last_indices(self) -> Ints:
        """The index in `points` of each line's last point."""
        return np.cumsum(self.sizes) - 1

    @cached_property
    def first_indices(self) -> Ints:
        """The index in `points` of each line's first point."""
        return self.last_indices - self.sizes + 1

    def resample(self, point_count: int) -> Floats:
        """Return (line_count, point_count, 3) points at equal arc-length intervals."""
        return _resample_packed(self.points, self.sizes, point_count)


def compute_arc_lengths(lines: Floats) -> Floats:
    """Return (..., point_count): the distance along each line from its start to each point."""
    edges = np.diff(lines[..., :2], axis=-2)
    lengths = np.zeros(lines.shape[:-1])
    np.cumsum(np.hypot(edges[..., 0], edges[..., 1]), axis=-1, out=lengths[..., 1:])
    return lengths


def compute_length(line: Floats) -> float:
    """Return the length of one line."""
    return float(compute_arc_lengths(line)[-1])


def interpolate(line: Floats, knots: Floats, positions: Floats) -> Floats:
    """Interpolate one line linearly at `positions`, given each point's position in `knots`."""
    return np.stack([np.interp(positions, knots, coordinate) for coordinate in line.T], axis=-1)


def resample(lines: Floats, point_count: int) -> Floats:
    """Return `point_count` points on each line at equal arc-length intervals, ends included."""
    sizes = np.full(math.prod(lines.shape[:-2]), lines.shape[-2])
    points = _resample_packed(lines.reshape(-1, lines.shape[-1]), sizes, point_count)
    return points.reshape(*lines.shape[:-2], point_count, lines.shape[-1])


def compute_spline_weights(indices: Floats, point_count: int, cubic: bool = True) -> Floats:
    """Return weights (..., point_count) that interpolate evenly spaced points at `indices`.

    Ten points on a 100 m curve have chords up to 0.5 m inside it. With `cubic`, each edge is
    corrected by a parabola with the mean second difference of its two points. Fractional `indices`
    beyond the ends are extrapolated linearly.
    """
    identity, second_differences = _compute_spline_basis(point_count)
    edge = indices.astype(int).clip(0, point_count - 2)
    t = (indices - edge)[..., None]
    weights = (1 - t) * identity[edge] + t * identity[edge + 1]
    return weights - (t * (1 - t)).clip(min=0) * second_differences[edge] if cubic else weights


def sample_spline(lines: Floats, point_count: int) -> Floats:
    """Return `point_count` points on the spline through each line's evenly spaced points."""
    knot_count = lines.shape[-2]
    return compute_spline_weights(np.linspace(0, knot_count - 1, point_count), knot_count) @ lines


def move_endpoints(lines: Floats, starts: Floats, ends: Floats, falloff_m: float = 20.0) -> Floats:
    """Return `lines` with their endpoints exactly at `starts` and `ends` (..., 2 or 3).

    The displacement of each endpoint decays linearly to zero over `falloff_m` of arc length, or
    over the whole line if that is shorter.
    """
    from_start_m = compute_arc_lengths(lines)[..., None]
    lengths_m = from_start_m[..., -1:, :]
    decay_m = lengths_m.clip(1e-6, falloff_m)
    start_shift = starts[..., None, :] - lines[..., :1, :]
    end_shift = ends[..., None, :] - lines[..., -1:, :]
    moved = lines + start_shift * (1 - from_start_m / decay_m).clip(0)
    moved += end_shift * (1 - (lengths_m - from_start_m) / decay_m).clip(0)
    moved[..., 0, :], moved[..., -1, :] = starts, ends  # without rounding errors
    return moved


def compute_heading(line: Floats, point_index: float) -> float:
    """Return the heading of the edge at the fractional `point_index`, in radians from x."""
    edge = min(int(point_index), len(line) - 2)
    dx, dy = line[edge + 1, :2] - line[edge, :2]
    return math.atan2(dy, dx)


def compute_left_normals(line: Floats) -> Floats:
    """Return (point_count, 2) unit vectors that point to the left of the line's direction."""
    dx, dy = np.gradient(line[:, :2], axis=0).T
    return np.stack([-dy, dx], axis=-1) / np.maximum(np.hypot(dx, dy), 1e-9)[:, None]


def split_into_dashes(line: Floats, dash_m: float, gap_m: float) -> Floats:
    """Return the dashes' endpoints (dash_count, 2, 2 or 3), scaled to fill the line exactly."""
    knots = compute_arc_lengths(line)
    dash_count = max(1, round(knots[-1] / (dash_m + gap_m)))
    period_m = knots[-1] / dash_count
    centers_m = (np.arange(dash_count) + 0.5) * period_m
    half_dash_m = period_m * dash_m / (dash_m + gap_m) / 2
    return interpolate(line, knots, centers_m[:, None] + np.array([-half_dash_m, half_dash_m]))


def _resample_packed(points: Floats, sizes: Ints, point_count: int) -> Floats:
    if not len(sizes):
        return np.zeros((0, point_count, points.shape[-1]))
    # With the lines concatenated 1 m apart on one arc-length axis, one interpolation does all.
    ends = np.cumsum(sizes)
    starts = ends - sizes
    edge_lengths = np.hypot(*np.diff(points[:, :2], axis=0, prepend=points[:1, :2]).T)
    edge_lengths[starts] = 1
    knots = np.cumsum(edge_lengths, dtype=np.float64)
    positions = np.linspace(knots[starts], knots[ends - 1], point_count, axis=1)
    return interpolate(points, knots, positions)


@cache
def _compute_spline_basis(point_count: int) -> tuple[Floats, Floats]:
    """Return weights for each point, and for half of each edge's mean second difference."""
    identity = np.eye(point_count)
    differences = np.zeros_like(identity)
    if point_count > 2:
        differences = np.pad(np.diff(identity, 2, axis=0), ((1, 1), (0, 0)), "edge")
    return identity, (differences[:-1] + differences[1:]) / 4
