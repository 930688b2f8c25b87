"""Reproducibility of simulated data sets. The `simulated` fixture has the split val and seed 3."""

import numpy as np
import pytest

from georeformer_core.data.openlane import DataSet
from georeformer_core.simulation.dataset import simulate_dataset
from support.command import run_command
from support.examples import collect_points


def simulate_varied_scene(root):
    """Return the first scene of `simulated` in the varied look, through the six-camera rig."""
    options = "--split", "val", "--scenes", 1, "--frames", 3, "--seed", 3, "--look", "varied"
    assert run_command("simulate", "--out", root, *options, "--rig", "six") is None
    return DataSet(root, "val", "00000")


@pytest.fixture(scope="module")
def varied_scene(tmp_path_factory):
    return simulate_varied_scene(tmp_path_factory.mktemp("varied") / "data")


def test_same_seed_gives_identical_files(simulated_root, tmp_path):
    simulate_dataset(tmp_path, "val", 1, 3, seed=3)
    expected, actual = (next(iter(DataSet(root, "val"))) for root in (simulated_root, tmp_path))
    assert actual.read_cameras() == expected.read_cameras()
    assert actual.path.read_text() == expected.path.read_text()


def test_another_split_with_the_same_seed_has_another_drive(simulated_root, tmp_path):
    simulate_dataset(tmp_path, "train", 1, 1, seed=3)
    val_frame = next(iter(DataSet(simulated_root, "val")))
    train_frame = next(iter(DataSet(tmp_path, "train")))
    assert not np.allclose(val_frame.world_from_ego.matrix, train_frame.world_from_ego.matrix)


def test_varied_look_and_another_rig_keep_the_drive(simulated_root, varied_scene):
    for clear, varied in zip(DataSet(simulated_root, "val", "00000"), varied_scene, strict=True):
        expected_xy = collect_points(clear.labels)[:, :2]
        np.testing.assert_allclose(collect_points(varied.labels)[:, :2], expected_xy, atol=1e-3)


def test_varied_look_has_nonzero_label_heights(varied_scene):
    assert all(collect_points(frame.labels)[:, 2].any() for frame in varied_scene)


def test_rig_option_selects_the_cameras(varied_scene):
    assert {len(frame.sensors) for frame in varied_scene} == {6}


def test_same_seed_gives_identical_images_in_the_varied_look(varied_scene, tmp_path):
    for expected, actual in zip(
        varied_scene, simulate_varied_scene(tmp_path / "data"), strict=True
    ):
        assert actual.read_cameras() == expected.read_cameras()
