"""Selection of the torch device and the floating-point precision."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from georeformer_core.utils.errors import InputError

_OMP_PAUSE_SOFT = 1
_PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def choose_device(name: str = "auto") -> torch.device:
    """Return the device `auto`, `cpu`, `cuda` or `cuda:N`. An absent one is an `InputError`."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    choices = ["cpu", *(["cuda"] if gpus else []), *gpus]
    if name not in choices:
        raise InputError(f"device {name!r} is not available. Choose auto, {', '.join(choices)}.")
    return torch.device(name)


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """Return the dtype `name`. `auto` is half precision if `device` supports it natively."""
    if name == "auto":
        if device.type == "cuda":
            is_ampere_or_later = torch.cuda.get_device_capability(device) >= (8, 0)
            return torch.bfloat16 if is_ampere_or_later else torch.float16
        # oneDNN also offers bfloat16 on plain AVX-512, by an emulation that is slower than float32.
        return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    if name not in _PRECISIONS:
        raise InputError(f"precision {name!r} is unknown. Choose auto, {', '.join(_PRECISIONS)}.")
    return _PRECISIONS[name]


def get_precision_name(dtype: torch.dtype) -> str:
    """Return the name that `choose_precision` accepts for `dtype`."""
    return str(dtype).removeprefix("torch.")


def release_openmp_threads() -> None:
    """Terminate the OpenMP thread pool of the calling thread.

    If a process has more OpenMP threads than cores, even idle ones, libgomp sleeps after each
    operation instead of spinning. A small network then runs slower on two cores than on one.
    """
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(_OMP_PAUSE_SOFT)


def describe_device(device: torch.device) -> str:
    """Return the GPU's name, or the CPU's instruction set and thread count."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"


@contextmanager
def precision_context(dtype: torch.dtype, device: torch.device) -> Iterator[None]:
    """Run the block with autocast to `dtype`, or in exact float32."""
    if dtype != torch.float32:
        # Autocast's weight cache is incompatible with CUDA graph capture.
        with torch.autocast(device.type, dtype, cache_enabled=False):
            yield
    elif device.type == "cuda":  # cuDNN defaults to TF32, which has a 10-bit mantissa
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            yield
    else:
        yield
