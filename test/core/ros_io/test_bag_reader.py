import shutil

import pytest

from georeformer_core import InputError
from georeformer_core.ros_io.bag_reader import open_bag
from support.reference import get_reference_path


@pytest.mark.parametrize("bag_name", ["talker_mcap", "talker_sqlite3", "talker_mcap/talker.mcap"])
def test_all_messages_are_read_despite_qos_mismatch_in_metadata(bag_name):
    with open_bag(get_reference_path(f"data/ros2_bags/{bag_name}")) as bag:
        assert len(list(bag.read_serialized())) == 20


@pytest.mark.parametrize("file_name", ["talker_mcap/talker.mcap", "talker_sqlite3/talker.db3"])
def test_truncated_bag_is_rejected(tmp_path, file_name):
    storage_path = get_reference_path(f"data/ros2_bags/{file_name}")
    shutil.copy(storage_path.with_name("metadata.yaml"), tmp_path)
    (tmp_path / storage_path.name).write_bytes(storage_path.read_bytes()[:5000])
    with pytest.raises(InputError, match="cannot be read"), open_bag(tmp_path) as bag:
        list(bag.read_serialized())
