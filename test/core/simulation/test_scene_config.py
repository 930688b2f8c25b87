"""The scene options (traffic side, map files, a data set's rig) in commands and in recipes."""

from dataclasses import replace

import numpy as np
import pytest

from georeformer_core import Pose, Rig
from georeformer_core.data.openlane import DataSet
from georeformer_core.hdmap.labeling import label_frame
from georeformer_core.hdmap.lane_matching import LaneMatcher
from georeformer_core.hdmap.map_files import read_map
from georeformer_core.hdmap.segment_map import FILE_NAME
from georeformer_core.simulation.map_library import MapLibrary
from georeformer_core.training.recipe import SimulationConfig
from georeformer_core.training.simulated_dataset import SimulatedDataset
from support.command import run_command
from support.examples import collect_points, make_small_rig, make_tiny_config
from support.small_scenes import simulate_small
from support.vector_maps import make_two_way_road, write_lanelet2_map

GROUND_Z = -0.4


def make_custom_rig():
    """Return two cameras with names that no built-in rig has, and the road at `GROUND_Z`."""
    offset = Pose(translation=np.array([0, 0, GROUND_Z]))
    cameras = (
        replace(camera, name=name, ego_from_camera=offset @ camera.ego_from_camera)
        for camera, name in zip(make_small_rig().cameras[:2], ("nose", "corner"), strict=True)
    )
    return Rig(tuple(cameras), GROUND_Z)


def read_segment_map(frame):
    return read_map(frame.path.parent.parent / FILE_NAME)


@pytest.fixture(scope="module")
def left_hand_map_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("maps") / "left.osm"
    write_lanelet2_map(make_two_way_road("left"), path)
    return path


@pytest.fixture(scope="module")
def left_hand_dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("left")
    return simulate_small(root, frames=2, rig=make_custom_rig(), traffic_side="left")


def test_left_hand_town_is_recorded_with_its_traffic_side(left_hand_dataset):
    frame = next(iter(left_hand_dataset))
    assert frame.traffic_side == "left"
    assert LaneMatcher(read_segment_map(frame)).infer_traffic_side() == "left"


def test_segment_map_reproduces_the_labels(left_hand_dataset):
    for frame in left_hand_dataset:
        labels = label_frame(read_segment_map(frame), frame.world_from_ego, frame.ground_z)
        np.testing.assert_allclose(collect_points(labels), collect_points(frame.labels), atol=0.01)
        np.testing.assert_array_equal(labels.topology, frame.labels.topology)


def test_varied_look_writes_no_segment_map(left_hand_map_path, tmp_path):
    maps = MapLibrary(left_hand_map_path)
    simulate_small(tmp_path, look="varied", rig=make_custom_rig(), maps=maps)
    assert not list(tmp_path.rglob(FILE_NAME))


def test_simulate_uses_the_rig_of_a_data_set(left_hand_dataset, tmp_path):
    options = "--out", tmp_path, "--scenes", 1, "--frames", 1, "--rig", left_hand_dataset.root
    assert run_command("simulate", *options) is None
    expected_rig = next(iter(left_hand_dataset)).read_rig()
    assert next(iter(DataSet(tmp_path, "train"))).read_rig() == expected_rig


@pytest.mark.parametrize(
    ("rig", "message"), [("seven", "Give ring, six, any, or"), (".", "has no <split>/<segment>")]
)
def test_invalid_rig_option_is_rejected(tmp_path, monkeypatch, rig, message):
    monkeypatch.chdir(tmp_path)
    assert message in run_command("simulate", "--out", "data", "--rig", rig)


def test_drive_accepts_a_map_and_a_rig(left_hand_dataset, left_hand_map_path, tmp_path):
    scene_options = "--maps", left_hand_map_path, "--rig", left_hand_dataset.root
    route_options = "--routes", 1, "--length", 10
    assert run_command("drive", "--out", tmp_path / "out", *scene_options, *route_options) is None


def test_recipe_renders_a_map_through_the_rig_of_a_data_set(left_hand_dataset, left_hand_map_path):
    simulation = SimulationConfig(
        maps=left_hand_map_path, rig=left_hand_dataset.root, towns=1, frames_per_epoch=1
    )
    dataset = SimulatedDataset(make_tiny_config("ground"), simulation)
    sample = dataset.get_sample(0, np.random.default_rng(0))
    assert (dataset.traffic_side, sample.preprocessor.mirrored) == ("left", True)
    assert sample.preprocessor.rig.names == ("corner", "nose")
    assert [crop.shape[1::-1] for crop in sample.crops] == [
        window.camera.size_px for window in sample.preprocessor.windows
    ]
    np.testing.assert_allclose(collect_points(sample.labels)[:, 2], GROUND_Z)
