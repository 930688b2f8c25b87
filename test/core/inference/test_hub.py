import huggingface_hub
import pytest

from georeformer_core import InputError
from georeformer_core.inference.hub import BUNDLED_MODEL_PATH, find_model
from georeformer_core.inference.model_file import load_model


@pytest.fixture(autouse=True)
def hub_files(monkeypatch, tmp_path):
    """Mock the Hugging Face Hub with a dictionary from (repository, filename) to a local path."""
    files = {}

    def download_file(repository, filename):
        if (repository, filename) not in files:
            raise ConnectionError("no route")
        return str(files[repository, filename])

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return files


def test_failed_lanesegnet_download_explains_the_manual_import():
    with pytest.raises(InputError, match=r"huggingface.co/OpenDriveLab.*import-lanesegnet"):
        find_model("lanesegnet")


def test_lanesegnet_is_downloaded_and_converted_only_once(hub_files, official_checkpoint):
    name = "lanesegnet_r50_8x1_24e_olv2_subset_A"
    hub_files[f"OpenDriveLab/{name}", f"{name}.pth"] = official_checkpoint
    path = find_model("lanesegnet")
    hub_files.clear()
    assert find_model("lanesegnet") == path
    assert load_model(path).card.name == "lanesegnet"


@pytest.mark.parametrize(
    ("url", "repository", "filename"),
    [
        ("hf://team/lanes", "team/lanes", "model.safetensors"),
        ("hf://team/all/small/a.safetensors", "team/all", "small/a.safetensors"),
    ],
)
def test_hub_url_resolves_to_the_downloaded_file(hub_files, url, repository, filename):
    hub_files[repository, filename] = BUNDLED_MODEL_PATH
    assert find_model(url) == BUNDLED_MODEL_PATH


def test_hub_url_without_an_owner_is_rejected():
    with pytest.raises(InputError, match="hf://owner/name"):
        find_model("hf://lanes")
