"""Hungarian matching of queries to targets."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from georeformer_core.training.recipe import LossConfig
from georeformer_core.training.targets import PADDING_CLASS, Targets

FOCAL_ALPHA = 0.25
FOCAL_GAMMA = 2
UNMATCHED = -1


def compute_dice_loss(intersection: Tensor, area_sum: Tensor) -> Tensor:
    """Return the smoothed Dice loss from two masks' intersection and the sum of their areas."""
    return 1 - (2 * intersection + 1) / (area_sum + 1)


class HungarianMatcher:
    """Finds the minimum-cost assignment of queries to targets, per frame and decoder layer.

    The cost is the sum of a focal classification cost, the L1 distance between the points, and
    the cross-entropy and Dice costs of the masks, with the loss weights of `config`.
    """

    def __init__(self, config: LossConfig) -> None:
        self._config = config

    def __call__(
        self, class_logits: Tensor, lines_m: Tensor, mask_logits: Tensor | None, targets: Targets
    ) -> Tensor:
        """Match the queries of every layer to `targets`.

        Args:
            class_logits: (batch, layers, queries, 2).
            lines_m: (batch, layers, queries, 3, 10, 3), in meters.
            mask_logits: (batch, layers, queries, BEV cells), or None to omit the mask costs.
            targets: The ground truth.

        Returns:
            The query index of each target, (batch, layers, targets). It is `UNMATCHED` for padding
            and for the targets in excess of the query count.
        """
        cost = self.compute_cost(class_logits, lines_m, mask_logits, targets)
        return self.solve_assignment(cost, targets)

    @torch.no_grad()
    def compute_cost(
        self, class_logits: Tensor, lines_m: Tensor, mask_logits: Tensor | None, targets: Targets
    ) -> Tensor:
        """Return the cost of every query and target pair, (batch, layers, queries, targets)."""
        weights = self._config
        logits = class_logits.flatten(1, 2)
        probabilities = logits.sigmoid()
        positive_cost = -FOCAL_ALPHA * (1 - probabilities) ** FOCAL_GAMMA * F.logsigmoid(logits)
        negative_cost = -(1 - FOCAL_ALPHA) * probabilities**FOCAL_GAMMA * F.logsigmoid(-logits)
        target_classes = targets.classes.relu()[:, None]  # padding gets an arbitrary valid class
        class_cost = (positive_cost - negative_cost).take_along_dim(target_classes, dim=2)
        point_cost = torch.cdist(lines_m.flatten(3).flatten(1, 2), targets.lines_m.flatten(2), p=1)
        cost: Tensor = weights.classes * class_cost + weights.points * point_cost

        if mask_logits is not None:
            logits, target_masks = mask_logits.flatten(1, 2), targets.masks.flatten(2).float().mT
            cell_count = target_masks.shape[1]
            # The binary cross-entropy is softplus(x) - x * y, so one matmul covers all pairs.
            mask_cost = F.softplus(logits).sum(dim=2, keepdim=True) - logits @ target_masks
            # LaneSegNet computes the Dice cost on raw logits, which can divide by zero.
            masks = logits.sigmoid()
            area_sum = masks.sum(dim=2, keepdim=True) + target_masks.sum(dim=1, keepdim=True)
            dice_cost = compute_dice_loss(masks @ target_masks, area_sum)
            cost = cost + weights.mask * mask_cost / cell_count + weights.dice * dice_cost
        return cost.unflatten(1, lines_m.shape[1:3])

    @staticmethod
    def solve_assignment(cost: Tensor, targets: Targets) -> Tensor:
        """Return each target's query index for `cost` (batch, layers, queries, targets)."""
        # SciPy rejects non-finite costs. The trainer reports them from the loss, with frame names.
        matrices = cost.nan_to_num(0, 0, 0).mT.contiguous().cpu().numpy()
        target_counts = (targets.classes != PADDING_CLASS).sum(dim=1).tolist()
        assignment = np.full(matrices.shape[:3], UNMATCHED)
        for frame, layer in np.ndindex(matrices.shape[:2]):
            matrix = matrices[frame, layer, : target_counts[frame]]
            target_indices, query_indices = linear_sum_assignment(matrix)
            assignment[frame, layer, target_indices] = query_indices
        return torch.from_numpy(assignment).to(cost.device)
