"""Pickle I/O for OpenLane-V2 submissions, which contain built-in containers and NumPy arrays.

Loading uses a restricted unpickler, so a file from a third party cannot execute code. Dumping
streams the results and stores arrays in a form that both NumPy 1 and NumPy 2 can load.
"""

import io
import pickle
from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import IO, Any

import numpy as np

from georeformer_core.utils.errors import InputError

# The last protocol with explicit memo indices, which allows concatenating separate pickles.
_PROTOCOL = 3
_ALLOWED_DTYPE_KINDS = "biufU"  # Boolean, signed, unsigned, floating point, Unicode string


def dump_streaming(
    header: dict[str, object],
    items_key: str,
    items: Iterable[tuple[object, object]],
    file: IO[bytes],
) -> None:
    """Pickle `header | {items_key: dict(items)}` to `file`, with one item in memory at a time."""
    file.write(pickle.PROTO + bytes([_PROTOCOL]))
    file.write(_encode_value(header) + _encode_value(items_key) + pickle.EMPTY_DICT)
    for key, value in items:
        file.write(_encode_value(key) + _encode_value(value) + pickle.SETITEM)
    file.write(pickle.SETITEM + pickle.STOP)


def load_restricted(file: IO[bytes]) -> Any:
    """Unpickle `file`, allowing only built-in containers, scalars and NumPy arrays.

    Raises:
        InputError: The file is corrupt, references any other global, or has an object array.
    """
    try:
        return _RestrictedUnpickler(file).load()
    except InputError:
        raise
    except Exception as error:  # a corrupt pickle can raise almost any exception type
        raise InputError(
            f"is truncated or is not a pickle file ({error}). Write the file again."
        ) from error


def _encode_value(value: object) -> bytes:
    """Return the opcodes that push `value` on the unpickler's stack, without PROTO and STOP."""
    buffer = io.BytesIO()
    _PortablePickler(buffer, _PROTOCOL).dump(value)
    return buffer.getvalue()[2:-1]


class _PortablePickler(pickle.Pickler):
    def reducer_override(self, obj: object) -> Any:
        # NumPy 2 pickles reference `numpy._core`, which the official kit's NumPy 1.23 lacks.
        if isinstance(obj, np.ndarray):
            return np.ndarray, (obj.shape, obj.dtype.str, bytearray(obj.tobytes()))
        return NotImplemented


@lru_cache
def _parse_dtype(type_code: Any) -> np.dtype[Any]:
    dtype = np.dtype(type_code)
    if dtype.kind not in _ALLOWED_DTYPE_KINDS:
        raise InputError(f"contains an array of dtype {dtype}. Store numeric arrays only.")
    return dtype


class _DtypeProxy:
    """Replaces `np.dtype`, whose `__setstate__` could turn a numeric dtype into an object dtype."""

    def __init__(self, type_code: str, *_: object) -> None:
        self.dtype = _parse_dtype(type_code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        byte_order = state[1]
        self.dtype = _parse_dtype(self.dtype.newbyteorder(byte_order).str)


class _UnpickledArray(np.ndarray[Any, Any]):
    """An array whose pickled state holds a `_DtypeProxy`."""

    __slots__ = ()

    def __setstate__(self, state: Any) -> None:
        version, shape, proxy, is_fortran_order, data = state
        np.ndarray.__setstate__(self, (version, shape, proxy.dtype, is_fortran_order, data))


def _to_immutable_bytes(buffer: Any) -> bytes:
    """Copy a mutable buffer, which later opcodes could resize while an array points into it."""
    return buffer if type(buffer) is bytes else bytes(memoryview(buffer))


# The allowlist of globals, by (module, name), with the constructor that replaces each one.
_ALLOWED_GLOBALS: dict[tuple[str, str], Callable[..., object]] = {
    ("builtins", "bytearray"): lambda data=b"": _to_immutable_bytes(data),
    ("collections", "OrderedDict"): lambda *items: OrderedDict(*items),
    ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),  # bytes in protocol 2
    ("__builtin__", "bytes"): lambda: b"",
    ("numpy", "dtype"): lambda *arguments: _DtypeProxy(*arguments),
    ("numpy", "ndarray"): lambda shape, type_code, data: _UnpickledArray(
        shape, _parse_dtype(type_code), _to_immutable_bytes(data)
    ),
    ("numpy.core.multiarray", "_reconstruct"): lambda *_: _UnpickledArray(0),
    ("numpy.core.multiarray", "scalar"): lambda proxy, data: np.frombuffer(
        data, proxy.dtype
    ).item(),
    ("numpy.core.numeric", "_frombuffer"): lambda data, proxy, shape, order: _UnpickledArray(
        shape, _parse_dtype(proxy.dtype), _to_immutable_bytes(data), order=order
    ),
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        constructor = _ALLOWED_GLOBALS.get((module.replace("numpy._core", "numpy.core"), name))
        if constructor is None:
            raise InputError(
                f"references {module}.{name}, which is not allowed because loading it could "
                "execute code. Store only dictionaries, lists, strings, numbers and NumPy arrays."
            )
        # The BUILD opcode can set attributes on this object, so never return the shared one.
        return partial(constructor)
