import numpy as np
import pytest
import torch

from georeformer_core.data.openlane import DataSet
from georeformer_core.experiments.explain import trace_queries
from georeformer_core.inference.hub import find_model
from georeformer_core.inference.model_file import Model, ModelCard, load_model, save_model
from support.command import run_command
from support.examples import make_random_network, make_tiny_config

CPU = torch.device("cpu")


def make_model(has_gates):
    config = make_tiny_config("ground", topo_ffn=has_gates, geometric_priors=has_gates)
    card = ModelCard(name="$x^$", training_data="", license="")  # invalid as Matplotlib mathtext
    return Model(make_random_network(config), card)


def test_traces_start_at_the_priors_and_end_at_the_prediction(frame, demo_predictor):
    model = load_model(find_model("demo"))
    traces = trace_queries(model, [frame], CPU)
    segment = demo_predictor(*frame.read_cameras()).segments[0]
    assert traces.find_most_active_query(0.4) == traces.class_scores[0].max(axis=-1).argmax()
    np.testing.assert_allclose(
        traces.lines_m[0, -1, segment.id, 0, [0, -1]], segment.centerline[[0, -1], :2], atol=1e-2
    )
    priors_m = (model.network.decoder.priors.numpy() - 0.5) * [102.4, 51.2]
    np.testing.assert_allclose(traces.initial_lines_m, priors_m, atol=1e-3)


def test_gates_are_recorded_by_layer(simulated_root):
    model = make_model(has_gates=True)
    gate = model.network.decoder.layers[1].graph.gate
    gate.weight.zero_()
    gate.bias.zero_()
    gates = trace_queries(model, DataSet(simulated_root, "val"), CPU).gates
    assert (gates[:, 1] == 0.5).all()
    assert (gates[:, 0] < 0.2).all()


@pytest.mark.parametrize("has_gates", [True, False])
def test_explain_plots_the_last_prior_and_rejects_the_next_index(
    simulated_root, tmp_path, has_gates
):
    model_path, figure_path = tmp_path / "model.safetensors", tmp_path / "figure.svg"
    save_model(make_model(has_gates), model_path)
    data = "--data", simulated_root, "--split", "val"
    command = "explain", "--model", model_path, *data, "--out", figure_path
    assert "0 to 11" in run_command(*command, "--prior", 12)
    assert run_command(*command, "--prior", 11, "--scenes", 2) is None
    assert "Query 11 starts" in figure_path.read_text()
