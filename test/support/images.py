"""Emulates camera drivers (resolution, lens, encoding), and measures the effect on predictions."""

from dataclasses import replace

import cv2
import numpy as np

from georeformer_core.utils.images import decode_image

_CONVERSIONS_FROM_RGB = {
    "rgb8": None,
    "bgr8": cv2.COLOR_RGB2BGR,
    "rgba8": cv2.COLOR_RGB2RGBA,
    "bgra8": cv2.COLOR_RGB2BGRA,
    "mono8": cv2.COLOR_RGB2GRAY,
    "yuv422": cv2.COLOR_RGB2YUV_UYVY,
    "yuv422_yuy2": cv2.COLOR_RGB2YUV_YUY2,
}


def downscale_frame(frame, factor=4):
    """Return a frame's RGB arrays by camera name, `factor` times smaller, and their rig.

    Sizes are rounded down to even numbers, which Bayer and YUV 4:2:2 encodings require.
    """
    encoded_images, rig = frame.read_cameras()
    cameras, images = [], {}
    for camera in rig.cameras:
        width_px, height_px = (size // factor // 2 * 2 for size in camera.size_px)
        pixels, _ = decode_image(encoded_images[camera.name])
        images[camera.name] = cv2.resize(
            pixels, (width_px, height_px), interpolation=cv2.INTER_AREA
        )
        cameras.append(camera.resize(width_px, height_px))
    return images, replace(rig, cameras=tuple(cameras))


def distort_image(pixels, camera, lens):
    """Apply the distortion of `lens` to a pinhole image.

    This uses OpenCV's `undistortPoints`, so it is independent of the undistortion under test.
    """
    grid = np.dstack(np.meshgrid(*map(np.arange, camera.size_px))).reshape(-1, 1, 2).astype(float)
    opencv_module = cv2.fisheye if lens.model == "equidistant" else cv2
    undistorted_points = opencv_module.undistortPoints(
        grid, camera.intrinsics, np.array(lens.coefficients), P=camera.intrinsics
    )
    source_map = undistorted_points.reshape(*pixels.shape[:2], 2).astype(np.float32)
    return cv2.remap(pixels, source_map, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def encode_raw_image(rgb, encoding):
    """Return the (height, step) bytes of a `sensor_msgs/Image` with this `encoding`."""
    if encoding.startswith("bayer_"):
        pattern = encoding.removeprefix("bayer_")[:4]
        mosaic = np.empty(rgb.shape[:2], np.uint8)
        for index, channel in enumerate(pattern):
            photosites = np.s_[index // 2 :: 2, index % 2 :: 2]
            mosaic[photosites] = rgb[photosites][..., "rgb".index(channel)]
        return mosaic
    conversion = _CONVERSIONS_FROM_RGB[encoding]
    pixels = rgb if conversion is None else cv2.cvtColor(rgb, conversion)
    return pixels.reshape(len(rgb), -1)


def measure_lane_offset_m(graph, reference):
    """Return the mean centerline displacement of the first (most confident) ten reference lanes.

    Lanes are paired by ID. The result is infinite if `graph` lacks one of them.
    """
    centerlines = {segment.id: segment.centerline for segment in graph.segments}
    offsets_m = [
        np.linalg.norm(centerlines.get(segment.id, np.inf) - segment.centerline, axis=-1).mean()
        for segment in reference.segments[:10]
    ]
    return np.mean(offsets_m)
