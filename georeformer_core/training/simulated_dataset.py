"""A dataset that the simulator renders on demand, directly at the network's input size."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import chain, islice
from typing import NamedTuple

import cv2
import numpy as np

from georeformer_core.geometry.camera import RING_CAMERAS, Camera, Rig
from georeformer_core.geometry.pose import Pose
from georeformer_core.hdmap.labeling import label_frame
from georeformer_core.hdmap.vector_map import VectorMap
from georeformer_core.inference.crop_window import CropWindow
from georeformer_core.inference.preprocessing import get_preprocessor
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.model.config import ImageConfig, ModelConfig
from georeformer_core.simulation.map_library import MapLibrary, is_large_map
from georeformer_core.simulation.rendering import FAST_TILES
from georeformer_core.simulation.rigs import read_data_set_rig, sample_rig
from georeformer_core.simulation.scene_config import SceneConfig
from georeformer_core.simulation.scenery import Appearance, LookName, Scenery, render_frame
from georeformer_core.simulation.trajectories import sample_pose_at_curve, sample_trajectory
from georeformer_core.training.dataset import Dataset, Sample
from georeformer_core.training.priors import extract_prior_lines
from georeformer_core.training.recipe import SimulationConfig
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.parallel import map_frames, show_progress
from georeformer_core.utils.random_streams import RandomStream, make_rng
from georeformer_core.utils.traffic_side import TrafficSide
from georeformer_core.utils.types import Floats, Pixels

_SUPERSAMPLING_FACTOR = 2
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_LATERAL_OFFSET_STD_M = 0.8
_HEADING_OFFSET_STD_RAD = np.radians(5)
_MAX_PRIOR_FRAME_COUNT = 2000
_PRIOR_FRAMES_PER_TOWN = 10
_VALIDATION_FRAMES_PER_TOWN = 4
_REGION_RADIUS_M = 80.0  # of the region of a city-size map that serves as one town
_CROP_STRIDE = 20  # in centerline points, which are about 1 m apart


class SimulatedDataset(Dataset):
    """Frames from random towns and rigs.

    Args:
        model_config: Determines the cameras and the image size.
        simulation: The recipe's `data.simulation` section.
        is_training: If false, the dataset has `simulation.validation_frames` fixed frames from
            separate random streams.
        traffic_side: Defaults to the rig's, or else the first map's, or else right.

    Attributes:
        replay: The configuration of the replay buffer, if training should use one.

    Raises:
        InputError: If a map or the rig is unreadable, or if the model does not support a setting.
    """

    def __init__(
        self,
        model_config: ModelConfig,
        simulation: SimulationConfig,
        is_training: bool = True,
        traffic_side: TrafficSide | None = None,
    ) -> None:
        rig = None if simulation.rig is None else read_data_set_rig(simulation.rig)
        if rig is not None:
            traffic_side = traffic_side or rig.traffic_side
        rig = _select_cameras(rig, model_config)
        maps = None if simulation.maps is None else _open_map_library(simulation.maps)
        if maps is not None:
            traffic_side = maps.load_network(0, traffic_side).traffic_side
            # Preloading reports errors early, and the DataLoader workers inherit the maps.
            map_count = min(simulation.towns, len(maps.paths))
            for index in show_progress(range(map_count), "reading maps"):
                maps.load_network(index, traffic_side)
        self.traffic_side = traffic_side or "right"
        _check_encoder_support(simulation, model_config)
        if not is_training:
            update = {
                "towns": math.ceil(simulation.validation_frames / _VALIDATION_FRAMES_PER_TOWN),
                "frames_per_epoch": simulation.validation_frames,
                "fixed": True,
                "replay": None,
            }
            simulation = simulation.model_copy(update=update)
        self._model_config, self.replay = model_config, simulation.replay
        self._renderer = _FrameRenderer(
            simulation=simulation,
            is_training=is_training,
            camera_names=model_config.cameras,
            image_config=model_config.images,
            traffic_side=self.traffic_side,
            maps=maps,
            rig=rig,
        )

        if maps is None:
            self.license, source, validation_source = "Apache-2.0", "generated towns", "other towns"
        else:
            self.license, source = "that of the training maps", "renderings of map files"
            validation_source = "other poses on the same maps"
        self.description = (
            f"simulation only: {source}"
            if is_training
            else f"{len(self)} frames of {validation_source}"
        )
        # Rendered before the DataLoader forks, so that its workers inherit them.
        self._fixed_frames = _render_fixed_frames(self._renderer) if simulation.fixed else []

    def __len__(self) -> int:
        return self._renderer.simulation.frames_per_epoch

    def get_sample(self, index: int, rng: np.random.Generator) -> Sample:
        if self._fixed_frames:
            return self._build_sample(self._fixed_frames[index], index)
        return self._build_sample(next(self._renderer.render_frames(rng)), index)

    def generate_samples(self, count: int, rng: np.random.Generator) -> Iterator[Sample]:
        """Yield `count` samples at independent poses in one random town, with one random rig."""
        for index, frame in enumerate(islice(self._renderer.render_frames(rng), count)):
            yield self._build_sample(frame, index)

    def collect_prior_lines(self) -> Iterable[Floats]:
        renderer, frame_count = self._renderer, min(_MAX_PRIOR_FRAME_COUNT, len(self))

        def extract_lines(labels: LaneGraph) -> Floats:
            return extract_prior_lines(labels.mirror() if self.traffic_side == "left" else labels)

        if self._fixed_frames:
            return [extract_lines(frame.labels) for frame in self._fixed_frames[:frame_count]]

        ground_z = 0.0 if renderer.rig is None else renderer.rig.ground_z

        def collect_town_lines(index: int) -> list[Floats]:
            region, road_map, rng = renderer.create_maps(index % renderer.simulation.towns)
            poses = (
                sample_trajectory(region, np.zeros(1), rng)[0]
                for _ in range(_PRIOR_FRAMES_PER_TOWN)
            )
            return [extract_lines(label_frame(road_map, pose, ground_z)) for pose in poses]

        town_indices = range(math.ceil(frame_count / _PRIOR_FRAMES_PER_TOWN))
        return chain.from_iterable(map_frames(collect_town_lines, town_indices, "collecting lanes"))

    def _build_sample(self, frame: "_RenderedFrame", index: int) -> Sample:
        return Sample(
            name=f"{frame.town_name}, frame {index}",
            preprocessor=get_preprocessor(self._model_config, frame.rig),
            crops=[crop.astype(np.float32) for crop in frame.crops],
            world_from_ego=frame.world_from_ego,
            labels=frame.labels,
        )


class _RenderedFrame(NamedTuple):
    town_name: str
    rig: Rig
    crops: list[Pixels]  # uint8
    world_from_ego: Pose
    labels: LaneGraph


@dataclass(frozen=True)
class _FrameRenderer:
    """Renders frames. It is a cache key, so runs that differ only in their network share them."""

    simulation: SimulationConfig
    is_training: bool
    camera_names: tuple[str, ...]
    image_config: ImageConfig
    traffic_side: TrafficSide
    maps: MapLibrary | None
    rig: Rig | None

    def render_frames(self, rng: np.random.Generator) -> Iterator[_RenderedFrame]:
        """Yield frames indefinitely, at independent poses in one random town with one rig."""
        town_index = int(rng.integers(self.simulation.towns))
        if self.simulation.replay:  # one build serves a whole chunk, so caching gains nothing
            region, scenery = self.build_town(town_index)
        else:
            region, scenery = _get_cached_town(self, town_index)
        rig, crop_cameras = _get_cached_rig(self, int(rng.integers(self.simulation.rigs)))
        supersampled_cameras = tuple(
            camera.resize(*(_SUPERSAMPLING_FACTOR * side for side in camera.size_px))
            for camera in crop_cameras
        )
        supersampled_rig = replace(rig, cameras=supersampled_cameras)
        while True:
            map_pose = self._sample_pose(region, rng)
            pose, images, labels = render_frame(scenery, map_pose, supersampled_rig, FAST_TILES)
            crops = [
                cv2.resize(image, camera.size_px, interpolation=cv2.INTER_AREA)
                for image, camera in zip(images, crop_cameras, strict=True)
            ]
            yield _RenderedFrame(scenery.road_map.name, rig, crops, pose, labels)

    def create_maps(self, town_index: int) -> tuple[VectorMap, VectorMap, np.random.Generator]:
        """Return the region to sample poses in, the map to render, and the town's generator."""
        stream = RandomStream.TRAINING_TOWN if self.is_training else RandomStream.VALIDATION_TOWN
        rng = make_rng(stream, self.simulation.seed, town_index)
        # A low-discrepancy sequence, uncorrelated with `_is_selected`, which chooses the look.
        is_natural = (town_index + 0.5) * _GOLDEN_RATIO % 1 < self.simulation.natural
        config = SceneConfig(
            layout="natural" if is_natural else "regular",
            traffic_side=self.traffic_side,
            maps=self.maps,
        )
        road_map = config.create_network(town_index, f"town {town_index}", rng).road_map
        if self.maps is None or not is_large_map(road_map):
            return road_map, road_map, rng
        center = road_map.lanes[rng.integers(len(road_map.lanes))].centerline[:1]
        region = road_map.crop(center, _REGION_RADIUS_M)
        positions = np.concatenate([lane.centerline[::_CROP_STRIDE] for lane in region.lanes])
        return region, road_map.crop(positions, FAST_TILES[0].range_m + _CROP_STRIDE), rng

    def build_town(self, town_index: int) -> tuple[VectorMap, Scenery]:
        """Return the region to sample poses in, and its scenery."""
        region, road_map, rng = self.create_maps(town_index)
        look: LookName = "varied" if _is_selected(town_index, self.simulation.varied) else "clear"
        return region, Appearance.sample(look, rng).build_scenery(road_map, self.traffic_side)

    def build_rig(self, rig_index: int) -> tuple[Rig, list[Camera]]:
        """Return a rig, and for each of its cameras the virtual camera of the network's crop."""
        stream = RandomStream.TRAINING_RIG if self.is_training else RandomStream.VALIDATION_RIG
        rng = make_rng(stream, self.simulation.seed, rig_index)
        if _is_selected(rig_index, self.simulation.other_rigs):
            rig = sample_rig(rng, "any")
        else:
            rig = self.rig or sample_rig(rng).select_cameras(self.camera_names)
        # The preprocessor's order: the model's cameras, and then the others by name.
        known_names = [name for name in self.camera_names if name in rig.names]
        rig = rig.select_cameras(known_names + sorted(set(rig.names) - set(known_names)))
        rig = replace(rig, traffic_side=self.traffic_side)
        windows = (CropWindow(camera, rig.ground_z, self.image_config) for camera in rig.cameras)
        return rig, [window.camera for window in windows]

    def _sample_pose(self, region: VectorMap, rng: np.random.Generator) -> Pose:
        if self.simulation.bends and rng.random() < self.simulation.bends:
            pose = sample_pose_at_curve(region, rng)
        else:
            (pose,) = sample_trajectory(region, np.zeros(1), rng)
        if self.simulation.astray and rng.random() < self.simulation.astray:
            y_m, yaw_rad = rng.normal(0, [_LATERAL_OFFSET_STD_M, _HEADING_OFFSET_STD_RAD])
            pose = pose @ Pose.planar(0, y_m, yaw_rad)
        return pose


