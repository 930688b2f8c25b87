"""Runs the programs of `georeformer_ros` from a fork server, and patches that tests apply in them.

The server imports torch once, which is most of a node's start-up time. It never initializes rclpy,
so it has no threads and can fork safely.
"""

import gc
import multiprocessing
import os
import runpy
import signal
import sys
import time
from multiprocessing import forkserver
from unittest import mock

from georeformer_core.inference.engine import Engine
from georeformer_core.inference.predictor import Predictor
from georeformer_core.ros_io.messages import Status
from georeformer_core.utils.resources import configure_process_environment
from georeformer_ros import publishers
from support.examples import make_junction

_PRELOADED_MODULES = ["georeformer_ros.node", "georeformer_ros.playback", __name__]


class ForkedProgram:
    """Like `subprocess.Popen` for `python -m module arguments`, with output appended to a log.

    `patch` is called in the new process before the module runs. It must be picklable.
    """

    def __init__(self, module, arguments, log_path, patch=None):
        forkserver.set_forkserver_preload(_PRELOADED_MODULES)
        with mock.patch.dict(os.environ):
            configure_process_environment()  # must precede the import of torch
            forkserver.ensure_running()
        self._process = multiprocessing.get_context("forkserver").Process(
            target=_run_module, args=(module, list(map(str, arguments)), log_path, patch)
        )
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            self.kill()
            raise TimeoutError(f"process {self.pid} did not exit within {timeout} s")
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run_module(module, arguments, log_path, patch):
    with log_path.open("a") as log:
        for stream in sys.stdout, sys.stderr:
            os.dup2(log.fileno(), stream.fileno())
            stream.reconfigure(line_buffering=True)
    sys.argv = [module, *arguments]
    if patch:
        patch()
    exit_code = 0
    try:
        runpy.run_module(module, run_name="__main__")
    except SystemExit as error:  # its traceback would keep the node alive
        exit_code = error.code
    gc.collect()  # frees the shared memory of DDS, as the interpreter's shutdown would
    sys.exit(exit_code)


def block_predictor(method_name):
    """Make a method of `Predictor` print "blocked" and never return."""

    def block(*_, **__):
        print("blocked")
        time.sleep(9999)

    setattr(Predictor, method_name, block)


def fail_model_loading():
    Predictor.load = lambda *_, **__: 1 / 0


def predict_junction():
    """Make the model predict a lane that forks 10 m ahead, whatever the images show."""
    Predictor.__call__ = lambda *_, **__: make_junction(10)


def log_overlay_drawing():
    """Print "drawn" instead of drawing the overlay."""
    publishers.draw_overlay = lambda *_, **__: print("drawn")


def inject_node_faults(control_path):
    """Inject the fault that the file names: block, raise, overflow or unpublishable."""
    run_engine, publish_result = Engine.__call__, publishers.Publishers.publish_result

    def run_faulty_engine(*arguments):
        if control_path.read_text() == "block":
            print("blocked")
        while control_path.read_text() == "block":
            time.sleep(0.01)
        detections, fault = run_engine(*arguments), control_path.read_text()
        if fault == "raise":
            raise MemoryError("out of memory")
        if fault == "overflow":
            return detections._replace(lines_m=detections.lines_m / 0)
        return detections

    def publish_faulty_result(self, result, *arguments):
        if result.status == Status.OK and control_path.read_text() == "unpublishable":
            raise OverflowError("too large")
        publish_result(self, result, *arguments)

    Engine.__call__ = run_faulty_engine
    publishers.Publishers.publish_result = publish_faulty_result
