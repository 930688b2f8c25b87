"""The top-down ground texture: asphalt, sidewalks, curbs and road markings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from georeformer_core.geometry.polyline import (
    compute_left_normals,
    compute_length,
    split_into_dashes,
)
from georeformer_core.hdmap.vector_map import ShapeIndex, VectorMap
from georeformer_core.lane_graph import LineType
from georeformer_core.utils.types import Floats, Pixels

Color = tuple[float, ...]  # RGB, from 0 to 255

_ROADSIDE_COLORS = [(86, 120, 66), (110, 128, 74), (140, 124, 96), (150, 148, 140), (70, 92, 60)]
_GUTTER_WIDTH_M = 0.4
_SUBPIXEL_BITS = 4  # OpenCV's drawing functions take fixed-point coordinates
_ANTIALIASING_GROWTH_PX = 1.3  # the width that OpenCV's antialiasing adds to a filled polygon
_DIAGONAL_RATIO = 1.42  # the square root of 2, rounded up


@dataclass(frozen=True)
class Palette:
    """The palette of a scene, with the dimensions of its sidewalks and markings."""

    sky: Color
    roadside: Color
    sidewalk: Color
    asphalt: Color
    white_paint: Color
    yellow_paint: Color
    sidewalk_width_m: float
    line_width_m: float
    dash_length_m: float
    gap_length_m: float

    @classmethod
    def sample(cls, rng: np.random.Generator) -> Self:
        """Return a palette with random brightness, tints and dimensions."""

        def jitter_color(color: Color | float, min_gain: float, max_gain: float) -> Color:
            rgb = np.array(color) * rng.uniform(min_gain, max_gain) + rng.uniform(-5, 5, 3)
            return tuple(rgb.clip(0, 255).tolist())

        return cls(
            sky=jitter_color((150, 190, 232), 0.85, 1.08),
            roadside=jitter_color(_ROADSIDE_COLORS[rng.integers(len(_ROADSIDE_COLORS))], 0.8, 1.2),
            sidewalk=jitter_color((168, 165, 158), 0.88, 1.12),
            asphalt=jitter_color(80, 0.6, 1.45),
            white_paint=jitter_color(230, 0.87, 1.08),
            yellow_paint=jitter_color((228, 188, 62), 0.85, 1.08),
            sidewalk_width_m=rng.uniform(1.2, 3),
            line_width_m=rng.uniform(0.14, 0.22),
            dash_length_m=rng.uniform(2.2, 3.2),
            gap_length_m=rng.uniform(3, 6),
        )


class Stroke(NamedTuple):
    """A polyline that is drawn on the asphalt."""

    points: Floats  # (n, 2) in the world frame
    width_m: float
    color: Color


class BorderBand(NamedTuple):
    """A band around the paved area, such as a sidewalk or a curb."""

    color: Color
    width_m: float  # from the edge of the paved area


class Lot(NamedTuple):
    """A colored area on the roadside, such as a driveway or a parking lot."""

    polygon: Floats  # (n, 2) in the world frame
    color: Color


class Tile(NamedTuple):
    """A rasterized square of the ground texture, aligned with the world axes."""

    image: Pixels  # (size, size, 3) uint8 RGB
    tile_from_world: Floats  # (3, 3) from homogeneous world x and y to pixels


def build_line_strokes(road_map: VectorMap, palette: Palette) -> list[Stroke]:
    """Return one stroke for each solid line and each dash of the map's markings."""
    strokes = []
    for marking in road_map.markings:
        color = palette.yellow_paint if marking.yellow else palette.white_paint
        if marking.type == LineType.DASHED:
            dashes = split_into_dashes(marking.line, palette.dash_length_m, palette.gap_length_m)
            strokes += [Stroke(dash, palette.line_width_m, color) for dash in dashes]
        elif marking.type != LineType.NONE:
            strokes.append(Stroke(marking.line, palette.line_width_m, color))
    return strokes


