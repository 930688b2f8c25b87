"""The arguments of `georeformer map`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from georeformer_core.cli.options import (
    Bag,
    DataOrBagGroundZ,
    Device,
    Frames,
    Namespace,
    OptionalData,
    OptionalModel,
    OptionalTrafficSide,
    ParamOverrides,
    ParamsFile,
    Precision,
    check_options_absent,
)
from georeformer_core.utils.errors import InputError


def map_drive(
    output_path: Annotated[
        Path, Option("--out", metavar="FILE", help="Write the Lanelet2 map to this .osm file.")
    ],
    data: OptionalData = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="The split of --data that contains the drive.")
    ] = None,
    segment: Annotated[
        str | None, Option(metavar="ID", help="The segment (one drive) of the split to map.")
    ] = None,
    predictions: Annotated[
        Path | None,
        Option(metavar="FILE", help="The file that `predict` wrote for the segment's frames."),
    ] = None,
    frames: Frames = None,
    bag: Bag = None,
    model: OptionalModel = None,
    params_file: ParamsFile = None,
    param_overrides: ParamOverrides = None,
    namespace: Namespace = None,
    origin: Annotated[
        str,
        Option(
            metavar="LAT,LON", help="The latitude and longitude of the poses' origin, in degrees."
        ),
    ] = "0,0",
    min_confidence: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            help="The confidence threshold for the lanes and crossings that are mapped.",
            show_default="the model's threshold with --bag, 0.3 with --data",
        ),
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace --out if it exists.")] = False,
    device: Device = "auto",
    precision: Precision = "auto",
    ground_z: DataOrBagGroundZ = None,
    traffic_side: OptionalTrafficSide = None,
) -> None:
    """Fuse the lane graphs of one drive into a Lanelet2 map.

    Give --bag to run a model on a bag, or give --data, --split, --segment and --predictions to use
    existing predictions.
    """
    from georeformer_core.data.openlane import DataSet
    from georeformer_core.offline.build_map import build_map_from_bag, build_map_from_predictions

    origin_deg = _parse_origin(origin)
    if bag is not None:
        from georeformer_core.offline.bag_settings import read_bag_settings

        check_options_absent(
            "--bag", data=data, split=split, segment=segment, predictions=predictions, frames=frames
        )
        settings, namespace = read_bag_settings(
            params_file,
            namespace,
            param_overrides,
            model=model,
            device=device,
            precision=precision,
            ground_z=ground_z,
            traffic_side=traffic_side,
            min_confidence=min_confidence,
            postprocess="raw",  # mapping runs a tracker of its own
        )
        build_map_from_bag(bag, settings, namespace, output_path, origin_deg, overwrite)
    elif data and split and segment and predictions:
        check_options_absent(
            "--data",
            model=model,
            params_file=params_file,
            param=param_overrides or None,
            namespace=namespace,
        )
        dataset = DataSet(data, split, segment, ground_z, frames)
        build_map_from_predictions(
            dataset,
            data / split / segment,
            predictions,
            output_path,
            origin_deg,
            overwrite,
            min_confidence=min_confidence,
            traffic_side=traffic_side,
        )
    else:
        raise InputError(
            "the input is incomplete. Give --bag, or all of --data, --split, --segment and "
            "--predictions."
        )


def _parse_origin(text: str) -> tuple[float, float]:
    with suppress(ValueError):
        latitude, longitude = map(float, text.split(","))
        if -80 <= latitude < 84 and abs(longitude) <= 180:  # the domain of UTM
            return latitude, longitude
    raise InputError(
        f"--origin {text}: must be a latitude from -80 to 84 and a longitude from -180 to 180, in "
        "degrees, as in 49.01,8.43."
    )
