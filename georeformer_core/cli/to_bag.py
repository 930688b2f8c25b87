"""The arguments of `georeformer to-bag`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from georeformer_core.cli.options import Data, GroundZ, Split


def to_bag(
    data: Data,
    split: Split,
    segment: Annotated[
        str, Option(metavar="ID", help="The segment (one drive) of the split to convert.")
    ],
    output_directory: Annotated[
        Path,
        Option("--out", metavar="BAG", help="The bag directory to create. It must not exist."),
    ],
    ground_z: GroundZ = None,
) -> None:
    """Convert one segment of a data set to a rosbag2 bag.

    The bag uses MCAP storage. The command does not need ROS.
    """
    from georeformer_core.data.openlane import DataSet
    from georeformer_core.offline.to_bag import convert_segment

    convert_segment(DataSet(data, split, segment, ground_z), output_directory)
