"""Inference in left-hand traffic is the mirror image of inference in right-hand traffic."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from georeformer_core import Camera, Pose, Predictor, Rig
from georeformer_core.evaluation.scores import compute_scores
from georeformer_core.inference.device_preprocessing import get_device_preprocessor
from georeformer_core.inference.export import export_onnx
from georeformer_core.inference.output_decoding import Detections, to_lane_graph
from georeformer_core.inference.preprocessing import Preprocessor
from support.examples import (
    collect_points,
    make_noise_images,
    make_small_rig,
    make_tiny_config,
    make_tiny_model,
    make_tiny_predictor,
)
from support.small_scenes import simulate_small

POSE = Pose.planar(3, 4, 1)
OPPOSITE_SIDES = {"left": "right", "right": "left"}


def mirror_frame(images, rig):
    """Return the images and the rig of the same vehicle and scene, reflected in y."""
    cameras, flipped_images = [], {}
    for camera in rig.cameras:
        name = re.sub("left|right", lambda match: OPPOSITE_SIDES[match[0]], camera.name)
        intrinsics = camera.intrinsics.copy()
        intrinsics[0, 2] = camera.width_px - 1 - intrinsics[0, 2]
        rotation = np.diag([1, -1, 1]) @ camera.ego_from_camera.rotation @ np.diag([-1, 1, 1])
        ego_from_camera = Pose(rotation, camera.ego_from_camera.translation * [1, -1, 1])
        cameras.append(Camera(name, *camera.size_px, intrinsics, ego_from_camera))
        flipped_images[name] = images[camera.name][:, ::-1].copy()
    return flipped_images, Rig(tuple(cameras), rig.ground_z, "left")


@pytest.fixture(scope="module")
def right_hand_frame():
    # Square images are not cropped at the right edge, which would break the symmetry.
    rig = Rig(tuple(camera.resize(128, 128) for camera in make_small_rig().cameras))
    return make_noise_images(rig), rig


@pytest.mark.parametrize(
    ("encoder", "faults"), [("ground", False), ("bevformer", False), ("bevformer", True)]
)
def test_mirrored_frame_gives_the_mirrored_graph(right_hand_frame, encoder, faults):
    predictor = make_tiny_predictor(encoder, faults)
    expected = predictor(*right_hand_frame, POSE).mirror()
    actual = predictor(*mirror_frame(*right_hand_frame), POSE.mirror())
    np.testing.assert_allclose(collect_points(actual), collect_points(expected), atol=2e-3)
    np.testing.assert_allclose(actual.topology, expected.topology, atol=1e-4)
    expected_types = [segment.left.type for segment in expected.segments]
    assert [segment.left.type for segment in actual.segments] == expected_types


def test_traffic_side_defaults_to_the_model_card(right_hand_frame):
    images, rig = right_hand_frame
    predictor = Predictor(make_tiny_model(traffic_side="left"), "cpu", "float32", compile=False)
    expected = predictor(images, replace(rig, traffic_side="left"))
    np.testing.assert_array_equal(collect_points(predictor(images, rig)), collect_points(expected))


def test_device_preprocessing_flips_images_like_the_cpu(right_hand_frame):
    images, rig = mirror_frame(*right_hand_frame)
    preprocessor = Preprocessor(make_tiny_config(faults=True), rig)
    actual = get_device_preprocessor(preprocessor, torch.device("cpu"))(images, POSE)
    expected = preprocessor(images, POSE)
    torch.testing.assert_close(actual.tensors, expected.tensors, atol=0.02, rtol=0)


def test_onnx_export_with_a_left_hand_rig_outputs_the_rig_frame(right_hand_frame, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, (images, rig) = make_tiny_model(), mirror_frame(*right_hand_frame)
    export_onnx(model, tmp_path / "model.onnx", rig)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["georeformer"])
    assert (metadata["traffic_side"], metadata["flip_images"]) == ("left", True)

    inputs = Preprocessor(model.network.config, rig)(images)
    outputs = session.run(None, {"images": inputs.images.numpy()})
    actual = to_lane_graph(Detections(*map(torch.from_numpy, outputs)), np.zeros(3))
    expected = Predictor(model, "cpu", "float32", compile=False)(images, rig)
    np.testing.assert_allclose(collect_points(actual), collect_points(expected), atol=2e-3)


def test_bundled_model_scores_equally_on_both_traffic_sides(demo_predictor, tmp_path):
    def score_frames(frames, traffic_side):
        pairs = []
        for frame in frames:
            images, rig = frame.read_cameras()
            pairs.append(
                (frame.labels, demo_predictor(images, replace(rig, traffic_side=traffic_side)))
            )
        return compute_scores(pairs).AP_ls

    right_hand_frames, left_hand_frames = (
        simulate_small(tmp_path / side, scenes=3, frames=3, rate_hz=0.1, traffic_side=side)
        for side in ("right", "left")
    )
    right_hand_score = score_frames(right_hand_frames, "right")
    assert right_hand_score >= 50
    assert score_frames(left_hand_frames, "left") == pytest.approx(right_hand_score, abs=5)
    assert score_frames(left_hand_frames, "right") < right_hand_score / 3
