"""Trains the unfinished runs of several experiments, and updates their table and plot."""

import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from io import StringIO
from pathlib import Path

import cv2
import torch

from georeformer_core.evaluation.scores import Scores
from georeformer_core.experiments.catalog import Experiment, Run, interleave_runs
from georeformer_core.experiments.results import ExperimentResult, format_table, save_plot
from georeformer_core.training.checkpoint import CheckpointManager
from georeformer_core.training.data_module import DataFiles, DataModule
from georeformer_core.training.run import run_training
from georeformer_core.training.trainer import TrainerOptions
from georeformer_core.utils.cluster import detect_launcher
from georeformer_core.utils.distributed import DistributedContext
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.files import write_text
from georeformer_core.utils.hardware import choose_device
from georeformer_core.utils.parallel import terminate_with_parent
from georeformer_core.utils.resources import count_cores, retain_freed_memory

_TABLE_FILE_NAME = "results.md"
_PLOT_FILE_NAME = "results.png"


@dataclass(frozen=True)
class RunSettings:
    """The settings that all runs share."""

    data_files: DataFiles | None
    device: str
    precision: str
    trainer_options: TrainerOptions


def run_experiments(
    experiments: Sequence[Experiment],
    output_directory: Path,
    settings: RunSettings,
    job_count: int | None,
) -> None:
    """Train every unfinished run, and rewrite `results.md` and `results.png` after each one.

    Args:
        experiments: The experiments to compare.
        output_directory: Receives the table and the plot.
        settings: The data, the device and the trainer options.
        job_count: The number of parallel single-core runs. The default is the core count on a
            CPU if no recipe has an image backbone, and otherwise 1.

    Raises:
        InputError: Before any training, if a run has no validation data or an incompatible
            checkpoint.
    """
    job_count = _choose_job_count(job_count, experiments, settings.device)
    context = DistributedContext(settings.device, settings.precision)
    runs = interleave_runs(experiments)
    checkpoints = {run: _open_checkpoints(run, settings.data_files) for run in runs}
    pending_runs = [run for run in runs if checkpoints[run].load_scores() is None]
    for run in pending_runs:
        checkpoints[run].load_checkpoint()  # reports an incompatible one now, not hours later
    if warning := DataModule(experiments[0].recipe, settings.data_files).describe_split_overlap():
        context.print_on_main_process(warning)

    table_path, plot_path = output_directory / _TABLE_FILE_NAME, output_directory / _PLOT_FILE_NAME

    def write_results() -> str:
        results = []
        for experiment in experiments:
            run_scores = (checkpoints[run].load_scores() for run in experiment.list_runs())
            results.append(ExperimentResult(experiment, list(filter(None, run_scores))))
        table = format_table(results)
        write_text(table_path, table)
        save_plot(results, plot_path)
        return table

    context.print_on_main_process(
        f"Runs to train: {len(pending_runs)}. Repeat the command to resume interrupted runs."
    )
    job_count = min(job_count, len(pending_runs))
    finished_runs = (
        _train_in_parallel(pending_runs, settings, job_count)
        if job_count > 1
        else ((run, _train_run(run, settings, context)) for run in pending_runs)
    )
    for count, (run, scores) in enumerate(finished_runs, start=1):
        if context.is_main_process:
            print(f"[{count}/{len(pending_runs)}] {run.output_directory}  {scores}", flush=True)
            write_results()
    if context.is_main_process:
        print(f"\n{write_results()}\nWrote {table_path} and {plot_path}")
    context.shutdown()


def _choose_job_count(requested: int | None, experiments: Sequence[Experiment], device: str) -> int:
    can_run_in_parallel = choose_device(device).type == "cpu" and detect_launcher() is None
    if requested is None:
        encoders = [experiment.recipe.model.encoder for experiment in experiments]
        has_backbone = any(encoder.has_trainable_backbone for encoder in encoders)
        return count_cores() if can_run_in_parallel and not has_backbone else 1
    if requested > 1 and not can_run_in_parallel:
        raise InputError(
            f"--jobs {requested} needs --device cpu, without torchrun or srun. Omit --jobs."
        )
    return requested


def _open_checkpoints(run: Run, data_files: DataFiles | None) -> CheckpointManager:
    data_module = DataModule(run.recipe, data_files)
    if data_module.validation_split is None:
        raise InputError(
            f"{run.recipe.name}: has no labeled validation split to compute scores on. Set "
            "data.validation_split."
        )
    return CheckpointManager(run.output_directory, data_module.compute_run_identity())


def _train_run(run: Run, settings: RunSettings, context: DistributedContext) -> Scores | None:
    return run_training(
        run.recipe, settings.data_files, run.output_directory, context, settings.trainer_options
    )


def _train_in_parallel(
    runs: Sequence[Run], settings: RunSettings, job_count: int
) -> Iterator[tuple[Run, Scores | None]]:
    """Yield each run with its scores, in order of completion."""
    options = settings.trainer_options
    options = replace(options, worker_count=options.worker_count or 0)
    settings = replace(settings, trainer_options=options)
    spawn_context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(job_count, spawn_context, terminate_with_parent) as pool:
        try:
            futures = {pool.submit(_train_on_one_core, run, settings): run for run in runs}
            for future in as_completed(futures):
                yield futures[future], future.result()
        except BaseException:  # after an error or Ctrl-C, do not wait for the other runs
            for process in multiprocessing.active_children():
                process.kill()
            raise


def _train_on_one_core(run: Run, settings: RunSettings) -> Scores | None:
    """The entry point of a pool process."""
    retain_freed_memory()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    with redirect_stdout(StringIO()):
        return _train_run(run, settings, DistributedContext(settings.device, settings.precision))
