"""The ground texture of the varied look: faded paint, repairs, curbs, arrows and stop lines."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from georeformer_core.geometry.polyline import compute_length, resample
from georeformer_core.hdmap.vector_map import MapLane, VectorMap
from georeformer_core.simulation.ground import (
    BorderBand,
    Color,
    GroundTexture,
    Lot,
    Palette,
    Stroke,
    build_line_strokes,
    build_zebra_strokes,
)
from georeformer_core.simulation.roads import ReferenceLine, build_reference_lines
from georeformer_core.utils.types import Floats

_FADE_SEGMENT_LENGTH_M = 4.0  # a line fades uniformly over this length
_MAX_VISIBLE_FADE = 0.9  # as a blend weight toward the asphalt color
_MIN_TURN_ANGLE_RAD = np.radians(35)
_SOIL_COLOR = 120.0, 95.0, 75.0
_CROSSING_LINE_WIDTH_M, _STOP_LINE_WIDTH_M, _ARROW_LINE_WIDTH_M = 0.28, 0.45, 0.22


def build_worn_ground(
    road_map: VectorMap, base_palette: Palette, rng: np.random.Generator, curb_sign: int
) -> GroundTexture:
    """Return a ground texture with random wear and with markings that the labels do not contain.

    Args:
        road_map: A flat map.
        base_palette: The palette to derive the worn colors from.
        rng: The random generator.
        curb_sign: 1 if the curb is to the left of the lanes, and -1 if it is to the right.
    """
    palette = _sample_worn_palette(base_palette, rng)
    markings = build_line_strokes(road_map, palette)
    if rng.random() < 0.6:
        markings = [line for stroke in markings for line in _double_yellow_line(stroke, palette)]
    markings += _sample_crossing_strokes(road_map, palette, rng)
    markings += _sample_stop_lines_and_arrows(road_map, palette, rng)
    strokes = [*_sample_repairs(road_map, palette, rng), *_fade_strokes(markings, palette, rng)]

    gutter_width_m = rng.uniform(0.1, 0.6)
    curb_top, curb_face, gutter = (
        BorderBand(_scale_color(palette.sidewalk, rng.uniform(0.9, 1.3)), gutter_width_m + 0.3),
        BorderBand(_scale_color(palette.asphalt, rng.uniform(0.5, 1.1)), gutter_width_m + 0.12),
        BorderBand(_scale_color(palette.asphalt, rng.uniform(0.85, 1.25)), gutter_width_m),
    )
    lots = list(_sample_lots(road_map, palette, rng, curb_sign))
    return GroundTexture(road_map, palette, strokes, [curb_top, curb_face, gutter], lots)


def _sample_worn_palette(palette: Palette, rng: np.random.Generator) -> Palette:
    """Return `palette` with lower contrast, and with more variable marking dimensions."""
    asphalt = _scale_color(palette.asphalt, rng.uniform(0.8, 1.5))
    return replace(
        palette,
        asphalt=asphalt,
        sidewalk=_blend_colors(palette.sidewalk, asphalt, rng.uniform(0, 0.7)),
        roadside=_blend_colors(palette.roadside, palette.sidewalk, rng.random() ** 2),
        yellow_paint=_blend_colors(
            palette.yellow_paint, palette.white_paint, min(1, 1.2 * rng.random() ** 2)
        ),
        line_width_m=rng.uniform(0.1, 0.24),
        dash_length_m=rng.uniform(1.5, 3.5),
        gap_length_m=rng.uniform(2, 9),
    )


def _double_yellow_line(stroke: Stroke, palette: Palette) -> list[Stroke]:
    """Return two parallel strokes for a solid yellow line, and any other stroke unchanged."""
    # Compare by identity, because a fully faded yellow can equal the white.
    is_yellow, is_dash = stroke.color is palette.yellow_paint, len(stroke.points) == 2
    if is_dash or not is_yellow:
        return [stroke]
    line = ReferenceLine(stroke.points)
    stations_m = line.get_stations(0, line.length_m)
    return [
        stroke._replace(points=line.get_points(stations_m, sign * stroke.width_m))
        for sign in (-1, 1)
    ]


def _sample_crossing_strokes(
    road_map: VectorMap, palette: Palette, rng: np.random.Generator
) -> Iterator[Stroke]:
    """Draw each crossing as zebra bars, as two transverse lines, or as both (a ladder)."""
    style_probabilities, bar_width_m = rng.dirichlet([1.5, 0.7, 0.5]), rng.uniform(0.35, 0.7)
    for corners in road_map.crossings:
        style = rng.choice(["zebra", "lines", "ladder"], p=style_probabilities)
        if style != "lines":
            yield from build_zebra_strokes(corners, palette.white_paint, bar_width_m)
        if style != "zebra":
            for edge in corners[:2], corners[2:]:
                yield Stroke(edge, _CROSSING_LINE_WIDTH_M, palette.white_paint)


def _sample_stop_lines_and_arrows(
    road_map: VectorMap, palette: Palette, rng: np.random.Generator
) -> Iterator[Stroke]:
    """Add stop lines and turn arrows to a random subset of the lanes that enter a junction."""
    stop_line_probability, arrow_probability = rng.random(2)
    for lane in road_map.lanes:
        connectors = [successor for successor in lane.successors if successor.in_junction]
        if lane.in_junction or not connectors:
            continue
        line = ReferenceLine(lane.centerline)
        if line.length_m >= 4 and rng.random() < stop_line_probability:
            half_width_m = np.linalg.norm(lane.left[-1] - lane.right[-1]) / 2
            offsets_m = np.array([half_width_m, -half_width_m])
            points = line.get_points(np.full(2, line.length_m - 0.8), offsets_m)
            yield Stroke(points, _STOP_LINE_WIDTH_M, palette.white_paint)
        if line.length_m > 12 and rng.random() < arrow_probability:
            tail_station_m = line.length_m - rng.uniform(8, min(20, line.length_m))
            for turn_sign in sorted(set(map(_compute_turn_sign, connectors))):
                for segment in _build_arrow(turn_sign):
                    points = line.get_points(tail_station_m + segment[:, 0], segment[:, 1])
                    yield Stroke(points, _ARROW_LINE_WIDTH_M, palette.white_paint)


def _compute_turn_sign(connector: MapLane) -> int:
    """Return 1 for a left turn, -1 for a right turn, and 0 for straight."""
    first_step, last_step = np.diff(connector.centerline, axis=0)[[0, -1]]
    angle = np.angle(complex(*last_step) * complex(*first_step).conjugate())
    return int(np.sign(angle)) if abs(angle) > _MIN_TURN_ANGLE_RAD else 0


def _build_arrow(turn_sign: int) -> list[Floats]:
    """Return an arrow's line segments (2, 2), as stations and lateral offsets from its tail."""
    tail, joint, tip = np.array([[0, 0], [1.8, 0], [2.8 if turn_sign else 3.8, 0.9 * turn_sign]])
    backward = 0.9 * (joint - tip) / np.linalg.norm(joint - tip)
    sideways = 0.45 * np.array([-backward[1], backward[0]])
    head_base = tip + backward
    segments = (tail, joint), (joint, tip), (head_base + sideways, tip), (head_base - sideways, tip)
    return [np.array(segment) for segment in segments]


