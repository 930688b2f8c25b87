"""`Preprocessor` and `CropWindow`."""

import io
from dataclasses import replace

import cv2
import numpy as np
import PIL.Image
import pytest
import torch

from georeformer_core import Camera, InputError, Lens, Pose, Rig
from georeformer_core.data.openlane import DataSet
from georeformer_core.geometry.camera import RING_CAMERAS
from georeformer_core.inference.crop_window import CropWindow
from georeformer_core.inference.preprocessing import Preprocessor
from georeformer_core.model.config import LANESEGNET, ImageConfig, ModelConfig
from georeformer_core.utils.images import encode_image
from support.examples import make_noise_images, make_small_rig
from support.reference import get_reference_path, load_reference_tensors


def test_lanesegnet_pixels_match_the_official_preprocessing(frame):
    images, rig = frame.read_cameras()
    mean, std = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
    expected = np.zeros((7, 800, 1024, 3))
    for padded, name in zip(expected, RING_CAMERAS, strict=True):
        pixels = cv2.imdecode(np.frombuffer(images[name], np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
        pixels = pixels[356:1906] if name == "ring_front_center" else pixels
        downsampled = pixels.reshape(775, 2, -1, 2, 3).mean(axis=(1, 3))
        padded[:775, : downsampled.shape[1]] = (downsampled - mean) / std
    reversed_rig = rig.select_cameras(reversed(rig.names))
    actual = Preprocessor(LANESEGNET, reversed_rig)(images).images[0]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_lanesegnet_projections_match_the_official_preprocessing():
    inputs = load_reference_tensors("inputs")
    cameras = [
        Camera(
            name,
            *((1550, 2048) if index == 0 else (2048, 1550)),
            inputs["raw_intrinsics"][index],
            Pose(inputs["raw_cam_rotation"][index], inputs["raw_cam_translation"][index]),
        )
        for index, name in enumerate(RING_CAMERAS)
    ]
    # The reference used an image scale of 0.078125. The full-size model uses a scale of 0.5, and
    # normalizes by 775 pixels.
    factor = 0.5 / 0.078125 / 775
    expected = inputs["lidar2img"][0, :, :3].float() * torch.tensor([[factor], [factor], [1]])
    actual = Preprocessor(LANESEGNET, Rig(tuple(cameras), -0.33)).projections
    torch.testing.assert_close(actual, expected)


def test_lanesegnet_crop_scales_with_the_image_size():
    frame = next(iter(DataSet(get_reference_path("data/argoverse_frames"), "test")))
    preprocessor = Preprocessor(LANESEGNET, frame.read_cameras()[1])
    front, *others = (window.camera for window in preprocessor.windows)
    assert preprocessor.rig.names == RING_CAMERAS
    assert (front.size_px, {camera.size_px for camera in others}) == ((775, 775), {(1024, 775)})
    native_cy = frame.sensors[front.name].intrinsics[1, 2] * 2048 / 1353
    assert front.intrinsics[1, 2] == pytest.approx((native_cy - 356) / 2, abs=0.5)


def render_blob(camera, center_px):
    """Return a black image with a white Gaussian blob at `center_px`."""
    u, v = np.meshgrid(np.arange(camera.width_px), np.arange(camera.height_px))
    brightness = 255 * np.exp(-((u - center_px[0]) ** 2 + (v - center_px[1]) ** 2) / 500)
    return np.dstack([brightness.round().astype(np.uint8)] * 3)


def find_blob_centroid(pixels):
    moments = cv2.moments(np.ascontiguousarray(pixels[..., 0]).clip(min=8) - 8)
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"]


def project_point(projection, point):
    *scaled_uv, depth = projection @ [*point, 1]
    return np.array(scaled_uv) / depth


@pytest.mark.parametrize(
    "image_config", [ImageConfig(), ImageConfig(height_px=192, width_px=256, crop="road")]
)
@pytest.mark.parametrize("is_jpeg", [False, True])
@pytest.mark.parametrize(("camera_index", "xy_m"), [(0, (12, 2)), (1, (6, 8))])
def test_projection_is_aligned_with_the_cropped_image(image_config, is_jpeg, camera_index, xy_m):
    rig = make_small_rig(downscale=1)
    camera = rig.cameras[camera_index]
    image = render_blob(camera, project_point(camera.image_from_ego, [*xy_m, 0]))
    preprocessor = Preprocessor(ModelConfig(images=image_config), rig.select_cameras([camera.name]))
    (crop,) = preprocessor.crop_images({camera.name: encode_image(image) if is_jpeg else image})

    uv = project_point(preprocessor.projections[0].numpy(), [*xy_m, -0.33])
    expected_px = uv * [image_config.width_px, image_config.height_px] - 0.5
    np.testing.assert_allclose(find_blob_centroid(crop), expected_px, atol=0.05)


@pytest.mark.parametrize(
    "lens",
    [
        Lens("plumb_bob", (-0.25, 0.05, 0.002, -0.001, 0)),
        Lens("rational_polynomial", (0.1, 0, 0, 0, 0, 0.4, 0, 0)),
        Lens("equidistant", (0.02, 0, 0, 0)),
    ],
)
def test_crop_is_undistorted(lens):
    camera = replace(make_small_rig(downscale=1).cameras[1], lens=lens)
    ray = np.array([0.45, 0.3, 1])
    project_points = cv2.fisheye.projectPoints if lens.model == "equidistant" else cv2.projectPoints
    distorted_px = project_points(
        ray[None, None], np.zeros(3), np.zeros(3), camera.intrinsics, np.array(lens.coefficients)
    )[0].ravel()
    assert np.linalg.norm(distorted_px - (camera.intrinsics @ ray)[:2]) > 30
    window = CropWindow(camera, 0.0, ImageConfig())
    actual_px = find_blob_centroid(window.crop_image(render_blob(camera, distorted_px)))
    np.testing.assert_allclose(actual_px, (window.camera.intrinsics @ ray)[:2], atol=0.3)


@pytest.mark.parametrize("mode", ["L", "RGBA", "P", "I;16"])
def test_every_png_mode_gives_the_same_crop_of_a_gray_image(mode):
    camera = make_small_rig().cameras[1]
    gray = make_noise_images(make_small_rig())[camera.name][..., 0]
    if mode == "I;16":
        image = PIL.Image.fromarray(gray.astype(np.uint16) * 257)
    else:
        image = PIL.Image.fromarray(gray).convert(mode)
    image.save(png := io.BytesIO(), "PNG")
    window = CropWindow(camera, 0.0, ImageConfig(height_px=64, width_px=64))
    np.testing.assert_array_equal(
        window.crop_image(png.getvalue()), window.crop_image(np.dstack([gray] * 3))
    )


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda image: encode_image(image)[:2000], "damaged"),
        (lambda image: b"", "not a JPEG or PNG"),
        (lambda image: image[::2, ::2], "calibration is for"),
        (lambda image: image / 255, "uint8"),
    ],
)
def test_invalid_image_is_rejected_with_its_camera_name(corrupt, expected_message):
    images = make_noise_images(make_small_rig())
    images["ring_side_left"] = corrupt(images["ring_side_left"])
    with pytest.raises(InputError, match=f"camera ring_side_left: .*{expected_message}"):
        Preprocessor(LANESEGNET, make_small_rig())(images)


def test_lens_distortion_does_not_change_the_top_row():
    camera, config = make_small_rig().cameras[1], ImageConfig(crop="road")
    distorted_camera = replace(camera, lens=Lens("plumb_bob", (-0.4, 0.1, 0.02, 0, 0)))
    assert CropWindow(distorted_camera, 0, config).top == CropWindow(camera, 0, config).top


def test_rise_m_extends_the_road_crop_to_include_a_hill():
    def find_hilltop_row(rise_m):
        window = CropWindow(make_small_rig().cameras[1], 0, ImageConfig(crop="road", rise_m=rise_m))
        return project_point(window.camera.image_from_ego, [35, 35, 3.5])[1]

    assert find_hilltop_row(rise_m=0) < 0 < find_hilltop_row(rise_m=6)
