import json

import numpy as np
import pytest

from georeformer_core.data.openlane import DataSet
from georeformer_core.hdmap.labeling import label_frame
from georeformer_core.hdmap.segment_map import FILE_NAME, read_segment_map
from support.command import run_command
from support.nuscenes_files import FRAME_COUNT, LOCATION, SCENES, VERSION, write_nuscenes
from support.reference import get_reference_path


@pytest.fixture
def dataroot(tmp_path):
    return write_nuscenes(tmp_path / "nuscenes")


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "data"


def run_conversion(dataroot, output_directory, *options, version=VERSION):
    arguments = "--dataroot", dataroot, "--version", version, "--out", output_directory
    return run_command("from-nuscenes", *arguments, *options)


@pytest.fixture
def frames(dataroot, output_directory):
    assert run_conversion(dataroot, output_directory) is None
    return list(DataSet(output_directory, "train"))


def test_only_key_frames_are_written(frames):
    assert [frame.key.segment for frame in frames] == sorted(SCENES * FRAME_COUNT)


def test_images_are_copied_unchanged(frames, dataroot):
    expected = (dataroot / "samples/scene-0001-1-CAM_FRONT.jpg").read_bytes()
    assert frames[1].read_cameras()[0]["CAM_FRONT"] == expected


def test_labels_are_in_the_ego_frame(frames):
    centerline = frames[0].labels.segments[0].centerline
    np.testing.assert_allclose(centerline[[0, -1]], [(-10, 0, 0), (50, 0, 0)], atol=1e-3)


def test_traffic_side_comes_from_the_map(frames):
    assert frames[0].traffic_side == "left"


def test_segment_map_reproduces_the_labels(frames, output_directory):
    vector_map = read_segment_map(output_directory / "train" / SCENES[1] / FILE_NAME)
    actual = label_frame(vector_map, frames[-1].world_from_ego).segments[0].centerline
    np.testing.assert_allclose(actual, frames[-1].labels.segments[0].centerline, atol=2e-3)


def test_splits_file_assigns_the_scenes(dataroot, output_directory, tmp_path):
    (tmp_path / "splits.json").write_text(json.dumps({"val": [SCENES[1]]}))
    assert run_conversion(dataroot, output_directory, "--splits", tmp_path / "splits.json") is None
    assert [*output_directory.glob("*/*")] == [output_directory / "val" / SCENES[1]]


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"train": ["scene-9999"]}, "such as scene-9999"),
        ({"train": [SCENES[0]], "val": [SCENES[0]]}, "is in both train and val"),
        ({"../up": [SCENES[0]]}, "cannot name a split"),
    ],
)
def test_invalid_splits_file_is_rejected(dataroot, output_directory, tmp_path, splits, message):
    (tmp_path / "splits.json").write_text(json.dumps(splits))
    assert message in run_conversion(
        dataroot, output_directory, "--splits", tmp_path / "splits.json"
    )


def test_scene_without_images_is_skipped(dataroot, output_directory, capsys):
    for path in dataroot.glob(f"samples/{SCENES[0]}*"):
        path.unlink()
    assert run_conversion(dataroot, output_directory) is None
    assert "Skipped 1 scenes" in capsys.readouterr().out


def test_failure_leaves_no_output(dataroot, output_directory):
    (dataroot / "samples/scene-0002-5-CAM_BACK.jpg").unlink()
    assert "scene-0002-5-CAM_BACK.jpg" in run_conversion(dataroot, output_directory)
    assert [*output_directory.parent.iterdir()] == [dataroot]


def test_existing_split_is_rejected(frames, dataroot, output_directory):
    assert "already exists" in run_conversion(dataroot, output_directory)


def test_missing_map_error_names_the_map_expansion(dataroot, output_directory):
    (dataroot / f"maps/expansion/{LOCATION}.json").unlink()
    assert "Extract nuScenes' map expansion" in run_conversion(dataroot, output_directory)


def test_truncated_table_error_names_the_file(dataroot, output_directory):
    path = dataroot / VERSION / "sample_data.json"
    path.write_text(path.read_text()[:-40])
    assert f"{path}: is not valid JSON" in run_conversion(dataroot, output_directory)


def test_unknown_version_lists_those_found(dataroot, output_directory):
    assert f"Versions found: {VERSION}" in run_conversion(
        dataroot, output_directory, version="v1.0-test"
    )


def test_poses_that_miss_the_map_are_rejected(tmp_path, output_directory):
    assert "median of 28.0 m" in run_conversion(
        write_nuscenes(tmp_path / "in", y=30), output_directory
    )


def test_real_boston_scene_drives_along_its_labeled_lanes(output_directory):
    assert run_conversion(get_reference_path("data/nuscenes"), output_directory) is None
    distances_m = [
        min(np.linalg.norm(segment.centerline, axis=1).min() for segment in frame.labels.segments)
        for frame in DataSet(output_directory, "train")
    ]
    assert np.median(distances_m) < 1.0
