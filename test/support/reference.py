"""Reference data in ../shared, outside the repository. A test skips if its data is absent."""

from functools import cache
from pathlib import Path

import pytest
from safetensors.torch import load_file

from georeformer_core.inference.lanesegnet_import import convert_state_dict
from georeformer_core.inference.model_file import build_network
from georeformer_core.model.config import LANESEGNET, ModelConfig

ROOT = Path(__file__).parents[2]

# The reduced LaneSegNet with which the reference tensors were recorded.
REFERENCE_CONFIG = ModelConfig.model_validate(
    LANESEGNET.model_dump()
    | {
        "images": {"height_px": 128, "width_px": 160},
        "bev": {"rows": 20, "columns": 40},
        "encoder": {"resnet_channels": 8, "layers": 2},
        "decoder": LANESEGNET.decoder.model_dump() | {"layers": 3, "queries": 24},
        "width": 64,
        "ffn_width": 128,
    }
)


def get_reference_path(name):
    """Return the path of `name` in ../shared, or skip the calling test if it does not exist."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/{name}")
    return path


@cache
def load_reference_tensors(name):
    """Load a set of tensors, such as `inputs` or `outputs`, recorded from the official code."""
    return load_file(get_reference_path(f"lanesegnet/fixture/{name}.safetensors"))


def load_reference_network():
    """Build this project's network with the weights that produced the reference tensors."""
    state_dict = convert_state_dict(load_reference_tensors("weights"), REFERENCE_CONFIG)
    return build_network(REFERENCE_CONFIG, state_dict)
