"""`georeformer to-bag`: converts one segment of a data set to a bag."""

from pathlib import Path

from georeformer_core.data.frame_lists import COUNTER_PERIOD_NS, has_counter_timestamps
from georeformer_core.data.openlane import DataSet
from georeformer_core.ros_io.bag_writer import format_required_parameters, write_bag


def convert_segment(segment: DataSet, bag_directory: Path) -> None:
    """Write `segment` as a new MCAP bag, and print the node parameters that the bag requires."""
    write_bag(segment, bag_directory)
    if has_counter_timestamps(segment.keys):
        print(
            "The data set's timestamps are frame numbers, so the bag's frames are stamped "
            f"{COUNTER_PERIOD_NS / 1e9} s apart."
        )
    print(f"Wrote {len(segment)} frames to {bag_directory}")
    if parameters := format_required_parameters(segment.read(segment.keys[0])):
        print(f"Run the node or `predict --bag` on this bag with these parameters: {parameters}")
