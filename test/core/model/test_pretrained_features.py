import pytest
import timm
import torch
from pydantic import ValidationError

from georeformer_core import InputError, Predictor
from georeformer_core.inference.model_file import save_model
from georeformer_core.inference.preprocessing import Preprocessor
from georeformer_core.model.config import IpmConfig
from georeformer_core.model.ipm_encoder import compute_ipm_image
from georeformer_core.model.network import GeoReFormer
from georeformer_core.model.pretrained_features import FEATURE_CHANNELS, PretrainedFeatures
from support.examples import (
    collect_points,
    make_noise_images,
    make_small_rig,
    make_tiny_config,
    make_tiny_model,
)

ENCODER = "ground+backbone"


@pytest.fixture(scope="module")
def inputs():
    rig = make_small_rig()
    return Preprocessor(make_tiny_config(ENCODER), rig)(make_noise_images(rig))


@pytest.mark.parametrize("architecture", ["mobilenetv4_conv_small", "resnet18", "convnext_atto"])
def test_features_have_stride_8(architecture):
    features = PretrainedFeatures(architecture)(torch.zeros(2, 72, 96, 3))
    assert features.shape == (2, 9, 12, FEATURE_CHANNELS)


@torch.no_grad()
def test_folding_batch_norms_preserves_the_features():
    torch.manual_seed(0)
    extractor, images = PretrainedFeatures("mobilenetv4_conv_small"), torch.randn(2, 64, 64, 3)
    extractor.backbone.train()(images.permute(0, 3, 1, 2))  # gives the BatchNorms statistics
    expected, key_count = extractor.eval()(images), len(extractor.state_dict())
    extractor.fold_batch_norms()
    assert len(extractor.state_dict()) < key_count / 2
    torch.testing.assert_close(extractor(images), expected, atol=1e-5, rtol=1e-4)


def test_features_are_projected_to_the_same_ground_points_as_the_colors(inputs):
    encoder = GeoReFormer(make_tiny_config(ENCODER)).encoder
    projected_colors = encoder._project_features(torch.nn.Identity(), inputs)
    expected = compute_ipm_image(inputs, *encoder.ipm_size)[..., 2::4, 2::4]
    assert expected.any()
    torch.testing.assert_close(projected_colors, expected)


def test_training_step_changes_the_projection_and_leaves_the_backbone_frozen(inputs):
    encoder = GeoReFormer(make_tiny_config(ENCODER)).encoder.train()
    before = {key: tensor.clone() for key, tensor in encoder.image_features.state_dict().items()}
    encoder(inputs)[..., 0].sum().backward()
    torch.optim.SGD(encoder.parameters(), lr=0.1).step()
    after = encoder.image_features.state_dict()
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    assert changed == {key for key in before if not key.startswith("backbone.")}


def test_saved_model_predicts_the_same(tmp_path):
    model, rig, path = make_tiny_model(ENCODER), make_small_rig(), tmp_path / "model.safetensors"
    save_model(model, path)
    expected, actual = (
        collect_points(predictor(make_noise_images(rig), rig))
        for predictor in (Predictor(model, "cpu"), Predictor.load(path, "cpu"))
    )
    assert (actual == expected).all()


def test_backbone_weights_are_copied_from_the_timm_model(monkeypatch):
    encoder = GeoReFormer(make_tiny_config(ENCODER)).encoder
    pretrained = timm.create_model("test_resnet")
    monkeypatch.setattr(timm, "create_model", lambda name, **_: pretrained)
    encoder.load_backbone_weights("test_resnet.r160_in1k")
    assert torch.equal(encoder.image_features.backbone.conv1[0].weight, pretrained.conv1[0].weight)


def test_failed_download_names_the_options_to_train_without_a_backbone(monkeypatch):
    def fail_download(name, **_):
        raise OSError("no network")

    features = PretrainedFeatures("test_resnet")
    monkeypatch.setattr(timm, "create_model", fail_download)
    with pytest.raises(InputError, match=r"no network.*model\.encoder\.backbone=null"):
        features.load_backbone_weights("test_resnet.r160_in1k")


@pytest.mark.parametrize("architecture", ["no_such_model", "test_vit"])
def test_unsuitable_architecture_raises_input_error(architecture):
    with pytest.raises(InputError, match=f"model.encoder.backbone is '{architecture}'"):
        PretrainedFeatures(architecture)


def test_model_config_cannot_make_timm_read_a_hub_repository():
    with pytest.raises(ValidationError, match="backbone"):
        IpmConfig(kind="ground", backbone="hf-hub:owner/name")
