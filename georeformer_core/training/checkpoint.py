"""Checkpoints and the other files in the output directory of a training run."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from georeformer_core.evaluation.scores import Scores
from georeformer_core.inference.checkpoint_loading import load_checkpoint_safely
from georeformer_core.inference.model_file import Model, save_model
from georeformer_core.training.recipe import Recipe
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.files import STAGING_PREFIX, atomic_file, read_text, write_text
from georeformer_core.utils.schema import Settings, translate_validation_errors

FORMAT_VERSION = 1
MODEL_FILE_NAME = "model.safetensors"

_OUTPUT_HINT = "Choose another directory with --out."
_MODEL_CARD_KEYS = {"license", "min_confidence"}  # recipe keys that do not affect the weights


class RunIdentity(Settings):
    """The inputs that determine a run's results. Checkpoints and `scores.json` store it."""

    recipe: Recipe
    training_frames: str  # SHA-256 of the split's info files; empty for simulated data
    validation_frames: str

    def list_changes(self, previous: "RunIdentity") -> list[str]:
        """Describe each difference from `previous` that affects the weights."""
        changes = _list_differences(
            previous.recipe.model_dump(exclude=_MODEL_CARD_KEYS),
            self.recipe.model_dump(exclude=_MODEL_CARD_KEYS),
        )
        if previous.training_frames != self.training_frames:
            changes.append("the training frames or their labels changed")
        return changes


class _ScoresFile(Settings):
    scores: Scores
    run: RunIdentity


class CheckpointManager:
    """Reads and writes the output directory of one run. Every write is atomic."""

    def __init__(self, directory: Path, identity: RunIdentity) -> None:
        self.directory, self._identity = directory, identity
        self.log_directory = directory / "curves"
        self._checkpoint_path = directory / "last.ckpt"
        self._latest_model_path = directory / "last.safetensors"  # exists until the run ends
        self._model_path = directory / MODEL_FILE_NAME
        self._scores_path = directory / "scores.json"

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        """Create and lock the directory, and remove the temporary files of interrupted saves.

        Raises:
            InputError: If another run holds the lock.
        """
        self.directory.mkdir(parents=True, exist_ok=True)
        # A soft lock would outlive a killed run and block its resumption.
        lock = FileLock(self.directory / ".lock", blocking=False, fallback_to_soft=False)
        try:
            lock.acquire()
        except Timeout as error:
            raise InputError(
                f"{self.directory}: another run is training here. {_OUTPUT_HINT}"
            ) from error
        except OSError:
            pass  # some cluster file systems do not support locks
        try:
            for staging_directory in self.directory.glob(f"{STAGING_PREFIX}*"):
                shutil.rmtree(staging_directory)
            yield
        finally:
            lock.release()

    def save_checkpoint(self, state: dict[str, Any], model: Model) -> None:
        """Write the trainer's `state` to `last.ckpt`, and `model` to `last.safetensors`."""
        checkpoint = {
            "format_version": FORMAT_VERSION,
            "run": self._identity.model_dump_json(),
            "state": state,
        }
        with atomic_file(self._checkpoint_path) as staged, staged.open("wb") as file:
            torch.save(checkpoint, file)
            file.flush()
            os.fsync(file.fileno())  # the data must reach the disk before the rename does
        save_model(model, self._latest_model_path)

    def load_checkpoint(self, allow_changes: bool = False) -> dict[str, Any] | None:
        """Return the saved trainer state, or None if the directory has no checkpoint.

        Args:
            allow_changes: Whether to accept a checkpoint whose recipe or training frames differ,
                provided that it has the same tensors.

        Raises:
            InputError: If the checkpoint is unreadable or belongs to another run, or if a new run
                would overwrite a model.
        """
        path = self._checkpoint_path
        if not path.exists():
            if self.directory.is_file():
                raise InputError(f"{self.directory}: is a file, not a directory. {_OUTPUT_HINT}")
            if self._model_path.exists():
                raise InputError(
                    f"{self.directory}: already holds a model, and no {path.name} to resume from. "
                    f"{_OUTPUT_HINT}"
                )
            return None

        checkpoint = load_checkpoint_safely(path)
        if (version := checkpoint.get("format_version")) != FORMAT_VERSION:
            raise InputError(
                f"{path}: has format_version {version!r}, expected {FORMAT_VERSION}. It was "
                f"written by another program or by a later release. {_OUTPUT_HINT}"
            )
        with translate_validation_errors(path, _OUTPUT_HINT):
            previous = RunIdentity.model_validate_json(checkpoint["run"])
        is_compatible = _has_same_tensors(previous.recipe, self._identity.recipe)
        changes = self._identity.list_changes(previous)
        if changes and not (allow_changes and is_compatible):
            alternative = (
                "pass --allow-changes to `train`"
                if is_compatible
                else "start a new run from its model with --init"
            )
            raise InputError(
                f"{path}: belongs to another run ({', '.join(changes)}). Repeat that run's "
                f"command to resume it, {alternative}, or choose another --out."
            )
        return checkpoint["state"]

    def save_results(self, model: Model, scores: Scores | None) -> None:
        """Write the final `model.safetensors` and, if there are `scores`, `scores.json`."""
        save_model(model, self._model_path)
        self._latest_model_path.unlink(missing_ok=True)
        if scores is None:
            self._scores_path.unlink(missing_ok=True)
        else:
            fields = {"scores": asdict(scores), "run": self._identity.model_dump(mode="json")}
            write_text(self._scores_path, json.dumps(fields, indent=1) + "\n")

    def load_scores(self) -> Scores | None:
        """Return the final scores if a run with the same identity has finished here."""
        if not self._scores_path.exists():
            return None
        hint = "Remove the file to validate the run again."
        with translate_validation_errors(self._scores_path, hint):
            stored = _ScoresFile.model_validate_json(read_text(self._scores_path))
        return stored.scores if stored.run == self._identity else None


def _has_same_tensors(first: Recipe, second: Recipe) -> bool:
    """Return whether both recipes have the same network, auxiliary modules and optimizer state."""
    return (
        first.model == second.model
        and bool(first.loss.bev) == bool(second.loss.bev)
        and bool(first.loss.denoising_m) == bool(second.loss.denoising_m)
        and bool(first.schedule.muon_rate_factor) == bool(second.schedule.muon_rate_factor)
    )


def _list_differences(previous: Any, current: Any, key: tuple[str, ...] = ()) -> list[str]:
    """Return `dotted.key was VALUE` for each leaf that differs between two nested mappings."""
    if not (isinstance(previous, dict) and isinstance(current, dict)):
        return [] if previous == current else [f"{'.'.join(key)} was {previous}"]
    return [
        difference
        for name in previous | current
        for difference in _list_differences(previous.get(name), current.get(name), (*key, name))
    ]
