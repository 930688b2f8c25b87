"""An immutable snapshot of the running node's statistics, which is the input of diagnostics."""

from collections.abc import Mapping
from dataclasses import dataclass

from georeformer_core.runtime.frame_assembler import FrameAssembler
from georeformer_core.runtime.frame_processor import FrameProcessor
from georeformer_core.runtime.scheduler import InferenceScheduler, InferenceStatistics
from georeformer_core.runtime.settings import NodeSettings
from georeformer_core.utils.traffic_side import TrafficSide


@dataclass(frozen=True)
class CameraStatistics:
    """The state of one camera's image topic.

    Attributes:
        topic: The resolved topic name.
        rate_hz: The recent image rate.
        age_s: The time since the last image arrived, or infinity if none has.
        delay_s: The last image's arrival time on the node's clock minus its stamp, or None if the
            camera is silent.
        loss_ratio: The fraction of recent images that never arrived.
        dropped_count: The number of images that arrived but were in no set.
        problem: Why the camera is not in use, or "".
    """

    topic: str
    rate_hz: float
    age_s: float
    delay_s: float | None
    loss_ratio: float
    dropped_count: int
    problem: str


@dataclass(frozen=True)
class ModelInfo:
    """The loaded model and how it runs."""

    name: str
    device: str
    precision: str
    compiled: bool
    traffic_side: TrafficSide


@dataclass(frozen=True)
class StatisticsSnapshot:
    """The node's statistics at one time. Counts start at activation.

    Attributes:
        model: The loaded model.
        cameras: The statistics by camera name.
        inference: The published results and their timing.
        odom_topic: The resolved odometry topic.
        stamp_spread_ns: The stamp spread of the last image set.
        set_count: The number of synchronized image sets.
        superseded_set_count: The incomplete sets that were dropped for a newer set.
        dropped_frame_count: The frames that were dropped because the model was busy.
        time_jump_count: The number of backward time jumps.
    """

    model: ModelInfo
    cameras: Mapping[str, CameraStatistics]
    inference: InferenceStatistics
    odom_topic: str
    stamp_spread_ns: int
    set_count: int
    superseded_set_count: int
    dropped_frame_count: int
    time_jump_count: int


def take_snapshot(
    assembler: FrameAssembler,
    scheduler: InferenceScheduler,
    processor: FrameProcessor,
    node_time_ns: int,
) -> StatisticsSnapshot:
    """Copy the statistics, on the thread that feeds `assembler`.

    `node_time_ns` is the current ROS time, which is compared with the image stamps.
    """
    settings, predictor, inference = processor.settings, processor.predictor, scheduler.statistics
    problems = inference.last_result.problems
    return StatisticsSnapshot(
        model=ModelInfo(
            predictor.card.name,
            str(predictor.device),
            str(predictor.precision),
            predictor.compiled,
            processor.traffic_side,
        ),
        cameras={
            name: _measure_camera(name, settings, assembler, problems.get(name, ""), node_time_ns)
            for name in settings.cameras
        },
        inference=inference,
        odom_topic=assembler.topics.resolve(settings.get_odom_topic()),
        stamp_spread_ns=assembler.stamp_spread_ns,
        set_count=assembler.set_count,
        superseded_set_count=assembler.superseded_set_count,
        dropped_frame_count=scheduler.dropped_frame_count,
        time_jump_count=assembler.synchronizer.reset_count,
    )


def _measure_camera(
    name: str,
    settings: NodeSettings,
    assembler: FrameAssembler,
    last_problem: str,
    node_time_ns: int,
) -> CameraStatistics:
    statistics, now_s = assembler.topic_statistics[name], assembler.clock()
    age_s, delay_s = statistics.get_image_age_s(now_s), None
    if not assembler.is_silent(name):
        delay_s = (node_time_ns - statistics.last_stamp_ns) / 1e9 - age_s
    return CameraStatistics(
        topic=assembler.topics.resolve(settings.get_image_topic(name)),
        rate_hz=statistics.compute_rate_hz(now_s),
        age_s=age_s,
        delay_s=delay_s,
        loss_ratio=statistics.estimate_loss_ratio(now_s),
        dropped_count=assembler.synchronizer.dropped_counts[name],
        problem=assembler.explain_missing_image(name) if age_s > settings.timeout else last_problem,
    )
