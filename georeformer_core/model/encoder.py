"""The interface that every image-to-BEV encoder implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from georeformer_core.model.config import BevConfig, ModelConfig
from georeformer_core.model.inputs import NetworkInput, Views
from georeformer_core.utils.errors import InputError


class Encoder(nn.Module, ABC):
    """Transforms camera images into bird's-eye-view (BEV) features.

    Preprocessing, inference, export and training use only this interface and the two flags of
    `EncoderConfig`, and never test an encoder's type.

    To add an encoder:

    1. In config.py, subclass `EncoderConfig` with a new `kind` literal and the flags
       `has_camera_embeddings` and `has_trainable_backbone`. Add the class to the union type of
       `ModelConfig.encoder`.
    2. Subclass `Encoder`. The constructor receives the `ModelConfig`. Implement `compute_views`
       and `forward`; the defaults of the other members suit an encoder without an image backbone.
    3. In network.py, add the `kind` and the subclass to `ENCODER_CLASSES`.

    A recipe then selects the encoder with `model.encoder.kind`.

    Attributes:
        unused_input_names: The ONNX names of the inputs that `forward` does not read, which the
            export omits: `camera_ids`, or `view_` followed by a field name of `Views`.
        has_dynamic_view_count: The number of views depends on the calibration, so compilation and
            the ONNX export treat that dimension as dynamic.
    """

    unused_input_names: ClassVar[tuple[str, ...]] = ()
    has_dynamic_view_count: ClassVar[bool] = False

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config

    @staticmethod
    @abstractmethod
    def compute_views(bev: BevConfig, projections: Tensor, extents: Tensor) -> Views:
        """Compute where the encoder samples each camera image. This runs once per calibration.

        Args:
            bev: The BEV grid.
            projections: (cameras, 3, 4) projection matrices from the model's frame, in meters, to
                image coordinates that range from 0 to 1 across the padded image.
            extents: (cameras, 2) fraction of the padded width and height that each image fills.

        Returns:
            The views, as a batch of one.
        """

    @classmethod
    def make_dummy_views(cls, bev: BevConfig, camera_count: int) -> Views:
        """Return zero-weight views with the dtypes and memory layout of real ones, for tracing."""
        return cls.compute_views(bev, torch.zeros(camera_count, 3, 4), torch.ones(camera_count, 2))

    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Run the image backbone, which processes each image independently of the others.

        Args:
            images: (images, height, width, 3) normalized RGB.

        Returns:
            One (images, channels, level height, level width) tensor per pyramid level. The list is
            empty if the encoder has no image backbone.
        """
        return []

    @abstractmethod
    def forward(self, inputs: NetworkInput, features: Sequence[Tensor] = ()) -> Tensor:
        """Compute the BEV features.

        Args:
            inputs: A batch of frames.
            features: The result of `extract_features` for all images in `inputs`. If it is empty,
                the encoder extracts the features itself.

        Returns:
            (batch, bev.rows, bev.columns, width) features.
        """

    def make_fused_copy(self, device: torch.device, dtype: torch.dtype) -> Self:
        """Return an inference-only deep copy, with operators fused for `device` and `dtype`."""
        return deepcopy(self)

    def load_backbone_weights(self, timm_name: str) -> None:
        """Load the pretrained timm model `timm_name` into the image backbone.

        Raises:
            InputError: The encoder has no image backbone, or the weights cannot be downloaded or
                do not match it.
        """
        raise InputError(
            f"backbone_weights is {timm_name!r}, but the encoder of kind "
            f"{self.config.encoder.kind!r} has no image backbone. Set backbone_weights to null."
        )
