"""The street layout of a town: its parameters, street graph, lane counts and cross-sections."""

from collections import Counter
from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np

from georeformer_core.simulation.roads import CrossSection, LaneCounts

LayoutName = Literal["regular", "natural"]
UniformRange = tuple[float, float]
Node = tuple[int, int]  # grid indices in x and y
Street = list[Node]  # from junction to junction, through any nodes of degree 2

GRID_SIZE = 4  # nodes per side
GRID_NODES: list[Node] = list(product(range(GRID_SIZE), range(GRID_SIZE)))

_EDGE_REMOVAL_ATTEMPTS = 3
_ONE_WAY_PROBABILITY = 0.25
_MAX_MINOR_STREET_LANES = 2


@dataclass(frozen=True)
class LayoutConfig:
    """The distributions that towns are sampled from.

    With the defaults, every street has markings and the same lane width.

    Attributes:
        block_size_m: The distance between grid lines.
        jitter_scales: Factors on the nodes' random offsets from the grid. A town uses one.
        curve_probability: That a street between adjacent nodes is curved.
        two_way_lane_counts: The choices for a two-way street. Repetition raises the probability.
        one_way_lane_counts: The choices for a one-way street.
        lane_width_scale: A street's lane width, relative to its town's.
        wide_lane_probability: That a minor street's lanes include the parking space.
        unmarked_probability: That a minor street has no markings.
        median_probability: That a street with several lanes in each direction has a median.
        parking_probability: That a street without wide lanes has parking strips.
        compact_junctions: End a street at the streets that it crosses, instead of at a distance
            set by the junction's widest street.
        wide_turn_probability: That a junction's turns connect to every outgoing lane.
        crossing_width_m: The width of a pedestrian crossing at a junction.
    """

    block_size_m: UniformRange = (80, 150)
    jitter_scales: tuple[float, ...] = (1.0,)
    curve_probability: float = 0.5
    two_way_lane_counts: tuple[LaneCounts, ...] = (*[(1, 1)] * 3, (2, 2), (2, 2), (2, 1), (1, 2))
    one_way_lane_counts: tuple[LaneCounts, ...] = ((1, 0), (2, 0), (2, 0), (3, 0), (3, 0), (4, 0))
    lane_width_scale: UniformRange = (1, 1)
    wide_lane_probability: float = 0.0
    unmarked_probability: float = 0.0
    median_probability: float = 0.0
    parking_probability: float = 0.0
    compact_junctions: bool = False
    wide_turn_probability: float = 0.0
    crossing_width_m: UniformRange = (3.2, 3.2)


LAYOUTS: dict[LayoutName, LayoutConfig] = {
    "regular": LayoutConfig(),
    "natural": LayoutConfig(
        block_size_m=(62, 150),
        jitter_scales=(0.05, 0.05, 0.3, 1.3),
        curve_probability=0.12,
        two_way_lane_counts=(*[(1, 1)] * 13, *[(2, 2)] * 3, (2, 1), (1, 2), (3, 2), (2, 3), (3, 3)),
        one_way_lane_counts=((1, 0), (1, 0), (2, 0), (2, 0), (3, 0), (4, 0)),
        lane_width_scale=(0.82, 1.1),
        wide_lane_probability=0.45,
        unmarked_probability=0.65,
        median_probability=0.4,
        parking_probability=0.35,
        compact_junctions=True,
        wide_turn_probability=0.4,
        crossing_width_m=(2.6, 5.0),
    ),
}


def sample_streets(rng: np.random.Generator) -> list[Street]:
    """Remove random edges from the grid graph, and return the paths between its junctions."""
    adjacency = {
        (i, j): [node for node in GRID_NODES if abs(node[0] - i) + abs(node[1] - j) == 1]
        for i, j in GRID_NODES
    }
    for index in rng.choice(len(GRID_NODES), _EDGE_REMOVAL_ATTEMPTS):
        node = GRID_NODES[index]
        neighbor = adjacency[node][rng.integers(len(adjacency[node]))]
        if len(adjacency[node]) == 4 and len(adjacency[neighbor]) >= 3:  # creates no dead end
            adjacency[node].remove(neighbor)
            adjacency[neighbor].remove(node)

    streets = []
    for junction in (node for node in GRID_NODES if len(adjacency[node]) > 2):
        for neighbor in adjacency[junction]:
            street = [junction, neighbor]
            while len(adjacency[street[-1]]) == 2:
                street.append(next(node for node in adjacency[street[-1]] if node != street[-2]))
            if street < street[::-1]:  # the traversal finds each street from both ends
                streets.append(street if rng.random() < 0.5 else street[::-1])
    return streets


def sample_lane_counts(
    streets: list[Street], config: LayoutConfig, rng: np.random.Generator
) -> list[LaneCounts]:
    """Return the lane counts of each street.

    At least two streets of every junction stay two-way, so that every lane has a successor.
    """
    two_way_degree = Counter(node for street in streets for node in (street[0], street[-1]))
    lane_counts = []
    for start, *_, end in streets:
        is_one_way = (
            rng.random() < _ONE_WAY_PROBABILITY
            and start != end
            and min(two_way_degree[start], two_way_degree[end]) > 2
        )
        if is_one_way:
            two_way_degree.subtract([start, end])
        choices = config.one_way_lane_counts if is_one_way else config.two_way_lane_counts
        lane_counts.append(choices[rng.integers(len(choices))])
    return lane_counts


def sample_cross_section(
    lane_counts: LaneCounts, lane_width_m: float, config: LayoutConfig, rng: np.random.Generator
) -> CrossSection:
    """Return the cross-section of a street in a town whose base lane width is `lane_width_m`."""

    def sample_optional_width(probability: float, min_m: float, max_m: float) -> float:
        return rng.uniform(min_m, max_m) if rng.random() < probability else 0.0

    is_minor, is_multilane = sum(lane_counts) <= _MAX_MINOR_STREET_LANES, min(lane_counts) > 1
    widening_m = sample_optional_width(config.wide_lane_probability * is_minor, 0.6, 2.8)
    parking_probability = 0.0 if widening_m else config.parking_probability
    return CrossSection(
        lane_counts,
        lane_width_m=lane_width_m * rng.uniform(*config.lane_width_scale) + widening_m,
        median_width_m=sample_optional_width(config.median_probability * is_multilane, 0.5, 5),
        parking_width_m=sample_optional_width(parking_probability, 1.2, 2.6),
        has_markings=rng.random() >= config.unmarked_probability * is_minor,
    )
