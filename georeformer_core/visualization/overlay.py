"""Composes the overlay image of a frame, and writes a sequence of such images as a GIF.

+-------------------------------+-----------+--------------+
| forward cameras               | predicted | ground truth |
+-------------------------------+ top view  | top view     |
| side and rear cameras         |           | (optional)   |
+-------------------------------+-----------+--------------+
| legend                                           caption |
+----------------------------------------------------------+
"""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFont

from georeformer_core.geometry.camera import Camera, Rig
from georeformer_core.lane_graph import DEFAULT_MIN_CONNECTION_CONFIDENCE, LaneGraph
from georeformer_core.utils.files import atomic_file
from georeformer_core.utils.images import Image
from georeformer_core.utils.types import Floats, Pixels
from georeformer_core.visualization.strokes import Stroke, build_path_stroke, build_strokes
from georeformer_core.visualization.views import (
    BACKGROUND_COLOR,
    TEXT_COLOR,
    draw_camera_view,
    draw_top_view,
)

_WARNING_COLOR = (255, 200, 0)
_ERROR_COLOR = (255, 80, 70)
_MAX_FORWARD_YAW_RAD = np.radians(70)
_TILE_GAP_PX = 2
_NOTICE_LINE_LENGTH = 100  # characters
_GIF_PALETTE_SIZE = 96
_GIF_PALETTE_SAMPLE_COUNT = 4
# The legend text by stroke name. Solid and dashed lines have the same color, and share an entry.
_LEGEND_ENTRIES = {
    "unmarked edges": "unmarked edges",
    "crossings": "crossings",
    "solid lines": "painted lines",
    "centerlines": "centerlines",
    "connections": "connections",
    "path": "path",
}


class _Tile(NamedTuple):
    title: str
    pixels: Pixels
    left_px: int
    top_px: int


