"""The common entry point of this package's programs.

It imports no third-party package, so that it can set environment variables before torch and rclpy
load, and report a missing dependency without a traceback.
"""

import os
import sys
from importlib import import_module
from pathlib import Path

from georeformer_core.utils.errors import InputError
from georeformer_core.utils.files import get_resource_directory
from georeformer_core.utils.resources import configure_process_environment

_DDS_PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
_DDS_DEFAULT_PROFILE = Path("DEFAULT_FASTRTPS_PROFILES.xml")  # read from the working directory


def run_main(module_name: str) -> None:
    """Import a module and call its `main`. An `ImportError` or `InputError` exits with status 1."""
    configure_process_environment()
    _select_dds_profile()
    try:
        import_module(module_name).main()
    except (ImportError, InputError) as error:
        sys.exit(f"error: {format_error(error)}")
    except KeyboardInterrupt:
        pass


def format_error(error: Exception) -> str:
    """Return a one-line message for the user. For an `ImportError`, it cites the install guide."""
    if isinstance(error, InputError):
        return str(error)
    if not isinstance(error, ImportError):
        return f"{type(error).__name__}: {error}"
    if isinstance(error, ModuleNotFoundError):
        cause = f"has no module {error.name}"
    else:
        cause = f"failed on an import ({error})"
    return (
        f"{sys.executable} {cause}. Source ROS and this workspace, and activate a virtual "
        "environment that has GeoReFormer's Python dependencies. "
        f"The steps are in {get_resource_directory('docs') / 'install.md'}"
    )


def _select_dds_profile() -> None:
    """Use our Fast DDS profile unless the user has one. The default drops most full-size images."""
    if not any(map(os.environ.get, _DDS_PROFILE_VARIABLES)) and not _DDS_DEFAULT_PROFILE.exists():
        os.environ[_DDS_PROFILE_VARIABLES[0]] = str(
            get_resource_directory("config") / "fastdds.xml"
        )
