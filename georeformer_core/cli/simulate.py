"""The arguments of `georeformer simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from georeformer_core.cli.options import (
    Layout,
    Look,
    Maps,
    Seed,
    SimulatedRig,
    SimulatedTrafficSide,
    Split,
)


def simulate(
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="The data set to create or to add a split to.")
    ],
    split: Split = "train",
    scene_count: Annotated[
        int,
        Option(
            "--scenes", min=1, max=100_000, help="The number of drives, each in a different town."
        ),
    ] = 4,
    frames_per_scene: Annotated[
        int, Option("--frames", min=1, max=100_000, help="The number of frames in each drive.")
    ] = 20,
    seed: Seed = 0,
    rate_hz: Annotated[
        float, Option("--rate", min=0.1, max=100, help="The frame rate, in hertz.")
    ] = 2.0,
    maps: Maps = None,
    look: Look = "clear",
    layout: Layout = "regular",
    rig: SimulatedRig = "ring",
    traffic_side: SimulatedTrafficSide = None,
) -> None:
    """Render a labeled data set in OpenLane-V2's layout."""
    from georeformer_core.cli.scene_options import create_scene_config
    from georeformer_core.simulation.dataset import simulate_dataset

    config = create_scene_config(look, layout, rig, traffic_side, maps)
    simulate_dataset(output_directory, split, scene_count, frames_per_scene, seed, rate_hz, config)
    print(f"Wrote {scene_count * frames_per_scene} frames to {output_directory / split}")