def draw_overlay(
    images: Mapping[str, Image],
    rig: Rig,
    graph: LaneGraph,
    labels: LaneGraph | None = None,
    caption: str = "",
    height_px: int = 720,
    min_connection_confidence: float = DEFAULT_MIN_CONNECTION_CONFIDENCE,
    path: Floats | None = None,
) -> PIL.Image.Image:
    """Draw a lane graph over each camera image and in a top view.

    Args:
        images: The image of each camera, by name. A camera without one gets a red tile.
        rig: The cameras to show.
        graph: The predictions. All elements are drawn, so filter them by confidence first.
        labels: The ground truth, shown in a second top view.
        caption: The footer text, which is highlighted if `graph` has missing cameras.
        height_px: The height without the footer. The width is 2.5 times this, or 3 with `labels`.
        min_connection_confidence: Only predicted connections above this confidence are drawn.
        path: (n, 3) a planned path in meters, in the ego frame.
    """
    strokes = build_strokes(graph, min_connection_confidence)
    if path is not None:
        strokes.append(build_path_stroke(path))
    top_views = {"predicted": strokes}
    if labels is not None:
        top_views["ground truth"] = build_strokes(labels)

    camera_grid_width_px = 2 * height_px
    tiles = list(_draw_camera_tiles(images, rig, strokes, camera_grid_width_px, height_px))
    for column, (title, view_strokes) in enumerate(top_views.items()):
        left_px = camera_grid_width_px + column * (height_px // 2)
        tiles.append(_Tile(title, draw_top_view(view_strokes, height_px), left_px, 0))

    canvas = _create_canvas(height_px, len(top_views))
    font_size_px = _get_font_size_px(height_px)
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(font_size_px)
    for tile in tiles:
        canvas.paste(PIL.Image.fromarray(tile.pixels), (tile.left_px, tile.top_px))
        position = tile.left_px + 5, tile.top_px + 3
        draw.text(
            position, tile.title, TEXT_COLOR, font, stroke_width=2, stroke_fill=BACKGROUND_COLOR
        )

    footer_y = height_px + font_size_px
    _draw_legend(draw, strokes, font, font_size_px, footer_y)
    caption_color = _WARNING_COLOR if graph.missing_cameras else TEXT_COLOR
    caption_position = canvas.width - font_size_px // 2, footer_y
    draw.text(caption_position, caption, caption_color, font, anchor="rm")
    return canvas


def draw_notice(headline: str, text: str, height_px: int = 720) -> PIL.Image.Image:
    """Draw a red `headline` above `text`, at the size that `draw_overlay` has without labels."""
    canvas = _create_canvas(height_px, top_view_count=1)
    font_size_px = _get_font_size_px(height_px)
    headline_font = ImageFont.load_default(5 * font_size_px)
    text_font = ImageFont.load_default(2 * font_size_px)
    x, y = canvas.width / 2, canvas.height / 3
    draw = ImageDraw.Draw(canvas)
    draw.text((x, y), headline, _ERROR_COLOR, headline_font, anchor="mb")
    wrapped_text = textwrap.fill(text, _NOTICE_LINE_LENGTH)
    draw.text((x, y + 2 * font_size_px), wrapped_text, TEXT_COLOR, text_font, anchor="ma")
    return canvas


def write_animation(frames: Sequence[PIL.Image.Image], path: Path, rate_hz: float) -> None:
    """Write one or more RGB images of equal size atomically, as a looping GIF."""
    # A shared palette without dithering prevents flicker, and lets static regions compress well.
    samples = frames[:: max(1, len(frames) // _GIF_PALETTE_SAMPLE_COUNT)]
    width, height = frames[0].size
    stacked_samples = PIL.Image.new("RGB", (width, height * len(samples)))
    for row, sample in enumerate(samples):
        stacked_samples.paste(sample, (0, row * height))
    palette = stacked_samples.quantize(_GIF_PALETTE_SIZE, PIL.Image.Quantize.FASTOCTREE)
    first_frame, *other_frames = (
        frame.quantize(palette=palette, dither=PIL.Image.Dither.NONE) for frame in frames
    )
    with atomic_file(path) as temporary_path:
        first_frame.save(
            temporary_path,
            "GIF",
            save_all=True,
            append_images=other_frames,
            duration=1000 / rate_hz,
            loop=0,
        )


def _get_font_size_px(height_px: int) -> int:
    return max(11, height_px // 44)


def _create_canvas(height_px: int, top_view_count: int) -> PIL.Image.Image:
    width_px = 2 * height_px + top_view_count * (height_px // 2)
    footer_height_px = 2 * _get_font_size_px(height_px)
    return PIL.Image.new("RGB", (width_px, height_px + footer_height_px), BACKGROUND_COLOR)


def _draw_camera_tiles(
    images: Mapping[str, Image], rig: Rig, strokes: Sequence[Stroke], width_px: int, height_px: int
) -> Iterator[_Tile]:
    """Yield one tile for each camera, in a grid of `width_px` by `height_px`."""
    rows = _arrange_cameras(rig)
    top_px = 0
    for row in rows:
        # A row's height is proportional to its tile width, so all tiles have one aspect ratio.
        height_fraction = (1 / len(row)) / sum(1 / len(other_row) for other_row in rows)
        column_width_px, row_height_px = width_px // len(row), round(height_px * height_fraction)
        tile_size_px = column_width_px - _TILE_GAP_PX, row_height_px - _TILE_GAP_PX
        for column, camera in enumerate(row):
            if camera.name in images:
                title = camera.name
                pixels = draw_camera_view(strokes, images[camera.name], camera, tile_size_px)
            else:
                title = f"{camera.name}: no image"
                pixels = np.full((*tile_size_px[::-1], 3), _ERROR_COLOR, np.uint8) // 3
            yield _Tile(title, pixels, column * column_width_px, top_px)
        top_px += row_height_px


def _arrange_cameras(rig: Rig) -> list[list[Camera]]:
    """Return the non-empty rows of the grid: forward cameras, then the others, left to right."""

    def compute_yaw(camera: Camera) -> float:
        axis_x, axis_y, _ = camera.ego_from_camera.rotation[:, 2]
        return float(np.arctan2(axis_y, axis_x))

    forward = [camera for camera in rig.cameras if abs(compute_yaw(camera)) < _MAX_FORWARD_YAW_RAD]
    others = [camera for camera in rig.cameras if camera not in forward]
    forward.sort(key=compute_yaw, reverse=True)
    others.sort(key=lambda camera: compute_yaw(camera) % (2 * np.pi))
    return [row for row in (forward, others) if row]


def _draw_legend(
    draw: ImageDraw.ImageDraw,
    strokes: Sequence[Stroke],
    font: ImageFont.FreeTypeFont | ImageFont.ImageFont,
    font_size_px: int,
    center_y: int,
) -> None:
    x = float(font_size_px // 2)
    for stroke in strokes:
        if text := _LEGEND_ENTRIES.get(stroke.name):
            draw.line([(x, center_y), (x + font_size_px, center_y)], stroke.rgb, width=3)
            draw.text((x + 1.4 * font_size_px, center_y), text, TEXT_COLOR, font, anchor="lm")
            x += draw.textlength(text, font) + 2.6 * font_size_px
