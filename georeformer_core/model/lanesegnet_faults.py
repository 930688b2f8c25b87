"""Three faults of the official LaneSegNet code on which its released weights depend.

1. The projection is normalized by the wrong image size (`normalize_projection`).
2. The vehicle's world heading is a network input (`encode_can_bus`, `build_can_bus_mlp`).
3. Inference applies the last decoder layer's refinement step twice (in `Decoder.forward`).

`ModelConfig.lanesegnet_faults` enables all three, for imported weights and for reproducing the
published baseline.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from georeformer_core.model.config import ImageConfig
from georeformer_core.utils.types import Floats

CAN_BUS_WIDTH = 18
_NATIVE_SHORT_SIDE_PX, _NATIVE_LONG_SIDE_PX = 1550, 2048  # Argoverse 2's ring cameras


def normalize_projection(image_from_ego: Floats, image_config: ImageConfig) -> Floats:
    """Convert a (3, 4) projection matrix from pixels to normalized image coordinates.

    The official code divides by the front camera's unpadded size, although the feature maps span
    the padded image. It also scales the intrinsics without a half-pixel correction.
    """
    side_px = image_config.width_px * _NATIVE_SHORT_SIDE_PX // _NATIVE_LONG_SIDE_PX
    shift_px = (1 - image_config.width_px / _NATIVE_LONG_SIDE_PX) / 2
    shift = np.array([[1, 0, shift_px], [0, 1, shift_px], [0, 0, side_px]])
    return shift @ image_from_ego / side_px


def encode_can_bus(world_from_ego: Floats) -> Tensor:
    """Encode a (3, 3) rotation matrix as BEVFormer's `can_bus` vector of length `CAN_BUS_WIDTH`.

    Entries 3 to 6 are meant for the quaternion, but all four hold its scalar part. Entry 16 is the
    heading in radians, from 0 to 2 pi. The other entries are zero.
    """
    r = world_from_ego
    if r[0, 0] + r[1, 1] >= 0:
        w = math.sqrt(1 + np.trace(r)) / 2
    else:
        w = (r[1, 0] - r[0, 1]) / (2 * math.sqrt(max(1 - r[0, 0] - r[1, 1] + r[2, 2], 1e-12)))
    can_bus = torch.zeros(CAN_BUS_WIDTH)
    can_bus[3:7] = w
    can_bus[16] = math.atan2(-r[0, 1], r[0, 0]) % math.tau
    return can_bus


def build_can_bus_mlp(width: int) -> nn.Module:
    """Build the MLP that embeds the `can_bus` vector, to be added to every BEV query."""
    return nn.Sequential(
        nn.Linear(CAN_BUS_WIDTH, width // 2),
        nn.ReLU(),
        nn.Linear(width // 2, width),
        nn.ReLU(),
        nn.LayerNorm(width),
    )
