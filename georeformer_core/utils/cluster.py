"""Detects torchrun and SLURM. Unlike `distributed.py`, this module does not import Lightning."""

import os
from typing import Literal, NamedTuple

from georeformer_core.utils.errors import InputError


class LaunchInfo(NamedTuple):
    launcher: Literal["torchrun", "srun"]
    node_count: int
    local_world_size: int  # the number of processes on each node


def detect_launcher() -> LaunchInfo | None:
    """Return the job's layout from the environment, or None if no launcher started this process.

    Raises:
        InputError: If the nodes have different numbers of processes.
    """
    launcher: Literal["torchrun", "srun"]
    if "TORCHELASTIC_RUN_ID" in os.environ:
        launcher, node_count = "torchrun", int(os.environ["GROUP_WORLD_SIZE"])
        world_size = int(os.environ["WORLD_SIZE"])
    # Only srun sets the step variables. An sbatch script without srun is a single process.
    elif (world_size := int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
        launcher, node_count = "srun", int(os.environ["SLURM_STEP_NUM_NODES"])
    else:
        return None
    if world_size % node_count:
        raise InputError(
            f"{launcher} started {world_size} processes on {node_count} nodes. "
            "Start the same number of processes on each node."
        )
    return LaunchInfo(launcher, node_count, world_size // node_count)
