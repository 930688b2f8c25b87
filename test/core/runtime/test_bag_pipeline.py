"""`predict --bag`, which runs the whole runtime package on a bag."""

import json
import tracemalloc
from typing import NamedTuple

import numpy as np
import pytest
from rosbags.rosbag2 import StoragePlugin, Writer

from georeformer_core.data.openlane import DataSet
from georeformer_core.data.predictions import read_predictions
from georeformer_core.ros_io.bag_writer import load_typestore
from support.command import run_command
from support.examples import collect_points
from support.reference import get_reference_path

FRONT_TOPIC = "/camera/ring_front_center/image_raw/compressed"


class Record(NamedTuple):
    topic: str
    message_type: str
    time_ns: int
    data: bytes

    def delay(self, delay_ns):
        return self._replace(time_ns=self.time_ns + int(delay_ns))


@pytest.fixture
def records(bag_records):
    return [Record(*record) for record in bag_records]


def write_records(records, path, storage=StoragePlugin.MCAP):
    with Writer(path, version=8, storage_plugin=storage) as writer:
        connections = {
            topic: writer.add_connection(topic, message_type, typestore=load_typestore())
            for topic, message_type in {r.topic: r.message_type for r in records}.items()
        }
        for record in sorted(records, key=lambda record: record.time_ns):
            writer.write(connections[record.topic], record.time_ns, record.data)
    return path


def run_predict(records, directory, *options):
    """Return the error message, or else the lines of the output file."""
    bag, output_path = write_records(records, directory / "bag"), directory / "graphs.jsonl"
    error = run_command("predict", "--bag", bag, "--out", output_path, *options)
    return error or [json.loads(line) for line in output_path.read_text().splitlines()]


@pytest.mark.parametrize(("storage", "name"), [("MCAP", "graphs.jsonl"), ("SQLITE3", "graphs.pkl")])
def test_bag_gives_the_same_graphs_as_its_data_set(
    records, simulated_root, demo_predictor, tmp_path, storage, name
):
    bag = write_records(records, tmp_path / "bag", StoragePlugin[storage])
    options = "--split", "val", "--segment", "00000", "--precision", "float32"
    outputs = "--out", tmp_path / name, "--pictures", tmp_path / "pictures"
    assert run_command("predict", "--bag", bag, *options, *outputs) is None
    graphs, frames = read_predictions(tmp_path / name), DataSet(simulated_root, "val", "00000")
    assert list(graphs) == list(frames.keys)
    assert len([*tmp_path.glob("pictures/*.png")]) == 3
    for frame in frames:
        expected = collect_points(demo_predictor(*frame.read_cameras()))
        np.testing.assert_allclose(collect_points(graphs[frame.key]), expected, atol=2e-3)


def test_late_or_lost_messages_drop_no_frame(records, tmp_path):
    late_image, _, lost_image = (record for record in records if record.topic == FRONT_TOPIC)
    delays_ns = {"tf2_msgs/msg/TFMessage": 9e8, "sensor_msgs/msg/CameraInfo": 3e9}
    delayed = [
        record.delay(4e8 if record is late_image else delays_ns.get(record.message_type, 0))
        for record in records
        if record is not lost_image
    ]
    lines = run_predict(delayed, tmp_path)
    assert [line["status"] for line in lines] == ["OK", "OK", "DEGRADED"]
    assert lines[2]["missing_cameras"] == ["ring_front_center"]


def test_bag_written_topic_by_topic_is_read_in_stamp_order(records, tmp_path):
    by_topic = sorted(records, key=lambda record: record.topic)
    retimed = [record._replace(time_ns=index * 10**9) for index, record in enumerate(by_topic)]
    assert [line["status"] for line in run_predict(retimed, tmp_path)] == ["OK"] * 3


def test_corrupt_message_degrades_only_its_frame(records, tmp_path, capsys):
    _, second, _ = (record for record in records if record.topic == FRONT_TOPIC)
    records[records.index(second)] = second._replace(data=second.data[:30])
    assert [line["status"] for line in run_predict(records, tmp_path)] == ["OK", "DEGRADED", "OK"]
    assert f"1 messages on {FRONT_TOPIC} are damaged" in capsys.readouterr().out


def test_params_file_sets_the_namespace_and_topics(records, tmp_path):
    (tmp_path / "params.yaml").write_text("""
/car/georeformer:
  ros__parameters:
    cameras: [front, ring_side_left]
    camera: {front: {image_topic: /front_image, info_topic: camera/ring_front_center/camera_info}}
""")
    special_topics = {FRONT_TOPIC: "/front_image", "/tf": "/tf", "/tf_static": "/tf_static"}
    remapped = [r._replace(topic=special_topics.get(r.topic, f"/car{r.topic}")) for r in records]
    lines = run_predict(remapped, tmp_path, "--params-file", tmp_path / "params.yaml")
    assert [(line["status"], line["missing_cameras"]) for line in lines] == [("OK", [])] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-p", "transport:=raw"], "Set `transport` to compressed"),
        (
            ["--namespace", "car"],
            f"the bag has no topic /car{FRONT_TOPIC}, but there are images on {FRONT_TOPIC}",
        ),
        (
            ["-p", "base_frame:=chassis"],
            "gives no lane graph: camera ring_front_center: no transform",
        ),
        (["-p", "timeout=2"], "NAME:=VALUE"),
        (["--data", "."], "--data cannot be combined with --bag"),
    ],
    ids=["transport", "namespace", "base_frame", "parameter syntax", "two inputs"],
)
def test_wrong_option_is_explained_and_writes_no_output(records, tmp_path, options, message):
    assert message in run_predict(records, tmp_path, *options)
    assert [path.name for path in tmp_path.iterdir()] == ["bag"]


def test_real_cameras_require_an_explicit_model(records, tmp_path):
    real = [record._replace(data=record.data.replace(b"_sim_", b"_car_")) for record in records]
    assert "no model is set" in run_predict(real, tmp_path)


def test_truncated_mcap_error_names_the_recovery_command(records, tmp_path):
    (path,) = write_records(records, tmp_path / "bag").glob("*.mcap")
    path.write_bytes(path.read_bytes()[:-999])
    assert "mcap recover" in run_command("predict", "--bag", path, "--out", tmp_path / "graphs.pkl")


def test_rosbag2_bag_with_other_topics_gets_a_topic_suggestion(tmp_path):
    bag = get_reference_path("data/ros2_bags/images_sqlite3")
    error = run_command("predict", "--bag", bag, "--out", tmp_path / "graphs.pkl")
    assert "but there are images on /" in error


def test_peak_memory_does_not_grow_with_bag_length(records, tmp_path):
    front_records = [r for r in records if "/tf" in r.topic or "front_center" in r.topic]

    def measure_peak_bytes(loop_count):
        looped = [r.delay(index * 2e9) for index in range(loop_count) for r in front_records]
        bag, output_path = write_records(looped, tmp_path / f"bag{loop_count}"), tmp_path / "g.pkl"
        options = "--cameras", "ring_front_center", "--out", output_path
        tracemalloc.start()
        assert run_command("predict", "--bag", bag, *options) is None
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert len(read_predictions(output_path)) == 3 * loop_count
        return peak_bytes

    measure_peak_bytes(1)  # triggers the lazy imports
    # Keeping the graphs in memory would take 8 MB more.
    assert measure_peak_bytes(24) < measure_peak_bytes(8) + 2**20
