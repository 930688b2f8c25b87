"""Reads the maps of nuScenes' map expansion, version 1.2 or later. They have no heights.

Centerlines come from the map's Dubins paths. A lane's width comes from its polygon. A lane
connector has no usable polygon, so its width is interpolated between the lanes that it connects.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple, TypedDict

import cv2
import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter

from georeformer_core.geometry.overlap import project_onto_line
from georeformer_core.hdmap.vector_map import (
    MapLane,
    Marking,
    ShapeIndex,
    VectorMap,
    merge_chains,
    orient_crossing,
)
from georeformer_core.lane_graph import LineType
from georeformer_core.utils.errors import InputError, error_context
from georeformer_core.utils.files import read_text
from georeformer_core.utils.schema import translate_validation_errors
from georeformer_core.utils.types import Floats

_FIX_HINT = "It must be a map of nuScenes' map expansion, version 1.2 or later. Download it again."
_DEFAULT_HALF_WIDTH_M = 1.75  # at the end of a connector that has no adjacent lane
_CURVATURE_SIGNS = {"L": 1, "S": 0, "R": -1}


class _Node(TypedDict):
    token: str
    x: FiniteFloat
    y: FiniteFloat


class _Line(TypedDict):
    token: str
    node_tokens: list[str]


class _Polygon(TypedDict):
    token: str | None  # one unused record of singapore-hollandvillage has none
    exterior_node_tokens: list[str]


class _Area(TypedDict):
    token: str
    polygon_token: str


class _RoadSegment(_Area):
    is_intersection: bool


class _DividerSegment(TypedDict):
    segment_type: str


class _Lane(_Area):
    from_edge_line_token: str
    to_edge_line_token: str
    left_lane_divider_segments: list[_DividerSegment]
    right_lane_divider_segments: list[_DividerSegment]


class _RoadDivider(TypedDict):
    line_token: str


class _DubinsPath(TypedDict):
    start_pose: tuple[FiniteFloat, FiniteFloat, FiniteFloat]
    shape: Annotated[str, Field(pattern="^[LSR]{3}$")]
    radius: Annotated[float, Field(gt=0)]
    segment_length: Annotated[
        list[Annotated[float, Field(ge=0, le=10_000)]], Field(min_length=3, max_length=3)
    ]


class _Connections(TypedDict):
    incoming: list[str]
    outgoing: list[str]


class _Map(TypedDict):
    node: list[_Node]
    line: list[_Line]
    polygon: list[_Polygon]
    lane: list[_Lane]
    lane_connector: list[_Area]
    road_segment: list[_RoadSegment]
    road_divider: list[_RoadDivider]
    ped_crossing: list[_Area]
    arcline_path_3: dict[str, Annotated[list[_DubinsPath], Field(min_length=1)]]
    connectivity: dict[str, _Connections]


class _Table[T](dict[str, T]):
    """Records by token. A token that is absent raises an `InputError`."""

    def __init__(self, name: str, records: Mapping[str, T]) -> None:
        super().__init__(records)
        self._name = name

    def __missing__(self, token: str) -> T:
        raise InputError(f"the {self._name} record {token} is missing. {_FIX_HINT}")


class _Centerline(NamedTuple):
    points: Floats  # (n, 2)
    normals: Floats  # (n, 2) unit vectors to the left

    def offset_boundaries(self, half_widths_m: Floats) -> tuple[Floats, Floats]:
        """`half_widths_m` (n, 2) are the distances to the left and the right boundary."""
        left_m, right_m = half_widths_m.T[..., None]
        return self.points + left_m * self.normals, self.points - right_m * self.normals


def read_nuscenes_map(path: Path) -> VectorMap:
    """Read one city's map, and merge its lanes as OpenLane-V2's subset B does.

    Raises:
        InputError: If the file is invalid. The message names the record.
    """
    with translate_validation_errors(path, _FIX_HINT):
        content = TypeAdapter(_Map).validate_json(read_text(path))
    with error_context(path):
        return _MapBuilder(content).build_map(path.stem)


class _MapBuilder:
    def __init__(self, content: _Map) -> None:
        self._content = content
        self._nodes = _Table(
            "node", {node["token"]: (node["x"], node["y"]) for node in content["node"]}
        )
        self._lines = _Table(
            "line", {line["token"]: line["node_tokens"] for line in content["line"]}
        )
        self._polygons = _Table(
            "polygon",
            {
                polygon["token"]: polygon["exterior_node_tokens"]
                for polygon in content["polygon"]
                if polygon["token"]
            },
        )
        self._paths = _Table("arcline_path_3", content["arcline_path_3"])
        self._connections = _Table("connectivity", content["connectivity"])
        self._road_divider_nodes = {
            node
            for divider in content["road_divider"]
            for node in self._lines[divider["line_token"]]
        }
        intersections = [area for area in content["road_segment"] if area["is_intersection"]]
        self._intersections = ShapeIndex([*self._read_outlines(intersections)])
        self._half_widths_m: dict[str, Floats] = {}  # by lane token
        self._markings: dict[frozenset[str], Marking] = {}  # by end nodes: two lanes share a line

    def build_map(self, name: str) -> VectorMap:
        lanes = {}
        for lane in self._content["lane"]:
            with error_context(f"lane {lane['token']}"):
                lanes[lane["token"]] = self._build_lane(lane)
        for connector in self._content["lane_connector"]:
            with error_context(f"lane_connector {connector['token']}"):
                lanes[connector["token"]] = self._build_connector(connector["token"])
        for token, map_lane in lanes.items():  # the published maps name a few absent successors
            outgoing = dict.fromkeys(self._connections[token]["outgoing"])
            map_lane.successors = [lanes[successor] for successor in outgoing if successor in lanes]
        return VectorMap(
            name,
            merge_chains(list(lanes.values()), across_attributes=True),
            [*map(_to_crossing, self._read_outlines(self._content["ped_crossing"]))],
            list(self._markings.values()),
            list(self._intersections.shapes),
        )

    def _build_lane(self, lane: _Lane) -> MapLane:
        centerline = _sample_paths(self._paths[lane["token"]])
        sides = _split_outline(
            self._polygons[lane["polygon_token"]],
            self._lines[lane["from_edge_line_token"]],
            self._lines[lane["to_edge_line_token"]],
        )
        left_normal = centerline.normals[0]
        sides.sort(key=lambda side: -float(left_normal @ self._nodes[side[0]]))
        half_widths_m = np.column_stack(
            [
                project_onto_line(centerline.points, self._read_points(side)).distance_m
                for side in sides
            ]
        )
        self._half_widths_m[lane["token"]] = half_widths_m
        return MapLane(
            *centerline.offset_boundaries(half_widths_m),
            self._add_marking(sides[0], lane["left_lane_divider_segments"]),
            self._add_marking(sides[1], lane["right_lane_divider_segments"]),
        )

    def _build_connector(self, token: str) -> MapLane:
        def get_half_widths(lane_tokens: Sequence[str], index: int) -> Floats:
            for lane_token in lane_tokens:
                if lane_token in self._half_widths_m:
                    return self._half_widths_m[lane_token][index]
            return np.full(2, _DEFAULT_HALF_WIDTH_M)

        centerline, connections = _sample_paths(self._paths[token]), self._connections[token]
        half_widths_m = np.linspace(
            get_half_widths(connections["incoming"], -1),
            get_half_widths(connections["outgoing"], 0),
            len(centerline.points),
        )
        midpoint = centerline.points[len(centerline.points) // 2]
        in_junction = any(
            cv2.pointPolygonTest(self._intersections.shapes[i].astype(np.float32), midpoint, False)
            > 0
            for i in self._intersections.find_near(midpoint, 1.0)
        )
        return MapLane(*centerline.offset_boundaries(half_widths_m), in_junction=in_junction)

    def _add_marking(self, side: Sequence[str], dividers: Sequence[_DividerSegment]) -> LineType:
        """Record the marking on one side of a lane, and return its type."""
        type_names = (divider["segment_type"] for divider in dividers)
        counts = Counter(name for name in type_names if name != "NIL")
        name = next((name for name, _ in counts.most_common(1)), "")
        # A road divider separates the two directions of travel. The map gives it no type.
        if not name and not {side[0], side[-1]} <= self._road_divider_nodes:
            return LineType.NONE
        line_type = LineType.DASHED if "DASHED" in name else LineType.SOLID
        marking = Marking(self._read_points(side), line_type, "YELLOW" in name)
        self._markings[frozenset((side[0], side[-1]))] = marking
        return line_type

    def _read_points(self, node_tokens: Sequence[str]) -> Floats:
        return np.array([self._nodes[token] for token in node_tokens])

    def _read_outlines(self, areas: Sequence[_Area]) -> Iterator[Floats]:
        for area in areas:
            with error_context(f"record {area['token']}"):
                outline = self._read_points(self._polygons[area["polygon_token"]])
            if len(outline) > 2:
                yield outline


def _sample_paths(paths: Sequence[_DubinsPath]) -> _Centerline:
    """Sample consecutive Dubins paths at about one point per meter."""
    starts, start_yaws, curvatures, lengths_m = [], [], [], []
    for path in paths:
        position, yaw = complex(*path["start_pose"][:2]), path["start_pose"][2]
        for letter, length_m in zip(path["shape"], path["segment_length"], strict=True):
            curvature = _CURVATURE_SIGNS[letter] / path["radius"]
            starts.append(position)
            start_yaws.append(yaw)
            curvatures.append(curvature)
            lengths_m.append(length_m)
            position += complex(_compute_chord(yaw, curvature * length_m, length_m))
            yaw += curvature * length_m
    start_stations_m = np.cumsum([0, *lengths_m])
    stations_m = np.linspace(0, start_stations_m[-1], 2 + int(start_stations_m[-1]))
    arcs = np.searchsorted(start_stations_m[:-1], stations_m, side="right") - 1
    distances_m = stations_m - start_stations_m[arcs]
    yaws, turns = np.take(start_yaws, arcs), np.take(curvatures, arcs) * distances_m
    points = np.take(starts, arcs) + _compute_chord(yaws, turns, distances_m)
    return _Centerline(
        np.column_stack([points.real, points.imag]),
        np.column_stack([-np.sin(yaws + turns), np.cos(yaws + turns)]),
    )


def _compute_chord(
    yaw: Floats | float, turn_rad: Floats | float, length_m: Floats | float
) -> np.ndarray:
    """Return the displacement along a circular arc, as x + iy."""
    return length_m * np.sinc(turn_rad / (2 * np.pi)) * np.exp(1j * (yaw + turn_rad / 2))


def _split_outline(
    outline: Sequence[str], from_edge: Sequence[str], to_edge: Sequence[str]
) -> list[list[str]]:
    """Return the two chains of outline nodes that lead from `from_edge` to `to_edge`."""
    sides = []
    for ring in [*outline, *outline], [*outline[::-1], *outline[::-1]]:
        side: list[str] = []
        for node in ring:
            if side and node in to_edge:
                sides.append([*side, node])
                break
            if node in from_edge:
                side = [node]
            elif side:
                side.append(node)
    if len(sides) != 2:
        raise InputError(f"its polygon does not contain both of its edge lines. {_FIX_HINT}")
    return sides


def _to_crossing(outline: Floats) -> Floats:
    """Return four corners, starting with a long edge."""
    if len(outline) != 4:
        relative = (outline - outline[0]).astype(np.float32)
        outline = outline[0] + cv2.boxPoints(cv2.minAreaRect(relative))
    return orient_crossing(outline)
