"""From messages to a `FrameResult`, without ROS."""

import numpy as np
import pytest

from georeformer_core.geometry.camera import RING_CAMERAS
from georeformer_core.ros_io.messages import Status
from georeformer_core.runtime.calibration import Calibration
from georeformer_core.runtime.frame_assembler import FrameAssembler
from georeformer_core.runtime.frame_processor import FrameProcessor
from georeformer_core.runtime.settings import NodeSettings
from support.examples import collect_points, write_rig_file

LAST_CAMERA = "ring_side_right"
IMAGE_TOPIC = f"/camera/{LAST_CAMERA}/image_raw/compressed"
INFO_TOPIC = f"/camera/{LAST_CAMERA}/camera_info"


def process_messages(messages, **parameters):
    settings = NodeSettings(device="cpu", precision="float32", postprocess="raw", **parameters)
    assembler = FrameAssembler(settings, Calibration(settings), lambda: 0.0)
    for source in assembler.get_input_topics():
        if message := messages.get(f"/{source.topic.lstrip('/')}"):
            assembler.add_message(source, message)
    assembler.poll(flush=True)
    (frame,) = assembler.take_all_frames()
    return FrameProcessor(settings).process(frame)


def assert_graphs_close(actual, expected):
    np.testing.assert_allclose(collect_points(actual), collect_points(expected), atol=1e-3)


def test_messages_give_the_same_graph_as_the_data_set(first_messages, frame, demo_predictor):
    result = process_messages(first_messages)
    assert (result.status, result.reason) == (Status.OK, "")
    assert result.stamp_ns == int(frame.key.timestamp)
    assert_graphs_close(result.graph, demo_predictor(*frame.read_cameras()))


def test_bundled_model_runs_on_real_cameras_only_if_named(first_messages):
    first_messages[IMAGE_TOPIC].header.frame_id = "side_right_optical"
    result = process_messages(first_messages)
    assert (result.status, result.graph.segments) == (Status.UNAVAILABLE, ())
    assert all(choice in result.reason for choice in ("lanesegnet", "model file", "demo"))
    assert process_messages(first_messages, model="demo").status == Status.OK


@pytest.mark.parametrize(
    ("inject_fault", "reason"),
    [
        (lambda m: m.pop(IMAGE_TOPIC), f"{IMAGE_TOPIC[1:]} has no publisher"),
        (lambda m: m.pop(INFO_TOPIC), "no CameraInfo"),
        (lambda m: m["/tf_static"].transforms.pop(), "no transform on /tf_static or /tf"),
        (lambda m: setattr(m[IMAGE_TOPIC], "data", m[IMAGE_TOPIC].data[:9000]), "damaged"),
        (lambda m: setattr(m[INFO_TOPIC], "width", 4096), "calibration is for"),
    ],
    ids=["no image", "no CameraInfo", "no transform", "truncated image", "wrong size"],
)
def test_unusable_camera_is_masked_and_reported(
    first_messages, frame, demo_predictor, inject_fault, reason
):
    inject_fault(first_messages)
    result = process_messages(first_messages)
    assert (result.status, result.graph.missing_cameras) == (Status.DEGRADED, (LAST_CAMERA,))
    assert reason in result.reason
    assert_graphs_close(result.graph, demo_predictor(*frame.read_cameras(RING_CAMERAS[:-1])))


def test_rig_file_replaces_transforms(first_messages, frame, tmp_path):
    expected = process_messages(first_messages)
    del first_messages["/tf_static"]
    assert process_messages(first_messages).status == Status.UNAVAILABLE
    write_rig_file(frame.read_cameras()[1], tmp_path / "rig.yaml")
    result = process_messages(first_messages, rig_file=str(tmp_path / "rig.yaml"))
    assert_graphs_close(result.graph, expected.graph)


@pytest.mark.parametrize(("parameters", "expected_z"), [({}, -0.5), ({"ground_z": 0}, 0)])
def test_road_height_is_ground_z_or_else_base_footprint(first_messages, parameters, expected_z):
    first_messages["/tf_static"].transforms[0].transform.translation.z = -0.5
    points = collect_points(process_messages(first_messages, **parameters).graph)
    assert np.median(points[:, 2]) == pytest.approx(expected_z, abs=0.2)
