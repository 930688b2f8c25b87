"""The set-prediction loss of LaneSegNet, and the optional losses that the recipes add to it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import sigmoid_focal_loss

from georeformer_core.lane_graph import LineType
from georeformer_core.model.decoder import DecoderOutput
from georeformer_core.model.layers import LANE
from georeformer_core.training.matcher import (
    FOCAL_ALPHA,
    FOCAL_GAMMA,
    UNMATCHED,
    HungarianMatcher,
    compute_dice_loss,
)
from georeformer_core.training.recipe import LossConfig
from georeformer_core.training.targets import PADDING_CLASS, SEGMENTATION_SCALE, Targets
from georeformer_core.training.training_model import TrainingOutput, slice_queries

_SEGMENTATION_POSITIVE_WEIGHT = 3.0  # lines cover a small fraction of the grid
_QUALITY_SCALE_M = 2.0  # the middle one of the evaluation's distance thresholds


class LossNormalizers(NamedTuple):
    """The denominators of the losses.

    They are counted over the whole batch, so the losses of its micro-batches sum to its loss.
    """

    frame_count: float
    target_count: float
    lane_pair_count: float


class LayerLosses(NamedTuple):
    """Weighted and normalized losses, with one entry for each decoder layer that has the head."""

    classes: Tensor
    points: Tensor
    types: Tensor
    mask: Tensor
    dice: Tensor
    topology: Tensor


class SetCriterion(nn.Module):
    """Matches queries to targets, and computes the losses of every decoder layer.

    Args:
        config: The loss weights and options.
        query_count: The number of matching queries. Any further queries are denoising queries.
    """

    def __init__(self, config: LossConfig, query_count: int) -> None:
        super().__init__()
        self.config, self.query_count = config, query_count
        self.matcher = HungarianMatcher(config)

    def forward(
        self, outputs: TrainingOutput, targets: Targets, normalizers: LossNormalizers
    ) -> dict[str, Tensor]:
        """Return each weighted loss term as a scalar, summed over the decoder layers."""
        layers = slice_queries(outputs.layers, slice(self.query_count))
        layer_losses = self.compute_layer_losses(layers, outputs.bev, targets, normalizers)
        losses = {name: loss.sum() for name, loss in layer_losses._asdict().items()}
        if outputs.segmentation_logits is not None:
            loss = _compute_segmentation_loss(outputs.segmentation_logits, targets, normalizers)
            losses["bev"] = self.config.bev * loss
        if self.config.denoising_m:
            layers = slice_queries(outputs.layers, slice(self.query_count, None))
            layer_losses = self.compute_layer_losses(
                layers, outputs.bev, targets, normalizers, is_denoising=True
            )
            losses["denoising"] = torch.cat(layer_losses).sum()
        return losses

    def compute_normalizers(self, batches: Sequence[Targets]) -> LossNormalizers:
        """Count the frames, the targets and the matchable lane pairs in `batches`."""
        frames = [classes for targets in batches for classes in targets.classes.cpu().numpy()]
        lane_counts = [min(int((classes == LANE).sum()), self.query_count) for classes in frames]
        return LossNormalizers(
            frame_count=len(frames),
            target_count=sum(int((classes != PADDING_CLASS).sum()) for classes in frames),
            lane_pair_count=sum(count**2 for count in lane_counts),
        )

    def compute_layer_losses(
        self,
        layers: Sequence[DecoderOutput],
        bev: Tensor,
        targets: Targets,
        normalizers: LossNormalizers,
        is_denoising: bool = False,
    ) -> LayerLosses:
        """Compute the losses of one group of queries, for all layers at once.

        Args:
            layers: The output of each decoder layer.
            bev: The BEV features (batch, rows, columns, width), from which masks are computed.
            targets: The ground truth.
            normalizers: The counts of the whole batch.
            is_denoising: If true, query i is assigned to target i, and has no class loss.
        """
        config = self.config
        *query_outputs, layer_topologies = zip(*layers, strict=True)
        # Each has the shape (batch, layers, queries, ...).
        class_logits, lines_m, type_logits, mask_embeddings = (
            torch.stack(tensors, dim=1) for tensors in query_outputs
        )
        topology_logits = torch.stack([t for t in layer_topologies if t is not None], dim=1)
        uses_masks = bool(config.mask or config.dice)

        if is_denoising:
            assignment = _Assignment.in_order(targets, *class_logits.shape[1:3])
        else:
            with torch.no_grad():
                mask_logits = _compute_mask_logits(mask_embeddings, bev) if uses_masks else None
            query_indices = self.matcher(class_logits, lines_m, mask_logits, targets)
            assignment = _Assignment(query_indices, class_logits.shape[2])
        is_matched = assignment.is_matched
        targets = targets.map(lambda tensor: tensor[:, None])  # broadcasts over the layers

        errors_m = assignment.gather(lines_m) - targets.lines_m
        point_loss = errors_m.abs().flatten(3).sum(dim=-1)
        class_loss = self._compute_class_loss(class_logits, errors_m.detach(), targets, assignment)
        type_targets = assignment.scatter(F.one_hot(targets.boundary_types, len(LineType)).float())
        type_loss = F.binary_cross_entropy_with_logits(type_logits, type_targets, reduction="none")
        if is_denoising:  # padding queries have all-zero type targets
            class_loss = 0 * class_loss
            type_loss = type_loss * type_targets.amax(dim=-1, keepdim=True)
        if uses_masks:
            mask_logits = _compute_mask_logits(assignment.gather(mask_embeddings), bev)
            mask_loss, dice_loss = _compute_mask_losses(mask_logits, targets.masks)
        else:  # a placeholder of weight 0: DistributedDataParallel needs every head's gradient
            mask_loss = dice_loss = mask_embeddings.mean(dim=(2, 3))[..., None]
        topology_loss = _compute_topology_loss(topology_logits, targets, assignment)

        def reduce_loss(loss: Tensor) -> Tensor:
            return loss.sum(dim=(0, *range(2, loss.ndim))) / max(1, normalizers.target_count)

        return LayerLosses(
            classes=config.classes * reduce_loss(class_loss),
            points=config.points * reduce_loss(point_loss * is_matched),
            types=config.types * reduce_loss(type_loss),
            mask=config.mask * reduce_loss(mask_loss * is_matched),
            dice=config.dice * reduce_loss(dice_loss * is_matched),
            # LaneSegNet divides by the number of unconnected pairs, which can be 0.
            topology=config.topology * topology_loss / max(1, normalizers.lane_pair_count),
        )

    def _compute_class_loss(
        self, logits: Tensor, errors_m: Tensor, targets: Targets, assignment: "_Assignment"
    ) -> Tensor:
        one_hot = F.one_hot(targets.classes.relu(), logits.shape[-1])
        if self.config.quality_scores:
            qualities = assignment.scatter(one_hot * compute_quality(errors_m)[..., None])
            return compute_varifocal_loss(logits, qualities)
        labels = assignment.scatter(one_hot.float())
        return sigmoid_focal_loss(logits, labels, FOCAL_ALPHA, FOCAL_GAMMA)


def compute_quality(errors_m: Tensor) -> Tensor:
    """Return the target confidence (...), from 0.1 to 1, for point errors (..., 3, 10, 3)."""
    return 0.1 + 0.9 * torch.exp(-errors_m.norm(dim=-1).mean(dim=(-2, -1)) / _QUALITY_SCALE_M)


def compute_varifocal_loss(logits: Tensor, qualities: Tensor) -> Tensor:
    """Return an elementwise variant of the varifocal loss (Zhang et al., 2021).

    A positive's confidence converges to its quality, so accurate lines rank first. Negatives have
    quality 0.
    """
    negative_weight = (1 - FOCAL_ALPHA) * logits.sigmoid() ** FOCAL_GAMMA
    cross_entropy = F.binary_cross_entropy_with_logits(logits, qualities, reduction="none")
    return torch.where(qualities > 0, qualities.sqrt(), negative_weight) * cross_entropy / 2


class _Assignment:
    """Moves tensors between query order and target order.

    Args:
        query_indices: Each target's query index or `UNMATCHED`, (batch, layers, targets).
        query_count: The number of queries.
    """

    def __init__(self, query_indices: Tensor, query_count: int) -> None:
        self.is_matched = query_indices != UNMATCHED
        self.query_indices = query_indices.relu()  # valid only where `is_matched`
        self._query_count = query_count

    @classmethod
    def in_order(cls, targets: Targets, layer_count: int, query_count: int) -> "_Assignment":
        """Assign query i to target i in every layer."""
        indices = torch.arange(targets.classes.shape[1], device=targets.classes.device)
        is_valid = (targets.classes != PADDING_CLASS) & (indices < query_count)
        indices = indices.where(is_valid, UNMATCHED)
        return cls(indices[:, None].expand(-1, layer_count, -1), query_count)

    def gather(self, query_values: Tensor) -> Tensor:
        """Map (batch, layers, queries, ...) to (batch, layers, targets, ...)."""
        flat = query_values.flatten(3)
        indices = self.query_indices[..., None].expand(-1, -1, -1, flat.shape[3])
        return flat.gather(2, indices).unflatten(3, query_values.shape[3:])

    def scatter(self, target_values: Tensor) -> Tensor:
        """Map (batch, layers or 1, targets, ...) to (batch, layers, queries, ...), with 0 fill."""
        flat = target_values.flatten(3) * self.is_matched[..., None]
        scattered = flat.new_zeros(*flat.shape[:2], self._query_count, flat.shape[3])
        scattered.scatter_add_(2, self.query_indices[..., None].expand_as(flat), flat)
        return scattered.unflatten(3, target_values.shape[3:])


def _compute_mask_logits(embeddings: Tensor, bev: Tensor) -> Tensor:
    """Map `embeddings` (batch, layers, count, width) to (batch, layers, count, BEV cells)."""
    return (embeddings.flatten(1, 2) @ bev.flatten(1, 2).mT).unflatten(1, embeddings.shape[1:3])


def _compute_mask_losses(logits: Tensor, target_masks: Tensor) -> tuple[Tensor, Tensor]:
    """Return the binary cross-entropy and the Dice loss, each (batch, layers, targets)."""
    target_masks = target_masks.flatten(3).float()
    cross_entropy = (F.softplus(logits) - logits * target_masks).mean(dim=-1)
    masks = logits.sigmoid()
    intersection = (masks * target_masks).sum(dim=-1)
    area_sum = masks.sum(dim=-1) + target_masks.sum(dim=-1)
    return cross_entropy, compute_dice_loss(intersection, area_sum)


def _compute_topology_loss(logits: Tensor, targets: Targets, assignment: _Assignment) -> Tensor:
    """Return each layer's focal loss, summed over the pairs of queries matched to lanes.

    `logits` is (batch, layers, queries, queries). Only the last layers may have a topology head.
    """
    last_layers = slice(-logits.shape[1], None)
    indices = assignment.query_indices[:, last_layers]
    is_lane = (assignment.is_matched & (targets.classes == LANE))[:, last_layers]
    pair_indices = indices[..., :, None] * logits.shape[-1] + indices[..., None, :]
    logits = logits.flatten(2).gather(2, pair_indices.flatten(2)).view_as(pair_indices)
    labels = targets.adjacency.float().expand_as(logits)
    loss: Tensor = sigmoid_focal_loss(logits, labels, FOCAL_ALPHA, FOCAL_GAMMA)
    return (loss * (is_lane[..., :, None] & is_lane[..., None, :])).sum(dim=(0, 2, 3))


def _compute_segmentation_loss(
    logits: Tensor, targets: Targets, normalizers: LossNormalizers
) -> Tensor:
    """Return the auxiliary BEV segmentation loss, for `logits` (batch, rows, columns, 20).

    This dense loss helps a small, randomly initialized encoder, for which the set-prediction
    losses are too sparse.
    """
    logits = F.pixel_shuffle(logits.permute(0, 3, 1, 2), SEGMENTATION_SCALE)
    positive_weight = logits.new_full((), _SEGMENTATION_POSITIVE_WEIGHT)
    labels = targets.segmentation / 255
    mean_loss = F.binary_cross_entropy_with_logits(logits, labels, pos_weight=positive_weight)
    return mean_loss * len(logits) / normalizers.frame_count
