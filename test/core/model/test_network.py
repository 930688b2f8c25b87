from itertools import product

import pytest
import torch

from georeformer_core.geometry.pose import Pose
from georeformer_core.inference.preprocessing import Preprocessor
from georeformer_core.model.config import LANESEGNET, ModelConfig
from georeformer_core.model.inputs import collate_inputs
from georeformer_core.model.network import ENCODER_CLASSES, GeoReFormer
from support.examples import (
    make_noise_images,
    make_random_network,
    make_small_rig,
    make_tiny_config,
)


def make_input(config, seed=0, camera_count=7, pose=None):
    rig = make_small_rig(seed)
    rig = rig.select_cameras(rig.names[:camera_count])
    return Preprocessor(config, rig)(make_noise_images(rig, seed), pose)


@pytest.mark.parametrize(("config", "expected_millions"), [(ModelConfig(), 48), (LANESEGNET, 45)])
def test_parameter_count_matches_the_paper(config, expected_millions):
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in GeoReFormer(config).parameters())
    assert round(count / 1e6) == expected_millions


@pytest.mark.parametrize("encoder", ENCODER_CLASSES)
def test_output_is_independent_of_the_other_frames_in_the_batch(encoder):
    config = make_tiny_config(encoder)
    network = make_random_network(config)
    frames = [make_input(config, 0, camera_count=3), make_input(config, 1), make_input(config, 2)]
    batch_output = network(collate_inputs(frames))
    for index, frame in enumerate(frames):
        for batched, single in zip(batch_output, network(frame), strict=True):
            torch.testing.assert_close(batched[index], single[0], atol=2e-3, rtol=0)
    assert (batch_output.lines_m[1] - batch_output.lines_m[2]).abs().max() > 0.02


@pytest.mark.parametrize(("priors", "bounded", "topo_ffn"), list(product([False, True], repeat=3)))
def test_every_trainable_parameter_receives_a_gradient(priors, bounded, topo_ffn):
    config = make_tiny_config(
        geometric_priors=priors, bounded_refinement=bounded, topo_ffn=topo_ffn
    )
    network = GeoReFormer(config).train()
    outputs, _ = network.forward_all_layers(make_input(config))
    sum(tensor.sum() for output in outputs for tensor in output if tensor is not None).backward()
    unused_names = [
        name
        for name, parameter in network.named_parameters()
        if parameter.requires_grad and parameter.grad is None
    ]
    assert unused_names == []
    assert [output.topology_logits is not None for output in outputs] == [topo_ffn, True]


def test_backbone_stem_first_stage_and_batch_norms_are_frozen():
    resnet = GeoReFormer(make_tiny_config()).train().encoder.backbone.resnet
    trainable = {name for name, parameter in resnet.named_parameters() if parameter.requires_grad}
    assert {name.split(".")[0] for name in trainable} == {"layer2", "layer3", "layer4"}
    assert not any("bn" in name or "downsample.1" in name for name in trainable)
    assert not any(module.training for module in resnet.modules())


@pytest.mark.parametrize("faults", [False, True])
def test_output_depends_on_the_world_heading_only_with_lanesegnet_faults(faults):
    config = make_tiny_config(faults=faults)
    network = make_random_network(config)
    lines_m = network(make_input(config)).lines_m
    rotated_lines_m = network(make_input(config, pose=Pose.planar(0, 0, 2))).lines_m
    assert torch.equal(lines_m, rotated_lines_m) != faults


@pytest.mark.parametrize("faults", [False, True])
def test_inference_differs_from_training_only_with_lanesegnet_faults(faults):
    config = make_tiny_config(faults=faults)
    network, inputs = make_random_network(config), make_input(config)
    training_outputs, _ = network.forward_all_layers(inputs)
    assert torch.equal(network(inputs).lines_m, training_outputs[-1].lines_m) != faults


@pytest.mark.parametrize("encoder", ENCODER_CLASSES)
def test_autocast_output_is_float32_and_close_to_full_precision(encoder):
    config = make_tiny_config(encoder)
    network, inputs = make_random_network(config), make_input(config)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        autocast_output = network(inputs)
    assert {tensor.dtype for tensor in autocast_output} == {torch.float32}
    assert 0 < (autocast_output.lines_m - network(inputs).lines_m).abs().mean() < 0.1


@pytest.mark.parametrize("encoder", ENCODER_CLASSES)
def test_no_shape_depends_on_tensor_values(encoder):
    config = make_tiny_config(encoder)
    inputs = make_input(config).to(torch.device("meta"))  # meta tensors have no values
    network = make_random_network(config).to("meta")
    output = network.decoder(network.encoder(inputs), return_intermediate=False)[-1]
    assert output.lines_m.shape == (1, 12, 3, 10, 3)


@pytest.mark.parametrize("use_onednn", [True, False])
def test_fused_copy_matches_the_original(use_onednn, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: use_onednn)
    network = make_random_network(make_tiny_config())
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.2)
            module.running_var.uniform_(0.5, 2)
    inputs = make_input(network.config)
    fused = network.make_fused_copy(torch.device("cpu"), torch.float32)
    torch.testing.assert_close(fused.encoder(inputs), network.encoder(inputs), atol=1e-4, rtol=0)


def test_fused_backbone_traces_as_one_graph_without_onednn(monkeypatch):
    # This is the code path that is compiled on a GPU.
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    network = make_random_network(make_tiny_config())
    encoder = network.make_fused_copy(torch.device("cpu"), torch.float32).encoder
    images = make_input(network.config).images[0]
    traced = torch.compile(encoder.extract_features, fullgraph=True, backend="eager")
    torch.testing.assert_close(traced(images), encoder.extract_features(images))


@pytest.mark.parametrize("encoder", ENCODER_CLASSES)
def test_fused_copy_shares_no_parameters_with_the_original(encoder):
    network = make_random_network(make_tiny_config(encoder))
    fused = network.make_fused_copy(torch.device("cpu"), torch.float32)
    addresses = {parameter.data_ptr() for parameter in network.parameters()}
    assert addresses.isdisjoint(parameter.data_ptr() for parameter in fused.parameters())
