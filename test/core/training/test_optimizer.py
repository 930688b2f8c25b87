import pytest
import torch
from torch import nn

from georeformer_core.training.optimizer import LearningRateSchedule, MuonAdamW
from georeformer_core.training.recipe import ScheduleConfig


def test_muon_adamw_matches_the_optimizers_of_torch():
    torch.manual_seed(0)
    initial = [torch.randn(shape) for shape in ((16, 40), (16, 40), (48, 16), (7,))]
    actual = [nn.Parameter(tensor.clone()) for tensor in initial]
    expected = [nn.Parameter(tensor.clone()) for tensor in initial]
    options = {"lr": 0.01, "weight_decay": 0.1}
    groups = [{"params": actual[:3], "muon": True}, {"params": actual[3:]}]
    optimizers = [
        MuonAdamW(groups, torch.float32, **options),
        torch.optim.Muon(expected[:3], adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW(expected[3:], **options),
    ]
    for _ in range(5):
        for parameter, reference in zip(actual, expected, strict=True):
            parameter.grad = torch.randn_like(parameter)
            reference.grad = parameter.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for parameter, reference, start in zip(actual, expected, initial, strict=True):
        # torch.optim.Muon orthogonalizes in bfloat16.
        assert (parameter - reference).norm() < 0.03 * (reference - start).norm()


def test_default_schedule_warms_up_per_step_and_decays_per_epoch():
    schedule = LearningRateSchedule(ScheduleConfig(), steps_per_epoch=1000)
    factors = [schedule.compute_factor(step) for step in (0, 250, 999, 12_000, 12_999)]
    assert factors == pytest.approx([1 / 3, 2 / 3, 1, 0.5005, 0.5005])
