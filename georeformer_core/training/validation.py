"""Validation during training, with the same decoding and metrics as `predict` and `evaluate`."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from georeformer_core.data.lane_table import LaneTable
from georeformer_core.evaluation.matching import FrameMatches, match_frame
from georeformer_core.evaluation.scores import ScoreAccumulator, Scores, find_best_threshold
from georeformer_core.inference.output_decoding import Detections, decode_output, to_lane_graph
from georeformer_core.lane_graph import DEFAULT_MIN_CONFIDENCE, LaneGraph
from georeformer_core.model.inputs import NetworkInput
from georeformer_core.model.network import GeoReFormer
from georeformer_core.training.dataloader import build_unbatched_dataloader
from georeformer_core.training.dataset import Dataset
from georeformer_core.utils.distributed import DistributedContext
from georeformer_core.utils.errors import InputError, error_context
from georeformer_core.utils.hardware import precision_context
from georeformer_core.utils.parallel import show_progress
from georeformer_core.utils.types import Floats, Pixels
from georeformer_core.visualization.strokes import build_strokes
from georeformer_core.visualization.views import draw_top_view

_MAX_IMAGE_COUNT = 4
_IMAGE_SIZE_PX = 600


class ValidationResult(NamedTuple):
    scores: Scores
    min_confidence: float
    images: list[Pixels]  # top views of a few of this rank's frames: prediction, then ground truth


class _ValidationSample(NamedTuple):
    name: str
    inputs: NetworkInput
    rig_from_model_m: Floats
    is_mirrored: bool
    labels: LaneGraph


@torch.no_grad()
def run_validation(
    network: GeoReFormer,
    dataset: Dataset,
    context: DistributedContext,
    worker_count: int,
    min_confidence: float | None,
) -> ValidationResult:
    """Score `network` on `dataset`, and leave it in evaluation mode. Every rank must call this.

    Args:
        network: The network, on `context.device`.
        dataset: The validation frames, which are divided among the ranks.
        context: The processes that share the work.
        worker_count: The number of DataLoader workers of each rank.
        min_confidence: The threshold to report, or None to select the one with the best F1 score.

    Raises:
        InputError: On every rank, if a frame fails on any rank.
    """
    network.eval()
    indices = range(context.rank, len(dataset), context.world_size)
    loader = iter(build_unbatched_dataloader(partial(_load_sample, dataset), indices, worker_count))
    image_interval = math.ceil(len(indices) / _MAX_IMAGE_COUNT)
    examples: list[tuple[LaneGraph, LaneGraph]] = []
    local_matches: list[FrameMatches] = []
    local_error = None
    try:
        for index, sample in enumerate(show_progress(loader, "validating", len(indices))):
            if isinstance(sample, InputError):
                raise sample
            graph = _predict_graph(network, sample, context)
            ground_truth = LaneTable.from_graph(sample.labels)
            local_matches.append(match_frame(ground_truth, LaneTable.from_graph(graph)))
            if index % image_interval == 0:
                examples.append((graph, sample.labels))
    except InputError as error:
        local_error = error

    matches_by_rank, world_size = (
        context.all_gather(local_error or local_matches),
        context.world_size,
    )
    matches = [matches_by_rank[i % world_size][i // world_size] for i in range(len(dataset))]
    if min_confidence is None:
        min_confidence = find_best_threshold(matches) or DEFAULT_MIN_CONFIDENCE
    images = [_draw_graphs(graph.confident(min_confidence), labels) for graph, labels in examples]
    return ValidationResult(ScoreAccumulator(matches).compute_scores(), min_confidence, images)


def _load_sample(dataset: Dataset, index: int) -> _ValidationSample:
    sample = dataset.get_sample(index, np.random.default_rng(index))
    preprocessor = sample.preprocessor
    inputs = preprocessor.build_input(sample.crops, sample.world_from_ego)
    return _ValidationSample(
        sample.name, inputs, preprocessor.rig_from_model_m, preprocessor.mirrored, sample.labels
    )


def _predict_graph(
    network: GeoReFormer, sample: _ValidationSample, context: DistributedContext
) -> LaneGraph:
    with precision_context(context.dtype, context.device):
        detections = decode_output(network(sample.inputs.to(context.device)))
    detections = Detections(*(tensor.cpu() for tensor in detections))
    with error_context(sample.name):
        return to_lane_graph(detections, sample.rig_from_model_m, sample.is_mirrored)


def _draw_graphs(*graphs: LaneGraph) -> Pixels:
    return np.hstack([draw_top_view(build_strokes(graph), _IMAGE_SIZE_PX) for graph in graphs])