def build_zebra_strokes(corners: Floats, color: Color, bar_width_m: float = 0.55) -> list[Stroke]:
    """Return the bars of a zebra crossing, whose `corners` (4, 2) start with a long edge."""
    near_start, near_end, far_end, far_start = corners
    bar_count = max(2, round(compute_length(corners[:2]) / (2 * bar_width_m)))
    fractions = (np.arange(bar_count)[:, None] + 0.5) / bar_count
    near_points = near_start + fractions * (near_end - near_start)
    far_points = far_start + fractions * (far_end - far_start)
    return [Stroke(bar, bar_width_m, color) for bar in np.stack([near_points, far_points], axis=1)]


class GroundTexture:
    """The ground texture of a map. It is stored as vector shapes, and rasterized in tiles.

    Args:
        road_map: A flat map.
        palette: The colors and dimensions.
        strokes: What to draw on the asphalt, in order. The default is the map's lines and zebra
            crossings, without wear.
        curb_bands: The bands between the sidewalk and the road, widest first. The default is a
            gutter in the asphalt's color.
        lots: The colored areas on the roadside.
    """

    def __init__(
        self,
        road_map: VectorMap,
        palette: Palette,
        strokes: Sequence[Stroke] | None = None,
        curb_bands: Sequence[BorderBand] = (),
        lots: Sequence[Lot] = (),
    ) -> None:
        if strokes is None:
            strokes = build_line_strokes(road_map, palette)
            for corners in road_map.crossings:
                strokes += build_zebra_strokes(corners, palette.white_paint)
        self.palette = palette
        self.paved_index = ShapeIndex([*road_map.lane_index.shapes, *road_map.surfaces])
        self._lots, self._lot_index = lots, ShapeIndex([lot.polygon for lot in lots])
        self._border_bands = [
            BorderBand(palette.sidewalk, _GUTTER_WIDTH_M + palette.sidewalk_width_m),
            *(curb_bands or [BorderBand(palette.asphalt, _GUTTER_WIDTH_M)]),
        ]
        self._strokes = strokes
        self._stroke_index = ShapeIndex([stroke.points for stroke in strokes])
        self._stroke_normals = [compute_left_normals(stroke.points) for stroke in strokes]

    def draw_tile(self, center: Floats, half_size_m: float, pixel_size_m: float) -> Tile:
        """Rasterize the square that extends `half_size_m` from the world point `center` (2,)."""
        size_px = round(2 * half_size_m / pixel_size_m)
        origin, radius_m = center - half_size_m, half_size_m * _DIAGONAL_RATIO
        image = np.empty((size_px, size_px, 3), np.uint8)
        cv2.rectangle(image, (0, 0), (size_px, size_px), self.palette.roadside, cv2.FILLED)

        def to_contours(polygon: Floats) -> list[Pixels]:
            fixed_point = (polygon - origin) * (2**_SUBPIXEL_BITS / pixel_size_m)
            return [fixed_point.round().astype(np.int32)]

        for index in self._lot_index.find_near(center, radius_m):
            polygon, color = self._lots[index]
            cv2.fillPoly(image, to_contours(polygon), color, shift=_SUBPIXEL_BITS)

        # A band is a thick outline. The asphalt then covers its inner half.
        paved_contours = [
            to_contours(self.paved_index.shapes[index])
            for index in self.paved_index.find_near(center, radius_m)
        ]
        for color, width_m in self._border_bands:
            thickness_px = max(1, round(2 * width_m / pixel_size_m))
            for contours in paved_contours:
                cv2.polylines(image, contours, True, color, thickness_px, shift=_SUBPIXEL_BITS)
        for contours in paved_contours:
            cv2.fillPoly(image, contours, self.palette.asphalt, shift=_SUBPIXEL_BITS)

        for index in self._stroke_index.find_near(center, radius_m):
            points, width_m, color = self._strokes[index]
            fill_width_m = max(0, width_m - _ANTIALIASING_GROWTH_PX * pixel_size_m)
            offsets = self._stroke_normals[index] * fill_width_m / 2
            outline = np.concatenate([points + offsets, (points - offsets)[::-1]])
            cv2.fillPoly(image, to_contours(outline), color, cv2.LINE_AA, _SUBPIXEL_BITS)

        unscaled = np.array([[1, 0, -origin[0]], [0, 1, -origin[1]], [0, 0, pixel_size_m]])
        return Tile(image, unscaled / pixel_size_m)
