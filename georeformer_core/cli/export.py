"""The arguments of `georeformer export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from georeformer_core.cli.options import GroundZ, Model, OptionalTrafficSide, Split
from georeformer_core.utils.errors import InputError


def export(
    model: Model,
    output_path: Annotated[
        Path, Option("--out", metavar="FILE.onnx", help="Write the ONNX model to this file.")
    ],
    data: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Embed the calibration of this data set's first frame in the ONNX model.",
        ),
    ] = None,
    split: Split = "val",
    segment: Annotated[
        str | None, Option(metavar="ID", help="Take the calibration from this segment of --data.")
    ] = None,
    ground_z: GroundZ = None,
    traffic_side: OptionalTrafficSide = None,
) -> None:
    """Export a model to ONNX, with standard operators only."""
    if data is None and (segment, ground_z, traffic_side) != (None, None, None):
        raise InputError(
            "--segment, --ground-z and --traffic-side apply to the calibration that is embedded "
            "in the ONNX model. Give --data too, or remove them."
        )

    from georeformer_core.data.openlane import DataSet
    from georeformer_core.offline.export_model import export_model

    dataset = None
    if data is not None:
        dataset = DataSet(data, split, segment, ground_z, traffic_side=traffic_side)
    export_model(model, output_path, dataset)
