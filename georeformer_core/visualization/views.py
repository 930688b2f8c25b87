"""Rasterizes strokes into a top view (bird's-eye view) or over a camera image."""

from collections.abc import Sequence

import cv2
import numpy as np
import PIL.Image

from georeformer_core.geometry.camera import Camera, compute_undistortion_maps
from georeformer_core.utils.images import Image, decode_image
from georeformer_core.utils.types import Floats, Ints, Pixels
from georeformer_core.visualization.strokes import Color, Stroke, build_centerline_strokes

BACKGROUND_COLOR = (24, 27, 33)
TEXT_COLOR = (235, 235, 235)

_GRID_COLOR = (38, 42, 50)
_VEHICLE_COLOR = (240, 240, 240)
_VEHICLE_OUTLINE_M = np.array([[-1.0, 0.9], [3.0, 0.9], [3.8, 0.0], [3.0, -0.9], [-1.0, -0.9]])
_TOP_VIEW_LENGTH_M = 104.0
_TOP_VIEW_LINE_WIDTH_SCALE = 1.2
_CAMERA_VIEW_NOMINAL_HEIGHT_M = 28  # converts line widths to pixels, independently of depth
_NEAR_PLANE_M = 0.5
_PRIORS_HEIGHT_PX = 1200
_SUBPIXEL_BITS = 4  # the `shift` argument of OpenCV's drawing functions


def draw_top_view(strokes: Sequence[Stroke], height_px: int) -> Pixels:
    """Draw strokes from above on a 10 m grid, with the vehicle at the center and forward up.

    Returns:
        A (height_px, height_px // 2, 3) RGB image that covers 104 m by 52 m.
    """
    canvas = np.full((height_px, height_px // 2, 3), BACKGROUND_COLOR, np.uint8)
    pixels_per_m = height_px / _TOP_VIEW_LENGTH_M
    origin_px = np.array([height_px / 4, height_px / 2])

    def project_points(points_m: Floats) -> Floats:
        return origin_px - points_m[..., 1::-1] * pixels_per_m

    lateral_lines_m = np.array([[[x, -60.0], [x, 60.0]] for x in range(-50, 51, 10)])
    grid_lines_m = np.concatenate([lateral_lines_m, lateral_lines_m[..., ::-1]])
    draw_line_pieces(canvas, project_points(grid_lines_m), _GRID_COLOR, width_px=1)
    for stroke in strokes:
        width_px = stroke.width_m * pixels_per_m * _TOP_VIEW_LINE_WIDTH_SCALE
        draw_line_pieces(canvas, project_points(stroke.pieces), stroke.rgb, width_px)
    vehicle_outline = _to_fixed_point(project_points(_VEHICLE_OUTLINE_M))
    cv2.fillPoly(canvas, [vehicle_outline], _VEHICLE_COLOR, cv2.LINE_AA, _SUBPIXEL_BITS)
    canvas[:, :2] = 0  # a border toward the adjacent panel
    return canvas


def draw_camera_view(
    strokes: Sequence[Stroke], image: Image, camera: Camera, size_px: tuple[int, int]
) -> Pixels:
    """Draw strokes over a camera image, after resizing, undistorting and center-cropping it.

    Args:
        strokes: The lines to project, in the ego frame.
        image: The encoded or decoded image, which is not modified.
        camera: The calibration of `image`.
        size_px: The output's (width, height).

    Returns:
        A (height, width, 3) RGB image.
    """
    width, height = size_px
    scale = max(width / camera.width_px, height / camera.height_px)
    camera = camera.resize(round(camera.width_px * scale), round(camera.height_px * scale))
    pixels, _ = decode_image(image, max(1, int(1 / scale)))
    pixels = cv2.resize(pixels, camera.size_px, interpolation=cv2.INTER_AREA)
    if camera.lens:
        pixels = cv2.remap(pixels, *compute_undistortion_maps(camera, camera), cv2.INTER_LINEAR)
    left, top = (camera.width_px - width) // 2, (camera.height_px - height) // 2
    canvas = pixels[top : top + height, left : left + width].copy()

    image_from_ego = camera.crop(left, top, width, height).image_from_ego
    for stroke in strokes:
        projected = stroke.pieces @ image_from_ego[:, :3].T + image_from_ego[:, 3]
        clipped = _clip_to_near_plane(projected)
        width_px = stroke.width_m * height / _CAMERA_VIEW_NOMINAL_HEIGHT_M
        draw_line_pieces(canvas, clipped[..., :2] / clipped[..., 2:], stroke.rgb, width_px)
    return canvas


def draw_priors(priors_m: Floats) -> PIL.Image.Image:
    """Draw the geometric priors, (queries, points, 2) in meters, as directed lines from above."""
    centerlines = np.pad(priors_m, ((0, 0), (0, 0), (0, 1)))  # z = 0
    strokes = build_centerline_strokes(centerlines)
    return PIL.Image.fromarray(draw_top_view(strokes, _PRIORS_HEIGHT_PX))


def draw_line_pieces(canvas: Pixels, pieces_px: Floats, rgb: Color, width_px: float) -> None:
    """Draw antialiased lines on `canvas` in place, from (pieces, 2, 2) endpoints as (u, v)."""
    thickness = max(1, round(width_px))
    pieces = list(_to_fixed_point(pieces_px))
    cv2.polylines(canvas, pieces, False, rgb, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)


def _clip_to_near_plane(pieces: Floats) -> Floats:
    """Clip (pieces, 2, 3) homogeneous image points, whose last coordinate is depth in meters."""
    pieces = pieces[(pieces[..., 2] > _NEAR_PLANE_M).any(axis=1)]
    to_other_endpoint = pieces[:, ::-1] - pieces
    depth_deficits_m = (_NEAR_PLANE_M - pieces[..., 2:]).clip(min=0)
    depth_spans_m = np.abs(to_other_endpoint[..., 2:]).clip(min=1e-9)
    return pieces + to_other_endpoint * depth_deficits_m / depth_spans_m


def _to_fixed_point(coordinates_px: Floats) -> Ints:
    clipped = coordinates_px.clip(-1e6, 1e6)  # prevents int32 overflow
    return (clipped * 2**_SUBPIXEL_BITS).round().astype(np.int32)
