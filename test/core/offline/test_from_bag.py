from dataclasses import replace

import cv2
import numpy as np
import pytest

from georeformer_core.data.openlane import DataSet
from georeformer_core.geometry.camera import Camera, Lens, Rig
from georeformer_core.geometry.pose import Pose
from georeformer_core.hdmap.labeling import label_frame
from georeformer_core.hdmap.segment_map import FILE_NAME, read_segment_map
from georeformer_core.utils import parallel
from georeformer_core.utils.images import decode_image, encode_image, read_image_format
from support.command import run_command
from support.site_bags import PERIOD_NS, START_NS, BagFrame, write_frames_to_bag, write_site
from support.vector_maps import (
    make_lane,
    make_map,
    make_pose,
    make_two_way_road,
    write_lanelet2_map,
)

FRONT = Camera(
    "front",
    160,
    120,
    np.array([[100, 0, 80], [0, 100, 60], [0, 0, 1]]),
    Pose(np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]]), np.array([1, 0, 1.5])),
)
REAR = replace(
    FRONT, name="rear", ego_from_camera=make_pose(0, 0, yaw=np.pi) @ FRONT.ego_from_camera
)
RIG = Rig((FRONT, REAR))
PIXELS = np.random.default_rng(0).integers(0, 255, (120, 160, 3), np.uint8)
JPEG = encode_image(PIXELS)
ROAD = make_two_way_road()


def make_frames(poses, image=JPEG):
    images = dict.fromkeys(RIG.names, image)
    return [BagFrame(START_NS + i * PERIOD_NS, pose, images) for i, pose in enumerate(poses)]


def make_eastbound_frames(frame_count=4, y=0.0, **pose_values):
    return make_frames([make_pose(10 + 2.5 * i, y, **pose_values) for i in range(frame_count)])


class Converter:
    """Writes a bag and a map in `directory`, and runs `from-bag` on them."""

    def __init__(self, directory):
        self.directory, self.output = directory, directory / "data"

    def run_command(self, frames, *options, vector_map=ROAD, rig=RIG, name="drive", **bag_options):
        bag_path = self.directory / name
        if not bag_path.exists():
            write_frames_to_bag(bag_path, rig, frames, **bag_options)
        if vector_map is not None:
            options += "--map", write_lanelet2_map(vector_map, self.directory / "map.osm")
        arguments = "--bag", bag_path, "--out", self.output, "--cameras", ",".join(rig.names)
        return run_command("from-bag", *arguments, *options)

    def convert_frames(self, *arguments, **options):
        assert self.run_command(*arguments, **options) is None
        return list(DataSet(self.output, "train"))


@pytest.fixture
def converter(tmp_path):
    return Converter(tmp_path)


def get_positions(frames):
    return [round(frame.world_from_ego.translation[0], 3) for frame in frames]


@pytest.mark.parametrize("side", ["right", "left"])
def test_simulated_site_gives_the_simulators_labels_and_side(tmp_path, side):
    site = write_site(tmp_path, side, frame_count=2)
    options = "--bag", site.bag_path, "--map", site.map_path, "--cameras", ",".join(site.rig.names)
    assert run_command("from-bag", *options, "--out", tmp_path / "data") is None
    for frame, recorded in zip(DataSet(tmp_path / "data", "train"), site.frames, strict=True):
        expected = label_frame(site.vector_map, recorded.pose)
        assert (frame.traffic_side, frame.labels.topology.sum()) == (side, expected.topology.sum())
        for segment, expected_segment in zip(frame.labels.segments, expected.segments, strict=True):
            np.testing.assert_allclose(
                segment.centerline[[0, -1]], expected_segment.centerline[[0, -1]], atol=0.2
            )


def test_pinhole_jpegs_and_calibration_are_copied_unchanged(converter):
    images, rig = converter.convert_frames(make_eastbound_frames())[0].read_cameras()
    assert images == {"front": JPEG, "rear": JPEG}
    np.testing.assert_allclose(rig.cameras[1].image_from_ego, REAR.image_from_ego, atol=1e-9)


