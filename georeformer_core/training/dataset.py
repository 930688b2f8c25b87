"""The dataset interface, and its implementation for recorded data.

`simulated_dataset.py` has the implementation for the simulator.
"""

import logging
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from georeformer_core.data.frame_lists import FrameKey
from georeformer_core.data.openlane import DataSet, Frame
from georeformer_core.geometry.camera import Rig
from georeformer_core.geometry.pose import Pose
from georeformer_core.hdmap import segment_map
from georeformer_core.hdmap.labeling import label_frame
from georeformer_core.inference.crop_window import get_crop_window
from georeformer_core.inference.preprocessing import Preprocessor, get_preprocessor
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.training.augmentation import sample_ego_motion
from georeformer_core.training.priors import read_prior_lines
from georeformer_core.training.recipe import Recipe
from georeformer_core.utils.errors import InputError, error_context
from georeformer_core.utils.files import read_bytes
from georeformer_core.utils.parallel import map_frames
from georeformer_core.utils.traffic_side import TrafficSide
from georeformer_core.utils.types import Floats, Pixels

_MAP_CACHE_SIZE = 1024


@dataclass(frozen=True)
class Sample:
    """One labeled frame, before image augmentation and normalization."""

    name: str  # identifies the frame in error messages
    preprocessor: Preprocessor
    crops: list[Pixels]  # RGB from 0 to 255, one for each camera of `preprocessor.rig`
    world_from_ego: Pose | None
    labels: LaneGraph


