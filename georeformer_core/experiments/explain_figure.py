"""The paper's interpretability figure for one query, as `georeformer explain` writes it."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from georeformer_core.data.openlane import DataSet
from georeformer_core.experiments.explain import QueryTraces, trace_queries
from georeformer_core.inference.hub import find_model
from georeformer_core.inference.model_file import load_model
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.model.layers import CROSSING, LANE
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.files import atomic_file
from georeformer_core.utils.hardware import choose_device
from georeformer_core.utils.parallel import show_progress
from georeformer_core.utils.types import Floats

_FIGURE_SUFFIXES = ".png", ".pdf", ".svg"
_EXAMPLE_COUNT = 6
_PRIOR_COLOR = "tab:blue"
_GROUND_TRUTH_COLOR = "0.82"
_CLASS_NAMES = {LANE: "lane", CROSSING: "crossing"}
_CLASS_COLORS = {LANE: "tab:orange", CROSSING: "goldenrod"}


def write_explanation(
    model_name: str,
    data: DataSet,
    path: Path,
    query_index: int | None,
    frame_count: int,
    min_confidence: float | None,
    device: str,
) -> int:
    """Trace a model on `data`, and write the figure for one query.

    Args:
        model_name: A model file or name.
        data: The frames to sample from.
        path: The output file, whose suffix selects the format.
        query_index: The query to plot, or None for the one with the most detections.
        frame_count: The maximum number of evenly spaced frames to trace.
        min_confidence: The threshold for a detection, or None for the model's.
        device: auto, cpu, cuda or cuda:N.

    Returns:
        The index of the plotted query.

    Raises:
        InputError: If the suffix is unsupported, or if `query_index` is out of range.
    """
    if path.suffix.lower() not in _FIGURE_SUFFIXES:
        raise InputError(f"--out {path}: the file name must end in .png, .pdf or .svg.")
    model = load_model(find_model(model_name))
    query_count = model.network.config.decoder.queries
    if query_index is not None and query_index >= query_count:
        raise InputError(
            f"--prior {query_index}: is out of range. This model has the priors 0 to "
            f"{query_count - 1}."
        )
    frame_count = min(frame_count, len(data))
    keys = [data.keys[index * len(data) // frame_count] for index in range(frame_count)]
    traces = trace_queries(
        model, map(data.read, show_progress(keys, "tracing")), choose_device(device)
    )
    if min_confidence is None:
        min_confidence = model.card.min_confidence
    if query_index is None:
        query_index = traces.find_most_active_query(min_confidence)
    figure = _draw_figure(traces, query_index, min_confidence)
    figure.suptitle(f"Model {model.card.name}", parse_math=False)
    with atomic_file(path) as staged:
        figure.savefig(staged, format=path.suffix[1:].lower(), dpi=100)
    return query_index


def _draw_figure(traces: QueryTraces, query_index: int, min_confidence: float) -> Figure:
    scores = traces.class_scores[:, query_index]
    confidences, classes = scores.max(axis=-1), scores.argmax(axis=-1)
    detection_count = int((confidences >= min_confidence).sum())
    detected_frames = np.argsort(-confidences, kind="stable")[: max(1, detection_count)]
    # The examples span the confidence ranking evenly, to avoid showing only the best ones.
    ranks = np.linspace(0, len(detected_frames) - 1, min(_EXAMPLE_COUNT, len(detected_frames)))
    example_frames = detected_frames[ranks.astype(int)]
    prior, lines = traces.initial_lines_m[query_index], traces.lines_m[:, :, query_index]

    figure = Figure((13, 9.5), layout="constrained")
    top_row, bottom_row = figure.subfigures(2, 1, squeeze=False).flat
    top_row.suptitle(
        f"Query {query_index} starts as drawn in blue, and reaches confidence {min_confidence:g} "
        f"in {detection_count} of {len(confidences)} scenes. The ground truth is gray.",
        fontsize="medium",
    )
    example_panels = top_row.subplots(1, _EXAMPLE_COUNT)
    for axes in example_panels[len(example_frames) :]:
        axes.set_visible(False)
    for axes, frame in zip(example_panels, example_frames, strict=False):
        color = _CLASS_COLORS[classes[frame]]
        _draw_background(axes, traces.labels[frame], prior)
        centerline, left, right = lines[frame, -1]
        axes.fill(*np.concatenate([left, right[::-1]]).T[::-1], color=color, alpha=0.3, zorder=3)
        _draw_arrow(axes, centerline, color)
        title = f"{_CLASS_NAMES[classes[frame]]} {confidences[frame]:.2f}"
        axes.set_title(title, fontsize="medium")
        frame_name = traces.frame_names[frame].replace("/", "\n", 2)
        axes.set_xlabel(frame_name, fontsize=7, parse_math=False)

    overlay_axes, refinement_axes, gate_axes = bottom_row.subplots(1, 3, width_ratios=[1, 2, 2.4])
    _draw_background(overlay_axes, None, prior)
    for frame in detected_frames:
        _draw_arrow(overlay_axes, lines[frame, -1, 0], _CLASS_COLORS[classes[frame]], width=0.7)
    overlay_axes.set_title("All its detections", fontsize="medium")
    best_frame = example_frames[0]
    _draw_refinement(refinement_axes, traces.labels[best_frame], prior, lines[best_frame, :, 0])
    _draw_gates(gate_axes, traces, min_confidence)
    return figure


def _draw_background(axes: Axes, labels: LaneGraph | None, prior: Floats) -> None:
    """Draw the ground truth, the ego vehicle and the prior in a top view with x pointing up."""
    if labels:
        for segment in labels.segments:
            for boundary in segment.lines[1:]:
                axes.plot(boundary[:, 1], boundary[:, 0], color=_GROUND_TRUTH_COLOR, linewidth=0.8)
        for crossing in labels.crossings:
            outline = crossing.outline
            axes.fill(outline[:, 1], outline[:, 0], color=_GROUND_TRUTH_COLOR, alpha=0.5)
    axes.plot(0, 0, "k^", markersize=5)
    axes.plot(*prior[0, ::-1], "o", color=_PRIOR_COLOR, markersize=4, zorder=5)
    _draw_arrow(axes, prior, _PRIOR_COLOR, label="start")
    axes.set(xlim=(26, -26), ylim=(-52, 52), aspect="equal", xticks=[], yticks=[])


def _draw_arrow(
    axes: Axes, line: Floats, color: object, width: float = 1.8, label: str = ""
) -> None:
    axes.plot(line[:, 1], line[:, 0], color=color, linewidth=width, label=label, zorder=4)
    if (line[-1] != line[-2]).any():  # LaneSegNet's initial reference is a single point
        style = {"arrowstyle": "-|>", "color": color, "linewidth": width, "shrinkB": 0}
        axes.annotate("", tuple(line[-1, ::-1]), tuple(line[-2, ::-1]), arrowprops=style)


def _draw_refinement(
    axes: Axes, labels: LaneGraph | None, prior: Floats, centerlines: Floats
) -> None:
    """Draw the centerline after each decoder layer, (layers, 10, 2), zoomed to fit."""
    _draw_background(axes, labels, prior)
    for layer, centerline in enumerate(centerlines, start=1):
        color = colormaps["YlOrRd"](0.2 + 0.8 * layer / len(centerlines))
        _draw_arrow(axes, centerline, color, label=f"layer {layer}")
    points = np.concatenate([prior, *centerlines])
    x_m, y_m = (points.max(axis=0) + points.min(axis=0)) / 2
    radius_m = np.ptp(points, axis=0).max() / 2 + 3
    axes.set(xlim=(y_m + radius_m, y_m - radius_m), ylim=(x_m - radius_m, x_m + radius_m))
    axes.set_title("Its refinement in the first scene", fontsize="medium")
    axes.set_xlabel(f"{2 * radius_m:.0f} m across")
    axes.legend(fontsize="small")


def _draw_gates(axes: Axes, traces: QueryTraces, min_confidence: float) -> None:
    """Draw the distribution of the gates of all detections, by layer and class."""
    if traces.gates is None:
        axes.text(0.5, 0.5, "This model has no gates.", ha="center")
        axes.set_axis_off()
        return
    layers = np.arange(1, traces.gates.shape[1] + 1)
    is_detection = traces.class_scores.max(axis=-1) >= min_confidence
    classes = traces.class_scores.argmax(axis=-1)
    for class_id, name in _CLASS_NAMES.items():
        gates = traces.gates.swapaxes(1, 2)[is_detection & (classes == class_id)]
        if len(gates):
            p10, median, p90 = np.percentile(gates, [10, 50, 90], axis=0)
            axes.errorbar(
                layers + (class_id - 0.5) / 8,  # offset, so that the two classes do not overlap
                median,
                [median - p10, p90 - median],
                fmt="o-" if class_id == LANE else "s--",
                color=_CLASS_COLORS[LANE] if class_id == LANE else "tab:purple",
                capsize=3,
                label=f"{len(gates)} {name}s",
            )
    axes.set(
        xticks=layers, xlabel="layer", ylabel="gate: median, and 10th to 90th percentile", ylim=0
    )
    axes.set_title("Gates of all confident queries", fontsize="medium")
    if is_detection.any():
        axes.legend(fontsize="small")
