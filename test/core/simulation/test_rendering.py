"""Projection of the ground texture into the cameras."""

import numpy as np

from georeformer_core import Pose
from georeformer_core.data.openlane import DataSet
from georeformer_core.geometry.polyline import split_into_dashes
from georeformer_core.lane_graph import LineType
from georeformer_core.simulation.ground import Palette, Tile
from georeformer_core.simulation.rendering import TileLevel, render_height_field
from georeformer_core.simulation.terrain import HeightField
from georeformer_core.utils.images import decode_image
from support.examples import make_small_rig


def project_near_points(camera, points):
    """Return the columns and rows of the `points` that are in the image at depths of 1 to 20 m."""
    homogeneous = np.column_stack([points, np.ones(len(points))]) @ camera.image_from_ego.T
    near = homogeneous[(homogeneous[:, 2] > 1) & (homogeneous[:, 2] < 20)]
    pixels = (near[:, :2] / near[:, 2:]).round().astype(int)
    return pixels[((pixels >= 0) & (pixels < camera.size_px)).all(axis=1)].T


def test_labeled_boundaries_project_onto_the_rendered_markings(simulated_root):
    is_painted = {line_type: [] for line_type in LineType}
    for frame in DataSet(simulated_root, "val"):
        jpegs, rig = frame.read_cameras()
        boundaries = [side for lane in frame.labels.segments for side in (lane.left, lane.right)]
        for camera in rig.cameras:
            red_channel = decode_image(jpegs[camera.name])[0][..., 0]
            for boundary in boundaries:
                points = split_into_dashes(boundary.points, 0.1, 0.1)[:, 0]  # 0.2 m apart
                columns, rows = project_near_points(camera, points)
                is_painted[boundary.type] += (red_channel[rows, columns] > 150).tolist()
    assert np.mean(is_painted[LineType.SOLID]) > 0.97
    assert 0.25 < np.mean(is_painted[LineType.DASHED]) < 0.6
    assert np.mean(is_painted[LineType.NONE]) < 0.25  # unmarked boundaries intersect crossings


def test_point_on_a_height_field_is_rendered_at_its_projection():
    camera, pose = make_small_rig(downscale=1).cameras[0], Pose.planar(100, 50, 0.7)
    hill = HeightField(np.array([0.01, -0.02]), np.array([[-4e-4, 1e-4], [1e-4, 6e-4]]))
    # The tile's red and green channels encode the world's x and y, in steps of 0.25 m.
    origin, ramp = pose.translation[:2] - 10, np.arange(256)
    tile = Tile(
        np.dstack([*np.meshgrid(ramp, ramp), np.zeros((256, 256))]).astype(np.uint8),
        np.array([[4, 0, -4 * origin[0]], [0, 4, -4 * origin[1]], [0, 0, 1]]),
    )
    palette, tile_levels = Palette.sample(np.random.default_rng(0)), [TileLevel(70, 0.25)]

    (image,) = render_height_field(lambda *_: tile, palette, pose, hill, [camera], tile_levels)

    for xy in np.array([[8.0, 1], [20, -5], [35, 6]]):
        u, v, depth = camera.image_from_ego @ [*xy, hill.compute_heights(xy), 1]
        color = image[round(v / depth), round(u / depth)]
        np.testing.assert_allclose(color[:2] / 4 - 10, pose.rotation[:2, :2] @ xy, atol=0.45)
