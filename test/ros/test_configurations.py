"""Nodes with other parameters, other rigs and failing models."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from lifecycle_msgs.msg import State
from lifecycle_msgs.srv import GetState
from sensor_msgs.msg import CameraInfo, Image

from georeformer_core import Pose, Rig
from georeformer_core.data.openlane import DataSet
from georeformer_core.inference.model_file import Model, ModelCard, save_model
from georeformer_core.ros_io.messages import graph_from_message
from georeformer_core.utils.images import decode_image
from georeformer_ros.msg import LaneGraph
from support.examples import make_random_network, make_tiny_config
from support.forked_programs import inject_node_faults, log_overlay_drawing
from support.images import downscale_frame, encode_raw_image, measure_lane_offset_m
from support.reference import get_reference_path
from support.ros_harness import edit_serialized

FRONT = "ring_front_center"
# With these parameters, the node publishes the predictor's output unchanged.
RAW_OUTPUT = {"precision": "float32", "min_confidence": 0.0, "postprocess": "raw"}


def measure_next_graph_error_m(harness, expected):
    return measure_lane_offset_m(graph_from_message(harness.wait_for_graph()), expected)


def test_missing_required_camera_makes_the_node_unavailable(harness, small_drive):
    harness.start_node(**{f"camera.{FRONT}.required": True})
    vehicle = harness.start_vehicle(*small_drive)
    harness.wait_for_graph()
    vehicle.cameras["ring_rear_left"].cycle_interval = 0
    assert harness.wait_for_graph(LaneGraph.DEGRADED).segments

    vehicle.cameras[FRONT].cycle_interval = 0
    for _ in range(3):
        graph = harness.wait_for_graph(LaneGraph.UNAVAILABLE, f"required camera {FRONT}")
        assert (graph.segments, graph.missing_cameras) == ([], [FRONT, "ring_rear_left"])
    harness.wait_for_diagnostic(f"camera {FRONT}", DiagnosticStatus.ERROR)
    harness.wait_for_diagnostic("lane graph", DiagnosticStatus.ERROR)
    assert len(harness.markers[-1].markers) == 1

    vehicle.cameras[FRONT].cycle_interval = 1
    assert harness.wait_for_graph(LaneGraph.DEGRADED).segments


def test_supported_raw_encodings_agree_and_others_are_rejected(harness, frame, demo_predictor):
    images, rig = downscale_frame(frame, 1)  # in smaller images, a Bayer mosaic loses paint color
    harness.start_node(transport="raw", **RAW_OUTPUT)
    vehicle = harness.start_vehicle(rig, [images], period_s=0.3)

    def set_encoding(encoding, declared_encoding=None):
        for name, camera in vehicle.cameras.items():
            rows = encode_raw_image(images[name], encoding)
            rows = np.pad(rows, ((0, 0), (0, 7)), constant_values=255)
            fields = {"step": rows.shape[1], "data": rows.tobytes()}
            fields["encoding"] = declared_encoding or encoding
            camera.images = [edit_serialized(camera.images[0], Image, **fields)]

    gray_images = {
        name: np.dstack([encode_raw_image(pixels, "mono8")] * 3) for name, pixels in images.items()
    }
    color_graph, gray_graph = demo_predictor(images, rig), demo_predictor(gray_images, rig)
    limits_m = dict.fromkeys(["rgb8", "bgr8", "rgba8", "bgra8", "mono8"], 0.002)
    limits_m |= dict.fromkeys(["yuv422", "yuv422_yuy2", "bayer_rggb8", "bayer_gbrg8"], 0.15)
    for encoding, limit_m in limits_m.items():
        set_encoding(encoding)
        expected = gray_graph if encoding == "mono8" else color_graph
        assert measure_next_graph_error_m(harness, expected) < limit_m, encoding

    set_encoding("rgb8", "bgr8")  # shows that the limits would detect swapped channels
    assert measure_next_graph_error_m(harness, color_graph) > 0.15
    set_encoding("bgra8", "32FC1")
    harness.wait_for_graph(LaneGraph.UNAVAILABLE, "the encoding '32FC1' is not supported")


def test_rectified_camera_is_projected_with_p_and_r(harness, small_drive, demo_predictor):
    rig = small_drive.rig
    images = {name: decode_image(image)[0] for name, image in small_drive.frames[0].items()}
    front, rectification = rig.cameras[0], Pose.from_quaternion([0.03, 0.04, 0, 0.9987], [0, 0, 0])
    harness.start_node(transport="raw", **RAW_OUTPUT, **{f"camera.{FRONT}.rectified": True})
    unrectified = replace(front, ego_from_camera=front.ego_from_camera @ rectification)
    camera = harness.start_vehicle(Rig((unrectified, *rig.cameras[1:])), [images]).cameras[FRONT]
    camera.info = edit_serialized(
        camera.info,
        CameraInfo,
        r=rectification.rotation.ravel(),
        k=(np.diag([1.3, 1.3, 1]) @ front.intrinsics).ravel(),
        d=[-0.3, 0.1, 0.0, 0.0, 0.0],
    )
    assert measure_next_graph_error_m(harness, demo_predictor(images, rig)) < 0.002


@pytest.fixture
def six_camera_frame():
    return next(iter(DataSet(get_reference_path("data/nuscenes_frame"), "test"))).read_cameras()


@pytest.fixture
def eight_camera_frame(small_drive):
    cameras = [*small_drive.rig.cameras, small_drive.rig.cameras[0]]
    images = {f"cam{i}": small_drive.frames[0][camera.name] for i, camera in enumerate(cameras)}
    return images, Rig(tuple(replace(camera, name=f"cam{i}") for i, camera in enumerate(cameras)))


@pytest.mark.parametrize("frame_fixture", ["six_camera_frame", "eight_camera_frame"])
def test_other_rig_runs_from_a_parameter_file(
    harness, demo_predictor, tmp_path, request, frame_fixture
):
    images, rig = request.getfixturevalue(frame_fixture)
    parameters = RAW_OUTPUT | {"model": "demo", "cameras": rig.names}
    (tmp_path / "params.yaml").write_text(json.dumps({"/**": {"ros__parameters": parameters}}))
    harness.start_node(params_file=tmp_path / "params.yaml")
    harness.start_vehicle(rig, [images], period_s=0.2)
    assert measure_next_graph_error_m(harness, demo_predictor(images, rig)) < 0.002


def test_parameter_file_for_another_node_name_is_rejected(harness, tmp_path):
    (tmp_path / "params.yaml").write_text("perception_node: {ros__parameters: {cameras: [front]}}")
    assert harness.start_node(params_file=tmp_path / "params.yaml").wait() == 1
    assert "params.yaml: has no parameters for the node" in harness.read_log()


def test_rig_specific_model_rejects_other_cameras(harness, tmp_path):
    card = ModelCard(name="rig-specific", training_data="none", license="none")
    model_path = tmp_path / "model.safetensors"
    save_model(Model(make_random_network(make_tiny_config(faults=True)), card), model_path)
    assert harness.start_node(model=model_path, cameras="[CAM_FRONT]").wait() == 1
    assert "this model does not support CAM_FRONT" in harness.read_log()


@pytest.fixture
def fault_file(tmp_path):
    """The control file of `inject_node_faults`."""
    path = tmp_path / "fault"
    path.touch()
    return path


def test_stalled_model_is_reported_and_resumes_with_the_latest_set(
    harness, small_drive, fault_file
):
    harness.start_node(patch=partial(inject_node_faults, fault_file))
    vehicle = harness.start_vehicle(*small_drive)
    harness.wait_for_graph()
    fault_file.write_text("block")
    harness.wait_for_log("blocked")
    stall_cycle = vehicle.cycle
    state = harness.call_service(GetState, "get_state").current_state
    assert state.id == State.PRIMARY_STATE_ACTIVE
    harness.wait_for_graph(LaneGraph.UNAVAILABLE, "inference has been running on one image set")
    harness.wait_until(lambda: vehicle.cycle > stall_cycle + 25)

    harness.graphs.clear()
    fault_file.write_text("")
    harness.wait_until(lambda: len(harness.get_available_graphs()) > 1)
    cycles = map(harness.find_cycle, harness.get_available_graphs())
    assert [cycle for cycle in cycles if stall_cycle < cycle < stall_cycle + 20] == []
    values = harness.wait_for_diagnostic("lane graph", DiagnosticStatus.OK)
    assert int(values["sets dropped for a slow model"]) >= 20


def test_failed_inference_or_publication_is_reported_and_the_node_recovers(
    harness, small_drive, fault_file
):
    node = harness.start_node(patch=partial(inject_node_faults, fault_file))
    harness.start_vehicle(*small_drive)
    for fault, reason in (
        ("raise", "MemoryError: out of memory"),
        ("overflow", "not finite"),
        ("unpublishable", "publishing failed: OverflowError: too large"),
    ):
        fault_file.write_text(fault)
        assert not harness.wait_for_graph(LaneGraph.UNAVAILABLE, reason).segments
        harness.wait_for_diagnostic("lane graph", DiagnosticStatus.ERROR, reason)
        fault_file.write_text("")
        assert harness.wait_for_graph().segments
        assert harness.read_log().count(reason) == 1
    values = harness.wait_for_diagnostic("lane graph", DiagnosticStatus.OK)
    assert int(values["sets dropped for a failure"]) > 2
    assert harness.interrupt_process(node) == 0


def test_overlay_is_drawn_only_with_a_subscriber(harness, small_drive):
    harness.start_node(patch=log_overlay_drawing)
    harness.start_vehicle(*small_drive)
    harness.wait_until(lambda: len(harness.get_available_graphs()) > 10)
    assert "drawn" not in harness.read_log()
    harness.record_topic(Image, "georeformer/overlay", depth=1)
    harness.wait_for_log("drawn")


def test_load_benchmark_prints_a_report(simulated_root):
    options = "--minutes", "0.1", "--rate", "5", "--fault-every", "4", "--data", simulated_root
    command = [sys.executable, "-m", "georeformer_ros.load", *options]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert report["sets"] >= report["graphs"] > 0
    assert report["faults"] == {"a dead camera": 1}
    assert report["memory_mib"][0] > 100
    assert "decoder" in report["stages_ms"]
