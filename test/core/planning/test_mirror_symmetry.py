"""Planning and mapping give mirrored results for mirrored drives, so they suit either side."""

import numpy as np
import pytest

from georeformer_core.mapping.network import build_lanes
from georeformer_core.mapping.shared_boundaries import share_boundaries
from georeformer_core.mapping.traffic_side import infer_traffic_side
from georeformer_core.planning.path import plan_path
from georeformer_core.planning.tracking import Tracker
from support.drives import PERIOD_NS, accumulate_drive, add_drive_noise, simulate_labeled_drive

MIRROR = np.array([1, -1, 1])


@pytest.fixture(scope="module")
def drives():
    """A right-hand traffic drive, and its mirror image."""
    frames = add_drive_noise(simulate_labeled_drive(1, 20))
    return frames, [(pose.mirror(), graph.mirror()) for pose, graph in frames]


@pytest.fixture(scope="module")
def tracked_graphs(drives):
    def track_drive(frames):
        tracker = Tracker()
        return [tracker(graph, pose, i * PERIOD_NS) for i, (pose, graph) in enumerate(frames)]

    return list(zip(*map(track_drive, drives), strict=True))


@pytest.fixture(scope="module")
def mapped_lanes(drives):
    return [build_lanes(accumulate_drive(frames)) for frames in drives]


@pytest.mark.parametrize(("turn", "mirrored_turn"), [("left", "right"), ("straight", "straight")])
def test_paths_on_tracked_graphs_are_symmetric(tracked_graphs, turn, mirrored_turn):
    for graph, mirrored in tracked_graphs:
        expected = plan_path(graph, turn) * MIRROR
        np.testing.assert_allclose(plan_path(mirrored, mirrored_turn), expected, atol=1e-3)


def test_neighbors_swap_sides(tracked_graphs):
    for graph, mirrored in tracked_graphs:
        expected = [(right, left) for left, right in graph.neighbors]
        assert [*map(tuple, mirrored.neighbors)] == expected


def test_mapped_lanes_and_their_shared_boundaries_are_symmetric(mapped_lanes):
    for references, mirrored in zip(*map(share_boundaries, mapped_lanes), strict=True):
        for (expected, _), (actual, _) in zip(references, mirrored[::-1], strict=True):
            np.testing.assert_allclose(actual.points, expected.points * MIRROR, atol=1e-3)


def test_traffic_side_is_inferred_from_mapped_lanes(mapped_lanes):
    assert [*map(infer_traffic_side, mapped_lanes)] == ["right", "left"]
