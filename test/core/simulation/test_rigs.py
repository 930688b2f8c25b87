"""Sampling of camera rigs."""

import numpy as np
import pytest

from georeformer_core.simulation.rigs import sample_rig


@pytest.mark.parametrize(("kind", "expected_counts"), [("six", {6}), ("any", {4, 5, 6, 7, 8})])
def test_sampled_rigs_have_the_camera_counts_of_their_kind(kind, expected_counts):
    rigs = [sample_rig(np.random.default_rng(seed), kind) for seed in range(40)]
    assert {len(rig.cameras) for rig in rigs} == expected_counts
