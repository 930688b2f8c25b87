"""Runs the node's frame processor over a bag, for `predict --bag` and `map --bag`."""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from georeformer_core.inference.engine import should_compile
from georeformer_core.offline.wrong_way_report import print_wrong_way_warning
from georeformer_core.ros_io.bag_reader import Bag
from georeformer_core.ros_io.messages import Status
from georeformer_core.runtime.bag_frames import BagFrameReader
from georeformer_core.runtime.frame_assembler import SensorFrame
from georeformer_core.runtime.frame_processor import NO_MODEL_REASON, FrameProcessor, FrameResult
from georeformer_core.runtime.settings import NodeSettings
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.hardware import choose_device


class ProcessedFrame(NamedTuple):
    sensor_frame: SensorFrame
    result: FrameResult
    stamp_ns: int


class BagInference:
    """Inference on every frame of a bag, with the statistics for a summary.

    Attributes:
        processor: The node's frame processor, which predicts and post-processes one frame.
        estimated_frame_count: The largest image count of a camera, for progress bars.
    """

    def __init__(
        self,
        bag: Bag,
        settings: NodeSettings,
        namespace: str,
        *,
        compile: bool | None = None,
        pose_required: bool = False,
    ) -> None:
        """Select the bag's topics and load the model.

        Args:
            bag: The bag, which must stay open until `process_frames` has finished.
            settings: The node's parameters.
            namespace: The namespace in which topic names are resolved.
            compile: The value of `--compile`. If it is None, a short bag disables
                `settings.compile`.
            pose_required: Whether an ambiguous odometry topic is an error instead of a warning.

        Raises:
            InputError: If the bag has none of the cameras, or the model cannot be loaded.
        """
        self._bag = bag
        self._reader = BagFrameReader(bag, settings, namespace, pose_required)
        self.estimated_frame_count = self._reader.frame_count
        if warning := self._reader.odometry_warning:
            print(f"warning: {warning} Continuing without poses.", file=sys.stderr)

        if compile is None and not should_compile(
            self.estimated_frame_count, choose_device(settings.device)
        ):
            settings = settings.model_copy(update={"compile": False})
        self.processor = FrameProcessor(settings)
        self.processor.apply_model_ground_z(self._reader.calibration)

        self._status_counts = Counter[Status]()
        self._first_reasons: dict[Status, str] = {}
        self._first_wrong_way_alarm: str | None = None

    def process_frames(self) -> Iterator[ProcessedFrame]:
        """Yield the result of every synchronized frame, including `UNAVAILABLE` ones.

        Raises:
            InputError: If no model is set for real cameras, or if no frame gives a lane graph.
        """
        for sensor_frame in self._reader.read_frames():
            result = self.processor.process(sensor_frame)
            if result.reason == NO_MODEL_REASON:
                raise InputError(f"{self._bag.path}: {NO_MODEL_REASON}")
            assert result.stamp_ns is not None
            self._status_counts[result.status] += 1
            self._first_reasons.setdefault(result.status, result.reason)
            if self.processor.wrong_way_detector.is_alarmed and self._first_wrong_way_alarm is None:
                self._first_wrong_way_alarm = f"at stamp {result.stamp_ns / 1e9:.2f} s"
            yield ProcessedFrame(sensor_frame, result, result.stamp_ns)

        if not self._status_counts[Status.OK] + self._status_counts[Status.DEGRADED]:
            reason = self._first_reasons.get(
                Status.UNAVAILABLE, "its images form no synchronized frame."
            )
            raise InputError(f"{self._bag.path}: gives no lane graph: {reason}")

    def print_summary(self) -> None:
        """Report frames that were not `OK`, wrong-way driving, and messages that were not used."""
        for status in Status.DEGRADED, Status.UNAVAILABLE:
            if count := self._status_counts[status]:
                print(
                    f"{count} of {self._status_counts.total()} frames have status {status.name}. "
                    f"Reason for the first: {self._first_reasons[status]}"
                )
        print_wrong_way_warning(
            self.processor.wrong_way_detector,
            self.processor.traffic_side,
            self._first_wrong_way_alarm,
        )
        for topic, count in Counter(topic for topic, _ in self._bag.corrupt_messages).items():
            print(f"{count} messages on {topic} are damaged and were skipped.")

        assembler, tolerance_s = self._reader.assembler, self.processor.settings.sync_tolerance
        for camera, count in assembler.synchronizer.dropped_counts.items():
            if assembler.topic_statistics[camera].has_frozen_stamps:
                fix = "Its header stamps do not advance. Stamp each image in the camera driver."
            else:
                fix = f"Check its clock, or raise `sync_tolerance` ({tolerance_s:g} s)."
            print(f"Dropped {count} images of camera {camera} that were not synchronized. {fix}")
