"""Reads Lanelet2 maps, without the Lanelet2 library."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from georeformer_core.hdmap.osm import OsmDocument, Relation, Way, read_osm
from georeformer_core.hdmap.projection import PROJECTOR_FILE_NAME, Projection, read_projection
from georeformer_core.hdmap.vector_map import (
    MapLane,
    Marking,
    VectorMap,
    merge_chains,
    orient_crossing,
    pair_boundaries,
)
from georeformer_core.lane_graph import LineType
from georeformer_core.utils.errors import InputError, error_context
from georeformer_core.utils.types import Floats

_FIX_HINT = "Repair it in a map editor."
_VEHICLE_SUBTYPES = "road", "highway", "play_street", "exit", "bus_lane"
_PAVED_SUBTYPES = "road_shoulder", "bicycle_lane", "emergency_lane"
_BOOLEANS = dict.fromkeys(["yes", "true", "1"], True) | dict.fromkeys(["no", "false", "0"], False)
_COORDINATE_LIMITS = {"lat": 90.0, "lon": 180.0, "ele": 1e4, "local_x": 1e8, "local_y": 1e8}
_MAX_NODE_SPACING_M = 5000.0


class Lanelet(NamedTuple):
    """One direction of travel on a lanelet, before lanes are merged."""

    id: str
    is_reversed: bool  # the second direction of a two-way lanelet
    lane: MapLane


def read_lanelet2_map(path: Path, projection: Projection | None = None) -> VectorMap:
    """Read an `.osm` file, and merge its lanelets as OpenLane-V2's subset A does.

    Args:
        path: The map. It is flat if none of its lanes' nodes has a nonzero `ele`.
        projection: Overrides the `map_projector_info.yaml` beside the map. Without either,
            `local_x` and `local_y` are used if the map has them, and otherwise MGRS.

    Raises:
        InputError: If the file is invalid. The message names the lanelet, way or node.
    """
    lanelets, unmerged = read_lanelets(path, projection)
    lanes = merge_chains([lanelet.lane for lanelet in lanelets])
    return VectorMap(path.stem, lanes, unmerged.crossings, unmerged.markings, unmerged.surfaces)


def read_lanelets(
    path: Path, projection: Projection | None = None
) -> tuple[list[Lanelet], VectorMap]:
    """Return the vehicle lanelets, and the map in which each of them is one lane."""
    document, projection = read_osm(path), projection or read_projection(path)
    with error_context(path):
        return _MapBuilder(document, projection).build_map(path.stem)


class _MapBuilder:
    """Classifies a document's lanelets, projects their nodes, and converts them to a map."""

    def __init__(self, document: OsmDocument, projection: Projection | None) -> None:
        self._document = document
        self._roads: dict[str, tuple[Way, Way]] = {}  # the left and right way, by lanelet id
        self._crosswalks: dict[str, tuple[Way, Way]] = {}
        self._surfaces: dict[str, tuple[Way, Way]] = {}
        for lanelet_id, relation in document.relations.items():
            with error_context(f"lanelet {lanelet_id}"):
                if (group := self._select_group(relation.tags)) is not None:
                    left, right = (self._get_member(relation, role) for role in ("left", "right"))
                    group[lanelet_id] = left, right
        if not self._roads:
            raise InputError(
                f"none of its {len(document.relations)} relations is a lanelet for vehicles. "
                "Expected a Lanelet2 map, with relations tagged type=lanelet and subtype=road."
            )
        self._painted_ways = [
            self._get_way(way_id)
            for way_id, way in document.ways.items()
            if len(way.node_ids) > 1 and _parse_line_type(way) != LineType.NONE
        ]

        road_ways = [way for pair in self._roads.values() for way in pair]
        pairs = [*self._crosswalks.values(), *self._surfaces.values()]
        ways = [*road_ways, *(way for pair in pairs for way in pair), *self._painted_ways]
        nodes = {node_id: document.nodes[node_id] for way in ways for node_id in way.node_ids}
        elevations = dict(zip(nodes, _parse_coordinates(nodes, ["ele"])[:, 0], strict=True))
        # Autoware's editor gives every node of a map without heights the same placeholder value.
        is_flat = len({elevations[node_id] for way in road_ways for node_id in way.node_ids}) == 1
        points = _project_nodes(nodes, projection)[:, : 2 if is_flat else 3]
        self._points = dict(zip(nodes, points, strict=True))

    def build_map(self, name: str) -> tuple[list[Lanelet], VectorMap]:
        lanelets = []
        for lanelet_id, ways in self._roads.items():
            with error_context(f"lanelet {lanelet_id}"):
                lanelets += self._build_lanelets(lanelet_id, ways)
        _connect_lanelets(lanelets)
        crossings = [
            orient_crossing(np.array([left[0], left[-1], right[-1], right[0]]))
            for left, right in map(self._read_boundaries, self._crosswalks.values())
        ]
        markings = [
            Marking(self._read_points(way), _parse_line_type(way), _is_yellow(way))
            for way in self._painted_ways
        ]
        surfaces = [
            np.concatenate([left, right[::-1]])
            for left, right in map(self._read_boundaries, self._surfaces.values())
        ]
        lanes = [lanelet.lane for lanelet in lanelets]
        return lanelets, VectorMap(name, lanes, crossings, markings, surfaces)

    def _select_group(self, tags: Mapping[str, str]) -> dict[str, tuple[Way, Way]] | None:
        """Return the roads, crosswalks or surfaces for a relation, or None to ignore it."""
        if tags.get("type") != "lanelet":
            return None
        subtype = tags.get("subtype") or "road"
        if subtype == "crosswalk":
            return self._crosswalks
        if subtype in _PAVED_SUBTYPES:
            return self._surfaces
        # As in Lanelet2's traffic rules, participant tags replace the subtype's participants.
        if participants := [key for key in tags if key.startswith("participant:")]:
            vehicles = (key for key in participants if key.startswith("participant:vehicle"))
            return self._roads if any(_parse_boolean(tags, key) for key in vehicles) else None
        return self._roads if subtype in _VEHICLE_SUBTYPES else None

    def _get_member(self, relation: Relation, role: str) -> Way:
        way_ids = [way_id for way_role, way_id in relation.way_members if way_role == role]
        if len(way_ids) != 1:
            raise InputError(f"has {len(way_ids)} ways with the role {role}, not 1. {_FIX_HINT}")
        return self._get_way(way_ids[0])

    def _get_way(self, way_id: str) -> Way:
        if (way := self._document.ways.get(way_id)) is None:
            raise InputError(f"way {way_id} is missing or deleted. {_FIX_HINT}")
        if not way.node_ids:
            raise InputError(f"way {way_id} has no nodes. {_FIX_HINT}")
        for node_id in way.node_ids:
            if node_id not in self._document.nodes:
                raise InputError(f"way {way_id}: node {node_id} is missing or deleted. {_FIX_HINT}")
        return way

    def _build_lanelets(self, lanelet_id: str, ways: tuple[Way, Way]) -> list[Lanelet]:
        if ways[0] is ways[1]:
            raise InputError(f"its left and right boundary are the same way. {_FIX_HINT}")
        tags = self._document.relations[lanelet_id].tags
        left, right = pair_boundaries(*self._read_boundaries(ways))
        left_type, right_type = map(_parse_line_type, ways)
        in_junction = "turn_direction" in tags
        lanes = [MapLane(left, right, left_type, right_type, in_junction)]
        key = next((key for key in ("one_way:vehicle", "one_way") if key in tags), None)
        if key is not None and not _parse_boolean(tags, key):
            lanes.append(MapLane(right[::-1], left[::-1], right_type, left_type, in_junction))
        return [Lanelet(lanelet_id, index == 1, lane) for index, lane in enumerate(lanes)]

    def _read_boundaries(self, ways: tuple[Way, Way]) -> tuple[Floats, Floats]:
        """Return both ways in the direction in which the first is on the left."""
        left, right = map(self._read_points, ways)
        (left_start, left_end), (right_start, right_end) = left[[0, -1], :2], right[[0, -1], :2]
        # The two diagonals of a quadrilateral are longer than two opposite sides.
        if math.dist(left_start, right_start) + math.dist(left_end, right_end) > (
            math.dist(left_start, right_end) + math.dist(left_end, right_start)
        ):
            right = right[::-1]
        x, y = (np.concatenate([right, left[::-1]])[:, :2] - left_start).T
        is_counterclockwise = x @ np.roll(y, -1) >= y @ np.roll(x, -1)  # the shoelace formula
        return (left, right) if is_counterclockwise else (left[::-1], right[::-1])

    def _read_points(self, way: Way) -> Floats:
        points = np.array([self._points[node_id] for node_id in way.node_ids])
        spacings_m = np.linalg.norm(np.diff(points, axis=0), axis=1)
        if not (spacings_m < _MAX_NODE_SPACING_M).all():
            index = int(spacings_m.argmax())
            raise InputError(
                f"nodes {way.node_ids[index]} and {way.node_ids[index + 1]} of one way are "
                f"{spacings_m[index]:,.0f} m apart (limit {_MAX_NODE_SPACING_M:,.0f} m). Correct "
                "their coordinates, or the map's projection."
            )
        return points


