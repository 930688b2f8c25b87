"""Launches the perception node and, optionally, the bag player and RViz."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_share_directory, get_packages_with_prefixes
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchContext, LaunchDescription

PACKAGE = "georeformer_ros"
CONFIG_DIRECTORY = Path(get_package_share_directory(PACKAGE)) / "config"
ARGUMENTS = {  # name: (default, description)
    "model": ("", "A model file, demo, lanesegnet or hf://owner/name. If empty, see params_file."),
    "traffic_side": ("", "right or left. If empty, params_file or else the model sets it."),
    "bag": ("", "A rosbag2 bag to play once the node is ready."),
    "loop": ("false", "Restart the bag when it ends."),
    "rviz": ("false", "Show the markers in RViz."),
    "params_file": (str(CONFIG_DIRECTORY / "perception.yaml"), "The node's parameter file."),
    "namespace": ("", "The namespace of the node, its topics and the bag's topics."),
    "use_sim_time": ("", "Use /clock. If empty, it is true with a bag, or else as in params_file."),
}


def generate_launch_description() -> LaunchDescription:
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=_create_nodes)])


def _create_nodes(context: LaunchContext) -> list[Node]:
    arguments = context.launch_configurations
    params_file = Path(arguments["params_file"]).expanduser()
    if not params_file.is_file():  # launch_ros would only warn
        raise FileNotFoundError(f"params_file:={params_file} is not a file. Check the path.")
    use_rviz = _parse_boolean(arguments, "rviz")
    if use_rviz and "rviz2" not in get_packages_with_prefixes():
        # Any later, this error would end the launch and leave the perception node running.
        raise FileNotFoundError("rviz:=true needs RViz. Install ros-<distro>-rviz2.")

    clock_parameters = {}
    if arguments["use_sim_time"]:
        clock_parameters["use_sim_time"] = _parse_boolean(arguments, "use_sim_time")
    elif arguments["bag"]:
        clock_parameters["use_sim_time"] = True
    overrides = {}
    if arguments["model"]:
        overrides["model"] = ParameterValue(arguments["model"], value_type=str)
    if traffic_side := arguments["traffic_side"]:
        if traffic_side not in ("right", "left"):
            raise ValueError(f"traffic_side:={traffic_side} must be right or left.")
        overrides["traffic_side"] = traffic_side
    common_options = {"namespace": arguments["namespace"], "output": "screen"}

    nodes = [
        Node(
            package=PACKAGE,
            executable="perception_node",
            name="georeformer",
            parameters=[str(params_file), overrides | clock_parameters],
            on_exit=_raise_on_failure,
            **common_options,
        )
    ]
    if arguments["bag"]:
        loop_options = ["--loop"] if _parse_boolean(arguments, "loop") else []
        nodes.append(
            Node(
                package=PACKAGE,
                executable="player",
                arguments=[arguments["bag"], *loop_options],
                on_exit=_raise_on_failure,
                **common_options,
            )
        )
    if use_rviz:
        nodes.append(
            Node(
                package="rviz2",
                executable="rviz2",
                arguments=["-d", str(CONFIG_DIRECTORY / "perception.rviz")],
                parameters=[clock_parameters],
                **common_options,
            )
        )
    return nodes


def _parse_boolean(arguments: Mapping[str, str], name: str) -> bool:
    value = arguments[name].lower()
    if value not in ("true", "false", "1", "0"):
        raise ValueError(f"{name}:={arguments[name]} must be true or false.")
    return value in ("true", "1")


def _raise_on_failure(event: Any, context: LaunchContext) -> None:
    # Only an exception gives `ros2 launch` a nonzero exit status.
    if event.returncode and not context.is_shutdown:
        raise RuntimeError(
            f"{event.process_name} exited with status {event.returncode}. See its error above."
        )
