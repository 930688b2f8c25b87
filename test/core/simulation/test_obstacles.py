"""Placement and rasterization of obstacles."""

import numpy as np
import pytest

from georeformer_core import Pose
from georeformer_core.simulation.ground import GroundTexture, Palette
from georeformer_core.simulation.obstacles import Box, BoxArray, draw_boxes, sample_obstacles
from georeformer_core.simulation.terrain import HeightField
from support.examples import make_small_rig
from support.vector_maps import make_lane, make_map

RED, GREEN, BLUE = range(3)


def make_box(center, size_m, channel):
    return Box(np.array(center), np.array([1, 0]), size_m, (0, 3.0), 200 * np.eye(3)[channel])


def test_box_occludes_the_road_and_the_boxes_behind_it():
    camera = make_small_rig().cameras[0]
    boxes = BoxArray.from_boxes(
        [
            make_box((15, 0), (2, 2), RED),
            make_box((30, 0), (6, 6), GREEN),
            make_box((0, 4), (40, 2), BLUE),  # intersects the near plane
        ]
    )
    corners = boxes.compute_ego_corners(Pose(), HeightField(np.zeros(2), np.zeros((2, 2))))
    image = np.zeros((camera.height_px, camera.width_px, 3), np.uint8)

    draw_boxes(image, camera, corners, boxes.colors)

    def get_nonzero_channels(*point):
        u, v, depth = camera.image_from_ego @ [*point, 1]
        return np.flatnonzero(image[round(v / depth), round(u / depth)]).tolist()

    assert get_nonzero_channels(25, 0, 0) == [RED]
    assert get_nonzero_channels(27, -2.7, 1) == [GREEN]
    assert get_nonzero_channels(12, 3, 1) == [BLUE]
    assert get_nonzero_channels(10, 0, 0) == []


@pytest.mark.parametrize("curb_sign", [1, -1])
def test_roadside_objects_are_on_the_curb_side(curb_sign):
    road_map, rng = make_map(make_lane((0, 0, 0), (200, 0, 0))).flatten(), np.random.default_rng(0)
    boxes = sample_obstacles(road_map, GroundTexture(road_map, Palette.sample(rng)), rng, curb_sign)
    y_m = boxes.footprints.mean(axis=1)[:, 1]
    assert set(np.sign(y_m[abs(y_m) > 1])) == {curb_sign}