def _sample_repairs(
    road_map: VectorMap, palette: Palette, rng: np.random.Generator
) -> Iterator[Stroke]:
    """Yield patches and sealed cracks: distractors that run along lanes, like markings."""
    density_per_m = rng.uniform(0, 0.06)
    for lane in road_map.lanes:
        line = ReferenceLine(lane.centerline)
        mean_count = density_per_m * line.length_m * (0.3 if lane.in_junction else 1)
        for _ in range(rng.poisson(mean_count)):
            start_m, is_crack = rng.uniform(0, line.length_m), rng.random() < 0.5
            end_m = min(start_m + rng.uniform(2, 25), line.length_m)
            stations_m = line.get_stations(start_m, end_m)
            offsets_m = rng.uniform(-1, 1) + is_crack * rng.normal(0, 0.25, len(stations_m))
            width_m = rng.uniform(0.04, 0.12) if is_crack else rng.uniform(0.3, 2)
            gain = rng.uniform(0.45, 0.8) if is_crack else rng.uniform(0.78, 1.2)
            points = line.get_points(stations_m, offsets_m)
            yield Stroke(points, width_m, _scale_color(palette.asphalt, gain))


def _fade_strokes(
    strokes: list[Stroke], palette: Palette, rng: np.random.Generator
) -> Iterator[Stroke]:
    """Split `strokes` into segments, and blend each toward the asphalt by a random weight."""
    scene_fade = rng.uniform(0, 0.6)
    for points, width_m, color in strokes:
        segment_count = max(1, round(compute_length(points) / _FADE_SEGMENT_LENGTH_M))
        segments = [points]
        if segment_count > 1:
            resampled = resample(points, 2 * segment_count + 1)
            segments = [resampled[2 * index : 2 * index + 3] for index in range(segment_count)]
        fades = scene_fade * rng.uniform(0.3, 1) * rng.uniform(0.5, 2, segment_count)
        for segment, fade in zip(segments, fades, strict=True):
            if fade < _MAX_VISIBLE_FADE:
                yield Stroke(segment, width_m, _blend_colors(color, palette.asphalt, fade))


def _sample_lots(
    road_map: VectorMap, palette: Palette, rng: np.random.Generator, curb_sign: int
) -> Iterator[Lot]:
    """Yield driveways, parking lots and lawns beside the road. Some have the asphalt's color."""
    density_per_m = rng.uniform(0, 0.07)
    base_colors = palette.asphalt, palette.sidewalk, palette.roadside, _SOIL_COLOR
    for line in build_reference_lines(road_map):
        for _ in range(rng.poisson(density_per_m * line.length_m)):
            start_m, length_m = rng.uniform(0, line.length_m), 2 + rng.exponential(7)
            setback_m, depth_m = 2 + rng.exponential(3), 1 + rng.exponential(9)
            stations_m = start_m + np.array([0, length_m, length_m, 0])
            offsets_m = curb_sign * (setback_m + np.array([0, 0, depth_m, depth_m]))
            color = _scale_color(base_colors[rng.integers(len(base_colors))], rng.uniform(0.7, 1.3))
            yield Lot(line.get_points(stations_m, offsets_m), color)


def _scale_color(color: Color, gain: float) -> Color:
    return tuple(min(255, channel * gain) for channel in color)


def _blend_colors(source: Color, target: Color, weight: float) -> Color:
    """Interpolate linearly from `source` at weight 0 to `target` at weight 1."""
    return tuple(start + weight * (end - start) for start, end in zip(source, target, strict=True))
