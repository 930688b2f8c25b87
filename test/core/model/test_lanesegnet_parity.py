"""With the `LANESEGNET` options, every stage matches tensors recorded from the official code."""

from typing import Any, NamedTuple

import numpy as np
import pytest
import torch

from georeformer_core.inference.output_decoding import decode_output, to_lane_graph
from georeformer_core.model.bevformer_encoder import BevFormerEncoder
from georeformer_core.model.inputs import NetworkInput
from georeformer_core.model.lanesegnet_faults import encode_can_bus
from georeformer_core.model.views import project_pillars
from support.reference import REFERENCE_CONFIG, load_reference_network, load_reference_tensors

UNPADDED_SIZE_PX = 121, 121  # the official code normalizes the projections by this size
PADDED_SIZE_PX = 160, 128
FULL_EXTENTS = torch.ones(7, 2)


class ModuleCall(NamedTuple):
    args: tuple
    output: Any


def assert_matches_reference(actual, name):
    expected = load_reference_tensors("outputs")[name]
    actual = torch.as_tensor(actual).reshape(expected.shape)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


def load_projections(size_px=UNPADDED_SIZE_PX):
    projections_px = load_reference_tensors("inputs")["lidar2img"][0, :, :3].float()
    return projections_px / torch.tensor([*size_px, 1])[:, None]


def load_network_input(size_px=UNPADDED_SIZE_PX):
    inputs = load_reference_tensors("inputs")
    projections = load_projections(size_px)
    views = BevFormerEncoder.compute_views(REFERENCE_CONFIG.bev, projections, FULL_EXTENTS)
    images = inputs["images"].permute(0, 1, 3, 4, 2)
    return NetworkInput(images, torch.arange(7)[None], views, inputs["can_bus"].float())


@pytest.fixture(scope="module")
def network():
    return load_reference_network().requires_grad_(False)


@pytest.fixture(scope="module")
def calls(network):
    """The `ModuleCall` of every module in one training forward pass, by module name."""
    calls = {}
    hooks = [
        module.register_forward_hook(
            lambda _, args, output, name=name: calls.update({name: ModuleCall(args, output)})
        )
        for name, module in network.named_modules()
    ]
    network.forward_all_layers(load_network_input())
    for hook in hooks:
        hook.remove()
    return calls


def test_backbone_and_pyramid_match(calls):
    assert_matches_reference(calls["encoder.backbone"].output[-1], "backbone_c5")
    for index, level in enumerate(calls["encoder.pyramid"].output):
        assert_matches_reference(level, f"fpn_{index}")


def test_pillar_projection_matches():
    uv, is_visible = project_pillars(REFERENCE_CONFIG.bev, load_projections(), FULL_EXTENTS)
    expected = load_reference_tensors("outputs")
    assert torch.equal(is_visible, expected["pillar_visible"].bool())
    torch.testing.assert_close(uv[is_visible], expected["pillar_uv"][is_visible], atol=1e-4, rtol=0)


def test_can_bus_matches_on_both_quaternion_branches():
    inputs = load_reference_tensors("inputs")
    actual = [encode_can_bus(rotation.numpy()) for rotation in inputs["example_pose_rotations"]]
    torch.testing.assert_close(torch.stack(actual), inputs["example_can_bus"].float())


def test_encoder_stages_match(calls):
    queries, position, *_ = calls["encoder.layers.0"].args
    assert_matches_reference(queries, "encoder_in")
    assert_matches_reference(position, "bev_pos")
    assert_matches_reference(calls["encoder.layers.0.norms.0"].output, "encoder0_after_self_attn")
    assert_matches_reference(calls["encoder.layers.0.norms.1"].output, "encoder0_after_cross_attn")
    assert_matches_reference(calls["encoder.layers.0"].output, "encoder0_out")
    assert_matches_reference(calls["encoder"].output, "bev")


def test_encoder_matches_with_the_corrected_projection(network):
    bev = network.encoder(load_network_input(PADDED_SIZE_PX))
    assert_matches_reference(bev, "bev_if_padded_shape")


def test_decoder_layers_match(calls):
    layer_calls = [calls[f"decoder.layers.{index}"] for index in range(3)]
    anchors = torch.stack([call.args[2] for call in layer_calls])
    assert_matches_reference(anchors, "head_reference_points")
    assert_matches_reference(torch.stack([call.output for call in layer_calls]), "decoder_states")


def test_prediction_heads_match(calls):
    outputs, bev = calls["decoder"].output, calls["encoder"].output
    class_logits = torch.stack([output.class_logits for output in outputs])
    type_logits = torch.stack([output.type_logits for output in outputs])
    assert_matches_reference(class_logits, "class_logits")
    assert_matches_reference(torch.stack([output.lines_m for output in outputs]), "lane_points")
    assert_matches_reference(type_logits[..., 0, :], "left_type_logits")
    assert_matches_reference(type_logits[..., 1, :], "right_type_logits")
    assert_matches_reference(outputs[-1].mask_embeddings @ bev.flatten(1, 2).mT, "mask_logits")
    assert_matches_reference(outputs[-1].topology_logits, "topology_logits")


def test_inference_lines_match_with_the_repeated_last_step(network):
    lines_m = network(load_network_input()).lines_m[0]
    for index, name in enumerate(("centerline", "left", "right")):
        assert_matches_reference(lines_m[:, index], f"final_{name}")


def test_lane_graph_matches_the_official_submission(network):
    graph = to_lane_graph(decode_output(network(load_network_input())), np.zeros(3, np.float32))
    segments, crossings = graph.segments, graph.crossings
    lines_m = np.array([segment.lines for segment in segments])
    for index, name in enumerate(("centerline", "left_laneline", "right_laneline")):
        assert_matches_reference(lines_m[:, index], f"submit_{name}")
    assert_matches_reference([segment.confidence for segment in segments], "submit_confidence")
    assert_matches_reference(graph.topology, "submit_topology")

    outlines = np.array([crossing.outline for crossing in crossings])
    assert_matches_reference(outlines, "submit_crossing_points")
    confidences = [crossing.confidence for crossing in crossings]
    assert_matches_reference(confidences, "submit_crossing_confidence")

    expected = load_reference_tensors("outputs")
    for segment in segments:
        for side, boundary in ("left", segment.left), ("right", segment.right):
            assert boundary.type == expected[f"final_{side}_type"][segment.id]
            expected_confidence = expected[f"final_{side}_type_scores"][segment.id].item()
            assert boundary.type_confidence == pytest.approx(expected_confidence, abs=1e-3)
