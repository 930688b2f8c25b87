"""Timing the stages of a frame."""

import time
from collections import defaultdict
from collections.abc import Callable

LapCallback = Callable[[str], None]  # called with the name of each stage when it ends


def ignore_lap(stage: str) -> None:
    """Do nothing. This is the default `LapCallback`."""


class Stopwatch:
    """Records the durations of consecutive stages in `seconds`, by stage name."""

    def __init__(self, synchronize: Callable[[], object] = lambda: None) -> None:
        """`synchronize` waits for asynchronous work, such as CUDA kernels, before each reading."""
        self._synchronize = synchronize
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.restart()

    def restart(self) -> None:
        """Start the next stage now."""
        self._synchronize()
        self._start_s = time.perf_counter()

    def lap(self, stage: str) -> None:
        """End the current stage, record it as `stage`, and start the next."""
        start_s = self._start_s
        self.restart()
        self.seconds[stage].append(self._start_s - start_s)
