"""The network's architecture and input format. The defaults are the paper's model.

The field names are recipe keys and are stored in model files. The documentation's table of recipe
keys is generated from the field descriptions.
"""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from georeformer_core.geometry.camera import RING_CAMERAS
from georeformer_core.utils.schema import Settings

HEAD_COUNT = 8  # in every attention module; Lane Attention assigns four to each lane boundary

Count = Annotated[int, Field(ge=1, le=32)]
Size = Annotated[int, Field(ge=1, le=4096)]


class ImageConfig(Settings):
    """Cropping, resizing and normalization of each camera image."""

    height_px: Size = Field(
        800, description="Each camera image enters the network at this height, in pixels."
    )
    width_px: Size = Field(
        1024, description="Each camera image enters the network at this width, in pixels."
    )
    crop: Literal["whole", "road"] = Field(
        "whole",
        description="`whole` crops portrait images to a square, scales each image to fit and pads "
        "it, whereas `road` keeps only the rows that can show the road and stretches them to the "
        "input size.",
    )
    rise_m: float = Field(
        0.0,
        ge=0,
        description="With `crop: road`, the crop includes a road that rises by up to this many "
        "meters within 80 m.",
    )
    mean: tuple[float, float, float] = Field(
        (123.675, 116.28, 103.53),
        description="Normalization subtracts this RGB mean, on a scale of 0 to 255.",
    )
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = Field(
        (58.395, 57.12, 57.375),
        description="Normalization divides by this RGB standard deviation, on a scale of 0 to 255.",
    )


class BevConfig(Settings):
    """The bird's-eye-view (BEV) grid. The row index increases with y, the column index with x."""

    rows: Size = Field(
        100, description="The bird's-eye-view (BEV) grid has this many cells along y (left)."
    )
    columns: Size = Field(200, description="The BEV grid has this many cells along x (forward).")
    low_m: tuple[float, float, float] = Field(
        (-51.2, -25.6, -2.3),
        description="The BEV volume starts at this minimum x, y and z, in meters in the model's "
        "frame.",
    )
    size_m: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = Field(
        (102.4, 51.2, 4.0),
        description="The BEV volume extends this far along x, y and z, in meters.",
    )
    ground_z: float = Field(
        -0.33, description="The road surface is at this height, in meters in the model's frame."
    )


class EncoderConfig(Settings):
    """Base class of the encoder configs. `Encoder` in encoder.py lists the steps to add one.

    The two flags are class properties, not recipe keys.

    Attributes:
        has_camera_embeddings: The weights are tied to the camera names in `ModelConfig.cameras`.
        has_trainable_backbone: A trainable CNN runs on every camera image. It dominates run time
            and memory, and its input is flipped for left-hand traffic.
    """

    has_camera_embeddings: ClassVar[bool]
    has_trainable_backbone: ClassVar[bool]

    @property
    def accepts_ipm_images(self) -> bool:
        """Whether the IPM image is the encoder's only input, which the replay buffer requires."""
        return False

    def check_bev(self, bev: BevConfig) -> None:
        """Raise `ValueError` if the encoder does not support this grid."""


class BevFormerConfig(EncoderConfig):
    """ResNet-50, a feature pyramid network (FPN) and the BEVFormer encoder."""

    has_camera_embeddings = True
    has_trainable_backbone = True

    kind: Literal["bevformer"] = Field(
        "bevformer",
        description="`bevformer` selects the paper's encoder: ResNet-50, a feature pyramid and "
        "BEVFormer.",
    )
    resnet_channels: Size = Field(
        64,
        description="The ResNet's first stage has this many bottleneck channels, and each later "
        "stage doubles them.",
    )
    layers: Count = Field(3, description="The BEVFormer encoder has this many layers.")
    self_points: Count = Field(
        4,
        description="Each BEV self-attention head samples this many points in each of its two "
        "temporal slots.",
    )
    cross_points: Count = Field(
        8,
        multiple_of=4,
        description="Each spatial cross-attention head samples this many points, a multiple of 4, "
        "on each pyramid level.",
    )


