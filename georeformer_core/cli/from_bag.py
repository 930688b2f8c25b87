"""The arguments of `georeformer from-bag`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from georeformer_core.cli.options import (
    Cameras,
    Namespace,
    ParamOverrides,
    ParamsFile,
    parse_camera_names,
)
from georeformer_core.utils.traffic_side import TrafficSide


def from_bag(
    bag: Annotated[
        Path,
        Option(
            "--bag", metavar="BAG", help="The rosbag2 directory, .mcap file or .db3 file to read."
        ),
    ],
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="The data set to create or to add a segment to.")
    ],
    map_path: Annotated[
        Path | None,
        Option(
            "--map",
            metavar="MAP.osm",
            help="Compute labels from this Lanelet2 map. Without it, the frames are unlabeled.",
        ),
    ] = None,
    split: Annotated[
        str, Option(metavar="NAME", help="The split to which the segment is added.")
    ] = "train",
    segment: Annotated[
        str | None,
        Option(metavar="ID", help="The name of the new segment.", show_default="the bag's name"),
    ] = None,
    params_file: ParamsFile = None,
    param_overrides: ParamOverrides = None,
    namespace: Namespace = None,
    cameras: Cameras = "",
    ground_z: Annotated[
        float | None,
        Option(
            help="The z coordinate of the road surface in the base frame, in meters.",
            show_default="base_footprint's, else 0",
        ),
    ] = None,
    traffic_side: Annotated[
        TrafficSide | None,
        Option(
            help="The side of the road on which vehicles drive.",
            show_default="inferred from the map",
        ),
    ] = None,
    origin: Annotated[
        str | None,
        Option(
            metavar="LAT,LON",
            help="The latitude and longitude of the poses' origin, in degrees, or utm if the poses "
            "are absolute UTM coordinates.",
            show_default="map_projector_info.yaml, else the local_x and local_y tags, else MGRS",
        ),
    ] = None,
    spacing_m: Annotated[
        float,
        Option(
            "--spacing",
            min=0,
            help="The distance driven between selected frames, in meters. 0 selects every frame.",
        ),
    ] = 2.0,
    max_offset_m: Annotated[
        float,
        Option(
            "--max-offset",
            min=0,
            help="The largest accepted constant offset of the poses from the map's centerlines, "
            "in meters.",
        ),
    ] = 1.0,
    height_from_map: Annotated[
        bool,
        Option("--height-from-map", help="Take each pose's height from the road in the map."),
    ] = False,
) -> None:
    """Convert a bag to a data set.

    The data set has OpenLane-V2's layout, and its labels are computed from a Lanelet2 map.
    """
    from georeformer_core.offline.bag_settings import read_bag_settings
    from georeformer_core.offline.from_bag import ConversionOptions, convert_bag, read_label_map

    settings, namespace = read_bag_settings(
        params_file,
        namespace,
        param_overrides,
        cameras=parse_camera_names(cameras) or None,
        ground_z=ground_z,
        traffic_side=traffic_side,
    )
    vector_map = read_label_map(map_path, origin)
    options = ConversionOptions(namespace, segment, spacing_m, max_offset_m, height_from_map)
    convert_bag(bag, vector_map, settings, output_directory, split, options).print_summary()
