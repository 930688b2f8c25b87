import pytest
import timm
import torch

from georeformer_core import InputError
from georeformer_core.inference.model_file import Model, ModelCard, load_model, save_model
from georeformer_core.model.network import GeoReFormer
from georeformer_core.training.initialization import copy_compatible_weights, initialize_weights
from georeformer_core.training.recipe import Recipe, load_recipe
from support.command import run_command
from support.examples import make_random_network, make_tiny_config
from support.training import write_recipe

BASELINE = {"geometric_priors": False, "bounded_refinement": False, "topo_ffn": False}


def test_init_from_lanesegnet_copies_and_reports_the_compatible_weights(
    simulated_root, tmp_path, capsys
):
    source = make_random_network(make_tiny_config(faults=True, **BASELINE))
    card = ModelCard(name="source", training_data="roads", license="non-commercial")
    save_model(Model(source, card), tmp_path / "source.safetensors")
    schedule = {"epochs": 1, "batch_size": 6, "learning_rate": 1e-9}
    recipe = write_recipe(
        tmp_path, make_tiny_config(), schedule=schedule, backbone_weights="unused"
    )
    command = "train", recipe, "--data", simulated_root, "--workers", 0, "--out", tmp_path / "run"
    assert run_command(*command, "--init", tmp_path / "source.safetensors") is None

    _, copied, new, ignored, *_ = capsys.readouterr().out.splitlines()
    assert all(name in copied for name in ("encoder.backbone", "decoder.queries", "heads.classes"))
    assert new.endswith(": decoder.priors, decoder.graph, decoder.heads.step, decoder.topology")
    assert "encoder.can_bus" in ignored
    model = load_model(tmp_path / "run/model.safetensors")
    actual, expected = model.network.encoder.state_dict(), source.encoder.state_dict()
    torch.testing.assert_close(actual, {key: expected[key] for key in actual})
    assert "non-commercial" in model.card.training_data


def test_init_without_any_compatible_weights_is_rejected():
    config = make_tiny_config().model_copy(update={"width": 8})
    with pytest.raises(InputError, match="none of its weights fit"):
        initialize_weights(GeoReFormer(config), Recipe(name="tiny", model=config, init="demo"))


def test_camera_embeddings_are_copied_by_camera_name():
    source = make_random_network(make_tiny_config())
    cameras = "new", source.config.cameras[3]
    network = GeoReFormer(source.config.model_copy(update={"cameras": cameras}))
    assert copy_compatible_weights(network, source) == set(source.state_dict())
    assert torch.equal(network.encoder.camera_embeddings[1], source.encoder.camera_embeddings[3])


def test_step_heads_are_not_copied_if_the_step_scale_differs():
    source = make_random_network(make_tiny_config())
    network = GeoReFormer(make_tiny_config(step_scale=1))
    new_keys = set(network.state_dict()) - copy_compatible_weights(network, source)
    assert {key.split(".")[4] for key in new_keys} == {"step"}


def test_paper_recipe_loads_the_imagenet_backbone(monkeypatch):
    recipe = load_recipe("paper").model_copy(update={"model": make_tiny_config(**BASELINE)})
    network = GeoReFormer(recipe.model)
    create_model, backbones = timm.create_model, {}

    def create_tiny_backbone(name, pretrained, **options):
        backbones[name] = create_model(name, channels=(4, 8, 16, 32), **options)
        return backbones[name] if pretrained else None

    monkeypatch.setattr(timm, "create_model", create_tiny_backbone)
    initialize_weights(network, recipe)
    torch.testing.assert_close(
        network.encoder.backbone.resnet.state_dict(), backbones["resnet50.tv_in1k"].state_dict()
    )


def test_frozen_backbone_without_weights_raises_input_error():
    recipe = load_recipe("finetune", ["backbone_weights=null"])
    with pytest.raises(InputError, match="would keep random weights"):
        initialize_weights(GeoReFormer(recipe.model), recipe)


@pytest.mark.usefixtures("disable_timm_download")
def test_provenance_names_the_backbone_weights_and_the_initial_model():
    recipe = load_recipe("finetune")
    provenance = initialize_weights(GeoReFormer(recipe.model), recipe).provenance
    assert provenance.startswith(f"{recipe.backbone_weights} (backbone) and demo: ")
