import pytest

from support.command import run_command


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            ["predict", "--out", "lanes.jsonl", "--bag", "bag", "--data", "data"],
            "--data cannot be combined with --bag",
        ),
        (
            ["simulate", "--out", "data", "--layout", "natural", "--maps", "maps"],
            "--maps cannot be combined with --layout natural",
        ),
        (["predict", "--out", "lanes.jsonl"], "Give --bag, or all of --model, --data and --split"),
        (["predict", "--out", "lanes.jsonl", "--team", "team.yaml"], "End --out in .pkl"),
    ],
)
def test_invalid_option_combination_names_the_options(tmp_path, monkeypatch, arguments, expected):
    monkeypatch.chdir(tmp_path)
    assert expected in run_command(*arguments)


def test_simulate_rejects_an_existing_split(dataset_copy):
    assert "already exists" in run_command("simulate", "--out", dataset_copy, "--split", "val")
