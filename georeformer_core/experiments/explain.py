"""Records each query's intermediate outputs, for the paper's interpretability figure."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from georeformer_core.data.openlane import Frame
from georeformer_core.inference.model_file import Model
from georeformer_core.inference.preprocessing import get_preprocessor
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.model.topo_ffn import GatedGraphConvolution
from georeformer_core.utils.types import Floats


@dataclass(frozen=True)
class QueryTraces:
    """The outputs of every query in every decoder layer, for several frames.

    Points are x and y in meters. They are in the network's frame, like the priors, so frames with
    left-hand traffic are mirrored.
    """

    frame_names: list[str]
    labels: list[LaneGraph | None]
    initial_lines_m: Floats  # (queries, 10, 2) the priors, or the learned reference points
    lines_m: Floats  # (frames, layers, queries, 3, 10, 2) centerline, left and right boundary
    class_scores: Floats  # (frames, queries, 2) lane and crossing, from the last layer
    gates: Floats | None  # (frames, layers, queries); None for a model without gates

    def find_most_active_query(self, min_confidence: float) -> int:
        """Return the query with the most detections. The mean confidence breaks ties."""
        confidences = self.class_scores.max(axis=-1)
        detection_counts = (confidences >= min_confidence).sum(axis=0)
        return int((detection_counts + confidences.mean(axis=0)).argmax())


@torch.no_grad()
def trace_queries(model: Model, frames: Iterable[Frame], device: torch.device) -> QueryTraces:
    """Run `model` on `frames`, and record every layer's lines and TopoFFN gates."""
    network, config = model.network.to(device), model.network.config
    gate_logits: list[Tensor] = []

    def record_gate(_module: nn.Module, _inputs: object, output: Tensor) -> None:
        gate_logits.append(output[0, :, 0].cpu())

    hooks = [
        module.gate.register_forward_hook(record_gate)
        for module in network.modules()
        if isinstance(module, GatedGraphConvolution)
    ]
    names, labels, lines_m, class_scores = [], [], [], []
    try:
        for frame in frames:
            camera_names = [name for name in frame.sensors if name in config.cameras]
            images, rig = frame.read_cameras(camera_names)
            rig = replace(rig, traffic_side=rig.traffic_side or model.card.traffic_side)
            with frame.error_context():
                preprocessor = get_preprocessor(config, rig)
                inputs = preprocessor(images, frame.world_from_ego)
            layers, _ = network.forward_all_layers(inputs.to(device))
            is_mirrored = preprocessor.mirrored
            names.append(f"{frame.key}, mirrored" if is_mirrored else str(frame.key))
            labels.append(frame.labels.mirror() if frame.labels and is_mirrored else frame.labels)
            lines_m.append([layer.lines_m[0, ..., :2].cpu().numpy() for layer in layers])
            class_scores.append(layers[-1].class_logits[0].sigmoid().cpu().numpy())
    finally:
        for hook in hooks:
            hook.remove()

    decoder, gates = network.decoder, None
    initial_lines_m = decoder.low_m + decoder.get_initial_references() * decoder.size_m
    if hooks:
        gates = torch.stack(gate_logits).sigmoid().view(len(names), len(hooks), -1).numpy()
    return QueryTraces(
        frame_names=names,
        labels=labels,
        initial_lines_m=initial_lines_m[..., :2].cpu().numpy(),
        lines_m=np.array(lines_m),
        class_scores=np.array(class_scores),
        gates=gates,
    )
