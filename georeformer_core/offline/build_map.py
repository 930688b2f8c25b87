"""`georeformer map`: fuses the lane graphs of one drive into a Lanelet2 map."""

import sys
from collections.abc import Sequence
from pathlib import Path

from georeformer_core.data.openlane import DataSet
from georeformer_core.lane_graph import DEFAULT_MIN_CONFIDENCE
from georeformer_core.mapping.accumulator import (
    Observation,
    ObservationAccumulator,
    accumulate_observations,
    read_observations,
)
from georeformer_core.mapping.network import Lane, build_crossings, build_lanes
from georeformer_core.mapping.osm import write_map
from georeformer_core.mapping.traffic_side import check_lane_directions, infer_traffic_side
from georeformer_core.ros_io.bag_reader import open_bag
from georeformer_core.ros_io.messages import Status
from georeformer_core.runtime.settings import NodeSettings
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.files import check_output_writable
from georeformer_core.utils.parallel import show_progress
from georeformer_core.utils.traffic_side import TrafficSide


def build_map_from_bag(
    bag_path: Path,
    settings: NodeSettings,
    namespace: str,
    output_path: Path,
    origin_deg: tuple[float, float],
    overwrite: bool = False,
) -> None:
    """Run a model on a bag, and write the map of its drive.

    Args:
        bag_path: A rosbag2 directory, or its `.mcap` or `.db3` file. It must have odometry.
        settings: The node's parameters, which include the model and `min_confidence`.
        namespace: The namespace in which topic names are resolved.
        output_path: The `.osm` file to write.
        origin_deg: The latitude and longitude of the poses' origin.
        overwrite: Whether an existing map is replaced.

    Raises:
        InputError: If the poses are absent or implausible, if most of the drive opposes its lanes,
            or if no lane is found.
    """
    _check_output_path(output_path, overwrite)
    from georeformer_core.offline.bag_inference import BagInference  # imports torch

    with open_bag(bag_path) as bag:
        inference = BagInference(bag, settings, namespace, pose_required=True)
        frames = show_progress(
            inference.process_frames(), "mapping", inference.estimated_frame_count
        )
        observations = (
            Observation(
                f"{bag_path} at {stamp_ns / 1e9:.2f} s",
                result.graph,
                sensor_frame.pose,
                stamp_ns,
                sensor_frame.ground_z,
            )
            for sensor_frame, result, stamp_ns in frames
            if result.status != Status.UNAVAILABLE
        )
        min_confidence = inference.processor.postprocess_config.confidence_filter.min_confidence
        accumulator = accumulate_observations(bag_path, observations, min_confidence)
    inference.print_summary()

    lanes, traffic_side = build_lanes(accumulator), inference.processor.traffic_side
    # The returned warning is dropped, because the summary includes it.
    check_lane_directions(bag_path, accumulator, traffic_side)
    _write_lanelet2_map(bag_path, accumulator, lanes, output_path, origin_deg, traffic_side)


def build_map_from_predictions(
    dataset: DataSet,
    segment_directory: Path,
    predictions_path: Path,
    output_path: Path,
    origin_deg: tuple[float, float],
    overwrite: bool = False,
    *,
    min_confidence: float | None = None,
    traffic_side: TrafficSide | None = None,
) -> None:
    """Write the map of one segment of a data set, from existing predictions.

    Args:
        dataset: The segment's frames, which provide the poses.
        segment_directory: The segment's path, for messages.
        predictions_path: A prediction file that covers every frame of `dataset`.
        output_path: The `.osm` file to write.
        origin_deg: The latitude and longitude of the poses' origin.
        overwrite: Whether an existing map is replaced.
        min_confidence: The threshold for mapped elements, or None for `DEFAULT_MIN_CONFIDENCE`.
        traffic_side: The side to tag lanelets with. If it is None, the data set's side is used,
            and otherwise the side that the predicted lanes show.

    Raises:
        InputError: If predictions are missing, and as for `build_map_from_bag`.
    """
    _check_output_path(output_path, overwrite)
    if min_confidence is None:
        min_confidence = DEFAULT_MIN_CONFIDENCE
    observations = read_observations(dataset, predictions_path)
    accumulator = accumulate_observations(segment_directory, observations, min_confidence)
    lanes = build_lanes(accumulator)

    traffic_side = traffic_side or dataset.read(dataset.keys[0]).traffic_side
    # A prediction file does not record the side that the model ran with, but its lanes show it.
    predicted_side = infer_traffic_side(lanes) or traffic_side
    if warning := check_lane_directions(segment_directory, accumulator, predicted_side or "right"):
        print(f"warning: {warning}", file=sys.stderr)
    traffic_side = traffic_side or predicted_side
    _write_lanelet2_map(
        segment_directory, accumulator, lanes, output_path, origin_deg, traffic_side
    )


def _check_output_path(output_path: Path, overwrite: bool) -> None:
    if output_path.suffix != ".osm":
        raise InputError(f"--out {output_path}: the name of a Lanelet2 map must end in .osm.")
    check_output_writable(output_path)
    if output_path.exists() and not overwrite:
        raise InputError(
            f"{output_path}: already exists, and may have been edited. Choose another --out, or "
            "add --overwrite to replace it."
        )


def _write_lanelet2_map(
    source: Path,
    accumulator: ObservationAccumulator,
    lanes: Sequence[Lane],
    output_path: Path,
    origin_deg: tuple[float, float],
    traffic_side: TrafficSide | None,
) -> None:
    if not lanes:
        raise InputError(
            f"{source}: no lane was seen in enough frames to be mapped. Inspect the predictions "
            "with `predict --pictures`, lower --min-confidence, or use a higher frame rate."
        )
    crossings = build_crossings(accumulator)
    write_map(lanes, crossings, origin_deg, output_path, traffic_side)
    print(f"Wrote {len(lanes)} lanelets and {len(crossings)} crossings to {output_path}")
    if driven_count := sum(lane.driven for lane in lanes):
        print(
            f"{driven_count} lanelets follow the vehicle's trajectory where no lane was detected. "
            "They are tagged source=driven."
        )
