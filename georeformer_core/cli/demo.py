"""The arguments of `georeformer demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from georeformer_core.cli.options import Device, Seed


def demo(
    output_directory: Annotated[
        Path,
        Option("--out", metavar="DIR", help="Write demo.gif and scores.json to this directory."),
    ] = Path("out"),
    frame_count: Annotated[
        int | None,
        Option(
            "--frames",
            min=1,
            max=1000,
            help="The number of frames to simulate, at 5 Hz.",
            show_default="80",
        ),
    ] = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Run the bundled model on a simulated drive.

    The command does not need ROS.
    """
    from georeformer_core.offline.demo import DEMO_FRAME_COUNT, run_demo

    run_demo(output_directory, frame_count or DEMO_FRAME_COUNT, seed, device)
