from dataclasses import replace

import cv2
import numpy as np
import pytest

from georeformer_core.data.openlane import DataSet
from georeformer_core.data.openlane_writer import write_frame
from georeformer_core.hdmap import segment_map
from georeformer_core.simulation.dataset import simulate_dataset
from georeformer_core.simulation.scene_config import SceneConfig
from georeformer_core.utils.images import decode_image, encode_image

IMAGE_SIZE_PX = 304, 171


@pytest.fixture(scope="session")
def six_camera_data(tmp_path_factory):
    """Four frames with small images, by traffic side. The two data sets are mirror images."""
    root = tmp_path_factory.mktemp("six_cameras")
    scene_config = SceneConfig(rig="six")
    simulate_dataset(root / "full", "train", scenes=1, frames=4, seed=5, config=scene_config)
    for frame in DataSet(root / "full", "train"):
        jpegs, rig = frame.read_cameras()
        images = {name: downscale_image(jpeg) for name, jpeg in jpegs.items()}
        rig = replace(rig, cameras=[camera.resize(*IMAGE_SIZE_PX) for camera in rig.cameras])
        pose, labels = frame.world_from_ego, frame.labels
        pngs = {name: encode_image(image, "PNG") for name, image in images.items()}
        write_frame(root / "right", frame.key, {}, pngs, rig, pose, labels)
        pngs = {name: encode_image(image[:, ::-1], "PNG") for name, image in images.items()}
        rig = replace(rig, cameras=[*map(mirror_camera, rig.cameras)], traffic_side="left")
        write_frame(root / "left", frame.key, {}, pngs, rig, pose.mirror(), labels.mirror())

    segment = "train/00000"
    vector_map = segment_map.read_segment_map(root / "full" / segment / segment_map.FILE_NAME)
    for side, side_map in ("right", vector_map), ("left", vector_map.mirror()):
        frames = DataSet(root / side, "train")
        positions = np.array([frame.world_from_ego.translation[:2] for frame in frames])
        segment_map.write_segment_map(side_map, positions, root / side / segment)
    return {side: root / side for side in ("right", "left")}


def downscale_image(jpeg):
    return cv2.resize(decode_image(jpeg)[0], IMAGE_SIZE_PX, interpolation=cv2.INTER_AREA)


def mirror_camera(camera):
    intrinsics, mount = camera.intrinsics.copy(), camera.ego_from_camera
    intrinsics[0, 2] = camera.width_px - 1 - intrinsics[0, 2]
    rotation = np.diag([1, -1, 1]) @ mount.rotation @ np.diag([-1, 1, 1])
    mount = replace(mount, rotation=rotation, translation=mount.translation * [1, -1, 1])
    return replace(camera, intrinsics=intrinsics, ego_from_camera=mount)
