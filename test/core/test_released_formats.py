"""Model files and checkpoints of the released format version 1 remain usable."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from georeformer_core import Camera, Pose, Predictor, Rig
from georeformer_core.inference.model_file import load_model
from support.command import run_command
from support.examples import collect_points

FIXTURES = Path(__file__).parents[1] / "fixtures/v1"


def load_input(camera_names):
    arrays = np.load(FIXTURES / "input.npz")
    images = {name: arrays[f"{name}.image"] for name in camera_names}
    cameras = [
        Camera(
            name=name,
            width_px=image.shape[1],
            height_px=image.shape[0],
            intrinsics=arrays[f"{name}.intrinsics"],
            ego_from_camera=Pose(arrays[f"{name}.rotation"], arrays[f"{name}.translation"]),
        )
        for name, image in images.items()
    ]
    return images, Rig(tuple(cameras))


@pytest.mark.parametrize("encoder", ["ipm", "bevformer"])
def test_released_model_file_predicts_as_the_released_code(encoder):
    path = str(FIXTURES / f"{encoder}.safetensors")
    predictor = Predictor.load(path, "cpu", "float32", compile=False)
    graph = predictor(*load_input(predictor.config.cameras))

    expected = np.load(FIXTURES / f"{encoder}_prediction.npz")
    elements = sorted(graph.elements, key=lambda element: element.id)
    confidences = [element.confidence for element in elements]
    boundary_types = [[segment.left.type, segment.right.type] for segment in graph.segments]
    assert [segment.id for segment in graph.segments] == expected["segment_ids"].tolist()
    assert boundary_types == expected["boundary_types"].tolist()
    np.testing.assert_allclose(collect_points(graph), expected["points"], atol=1e-3)
    np.testing.assert_allclose(confidences, expected["confidences"], atol=1e-5)
    np.testing.assert_allclose(graph.topology, expected["topology"], atol=1e-5)


def test_released_checkpoint_resumes_to_the_released_model(tmp_path, capsys):
    shutil.copy(FIXTURES / "last.ckpt", tmp_path)
    options = "--device", "cpu", "--precision", "float32", "--workers", 0
    assert run_command("train", FIXTURES / "recipe.yaml", "--out", tmp_path, *options) is None
    assert "Resuming after step 2." in capsys.readouterr().out

    resumed = load_model(tmp_path / "model.safetensors")
    expected = load_model(FIXTURES / "ipm.safetensors")
    assert resumed.card == expected.card
    saved = torch.load(FIXTURES / "last.ckpt", weights_only=True)["state"]["weights"]
    error = update = 0
    for name, parameter in expected.network.named_parameters():
        error += (resumed.network.get_parameter(name) - parameter).abs().sum()
        update += (saved[f"network.{name}"] - parameter).abs().sum()
    assert error < 0.02 * update  # allows for rounding on other CPUs
