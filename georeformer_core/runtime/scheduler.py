"""Coordinates the node's executor thread with its inference thread, and holds the watchdog.

This module starts no thread and publishes nothing. The node does both:

    executor thread:   submit_frame, and periodically check_watchdog -> publish -> record_heartbeat
    inference thread:  take_frame -> process -> publish -> record_inference

Both publish inside `reserve_publication`.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from georeformer_core.planning.tracking import FIRST_FRAME
from georeformer_core.ros_io.messages import Status
from georeformer_core.runtime.frame_assembler import FrameAssembler, SensorFrame
from georeformer_core.runtime.frame_processor import FrameResult

HEARTBEAT_PERIOD_S = 0.5  # between the watchdog's UNAVAILABLE results
# Inference counts as stalled after this multiple of the last inference time, plus the timeout.
_STALL_FACTOR = 3
_INITIAL_RESULT = FrameResult(Status.UNAVAILABLE, "waiting for the first images")


class LatestItemQueue[T]:
    """A queue of depth 1 for one consumer thread, in which a new item replaces the waiting one.

    Memory and latency therefore stay bounded, however slow the consumer is.

    Args:
        min_interval_s: The minimum time between two items that `get` returns.

    Attributes:
        dropped_count: The number of items that were replaced.
    """

    def __init__(self, min_interval_s: float = 0.0) -> None:
        self.dropped_count = 0
        self._min_interval_s = min_interval_s
        self._condition = threading.Condition()
        self._item: T | None = None
        self._last_get_s: float | None = None  # None while the consumer waits in `get`
        self._earliest_get_s = 0.0
        self._is_closed = False

    def put(self, item: T) -> None:
        """Store `item` without blocking."""
        with self._condition:
            self.dropped_count += self._item is not None
            self._item = item
            self._condition.notify()

    def get(self) -> T | None:
        """Block until there is an item and return it. Return None once the queue is closed."""
        with self._condition:
            self._last_get_s = None
            self._condition.wait_for(
                lambda: self._is_closed, self._earliest_get_s - time.monotonic()
            )
            self._condition.wait_for(lambda: self._item is not None or self._is_closed)
            if self._is_closed:
                return None
            item, self._item = self._item, None
            self._last_get_s = time.monotonic()
            self._earliest_get_s = self._last_get_s + self._min_interval_s
            return item

    def get_busy_time_s(self) -> float | None:
        """Return how long the consumer has worked on its item, or None if it has no work."""
        with self._condition:
            if self._last_get_s is None:
                return None if self._item is None else 0.0
            return time.monotonic() - self._last_get_s

    def close(self) -> None:
        """Discard the waiting item, and make `get` return None."""
        with self._condition:
            self._is_closed, self._item = True, None
            self._condition.notify()


@dataclass(frozen=True)
class InferenceStatistics:
    """What the node has published since it was activated.

    Attributes:
        last_result: The last published result, without its images.
        stage_times_s: The duration of each stage for the last graph.
        graph_count: The number of results that were not `UNAVAILABLE`.
        failure_count: The number of frames on which inference or publishing raised an exception.
        untracked_count: The number of graphs for which tracking was reset, except the first frame.
        last_reset_reason: The reason for the last of those resets.
    """

    last_result: FrameResult = _INITIAL_RESULT
    stage_times_s: Mapping[str, float] = field(default_factory=dict)
    graph_count: int = 0
    failure_count: int = 0
    untracked_count: int = 0
    last_reset_reason: str = ""


class InferenceScheduler:
    """The state that the two threads share during one activation of the node.

    Args:
        timeout_s: The time without a published result after which the watchdog reports.
        clock: Returns steady time in seconds.

    Attributes:
        statistics: Replaced as a whole on each update, so any thread can read it without a lock.
    """

    def __init__(self, timeout_s: float, clock: Callable[[], float]) -> None:
        self.statistics = InferenceStatistics()
        self._timeout_s = timeout_s
        self._clock = clock
        self._queue = LatestItemQueue[SensorFrame]()
        self._publication_lock = threading.Lock()
        self._is_closed = False
        self._watchdog_deadline_s = clock() + timeout_s
        self._inference_start_s = 0.0
        self._publication_start_s = 0.0

    @property
    def dropped_frame_count(self) -> int:
        """The number of frames that a newer one replaced while the model was busy."""
        return self._queue.dropped_count

    def submit_frame(self, frame: SensorFrame) -> None:
        """Make `frame` the next to be processed, without blocking."""
        self._queue.put(frame)

    def take_frame(self) -> SensorFrame | None:
        """Block until a frame is submitted and return it. Return None after `close`."""
        frame = self._queue.get()
        self._inference_start_s = self._clock()
        return frame

    @contextmanager
    def reserve_publication(self, blocking: bool = True) -> Iterator[bool]:
        """Hold the publication lock, and yield whether the caller may publish.

        It yields False after `close` or, without `blocking`, while the other thread publishes.
        Call `check_watchdog` and the `record_` methods only while it has yielded True.
        """
        if not self._publication_lock.acquire(blocking):
            yield False
            return
        try:
            self._publication_start_s = self._clock()
            yield not self._is_closed
        finally:
            self._publication_lock.release()

    def record_inference(self, frame: SensorFrame, result: FrameResult) -> None:
        """Record that the result of `frame` has just been published, and reset the watchdog."""
        now_s = self._clock()
        self._watchdog_deadline_s = now_s + self._timeout_s
        statistics = replace(
            self.statistics,
            last_result=replace(result, images={}),
            failure_count=self.statistics.failure_count + result.failed,
        )
        if result.reset_reason not in ("", FIRST_FRAME):
            statistics = replace(
                statistics,
                untracked_count=statistics.untracked_count + 1,
                last_reset_reason=result.reset_reason,
            )
        if result.status != Status.UNAVAILABLE:
            stage_times_s = {
                "waiting": self._inference_start_s - frame.images.arrival_s,
                **result.stage_times_s,
                "inference": self._publication_start_s - self._inference_start_s,
                "publishing": now_s - self._publication_start_s,
            }
            statistics = replace(
                statistics, graph_count=statistics.graph_count + 1, stage_times_s=stage_times_s
            )
        self.statistics = statistics

    def check_watchdog(self, assembler: FrameAssembler) -> FrameResult | None:
        """Return the `UNAVAILABLE` result to publish if images or inference have timed out."""
        if self._clock() < self._watchdog_deadline_s:
            return None
        busy_time_s = self._queue.get_busy_time_s()
        if busy_time_s is None:
            return FrameResult.from_camera_problems(
                {name: assembler.explain_missing_image(name) for name in assembler.topic_statistics}
            )
        last_inference_s = self.statistics.stage_times_s.get("inference", 0)
        if busy_time_s > self._timeout_s + _STALL_FACTOR * last_inference_s:
            reason = f"inference has been running on one image set for {busy_time_s:.0f} s."
            return FrameResult(Status.UNAVAILABLE, reason)
        return None

    def record_heartbeat(self, result: FrameResult) -> None:
        """Record that the watchdog's result has been published, and schedule its repetition."""
        self._watchdog_deadline_s = self._clock() + HEARTBEAT_PERIOD_S
        self.statistics = replace(self.statistics, last_result=result)

    def close(self) -> None:
        """Wait for a publication in progress, and forbid further ones.

        An inference in progress cannot be interrupted. Its result is discarded.
        """
        self._queue.close()
        with self._publication_lock:
            self._is_closed = True
