"""The paper's experiments, and the expansion of recipe names into experiments and runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from georeformer_core.training.recipe import Recipe, load_recipe
from georeformer_core.utils.errors import InputError

_SUITE_NAMES = "small", "full"  # the subdirectories of training/


class ExperimentInfo(NamedTuple):
    title: str
    published_scores: dict[str, float]  # on OpenLane-V2, by metric name
    published_epochs: int = 24
    small_seed_count: int = 1  # the default number of runs in the `small` suite


def _name_scores(*values: float) -> dict[str, float]:
    return dict(zip(("mAP", "AP_ls", "AP_ped", "TOP_lsls"), values, strict=True))


def _describe_ablation(title: str, *scores: float) -> ExperimentInfo:
    """Return a row of the paper's Table II."""
    return ExperimentInfo(title, _name_scores(*scores), published_epochs=12, small_seed_count=3)


# By recipe name within each suite.
PAPER_EXPERIMENTS = {
    "lanesegnet": _describe_ablation("LaneSegNet", 24.0, 24.5, 23.6, 19.9),
    "priors": _describe_ablation("Priors alone", 22.5, 23.1, 21.9, 18.8),
    "bounded": _describe_ablation("Bounded refinement alone", 9.7, 9.4, 9.9, 4.8),
    "priors-bounded": _describe_ablation("Priors and bounded refinement", 25.7, 24.7, 26.7, 19.8),
    "paper": ExperimentInfo(
        "The full model", _name_scores(34.5, 33.9, 35.0, 28.9), small_seed_count=3
    ),
    "global-gate": ExperimentInfo(
        "A global gate", {"AP_ped": 33.4, "TOP_lsls": 28.4}, small_seed_count=3
    ),
    "serial-gcn": ExperimentInfo("A serial graph convolution", {}),
    **{
        f"s-{step_scale}": ExperimentInfo(f"s = {step_scale}", {})
        for step_scale in ("0.05", "0.10", "0.50", "0.75", "1.00")
    },
}


class Run(NamedTuple):
    """One seed of an experiment."""

    recipe: Recipe
    output_directory: Path


@dataclass(frozen=True)
class Experiment:
    """A recipe that is trained with `seed_count` consecutive seeds."""

    info: ExperimentInfo
    recipe: Recipe
    output_directory: Path
    seed_count: int

    def list_runs(self) -> list[Run]:
        return [
            Run(
                self.recipe.model_copy(update={"seed": seed}),
                self.output_directory / f"seed-{seed}",
            )
            for seed in range(self.recipe.seed, self.recipe.seed + self.seed_count)
        ]


def load_experiments(
    names: Sequence[str],
    output_directory: Path,
    seed_count: int | None = None,
    overrides: Sequence[str] = (),
) -> list[Experiment]:
    """Load one experiment for each distinct recipe.

    Args:
        names: Recipe names or paths. `small` and `full` expand to all of `PAPER_EXPERIMENTS`.
        output_directory: The parent of the experiments' directories.
        seed_count: The number of runs of every experiment, or None for each one's default.
        overrides: `--set` arguments, which apply to every recipe.

    Raises:
        InputError: If a recipe is invalid, or if two recipes would share a directory.
    """
    recipe_names = []
    for name in names:
        is_suite = name in _SUITE_NAMES
        recipe_names += [f"{name}/{key}" for key in PAPER_EXPERIMENTS] if is_suite else [name]

    experiments: dict[Path, Experiment] = {}
    for name in dict.fromkeys(recipe_names):
        recipe = load_recipe(name, overrides)
        suite, _, key = name.partition("/")
        info = ExperimentInfo(recipe.name, {})
        if suite in _SUITE_NAMES:
            info = PAPER_EXPERIMENTS.get(key, info)
        directory = output_directory / _sanitize_name(recipe.name)
        if directory in experiments:
            raise InputError(
                f"{name}: another recipe has the name {recipe.name} too. Give each recipe a "
                "distinct `name`."
            )
        default_seed_count = info.small_seed_count if suite == "small" else 1
        experiments[directory] = Experiment(
            info, recipe, directory, seed_count or default_seed_count
        )
    return list(experiments.values())


def interleave_runs(experiments: Sequence[Experiment]) -> list[Run]:
    """Order the runs round-robin, so that partial results already cover every experiment."""
    run_lists = [experiment.list_runs() for experiment in experiments]
    round_count = max(map(len, run_lists))
    return [runs[index] for index in range(round_count) for runs in run_lists if index < len(runs)]


def _sanitize_name(name: str) -> str:
    return "".join(char if char.isalnum() or char in "._" else "-" for char in name).strip(".")
