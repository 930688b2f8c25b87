"""Spatial queries on a map's centerlines: the lane under a pose, and the map's traffic side."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.spatial import KDTree

from georeformer_core.geometry.overlap import MAX_LEVEL_DIFFERENCE_M
from georeformer_core.geometry.pose import Pose
from georeformer_core.hdmap.vector_map import MapLane, VectorMap
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.traffic_side import TrafficSide
from georeformer_core.utils.types import Bools, Floats, Ints

_CANDIDATE_COUNT = 32  # nearest centerline steps per query; they are about 1 m long
_LANE_MARGIN_M = 0.5  # beyond a lane's boundary, within which a pose is still in it
_MIN_ALIGNED_COSINE = 0.7  # 45 degrees
_MIN_ALIGNED_FRACTION = 0.5
_ONCOMING_OFFSETS_M = 1.5, 12.0  # between the centerlines of the two directions of one road
_MIN_SIDE_MAJORITY = 2 / 3
_NORMAL_WINDOW = 5  # centerline steps over which the road's normal is averaged
_UNALIGNED_COST_M = 2.0
_TYPICAL_HALF_WIDTH_M = 1.75
_HEADING_WEIGHT_M = 3.0  # per radian, in the search for the nearest lane of the same direction


class LaneMatches(NamedTuple):
    """How poses relate to the map's lanes. Each array is (poses,)."""

    distances_m: Floats  # to the nearest centerline, in x and y
    heights_m: Floats  # of the road under the vehicle, above that centerline; 0 on a flat map
    headings_rad: Floats  # absolute, relative to that centerline
    in_lane: Bools  # on the vehicle's level
    aligned: Bools  # in a lane whose direction is the vehicle's heading


class _Candidates(NamedTuple):
    """Each array is (poses, candidates): a pose compared with a nearby centerline step."""

    indices: Ints
    distances_m: Floats
    heights_m: Floats
    headings_rad: Floats
    in_outline: Bools  # on any level


