"""Loads `torch.save` files without executing the code that their pickles reference."""

from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch

from georeformer_core.utils.errors import InputError


def load_checkpoint_safely(path: Path) -> dict[str, Any]:
    """Load a checkpoint onto the CPU with `weights_only=True`.

    Every class or function that is not on torch's allowlist is replaced by a stub, so a checkpoint
    whose metadata contains arbitrary objects still yields its tensors.

    Raises:
        InputError: `path` is missing, is corrupt, or does not contain a dictionary.
    """
    if not path.is_file():
        raise InputError(f"{path}: is not a file. Check the checkpoint's path.")
    try:
        unsafe_names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_make_stub(name), name) for name in unsafe_names]):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a corrupt archive or pickle can raise almost any exception
        raise InputError(
            f"{path}: is truncated, or is not a PyTorch checkpoint. Copy or download it again."
        ) from error
    if not isinstance(checkpoint, dict):
        raise InputError(
            f"{path}: contains a {type(checkpoint).__name__}, but a checkpoint contains a dict. "
            "Check the checkpoint's path."
        )
    return checkpoint


class _ObjectStub:
    """Accepts any constructor arguments and any pickled state, and discards them."""

    def __init__(self, *_: object, **__: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


class _DictStub:
    """Replaces dict subclasses such as mmcv's `ConfigDict`, which torch refuses to populate."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def _make_stub(qualified_name: str) -> type:
    base = _DictStub if qualified_name.lower().endswith("dict") else _ObjectStub
    return type("Stub", (base,), {})
