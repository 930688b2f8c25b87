"""The nodes that the launch file creates. `launch` is mocked, since the ROS wheels lack it."""

import runpy
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from support.reference import ROOT

MOCKED_MODULES = (
    "ament_index_python.packages",
    "launch",
    "launch.actions",
    "launch_ros.actions",
    "launch_ros.parameter_descriptions",
)


@pytest.fixture
def create_nodes(monkeypatch):
    """Return a function from launch arguments to the keyword arguments of each `Node`."""
    mock_module = mock.Mock(
        Node=SimpleNamespace,
        ParameterValue=lambda value, value_type: value,
        get_package_share_directory=lambda _: ROOT,
        get_packages_with_prefixes=dict,
    )
    for name in MOCKED_MODULES:
        monkeypatch.setitem(sys.modules, name, mock_module)
    launch_file = runpy.run_path(str(ROOT / "launch/perception.launch.py"))
    defaults = {name: default for name, (default, _) in launch_file["ARGUMENTS"].items()}
    return lambda **arguments: launch_file["_create_nodes"](
        SimpleNamespace(launch_configurations=defaults | arguments)
    )


def test_default_launch_starts_only_the_node_without_overrides(create_nodes):
    (node,) = create_nodes()
    assert node.parameters == [str(ROOT / "config/perception.yaml"), {}]


def test_bag_starts_the_player_and_enables_sim_time(create_nodes):
    node, player = create_nodes(bag="drive", loop="true", model="demo", namespace="car")
    assert node.parameters[1] == {"model": "demo", "use_sim_time": True}
    assert player.arguments == ["drive", "--loop"]
    assert player.namespace == node.namespace == "car"


def test_use_sim_time_overrides_the_default_for_a_bag(create_nodes):
    node, _ = create_nodes(bag="drive", use_sim_time="False")
    assert node.parameters[1] == {"use_sim_time": False}


def test_traffic_side_overrides_the_parameter_file(create_nodes):
    (node,) = create_nodes(traffic_side="left")
    assert node.parameters[1] == {"traffic_side": "left"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rviz": "true"}, "needs RViz"),
        ({"rviz": "maybe"}, "true or false"),
        ({"traffic_side": "uk"}, "right or left"),
        ({"params_file": "missing.yaml"}, "is not a file"),
    ],
)
def test_invalid_argument_is_rejected(create_nodes, arguments, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        create_nodes(**arguments)
