"""The network with its training-only modules: denoising queries and a BEV segmentation head."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from georeformer_core.lane_graph import POINTS_PER_LINE
from georeformer_core.model.decoder import Decoder, DecoderOutput, DenoisingQueries
from georeformer_core.model.inputs import NetworkInput
from georeformer_core.model.layers import build_mlp
from georeformer_core.model.network import GeoReFormer
from georeformer_core.training.recipe import LossConfig
from georeformer_core.training.targets import (
    PADDING_CLASS,
    SEGMENTATION_CHANNEL_COUNT,
    SEGMENTATION_SCALE,
    Targets,
)

_ENDPOINT_NOISE_RATIO = 0.7  # of each endpoint's noise to the noise of the whole line
_ENCODED_POINTS = slice(None, None, 3)  # the points that enter the positional encoding
_FREQUENCY_COUNT = 5


class TrainingOutput(NamedTuple):
    layers: list[DecoderOutput]  # the matching queries, followed by any denoising queries
    bev: Tensor  # (batch, rows, columns, width)
    segmentation_logits: Tensor | None  # (batch, rows, columns, 20), before the pixel shuffle


class TrainingModel(nn.Module):
    """Wraps `network` with the modules that `config` enables. Only checkpoints store those."""

    def __init__(self, network: GeoReFormer, config: LossConfig) -> None:
        super().__init__()
        self.network = network
        width = network.config.width
        logit_count = SEGMENTATION_CHANNEL_COUNT * SEGMENTATION_SCALE**2
        self.bev_head = nn.Linear(width, logit_count) if config.bev else None
        self.denoiser = (
            DenoisingQueryGenerator(width, config.denoising_m) if config.denoising_m else None
        )

    def forward(self, inputs: NetworkInput, targets: Targets) -> TrainingOutput:
        denoising_queries = None
        if self.denoiser is not None:
            denoising_queries = self.denoiser(targets, self.network.decoder)
        layers, bev = self.network.forward_all_layers(inputs, denoising_queries)
        return TrainingOutput(layers, bev, None if self.bev_head is None else self.bev_head(bev))


class DenoisingQueryGenerator(nn.Module):
    """Creates denoising queries (DN-DETR, Li et al., 2022) from noisy ground-truth centerlines.

    They train the decoder's refinement early on, while the Hungarian matching is unstable.

    Args:
        width: The decoder's feature width.
        noise_m: The standard deviation of each line's shift along x and y, in meters.
    """

    def __init__(self, width: int, noise_m: float) -> None:
        super().__init__()
        self.noise_m = noise_m
        self.content = nn.Parameter(torch.randn(width))
        point_count = len(range(POINTS_PER_LINE)[_ENCODED_POINTS])
        encoding_size = point_count * 2 * 2 * _FREQUENCY_COUNT  # x and y, sine and cosine
        self.position = build_mlp(encoding_size, width, width)

    def forward(self, targets: Targets, decoder: Decoder) -> DenoisingQueries:
        """Return one query per target, in target order, up to the decoder's query count."""
        max_count = len(decoder.queries)
        centerlines_m = targets.lines_m[:, :max_count, 0]
        is_valid = targets.classes[:, :max_count] != PADDING_CLASS
        device = centerlines_m.device

        line_noise, start_noise, end_noise = torch.randn(3, *is_valid.shape, 1, 2, device=device)
        fractions = torch.linspace(0, 1, POINTS_PER_LINE, device=device)[:, None]
        point_noise = _ENDPOINT_NOISE_RATIO * torch.lerp(start_noise, end_noise, fractions)
        noise_m = F.pad(self.noise_m * (line_noise + point_noise), (0, 1))  # none along z
        references = (centerlines_m + noise_m - decoder.low_m) / decoder.size_m

        frequencies = math.pi * 2 ** torch.arange(_FREQUENCY_COUNT, device=device)
        angles = references[..., _ENCODED_POINTS, :2, None] * frequencies
        with torch.autocast(device.type, enabled=False):
            position = self.position(torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(2))
        return DenoisingQueries(references, position, self.content.expand_as(position), is_valid)


def slice_queries(layers: Sequence[DecoderOutput], queries: slice) -> list[DecoderOutput]:
    """Return each layer's output for a range of the queries."""
    sliced_layers = []
    for *query_outputs, topology_logits in layers:
        fields: list[Tensor | None] = [tensor[:, queries] for tensor in query_outputs]
        fields.append(None if topology_logits is None else topology_logits[:, queries, queries])
        sliced_layers.append(DecoderOutput._make(fields))
    return sliced_layers
