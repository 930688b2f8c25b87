"""Model files: one `.safetensors` file with the state dict, the config and the model card.

The config, the card and the format version are stored as JSON in the file's metadata.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import Field
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from georeformer_core.lane_graph import DEFAULT_MIN_CONFIDENCE
from georeformer_core.model.config import ModelConfig
from georeformer_core.model.network import GeoReFormer
from georeformer_core.utils.errors import InputError, error_context
from georeformer_core.utils.files import atomic_file
from georeformer_core.utils.schema import Settings, translate_validation_errors
from georeformer_core.utils.traffic_side import TrafficSide

FORMAT_VERSION = 1
_METADATA_KEY = "georeformer"
_ZIP_MAGIC = b"PK\x03\x04"  # `torch.save` writes a zip archive
_ARCHITECTURE_MISMATCH = (
    "The file was saved from a different architecture than its config describes."
)


class ModelCard(Settings):
    """A model's provenance, and the defaults that apply when it is used.

    Attributes:
        name: The model's display name.
        training_data: A description of the data that the weights were trained on.
        license: The license of the weights.
        min_confidence: The default confidence threshold for lane segments and crossings.
        min_route_confidence: The lower threshold that `ConfidenceFilter` applies to the segments
            of routes ahead of the vehicle, if any.
        traffic_side: The training data's traffic side, and the default for a rig that has none.
        ground_z: The road height, in meters, of the vehicle that the model was fine-tuned for.
    """

    name: str
    training_data: str
    license: str
    min_confidence: float = Field(DEFAULT_MIN_CONFIDENCE, ge=0, le=1)
    min_route_confidence: float | None = Field(None, ge=0, le=1)
    traffic_side: TrafficSide = "right"
    ground_z: float | None = None


class _Header(Settings):
    format_version: int
    card: ModelCard
    config: ModelConfig


@dataclass(frozen=True)
class Model:
    """The contents of a model file."""

    network: GeoReFormer
    card: ModelCard


def save_model(model: Model, path: Path) -> None:
    """Write `model` to `path` atomically."""
    header = _Header(format_version=FORMAT_VERSION, card=model.card, config=model.network.config)
    tensors = {key: value.cpu().contiguous() for key, value in model.network.state_dict().items()}
    with atomic_file(path) as temporary_path:
        temporary_path.write_bytes(save(tensors, {_METADATA_KEY: header.model_dump_json()}))


def load_model(path: Path) -> Model:
    """Load a model file. The network is on the CPU and in eval mode.

    Raises:
        InputError: The file is unreadable, is not a model file, has a newer format version, or
            contains tensors that do not match its config.
    """
    try:
        with safe_open(path, framework="pt") as file:
            header = _parse_header(path, file.metadata() or {})
            # The tensors are memory-mapped. Cloning protects them from later writes to the file.
            state_dict = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        if _is_zip_archive(path):
            raise InputError(
                f"{path}: is a PyTorch checkpoint (a torch.save archive), but a .safetensors model "
                "file is expected. For a training run, use the model.safetensors in its output "
                "directory. Convert a LaneSegNet .pth with `georeformer import-lanesegnet`."
            ) from error
        raise InputError(
            f"{path}: is truncated, or is not a .safetensors file ({error}). Copy or download it "
            "again. A training run writes its model to model.safetensors, and `georeformer "
            "import-lanesegnet` converts a LaneSegNet .pth."
        ) from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error}). Check the model's path.") from error
    with error_context(path):
        return Model(build_network(header.config, state_dict), header.card)


def build_network(config: ModelConfig, state_dict: dict[str, Tensor]) -> GeoReFormer:
    """Build a network in eval mode that takes ownership of the tensors in `state_dict`.

    Raises:
        InputError: A key is missing or unexpected, a shape differs, or a value is not finite.
    """
    with torch.device("meta"):  # no memory is allocated before the shapes are validated
        network = GeoReFormer(config)
    expected = network.state_dict()
    _check_state_dict(state_dict, expected)
    converted = {key: tensor.to(expected[key].dtype) for key, tensor in state_dict.items()}
    network.load_state_dict(converted, assign=True)
    return network.eval()


def _check_state_dict(actual: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
    for key in sorted(expected.keys() | actual.keys()):
        if key not in actual:
            raise InputError(f"missing state-dict key {key!r}. {_ARCHITECTURE_MISMATCH}")
        if key not in expected:
            raise InputError(f"unexpected state-dict key {key!r}. {_ARCHITECTURE_MISMATCH}")
        if actual[key].shape != expected[key].shape:
            raise InputError(
                f"state-dict key {key!r} has shape {list(actual[key].shape)}, expected "
                f"{list(expected[key].shape)}. {_ARCHITECTURE_MISMATCH}"
            )
        if not actual[key].isfinite().all():
            raise InputError(
                f"state-dict key {key!r} contains NaN or infinity. Either the file is corrupt or "
                "its training diverged. Copy it again, or use another model file."
            )


def _parse_header(path: Path, metadata: dict[str, str]) -> _Header:
    try:
        fields = json.loads(metadata[_METADATA_KEY])
        version = int(fields["format_version"])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: has no valid {_METADATA_KEY!r} metadata, so it is not a GeoReFormer model "
            "file. Use a file from `georeformer train` or `georeformer import-lanesegnet`."
        ) from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: has format version {version}, but this release reads versions up to "
            f"{FORMAT_VERSION}. Upgrade GeoReFormer."
        )
    with translate_validation_errors(path, "Copy or download the model file again."):
        return _Header.model_validate(fields)


def _is_zip_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC
