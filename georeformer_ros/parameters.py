"""Declares the fields of `NodeSettings` as ROS parameters, and reads them back."""

import sys
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

from pydantic import BaseModel
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from georeformer_core.runtime.parameters import (
    ParsedParameters,
    check_parameter_files,
    parse_parameters,
)
from georeformer_core.runtime.settings import CameraSettings, NodeSettings


def declare_parameters(node: Node) -> None:
    """Declare the undeclared parameters, including `camera.<name>.*` for the current `cameras`."""
    _declare_fields(node, NodeSettings, "")
    names = node.get_parameter("cameras").value
    for name in names if isinstance(names, list) else ():
        _declare_fields(node, CameraSettings, f"camera.{name}.")


def read_parameters(node: Node, changes: Mapping[str, object] | None = None) -> ParsedParameters:
    """Return the node's settings as they would be after `changes`.

    Raises:
        InputError: If a value is invalid or a name is misspelled.
    """
    # The overrides include undeclared names, which is how a misspelled name is found.
    parameters = node._parameter_overrides | node.get_parameters_by_prefix("")
    values = {name: parameter.value for name, parameter in parameters.items()}
    return parse_parameters(values | dict(changes or {}))


def read_autostart(node: Node) -> bool:
    """Return `autostart` without validating the other parameters, which configuring does."""
    return parse_parameters({"autostart": node.get_parameter("autostart").value}).settings.autostart


def check_command_line_files(node: Node) -> None:
    """Raise `InputError` if a `--params-file` has this node's parameters under another name."""
    paths = [Path(path) for flag, path in pairwise(sys.argv) if flag == "--params-file"]
    check_parameter_files(paths, node.get_fully_qualified_name())


def _declare_fields(node: Node, model: type[BaseModel], prefix: str) -> None:
    for name, field in model.model_fields.items():
        if field.description and not node.has_parameter(prefix + name):
            default = list(field.default) if isinstance(field.default, tuple) else field.default
            # `read_parameters` checks the types. Unlike rclpy, it accepts 0 for 0.0.
            descriptor = ParameterDescriptor(description=field.description, dynamic_typing=True)
            node.declare_parameter(prefix + name, default, descriptor)
