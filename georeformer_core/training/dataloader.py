"""The batch sampler, the sample transform, `collate_fn` and the DataLoaders.

A training sample is a function of the recipe's seed, the epoch and the sample index, so neither
the number of workers nor the number of ranks changes it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Sampler

from georeformer_core.model.inputs import NetworkInput, collate_inputs
from georeformer_core.training.augmentation import (
    apply_grid_mask,
    distort_colors,
    drop_cameras,
    vary_exposure,
)
from georeformer_core.training.dataset import Dataset, Sample
from georeformer_core.training.recipe import Recipe
from georeformer_core.training.targets import Targets, build_targets
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.random_streams import RandomStream, make_rng
from georeformer_core.utils.types import Ints

_DEFAULT_PREFETCH_FACTOR = 2


class Batch(NamedTuple):
    names: list[str]  # of the frames, for error messages
    inputs: NetworkInput
    targets: Targets

    def to(self, device: torch.device) -> "Batch":
        return Batch(self.names, self.inputs.to(device), self.targets.to(device))

    def split_frames(self) -> Iterator["Batch"]:
        """Yield each frame as a batch of size 1."""
        for index, name in enumerate(self.names):
            select_frame = partial(torch.narrow, dim=0, start=index, length=1)
            yield Batch([name], self.inputs.map(select_frame), self.targets.map(select_frame))


class SampleKey(NamedTuple):
    epoch: int
    sample_index: int


class DistributedBatchSampler(Sampler[list[SampleKey]]):
    """Yields one rank's micro-batches for a range of optimizer steps.

    Each epoch is a seeded permutation of the dataset. Unlike torch's `DistributedSampler`, this
    sampler can start in the middle of an epoch, and the last batch of an epoch is neither filled
    up nor dropped.

    Args:
        dataset_size: The number of frames in an epoch.
        batch_size: The number of frames in a step, over all ranks.
        steps: The step indices to sample, counted from the start of training.
        seed: The seed of the permutations.
        micro_batch_size: The maximum number of frames in a micro-batch. Defaults to `batch_size`.
        rank: The index of this process.
        world_size: The number of processes.
    """

    def __init__(
        self,
        dataset_size: int,
        batch_size: int,
        steps: range,
        seed: int = 0,
        micro_batch_size: int | None = None,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.steps = steps
        self._dataset_size, self._batch_size, self._seed = dataset_size, batch_size, seed
        self._micro_batch_size = micro_batch_size or batch_size
        self._rank, self._world_size = rank, world_size

    def __iter__(self) -> Iterator[list[SampleKey]]:
        return chain.from_iterable(map(self.get_micro_batches, self.steps))

    def get_micro_batches(self, step: int) -> list[list[SampleKey]]:
        """Return this rank's part of the batch, or one padding frame if it has no part."""
        batch, size = self._get_global_batch(step), self._micro_batch_size
        local_batch = batch[self._rank :: self._world_size] or batch[:1]
        return [local_batch[start : start + size] for start in range(0, len(local_batch), size)]

    def is_padding(self, step: int) -> bool:
        """Return whether the batch of `step` is too small to give this rank a frame."""
        return self._rank >= len(self._get_global_batch(step))

    def _get_global_batch(self, step: int) -> list[SampleKey]:
        epoch, batch_index = divmod(step, math.ceil(self._dataset_size / self._batch_size))
        permutation = _get_permutation(self._seed, epoch, self._dataset_size)
        start = batch_index * self._batch_size
        indices = permutation[start : start + self._batch_size].tolist()
        return [SampleKey(epoch, index) for index in indices]


@lru_cache(maxsize=2)  # prefetching runs into the next epoch
def _get_permutation(seed: int, epoch: int, size: int) -> Ints:
    return make_rng(RandomStream.ORDER, seed, epoch).permutation(size)


