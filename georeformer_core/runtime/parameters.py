"""Parses `NodeSettings` from ROS parameters: those of the node, or those in a parameter file."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from georeformer_core.runtime.settings import NODE_NAME, CameraSettings, NodeSettings
from georeformer_core.runtime.topics import resolve_name
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.files import read_text
from georeformer_core.utils.schema import parse_yaml, translate_validation_errors

_REFERENCE_HINT = "config/perception.yaml documents the parameters."
_PARAMETERS_KEY = "ros__parameters"
_BUILTIN_PARAMETERS = ("use_sim_time", "start_type_description_service", "qos_overrides")
_MIN_TYPO_SIMILARITY = 0.8  # the `difflib` ratio from which an unknown name counts as a typo


class ParsedParameters(NamedTuple):
    """The settings, and the names of the unknown parameters, which may be another node's."""

    settings: NodeSettings
    ignored: list[str]


class ParameterFile(NamedTuple):
    """The values by dotted name that a file gives our node, and the node's namespace."""

    values: dict[str, Any]
    namespace: str


def parse_parameters(values: Mapping[str, Any], source: object = "parameters") -> ParsedParameters:
    """Validate ROS parameters.

    Args:
        values: The values by dotted name, such as `camera.front.required`.
        source: Names the origin of the values in error messages.

    Raises:
        InputError: If a value is invalid, or a name looks like a typo of a known parameter, whose
            default would otherwise apply unnoticed.
    """
    # `ros2 param dump` writes an unset parameter as the string "null".
    remaining = {name: value for name, value in values.items() if value not in (None, "null")}
    fields = {name: remaining.pop(name) for name in NodeSettings.model_fields if name in remaining}
    with translate_validation_errors(source, _REFERENCE_HINT):
        cameras = NodeSettings.model_validate(fields).cameras
        camera_fields = {
            camera: {
                key: remaining.pop(name)
                for key in CameraSettings.model_fields
                if (name := f"camera.{camera}.{key}") in remaining
            }
            for camera in cameras
        }
        settings = NodeSettings.model_validate(fields | {"camera": camera_fields})

    ignored = [name for name in remaining if name.split(".")[0] not in _BUILTIN_PARAMETERS]
    for name in ignored:
        if problem := _diagnose_typo(name, values, cameras):
            raise InputError(f"{source}: {name} {problem} {_REFERENCE_HINT}")
    return ParsedParameters(settings, ignored)


def _diagnose_typo(name: str, values: Mapping[str, Any], cameras: tuple[str, ...]) -> str | None:
    """Return the error text if the unknown parameter `name` was probably meant for our node."""
    camera_keys = CameraSettings.model_fields
    match name.split("."):
        case ["camera", camera, key] if key in camera_keys:
            # The camera may be disabled on purpose, or its name may be a typo of a configured one.
            candidates = [other for other in cameras if not values.get(f"camera.{other}.{key}")]
            is_similar = get_close_matches(camera, candidates, 1, _MIN_TYPO_SIMILARITY)
            if values[name] and (key == "required" or is_similar):
                return f"is set, but {camera} is not in `cameras`. Add it, or correct the name."
            return None
        case [prefix, *_] if prefix in ("camera", "cameras", *camera_keys):
            return f"is unknown. Expected camera.<name>.{'|'.join(camera_keys)}."
    matches = get_close_matches(
        name.removeprefix("image_"), NodeSettings.model_fields, 1, _MIN_TYPO_SIMILARITY
    )
    return f"is unknown. Did you mean {matches[0]}?" if matches else None


def read_parameter_file(path: Path, namespace: str | None = None) -> ParameterFile:
    """Return the parameters that a ROS parameter file gives our node.

    Args:
        path: The YAML file.
        namespace: The node's namespace. If None, it is the one that the file names.

    Raises:
        InputError: If the file is invalid or has no section for the node, or if `namespace` is
            None and the file names several.
    """
    sections = _read_sections(path)
    if namespace is None:
        suffix = f"/{NODE_NAME}"
        nodes = [pattern for pattern in sections if pattern.endswith(suffix) and "*" not in pattern]
        if len(nodes) > 1:
            raise InputError(
                f"{path}: has parameters for the nodes {', '.join(nodes)}, expected one. "
                "Select one with --namespace."
            )
        namespace = nodes[0].removesuffix(suffix) if nodes else ""
    node_name = resolve_name(namespace, NODE_NAME)
    matching = [values for pattern, values in sections.items() if _matches_node(pattern, node_name)]
    if not matching:
        raise _make_missing_section_error(path, node_name)
    merged = {name: value for values in matching for name, value in values.items()}
    return ParameterFile(merged, namespace)


def check_parameter_files(paths: Sequence[Path], node_name: str) -> None:
    """Reject a file that has our parameters under another node name, which ROS silently ignores.

    Raises:
        InputError: If a file has such sections and none matches the fully qualified `node_name`.
    """
    for path in paths:
        try:
            sections = _read_sections(path)
        except InputError:  # ROS accepts more, such as the Python tags that launch_ros writes
            continue
        patterns = [pattern for pattern, values in sections.items() if _is_mostly_known(values)]
        if patterns and not any(_matches_node(pattern, node_name) for pattern in patterns):
            raise _make_missing_section_error(path, node_name)


def _is_mostly_known(values: Mapping[str, Any]) -> bool:
    """Return whether more than half of a section's names are fields of `NodeSettings`."""
    names = {name.split(".")[0] for name in values} - set(_BUILTIN_PARAMETERS)
    return 2 * len(names & NodeSettings.model_fields.keys()) > len(names)


def _matches_node(pattern: str, node_name: str) -> bool:
    return fnmatchcase(node_name, pattern.replace("/**", "*"))


def _make_missing_section_error(path: Path, node_name: str) -> InputError:
    return InputError(
        f"{path}: has no parameters for the node {node_name}. "
        f"Put them under `/**:` and `{_PARAMETERS_KEY}:`, as in config/perception.yaml."
    )


def _read_sections(path: Path) -> dict[str, dict[str, Any]]:
    """Return the values by dotted name for each node name pattern in the file."""
    tree = parse_yaml(read_text(path), path)
    return {pattern: dict(_flatten_keys(section)) for pattern, section in _find_sections(tree)}


def _find_sections(tree: object, pattern: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    if not isinstance(tree, dict):
        return
    for key, subtree in tree.items():
        if key != _PARAMETERS_KEY:
            yield from _find_sections(subtree, f"{pattern}/{str(key).strip('/')}")
        elif isinstance(subtree, dict):
            yield pattern, subtree


def _flatten_keys(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flatten_keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
