"""The commands on a left-hand drive, with a correct and with an incorrect `traffic_side`."""

import pytest

from georeformer_core.experiments.explain import trace_queries
from georeformer_core.hdmap.lane_matching import LaneMatcher
from georeformer_core.hdmap.map_files import read_map
from georeformer_core.inference.hub import find_model
from georeformer_core.inference.model_file import load_model
from georeformer_core.ros_io.bag_writer import write_bag
from support.command import predict_records, run_command
from support.lanelets import find_unreachable_poses, get_road_lanelets, load_lanelet_map
from support.small_scenes import simulate_small

EXPECTED_HINT = "Set `traffic_side` to left"


@pytest.fixture(scope="module")
def left_drive(tmp_path_factory):
    return simulate_small(tmp_path_factory.mktemp("left"), frames=8, traffic_side="left")


@pytest.fixture(scope="module")
def bag_options(left_drive, tmp_path_factory):
    write_bag(left_drive, path := tmp_path_factory.mktemp("bags") / "left")
    return "--bag", path, "-p", "timeout:=2"


@pytest.fixture
def data_options(left_drive):
    return "--data", left_drive.root, "--split", "val", "--segment", "00000"


def run_map_command(output_directory, data_options):
    paths = "--predictions", output_directory / "lanes.jsonl", "--out", output_directory / "map.osm"
    return run_command("map", *data_options, *paths)


def test_map_is_tagged_with_the_data_sets_side(left_drive, data_options, tmp_path, capsys):
    predict_records(tmp_path / "lanes.jsonl", *data_options)
    assert run_map_command(tmp_path, data_options) is None
    assert "warning" not in capsys.readouterr().err
    road_map, graph = load_lanelet_map(tmp_path / "map.osm")
    poses = [frame.world_from_ego for frame in left_drive]
    assert find_unreachable_poses(road_map, graph, poses) == []
    lanelets = get_road_lanelets(road_map)
    assert {lanelet.attributes["traffic_side"] for lanelet in lanelets} == {"left"}
    assert LaneMatcher(read_map(tmp_path / "map.osm")).infer_traffic_side() == "left"


def test_data_set_with_incorrect_side_warns_and_gives_no_map(data_options, tmp_path, capsys):
    last = predict_records(tmp_path / "lanes.jsonl", *data_options, "--traffic-side", "right")[-1]
    assert last["status"] == "DEGRADED"
    assert EXPECTED_HINT in capsys.readouterr().err
    assert EXPECTED_HINT in run_map_command(tmp_path, data_options)
    assert not (tmp_path / "map.osm").exists()


def test_bag_with_correct_side_has_status_ok(bag_options, tmp_path):
    records = predict_records(tmp_path / "lanes.jsonl", *bag_options, "--traffic-side", "left")
    assert {record["status"] for record in records} == {"OK"}


def test_bag_with_incorrect_side_becomes_degraded_and_warns_once(bag_options, tmp_path, capsys):
    first, *_, last = predict_records(tmp_path / "lanes.jsonl", *bag_options)
    assert (first["status"], last["status"], last["missing_cameras"]) == ("OK", "DEGRADED", [])
    assert EXPECTED_HINT in last["status_reason"]
    assert capsys.readouterr().err.count(EXPECTED_HINT) == 1


def test_bag_with_incorrect_side_gives_no_map(bag_options, tmp_path):
    assert EXPECTED_HINT in run_command("map", *bag_options, "--out", tmp_path / "map.osm")
    assert not (tmp_path / "map.osm").exists()


def test_to_bag_prints_the_traffic_side_parameter(data_options, tmp_path, capsys):
    assert run_command("to-bag", *data_options, "--out", tmp_path / "bag") is None
    assert capsys.readouterr().out.endswith("these parameters: -p traffic_side:=left\n")


def test_explain_mirrors_left_hand_labels_into_the_networks_frame(left_drive):
    frame = next(iter(left_drive))
    (labels,) = trace_queries(load_model(find_model("demo")), [frame], "cpu").labels
    assert labels.segments[0].centerline[0, 1] == -frame.labels.segments[0].centerline[0, 1]


def test_export_rejects_traffic_side_without_data(tmp_path):
    options = "--model", "demo", "--out", tmp_path / "model.onnx", "--traffic-side", "left"
    assert "Give --data too" in run_command("export", *options)
