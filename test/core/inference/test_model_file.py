import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from georeformer_core import InputError, Predictor
from georeformer_core.inference.hub import BUNDLED_MODEL_PATH
from georeformer_core.inference.model_file import load_model, save_model
from georeformer_core.model.network import ENCODER_CLASSES
from support.examples import make_tiny_model


@pytest.mark.parametrize("encoder", ENCODER_CLASSES)
def test_model_round_trips_through_a_file(tmp_path, encoder):
    model, path = make_tiny_model(encoder, name="é"), tmp_path / "model.safetensors"
    save_model(model, path)
    loaded = load_model(path)
    assert (loaded.card, loaded.network.config) == (model.card, model.network.config)
    torch.testing.assert_close(
        loaded.network.state_dict(), model.network.state_dict(), atol=0, rtol=0
    )


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda header, _: header.update(format_version=2, new_key=1), "format version 2.*Upgrade"),
        (lambda header, _: header.clear(), "no valid 'georeformer' metadata"),
        (lambda header, _: header["config"].update(width=4096), r"has shape \[.*expected \["),
        (lambda header, _: header["config"].update(width=-1), "config.width"),
        (lambda _, tensors: tensors.pop("decoder.priors"), "missing .* key 'decoder.priors'"),
        (lambda _, tensors: tensors.update(extra=torch.ones(1)), "unexpected .* key 'extra'"),
        (lambda _, tensors: tensors["decoder.queries"].fill_(torch.nan), "'decoder.queries'.*NaN"),
    ],
)
def test_invalid_model_file_is_rejected_with_its_path(tmp_path, corrupt, expected_message):
    with safe_open(BUNDLED_MODEL_PATH, "pt") as file:
        header = json.loads(file.metadata()["georeformer"])
    tensors = {key: tensor.clone() for key, tensor in load_file(BUNDLED_MODEL_PATH).items()}
    corrupt(header, tensors)
    path = tmp_path / "invalid.safetensors"
    save_file(tensors, path, {"georeformer": json.dumps(header)})
    with pytest.raises(InputError, match=f"invalid.safetensors: .*{expected_message}"):
        Predictor.load(path)


def test_checkpoint_given_as_a_model_is_identified_as_a_checkpoint(tmp_path):
    torch.save({"state_dict": {"weight": torch.ones(2)}}, tmp_path / "last.ckpt")
    expected_message = r"last\.ckpt: is a PyTorch checkpoint.*model\.safetensors"
    with pytest.raises(InputError, match=expected_message) as raised:
        Predictor.load(tmp_path / "last.ckpt")
    assert "truncated" not in str(raised.value)
