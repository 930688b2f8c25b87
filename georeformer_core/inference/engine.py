"""Runs the network on one frame, with operator fusion, torch.compile and CUDA graphs."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from georeformer_core.inference.output_decoding import Detections, decode_output
from georeformer_core.model.deformable import find_triton_kernel, set_sampling_kernel
from georeformer_core.model.inputs import NetworkInput
from georeformer_core.model.network import GeoReFormer, make_dummy_input
from georeformer_core.utils.hardware import precision_context
from georeformer_core.utils.resources import retain_freed_memory
from georeformer_core.utils.timing import LapCallback, ignore_lap

_logger = logging.getLogger(__name__)

# Compilation saves about 0.25 s per frame on a CPU, but only milliseconds on a GPU.
_COMPILE_BREAK_EVEN_FRAMES_CPU = 36
_COMPILE_BREAK_EVEN_FRAMES_CUDA = 3000
_MAX_CUDA_GRAPHS = 3  # each graph owns its activation memory
_CAPTURE_WARM_UP_RUNS = 2  # cuDNN and Triton must select and load their kernels before the capture


def should_compile(frame_count: int, device: torch.device) -> bool:
    """Return whether compilation saves time over `frame_count` frames on `device`."""
    if device.type == "cuda":
        return frame_count >= _COMPILE_BREAK_EVEN_FRAMES_CUDA
    return frame_count >= _COMPILE_BREAK_EVEN_FRAMES_CPU


class Engine:
    """Runs a fused copy of `network` on `device`, under autocast to `dtype`. Not thread-safe.

    Attributes:
        compiled: `prepare` has compiled the network.
    """

    def __init__(self, network: GeoReFormer, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        self._is_cuda = device.type == "cuda"
        self._has_backbone = network.config.encoder.has_trainable_backbone
        self._network = network.make_fused_copy(device, dtype)
        set_sampling_kernel(self._network, find_triton_kernel(device))
        self._cuda_graphs = _CudaGraphRunner(self._run_packed) if self._is_cuda else None
        self._bind_stages(compile=False)
        if device.type == "cpu" and self._has_backbone:
            retain_freed_memory()

    def __call__(self, inputs: NetworkInput, lap: LapCallback = ignore_lap) -> Detections:
        """Run a batch of one that is on the engine's device, and return the result on the CPU."""
        with torch.no_grad(), self._forbid_recompilation():
            if self._cuda_graphs is None:
                return self._run_network(inputs, lap)
            packed = self._cuda_graphs(inputs)
            lap("network")
            return Detections.unpack(packed.cpu())

    def prepare(self, camera_count: int, compile: bool) -> None:
        """Compile and warm up for frames with `camera_count` cameras.

        If compilation fails, the engine logs a warning and runs in eager mode. CUDA graphs depend
        on the rig's view count, so they are captured on the first real frame.
        """
        dummy_input = make_dummy_input(self._network.config, camera_count).to(self._device)
        # Without an image backbone, compilation would take more time than it saves.
        if compile and self._has_backbone:
            self._compile_network(dummy_input)
        # An eager backbone on a CPU is too slow to be worth a warm-up run.
        if not self.compiled and (self._is_cuda or not self._has_backbone):
            with torch.no_grad():
                self._run_network(dummy_input)

    def _compile_network(self, dummy_input: NetworkInput) -> None:
        _logger.warning("Compiling the model, which takes about 30 s unless it is cached.")
        if self._network.encoder.has_dynamic_view_count:
            for tensor in dummy_input.views:
                torch._dynamo.maybe_mark_dynamic(tensor, 1)
        self._bind_stages(compile=True)
        try:
            with torch.no_grad():
                self._run_network(dummy_input)
            self.compiled = True
        except Exception as error:  # usually a missing C++ compiler
            cause = str(error).strip().splitlines()[0]
            _logger.warning("torch.compile failed (%s). Using the slower eager mode.", cause)
            self._bind_stages(compile=False)

    def _bind_stages(self, compile: bool) -> None:
        """Select the compiled or the eager callable for each of the network's three stages."""

        def compile_if(condition: bool, function: Callable[..., Any]) -> Callable[..., Any]:
            return torch.compile(function, fullgraph=True, dynamic=False) if condition else function

        encoder = self._network.encoder
        self.compiled = False
        # On a CPU, the fused backbone and the decoder gain nothing from compilation.
        self._extract_features = compile_if(compile and self._is_cuda, encoder.extract_features)
        self._encode = compile_if(compile, encoder)
        self._decode = compile_if(compile and self._is_cuda, self._network.decode)

    def _forbid_recompilation(self) -> AbstractContextManager[object]:
        """Run new input shapes, as after a camera failure, eagerly instead of compiling them."""
        return torch.compiler.set_stance("eager_on_recompile") if self.compiled else nullcontext()

    def _run_packed(self, inputs: NetworkInput) -> Tensor:
        return self._run_network(inputs).pack()

    def _run_network(self, inputs: NetworkInput, lap: LapCallback = ignore_lap) -> Detections:
        with precision_context(self._dtype, self._device):
            # A CPU processes one image at a time, which keeps the activations in its cache.
            image_batches = inputs.images if self._is_cuda else inputs.images[0, :, None]
            levels = zip(*map(self._extract_features, image_batches), strict=True)
            features = [torch.cat(level) for level in levels]
            if features:
                lap("backbone")
            bev = self._encode(inputs, features)
            lap("encoder")
            detections = decode_output(self._decode(bev, return_intermediate=False)[-1])
            lap("decoder")
        return detections


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    static_inputs: NetworkInput
    static_output: Tensor


class _CudaGraphRunner:
    """Captures `function` as one CUDA graph per input shape, and replays it.

    The CUDA graphs of torch.compile do not work in the node's inference thread, and they would not
    cover uncompiled models such as the bundled one.
    """

    def __init__(self, function: Callable[[NetworkInput], Tensor]) -> None:
        self._function = function
        self._graphs: dict[tuple[torch.Size, ...], _CapturedGraph] = {}

    def __call__(self, inputs: NetworkInput) -> Tensor:
        """Return the graph's output buffer, which the next call overwrites."""
        shapes = tuple(tensor.shape for tensor in inputs.tensors)
        with torch.cuda.device_of(inputs.images):
            if shapes not in self._graphs:
                if len(self._graphs) == _MAX_CUDA_GRAPHS:
                    del self._graphs[next(iter(self._graphs))]  # evict the oldest
                self._graphs[shapes] = self._capture_graph(inputs.map(torch.clone))
            graph, static_inputs, static_output = self._graphs[shapes]
            for buffer, tensor in zip(static_inputs.tensors, inputs.tensors, strict=True):
                buffer.copy_(tensor)
            graph.replay()
        return static_output

    def _capture_graph(self, static_inputs: NetworkInput) -> _CapturedGraph:
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_CAPTURE_WARM_UP_RUNS):
                self._function(static_inputs)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            static_output = self._function(static_inputs)
        return _CapturedGraph(graph, static_inputs, static_output)
