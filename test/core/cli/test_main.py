"""The entry point: error output, lazy imports, help texts and the installed package."""

import shutil
import subprocess
import sys

import PIL.Image
import pytest
import typer

from georeformer_core.cli.main import app
from georeformer_core.inference.hub import BUNDLED_MODEL_PATH
from support.reference import ROOT


def list_imported_modules(*modules):
    """Return the contents of `sys.modules` in a new interpreter that has imported `modules`."""
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_input_error_prints_one_line_and_exits_with_status_1(tmp_path):
    arguments = "evaluate", "--data", "missing", "--split", "val", "--predictions", "lanes.pkl"
    command = sys.executable, "-m", "georeformer_core", *arguments
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stdout, len(process.stderr.splitlines())) == (1, "", 1)


def test_help_imports_no_slow_library():
    modules = list_imported_modules("georeformer_core.cli.main")
    assert modules.isdisjoint({"torch", "numpy", "cv2", "pydantic"})


def test_commands_without_a_network_do_not_import_torch():
    names = "bag_settings", "build_map", "check_dataset", "from_bag", "from_nuscenes", "to_bag"
    modules = list_imported_modules(*(f"georeformer_core.offline.{name}" for name in names))
    assert "torch" not in modules


def test_every_parameter_has_a_help_text():
    undocumented = [
        (name, parameter.name)
        for name, command in typer.main.get_command(app).commands.items()
        for parameter in command.params
        if not parameter.help
    ]
    assert undocumented == []


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """The directory into which the package is installed, from sources that are then deleted."""
    root = tmp_path_factory.mktemp("wheel")
    ignored = shutil.ignore_patterns(
        ".*", "build", "install", "log", "out", "runs", "*.egg-info", "__pycache__"
    )
    source_directory = shutil.copytree(ROOT, root / "source", ignore=ignored)
    pip_options = "-q", "--no-index", "--no-deps", "--no-build-isolation", "--target", root / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *pip_options, source_directory], check=True
    )
    shutil.rmtree(source_directory)
    return root / "site"


@pytest.fixture
def run_python(site_directory, tmp_path):
    """A function that runs Python in `tmp_path`, with the installed package on its path."""
    return lambda *arguments: subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=tmp_path,
        env={"PYTHONPATH": site_directory},
        capture_output=True,
        text=True,
    )


@pytest.fixture
def run_installed_command(site_directory, run_python):
    return lambda *arguments: run_python(site_directory / "bin/georeformer", *arguments)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_bundled_model_is_tracked_by_git():
    """An install from a git URL gets only the committed files."""
    command = "git", "ls-files", "--error-unmatch", BUNDLED_MODEL_PATH.resolve()
    subprocess.run(command, cwd=ROOT, check=True)


def test_installed_package_is_imported_instead_of_the_checkout(site_directory, run_python):
    process = run_python("-c", "import georeformer_core; print(georeformer_core.__file__)")
    assert process.stdout.startswith(str(site_directory))


def test_installed_package_runs_the_demo(run_installed_command, tmp_path):
    assert "mAP" in run_installed_command("demo", "--out", "report", "--frames", 3).stdout
    assert PIL.Image.open(tmp_path / "report/demo.gif").n_frames == 3


def test_installed_package_includes_the_message_definitions(run_installed_command, simulated_root):
    options = "--data", simulated_root, "--split", "val", "--segment", "00000", "--out", "bag"
    assert run_installed_command("to-bag", *options).returncode == 0


def test_installed_package_includes_the_recipes(run_installed_command):
    expected = (
        "demo-middle, demo-start, demo, finetune, lanesegnet, paper, plus, small, full/bounded"
    )
    assert expected in run_installed_command("train", "none", "--out", "run").stderr
