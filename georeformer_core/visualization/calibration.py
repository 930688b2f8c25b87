"""Visualizes a calibration by inverse perspective mapping (IPM) of all cameras onto the road.

With a correct calibration, lane markings are continuous across the seams between cameras, and the
labels lie on the markings.
"""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFont

from georeformer_core.geometry.camera import Camera, Rig
from georeformer_core.utils.images import Image, decode_image
from georeformer_core.utils.types import Floats, Ints, Pixels
from georeformer_core.visualization.strokes import Stroke
from georeformer_core.visualization.views import BACKGROUND_COLOR, TEXT_COLOR, draw_line_pieces

_HALF_EXTENT_M = 24.0  # from the ego origin to each edge of the IPM image
_IPM_SIZE_PX = 800
_PANEL_GAP_PX = 4
_FONT_SIZE_PX = 15
_CAMERA_NAME_DISTANCE_M = 13.0  # along the optical axis


def draw_calibration(
    images: Mapping[str, Image], rig: Rig, labels: Sequence[Stroke], caption: str
) -> PIL.Image.Image:
    """Draw the IPM image twice: plain on the left, and annotated on the right. Forward is up.

    Args:
        images: The pinhole image of each camera in `rig`, by name.
        rig: The calibration to visualize.
        labels: The ground truth, drawn on the right with the seams and the camera names.
        caption: The start of the footer text.
    """
    ipm_image, camera_indices = compute_ipm_image(images, rig)
    annotated_image = ipm_image.copy()
    differs_from_above = np.diff(camera_indices, axis=0, prepend=camera_indices[:1]) != 0
    differs_from_left = np.diff(camera_indices, axis=1, prepend=camera_indices[:, :1]) != 0
    annotated_image[differs_from_above | differs_from_left] = 0
    for stroke in labels:
        draw_line_pieces(annotated_image, project_to_ipm(stroke.pieces), stroke.rgb, width_px=1)

    right_panel_x = _IPM_SIZE_PX + _PANEL_GAP_PX
    size_px = right_panel_x + _IPM_SIZE_PX, _IPM_SIZE_PX + 2 * _FONT_SIZE_PX
    canvas = PIL.Image.new("RGB", size_px, BACKGROUND_COLOR)
    canvas.paste(PIL.Image.fromarray(ipm_image), (0, 0))
    canvas.paste(PIL.Image.fromarray(annotated_image), (right_panel_x, 0))

    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(_FONT_SIZE_PX)
    for camera in rig.cameras:
        pose = camera.ego_from_camera
        optical_axis = pose.rotation[:, 2]
        u, v = project_to_ipm(pose.translation + _CAMERA_NAME_DISTANCE_M * optical_axis)
        draw.text(
            (right_panel_x + u, v),
            camera.name,
            TEXT_COLOR,
            font,
            anchor="mm",
            stroke_width=2,
            stroke_fill=BACKGROUND_COLOR,
        )
    footer = (
        f"{caption}: top view within {_HALF_EXTENT_M:.0f} m of the vehicle, "
        f"road plane at z = {rig.ground_z:g} m"
    )
    draw.text((6, _IPM_SIZE_PX + _FONT_SIZE_PX), footer, TEXT_COLOR, font, anchor="lm")
    return canvas


def project_to_ipm(points_m: Floats) -> Floats:
    """Convert ego-frame points (..., 2 or 3) to pixel coordinates (..., 2) in the IPM image."""
    pixels_per_m = _IPM_SIZE_PX / (2 * _HALF_EXTENT_M)
    return (_HALF_EXTENT_M - points_m[..., 1::-1]) * pixels_per_m - 0.5


def compute_ipm_image(images: Mapping[str, Image], rig: Rig) -> tuple[Pixels, Ints]:
    """Project all cameras onto the road plane.

    Where cameras overlap, a pixel comes from the one that sees it nearest to its center column.

    Returns:
        The (size, size, 3) RGB image, and (size, size) the index in `rig.cameras` of each pixel's
        camera, or -1 where no camera sees the road.
    """
    shape = _IPM_SIZE_PX, _IPM_SIZE_PX
    meters_per_pixel = 2 * _HALF_EXTENT_M / _IPM_SIZE_PX
    coordinates_m = _HALF_EXTENT_M - (np.arange(_IPM_SIZE_PX) + 0.5) * meters_per_pixel
    x_m, y_m = np.meshgrid(coordinates_m, coordinates_m, indexing="ij")
    road_points = np.stack([x_m, y_m, np.ones(shape)], axis=-1)

    ipm_image = np.full((*shape, 3), BACKGROUND_COLOR, np.uint8)
    camera_indices = np.full(shape, -1)
    min_center_offsets = np.full(shape, np.inf)
    for index, camera in enumerate(rig.cameras):
        uv, center_offsets = _project_road_points(camera, road_points, rig.ground_z)
        pixels, _ = decode_image(images[camera.name])
        warped = cv2.remap(pixels, uv[..., 0], uv[..., 1], cv2.INTER_LINEAR)
        is_best = center_offsets < min_center_offsets
        ipm_image[is_best] = warped[is_best]
        camera_indices[is_best] = index
        min_center_offsets[is_best] = center_offsets[is_best]
    return ipm_image, camera_indices


def _project_road_points(
    camera: Camera, road_points: Floats, ground_z: float
) -> tuple[Floats, Floats]:
    """Project homogeneous road-plane points (..., 3) into a camera.

    Returns:
        Pixel coordinates (..., 2), and (...) their offset from the center column as a fraction of
        the image width. A point that is not visible has coordinates 0 and an infinite offset.
    """
    projected = road_points @ camera.image_from_road(ground_z).T
    uv = projected[..., :2] / projected[..., 2:].clip(min=1e-6)
    is_in_image = ((uv >= 0) & (uv <= np.subtract(camera.size_px, 1))).all(axis=-1)
    is_visible = (projected[..., 2] > 0) & is_in_image
    center_offsets = np.where(is_visible, np.abs(uv[..., 0] / camera.width_px - 0.5), np.inf)
    return np.where(is_visible[..., None], uv, 0).astype(np.float32), center_offsets
