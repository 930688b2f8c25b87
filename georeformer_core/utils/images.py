"""Encoding and decoding of camera images. Invalid images raise an `InputError`."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
import PIL.Image

from georeformer_core.utils.errors import InputError
from georeformer_core.utils.types import Pixels

Image = bytes | Pixels  # a JPEG or PNG file, or a uint8 RGB array (height, width, 3)
_DECODER_BLOCK_BYTES = 2**26  # Pillow takes the GIL between blocks, so one block holds a whole file
_JPEG_QUALITY = 90


def read_image_size(image: Image | BinaryIO) -> tuple[int, int]:
    """Return the width and the height in pixels, without decoding the image."""
    if isinstance(image, (bytes, io.BufferedReader)):
        with _open_image(image) as file:
            return file.size
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] != (3,):
        found = f"{image.dtype} {image.shape}" if isinstance(image, np.ndarray) else type(image)
        raise InputError(
            f"the image is {found}, expected JPEG or PNG bytes, or a uint8 RGB array "
            "(height, width, 3)."
        )
    return image.shape[1], image.shape[0]


def check_image_size(image: Image, calibrated_size_px: tuple[int, int]) -> None:
    """Raise an `InputError` unless `image` has the width and the height of its calibration."""
    width, height = read_image_size(image)
    if (width, height) != calibrated_size_px:
        raise InputError(
            f"the image is {width} x {height}, but its calibration is for {calibrated_size_px[0]} "
            f"x {calibrated_size_px[1]}. Provide the calibration for the actual image resolution."
        )


def read_image_format(image: bytes) -> str:
    """Return `jpeg` or `png`."""
    with _open_image(image) as file:
        return "png" if file.format == "PNG" else "jpeg"


def is_grayscale(image: bytes) -> bool:
    """Return whether the file has a single channel."""
    with _open_image(image) as file:
        return len(file.getbands()) == 1


def decode_image(image: Image, reduction: int = 1) -> tuple[Pixels, int]:
    """Return the uint8 RGB pixels, and the factor by which they were downscaled.

    Args:
        image: An array is returned unchanged.
        reduction: A JPEG is downscaled by 2, 4 or 8, up to this factor, in the DCT domain,
            which saves most of the decoding time. Its size is then rounded up.
    """
    if not isinstance(image, bytes):
        return image, 1
    with _open_image(image) as file:
        width, height = file.size
        file.draft("RGB", (max(1, width // reduction), max(1, height // reduction)))
        if file.mode.startswith("I"):  # Pillow's conversion would saturate 16-bit grayscale
            return np.dstack([(np.asarray(file) >> 8).astype(np.uint8)] * 3), 1
        rgb = file if file.mode == "RGB" else file.convert("RGB")
        return np.asarray(rgb), round(width / file.width)


def encode_image(pixels: Pixels, file_format: str = "JPEG") -> bytes:
    """Return uint8 RGB `pixels` as a `JPEG` or `PNG` file."""
    buffer = io.BytesIO()
    PIL.Image.fromarray(pixels).save(buffer, file_format, quality=_JPEG_QUALITY)
    return buffer.getvalue()


@contextmanager
def _open_image(image: bytes | BinaryIO) -> Iterator[PIL.Image.Image]:
    source = io.BytesIO(image) if isinstance(image, bytes) else image
    try:
        with PIL.Image.open(source, formats=("JPEG", "PNG")) as file:
            file.decodermaxblock = _DECODER_BLOCK_BYTES
            yield file
    except PIL.UnidentifiedImageError as error:
        raise InputError("is not a JPEG or PNG image. Check the image's source.") from error
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        raise InputError(
            f"the image is damaged ({error}). Replace it with a complete copy."
        ) from error
