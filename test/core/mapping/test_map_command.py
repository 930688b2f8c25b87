"""`georeformer map`, from a prediction file and from a bag."""

import json
import shutil
from pathlib import Path

import pytest

from georeformer_core.data.openlane import DataSet
from georeformer_core.data.predictions import PredictionRecord, write_predictions
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.simulation.dataset import simulate_dataset
from support.command import run_command
from support.lanelets import find_ego_lanelets, find_unreachable_poses, load_lanelet_map
from support.reference import get_reference_path


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("drive")
    simulate_dataset(root, "val", scenes=1, frames=8, seed=3)
    return root


def read_poses(root):
    return [frame.world_from_ego for frame in DataSet(root, "val")]


def read_label_records(root):
    return [PredictionRecord(frame.key, frame.labels) for frame in DataSet(root, "val")]


def map_labels(root, output_directory, *options, segment="00000"):
    """Run the command with the labels as predictions. Return its error message, or None."""
    predictions = output_directory / "labels.jsonl"
    write_predictions(read_label_records(root), predictions, "labels")
    inputs = "--data", root, "--split", "val", "--segment", segment, "--predictions", predictions
    return run_command("map", *inputs, "--out", output_directory / "map.osm", *options)


def map_bag(root, output_directory):
    """Run the command on a bag of the data set. Return its error message, or None."""
    bag = output_directory / "bag"
    inputs = "--data", root, "--split", "val", "--segment", "00000"
    assert run_command("to-bag", *inputs, "--out", bag) is None
    return run_command(
        "map", "--bag", bag, "--model", "demo", "--out", output_directory / "map.osm"
    )


@pytest.mark.parametrize("origin", [(0, 0), (49.01, 8.43), (-33.86, 151.21)])
def test_points_are_georeferenced_and_have_autoware_tags(data_root, tmp_path, origin):
    assert map_labels(data_root, tmp_path, f"--origin={origin[0]}, {origin[1]}") is None
    road_map, routing_graph = load_lanelet_map(tmp_path / "map.osm", origin)
    assert find_unreachable_poses(road_map, routing_graph, read_poses(data_root)) == []
    for point in road_map.pointLayer:
        local_xy = [float(point.attributes[name]) for name in ("local_x", "local_y")]
        assert local_xy == pytest.approx([point.x, point.y], abs=0.002)
    text = (tmp_path / "map.osm").read_text()
    assert text.count('k="ele"') == text.count("<node ")


def test_bag_and_model_give_a_routable_map(data_root, tmp_path):
    assert map_bag(data_root, tmp_path) is None
    road_map, routing_graph = load_lanelet_map(tmp_path / "map.osm")
    poses = read_poses(data_root)
    assert find_unreachable_poses(road_map, routing_graph, poses) == []
    ego_lanelets = find_ego_lanelets(road_map, poses[4])
    assert "seen" in {lanelet.attributes["source"] for lanelet in ego_lanelets}


def test_bag_without_odometry_is_rejected(data_root, tmp_path):
    root = shutil.copytree(data_root, tmp_path / "data")
    for path in root.rglob("*-ls.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"pose": None}))
    assert "has no poses" in map_bag(root, tmp_path)


def test_wrong_rotations_in_the_carla_frames_are_rejected(tmp_path):
    error = map_labels(get_reference_path("data/carla_frames"), tmp_path, segment="0001")
    assert "177-ls.json: the pose moves 3.8 m sideways in 5.0 m" in error
    assert not (tmp_path / "map.osm").exists()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--origin", "8.43"], "must be a latitude"),
        (["--origin", "nan,0"], "must be a latitude"),
        (["--out", "map.xml"], "must end in .osm"),
        (["--model", "demo"], "--model cannot be combined with --data"),
        (["--predictions", "empty.jsonl"], "no lane was seen"),
        (["--predictions", "partial.jsonl"], "partial.jsonl: has no prediction for 7 of"),
    ],
)
def test_invalid_input_is_reported(data_root, tmp_path, monkeypatch, options, expected_message):
    monkeypatch.chdir(tmp_path)
    records = read_label_records(data_root)
    write_predictions(records[:1], tmp_path / "partial.jsonl", "")
    empty_records = [record._replace(graph=LaneGraph()) for record in records]
    write_predictions(empty_records, tmp_path / "empty.jsonl", "")
    assert expected_message in map_labels(data_root, tmp_path, *options)


def test_write_failure_is_reported_and_leaves_no_map(data_root, tmp_path, monkeypatch):
    def fail_write(path, *_):
        Path(path).write_text("<osm")
        raise RuntimeError("Pugixml failed to write the map")  # as Lanelet2 does on a full disk

    monkeypatch.setattr("lanelet2.io.writeRobust", fail_write)
    assert "disk is not full" in map_labels(data_root, tmp_path)
    assert not list(tmp_path.rglob("*.osm"))


def test_existing_map_is_replaced_only_with_overwrite(data_root, tmp_path):
    (tmp_path / "map.osm").write_text("edited")
    assert "--overwrite" in map_labels(data_root, tmp_path)
    assert (tmp_path / "map.osm").read_text() == "edited"
    assert map_labels(data_root, tmp_path, "--overwrite") is None
    assert "<osm" in (tmp_path / "map.osm").read_text()
