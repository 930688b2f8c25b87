from dataclasses import replace

import pytest
import torch

from georeformer_core.lane_graph import LaneGraph
from georeformer_core.model.config import BevConfig
from georeformer_core.model.decoder import DecoderOutput
from georeformer_core.training.criterion import (
    SetCriterion,
    compute_quality,
    compute_varifocal_loss,
)
from georeformer_core.training.recipe import LossConfig
from georeformer_core.training.targets import Targets, build_targets
from support.examples import make_street
from support.reference import load_reference_tensors
from support.training import load_reference_targets

BEV = BevConfig(rows=4, columns=8)
WIDTH = 8


def make_random_layer(batch_size, query_count):
    shapes = (2,), (3, 10, 3), (2, 3), (WIDTH,), (query_count,)
    return DecoderOutput(
        *(torch.randn(batch_size, query_count, *shape, requires_grad=True) for shape in shapes)
    )


def test_losses_equal_those_of_lanesegnet_for_the_same_matching(monkeypatch):
    outputs, reference = load_reference_tensors("outputs"), load_reference_tensors("training")
    criterion, targets = SetCriterion(LossConfig(), query_count=24), load_reference_targets()
    monkeypatch.setattr(criterion.matcher, "compute_cost", lambda *_: reference["match_cost"][None])
    type_logits = torch.stack([outputs["left_type_logits"], outputs["right_type_logits"]], dim=3)
    # With one-hot BEV features, the mask logits equal the mask embeddings.
    embeddings = reference["mask_logits_all_layers"].flatten(3)
    bev = torch.eye(800).view(1, 20, 40, 800)
    topologies = [None, None, outputs["topology_logits"]]
    fields = outputs["class_logits"], outputs["lane_points"], type_logits, embeddings, topologies
    layers = list(map(DecoderOutput, *fields))
    normalizers = criterion.compute_normalizers([targets])
    losses = criterion.compute_layer_losses(layers, bev, targets, normalizers)

    names = "lane_cls", "lane_reg", "lane_type", "seg_mask", "seg_dice"
    expected = tuple(reference[f"loss_{name}"] for name in names)
    torch.testing.assert_close(losses[:5], expected, atol=1e-3, rtol=0)
    unconnected_fraction = 1 - reference["gt_adjacency"].float().mean()
    torch.testing.assert_close(
        losses.topology / unconnected_fraction, reference["loss_topology"], atol=1e-3, rtol=0
    )


@pytest.mark.parametrize(
    "labels",
    [LaneGraph(), make_street(), replace(LaneGraph(), crossings=make_street().crossings)],
    ids=["empty", "more lanes than queries", "only a crossing"],
)
def test_gradients_are_finite_for_any_number_of_lanes(labels):
    criterion, targets = SetCriterion(LossConfig(), query_count=2), build_targets(labels, BEV, 0.0)
    layer, bev = make_random_layer(1, 2), torch.randn(1, BEV.rows, BEV.columns, WIDTH)
    normalizers = criterion.compute_normalizers([targets])
    losses = criterion.compute_layer_losses([layer, layer], bev, targets, normalizers)
    assert [len(loss) for loss in losses] == [2] * 6
    sum(loss.sum() for loss in losses).backward()
    assert all(tensor.grad.isfinite().all() for tensor in layer)


@pytest.mark.parametrize("is_denoising", [False, True])
@pytest.mark.parametrize("query_count", [3, 9])
def test_batch_loss_is_the_sum_of_its_frame_losses(is_denoising, query_count):
    torch.manual_seed(0)
    criterion = SetCriterion(LossConfig(quality_scores=True), query_count)
    graphs = make_street(), LaneGraph(), make_street().confident(0.7)
    frames = [build_targets(graph, BEV, 0.0) for graph in graphs]
    layers = [make_random_layer(3, query_count) for _ in range(2)]
    bev = torch.randn(3, BEV.rows, BEV.columns, WIDTH)
    normalizers = criterion.compute_normalizers(frames)

    def compute_losses(indices, targets):
        selected = [DecoderOutput(*(tensor[indices] for tensor in layer)) for layer in layers]
        return torch.stack(
            criterion.compute_layer_losses(
                selected, bev[indices], targets, normalizers, is_denoising
            )
        )

    expected = sum(compute_losses([index], targets) for index, targets in enumerate(frames))
    torch.testing.assert_close(compute_losses(slice(None), Targets.concatenate(frames)), expected)


def test_varifocal_loss_is_minimal_where_confidence_equals_quality():
    errors_m = torch.tensor([0.0, 1, 4]).view(3, 1, 1, 1).expand(3, 3, 10, 3)
    logits = torch.linspace(-4, 6, 500)[:, None].expand(-1, 3)
    losses = compute_varifocal_loss(logits, compute_quality(errors_m).expand(500, 3))
    best_confidences = logits[losses.argmin(dim=0), 0].sigmoid()
    assert best_confidences.tolist() == pytest.approx([1, 0.48, 0.13], abs=0.01)
