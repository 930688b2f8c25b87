from typing import NamedTuple

import pytest

from georeformer_core import Rig
from georeformer_core.data.openlane import DataSet
from georeformer_core.ros_io.bag_writer import write_bag
from georeformer_core.utils.images import encode_image
from support.images import downscale_frame
from support.ros_harness import open_harness


class Drive(NamedTuple):
    rig: Rig
    frames: list[dict[str, bytes]]


@pytest.fixture
def harness(tmp_path):
    with open_harness(tmp_path) as harness:
        yield harness


@pytest.fixture(scope="session")
def small_drive(simulated_root):
    """A rig and three frames of small PNG images."""
    frames = [downscale_frame(frame) for frame in DataSet(simulated_root, "val", "00000")]
    _, rig = frames[0]
    encoded_frames = [
        {name: encode_image(pixels, "PNG") for name, pixels in images.items()}
        for images, _ in frames
    ]
    return Drive(rig, encoded_frames)


@pytest.fixture(scope="session")
def simulated_bag(simulated_root, tmp_path_factory):
    path = tmp_path_factory.mktemp("bags") / "simulated"
    write_bag(DataSet(simulated_root, "val", "00000"), path)
    return path