def _project_nodes(nodes: Mapping[str, Mapping[str, str]], projection: Projection | None) -> Floats:
    """Return the nodes' (n, 3) positions in the map frame."""
    if projection is None:
        has_local = any("local_x" in tags for tags in nodes.values())
        projection = Projection(projector_type="Local" if has_local else "MGRS")
    if projection.projector_type == "Local":
        return _parse_coordinates(nodes, ["local_x", "local_y", "ele"])
    return projection.project_points(_parse_coordinates(nodes, ["lat", "lon", "ele"]))


def _parse_coordinates(nodes: Mapping[str, Mapping[str, str]], keys: Sequence[str]) -> Floats:
    def parse_coordinate(node_id: str, key: str) -> float:
        text, limit = nodes[node_id].get(key), _COORDINATE_LIMITS[key]
        if not text and key == "ele":  # Lanelet2 omits an elevation of zero
            return 0.0
        if not text:
            raise InputError(
                f"node {node_id}: has no {key}. Every node needs local_x and local_y if the "
                f"projector_type in {PROJECTOR_FILE_NAME} is Local, and otherwise lat and lon. "
                "Add the value, or change the projection."
            )
        with contextlib.suppress(ValueError):
            if abs(value := float(text)) <= limit:
                return value
        raise InputError(
            f"node {node_id}: {key} is {text!r}. Expected a number from {-limit:.0f} to "
            f"{limit:.0f}. {_FIX_HINT}"
        )

    return np.array([[parse_coordinate(node_id, key) for key in keys] for node_id in nodes])


