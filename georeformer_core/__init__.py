"""GeoReFormer: surround cameras in, a 3D lane graph out."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from georeformer_core.geometry.camera import Camera, Lens, Rig
    from georeformer_core.geometry.pose import Pose
    from georeformer_core.inference.predictor import Predictor
    from georeformer_core.lane_graph import LaneGraph
    from georeformer_core.utils.errors import InputError

__version__ = "0.1.0"
__all__ = ["Camera", "InputError", "LaneGraph", "Lens", "Pose", "Predictor", "Rig"]

_MODULE_NAMES = {
    "Camera": "geometry.camera",
    "InputError": "utils.errors",
    "LaneGraph": "lane_graph",
    "Lens": "geometry.camera",
    "Pose": "geometry.pose",
    "Predictor": "inference.predictor",
    "Rig": "geometry.camera",
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that commands without a network do not wait for torch.
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_NAMES[name]}"), name)
