"""The perception lifecycle node: it assembles a frame, submits it, and publishes the result.

The executor thread receives messages and runs the timers, and the inference thread runs the model
and publishes its results. `georeformer_core.runtime` implements each step.
"""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import rclpy
import torch
from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter
from rclpy.timer import Timer

from georeformer_core.ros_io.messages import Message, Status
from georeformer_core.runtime.calibration import Calibration
from georeformer_core.runtime.diagnostics import (
    GRAPH_SUBJECT,
    Diagnostic,
    DiagnosticLevel,
    collect_diagnostics,
)
from georeformer_core.runtime.frame_assembler import FrameAssembler, SensorFrame
from georeformer_core.runtime.frame_processor import FrameProcessor, FrameResult
from georeformer_core.runtime.scheduler import InferenceScheduler
from georeformer_core.runtime.settings import DYNAMIC_PARAMETERS, NODE_NAME
from georeformer_core.runtime.snapshot import StatisticsSnapshot, take_snapshot
from georeformer_core.runtime.topics import InputTopic
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.hardware import release_openmp_threads
from georeformer_core.utils.resources import (
    freeze_garbage_collector,
    release_memory,
    retain_freed_memory,
)
from georeformer_ros.entry import format_error
from georeformer_ros.parameters import (
    check_command_line_files,
    declare_parameters,
    read_autostart,
    read_parameters,
)
from georeformer_ros.publishers import INACTIVE_REASON, Publishers
from georeformer_ros.subscriptions import Subscriptions
from georeformer_ros.utils import (
    allow_interrupt,
    exit_if_worker_is_busy,
    get_non_ros_arguments,
    ros_context,
    start_worker_thread,
)

SUCCESS, FAILURE = TransitionCallbackReturn.SUCCESS, TransitionCallbackReturn.FAILURE
_TICK_PERIOD_S = 0.05
_DISCOVERY_PERIOD_S = 0.4
_DIAGNOSTICS_PERIOD_S = 1.0
_SMALL_MODEL_PARAMETER_COUNT = 4_000_000
_SMALL_MODEL_THREAD_COUNT = 2  # more would only spin, and take CPU time from the camera drivers
_INACTIVE_DIAGNOSTIC = Diagnostic(GRAPH_SUBJECT, DiagnosticLevel.WARN, INACTIVE_REASON)


@dataclass
class _Activation:
    """The objects that exist from `on_activate` until `on_deactivate`."""

    processor: FrameProcessor
    assembler: FrameAssembler
    scheduler: InferenceScheduler
    subscriptions: Subscriptions
    timers: list[Timer] = field(default_factory=list)
    last_snapshot: StatisticsSnapshot | None = None


