import pytest
import torch

from georeformer_core.inference.preprocessing import get_preprocessor
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.model.inputs import collate_inputs
from georeformer_core.model.network import GeoReFormer
from georeformer_core.training.criterion import SetCriterion
from georeformer_core.training.recipe import LossConfig
from georeformer_core.training.targets import Targets, build_targets
from georeformer_core.training.training_model import (
    DenoisingQueryGenerator,
    TrainingModel,
    slice_queries,
)
from support.examples import (
    make_noise_images,
    make_random_network,
    make_small_rig,
    make_street,
    make_tiny_config,
)

CONFIG = make_tiny_config("ground").model_copy(update={"dropout": 0.0})
QUERY_COUNT = CONFIG.decoder.queries


def make_batch(*graphs):
    rig = make_small_rig()
    inputs = get_preprocessor(CONFIG, rig)(make_noise_images(rig))
    targets = [build_targets(graph, CONFIG.bev, 0) for graph in graphs]
    return collate_inputs([inputs] * len(graphs)), Targets.concatenate(targets)


@pytest.fixture
def noiseless_model():
    model = TrainingModel(make_random_network(CONFIG), LossConfig())
    model.denoiser = DenoisingQueryGenerator(CONFIG.width, noise_m=0)
    return model


def test_denoising_queries_do_not_affect_the_matching_queries(noiseless_model):
    inputs, targets = make_batch(make_street(), make_street().confident(0.7))
    actual = slice_queries(noiseless_model(inputs, targets).layers, slice(QUERY_COUNT))
    expected, _ = noiseless_model.network.forward_all_layers(inputs)
    torch.testing.assert_close(actual[-1], expected[-1], atol=1e-3, rtol=1e-3)


def test_padding_does_not_affect_the_denoising_queries(noiseless_model):
    short_street = make_street().confident(0.7)
    padded = noiseless_model(*make_batch(make_street(), short_street)).layers[-1]
    unpadded = noiseless_model(*make_batch(short_street)).layers[-1]
    valid_count = QUERY_COUNT + len(short_street.elements)
    torch.testing.assert_close(
        padded.lines_m[1, :valid_count], unpadded.lines_m[0], atol=1e-3, rtol=0
    )


def test_denoising_references_have_the_configured_noise():
    decoder = GeoReFormer(CONFIG).decoder
    targets = Targets.concatenate([build_targets(make_street(), CONFIG.bev, 0)] * 400)
    references = DenoisingQueryGenerator(CONFIG.width, noise_m=2)(targets, decoder).references
    errors_m = decoder.low_m + references * decoder.size_m - targets.lines_m[:, :, 0]
    assert errors_m.std(dim=(0, 1, 2)).tolist() == pytest.approx([2.32, 2.32, 0], abs=0.12)


def test_frame_without_lanes_gives_every_parameter_a_finite_gradient():
    config = LossConfig(denoising_m=2, quality_scores=True)
    model, criterion = TrainingModel(GeoReFormer(CONFIG), config), SetCriterion(config, QUERY_COUNT)
    inputs, targets = make_batch(LaneGraph())
    losses = criterion(model(inputs, targets), targets, criterion.compute_normalizers([targets]))
    sum(losses.values()).backward()
    gradients = [parameter.grad for parameter in model.parameters()]
    assert all(gradient is not None and gradient.isfinite().all() for gradient in gradients)
