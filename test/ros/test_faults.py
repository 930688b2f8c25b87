"""Sensor faults and unusual inputs. All tests share one running node, which must survive them."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from rclpy.serialization import serialize_message
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, RegionOfInterest
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import Marker

from georeformer_core import Pose, Rig
from georeformer_core.geometry.camera import Lens
from georeformer_core.ros_io.messages import graph_from_message, make_header
from georeformer_core.ros_io.sensor_messages import get_optical_frame_id, make_transforms
from georeformer_core.utils.images import decode_image, encode_image
from georeformer_ros.msg import LaneGraph
from georeformer_ros.testing.mock_vehicle import make_image_message
from georeformer_ros.utils import get_message_class
from support.images import distort_image, measure_lane_offset_m
from support.ros_harness import edit_serialized, open_harness

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR
FRONT = "ring_front_center"
CENTERLINE_RGB = (255, 150, 40)


@pytest.fixture(scope="module")
def shared_harness(tmp_path_factory):
    with open_harness(tmp_path_factory.mktemp("node")) as harness:
        node = harness.start_node(
            forked=False,
            precision="float32",
            postprocess="raw",
            min_confidence=0.05,
            use_sim_time=True,
        )
        yield harness
        assert harness.interrupt_process(node) == 0


@pytest.fixture
def harness(shared_harness):
    yield shared_harness
    shared_harness.stop_vehicle()


@pytest.fixture
def vehicle(harness, small_drive):
    vehicle = harness.start_vehicle(*small_drive)
    harness.wait_for_graph()
    return vehicle


@pytest.fixture
def assert_matches_predictor(harness, small_drive, demo_predictor):
    """Return a function that compares a graph with the predictor's for the images of its cycle."""

    def compare_graph(message, rig=small_drive.rig):
        images = small_drive.frames[harness.find_cycle(message) % len(small_drive.frames)]
        rig = rig.select_cameras(name for name in rig.names if name not in message.missing_cameras)
        assert (
            measure_lane_offset_m(graph_from_message(message), demo_predictor(images, rig)) < 0.002
        )

    return compare_graph


def make_tf_message(child_frame, pose, parent_frame="base_link"):
    return make_transforms(get_message_class, 0, parent_frame, [(child_frame, pose)])


def make_info_in_frame(camera, frame_id):
    header = make_header(get_message_class, 0, frame_id)
    return edit_serialized(camera.info, CameraInfo, header=header)


def make_truncated_images(camera):
    serialized = camera.images[0]
    truncated_png = serialized[serialized.index(b"\x89PNG") :][:999]
    return [edit_serialized(serialized, CompressedImage, data=truncated_png)]


# The attribute of the `MockCamera`, a function that returns its faulty value, and the reason.
CAMERA_FAULTS = {
    "outage": ("cycle_interval", lambda _: 0, "no image arrives"),
    "lag": ("latency_s", lambda _: 0.9, "s behind the other cameras"),
    "clock offset": ("clock_offset_s", lambda _: 3600.0, "another clock"),
    "transport loss": ("images", lambda _: [], "fastdds.xml"),
    "truncated image": ("images", make_truncated_images, "damaged"),
    "empty CameraInfo": ("info", lambda _: serialize_message(CameraInfo()), "is empty"),
    "oversized": ("info", lambda c: edit_serialized(c.info, CameraInfo, width=8193), "8192 pixels"),
    "no transform": (
        "info",
        lambda camera: make_info_in_frame(camera, "unknown"),
        "connects base_link to 'unknown'",
    ),
    "body frame": (
        "info",
        lambda camera: make_info_in_frame(camera, "body"),
        "'body' is not an optical frame",
    ),
}


@pytest.mark.parametrize("fault", CAMERA_FAULTS)
def test_faulty_camera_is_masked_reported_and_readmitted(
    harness, vehicle, assert_matches_predictor, fault
):
    (attribute, make_faulty_value, reason), camera = CAMERA_FAULTS[fault], vehicle.cameras[FRONT]
    pitched_down = Pose.from_quaternion([0, 0.3, 0, 0.954], [1, 0, 2])
    vehicle.tf_static_publisher.publish(make_tf_message("body", pitched_down))
    original_value = getattr(camera, attribute)
    setattr(camera, attribute, make_faulty_value(camera))
    graph = harness.wait_for_graph(LaneGraph.DEGRADED, reason)
    assert graph.missing_cameras == [FRONT]
    assert FRONT in graph.status_reason
    assert_matches_predictor(graph)
    harness.wait_for_diagnostic(f"camera {FRONT}", WARN, reason)

    setattr(camera, attribute, original_value)
    assert_matches_predictor(harness.wait_for_graph())


def test_loss_of_all_cameras_gives_repeated_unavailable_graphs(harness, vehicle):
    harness.stop_vehicle()
    harness.wait_for_heartbeats()
    harness.wait_for_diagnostic(
        "lane graph", ERROR, f"{FRONT}/image_raw/compressed has no publisher"
    )
    assert (harness.graphs[-1].segments, len(harness.graphs[-1].missing_cameras)) == ([], 7)
    assert [marker.action for marker in harness.markers[-1].markers] == [Marker.DELETEALL]


