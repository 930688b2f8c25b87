"""The network's input tensors, and their collation into batches."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


class Views(NamedTuple):
    """The lookup table from grid cells to image positions. It depends only on the calibration.

    A view is one cell as seen by one camera. `Encoder.compute_views` defines the grid: BEV cells
    for BEVFormer, and IPM image pixels for the IPM encoder.
    """

    camera: Tensor  # (batch, views) index into the frame's images
    cell: Tensor  # (batch, views) row-major index into the grid
    uv: Tensor  # (batch, views, points, 2) image coordinates, 0 to 1 across the padded image
    share: Tensor  # (batch, views) weight in the cell's mean; 0 for padding and invisible cells


class NetworkInput(NamedTuple):
    """A batch of preprocessed frames."""

    images: Tensor  # (batch, cameras, height, width, 3) normalized RGB
    camera_ids: Tensor  # (batch, cameras) index into `ModelConfig.cameras`
    views: Views
    can_bus: Tensor  # (batch, 18) read only if `ModelConfig.lanesegnet_faults` is set

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """All tensors as a flat tuple, in the order of the ONNX input names."""
        return self.images, self.camera_ids, *self.views, self.can_bus

    @classmethod
    def from_tensors(cls, tensors: Sequence[Tensor]) -> "NetworkInput":
        """Construct an input from a flat sequence in the order of `tensors`."""
        images, camera_ids, *views, can_bus = tensors
        return cls(images, camera_ids, Views(*views), can_bus)

    def map(self, function: Callable[[Tensor], Tensor]) -> "NetworkInput":
        """Apply `function` to every tensor."""
        return self.from_tensors([function(tensor) for tensor in self.tensors])

    def to(self, device: torch.device) -> "NetworkInput":
        return self.map(lambda tensor: tensor.to(device, non_blocking=True))


def collate_inputs(frames: Sequence[NetworkInput]) -> NetworkInput:
    """Concatenate batches of one, zero-padding the camera and view dimensions to the longest."""

    def pad_and_concatenate(tensors: Sequence[Tensor]) -> Tensor:
        if len({tensor.shape for tensor in tensors}) == 1:
            return torch.cat(list(tensors))
        return pad_sequence([tensor[0] for tensor in tensors], batch_first=True)

    fields = zip(*(frame.tensors for frame in frames), strict=True)
    return NetworkInput.from_tensors([pad_and_concatenate(field) for field in fields])
