import json

import numpy as np
import torch

from georeformer_core.data.openlane import DataSet
from support.command import run_command
from support.examples import make_tiny_config
from support.training import flatten_weights, load_weights, read_scores, write_recipe


def test_parallel_runs_are_kept_when_more_seeds_are_requested(simulated_root, tmp_path, capsys):
    recipes = [
        write_recipe(tmp_path, make_tiny_config("ground", graph=kind), kind, schedule={"epochs": 1})
        for kind in ("global_gate", "serial")
    ]
    output_directory = tmp_path / "out"
    command = "experiments", *recipes, "--data", simulated_root, "--out", output_directory
    assert run_command(*command, "--seeds", 1, "--jobs", 2) is None
    assert run_command(*command, "--seeds", 2, "--jobs", 1, "--workers", 0) is None
    assert capsys.readouterr().out.count("Runs to train: 2.") == 2
    message = run_command(*command, "--seeds", 2, "--set", "schedule.epochs=2")
    assert "schedule.epochs was 1" in message

    runs = sorted(output_directory.glob("serial/seed-*"))
    assert not torch.equal(*(flatten_weights(load_weights(run)) for run in runs))
    mean = np.mean([read_scores(run)["mAP"] for run in runs])
    assert f"| serial | 1 | 2 | {mean:.1f} ±" in (output_directory / "results.md").read_text()


def test_finished_run_is_validated_again_only_if_its_validation_frames_change(
    simulated_root, tmp_path, capsys
):
    keys, frame_list = DataSet(simulated_root, "val").keys, tmp_path / "frames.json"
    recipe = write_recipe(tmp_path, make_tiny_config("ground"), data={}, schedule={"epochs": 1})
    command = (
        "experiments",
        recipe,
        "--data",
        simulated_root,
        "--frames",
        frame_list,
        "--workers",
        0,
    )

    def count_pending_runs(validation_key):
        splits = {"train": keys[0], "val": validation_key}
        frame_list.write_text(
            json.dumps({split: {key.segment: [key.timestamp]} for split, key in splits.items()})
        )
        assert run_command(*command, "--out", tmp_path) is None
        return int(capsys.readouterr().out.partition("Runs to train: ")[2][0])

    assert count_pending_runs(keys[3]) == 1
    assert count_pending_runs(keys[4]) == 1
    (tmp_path / "tiny/seed-0/last.ckpt").unlink()  # a finished run does not need its checkpoint
    assert count_pending_runs(keys[4]) == 0
