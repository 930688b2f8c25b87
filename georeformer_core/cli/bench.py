"""The arguments of `georeformer bench`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from georeformer_core.cli.options import AsJson, Device, OptionalTrafficSide, Precision, Split


def bench(
    model: Annotated[
        str,
        Option(
            help="Model file or name. The name paper selects the full-size network with random "
            "weights."
        ),
    ] = "demo",
    data: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Data set whose first frame is the input.",
            show_default="a simulated frame",
        ),
    ] = None,
    split: Split = "val",
    cameras: Annotated[
        int | None,
        Option(min=1, help="Number of cameras to use, from the first.", show_default="all"),
    ] = None,
    runs: Annotated[int, Option(min=1, help="Number of timed frames or training steps.")] = 20,
    train: Annotated[
        bool, Option("--train", help="Time a training step instead of inference.")
    ] = False,
    compile: Annotated[
        bool, Option(help="Compile a model with an image backbone for inference.")
    ] = True,
    device: Device = "auto",
    precision: Precision = "auto",
    traffic_side: OptionalTrafficSide = None,
    as_json: AsJson = False,
) -> None:
    """Measure the latency of the default path and of the plain baseline (eager float32)."""
    from georeformer_core.benchmark.run import format_report, load_frame, run_benchmark

    frame = load_frame(data, split, cameras, traffic_side)
    report = run_benchmark(model, frame, runs, device, precision, compile, is_training=train)
    print(json.dumps(report) if as_json else format_report(report))
