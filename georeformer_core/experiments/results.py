"""The results table and the results plot of several experiments."""

import re
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from georeformer_core.evaluation.scores import Scores
from georeformer_core.experiments.catalog import Experiment
from georeformer_core.utils.files import atomic_file

_METRIC_NAMES = [field.name for field in fields(Scores)]
_TABLE_CAPTION = (
    "Mean ± standard deviation over the seeds. The paper's results on OpenLane-V2 are in "
    "parentheses."
)
_PLOTTED_METRIC_COLORS = {"mAP": "tab:blue", "TOP_lsls": "tab:orange"}
_PUBLISHED_MARKERS = {12: "r|", 24: "rx"}  # by epoch count
_MIN_SWEEP_LENGTH = 3


class ExperimentResult(NamedTuple):
    experiment: Experiment
    scores: Sequence[Scores]  # of each finished run

    @property
    def step_scale(self) -> float:
        return self.experiment.recipe.model.decoder.step_scale

    def get_values(self, metric: str) -> list[float]:
        return [getattr(scores, metric) for scores in self.scores]


def format_table(results: Sequence[ExperimentResult]) -> str:
    """Return a Markdown table with one row per experiment."""
    header = ["Experiment", "Epochs", "Seeds", *_METRIC_NAMES]
    rows = [header, ["---"] * len(header), *map(_format_row, results)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in rows) + f"\n{_TABLE_CAPTION}\n"


def save_plot(results: Sequence[ExperimentResult], path: Path) -> None:
    """Write a PNG with a bar chart per metric, and a line chart of any `step_scale` sweep.

    At least one experiment must have a finished run.
    """
    results = [result for result in results if result.scores]
    sweep = max((_find_step_scale_sweep(result, results) for result in results), key=len)
    if len(sweep) < _MIN_SWEEP_LENGTH:
        sweep = []
    bars = [
        result
        for result in results
        if result not in sweep or result.experiment.info.published_scores
    ]

    figure = Figure((12, max(3.6, 1 + 0.42 * len(bars))), layout="constrained")
    bar_metrics = list(_PLOTTED_METRIC_COLORS) if bars else []
    panels = figure.subplots(1, len(bar_metrics) + bool(sweep), squeeze=False)[0]
    for index, metric in enumerate(bar_metrics):
        _draw_bars(panels[index], bars, metric, show_titles=index == 0)
    if sweep:
        _draw_sweep(panels[-1], sweep)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower left", ncols=3)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    with atomic_file(path) as staged:
        figure.savefig(staged, format="png", dpi=110)


def _format_row(result: ExperimentResult) -> list[str]:
    info = result.experiment.info
    title = re.sub(r"[\\|<>*_`\[\]&]", r"\\\g<0>", " ".join(info.title.split()))
    epochs = str(result.experiment.recipe.schedule.epochs)
    if info.published_scores:
        epochs += f" ({info.published_epochs})"
    cells = [title, epochs, str(len(result.scores))]
    for metric in _METRIC_NAMES:
        values = result.get_values(metric)
        cell = f"{fmean(values):.1f}" if values else "-"
        if len(values) > 1:
            cell += f" ± {stdev(values):.1f}"
        if metric in info.published_scores:
            cell += f" ({info.published_scores[metric]:.1f})"
        cells.append(cell)
    return cells


def _find_step_scale_sweep(
    reference: ExperimentResult, results: Sequence[ExperimentResult]
) -> list[ExperimentResult]:
    """Return the results whose recipe differs from the reference's only in `step_scale`."""

    def dump_other_settings(result: ExperimentResult) -> object:
        recipe = result.experiment.recipe
        return recipe.model_dump(exclude={"name": True, "model": {"decoder": {"step_scale"}}})

    settings = dump_other_settings(reference)
    sweep = [result for result in results if dump_other_settings(result) == settings]
    return sorted(sweep, key=lambda result: result.step_scale)


def _draw_bars(
    axes: Axes, results: Sequence[ExperimentResult], metric: str, show_titles: bool
) -> None:
    infos = [result.experiment.info for result in results]
    values = [result.get_values(metric) for result in results]
    color = _PLOTTED_METRIC_COLORS[metric]
    axes.barh(range(len(results)), [*map(fmean, values)], color=color, alpha=0.6)
    run_points = [(value, row) for row, row_values in enumerate(values) for value in row_values]
    axes.plot(*zip(*run_points, strict=True), "k.", label="one seed")
    for epochs, marker in _PUBLISHED_MARKERS.items():
        published_points = [
            (info.published_scores[metric], row)
            for row, info in enumerate(infos)
            if metric in info.published_scores and info.published_epochs == epochs
        ]
        if published_points:
            label = f"the paper, after {epochs} epochs of OpenLane-V2"
            axes.plot(*zip(*published_points, strict=True), marker, markersize=10, label=label)
    titles = [info.title if show_titles else "" for info in infos]
    axes.set_yticks(range(len(results)), titles, parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel(metric)


def _draw_sweep(axes: Axes, sweep: Sequence[ExperimentResult]) -> None:
    step_scales = [result.step_scale for result in sweep]
    for metric, color in _PLOTTED_METRIC_COLORS.items():
        values = [result.get_values(metric) for result in sweep]
        axes.plot(step_scales, [*map(fmean, values)], color=color, label=metric)
        for step_scale, run_values in zip(step_scales, values, strict=True):
            axes.plot([step_scale] * len(run_values), run_values, "k.")
    axes.set(xlabel="s, the bound on each step", ylim=0)
    axes.legend(frameon=False)