def _connect_lanelets(lanelets: Collection[Lanelet]) -> None:
    """Connect lanelets whose corners coincide. Converted maps may not share the corner nodes."""

    def get_corners(lane: MapLane, index: int) -> tuple[float, ...]:
        return tuple(np.concatenate([lane.left[index], lane.right[index]]).round(2).tolist())

    lanelets_by_start = defaultdict(list)
    for lanelet in lanelets:
        lanelets_by_start[get_corners(lanelet.lane, 0)].append(lanelet)
    for lanelet in lanelets:
        lanelet.lane.successors = [
            successor.lane
            for successor in lanelets_by_start[get_corners(lanelet.lane, -1)]
            # Where a two-way lanelet tapers to a point, its other direction starts there too.
            if successor.id != lanelet.id or successor is lanelet
        ]


def _parse_boolean(tags: Mapping[str, str], key: str) -> bool:
    if (value := _BOOLEANS.get(tags[key].lower())) is None:
        raise InputError(f"{key} is {tags[key]!r}. Expected yes or no. {_FIX_HINT}")
    return value


def _parse_line_type(way: Way) -> LineType:
    """Only paint has a type. A double line with one solid half counts as solid."""
    if way.tags.get("type") not in ("line_thin", "line_thick"):
        return LineType.NONE
    subtype = way.tags.get("subtype", "")
    return LineType.DASHED if "dashed" in subtype and "solid" not in subtype else LineType.SOLID


def _is_yellow(way: Way) -> bool:
    return way.tags.get("color") == "yellow"
