"""The latency of `Trainer.train_step` on a batch of one frame."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from georeformer_core.benchmark.latency import Latency, measure_latency
from georeformer_core.inference.model_file import Model
from georeformer_core.inference.preprocessing import get_preprocessor
from georeformer_core.model.deformable import grid_sample_kernel, set_sampling_kernel
from georeformer_core.simulation.benchmark_frames import BenchmarkFrame
from georeformer_core.training.dataloader import Batch
from georeformer_core.training.recipe import Recipe, ScheduleConfig
from georeformer_core.training.targets import build_targets
from georeformer_core.training.trainer import Trainer
from georeformer_core.utils.distributed import DistributedContext
from georeformer_core.utils.hardware import get_precision_name

# The learning rate is low enough that the timed steps do not change the workload.
_SCHEDULE = ScheduleConfig(epochs=1, batch_size=1, learning_rate=1e-5, warmup_steps=0)


@dataclass(frozen=True)
class TrainingReport:
    """The field names are JSON keys."""

    model: str
    precision: str
    default: Latency
    plain: Latency
    speed_up: float


def benchmark_training(
    create_model: Callable[[], Model],
    frame: BenchmarkFrame,
    run_count: int,
    device: str,
    precision: str,
) -> TrainingReport:
    """Time a step with the paper's losses, on the default path and on the plain baseline.

    The plain baseline uses float32, the `grid_sample` kernel and the contiguous memory format.
    """

    def measure_step(context: DistributedContext, is_plain: bool) -> tuple[str, Latency]:
        model = create_model()
        config = model.network.config
        recipe = Recipe(name=model.card.name, model=config, schedule=_SCHEDULE)
        trainer = Trainer(recipe, model, frames_per_epoch=run_count + 1, context=context)
        if is_plain:
            set_sampling_kernel(model.network, grid_sample_kernel)
            trainer.module.to(memory_format=torch.contiguous_format)
        inputs = get_preprocessor(config, frame.rig)(frame.images)
        targets = build_targets(frame.labels, config.bev, frame.rig.ground_z)
        batch = Batch(["the benchmark frame"], inputs, targets).to(context.device)
        return model.card.name, measure_latency(
            lambda lap: trainer.train_step([batch], lap=lap),
            run_count,
            context.device,
            "plain" if is_plain else "default",
        )

    context = DistributedContext(device, precision, process_count=1)
    model_name, default = measure_step(context, is_plain=False)
    _, plain = measure_step(DistributedContext(device, "float32", process_count=1), is_plain=True)
    speed_up = plain.p50_ms / default.p50_ms
    return TrainingReport(model_name, get_precision_name(context.dtype), default, plain, speed_up)
