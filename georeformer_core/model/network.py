"""GeoReFormer: an encoder from images to BEV features, and a decoder from BEV features to lanes."""

from copy import deepcopy
from typing import Self

import torch
from torch import Tensor, nn

from georeformer_core.model.bevformer_encoder import BevFormerEncoder
from georeformer_core.model.config import ModelConfig
from georeformer_core.model.decoder import Decoder, DecoderOutput, DenoisingQueries
from georeformer_core.model.encoder import Encoder
from georeformer_core.model.inputs import NetworkInput
from georeformer_core.model.ipm_encoder import IpmEncoder
from georeformer_core.model.lanesegnet_faults import CAN_BUS_WIDTH
from georeformer_core.model.topo_ffn import PairClassifier

# The implementation of each `model.encoder.kind`.
ENCODER_CLASSES: dict[str, type[Encoder]] = {
    "bevformer": BevFormerEncoder,
    "ground": IpmEncoder,
}


def get_encoder_class(config: ModelConfig) -> type[Encoder]:
    return ENCODER_CLASSES[config.encoder.kind]


class GeoReFormer(nn.Module):
    """The complete network (paper section III)."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = get_encoder_class(config)(config)
        self.decoder = Decoder(config)

    def forward(self, inputs: NetworkInput) -> DecoderOutput:
        """Return the last decoder layer's predictions."""
        return self.decode(self.encoder(inputs), return_intermediate=False)[-1]

    def forward_all_layers(
        self, inputs: NetworkInput, denoising_queries: DenoisingQueries | None = None
    ) -> tuple[list[DecoderOutput], Tensor]:
        """Run the forward pass for training with deep supervision.

        Returns:
            Every decoder layer's predictions, in which the denoising queries follow the matching
            queries, and the float32 BEV features (batch, rows, columns, width).
        """
        bev = self.encoder(inputs)
        outputs = self.decode(bev, return_intermediate=True, denoising_queries=denoising_queries)
        return outputs, bev.float()

    def decode(
        self,
        bev: Tensor,
        return_intermediate: bool,
        denoising_queries: DenoisingQueries | None = None,
    ) -> list[DecoderOutput]:
        """Call `Decoder.forward` with autocast disabled.

        The decoder is cheap, and it computes coordinates, whose bfloat16 resolution is up to 0.4 m.
        """
        device_type = bev.device.type
        if torch.is_autocast_enabled(device_type):
            bev = bev.to(torch.get_autocast_dtype(device_type))
        with torch.autocast(device_type, enabled=False):
            return self.decoder(bev, return_intermediate, denoising_queries)

    def make_fused_copy(self, device: torch.device, dtype: torch.dtype) -> Self:
        """Return an inference-only deep copy on `device`, to be run under autocast to `dtype`."""
        # deepcopy's memo argument substitutes the fused encoder for the original.
        memo = {id(self.encoder): self.encoder.make_fused_copy(device, dtype)}
        network = deepcopy(self, memo).eval().requires_grad_(False)
        for module in network.modules():
            if isinstance(module, PairClassifier):
                # These layers run on every pair of queries and process no coordinates.
                module.classifier[1:].to(dtype)
        return network.to(device).to(memory_format=torch.channels_last)


def make_dummy_input(config: ModelConfig, camera_count: int) -> NetworkInput:
    """Return a blank frame with the dtypes and memory layout of a real one, for tracing."""
    return NetworkInput(
        images=torch.zeros(1, camera_count, config.images.height_px, config.images.width_px, 3),
        camera_ids=torch.zeros(1, camera_count, dtype=torch.int64),
        views=get_encoder_class(config).make_dummy_views(config.bev, camera_count),
        can_bus=torch.zeros(1, CAN_BUS_WIDTH),
    )
