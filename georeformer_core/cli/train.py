"""The arguments of `georeformer train`."""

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
from georeformer_core.utils.traffic_side import TrafficSide


def train(
    recipe: Annotated[
        str,
        Argument(help="Name of a shipped recipe, such as finetune, paper or plus, or a YAML file."),
    ],
    out: Annotated[
        Path,
        Option(
            metavar="DIR",
            help="Output directory for the model, the checkpoint and the TensorBoard logs.",
        ),
    ],
    data: TrainingData = None,
    frames: Frames = None,
    init: Annotated[
        str | None,
        Option(metavar="MODEL", help="Model whose compatible weights initialize the network."),
    ] = None,
    overrides: Overrides = None,
    traffic_side: Annotated[
        TrafficSide | None,
        Option(
            help="Side of the road on which vehicles drive in the training data.",
            show_default="the data set's, or else right",
        ),
    ] = None,
    device: Device = "auto",
    precision: Precision = "auto",
    processes: Annotated[
        int | None,
        Option(min=1, help="Number of data-parallel processes.", show_default="one per GPU"),
    ] = None,
    workers: Workers = None,
    micro_batch: MicroBatch = None,
    save_every: Annotated[
        float, Option(min=0, metavar="MINUTES", help="Interval between checkpoints in minutes.")
    ] = 10,
    allow_changes: Annotated[
        bool,
        Option(
            "--allow-changes",
            help="Resume from the checkpoint even if the schedule, the losses or the frames "
            "have changed.",
        ),
    ] = False,
) -> None:
    """Train a model on all visible GPUs, or under torchrun or srun.

    Repeat the command to resume an interrupted run from its checkpoint.
    """
    from georeformer_core.training.recipe import load_recipe

    side_override = [f"data.traffic_side={traffic_side}"] if traffic_side else []
    config = load_recipe(recipe, [*(overrides or ()), *side_override])
    if init is not None:
        config = config.model_copy(update={"init": init})

    # These imports take seconds, so an invalid recipe is reported first.
    from georeformer_core.training.checkpoint import MODEL_FILE_NAME
    from georeformer_core.training.data_module import DataFiles
    from georeformer_core.training.run import run_training
    from georeformer_core.training.trainer import TrainerOptions
    from georeformer_core.utils.distributed import DistributedContext

    data_files = DataFiles.from_options(data, frames)
    options = TrainerOptions(workers, micro_batch, checkpoint_interval_s=60 * save_every)
    context = DistributedContext(device, precision, processes)
    run_training(config, data_files, out, context, options, allow_changes)
    context.print_on_main_process(f"Wrote {out / MODEL_FILE_NAME}")
    context.shutdown()
