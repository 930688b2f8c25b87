"""Data-parallel execution on Lightning Fabric."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, cast

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins import MixedPrecision, Precision
from lightning.fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from torch import distributed

from georeformer_core.utils.cluster import LaunchInfo, detect_launcher
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.hardware import choose_device, choose_precision
from georeformer_core.utils.parallel import terminate_with_parent
from georeformer_core.utils.resources import count_cores


class DistributedContext:
    """This process's rank, device and precision, and collective operations on Python objects.

    Under torchrun or srun, the constructor joins the launcher's process group. Otherwise it starts
    the other processes itself, by running the same command line again.

    Args:
        device: auto, cpu, cuda or cuda:N.
        precision: auto, float32, bfloat16 or float16.
        process_count: The number of processes without a launcher. Defaults to one per GPU.

    Attributes:
        core_count: The number of CPU cores available to this process.

    Raises:
        InputError: If the device or the precision is unavailable, or if there are fewer GPUs
            than processes.
    """

    def __init__(
        self, device: str = "auto", precision: str = "auto", process_count: int | None = None
    ) -> None:
        requested_device, launch = choose_device(device), detect_launcher()
        self.dtype = choose_precision(precision, requested_device)
        self.local_world_size = _choose_local_world_size(
            requested_device, launch.local_world_size if launch else process_count
        )
        self.fabric = _launch_fabric(requested_device, self.dtype, self.local_world_size, launch)
        self.device, self.rank = self.fabric.device, self.fabric.global_rank
        self.world_size, self.is_main_process = self.fabric.world_size, self.fabric.is_global_zero
        if launch is None and not self.is_main_process:
            terminate_with_parent()  # an orphan would hold its GPU until NCCL times out
        self.core_count = max(1, count_cores() // self.local_world_size)
        if launch and launch.launcher == "srun":  # srun binds each process to its own cores
            self.core_count = int(os.environ.get("SLURM_CPUS_PER_TASK", self.core_count))

    def all_gather[T](self, local_value: T | InputError) -> list[T]:
        """Return the value of every rank, in rank order.

        Raises:
            InputError: On every rank if any rank passes one, so that none blocks afterward.
        """
        values = [local_value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, local_value)
        for value in values:
            if isinstance(value, InputError):
                raise value
        return cast("list[T]", values)

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """Apply `function` to `items` round-robin, and yield all results in order on every rank."""
        for start in range(0, len(items), self.world_size):
            local_items = items[start + self.rank : start + self.rank + 1]
            local_results: list[R] | InputError
            try:
                local_results = [function(item) for item in local_items]
            except InputError as error:
                local_results = error
            yield from chain.from_iterable(self.all_gather(local_results))

    def run_on_main_process(self, function: Callable[[], object]) -> None:
        """Run `function` on rank 0. The other ranks block, and re-raise its `InputError`."""
        try:
            if self.is_main_process:
                function()
        except InputError as error:
            self.all_gather(error)
        self.all_gather(None)

    def print_on_main_process(self, text: str) -> None:
        if self.is_main_process:
            print(text, flush=True)

    def shutdown(self) -> None:
        """Wait for all ranks, and destroy the process group."""
        if self.world_size > 1:
            self.fabric.barrier()
            distributed.destroy_process_group()


class _AutocastPrecision(MixedPrecision):
    """Mixed precision without Fabric's input cast, which would round the camera projections."""

    def convert_input(self, data: Any) -> Any:
        return data


class _SrunEnvironment(SLURMEnvironment):
    """A SLURM environment that does not read SLURM_NTASKS_PER_NODE, which `srun -n` leaves unset.

    `detect_launcher` has already derived and checked the layout from the job step's variables.
    """

    @staticmethod
    def _validate_srun_variables() -> None:
        pass

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        pass


def _choose_local_world_size(device: torch.device, requested_count: int | None) -> int:
    if device.index is not None:
        if requested_count and requested_count > 1:
            raise InputError(
                f"{requested_count} processes cannot share {device}. Pass --device cuda to give "
                "each process its own GPU."
            )
        return 1
    if device.type != "cuda":
        return requested_count or 1
    gpu_count = torch.cuda.device_count()
    if requested_count and requested_count > gpu_count:
        raise InputError(
            f"this node runs {requested_count} processes, but they see only {gpu_count} GPUs. "
            "Start one process per GPU, and make all GPUs visible to each process (under SLURM, "
            "with --gpus-per-node)."
        )
    return requested_count or gpu_count


def _launch_fabric(
    device: torch.device, dtype: torch.dtype, local_world_size: int, launch: LaunchInfo | None
) -> Fabric:
    environment: ClusterEnvironment
    if launch is None:
        environment = LightningEnvironment()
    elif launch.launcher == "torchrun":
        environment = TorchElasticEnvironment()
    else:
        environment = _SrunEnvironment()
    precision = Precision()
    if dtype != torch.float32:
        is_float16 = dtype == torch.float16
        precision = _AutocastPrecision("16-mixed" if is_float16 else "bf16-mixed", device.type)
    node_count = launch.node_count if launch else 1

    # Lightning's messages advise on settings that users do not control here.
    for name in "lightning.fabric", "lightning.pytorch":
        logging.getLogger(name).setLevel(logging.WARNING)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        fabric = Fabric(
            accelerator=device.type,
            strategy="ddp" if node_count * local_world_size > 1 else "auto",
            devices=local_world_size if device.index is None else [device.index],
            num_nodes=node_count,
            plugins=[environment, precision],
        )
        fabric.launch()
    return fabric
