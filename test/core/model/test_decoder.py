import inspect

import pytest
import torch
from torch.nn import functional as F

from georeformer_core.model.decoder import Decoder, DenoisingQueries
from support.examples import make_random_network, make_tiny_config


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


def run_decoder(decoder):
    """Run on a random BEV. Return each layer's arguments by name, and each layer's output."""
    layer_inputs = []

    def record_inputs(layer, args):
        layer_inputs.append(inspect.signature(layer.forward).bind(*args).arguments)

    for layer in decoder.layers:
        layer.register_forward_pre_hook(record_inputs)
    return layer_inputs, decoder(torch.randn(1, 8, 16, 32), return_intermediate=True)


def test_untrained_decoder_outputs_its_priors_at_road_height():
    decoder = Decoder(make_tiny_config()).eval()
    decoder.priors.uniform_()
    layer_inputs, outputs = run_decoder(decoder)
    torch.testing.assert_close(layer_inputs[0]["anchors"][0], decoder.priors[:, [0, 3, 6, 9] * 2])
    priors_m = F.pad((decoder.priors - 0.5) * torch.tensor([102.4, 51.2]), (0, 1), value=-0.33)
    torch.testing.assert_close(outputs[-1].lines_m[0, :, 0], priors_m, atol=1e-4, rtol=0)


def test_each_layer_receives_the_previous_adjacency_starting_from_zero():
    layer_inputs, outputs = run_decoder(make_random_network(make_tiny_config()).decoder)
    assert not layer_inputs[0]["adjacency"].any()
    torch.testing.assert_close(layer_inputs[1]["adjacency"], outputs[0].topology_logits.sigmoid())


def test_topo_ffn_shares_one_residual_connection_with_the_mlp():
    decoder = make_random_network(make_tiny_config()).decoder
    layer, recorded = decoder.layers[1], {}
    layer.norms[1].register_forward_hook(lambda _, __, output: recorded.update(x=output))
    layer.norms[2].register_forward_pre_hook(lambda _, args: recorded.update(h=args[0]))
    layer_inputs, _ = run_decoder(decoder)
    x, adjacency = recorded["x"], layer_inputs[1]["adjacency"]
    torch.testing.assert_close(recorded["h"], x + layer.graph(x, layer.ffn(x), adjacency))


def test_attention_mask_separates_matching_queries_denoising_queries_and_padding():
    queries = DenoisingQueries(None, None, None, is_valid=torch.tensor([[True, True, False]]))
    is_allowed = torch.block_diag(torch.ones(2, 2), torch.ones(2, 2), torch.ones(1, 1)).bool()
    assert torch.equal(queries.build_attention_mask(matching_query_count=2)[0], ~is_allowed)