class LaneMatcher:
    """Map matching with a k-d tree over the steps (line segments) of all centerlines.

    Planar vectors are complex numbers x + iy, so dividing by a direction rotates into its frame.
    """

    def __init__(self, vector_map: VectorMap) -> None:
        lanes = vector_map.lanes
        self._lanes, self.is_flat = lanes, vector_map.is_flat
        self._points = np.concatenate([_compute_midpoints(lane.centerline) for lane in lanes])
        self._steps = np.concatenate([np.diff(_to_complex(lane.centerline)) for lane in lanes])
        self._directions = np.exp(1j * np.angle(self._steps))
        self._half_widths_m = np.concatenate(
            [_compute_midpoints(abs(_to_complex(lane.left - lane.right))) / 2 for lane in lanes]
        )
        self._in_junction = np.concatenate(
            [np.full(len(lane.left) - 1, lane.in_junction) for lane in lanes]
        )
        self._tree = KDTree(self._points[:, :2])

    def match_poses(self, poses: Sequence[Pose], ground_z: float = 0.0) -> LaneMatches:
        """Compare world-from-ego `poses` with the lanes. `ground_z` is in the ego frame."""
        _, distances_m, heights_m, headings_rad, in_outline = self._compare_poses(poses, ground_z)
        in_lane = in_outline & (abs(heights_m) < MAX_LEVEL_DIFFERENCE_M)
        # This penalty prefers lanes on the vehicle's level.
        off_level_m = (abs(heights_m) - MAX_LEVEL_DIFFERENCE_M).clip(0, MAX_LEVEL_DIFFERENCE_M)
        nearest = np.arange(len(poses)), (distances_m + off_level_m).argmin(axis=1)
        return LaneMatches(
            distances_m[nearest],
            heights_m[nearest],
            headings_rad[nearest],
            in_lane.any(axis=1),
            (in_lane & (np.cos(headings_rad) > _MIN_ALIGNED_COSINE)).any(axis=1),
        )

    def find_road_planes(self, poses: Sequence[Pose]) -> tuple[Floats, Floats]:
        """Return the road's height (n,) and unit normal (n, 3) under consecutive `poses`.

        The poses' heights are not used. Where roads overlap, the Viterbi algorithm selects
        the level that has the vehicle's heading and continues the heights before and after.
        """
        candidates = self._compare_poses(poses, 0.0)
        heights_m = np.array([pose.translation[2] for pose in poses])[:, None]
        heights_m = heights_m - candidates.heights_m
        costs = candidates.distances_m + _UNALIGNED_COST_M * (
            np.cos(candidates.headings_rad) <= _MIN_ALIGNED_COSINE
        )
        predecessors = np.zeros_like(candidates.indices)
        for row in range(1, len(poses)):
            totals = costs[row - 1] + 2 * abs(heights_m[row, :, None] - heights_m[row - 1])
            predecessors[row] = totals.argmin(axis=1)
            costs[row] += totals.min(axis=1)
        columns = [costs[-1].argmin()]
        for row in range(len(poses) - 1, 0, -1):
            columns.append(predecessors[row, columns[-1]])
        selected = np.arange(len(poses)), np.array(columns[::-1])
        return heights_m[selected], self._normals[candidates.indices[selected]]

    def measure_deviations(self, positions: Floats, yaws: Floats) -> Floats:
        """Return how far `positions` (..., 2) are beside a centerline in the direction of `yaws`.

        The distance is only lateral, so that driving past the map's edge is no deviation. It is
        reduced by the extra width of a wide lane, in which vehicles do not keep to the center.
        """
        keys = _to_search_keys(positions, np.broadcast_to(yaws, positions.shape[:-1]))
        indices = self._directed_tree.query(keys)[1]
        extra_width_m = (self._half_widths_m[indices] - _TYPICAL_HALF_WIDTH_M).clip(min=0)
        return (abs(self._compute_offsets(positions, indices).imag) - extra_width_m).clip(min=0)

    def infer_traffic_side(self) -> TrafficSide | None:
        """Return the side that most two-way roads show, or None without a two-thirds majority."""
        indices = np.flatnonzero(~self._in_junction)
        candidates = self._find_candidates(self._points[indices])
        directions = self._directions[indices, None]
        offsets = _to_complex(self._points[candidates] - self._points[indices, None]) / directions
        min_offset_m, max_offset_m = _ONCOMING_OFFSETS_M
        oncoming = (self._directions[candidates] / directions).real < -_MIN_ALIGNED_COSINE
        oncoming &= (min_offset_m < abs(offsets.imag)) & (abs(offsets) < max_offset_m)
        # Candidates are sorted by distance, so the first oncoming one is the nearest.
        nearest = np.arange(len(indices)), oncoming.argmax(axis=1)
        oncoming_on_left = (offsets[nearest].imag > 0)[oncoming[nearest]]
        if not len(oncoming_on_left):
            return None
        if oncoming_on_left.mean() > _MIN_SIDE_MAJORITY:
            return "right"
        return "left" if oncoming_on_left.mean() < 1 - _MIN_SIDE_MAJORITY else None

    @cached_property
    def _normals(self) -> Floats:
        return np.concatenate([*map(_compute_normals, self._lanes)])

    @cached_property
    def _directed_tree(self) -> KDTree:
        return KDTree(_to_search_keys(self._points, np.angle(self._steps)))

    def _compare_poses(self, poses: Sequence[Pose], ground_z: float) -> _Candidates:
        positions = np.array([pose.apply(np.array([0, 0, ground_z])) for pose in poses])
        indices = self._find_candidates(positions)
        offsets = self._compute_offsets(positions[:, None], indices)
        beyond_m = (abs(offsets.real) - abs(self._steps[indices]) / 2).clip(min=0)
        distances_m = np.hypot(beyond_m, offsets.imag)
        heights_m = np.zeros_like(distances_m)
        if not self.is_flat:  # above the road's tangent plane at each step
            normals = self._normals[indices]
            heights_m = ((positions[:, None] - self._points[indices]) * normals).sum(axis=-1)
            heights_m /= normals[..., 2]
        headings = np.exp(1j * np.array([pose.yaw for pose in poses]))[:, None]
        headings_rad = abs(np.angle(headings / self._directions[indices]))
        in_outline = distances_m < self._half_widths_m[indices] + _LANE_MARGIN_M
        return _Candidates(indices, distances_m, heights_m, headings_rad, in_outline)

    def _compute_offsets(self, positions: Floats, indices: Ints) -> np.ndarray:
        """Return `positions` relative to the centerline steps `indices`, as forward + i left."""
        offsets = _to_complex(positions) - _to_complex(self._points[indices])
        return offsets / self._directions[indices]

    def _find_candidates(self, positions: Floats) -> Ints:
        ranks = np.arange(1, min(_CANDIDATE_COUNT, len(self._points)) + 1)
        return self._tree.query(positions[:, :2], ranks)[1]


