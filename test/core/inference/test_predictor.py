import os
from dataclasses import replace

import numpy as np
import pytest
import torch

from georeformer_core import InputError, Pose, Predictor, Rig
from georeformer_core.data.openlane import DataSet
from georeformer_core.evaluation.scores import compute_scores
from georeformer_core.inference.hub import BUNDLED_MODEL_PATH
from georeformer_core.inference.model_file import save_model
from georeformer_core.model.network import ENCODER_CLASSES
from georeformer_core.offline.predict_dataset import predict_frames
from georeformer_core.simulation.dataset import simulate_dataset
from georeformer_core.training.recipe import load_recipe
from support.examples import (
    collect_points,
    make_noise_images,
    make_small_rig,
    make_tiny_model,
    make_tiny_predictor,
)


@pytest.mark.parametrize(
    ("encoder", "faults"), [("bevformer", False), ("bevformer", True), ("ground", False)]
)
def test_prediction_is_invariant_to_origin_height_and_camera_order(encoder, faults):
    predictor, rig = make_tiny_predictor(encoder, faults), make_small_rig()
    images = make_noise_images(rig)
    shift = Pose(translation=np.array([0, 0, -1.25]))
    shifted_cameras = [
        replace(camera, ego_from_camera=shift @ camera.ego_from_camera) for camera in rig.cameras
    ]
    actual = predictor(images, Rig(tuple(reversed(shifted_cameras)), ground_z=-1.25))
    expected_points = shift.apply(collect_points(predictor(images, rig)))
    np.testing.assert_allclose(collect_points(actual), expected_points, atol=2e-3)


def test_camera_absent_from_the_rig_is_reported_as_missing():
    rig = make_small_rig()
    rig = rig.select_cameras([name for name in rig.names if name != "ring_rear_left"])
    assert make_tiny_predictor()(make_noise_images(rig), rig).missing_cameras == ("ring_rear_left",)


def test_rig_camera_without_an_image_is_rejected():
    rig = make_small_rig()
    images = make_noise_images(rig)
    del images["ring_rear_left"]
    with pytest.raises(InputError, match="no image for ring_rear_left"):
        make_tiny_predictor()(images, rig)


@pytest.fixture
def dashcam_rig():
    return Rig((replace(make_small_rig().cameras[0], name="dashcam"),))


def test_encoder_without_camera_embeddings_accepts_any_camera_name(dashcam_rig):
    graph = make_tiny_predictor("ground")(make_noise_images(dashcam_rig), dashcam_rig)
    assert graph.missing_cameras == ()


def test_encoder_with_camera_embeddings_rejects_an_unknown_camera_name(dashcam_rig):
    with pytest.raises(InputError, match="does not support dashcam"):
        make_tiny_predictor("bevformer")(make_noise_images(dashcam_rig), dashcam_rig)


@pytest.mark.parametrize(("has_bfloat16", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_default_precision_is_bfloat16_if_the_cpu_supports_it(monkeypatch, has_bfloat16, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
    assert Predictor.load("demo", "cpu").precision == expected


@pytest.mark.parametrize("encoder", ENCODER_CLASSES)
def test_loading_and_calling_leaves_the_environment_unchanged(encoder, tmp_path, monkeypatch):
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    save_model(make_tiny_model(encoder), tmp_path / "model.safetensors")
    # The identity keeps the engine's compilation path without the cost of compiling.
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    # torch itself sets this variable to its default when it first uses the cache.
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", default_cache_dir())
    environment, rig = dict(os.environ), make_small_rig()

    predictor = Predictor.load(tmp_path / "model.safetensors", "cpu", "float32", compile=True)
    predictor(make_noise_images(rig), rig)
    assert predictor.compiled == predictor.config.encoder.has_trainable_backbone
    assert {name for name, _ in os.environ.items() ^ environment.items()} == set()


def test_bundled_model_is_at_most_10_mb():
    assert BUNDLED_MODEL_PATH.stat().st_size <= 10_000_000


def test_bundled_model_has_the_config_of_its_recipe(demo_predictor):
    assert demo_predictor.config == load_recipe("demo").model


def test_bundled_model_uses_all_three_contributions_of_the_paper(demo_predictor):
    decoder = demo_predictor.config.decoder
    assert decoder.geometric_priors and decoder.bounded_refinement and decoder.topo_ffn


def test_bundled_model_keeps_its_scores_on_unseen_towns(tmp_path):
    simulate_dataset(tmp_path, "unseen", scenes=16, frames=2, rate_hz=0.1)
    predictions = list(predict_frames(Predictor.load("demo"), DataSet(tmp_path, "unseen")))
    labels = [prediction.frame.labels for prediction in predictions]
    graphs = [prediction.graph for prediction in predictions]
    scores = compute_scores(zip(labels, graphs, strict=True))
    # The expected values are the float32 scores on these 32 deterministic frames.
    assert scores.mAP == pytest.approx(81.0, abs=3)
    assert scores.TOP_lsls == pytest.approx(56.4, abs=3)

    # Predictions for another town score far lower, so the model does depend on its images.
    mismatched_scores = compute_scores(zip(labels, graphs[2:] + graphs[:2], strict=True))
    assert scores.mAP >= 5 * mismatched_scores.mAP
