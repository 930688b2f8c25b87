"""The `Encoder` interface."""

from typing import Literal

import numpy as np
import pytest
import torch

from georeformer_core import InputError, Predictor
from georeformer_core.inference.model_file import Model, ModelCard
from georeformer_core.inference.preprocessing import Preprocessor
from georeformer_core.model.config import EncoderConfig
from georeformer_core.model.encoder import Encoder
from georeformer_core.model.inputs import Views
from georeformer_core.model.network import ENCODER_CLASSES, make_dummy_input
from support.examples import (
    collect_points,
    make_noise_images,
    make_random_network,
    make_small_rig,
    make_tiny_config,
)


class MeanColorConfig(EncoderConfig):
    has_camera_embeddings = False
    has_trainable_backbone = False

    kind: Literal["mean_color"] = "mean_color"


class MeanColorEncoder(Encoder):
    """A minimal encoder, which fills the BEV with a projection of the mean image color."""

    def __init__(self, config):
        super().__init__(config)
        self.projection = torch.nn.Linear(3, config.width)

    @staticmethod
    def compute_views(bev, projections, extents):
        index = torch.zeros(1, 1, dtype=torch.int64)
        return Views(camera=index, cell=index, uv=torch.zeros(1, 1, 1, 2), share=torch.ones(1, 1))

    def forward(self, inputs, features=()):
        mean_color = inputs.images.mean(dim=(1, 2, 3))
        bev = self.config.bev
        return self.projection(mean_color)[:, None, None].repeat(1, bev.rows, bev.columns, 1)


def test_a_new_encoder_runs_in_the_predictor(monkeypatch):
    monkeypatch.setitem(ENCODER_CLASSES, "mean_color", MeanColorEncoder)
    # model_copy skips validation, in place of adding the class to `ModelConfig.encoder`'s type.
    config = make_tiny_config().model_copy(update={"encoder": MeanColorConfig()})
    card = ModelCard(name="mean color", training_data="none", license="none")
    predictor = Predictor(Model(make_random_network(config), card), "cpu", "float32")
    rig = make_small_rig()
    images = make_noise_images(rig)
    graph = predictor(images, rig)
    dark_graph = predictor({name: image // 4 for name, image in images.items()}, rig)
    assert len(graph.segments) + len(graph.crossings) == config.decoder.queries
    assert not np.array_equal(collect_points(graph)[:10], collect_points(dark_graph)[:10])


@pytest.mark.parametrize("encoder", ENCODER_CLASSES)
def test_dummy_input_has_the_dtypes_and_layout_of_a_real_input(encoder):
    def describe_layout(inputs):
        return [(tensor.dtype, tensor.shape[2:], tensor.stride()[1:]) for tensor in inputs.tensors]

    config, rig = make_tiny_config(encoder), make_small_rig()
    real_input = Preprocessor(config, rig)(make_noise_images(rig))
    assert describe_layout(make_dummy_input(config, 7)) == describe_layout(real_input)


def test_encoder_without_a_backbone_rejects_backbone_weights():
    encoder = make_random_network(make_tiny_config("ground")).encoder
    with pytest.raises(
        InputError, match=r"'resnet50'.*no image backbone.*backbone_weights to null"
    ):
        encoder.load_backbone_weights("resnet50")


def test_unavailable_backbone_weights_raise_an_input_error(monkeypatch):
    def fail_download(*_, **__):
        raise OSError("no connection")

    encoder = make_random_network(make_tiny_config()).encoder
    monkeypatch.setattr("timm.create_model", fail_download)
    with pytest.raises(InputError, match=r"'resnet50' cannot be loaded \(no connection\)"):
        encoder.load_backbone_weights("resnet50")
