"""The optimizer (AdamW, optionally with Muon) and the learning-rate schedule."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from georeformer_core.training.recipe import ScheduleConfig

_MUON_MOMENTUM = 0.95
_MUON_MIN_DIMENSION = 16
_ADAMW_UPDATE_RMS = 0.2  # Muon's updates are scaled to this, so that one learning rate suits both
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315
_NEWTON_SCHULZ_ITERATIONS = 5


def build_optimizer(module: nn.Module, config: ScheduleConfig, dtype: torch.dtype) -> "MuonAdamW":
    """Return the optimizer for training `module` in the precision `dtype`.

    It has three parameter groups: the default, the backbone and Muon's. Checkpoints depend on
    that order. `LearningRateSchedule` multiplies each group's learning rate by its `lr_factor`.
    """
    default_parameters, backbone_parameters, muon_parameters = [], [], []
    for name, parameter in module.named_parameters():
        if not parameter.requires_grad:
            continue
        if ".backbone." in name:  # AdamW disturbs pretrained weights less than Muon does
            backbone_parameters.append(parameter)
        elif config.muon_rate_factor and _is_muon_parameter(name, parameter):
            muon_parameters.append(parameter)
        else:
            default_parameters.append(parameter)
    groups: list[dict[str, Any]] = [
        {"params": default_parameters, "lr_factor": 1.0},
        {"params": backbone_parameters, "lr_factor": config.backbone_rate_factor},
        {"params": muon_parameters, "lr_factor": config.muon_rate_factor, "muon": True},
    ]
    uses_loss_scaling = dtype == torch.float16
    return MuonAdamW(
        groups,
        torch.float32 if uses_loss_scaling else dtype,
        weight_decay=config.weight_decay,
        fused=None if uses_loss_scaling else True,  # the fused step unscales after clipping
    )


@dataclass(frozen=True)
class LearningRateSchedule:
    """A linear warm-up multiplied by a cosine decay. It is a pure function of the step index."""

    config: ScheduleConfig
    steps_per_epoch: int

    def compute_factor(self, step: int) -> float:
        """Return the learning rate at `step` as a fraction of `config.learning_rate`."""
        config, epoch = self.config, step / self.steps_per_epoch
        if config.cosine_per == "epoch":
            epoch = math.floor(epoch)
        cosine = (1 + math.cos(math.pi * epoch / config.epochs)) / 2
        decay = config.final_rate_factor + (1 - config.final_rate_factor) * cosine
        warmup_progress = min(1, step / config.warmup_steps) if config.warmup_steps else 1
        return decay * (config.warmup_from + (1 - config.warmup_from) * warmup_progress)

    def update_optimizer(self, optimizer: torch.optim.Optimizer, step: int) -> float:
        """Set every group's learning rate for `step`, and return that of the default group."""
        learning_rate = self.config.learning_rate * self.compute_factor(step)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate * group["lr_factor"]
        return learning_rate


class MuonAdamW(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) for the groups with `"muon": True`, and AdamW for the others.

    Muon orthogonalizes the momentum of each weight matrix. This implementation batches matrices
    of equal shape; those of torch and timm loop over them, which takes half of a small model's
    training step.

    Args:
        groups: The parameter groups.
        dtype: The precision of the orthogonalization.
        **adamw_options: The arguments of `torch.optim.AdamW`.
    """

    def __init__(
        self, groups: Sequence[dict[str, Any]], dtype: torch.dtype, **adamw_options: Any
    ) -> None:
        super().__init__(groups, **adamw_options)
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        loss = torch.enable_grad()(closure)() if closure else None
        for group in self.param_groups:
            if group.get("muon"):
                self._step_muon_group(group)
        super().step()
        return loss

    def _step_muon_group(self, group: dict[str, Any]) -> None:
        weights_by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                weights_by_shape[_get_matrix_shape(weight)].append(weight)
        for shape, weights in weights_by_shape.items():
            updates = _orthogonalize(self._update_momentum(weights).to(self._dtype)).float()
            updates *= group["lr"] * _ADAMW_UPDATE_RMS * max(shape) ** 0.5
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(weights, [*map(torch.Tensor.reshape_as, updates, weights)])

    def _update_momentum(self, weights: Sequence[nn.Parameter]) -> Tensor:
        """Return the Nesterov momentum (weights, rows, columns).

        The gradients are set to None, which makes the AdamW step skip these weights.
        """
        gradients, momenta = [], []
        for weight in weights:
            assert weight.grad is not None
            gradients.append(weight.grad)
            weight.grad = None
            state = self.state[weight]
            if not state:  # AdamW requires `step` in every state that it loads
                state.update(step=torch.tensor(0.0), exp_avg=torch.zeros_like(weight))
            momenta.append(state["exp_avg"])
        torch._foreach_lerp_(momenta, gradients, 1 - _MUON_MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MUON_MOMENTUM)
        return torch.stack([gradient.flatten(1) for gradient in gradients])


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of `matrices` (count, rows, columns) toward 1 by Newton-Schulz."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _is_muon_parameter(name: str, parameter: Tensor) -> bool:
    """Select linear and convolution weights, except those with few inputs or outputs."""
    is_matrix = name.endswith("weight") and parameter.ndim > 1
    return is_matrix and min(_get_matrix_shape(parameter)) >= _MUON_MIN_DIMENSION


def _get_matrix_shape(weight: Tensor) -> tuple[int, int]:
    return len(weight), weight.numel() // len(weight)
