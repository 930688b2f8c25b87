"""The arguments of `georeformer experiments`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from georeformer_core.cli.options import (
    Device,
    Frames,
    MicroBatch,
    Overrides,
    Precision,
    TrainingData,
    Workers,
)


def experiments(
    recipes: Annotated[
        list[str],
        Argument(
            help="Recipes to compare. The names small and full select all of the paper's "
            "experiments at that size."
        ),
    ],
    out: Annotated[
        Path,
        Option(
            metavar="DIR", help="Output directory for the runs, the results table and the plot."
        ),
    ],
    data: TrainingData = None,
    frames: Frames = None,
    seeds: Annotated[
        int | None,
        Option(
            min=1,
            help="Number of runs of each recipe, with consecutive seeds.",
            show_default="3 for the first six small experiments, otherwise 1",
        ),
    ] = None,
    overrides: Overrides = None,
    jobs: Annotated[
        int | None,
        Option(
            min=1,
            help="Number of parallel runs on a CPU, with one core each.",
            show_default="the core count if all recipes use the IPM encoder, otherwise 1",
        ),
    ] = None,
    device: Device = "auto",
    precision: Precision = "auto",
    workers: Workers = None,
    micro_batch: MicroBatch = None,
) -> None:
    """Train several recipes, and compare their scores in a table and a plot.

    Repeat the command to resume the unfinished runs.
    """
    from georeformer_core.experiments.catalog import load_experiments

    selection = load_experiments(recipes, out, seeds, overrides or ())

    # These imports take seconds, so an invalid recipe is reported first.
    from georeformer_core.experiments.runner import RunSettings, run_experiments
    from georeformer_core.training.data_module import DataFiles
    from georeformer_core.training.trainer import TrainerOptions

    options = TrainerOptions(workers, micro_batch)
    settings = RunSettings(DataFiles.from_options(data, frames), device, precision, options)
    run_experiments(selection, out, settings, jobs)