@pytest.mark.parametrize(("period_s", "spread_s"), [(0.1, 0.05), (0.05, 0.036)])
def test_staggered_out_of_order_cameras_do_not_mix_cycles(
    harness, vehicle, assert_matches_predictor, period_s, spread_s
):
    vehicle.period_s = period_s
    for camera, rank in zip(vehicle.cameras.values(), [3, 0, 6, 1, 5, 2, 4], strict=True):
        camera.trigger_offset_s, camera.latency_s = spread_s * rank / 6, 0.09 * (rank % 3 == 0)
    converged_cycle = vehicle.cycle + 25  # the period and phase estimates need this many
    harness.wait_until(lambda: vehicle.cycle > converged_cycle)
    graphs = [harness.wait_for_graph() for _ in range(8)]
    # On a busy machine, the set that a single diagnostic describes may lack a camera.
    spreads_ms = (
        float(harness.wait_for_diagnostic("lane graph", OK)["stamp spread (ms)"]) for _ in range(30)
    )
    assert any(spread_ms == pytest.approx(1000 * spread_s, abs=0.2) for spread_ms in spreads_ms)
    for graph in graphs:
        assert_matches_predictor(graph)


@pytest.mark.parametrize("jump_s", [-1000, -0.45, 500])
def test_time_jump_costs_at_most_one_set(harness, small_drive, assert_matches_predictor, jump_s):
    vehicle = harness.start_vehicle(*small_drive, period_s=0.3)  # slow, so that no set is dropped
    harness.wait_for_graph()
    harness.wait_for_graph()
    vehicle.clock_offset_s, jump_cycle = jump_s, vehicle.cycle
    graph = harness.wait_for_graph()
    assert harness.find_cycle(graph) <= jump_cycle + 2
    assert_matches_predictor(graph)


def test_graphs_resume_after_a_pause(harness, vehicle, assert_matches_predictor):
    vehicle.paused = True
    harness.wait_for_graph(LaneGraph.UNAVAILABLE, "the bag has stopped")
    vehicle.paused = False
    assert_matches_predictor(harness.wait_for_graph())


def test_clock_diagnostic_warns_until_clock_is_published(harness, vehicle):
    harness.wait_for_diagnostic("clock", WARN, "use_sim_time")
    publisher, clock = harness.node.create_publisher(Clock, "/clock", 1), harness.node.get_clock()
    timer = harness.node.create_timer(
        0.1, lambda: publisher.publish(Clock(clock=clock.now().to_msg()))
    )
    harness.wait_for_diagnostic("clock", OK)
    harness.node.destroy_timer(timer)


def test_best_effort_publishers_are_received(harness, small_drive, assert_matches_predictor):
    harness.start_vehicle(*small_drive, qos=qos_profile_sensor_data)
    assert_matches_predictor(harness.wait_for_graph())


def test_latched_camera_info_is_received(harness, vehicle):
    camera = vehicle.cameras[FRONT]
    info, camera.info = camera.info, None
    qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    publisher = harness.vehicle_node.create_publisher(
        CameraInfo, f"camera/{FRONT}/camera_info", qos
    )
    publisher.publish(edit_serialized(info, CameraInfo, distortion_model="latched", d=[0.1]))
    harness.wait_for_graph(LaneGraph.DEGRADED, "'latched'")


def test_wrong_transport_is_reported_with_the_fix(harness, small_drive):
    raw_images = {name: decode_image(image)[0] for name, image in small_drive.frames[0].items()}
    harness.start_vehicle(small_drive.rig, [raw_images])
    harness.wait_for_graph(LaneGraph.UNAVAILABLE, "has raw images. Set `transport` to raw.")


def test_heavy_image_loss_is_reported_with_the_fix(harness, vehicle):
    camera, rng = vehicle.cameras[FRONT], np.random.default_rng(0)
    timer = harness.node.create_timer(
        0.1, lambda: setattr(camera, "cycle_interval", rng.integers(2))
    )
    harness.wait_for_diagnostic("transport", WARN, "FASTRTPS_DEFAULT_PROFILES_FILE")
    harness.node.destroy_timer(timer)
    harness.wait_for_log("many images are lost")


def test_diagnostics_report_the_model_counts_stage_times_and_rates(harness, vehicle):
    graph_values = harness.wait_for_diagnostic("lane graph", OK)
    assert graph_values["model"] == "demo"
    assert int(graph_values["sets"]) >= int(graph_values["graphs"]) > 0
    assert {"sets dropped for a slow model", "decoder time (ms)"} <= graph_values.keys()
    camera_values = harness.wait_for_diagnostic("camera ring_side_left", OK)
    assert float(camera_values["rate (Hz)"]) > 0
    assert float(camera_values["age (s)"]) >= 0


