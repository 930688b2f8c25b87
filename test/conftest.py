import json
import os
import shutil

import pytest
import torch

from georeformer_core.data.openlane import DataSet
from georeformer_core.inference.predictor import Predictor
from georeformer_core.simulation.dataset import simulate_dataset
from support.command import run_command
from support.reference import ROOT, get_reference_path

os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
# Shared memory reaches across network namespaces, so each test run uses its own domain.
os.environ["ROS_DOMAIN_ID"] = str(1 + os.getpid() % 100)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


def pytest_unconfigure(config):
    """End every run's output with a notice if the parity tests cannot run."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is not None and not (ROOT.parent / "shared/lanesegnet/fixture").is_dir():
        reporter.write_line(
            "NOT RUN: the LaneSegNet parity tests need ../shared/lanesegnet/fixture.", yellow=True
        )


@pytest.fixture(scope="session")
def simulated_root(tmp_path_factory):
    """The root of a simulated data set whose split `val` has two drives of three frames."""
    root = tmp_path_factory.mktemp("simulated")
    simulate_dataset(root, "val", scenes=2, frames=3, seed=3)
    return root


@pytest.fixture
def dataset_copy(simulated_root, tmp_path):
    """A copy of `simulated_root` that a test may modify."""
    return shutil.copytree(simulated_root, tmp_path / "data")


@pytest.fixture
def disable_timm_download(monkeypatch):
    """Make timm return random weights where pretrained ones are requested."""
    import timm

    create_model = timm.create_model
    monkeypatch.setattr(
        timm,
        "create_model",
        lambda name, **kwargs: create_model(name, **kwargs | {"pretrained": False}),
    )


@pytest.fixture(scope="session")
def frame(simulated_root):
    return next(iter(DataSet(simulated_root, "val")))


@pytest.fixture(scope="session")
def demo_predictor():
    return Predictor.load("demo", "cpu", "float32")


@pytest.fixture(scope="session")
def official_checkpoint(tmp_path_factory):
    """Random weights in the layout of the released LaneSegNet file."""
    shapes = json.loads(
        get_reference_path("lanesegnet/fixture/full_state_dict_shapes.json").read_text()
    )
    generator, state = torch.Generator().manual_seed(0), {}
    for key, shape in shapes.items():
        noise = torch.randn(shape, generator=generator)
        if not shape:
            state[key] = torch.tensor(0)
        elif "embed" in key and "mask" not in key:
            state[key] = noise
        elif len(shape) > 1:
            state[key] = noise / noise[0].numel() ** 0.5 * (0.5 if "reg_" in key else 1)
        else:
            state[key] = 0.05 * noise + key.endswith(("weight", "running_var"))
    path = tmp_path_factory.mktemp("official") / "lanesegnet.pth"
    torch.save({"meta": {"epoch": 24, "CLASSES": ["lane_segment"]}, "state_dict": state}, path)
    return path


@pytest.fixture(scope="session")
def full_size_model(official_checkpoint):
    path = official_checkpoint.with_suffix(".safetensors")
    assert run_command("import-lanesegnet", official_checkpoint, "--out", path) is None
    return path
