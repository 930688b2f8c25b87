"""The equations of paper section III-D, on examples with closed-form results."""

import math

import pytest
import torch

from georeformer_core.model.topo_ffn import (
    BlendedAdjacency,
    GatedGraphConvolution,
    SerialGraphConvolution,
)

# Three queries of width 1, connected as 0 -> 1 -> 2.
X = torch.tensor([[0.0], [1.0], [-1.0]])
MLP_X = torch.tensor([[1.0], [2.0], [3.0]])
ADJACENCY = torch.tensor([[0, 1, 0], [0, 0, 0.5], [0, 0, 0]])


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


def set_gcn_weights(module):
    """Set W_s = 1, W_f = 10 and W_b = 100, for which GCN(MLP_X, ADJACENCY) is 21, 117 and 103."""
    module.own.weight.fill_(1)
    module.successors.weight.fill_(10)
    module.predecessors.weight.fill_(100)
    return module


def test_gated_convolution_distinguishes_successors_from_predecessors():
    module = set_gcn_weights(GatedGraphConvolution(1))
    module.gate.weight.fill_(math.log(3))  # the gates are 1/2, 3/4 and 1/4
    module.gate.bias.zero_()
    graph_term = module(X, MLP_X, ADJACENCY) - MLP_X
    assert graph_term.flatten().tolist() == pytest.approx([10.5, 87.75, 25.75])


def test_global_gate_scales_all_queries_equally():
    module = set_gcn_weights(GatedGraphConvolution(1, per_query=False))
    module.gate.bias.zero_()
    graph_term = module(X, MLP_X, ADJACENCY) - MLP_X
    assert graph_term.flatten().tolist() == pytest.approx([10.5, 58.5, 51.5])


def test_serial_convolution_downweights_neighbors_and_has_no_residual_path():
    module = set_gcn_weights(SerialGraphConvolution(1))
    module.output.weight.fill_(1)
    assert module(X, MLP_X, ADJACENCY).flatten().tolist() == pytest.approx([13, 71, 63])


def test_gate_is_initialized_almost_closed_for_every_query():
    gate = GatedGraphConvolution(8).gate(torch.randn(5, 8)).sigmoid()
    assert gate.flatten().tolist() == pytest.approx([1 / (1 + math.e**3)] * 5)


def test_adjacency_blends_similarity_with_end_to_start_proximity():
    head = BlendedAdjacency(2)
    head.source, head.target = torch.nn.Identity(), torch.nn.Identity()
    head.blend_logit.fill_(math.log(1 / 3))  # 0.25 similarity and 0.75 proximity
    queries = torch.tensor([[[1.0, 0.0], [math.log(3), 0.0]]])
    centerlines_m = torch.tensor([[[[0.0, 0, 0], [0.5, 0, 0]], [[1.5, 1, 0], [90, 0, 0]]]])
    adjacency = head(queries, centerlines_m).sigmoid()[0]
    assert adjacency[0, 1] == pytest.approx(0.25 * 0.75 + 0.75 * math.exp(-(2**2) / 10))
    assert adjacency[1, 0] == pytest.approx(0.25 * 0.75)
    assert adjacency[0, 0] == pytest.approx(0.25 / (1 + math.exp(-1)))  # no proximity to itself
