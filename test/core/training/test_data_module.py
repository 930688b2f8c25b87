import json

import pytest

from georeformer_core import InputError
from georeformer_core.data.openlane import DataSet
from georeformer_core.training.recipe import load_recipe
from support.training import make_data_module


@pytest.mark.parametrize("recipe_name", ["finetune", "plus"])
def test_model_adapts_to_the_cameras_without_upscaling(six_camera_data, recipe_name):
    root = six_camera_data["right"]
    config = make_data_module(root, recipe_name=recipe_name).recipe.model
    rig = next(iter(DataSet(root, "train"))).read_rig()
    assert config.cameras == rig.names
    assert config.images.width_px == rig.cameras[0].width_px
    assert config.images.height_px < rig.cameras[0].height_px


def test_explicit_cameras_are_kept(six_camera_data):
    data_module = make_data_module(six_camera_data["right"], "model.cameras=[front, rear]")
    assert data_module.recipe.model.cameras == ("front", "rear")


def test_published_recipe_is_unchanged_on_ring_cameras(simulated_root):
    data_module = make_data_module(simulated_root, "data.split=val", recipe_name="plus")
    assert data_module.recipe == load_recipe("plus", ["data.split=val"])


def test_segments_with_different_cameras_are_rejected(dataset_copy):
    for path in dataset_copy.glob("val/00000/info/*"):
        info = json.loads(path.read_text())
        del info["sensor"]["ring_side_left"]
        path.write_text(json.dumps(info))
    with pytest.raises(InputError, match=r"model\.cameras="):
        make_data_module(dataset_copy, "data.split=val")


def test_unlabeled_default_validation_split_is_skipped(dataset_copy):
    for path in dataset_copy.glob("val/*/info/*"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"annotation": None}))
    assert make_data_module(dataset_copy, "data.split=val").validation_split is None


def test_missing_explicit_validation_split_is_rejected(simulated_root):
    data_module = make_data_module(simulated_root, "data.split=val", "data.validation_split=vall")
    with pytest.raises(InputError, match="no split 'vall'"):
        data_module.compute_run_identity()
