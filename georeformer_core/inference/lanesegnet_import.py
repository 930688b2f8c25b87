"""Converts an official LaneSegNet checkpoint into a `Model`."""

import re
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from georeformer_core.inference.checkpoint_loading import load_checkpoint_safely
from georeformer_core.inference.model_file import Model, ModelCard, build_network
from georeformer_core.model.config import LANESEGNET, ModelConfig
from georeformer_core.utils.errors import InputError, error_context

_CARD = ModelCard(
    name="lanesegnet",
    training_data="imported checkpoint; the released one was trained on OpenLane-V2 subset A",
    license="as the checkpoint's; OpenLane-V2 is CC BY-NC-SA 4.0, which excludes commercial use",
)

# Regular expressions that convert an official state-dict key. All are applied, in this order.
_KEY_SUBSTITUTIONS = [
    (r"^module\.", ""),
    (r"^img_backbone", "encoder.backbone.resnet"),
    (r"^img_neck\.lateral_convs\.(\d)\.conv", r"encoder.pyramid.laterals.\1"),
    (r"^img_neck\.fpn_convs\.(\d)\.conv", r"encoder.pyramid.outputs.\1"),
    (r"^bev_constructor(\.encoder)?", "encoder"),
    (r"level_embeds$", "level_embeddings"),
    (r"cams_embeds$", "camera_embeddings"),
    (r"bev_embedding\.weight$", "cell_embeddings"),
    (r"positional_encoding\.row_embed\.weight$", "row_embeddings"),
    (r"positional_encoding\.col_embed\.weight$", "column_embeddings"),
    (r"can_bus_mlp\.norm", "can_bus.4"),
    (r"can_bus_mlp", "can_bus"),
    (r"^pts_bbox_head\.transformer\.decoder", "decoder"),
    (r"^pts_bbox_head\.transformer\.reference_points", "decoder.start"),
    (r"^pts_bbox_head\.query_embedding\.weight", "decoder.queries"),
    (r"^pts_bbox_head\.(\w+)\.(\d+)", r"decoder.layers.\2.heads.\1"),
    (r"cls_branches", "classes"),
    (r"cls_(left|right)_type_branches", r"\1_type"),
    (r"reg_branches_offset", "half_width"),
    (r"reg_branches", "step"),
    (r"mask_embed", "mask"),
    (r"attentions\.0(\.attn\b)?", "self_attention"),
    (r"attentions\.1(\.deformable_attention)?", "cross_attention"),
    (r"sampling_offsets", "pattern.offsets"),
    (r"attention_weights", "pattern.weights"),
    (r"(value|output)_proj", r"\1"),
    (r"ffns\.0\.layers\.0\.0", "ffn.expand"),
    (r"ffns\.0\.layers\.1", "ffn.contract"),
    (r"^(lclc_head\.\w+)\.layers\.2", r"\1.4"),
    (r"^(lclc_head\.\w+)\.layers\.1", r"\1.2"),
    (r"^(lclc_head\.\w+)\.layers\.0", r"\1.0"),
    (r"MLP_o1", "source"),
    (r"MLP_o2", "target"),
]
_LOSS_WEIGHTS_SUFFIX = "code_weights"  # a constant of the official loss, not a network weight


def import_checkpoint(path: Path) -> Model:
    """Load a `.pth` checkpoint of LaneSegNet's released subset-A configuration.

    Raises:
        InputError: The file is unreadable, or its weights belong to another architecture.
    """
    checkpoint = load_checkpoint_safely(path)
    state_dict = checkpoint.get("state_dict", checkpoint)
    with error_context(f"{path}: is not LaneSegNet's released subset-A model"):
        if not isinstance(state_dict, dict) or not any(
            "bev_constructor." in str(key) for key in state_dict
        ):
            raise InputError(
                "its state dict has no 'bev_constructor.*' keys. Check the checkpoint's path."
            )
        return Model(build_network(LANESEGNET, convert_state_dict(state_dict, LANESEGNET)), _CARD)


def convert_state_dict(state_dict: Mapping[str, Tensor], config: ModelConfig) -> dict[str, Tensor]:
    """Return copies of the official tensors under the keys of `GeoReFormer(config)`."""
    topology_head = f"decoder.layers.{config.decoder.layers - 1}.topology"
    substitutions = [*_KEY_SUBSTITUTIONS, (r"^lclc_head", topology_head)]
    converted = {}
    for key, tensor in state_dict.items():
        if isinstance(tensor, Tensor) and not key.endswith(_LOSS_WEIGHTS_SUFFIX):
            for pattern, replacement in substitutions:
                key = re.sub(pattern, replacement, key)
            converted[key] = tensor.detach().clone()
    return converted
