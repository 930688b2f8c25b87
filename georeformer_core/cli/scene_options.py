"""Converts the options that `simulate` and `drive` share to a `SceneConfig`.

It is separate from `options.py` because it imports the simulator.
"""

from pathlib import Path
from typing import cast, get_args

from georeformer_core.cli.options import check_options_absent
from georeformer_core.geometry.camera import Rig
from georeformer_core.simulation.layouts import LayoutName
from georeformer_core.simulation.map_library import MapLibrary
from georeformer_core.simulation.rigs import RigName, read_data_set_rig
from georeformer_core.simulation.scene_config import SceneConfig
from georeformer_core.simulation.scenery import LookName
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.traffic_side import TrafficSide


def create_scene_config(
    look: LookName,
    layout: LayoutName,
    rig: str,
    traffic_side: TrafficSide | None,
    maps: Path | None,
) -> SceneConfig:
    """Return the scene that the options of the same names describe, or raise an `InputError`."""
    if layout != "regular":
        check_options_absent(f"--layout {layout}", maps=maps)
    map_library = None if maps is None else MapLibrary(maps)
    return SceneConfig(look, layout, _parse_rig(rig), traffic_side, map_library)


def _parse_rig(value: str) -> RigName | Rig:
    if value in get_args(RigName):
        return cast(RigName, value)
    if not value or not Path(value).is_dir():
        raise InputError(
            f"--rig {value}: is neither a rig name nor a directory. Give "
            f"{', '.join(get_args(RigName))}, or the directory of a data set."
        )
    return read_data_set_rig(Path(value))
