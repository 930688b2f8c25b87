"""GPU preprocessing, including JPEG decoding. It matches `Preprocessor` up to rounding."""

import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from georeformer_core.geometry.pose import Pose
from georeformer_core.inference.crop_window import CropWindow
from georeformer_core.inference.preprocessing import Preprocessor, camera_error_context
from georeformer_core.model.inputs import NetworkInput
from georeformer_core.utils.images import Image, decode_image, encode_image

_JPEG_START_MARKER, _JPEG_END_MARKER = b"\xff\xd8", b"\xff\xd9"


class DevicePreprocessor:
    """Performs the per-frame work of `preprocessor` with torch operators on `device`."""

    def __init__(self, preprocessor: Preprocessor, device: torch.device) -> None:
        self._preprocessor, self._device = preprocessor, device
        # float16 resolves pixel values from 0 to 255 in steps of at most 1/8.
        self._dtype = torch.float16 if device.type == "cuda" else torch.float32
        self._windows = [
            _DeviceCropWindow(window, device, self._dtype) for window in preprocessor.windows
        ]
        self._constant_inputs = preprocessor.assemble_input(torch.empty(0), None).to(device)
        config = preprocessor.config.images
        self._mean, self._std = torch.tensor([config.mean, config.std], device=device)

    def __call__(self, images: Mapping[str, Image], pose: Pose | None = None) -> NetworkInput:
        """Equivalent to `Preprocessor.__call__`, with the result on the device."""
        preprocessor, config = self._preprocessor, self._preprocessor.config.images
        decoded_images = self._decode_images(preprocessor.validate_images(images))
        shape = 1, len(decoded_images), config.height_px, config.width_px, 3
        batch = torch.zeros(shape, device=self._device)
        for padded, window, pixels in zip(batch[0], self._windows, decoded_images, strict=True):
            crop = window.crop_image(pixels.to(self._dtype)).permute(1, 2, 0)
            crop = crop.flip(1) if preprocessor.flips_images else crop
            torch.div(crop - self._mean, self._std, out=padded[: crop.shape[0], : crop.shape[1]])
        can_bus = preprocessor.assemble_input(batch, pose).can_bus
        return self._constant_inputs._replace(
            images=batch, can_bus=can_bus.to(self._device, non_blocking=True)
        )

    def _decode_images(self, images: Sequence[Image]) -> list[Tensor]:
        """Return uint8 (3, height, width) tensors on the device.

        Only complete JPEGs are decoded on the device. Everything else goes to the CPU decoder,
        which reports corrupt images.
        """
        jpegs = {
            index: image
            for index, image in enumerate(images)
            if isinstance(image, bytes)
            and image.startswith(_JPEG_START_MARKER)
            and image.rstrip(b"\0").endswith(_JPEG_END_MARKER)  # MJPEG cameras pad their frames
        }
        decoded = dict(zip(jpegs, _decode_jpegs([*jpegs.values()], self._device), strict=False))
        for index, name in enumerate(self._preprocessor.rig.names):
            if index not in decoded:
                with camera_error_context(name):
                    pixels = np.array(decode_image(images[index])[0], order="C")
                decoded[index] = torch.from_numpy(pixels).to(self._device).permute(2, 0, 1)
        return [decoded[index] for index in range(len(images))]


@lru_cache(maxsize=4)
def get_device_preprocessor(preprocessor: Preprocessor, device: torch.device) -> DevicePreprocessor:
    """Return a cached `DevicePreprocessor`, which all frames with this calibration share."""
    return DevicePreprocessor(preprocessor, device)


def warm_up_jpeg_decoder(device: torch.device) -> None:
    """Initialize the device's JPEG decoder, which would delay the first frame by seconds."""
    _decode_jpegs([encode_image(np.zeros((16, 16, 3), np.uint8))], device)


def _decode_jpegs(jpegs: Sequence[bytes], device: torch.device) -> list[Tensor]:
    """Decode all `jpegs` on `device`. If that fails, warn and return an empty list."""
    if not jpegs:
        return []
    try:
        from torchvision.io import ImageReadMode, decode_jpeg  # deprecated since torchvision 0.29

        if device.type == "cuda":
            # nvJPEG writes from its own stream into memory that pending kernels may still use.
            torch.cuda.current_stream(device).synchronize()
        buffers = [torch.frombuffer(bytearray(jpeg), dtype=torch.uint8) for jpeg in jpegs]
        return decode_jpeg(buffers, ImageReadMode.RGB, device)
    except (RuntimeError, ImportError) as error:
        warnings.warn(f"JPEGs are decoded on the CPU, which is slower: {error}", stacklevel=1)
        return []


class _DeviceCropWindow:
    """A `CropWindow` that resizes with two matrix products and undistorts with `grid_sample`."""

    def __init__(self, window: CropWindow, device: torch.device, dtype: torch.dtype) -> None:
        self._window = window
        width, height = window.resized_size_px
        source_height = window.bottom - window.source_top
        self._vertical_resize = _compute_resize_matrix(source_height, height).to(device, dtype)
        self._horizontal_resize = _compute_resize_matrix(window.right, width).T.to(device, dtype)
        self._undistortion_grid = None
        if window.undistortion_maps:
            positions_px = torch.from_numpy(np.stack(window.undistortion_maps, axis=-1))
            grid = (2 * positions_px + 1) / torch.tensor([width, height]) - 1
            self._undistortion_grid = grid.to(device)

    def crop_image(self, pixels: Tensor) -> Tensor:
        """Crop, resize and undistort a (3, height, width) image. The result is float32."""
        window = self._window
        crop = pixels[:, window.source_top : window.bottom, : window.right]
        resized = (self._vertical_resize @ crop @ self._horizontal_resize).float()
        if self._undistortion_grid is None:
            return resized
        return F.grid_sample(resized[None], self._undistortion_grid[None], align_corners=False)[0]


def _compute_resize_matrix(input_size: int, output_size: int) -> Tensor:
    """Return OpenCV's INTER_AREA resize along one axis as an (output_size, input_size) matrix."""
    identity = np.eye(input_size, dtype=np.float32)
    matrix = cv2.resize(identity, (input_size, output_size), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(matrix)
