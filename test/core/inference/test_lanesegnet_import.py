import pytest
import torch

from georeformer_core import InputError
from georeformer_core.inference.lanesegnet_import import import_checkpoint
from georeformer_core.inference.model_file import load_model
from georeformer_core.model.config import LANESEGNET


def test_full_size_official_checkpoint_is_imported(official_checkpoint, full_size_model):
    official_state_dict = torch.load(official_checkpoint)["state_dict"]
    network = load_model(full_size_model).network
    assert network.config == LANESEGNET
    assert len(network.state_dict()) == len(official_state_dict) - 1  # all except `code_weights`
    assert torch.equal(
        network.decoder.layers[5].topology.target[4].weight,
        official_state_dict["lclc_head.MLP_o2.layers.2.weight"],
    )


def test_checkpoint_of_another_architecture_is_rejected(tmp_path):
    torch.save({"state_dict": {"fc.weight": torch.ones(2)}}, tmp_path / "other.pth")
    with pytest.raises(InputError, match=r"other\.pth: is not LaneSegNet"):
        import_checkpoint(tmp_path / "other.pth")
