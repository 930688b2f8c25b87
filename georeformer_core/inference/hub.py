"""Resolves a model name to a local file, downloading it from the Hugging Face Hub if necessary."""

import logging
import re
from pathlib import Path

from georeformer_core.inference.lanesegnet_import import import_checkpoint
from georeformer_core.inference.model_file import FORMAT_VERSION, save_model
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.files import get_cache_directory

BUNDLED_MODEL_PATH = Path(__file__).with_name("demo.safetensors")
LANESEGNET_REPOSITORY = "OpenDriveLab/lanesegnet_r50_8x1_24e_olv2_subset_A"
LANESEGNET_CHECKPOINT = "lanesegnet_r50_8x1_24e_olv2_subset_A.pth"


def find_model(model: str | Path) -> Path:
    """Return the path of a model file.

    Args:
        model: A file path, `demo` for the bundled model, `lanesegnet` for the official LaneSegNet
            weights, or `hf://owner/name[/file]`, where the file defaults to `model.safetensors`.

    Raises:
        InputError: The file does not exist, the URL is malformed, or the download fails.
    """
    if model == "demo":
        return BUNDLED_MODEL_PATH
    if model == "lanesegnet":
        return _fetch_lanesegnet()
    if str(model).startswith("hf://"):
        match = re.fullmatch(r"hf://([^/]+/[^/]+)(?:/(.+))?/?", str(model))
        if match is None:
            raise InputError(
                f"{model}: is not a valid Hugging Face model URL. "
                "Expected hf://owner/name or hf://owner/name/file."
            )
        repository, filename = match[1], match[2] or "model.safetensors"
        return _download_file(repository, filename, "pass its path as the model")
    path = Path(model).expanduser()
    if not path.is_file():
        raise InputError(
            f"{path}: is not a file. Expected the path of a .safetensors model file, demo, "
            "lanesegnet or hf://owner/name."
        )
    return path


def _fetch_lanesegnet() -> Path:
    """Download and convert the official checkpoint, unless the cache already has the result."""
    path = get_cache_directory() / f"lanesegnet-{FORMAT_VERSION}.safetensors"
    if not path.is_file():
        logging.getLogger(__name__).warning(
            "Downloading LaneSegNet's weights. They were trained on OpenLane-V2, whose license "
            "(CC BY-NC-SA 4.0) excludes commercial use."
        )
        checkpoint_path = _download_file(
            LANESEGNET_REPOSITORY,
            LANESEGNET_CHECKPOINT,
            "convert it with `georeformer import-lanesegnet`",
        )
        save_model(import_checkpoint(checkpoint_path), path)
    return path


def _download_file(repository: str, filename: str, manual_step: str) -> Path:
    """Download one file. On failure, the error suggests `manual_step` after a manual download."""
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(repository, filename))
    except Exception as error:  # huggingface_hub propagates the exceptions of its HTTP library
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"https://huggingface.co/{repository}: cannot download {filename} ({cause}). "
            f"Download it manually and {manual_step}."
        ) from error
