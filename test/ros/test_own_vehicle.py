"""From a recording and a map, through a short fine-tuning run, to a running node."""

import json

import pytest

from georeformer_core.data.openlane import DataSet
from georeformer_core.evaluation.scores import compute_scores
from georeformer_core.inference.predictor import Predictor
from georeformer_core.offline.predict_dataset import predict_frames
from georeformer_core.ros_io.messages import graph_from_message, read_stamp_ns
from georeformer_ros.msg import LaneGraph
from support.command import run_command
from support.reference import get_reference_path
from support.ros_harness import open_harness
from support.site_bags import write_site


def finetune_model(data_root, output_directory, *overrides):
    options = [part for override in overrides for part in ("--set", override)]
    command = "train", "finetune", "--data", data_root, "--out", output_directory, "--workers", 0
    assert run_command(*command, *options) is None
    return output_directory / "model.safetensors"


def play_through_node(bag, frames, model):
    """Return (labels, message) by stamp, for each frame for which the node published a graph."""
    labels = {int(frame.key.timestamp): frame.labels for frame in frames}
    cameras = json.dumps(list(frames[0].sensors))
    # Not a fixture: the commands fork, which must happen before DDS starts its threads.
    with open_harness(bag.parent) as harness:

        def get_messages():
            return {read_stamp_ns(m.header): m for m in harness.get_available_graphs()}

        harness.start_node(model=model, cameras=cameras, min_confidence=0)
        harness.start_program("player", bag)
        harness.wait_until(lambda: max(labels) in get_messages())
        messages = get_messages()
    return {stamp: (labels[stamp], messages[stamp]) for stamp in labels if stamp in messages}


def score_messages(pairs):
    return compute_scores((labels, graph_from_message(message)) for labels, message in pairs)


@pytest.mark.usefixtures("disable_timm_download")
def test_left_hand_bag_and_map_give_a_model_that_runs_in_the_node(tmp_path):
    site = write_site(tmp_path, "left")
    inputs = "--bag", site.bag_path, "--map", site.map_path, "--cameras", ",".join(site.rig.names)
    assert run_command("from-bag", *inputs, "--split", "train", "--out", tmp_path / "data") is None
    model = finetune_model(tmp_path / "data", tmp_path / "run", "schedule.epochs=3")

    frames = list(DataSet(tmp_path / "data", "train"))
    pairs = play_through_node(site.bag_path, frames, model).values()
    assert {message.status for _, message in pairs} == {LaneGraph.OK}
    assert score_messages(pairs).AP_ls > 25  # with the wrong traffic side it is below 1


@pytest.mark.usefixtures("disable_timm_download")
def test_fine_tuning_on_real_frames_raises_the_score_and_tracking_keeps_it(tmp_path):
    """The run is too short to generalize, so it is scored on its training frames."""
    (tmp_path / "splits.json").write_text(json.dumps({"train": ["scene-0031"]}))
    source = "--dataroot", get_reference_path("data/nuscenes"), "--version", "v1.0-trainval"
    data_root = tmp_path / "data"
    splits = "--splits", tmp_path / "splits.json"
    assert run_command("from-nuscenes", *source, *splits, "--out", data_root) is None
    for path in sorted(data_root.rglob("*-ls.json"))[8:]:
        path.unlink()
    schedule = "schedule.epochs=20", "schedule.batch_size=2", "schedule.warmup_steps=5"
    model = finetune_model(data_root, tmp_path / "run", *schedule)
    segment = "--data", data_root, "--split", "train", "--segment", "scene-0031"
    assert run_command("to-bag", *segment, "--out", tmp_path / "bag") is None

    frames = DataSet(data_root, "train")
    pairs_by_stamp = play_through_node(tmp_path / "bag", list(frames), model)

    def score_offline(model):
        return compute_scores(
            (prediction.frame.labels, prediction.graph)
            for prediction in predict_frames(Predictor.load(model), frames)
            if int(prediction.frame.key.timestamp) in pairs_by_stamp
        ).AP_ls

    pairs = pairs_by_stamp.values()
    assert sum(message.tracked for _, message in pairs) >= len(pairs) - 1
    assert score_messages(pairs).AP_ls >= score_offline(model) > score_offline("demo") + 10
