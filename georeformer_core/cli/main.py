"""The entry point of the `georeformer` command: subcommand registration and error reporting."""

import signal
import sys
from typing import Annotated

import typer

from georeformer_core import __version__
from georeformer_core.cli.bench import bench
from georeformer_core.cli.check import check
from georeformer_core.cli.demo import demo
from georeformer_core.cli.drive import drive
from georeformer_core.cli.evaluate import evaluate
from georeformer_core.cli.experiments import experiments
from georeformer_core.cli.explain import explain
from georeformer_core.cli.export import export
from georeformer_core.cli.from_bag import from_bag
from georeformer_core.cli.from_nuscenes import from_nuscenes
from georeformer_core.cli.import_lanesegnet import import_lanesegnet
from georeformer_core.cli.map import map_drive
from georeformer_core.cli.predict import predict
from georeformer_core.cli.priors import priors
from georeformer_core.cli.simulate import simulate
from georeformer_core.cli.to_bag import to_bag
from georeformer_core.cli.train import train
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.resources import configure_process_environment, retain_freed_memory

# The extra in pyproject.toml that installs each optional dependency.
_EXTRAS_BY_MODULE = {
    "lightning": "train",
    "kmedoids": "train",
    "matplotlib": "train",
    "tensorboard": "train",
    "onnxscript": "export",
    "lanelet2": "map",
}

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    demo,
    predict,
    evaluate,
    check,
    priors,
    train,
    experiments,
    explain,
    import_lanesegnet,
    simulate,
    from_bag,
    from_nuscenes,
    to_bag,
    drive,
    bench,
    export,
):
    app.command()(command)
app.command("map")(map_drive)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"georeformer {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """GeoReFormer predicts a 3D lane graph from surround-view camera images."""


def main() -> None:
    """Run the subcommand in `sys.argv`. An input error exits with one line and no traceback."""
    configure_process_environment()
    retain_freed_memory()
    # SIGTERM raises KeyboardInterrupt, so that context managers remove partial output.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS_BY_MODULE:
            raise
        sys.exit(
            f"error: this command needs the package {error.name}, which is not installed. Run "
            f'pip install ".[{_EXTRAS_BY_MODULE[error.name]}]" in the source directory.'
        )
