"""The report files of `georeformer drive`."""

import json

import PIL.Image
import pytest

from georeformer_core.closed_loop.episode import ARRIVED
from support.command import run_command
from support.vector_maps import make_lane, make_map, write_lanelet2_map


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("drive")
    assert run_command("drive", "--routes", 1, "--length", 80, "--out", directory) is None
    return directory


@pytest.fixture(scope="module")
def report(output_directory):
    return json.loads((output_directory / "drive.json").read_text())


def test_bundled_model_completes_a_route(report):
    assert report["outcomes"] == {ARRIVED: 1}


def test_tracking_reduces_jitter(report):
    metrics = report["postprocess"]
    assert 0 < metrics["tracked"]["jitter_cm"] < metrics["raw"]["jitter_cm"]


def test_animation_covers_the_route(output_directory):
    with PIL.Image.open(output_directory / "drive.gif") as animation:
        assert animation.n_frames > 20


def test_map_that_is_too_short_for_a_route_is_rejected(tmp_path):
    map_path = tmp_path / "short.osm"
    write_lanelet2_map(make_map(make_lane((0, 0), (10, 0))), map_path)
    message = run_command("drive", "--maps", map_path, "--routes", 2, "--out", tmp_path / "out")
    assert "all 2 routes ended at their start pose (2 reached the map's end)" in message
