"""`georeformer predict --data`: writes the lane graph of every frame of a data set."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from georeformer_core.data.frame_lists import FrameKey, get_stamps_ns
from georeformer_core.data.openlane import DataSet, Frame
from georeformer_core.data.predictions import PredictionRecord
from georeformer_core.geometry.camera import Rig
from georeformer_core.geometry.pose import Pose
from georeformer_core.inference.engine import should_compile
from georeformer_core.inference.predictor import Predictor
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.offline.prediction_writer import (
    FrameOutput,
    PredictionWriter,
    get_postprocess_fields,
)
from georeformer_core.offline.wrong_way_report import WrongWayReport
from georeformer_core.planning import PostprocessMode
from georeformer_core.planning.postprocess import PostprocessConfig, postprocess
from georeformer_core.planning.tracking import Tracker
from georeformer_core.planning.wrong_way import LaneDirection, classify_ego_lane, describe_wrong_way
from georeformer_core.ros_io.messages import Status
from georeformer_core.utils.cluster import detect_launcher
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.hardware import choose_device
from georeformer_core.utils.parallel import show_progress
from georeformer_core.utils.traffic_side import TrafficSide


class Prediction(NamedTuple):
    """A frame's raw lane graph, with the images and the rig from which it was predicted."""

    frame: Frame
    images: dict[str, bytes]
    rig: Rig
    graph: LaneGraph


def predict_frame(predictor: Predictor, frame: Frame, cameras: Sequence[str] = ()) -> Prediction:
    """Read a frame's images and predict its lane graph, without post-processing.

    Args:
        predictor: The loaded model.
        frame: The frame.
        cameras: The cameras to use. If it is empty, the model's cameras are used, or all of the
            frame's if it has none of the model's.

    Raises:
        InputError: If an image cannot be read, or if `cameras` is empty and the frame lacks a
            camera that the model expects.
    """
    model_cameras = [name for name in frame.sensors if name in predictor.config.cameras]
    images, rig = frame.read_cameras(cameras or model_cameras)
    with frame.error_context():
        if not cameras and (missing_cameras := predictor.find_missing_cameras(rig.names)):
            raise InputError(
                f"has no camera {', '.join(missing_cameras)}, which the model expects. To use "
                f"only the other cameras, give --cameras {','.join(rig.names)}"
            )
        graph = predictor(images, rig, frame.world_from_ego, configured_cameras=cameras)
    return Prediction(frame, images, rig, graph)


def predict_frames(predictor: Predictor, dataset: DataSet) -> Iterator[Prediction]:
    """Yield `predict_frame` for every frame of `dataset`, with a progress bar."""
    for frame in show_progress(dataset, "predicting", len(dataset)):
        yield predict_frame(predictor, frame)


def predict_dataset(
    dataset: DataSet,
    writer: PredictionWriter,
    *,
    model: str,
    cameras: Sequence[str],
    device: str,
    precision: str,
    compile: bool | None,
    mode: PostprocessMode,
    min_confidence: float | None,
) -> None:
    """Predict and post-process every frame, write the results, and print a summary.

    Under torchrun or srun, the frames are divided among the ranks, and rank 0 writes the results.

    Args:
        dataset: The frames.
        writer: The destination of the results.
        model: The model, as for `Predictor.load`.
        cameras: The cameras to use, as for `predict_frame`.
        device: The device, as for `Predictor.load`.
        precision: The floating-point type, as for `Predictor.load`.
        compile: Whether to compile a full-size model, or None to decide by the frame count.
        mode: The post-processing mode.
        min_confidence: The threshold for visualizations and neighbors, or None for the model's.

    Raises:
        InputError: If the model or a frame cannot be read, or if a distributed run is `tracked`.
    """
    distributed = None
    if detect_launcher():
        if mode == "tracked":
            raise InputError(
                "--postprocess tracked needs the frames in order, in one process. Run the command "
                "without torchrun or srun."
            )
        from georeformer_core.utils.distributed import DistributedContext  # imports Lightning

        distributed = DistributedContext(device, precision)
        device = str(distributed.device)
    if compile is None:
        frames_per_rank = len(dataset) // (distributed.world_size if distributed else 1)
        compile = should_compile(frames_per_rank, choose_device(device))

    predictor = Predictor.load(model, device, precision, compile)
    config = PostprocessConfig(mode, predictor.card.trust(min_confidence))
    inference = _DatasetInference(dataset, predictor, cameras, config, writer)
    map_keys = distributed.map if distributed else map
    processed_frames = map_keys(inference.process_frame, dataset.keys)

    if distributed is None or distributed.is_main_process:
        wrong_way_report = WrongWayReport()
        outputs = _flag_wrong_way_frames(processed_frames, wrong_way_report)
        writer.write_frames(outputs, len(dataset), predictor.card.name)
        wrong_way_report.print_warnings()
    if distributed is not None:
        for _ in processed_frames:  # the iterator is lazy, so every rank must exhaust it
            pass
        distributed.shutdown()


