import json

import pytest

from support.command import run_command

METRIC_NAMES = ["mAP", "AP_ls", "AP_ped", "TOP_lsls"]


@pytest.fixture
def data_options(simulated_root):
    return "--data", simulated_root, "--split", "val"


def test_pkl_and_jsonl_predictions_get_the_same_scores(data_options, tmp_path, capsys):
    scores = []
    for path in tmp_path / "lanes.pkl", tmp_path / "lanes.jsonl":
        assert run_command("predict", "--model", "demo", *data_options, "--out", path) is None
        capsys.readouterr()
        assert run_command("evaluate", *data_options, "--predictions", path, "--json") is None
        report = json.loads(capsys.readouterr().out)
        assert list(report)[:4] == METRIC_NAMES
        scores.append({name: report[name] for name in METRIC_NAMES})
    assert scores[0]["AP_ls"] > 30
    assert scores[0] == pytest.approx(scores[1], abs=0.01)


def test_predictions_of_one_segment_are_scored_only_with_the_segment_option(data_options, tmp_path):
    path, segment_option = tmp_path / "lanes.pkl", ("--segment", "00001")
    predict_arguments = "predict", "--model", "demo", *data_options, "--out", path
    assert run_command(*predict_arguments, *segment_option) is None
    evaluate_arguments = "evaluate", *data_options, "--predictions", path
    assert "lacks 3 of the 6 frames" in run_command(*evaluate_arguments)
    assert run_command(*evaluate_arguments, *segment_option) is None
