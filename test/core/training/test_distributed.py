"""Gradient accumulation and data parallelism give the results of a single pass."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from georeformer_core.data.predictions import read_predictions
from georeformer_core.model.config import ModelConfig
from support.command import run_command
from support.examples import collect_points, make_tiny_config
from support.training import (
    LOOPBACK_ENVIRONMENT,
    flatten_weights,
    load_weights,
    read_last_scalar,
    read_scores,
    run_on_two_nodes,
    write_recipe,
)


@pytest.fixture(scope="module")
def train_command(simulated_root, tmp_path_factory):
    """Six frames in batches of five, so that one rank has no frame in each epoch's last batch."""
    recipe = write_recipe(
        tmp_path_factory.mktemp("recipe"),
        make_tiny_config().model_copy(update={"dropout": 0.0}),
        loss={"bev": 1},
        schedule={"epochs": 2, "batch_size": 5, "warmup_steps": 0, "learning_rate": 1e-3},
    )
    return (
        "train",
        recipe,
        "--data",
        simulated_root,
        "--workers",
        0,
        "--precision",
        "float32",
        "--out",
    )


@pytest.fixture(scope="module")
def single_pass_run(train_command, tmp_path_factory):
    directory = tmp_path_factory.mktemp("single_pass")
    assert run_command(*train_command, directory, "--micro-batch", 5) is None
    return directory


def assert_runs_close(actual, expected):
    for tag in "loss/total", "loss/topology", "loss/bev", "step/gradient_norm":
        expected_value = read_last_scalar(expected, tag)
        assert read_last_scalar(actual, tag) == pytest.approx(expected_value, rel=1e-3)
    errors = flatten_weights(load_weights(actual)) - flatten_weights(load_weights(expected))
    assert errors.abs().mean() < 1e-5  # each step changes a weight by about 1e-3
    assert read_scores(actual) == pytest.approx(read_scores(expected), abs=0.05)


def test_gradient_accumulation_equals_a_single_pass(train_command, single_pass_run, tmp_path):
    assert run_command(*train_command, tmp_path, "--micro-batch", 1) is None
    assert_runs_close(tmp_path, single_pass_run)


def test_two_nodes_under_torchrun_equal_a_single_pass(train_command, single_pass_run, tmp_path):
    exit_codes, outputs = run_on_two_nodes("torchrun", *train_command, tmp_path)
    assert exit_codes == [0, 0], outputs
    assert ["on 2 x cpu" in output for output in outputs] == [True, False]
    assert_runs_close(tmp_path, single_pass_run)


def test_two_nodes_train_a_bevformer_with_the_plus_options_in_bfloat16(simulated_root, tmp_path):
    config = make_tiny_config().model_dump()
    config["images"] |= {"crop": "road", "rise_m": 6}
    recipe = write_recipe(
        tmp_path,
        ModelConfig(**config),
        loss={"denoising_m": 2, "quality_scores": True},
        augmentation={"drop_cameras": 0.5},
        schedule={"muon_rate_factor": 2, "epochs": 1, "batch_size": 5},
    )
    command = "train", recipe, "--data", simulated_root, "--workers", 0, "--precision", "bfloat16"
    exit_codes, outputs = run_on_two_nodes("torchrun", *command, "--out", tmp_path / "run")
    assert exit_codes == [0, 0], outputs
    assert read_last_scalar(tmp_path / "run", "loss/denoising") > 0


def test_self_launched_ranks_lock_the_directory_and_end_with_the_main_process(
    train_command, tmp_path
):
    arguments = *train_command, tmp_path, "--set", "schedule.epochs=9999"
    command = [sys.executable, "-m", "georeformer_core", *map(str, arguments), "--processes", "2"]
    environment = os.environ | LOOPBACK_ENVIRONMENT
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as main:
        try:
            assert any("on 2 x cpu" in line for line in main.stdout)
            assert any(line.startswith("epoch 1") for line in main.stdout)
            assert "another run is training here" in run_command(*arguments)
            (child_pid,) = Path(f"/proc/{main.pid}/task/{main.pid}/children").read_text().split()
            os.kill(int(child_pid), signal.SIGSTOP)  # simulates a rank that is blocked in NCCL
        finally:
            main.kill()
        main.communicate(timeout=60)  # the pipe stays open while any rank is alive


def test_two_nodes_under_slurm_predict_each_frame_once(dataset_copy, tmp_path):
    max(dataset_copy.rglob("*-ls.json")).unlink()  # leaves an odd number of frames
    data_options = "--data", dataset_copy, "--split", "val"
    command = "predict", "--model", "demo", *data_options, "--precision", "float32"
    options = "--out", tmp_path / "distributed.jsonl", "--pictures", tmp_path / "images"
    exit_codes, outputs = run_on_two_nodes("slurm", *command, *options)
    assert exit_codes == [0, 0], outputs
    assert run_command(*command, "--out", tmp_path / "single.jsonl") is None
    actual = read_predictions(tmp_path / "distributed.jsonl")
    expected = read_predictions(tmp_path / "single.jsonl")
    assert list(actual) == list(expected)
    assert len(actual) == len(list((tmp_path / "images").iterdir())) == 5
    for key, graph in expected.items():
        np.testing.assert_allclose(collect_points(actual[key]), collect_points(graph), atol=1e-2)