_get_cached_town = lru_cache(maxsize=1024)(_FrameRenderer.build_town)
_get_cached_rig = cache(_FrameRenderer.build_rig)
_open_map_library = lru_cache(maxsize=1)(MapLibrary)  # shared by training and validation


@lru_cache(maxsize=2)
def _render_fixed_frames(renderer: _FrameRenderer) -> list[_RenderedFrame]:
    seed, split_id = renderer.simulation.seed, 0 if renderer.is_training else 1
    return [
        next(renderer.render_frames(make_rng(RandomStream.FIXED_FRAME, seed, split_id, index)))
        for index in show_progress(range(renderer.simulation.frames_per_epoch), "rendering")
    ]


def _is_selected(index: int, fraction: float) -> bool:
    """Select an evenly spaced `fraction` of the indices, as Bresenham's algorithm does."""
    return int((index + 1) * fraction) > int(index * fraction)


def _select_cameras(rig: Rig | None, config: ModelConfig) -> Rig | None:
    """Return `rig` with only the model's cameras. None stands for the generated ring."""
    names = RING_CAMERAS if rig is None else rig.names
    missing_names = [name for name in config.cameras if name not in names]
    if not missing_names:
        return None if rig is None else rig.select_cameras(config.cameras)
    has_no_common_camera = len(missing_names) == len(config.cameras)
    if rig is not None and has_no_common_camera and not config.encoder.has_camera_embeddings:
        return rig
    raise InputError(
        f"model.cameras: {'the simulator' if rig is None else 'data.simulation.rig'} has no "
        f"{', '.join(sorted(missing_names))}. Choose among {', '.join(names)}, or pass --data."
    )


def _check_encoder_support(simulation: SimulationConfig, config: ModelConfig) -> None:
    if simulation.other_rigs and config.encoder.has_camera_embeddings:
        raise InputError(
            f"data.simulation.other_rigs={simulation.other_rigs} needs the IPM encoder "
            f"(model.encoder.kind=ground), found {config.encoder.kind}. Set other_rigs to 0."
        )
    if simulation.replay and (simulation.fixed or not config.encoder.accepts_ipm_images):
        raise InputError(
            "data.simulation.replay needs the IPM encoder (model.encoder.kind=ground) without "
            "model.encoder.backbone, and data.simulation.fixed=false. Set replay to null."
        )
