"""The node's start-up, lifecycle and shutdown, with input from the bag player."""

import json
import re
import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import String
from visualization_msgs.msg import Marker

from georeformer_core import Pose, Rig
from georeformer_core.data.predictions import read_predictions
from georeformer_core.ros_io.messages import graph_from_message, make_header, read_stamp_ns
from georeformer_core.utils.images import decode_image
from georeformer_ros.msg import LaneGraph
from georeformer_ros.testing.mock_vehicle import make_image_message
from georeformer_ros.utils import get_message_class
from support.command import run_command
from support.examples import collect_points, write_rig_file
from support.forked_programs import block_predictor, fail_model_loading
from support.reference import ROOT, get_reference_path

INACTIVE_REASON = "the node is not active"


@pytest.fixture(scope="module")
def real_dataset(tmp_path_factory):
    """Two Argoverse frames. One gets a nonzero heading, which LaneSegNet's weights read."""
    root = shutil.copytree(
        get_reference_path("data/argoverse_frames"),
        tmp_path_factory.mktemp("real") / "data",
        copy_function=shutil.copyfile,
    )
    path = max(root.rglob("*-ls.json"))
    info = json.loads(path.read_text())
    info["pose"]["rotation"] = Pose.planar(0, 0, -2.5).rotation.tolist()
    path.write_text(json.dumps(info))
    return root


@pytest.fixture(scope="module")
def real_bags(real_dataset):
    """The bag of each segment."""
    data_options = "--data", real_dataset, "--split", "test"
    bags = {segment: real_dataset.parent / segment for segment in ("4612f4a4", "4e6d6bcd")}
    for segment, bag in bags.items():
        assert run_command("to-bag", *data_options, "--segment", segment, "--out", bag) is None
    return bags


def assert_graphs_close(actual, expected):
    assert [s.id for s in actual.segments] == [s.id for s in expected.segments]
    np.testing.assert_allclose(collect_points(actual), collect_points(expected), atol=0.02)
    for segment, reference in zip(actual.segments, expected.segments, strict=True):
        assert segment.confidence == pytest.approx(reference.confidence, abs=1e-3)
        assert (segment.left.type, segment.right.type) == (
            reference.left.type,
            reference.right.type,
        )
    expected_topology = expected.topology.copy()
    np.fill_diagonal(expected_topology, 0)  # messages have no self-connections
    np.testing.assert_allclose(actual.topology, expected_topology, atol=1e-3)


@pytest.mark.parametrize("model_name", ["demo", "lanesegnet"])
def test_node_agrees_with_predict_on_real_frames(
    harness, real_dataset, real_bags, tmp_path, request, model_name
):
    model = "demo" if model_name == "demo" else request.getfixturevalue("full_size_model")
    output_path = tmp_path / "predictions.pkl"
    # The node compiles the model too, so both round alike.
    options = "--data", real_dataset, "--split", "test", "--out", output_path, "--compile"
    assert run_command("predict", "--model", model, *options) is None

    node = harness.start_node(
        model=model, postprocess="raw", min_confidence=0, min_connection_confidence=0
    )
    for key, expected in read_predictions(output_path).items():
        harness.graphs.clear()
        player = harness.start_program("player", real_bags[key.segment])
        (message,) = harness.wait_until(harness.get_available_graphs)
        assert (message.status, message.missing_cameras) == (LaneGraph.OK, [])
        assert read_stamp_ns(message.header) == int(key.timestamp)
        assert (message.header.frame_id, message.model) == ("base_link", model_name)
        assert_graphs_close(graph_from_message(message), expected)
        assert player.wait() == 0
    assert harness.interrupt_process(node) == 0


def test_real_cameras_without_a_model_are_unavailable_and_get_the_choices(harness, real_bags):
    harness.start_node()
    harness.start_program("player", real_bags["4612f4a4"], "--loop")
    harness.wait_until(lambda: any("lanesegnet" in graph.status_reason for graph in harness.graphs))
    harness.wait_for_diagnostic("lane graph", DiagnosticStatus.ERROR, "lanesegnet")
    harness.wait_for_log("lanesegnet")
    assert not harness.get_available_graphs()


