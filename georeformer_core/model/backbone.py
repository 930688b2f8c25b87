"""The image backbone: ResNet-50 and a feature pyramid with four levels, at strides 8 to 64."""

from collections.abc import Sequence
from typing import Self

from torch import Tensor, nn
from torch.nn import functional as F

from georeformer_core.utils.errors import InputError

LEVEL_COUNT = 4


class Backbone(nn.Module):
    """ResNet-50 with its stem, its first stage and all its BatchNorm layers frozen.

    Args:
        base_channels: The first stage's bottleneck width; 64 in the standard ResNet-50.
    """

    def __init__(self, base_channels: int) -> None:
        import timm  # slow to import, and not needed by the bundled model

        super().__init__()
        self.resnet = timm.create_model(
            "resnet50",
            features_only=True,
            out_indices=(2, 3, 4),
            channels=tuple(base_channels * 2**stage for stage in range(4)),
        )
        self.out_channels = [base_channels * 8, base_channels * 16, base_channels * 32]
        for name, module in self.resnet.named_modules():
            if name in ("conv1", "layer1") or isinstance(module, nn.BatchNorm2d):
                module.requires_grad_(False)
        self.resnet.eval()

    def train(self, mode: bool = True) -> Self:
        self.training = mode  # the ResNet stays in eval mode, which freezes its running statistics
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map (images, 3, height, width) to the feature maps at strides 8, 16 and 32."""
        return self.resnet(images)

    def load_pretrained_weights(self, timm_name: str) -> None:
        """Download a timm model and copy its weights. Raises `InputError` if either step fails."""
        import timm

        try:
            pretrained = timm.create_model(timm_name, pretrained=True, features_only=True)
            self.resnet.load_state_dict(pretrained.state_dict())
        except (OSError, RuntimeError) as error:
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise InputError(
                f"backbone_weights {timm_name!r} cannot be loaded ({cause}). Set backbone_weights "
                "to a ResNet-50 that timm can download, or to null for random initialization."
            ) from error


class FeaturePyramid(nn.Module):
    """A feature pyramid network (FPN) on three backbone stages, plus one extra coarse level."""

    def __init__(self, in_channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in in_channels)
        self.outputs = nn.ModuleList(
            nn.Conv2d(width, width, 3, stride, padding=1) for stride in (1, 1, 1, 2)
        )
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.xavier_uniform_(module.weight)

    def forward(self, stages: Sequence[Tensor]) -> list[Tensor]:
        """Return `LEVEL_COUNT` maps (images, width, level height, level width), finest first."""
        merged = [lateral(stage) for lateral, stage in zip(self.laterals, stages, strict=True)]
        for index in (1, 0):  # the top-down pathway
            upsampled = F.interpolate(merged[index + 1], size=merged[index].shape[-2:])
            merged[index] = merged[index] + upsampled
        levels = [conv(level) for conv, level in zip(self.outputs, merged, strict=False)]
        return [*levels, self.outputs[-1](levels[-1])]