class PerceptionNode(LifecycleNode):
    """Publishes a `LaneGraph` for each synchronized set of camera images."""

    def __init__(self) -> None:
        super().__init__(NODE_NAME)
        declare_parameters(self)
        self.add_on_set_parameters_callback(self._validate_parameters)
        self.add_post_set_parameters_callback(self._apply_parameters)
        self._outputs = Publishers(self)
        self._default_thread_count = torch.get_num_threads()
        self._calibration: Calibration | None = None  # set while configured
        self._processor: FrameProcessor | None = None  # set while configured
        self._activation: _Activation | None = None
        self._inactive_diagnostic = _INACTIVE_DIAGNOSTIC
        self._steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._create_steady_timer(_DIAGNOSTICS_PERIOD_S, self._publish_diagnostics)

    # Executor thread: assemble a frame and submit it.

    def _on_image(self, source: InputTopic, message: Message) -> None:
        if activation := self._activation:
            activation.assembler.add_message(source, message)
            if activation.assembler.has_image_set:
                self._submit_latest_frame(activation)

    def _on_tick(self) -> None:
        """Submit a set whose wait for a missing image has expired, and run the watchdog."""
        if activation := self._activation:
            activation.assembler.poll()
            self._submit_latest_frame(activation)
            self._run_watchdog(activation)

    def _submit_latest_frame(self, activation: _Activation) -> None:
        for source, message in activation.subscriptions.take_queued_messages():
            activation.assembler.add_message(source, message)
        if frame := activation.assembler.take_latest_frame():
            activation.scheduler.submit_frame(frame)

    def _run_watchdog(self, activation: _Activation) -> None:
        scheduler = activation.scheduler
        # Publishing a large graph takes a while, and image callbacks must not wait for it.
        with scheduler.reserve_publication(blocking=False) as may_publish:
            if may_publish and (result := scheduler.check_watchdog(activation.assembler)):
                self._publish_result(activation.processor, result)
                scheduler.record_heartbeat(result)

    # Inference thread: process the frame and publish the result.

    def _run_inference_loop(self, processor: FrameProcessor, scheduler: InferenceScheduler) -> None:
        while frame := scheduler.take_frame():
            result = processor.process(frame)
            with scheduler.reserve_publication() as may_publish:
                if may_publish:
                    result = self._publish_or_report_failure(processor, frame, result)
                    scheduler.record_inference(frame, result)
            del frame, result  # frees the images while the thread waits

    def _publish_or_report_failure(
        self, processor: FrameProcessor, frame: SensorFrame, result: FrameResult
    ) -> FrameResult:
        """Publish `result`, or else the exception that this raised. Return which of the two."""
        try:
            self._publish_result(processor, result)
        except Exception as error:  # must not end the inference thread
            result = FrameResult.from_exception("publishing", error, frame.images.min_stamp_ns)
            with suppress(Exception):  # the diagnostics still report it
                self._publish_result(processor, result)
        return result

    def _publish_result(self, processor: FrameProcessor, result: FrameResult) -> None:
        self._outputs.publish_result(result, processor.settings, processor.predictor.card.name)

    # Executor thread: diagnostics and topic discovery.

    def _publish_diagnostics(self) -> None:
        activation = self._activation
        if activation is None:
            self._outputs.publish_diagnostics([self._inactive_diagnostic])
            return
        processor, now_ns = activation.processor, self.get_clock().now().nanoseconds
        snapshot = take_snapshot(activation.assembler, activation.scheduler, processor, now_ns)
        diagnostics = collect_diagnostics(processor.settings, snapshot, activation.last_snapshot)
        activation.last_snapshot = snapshot
        self._outputs.publish_diagnostics(diagnostics)

    def _discover_topics(self) -> None:
        if self._activation is None:
            return
        assembler, subscriptions = self._activation.assembler, self._activation.subscriptions
        subscriptions.subscribe_to_latched_info()
        # All cameras are silent at activation. Later, the graph is needed only to explain silence.
        if any(map(assembler.is_silent, assembler.topic_statistics)):
            assembler.topics = subscriptions.query_topic_graph()

    # Lifecycle transitions.

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Read the parameters, and load and compile the model."""
        try:
            declare_parameters(self)
            settings, ignored = read_parameters(self)
            torch.set_num_threads(self._default_thread_count)
            with allow_interrupt():
                calibration, processor = Calibration(settings), FrameProcessor(settings)
        except Exception as error:  # rclpy would discard it without logging
            return self._fail_transition(f"cannot configure: {format_error(error)}")
        if ignored:
            self.get_logger().warning(f"ignoring unknown parameters: {', '.join(ignored)}")
        processor.apply_model_ground_z(calibration)
        self._calibration, self._processor = calibration, processor
        self._inactive_diagnostic = _INACTIVE_DIAGNOSTIC

        predictor = processor.predictor
        if predictor.parameter_count < _SMALL_MODEL_PARAMETER_COUNT:
            torch.set_num_threads(min(self._default_thread_count, _SMALL_MODEL_THREAD_COUNT))
        freeze_garbage_collector()
        release_openmp_threads()  # the inference thread creates its own pool
        self.get_logger().info(
            f"model {predictor.card.name} on {predictor.device} in {predictor.precision}"
            f"{', compiled' if predictor.compiled else ''}; "
            f"training data: {predictor.card.training_data}"
        )
        return SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Subscribe, and start the inference thread and the timers."""
        assert self._calibration is not None and self._processor is not None
        processor, settings = self._processor, self._processor.settings
        assembler = FrameAssembler(settings, self._calibration, time.monotonic)
        scheduler = InferenceScheduler(settings.timeout, time.monotonic)
        subscriptions = Subscriptions(self, assembler.get_input_topics(), self._on_image)
        self._activation = _Activation(processor, assembler, scheduler, subscriptions)
        try:
            subscriptions.open()
            self._discover_topics()
        except Exception as error:
            self._deactivate()
            return self._fail_transition(f"cannot activate: {format_error(error)}")
        start_worker_thread(lambda: self._run_inference_loop(processor, scheduler))
        self._activation.timers = [
            self._create_steady_timer(_TICK_PERIOD_S, self._on_tick),
            self._create_steady_timer(_DISCOVERY_PERIOD_S, self._discover_topics),
        ]
        return SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Unsubscribe, and publish a final `UNAVAILABLE` graph."""
        self._deactivate()
        return SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Deactivate if necessary, and free the model."""
        self._release_model()
        return SUCCESS

    on_shutdown = on_error = on_cleanup

    def destroy_node(self) -> None:
        self._release_model()
        self._outputs.close()
        super().destroy_node()

    def _deactivate(self) -> None:
        activation, self._activation = self._activation, None
        if activation is None:
            return
        for timer in activation.timers:
            self.destroy_timer(timer)
        activation.scheduler.close()
        activation.subscriptions.close()
        self._inactive_diagnostic = _INACTIVE_DIAGNOSTIC
        self._publish_result(activation.processor, FrameResult(Status.UNAVAILABLE, INACTIVE_REASON))
        self._outputs.flush()  # the process may be about to exit

    def _release_model(self) -> None:
        self._deactivate()
        self._calibration = self._processor = None
        release_memory()

    def _fail_transition(self, reason: str) -> TransitionCallbackReturn:
        self.get_logger().error(reason)
        self._inactive_diagnostic = Diagnostic(GRAPH_SUBJECT, DiagnosticLevel.ERROR, reason)
        return FAILURE

    def _create_steady_timer(self, period_s: float, callback: Callable[[], None]) -> Timer:
        """Create a timer that keeps running when simulated time stops."""
        return self.create_timer(period_s, callback, clock=self._steady_clock)

    # Parameter changes.

    def _validate_parameters(self, parameters: Sequence[Parameter]) -> SetParametersResult:
        if self._processor is None:  # `on_configure` validates them
            return SetParametersResult(successful=True)
        changes = {p.name: p.value for p in parameters if p.name != "use_sim_time"}
        try:
            for name, value in changes.items():
                if name not in DYNAMIC_PARAMETERS and value != self.get_parameter_or(name).value:
                    raise InputError(
                        f"{name} cannot change while the node is configured. "
                        "Deactivate and clean up first."
                    )
            read_parameters(self, changes)
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _apply_parameters(self, parameters: Sequence[Parameter]) -> None:
        if self._processor is not None:
            self._processor.settings = read_parameters(self).settings
        elif any(parameter.name == "cameras" for parameter in parameters):
            declare_parameters(self)


def main() -> None:
    """Run the node until SIGINT or SIGTERM. Exit with status 1 if `autostart` fails."""
    argparse.ArgumentParser(
        "perception_node",
        usage="%(prog)s [--ros-args -p model:=lanesegnet --params-file FILE ...]",
        description="Run the perception node. config/perception.yaml documents its parameters.",
    ).parse_args(get_non_ros_arguments())
    retain_freed_memory()
    with ros_context() as stop_event:
        node = PerceptionNode()
        try:
            check_command_line_files(node)
            if read_autostart(node) and not (
                node.trigger_configure() == SUCCESS and node.trigger_activate() == SUCCESS
            ):
                sys.exit(1)
            executor = SingleThreadedExecutor()
            executor.add_node(node)
            while rclpy.ok() and not stop_event.is_set():
                executor.spin_once(timeout_sec=0.2)
        finally:
            node.destroy_node()
    exit_if_worker_is_busy()
