"""CPU limits, and process-wide settings of OpenMP and of memory management. It imports no torch."""

import ctypes
import gc
import math
import os
import platform
from pathlib import Path

from georeformer_core.utils.files import get_cache_directory

# libgomp's default of 300,000 spins lasts a whole scheduler time slice. When another process
# preempts one thread, every operation then stalls for that long.
_OPENMP_SPIN_COUNT = 1000
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # the parameters of glibc's mallopt


def count_cores() -> int:
    """Return the number of cores that the CPU affinity and the container's CPU quota allow."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(count or 1, read_cpu_quota()))


def read_cpu_quota(
    cgroup_root: Path = Path("/sys/fs/cgroup"), membership_file: Path = Path("/proc/self/cgroup")
) -> float:
    """Return the smallest CPU quota, in cores, of this process's cgroups, or infinity."""
    quotas = [math.inf]
    for line in (word for word in _read_words(membership_file) if word.count(":") >= 2):
        _, controllers, path = line.split(":", 2)
        for directory in Path(path.lstrip("/")), *Path(path.lstrip("/")).parents:
            if not controllers:  # cgroup v2
                words = _read_words(cgroup_root / directory / "cpu.max")
            elif "cpu" in controllers.split(","):
                names = "cpu.cfs_quota_us", "cpu.cfs_period_us"
                words = [w for n in names for w in _read_words(cgroup_root / "cpu" / directory / n)]
            else:
                break
            if len(words) == 2 and words[0].isdecimal():  # no limit is "max" or -1
                quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


def configure_process_environment() -> None:
    """Set environment defaults for torch. Only entry points call this, before importing torch."""
    # torch caches compiled kernels under /tmp by default, which a vehicle clears at each boot.
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(get_cache_directory() / "compiled"))
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_OPENMP_SPIN_COUNT))
    if math.isfinite(read_cpu_quota()):  # torch counts the host's cores
        os.environ.setdefault("OMP_NUM_THREADS", str(count_cores()))


def retain_freed_memory() -> None:
    """Make glibc reuse freed blocks in the whole process.

    By default it unmaps each large tensor, so that every frame incurs page faults.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_ARENA_MAX, 1)  # the arenas of other threads use mmap regardless


def freeze_garbage_collector() -> None:
    """Exclude existing objects from garbage collection, which takes 0.1 s for torch's modules."""
    gc.collect()
    gc.freeze()


def release_memory() -> None:
    """Collect all garbage, such as an unloaded model, and return the free memory to the kernel."""
    gc.unfreeze()
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _read_words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
