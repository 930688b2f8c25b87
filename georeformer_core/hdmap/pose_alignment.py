"""Checks that a drive's poses agree with a map, and completes those that have no height or tilt."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from georeformer_core.geometry.polyline import compute_length
from georeformer_core.geometry.pose import Pose
from georeformer_core.hdmap.lane_matching import LaneMatcher, check_matches
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.types import Bools, Floats

DEFAULT_MAX_OFFSET_M = 1.0
_MAX_MEDIAN_HEIGHT_M, _WARNING_HEIGHT_M, _MAX_POSE_HEIGHT_M = 0.25, 0.1, 0.5
_MAX_PLANAR_Z_M, _MAX_PLANAR_Z_RANGE_M, _MAX_PLANAR_TILT = 3.0, 0.01, 1e-4
_MIN_ALIGNED_RUN_M = 200.0  # an aligned run this long passes, even if most poses are off the map
_MIN_TURN_RAD = np.radians(20)
_OFFSET_SAMPLE_COUNT = 128
_OFFSET_GRIDS_M = (10.0, 1.0), (1.0, 0.2)  # the radius and the step of each search
_MAX_DEVIATION_M = 2.0  # truncates the cost of outliers
_MIN_IMPROVEMENT_M = 0.2  # of the RMS deviation
# On a short drive, a shift can also fit a driver's own deviations. In 27 nuScenes scenes of up to
# 200 m it did so 7 times, with an RMS deviation of at most 0.7 m.
_SHORT_DRIVE_M, _MAX_DRIVER_DEVIATION_M = 500.0, 0.75
_SHIFT_PENALTY = 0.003  # selects the shortest of equally good shifts


class AlignedDrive(NamedTuple):
    poses: list[Pose]  # world-from-ego
    on_map: Bools  # whether each pose is in a lane, at the road's height
    warnings: list[str]


def align_drive(
    matcher: LaneMatcher,
    poses: Sequence[Pose],
    ground_z: float,
    *,
    height_from_map: bool = False,
    max_offset_m: float = DEFAULT_MAX_OFFSET_M,
) -> AlignedDrive:
    """Return poses from which `label_frame` gives correct labels, or raise an `InputError`.

    Args:
        matcher: The map's lane matcher.
        poses: Consecutive world-from-ego poses. On a map with heights, they take the road's
            height if their z is a constant near 0, and its slope if they have no pitch or roll.
        ground_z: The height of the road in the ego frame, in meters.
        height_from_map: Replace the poses' heights in any case.
        max_offset_m: The largest constant offset from the centerlines that is not an error.
    """
    poses, warnings = list(poses), list[str]()
    if not matcher.is_flat:
        poses, warnings = _complete_poses(matcher, poses, ground_z, height_from_map)
    matches = matcher.match_poses(poses, ground_z)
    positions = np.array([pose.translation[:2] for pose in poses])
    yaws = np.array([pose.yaw for pose in poses])
    if _measure_longest_run(positions, matches.aligned) < _MIN_ALIGNED_RUN_M:
        check_matches(matches)
    is_near = matches.distances_m < _OFFSET_GRIDS_M[0][0]
    is_near |= matches.in_lane
    warnings += _check_offset(matcher, positions[is_near], yaws[is_near], max_offset_m)
    if np.ptp(np.unwrap(2 * yaws[matches.aligned])) < 2 * _MIN_TURN_RAD:
        warnings.append(
            "The drive has no turn, so an offset along the road cannot be detected. Inspect the "
            "labels with `georeformer check`."
        )
    warnings += _check_heights(matches.heights_m[matches.in_lane], ground_z)
    on_map = matches.in_lane & (abs(matches.heights_m) < _MAX_POSE_HEIGHT_M)
    return AlignedDrive(poses, on_map, warnings)


def estimate_offset(matcher: LaneMatcher, positions: Floats, yaws: Floats) -> tuple[Floats, float]:
    """Return the constant (x, y) error of `positions`, and their RMS deviation from the lanes.

    The error is zero unless a shift fits the centerlines clearly better.
    """
    stride = -(-len(positions) // _OFFSET_SAMPLE_COUNT)
    positions, yaws = positions[::stride], yaws[::stride]

    def compute_costs(offsets: Floats) -> Floats:
        deviations_m = matcher.measure_deviations(positions - offsets[:, None], yaws)
        return np.sqrt((deviations_m.clip(max=_MAX_DEVIATION_M) ** 2).mean(axis=1))

    offset = np.zeros(2)
    for radius_m, step_m in _OFFSET_GRIDS_M:
        axis = np.arange(-radius_m, radius_m + step_m / 2, step_m)
        offsets = offset + np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
        offset = offsets[(compute_costs(offsets) + _SHIFT_PENALTY * np.hypot(*offsets.T)).argmin()]
    cost_before, cost_after = compute_costs(np.array([np.zeros(2), offset]))
    is_significant = cost_before - cost_after > _MIN_IMPROVEMENT_M
    return offset if is_significant else np.zeros(2), float(cost_before)


def _complete_poses(
    matcher: LaneMatcher, poses: list[Pose], ground_z: float, height_from_map: bool
) -> tuple[list[Pose], list[str]]:
    z = np.array([pose.translation[2] for pose in poses])
    is_planar = np.ptp(z) < _MAX_PLANAR_Z_RANGE_M and abs(z[0]) < _MAX_PLANAR_Z_M
    has_tilt = any(abs(pose.rotation[2, :2]).max() > _MAX_PLANAR_TILT for pose in poses)
    if has_tilt and not (is_planar or height_from_map):
        return poses, []

    completed = []
    for pose, road_z, normal in zip(poses, *matcher.find_road_planes(poses), strict=True):
        rotation, translation = pose.rotation, pose.translation.copy()
        if not has_tilt:
            heading = np.array([np.cos(pose.yaw), np.sin(pose.yaw)])
            forward = np.append(heading, -heading @ normal[:2] / normal[2])
            forward /= np.linalg.norm(forward)
            rotation = np.column_stack([forward, np.cross(normal, forward), normal])
        if is_planar or height_from_map:
            translation[2] = road_z - ground_z / rotation[2, 2]
        completed.append(Pose(rotation, translation))
    warning = f"Every pose has z = {z[0]:.2f} m, so the vehicle's height is taken from the map."
    return completed, [warning] if is_planar and not height_from_map else []


def _measure_longest_run(positions: Floats, selected: Bools) -> float:
    """Return the length in meters of the longest run of consecutive `selected` positions."""
    runs = groupby(range(len(positions)), key=lambda index: bool(selected[index]))
    return max(
        (compute_length(positions[[*run]]) for is_selected, run in runs if is_selected), default=0
    )


def _check_offset(
    matcher: LaneMatcher, positions: Floats, yaws: Floats, max_offset_m: float
) -> list[str]:
    offset, deviation_m = estimate_offset(matcher, positions, yaws)
    is_certain = deviation_m > _MAX_DRIVER_DEVIATION_M or compute_length(positions) > _SHORT_DRIVE_M
    distance_m = float(np.hypot(*offset))
    x, y = offset.round(1) + 0.0  # without negative zeros
    description = (
        f"a constant offset of {distance_m:.1f} m from the map's centerlines "
        f"(x {x:+.1f} m, y {y:+.1f} m)"
    )
    if distance_m > max_offset_m and is_certain:
        raise InputError(
            f"the poses have {description}, and the limit is {max_offset_m:g} m. The labels "
            "would be off by as much. Correct the map's origin or the localization. If the vehicle "
            "did drive off center, raise --max-offset."
        )
    if distance_m > DEFAULT_MAX_OFFSET_M / 2:
        return [f"The poses may have {description}. Inspect the labels with `georeformer check`."]
    return []


def _check_heights(heights_m: Floats, ground_z: float) -> list[str]:
    error_m, median_m = float(np.median(abs(heights_m))), float(np.median(heights_m))
    if error_m <= _WARNING_HEIGHT_M:
        return []
    message = (
        f"ground_z is {ground_z:.2f} m, but the map's road is a median of {error_m:.2f} m from "
        f"that height (limit {_MAX_MEDIAN_HEIGHT_M} m). If the road is at z = "
        f"{ground_z - median_m:.2f} m in the base frame, give --ground-z "
        f"{ground_z - median_m:.2f}. If the poses' heights are wrong, give --height-from-map."
    )
    if error_m > _MAX_MEDIAN_HEIGHT_M:
        raise InputError(message)
    return [message]
