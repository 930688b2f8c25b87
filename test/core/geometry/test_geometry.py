from dataclasses import replace

import numpy as np
import pytest
import shapely

from georeformer_core import Camera, InputError, Pose, Rig
from georeformer_core.geometry.polyline import resample

FORWARD = Pose(np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]]), np.array([1, 0, 2]))
CAMERA = Camera("front", 200, 100, np.array([[100, 0, 99.5], [0, 100, 49.5], [0, 0, 1]]), FORWARD)


def project_point(camera, point):
    u, v, depth = camera.image_from_ego @ [*point, 1]
    return u / depth, v / depth


def test_point_ahead_and_left_projects_below_and_left_of_the_principal_point():
    assert project_point(CAMERA, (11, 1, 0)) == pytest.approx((89.5, 69.5))


def test_crop_and_resize_keep_pixel_centers_at_integer_coordinates():
    assert project_point(CAMERA.crop(10, 20, 100, 60), (11, 1, 0)) == pytest.approx((79.5, 49.5))
    assert project_point(CAMERA.resize(100, 10), (11, 1, 0)) == pytest.approx((44.5, 6.5))


def test_first_road_row_is_the_projection_of_the_maximum_depth():
    assert CAMERA.find_first_road_row(0.0, 10.0) == 70


def test_poses_compose_and_invert():
    pose = Pose.planar(1, 2, np.pi / 2) @ Pose.planar(3, 0, 0)
    np.testing.assert_allclose(pose.apply(np.array([1.0, 0, 0])), [1, 6, 0], atol=1e-12)
    np.testing.assert_allclose((pose.inverse() @ pose).matrix, np.eye(3, 4), atol=1e-12)


def test_batched_resampling_equals_shapely():
    lines = np.random.default_rng(0).normal(0, 20, (4, 5, 7, 3))
    for line, actual in zip(
        lines.reshape(-1, 7, 3), resample(lines, 10).reshape(-1, 10, 3), strict=True
    ):
        points = shapely.LineString(line).interpolate(np.linspace(0, 1, 10), normalized=True)
        np.testing.assert_allclose(
            actual, shapely.get_coordinates(points, include_z=True), atol=1e-8
        )


def test_resampling_a_zero_length_line_repeats_its_point():
    lines = np.array(
        [[[0, 0, 0], [9, 0, 0]], [[5, 5, 1], [5, 5, 1]], [[0, 1, 0], [9, 1, 0]]], float
    )
    np.testing.assert_allclose(resample(lines, 4)[1], [[5, 5, 1]] * 4)


@pytest.mark.parametrize(
    ("construct", "expected_message"),
    [
        (lambda: Pose(2 * np.eye(3)), "not a 3 x 3 rotation"),
        (lambda: Pose(np.diag([1, 1, -1])), "not a 3 x 3 rotation"),
        (lambda: Pose.from_quaternion([0, 0, 0, 0], [0, 0, 0]), "unit quaternion"),
        (lambda: replace(CAMERA, intrinsics=CAMERA.intrinsics.T), "transposed"),
        (lambda: replace(CAMERA, intrinsics=np.zeros((3, 3))), "focal lengths"),
        (lambda: replace(CAMERA, width_px=20_000), "8192"),
        (
            lambda: replace(CAMERA, ego_from_camera=Pose(FORWARD.rotation, np.array([0, 0, 1700]))),
            "in meters",
        ),
        (lambda: Rig((replace(CAMERA, ego_from_camera=FORWARD.inverse()),)), "is inverted"),
        (lambda: Rig((CAMERA,), ground_z=5.0), "not above the road"),
        (
            lambda: Rig((replace(CAMERA, ego_from_camera=Pose(translation=np.array([0, 0, 2]))),)),
            "optical",
        ),
        (lambda: Rig((replace(CAMERA, width_px=50),)), "Scale K"),
        (lambda: Rig((CAMERA, CAMERA)), "repeat"),
    ],
)
def test_implausible_calibration_raises_input_error(construct, expected_message):
    with pytest.raises(InputError, match=expected_message):
        construct()
