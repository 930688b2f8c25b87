"""The set-up of a training run: from a recipe to a trained model file."""

from contextlib import ExitStack
from pathlib import Path

import torch

from georeformer_core.evaluation.scores import Scores
from georeformer_core.inference.model_file import Model, ModelCard
from georeformer_core.lane_graph import DEFAULT_MIN_CONFIDENCE
from georeformer_core.model.network import GeoReFormer
from georeformer_core.training.checkpoint import CheckpointManager
from georeformer_core.training.data_module import DataFiles, DataModule
from georeformer_core.training.dataset import Dataset, RecordedDataset
from georeformer_core.training.initialization import (
    Initialization,
    initialize_priors,
    initialize_weights,
)
from georeformer_core.training.recipe import Recipe
from georeformer_core.training.trainer import Trainer, TrainerOptions
from georeformer_core.utils.distributed import DistributedContext
from georeformer_core.utils.errors import InputError


def run_training(
    recipe: Recipe,
    data_files: DataFiles | None,
    output_directory: Path,
    context: DistributedContext,
    options: TrainerOptions,
    allow_changes: bool = False,
) -> Scores | None:
    """Train a model, or resume from the checkpoint in `output_directory`.

    Args:
        recipe: The configuration of the run.
        data_files: The recorded data set, or None to use `recipe.data.simulation`.
        output_directory: Receives the model, the checkpoint, the scores and the TensorBoard logs.
        context: The processes that share the run. All of them must call this function.
        options: Machine-dependent settings.
        allow_changes: Whether to resume from a checkpoint whose recipe or frames differ.

    Returns:
        The scores of the final validation, or None without validation data.

    Raises:
        InputError: If the data, the initial weights or the checkpoint cannot be used, or if the
            loss is not finite.
    """
    data_module = DataModule(recipe, data_files)
    recipe = data_module.recipe
    checkpoints = CheckpointManager(output_directory, data_module.compute_run_identity())
    state = checkpoints.load_checkpoint(allow_changes)
    if len(set(context.all_gather(state and state["steps_done"]))) > 1:
        raise InputError(
            f"{output_directory}: the nodes found different checkpoints here. Set --out to a "
            "directory on a file system that all nodes share."
        )

    torch.manual_seed(recipe.seed)
    network = GeoReFormer(recipe.model)
    # Weights come first, so that a failed download is reported before the slow label scan.
    initialization = (
        Initialization(provenance=state["history"])
        if state
        else initialize_weights(network, recipe)
    )
    train_dataset, validation_dataset = data_module.build_datasets()
    if initialization.needs_priors:
        initialize_priors(network, recipe, train_dataset)
    card = _build_model_card(recipe, data_files, train_dataset, initialization.provenance)
    trainer = Trainer(
        recipe, Model(network, card), len(train_dataset), context, initialization.provenance
    )
    if state:
        trainer.load_state_dict(state)
    del state  # frees a second copy of the weights and the optimizer state

    summary = [
        *initialization.summary,
        *_describe_data(data_module, train_dataset, validation_dataset, card),
    ]
    if trainer.global_step:
        summary.append(f"Resuming after step {trainer.global_step}.")

    with ExitStack() as stack:
        context.run_on_main_process(lambda: stack.enter_context(checkpoints.lock_directory()))
        context.print_on_main_process("\n".join(summary))
        result = trainer.fit(train_dataset, validation_dataset, checkpoints, options)
        scores = result.scores if result else None
        if result:
            card = card.model_copy(update={"min_confidence": result.min_confidence})
            context.print_on_main_process(f"The model's min_confidence is {card.min_confidence:g}.")
        if context.is_main_process:
            checkpoints.save_results(Model(network, card), scores)
    return scores


def _build_model_card(
    recipe: Recipe, data_files: DataFiles | None, dataset: Dataset, provenance: str
) -> ModelCard:
    name, training_data, license = recipe.name, dataset.description, dataset.license
    if data_files and recipe.data.simulation:  # distinguishes it from the recipe's usual model
        name = f"{name} on {data_files.root.resolve().name}"
    if provenance:
        training_data += f", starting from {provenance}"
        if not provenance.endswith(f": {license}"):
            license += ", and that of the model it started from"
    ground_z = None
    if recipe.data.adapt_model and isinstance(dataset, RecordedDataset):
        ground_z = dataset.ground_z
    min_confidence = recipe.min_confidence
    return ModelCard(
        name=name,
        training_data=training_data,
        license=recipe.license or license,
        min_confidence=DEFAULT_MIN_CONFIDENCE if min_confidence is None else min_confidence,
        min_route_confidence=recipe.min_route_confidence,
        traffic_side=dataset.traffic_side,
        ground_z=ground_z,
    )


def _describe_data(
    data_module: DataModule,
    train_dataset: Dataset,
    validation_dataset: Dataset | None,
    card: ModelCard,
) -> list[str]:
    validation = "none" if validation_dataset is None else validation_dataset.description
    lines = [f"Training data: {train_dataset.description}. Validation data: {validation}."]
    if warning := data_module.describe_split_overlap():
        lines.append(warning)
    if card.ground_z is not None:
        config = data_module.recipe.model
        lines.append(
            f"Adapted to the data: cameras {', '.join(config.cameras)}; images of "
            f"{config.images.width_px} x {config.images.height_px}; traffic side "
            f"{card.traffic_side}; ground_z {card.ground_z:.2f} m."
        )
    return lines
