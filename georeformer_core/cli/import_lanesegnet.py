"""The arguments of `georeformer import-lanesegnet`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from georeformer_core.utils.files import check_paths_differ


def import_lanesegnet(
    checkpoint: Annotated[Path, Argument(help="The official LaneSegNet checkpoint, a .pth file.")],
    output_path: Annotated[
        Path, Option("--out", metavar="FILE", help="Write the model to this .safetensors file.")
    ],
) -> None:
    """Convert a LaneSegNet checkpoint to a model file."""
    from georeformer_core.inference.lanesegnet_import import import_checkpoint
    from georeformer_core.inference.model_file import save_model

    check_paths_differ(checkpoint, output_path)
    save_model(import_checkpoint(checkpoint), output_path)
    print(f"Wrote {output_path}")
