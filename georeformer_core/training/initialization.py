"""The initial weights and priors of a new run."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch

from georeformer_core.inference.hub import find_model
from georeformer_core.inference.model_file import load_model
from georeformer_core.model.network import GeoReFormer
from georeformer_core.training.dataset import Dataset
from georeformer_core.training.priors import compute_priors, load_priors
from georeformer_core.training.recipe import Recipe
from georeformer_core.utils.errors import InputError

_PRIORS_KEY = "decoder.priors"
_CAMERA_EMBEDDINGS_KEY = "encoder.camera_embeddings"
# The decoder settings that determine the origin and the unit of a refinement step.
_REFINEMENT_SETTINGS = {"geometric_priors", "bounded_refinement", "step_scale"}


class Initialization(NamedTuple):
    summary: Sequence[str] = ()  # lines to print
    provenance: str = ""  # the source of the backbone, and the card of `recipe.init`
    needs_priors: bool = False  # whether the caller must run `initialize_priors`


def initialize_weights(network: GeoReFormer, recipe: Recipe) -> Initialization:
    """Load the weights of `recipe.init` and `recipe.backbone_weights` into `network`.

    Raises:
        InputError: If either cannot be loaded, or has no tensor that fits `network`.
    """
    summary, provenance, copied_keys = [], "", set()
    if recipe.init is not None:
        source = load_model(find_model(recipe.init))
        copied_keys = copy_compatible_weights(network, source.network)
        if not copied_keys:
            raise InputError(
                f"{recipe.init}: none of its weights fit the recipe's model. Use a recipe with "
                f"model.encoder.kind={source.network.config.encoder.kind} or "
                f"model.width={source.network.config.width}."
            )
        summary.append(f"Initialized from {recipe.init}:")
        summary += _describe_transfer(network, source.network, copied_keys)
        card = source.card
        provenance = f"{card.name}: {card.training_data}; license: {card.license}"

    backbone_keys = {key for key in network.state_dict() if ".backbone." in key}
    is_backbone_copied = bool(backbone_keys) and backbone_keys <= copied_keys
    if recipe.backbone_weights is not None and not is_backbone_copied:
        network.encoder.load_backbone_weights(recipe.backbone_weights)
        summary.append(f"Initialized the backbone from {recipe.backbone_weights}.")
        provenance = f"{recipe.backbone_weights} (backbone){provenance and ' and '}{provenance}"
    elif backbone_keys and not (is_backbone_copied or recipe.model.encoder.has_trainable_backbone):
        raise InputError(
            "backbone_weights is null, so the frozen model.encoder.backbone would keep random "
            "weights. Name a pretrained timm model, or set model.encoder.backbone to null too."
        )

    keeps_copied_priors = _PRIORS_KEY in copied_keys and recipe.priors.file is None
    needs_priors = recipe.model.decoder.geometric_priors and not keeps_copied_priors
    return Initialization(summary, provenance, needs_priors)


def initialize_priors(network: GeoReFormer, recipe: Recipe, dataset: Dataset) -> None:
    """Set the geometric priors from `recipe.priors.file`, or else from the labels of `dataset`."""
    query_count, config = recipe.model.decoder.queries, recipe.priors
    if config.file is None:
        lines_m = dataset.collect_prior_lines()
        priors = compute_priors(lines_m, recipe.model.bev, query_count, config.grid, recipe.seed)
    else:
        priors = load_priors(config.file, query_count)
    network.decoder.priors.copy_(torch.from_numpy(priors))


@torch.no_grad()
def copy_compatible_weights(network: GeoReFormer, source: GeoReFormer) -> set[str]:
    """Copy the tensors that have the same key, shape and meaning from `source` to `network`.

    Returns:
        The state-dict keys that were copied.
    """
    state, source_state = network.state_dict(), source.state_dict()
    config, source_config = network.config, source.config
    excluded_keys = {_CAMERA_EMBEDDINGS_KEY}  # copied by camera name below
    if config.bev != source_config.bev:
        excluded_keys.add(_PRIORS_KEY)
    if any(
        getattr(config.decoder, name) != getattr(source_config.decoder, name)
        for name in _REFINEMENT_SETTINGS
    ):
        excluded_keys |= {key for key in state if ".heads.step." in key}
    keys = {
        key
        for key in (state.keys() & source_state.keys()) - excluded_keys
        if state[key].shape == source_state[key].shape
    }
    # A module is copied completely or not at all. The encoder's and the decoder's direct tensors,
    # such as the priors, are independent of each other.
    partial_modules = {_get_module_name(key) for key in state.keys() - keys}
    partial_modules -= {"encoder", "decoder"}
    keys = {key for key in keys if _get_module_name(key) not in partial_modules}
    for key in keys:
        state[key].copy_(source_state[key])

    has_embeddings = _CAMERA_EMBEDDINGS_KEY in state.keys() & source_state.keys()
    if has_embeddings and config.width == source_config.width:
        embeddings = state[_CAMERA_EMBEDDINGS_KEY]
        source_embeddings = source_state[_CAMERA_EMBEDDINGS_KEY]
        # A random embedding would corrupt the pretrained features of a camera with a new name.
        embeddings[:] = source_embeddings.mean(dim=0)
        for index, name in enumerate(config.cameras):
            if name in source_config.cameras:
                embeddings[index] = source_embeddings[source_config.cameras.index(name)]
        keys.add(_CAMERA_EMBEDDINGS_KEY)
    return keys


def _get_module_name(key: str) -> str:
    """Return the module that owns a state-dict key. A whole topology head counts as one module."""
    prefix, topology_head, _ = key.partition(".topology.")
    return prefix + topology_head if topology_head else key.rpartition(".")[0]


def _describe_transfer(network: GeoReFormer, source: GeoReFormer, copied: set[str]) -> list[str]:
    keys, source_keys = network.state_dict().keys(), source.state_dict().keys()
    if copied == keys == source_keys:
        return ["  copied all weights"]
    lines = [
        f"  copied {_summarize_tensors(network, copied)}",
        f"  newly initialized {_summarize_tensors(network, keys - copied)}",
        f"  ignored {_summarize_tensors(source, source_keys - copied)}",
    ]
    if network.config.lanesegnet_faults != source.config.lanesegnet_faults:
        lines.append(
            "  model.lanesegnet_faults differs, so the encoder must relearn its sampling offsets"
        )
    return lines


def _summarize_tensors(network: GeoReFormer, keys: Collection[str]) -> str:
    """Return the element count of the tensors in `keys`, and the components that own them."""
    sizes = Counter[str]()
    for key, tensor in network.state_dict().items():
        if key in keys:
            parts = [part for part in key.split(".") if not part.isdecimal() and part != "layers"]
            sizes[".".join(parts[: 3 if parts[1] == "heads" else 2])] += tensor.numel()
    return f"{sizes.total():,} values: {', '.join(sizes) or 'none'}"
