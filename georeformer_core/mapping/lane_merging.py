"""Lane merging: inserts lanes into a map one by one, adding only the parts that it lacks.

Points and directions in the ground plane are complex numbers, x + iy.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from georeformer_core.geometry.overlap import MAX_LEVEL_DIFFERENCE_M
from georeformer_core.geometry.polyline import compute_left_normals
from georeformer_core.lane_graph import LineType
from georeformer_core.mapping.fused_tracks import SAMPLE_SPACING_M
from georeformer_core.utils.types import Floats

# The limits within which a sample matches a sample of the map.
_MAX_LATERAL_OFFSET_M = 1.2
_MAX_TRAJECTORY_OFFSET_M = 2.0  # wider, so that a vehicle that changes lanes matches one of them
_MAX_LONGITUDINAL_OFFSET_M = 0.75 * SAMPLE_SPACING_M
_MIN_HEADING_COSINE = math.cos(math.radians(30))

_MIN_SECTION_SAMPLES = 2
_MAX_FORK_SAMPLES = 10  # over which two lanes can still overlap after they split


@dataclass(eq=False)
class LaneSection:
    """A continuous part of one lane.

    Attributes:
        samples: (n, 3, 3) cross-sections in the world frame: centerline, left and right points.
        boundary_types: The left and the right type.
        driven: Whether it comes from the vehicle's trajectory rather than from detections.
        split_indices: The samples at which it will be split into lanelets.
    """

    samples: Floats
    boundary_types: tuple[LineType, LineType]
    driven: bool = False
    split_indices: set[int] = field(default_factory=set)

    @property
    def last_index(self) -> int:
        return len(self.samples) - 1

    @cached_property
    def positions(self) -> list[complex]:
        """The centerline points."""
        return (self.samples[:, 0, :2] @ [1, 1j]).tolist()

    @cached_property
    def directions(self) -> list[complex]:
        """The unit tangents of the centerline, in the direction of travel."""
        return (compute_left_normals(self.samples[:, 0]) @ [-1j, 1]).tolist()


class Waypoint(NamedTuple):
    """A reference to one sample of a section."""

    section: LaneSection
    sample_index: int

    @property
    def sample(self) -> Floats:
        """(3, 3) the centerline, left and right points."""
        return self.section.samples[self.sample_index]

    @property
    def position(self) -> complex:
        return self.section.positions[self.sample_index]

    @property
    def direction(self) -> complex:
        return self.section.directions[self.sample_index]

    def compute_offset(self, position: complex) -> complex:
        """Return `position` relative to this waypoint in meters, as forward + i * left."""
        return (position - self.position) * self.direction.conjugate()


class LaneMerger:
    """A map of lane sections that do not duplicate each other.

    A k-d tree cannot grow, so it indexes the samples of all `candidates` in advance, and queries
    ignore those that have not been inserted.

    Attributes:
        sections: The parts of the candidates that have been inserted.
    """

    def __init__(self, candidates: Sequence[LaneSection]) -> None:
        self.sections: list[LaneSection] = []
        self._tree = KDTree(np.concatenate([lane.samples[:, 0, :2] for lane in candidates]))
        first_rows = accumulate((len(lane.samples) for lane in candidates), initial=0)
        self._first_rows = dict(zip(candidates, first_rows, strict=False))
        self._waypoints: dict[int, Waypoint] = {}  # by row in the tree

    def insert_lane(self, lane: LaneSection) -> list[Waypoint]:
        """Add the parts of a candidate that the map lacks, and return its route through the map."""
        options = self.find_matches(
            lane.positions,
            lane.samples[:, 0, 2].tolist(),
            lane.directions,
            _MAX_TRAJECTORY_OFFSET_M if lane.driven else _MAX_LATERAL_OFFSET_M,
        )
        matches = _select_matches(options)
        if matches.count(None) < _MIN_SECTION_SAMPLES:
            return [match for match in matches if match]
        _clear_short_overlaps(matches, _MIN_SECTION_SAMPLES if lane.driven else _MAX_FORK_SAMPLES)

        route: list[Waypoint] = []
        for start, stop in _find_runs(matches):
            if matches[start] is not None or stop - start < _MIN_SECTION_SAMPLES:
                route += filter(None, matches[start:stop])
                continue
            section = LaneSection(lane.samples[start:stop], lane.boundary_types, lane.driven)
            waypoints = [Waypoint(section, index) for index in range(stop - start)]
            self.sections.append(section)
            self._waypoints.update(enumerate(waypoints, start=self._first_rows[lane] + start))
            route += waypoints
        return route

    def find_matches(
        self,
        positions: Sequence[complex],
        heights_m: Sequence[float],
        directions: Sequence[complex],
        max_lateral_offset_m: float = _MAX_LATERAL_OFFSET_M,
    ) -> list[list[Waypoint]]:
        """Return the nearby waypoints with a similar height and direction, nearest first.

        The first three arguments and the result have one entry per query point.
        """
        radius_m = math.hypot(max_lateral_offset_m, _MAX_LONGITUDINAL_OFFSET_M)
        neighbor_rows = self._tree.query_ball_point([(p.real, p.imag) for p in positions], radius_m)
        results = []
        for rows, position, height_m, direction in zip(
            neighbor_rows, positions, heights_m, directions, strict=True
        ):
            distances_m = {}
            for waypoint in filter(None, map(self._waypoints.get, rows)):
                offset_m = waypoint.compute_offset(position)
                if (
                    abs(offset_m.imag) < max_lateral_offset_m
                    and abs(offset_m.real) < _MAX_LONGITUDINAL_OFFSET_M
                    and (waypoint.direction * direction.conjugate()).real > _MIN_HEADING_COSINE
                    and abs(waypoint.sample[0, 2] - height_m) < MAX_LEVEL_DIFFERENCE_M
                ):
                    distances_m[waypoint] = abs(offset_m)
            results.append(sorted(distances_m, key=distances_m.__getitem__))
        return results


def _select_matches(options: list[list[Waypoint]]) -> list[Waypoint | None]:
    """Select one of each sample's matches, or None, with the fewest changes of section.

    It stays on a section while that matches, and then takes the one that matches for longest.
    """
    nearest_by_section = [{w.section: w for w in reversed(waypoints)} for waypoints in options]
    run_lengths: list[dict[LaneSection, int]] = [{}]  # computed from the last sample to the first
    for nearest in reversed(nearest_by_section):
        run_lengths.append({section: 1 + run_lengths[-1].get(section, 0) for section in nearest})

    matches: list[Waypoint | None] = []
    section = None
    for nearest, lengths in zip(nearest_by_section, reversed(run_lengths), strict=False):
        if section not in nearest:
            section = max(nearest, key=lengths.__getitem__, default=None)
        matches.append(nearest[section] if section else None)
    return matches


def _clear_short_overlaps(matches: list[Waypoint | None], max_length: int) -> None:
    """Unmatch, in place, runs of up to `max_length` samples where a lane splits, merges or crosses.

    A run stays matched if the lane continues from the end of a section, or leads into its start.
    """
    for start, stop in _find_runs(matches):
        first, last = matches[start], matches[stop - 1]
        if first is None or last is None or stop - start > max_length:
            continue
        is_successor = stop < len(matches) and last.sample_index >= last.section.last_index - 1
        is_predecessor = start > 0 and first.sample_index <= 1
        if stop - start == 1 or not (is_successor or is_predecessor):
            matches[start:stop] = [None] * (stop - start)


def _find_runs(matches: list[Waypoint | None]) -> list[tuple[int, int]]:
    """Return (start, stop) of each maximal run of matched or of unmatched samples."""
    lengths = (len(list(run)) for _, run in groupby(matches, key=bool))
    return list(pairwise(accumulate(lengths, initial=0)))
