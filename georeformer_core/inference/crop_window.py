"""The region of a camera's image that the network receives, and its resampling."""

from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from georeformer_core.geometry.camera import MAX_CAMERAS, Camera, compute_undistortion_maps
from georeformer_core.model.config import ImageConfig
from georeformer_core.utils.images import Image, check_image_size, decode_image
from georeformer_core.utils.types import Pixels

_PORTRAIT_TOP_FRACTION = 356 / 2048  # LaneSegNet's crop of Argoverse 2's front camera
_ROAD_RANGE_M = 80.0
# Reduced-size JPEG decoding may undershoot the target size by this factor, because the
# alternative is to decode at twice the size.
_MAX_UPSCALE = 1.15
_JPEG_BLOCK_PX = 8  # a crop aligned to JPEG blocks is exact at every reduced decoding size


class CropWindow:
    """Crops, resizes and undistorts the images of one camera.

    Args:
        camera: The calibration of the source images.
        ground_z: The road's height in the rig's frame, in meters.
        config: The crop mode and the network's input size.

    Attributes:
        camera: The pinhole calibration of the output images.
        top: The crop's first row, in pixels of the undistorted source image.
        bottom: The crop's end row (exclusive).
        right: The crop's end column (exclusive). The first column is 0.
        source_top: The first row that is read from the source image. Lens distortion can place it
            above `top`.
        resized_size_px: The width and height after resizing and before undistortion.
        undistortion_maps: The x and y maps for `cv2.remap`, or None for a pinhole camera.
    """

    def __init__(self, camera: Camera, ground_z: float, config: ImageConfig) -> None:
        self._source_camera = camera
        self._is_road_crop = config.crop == "road"
        width, source_height = camera.size_px
        if self._is_road_crop:
            width, bottom = (side - side % _JPEG_BLOCK_PX or side for side in camera.size_px)
            top = camera.find_first_road_row(ground_z + config.rise_m, _ROAD_RANGE_M)
            top = min(top, bottom - 1) // _JPEG_BLOCK_PX * _JPEG_BLOCK_PX
            height, output_size = bottom - top, (config.width_px, config.height_px)
        else:
            height = min(width, source_height)
            top = min(round(source_height * _PORTRAIT_TOP_FRACTION), source_height - height)
            scale = min(config.width_px / width, config.height_px / height)
            if width < source_height:  # use the scale of the same sensor in landscape orientation
                scale = min(scale, config.width_px / source_height)
            output_size = max(1, round(width * scale)), max(1, round(height * scale))
        self.top, self.bottom, self.right = top, top + height, width
        self.camera = replace(camera.crop(0, top, width, height).resize(*output_size), lens=None)

        # LaneSegNet's weights expect the unrounded mean of full-resolution pixels, so only the road
        # crop uses reduced-size JPEG decoding.
        max_reduction = int(_MAX_UPSCALE * min(width / output_size[0], height / output_size[1]))
        self._max_reduction = max(1, max_reduction) if self._is_road_crop else 1

        self.source_top, self.resized_size_px, self.undistortion_maps = top, output_size, None
        if camera.lens:
            if self._is_road_crop:
                _, source_rows = compute_undistortion_maps(camera, self.camera)
                min_row = int(source_rows.min().clip(0, top))
                self.source_top = min_row // _JPEG_BLOCK_PX * _JPEG_BLOCK_PX
            read_height = self.bottom - self.source_top
            self.resized_size_px = output_size[0], round(output_size[1] * read_height / height)
            cropped_camera = camera.crop(0, self.source_top, width, read_height)
            self.undistortion_maps = compute_undistortion_maps(
                cropped_camera.resize(*self.resized_size_px), self.camera
            )

    def check_image_size(self, image: Image) -> None:
        """Raise `InputError` unless `image` has the size that its calibration states."""
        check_image_size(image, self._source_camera.size_px)

    def crop_image(self, image: Image) -> Pixels:
        """Decode, crop, resize and undistort `image`.

        Returns:
            (height, width, 3) float32 RGB from 0 to 255, with the calibration `self.camera`.

        Raises:
            InputError: `image` cannot be decoded.
        """
        pixels, reduction = decode_image(image, self._max_reduction)
        rows = slice(self.source_top // reduction, self.bottom // reduction)
        pixels = pixels[rows, : self.right // reduction]
        if not self._is_road_crop:  # 8.8 fixed point resizes twice as fast as float32
            pixels = np.left_shift(pixels, 8, dtype=np.uint16)
        width, height = self.resized_size_px
        if pixels.shape[1] < width or pixels.shape[0] < height:
            # If one axis is upsampled, INTER_AREA stops averaging along the other, so the two axes
            # are resized separately.
            pixels = cv2.resize(pixels, (width, len(pixels)), interpolation=cv2.INTER_AREA)
        pixels = cv2.resize(pixels, self.resized_size_px, interpolation=cv2.INTER_AREA)
        if self.undistortion_maps:
            pixels = cv2.remap(pixels, *self.undistortion_maps, cv2.INTER_LINEAR)
        return np.multiply(pixels, 1 if self._is_road_crop else 1 / 256, dtype=np.float32)


@lru_cache(maxsize=4 * MAX_CAMERAS)
def get_crop_window(camera: Camera, ground_z: float, config: ImageConfig) -> CropWindow:
    """Return a cached `CropWindow`, which all frames with this calibration share."""
    return CropWindow(camera, ground_z, config)
