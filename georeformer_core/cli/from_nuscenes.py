"""The arguments of `georeformer from-nuscenes`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from georeformer_core.cli.options import check_options_absent


def from_nuscenes(
    dataroot: Annotated[
        Path,
        Option(
            metavar="DIR",
            help="The root directory of nuScenes, with the map expansion extracted into maps/.",
        ),
    ],
    version: Annotated[
        str,
        Option(metavar="V", help="The nuScenes version: v1.0-mini, v1.0-trainval or v1.0-test."),
    ],
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="The data set to create or to add splits to.")
    ],
    split: Annotated[
        str | None,
        Option(metavar="NAME", help="Write all scenes to this split.", show_default="train"),
    ] = None,
    splits_path: Annotated[
        Path | None,
        Option(
            "--splits",
            metavar="FILE",
            help="Assign scenes to splits with this JSON file, which maps each split's name to a "
            "list of scene names.",
        ),
    ] = None,
) -> None:
    """Convert nuScenes to a data set, labeled from its maps.

    The data set has OpenLane-V2's layout.
    """
    from georeformer_core.offline.from_nuscenes import convert_nuscenes

    if splits_path is not None:
        check_options_absent("--splits", split=split)
    report = convert_nuscenes(dataroot, version, output_directory, splits_path or split or "train")
    report.print_summary()