def test_late_chained_and_changing_transforms_are_used(
    harness, small_drive, vehicle, assert_matches_predictor
):
    rig, mock_camera = small_drive.rig, vehicle.cameras[FRONT]
    mock_camera.info = make_info_in_frame(mock_camera, "optical")
    harness.wait_for_graph(LaneGraph.DEGRADED, "'optical'")

    base_from_mast, camera = Pose.planar(0.5, 0.2, 0.3), rig.select_cameras([FRONT]).cameras[0]
    mast_from_camera = base_from_mast.inverse() @ camera.ego_from_camera
    vehicle.tf_static_publisher.publish(make_tf_message("optical", mast_from_camera, "mast"))
    tf_publisher = harness.node.create_publisher(TFMessage, "/tf", qos_profile_sensor_data)
    other_cameras = rig.select_cameras(rig.names[1:]).cameras
    for yaw in Pose(), Pose.planar(0, 0, 0.05):
        # Published periodically, because messages from before discovery are lost.
        message = make_tf_message("mast", yaw @ base_from_mast)
        timer = harness.node.create_timer(0.02, partial(tf_publisher.publish, message))
        harness.wait_for_graph()
        harness.wait_for_graph()
        rotated = replace(camera, ego_from_camera=yaw @ camera.ego_from_camera)
        assert_matches_predictor(harness.wait_for_graph(), Rig((rotated, *other_cameras)))
        harness.node.destroy_timer(timer)


def get_graph_for_modified_cameras(harness, drive, modify_camera):
    """Publish the (pixels, `CameraInfo` fields) that `modify_camera(pixels, camera)` returns."""
    for camera in drive.rig.cameras:
        pixels, info_fields = modify_camera(decode_image(drive.frames[0][camera.name])[0], camera)
        header = make_header(
            get_message_class, 0, get_optical_frame_id(camera.name, simulated=True)
        )
        image = make_image_message(header, encode_image(pixels, "PNG"))
        mock_camera = harness.vehicle.cameras[camera.name]
        mock_camera.images = [serialize_message(image)]
        mock_camera.info = edit_serialized(mock_camera.info, CameraInfo, **info_fields)
    return graph_from_message(harness.wait_for_graph())


@pytest.mark.parametrize(
    "lens",
    [
        Lens("plumb_bob", (-0.25, 0.08, 0.004, -0.003, 0)),
        Lens("rational_polynomial", (0.3, 0.05, 0.002, 0.002, 0, 0.6, 0.1, 0)),
        Lens("equidistant", (0.03, -0.01, 0, 0)),
    ],
    ids=lambda lens: lens.model,
)
def test_lens_distortion_is_corrected(harness, vehicle, small_drive, demo_predictor, lens):
    expected = demo_predictor(small_drive.frames[0], small_drive.rig)

    def measure_error_m(**info_fields):
        graph = get_graph_for_modified_cameras(
            harness,
            small_drive,
            lambda pixels, camera: (distort_image(pixels, camera, lens), info_fields),
        )
        return measure_lane_offset_m(graph, expected)

    uncorrected_m = measure_error_m()
    corrected_m = measure_error_m(distortion_model=lens.model, d=lens.coefficients)
    assert corrected_m < 0.05
    assert uncorrected_m > 3 * corrected_m


def test_roi_and_binning_are_applied(harness, vehicle, small_drive, demo_predictor):
    cropped_images, cropped_cameras = {}, []

    def crop_camera(pixels, camera):
        """Keep the rows below the optical axis, as an ROI on a sensor of twice the resolution."""
        sensor = camera.resize(2 * camera.width_px, 2 * camera.height_px)
        left, top = 8, int(camera.intrinsics[1, 2]) + 2
        width, height = camera.width_px - left, camera.height_px - top
        cropped_images[camera.name] = pixels[top:, left:]
        cropped_cameras.append(camera.crop(left, top, width, height))
        return pixels[top:, left:], {
            "width": sensor.width_px,
            "height": sensor.height_px,
            "k": sensor.intrinsics.ravel(),
            "roi": RegionOfInterest(
                x_offset=2 * left, y_offset=2 * top, width=2 * width, height=2 * height
            ),
            "binning_x": 2,
            "binning_y": 2,
        }

    graph = get_graph_for_modified_cameras(harness, small_drive, crop_camera)
    assert (
        measure_lane_offset_m(graph, demo_predictor(cropped_images, Rig(tuple(cropped_cameras))))
        < 0.002
    )


def test_overlay_shows_lanes_only_while_available(harness, vehicle):
    overlays = []
    subscription = harness.node.create_subscription(
        Image, "georeformer/overlay", lambda image: overlays.append(image), 1
    )

    def count_centerline_pixels():
        pixels = np.frombuffer(overlays[-1].data, np.uint8).reshape(-1, overlays[-1].width, 3)
        return (pixels[:500] == CENTERLINE_RGB).all(axis=-1).sum()  # the legend is below row 500

    harness.wait_until(lambda: overlays and count_centerline_pixels() > 200)
    assert harness.find_cycle(overlays[-1]) is not None
    vehicle.paused = True
    harness.wait_until(lambda: count_centerline_pixels() == 0)
    harness.node.destroy_subscription(subscription)
