import re

import pytest
import yaml

from georeformer_core import InputError
from georeformer_core.runtime.parameters import (
    check_parameter_files,
    parse_parameters,
    read_parameter_file,
)
from georeformer_core.runtime.settings import CameraSettings, NodeSettings
from support.reference import ROOT

SECTION = "{ros__parameters: {cameras: [front], camera.front: {required: yes}, use_sim_time: true}}"
DEFAULT_FILE = ROOT / "config/perception.yaml"


@pytest.fixture
def write_file(tmp_path):
    def write_text(text):
        path = tmp_path / "parameters.yaml"
        path.write_text(text)
        return path

    return write_text


def test_default_file_parses_to_the_defaults():
    settings, ignored = parse_parameters(read_parameter_file(DEFAULT_FILE).values)
    assert (settings.model_copy(update={"camera": {}}), ignored) == (NodeSettings(), [])


def test_default_file_has_the_same_values_in_yaml_1_1():
    values = yaml.safe_load(DEFAULT_FILE.read_text())["/**"]["ros__parameters"]
    assert NodeSettings.model_validate(values) == NodeSettings()


def test_default_file_documents_every_parameter():
    keys = set(re.findall(r"(\w+):", DEFAULT_FILE.read_text()))
    assert keys >= {*NodeSettings.model_fields, *CameraSettings.model_fields}


@pytest.mark.parametrize(
    ("text", "namespace"),
    [
        (f"/**: {SECTION}", ""),
        (f"georeformer: {SECTION}\nplanner: {{ros__parameters: {{timeout: 9}}}}", ""),
        (f"/car/georeformer: {SECTION}", "/car"),
        (f"car: {{georeformer: {SECTION}}}", "/car"),
        (f"/**/georeformer: {SECTION}", ""),
    ],
    ids=["wildcard", "node name", "full name", "nested namespace", "wildcard namespace"],
)
def test_node_name_patterns_are_matched(write_file, text, namespace):
    file = read_parameter_file(write_file(text))
    settings, ignored = parse_parameters(file.values)
    assert (file.namespace, settings.timeout, ignored) == (namespace, 1.0, [])
    assert settings.get_camera("front").required


def test_reading_rejects_a_file_for_another_node(write_file):
    with pytest.raises(InputError, match="no parameters for the node /georeformer"):
        read_parameter_file(write_file(f"planner: {SECTION}"))


@pytest.mark.parametrize(
    "text",
    [
        "planner: {ros__parameters: {timeout: 1, horizon: 2, speed: 3}}",
        "/**: {ros__parameters: {cameras: !!python/tuple [front]}}",
    ],
    ids=["another node's parameters", "Python tags"],
)
def test_file_check_accepts(write_file, text):
    check_parameter_files([write_file(text)], "/car/georeformer")


def test_file_check_rejects_our_parameters_under_another_node_name(write_file):
    path = write_file(f"/**: {{ros__parameters: {{use_sim_time: true}}}}\ngeoreformer: {SECTION}")
    with pytest.raises(InputError, match="no parameters for the node /car/georeformer"):
        check_parameter_files([path], "/car/georeformer")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("groundz", "Did you mean ground_z"),
        ("camera.ring_side_left.requierd", "is unknown"),
        ("cameras.ring_side_left.required", "is unknown"),
        ("rectified", "Expected camera.<name>"),
        ("image_transport", "Did you mean transport"),
        ("camera.ring_front_centre.rectified", "ring_front_centre is not in `cameras`"),
        ("camera.side_left.required", "side_left is not in `cameras`"),
    ],
)
def test_misspelled_name_is_rejected(name, message):
    with pytest.raises(InputError, match=message):
        parse_parameters({name: True})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"cameras": ["front-left"]}, "'front-left' must start with a letter"),
        ({"cameras": ["front", "front"]}, "'front' is listed 2 times"),
        (
            {"camera.ring_side_left.image_topic": "/cam/0/image"},
            "image_topic: '/cam/0/image' is not a valid topic name",
        ),
        (
            {f"camera.ring_side_{side}.image_topic": "image" for side in ("left", "right")},
            "2 cameras",
        ),
        ({"sync_tolerance": 60}, "sync_tolerance"),
    ],
)
def test_invalid_value_is_rejected(values, message):
    with pytest.raises(InputError, match=message):
        parse_parameters(values)


def test_parameters_of_a_disabled_camera_are_ignored():
    values = {"cameras": ["cam1"], "camera.cam1.rectified": True, "camera.cam2.rectified": True}
    assert parse_parameters(values).ignored == ["camera.cam2.rectified"]
