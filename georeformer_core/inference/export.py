"""ONNX export, using only standard operators."""

import json
import logging
import warnings
from ast import literal_eval
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from georeformer_core.geometry.camera import Rig
from georeformer_core.inference.model_file import Model
from georeformer_core.inference.output_decoding import Detections, decode_output
from georeformer_core.inference.preprocessing import Preprocessor
from georeformer_core.model.deformable import grid_sample_kernel, set_sampling_kernel
from georeformer_core.model.inputs import NetworkInput, Views
from georeformer_core.model.network import GeoReFormer, make_dummy_input
from georeformer_core.utils.files import atomic_file

OPSET = 18
_VIEW_INPUT_NAMES = [f"view_{field}" for field in Views._fields]
_RIG_INPUT_NAMES = ["camera_ids", *_VIEW_INPUT_NAMES]  # these depend only on the calibration
INPUT_NAMES = ["images", *_RIG_INPUT_NAMES, "can_bus"]  # in the order of `NetworkInput.tensors`


def export_onnx(model: Model, path: Path, rig: Rig | None = None) -> None:
    """Write the network as an ONNX file whose outputs are the fields of `Detections`.

    The file's metadata key `georeformer` describes the required preprocessing as JSON.

    Args:
        model: The model to export.
        path: The output file, which is written atomically.
        rig: If given, its calibration and traffic side become constants, and the outputs are in
            its frame. Otherwise the calibration-dependent tensors are inputs, and the outputs are
            in the model's frame.

    Raises:
        InputError: The model does not support `rig`.
    """
    config, encoder = model.network.config, model.network.encoder
    metadata: dict[str, object] = {
        "card": model.card.model_dump(),
        "images": config.images.model_dump(),
    }
    input_names = ["images"]
    if rig is None:
        input_names += [name for name in _RIG_INPUT_NAMES if name not in encoder.unused_input_names]
        example_input = make_dummy_input(config, len(config.cameras))
        z_offset_m, mirrored = 0.0, False
        metadata["cameras"] = [{"name": name} for name in config.cameras]
        metadata["ground_z"] = config.bev.ground_z
    else:
        rig = replace(rig, traffic_side=rig.traffic_side or model.card.traffic_side)
        preprocessor = Preprocessor(config, rig)
        dummy_images = make_dummy_input(config, len(rig.cameras)).images
        example_input = preprocessor.assemble_input(dummy_images, None)
        z_offset_m, mirrored = float(preprocessor.rig_from_model_m[2]), preprocessor.mirrored
        metadata |= _describe_preprocessing(preprocessor)
    if config.lanesegnet_faults:
        input_names.append("can_bus")

    network = deepcopy(model.network)
    set_sampling_kernel(network, grid_sample_kernel)
    wrapper = _ExportWrapper(network, example_input, input_names, z_offset_m, mirrored).eval()
    with atomic_file(path) as temporary_path:
        program = _trace_to_onnx(wrapper, example_input)
        _name_nodes_by_module(program)
        program.model.metadata_props["georeformer"] = json.dumps(metadata)
        program.save(temporary_path, external_data=False)


class _ExportWrapper(nn.Module):
    """Takes the tensors in `input_names` as arguments, and stores the others as constants."""

    def __init__(
        self,
        network: GeoReFormer,
        example_input: NetworkInput,
        input_names: list[str],
        z_offset_m: float,
        mirrored: bool,
    ) -> None:
        super().__init__()
        self.network, self.input_names, self._mirrored = network, input_names, mirrored
        for name, tensor in zip(INPUT_NAMES, example_input.tensors, strict=True):
            self.register_buffer(name, None if name in input_names else tensor)
        self.register_buffer("shift_m", torch.tensor([0, 0, z_offset_m]))

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        tensors = dict(self.named_buffers(recurse=False))
        tensors |= dict(zip(self.input_names, arguments, strict=True))
        inputs = NetworkInput.from_tensors([tensors[name] for name in INPUT_NAMES])
        detections = decode_output(self.network(inputs))
        detections = detections.mirror() if self._mirrored else detections
        return tuple(detections._replace(lines_m=detections.lines_m + tensors["shift_m"]))


def _describe_preprocessing(preprocessor: Preprocessor) -> dict[str, object]:
    cameras = [
        {
            "name": window.camera.name,
            "rows": [window.top, window.bottom],
            "columns": [0, window.right],
            "size": window.camera.size_px,
        }
        for window in preprocessor.windows
    ]
    return {
        "cameras": cameras,
        "ground_z": preprocessor.rig.ground_z,
        "traffic_side": preprocessor.rig.traffic_side,
        "flip_images": preprocessor.flips_images,
    }


def _trace_to_onnx(wrapper: _ExportWrapper, example_input: NetworkInput) -> torch.onnx.ONNXProgram:
    example_tensors = dict(zip(INPUT_NAMES, example_input.tensors, strict=True))
    dynamic_names = _VIEW_INPUT_NAMES if wrapper.network.encoder.has_dynamic_view_count else []
    view_dimension = torch.export.Dim("views")
    dynamic_shapes = tuple(
        {1: view_dimension} if name in dynamic_names else None for name in wrapper.input_names
    )
    for logger_name in "torch.onnx", "onnxscript", "onnx_ir":
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            wrapper,
            tuple(example_tensors[name] for name in wrapper.input_names),
            input_names=wrapper.input_names,
            output_names=Detections._fields,
            dynamic_shapes=(dynamic_shapes,),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return program


def _name_nodes_by_module(program: torch.onnx.ONNXProgram) -> None:
    """Prefix each node's name with its module path, so that users can set precision by module."""
    for node in program.model.graph:
        scopes = literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "['']"))
        module_path = max(scopes[:-1], key=len, default="")
        node.name = f"{module_path}/{node.name}"
        node.metadata_props.clear()  # it contains stack traces with local file paths
