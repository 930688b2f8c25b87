import numpy as np
import pytest

from georeformer_core import InputError
from georeformer_core.training.recipe import load_recipe
from georeformer_core.training.simulated_dataset import SimulatedDataset
from support.training import load_batch


def make_dataset(recipe):
    return SimulatedDataset(recipe.model, recipe.data.simulation)


@pytest.fixture(scope="module")
def mixed_recipe():
    settings = "varied=0.5", "other_rigs=0.5", "natural=1", "towns=2", "rigs=2", "fixed=false"
    overrides = [f"data.simulation.{setting}" for setting in settings]
    return load_recipe("small/paper", [*overrides, "augmentation.drop_cameras=1"])


def test_samples_mix_rigs_and_looks(mixed_recipe):
    dataset = make_dataset(mixed_recipe)
    samples = [dataset.get_sample(0, np.random.default_rng(seed)) for seed in range(12)]
    first_cameras = {sample.preprocessor.rig.names[0] for sample in samples}
    assert first_cameras == {"ring_front_center", "camera0"}
    # Only the varied look has slopes.
    assert {bool(sample.world_from_ego.translation[2]) for sample in samples} == {False, True}


def test_batch_combines_rigs_with_dropped_cameras(mixed_recipe):
    keys = [(0, index) for index in range(4)]
    inputs = load_batch(make_dataset(mixed_recipe), mixed_recipe, keys).inputs
    assert inputs.images.shape[0] == 4
    assert (inputs.views.share.mean(dim=1) < 0.97).all()


@pytest.mark.parametrize(
    ("fraction", "town_count"), [(0.7, 7), (0.3, 20), (0.1, 50), (0, 9), (1, 9)]
)
def test_fraction_of_natural_layouts_holds_for_few_towns(monkeypatch, fraction, town_count):
    layouts = []
    monkeypatch.setattr(
        "georeformer_core.simulation.scene_config.generate_town",
        lambda rng, name, layout: layouts.append(layout),
    )
    renderer = make_dataset(load_recipe("demo", [f"data.simulation.natural={fraction}"]))._renderer
    for town_index in range(town_count):
        renderer.create_maps(town_index)
    assert abs(layouts.count("natural") - fraction * town_count) <= 1


@pytest.mark.parametrize(
    "override", ["data.simulation.fixed=true", "model.encoder={kind: bevformer}"]
)
def test_replay_is_rejected_with_fixed_frames_or_an_image_backbone(override):
    recipe = load_recipe("demo", ["data.simulation.other_rigs=0", override])
    with pytest.raises(InputError, match="replay needs the IPM encoder"):
        make_dataset(recipe)