def test_end_of_bag_and_shutdown_give_unavailable_graphs(harness, simulated_bag):
    node = harness.start_node(forked=False, use_sim_time=True)
    harness.start_program("player", simulated_bag, forked=False)
    assert harness.wait_until(harness.get_available_graphs)[0].segments
    harness.wait_until(lambda: any(len(array.markers) > 1 for array in harness.markers))

    harness.wait_for_heartbeats()
    assert (harness.graphs[-1].segments, len(harness.graphs[-1].missing_cameras)) == ([], 7)
    assert [marker.action for marker in harness.markers[-1].markers] == [Marker.DELETEALL]

    assert harness.interrupt_process(node) == 0
    harness.wait_until(lambda: harness.graphs[-1].status_reason == INACTIVE_REASON)


@pytest.mark.parametrize("blocked_method", ["load", "__call__"])
def test_sigint_does_not_wait_for_loading_or_inference(harness, simulated_bag, blocked_method):
    node = harness.start_node(patch=partial(block_predictor, blocked_method))
    harness.start_program("player", simulated_bag, "--loop")
    harness.wait_for_log("blocked")
    assert harness.interrupt_process(node) == 0


def test_unexpected_exception_while_configuring_is_logged(harness):
    assert harness.start_node(patch=fail_model_loading).wait() == 1
    assert "cannot configure: ZeroDivisionError" in harness.read_log()


def request_transition(harness, name):
    transition = Transition(id=getattr(Transition, f"TRANSITION_{name}"))
    return harness.call_service(ChangeState, "change_state", transition=transition).success


def measure_resources(process):
    """Return the thread count, the file descriptor count, and the anonymous memory in MiB."""
    directory = Path(f"/proc/{process.pid}")
    memory_kib = int(re.search(r"RssAnon:\s+(\d+)", (directory / "status").read_text())[1])
    return len([*directory.glob("task/*")]), len([*directory.glob("fd/*")]), memory_kib / 1024


def check_parameter_changes(harness):
    assert "clean up first" in harness.set_parameter("model", "lanesegnet").reason
    assert "min_confidence" in harness.set_parameter("min_confidence", 7.0).reason
    for threshold, element_count in (0, 100), (1.0, 0):
        assert harness.set_parameter("min_confidence", threshold).successful
        harness.graphs.clear()
        harness.wait_until(
            lambda expected=element_count: any(
                len(graph.segments) + len(graph.crossings) == expected
                for graph in harness.get_available_graphs()
            )
        )


def test_lifecycle_cycles_apply_parameters_and_leak_no_resources(harness, simulated_bag):
    node = harness.start_node(autostart=False, model="missing.safetensors", postprocess="raw")
    harness.start_program("player", simulated_bag, "--loop", "--no-wait")
    assert not request_transition(harness, "CONFIGURE")
    harness.wait_for_diagnostic("lane graph", DiagnosticStatus.ERROR, "missing.safetensors")
    assert harness.set_parameter("model", "demo").successful

    resources = []
    for _ in range(4):
        assert request_transition(harness, "CONFIGURE")
        assert request_transition(harness, "ACTIVATE")
        check_parameter_changes(harness)
        assert request_transition(harness, "DEACTIVATE")
        harness.wait_until(lambda: harness.graphs[-1].status_reason == INACTIVE_REASON)
        assert request_transition(harness, "CLEANUP")
        harness.wait_for_diagnostic("lane graph", DiagnosticStatus.WARN, INACTIVE_REASON)
        resources.append(measure_resources(node))
    topic = "camera/ring_side_left/image_raw/compressed"
    harness.wait_until(lambda: harness.node.count_subscribers(topic) == 0)
    leaked_threads, leaked_files, leaked_mib = np.subtract(resources[-1], resources[1])
    assert leaked_threads <= 0
    assert leaked_files <= 0
    assert leaked_mib < 12  # a leaked model would add 15 MiB per cycle
    assert harness.interrupt_process(node) == 0


