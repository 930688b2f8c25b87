"""`georeformer demo`. The ROS demo shares its simulated drive and its report."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from georeformer_core.data.openlane import DataSet
from georeformer_core.evaluation.scores import compute_scores
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.simulation.dataset import simulate_dataset
from georeformer_core.utils.files import atomic_directory
from georeformer_core.utils.parallel import show_progress
from georeformer_core.visualization.overlay import draw_overlay, write_animation

DEMO_FRAME_COUNT = 80
_FRAME_RATE_HZ = 5.0
_PLAYBACK_RATE_HZ = 10.0
_ANIMATION_HEIGHT_PX = 400


def run_demo(output_directory: Path, frame_count: int, seed: int, device: str) -> None:
    """Run the bundled model on a simulated drive, write the report, and print the scores."""
    # These import torch, which the ROS demo needs only in the node's process.
    from georeformer_core.inference.predictor import Predictor
    from georeformer_core.offline.predict_dataset import predict_frames

    predictor = Predictor.load("demo", device)
    with (
        atomic_directory(output_directory) as staging_directory,
        tempfile.TemporaryDirectory() as dataset_root,
    ):
        drive = simulate_drive(Path(dataset_root), frame_count, seed)
        graphs = [prediction.graph for prediction in predict_frames(predictor, drive)]
        summary = write_demo_report(drive, graphs, predictor.card.min_confidence, staging_directory)
    print(f"{summary}\nWrote {output_directory / 'demo.gif'}")


def simulate_drive(root: Path, frame_count: int, seed: int) -> DataSet:
    """Render one drive as the split `demo` of a data set in `root`, and return it."""
    simulate_dataset(root, "demo", 1, frame_count, seed, _FRAME_RATE_HZ)
    return DataSet(root, "demo")


def write_demo_report(
    drive: DataSet, graphs: Sequence[LaneGraph], min_confidence: float, output_directory: Path
) -> str:
    """Write `demo.gif` and `scores.json`.

    Args:
        drive: The labeled frames.
        graphs: One predicted graph for each frame.
        min_confidence: The threshold for the elements in the animation. Scores use all elements.
        output_directory: The directory for both files.

    Returns:
        The scores as text.
    """
    frames = list(zip(drive, graphs, strict=True))
    scores = compute_scores((frame.require_labels(), graph) for frame, graph in frames)
    caption = f"simulated drive: mAP {scores.mAP:.1f}, TOP {scores.TOP_lsls:.1f}"
    images = [
        draw_overlay(
            *frame.read_cameras(),
            graph.confident(min_confidence),
            frame.labels,
            caption,
            _ANIMATION_HEIGHT_PX,
        )
        for frame, graph in show_progress(frames, "drawing")
    ]
    write_animation(images, output_directory / "demo.gif", _PLAYBACK_RATE_HZ)
    (output_directory / "scores.json").write_text(json.dumps(asdict(scores)) + "\n")
    return f"{scores}  ({len(frames)} simulated frames of a town that is not in the training data)"
