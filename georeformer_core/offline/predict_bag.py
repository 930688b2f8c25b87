"""`georeformer predict --bag`: writes the lane graph of every frame of a bag."""

from collections.abc import Iterator
from pathlib import Path

from georeformer_core.data.frame_lists import FrameKey
from georeformer_core.data.predictions import PredictionRecord
from georeformer_core.offline.bag_inference import BagInference
from georeformer_core.offline.prediction_writer import (
    FrameOutput,
    PredictionWriter,
    get_postprocess_fields,
)
from georeformer_core.ros_io.bag_reader import open_bag
from georeformer_core.runtime.settings import NodeSettings


def predict_bag(
    bag_path: Path,
    settings: NodeSettings,
    namespace: str,
    writer: PredictionWriter,
    *,
    split: str | None = None,
    segment: str | None = None,
    compile: bool | None = None,
) -> None:
    """Process a bag as the node would, write the results, and print a summary.

    Args:
        bag_path: A rosbag2 directory, or its `.mcap` or `.db3` file.
        settings: The node's parameters, which include the model and the post-processing.
        namespace: The namespace in which topic names are resolved.
        writer: The destination of the results.
        split: The split name in the output, or None for "bag".
        segment: The segment name in the output, or None for the bag's name. Where the stamps go
            backwards, a new segment begins, with the suffix `-2`, `-3` and so on.
        compile: The value of `--compile`, or None to decide by the frame count.

    Raises:
        InputError: If the bag or the model cannot be read, or no frame gives a lane graph.
    """
    with open_bag(bag_path) as bag:
        inference = BagInference(bag, settings, namespace, compile=compile)
        outputs = _generate_outputs(
            inference, writer, split or "bag", segment or bag_path.resolve().name
        )
        model_name = inference.processor.predictor.card.name
        writer.write_frames(outputs, inference.estimated_frame_count, model_name)
    inference.print_summary()


def _generate_outputs(
    inference: BagInference, writer: PredictionWriter, split: str, segment: str
) -> Iterator[FrameOutput]:
    config = inference.processor.postprocess_config
    model_name = inference.processor.predictor.card.name
    segment_number, previous_stamp_ns = 1, -1
    for _, result, stamp_ns in inference.process_frames():
        if stamp_ns <= previous_stamp_ns:
            segment_number += 1
        previous_stamp_ns = stamp_ns
        segment_name = segment if segment_number == 1 else f"{segment}-{segment_number}"
        key = FrameKey(split, segment_name, str(stamp_ns))

        fields: dict[str, object] = {
            "status": result.status.name,
            "status_reason": result.reason,
            "missing_cameras": list(result.graph.missing_cameras),
        }
        if config.mode != "raw":
            fields |= get_postprocess_fields(result.graph, result.filtered_graph)
        png = None
        if result.rig is not None:  # an UNAVAILABLE frame has no rig
            png = writer.render_frame(
                key, result.images, result.rig, result.filtered_graph, None, model_name, config
            )
        yield FrameOutput(PredictionRecord(key, result.graph, fields), png, result.reset_reason)
