import subprocess
import sys

import pytest

from georeformer_core import InputError
from georeformer_core.utils.files import atomic_directory, atomic_file, check_output_absent


def test_atomic_file_writes_through_a_symbolic_link(tmp_path):
    (tmp_path / "latest").symlink_to(tmp_path / "real")
    with atomic_file(tmp_path / "latest") as staged:
        staged.write_text("new")
    assert (tmp_path / "latest").is_symlink()
    assert (tmp_path / "real").read_text() == "new"


def test_interrupted_atomic_directory_leaves_the_target_unchanged(tmp_path):
    (tmp_path / "kept").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_directory(tmp_path) as staged:
        staged.mkdir()
        (staged / "kept").write_text("new")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "old")]


def write_run(staged_path, relative_directory, name):
    (staged_path / relative_directory).mkdir(parents=True)
    (staged_path / relative_directory / name).touch()


@pytest.mark.parametrize("output_exists", [False, True])
@pytest.mark.parametrize(("depth", "directory"), [(0, ""), (1, "val"), (2, "val/segment")])
def test_second_concurrent_writer_is_refused(tmp_path, output_exists, depth, directory):
    output = tmp_path / "output"
    if output_exists:
        output.mkdir()
    with pytest.raises(InputError, match="already exists"), atomic_directory(output, depth) as slow:
        write_run(slow, directory, "slow")
        with atomic_directory(output, depth) as fast:
            write_run(fast, directory, "fast")
        assert (slow / directory / "slow").exists()
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["fast"]


def test_concurrent_writers_of_different_directories_both_succeed(tmp_path):
    with atomic_directory(tmp_path / "output", 1) as slow:
        write_run(slow, "train", "slow")
        with atomic_directory(tmp_path / "output", 1) as fast:
            write_run(fast, "val", "fast")
    assert sorted(path.name for path in tmp_path.glob("output/*/*")) == ["fast", "slow"]


def test_retry_after_sigkill_succeeds_and_removes_the_staging_directory(tmp_path):
    code = f"""
import os, pathlib, signal
from georeformer_core.utils.files import atomic_directory
with atomic_directory(pathlib.Path({str(tmp_path)!r})) as staged_path:
    staged_path.mkdir()
    os.kill(os.getpid(), signal.SIGKILL)
"""
    subprocess.run([sys.executable, "-c", code], check=False)
    assert len(list(tmp_path.iterdir())) == 1
    check_output_absent(tmp_path)
    with atomic_directory(tmp_path, 0) as staged_path:
        write_run(staged_path, "", "result")
    assert [path.name for path in tmp_path.iterdir()] == ["result"]
