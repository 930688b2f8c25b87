"""The camera rigs of the simulated vehicle."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from georeformer_core.data.openlane import DataSet
from georeformer_core.data.openlane_writer import check_directory_name
from georeformer_core.geometry.camera import RING_CAMERAS, Camera, Rig
from georeformer_core.geometry.pose import Pose
from georeformer_core.utils.errors import InputError, error_context

RigName = Literal["ring", "six", "any"]

# In the order of RING_CAMERAS: x and y in meters, then yaw (left) and pitch (down) in degrees.
_RING_MOUNTS = (
    (1.6, 0.0, 0, 0),
    (1.5, 0.2, 45, 3),
    (1.5, -0.2, -45, 3),
    (1.1, 0.12, 153, 0),
    (1.1, -0.12, -153, 0),
    (1.3, 0.27, 99, 3),
    (1.3, -0.27, -99, 3),
)
# Yaw and horizontal field of view, in degrees.
_SIX_CAMERA_MOUNTS = {
    "front": (0, 65),
    "front_left": (55, 65),
    "front_right": (-55, 65),
    "rear": (180, 90),
    "rear_left": (110, 65),
    "rear_right": (-110, 65),
}
_IMAGE_SIZES_PX = (2048, 1550), (1920, 1200), (1600, 900), (1280, 720)
_BODY_FROM_OPTICAL = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def sample_rig(rng: np.random.Generator, kind: RigName = "ring") -> Rig:
    """Return a rig of pinhole cameras whose origin is on the road, below the rear axle.

    Args:
        rng: The random generator for the mounting positions and manufacturing tolerances.
        kind: "ring" has seven cameras like Argoverse 2, and "six" has six like nuScenes. "any"
            has four to eight evenly spaced cameras at a height between a low car's and a van's.
    """
    samplers = {
        "ring": _sample_ring_cameras,
        "six": _sample_six_cameras,
        "any": _sample_any_cameras,
    }
    return Rig(tuple(samplers[kind](rng)))


def read_data_set_rig(root: Path) -> Rig:
    """Return the rig of the first frame of the data set `root`, with splits in name order.

    Raises:
        InputError: `root` has no frames, or a camera name is not a valid directory name.
    """
    directories = (path.relative_to(root) for path in root.glob("*/*/info"))
    segments = sorted(path.parts[:2] for path in directories if not str(path).startswith("."))
    if not segments:
        raise InputError(
            f"{root}: has no <split>/<segment>/info directory to read a rig from. Specify the "
            "root directory of a data set in OpenLane-V2's layout."
        )
    split, segment = segments[0]
    frame = next(iter(DataSet(root, split, segment)))
    with error_context(frame.path):
        for name in frame.sensors:
            check_directory_name(name, "camera")
    return frame.read_rig()


def _sample_ring_cameras(rng: np.random.Generator) -> Iterator[Camera]:
    height_m, x_offset_m = rng.uniform(1.6, 1.9), rng.uniform(-0.3, 0.3)
    for name, (x_m, y_m, yaw_deg, pitch_deg) in zip(RING_CAMERAS, _RING_MOUNTS, strict=True):
        is_portrait = name == RING_CAMERAS[0]
        size_px, focal_px = ((1550, 2048), 1780) if is_portrait else ((2048, 1550), 1685)
        position_m = x_m + x_offset_m, y_m, height_m
        yield _sample_camera(name, size_px, focal_px, position_m, yaw_deg, pitch_deg, rng)


def _sample_six_cameras(rng: np.random.Generator) -> Iterator[Camera]:
    height_m, size_px = rng.uniform(1.45, 1.65), (1600, 900)
    for name, (yaw_deg, fov_deg) in _SIX_CAMERA_MOUNTS.items():
        focal_px = _compute_focal_length(size_px[0], fov_deg)
        position_m = _compute_roof_position(yaw_deg, height_m)
        yield _sample_camera(name, size_px, focal_px, position_m, yaw_deg, 0, rng)


def _sample_any_cameras(rng: np.random.Generator) -> Iterator[Camera]:
    camera_count, height_m = int(rng.integers(4, 9)), rng.uniform(1.3, 2.4)
    size_px = _IMAGE_SIZES_PX[rng.integers(len(_IMAGE_SIZES_PX))]
    for index in range(camera_count):
        jitter = rng.uniform(-0.1, 0.1) * (index > 0)  # the first camera faces forward
        yaw_deg = (index + jitter) * 360 / camera_count
        overlap_deg = rng.uniform(2, 30)
        focal_px = _compute_focal_length(size_px[0], 360 / camera_count + overlap_deg)
        position_m = _compute_roof_position(yaw_deg, height_m + rng.uniform(-0.1, 0.1))
        name, pitch_deg = f"camera{index}", rng.uniform(-1, 8)
        yield _sample_camera(name, size_px, focal_px, position_m, yaw_deg, pitch_deg, rng)


def _compute_focal_length(width_px: int, fov_deg: float) -> float:
    return float(width_px / 2 / np.tan(np.radians(fov_deg) / 2))


def _compute_roof_position(yaw_deg: float, height_m: float) -> tuple[float, float, float]:
    """Return the point at `yaw_deg` on an ellipse that approximates the edge of the roof."""
    yaw = np.radians(yaw_deg)
    return 0.9 + 0.8 * np.cos(yaw), 0.5 * np.sin(yaw), height_m


def _sample_camera(
    name: str,
    size_px: tuple[int, int],
    focal_px: float,
    position_m: tuple[float, float, float],
    yaw_deg: float,
    pitch_deg: float,
    rng: np.random.Generator,
) -> Camera:
    """Return a camera whose intrinsics and angles deviate randomly from the nominal values."""
    focal_px *= rng.uniform(0.98, 1.02)
    cx, cy = np.array(size_px) / 2 + rng.uniform(-8, 8, 2)
    pitch = np.radians(pitch_deg + rng.uniform(-1, 1))
    yaw = np.radians(yaw_deg + rng.uniform(-1, 1))
    cos, sin = np.cos(pitch), np.sin(pitch)
    pitch_rotation = np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])
    x_m, y_m, z_m = position_m
    ego_from_mount = Pose.planar(x_m, y_m, yaw)
    mount_from_camera = Pose(pitch_rotation @ _BODY_FROM_OPTICAL, np.array([0, 0, z_m]))
    intrinsics = np.array([[focal_px, 0, cx], [0, focal_px, cy], [0, 0, 1]])
    return Camera(name, *size_px, intrinsics, ego_from_mount @ mount_from_camera)
