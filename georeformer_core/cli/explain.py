"""The arguments of `georeformer explain`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from georeformer_core.cli.options import (
    Data,
    Device,
    Frames,
    GroundZ,
    Model,
    OptionalTrafficSide,
    Split,
)


def explain(
    model: Model,
    data: Data,
    split: Split,
    out: Annotated[Path, Option(metavar="FILE", help="Output figure: .png, .pdf or .svg.")],
    prior: Annotated[
        int | None,
        Option(
            min=0,
            help="Index of the prior to plot, which is the `id` in predictions.",
            show_default="the prior with the most detections",
        ),
    ] = None,
    scenes: Annotated[
        int, Option(min=1, help="Number of frames to analyze, evenly spaced over the split.")
    ] = 48,
    min_confidence: Annotated[
        float | None,
        Option(
            min=0, max=1, help="Confidence threshold for a detection.", show_default="the model's"
        ),
    ] = None,
    frames: Frames = None,
    device: Device = "auto",
    ground_z: GroundZ = None,
    traffic_side: OptionalTrafficSide = None,
) -> None:
    """Plot one prior's detections across frames, its refinement by layer, and the gate values."""
    from georeformer_core.data.openlane import DataSet

    dataset = DataSet(data, split, ground_z=ground_z, frames=frames, traffic_side=traffic_side)

    from georeformer_core.experiments.explain_figure import write_explanation

    query_index = write_explanation(model, dataset, out, prior, scenes, min_confidence, device)
    print(f"Wrote {out}, for prior {query_index}")
