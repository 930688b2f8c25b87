"""The arguments of `georeformer priors`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from georeformer_core.cli.options import Data, Frames, Seed, Split


def priors(
    data: Data,
    split: Split,
    out: Annotated[
        Path,
        Option(
            metavar="FILE.npy",
            help="Output array of shape (queries, 10, 2), normalized to the BEV range.",
        ),
    ],
    plot: Annotated[
        Path | None, Option(metavar="FILE.png", help="Also plot the priors to this image file.")
    ] = None,
    queries: Annotated[int, Option(min=1, help="Number of priors, one per decoder query.")] = 200,
    grid: Annotated[
        tuple[int, int],
        Option(min=1, metavar="ROWS COLUMNS", help="Numbers of spatial bins along y and along x."),
    ] = (14, 14),
    frames: Frames = None,
    seed: Seed = 0,
) -> None:
    """Compute geometric priors from a data set's labels by spatially stratified K-medoids."""
    from georeformer_core.data.openlane import DataSet
    from georeformer_core.training.priors import write_priors

    write_priors(DataSet(data, split, frames=frames), out, plot, queries, grid, seed)
    print(f"Wrote {queries} priors to {out}")
