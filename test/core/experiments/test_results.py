import pytest

from georeformer_core.evaluation.scores import Scores
from georeformer_core.experiments.catalog import load_experiments
from georeformer_core.experiments.results import ExperimentResult, format_table, save_plot


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The small suite, in which seed i scores 10 + 2 i on every metric."""
    return [
        ExperimentResult(
            experiment, [Scores(*[10.0 + 2 * seed] * 4) for seed in range(experiment.seed_count)]
        )
        for experiment in load_experiments(["small"], tmp_path_factory.mktemp("runs"))
    ]


def test_table_shows_mean_deviation_and_published_scores(results):
    lines = format_table(results).splitlines()
    expected_start = "| LaneSegNet | 3 (12) | 3 | 12.0 ± 2.0 (24.0) | 12.0 ± 2.0 (24.5) |"
    assert lines[2].startswith(expected_start)
    assert lines[13] == "| s = 1.00 | 3 | 1 | 10.0 | 10.0 | 10.0 | 10.0 |"


def test_plot_is_written_as_png(results, tmp_path):
    save_plot(results, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
