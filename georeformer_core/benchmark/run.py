"""Loads the benchmark's model and frame, runs it, and formats its report."""

import re
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from georeformer_core.benchmark.inference import benchmark_inference
from georeformer_core.data.openlane import DataSet
from georeformer_core.inference.hub import find_model
from georeformer_core.inference.model_file import Model, ModelCard, load_model
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.model.config import ModelConfig
from georeformer_core.model.network import GeoReFormer
from georeformer_core.simulation.benchmark_frames import BenchmarkFrame, render_benchmark_frames
from georeformer_core.utils.hardware import choose_device, describe_device
from georeformer_core.utils.traffic_side import TrafficSide

_UNIT_SYMBOLS = {"s": "s", "ms": "ms", "m": "m", "kb": "kB", "gib": "GiB"}  # by key suffix
_LABEL_WIDTH = 26


def run_benchmark(
    model_name: str,
    frame: BenchmarkFrame,
    run_count: int,
    device: str,
    precision: str,
    compile: bool,
    is_training: bool,
) -> dict[str, Any]:
    """Time inference or a training step, and return the report that `bench --json` prints.

    Args:
        model_name: A model file or name, or `paper` for the full-size network with random weights.
        frame: The input of every run.
        run_count: The number of timed runs.
        device: auto, cpu, cuda or cuda:N.
        precision: The precision of the default path.
        compile: Whether inference may compile the network.
        is_training: Whether to time a training step instead of inference.
    """
    report = {
        "device": describe_device(choose_device(device)),
        "cameras": len(frame.images),
        "mean_image_kb": round(sum(map(len, frame.images.values())) / len(frame.images) / 1000),
    }
    create_model = partial(_create_model, model_name)
    if not is_training:
        result = benchmark_inference(create_model, frame, run_count, device, precision, compile)
        return report | asdict(result)

    from georeformer_core.benchmark.training import benchmark_training  # needs the `train` extra

    return report | asdict(benchmark_training(create_model, frame, run_count, device, precision))


def load_frame(
    data_root: Path | None, split: str, camera_count: int | None, traffic_side: TrafficSide | None
) -> BenchmarkFrame:
    """Return the first frame of a data set, or a simulated frame if `data_root` is None.

    Only the first `camera_count` cameras are kept. `traffic_side` overrides the frame's.
    """
    if data_root is None:
        images, rig, labels = next(render_benchmark_frames(1))
    else:
        frame = next(iter(DataSet(data_root, split)))
        images, rig = frame.read_cameras()
        labels = frame.labels or LaneGraph()
    rig = rig.select_cameras(rig.names[:camera_count])
    rig = replace(rig, traffic_side=traffic_side or rig.traffic_side)
    return BenchmarkFrame({name: images[name] for name in rig.names}, rig, labels)


def format_report(report: dict[str, Any], indent: str = "") -> str:
    """Format `report` with one line per value, and with key suffixes such as `_ms` as units."""
    lines = []
    for key, value in report.items():
        label = re.sub(
            rf"_({'|'.join(_UNIT_SYMBOLS)})$", lambda m: f" ({_UNIT_SYMBOLS[m[1]]})", key
        )
        label = indent + label.replace("_", " ")
        if isinstance(value, dict):
            lines += [label, format_report(value, indent + "  ")]
        elif isinstance(value, float):
            lines.append(f"{label:{_LABEL_WIDTH}}{value:.{1 if value > 10 else 3}f}")
        elif value is not None:
            lines.append(f"{label:{_LABEL_WIDTH}}{value}")
    return "\n".join(lines)


def _create_model(name: str) -> Model:
    if name != "paper":
        return load_model(find_model(name))
    torch.manual_seed(0)
    network = GeoReFormer(ModelConfig()).eval()
    with torch.no_grad():
        network.decoder.priors.uniform_()
        for parameter in network.parameters():
            if not parameter.any():  # with zeros, all queries would sample the same locations
                parameter.normal_(0, 0.1 if parameter.ndim == 1 else 0.02)
    return Model(network, ModelCard(name="paper, untrained", training_data="none", license="none"))
