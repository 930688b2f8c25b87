from collections import Counter

import numpy as np
import pytest
import torch

from georeformer_core.model.ipm_encoder import compute_ipm_image
from georeformer_core.model.views import get_ipm_size
from georeformer_core.training.dataloader import DistributedBatchSampler, transform_sample
from georeformer_core.training.recipe import load_recipe
from georeformer_core.training.relighting import RandomRelighting
from georeformer_core.training.replay import CHUNK_SIZE, ReplayBuffer
from georeformer_core.training.simulated_dataset import SimulatedDataset
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.random_streams import RandomStream, make_rng

OVERRIDES = [
    "model.images={height_px: 48, width_px: 64, crop: road}",
    "model.bev={rows: 8, columns: 16, ground_z: 0}",
    "data.simulation.replay={uses: 3}",
    "data.simulation.varied=0",
    "data.simulation.frames_per_epoch=4000",
    "schedule.batch_size=4",
]


def load_batches(steps, worker_count=0, capacity=32):
    recipe = load_recipe("demo", [*OVERRIDES, f"data.simulation.replay.frames={capacity}"])
    dataset = SimulatedDataset(recipe.model, recipe.data.simulation)
    sampler = DistributedBatchSampler(len(dataset), recipe.schedule.batch_size, steps, recipe.seed)
    return list(ReplayBuffer(dataset, recipe, sampler, worker_count, torch.device("cpu")))


@pytest.fixture(scope="module")
def batches():
    return load_batches(range(72))


def test_frames_are_used_the_configured_number_of_times(batches):
    use_counts = Counter(name for batch in batches for name in batch.names)
    steady_state_counts = [use_counts[f"rendered frame {index}"] for index in range(32, 80)]
    assert np.mean(steady_state_counts) == pytest.approx(3, abs=0.5)


def test_resumed_buffer_yields_the_same_batches(batches):
    resumed_batches = load_batches(range(58, 64), worker_count=1)
    for resumed, expected in zip(resumed_batches, batches[58:64], strict=True):
        assert resumed.names == expected.names
        assert torch.equal(resumed.inputs.images, expected.inputs.images)
        assert all(map(torch.equal, resumed.targets, expected.targets))


def test_replayed_frame_without_relighting_equals_the_rendered_frame(monkeypatch):
    monkeypatch.setattr(RandomRelighting, "__call__", lambda self, images, seed: images)
    (batch,) = load_batches(range(1))
    recipe = load_recipe("demo", OVERRIDES)
    dataset = SimulatedDataset(recipe.model, recipe.data.simulation)
    rng, size = make_rng(RandomStream.REPLAY_CHUNK, recipe.seed, 0), get_ipm_size(recipe.model.bev)
    samples = dataset.generate_samples(CHUNK_SIZE, rng)
    rendered = [transform_sample(sample, recipe, rng) for sample in samples]
    for (name,), inputs, targets in batch.split_frames():
        expected = rendered[int(name.split()[-1])]
        torch.testing.assert_close(
            compute_ipm_image(inputs, *size),
            compute_ipm_image(expected.inputs, *size),
            atol=0.02,
            rtol=0,
        )
        target_count = expected.targets.classes.shape[1]
        assert all(map(torch.equal, targets.pad_or_truncate(target_count), expected.targets))


def test_capacity_beyond_the_device_memory_is_rejected():
    with pytest.raises(InputError, match=r"replay\.frames: \d+ frames need [\d,.]+ GB"):
        load_batches(range(1), capacity=10**12)