class Dataset(ABC):
    """A map-style dataset of labeled frames.

    `get_sample` takes the place of `__getitem__`: its random generator is an argument, so that a
    sample does not depend on the worker process that loads it.

    Attributes:
        description: The training data as the model card names it.
        license: The license that a model inherits from this data.
        traffic_side: The side on which vehicles drive in most frames.
    """

    description: str
    license: str
    traffic_side: TrafficSide

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of frames in an epoch."""

    @abstractmethod
    def get_sample(self, index: int, rng: np.random.Generator) -> Sample:
        """Load one frame, or raise an `InputError` that names the file at fault."""

    @abstractmethod
    def collect_prior_lines(self) -> Iterable[Floats]:
        """Return the centerlines (lines, 10, 3), in meters, of enough frames to select priors."""


@dataclass(frozen=True)
class _FrameRecord:
    """The data that `RecordedDataset` keeps in memory for each frame."""

    key: FrameKey
    source: str
    rig: Rig
    world_from_ego: Pose | None
    map_path: Path | None
    prior_lines: Floats
    cached_crops: list[Pixels] | None  # uint8; None if they exceed `data.cache_gib`


class RecordedDataset(Dataset):
    """One split of a data set in the OpenLane-V2 layout.

    The constructor reads all labels and calibrations, so that their errors precede training.

    Args:
        recipe: The configuration of the run.
        root: The data set's directory.
        split: The name of the split.
        frame_list: A `data_dict` JSON file that lists the frames of each split.
        is_training: If false, frames are neither skipped, augmented nor cached.

    Attributes:
        ground_z: The median road height in the ego frame, in meters.

    Raises:
        InputError: If a frame is unreadable or unlabeled, or if no frames remain.
    """

    license = "as the training data's"

    def __init__(
        self, recipe: Recipe, root: Path, split: str, frame_list: Path | None, is_training: bool
    ) -> None:
        config = recipe.data
        self._model_config = recipe.model
        self._data = DataSet(root, split, None, config.ground_z, frame_list, config.traffic_side)
        self._ego_augmentation = recipe.augmentation.ego if is_training else None
        self._read_map = lru_cache(_MAP_CACHE_SIZE)(segment_map.read_segment_map)
        self._records = self._read_records(recipe, split, is_training)
        if not self._records:
            raise InputError(
                f"{root}: data.skip_source_ids excludes all {len(self._data)} frames of split "
                f"{split}. Remove prefixes from that list."
            )
        self._epoch_length = len(self._records)
        if is_training and config.max_epoch_frames is not None:
            self._epoch_length = min(self._epoch_length, config.max_epoch_frames)

        sides = Counter[TrafficSide](record.rig.traffic_side or "right" for record in self._records)
        self.traffic_side = sides.most_common(1)[0][0]
        self.ground_z = float(np.median([record.rig.ground_z for record in self._records]))
        sources = ", ".join(sorted({record.source for record in self._records}))
        self.description = f"{len(self._records)} frames of split {split} ({sources})"
        if self._ego_augmentation is not None:
            self._preload_maps()

    def __len__(self) -> int:
        return self._epoch_length

    def get_sample(self, index: int, rng: np.random.Generator) -> Sample:
        if self._epoch_length < len(self._records):  # limited by `data.max_epoch_frames`
            index = int(rng.integers(len(self._records)))
        record = self._records[index]
        name, rig, pose = str(record.key), record.rig, record.world_from_ego
        if self._ego_augmentation is None or record.map_path is None or pose is None:
            frame = self._data.read(record.key)
            crops = record.cached_crops or self._read_crops(frame, rig)
            with error_context(frame.path):
                preprocessor = get_preprocessor(self._model_config, rig)
            return Sample(name, preprocessor, crops, pose, frame.require_labels())

        crops = record.cached_crops or self._read_crops(self._data.read(record.key), rig)
        displacement, tilt = sample_ego_motion(self._ego_augmentation, rig, rng)
        with error_context(self._data.get_info_path(record.key)):
            preprocessor = Preprocessor(self._model_config, rig, tilt @ displacement)
        pose = pose @ displacement
        labels = label_frame(self._read_map(record.map_path), pose, rig.ground_z)
        return Sample(name, preprocessor, crops, pose, labels)

    def collect_prior_lines(self) -> Iterable[Floats]:
        return [record.prior_lines for record in self._records]

    def _read_records(self, recipe: Recipe, split: str, is_training: bool) -> list[_FrameRecord]:
        config, images = recipe.data, recipe.model.images
        frame_bytes = len(recipe.model.cameras) * images.height_px * images.width_px * 3
        cached_frame_count = config.cache_gib * 2**30 // frame_bytes if is_training else 0
        stride = 1
        if not is_training and config.max_validation_frames is not None:
            stride = math.ceil(len(self._data) / config.max_validation_frames)

        def read_record(index: int) -> _FrameRecord | None:
            frame = self._data.read(self._data.keys[index])
            if is_training and frame.source_id.startswith(config.skip_source_ids):
                return None
            return self._build_record(frame, cache_crops=index < cached_frame_count)

        records = map_frames(read_record, range(0, len(self._data), stride), f"reading {split}")
        return [record for record in records if record is not None]

    def _build_record(self, frame: Frame, cache_crops: bool) -> _FrameRecord:
        frame.require_labels()
        rig = frame.read_rig(self._model_config.cameras)
        map_path = frame.path.parents[1] / segment_map.FILE_NAME
        crops = None
        if cache_crops:
            crops = [crop.round().astype(np.uint8) for crop in self._read_crops(frame, rig)]
        return _FrameRecord(
            key=frame.key,
            source=frame.source or "unnamed source",
            rig=rig,
            world_from_ego=frame.world_from_ego,
            map_path=map_path if map_path.is_file() else None,
            prior_lines=read_prior_lines(frame),
            cached_crops=crops,
        )

    def _read_crops(self, frame: Frame, rig: Rig) -> list[Pixels]:
        # The cache is filled by forked processes, which cannot use torch to build a Preprocessor.
        crops = []
        for camera in rig.cameras:
            window = get_crop_window(camera, rig.ground_z, self._model_config.images)
            image_path = frame.sensors[camera.name].image_path
            encoded_image = read_bytes(image_path)
            with error_context(image_path):
                crops.append(window.crop_image(encoded_image))
        return crops

    def _preload_maps(self) -> None:
        """Fill the map cache that the DataLoader workers inherit, and warn of missing maps."""
        paths = [record.map_path for record in self._records]
        for path in filter(None, dict.fromkeys(paths)):
            self._read_map(path)
        if unmapped_count := paths.count(None):
            logging.getLogger(__name__).warning(
                "augmentation.ego skips %d of %d frames, whose segments have no %s. "
                "from-bag, from-nuscenes and simulate write that file.",
                unmapped_count,
                len(paths),
                segment_map.FILE_NAME,
            )
