"""`predict --data`."""

import json
import pickle
import shutil

import pytest

from georeformer_core.inference.hub import BUNDLED_MODEL_PATH
from support.command import predict_records, run_command
from support.reference import get_reference_path

MODEL_FILE_NAME = "model.safetensors"


def run_predict(root, output_path, *options, model="demo"):
    """Predict the last segment of the split val, and return the error message or None."""
    data_options = "--data", root, "--split", "val", "--segment", "00001"
    return run_command("predict", "--model", model, *data_options, "--out", output_path, *options)


@pytest.fixture(scope="module")
def tracked_records(simulated_root, tmp_path_factory):
    options = "--data", simulated_root, "--split", "val", "--postprocess", "tracked"
    return predict_records(tmp_path_factory.mktemp("tracked") / "lanes.jsonl", *options)


def test_default_output_has_every_query_and_no_postprocessing(
    simulated_root, tmp_path, demo_predictor
):
    options = "--data", simulated_root, "--split", "val", "--segment", "00000"
    record = predict_records(tmp_path / "lanes.jsonl", *options)[0]
    assert "tracked" not in record
    elements = record["predictions"]["lane_segment"] + record["predictions"]["area"]
    assert len(elements) == demo_predictor.config.decoder.queries


def test_tracker_resets_at_each_segment(tracked_records):
    assert [record["tracked"] for record in tracked_records] == [False, True, True] * 2


def test_tracked_output_lists_neighbors(tracked_records):
    assert any(entry["left"] for entry in tracked_records[1]["neighbors"])


def test_frame_without_a_pose_is_reported_as_untracked(dataset_copy, tmp_path, capsys):
    info_path = sorted(dataset_copy.rglob("*-ls.json"))[1]
    info_path.write_text(json.dumps(json.loads(info_path.read_text()) | {"pose": None}))
    options = "--data", dataset_copy, "--split", "val", "--postprocess", "tracked"
    predict_records(tmp_path / "lanes.jsonl", *options)
    assert "1 of 6 frames are not tracked. The first is val/00000/" in capsys.readouterr().out


def test_pictures_option_writes_one_png_per_frame(simulated_root, tmp_path):
    assert (
        run_predict(simulated_root, tmp_path / "lanes.pkl", "--pictures", tmp_path / "images")
        is None
    )
    assert len(list(tmp_path.glob("images/00001_*.png"))) == 3


def test_bundled_model_runs_on_a_nuscenes_rig(tmp_path):
    options = "--data", get_reference_path("data/nuscenes_frame"), "--split", "test"
    (record,) = predict_records(tmp_path / "lanes.jsonl", *options)
    assert record["segment_id"] == "n015"


def test_team_file_fills_the_submission_header(simulated_root, tmp_path):
    (tmp_path / "team.yaml").write_text("team: 42\nauthors: [A, B]\ncountry / region: NO")
    assert (
        run_predict(simulated_root, tmp_path / "lanes.pkl", "--team", tmp_path / "team.yaml")
        is None
    )
    submission = pickle.loads((tmp_path / "lanes.pkl").read_bytes())
    keys = "method", "team", "authors", "country / region"
    assert [submission[key] for key in keys] == ["demo", "42", ["A", "B"], "NO"]


def delete_file(path):
    path.unlink()


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:3000])


def remove_camera(info_path):
    info = json.loads(info_path.read_text())
    del info["sensor"]["ring_rear_left"]
    info_path.write_text(json.dumps(info))


@pytest.mark.parametrize(
    ("pattern", "corrupt", "expected"),
    [
        ("*.jpg", delete_file, "No such file"),
        ("*.jpg", truncate_file, "damaged"),
        ("*-ls.json", truncate_file, "Invalid JSON"),
        ("*-ls.json", remove_camera, "has no camera ring_rear_left"),
        (MODEL_FILE_NAME, truncate_file, "truncated"),
        (MODEL_FILE_NAME, delete_file, "is not a file"),
    ],
)
def test_invalid_input_gives_a_one_line_error_and_keeps_existing_output(
    dataset_copy, tmp_path, pattern, corrupt, expected
):
    model_path = shutil.copy(BUNDLED_MODEL_PATH, dataset_copy / MODEL_FILE_NAME)
    output_path = tmp_path / "lanes.jsonl"
    output_path.write_text("existing content")
    corrupt_path = max(dataset_copy.rglob(pattern))
    corrupt(corrupt_path)

    options = "--pictures", tmp_path / "new/images"
    message = run_predict(dataset_copy, output_path, *options, model=model_path)

    assert message.startswith(f"error: {corrupt_path}: ")
    assert expected in message
    assert "\n" not in message
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "lanes.jsonl"]
    assert output_path.read_text() == "existing content"
