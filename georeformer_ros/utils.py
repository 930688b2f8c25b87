"""Shared by this package's programs: message classes, the rclpy context, threads, processes."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib import import_module
from itertools import takewhile
from typing import Any

import rclpy
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions

from georeformer_core.utils.errors import InputError

LATCHED_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_WORKER_THREAD_NAME = "georeformer worker"
_WORKER_JOIN_TIMEOUT_S = 0.05


@cache
def get_message_class(type_name: str) -> Any:
    """Return the class of the message type `package/msg/Name`."""
    module_name, _, class_name = type_name.replace("/", ".").rpartition(".")
    return getattr(import_module(module_name), class_name)


def get_non_ros_arguments() -> list[str]:
    """Return the command-line arguments before `--ros-args`."""
    return list(takewhile(lambda argument: argument != "--ros-args", sys.argv[1:]))


def make_unique_namespace(prefix: str) -> str:
    """Return a namespace that no other process on this machine uses."""
    return f"/{prefix}_{os.getpid()}"


@contextmanager
def run_program(module: str, namespace: str, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    """Run `python -m georeformer_ros.<module>` in `namespace`, and interrupt it on exit."""
    remapping = "--ros-args", "-r", f"__ns:={namespace}"
    command = [sys.executable, "-m", f"georeformer_ros.{module}", *arguments, *remapping]
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)


@contextmanager
def ros_context() -> Iterator[threading.Event]:
    """Initialize rclpy, and shut it down on exit.

    Yields:
        An event that SIGINT and SIGTERM set. They do not shut rclpy down, so that the program can
        still publish a final message.

    Raises:
        InputError: If rclpy rejects the command line.
    """
    stop_event = threading.Event()
    with _handle_signals(lambda *_: stop_event.set()):
        try:
            rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        except RuntimeError as error:
            cause = " ".join(str(error).split())
            raise InputError(f"ROS cannot start ({cause}). Check the --ros-args.") from error
        try:
            yield stop_event
        finally:
            rclpy.try_shutdown()
    # After Ctrl-C in a terminal, `ros2 launch` sends a second SIGINT.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def allow_interrupt() -> AbstractContextManager[None]:
    """Make signals raise `KeyboardInterrupt` inside `ros_context`, as a long download needs."""
    return _handle_signals(signal.default_int_handler)


def start_worker_thread(target: Callable[[], None]) -> None:
    """Start a thread that `exit_if_worker_is_busy` knows about."""
    threading.Thread(target=target, name=_WORKER_THREAD_NAME).start()


def exit_if_worker_is_busy() -> None:
    """Exit at once if a worker thread does not end, since torch cannot be interrupted."""
    for thread in threading.enumerate():
        if thread.name == _WORKER_THREAD_NAME:
            thread.join(_WORKER_JOIN_TIMEOUT_S)
            if thread.is_alive():
                os._exit(0)


@contextmanager
def _handle_signals(handler: Callable[..., object]) -> Iterator[None]:
    # Only the main thread may set handlers, and a user's executor may call from another thread.
    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.signal(number, handler) for number in signal_numbers}
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)
