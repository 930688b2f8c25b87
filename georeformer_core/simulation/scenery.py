"""The renderer's entry point: a map in the clear or the varied look, and frames rendered from it.

Sample an `Appearance`, build its `Scenery` for a map, and call `render_frame` for each pose.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, Protocol

import cv2
import numpy as np

from georeformer_core.geometry.camera import Camera, Rig
from georeformer_core.geometry.pose import Pose
from georeformer_core.hdmap.labeling import label_frame
from georeformer_core.hdmap.vector_map import VectorMap
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.simulation.ground import GroundTexture, Palette, Tile
from georeformer_core.simulation.obstacles import draw_boxes, sample_obstacles
from georeformer_core.simulation.rendering import (
    DETAILED_TILES,
    TileLevel,
    render_flat_ground,
    render_height_field,
)
from georeformer_core.simulation.shading import GroundShader, add_obstacle_texture, apply_exposure
from georeformer_core.simulation.terrain import Terrain
from georeformer_core.simulation.wear import build_worn_ground
from georeformer_core.utils.traffic_side import TrafficSide
from georeformer_core.utils.types import Pixels

LookName = Literal["clear", "varied"]

_TEXTURE_SCROLL_PX_PER_M = 15  # the obstacle texture scrolls as the vehicle moves


class RenderedFrame(NamedTuple):
    """The images and the ground truth at one pose."""

    world_from_ego: Pose  # with the height, pitch and roll that the terrain causes
    images: list[Pixels]  # (height, width, 3) uint8 RGB, in the order of the cameras
    labels: LaneGraph  # in the ego frame


class Scenery(Protocol):
    """A map with everything that is needed to render it."""

    road_map: VectorMap

    def render_cameras(
        self, planar_pose: Pose, cameras: Sequence[Camera], tile_levels: Sequence[TileLevel]
    ) -> RenderedFrame:
        """Render `cameras`, whose ego frame has the road at z = 0. This is a pure function."""


class Appearance(NamedTuple):
    """The random state of a look.

    It does not depend on the map, so it can be sampled before the map is cropped to a trajectory.
    """

    palette: Palette
    detail_rng: np.random.Generator | None  # None for the clear look

    @classmethod
    def sample(cls, look: LookName, rng: np.random.Generator) -> "Appearance":
        """Both looks consume the same draws of `rng`, so later draws do not depend on `look`."""
        return cls(Palette.sample(rng), None if look == "clear" else rng.spawn(1)[0])

    def build_scenery(self, road_map: VectorMap, traffic_side: TrafficSide) -> Scenery:
        """Return the scenery of a flat map. Roadside objects are placed on its `traffic_side`."""
        if self.detail_rng is None:
            return _ClearScenery(road_map, self.palette)
        return _VariedScenery(road_map, self.palette, self.detail_rng, traffic_side)


def render_frame(
    scenery: Scenery,
    planar_pose: Pose,
    rig: Rig,
    tile_levels: Sequence[TileLevel] = DETAILED_TILES,
) -> RenderedFrame:
    """Render all cameras of `rig`, and label the frame.

    Args:
        scenery: The map and its look.
        planar_pose: The vehicle's position and heading in the world frame.
        rig: Pinhole cameras. The road is at `rig.ground_z` in the rig's frame.
        tile_levels: The ground texture's levels of detail. `FAST_TILES` suits small images.

    Returns:
        The images, with the pose and the labels for the rig's frame.
    """
    if not rig.ground_z:
        return scenery.render_cameras(planar_pose, rig.cameras, tile_levels)
    offset_m = np.array([0, 0, rig.ground_z])
    road_from_ego = Pose(translation=-offset_m)
    cameras = [
        replace(camera, ego_from_camera=road_from_ego @ camera.ego_from_camera)
        for camera in rig.cameras
    ]
    world_from_road, images, labels = scenery.render_cameras(planar_pose, cameras, tile_levels)
    labels = labels.map_lines(lambda points: points + offset_m)
    return RenderedFrame(world_from_road @ road_from_ego, images, labels)


class _ClearScenery:
    """Flat ground with new markings and no obstacles."""

    def __init__(self, road_map: VectorMap, palette: Palette) -> None:
        self.road_map = road_map
        self._ground = GroundTexture(road_map, palette)

    def render_cameras(
        self, planar_pose: Pose, cameras: Sequence[Camera], tile_levels: Sequence[TileLevel]
    ) -> RenderedFrame:
        images = render_flat_ground(self._ground, planar_pose, cameras, tile_levels)
        return RenderedFrame(planar_pose, images, label_frame(self.road_map, planar_pose))


class _VariedScenery:
    """Domain randomization: terrain, wear, obstacles, shadows and camera exposure."""

    def __init__(
        self,
        road_map: VectorMap,
        palette: Palette,
        rng: np.random.Generator,
        traffic_side: TrafficSide,
    ) -> None:
        curb_sign = 1 if traffic_side == "left" else -1
        self.road_map = road_map
        self._terrain = Terrain.sample(rng)
        self._ground = build_worn_ground(road_map, palette, rng, curb_sign)
        self._boxes = sample_obstacles(road_map, self._ground, rng, curb_sign)
        self._shader = GroundShader(rng)
        self._seed = int(rng.integers(2**32))
        self._texture_strength = rng.uniform(0.1, 1.1)

    def render_cameras(
        self, planar_pose: Pose, cameras: Sequence[Camera], tile_levels: Sequence[TileLevel]
    ) -> RenderedFrame:
        position = planar_pose.translation
        world_from_ego, height_field = self._terrain.place_vehicle(planar_pose)
        boxes = self._boxes.cull(planar_pose)

        def draw_shaded_tile(half_size_m: float, pixel_size_m: float) -> Tile:
            tile = self._ground.draw_tile(position[:2], half_size_m, pixel_size_m)
            self._shader.shade_tile(tile, boxes)
            return tile

        images = render_height_field(
            draw_shaded_tile, self._ground.palette, planar_pose, height_field, cameras, tile_levels
        )
        corners = boxes.compute_ego_corners(planar_pose, height_field)
        # Seeding with the position makes a frame independent of the rendering order.
        frame_rng = np.random.default_rng([self._seed, *np.frombuffer(position, np.uint32)])
        scroll_px = _TEXTURE_SCROLL_PX_PER_M * float(position.sum())
        for index, (image, camera) in enumerate(zip(images, cameras, strict=True)):
            obstacle_layer = np.zeros_like(image)
            draw_boxes(obstacle_layer, camera, corners, boxes.colors)
            offset_px = scroll_px + 300 * index, self._seed + 170 * index
            textured_layer = add_obstacle_texture(obstacle_layer, offset_px, self._texture_strength)
            # The untextured layer is the mask, because no obstacle color has a zero channel.
            cv2.copyTo(textured_layer, obstacle_layer, image)
            apply_exposure(image, np.random.default_rng([self._seed, index]), frame_rng)
        labels = height_field.drape_graph(label_frame(self.road_map, planar_pose))
        return RenderedFrame(world_from_ego, images, labels)
