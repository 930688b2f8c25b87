"""Recipes: the configuration of a training run, and its YAML files.

The field descriptions are the source of the recipe reference in the documentation.
"""

from collections.abc import Sequence
from copy import deepcopy
from difflib import get_close_matches
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from georeformer_core.model.config import BevFormerConfig, ModelConfig
from georeformer_core.utils.errors import InputError, error_context
from georeformer_core.utils.files import get_resource_directory, read_text
from georeformer_core.utils.schema import (
    MAX_NESTING_DEPTH,
    Settings,
    parse_yaml,
    translate_validation_errors,
)
from georeformer_core.utils.traffic_side import TrafficSide

UnitInterval = Annotated[float, Field(ge=0, le=1)]

_ENCODER_KEY = "model", "encoder"


class ReplayConfig(Settings):
    """The replay buffer of simulated frames."""

    frames: PositiveInt = Field(
        8192, description="The buffer holds this many frames on the device."
    )
    uses: PositiveInt = Field(
        8, description="Each rendered frame is used in this many training batches on average."
    )


class SimulationConfig(Settings):
    """Frames that the simulator renders during training."""

    seed: NonNegativeInt = Field(0, description="This seed determines the towns and the rigs.")
    towns: PositiveInt = Field(500, description="Training samples from this many distinct towns.")
    natural: UnitInterval = Field(
        0.0, description="This fraction of the towns has the irregular `natural` layout."
    )
    varied: UnitInterval = Field(
        0.0,
        description="This fraction of the towns has the `varied` look, with wear, shadows, "
        "traffic and slopes.",
    )
    rigs: PositiveInt = Field(16, description="Training samples from this many distinct rigs.")
    other_rigs: UnitInterval = Field(
        0.0,
        description="This fraction of the rigs has a random camera layout instead of the "
        "seven-camera ring, which requires the IPM encoder.",
    )
    astray: UnitInterval = Field(
        0.0,
        description="In this fraction of the frames, the vehicle is offset from its lane, with "
        "standard deviations of 0.8 meters laterally and 5 degrees in heading.",
    )
    bends: UnitInterval = Field(
        0.0,
        description="This fraction of the frames is sampled in or shortly before a curve, with a "
        "preference for sharp curves.",
    )
    frames_per_epoch: PositiveInt = Field(8000, description="An epoch has this many frames.")
    fixed: bool = Field(
        False,
        description="If true, one epoch of frames is rendered before training, kept in memory "
        "and reused in every epoch.",
    )
    validation_frames: PositiveInt = Field(
        200, description="Validation uses this many frames, from towns that training does not use."
    )
    replay: ReplayConfig | None = Field(
        None,
        description="If set (`{}` selects the defaults), rendered frames are reused from a replay "
        "buffer with random relighting, which requires the IPM encoder.",
    )
    maps: Path | None = Field(
        None,
        description="If set, this map file or directory of map files replaces the generated "
        "towns, and validation uses other poses on the same maps.",
    )
    rig: Path | None = Field(
        None,
        description="If set, the rig of this data set's first frame replaces the generated rigs.",
    )


class DataConfig(Settings):
    """The training and validation data."""

    split: str = Field("train", description="Training uses this split of the data set.")
    validation_split: str | None = Field(
        "val",
        description="Validation uses this split, and is skipped if the value is null or if the "
        "key is unset and the data set has no labeled `val` split.",
    )
    skip_source_ids: tuple[str, ...] = Field(
        (),
        description="Training skips the frames whose `meta_data.source_id` starts with one of "
        "these prefixes.",
    )
    ground_z: float | None = Field(
        None,
        description="If set, this road height in the ego frame, in meters, overrides the data "
        "set's.",
    )
    traffic_side: TrafficSide | None = Field(
        None,
        description="If set, this driving side (`right` or `left`) overrides the data set's, "
        "which defaults to `right`.",
    )
    adapt_model: bool = Field(
        False,
        description="If true, `model.cameras` is taken from the data set, `model.images` is "
        "reduced with `crop: road` to avoid upscaling, and the model file stores the road height.",
    )
    max_epoch_frames: PositiveInt | None = Field(
        None,
        description="If the training split has more frames than this, each epoch draws this many "
        "at random.",
    )
    max_validation_frames: PositiveInt | None = Field(
        None,
        description="If the validation split has more frames than this, at most this many evenly "
        "spaced frames are scored.",
    )
    cache_gib: NonNegativeFloat = Field(
        0.0, description="Decoded training images are cached in up to this many GiB of memory."
    )
    simulation: SimulationConfig | None = Field(
        None, description="If set, the simulator renders the frames when `--data` is not given."
    )