def build_dataloader(
    dataset: Dataset,
    recipe: Recipe,
    batch_sampler: Iterable[list[SampleKey]],
    worker_count: int = 0,
    pin_memory: bool = False,
) -> DataLoader[Batch | InputError]:
    """Return the training DataLoader. It yields each micro-batch, or the error from loading it."""
    return DataLoader(
        _FunctionDataset(partial(load_training_sample, dataset, recipe)),
        batch_sampler=batch_sampler,
        collate_fn=collate_fn,
        pin_memory=pin_memory,
        **_get_worker_options(worker_count, _DEFAULT_PREFETCH_FACTOR),
    )


def build_unbatched_dataloader[T](
    load_item: Callable[[int], T],
    indices: Iterable[int],
    worker_count: int,
    pin_memory: bool = False,
    prefetch_factor: int = _DEFAULT_PREFETCH_FACTOR,
) -> DataLoader[T | InputError]:
    """Return a DataLoader that yields `load_item` of each index, or its `InputError`."""
    return DataLoader(
        _FunctionDataset(load_item),
        batch_size=None,
        sampler=indices,
        collate_fn=lambda item: item,  # the default would convert arrays to tensors
        pin_memory=pin_memory,
        **_get_worker_options(worker_count, prefetch_factor),
    )


def load_training_sample(dataset: Dataset, recipe: Recipe, key: SampleKey) -> Batch:
    """Load and transform one sample, as a batch of size 1."""
    rng = make_rng(RandomStream.TRAINING_FRAME, recipe.seed, key.epoch, key.sample_index)
    return transform_sample(dataset.get_sample(key.sample_index, rng), recipe, rng)


def transform_sample(sample: Sample, recipe: Recipe, rng: np.random.Generator) -> Batch:
    """Augment and normalize the images, and build the targets, as a batch of size 1."""
    augmentation, preprocessor, crops = recipe.augmentation, sample.preprocessor, sample.crops
    if augmentation.drop_cameras and rng.random() < augmentation.drop_cameras:
        preprocessor, crops = drop_cameras(preprocessor, crops, rng)
    if augmentation.exposure:
        crops = vary_exposure(crops, rng)
    if augmentation.photometric:
        crops = [distort_colors(crop.astype(np.float32, copy=False), rng) for crop in crops]
    inputs = preprocessor.build_input(crops, sample.world_from_ego)
    if augmentation.grid_mask:
        inputs = inputs._replace(images=apply_grid_mask(inputs.images, rng))
    labels = sample.labels.mirror() if preprocessor.mirrored else sample.labels
    targets = build_targets(labels, recipe.model.bev, preprocessor.rig.ground_z)
    return Batch([sample.name], inputs, targets)


def collate_fn(samples: Sequence[Batch | InputError]) -> Batch | InputError:
    """Pad and concatenate batches of size 1, or return the first error among them."""
    batches = []
    for sample in samples:
        if isinstance(sample, InputError):
            return sample
        batches.append(sample)
    names, inputs, targets = zip(*batches, strict=True)
    return Batch([*chain(*names)], collate_inputs(inputs), Targets.concatenate(targets))


class _FunctionDataset[T](torch.utils.data.Dataset[T | InputError]):
    """Adapts a function to torch's dataset interface.

    An `InputError` is returned as a value, because DataLoader would add the worker's traceback to
    the message of a raised one.
    """

    def __init__(self, load_item: Callable[[Any], T]) -> None:
        self._load_item = load_item

    def __getitem__(self, key: Any) -> T | InputError:
        try:
            return self._load_item(key)
        except InputError as error:
            return error


def _get_worker_options(worker_count: int, prefetch_factor: int) -> dict[str, Any]:
    if not worker_count:
        return {}
    return {
        "num_workers": worker_count,
        "prefetch_factor": prefetch_factor,
        "multiprocessing_context": "fork",  # workers inherit the cached images and maps
        "worker_init_fn": lambda _: cv2.setNumThreads(0),  # one thread per worker
    }
