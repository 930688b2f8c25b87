"""Turns one `SensorFrame` into a lane graph and a status: decoding, inference, post-processing."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from georeformer_core.geometry.camera import Rig
from georeformer_core.inference.predictor import Predictor
from georeformer_core.inference.preprocessing import camera_error_context, check_cameras
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.planning.postprocess import PostprocessConfig, postprocess
from georeformer_core.planning.tracking import Tracker
from georeformer_core.planning.wrong_way import (
    WrongWayDetector,
    classify_ego_lane,
    describe_wrong_way,
)
from georeformer_core.ros_io.image_messages import read_image
from georeformer_core.ros_io.messages import SIMULATED_FRAME_PREFIX, Status
from georeformer_core.runtime.calibration import Calibration
from georeformer_core.runtime.frame_assembler import SensorFrame, summarize_problems
from georeformer_core.runtime.settings import NodeSettings
from georeformer_core.utils.errors import CameraError, InputError
from georeformer_core.utils.images import Image
from georeformer_core.utils.timing import Stopwatch

NO_MODEL_REASON = (
    "no model is set, and the bundled model was trained only on simulated images, so it does not "
    "run on these cameras. Set `model` to lanesegnet (real-road weights), to a model file, or to "
    "demo to run the bundled model anyway."
)


@dataclass(frozen=True)
class FrameResult:
    """The outcome of one frame, or a status report that belongs to no frame.

    Attributes:
        status: The status to publish.
        reason: Why the status is not `OK`, or "".
        graph: The post-processed graph, without a confidence threshold.
        stamp_ns: The image stamp, or None if the result belongs to no frame.
        problems: Why each missing camera was not used, by camera name.
        failed: Whether inference or publishing raised an exception.
        rig: The cameras that were used, or None if the status is `UNAVAILABLE`.
        images: Their images, by camera name.
        stage_times_s: The duration of each processing stage.
        reset_reason: Why the graph is untracked although `postprocess` is `tracked`, or "".
        filtered_graph: The part of `graph` above the confidence threshold, which is published.
    """

    status: Status
    reason: str
    graph: LaneGraph = field(default_factory=LaneGraph)
    stamp_ns: int | None = None
    problems: Mapping[str, str] = field(default_factory=dict)
    failed: bool = False
    rig: Rig | None = None
    images: Mapping[str, Image] = field(default_factory=dict)
    stage_times_s: Mapping[str, float] = field(default_factory=dict)
    reset_reason: str = ""
    filtered_graph: LaneGraph = field(default_factory=LaneGraph)

    @classmethod
    def from_camera_problems(cls, problems: Mapping[str, str], stamp_ns: int | None = None) -> Self:
        """Return an `UNAVAILABLE` result that lists the cameras in `problems` as missing."""
        graph = LaneGraph(missing_cameras=tuple(problems))
        reason = summarize_problems(problems)
        return cls(Status.UNAVAILABLE, reason, graph, stamp_ns, problems, filtered_graph=graph)

    @classmethod
    def from_exception(cls, stage: str, error: Exception, stamp_ns: int) -> Self:
        """Return an `UNAVAILABLE` result that reports an exception in `stage`."""
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        return cls(Status.UNAVAILABLE, f"{stage} failed: {cause}", stamp_ns=stamp_ns, failed=True)


class FrameProcessor:
    """Loads the model, and processes the frames of one drive in time order.

    Attributes:
        settings: The parameters. The node replaces them when a dynamic parameter changes.
        predictor: The loaded model.
        traffic_side: The `traffic_side` parameter, or else the model's.
        wrong_way_detector: Detects a wrong `traffic_side` from the direction of the ego lane.

    Raises:
        InputError: If the model cannot be loaded, or does not support `cameras`.
    """

    def __init__(self, settings: NodeSettings) -> None:
        self.settings = settings
        self.predictor = Predictor.load(
            settings.model or "demo", settings.device, settings.precision, settings.compile
        )
        self.traffic_side = settings.traffic_side or self.predictor.card.traffic_side
        self.wrong_way_detector = WrongWayDetector()
        self._tracker = Tracker()
        self._lock = threading.Lock()  # a deactivated node's thread may still be in `process`
        check_cameras(self.predictor.config, settings.cameras)
        self.predictor.prepare(len(settings.cameras))
        self._unconfigured_camera_problems = {
            name: f"camera {name}: the model was trained with it, but it is not in `cameras`."
            for name in self.predictor.find_missing_cameras(settings.cameras, settings.cameras)
        }

    @property
    def postprocess_config(self) -> PostprocessConfig:
        """The post-processing settings for the current parameters."""
        settings = self.settings
        confidence_filter = self.predictor.card.trust(settings.min_confidence)
        return PostprocessConfig(
            settings.postprocess, confidence_filter, settings.min_connection_confidence
        )

    def apply_model_ground_z(self, calibration: Calibration) -> None:
        """Make the road height that a fine-tuned model stores the default of `calibration`."""
        calibration.default_ground_z = self.predictor.card.ground_z or 0.0

    def process(self, frame: SensorFrame) -> FrameResult:
        """Return the result for `frame`, without the cameras that cannot be used.

        It never raises: an exception becomes an `UNAVAILABLE` result, so that the caller can
        continue with the next frame.
        """
        if not self.settings.model and not _is_simulated(frame):
            return FrameResult(
                Status.UNAVAILABLE, NO_MODEL_REASON, stamp_ns=frame.images.min_stamp_ns
            )
        try:
            with self._lock:
                return self._run_stages(frame)
        except Exception as error:
            return FrameResult.from_exception("inference", error, frame.images.min_stamp_ns)

    def _run_stages(self, frame: SensorFrame) -> FrameResult:
        stopwatch = Stopwatch()
        images, errors = _read_images(frame)
        stopwatch.lap("reading")

        # The predictor decodes the images. If one is corrupt, retry without its camera.
        while True:
            problems = {name: errors[name] for name in self.settings.cameras if name in errors}
            if unavailable := self._check_cameras_suffice(frame, images, problems):
                return unavailable
            cameras = tuple(frame.cameras[name] for name in images)
            rig = Rig(cameras, frame.ground_z, self.traffic_side)
            try:
                graph = self.predictor(
                    images,
                    rig,
                    frame.pose,
                    configured_cameras=self.settings.cameras,
                    lap=stopwatch.lap,
                )
                break
            except CameraError as error:
                errors[error.camera] = str(error)
                del images[error.camera]
        problems |= self._unconfigured_camera_problems

        stamp_ns = frame.images.stamps_ns[rig.names[0]]
        direction = classify_ego_lane(graph, self.predictor.card.min_confidence)
        self.wrong_way_detector.add_frame(direction, frame.pose, stamp_ns)
        warning = (
            describe_wrong_way(self.traffic_side) if self.wrong_way_detector.is_alarmed else ""
        )
        output = postprocess(graph, self.postprocess_config, self._tracker, frame.pose, stamp_ns)
        filtered_graph = output.filtered_graph  # computed lazily, and part of this stage's time
        stopwatch.lap("tracking")
        return FrameResult(
            Status.DEGRADED if problems or warning else Status.OK,
            f"{warning} {summarize_problems(problems)}".strip(),
            output.graph,
            stamp_ns,
            problems,
            rig=rig,
            images=images,
            stage_times_s={stage: sum(laps) for stage, laps in stopwatch.seconds.items()},
            reset_reason=output.reset_reason,
            filtered_graph=filtered_graph,
        )

    def _check_cameras_suffice(
        self, frame: SensorFrame, images: Mapping[str, Image], problems: Mapping[str, str]
    ) -> FrameResult | None:
        """Return an `UNAVAILABLE` result if there is no image or a required camera is missing."""
        required = [name for name in problems if self.settings.get_camera(name).required]
        if images and not required:
            return None
        result = FrameResult.from_camera_problems(problems, frame.images.min_stamp_ns)
        prefix = f"the required camera {', '.join(required)} is missing. " if required else ""
        return replace(result, reason=prefix + result.reason)


def _is_simulated(frame: SensorFrame) -> bool:
    return all(
        message.header.frame_id.startswith(SIMULATED_FRAME_PREFIX)
        for message in frame.images.images.values()
    )


def _read_images(frame: SensorFrame) -> tuple[dict[str, Image], dict[str, str]]:
    """Return the readable images, and the problems of all other cameras, by camera name."""
    images, problems = {}, dict(frame.problems)
    for name in frame.cameras:
        try:
            with camera_error_context(name):
                images[name] = read_image(frame.images.images[name])
        except CameraError as error:
            problems[name] = str(error)
    return images, problems
