"""Reads Argoverse 2's vector maps."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from georeformer_core.hdmap.vector_map import (
    MapLane,
    Marking,
    VectorMap,
    merge_chains,
    pair_boundaries,
)
from georeformer_core.lane_graph import LineType
from georeformer_core.utils.files import read_text
from georeformer_core.utils.schema import translate_validation_errors
from georeformer_core.utils.types import Floats

FILE_PREFIX = "log_map_archive_"


class _Point(BaseModel):
    x: FiniteFloat
    y: FiniteFloat
    z: FiniteFloat = 0.0


class _Lane(BaseModel):
    id: int
    lane_type: str
    is_intersection: bool
    left_lane_boundary: list[_Point] = Field(min_length=2)
    right_lane_boundary: list[_Point] = Field(min_length=2)
    left_lane_mark_type: str
    right_lane_mark_type: str
    successors: list[int]


class _Crossing(BaseModel):
    edge1: tuple[_Point, _Point]
    edge2: tuple[_Point, _Point]


class _Area(BaseModel):
    area_boundary: list[_Point] = Field(min_length=3)


class _Map(BaseModel):
    lane_segments: dict[str, _Lane]
    pedestrian_crossings: dict[str, _Crossing] = {}
    drivable_areas: dict[str, _Area] = {}


def read_argoverse_map(path: Path) -> VectorMap:
    """Read a `log_map_archive_*.json` file. Bicycle lanes contribute only their markings."""
    with translate_validation_errors(path, "It must be an Argoverse 2 vector map."):
        content = _Map.model_validate_json(read_text(path))

    lanes, markings = {}, {}
    for lane in content.lane_segments.values():
        boundaries = _to_array(lane.left_lane_boundary), _to_array(lane.right_lane_boundary)
        mark_types = lane.left_lane_mark_type, lane.right_lane_mark_type
        for line, mark_type in zip(boundaries, mark_types, strict=True):
            if (line_type := _parse_line_type(mark_type)) != LineType.NONE:
                # Keyed by endpoints, because adjacent lanes both list their common boundary.
                endpoints = frozenset(map(tuple, line[[0, -1], :2].round(1)))
                markings[endpoints] = Marking(line, line_type, "YELLOW" in mark_type)
        if lane.lane_type != "BIKE":
            types = _parse_line_type(mark_types[0]), _parse_line_type(mark_types[1])
            lanes[lane.id] = MapLane(*pair_boundaries(*boundaries), *types, lane.is_intersection)
    for lane in content.lane_segments.values():
        if lane.id in lanes:  # some successors are not in the file
            lanes[lane.id].successors = [lanes[i] for i in set(lane.successors) if i in lanes]

    return VectorMap(
        path.stem.removeprefix(FILE_PREFIX),
        merge_chains(list(lanes.values())),
        [
            _to_array([*crossing.edge1, *crossing.edge2[::-1]])
            for crossing in content.pedestrian_crossings.values()
        ],
        list(markings.values()),
        [_to_array(area.area_boundary) for area in content.drivable_areas.values()],
    )


def _to_array(points: Sequence[_Point]) -> Floats:
    return np.array([(point.x, point.y, point.z) for point in points])


def _parse_line_type(mark_type: str) -> LineType:
    """A double line with one solid half counts as solid."""
    if "SOLID" in mark_type:
        return LineType.SOLID
    return LineType.DASHED if "DASH" in mark_type else LineType.NONE
