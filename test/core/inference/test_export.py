import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch

from georeformer_core import Pose
from georeformer_core.inference.export import INPUT_NAMES
from georeformer_core.inference.model_file import save_model
from georeformer_core.inference.output_decoding import decode_output
from georeformer_core.inference.preprocessing import Preprocessor
from support.command import run_command
from support.examples import make_tiny_model
from support.reference import ROOT

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")


class Export(NamedTuple):
    network: Any
    path: Path
    has_rig: bool
    expected_input_names: list[str]


@pytest.fixture(
    scope="module",
    params=[
        ("bevformer", True, True, ["images", "can_bus"]),
        ("bevformer", False, False, INPUT_NAMES[:-1]),
        ("ground", False, False, ["images", "view_camera", "view_uv", "view_share"]),
        ("ground+backbone", False, True, ["images"]),
    ],
    ids=["lanesegnet-with-rig", "bevformer", "ipm", "ipm-with-backbone"],
)
def export(request, simulated_root, tmp_path_factory):
    encoder, faults, has_rig, expected_input_names = request.param
    model, directory = make_tiny_model(encoder, faults), tmp_path_factory.mktemp("export")
    model_path, onnx_path = directory / "model.safetensors", directory / "model.onnx"
    save_model(model, model_path)
    rig_options = ("--data", simulated_root) if has_rig else ()
    assert run_command("export", "--model", model_path, "--out", onnx_path, *rig_options) is None
    return Export(model.network, onnx_path, has_rig, expected_input_names)


def test_graph_is_valid_and_has_only_standard_static_operators(export):
    model = onnx.load(export.path)
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {""}
    assert not {"Loop", "If", "NonZero"} & {node.op_type for node in model.graph.node}


def test_node_names_start_with_the_module_path(export):
    nodes = onnx.load(export.path).graph.node
    assert any(node.name.startswith("network.encoder.") for node in nodes)


def test_file_contains_no_local_paths(export):
    assert str(ROOT).encode() not in export.path.read_bytes()


def test_metadata_lists_the_cameras_in_input_order(export, frame):
    properties = {entry.key: entry.value for entry in onnx.load(export.path).metadata_props}
    cameras = json.loads(properties["georeformer"])["cameras"]
    preprocessor = Preprocessor(export.network.config, frame.read_cameras()[1])
    assert [camera["name"] for camera in cameras] == list(preprocessor.rig.names)


def test_onnx_runtime_matches_torch(export, frame):
    images, rig = frame.read_cameras()
    inputs = Preprocessor(export.network.config, rig)(images, Pose.planar(0, 0, 1))
    session = onnxruntime.InferenceSession(export.path, providers=["CPUExecutionProvider"])
    input_names = [argument.name for argument in session.get_inputs()]
    assert input_names == export.expected_input_names
    tensors = dict(zip(INPUT_NAMES, inputs.tensors, strict=True))
    outputs = session.run(None, {name: tensors[name].numpy() for name in input_names})

    detections = decode_output(export.network(inputs))
    if export.has_rig:  # the output is in the rig's frame, whose road is 0.33 m higher
        detections = detections._replace(lines_m=detections.lines_m + torch.tensor([0, 0, 0.33]))
    for actual, expected in zip(outputs, detections, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-3)
