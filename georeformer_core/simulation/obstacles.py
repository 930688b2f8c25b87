"""Static obstacles made of boxes: vehicles, posts, fences, trees and buildings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np
from scipy.spatial import KDTree

from georeformer_core.geometry.camera import Camera
from georeformer_core.geometry.polyline import compute_length, resample
from georeformer_core.geometry.pose import Pose
from georeformer_core.hdmap.vector_map import VectorMap
from georeformer_core.simulation.ground import GroundTexture
from georeformer_core.simulation.roads import ReferenceLine, build_reference_lines
from georeformer_core.simulation.terrain import HeightField
from georeformer_core.utils.types import Floats, Pixels

_DRAW_DISTANCE_M = 75.0
_EGO_CLEARANCE_M = np.array([9.0, 2.4])  # in x and y; a closer box could intersect the ego vehicle
_NEAR_PLANE_M = 0.3
_UNIT_SQUARE = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) / 2
# The corner indices and flat-shading gains of the left, rear, right, front, top and bottom faces.
_FACE_CORNERS = np.array(
    [[0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7], [4, 5, 6, 7], [3, 2, 1, 0]]
)
_FACE_GAINS = np.array([0.95, 0.75, 0.62, 0.85, 1.1, 0.4])


class Box(NamedTuple):
    """An upright box in the world frame."""

    center: Floats  # (2,)
    direction: Floats  # (2,) unit vector along the length
    size_m: tuple[float, float]  # length and width
    heights_m: tuple[float, float]  # of the bottom and the top, above the ground
    color: Floats  # (3,) RGB


@dataclass(frozen=True)
class BoxArray:
    """Upright boxes, stacked for vectorized operations."""

    footprints: Floats  # (boxes, 4, 2) in the world frame
    heights_m: Floats  # (boxes, 2) of the bottom and the top, above the ground
    colors: Floats  # (boxes, 3) RGB

    @classmethod
    def from_boxes(cls, boxes: Sequence[Box]) -> Self:
        centers, directions, sizes_m, heights_m, colors = (
            np.reshape([box[field_index] for box in boxes], (-1, field_size))
            for field_index, field_size in enumerate((2, 2, 2, 2, 3))
        )
        left_normals = directions[:, ::-1] * [-1, 1]
        edge_vectors = np.stack([directions, left_normals], axis=1) * sizes_m[..., None]
        return cls(centers[:, None] + _UNIT_SQUARE @ edge_vectors, heights_m, colors)

    def cull(self, planar_pose: Pose) -> "BoxArray":
        """Return the boxes within the draw distance that are clear of the ego vehicle."""
        centers = _transform_to_ego(planar_pose, self.footprints.mean(axis=1))
        is_in_range = np.hypot(*centers.T) < _DRAW_DISTANCE_M
        mask = is_in_range & (np.abs(centers) > _EGO_CLEARANCE_M).any(axis=1)
        return BoxArray(self.footprints[mask], self.heights_m[mask], self.colors[mask])

    def compute_ego_corners(self, planar_pose: Pose, height_field: HeightField) -> Floats:
        """Return the corners (boxes, 8, 3) in the ego frame: the bottom four, then the top four."""
        xy = np.tile(_transform_to_ego(planar_pose, self.footprints), (1, 2, 1))
        return np.dstack([xy, height_field.compute_heights(xy) + self.heights_m.repeat(4, axis=1)])


def sample_obstacles(
    road_map: VectorMap, ground: GroundTexture, rng: np.random.Generator, curb_sign: int
) -> BoxArray:
    """Return random vehicles on the lanes outside junctions, and objects beside those lanes.

    Args:
        road_map: A flat map.
        ground: The map's ground texture, which has the paved area and the sidewalk width.
        rng: The random generator.
        curb_sign: 1 if the curb is to the left of the lanes, and -1 if it is to the right.
    """
    lines = build_reference_lines(road_map)
    if not lines:
        return BoxArray.from_boxes([])
    return BoxArray.from_boxes(
        [*_sample_traffic(lines, rng), *_sample_roadside_objects(lines, ground, rng, curb_sign)]
    )


def draw_boxes(image: Pixels, camera: Camera, corners: Floats, colors: Floats) -> None:
    """Rasterize boxes with flat shading, using the painter's algorithm.

    Args:
        image: (height, width, 3) uint8, modified in place.
        camera: The pinhole camera of `image`.
        corners: (boxes, 8, 3) from `BoxArray.compute_ego_corners`.
        colors: (boxes, 3) RGB.
    """
    eye, projection = camera.ego_from_camera.translation, camera.image_from_ego
    faces, box_centers = corners[:, _FACE_CORNERS], corners.mean(axis=1)

    # Back-face culling, then frustum culling against the near, left and right planes.
    face_centers = faces.mean(axis=2)
    normals = face_centers - box_centers[:, None]
    is_front_facing = (normals * (eye - face_centers)).sum(axis=-1) > 0
    homogeneous = faces @ projection[:, :3].T + projection[:, 3]
    scaled_u, depths_m = homogeneous[..., 0], homogeneous[..., 2]
    outside_planes = depths_m < _NEAR_PLANE_M, scaled_u < 0, scaled_u > camera.width_px * depths_m
    is_outside = np.any([outside.all(axis=-1) for outside in outside_planes], axis=0)
    box_indices, face_indices = np.nonzero(is_front_facing & ~is_outside)

    # Sort from far to near. The stacked boxes of one object have the same horizontal distance,
    # and are sorted by their vertical distance from the camera.
    horizontal_distances_m = np.hypot(*(box_centers[:, :2] - eye[:2]).T).round(3)
    vertical_distances_m = np.maximum(corners[:, 0, 2] - eye[2], eye[2] - corners[:, 4, 2])
    order = np.lexsort((-vertical_distances_m[box_indices], -horizontal_distances_m[box_indices]))
    polygons = homogeneous[box_indices, face_indices][order]
    face_colors = (colors[box_indices] * _FACE_GAINS[face_indices, None])[order]
    for polygon, color in zip(polygons, face_colors.tolist(), strict=True):
        clipped = polygon if polygon[:, 2].min() >= _NEAR_PLANE_M else _clip_to_near_plane(polygon)
        pixels = (clipped[:, :2] / clipped[:, 2:]).round().astype(np.int32)
        cv2.fillConvexPoly(image, pixels, color)


def _clip_to_near_plane(polygon: Floats) -> Floats:
    """Clip a polygon (n, 3) in homogeneous image coordinates (Sutherland-Hodgman algorithm)."""
    vertices = []
    for start, end in zip(polygon, np.roll(polygon, -1, axis=0), strict=True):
        start_depth_m, end_depth_m = start[2] - _NEAR_PLANE_M, end[2] - _NEAR_PLANE_M
        if start_depth_m >= 0:
            vertices.append(start)
        if start_depth_m * end_depth_m < 0:
            vertices.append(start + (end - start) * start_depth_m / (start_depth_m - end_depth_m))
    return np.array(vertices)


def _transform_to_ego(planar_pose: Pose, world_xy: Floats) -> Floats:
    return (world_xy - planar_pose.translation[:2]) @ planar_pose.rotation[:2, :2]


def _sample_placements(
    line: ReferenceLine, spacing_m: float, offset_m: float, rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats]]:
    """Return evenly spaced (position, direction) pairs at a lateral offset from `line`."""
    stations_m = np.arange(rng.uniform(0, spacing_m), line.length_m - 1, spacing_m)
    positions, ahead = line.get_points(stations_m[:, None] + [0, 1], offset_m).swapaxes(0, 1)
    steps = ahead - positions
    directions = steps / np.linalg.norm(steps, axis=1, keepdims=True).clip(1e-9)
    return zip(positions, directions, strict=True)


def _sample_traffic(lines: Sequence[ReferenceLine], rng: np.random.Generator) -> Iterator[Box]:
    occupancy = 0.3 * rng.random() ** 2
    for line in lines:
        for center, direction in _sample_placements(line, 8, rng.uniform(-0.4, 0.4), rng):
            if rng.random() < occupancy:
                yield from _sample_vehicle(center, direction, rng)


def _sample_roadside_objects(
    lines: Sequence[ReferenceLine], ground: GroundTexture, rng: np.random.Generator, curb_sign: int
) -> Iterator[Box]:
    """Yield parked cars, posts, fences, trees and buildings on the curb side, clear of lanes."""
    outlines = [np.concatenate([shape, shape[:1]]) for shape in ground.paved_index.shapes]
    edge_points = [resample(outline, 2 + int(compute_length(outline))) for outline in outlines]
    lane_points = [line.get_points(line.get_stations(0, line.length_m)) for line in lines]
    edge_kdtree = KDTree(np.concatenate(edge_points))
    lane_kdtree = KDTree(np.concatenate(lane_points))

    def get_edge_distance(point: Floats) -> float:
        return edge_kdtree.query(point)[0]

    def get_lane_distance(point: Floats) -> float:
        return lane_kdtree.query(point)[0]

    densities = rng.random(5) ** [1.5, 1.5, 0.7, 1, 2]
    car_density, tree_density, building_density, post_density, fence_density = densities
    setback_m = 2 + ground.palette.sidewalk_width_m + rng.uniform(0.5, 8)
    for line in lines:
        for center, direction in _sample_placements(line, 6.5, curb_sign * 3.1, rng):
            if rng.random() < 0.6 * car_density and get_lane_distance(center) > 2.9:
                yield from _sample_vehicle(center, direction, rng)

        for center, direction in _sample_placements(line, 9, curb_sign * rng.uniform(3, 5), rng):
            if rng.random() < 0.7 * post_density and get_lane_distance(center) > 2.9:
                yield _sample_post(center, direction, rng)

        fence_size_m, fence_heights_m = (8, rng.uniform(0.15, 1)), (0, rng.uniform(0.4, 2))
        fence_color = _sample_desaturated_color(rng)
        for center, direction in _sample_placements(line, 8, curb_sign * rng.uniform(5, 7), rng):
            end_points = center - 4 * direction, center + 4 * direction
            if rng.random() < fence_density and lane_kdtree.query(end_points)[0].min() > 4:
                yield Box(center, direction, fence_size_m, fence_heights_m, fence_color)

        tree_offset_m = curb_sign * rng.uniform(4.5, 6.5)
        for center, direction in _sample_placements(line, 11, tree_offset_m, rng):
            if (
                rng.random() < tree_density
                and get_lane_distance(center) > 4.4
                and get_edge_distance(center) > 0.8
            ):
                yield from _sample_tree(center, direction, rng)

        for center, direction in _sample_placements(line, 9, curb_sign * (setback_m + 4.5), rng):
            if (
                rng.random() < building_density
                and get_lane_distance(center) > 7.5
                and get_edge_distance(center) > 5.5
            ):
                yield from _sample_building(center, direction, rng)


def _sample_vehicle(center: Floats, direction: Floats, rng: np.random.Generator) -> Iterator[Box]:
    """Yield the chassis and body of a van, or the chassis, body, windows and roof of a car."""
    is_van = rng.random() < 0.15
    length_m, width_m = rng.uniform(4, 5) + 2 * is_van, rng.uniform(1.7, 1.95) + 0.3 * is_van
    body_top_m = rng.uniform(2, 3) if is_van else rng.uniform(0.85, 1.1)
    is_gray = rng.random() >= 0.15
    body_color = np.full(3, rng.uniform(15, 235)) if is_gray else rng.uniform(20, 235, 3)
    chassis_color = np.full(3, rng.uniform(10, 35))
    window_color = rng.uniform(25, 80) * np.array([0.85, 1, 1.15])
    yield Box(center, direction, (0.8 * length_m, 0.95 * width_m), (0, 0.3), chassis_color)
    yield Box(center, direction, (length_m, width_m), (0.3, body_top_m), body_color)
    if not is_van:
        cabin_size_m, window_top_m = (0.55 * length_m, 0.85 * width_m), body_top_m + 0.42
        yield Box(center, direction, cabin_size_m, (body_top_m, window_top_m), window_color)
        yield Box(center, direction, cabin_size_m, (window_top_m, body_top_m + 0.5), body_color)


def _sample_post(center: Floats, direction: Floats, rng: np.random.Generator) -> Box:
    width_m, height_m = rng.uniform(0.08, 0.5), rng.uniform(0.8, 5)
    return Box(center, direction, (width_m, width_m), (0, height_m), _sample_desaturated_color(rng))


def _sample_tree(center: Floats, direction: Floats, rng: np.random.Generator) -> Iterator[Box]:
    crown_color, crown_size_m = rng.uniform([25, 45, 20], [75, 105, 60]), rng.uniform(2, 5)
    trunk_color, trunk_height_m = np.full(3, rng.uniform(40, 90)), 3.5
    crown_heights_m = trunk_height_m, trunk_height_m + crown_size_m
    yield Box(center, direction, (0.35, 0.35), (0, trunk_height_m), trunk_color)
    yield Box(center, direction, (crown_size_m, crown_size_m), crown_heights_m, crown_color)


def _sample_building(center: Floats, direction: Floats, rng: np.random.Generator) -> Iterator[Box]:
    """Yield three stacked boxes: the base, a darker band of windows, and the upper wall."""
    wall_color = rng.uniform(50, 200) * np.array([1, *rng.uniform(0.7, 1.05, 2).cumprod()])
    levels_m = np.cumsum([0, *rng.uniform(0.5, [1.2, 2.5, 12])])
    for index, gain in enumerate([0.9, rng.uniform(0.3, 1), 1]):
        heights_m = levels_m[index], levels_m[index + 1]
        yield Box(center, direction, (9, 9), heights_m, wall_color * gain)


def _sample_desaturated_color(rng: np.random.Generator) -> Floats:
    return rng.uniform(25, 190) * rng.uniform(0.8, 1.2, 3)
