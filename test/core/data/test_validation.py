import json

import numpy as np
import pytest

from georeformer_core import Camera, InputError, Pose, Rig
from georeformer_core.data.openlane import DataSet
from georeformer_core.data.validation import check_split, group_problems
from support.command import run_command
from support.reference import get_reference_path

with_real_datasets = pytest.mark.parametrize(
    ("dataset_name", "split"),
    [("argoverse_frames", "test"), ("nuscenes_frame", "test"), ("carla_frames", "val")],
)


def read_info_files(root):
    """Return the sorted paths of a data set's info files, and their parsed contents."""
    paths = sorted(root.rglob("*-ls.json"))
    return paths, [json.loads(path.read_text()) for path in paths]


def write_info_files(paths, infos):
    for path, info in zip(paths, infos, strict=True):
        path.write_text(json.dumps(info))


def test_check_accepts_valid_dataset_and_writes_calibration_images(
    simulated_root, tmp_path, capsys
):
    assert run_command("check", "--data", simulated_root, "--pictures", tmp_path) is None
    assert "val: frames 6, labeled 6, segments 2, problems 0" in capsys.readouterr().out
    file_names = sorted(path.name for path in tmp_path.iterdir())
    assert len(file_names) == 4
    assert file_names[::2] == ["val_00000.png", "val_00001.png"]


def test_check_reports_all_errors_in_one_pass(dataset_copy, tmp_path, capsys):
    paths, infos = read_info_files(dataset_copy)

    def get_image_path(frame_index, camera_name):
        return dataset_copy / infos[frame_index]["sensor"][camera_name]["image_path"]

    # Frame 0: four errors in one file.
    sensors = infos[0]["sensor"]
    sensors["ring_front_left"]["extrinsic"]["translation"] = [1500, 200, 1700]
    sensors["ring_rear_left"]["extrinsic"]["rotation"][0][0] = 5
    del sensors["ring_side_left"]["intrinsic"]
    infos[0]["annotation"]["topology_lsls"].pop()
    # Frame 1: a camera is missing.
    del infos[1]["sensor"]["ring_side_right"]
    # Frame 2: no annotation, and an invalid calibration whose image is missing too.
    del infos[2]["annotation"]
    infos[2]["sensor"]["ring_side_left"]["extrinsic"]["translation"][2] = 17
    get_image_path(2, "ring_side_left").unlink()
    # Frame 3: a centerline in millimeters.
    for point in infos[3]["annotation"]["lane_segment"][0]["centerline"]:
        point[:] = [1000 * coordinate for coordinate in point]
    write_info_files(paths, infos)
    # Frame 4: invalid JSON.
    paths[4].write_text("{")
    # Frame 5: a stray info file, a missing image and a truncated image.
    paths[5].with_name("copy of 1-ls.json").touch()
    get_image_path(5, "ring_front_center").unlink()
    truncated_path = get_image_path(5, "ring_front_left")
    truncated_path.write_bytes(truncated_path.read_bytes()[:5000])

    assert run_command("check", "--data", dataset_copy, "--pictures", tmp_path / "images") == 1

    summary, *error_lines = capsys.readouterr().out.splitlines()
    expected_errors = [
        (paths[0], "ring_front_left: it is 2276 m from the vehicle's origin"),
        (paths[0], "ring_rear_left: the rotation is not"),
        (paths[0], "ring_side_left: intrinsic"),
        (paths[0], "topology_lsls has shape"),
        (paths[1], "has no camera ring_side_right"),
        (paths[2], "has no annotation"),
        (paths[2], "ring_side_left: it is 17 m above the road"),
        (get_image_path(2, "ring_side_left"), "cannot be read"),
        (paths[3], "must be in meters"),
        (paths[4], "Invalid JSON"),
        ("copy of 1", "the file name must be <timestamp>-ls.json"),
        (get_image_path(5, "ring_front_center"), "cannot be read"),
        (truncated_path, "damaged"),
    ]
    assert summary.endswith(f"problems {len(expected_errors)}")
    for path, message in expected_errors:
        assert any(str(path) in line and message in line for line in error_lines), message


def test_check_split_detects_transposed_rotations(dataset_copy):
    paths, infos = read_info_files(dataset_copy)
    for sensor in infos[0]["sensor"].values():
        sensor["extrinsic"]["rotation"] = np.transpose(sensor["extrinsic"]["rotation"]).tolist()
    write_info_files(paths, infos)
    problems = check_split(dataset_copy, "val").problems
    assert any("rotations are transposed" in problem for problem in problems)


def test_check_split_detects_intrinsics_of_rescaled_image(dataset_copy):
    paths, infos = read_info_files(dataset_copy)
    intrinsic = infos[0]["sensor"]["ring_side_left"]["intrinsic"]
    intrinsic["K"] = (np.array(intrinsic["K"]) * [[0.5], [0.5], [1]]).tolist()
    write_info_files(paths, infos)
    (problem,) = check_split(dataset_copy, "val").problems
    assert problem.startswith(f"{paths[0]}: camera ring_side_left: the principal point of K")


def test_check_detects_segment_in_two_splits(simulated_root, tmp_path, capsys):
    paths, _ = read_info_files(simulated_root)
    frame_list = tmp_path / "frames.json"
    frame_list.write_text(
        json.dumps({"train": {"00000": [paths[0].name]}, "val": {"00000": [paths[1].name]}})
    )
    assert run_command("check", "--data", simulated_root, "--frames", frame_list, "--drawn", 0) == 1
    assert "segment val/00000 is in train and val" in capsys.readouterr().out


def test_group_problems_ignores_paths_and_numbers():
    problems = ["a.json: is 17 m high", "b.json: has no annotation", "c.json: is -0.5 m high"]
    assert group_problems(problems) == [[problems[0], problems[2]], [problems[1]]]


@with_real_datasets
def test_check_split_accepts_real_calibrations(dataset_name, split):
    assert check_split(get_reference_path(f"data/{dataset_name}"), split).problems == []


@with_real_datasets
def test_real_calibrations_are_rejected_if_inverted_or_in_wrong_units(dataset_name, split):
    rig = next(iter(DataSet(get_reference_path(f"data/{dataset_name}"), split))).read_rig()
    for camera in rig.cameras:
        pose = camera.ego_from_camera
        normalized_intrinsics = camera.intrinsics / [[camera.width_px], [camera.height_px], [1]]
        for intrinsics, extrinsics, message in [
            (camera.intrinsics, pose.inverse(), "is inverted"),
            (camera.intrinsics, Pose(pose.rotation, pose.translation * 10), "in meters"),
            (normalized_intrinsics, pose, "Give K in pixels"),
        ]:
            with pytest.raises(InputError, match=f"{camera.name}: .*{message}"):
                Rig((Camera(camera.name, *camera.size_px, intrinsics, extrinsics),), rig.ground_z)
