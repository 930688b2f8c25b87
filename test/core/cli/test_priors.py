import numpy as np
import PIL.Image
import pytest

from georeformer_core.data.openlane import DataSet
from support.command import run_command
from support.reference import get_reference_path

BEV_SIZE_M = [102.4, 51.2]


def compute_priors(root, split, output_path, *options):
    arguments = "--data", root, "--split", split, "--out", output_path
    assert run_command("priors", *arguments, *options) is None
    return np.load(output_path)


def test_priors_command_writes_normalized_lines_and_a_plot(simulated_root, tmp_path):
    options = "--queries", 30, "--grid", 3, 4, "--plot", tmp_path / "priors.png"
    priors = compute_priors(simulated_root, "val", tmp_path / "priors.npy", *options)
    assert priors.shape == (30, 10, 2)
    assert 0 <= priors.min() < priors.max() <= 1
    assert PIL.Image.open(tmp_path / "priors.png").format == "PNG"


@pytest.fixture(scope="module")
def centerline_root():
    return get_reference_path("data/openlane_centerlines")


@pytest.fixture(scope="module")
def centerline_priors(centerline_root, tmp_path_factory):
    return compute_priors(centerline_root, "train", tmp_path_factory.mktemp("priors") / "first.npy")


def test_priors_are_deterministic(centerline_root, centerline_priors, tmp_path):
    repeated = compute_priors(centerline_root, "train", tmp_path / "second.npy")
    np.testing.assert_array_equal(repeated, centerline_priors)


def test_priors_start_at_labeled_centerlines(centerline_root, centerline_priors):
    frames = DataSet(centerline_root, "train")
    label_starts_m = np.array([line[0, :2] for frame in frames for line in frame.centerlines])
    prior_starts_m = (centerline_priors[:, None, 0] - 0.5) * BEV_SIZE_M
    assert np.linalg.norm(prior_starts_m - label_starts_m, axis=-1).min(axis=1).max() < 1e-3
