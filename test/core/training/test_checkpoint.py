import errno
import fcntl
import signal
import subprocess
import sys

import pytest
import torch

from georeformer_core import InputError
from georeformer_core.training.checkpoint import CheckpointManager, RunIdentity
from georeformer_core.training.recipe import Recipe
from support.command import run_command
from support.examples import make_tiny_config
from support.training import load_weights, write_recipe

KILL_WHILE_SAVING_STEP_3 = """
import os, signal, torch
from georeformer_core.cli.main import main

def save_or_kill(checkpoint, file, save=torch.save):
    if checkpoint["state"]["steps_done"] == 3:
        file.write(b"half a checkpoint")
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    save(checkpoint, file)

torch.save = save_or_kill
main()
"""


def make_manager(directory):
    identity = RunIdentity(recipe=Recipe(name="tiny"), training_frames="", validation_frames="")
    return CheckpointManager(directory, identity)


def test_directory_lock_is_exclusive_until_released(tmp_path):
    with (
        make_manager(tmp_path).lock_directory(),
        pytest.raises(InputError, match="another run is training here"),
        make_manager(tmp_path).lock_directory(),
    ):
        pass
    with make_manager(tmp_path).lock_directory():
        pass


@pytest.mark.parametrize("error_code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_directory_is_usable_on_a_file_system_without_locks(tmp_path, monkeypatch, error_code):
    def raise_unsupported(*_):
        raise OSError(error_code, "locks are not supported")

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)
    with make_manager(tmp_path / "run").lock_directory():
        assert (tmp_path / "run").is_dir()


def test_run_killed_while_saving_resumes_mid_epoch_to_the_same_model(tmp_path, capsys):
    recipe = write_recipe(
        tmp_path,
        make_tiny_config(),
        data={"simulation": {"towns": 2, "rigs": 1, "frames_per_epoch": 7, "validation_frames": 2}},
        schedule={"epochs": 2, "batch_size": 2},
    )
    uninterrupted, resumed = tmp_path / "uninterrupted", tmp_path / "resumed"
    command = "train", recipe, "--workers", 0, "--save-every", 0, "--out"
    process = subprocess.run(
        [sys.executable, "-c", KILL_WHILE_SAVING_STEP_3, *map(str, command), resumed]
    )
    assert process.returncode == -signal.SIGKILL
    assert not (resumed / "model.safetensors").exists()

    assert "(seed was 0)" in run_command(*command, resumed, "--set", "seed=1")
    assert run_command(*command, resumed) is None
    assert "Resuming after step 2." in capsys.readouterr().out
    assert run_command(*command, uninterrupted) is None
    torch.testing.assert_close(load_weights(resumed), load_weights(uninterrupted), atol=0, rtol=0)
    file_names = [{path.name for path in run.iterdir()} for run in (resumed, uninterrupted)]
    assert file_names[0] == file_names[1]
