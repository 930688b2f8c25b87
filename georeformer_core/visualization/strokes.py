"""Converts a lane graph to colored 3D line lists, for rendered images and for RViz markers.

A "piece" is a straight line between two points. The word "segment" is reserved for lane segments.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from georeformer_core.geometry.polyline import (
    compute_arc_lengths,
    compute_length,
    interpolate,
    resample,
    split_into_dashes,
)
from georeformer_core.lane_graph import (
    DEFAULT_MIN_CONNECTION_CONFIDENCE,
    Boundary,
    Crossing,
    LaneGraph,
    LaneSegment,
    LineType,
)
from georeformer_core.utils.types import Floats

Color = tuple[int, int, int]  # RGB in 0..255

_BLUE = (90, 190, 255)
_GRAY = (105, 115, 135)
_GREEN = (80, 240, 140)
_MAGENTA = (255, 90, 220)
_ORANGE = (255, 150, 40)
_WHITE = (235, 235, 235)
_YELLOW = (255, 225, 70)

_ARROW_SPACING_M = 14.0
_ARROW_LENGTH_M = 0.9
_ARROW_HALF_WIDTH_RATIO = 0.6  # to the arrow's length
_CONNECTION_OVERLAP_M = 1.5  # drawn along each of the two connected centerlines
_DASH_LENGTH_M = 1
_DASH_GAP_M = 2
_DUPLICATE_LINE_DISTANCE_M = 0.8
_DUPLICATE_SAMPLES_PER_M = 2
_CROSSING_STRIPE_SPACING_M = 1.2
# These limit the number of points that an implausibly long prediction generates.
_MAX_SAMPLED_LINE_LENGTH_M = 200
_MAX_SAMPLED_CROSSING_LENGTH_M = 100


@dataclass(frozen=True)
class Stroke:
    """All line pieces of one category, with their style."""

    name: str  # the category, which is also the RViz marker namespace
    rgb: Color
    width_m: float
    pieces: Floats  # (pieces, 2, 3) endpoints in meters, in the ego frame


def build_strokes(
    graph: LaneGraph, min_connection_confidence: float = DEFAULT_MIN_CONNECTION_CONFIDENCE
) -> list[Stroke]:
    """Return one stroke for each category, in drawing order. A stroke may have no pieces.

    Args:
        graph: The graph to draw. All of its elements are included.
        min_connection_confidence: Only connections above this confidence are included.
    """
    segments = graph.segments
    boundaries = [boundary for segment in segments for boundary in (segment.left, segment.right)]
    unmarked_lines, solid_lines, dashed_lines = (
        [boundary.points for boundary in boundaries if boundary.type == line_type]
        for line_type in (LineType.NONE, LineType.SOLID, LineType.DASHED)
    )
    dashes = [
        split_into_dashes(line, _DASH_LENGTH_M, _DASH_GAP_M)
        for line in _remove_overlaps(dashed_lines)
    ]
    detected_centerlines = [segment.centerline for segment in segments if not segment.remembered]
    remembered_centerlines = [segment.centerline for segment in segments if segment.remembered]
    arrows = [_make_arrowheads(segment.centerline) for segment in segments]
    connection_lines = [
        _make_connection_line(source.centerline, target.centerline)
        for source, target, _ in graph.connections(min_connection_confidence)
    ]
    return [
        _make_stroke("unmarked edges", _GRAY, 0.06, map(_split_into_pieces, unmarked_lines)),
        _make_stroke("crossings", _YELLOW, 0.16, map(_make_crossing_pieces, graph.crossings)),
        _make_stroke("solid lines", _BLUE, 0.2, map(_split_into_pieces, solid_lines)),
        _make_stroke("dashed lines", _BLUE, 0.2, dashes),
        _make_stroke("centerlines", _ORANGE, 0.16, map(_split_into_pieces, detected_centerlines)),
        _make_stroke("remembered", _WHITE, 0.16, map(_split_into_pieces, remembered_centerlines)),
        _make_stroke("directions", _ORANGE, 0.16, arrows),
        _make_stroke("connections", _GREEN, 0.3, map(_split_into_pieces, connection_lines)),
    ]


def build_path_stroke(path: Floats) -> Stroke:
    """Return the stroke of a planned path (n, 3)."""
    return Stroke("path", _MAGENTA, 0.5, _split_into_pieces(path))


def build_centerline_strokes(centerlines: Iterable[Floats]) -> list[Stroke]:
    """Return the line and arrow strokes of centerlines (n, 3) that have no boundaries."""
    placeholders = [Boundary(line, LineType.NONE) for line in centerlines]
    graph = LaneGraph(tuple(LaneSegment(0, line.points, line, line) for line in placeholders))
    strokes = build_strokes(graph)
    return [stroke for stroke in strokes if stroke.name in ("centerlines", "directions")]


def _make_stroke(name: str, rgb: Color, width_m: float, piece_arrays: Iterable[Floats]) -> Stroke:
    return Stroke(name, rgb, width_m, np.concatenate([np.zeros((0, 2, 3)), *piece_arrays]))


def _split_into_pieces(polyline: Floats) -> Floats:
    return np.stack([polyline[:-1], polyline[1:]], axis=1)


def _remove_overlaps(lines: list[Floats]) -> list[Floats]:
    """Return the parts of `lines` that no longer line covers.

    Adjacent lanes both have their shared boundary. If it were dashed twice with different phases,
    it would look solid.
    """
    unique_parts: list[Floats] = []
    covered_xy = np.full((1, 2), np.inf)
    for line in sorted(lines, key=compute_length, reverse=True):
        length_m = min(compute_length(line), _MAX_SAMPLED_LINE_LENGTH_M)
        points = resample(line, 2 + int(length_m * _DUPLICATE_SAMPLES_PER_M))
        distances_m = np.linalg.norm(points[:, None, :2] - covered_xy, axis=-1).min(axis=1)
        is_uncovered = distances_m > _DUPLICATE_LINE_DISTANCE_M
        runs = np.split(np.arange(len(points)), np.flatnonzero(np.diff(is_uncovered)) + 1)
        unique_parts += [points[run] for run in runs if is_uncovered[run[0]] and len(run) > 1]
        covered_xy = np.concatenate([covered_xy, points[is_uncovered, :2]])
    return unique_parts


def _make_crossing_pieces(crossing: Crossing) -> Floats:
    """Return the pieces of both long edges, and of evenly spaced stripes between them."""
    length_m = min(compute_length(crossing.edges[0]), _MAX_SAMPLED_CROSSING_LENGTH_M)
    stripe_count = 2 + int(length_m / _CROSSING_STRIPE_SPACING_M)
    edges = [resample(edge, stripe_count) for edge in crossing.edges]
    stripes = np.stack(edges, axis=1)
    return np.concatenate([*map(_split_into_pieces, edges), stripes])


def _make_arrowheads(centerline: Floats) -> Floats:
    """Return two pieces, each from tip to tail, for each of the evenly spaced arrowheads."""
    arc_lengths_m = compute_arc_lengths(centerline)
    length_m = arc_lengths_m[-1]
    arrow_count = max(1, round(length_m / _ARROW_SPACING_M))
    centers_m = (np.arange(arrow_count) + 0.5) * length_m / arrow_count
    tips = interpolate(centerline, arc_lengths_m, centers_m + _ARROW_LENGTH_M / 2)
    tails = interpolate(centerline, arc_lengths_m, centers_m - _ARROW_LENGTH_M / 2)
    lateral_offsets = np.cross(tips - tails, [0, 0, _ARROW_HALF_WIDTH_RATIO])
    return np.concatenate(
        [np.stack([tips, tails + offset], axis=1) for offset in (lateral_offsets, -lateral_offsets)]
    )


def _make_connection_line(source: Floats, target: Floats) -> Floats:
    """Return a (4, 3) polyline over the end of `source` and the start of `target`."""
    source_arc_lengths_m = compute_arc_lengths(source)
    source_stations_m = source_arc_lengths_m[-1] - np.array([_CONNECTION_OVERLAP_M, 0])
    target_stations_m = np.array([0, _CONNECTION_OVERLAP_M])
    return np.concatenate(
        [
            interpolate(source, source_arc_lengths_m, source_stations_m),
            interpolate(target, compute_arc_lengths(target), target_stations_m),
        ]
    )