def test_parameter_file_configures_raw_images_a_topic_and_a_rig_file(
    harness, frame, demo_predictor, tmp_path
):
    images, rig = frame.read_cameras(["ring_front_center"])
    camera, pixels = rig.cameras[0], decode_image(images["ring_front_center"])[0]
    write_rig_file(Rig((replace(camera, name="front"),)), tmp_path / "rig.yaml")
    (tmp_path / "params.yaml").write_text(f"""
/**:
  ros__parameters:
    model: demo
    precision: float32
    min_confidence: 0
    postprocess: raw
    cameras: [front]
    camera: {{front: {{image_topic: front_image}}}}
    transport: raw
    rig_file: {tmp_path}/rig.yaml
    wheelbase: 3
    ground_z: null
""")
    harness.start_node(params_file=tmp_path / "params.yaml")
    info_publisher = harness.node.create_publisher(CameraInfo, "camera/front/camera_info", 1)
    image_publisher = harness.node.create_publisher(Image, "front_image", 1)
    info = CameraInfo(height=camera.height_px, width=camera.width_px, k=camera.intrinsics.ravel())

    def publish_image():
        header = make_header(get_message_class, harness.node.get_clock().now().nanoseconds, "front")
        info_publisher.publish(info)
        image_publisher.publish(make_image_message(header, pixels))

    harness.node.create_timer(0.3, publish_image)
    graph = graph_from_message(harness.wait_until(harness.get_available_graphs)[0])
    expected = demo_predictor({camera.name: pixels}, rig)
    np.testing.assert_allclose(collect_points(graph), collect_points(expected), atol=2e-3)
    assert "ignoring unknown parameters: wheelbase" in harness.read_log()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transport": "jpeg"}, "transport: Input should be 'compressed' or 'raw'"),
        ({"timout": 3}, "timout is unknown. Did you mean timeout?"),
        ({"camera.ring_front_centre.rectified": True}, "ring_front_centre is not in `cameras`"),
        ({"model": ROOT / "README.md"}, "README.md: "),
        ({"params_file": "missing.yaml"}, "missing.yaml"),
    ],
    ids=["invalid value", "misspelled name", "misspelled camera", "invalid model", "missing file"],
)
def test_invalid_parameters_exit_with_a_message(harness, options, message):
    assert harness.start_node(**options).wait() == 1
    assert message in harness.read_log()
    assert "Traceback" not in harness.read_log()


def test_missing_torch_error_cites_the_install_guide(harness):
    code = "import runpy, sys; sys.modules['torch'] = None; runpy.run_path(sys.argv[1])"
    script = ROOT / "georeformer_ros/scripts/perception_node"
    assert harness.start_command(sys.executable, "-c", code, script).wait() == 1
    (line,) = harness.read_log().splitlines()
    assert "no module torch" in line
    assert "virtual environment" in (ROOT / line.split()[-1]).read_text()


def test_player_exits_with_a_message_for_a_missing_bag(harness):
    assert harness.start_program("player", "missing", forked=False).wait() == 1
    assert "missing: cannot be read" in harness.read_log()
    assert "Traceback" not in harness.read_log()


@pytest.mark.parametrize("bag_name", ["talker_mcap", "talker_sqlite3"])
def test_player_plays_bags_written_by_rosbag2(harness, bag_name):
    messages = harness.record_topic(String, "topic")
    bag = get_reference_path(f"data/ros2_bags/{bag_name}")
    harness.start_program("player", bag, "--rate", 10, "--loop")
    harness.wait_until(lambda: len({message.data for message in messages}) == 10)
    assert all(message.data.startswith("Hello, world") for message in messages)


def test_demo_draws_and_scores_the_published_graphs(harness, tmp_path):
    output_directory = tmp_path / "out"
    command = sys.executable, "-m", "georeformer_ros.demo", "--out", output_directory, "--frames", 5
    assert harness.start_command(*command).wait() == 0
    names = {path.name for path in output_directory.iterdir()}
    assert names == {"demo_bag", "demo.gif", "scores.json"}
    assert "AP_ls" in harness.read_log()


@pytest.mark.skipif(not shutil.which("ros2"), reason="needs ros2 launch")
def test_ros2_launch_runs_the_node_and_the_player(harness, simulated_bag):
    command = "ros2", "launch", "georeformer_ros", "perception.launch.py"
    arguments = f"bag:={simulated_bag}", f"namespace:={harness.namespace}", "model:=demo"
    launch = harness.start_command(*command, *arguments)
    assert harness.wait_until(harness.get_available_graphs)[0].status == LaneGraph.OK
    assert harness.interrupt_process(launch) == 0
