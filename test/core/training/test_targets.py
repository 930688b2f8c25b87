import numpy as np
import pytest
import torch

from georeformer_core.geometry.polyline import resample
from georeformer_core.lane_graph import Boundary, Crossing, LaneGraph, LaneSegment, LineType
from georeformer_core.model.config import BevConfig
from georeformer_core.training.targets import build_targets
from support.examples import make_graph, make_segment
from support.reference import load_reference_tensors
from support.training import load_reference_targets


def test_targets_equal_those_of_lanesegnet():
    reference, expected = load_reference_tensors("training"), load_reference_targets()
    boundaries = reference["raw_left"], reference["raw_right"], expected.boundary_types[0].tolist()
    segments = [
        LaneSegment(
            0,
            None,
            Boundary(left.numpy(), LineType(left_type)),
            Boundary(right.numpy(), LineType(right_type)),
        )
        for left, right, (left_type, right_type) in zip(*boundaries, strict=False)
    ]
    crossings = [Crossing(0, outline[:4].numpy()) for outline in reference["raw_crossings"]]
    labels = LaneGraph(tuple(segments), tuple(crossings), reference["gt_adjacency"].numpy())
    # LaneSegNet rasterizes its masks as if the BEV range were 100 x 50 m.
    bev = BevConfig(low_m=(-50, -25, -2.3), size_m=(100, 50, 4))
    actual = build_targets(labels, bev, -0.33)

    assert torch.equal(actual.classes, expected.classes)
    assert torch.equal(actual.boundary_types, expected.boundary_types)
    assert torch.equal(actual.adjacency, expected.adjacency)
    expected_sides = resample(expected.lines_m[0, :, 1:].numpy(), 10)  # the second resampling
    np.testing.assert_allclose(actual.lines_m[0, :, 1:], expected_sides, atol=1e-4)
    np.testing.assert_allclose(actual.lines_m[0, :, 0], expected_sides.mean(axis=1), atol=1e-4)
    expected_masks = reference["gt_masks_100x200"].bool()
    assert (actual.masks[0] ^ expected_masks).sum() < 0.02 * expected_masks.sum()


@pytest.fixture
def straight_lane_targets():
    return build_targets(make_graph([make_segment(0, (0, 0), (50, 0))]), BevConfig(), ground_z=0.0)


def test_masks_use_the_configured_bev_range(straight_lane_targets):
    rows, columns = straight_lane_targets.masks[0, 0].nonzero().T
    assert [rows.min(), rows.max(), columns.min(), columns.max()] == [46, 53, 100, 197]


def test_lines_are_shifted_to_the_models_road_height(straight_lane_targets):
    assert straight_lane_targets.lines_m[..., 2].unique().tolist() == pytest.approx([-0.33])
