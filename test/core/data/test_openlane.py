import json

import numpy as np
import pytest

from georeformer_core import InputError
from georeformer_core.data.openlane import DataSet
from support.examples import collect_points
from support.reference import get_reference_path


@pytest.mark.parametrize(
    ("dataset_name", "split", "frame_count", "camera_count", "ground_z", "is_labeled"),
    [
        ("argoverse_frames", "test", 2, 7, -0.33, False),
        ("nuscenes_frame", "test", 1, 6, 0, False),
        ("carla_frames", "val", 2, 7, 0, True),
    ],
)
def test_third_party_dataset_loads_unmodified(
    dataset_name, split, frame_count, camera_count, ground_z, is_labeled
):
    frames = list(DataSet(get_reference_path(f"data/{dataset_name}"), split))
    assert len(frames) == frame_count
    for frame in frames:
        images, rig = frame.read_cameras()
        assert len(images) == camera_count
        assert rig.ground_z == ground_z
        assert (frame.labels is not None) == is_labeled


def test_crossings_have_four_corners_and_exclude_road_edges():
    frame = next(iter(DataSet(get_reference_path("data/carla_frames"), "val")))
    assert [crossing.outline.shape for crossing in frame.labels.crossings] == [(4, 3)]


@pytest.mark.parametrize(
    ("split", "frame_count", "is_labeled"),
    [("train", 64, True), ("val", 64, True), ("test", 40, False)],
)
def test_centerline_task_dataset_loads(split, frame_count, is_labeled):
    frames = list(DataSet(get_reference_path("data/openlane_centerlines"), split))
    assert [frame.centerlines is not None for frame in frames] == [is_labeled] * frame_count
    assert {len(frame.sensors) for frame in frames} == {7}


@pytest.mark.parametrize(
    ("split", "message"),
    [("train", "lane-segment"), ("val", "lane-segment"), ("test", "no annotation")],
)
def test_require_labels_names_missing_annotation(split, message):
    frame = next(iter(DataSet(get_reference_path("data/openlane_centerlines"), split)))
    with pytest.raises(InputError, match=message):
        frame.require_labels()


def test_windows_and_macos_file_artifacts_are_ignored(simulated_root, dataset_copy):
    for path in list(dataset_copy.rglob("*-ls.json")):
        text = json.dumps(json.loads(path.read_text()), indent=1).replace("/", "\\\\")
        path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
        path.with_name(f"._{path.name}").write_bytes(b"\0\5")
    (dataset_copy / "val/.DS_Store").touch()
    (dataset_copy / "val/__MACOSX/00000/info").mkdir(parents=True)

    frame_pairs = zip(DataSet(dataset_copy, "val"), DataSet(simulated_root, "val"), strict=True)
    for actual, expected in frame_pairs:
        assert actual.read_cameras() == expected.read_cameras()
        np.testing.assert_array_equal(
            collect_points(actual.labels), collect_points(expected.labels)
        )


def get_sensor(info):
    return info["sensor"]["ring_rear_left"]


def get_first_segment(info):
    return info["annotation"]["lane_segment"][0]


@pytest.mark.parametrize(
    ("corrupt_info", "message"),
    [
        (lambda info: get_sensor(info).pop("extrinsic"), "ring_rear_left: extrinsic"),
        (
            lambda info: get_sensor(info)["extrinsic"]["rotation"].pop(),
            "ring_rear_left: the rotation",
        ),
        (lambda info: info["annotation"].pop("area"), "area: Field required"),
        (lambda info: info["annotation"]["topology_lsls"].pop(), "topology_lsls has shape"),
        (lambda info: get_first_segment(info).pop("left_laneline_type"), "_type: Field required"),
        (lambda info: get_first_segment(info).update(left_laneline_type=7), "left_laneline_type"),
        (lambda info: get_first_segment(info).update(centerline=[[0, 0]]), "0.centerline"),
        (lambda info: get_first_segment(info).update(centerline=[[None] * 3] * 2), "finite"),
    ],
)
def test_invalid_info_file_error_names_file_and_key(dataset_copy, corrupt_info, message):
    path = next(dataset_copy.rglob("*-ls.json"))
    info = json.loads(path.read_text())
    corrupt_info(info)
    path.write_text(json.dumps(info))
    with pytest.raises(InputError, match=f"{path}: .*{message}"):
        list(DataSet(dataset_copy, "val"))
