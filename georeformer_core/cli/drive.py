"""The arguments of `georeformer drive`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from georeformer_core.cli.options import (
    Device,
    Layout,
    Look,
    Maps,
    Model,
    Seed,
    SimulatedRig,
    SimulatedTrafficSide,
)
from georeformer_core.planning import PostprocessMode


def drive(
    output_directory: Annotated[
        Path,
        Option("--out", metavar="DIR", help="Write drive.json and drive.gif to this directory."),
    ] = Path("out"),
    model: Model = "demo",
    route_count: Annotated[
        int,
        Option("--routes", min=1, max=1000, help="The number of routes, each in a different town."),
    ] = 20,
    route_length_m: Annotated[
        float, Option("--length", min=10, max=10_000, help="The length of each route, in meters.")
    ] = 500,
    postprocess: Annotated[
        PostprocessMode,
        Option(help="The post-processing of the lane graph from which the path is planned."),
    ] = "tracked",
    min_confidence: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            help="The confidence threshold for the lanes that the planner may use.",
            show_default="the model's threshold",
        ),
    ] = None,
    seed: Seed = 0,
    maps: Maps = None,
    look: Look = "clear",
    layout: Layout = "regular",
    rig: SimulatedRig = "ring",
    traffic_side: SimulatedTrafficSide = None,
    device: Device = "auto",
) -> None:
    """Evaluate a model in closed-loop simulation.

    The model steers a simulated vehicle. The report also compares raw and tracked lane graphs on
    the driven frames.
    """
    from georeformer_core.cli.scene_options import create_scene_config

    scene_config = create_scene_config(look, layout, rig, traffic_side, maps)

    from georeformer_core.offline.drive import drive_routes

    drive_routes(
        scene_config,
        output_directory,
        model=model,
        device=device,
        mode=postprocess,
        min_confidence=min_confidence,
        route_count=route_count,
        route_length_m=route_length_m,
        seed=seed,
    )
