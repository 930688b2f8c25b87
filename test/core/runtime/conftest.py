import pytest
from rosbags.highlevel import AnyReader

from georeformer_core.data.openlane import DataSet
from georeformer_core.ros_io.bag_writer import load_typestore, write_bag


@pytest.fixture(scope="session")
def bag_records(simulated_root, tmp_path_factory):
    """The (topic, type, receive time in ns, serialized message) of a drive of three frames."""
    path = tmp_path_factory.mktemp("bag") / "drive"
    write_bag(DataSet(simulated_root, "val", "00000"), path)
    with AnyReader([path]) as bag:
        return [(c.topic, c.msgtype, time_ns, bytes(data)) for c, time_ns, data in bag.messages()]


@pytest.fixture
def first_messages(bag_records):
    """The first message on each topic of that drive. A test may modify them."""
    return {
        topic: load_typestore().deserialize_cdr(data, message_type)
        for topic, message_type, _, data in reversed(bag_records)
    }
