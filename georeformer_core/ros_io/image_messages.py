"""Converts `sensor_msgs` `Image` and `CompressedImage` messages to images, like cv_bridge."""

import cv2
import numpy as np

from georeformer_core.ros_io.messages import Message
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.images import Image, decode_image, is_grayscale
from georeformer_core.utils.types import Pixels

# The bytes per pixel and OpenCV's conversion to RGB, for each ROS encoding. ROS names a Bayer
# pattern after its first 2 x 2 block, and OpenCV after the second and third pixel of row two.
_ENCODINGS = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
    "bayer_rggb8": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr8": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg8": (1, cv2.COLOR_BayerGB2RGB),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
}


def read_image(message: Message) -> Image:
    """Extract the image from an `Image` or a `CompressedImage` message.

    Returns:
        A (height, width, 3) uint8 RGB array for a raw image or a compressed Bayer mosaic. Any
        other compressed image is returned as its JPEG or PNG bytes, without decoding.

    Raises:
        InputError: The encoding is unsupported, or the data does not match the declared size.
    """
    is_compressed = hasattr(message, "format")
    return _read_compressed_image(message) if is_compressed else _read_raw_image(message)


def _read_raw_image(message: Message) -> Pixels:
    if message.encoding not in _ENCODINGS:
        raise InputError(
            f"the encoding {message.encoding!r} is not supported. "
            f"Configure the camera driver to publish one of {', '.join(_ENCODINGS)}."
        )
    bytes_per_pixel, conversion = _ENCODINGS[message.encoding]
    height, width, step = message.height, message.width, message.step
    row_bytes = width * bytes_per_pixel
    data = np.frombuffer(message.data, np.uint8)
    splits_chroma_pair = bytes_per_pixel == 2 and width % 2  # YUV 4:2:2 needs an even width
    if not 0 < row_bytes <= step or not 0 < height * step <= len(data) or splits_chroma_pair:
        raise InputError(
            f"{len(data)} bytes with step {step} are not a {width} x {height} {message.encoding} "
            "image. Check the width, height, step and encoding that the camera driver publishes."
        )
    rows = data[: height * step].reshape(height, step)[:, :row_bytes]
    pixels = rows.reshape(height, width, bytes_per_pixel)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def _read_compressed_image(message: Message) -> Image:
    # image_transport writes the format as "<source encoding>; <codec> compressed <encoding>". The
    # source encoding matters only for a Bayer mosaic, which it stores as a grayscale image.
    data = bytes(message.data)
    source_encoding = message.format.partition(";")[0].strip()
    if not (source_encoding.startswith("bayer_") and is_grayscale(data)):
        return data
    # `decode_image` reduces 16-bit images to 8 bits.
    _, conversion = _ENCODINGS.get(source_encoding.replace("16", "8"), (1, None))
    if conversion is None:
        raise InputError(
            f"the encoding {source_encoding!r} is not a Bayer pattern. Expected bayer_rggb, "
            "bayer_bggr, bayer_gbrg or bayer_grbg, followed by 8 or 16."
        )
    mosaic = decode_image(data)[0][..., 0]
    return cv2.cvtColor(mosaic, conversion)
