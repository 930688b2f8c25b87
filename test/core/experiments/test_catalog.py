import pytest

from georeformer_core.experiments.catalog import (
    PAPER_EXPERIMENTS,
    interleave_runs,
    load_experiments,
)
from georeformer_core.training.recipe import load_recipe

BASELINE = {"geometric_priors": False, "bounded_refinement": False, "topo_ffn": False}
TABLE_2_CHANGES = {
    "lanesegnet": BASELINE,
    "priors": BASELINE | {"geometric_priors": True},
    "bounded": BASELINE | {"bounded_refinement": True},
    "priors-bounded": {"topo_ffn": False},
}
DECODER_CHANGES = {
    **TABLE_2_CHANGES,
    "paper": {},
    "global-gate": {"graph": "global_gate"},
    "serial-gcn": {"graph": "serial"},
    **{f"s-{scale:.2f}": {"step_scale": scale} for scale in (0.05, 0.1, 0.5, 0.75, 1)},
}


@pytest.mark.parametrize(("suite", "base_name"), [("full", "paper"), ("small", "small/paper")])
def test_each_experiment_differs_from_the_paper_only_in_its_own_setting(suite, base_name):
    assert list(DECODER_CHANGES) == list(PAPER_EXPERIMENTS)
    for name, changes in DECODER_CHANGES.items():
        expected = load_recipe(base_name).model_dump() | {"name": f"{suite}/{name}"}
        expected["model"]["decoder"] |= changes
        if suite == "full":
            expected["schedule"]["epochs"] = 12 if name in TABLE_2_CHANGES else 24
        assert load_recipe(f"{suite}/{name}").model_dump() == expected


def test_small_suite_has_three_seeds_for_its_first_six_experiments(tmp_path):
    experiments = load_experiments(["small"], tmp_path)
    assert [experiment.seed_count for experiment in experiments] == [3] * 6 + [1] * 6
    assert len({run.output_directory for run in interleave_runs(experiments)}) == 24