@pytest.mark.parametrize(
    ("image", "transport"),
    [(PIXELS, "raw"), (encode_image(PIXELS, "PNG"), "compressed")],
    ids=["raw", "png"],
)
def test_other_encodings_become_jpeg(converter, image, transport):
    frames = make_frames([make_pose(10, 0)], image)
    (frame,) = converter.convert_frames(frames, "-p", f"transport:={transport}")
    assert read_image_format(frame.read_cameras()[0]["front"]) == "jpeg"


def test_distorted_point_moves_to_its_pinhole_pixel(converter):
    lens, point = Lens("plumb_bob", (-0.3, 0.05, 0, 0, 0)), np.array([[0.6, 0.4, 1]])
    zero, image = np.zeros(3), np.zeros_like(PIXELS)
    pixel = cv2.projectPoints(point, zero, zero, FRONT.intrinsics, np.array(lens.coefficients))[0]
    cv2.circle(image, pixel.ravel().round().astype(int).tolist(), 2, (255, 255, 255), -1)
    frames = [BagFrame(START_NS, make_pose(10, 0), {"front": encode_image(image)})]
    (frame,) = converter.convert_frames(frames, rig=Rig((replace(FRONT, lens=lens),)))
    bright = np.argwhere(decode_image(frame.read_cameras()[0]["front"])[0][..., 0] > 128)
    np.testing.assert_allclose(bright.mean(axis=0), (100, 140), atol=1)


def test_frames_are_selected_by_distance(converter):
    poses = [make_pose(x, 0) for x in (10, 10, 10, 11, 12.1, 13, 15)]
    assert get_positions(converter.convert_frames(make_frames(poses))) == [10, 12.1, 15]


def test_heading_change_selects_a_frame(converter):
    poses = [make_pose(10, 0), make_pose(10.5, 0, yaw=0.1), make_pose(11, 0, yaw=0.2)]
    assert get_positions(converter.convert_frames(make_frames(poses))) == [10, 11]


def test_zero_spacing_keeps_every_frame(converter):
    assert len(converter.convert_frames(make_frames([make_pose(10, 0)] * 3), "--spacing", 0)) == 3


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"images": {"front": JPEG}}, "with a missing camera"),
        ({"images": {"front": JPEG, "rear": JPEG[:2000]}}, "with an unusable image"),
        ({"images": {"front": JPEG, "rear": encode_image(PIXELS[:60])}}, "with an unusable image"),
        ({"pose": make_pose(15, -20)}, "off the mapped lanes"),
    ],
)
def test_unusable_frame_is_skipped_and_counted(converter, capsys, change, reason):
    frames = make_eastbound_frames()
    frames[2] = frames[2]._replace(**change)
    assert get_positions(converter.convert_frames(frames)) == [10, 12.5, 17.5]
    assert f"Skipped 1 frames {reason}" in capsys.readouterr().out


def test_frames_before_the_first_pose_are_skipped_and_counted(converter, capsys):
    frames = make_eastbound_frames()
    frames[0] = frames[0]._replace(pose=None)
    assert get_positions(converter.convert_frames(frames)) == [12.5, 15, 17.5]
    assert "Skipped 1 frames without a pose" in capsys.readouterr().out


def test_time_going_backwards_starts_a_new_segment(converter):
    frames = converter.convert_frames(make_eastbound_frames(8) * 2)
    assert [frame.key.segment for frame in frames] == ["drive"] * 8 + ["drive-2"] * 8


def test_second_bag_adds_a_segment(converter):
    converter.convert_frames(make_eastbound_frames(1))
    frames = converter.convert_frames(make_eastbound_frames(1), name="second drive")
    assert [frame.key.segment for frame in frames] == ["drive", "second_drive"]


def test_existing_segment_is_rejected(converter):
    converter.convert_frames(make_eastbound_frames(1))
    assert "the segment already exists" in converter.run_command(make_eastbound_frames(1))


def test_frames_are_unlabeled_without_a_map(converter):
    frames = converter.convert_frames(make_eastbound_frames(2), vector_map=None)
    assert [frame.labels for frame in frames] == [None, None]


