"""Order-preserving parallel maps on forked processes, and progress bars.

The workers inherit the function and its data through `fork`, so closures work and only results are
pickled. The function must not use torch, whose thread pool does not survive a fork.
"""

import ctypes
import gc
import multiprocessing
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from georeformer_core.utils.resources import count_cores

_PR_SET_PDEATHSIG = 1
_MAX_PROCESS_COUNT = 16
_CHUNK_SIZE = 16

_worker_function: Callable[[Any], Any]
_worker_items: Sequence[Any]

# tqdm's default lock starts a resource tracker process, which prints a warning after SIGKILL.
tqdm.set_lock(threading.RLock())


def show_progress[T](
    items: Iterable[T], description: str, total: int | None = None, unit: str = "frame"
) -> Iterator[T]:
    """Yield `items`, with a progress bar on standard error if that is a terminal."""
    with tqdm(items, description, total, leave=False, unit=unit, disable=None) as bar:
        yield from bar


def map_frames[T, R](
    function: Callable[[T], R], items: Sequence[T], description: str
) -> Iterator[R]:
    """Yield `function(item)` for each item, computed in parallel, with a progress bar."""
    with start_parallel_map(function, items) as results:
        yield from show_progress(results, description, len(items))


@contextmanager
def start_parallel_map[T, R](
    function: Callable[[T], R], items: Sequence[T]
) -> Iterator[Iterator[R]]:
    """Start the workers at once, and yield an iterator over `function(item)` for each item."""
    process_count = _count_processes(len(items))
    if process_count < 2:
        yield map(function, items)
        return
    with _create_pool(process_count, function, items) as pool:
        yield pool.map(_apply_to_index, range(len(items)), chunksize=_CHUNK_SIZE)


def map_stream[T, R](
    function: Callable[[T], R], items: Iterable[T], item_count: int
) -> Generator[R]:
    """Yield `function(item)` for about `item_count` picklable items that do not fit in memory.

    At most two items for each process are pending. Close the generator to stop the processes.
    """
    process_count = _count_processes(item_count)
    if process_count < 2:
        yield from map(function, items)
        return
    pending = deque[Future[R]]()
    with _create_pool(process_count, function, ()) as pool:
        for item in items:
            pending.append(pool.submit(_apply_to_item, item))
            if len(pending) >= 2 * process_count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def terminate_with_parent() -> None:
    """On Linux, have the kernel send SIGKILL to this process when its parent exits."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _count_processes(item_count: int) -> int:
    if "fork" not in multiprocessing.get_all_start_methods():
        return 1
    return min(count_cores(), _MAX_PROCESS_COUNT, item_count // _CHUNK_SIZE)


@contextmanager
def _create_pool(
    process_count: int, function: Callable[[Any], Any], items: Sequence[Any]
) -> Iterator[ProcessPoolExecutor]:
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(process_count, context, _initialize_worker, (function, items))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _initialize_worker(function: Callable[[Any], Any], items: Sequence[Any]) -> None:
    global _worker_function, _worker_items
    _worker_function, _worker_items = function, items
    terminate_with_parent()
    gc.freeze()  # a garbage collection would trigger copy-on-write for every page of the parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent shuts the pool down
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _apply_to_index(index: int) -> Any:
    return _worker_function(_worker_items[index])


def _apply_to_item(item: Any) -> Any:
    return _worker_function(item)
