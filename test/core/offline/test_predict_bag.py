"""The post-processing of `predict --bag`, and its agreement with `predict --data`."""

from dataclasses import replace

import numpy as np
import pytest

from georeformer_core.data.openlane import DataSet
from georeformer_core.data.predictions import read_predictions
from georeformer_core.geometry.camera import RING_CAMERAS
from georeformer_core.hdmap.labeling import label_frame
from georeformer_core.inference.model_file import Model, ModelCard, save_model
from georeformer_core.inference.predictor import Predictor, PredictorCard
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.offline import prediction_writer
from georeformer_core.planning.confidence_filter import ConfidenceFilter
from georeformer_core.ros_io.bag_writer import write_bag
from support.command import predict_records, run_command
from support.examples import collect_points, make_random_network, make_tiny_config
from support.vector_maps import make_lane, make_map, make_pose


@pytest.fixture(scope="module")
def data_options(simulated_root):
    return "--data", simulated_root, "--split", "val", "--segment", "00000"


@pytest.fixture(scope="module")
def bag_options(simulated_root, tmp_path_factory):
    """The options for a bag with the same three frames as `data_options`."""
    bag_path = tmp_path_factory.mktemp("bags") / "drive"
    write_bag(DataSet(simulated_root, "val", "00000"), bag_path)
    return "--bag", bag_path


def test_default_output_is_not_postprocessed(bag_options, tmp_path):
    assert "tracked" not in predict_records(tmp_path / "lanes.jsonl", *bag_options)[0]


def test_tracked_graph_equals_that_of_the_data_set(bag_options, data_options, tmp_path):
    def predict_last_points(*options):
        predict_records(tmp_path / "lanes.jsonl", *options)
        *_, graph = read_predictions(tmp_path / "lanes.jsonl").values()
        return collect_points(graph.confident(0.5))

    actual = predict_last_points(*bag_options, "-p", "postprocess:=tracked")
    expected = predict_last_points(*data_options, "--postprocess", "tracked")
    np.testing.assert_allclose(actual, expected, atol=0.05)


def test_unknown_parameter_is_ignored_with_a_warning(bag_options, tmp_path, capsys):
    predict_records(tmp_path / "lanes.jsonl", *bag_options, "-p", "wheelbase:=2.7")
    assert "warning: ignoring unknown parameters: wheelbase" in capsys.readouterr().err


@pytest.mark.parametrize(("threshold", "expected_ids"), [(0.2, [0, 1]), (0.5, [0])])
def test_min_connection_confidence_applies_to_neighbors(
    bag_options, tmp_path, monkeypatch, threshold, expected_ids
):
    # The successor passes the confidence filter only as part of a route from the ego lane.
    # The gap of 3 m is too wide for endpoint snapping to connect the lanes by proximity.
    vector_map = make_map(make_lane((-10, 0), (15, 0)), make_lane((18, 0), (40, 0)))
    ego_lane, successor = label_frame(vector_map, make_pose(0, 0)).segments
    segments = replace(ego_lane, confidence=0.9), replace(successor, confidence=0.3)
    graph = LaneGraph(segments, (), np.array([[0, 0.3], [0, 0]], np.float32))
    monkeypatch.setattr(Predictor, "__call__", lambda *_, **__: graph)
    monkeypatch.setattr(PredictorCard, "trust", lambda *_: ConfidenceFilter(0.5, 0.1))

    options = "--postprocess", "repaired", "-p", f"min_connection_confidence:={threshold}"
    record = predict_records(tmp_path / "lanes.jsonl", *bag_options, *options)[0]
    assert [entry["id"] for entry in record["neighbors"]] == expected_ids


def test_min_connection_confidence_applies_to_pictures(bag_options, tmp_path):
    # With raw graphs and a single confidence threshold, only the drawn connections can differ.
    def render_first_frame(threshold):
        image_directory = tmp_path / f"images_{threshold}"
        options = "--min-confidence", 0.3, "-p", f"min_connection_confidence:={threshold}"
        options += "--cameras", RING_CAMERAS[0], "--pictures", image_directory
        predict_records(tmp_path / "lanes.jsonl", *bag_options, *options)
        return min(image_directory.iterdir()).read_bytes()

    assert render_first_frame(0.0) != render_first_frame(1.0)


@pytest.mark.parametrize(
    ("encoder", "expected"),
    [("bevformer", RING_CAMERAS[2:]), ("ground", ())],
    ids=["with_camera_embeddings", "without_camera_embeddings"],
)
def test_bag_and_data_set_agree_on_missing_cameras(
    bag_options, data_options, tmp_path, monkeypatch, encoder, expected
):
    card = ModelCard(name="tiny", training_data="none", license="none")
    model_path = tmp_path / "model.safetensors"
    save_model(Model(make_random_network(make_tiny_config(encoder)), card), model_path)
    # The file that `predict --data` writes has no `missing_cameras` key.
    records = []
    monkeypatch.setattr(
        prediction_writer, "write_predictions", lambda stream, *_: records.extend(stream)
    )

    options = "--model", model_path, "--cameras", ",".join(RING_CAMERAS[:2]), "--no-compile"
    for source_options in data_options, bag_options:
        records.clear()
        assert (
            run_command("predict", *source_options, *options, "--out", tmp_path / "lanes.jsonl")
            is None
        )
        assert [record.graph.missing_cameras for record in records] == [expected] * 3


def test_segment_name_cannot_move_pictures_out_of_their_directory(bag_options, tmp_path):
    options = "--segment", "../../x", "--pictures", tmp_path / "a/b/images"
    predict_records(tmp_path / "lanes.jsonl", *bag_options, *options, "--cameras", RING_CAMERAS[0])
    assert {path.parent for path in tmp_path.rglob("*.png")} == {tmp_path / "a/b/images"}
