"""The refinement equations of paper section III-C, and point snapping."""

import math

import pytest
import torch

from georeformer_core.model.refinement import PointSnapping, apply_bounded_step, apply_logit_step


def test_bounded_step_is_independent_of_the_position_and_unclamped():
    reference, delta = torch.tensor([0.1, 0.5, 0.95]), torch.tensor(math.atanh(0.4))
    assert apply_bounded_step(reference, delta, 0.25).tolist() == pytest.approx([0.2, 0.6, 1.05])


def test_bounded_step_never_exceeds_its_scale():
    refined = apply_bounded_step(torch.tensor(0.5), torch.tensor([-1e9, 1e9]), 0.25)
    assert refined.tolist() == [0.25, 0.75]


def test_logit_step_depends_on_the_position():
    refined = apply_logit_step(torch.tensor([0.5, 0.25]), torch.tensor(math.log(3)))
    assert refined.tolist() == pytest.approx([0.75, 0.5])


@pytest.fixture
def snapping_inputs():
    """One zero-width lane in row 1 of a 4 x 40 BEV grid, with point i in column 4 * i."""
    torch.manual_seed(0)
    x = (4 * torch.arange(10) + 0.5) / 40
    points = torch.stack([x, torch.full((10,), 1.5 / 4)], dim=1).expand(1, 1, 3, 10, 2)
    return torch.randn(1, 1, 8), points, torch.zeros(1, 1, 10, 2), torch.zeros(1, 4, 40, 8)


def test_untrained_snapping_applies_no_correction(snapping_inputs):
    assert not any(correction.any() for correction in PointSnapping(8)(*snapping_inputs))


@torch.no_grad()
def test_snapping_shifts_a_point_and_its_neighbors_horizontally_by_its_cell(snapping_inputs):
    *lane, bev = snapping_inputs
    snapping = PointSnapping(8)
    snapping.shift.weight.normal_()
    before, _ = snapping(*lane, bev)
    bev[0, 1, 4 * 6] = 5  # the cell of point 6
    bev[0, 2, 4 * 2] = 5  # a cell next to point 2, which must have no effect
    after, _ = snapping(*lane, bev)
    is_changed = (after - before)[0, 0].norm(dim=1) > 1e-4
    assert is_changed.nonzero().flatten().tolist() == [5, 6, 7]
    assert not after[..., 2].any()
