from dataclasses import replace

import numpy as np
import pytest

from georeformer_core import InputError, Pose
from georeformer_core.runtime.calibration import Calibration, camera_from_info
from georeformer_core.runtime.settings import NodeSettings
from georeformer_core.runtime.topics import TopicGraph
from support.examples import make_test_header
from support.reference import ROOT

FRONT = "ring_front_center"
RECTIFICATION = Pose.planar(0, 0, 0.1).rotation


@pytest.fixture
def info(first_messages):
    return first_messages[f"/camera/{FRONT}/camera_info"]


@pytest.fixture
def get_camera(first_messages, info):
    """Return a function that updates the front camera's `CameraInfo` and returns its model."""
    calibration = Calibration(NodeSettings())
    calibration.transforms.add_static(first_messages["/tf_static"])

    def update_camera(ground_z=0.0, **info_fields):
        calibration.camera_infos[FRONT] = replace(info, **info_fields)
        return calibration.get_camera(FRONT, make_test_header(), ground_z, TopicGraph())

    return update_camera


@pytest.fixture
def distorted_info(first_messages):
    return replace(
        first_messages["/camera/ring_side_left/camera_info"],
        d=np.array([-0.2, 0, 0, 0, 0]),
        r=RECTIFICATION.ravel(),
        p=np.array([900, 0, 1000, 0, 0, 900, 700, 0, 0, 0, 1, 0]),
    )


def test_camera_is_cached_while_only_the_stamp_changes(get_camera, info):
    assert get_camera() is get_camera(header=replace(info.header, stamp=make_test_header(5).stamp))


def test_camera_is_rebuilt_when_camera_info_changes(get_camera, info):
    original = get_camera()
    for info_fields in (
        {"k": info.k * [1.1, 1, 1, 1, 1, 1, 1, 1, 1]},
        {"d": np.array([0.1, 0, 0, 0, 0])},
        {"binning_x": 2},
        {"roi": replace(info.roi, width=1000, height=1000)},
    ):
        assert get_camera(**info_fields) != original == get_camera()


def test_camera_is_rebuilt_when_its_transform_changes(get_camera, first_messages):
    original = get_camera()
    first_messages["/tf_static"].transforms[1].transform.translation.x += 0.1
    assert get_camera() != original


def test_cached_camera_is_validated_again_when_ground_z_changes(get_camera):
    get_camera()
    with pytest.raises(InputError, match="not above the road"):
        get_camera(ground_z=5.0)


def test_rig_file_without_a_configured_camera_is_rejected():
    with pytest.raises(InputError, match=rf"rig\.yaml: has no camera {FRONT}"):
        Calibration(NodeSettings(rig_file=str(ROOT / "config/rig.yaml")))


def test_unrectified_camera_has_the_lens_of_camera_info(distorted_info, frame):
    base_from_camera = frame.sensors["ring_side_left"].ego_from_camera
    camera = camera_from_info("side", distorted_info, base_from_camera, rectified=False)
    assert camera.lens.coefficients[0] == -0.2


def test_rectified_camera_projects_with_p_r_roi_and_binning(distorted_info, frame):
    base_from_camera = frame.sensors["ring_side_left"].ego_from_camera
    roi = replace(distorted_info.roi, x_offset=100, y_offset=50, width=1800, height=1400)
    info = replace(distorted_info, binning_x=2, binning_y=2, roi=roi)
    camera = camera_from_info("side", info, base_from_camera, rectified=True)
    assert (camera.lens, camera.size_px) == (None, (900, 700))

    ray = np.array([0.2, 0.1, 1])  # in the unrectified camera frame
    u, v, depth = camera.image_from_ego @ [*base_from_camera.apply(ray), 1]
    x, y, _ = RECTIFICATION @ ray
    expected_px = (900 * x + 900 - 0.5) / 2, (900 * y + 650 - 0.5) / 2
    assert (u / depth, v / depth) == pytest.approx(expected_px)
