"""The latency of inference, from JPEG bytes to a `LaneGraph`."""

import resource
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from georeformer_core.benchmark.latency import Latency, measure_latency
from georeformer_core.inference.model_file import Model
from georeformer_core.inference.output_decoding import Detections, decode_output, to_lane_graph
from georeformer_core.inference.predictor import Predictor
from georeformer_core.inference.preprocessing import get_preprocessor
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.model.deformable import grid_sample_kernel, set_sampling_kernel
from georeformer_core.simulation.benchmark_frames import BenchmarkFrame
from georeformer_core.utils.hardware import precision_context
from georeformer_core.utils.timing import LapCallback, ignore_lap

_PLAIN_RUN_DIVISOR = 4  # the plain baseline is slow, so it runs fewer times


@dataclass(frozen=True)
class InferenceReport:
    """The field names are JSON keys."""

    model: str
    precision: str
    compiled: bool
    start_up_s: float  # loading, compilation and the first frame
    peak_memory_gib: float  # resident set size, before the plain baseline runs
    peak_gpu_memory_gib: float | None
    default: Latency
    plain: Latency
    speed_up: float
    mean_error_m: float  # between the points of the default path and of the plain baseline


def benchmark_inference(
    create_model: Callable[[], Model],
    frame: BenchmarkFrame,
    run_count: int,
    device: str,
    precision: str,
    compile: bool,
) -> InferenceReport:
    """Time `Predictor` and the plain baseline.

    The plain baseline is eager float32 with the `grid_sample` kernel, and decodes the images
    sequentially on the CPU. Its model is created after the peak memory has been read.
    """
    start_s = time.perf_counter()
    predictor = Predictor(create_model(), device, precision, compile)
    default_graph = predictor(frame.images, frame.rig)
    start_up_s, torch_device = time.perf_counter() - start_s, predictor.device
    default = measure_latency(
        lambda lap: predictor(frame.images, frame.rig, lap=lap), run_count, torch_device, "default"
    )
    peak_memory_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    peak_gpu_memory_gib = None
    if torch_device.type == "cuda":
        peak_gpu_memory_gib = torch.cuda.max_memory_reserved(torch_device) / 2**30

    network = create_model().network.to(torch_device)
    set_sampling_kernel(network, grid_sample_kernel)
    rig = replace(frame.rig, traffic_side=frame.rig.traffic_side or predictor.card.traffic_side)

    def predict_plain(lap: LapCallback) -> LaneGraph:
        preprocessor = get_preprocessor(predictor.config, rig)
        inputs = preprocessor(frame.images).to(torch_device)
        lap("preprocessing")
        with torch.no_grad(), precision_context(torch.float32, torch_device):
            detections = Detections(*(tensor.cpu() for tensor in decode_output(network(inputs))))
        lap("network")
        graph = to_lane_graph(detections, preprocessor.rig_from_model_m, preprocessor.mirrored)
        lap("postprocessing")
        return graph

    plain_run_count = max(1, run_count // _PLAIN_RUN_DIVISOR)
    plain = measure_latency(predict_plain, plain_run_count, torch_device, "plain")
    return InferenceReport(
        model=predictor.card.name,
        precision=predictor.precision,
        compiled=predictor.compiled,
        start_up_s=start_up_s,
        peak_memory_gib=peak_memory_gib,
        peak_gpu_memory_gib=peak_gpu_memory_gib,
        default=default,
        plain=plain,
        speed_up=plain.p50_ms / default.p50_ms,
        mean_error_m=compute_mean_distance_m(default_graph, predict_plain(ignore_lap)),
    )


def compute_mean_distance_m(first: LaneGraph, second: LaneGraph) -> float:
    """Return the mean distance between the boundary points of elements with the same id."""

    def get_boundaries(graph: LaneGraph) -> dict[int, np.ndarray]:
        lanes = {segment.id: np.array(segment.lines[1:]) for segment in graph.segments}
        return lanes | {crossing.id: np.array(crossing.edges) for crossing in graph.crossings}

    first_points, second_points = get_boundaries(first), get_boundaries(second)
    offsets_m = [points - second_points[element_id] for element_id, points in first_points.items()]
    return float(np.linalg.norm(offsets_m, axis=-1).mean())
