"""The arguments of `georeformer predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from georeformer_core.cli.options import (
    Bag,
    Cameras,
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
    parse_camera_names,
)
from georeformer_core.planning import PostprocessMode
from georeformer_core.utils.errors import InputError


def predict(
    output_path: Annotated[
        Path,
        Option(
            "--out",
            metavar="FILE",
            help="Write the predictions to this file: .pkl for an OpenLane-V2 submission, or "
            ".jsonl for one JSON object per frame.",
        ),
    ],
    model: OptionalModel = None,
    data: OptionalData = None,
    split: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The split of --data to predict. With --bag, it sets the split name in the "
            "output, which is otherwise bag.",
        ),
    ] = None,
    segment: Annotated[
        str | None,
        Option(
            metavar="ID",
            help="Predict only this segment of the split. With --bag, it sets the segment name in "
            "the output, which is otherwise the bag's name.",
        ),
    ] = None,
    frames: Frames = None,
    bag: Bag = None,
    params_file: ParamsFile = None,
    param_overrides: ParamOverrides = None,
    namespace: Namespace = None,
    postprocess: Annotated[
        PostprocessMode | None,
        Option(
            help="The post-processing mode. raw is the network's output, which papers score. "
            "repaired suppresses duplicates and snaps endpoints. tracked also fuses frames.",
            show_default="raw",
        ),
    ] = None,
    image_directory: Annotated[
        Path | None,
        Option(
            "--pictures",
            metavar="DIR",
            help="Also write a PNG visualization of each frame to this directory.",
        ),
    ] = None,
    min_confidence: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            help="The confidence threshold for --pictures and for the `neighbors` key. The "
            "predictions themselves are written without a threshold.",
            show_default="the model's threshold",
        ),
    ] = None,
    cameras: Cameras = "",
    team_path: Annotated[
        Path | None,
        Option(
            "--team",
            metavar="FILE",
            help="Read the header of a .pkl submission, such as team and authors, from this YAML "
            "file.",
        ),
    ] = None,
    device: Device = "auto",
    precision: Precision = "auto",
    compile: Annotated[
        bool | None,
        Option(
            help="Compile a full-size model before the first frame.",
            show_default="compile if there are enough frames to repay the time",
        ),
    ] = None,
    ground_z: DataOrBagGroundZ = None,
    traffic_side: OptionalTrafficSide = None,
) -> None:
    """Predict lane graphs for a data set or a bag.

    Give --model, --data and --split for a data set, or --bag for a bag. Under torchrun or srun, the
    frames of a data set are divided among the processes.
    """
    from georeformer_core.offline.prediction_writer import PredictionWriter

    writer = PredictionWriter(output_path, image_directory, team_path)
    camera_names = parse_camera_names(cameras)
    if bag is not None:
        check_options_absent("--bag", data=data, frames=frames)
        from georeformer_core.offline.bag_settings import read_bag_settings
        from georeformer_core.offline.predict_bag import predict_bag

        settings, namespace = read_bag_settings(
            params_file,
            namespace,
            param_overrides,
            model=model,
            cameras=camera_names or None,
            device=device,
            precision=precision,
            compile=compile,
            ground_z=ground_z,
            traffic_side=traffic_side,
            min_confidence=min_confidence,
            postprocess=postprocess,
        )
        predict_bag(bag, settings, namespace, writer, split=split, segment=segment, compile=compile)
    elif data is not None and split is not None and model is not None:
        check_options_absent(
            "--data", params_file=params_file, param=param_overrides or None, namespace=namespace
        )
        from georeformer_core.data.openlane import DataSet

        # Opened before torch is imported, so that a wrong path is reported at once.
        dataset = DataSet(data, split, segment, ground_z, frames, traffic_side)
        from georeformer_core.offline.predict_dataset import predict_dataset

        predict_dataset(
            dataset,
            writer,
            model=model,
            cameras=camera_names,
            device=device,
            precision=precision,
            compile=compile,
            mode=postprocess or "raw",
            min_confidence=min_confidence,
        )
    else:
        raise InputError(
            "the input is incomplete. Give --bag, or all of --model, --data and --split."
        )
