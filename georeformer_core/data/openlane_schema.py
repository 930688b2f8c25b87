"""Parses and serializes OpenLane-V2's lane-segment format.

An info file's `annotation` and a prediction file's `predictions` share this structure. Points are
(n, 3) in meters, in the ego frame:

    lane_segment: list
        id
        centerline, left_laneline, right_laneline       points in the direction of travel
        left_laneline_type, right_laneline_type         0 none, 1 solid, 2 dashed
        left_laneline_type_confidence, right_...        our extension, optional
        is_intersection_or_connector                    optional
        confidence                                      required in predictions
    area: list
        id
        category                                        1 pedestrian crossing, 2 road edge (ignored)
        points                                          in annotations, a closed ring of 5 points
        confidence                                      required in predictions
    topology_lsls                                       (segments, segments) row leads into column
    traffic_element, topology_lste                      ignored when read, and written empty

An annotation of the centerline task has `lane_centerline`, a list of objects with `points`.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Annotated, Any, TypedDict

import numpy as np
from pydantic import AfterValidator, Field, PlainValidator, TypeAdapter

from georeformer_core.data.lane_table import LaneTable
from georeformer_core.geometry.polyline import PackedPolylines
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.utils.types import Floats

_CROSSING_CATEGORY = 1
_CROSSING_RING_SIZE = 5  # four corners, and the first corner repeated
_BOUNDARY_KEYS = "left_laneline", "right_laneline"
_MAX_LABEL_COORDINATE_M = 500.0  # larger values indicate wrong units or world coordinates
_MAX_ID_DIGITS = 18  # fits in a signed 64-bit integer


def _parse_float_array(value: object) -> Floats:
    """Convert `value` to a finite array. float32 is kept, and other dtypes become float64."""
    try:
        array = np.asarray(value)
        array = array if array.dtype == np.float32 else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError("must be a numeric array with rows of equal length") from error
    if not np.isfinite(array).all():
        raise ValueError("must contain only finite numbers")
    return array


FloatArrayField = Annotated[
    Any, PlainValidator(_parse_float_array)
]  # pydantic field: finite float array
_Confidence = Annotated[float, Field(allow_inf_nan=False)]
_OptionalConfidence = Annotated[_Confidence, Field(default=1.0)]
_LineType = Annotated[int, Field(ge=0, le=2)]
_OptionalLineType = Annotated[_LineType, Field(default=0)]


# Keys that affect a score have no default, so that a misspelled key is an error.
# Points are `Any` here because `_parse_polylines` validates all of a frame's points at once.
class _Segment(TypedDict):
    id: int | str
    centerline: Any
    left_laneline: Any
    right_laneline: Any
    left_laneline_type_confidence: _OptionalConfidence
    right_laneline_type_confidence: _OptionalConfidence
    is_intersection_or_connector: Annotated[bool | None, Field(default=None)]


class _AnnotatedSegment(_Segment):
    left_laneline_type: _LineType
    right_laneline_type: _LineType
    confidence: _OptionalConfidence


class _PredictedSegment(_Segment):
    left_laneline_type: _OptionalLineType
    right_laneline_type: _OptionalLineType
    confidence: _Confidence


class _Area(TypedDict):
    id: int | str
    category: int
    points: Any


class _AnnotatedArea(_Area):
    confidence: _OptionalConfidence


class _PredictedArea(_Area):
    confidence: _Confidence


class _Annotation(TypedDict):
    lane_segment: list[_AnnotatedSegment]
    area: list[_AnnotatedArea]
    topology_lsls: FloatArrayField


class _Predictions(TypedDict):
    lane_segment: list[_PredictedSegment]
    area: list[_PredictedArea]
    topology_lsls: FloatArrayField


class _Centerline(TypedDict):
    points: Any


class _CenterlineAnnotation(TypedDict):
    lane_centerline: list[_Centerline]


def _build_table(fields: Any) -> LaneTable:
    """Convert a validated `_Annotation` or `_Predictions`."""
    segments, topology = fields["lane_segment"], fields["topology_lsls"]
    segment_count = len(segments)
    expected_shape = segment_count, segment_count
    is_empty = segment_count == 0 and topology.size == 0  # JSON cannot express the shape (0, 0)
    if topology.shape != expected_shape and not is_empty:
        raise ValueError(
            f"topology_lsls has shape {topology.shape}, expected {expected_shape} for "
            f"{segment_count} lane segments"
        )
    crossings = [area for area in fields["area"] if area["category"] == _CROSSING_CATEGORY]
    return LaneTable(
        segment_ids=_parse_ids(segments),
        lines=tuple(
            _parse_polylines(segments, key, "lane_segment")
            for key in ("centerline", *_BOUNDARY_KEYS)
        ),
        boundary_types=np.array(
            [_get_column(segments, f"{key}_type") for key in _BOUNDARY_KEYS], np.int64
        ),
        boundary_type_confidences=np.array(
            [_get_column(segments, f"{key}_type_confidence") for key in _BOUNDARY_KEYS]
        ),
        segment_confidences=np.array(_get_column(segments, "confidence")),
        in_junction=_get_column(segments, "is_intersection_or_connector"),
        topology=topology.reshape(expected_shape),
        crossing_ids=_parse_ids(crossings),
        crossing_outlines=_parse_polylines(crossings, "points", "crossing"),
        crossing_confidences=np.array(_get_column(crossings, "confidence")),
    )


def _build_annotation_table(fields: _Annotation) -> LaneTable:
    """Convert a validated annotation, reducing each crossing's closed ring to its four corners."""
    table = _build_table(fields)
    _check_coordinate_range(table.centerlines)
    rings = table.crossing_outlines
    if (has_wrong_size := rings.sizes != _CROSSING_RING_SIZE).any():
        index = int(has_wrong_size.argmax())
        raise ValueError(
            f"crossing {table.crossing_ids[index]} has {rings.sizes[index]} points, expected a "
            f"closed ring of {_CROSSING_RING_SIZE}"
        )
    corners = rings.points.reshape(-1, _CROSSING_RING_SIZE, 3)[:, :-1]
    return replace(table, crossing_outlines=PackedPolylines.from_array(corners))