class PriorsConfig(Settings):
    """The selection of the geometric priors."""

    grid: tuple[PositiveInt, PositiveInt] = Field(
        (14, 14),
        description="K-medoids is stratified over this many rows (along y) and columns (along x) "
        "of spatial bins.",
    )
    file: Path | None = Field(
        None,
        description="If set, the priors are read from this output of `georeformer priors` instead "
        "of being computed before training.",
    )


class EgoAugmentationConfig(Settings):
    """A random displacement of the ego frame, with labels recomputed from the map."""

    x_m: float = Field(
        0.0,
        ge=0,
        le=10,
        description="The ego frame is shifted forward or backward by up to this many meters.",
    )
    y_m: float = Field(
        0.0,
        ge=0,
        le=10,
        description="The ego frame is shifted left or right by up to this many meters.",
    )
    yaw_deg: float = Field(
        0.0,
        ge=0,
        le=180,
        description="The ego frame is rotated about z by up to this many degrees in either "
        "direction.",
    )
    tilt_deg: float = Field(
        0.0,
        ge=0,
        le=5,
        description="The rig gets a pitch and roll error with this standard deviation in degrees, "
        "which the labels do not follow.",
    )


class AugmentationConfig(Settings):
    """The data augmentations."""

    ego: EgoAugmentationConfig | None = Field(
        None,
        description="If set, the ego frame of a recorded frame is randomly displaced, "
        "and the labels are recomputed from the segment's map.",
    )
    exposure: bool = Field(
        False,
        description="If true, each frame gets a random saturation, white balance and gamma, and "
        "each camera gets a random gain.",
    )
    photometric: bool = Field(
        True,
        description="If true, each image gets a random brightness, contrast, saturation, hue and "
        "channel order.",
    )
    grid_mask: bool = Field(True, description="If true, GridMask is applied to 70% of the frames.")
    drop_cameras: UnitInterval = Field(
        0.0, description="One or two cameras are removed from this fraction of the frames."
    )


class LossConfig(Settings):
    """The loss terms. The first six are the paper's."""

    classes: NonNegativeFloat = Field(
        1.5, description="This weight scales the focal classification loss and its matching cost."
    )
    points: NonNegativeFloat = Field(
        0.025,
        description="This weight scales the L1 loss on the points, in meters, and its matching "
        "cost.",
    )
    types: NonNegativeFloat = Field(
        0.1, description="This weight scales the cross-entropy loss on the boundary types."
    )
    mask: NonNegativeFloat = Field(
        3.0,
        description="This weight scales the cross-entropy loss on the BEV instance masks and its "
        "matching cost.",
    )
    dice: NonNegativeFloat = Field(
        3.0,
        description="This weight scales the Dice loss on the BEV instance masks, which are not "
        "computed if `mask` is also 0, and its matching cost.",
    )
    topology: NonNegativeFloat = Field(
        5.0, description="This weight scales the focal loss on the lane-to-lane connections."
    )
    bev: NonNegativeFloat = Field(
        0.0,
        description="This weight scales an auxiliary BEV segmentation loss, which is not in the "
        "paper.",
    )
    quality_scores: bool = Field(
        False,
        description="If true, a varifocal loss, which is not in the paper, trains the confidence "
        "to predict localization quality.",
    )
    denoising_m: NonNegativeFloat = Field(
        0.0,
        description="If positive, training adds denoising queries (DN-DETR, not in the paper) "
        "whose noise has this standard deviation in meters.",
    )


