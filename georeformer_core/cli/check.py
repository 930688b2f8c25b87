"""The arguments of `georeformer check`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from georeformer_core.cli.options import Data, Frames, GroundZ


def check(
    data: Data,
    split: Annotated[
        str | None, Option(metavar="NAME", help="Check only this split.", show_default="all splits")
    ] = None,
    frames: Frames = None,
    image_directory: Annotated[
        Path,
        Option("--pictures", metavar="DIR", help="Write the calibration images to this directory."),
    ] = Path("calibration"),
    image_count: Annotated[
        int, Option("--drawn", min=0, help="The number of calibration images for each split.")
    ] = 4,
    list_all: Annotated[
        bool, Option("--all", help="List every problem, instead of the first five of each kind.")
    ] = False,
    ground_z: GroundZ = None,
) -> None:
    """Validate a data set, and visualize its calibration.

    The exit status is 1 if there is a problem.
    """
    from georeformer_core.offline.check_dataset import check_dataset

    problem_count = check_dataset(
        data,
        split,
        frame_list_path=frames,
        ground_z=ground_z,
        image_directory=image_directory,
        images_per_split=image_count,
        list_all=list_all,
    )
    if problem_count:
        raise Exit(1)
