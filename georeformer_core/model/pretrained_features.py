"""Image features from a frozen, pretrained CNN, which the IPM encoder adds to its color input.

Colors on the ground plane suffice in simulation. On real roads, pretrained features help to tell
road from sidewalk and vehicles under changing light, and a site has too few images to learn them.
"""

from typing import Any, Self

from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from georeformer_core.utils.errors import InputError

FEATURE_CHANNELS = 32
_STRIDES = 8, 16


class PretrainedFeatures(nn.Module):
    """The stages of a timm CNN at strides 8 and 16, merged by trainable 1 x 1 convolutions.

    Raises:
        InputError: timm has no such `architecture`, or it has no stages at those strides.
    """

    backbone: Any

    def __init__(self, architecture: str) -> None:
        import timm  # takes seconds to import, and the bundled model does not need it

        super().__init__()
        try:
            self.backbone = timm.create_model(architecture)
            strides = [stage["reduction"] for stage in self.backbone.feature_info]
            self._stages = [strides.index(stride) for stride in _STRIDES]
            self.backbone.prune_intermediate_layers(self._stages, prune_head=True)
        except (RuntimeError, AttributeError, ValueError) as error:
            raise InputError(
                f"model.encoder.backbone is {architecture!r}, expected the name of a timm CNN with "
                "stages at strides 8 and 16, such as mobilenetv4_conv_small or resnet18."
            ) from error
        self._architecture = architecture
        self.backbone.requires_grad_(False).eval()
        self.laterals = nn.ModuleList(
            nn.Conv2d(self.backbone.feature_info[stage]["num_chs"], FEATURE_CHANNELS, 1, bias=False)
            for stage in self._stages
        )
        self.norm = nn.BatchNorm2d(FEATURE_CHANNELS)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.eval()  # freezes its BatchNorm statistics
        return self

    def forward(self, images: Tensor) -> Tensor:
        """Map normalized RGB (n, height, width, 3) to features (n, height / 8, width / 8, 32)."""
        levels = self.backbone.forward_intermediates(
            images.permute(0, 3, 1, 2),
            indices=self._stages,
            stop_early=True,
            intermediates_only=True,
        )
        fine, coarse = (conv(level) for conv, level in zip(self.laterals, levels, strict=True))
        merged = fine + F.interpolate(coarse, fine.shape[2:], mode="bilinear")
        return self.norm(merged).relu().permute(0, 2, 3, 1)

    def fold_batch_norms(self) -> None:
        """Fold the backbone's BatchNorms into their convolutions, in place, for inference."""
        from timm.layers.conv_bn_act import ConvNormAct
        from timm.layers.norm_act import BatchNormAct2d

        for block in list(self.backbone.modules()):
            if isinstance(block, ConvNormAct) and isinstance(block.bn, BatchNormAct2d):
                block.conv, block.bn = fuse_conv_bn_eval(block.conv, block.bn), block.bn.act

    def load_backbone_weights(self, timm_name: str) -> None:
        """Download the timm model `timm_name`, and copy its weights into the backbone."""
        import timm

        try:
            weights = timm.create_model(timm_name, pretrained=True).state_dict()
            self.backbone.load_state_dict({key: weights[key] for key in self.backbone.state_dict()})
        except Exception as error:  # the hub's client re-raises the errors of its HTTP library
            cause = f"{type(error).__name__}: {str(error).partition('\n')[0]}"
            raise InputError(
                f"backbone_weights {timm_name}: cannot be loaded ({cause}). Expected a "
                f"{self._architecture} that timm can download from huggingface.co. To train "
                "without it, add --set model.encoder.backbone=null --set backbone_weights=null."
            ) from error
