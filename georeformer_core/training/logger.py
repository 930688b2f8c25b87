"""Training metrics in TensorBoard and on standard output."""

import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from statistics import fmean

from torch.utils.tensorboard import SummaryWriter

from georeformer_core.evaluation.scores import Scores
from georeformer_core.utils.types import Pixels

_LOG_INTERVAL_STEPS = 10  # each TensorBoard point is the mean of this many steps
_TERMINAL_PRINT_INTERVAL_S = 10
_FILE_PRINT_INTERVAL_S = 60


class TrainingLogger:
    """Logs metrics to TensorBoard, and prints the progress.

    Args:
        directory: The directory of the TensorBoard event files.
        steps: The indices of the steps that remain to be trained.
        enabled: If false, as on every rank but the first, all methods do nothing.
    """

    def __init__(self, directory: Path, steps: range, enabled: bool = True) -> None:
        self._writer = None
        if enabled:
            # `purge_step` hides the events that a killed run logged after its last checkpoint.
            self._writer = SummaryWriter(str(directory), purge_step=steps.start + 1, flush_secs=30)
        self._steps = steps
        self._pending_values: dict[str, list[float]] = defaultdict(list)
        self._start_s = self._last_print_s = time.monotonic()
        self._print_interval_s = (
            _TERMINAL_PRINT_INTERVAL_S if sys.stdout.isatty() else _FILE_PRINT_INTERVAL_S
        )

    def log_step(self, global_step: int, metrics: dict[str, float]) -> None:
        """Record the `metrics` of a step. `global_step` counts the steps completed so far."""
        if self._writer is None:
            return
        for tag, value in metrics.items():
            self._pending_values[tag].append(value)
        if global_step % _LOG_INTERVAL_STEPS == 0 or global_step == self._steps.stop:
            for tag, values in self._pending_values.items():
                self._writer.add_scalar(tag, fmean(values), global_step)
            self._pending_values.clear()
        if time.monotonic() > self._last_print_s + self._print_interval_s:
            self._print_progress(global_step, metrics["loss/total"])

    def log_validation(
        self, global_step: int, epoch: int, scores: Scores, images: Sequence[Pixels]
    ) -> None:
        """Record validation `scores` and RGB `images` (height, width, 3)."""
        if self._writer is None:
            return
        for name, value in asdict(scores).items():
            self._writer.add_scalar(f"validation/{name}", value, global_step)
        for index, image in enumerate(images):
            tag = f"predicted and true/{index}"
            self._writer.add_image(tag, image, global_step, dataformats="HWC")
        self._writer.flush()
        print(f"epoch {epoch}  {scores}", flush=True)

    def close(self) -> None:
        """Flush and close the event file."""
        if self._writer is not None:
            self._writer.close()

    def _print_progress(self, global_step: int, loss: float) -> None:
        self._last_print_s = now_s = time.monotonic()
        step_duration_s = (now_s - self._start_s) / (global_step - self._steps.start)
        remaining = timedelta(seconds=round(step_duration_s * (self._steps.stop - global_step)))
        print(
            f"step {global_step} of {self._steps.stop}  loss {loss:.2f}  {remaining} left",
            flush=True,
        )
