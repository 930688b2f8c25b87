import json

from georeformer_core.benchmark.run import format_report
from georeformer_core.training.trainer import Trainer
from support.command import run_command


def run_bench(capsys, *arguments):
    assert run_command("bench", "--runs", 2, "--json", *arguments) is None
    return json.loads(capsys.readouterr().out)


def test_bench_times_each_inference_stage_and_compares_both_paths(capsys):
    report = run_bench(capsys, "--cameras", 1, "--device", "cpu", "--precision", "float32")
    assert (report["model"], report["cameras"], report["default"]["runs"]) == ("demo", 1, 2)
    stages = list(report["default"]["stages_p50_ms"])
    assert stages == ["preprocessing", "encoder", "decoder", "postprocessing"]
    assert report["speed_up"] == report["plain"]["p50_ms"] / report["default"]["p50_ms"]
    assert report["mean_error_m"] < 1e-3


def test_bench_train_times_the_trainers_step(capsys, simulated_root, monkeypatch):
    steps, train_step = [], Trainer.train_step

    def record_step(trainer, *arguments, **options):
        steps.append(trainer.global_step)
        return train_step(trainer, *arguments, **options)

    monkeypatch.setattr(Trainer, "train_step", record_step)
    report = run_bench(capsys, "--train", "--data", simulated_root)
    assert steps == [0, 1, 2] * 2  # a warm-up and two timed steps on each path
    for path in "default", "plain":
        stages = list(report[path]["stages_p50_ms"])
        assert stages == ["forward", "matching and losses", "backward", "optimiser"]


def test_text_report_shows_units_and_omits_missing_values():
    report = {"peak_memory_gib": 1.5, "default": {"runs": 2, "p50_ms": 12.34, "p99_ms": None}}
    assert format_report(report).splitlines() == [
        "peak memory (GiB)         1.500",
        "default",
        "  runs                    2",
        "  p50 (ms)                12.3",
    ]