class _ProcessedFrame(NamedTuple):
    """A frame's output, and the inputs of the wrong-way detection, which runs on rank 0."""

    output: FrameOutput
    traffic_side: TrafficSide
    ego_lane_direction: LaneDirection
    world_from_ego: Pose | None
    stamp_ns: int


class _DatasetInference:
    """Predicts, post-processes and renders frames. Each segment gets a new tracker."""

    def __init__(
        self,
        dataset: DataSet,
        predictor: Predictor,
        cameras: Sequence[str],
        config: PostprocessConfig,
        writer: PredictionWriter,
    ) -> None:
        self._dataset = dataset
        self._predictor = predictor
        self._cameras = cameras
        self._config = config
        self._writer = writer
        self._tracker = Tracker()
        self._current_segment: str | None = None
        self._stamps_ns: dict[FrameKey, int] = {}
        for _, group in groupby(dataset.keys, lambda key: key.segment):
            keys = list(group)
            self._stamps_ns.update(zip(keys, get_stamps_ns(keys), strict=True))

    def process_frame(self, key: FrameKey) -> _ProcessedFrame:
        if key.segment != self._current_segment:
            self._tracker, self._current_segment = Tracker(), key.segment
        card, config, stamp_ns = self._predictor.card, self._config, self._stamps_ns[key]

        frame = self._dataset.read(key)
        _, images, rig, raw_graph = predict_frame(self._predictor, frame, self._cameras)
        direction = classify_ego_lane(raw_graph, card.min_confidence)
        result = postprocess(raw_graph, config, self._tracker, frame.world_from_ego, stamp_ns)

        fields = {}
        if config.mode != "raw":
            fields = get_postprocess_fields(result.graph, result.filtered_graph)
        png = None
        if self._writer.writes_images:  # otherwise a raw graph needs no confidence filtering
            png = self._writer.render_frame(
                key, images, rig, result.filtered_graph, frame.labels, card.name, config
            )
        output = FrameOutput(PredictionRecord(key, result.graph, fields), png, result.reset_reason)
        traffic_side = rig.traffic_side or card.traffic_side
        return _ProcessedFrame(output, traffic_side, direction, frame.world_from_ego, stamp_ns)


def _flag_wrong_way_frames(
    frames: Iterable[_ProcessedFrame], report: WrongWayReport
) -> Iterator[FrameOutput]:
    """Yield each frame's output, with the status `DEGRADED` while the wrong-way alarm is active."""
    for output, traffic_side, direction, world_from_ego, stamp_ns in frames:
        record = output.record
        if report.add_frame(record.key.segment, traffic_side, direction, world_from_ego, stamp_ns):
            fields = {
                **record.extra_fields,
                "status": Status.DEGRADED.name,
                "status_reason": describe_wrong_way(traffic_side),
            }
            record = PredictionRecord(record.key, record.graph, fields)
        yield output._replace(record=record)
