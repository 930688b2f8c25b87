"""The ResNet for inference, with BatchNorm, residual addition and ReLU fused into each convolution.

torch.compile performs the same fusion if it freezes the weights, but then cannot cache the result.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from georeformer_core.model.backbone import Backbone


class FusedBackbone(nn.Module):
    """An inference-only equivalent of `backbone` that owns a copy of its weights."""

    def __init__(self, backbone: Backbone, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        resnet: Any = backbone.resnet
        self._dtype = dtype
        self.stem = _FusedConv(resnet.conv1, resnet.bn1, device, dtype)
        self.stages = nn.ModuleList(
            nn.Sequential(*(_FusedBottleneck(block, device, dtype) for block in stage))
            for stage in (resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        outputs = [F.max_pool2d(self.stem(images.to(self._dtype)), 3, 2, padding=1)]
        for stage in self.stages:
            outputs.append(stage(outputs[-1]))
        return outputs[2:]  # strides 8, 16 and 32


class _FusedBottleneck(nn.Module):
    def __init__(self, block: Any, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.conv1 = _FusedConv(block.conv1, block.bn1, device, dtype)
        self.conv2 = _FusedConv(block.conv2, block.bn2, device, dtype)
        self.conv3 = _FusedConv(block.conv3, block.bn3, device, dtype)
        self.shortcut: nn.Module = nn.Identity()
        if block.downsample is not None:
            conv, norm = block.downsample
            self.shortcut = _FusedConv(conv, norm, device, dtype, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv3(self.conv2(self.conv1(x)), self.shortcut(x))


class _FusedConv(nn.Module):
    def __init__(
        self,
        conv: nn.Conv2d,
        norm: nn.BatchNorm2d,
        device: torch.device,
        dtype: torch.dtype,
        relu: bool = True,
    ) -> None:
        super().__init__()
        self.conv = fuse_conv_bn_eval(conv, norm).to(device, dtype)
        self._relu = relu
        self._use_onednn = _is_onednn_supported(device, dtype)
        self._packed_weight: Tensor | None = None  # in oneDNN's layout; created by the first call

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """Compute relu(conv(x) + residual). The result may overwrite `residual`."""
        conv = self.conv
        if not self._use_onednn:
            x = conv(x) if residual is None else conv(x).add_(residual)
            return x.relu_() if self._relu else x
        conv_options = conv.padding, conv.stride, conv.dilation, conv.groups
        if self._packed_weight is None:
            self._packed_weight = torch.ops.mkldnn._reorder_convolution_weight(
                conv.weight, *conv_options, x.shape
            )
        conv_args = x, self._packed_weight, conv.bias, *conv_options
        post_op: tuple[str, list[float], str] = "relu" if self._relu else "none", [], ""
        if residual is None:
            return torch.ops.mkldnn._convolution_pointwise(*conv_args, *post_op)
        return torch.ops.mkldnn._convolution_pointwise_.binary(
            residual, *conv_args, "add", 1.0, *post_op
        )


def _is_onednn_supported(device: torch.device, dtype: torch.dtype) -> bool:
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or (
        dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
