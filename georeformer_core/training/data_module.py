"""Resolves a recipe against its data: the splits, the cameras and the image size."""

from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from georeformer_core.data.frame_lists import list_splits
from georeformer_core.data.openlane import DataSet, Frame
from georeformer_core.inference.crop_window import get_crop_window
from georeformer_core.training.checkpoint import RunIdentity
from georeformer_core.training.dataset import Dataset, RecordedDataset
from georeformer_core.training.recipe import Recipe
from georeformer_core.training.simulated_dataset import SimulatedDataset
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.files import read_bytes


class SplitSummary(NamedTuple):
    digest: str  # SHA-256 of the frames' keys and info files, independent of the root directory
    segments: set[str]


class DataFiles:
    """A recorded data set on disk. Runs that share an instance hash each split only once.

    Args:
        root: The data set's directory, in the OpenLane-V2 layout.
        frame_list: A `data_dict` JSON file that lists the frames of each split.
    """

    def __init__(self, root: Path, frame_list: Path | None = None) -> None:
        self.root, self.frame_list = root, frame_list
        self._summaries: dict[str, SplitSummary] = {}

    @classmethod
    def from_options(cls, root: Path | None, frame_list: Path | None) -> "DataFiles | None":
        """Return the data set of `--data` and `--frames`, or None if neither is given."""
        if root is None and frame_list is not None:
            raise InputError(f"--frames {frame_list}: needs a data set. Pass --data DIR.")
        return None if root is None else cls(root, frame_list)

    def open_split(self, split: str, ground_z: float | None = None) -> DataSet:
        return DataSet(self.root, split, ground_z=ground_z, frames=self.frame_list)

    def has_labeled_split(self, split: str) -> bool:
        """Return whether `split` exists and its first frame has labels."""
        if split not in list_splits(self.root, self.frame_list):
            return False
        return next(iter(self.open_split(split))).labels is not None

    def summarize_split(self, split: str) -> SplitSummary:
        if split not in self._summaries:
            data, digest = self.open_split(split), sha256()
            for key in data.keys:
                digest.update(str(key).encode() + read_bytes(data.get_info_path(key)))
            segments = {f"{key.split}/{key.segment}" for key in data.keys}
            self._summaries[split] = SplitSummary(digest.hexdigest(), segments)
        return self._summaries[split]


class DataModule:
    """The training and validation data of one run.

    Args:
        recipe: The configuration of the run.
        files: The recorded data set, or None to use `recipe.data.simulation`.

    Attributes:
        recipe: The recipe, with its model adapted to the data where that applies.
        validation_split: The split to validate on, or None for no validation.

    Raises:
        InputError: If the recipe needs a data set, or if the data set cannot be read.
    """

    def __init__(self, recipe: Recipe, files: DataFiles | None) -> None:
        if files is None and recipe.data.simulation is None:
            raise InputError(
                f"the recipe {recipe.name} needs a data set, because it has no data.simulation "
                "section. Pass --data DIR."
            )
        self._files = files
        self.recipe = recipe if files is None else _adapt_recipe(recipe, files)
        self.validation_split = _resolve_validation_split(recipe, files)

    def build_datasets(self) -> tuple[Dataset, Dataset | None]:
        """Return the training dataset and the validation dataset, if there is one."""
        train_dataset = self._build_dataset(self.recipe.data.split, is_training=True)
        if not self.validation_split:
            return train_dataset, None
        return train_dataset, self._build_dataset(self.validation_split, is_training=False)

    def compute_run_identity(self) -> RunIdentity:
        return RunIdentity(
            recipe=self.recipe,
            training_frames=self._get_digest(self.recipe.data.split),
            validation_frames=self._get_digest(self.validation_split),
        )

    def describe_split_overlap(self) -> str | None:
        """Return a warning if any segment is in both the training and the validation split."""
        if self._files is None or self.validation_split is None:
            return None
        train_segments = self._files.summarize_split(self.recipe.data.split).segments
        overlap = train_segments & self._files.summarize_split(self.validation_split).segments
        if not overlap:
            return None
        return (
            f"Warning: {len(overlap)} segments, such as {min(overlap)}, are in both the training "
            "and the validation split."
        )

    def _build_dataset(self, split: str, is_training: bool) -> Dataset:
        recipe, files = self.recipe, self._files
        if files is not None:
            return RecordedDataset(recipe, files.root, split, files.frame_list, is_training)
        assert recipe.data.simulation is not None
        return SimulatedDataset(
            recipe.model, recipe.data.simulation, is_training, recipe.data.traffic_side
        )

    def _get_digest(self, split: str | None) -> str:
        if self._files is None or split is None:
            return ""  # the recipe determines simulated frames
        return self._files.summarize_split(split).digest


def _resolve_validation_split(recipe: Recipe, files: DataFiles | None) -> str | None:
    """Drop the default split if it is missing or unlabeled. An explicit split is required."""
    split = recipe.data.validation_split
    if files is None or split is None or "validation_split" in recipe.data.model_fields_set:
        return split
    return split if files.has_labeled_split(split) else None


def _adapt_recipe(recipe: Recipe, files: DataFiles) -> Recipe:
    """Return `recipe` with the data set's cameras and an image size that avoids upscaling.

    This applies with `data.adapt_model`, or if the data set lacks one of the default cameras.
    An explicit `model.cameras` is kept.
    """
    data = files.open_split(recipe.data.split, recipe.data.ground_z)
    config, first_frame = recipe.model, data.read(data.keys[0])
    has_explicit_cameras = "cameras" in config.model_fields_set
    has_all_cameras = set(config.cameras) <= set(first_frame.sensors)
    if not recipe.data.adapt_model and (has_explicit_cameras or has_all_cameras):
        return recipe
    if not has_explicit_cameras:
        _check_same_cameras(data, first_frame)
    rig = first_frame.read_rig(config.cameras if has_explicit_cameras else ())
    images = config.images
    if images.crop == "road":
        windows = [get_crop_window(camera, rig.ground_z, images) for camera in rig.cameras]
        height_px = min(images.height_px, max(window.bottom - window.top for window in windows))
        width_px = min(images.width_px, max(window.right for window in windows))
        images = images.model_copy(update={"height_px": height_px, "width_px": width_px})
    update = {
        "model": config.model_copy(update={"cameras": rig.names, "images": images}),
        "data": recipe.data.model_copy(update={"adapt_model": True}),
    }
    return recipe.model_copy(update=update)


def _check_same_cameras(data: DataSet, first_frame: Frame) -> None:
    """Compare the cameras of `first_frame` with those of the last frame of every segment."""
    for frame in map(data.read, {key.segment: key for key in data.keys}.values()):
        if frame.sensors.keys() != first_frame.sensors.keys():
            raise InputError(
                f"{frame.path}: has the cameras {', '.join(frame.sensors)}, but "
                f"{first_frame.path} has {', '.join(first_frame.sensors)}. Name the cameras to "
                "train on with --set 'model.cameras=[A, B]', or remove one of the two segments."
            )
