import re

import pytest
import torch

from georeformer_core import InputError
from georeformer_core.model.config import LANESEGNET, ModelConfig
from georeformer_core.model.network import GeoReFormer
from georeformer_core.training.recipe import Recipe, ScheduleConfig, load_recipe


def load_recipe_text(directory, text, *overrides):
    path = directory / "recipe.yaml"
    path.write_text(text)
    return load_recipe(str(path), overrides)


def test_shipped_recipes_are_the_published_models():
    assert load_recipe("paper").model == ModelConfig()
    assert load_recipe("lanesegnet").model == LANESEGNET
    assert load_recipe("paper").schedule == ScheduleConfig()


@pytest.mark.parametrize("names", [("plus", "paper"), ("small/plus", "small/paper")])
def test_plus_has_the_parameters_data_and_schedule_of_the_paper(names):
    plus, paper = map(load_recipe, names)
    with torch.device("meta"):
        plus_shapes, paper_shapes = (
            [parameter.shape for parameter in GeoReFormer(recipe.model).parameters()]
            for recipe in (plus, paper)
        )
    assert plus_shapes == paper_shapes
    assert plus.data == paper.data
    assert plus.schedule.model_copy(update={"muon_rate_factor": 0}) == paper.schedule


def test_every_key_has_a_description():
    schema = Recipe.model_json_schema()
    for section in schema, *schema["$defs"].values():
        for key, field in section.get("properties", {}).items():
            assert field.get("description", "").endswith("."), key


def test_extends_merges_key_by_key(tmp_path):
    (tmp_path / "base.yaml").write_text("extends: demo\nname: base\nschedule: {epochs: 2}")
    recipe = load_recipe_text(tmp_path, "extends: base.yaml\nmodel: {encoder: {kind: bevformer}}")
    assert (recipe.name, recipe.schedule.epochs, recipe.schedule.batch_size) == ("recipe", 2, 8)
    assert (recipe.model.encoder, recipe.model.width) == (ModelConfig().encoder, 96)


def test_extends_keeps_the_keys_of_the_same_encoder_kind(tmp_path):
    (tmp_path / "base.yaml").write_text("model: {encoder: {layers: 2}}")
    recipe = load_recipe_text(tmp_path, "extends: base.yaml\nmodel: {encoder: {kind: bevformer}}")
    assert recipe.model.encoder.layers == 2


def test_file_may_have_a_byte_order_mark_crlf_and_scientific_notation(tmp_path):
    recipe = load_recipe_text(tmp_path, "\ufeffschedule:\r\n  learning_rate: 2e-3\r\n")
    assert (recipe.name, recipe.schedule.learning_rate) == ("recipe", 0.002)


def test_override_creates_missing_sections(tmp_path):
    recipe = load_recipe_text(tmp_path, "seed: 1", "model.decoder.topo_ffn=false")
    assert recipe.model.decoder.topo_ffn is False


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("schedule: {epoch: 3}", "schedule.epoch: unknown key"),
        (
            "schedule: {epochs: 3}\nschedule: {batch_size: 2}",
            'line 2: found duplicate key "schedule"',
        ),
        ("model: {encoder: {layers: 0}}", "model.encoder.layers: [^;]*$"),
        ("model: {encoder: {kind: unet}}", "model.encoder: .*'unet'"),
        ("extends: recipe.yaml", "extends itself"),
        ("extends: papr", "papr: is neither a file nor a shipped recipe"),
        ("a: [", "not valid YAML"),
        ("", "key: value"),
    ],
)
def test_error_in_a_file_names_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"recipe.yaml: .*{cause}"):
        load_recipe_text(tmp_path, text, "seed=1")


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("schedule.epoch=3", "schedule.epoch: unknown key"),
        ("shedule.epochs=3", "shedule: unknown key"),
        (
            "model.encoder.chanels=[8, 8, 8, 8]",
            "model.encoder.chanels: unknown key. Did you mean model.encoder.channels",
        ),
        ("model.encoder.kind=bevformer", "model.encoder.channels: unknown key"),
        ("schedule.epochs=0", "schedule.epochs: Input should be greater than 0"),
        ("model.bev.rows=5", "model: "),
    ],
)
def test_error_in_an_override_names_that_argument_and_the_typed_key(override, cause):
    with pytest.raises(InputError, match=f"^{re.escape(f'--set {override}: {cause}')}"):
        load_recipe("demo", ["schedule.batch_size=2", override, "seed=1"])
