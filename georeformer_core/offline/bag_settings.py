"""Builds the node's settings from the options of a bag command, without importing torch."""

import sys
from collections.abc import Sequence
from pathlib import Path

from georeformer_core.runtime.parameters import parse_parameters, read_parameter_file
from georeformer_core.runtime.settings import NodeSettings
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.schema import parse_yaml


def read_bag_settings(
    params_file: Path | None,
    namespace: str | None,
    param_overrides: Sequence[str] | None,
    **options: object,
) -> tuple[NodeSettings, str]:
    """Merge the parameter file, `--param` and the other options, in increasing precedence.

    Unlike in the node, `postprocess` defaults to `raw`.

    Args:
        params_file: A ROS 2 parameter file, or None.
        namespace: The node's namespace, or None for the one in `params_file`.
        param_overrides: The values of `--param`, each of the form `NAME:=VALUE`.
        options: Values by parameter name. None and "auto" mean that the option was not given.

    Returns:
        The settings, and the namespace in which topic names are resolved.

    Raises:
        InputError: If the file cannot be read, or a parameter is invalid or misspelled.
    """
    values: dict[str, object] = {}
    if params_file is not None:
        values, namespace = read_parameter_file(params_file, namespace)
    for override in param_overrides or ():
        name, separator, value = override.partition(":=")
        if not separator:
            raise InputError(f"--param {override}: has no `:=`. Expected NAME:=VALUE.")
        values[name] = parse_yaml(value, f"--param {name}")
    values |= {name: value for name, value in options.items() if value not in (None, "auto")}

    source = params_file or "parameters"
    settings, ignored_names = parse_parameters({"postprocess": "raw"} | values, source)
    if ignored_names:
        print(
            f"warning: ignoring unknown parameters: {', '.join(ignored_names)}. "
            "config/perception.yaml lists the node's parameters.",
            file=sys.stderr,
        )
    return settings, namespace or ""
