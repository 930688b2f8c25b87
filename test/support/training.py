"""Recipes for tiny training runs, and readers for their outputs."""

import json
import os
import socket
import subprocess
import sys

import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from georeformer_core.inference.model_file import load_model
from georeformer_core.training.data_module import DataFiles, DataModule
from georeformer_core.training.dataloader import SampleKey, build_dataloader
from georeformer_core.training.recipe import load_recipe
from georeformer_core.training.targets import Targets
from support.reference import load_reference_tensors

LOOPBACK_ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def write_recipe(directory, model_config, name="tiny", **sections):
    """Write a recipe that trains on the split `val`, and return its path."""
    defaults = {
        "model": model_config.model_dump(mode="json"),
        "priors": {"grid": [2, 3]},
        "data": {"split": "val"},
    }
    path = directory / f"{name}.yaml"
    path.write_text(yaml.safe_dump(defaults | sections))
    return path


def make_data_module(root, *overrides, recipe_name="finetune"):
    return DataModule(load_recipe(recipe_name, overrides), DataFiles(root))


def load_batch(dataset, recipe, keys):
    """Load the samples with these (epoch, index) keys as one batch."""
    (batch,) = build_dataloader(dataset, recipe, [[SampleKey(*key) for key in keys]])
    return batch


def load_reference_targets():
    """Return the targets that LaneSegNet's code built for its fixture, as a batch of size 1."""
    tensors = load_reference_tensors("training")
    crossing_count = len(tensors["gt_labels"]) - len(tensors["gt_adjacency"])
    targets = Targets(
        classes=tensors["gt_labels"].long(),
        lines_m=tensors["gt_points"],
        boundary_types=torch.stack([tensors["gt_left_type"], tensors["gt_right_type"]], 1).long(),
        masks=tensors["gt_masks"].bool(),
        adjacency=torch.nn.functional.pad(tensors["gt_adjacency"].bool(), (0, crossing_count) * 2),
        segmentation=torch.empty(0),
    )
    return targets.map(lambda tensor: tensor[None])


def load_weights(output_directory):
    return load_model(output_directory / "model.safetensors").network.state_dict()


def flatten_weights(state_dict):
    return torch.cat([tensor.flatten().float() for tensor in state_dict.values()])


def read_events(output_directory):
    return EventAccumulator(str(output_directory / "curves")).Reload()


def read_last_scalar(output_directory, tag):
    return read_events(output_directory).Scalars(tag)[-1].value


def read_scores(output_directory):
    return json.loads((output_directory / "scores.json").read_text())["scores"]


def run_on_two_nodes(launcher, *arguments):
    """Run a command as two loopback nodes. Return their exit codes and their outputs."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    processes = []
    for node in "01":
        command, environment = [sys.executable], os.environ | LOOPBACK_ENVIRONMENT
        if launcher == "torchrun":
            command += ["-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}"]
            command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
        else:  # the variables of `srun -N 2 -n 2`
            environment |= {"SLURM_NODELIST": "127.0.0.1", "MASTER_PORT": port}
            environment |= {"SLURM_LOCALID": "0", "SLURM_PROCID": node, "SLURM_NODEID": node}
            counts = "NTASKS", "NNODES", "STEP_NUM_TASKS", "STEP_NUM_NODES"
            environment |= {f"SLURM_{name}": "2" for name in counts}
        processes.append(
            subprocess.Popen(
                [*command, "-m", "georeformer_core", *map(str, arguments)],
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        )
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.terminate()
    return [process.returncode for process in processes], outputs
