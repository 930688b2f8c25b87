"""Latency percentiles of a repeated function call."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from georeformer_core.utils.parallel import show_progress
from georeformer_core.utils.timing import LapCallback, Stopwatch

_MIN_RUNS_FOR_P99 = 10


@dataclass(frozen=True)
class Latency:
    """The statistics of one benchmark. The field names are JSON keys."""

    runs: int
    p50_ms: float
    p99_ms: float | None  # None for fewer than `_MIN_RUNS_FOR_P99` runs
    stages_p50_ms: dict[str, float]


def measure_latency(
    function: Callable[[LapCallback], object], run_count: int, device: torch.device, label: str
) -> Latency:
    """Time `function` after one warm-up call.

    Args:
        function: Calls its argument at the end of each stage. Work after the last call is not
            timed.
        run_count: The number of timed calls.
        device: A CUDA device is synchronized at the end of each stage.
        label: The label of the progress bar.
    """

    def synchronize() -> None:
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    function(Stopwatch(synchronize).lap)
    stopwatch = Stopwatch(synchronize)
    for _ in show_progress(range(run_count), label):
        stopwatch.restart()
        function(stopwatch.lap)
    stages_ms = {stage: 1000 * np.array(seconds) for stage, seconds in stopwatch.seconds.items()}
    p50_ms, p99_ms = np.percentile(sum(stages_ms.values()), [50, 99]).tolist()
    return Latency(
        runs=run_count,
        p50_ms=p50_ms,
        p99_ms=p99_ms if run_count >= _MIN_RUNS_FOR_P99 else None,
        stages_p50_ms={stage: float(np.median(values)) for stage, values in stages_ms.items()},
    )
