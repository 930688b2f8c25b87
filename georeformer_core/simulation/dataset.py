"""Writes simulated drives as a labeled data set in OpenLane-V2's layout."""

import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from georeformer_core.data.frame_lists import FrameKey
from georeformer_core.data.openlane import SIMULATOR_SOURCE
from georeformer_core.data.openlane_writer import check_directory_name, write_frame
from georeformer_core.geometry.camera import Rig
from georeformer_core.geometry.pose import Pose
from georeformer_core.hdmap.segment_map import write_segment_map
from georeformer_core.simulation.map_library import crop_large_map
from georeformer_core.simulation.rendering import DETAILED_TILES
from georeformer_core.simulation.rigs import sample_rig
from georeformer_core.simulation.scene_config import SceneConfig
from georeformer_core.simulation.scenery import Appearance, Scenery, render_frame
from georeformer_core.simulation.trajectories import sample_trajectory
from georeformer_core.utils.files import atomic_directory, check_output_absent
from georeformer_core.utils.images import encode_image
from georeformer_core.utils.parallel import show_progress
from georeformer_core.utils.random_streams import RandomStream, make_rng
from georeformer_core.utils.resources import count_cores
from georeformer_core.utils.types import Floats

_FIRST_STAMP_NS = 10**18
_SCENE_INTERVAL_NS = 10**15
_MAX_THREADS = 8
_DEFAULT_CONFIG = SceneConfig()


@dataclass(frozen=True)
class _Scene:
    """One drive, which becomes one segment of the data set."""

    scenery: Scenery
    rig: Rig
    keys: list[FrameKey]
    poses: list[Pose]  # planar, one for each key


def simulate_dataset(
    root: Path,
    split: str,
    scenes: int,
    frames: int,
    seed: int = 0,
    rate_hz: float = 2.0,
    config: SceneConfig = _DEFAULT_CONFIG,
) -> None:
    """Render drives, and write them atomically to `root / split`.

    Args:
        root: The root directory of a new or existing data set.
        split: The name of the new split. It is part of the seed, so splits share no towns.
        scenes: The number of drives. Each is in a new town, or on the next of `config.maps`.
        frames: The number of frames in each drive.
        seed: The random seed.
        rate_hz: The frame rate.
        config: The road network, look and rig.

    Raises:
        InputError: `split` is not a valid directory name, or already exists.
    """
    check_directory_name(split, "split")
    check_output_absent(root / split)
    times_s = np.arange(frames) / rate_hz
    thread_count = min(_MAX_THREADS, count_cores())  # OpenCV and JPEG encoding release the GIL
    with (
        atomic_directory(root, exclusive_depth=1) as staging_root,
        ThreadPoolExecutor(thread_count) as executor,
    ):

        def write_scenes() -> Iterator[None]:
            """Yield once for each written frame."""
            for scene_index in range(scenes):
                scene = _sample_scene(split, scene_index, seed, times_s, config)
                write_one_frame = partial(_write_scene_frame, staging_root, scene)
                yield from executor.map(write_one_frame, scene.keys, scene.poses)
                # The varied look's label heights depend on the pose, so no map reproduces them.
                if config.look == "clear":
                    directory = staging_root / split / scene.keys[0].segment
                    write_segment_map(
                        scene.scenery.road_map, _get_positions(scene.poses), directory
                    )

        try:
            for _ in show_progress(write_scenes(), "rendering", scenes * frames):
                pass
        finally:
            executor.shutdown(cancel_futures=True)


def _sample_scene(
    split: str, scene_index: int, seed: int, times_s: Floats, config: SceneConfig
) -> _Scene:
    rng = make_rng(RandomStream.SCENE, zlib.crc32(split.encode()), seed, scene_index)
    town_name = f"town-{split}-{seed}-{scene_index}"
    road_map, traffic_side = config.create_network(scene_index, town_name, rng)
    appearance = Appearance.sample(config.look, rng)
    # The ring rig is always sampled, and any other rig last, so all rigs get the same trajectory.
    ring_rig = sample_rig(rng)
    poses = sample_trajectory(road_map, times_s, rng)
    if config.rig == "ring":
        rig = replace(ring_rig, traffic_side=traffic_side)
    else:
        rig = config.create_rig(traffic_side, rng)

    visible_map = crop_large_map(road_map, _get_positions(poses), DETAILED_TILES[0].range_m)
    start_ns = _FIRST_STAMP_NS + scene_index % 1000 * _SCENE_INTERVAL_NS
    keys = [
        FrameKey(split, f"{scene_index:05d}", str(start_ns + round(time_s * 1e9)))
        for time_s in times_s
    ]
    return _Scene(appearance.build_scenery(visible_map, traffic_side), rig, keys, poses)


def _write_scene_frame(root: Path, scene: _Scene, key: FrameKey, planar_pose: Pose) -> None:
    world_from_ego, images, labels = render_frame(scene.scenery, planar_pose, scene.rig)
    jpegs = dict(zip(scene.rig.names, map(encode_image, images), strict=True))
    meta_data = {"source": SIMULATOR_SOURCE, "source_id": scene.scenery.road_map.name}
    write_frame(root, key, meta_data, jpegs, scene.rig, world_from_ego, labels)


def _get_positions(poses: list[Pose]) -> Floats:
    return np.array([pose.translation[:2] for pose in poses])