class ScheduleConfig(Settings):
    """The optimizer and the learning-rate schedule."""

    epochs: PositiveInt = Field(24, description="Training runs for this many epochs.")
    batch_size: PositiveInt = Field(
        8, description="Each optimizer step uses this many frames, summed over all devices."
    )
    learning_rate: PositiveFloat = Field(
        2e-4, description="The warm-up and the cosine decay scale this base learning rate."
    )
    backbone_rate_factor: NonNegativeFloat = Field(
        0.1, description="The image backbone uses the learning rate times this factor."
    )
    muon_rate_factor: NonNegativeFloat = Field(
        0.0,
        description="If positive, Muon instead of AdamW updates the weight matrices outside the "
        "backbone, at the learning rate times this factor.",
    )
    weight_decay: NonNegativeFloat = Field(
        0.01, description="AdamW and Muon use this decoupled weight decay coefficient."
    )
    max_gradient_norm: PositiveFloat = Field(
        35.0, description="The gradient is clipped to this global L2 norm."
    )
    warmup_steps: NonNegativeInt = Field(
        500, description="The linear warm-up lasts this many optimizer steps."
    )
    warmup_from: float = Field(
        1 / 3, gt=0, le=1, description="The warm-up starts at this fraction of the learning rate."
    )
    final_rate_factor: UnitInterval = Field(
        0.001, description="The cosine decay ends at this fraction of the learning rate."
    )
    cosine_per: Literal["epoch", "step"] = Field(
        "epoch", description="The cosine decay is updated once per `epoch` or once per `step`."
    )
    validate_every: PositiveInt = Field(
        1, description="Validation runs at intervals of this many epochs, and after the last one."
    )


class Recipe(Settings):
    """The complete configuration of a training run."""

    name: str = Field(
        description="The model file stores this name, which defaults to the recipe file's."
    )
    license: str | None = Field(
        None,
        description="The model file stores this license, which defaults to the training data's.",
    )
    seed: NonNegativeInt = Field(
        0,
        description="This seed determines the initial weights, the priors, the frame order, the "
        "augmentation and the dropout.",
    )
    min_confidence: UnitInterval | None = Field(
        None,
        description="The model file stores this confidence threshold, which defaults to the one "
        "with the best F1 score in the last validation, or else to 0.3.",
    )
    min_route_confidence: UnitInterval | None = Field(
        None,
        description="If set, the model file stores this lower confidence threshold for the lanes "
        "on the route ahead.",
    )
    model: ModelConfig = Field(
        ModelConfig(), description="This section configures the network and its input."
    )
    init: str | None = Field(
        None,
        description="If set, the compatible weights of this model initialize the network, as with "
        "`--init`.",
    )
    backbone_weights: str | None = Field(
        None,
        description="If set, the pretrained timm model of this name initializes the backbone. "
        "It is a ResNet-50 for BEVFormer, and a `model.encoder.backbone` for the IPM encoder.",
    )
    data: DataConfig = Field(
        DataConfig(), description="This section selects the training and validation data."
    )
    priors: PriorsConfig = Field(
        PriorsConfig(), description="This section configures the geometric priors."
    )
    augmentation: AugmentationConfig = Field(
        AugmentationConfig(), description="This section configures the data augmentation."
    )
    loss: LossConfig = Field(LossConfig(), description="This section configures the loss terms.")
    schedule: ScheduleConfig = Field(
        ScheduleConfig(),
        description="This section configures the optimizer and the learning-rate schedule.",
    )


def list_shipped_recipes() -> dict[str, Path]:
    """Return the path of each shipped recipe by name, such as `paper` or `small/plus`."""
    directory = get_resource_directory("training")
    paths = [*sorted(directory.glob("*.yaml")), *sorted(directory.glob("*/*.yaml"))]
    return {path.relative_to(directory).as_posix().removesuffix(".yaml"): path for path in paths}


def load_recipe(name_or_path: str, overrides: Sequence[str] = ()) -> Recipe:
    """Load and validate a recipe.

    Args:
        name_or_path: The name of a shipped recipe, or the path of a YAML file.
        overrides: `--set` arguments of the form `dotted.key=value`, applied in order.

    Raises:
        InputError: If the recipe is missing or invalid. The message names the file or the
            override that caused the error.
    """
    path = _find_recipe(name_or_path, Path())
    file_fields = _read_fields(path)
    is_shipped = name_or_path in list_shipped_recipes()
    file_fields.setdefault("name", name_or_path if is_shipped else path.stem)
    fields = deepcopy(file_fields)
    for override in overrides:
        _apply_override(fields, override)

    try:
        return Recipe.model_validate(fields)
    except ValidationError:
        errors = _list_validation_errors(fields)
    source: object = path
    file_errors = [(error["loc"], error["msg"]) for error in _list_validation_errors(file_fields)]
    if override_errors := [e for e in errors if (e["loc"], e["msg"]) not in file_errors]:
        errors = override_errors[:1]
        source = f"--set {_find_closest_override(overrides, errors[0]['loc'])}"
    fix = _suggest_key(errors[0]["loc"]) if errors[0]["type"] == "extra_forbidden" else ""
    with translate_validation_errors(
        source, f"{fix}The recipe keys are listed in docs/training.md."
    ):
        raise ValidationError.from_exception_data(Recipe.__name__, errors)


