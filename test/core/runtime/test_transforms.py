from dataclasses import replace

import numpy as np
import pytest

from georeformer_core import Pose
from georeformer_core.ros_io.bag_writer import load_typestore
from georeformer_core.ros_io.sensor_messages import make_transforms
from georeformer_core.runtime.transforms import TransformTree, read_rig_file
from support.examples import make_test_header
from support.reference import ROOT


def make_tf_message(child_frame, pose, stamp_ns=0):
    return make_transforms(load_typestore().types.get, stamp_ns, "base", [(child_frame, pose)])


def test_lookup_passes_through_the_common_ancestor(first_messages):
    message, tree = first_messages["/tf_static"], TransformTree()
    footprint, camera = message.transforms[:2]
    footprint.transform.translation.z = -0.5
    camera = replace(camera, header=make_test_header(frame_id="/base_link"))
    tree.add_dynamic(replace(message, transforms=[footprint, camera]))
    pose = tree.lookup_transform("base_footprint", camera.child_frame_id, 0)
    assert pose.translation[2] == pytest.approx(camera.transform.translation.z + 0.5)


def test_lookup_of_an_unconnected_frame_returns_none():
    tree = TransformTree()
    tree.add_dynamic(make_tf_message("camera", Pose()))
    assert tree.lookup_transform("base", "unknown", 0) is None


def test_lookup_uses_the_last_transform_before_the_stamp():
    tree = TransformTree()
    for stamp_ns in 10, 20, 30:
        tree.add_dynamic(make_tf_message("camera", Pose.planar(stamp_ns, 0, 0), stamp_ns))
    poses = [tree.lookup_transform("base", "camera", stamp_ns) for stamp_ns in (20, 29, 99)]
    assert [pose.translation[0] for pose in poses] == [20, 20, 30]


def test_least_recently_used_frames_are_evicted():
    tree = TransformTree()
    for child_frame in ["camera", *(f"object{index}" for index in range(2000))]:
        tree.add_dynamic(make_tf_message(child_frame, Pose()))
        assert tree.lookup_transform("base", "camera", 0)
    assert tree.lookup_transform("base", "object1999", 0)
    assert not tree.lookup_transform("base", "object0", 0)


def test_example_rig_faces_forward_and_backward():
    poses = read_rig_file(ROOT / "config/rig.yaml")
    np.testing.assert_allclose(poses["front"].rotation[:, 1:].T, [[0, 0, -1], [1, 0, 0]], atol=1e-9)
    np.testing.assert_allclose(poses["rear"].rotation[:, 1:].T, [[0, 0, -1], [-1, 0, 0]], atol=1e-9)