def test_bag_without_poses_converts_without_a_map(converter):
    assert len(converter.convert_frames(make_frames([None] * 3), vector_map=None)) == 3


def test_bag_without_poses_cannot_be_labeled(converter):
    assert "Set `odom_topic`" in converter.run_command(make_frames([None] * 3))


def test_only_odometry_topic_is_used(converter):
    assert (
        len(converter.convert_frames(make_eastbound_frames(), odometry_topic="/localization/state"))
        == 4
    )


def test_ground_z_is_recorded_and_applied(converter):
    (frame,) = converter.convert_frames(make_eastbound_frames(1), "--ground-z", -0.35)
    assert frame.ground_z == frame.labels.segments[0].centerline[0, 2] == pytest.approx(-0.35)


def test_cameras_near_the_road_warn_about_ground_z(converter, capsys):
    converter.convert_frames(make_eastbound_frames(1), "--ground-z", 1.3)
    assert "only 0.20 m above the road" in capsys.readouterr().err


def test_traffic_side_that_contradicts_the_map_is_recorded_with_a_warning(converter, capsys):
    frames = converter.convert_frames(make_eastbound_frames(), "--traffic-side", "left")
    assert frames[0].traffic_side == "left"
    assert "have right-hand traffic" in capsys.readouterr().err


def test_unlabeled_frames_are_not_added_to_a_labeled_split(converter):
    converter.convert_frames(make_eastbound_frames(1))
    message = converter.run_command(
        make_eastbound_frames(1), "--segment", "second", vector_map=None
    )
    assert "has labeled frames. Give --map" in message


def test_traffic_side_option_is_recorded_without_a_map(converter):
    frames = converter.convert_frames(
        make_eastbound_frames(1), "--traffic-side", "left", vector_map=None
    )
    assert frames[0].traffic_side == "left"


def test_unknown_traffic_side_is_reported_and_not_recorded(converter, capsys):
    one_way = make_map(make_lane((0, 0), (50, 0)))
    assert (
        converter.convert_frames(make_eastbound_frames(1), vector_map=one_way)[0].traffic_side
        is None
    )
    assert "right-hand traffic is assumed" in capsys.readouterr().err


def test_stored_pose_and_segment_map_reproduce_the_labels_of_planar_poses(converter):
    slope = make_map(make_lane((0, 0, 100), (100, 0, 110)))
    frame = converter.convert_frames(make_eastbound_frames(), vector_map=slope)[-1]
    stored_map = read_segment_map(converter.output / "train/drive" / FILE_NAME)
    (segment,) = label_frame(stored_map, frame.world_from_ego).segments
    np.testing.assert_allclose(segment.centerline, frame.labels.segments[0].centerline, atol=2e-3)
    np.testing.assert_allclose(segment.centerline[-1], (50, 0, 0), atol=0.02)


@pytest.mark.parametrize(
    ("pose_values", "message"),
    [
        ({"y": -300}, "by a median of 300.0 m"),
        ({"yaw": np.pi}, "run against the map's lanes"),
        ({"y": -1.6}, "constant offset of 1.6 m"),
    ],
)
def test_wrong_poses_are_rejected_before_images_are_decoded(converter, pose_values, message):
    truncated = dict.fromkeys(RIG.names, JPEG[:2000])
    frames = [frame._replace(images=truncated) for frame in make_eastbound_frames(**pose_values)]
    assert message in converter.run_command(frames)


def test_failure_leaves_no_output(converter):
    assert "no usable frame" in converter.run_command(make_frames([make_pose(10, 0)], JPEG[:2000]))
    assert sorted(path.name for path in converter.directory.iterdir()) == ["drive", "map.osm"]


def test_origin_needs_a_map(converter):
    message = converter.run_command(make_eastbound_frames(), "--origin", "utm", vector_map=None)
    assert "--origin applies" in message


def test_worker_processes_write_every_frame(converter, monkeypatch):
    monkeypatch.setattr(parallel, "count_cores", lambda: 2)
    frames = converter.convert_frames(make_eastbound_frames(33))
    assert get_positions(frames) == [10 + 2.5 * i for i in range(33)]