def _build_centerlines(fields: _CenterlineAnnotation) -> PackedPolylines:
    centerlines = _parse_polylines(fields["lane_centerline"], "points", "lane_centerline")
    _check_coordinate_range(centerlines)
    return centerlines


# A pydantic field that parses a frame's `predictions` into a `LaneTable`.
PredictionsField = Annotated[_Predictions, AfterValidator(_build_table)]
_ANNOTATION_SCHEMA = TypeAdapter[Any](
    Annotated[_Annotation, AfterValidator(_build_annotation_table)]
)
_CENTERLINE_ANNOTATION_SCHEMA = TypeAdapter[Any](
    Annotated[_CenterlineAnnotation, AfterValidator(_build_centerlines)]
)


def parse_annotation(annotation: object) -> LaneTable:
    """Parse a lane-segment annotation. Raises `pydantic.ValidationError` if it is malformed."""
    return _ANNOTATION_SCHEMA.validate_python(annotation)


def parse_centerline_annotation(annotation: object) -> PackedPolylines:
    """Parse a centerline annotation. Raises `pydantic.ValidationError` if it is malformed."""
    return _CENTERLINE_ANNOTATION_SCHEMA.validate_python(annotation)


def serialize_predictions(graph: LaneGraph) -> dict[str, Any]:
    """Return `graph` as a frame's `predictions`. Points and matrices remain NumPy arrays."""
    return {
        "lane_segment": [
            {
                "id": segment.id,
                "centerline": segment.centerline,
                "left_laneline": segment.left.points,
                "right_laneline": segment.right.points,
                "left_laneline_type": int(segment.left.type),
                "right_laneline_type": int(segment.right.type),
                "left_laneline_type_confidence": segment.left.type_confidence,
                "right_laneline_type_confidence": segment.right.type_confidence,
                "confidence": segment.confidence,
            }
            for segment in graph.segments
        ],
        "area": [
            {
                "id": crossing.id,
                "category": _CROSSING_CATEGORY,
                "points": crossing.outline,
                "confidence": crossing.confidence,
            }
            for crossing in graph.crossings
        ],
        "traffic_element": [],
        "topology_lsls": graph.topology,
        "topology_lste": np.zeros((len(graph.segments), 0), np.float32),
    }


def serialize_annotation(labels: LaneGraph) -> dict[str, Any]:
    """Return `labels` as a frame's `annotation`. Each crossing must have four corners."""
    annotation = serialize_predictions(labels)
    for fields, segment in zip(annotation["lane_segment"], labels.segments, strict=True):
        fields["is_intersection_or_connector"] = segment.in_junction
    for area in annotation["area"]:
        area["points"] = area["points"][[0, 1, 2, 3, 0]]
    for list_name in "lane_segment", "area":
        annotation[list_name] = [
            {key: value for key, value in element.items() if not key.endswith("confidence")}
            for element in annotation[list_name]
        ]
    return annotation | {"topology_lsls": labels.topology.astype(int)}


def _get_column(elements: Sequence[Any], key: str) -> list[Any]:
    return [element[key] for element in elements]


def _parse_ids(elements: Sequence[Any]) -> Sequence[int]:
    """Return the elements' IDs if they are unique non-negative integers, otherwise indices."""
    id_strings = map(str, _get_column(elements, "id"))
    ids = [int(text) for text in id_strings if text.isdecimal() and len(text) <= _MAX_ID_DIGITS]
    return ids if len(set(ids)) == len(elements) else range(len(elements))


def _parse_polylines(elements: Sequence[Any], key: str, list_name: str) -> PackedPolylines:
    """Pack the polylines `element[key]`. An error names `<list_name>.<index>.<key>`."""
    try:
        return _pack_polylines(_get_column(elements, key))
    except ValueError:
        # The vectorized check cannot tell which polyline is invalid, so repeat it on each one.
        for index, element in enumerate(elements):
            try:
                _pack_polylines([element[key]])
            except ValueError as error:
                raise ValueError(f"{list_name}.{index}.{key} {error}") from error
        raise


def _pack_polylines(lines: Sequence[Any]) -> PackedPolylines:
    """Validate and pack polylines that are nested lists (JSON) or arrays (pickle)."""
    if not lines:
        return PackedPolylines.from_list(lines)
    try:
        sizes = np.fromiter(map(len, lines), np.int64, len(lines))
        is_json = isinstance(lines[0], list)
        points = np.array([*chain.from_iterable(lines)]) if is_json else np.concatenate(lines)
        if points.shape[1:] != (3,) or sizes.min() < 2:
            raise ValueError
    except (TypeError, ValueError) as error:
        raise ValueError("must be a list of at least two [x, y, z] points") from error
    return PackedPolylines(_parse_float_array(points), sizes)


def _check_coordinate_range(centerlines: PackedPolylines) -> None:
    max_coordinate = np.abs(centerlines.points).max(initial=0)
    if max_coordinate > _MAX_LABEL_COORDINATE_M:
        raise ValueError(
            f"a centerline coordinate has magnitude {max_coordinate:.0f}, expected at most "
            f"{_MAX_LABEL_COORDINATE_M:.0f}. Points must be in meters, in the ego frame"
        )
