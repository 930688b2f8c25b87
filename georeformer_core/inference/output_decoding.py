"""Converts the network's output tensors into a `LaneGraph`, without thresholding or NMS."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from georeformer_core.geometry.polyline import resample
from georeformer_core.lane_graph import (
    POINTS_PER_LINE,
    Boundary,
    Crossing,
    LaneGraph,
    LaneSegment,
    LineType,
)
from georeformer_core.model.decoder import DecoderOutput
from georeformer_core.model.layers import LANE
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.types import Floats


class Detections(NamedTuple):
    """Every query's prediction for one frame. The field names are the ONNX output names."""

    class_scores: Tensor  # (queries, 2) lane, crossing
    lines_m: Tensor  # (queries, 3, 10, 3) centerline, left boundary, right boundary
    type_scores: Tensor  # (queries, 2, 3) left, right; none, solid, dashed
    topology: Tensor  # (from, to) connection probabilities

    def mirror(self) -> "Detections":
        """Negate y, and swap the left and the right boundary."""
        lines_m = self.lines_m[:, [0, 2, 1]] * self.lines_m.new_tensor([1, -1, 1])
        return self._replace(lines_m=lines_m, type_scores=self.type_scores.flip(1))

    def pack(self) -> Tensor:
        """Concatenate the fields into one (queries, values) tensor, for a single GPU transfer."""
        return torch.cat([tensor.flatten(1) for tensor in self], dim=1)

    @classmethod
    def unpack(cls, packed: Tensor) -> "Detections":
        """Invert `pack`."""
        shapes = (2,), (3, POINTS_PER_LINE, 3), (2, len(LineType)), (len(packed),)
        fields = packed.split([math.prod(shape) for shape in shapes], dim=1)
        return cls(
            *(field.unflatten(1, shape) for field, shape in zip(fields, shapes, strict=True))
        )


def decode_output(output: DecoderOutput) -> Detections:
    """Convert the last decoder layer's logits for a batch of one into probabilities."""
    assert output.topology_logits is not None
    return Detections(
        output.class_logits[0].sigmoid(),
        output.lines_m[0],
        output.type_logits[0].sigmoid(),
        output.topology_logits[0].sigmoid(),
    )


def to_lane_graph(
    detections: Detections, rig_from_model_m: Floats, mirrored: bool = False
) -> LaneGraph:
    """Build a lane graph in the rig's frame, with evenly spaced points on every line.

    Args:
        detections: CPU tensors in the model's frame.
        rig_from_model_m: `Preprocessor.rig_from_model_m`.
        mirrored: `Preprocessor.mirrored`.

    Returns:
        One lane segment or crossing per query, by descending confidence. An element's id is its
        query index.

    Raises:
        InputError: `detections` contains NaN or infinity.
    """
    detections = detections.mirror() if mirrored else detections
    arrays = [tensor.numpy() for tensor in detections]
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError(
            "the network's output is not finite (NaN or infinity). Set the precision to float32, "
            "and check the model file."
        )
    class_scores, lines_m, type_scores, topology = arrays
    lines_m = resample(lines_m + rig_from_model_m, POINTS_PER_LINE).astype(np.float32)
    confidences, class_indices = class_scores.max(axis=-1), class_scores.argmax(axis=-1)
    type_indices = type_scores.argmax(axis=-1).tolist()
    type_confidences = type_scores.max(axis=-1).tolist()

    segments, crossings = [], []
    for query in np.argsort(-confidences, kind="stable").tolist():
        centerline, *boundary_lines = lines_m[query]
        confidence = float(confidences[query])
        if class_indices[query] == LANE:
            line_types = map(LineType, type_indices[query])
            left, right = map(Boundary, boundary_lines, line_types, type_confidences[query])
            segments.append(LaneSegment(query, centerline, left, right, confidence))
        else:
            outline = np.concatenate([boundary_lines[0], boundary_lines[1][::-1]])
            crossings.append(Crossing(query, outline, confidence))
    segment_ids = [segment.id for segment in segments]
    return LaneGraph(tuple(segments), tuple(crossings), topology[np.ix_(segment_ids, segment_ids)])
