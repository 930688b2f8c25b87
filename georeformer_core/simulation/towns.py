"""Procedural town generation: roads and junctions on a jittered street grid."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from georeformer_core.geometry.polyline import resample
from georeformer_core.hdmap.vector_map import VectorMap, merge_chains
from georeformer_core.simulation.junctions import (
    JunctionArm,
    build_crossing,
    build_junction_polygon,
    connect_arms,
)
from georeformer_core.simulation.layouts import (
    GRID_NODES,
    GRID_SIZE,
    LAYOUTS,
    LayoutConfig,
    LayoutName,
    Node,
    Street,
    sample_cross_section,
    sample_lane_counts,
    sample_streets,
)
from georeformer_core.simulation.roads import ReferenceLine, build_road
from georeformer_core.utils.types import Floats

_NODE_JITTER_M = 11.0
_MAX_SETBACK_FRACTION = 0.45  # of a street's length, at each end
_MIN_PARALLEL_COSINE = 0.8  # two streets at a junction with a lower absolute cosine cross
_CHAIKIN_ITERATIONS = 5


class _IncidentStreet(NamedTuple):
    direction: Floats  # (2,) unit vector that points away from the junction
    width_m: float


def generate_town(
    rng: np.random.Generator, name: str = "town", layout: LayoutName = "regular"
) -> VectorMap:
    """Return a random flat town with right-hand traffic, in which every lane has a successor.

    Args:
        rng: The random generator, which determines the town.
        name: The name of the map.
        layout: The key of the distributions in `LAYOUTS`.
    """
    config = LAYOUTS[layout]
    # Features that only some layouts have use a child generator, and consume no draws of `rng`.
    (detail_rng,) = rng.spawn(1)
    grid_x, grid_y = np.cumsum(rng.uniform(*config.block_size_m, (2, GRID_SIZE)), axis=1)
    jitter_scale = detail_rng.choice(config.jitter_scales)
    positions = {
        (i, j): np.array([grid_x[i], grid_y[j]])
        + jitter_scale * rng.uniform(-_NODE_JITTER_M, _NODE_JITTER_M, 2)
        for i, j in GRID_NODES
    }
    streets = sample_streets(rng)
    lane_counts = sample_lane_counts(streets, config, rng)
    lane_width_m = rng.uniform(3.1, 3.8)
    sections = [
        sample_cross_section(counts, lane_width_m, config, detail_rng) for counts in lane_counts
    ]

    def get_ends(street: Street) -> list[tuple[Node, Floats]]:
        """Return the junction at each end, with the street's direction away from it."""
        return [
            (junction, _normalize(positions[neighbor] - positions[junction]))
            for junction, neighbor in ((street[0], street[1]), (street[-1], street[-2]))
        ]

    incident_streets: dict[Node, list[_IncidentStreet]] = defaultdict(list)
    for street, section in zip(streets, sections, strict=True):
        for junction, direction in get_ends(street):
            incident_streets[junction].append(_IncidentStreet(direction, section.width_m))
    corner_radii_m = {junction: rng.uniform(7, 10) for junction in incident_streets}

    def sample_setback(junction: Node, direction: Floats) -> float:
        """Return the distance in meters from the junction's center to the street's end."""
        incident, radius_m = incident_streets[junction], corner_radii_m[junction]
        if config.compact_junctions:
            return _compute_clearance(direction, incident) + radius_m - detail_rng.uniform(1, 4)
        return max(street.width_m for street in incident) / 2 + radius_m

    lanes, markings, crossings, surfaces = [], [], [], []
    junction_arms: dict[Node, list[JunctionArm]] = defaultdict(list)
    for street, section in zip(streets, sections, strict=True):
        line = _sample_reference_line(np.array([positions[node] for node in street]), config, rng)
        start_setback_m, end_setback_m = (
            min(sample_setback(*end), _MAX_SETBACK_FRACTION * line.length_m)
            for end in get_ends(street)
        )
        points = line.get_points(line.get_stations(start_setback_m, line.length_m - end_setback_m))
        road = build_road(points, section, rng)
        lanes += road.forward.lanes + road.backward.lanes
        markings += road.markings
        crossings += road.crossings
        surfaces += road.parking_strips
        for junction, inward, incoming, outgoing in (
            (street[0], points[0] - points[1], road.backward, road.forward),
            (street[-1], points[-1] - points[-2], road.forward, road.backward),
        ):
            arm = JunctionArm(_normalize(inward), incoming.end_lanes, outgoing.start_lanes)
            junction_arms[junction].append(arm)

    for arms in junction_arms.values():
        lanes += connect_arms(arms, wide_turns=detail_rng.random() < config.wide_turn_probability)
        crossing_probability = rng.choice([0.0, 0.6, 1.0], p=[0.2, 0.45, 0.35])
        crossings += [
            build_crossing(arm, detail_rng.uniform(*config.crossing_width_m))
            for arm in arms
            if rng.random() < crossing_probability
        ]
        surfaces.append(build_junction_polygon(arms))
    return VectorMap(name, merge_chains(lanes), crossings, markings, surfaces)


def _compute_clearance(direction: Floats, streets: Sequence[_IncidentStreet]) -> float:
    """Return the distance at which the street along `direction` clears all cross streets."""
    cosines = [(float(street.direction @ direction), street.width_m) for street in streets]
    half_width_m = max(width_m for cosine, width_m in cosines if cosine > _MIN_PARALLEL_COSINE) / 2
    return max(
        (
            (width_m / 2 + half_width_m * max(0, cosine)) / np.sqrt(1 - cosine**2)
            for cosine, width_m in cosines
            if abs(cosine) < _MIN_PARALLEL_COSINE
        ),
        default=0.0,
    )


def _sample_reference_line(
    node_positions: Floats, config: LayoutConfig, rng: np.random.Generator
) -> ReferenceLine:
    """Return a smoothed line along `node_positions` (n, 2) that is straight at both ends."""
    if len(node_positions) == 2:
        start, end = node_positions
        points = np.linspace(start, end, 7)
        if rng.random() < config.curve_probability:
            dx, dy = end - start
            # Lateral offsets, relative to the length. Opposite signs give an S-curve.
            first_offset, last_offset = rng.uniform(-0.11, 0.11, 2)
            offsets = np.linspace(first_offset, last_offset, 3) * [0.6, 1, 0.6]
            points[2:5] += np.outer(offsets, [-dy, dx])
    else:
        points = resample(node_positions, 3 * len(node_positions) - 2)
    for _ in range(_CHAIKIN_ITERATIONS):  # Chaikin's corner-cutting algorithm
        starts, ends = points[:-1], points[1:]
        cuts = np.stack([0.75 * starts + 0.25 * ends, 0.25 * starts + 0.75 * ends], axis=1)
        points = np.concatenate([points[:1], cuts.reshape(-1, 2), points[-1:]])
    return ReferenceLine(points)


def _normalize(vector: Floats) -> Floats:
    return vector / np.linalg.norm(vector)
