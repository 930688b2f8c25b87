"""The computation of geometric priors from labels, and their `.npy` files."""

import io
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from georeformer_core.data.openlane import DataSet, Frame
from georeformer_core.lane_graph import POINTS_PER_LINE, LaneGraph
from georeformer_core.model.config import BevConfig
from georeformer_core.model.priors import select_stratified_medoids
from georeformer_core.training.targets import compute_target_lines, normalize_xy
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.files import atomic_file, check_paths_differ, read_bytes
from georeformer_core.utils.parallel import map_frames
from georeformer_core.utils.types import Floats
from georeformer_core.visualization.views import draw_priors


def extract_prior_lines(labels: LaneGraph) -> Floats:
    """Return the target centerlines (lines, 10, 3) of the lanes and crossings, in meters."""
    return compute_target_lines(labels)[:, 0].astype(np.float32)


def read_prior_lines(frame: Frame) -> Floats:
    """Return the centerlines (lines, 10, 3) of a lane-segment or centerline frame, in meters.

    Left-hand traffic is mirrored, because the network always sees right-hand traffic.
    """
    is_mirrored = frame.traffic_side == "left"
    if frame.centerlines is None:
        labels = frame.require_labels()
        return extract_prior_lines(labels.mirror() if is_mirrored else labels)
    lines_m = frame.centerlines.resample(POINTS_PER_LINE)
    return (lines_m * [1, -1 if is_mirrored else 1, 1]).astype(np.float32)


def compute_priors(
    lines_m: Iterable[Floats], bev: BevConfig, query_count: int, grid: tuple[int, int], seed: int
) -> Floats:
    """Select priors by spatially stratified K-medoids.

    Args:
        lines_m: The centerlines (lines, 10, 3) of each frame, in meters.
        bev: The BEV range that maps to the unit square.
        query_count: The number of priors.
        grid: The numbers of spatial bins along y and along x.
        seed: The seed of the clustering.

    Returns:
        The priors (query_count, 10, 2), in the unit square.
    """
    lines = [normalize_xy(frame, bev).clip(0, 1).astype(np.float32) for frame in lines_m]
    return select_stratified_medoids(np.concatenate(lines), query_count, grid, seed)


def write_priors(
    data: DataSet,
    output_path: Path,
    plot_path: Path | None,
    query_count: int,
    grid: tuple[int, int],
    seed: int,
) -> None:
    """Compute the priors of `data` for the default BEV range, and save them as `.npy`.

    If `plot_path` is given, a PNG or JPEG plot is written too. A failure leaves neither file.
    """
    check_paths_differ(output_path, plot_path)
    bev = BevConfig()
    lines_m = map_frames(
        lambda key: read_prior_lines(data.read(key)), data.keys, "collecting lanes"
    )
    priors = compute_priors(lines_m, bev, query_count, grid, seed)
    with ExitStack() as stack:
        if plot_path is not None:
            image = draw_priors(priors * bev.size_m[:2] + bev.low_m[:2])
            image_format = "JPEG" if plot_path.suffix.lower() in (".jpg", ".jpeg") else "PNG"
            image.save(stack.enter_context(atomic_file(plot_path)), image_format)
        with atomic_file(output_path) as staged, staged.open("wb") as file:
            np.save(file, priors)


def load_priors(path: Path, query_count: int) -> Floats:
    """Read priors (query_count, 10, 2) from a `.npy` file.

    Raises:
        InputError: If the file is unreadable, or has another shape or values outside 0 to 1.
    """
    hint = f"Create it with `georeformer priors --queries {query_count}`."
    try:
        priors = np.lib.format.read_array(io.BytesIO(read_bytes(path))).astype(np.float32)
    except (ValueError, EOFError) as error:
        raise InputError(f"{path}: is not a numeric NumPy array. {hint}") from error
    expected_shape = query_count, POINTS_PER_LINE, 2
    if priors.shape != expected_shape:
        raise InputError(f"{path}: has shape {priors.shape}, expected {expected_shape}. {hint}")
    if not ((priors >= 0) & (priors <= 1)).all():
        raise InputError(
            f"{path}: has values from {priors.min():g} to {priors.max():g}, expected 0 to 1. {hint}"
        )
    return priors
