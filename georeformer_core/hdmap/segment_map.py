"""The map that a data set stores with each segment, from which training computes new labels."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, NonNegativeInt, model_validator

from georeformer_core.data.openlane_schema import FloatArrayField
from georeformer_core.hdmap.labeling import LABEL_RADIUS_M
from georeformer_core.hdmap.vector_map import MapLane, Marking, VectorMap
from georeformer_core.lane_graph import LineType
from georeformer_core.utils.files import read_text, write_text
from georeformer_core.utils.schema import Settings, translate_validation_errors
from georeformer_core.utils.types import Floats

FILE_NAME = "vector_map.json"
MAX_EGO_SHIFT_M = 20.0  # the stored map covers the labels of poses this far from the recorded ones


def _check_polyline(points: Floats) -> Floats:
    if points.ndim != 2 or len(points) < 2 or points.shape[1] not in (2, 3):
        raise ValueError("must be two or more points of x, y and optionally z")
    return points


_Polyline = Annotated[FloatArrayField, AfterValidator(_check_polyline)]


class _Lane(Settings):
    left: _Polyline
    right: _Polyline
    left_type: LineType
    right_type: LineType
    in_junction: bool
    successors: list[NonNegativeInt]


class _Marking(Settings):
    line: _Polyline
    type: LineType
    yellow: bool


class _Map(Settings):
    format_version: Literal[1]
    name: str
    lanes: list[_Lane]
    crossings: list[_Polyline]
    markings: list[_Marking]
    surfaces: list[_Polyline]

    @model_validator(mode="after")
    def _check_elements(self) -> Self:
        dimensions = self.lanes[0].left.shape[1] if self.lanes else 2
        for index, lane in enumerate(self.lanes):
            if not lane.left.shape == lane.right.shape == (len(lane.left), dimensions):
                raise ValueError(f"lanes.{index}: left and right must both be (n, {dimensions})")
            if max(lane.successors, default=0) >= len(self.lanes):
                raise ValueError(f"lanes.{index}: successors must be below {len(self.lanes)}")
        for index, corners in enumerate(self.crossings):
            if corners.shape != (4, dimensions):
                raise ValueError(f"crossings.{index}: must be (4, {dimensions})")
        return self


def write_segment_map(vector_map: VectorMap, positions: Floats, segment_directory: Path) -> None:
    """Write the part of `vector_map` around the segment's `positions` (n, 2)."""
    cropped = vector_map.crop(positions, LABEL_RADIUS_M + MAX_EGO_SHIFT_M)
    indices = {lane: index for index, lane in enumerate(cropped.lanes)}
    content: dict[str, Any] = {
        "format_version": 1,
        "name": cropped.name,
        "lanes": [
            vars(lane) | {"successors": [indices[successor] for successor in lane.successors]}
            for lane in cropped.lanes
        ],
        "crossings": cropped.crossings,
        "markings": [*map(vars, cropped.markings)],
        "surfaces": cropped.surfaces,
    }
    text = json.dumps(content, default=lambda array: np.round(array, 3).tolist())
    write_text(segment_directory / FILE_NAME, text)


def read_segment_map(path: Path) -> VectorMap:
    """Read a file that `write_segment_map` wrote, or raise an `InputError` if it is invalid."""
    with translate_validation_errors(path, "Convert the recording again."):
        content = _Map.model_validate_json(read_text(path))
    lanes = [
        MapLane(lane.left, lane.right, lane.left_type, lane.right_type, lane.in_junction)
        for lane in content.lanes
    ]
    for lane, stored in zip(lanes, content.lanes, strict=True):
        lane.successors = [lanes[index] for index in stored.successors]
    markings = [Marking(**dict(marking)) for marking in content.markings]
    return VectorMap(content.name, lanes, content.crossings, markings, content.surfaces)
