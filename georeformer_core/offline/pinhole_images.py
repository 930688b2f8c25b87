"""Converts camera images to the pinhole JPEGs that data sets hold."""

from dataclasses import replace
from functools import lru_cache

import cv2

from georeformer_core.geometry.camera import MAX_CAMERAS, Camera, compute_undistortion_maps
from georeformer_core.utils.images import (
    Image,
    check_image_size,
    decode_image,
    encode_image,
    read_image_format,
)
from georeformer_core.utils.types import Pixels

_MAX_JPEG_REDUCTION = 8  # decoding at 1/8 scale is the fastest way to validate a JPEG


def to_pinhole_camera(camera: Camera) -> Camera:
    """Return the camera as a data set stores it. It keeps K, as the node's undistortion does."""
    return replace(camera, lens=None, is_crop=False)


def to_pinhole_jpeg(image: Image, camera: Camera) -> bytes:
    """Return `image` undistorted and encoded. A pinhole camera's JPEG is returned unchanged.

    Raises:
        InputError: If the image is corrupt, or its size differs from the calibration's.
    """
    check_image_size(image, camera.size_px)
    if camera.lens is not None:
        pixels, _ = decode_image(image)
        return encode_image(cv2.remap(pixels, *_get_undistortion_maps(camera), cv2.INTER_LINEAR))
    if isinstance(image, bytes) and read_image_format(image) == "jpeg":
        # A truncated file must fail here, not during training.
        decode_image(image, _MAX_JPEG_REDUCTION)
        return image
    return encode_image(decode_image(image)[0])


@lru_cache(maxsize=MAX_CAMERAS)
def _get_undistortion_maps(camera: Camera) -> tuple[Pixels, Pixels]:
    return compute_undistortion_maps(camera, to_pinhole_camera(camera))
