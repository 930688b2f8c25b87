"""The training loop and the training step."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, NoReturn

import torch
from torch import Tensor

from georeformer_core.inference.model_file import Model
from georeformer_core.model.deformable import find_triton_kernel, set_sampling_kernel
from georeformer_core.training.checkpoint import CheckpointManager
from georeformer_core.training.criterion import LossNormalizers, SetCriterion
from georeformer_core.training.dataloader import Batch, DistributedBatchSampler, build_dataloader
from georeformer_core.training.dataset import Dataset
from georeformer_core.training.logger import TrainingLogger
from georeformer_core.training.optimizer import LearningRateSchedule, build_optimizer
from georeformer_core.training.recipe import Recipe
from georeformer_core.training.replay import ReplayBuffer
from georeformer_core.training.simulated_dataset import SimulatedDataset
from georeformer_core.training.training_model import TrainingModel
from georeformer_core.training.validation import ValidationResult, run_validation
from georeformer_core.utils.distributed import DistributedContext
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.random_streams import RandomStream, make_rng
from georeformer_core.utils.resources import retain_freed_memory
from georeformer_core.utils.timing import LapCallback, ignore_lap

_MAX_DEFAULT_WORKER_COUNT = 8
# With an image backbone. The paper trains with two frames on each 24 GB GPU.
_DEFAULT_MICRO_BATCH_SIZES = {"cuda": 2, "cpu": 1}


@dataclass(frozen=True)
class TrainerOptions:
    """Machine-dependent settings. Unlike the recipe, they may change when a run is resumed."""

    worker_count: int | None = None  # DataLoader workers per device; None selects by core count
    micro_batch_size: int | None = None  # frames per forward pass; None selects by encoder
    checkpoint_interval_s: float = 600


class Trainer:
    """Trains a model with gradient accumulation and data parallelism.

    The frames, the random seeds and the learning rate of a step are functions of the step index,
    so a resumed run continues exactly.

    Args:
        recipe: The configuration of the run.
        model: The network, which is trained in place, and the card that is saved with it.
        frames_per_epoch: The length of the training dataset.
        context: The processes that share each batch.
        provenance: The description of the initial weights, which checkpoints store.
    """

    def __init__(
        self,
        recipe: Recipe,
        model: Model,
        frames_per_epoch: int,
        context: DistributedContext,
        provenance: str = "",
    ) -> None:
        self.recipe, self.model, self.context = recipe, model, context
        self._provenance = provenance
        self.global_step = 0  # the number of completed optimizer steps
        self.steps_per_epoch = math.ceil(frames_per_epoch / recipe.schedule.batch_size)
        self.total_steps = recipe.schedule.epochs * self.steps_per_epoch

        set_sampling_kernel(model.network, find_triton_kernel(context.device))
        self.module = TrainingModel(model.network, recipe.loss)
        self.module.to(context.device).to(memory_format=torch.channels_last)
        self.criterion = SetCriterion(recipe.loss, recipe.model.decoder.queries)
        self.optimizer = build_optimizer(self.module, recipe.schedule, context.dtype)
        self.lr_schedule = LearningRateSchedule(recipe.schedule, self.steps_per_epoch)
        # Fabric's wrappers add autocast, loss scaling and DistributedDataParallel.
        self._fabric_module, self._fabric_optimizer = context.fabric.setup(
            self.module, self.optimizer
        )

    def fit(
        self,
        train_dataset: Dataset,
        validation_dataset: Dataset | None,
        checkpoints: CheckpointManager,
        options: TrainerOptions,
    ) -> ValidationResult | None:
        """Train from `global_step` to `total_steps`.

        Returns:
            The result of the final validation, or None without a `validation_dataset`.

        Raises:
            InputError: If a frame cannot be loaded, or if the loss is not finite.
        """
        context = self.context
        worker_count = self._choose_worker_count(options)
        sampler = DistributedBatchSampler(
            len(train_dataset),
            self.recipe.schedule.batch_size,
            range(self.global_step, self.total_steps),
            self.recipe.seed,
            self._choose_micro_batch_size(options),
            context.rank,
            context.world_size,
        )
        validation_interval = self.steps_per_epoch * self.recipe.schedule.validate_every
        context.print_on_main_process(
            f"Training for {self.total_steps} steps on {context.world_size} x "
            f"{context.device.type}, with {worker_count} DataLoader workers per device. "
            "Repeat the command to resume an interrupted run."
        )

        with ExitStack() as stack:
            stack.enter_context(self._configure_cpu(train_dataset, worker_count))
            loader = self._start_loader(train_dataset, sampler, worker_count)
            logger = TrainingLogger(
                checkpoints.log_directory, sampler.steps, enabled=context.is_main_process
            )
            stack.callback(logger.close)
            last_save_s = time.monotonic()

            for step in sampler.steps:
                start_s = time.monotonic()
                micro_batches = list(islice(loader, len(sampler.get_micro_batches(step))))
                loaded_s = time.monotonic()
                metrics = self.train_step(micro_batches, is_padding=sampler.is_padding(step))
                end_s = time.monotonic()
                metrics["step/data_wait_s"] = loaded_s - start_s
                metrics["step/compute_s"] = end_s - loaded_s
                logger.log_step(self.global_step, metrics)

                is_last_step = self.global_step == self.total_steps
                is_validation_due = self.global_step % validation_interval == 0
                is_save_due = end_s - last_save_s >= options.checkpoint_interval_s
                if context.is_main_process and (is_last_step or is_validation_due or is_save_due):
                    checkpoints.save_checkpoint(self.state_dict(), self.model)
                    last_save_s = time.monotonic()
                if is_validation_due and not is_last_step:
                    self._validate(validation_dataset, worker_count, logger)

            # Outside the loop, because a run that resumes after its last step is validated too.
            return self._validate(validation_dataset, worker_count, logger)

    def train_step(
        self,
        micro_batches: Sequence[Batch | InputError],
        is_padding: bool = False,
        lap: LapCallback = ignore_lap,
    ) -> dict[str, float]:
        """Run one training step: forward, loss, backward and optimizer update.

        Every rank must call this.

        Args:
            micro_batches: This rank's part of the batch, or the errors from loading it.
            is_padding: Whether `micro_batches` only keeps this rank in the collective operations.
                Its losses then have weight 0.
            lap: Called with the name of each stage as it ends.

        Returns:
            The losses of the whole batch, the gradient norm and the learning rate, by log tag.

        Raises:
            InputError: On every rank, if any rank failed to load a frame or if the loss or the
                gradient is not finite. The optimizer step is not taken.
        """
        context, fabric = self.context, self.context.fabric
        normalizers = self._gather_normalizers(micro_batches, is_padding)
        batches = [batch for batch in micro_batches if isinstance(batch, Batch)]
        self._seed_step()
        if not self.model.network.training:
            self.module.train()
        self.optimizer.zero_grad()

        local_losses = []
        for index, batch in enumerate(batches):
            with fabric.no_backward_sync(self._fabric_module, enabled=index < len(batches) - 1):
                _, inputs, targets = batch.to(context.device)
                outputs = self._fabric_module(inputs, targets)
                lap("forward")
                loss_dict = self.criterion(outputs, targets, normalizers)
                losses = torch.stack(list(loss_dict.values())) * (0 if is_padding else 1)
                lap("matching and losses")
                fabric.backward(losses.sum() * context.world_size)  # DDP averages over the ranks
                lap("backward")
            local_losses.append(losses.detach())
        losses = torch.stack(context.all_gather(torch.stack(local_losses).sum(0).cpu())).sum(0)

        gradient_norm = self._clip_gradients()
        # In float16, the loss scaler handles an overflowing gradient by skipping the update.
        is_gradient_valid = context.dtype == torch.float16 or math.isfinite(gradient_norm)
        if not (losses.isfinite().all() and is_gradient_valid):
            self._raise_non_finite_error([] if is_padding else batches, normalizers)
        learning_rate = self.lr_schedule.update_optimizer(self.optimizer, self.global_step)
        self._fabric_optimizer.step()
        self.global_step += 1
        lap("optimiser")  # a key of `bench --train --json`

        return {
            **{f"loss/{name}": loss for name, loss in zip(loss_dict, losses.tolist(), strict=True)},
            "loss/total": float(losses.sum()),
            "step/gradient_norm": gradient_norm,
            "step/learning_rate": learning_rate,
        }

    def state_dict(self) -> dict[str, Any]:
        """Return the state that a checkpoint stores."""
        return {
            "steps_done": self.global_step,
            "weights": self.module.state_dict(),
            "optimizer": self.optimizer.state_dict()["state"],
            "scaler": self.context.fabric.strategy.precision.state_dict(),
            "history": self._provenance,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of `state_dict`. Hyperparameters keep the recipe's values."""
        self.global_step = state["steps_done"]
        self.module.load_state_dict(state["weights"])
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["optimizer"]})
        if state["scaler"]:
            self.context.fabric.strategy.precision.load_state_dict(state["scaler"])

    def _gather_normalizers(
        self, micro_batches: Sequence[Batch | InputError], is_padding: bool
    ) -> LossNormalizers:
        """Sum the loss normalizers over all ranks, or raise any rank's loading error on all."""
        error = next((item for item in micro_batches if isinstance(item, InputError)), None)
        targets = [item.targets for item in micro_batches if isinstance(item, Batch)]
        local = error or self.criterion.compute_normalizers([] if is_padding else targets)
        return LossNormalizers(*map(sum, zip(*self.context.all_gather(local), strict=True)))

    def _seed_step(self) -> None:
        """Seed dropout and the denoising noise from the step index and the rank."""
        rng = make_rng(RandomStream.DROPOUT, self.recipe.seed, self.global_step, self.context.rank)
        seed = int(rng.integers(2**63))
        torch.default_generator.manual_seed(seed)
        if self.context.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _clip_gradients(self) -> float:
        """Clip the gradients, and return their global norm before clipping."""
        norm = self.context.fabric.clip_gradients(
            self._fabric_module,
            self._fabric_optimizer,
            max_norm=self.recipe.schedule.max_gradient_norm,
            error_if_nonfinite=False,
        )
        assert norm is not None
        return float(norm)

    @torch.no_grad()
    def _raise_non_finite_error(
        self, batches: Sequence[Batch], normalizers: LossNormalizers
    ) -> NoReturn:
        """Name the frames whose own loss is not finite, or all frames if there are none."""
        is_finite = {}
        for batch in batches:
            for (name,), inputs, targets in batch.to(self.context.device).split_frames():
                losses: dict[str, Tensor] = self.criterion(
                    self.module(inputs, targets), targets, normalizers
                )
                is_finite[name] = all(loss.isfinite() for loss in losses.values())
        frames = [item for local in self.context.all_gather(is_finite) for item in local.items()]
        names = [name for name, finite in frames if not finite] or [name for name, _ in frames]
        raise InputError(
            f"the loss or its gradient is not finite at step {self.global_step + 1}, on "
            f"{'; '.join(names)}. The step was not saved. To resume from the last checkpoint, "
            "repeat the command with --precision float32, or with --allow-changes and either a "
            "lower schedule.learning_rate or a --frames list without these frames."
        )

    def _validate(
        self, dataset: Dataset | None, worker_count: int, logger: TrainingLogger
    ) -> ValidationResult | None:
        if dataset is None:
            return None
        result = run_validation(
            self.model.network, dataset, self.context, worker_count, self.recipe.min_confidence
        )
        epoch = self.global_step // self.steps_per_epoch
        logger.log_validation(self.global_step, epoch, result.scores, result.images)
        return result

    def _start_loader(
        self, dataset: Dataset, sampler: DistributedBatchSampler, worker_count: int
    ) -> Iterator[Batch | InputError]:
        """Start the worker processes, and return an iterator over the sampler's micro-batches."""
        device = self.context.device
        if isinstance(dataset, SimulatedDataset) and dataset.replay:
            buffer = ReplayBuffer(dataset, self.recipe, sampler, worker_count, device)
            return iter(buffer)
        pin_memory = device.type == "cuda"
        return iter(build_dataloader(dataset, self.recipe, sampler, worker_count, pin_memory))

    def _choose_worker_count(self, options: TrainerOptions) -> int:
        if options.worker_count is not None:
            return options.worker_count
        if self.context.device.type == "cuda":
            return min(_MAX_DEFAULT_WORKER_COUNT, max(1, self.context.core_count - 1))
        # On a CPU, the network needs the other half of the cores.
        return min(_MAX_DEFAULT_WORKER_COUNT, self.context.core_count // 2)

    def _choose_micro_batch_size(self, options: TrainerOptions) -> int:
        if options.micro_batch_size is not None:
            return options.micro_batch_size
        if self.recipe.model.encoder.has_trainable_backbone:
            return _DEFAULT_MICRO_BATCH_SIZES[self.context.device.type]
        # Memory is no constraint, and BatchNorm statistics are best from the whole batch.
        return self.recipe.schedule.batch_size

    @contextmanager
    def _configure_cpu(self, dataset: Dataset, worker_count: int) -> Iterator[None]:
        """Tune the allocator and the thread count for a small network on a CPU."""
        thread_count = torch.get_num_threads()
        is_small_on_cpu = (
            self.context.device.type != "cuda"
            and not self.recipe.model.encoder.has_trainable_backbone
        )
        if is_small_on_cpu:
            retain_freed_memory()
        if not (is_small_on_cpu and isinstance(dataset, SimulatedDataset)):
            yield
            return
        torch.set_num_threads(max(1, thread_count - worker_count))  # rendering saturates a core
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)