def _suggest_key(location: Sequence[int | str]) -> str:
    """Return a suggestion for the unknown key at `location`, or an empty string."""
    schema = Recipe.model_json_schema()
    names = {name for model in (schema, *schema["$defs"].values()) for name in model["properties"]}
    *sections, key = map(str, location)
    matches = [] if key in names else get_close_matches(key, sorted(names), n=1, cutoff=0.8)
    return f"Did you mean {'.'.join([*sections, *matches])}? " if matches else ""


def _find_recipe(name_or_path: str, directory: Path) -> Path:
    shipped = list_shipped_recipes()
    path = shipped.get(name_or_path, directory / name_or_path)
    if not path.is_file():
        raise InputError(
            f"{path}: is neither a file nor a shipped recipe. The shipped recipes are: "
            f"{', '.join(shipped)}."
        )
    return path


def _read_fields(path: Path, visited: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return the keys of a recipe file, merged over those of the recipes that it `extends`."""
    if path.resolve() in visited:
        raise InputError(f"{path}: extends itself. Remove the cycle from `extends`.")
    if len(visited) > MAX_NESTING_DEPTH:
        raise InputError(
            f"`extends` is nested more than {MAX_NESTING_DEPTH} levels deep. Merge some recipes."
        )
    fields = parse_yaml(read_text(path), path)
    if not isinstance(fields, dict):
        raise InputError(
            f"{path}: expected a mapping of `key: value` settings, found {fields!r:.40}. "
            "A minimal recipe is `extends: paper`."
        )
    bases = fields.pop("extends", [])
    inherited: dict[str, Any] = {}
    for base in bases if isinstance(bases, list) else [bases]:
        with error_context(f"{path}: extends"):
            base_path = _find_recipe(str(base), path.parent)
            base_fields = _read_fields(base_path, (*visited, path.resolve()))
        base_fields.pop("name", None)
        inherited = _merge_fields(inherited, base_fields)
    return _merge_fields(inherited, fields)


def _merge_fields(base: Any, update: Any) -> Any:
    """Merge nested mappings recursively. Any other value in `update` replaces that in `base`."""
    if not (isinstance(base, dict) and isinstance(update, dict)):
        return update
    if "kind" in update and update["kind"] != base.get("kind", BevFormerConfig().kind):
        return update  # each kind of encoder has its own keys
    return base | {key: _merge_fields(base.get(key), value) for key, value in update.items()}


def _parse_override_key(override: str) -> list[str]:
    return override.partition("=")[0].strip().split(".")


def _apply_override(fields: dict[str, Any], override: str) -> None:
    if "=" not in override:
        raise InputError(f"--set {override}: expected KEY=VALUE, such as schedule.epochs=12.")
    *sections, key = _parse_override_key(override)
    for section in sections:
        fields = fields.setdefault(section, {})
        if not isinstance(fields, dict):
            raise InputError(
                f"--set {override}: {section} has the value {fields!r} and no nested keys. "
                f"Set {section} as a whole."
            )
    fields[key] = parse_yaml(override.partition("=")[2], f"--set {override}")


def _list_validation_errors(fields: dict[str, Any]) -> list[Any]:
    """Return pydantic's error details for `fields`, located by the keys that users write."""
    try:
        Recipe.model_validate(fields)
    except ValidationError as validation_error:
        errors = validation_error.errors()
        for error in errors:
            if error["loc"][:2] == _ENCODER_KEY:  # pydantic inserts the union tag after this key
                error["loc"] = _ENCODER_KEY + error["loc"][3:]
        return errors
    return []


def _find_closest_override(overrides: Sequence[str], location: Sequence[str | int]) -> str:
    """Return the last override whose key has the longest common prefix with `location`."""

    def count_common_parts(override: str) -> int:
        pairs = zip(_parse_override_key(override), location, strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

    return max(reversed(overrides), key=count_common_parts)
