"""A replay buffer for simulated frames, because a GPU trains faster than the simulator renders."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count

import torch
from torch import Tensor

from georeformer_core.model.ipm_encoder import compute_ipm_image, make_ipm_input
from georeformer_core.model.views import get_ipm_size
from georeformer_core.training.dataloader import (
    Batch,
    DistributedBatchSampler,
    SampleKey,
    build_unbatched_dataloader,
    transform_sample,
)
from georeformer_core.training.recipe import Recipe
from georeformer_core.training.relighting import RandomRelighting
from georeformer_core.training.simulated_dataset import SimulatedDataset
from georeformer_core.training.targets import PADDING_CLASS, Targets
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.random_streams import RandomStream, make_rng

CHUNK_SIZE = 16  # frames that share a town and a rig, whose set-up costs as much as four frames
_PREFETCH_FACTOR = 6  # chunks per worker; rendering time varies threefold between towns
_INITIAL_BATCH_COUNT = 4  # the buffer holds this many batches of frames before the first step
_UNOBSERVED_VALUE = 0  # marks the IPM pixels that no camera observes


class ReplayBuffer:
    """A ring buffer of the newest rendered frames, stored on the device as uint8 IPM images.

    Iterating yields the sampler's micro-batches, each with random relighting. The buffer's content
    at a step is a function of the step index, so a resumed run renders the same frames again.

    Args:
        dataset: A dataset whose `replay` configuration is set.
        recipe: The configuration of the run.
        sampler: Determines the steps, and which of the buffered frames each one uses.
        worker_count: The number of rendering processes.
        device: The device that holds the buffer.
    """

    def __init__(
        self,
        dataset: SimulatedDataset,
        recipe: Recipe,
        sampler: DistributedBatchSampler,
        worker_count: int,
        device: torch.device,
    ) -> None:
        assert dataset.replay is not None
        self._recipe, self._config, self._sampler = recipe, dataset.replay, sampler
        self._dataset_size, self._device = len(dataset), device
        self._capacity = _round_up_to_chunks(self._config.frames)
        self._next_frame_id = self._get_frame_ids(sampler.steps.start).start
        chunk_loader = build_unbatched_dataloader(
            partial(_render_chunk, dataset, recipe),
            count(self._next_frame_id // CHUNK_SIZE),
            worker_count,
            pin_memory=device.type == "cuda",
            prefetch_factor=_PREFETCH_FACTOR,
        )
        self._chunks = iter(chunk_loader)
        self._relighting = RandomRelighting(recipe.model.bev, device)
        images = recipe.model.images
        self._mean, self._std = torch.tensor([images.mean, images.std], device=device) / 255
        self._storage: list[Tensor] = []  # the IPM images, followed by the fields of `Targets`

    def __iter__(self) -> Iterator[Batch | InputError]:
        for step in self._sampler.steps:
            for keys in self._sampler.get_micro_batches(step):
                yield self._sample_batch(step, keys)

    def _sample_batch(self, step: int, keys: Sequence[SampleKey]) -> Batch | InputError:
        buffered_ids = self._get_frame_ids(step)
        while self._next_frame_id < buffered_ids.stop:
            if isinstance(chunk := next(self._chunks), InputError):
                return chunk
            self._append_chunk(chunk)
        # The shuffled sample indices, rescaled, are uniformly distributed over the buffer.
        frame_ids = [
            buffered_ids[key.sample_index * len(buffered_ids) // self._dataset_size] for key in keys
        ]
        slots = torch.tensor(frame_ids, device=self._device) % self._capacity
        ipm_images, *target_fields = (tensor[slots] for tensor in self._storage)
        targets = Targets(*target_fields)
        target_count = int((targets.classes != PADDING_CLASS).sum(dim=1).max())

        seed = make_rng(RandomStream.RELIGHTING, self._recipe.seed, *keys[0]).integers(2**63)
        colors = self._relighting(ipm_images / 255, int(seed))
        is_observed = ipm_images[..., 0] != _UNOBSERVED_VALUE
        inputs = make_ipm_input((colors - self._mean) / self._std, is_observed)
        names = [f"rendered frame {frame_id}" for frame_id in frame_ids]
        return Batch(names, inputs, targets.pad_or_truncate(max(1, target_count)))

    def _get_frame_ids(self, step: int) -> range:
        """Return the sequence numbers of the frames that the buffer holds at `step`."""
        batch_size = self._recipe.schedule.batch_size
        rendered_count = _INITIAL_BATCH_COUNT * batch_size + step * batch_size // self._config.uses
        stop = _round_up_to_chunks(rendered_count)
        return range(max(0, stop - self._capacity), stop)

    def _append_chunk(self, chunk: Sequence[Tensor]) -> None:
        self._storage = self._storage or self._allocate_storage(chunk)
        first_slot = self._next_frame_id % self._capacity
        for storage, tensor in zip(self._storage, chunk, strict=True):
            storage.narrow(0, first_slot, CHUNK_SIZE).copy_(tensor, non_blocking=True)
        self._next_frame_id += CHUNK_SIZE

    def _allocate_storage(self, chunk: Sequence[Tensor]) -> list[Tensor]:
        try:
            return [
                tensor.new_empty(self._capacity, *tensor.shape[1:], device=self._device)
                for tensor in chunk
            ]
        except RuntimeError as error:
            size_gb = self._capacity * sum(tensor[0].nbytes for tensor in chunk) / 1e9
            raise InputError(
                f"data.simulation.replay.frames: {self._config.frames} frames need "
                f"{size_gb:,.1f} GB, which cannot be allocated on {self._device}. Lower the value."
            ) from error


def _round_up_to_chunks(frame_count: int) -> int:
    return frame_count + -frame_count % CHUNK_SIZE


def _render_chunk(dataset: SimulatedDataset, recipe: Recipe, chunk_index: int) -> list[Tensor]:
    """Return uint8 IPM images (frames, rows, columns, 3), followed by the fields of `Targets`."""
    rng, config = make_rng(RandomStream.REPLAY_CHUNK, recipe.seed, chunk_index), recipe.model
    mean, std = torch.tensor([config.images.mean, config.images.std])
    ipm_images, frame_targets = [], []
    for sample in dataset.generate_samples(CHUNK_SIZE, rng):
        _, inputs, targets = transform_sample(sample, recipe, rng)
        normalized = compute_ipm_image(inputs, *get_ipm_size(config.bev)).permute(0, 2, 3, 1)
        colors = (normalized * std + mean).round().clamp(_UNOBSERVED_VALUE + 1, 255).byte()
        is_observed = inputs.views.share.view(*colors.shape[:3], 1) > 0
        ipm_images.append(colors.where(is_observed, _UNOBSERVED_VALUE))
        frame_targets.append(targets.pad_or_truncate(config.decoder.queries))
    return [torch.cat(ipm_images), *Targets.concatenate(frame_targets)]
