"""Option declarations and option checks that several subcommands share.

An alias without an explicit flag takes the flag from the name of the parameter that it annotates.
"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from georeformer_core.utils.errors import InputError
from georeformer_core.utils.traffic_side import TrafficSide

# Data sets
_DATA_HELP = "The root directory of a data set in OpenLane-V2's layout."
Data = Annotated[Path, Option(metavar="DIR", help=_DATA_HELP)]
OptionalData = Annotated[Path | None, Option(metavar="DIR", help=_DATA_HELP)]
Split = Annotated[
    str, Option(metavar="NAME", help="The split of the data set, such as train, val or test.")
]
Segment = Annotated[
    str | None, Option(metavar="ID", help="Use only this segment (one drive) of the split.")
]
Frames = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Use only the frames that this OpenLane-V2 data_dict JSON file lists for each split.",
    ),
]
GroundZ = Annotated[
    float | None,
    Option(
        help="The z coordinate of the road surface in the ego frame, in meters.",
        show_default="the data set's value, else -0.33 for Argoverse 2, else 0",
    ),
]
OptionalTrafficSide = Annotated[
    TrafficSide | None,
    Option(
        help="The side of the road on which vehicles drive.",
        show_default="the data set's side, else the model's",
    ),
]

# Bags
Bag = Annotated[
    Path | None,
    Option(
        "--bag",
        metavar="BAG",
        help="Read a rosbag2 directory, .mcap file or .db3 file instead of a data set.",
    ),
]
ParamsFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="Read the bag with the node parameters in this ROS 2 YAML file."),
]
ParamOverrides = Annotated[
    list[str] | None,
    Option(
        "--param",
        "-p",
        metavar="NAME:=VALUE",
        help="Set one node parameter for the bag, overriding --params-file. It can be repeated.",
    ),
]
Namespace = Annotated[
    str | None,
    Option(
        help="The ROS namespace in which the bag's relative topic names are resolved.",
        show_default="the node's namespace in --params-file, else /",
    ),
]
Cameras = Annotated[
    str, Option(metavar="A,B,...", help="Use only the cameras in this comma-separated list.")
]
DataOrBagGroundZ = Annotated[
    float | None,
    Option(
        help="The z coordinate of the road surface in the ego frame, in meters.",
        show_default="the data set's value; for a bag, base_footprint's, else the model's, else 0",
    ),
]

# Models and hardware
_MODEL_HELP = "The model to load: a .safetensors file, demo, lanesegnet or hf://owner/name."
Model = Annotated[str, Option(help=_MODEL_HELP)]
OptionalModel = Annotated[str | None, Option(help=_MODEL_HELP)]
Device = Annotated[
    str, Option(help="The device to run on: cpu, cuda, cuda:N, or auto for a GPU if there is one.")
]
Precision = Annotated[
    str,
    Option(
        help="The floating-point type of the network: float32, bfloat16, float16, or auto for a "
        "16-bit type if the device supports one."
    ),
]

# Simulation
Maps = Annotated[
    Path | None,
    Option(
        metavar="PATH",
        help="Drive on this Lanelet2, nuScenes or Argoverse 2 map, or on the maps in this "
        "directory, instead of in generated towns.",
    ),
]
Look = Annotated[
    Literal["clear", "varied"],
    Option(help="The rendering style. varied adds worn paint, shadows, traffic and slopes."),
]
Layout = Annotated[
    Literal["regular", "natural"],
    Option(help="The road layout of generated towns. natural is as irregular as real maps."),
]
SimulatedRig = Annotated[
    str,
    Option(
        metavar="NAME|DIR",
        help="The camera rig: ring (like Argoverse 2's), six (like nuScenes'), any (a random rig "
        "for each drive), or the directory of a data set, whose first frame's rig is used.",
    ),
]
SimulatedTrafficSide = Annotated[
    TrafficSide | None,
    Option(
        help="The side of the road on which vehicles drive. A map of the other side is mirrored.",
        show_default="the map's side, else that of the --rig data set, else right",
    ),
]

# Training
TrainingData = Annotated[
    Path | None,
    Option(metavar="DIR", help=f"{_DATA_HELP} A recipe that trains on simulation needs none."),
]
Overrides = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override one recipe key, as in schedule.epochs=12. It can be repeated.",
    ),
]
Workers = Annotated[
    int | None,
    Option(
        min=0,
        help="The number of DataLoader worker processes for each device.",
        show_default="derived from the CPU core count, at most 8",
    ),
]
MicroBatch = Annotated[
    int | None,
    Option(
        min=1,
        help="The number of frames in one forward pass on a device. Gradients are accumulated up "
        "to the recipe's batch size.",
        show_default="for the BEVFormer encoder, 2 on a GPU and 1 on a CPU",
    ),
]

# General
Seed = Annotated[int, Option(min=0, help="The random seed. The same seed gives the same result.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def parse_camera_names(text: str) -> list[str]:
    """Split the value of `--cameras` at commas and whitespace."""
    return text.replace(",", " ").split()


def check_options_absent(given_option: str, **excluded_options: object) -> None:
    """Raise an `InputError` if one of `excluded_options` is not None.

    Args:
        given_option: The option that excludes the others, such as `--bag`.
        excluded_options: Option values by name, such as `params_file` for `--params-file`.
    """
    for name, value in excluded_options.items():
        if value is not None:
            raise InputError(
                f"--{name.replace('_', '-')} cannot be combined with {given_option}. "
                "Remove one of the two options."
            )
