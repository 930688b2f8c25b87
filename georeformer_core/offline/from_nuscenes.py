"""`georeformer from-nuscenes`: converts nuScenes to a labeled data set in OpenLane-V2's layout."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from georeformer_core.data.frame_lists import FrameKey
from georeformer_core.data.nuscenes_tables import KeyFrame, Scene, read_scenes
from georeformer_core.data.openlane_writer import check_directory_name, write_frame
from georeformer_core.geometry.camera import Camera, Rig
from georeformer_core.hdmap.labeling import label_frame
from georeformer_core.hdmap.lane_matching import LaneMatcher, check_matches
from georeformer_core.hdmap.map_files import read_map
from georeformer_core.hdmap.segment_map import write_segment_map
from georeformer_core.hdmap.vector_map import VectorMap
from georeformer_core.utils.errors import InputError, error_context
from georeformer_core.utils.files import (
    atomic_directory,
    check_output_absent,
    read_bytes,
    read_text,
)
from georeformer_core.utils.images import read_image_size
from georeformer_core.utils.parallel import map_frames
from georeformer_core.utils.schema import translate_validation_errors
from georeformer_core.utils.traffic_side import TrafficSide

_SOURCE = "nuScenes"


class NuScenesReport(NamedTuple):
    """The result of `convert_nuscenes`."""

    output_directory: Path
    frame_counts: Mapping[str, int]  # by split
    traffic_sides: Mapping[str, TrafficSide | None]  # by location
    skipped_scenes: Sequence[str]  # whose images are not downloaded

    def print_summary(self) -> None:
        for location, traffic_side in self.traffic_sides.items():
            print(f"{location}: traffic side {traffic_side or 'unknown'}")
        if self.skipped_scenes:
            print(
                f"Skipped {len(self.skipped_scenes)} scenes whose images are not downloaded. "
                f"The first is {self.skipped_scenes[0]}."
            )
        for split, frame_count in self.frame_counts.items():
            print(f"Wrote {frame_count} frames to {self.output_directory / split}")


class _City(NamedTuple):
    vector_map: VectorMap
    traffic_side: TrafficSide | None


def convert_nuscenes(
    dataroot: Path, version: str, output_directory: Path, splits: str | Path
) -> NuScenesReport:
    """Write the key frames of nuScenes, labeled from its maps.

    Args:
        dataroot: The directory that contains `maps`, `samples` and the `version` directory.
        version: The tables to read, such as `v1.0-mini`.
        output_directory: The data set to create, or to add splits to.
        splits: The name of one split for all scenes, or a JSON file that lists each split's scenes.

    Raises:
        InputError: If a split exists, a file is missing or invalid, or the poses miss the map.
    """
    listed_scenes = _read_splits(splits) if isinstance(splits, Path) else None
    for split in {str(splits)} if listed_scenes is None else set(listed_scenes.values()):
        check_directory_name(split, "split")
        check_output_absent(output_directory / split)
    all_scenes = read_scenes(dataroot, version, listed_scenes)
    split_by_scene = listed_scenes or dict.fromkeys(
        (scene.name for scene in all_scenes), str(splits)
    )
    if unknown_scenes := sorted(split_by_scene.keys() - {scene.name for scene in all_scenes}):
        raise InputError(
            f"{splits}: {len(unknown_scenes)} of its scenes, such as {unknown_scenes[0]}, are not "
            f"in {dataroot / version}. Remove them, or choose another --version."
        )
    # The images come in ten archives, and users often download only some of them.
    scenes = [
        scene
        for scene in all_scenes
        if any(frame.images[0].path.exists() for frame in scene.frames)
    ]
    if not scenes:
        raise InputError(f"{dataroot}: has no images of {version} under samples/. Download them.")
    cities = {
        location: _read_city(dataroot, location, scenes)
        for location in sorted({scene.location for scene in scenes})
    }

    with atomic_directory(output_directory, exclusive_depth=1) as staging_directory:

        def write_key_frame(item: tuple[Scene, KeyFrame]) -> str:
            scene, frame = item
            split = split_by_scene[scene.name]
            _write_key_frame(staging_directory, split, scene, frame, cities[scene.location])
            return split

        items = [(scene, frame) for scene in scenes for frame in scene.frames]
        frame_counts = Counter(map_frames(write_key_frame, items, "converting"))
    return NuScenesReport(
        output_directory,
        frame_counts,
        {location: city.traffic_side for location, city in cities.items()},
        sorted(split_by_scene.keys() - {scene.name for scene in scenes}),
    )


def _read_splits(path: Path) -> dict[str, str]:
    """Return the split of each scene that the file lists."""
    with translate_validation_errors(
        path, 'Write it like {"train": ["scene-0061"], "val": ["scene-0103"]}.'
    ):
        scenes_by_split = TypeAdapter(dict[str, list[str]]).validate_json(read_text(path))
    split_by_scene: dict[str, str] = {}
    for split, scenes in scenes_by_split.items():
        for scene in scenes:
            if split_by_scene.setdefault(scene, split) != split:
                raise InputError(
                    f"{path}: {scene} is in both {split_by_scene[scene]} and {split}. Keep one."
                )
    if not split_by_scene:
        raise InputError(f"{path}: lists no scenes. Add them, or use --split.")
    return split_by_scene


def _read_city(dataroot: Path, location: str, scenes: Sequence[Scene]) -> _City:
    path = dataroot / "maps" / "expansion" / f"{location}.json"
    if not path.is_file():
        raise InputError(
            f"{path}: does not exist. Extract nuScenes' map expansion into {dataroot / 'maps'}."
        )
    vector_map = read_map(path)
    matcher = LaneMatcher(vector_map)
    # All of a city's poses are checked together, since single scenes stay in parking lots.
    poses = [
        frame.world_from_ego
        for scene in scenes
        if scene.location == location
        for frame in scene.frames
    ]
    with error_context(path):
        check_matches(matcher.match_poses(poses))
    return _City(vector_map, matcher.infer_traffic_side())


def _write_key_frame(root: Path, split: str, scene: Scene, frame: KeyFrame, city: _City) -> None:
    check_directory_name(scene.name, "scene")
    jpegs, cameras = {}, []
    for name, path, _, intrinsics, ego_from_camera in frame.images:
        check_directory_name(name, "camera")
        jpegs[name] = read_bytes(path)
        with error_context(path):
            cameras.append(Camera(name, *read_image_size(jpegs[name]), intrinsics, ego_from_camera))
    with error_context(scene.name):
        rig = Rig(tuple(cameras), traffic_side=city.traffic_side)
    key = FrameKey(split, scene.name, str(frame.images[0].stamp_ns))
    meta_data = {"source": _SOURCE, "source_id": scene.name}
    labels = label_frame(city.vector_map, frame.world_from_ego)
    stamps_ns = {image.camera: image.stamp_ns for image in frame.images}
    write_frame(root, key, meta_data, jpegs, rig, frame.world_from_ego, labels, stamps_ns)
    if frame is scene.frames[0]:
        positions = np.array(
            [key_frame.world_from_ego.translation[:2] for key_frame in scene.frames]
        )
        write_segment_map(city.vector_map, positions, root / split / scene.name)
