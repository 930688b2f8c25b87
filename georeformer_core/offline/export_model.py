"""`georeformer export`: writes a model's network as an ONNX file."""

from pathlib import Path

import onnxscript  # noqa: F401  (torch would report its absence only after tracing the network)

from georeformer_core.data.openlane import DataSet
from georeformer_core.inference.export import export_onnx
from georeformer_core.inference.hub import find_model
from georeformer_core.inference.model_file import load_model
from georeformer_core.utils.files import check_paths_differ


def export_model(model: str, output_path: Path, calibration_dataset: DataSet | None) -> None:
    """Export a model to ONNX.

    Args:
        model: The model, as for `Predictor.load`.
        output_path: The file to write.
        calibration_dataset: The data set whose first frame's calibration is embedded, or None to
            make the calibration an input of the ONNX model.

    Raises:
        InputError: If the model or the frame cannot be read, or `output_path` is the model file.
    """
    rig = None
    if calibration_dataset is not None:
        _, rig = next(iter(calibration_dataset)).read_cameras()
    model_path = find_model(model)
    check_paths_differ(model_path, output_path)
    export_onnx(load_model(model_path), output_path, rig)
    print(f"Wrote {output_path}")
