"""The training loop, run through `georeformer train`."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch

from georeformer_core.data.openlane import DataSet
from georeformer_core.inference.model_file import load_model
from georeformer_core.inference.predictor import Predictor
from georeformer_core.model.config import ModelConfig
from georeformer_core.offline.predict_dataset import predict_frames
from georeformer_core.training.trainer import Trainer
from support.command import run_command
from support.examples import make_tiny_config
from support.training import (
    load_weights,
    read_events,
    read_last_scalar,
    read_scores,
    write_recipe,
)


@pytest.fixture(scope="module")
def overfitted(simulated_root, tmp_path_factory):
    """A small model trained for 400 steps on two frames."""
    directory = tmp_path_factory.mktemp("overfitted")
    # With the default step_scale, two layers cannot reach a few of the lanes for most seeds.
    config = make_tiny_config("ground", queries=40, step_scale=1).model_dump() | {
        "images": {"height_px": 48, "width_px": 64, "crop": "road"},
        "dropout": 0,
        "width": 64,
        "ffn_width": 128,
    }
    recipe = write_recipe(
        directory,
        ModelConfig.model_validate(config),
        augmentation={"photometric": False, "grid_mask": False},
        loss={"topology": 30},
        schedule={
            "epochs": 400,
            "batch_size": 2,
            "learning_rate": 4e-3,
            "warmup_steps": 20,
            "validate_every": 200,
        },
    )
    keys, frame_list = DataSet(simulated_root, "val").keys, directory / "frames.json"
    frames = {key.segment: [f"{key.timestamp}.json"] for key in (keys[0], keys[-1])}
    frame_list.write_text(json.dumps({"val": frames}))
    data_options = "--data", simulated_root, "--frames", frame_list
    assert run_command("train", recipe, *data_options, "--out", directory, "--workers", 1) is None
    return SimpleNamespace(
        directory=directory,
        model_path=directory / "model.safetensors",
        data=DataSet(simulated_root, "val", frames=frame_list),
        data_options=(*data_options, "--split", "val"),
    )


def test_small_model_overfits_two_frames_with_the_scores_of_evaluate(overfitted, tmp_path, capsys):
    path, data_options = tmp_path / "predictions.pkl", overfitted.data_options
    model = "--model", overfitted.model_path
    assert run_command("predict", *model, *data_options, "--out", path) is None
    capsys.readouterr()
    assert run_command("evaluate", *data_options, "--predictions", path, "--json") is None
    report, scores = json.loads(capsys.readouterr().out), read_scores(overfitted.directory)
    assert report["frames"] == 2
    assert min(report[name] for name in [*scores, "boundary_type_accuracy"]) > 95, report
    assert scores == pytest.approx({name: report[name] for name in scores}, abs=1)


def test_selected_min_confidence_keeps_the_labeled_number_of_lanes(overfitted):
    model = load_model(overfitted.model_path)
    for prediction in predict_frames(Predictor(model), overfitted.data):
        segments = prediction.graph.confident(model.card.min_confidence).segments
        assert len(segments) == pytest.approx(len(prediction.frame.labels.segments), abs=1)


def test_tensorboard_receives_losses_scores_and_images(overfitted):
    events = read_events(overfitted.directory)
    names = "classes", "points", "types", "mask", "dice", "topology", "total"
    assert {f"loss/{name}" for name in names} < set(events.Tags()["scalars"])
    assert [event.step for event in events.Scalars("validation/mAP")] == [200, 400]
    assert len(events.Tags()["images"]) == 2


def test_run_with_muon_and_denoising_resumes_exactly(simulated_root, tmp_path, monkeypatch):
    recipe = write_recipe(
        tmp_path,
        make_tiny_config("ground").model_copy(update={"dropout": 0.0}),
        loss={"denoising_m": 2, "quality_scores": True},
        schedule={"muon_rate_factor": 2, "epochs": 2, "batch_size": 3},
    )
    uninterrupted, resumed = tmp_path / "uninterrupted", tmp_path / "resumed"
    command = "train", recipe, "--data", simulated_root, "--workers", 0, "--out"
    assert run_command(*command, uninterrupted) is None
    assert read_last_scalar(uninterrupted, "loss/denoising") > 0

    def fail_after_three_steps(trainer, *arguments, train_step=Trainer.train_step, **options):
        if trainer.global_step == 3:
            raise OSError("interrupted")
        return train_step(trainer, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_step", fail_after_three_steps)
        assert "interrupted" in run_command(*command, resumed)
    assert run_command(*command, resumed) is None
    torch.testing.assert_close(load_weights(resumed), load_weights(uninterrupted), atol=0, rtol=0)


@pytest.fixture(scope="module")
def diverged(simulated_root, tmp_path_factory):
    """A run that stopped at step 3, because the images of one frame were NaN."""
    directory, frame_names = tmp_path_factory.mktemp("diverged"), []

    def corrupt_step_3(trainer, micro_batches, train_step=Trainer.train_step, **options):
        if trainer.global_step == 2:
            micro_batches[0].inputs.images[1] = torch.nan
            frame_names.append(micro_batches[0].names[1])
        return train_step(trainer, micro_batches, **options)

    schedule = {"epochs": 2, "batch_size": 3}
    recipe = write_recipe(directory, make_tiny_config("ground"), schedule=schedule)
    command = "train", recipe, "--data", simulated_root, "--workers", 0, "--save-every", 0, "--out"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "train_step", corrupt_step_3)
        message = run_command(*command, directory / "run")
    return SimpleNamespace(
        command=command, directory=directory / "run", message=message, frame_name=frame_names[0]
    )


def test_non_finite_loss_names_its_step_and_frame(diverged):
    assert f"not finite at step 3, on {diverged.frame_name}. " in diverged.message


def test_non_finite_loss_leaves_a_usable_model_and_checkpoint(diverged, tmp_path):
    assert load_model(diverged.directory / "last.safetensors").card.name == "tiny"
    resumed = shutil.copytree(diverged.directory, tmp_path / "resumed")
    assert run_command(*diverged.command, resumed) is None
    assert run_command(*diverged.command, tmp_path / "uninterrupted") is None
    torch.testing.assert_close(load_weights(resumed), load_weights(tmp_path / "uninterrupted"))


def test_allow_changes_accepts_another_learning_rate_but_not_another_model(diverged, tmp_path):
    directory = shutil.copytree(diverged.directory, tmp_path / "run")
    command = *diverged.command, directory, "--set", "schedule.learning_rate=1e-5"
    assert "--allow-changes" in run_command(*command)
    assert "--init" in run_command(*command, "--allow-changes", "--set", "model.width=8")
    assert run_command(*command, "--allow-changes") is None


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_trains_on_frames_with_no_lanes_or_more_lanes_than_queries(
    dataset_copy, tmp_path, precision
):
    empty_annotation = {"annotation": {"lane_segment": [], "area": [], "topology_lsls": []}}
    for path in sorted(dataset_copy.rglob("*-ls.json"))[:3]:
        path.write_text(json.dumps(json.loads(path.read_text()) | empty_annotation))
    config = make_tiny_config("ground", queries=6)
    assert max(len(frame.labels.segments) for frame in DataSet(dataset_copy, "val")) > 6
    recipe = write_recipe(tmp_path, config, schedule={"epochs": 2, "batch_size": 1})
    options = "--workers", 0, "--precision", precision, "--out", tmp_path / "run"
    assert run_command("train", recipe, "--data", dataset_copy, *options) is None
    zero_initialized = load_weights(tmp_path / "run")["decoder.layers.0.heads.step.4.weight"]
    assert zero_initialized.any()


def test_damaged_image_in_a_worker_is_reported_without_a_traceback(dataset_copy, tmp_path):
    image_path = next(dataset_copy.rglob("*.jpg"))
    image_path.write_bytes(image_path.read_bytes()[:5000])
    recipe = write_recipe(tmp_path, make_tiny_config(), schedule={"epochs": 1})
    options = "--data", dataset_copy, "--out", tmp_path / "run", "--workers", 1
    message = run_command("train", recipe, *options)
    assert message.startswith(f"error: {image_path}: the image is damaged")
    assert "\n" not in message
