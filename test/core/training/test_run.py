"""The set-up of a run and the model card that it writes."""

from dataclasses import replace

import numpy as np
import pytest

from georeformer_core import Pose, Rig
from georeformer_core.data.predictions import read_predictions
from georeformer_core.inference.model_file import load_model
from support.command import run_command
from support.examples import make_tiny_config
from support.site_bags import write_frames_to_bag, write_site
from support.training import write_recipe


def test_run_warns_of_overlapping_splits_and_rejects_changed_labels(dataset_copy, tmp_path, capsys):
    recipe = write_recipe(tmp_path, make_tiny_config("ground"), schedule={"epochs": 1})
    command = "train", recipe, "--data", dataset_copy, "--workers", 0, "--out", tmp_path / "run"
    assert run_command(*command) is None
    assert "such as val/00000, are in both the training and" in capsys.readouterr().out
    path = max(dataset_copy.rglob("*-ls.json"))
    path.write_text(path.read_text().replace('_type": 1', '_type": 2'))
    assert "(the training frames or their labels changed)" in run_command(*command)


def test_simulation_recipe_on_recorded_data_takes_its_name_and_license(simulated_root, tmp_path):
    overrides = "data.split=val", "schedule.epochs=1", "model.cameras=[ring_front_center]"
    options = [part for override in overrides for part in ("--set", override)]
    command = "train", "demo", "--data", simulated_root, "--out", tmp_path, "--workers", 0
    assert run_command(*command, *options) is None
    model_path = tmp_path / "model.safetensors"
    card = load_model(model_path).card
    assert (card.name, card.license) == (f"demo on {simulated_root.name}", "as the training data's")
    options = "--data", simulated_root, "--split", "val", "--out", tmp_path / "predictions.pkl"
    assert run_command("predict", "--model", model_path, *options) is None


@pytest.mark.parametrize("recipe_name", ["finetune", "plus"])
@pytest.mark.usefixtures("disable_timm_download")
def test_model_file_stores_the_cameras_and_the_traffic_side(
    six_camera_data, tmp_path, request, recipe_name
):
    options = ["--set", "schedule.epochs=1", "--workers", 0, "--out", tmp_path]
    if recipe_name == "plus":  # keeps the full width, which `--init lanesegnet` requires
        options += ["--init", request.getfixturevalue("full_size_model")]
        for override in "bev={rows: 10, columns: 20}", "decoder.queries=20", "decoder.layers=1":
            options += ["--set", f"model.{override}"]
        options += ["--set", "priors.grid=[2, 3]", "--set", "data.max_epoch_frames=1"]
    assert run_command("train", recipe_name, "--data", six_camera_data["left"], *options) is None
    model = load_model(tmp_path / "model.safetensors")
    assert model.card.traffic_side == "left"
    assert model.network.config.cameras[:2] == ("front", "front_left")


@pytest.mark.usefixtures("disable_timm_download")
def test_fine_tuned_model_predicts_a_bag_at_the_road_height_of_its_training_data(tmp_path):
    site = write_site(tmp_path, frame_count=2)
    raised_ego = Pose(translation=np.array([0, 0, 0.5]))
    cameras = [
        replace(camera, ego_from_camera=raised_ego.inverse() @ camera.ego_from_camera)
        for camera in site.rig.cameras
    ]
    bag_path = write_frames_to_bag(tmp_path / "bag", Rig(cameras), site.frames, footprint=False)
    bag_options = "--bag", bag_path, "--cameras", ",".join(site.rig.names)
    options = "--map", site.map_path, "--ground-z", -0.5, "--out", tmp_path / "data"
    assert run_command("from-bag", *bag_options, *options) is None
    options = "--data", tmp_path / "data", "--set", "schedule.epochs=1", "--workers", 0
    assert run_command("train", "finetune", *options, "--out", tmp_path / "run") is None

    model_path, output_path = tmp_path / "run/model.safetensors", tmp_path / "predictions.pkl"
    assert run_command("predict", *bag_options, "--model", model_path, "--out", output_path) is None
    graph = next(iter(read_predictions(output_path).values()))
    assert graph.segments[0].centerline[:, 2].mean() == pytest.approx(-0.5, abs=0.2)
