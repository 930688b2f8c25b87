import torch

from georeformer_core.training.matcher import HungarianMatcher
from georeformer_core.training.recipe import LossConfig
from support.reference import load_reference_tensors
from support.training import load_reference_targets


def test_cost_equals_that_of_lanesegnet_except_for_dice_on_probabilities():
    outputs, reference = load_reference_tensors("outputs"), load_reference_tensors("training")
    targets = load_reference_targets()
    mask_logits = reference["mask_logits_all_layers"][:, 0].flatten(2)
    target_masks = targets.masks[0].flatten(1).float()

    def compute_dice_cost(masks):
        area_sum = masks.sum(dim=-1, keepdim=True) + target_masks.sum(dim=-1)
        return 3 * (1 - (2 * masks @ target_masks.T + 1) / (area_sum + 1))

    class_logits, lines_m = (
        outputs[key].transpose(0, 1) for key in ("class_logits", "lane_points")
    )
    matcher = HungarianMatcher(LossConfig())
    (cost,) = matcher.compute_cost(class_logits, lines_m, mask_logits[None], targets)
    cost += compute_dice_cost(mask_logits) - compute_dice_cost(mask_logits.sigmoid())
    torch.testing.assert_close(cost, reference["match_cost"], atol=1e-3, rtol=1e-2)


def test_assignment_equals_that_of_lanesegnet_for_the_same_cost():
    reference, targets = load_reference_tensors("training"), load_reference_targets()
    (assignment,) = HungarianMatcher.solve_assignment(reference["match_cost"][None], targets)
    assert torch.equal(assignment, reference["matched_query"].long())