class IpmConfig(EncoderConfig):
    """The lightweight encoder: inverse perspective mapping (IPM) followed by a U-Net."""

    has_camera_embeddings = False
    has_trainable_backbone = False

    kind: Literal["ground"] = Field(
        description="`ground` selects the lightweight IPM (inverse perspective mapping) encoder, "
        "which projects the images onto the ground plane and runs a U-Net."
    )
    channels: tuple[Size, Size, Size, Size] = Field(
        (32, 64, 96, 128),
        description="The IPM encoder's stem and its three U-Net levels have these channel counts, "
        "from fine to coarse.",
    )
    backbone: str | None = Field(
        None,
        pattern=r"^[a-z0-9_]+$",  # excludes timm's hub and directory prefixes
        description="The IPM encoder also projects the features of this frozen timm CNN onto the "
        "ground plane. `backbone_weights` names its pretrained weights.",
    )

    @property
    def accepts_ipm_images(self) -> bool:
        return self.backbone is None

    def check_bev(self, bev: BevConfig) -> None:
        if bev.rows % 4 or bev.columns % 4:  # the U-Net halves the resolution twice
            raise ValueError(
                f"bev.rows is {bev.rows} and bev.columns is {bev.columns}, but the IPM encoder "
                "(encoder.kind: ground) requires multiples of 4"
            )


class DecoderConfig(Settings):
    """The lane decoder. Without the paper's three contributions, it is LaneSegNet's decoder."""

    layers: Count = Field(6, description="The decoder has this many layers.")
    queries: Size = Field(
        200,
        description="The decoder has this many queries, each of which predicts one lane segment "
        "or crossing.",
    )
    points: Size = Field(
        32,
        multiple_of=8,
        description="Each Lane Attention head samples this many points, a multiple of 8.",
    )
    geometric_priors: bool = Field(
        True,
        description="If true, queries start from K-medoids polyline priors (paper section III-B) "
        "instead of learned reference points.",
    )
    bounded_refinement: bool = Field(
        True,
        description="If true, each layer applies a tanh-bounded update in coordinate space (paper "
        "section III-C) instead of an update in logit space.",
    )
    topo_ffn: bool = Field(
        True,
        description="If true, each layer's feed-forward network includes a graph convolution over "
        "the predicted topology (TopoFFN, paper section III-D).",
    )
    step_scale: PositiveFloat = Field(
        0.25,
        description="Bounded refinement moves a point by at most this fraction of the BEV extent "
        "per layer (s in the paper).",
    )
    snap: bool = Field(
        False,
        description="If true, each layer also corrects every polyline point from the BEV features "
        "at that point, which the paper does not do.",
    )
    graph: Literal["gated", "global_gate", "serial"] = Field(
        "gated",
        description="The TopoFFN's graph convolution has one gate per query (`gated`, as in the "
        "paper), has one shared gate (`global_gate`), or follows the MLP ungated (`serial`).",
    )


class ModelConfig(Settings):
    """Everything needed to construct the network and to preprocess its input."""

    cameras: tuple[str, ...] = Field(
        RING_CAMERAS,
        min_length=1,
        description="The model is trained on the cameras with these names, in this order.",
    )
    images: ImageConfig = Field(
        ImageConfig(), description="This section sets image cropping, size and normalization."
    )
    bev: BevConfig = Field(
        BevConfig(), description="This section sets the bird's-eye-view grid and its extent."
    )
    encoder: BevFormerConfig | IpmConfig = Field(
        BevFormerConfig(),
        discriminator="kind",
        description="This section selects the image-to-BEV encoder by `kind` and configures it.",
    )
    decoder: DecoderConfig = Field(
        DecoderConfig(), description="This section configures the lane decoder."
    )
    width: Size = Field(
        256,
        multiple_of=HEAD_COUNT,
        description="BEV features and queries have this many channels, a multiple of 8.",
    )
    ffn_width: Size = Field(
        512, description="Each feed-forward network has this many hidden channels."
    )
    dropout: float = Field(
        0.1,
        ge=0,
        lt=1,
        description="The transformer layers apply dropout with this probability during training.",
    )
    lanesegnet_faults: bool = Field(
        False,
        description="If true, the model reproduces three faults of the official LaneSegNet code "
        "that its weights depend on: a misscaled projection, the world heading as an input, and a "
        "repeated last refinement step.",
    )

    @field_validator("encoder", mode="before")
    @classmethod
    def _add_default_kind(cls, encoder: object) -> object:
        return {"kind": "bevformer"} | encoder if isinstance(encoder, dict) else encoder

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.lanesegnet_faults and (
            self.encoder.kind != "bevformer" or self.images.crop != "whole"
        ):
            raise ValueError(
                "lanesegnet_faults requires encoder.kind: bevformer and images.crop: whole, but "
                f"they are {self.encoder.kind} and {self.images.crop}"
            )
        self.encoder.check_bev(self.bev)
        return self


LANESEGNET = ModelConfig(
    decoder=DecoderConfig(geometric_priors=False, bounded_refinement=False, topo_ffn=False),
    lanesegnet_faults=True,
)