def check_matches(matches: LaneMatches) -> None:
    """Raise an `InputError` with the likely cause unless most poses follow a lane."""
    if matches.aligned.mean() >= _MIN_ALIGNED_FRACTION:
        return
    subject = f"{(~matches.aligned).sum()} of {len(matches.aligned)} poses"
    distance_m, height_m, heading_rad = (
        float(np.median(values[~matches.aligned])) for values in matches[:3]
    )
    if matches.in_lane[~matches.aligned].mean() >= 0.5:
        raise InputError(
            f"{subject} run against the map's lanes: the median heading error is "
            f"{np.degrees(heading_rad):.0f} degrees, at {distance_m:.1f} m from a centerline. The "
            "base frame's x axis must point forward and its y axis left (REP 103). Otherwise the "
            "map's lanes are reversed, or the map is offset by a lane width."
        )
    if distance_m < 2 and abs(height_m) >= MAX_LEVEL_DIFFERENCE_M:
        direction = "above" if height_m > 0 else "below"
        raise InputError(
            f"{subject} are a median of {abs(height_m):.1f} m {direction} "
            "the map's lanes. The poses and the map must use the same vertical datum. "
            "If only the poses' heights are wrong, give --height-from-map."
        )
    cause = (
        "The poses are probably in another frame than the map, such as odom, or the map has "
        "another projection or origin."
        if distance_m > 10
        else "The localization is probably offset, or the map's origin is."
    )
    raise InputError(
        f"{subject} miss the map's lanes, by a median of {distance_m:,.1f} m from the nearest "
        f"centerline. {cause} Use poses in the map's frame, on roads that the map covers."
    )


def _compute_midpoints(values: Floats) -> Floats:
    return (values[:-1] + values[1:]) / 2


def _compute_normals(lane: MapLane) -> Floats:
    """Return the road's upward unit normal at each centerline step."""
    forward = np.diff(lane.centerline, axis=0)
    normals = np.cross(forward, _compute_midpoints(lane.left - lane.right))
    normals = uniform_filter1d(normals, _NORMAL_WINDOW, axis=0, mode="nearest")
    # A lane without area, or one steeper than 45 degrees, counts as level.
    normals[normals[:, 2] <= np.hypot(normals[:, 0], normals[:, 1]) + 1e-9] = 0, 0, 1
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


def _to_search_keys(positions: Floats, yaws: Floats) -> Floats:
    headings = _HEADING_WEIGHT_M * np.stack([np.cos(yaws), np.sin(yaws)], axis=-1)
    return np.concatenate([positions[..., :2], headings], axis=-1)


def _to_complex(points: Floats) -> np.ndarray:
    return points[..., 0] + 1j * points[..., 1]
