"""The main inference API: predicts a lane graph from camera images and their calibration."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Self

import torch

from georeformer_core.geometry.camera import Rig
from georeformer_core.geometry.pose import Pose
from georeformer_core.inference.device_preprocessing import (
    get_device_preprocessor,
    warm_up_jpeg_decoder,
)
from georeformer_core.inference.engine import Engine
from georeformer_core.inference.hub import find_model
from georeformer_core.inference.model_file import Model, ModelCard, load_model
from georeformer_core.inference.output_decoding import to_lane_graph
from georeformer_core.inference.preprocessing import Preprocessor
from georeformer_core.lane_graph import Extent, LaneGraph
from georeformer_core.planning.confidence_filter import ConfidenceFilter
from georeformer_core.utils.hardware import choose_device, choose_precision, get_precision_name
from georeformer_core.utils.images import Image
from georeformer_core.utils.timing import LapCallback, ignore_lap

# Each new calibration or camera subset needs its own preprocessor, of several megabytes.
_PREPROCESSOR_CACHE_SIZE = 4


class PredictorCard(ModelCard):
    """The card of a loaded model, which also provides its confidence thresholds as a filter."""

    def trust(self, min_confidence: float | None = None) -> ConfidenceFilter:
        """Return the model's filter, or one that applies `min_confidence` to every element."""
        if min_confidence is None:
            return ConfidenceFilter(self.min_confidence, self.min_route_confidence)
        return ConfidenceFilter(min_confidence)


class Predictor:
    """Runs preprocessing, the network and output decoding on single frames.

    Create one with `Predictor.load`, which describes the options, and call it on each frame.
    It is thread-safe: concurrent calls run one at a time.

    Attributes:
        card: The model's provenance and default thresholds.
        config: The model's configuration.
        device: The device that runs the network.
        dtype: The autocast dtype.
    """

    def __init__(
        self, model: Model, device: str = "auto", precision: str = "auto", compile: bool = True
    ) -> None:
        self.card = PredictorCard(**dict(model.card))
        self.config = model.network.config
        self.parameter_count = sum(tensor.numel() for tensor in model.network.parameters())
        self.device = choose_device(device)
        self.dtype = choose_precision(precision, self.device)
        self._engine = Engine(model.network, self.device, self.dtype)
        self._compile = compile
        self._get_preprocessor = lru_cache(_PREPROCESSOR_CACHE_SIZE)(
            partial(Preprocessor, self.config)
        )
        self._prepared_camera_counts: set[int] = set()
        # nvJPEG rounds differently from the CPU decoder, and float32 must reproduce the CPU result.
        self._preprocesses_on_gpu = self.device.type == "cuda" and self.dtype != torch.float32
        # The extra thread keeps every core busy while the last image is decoded.
        self._decoding_pool = ThreadPoolExecutor(torch.get_num_threads() + 1, "decoding")
        self._lock = threading.RLock()

    @classmethod
    def load(
        cls, model: str | Path, device: str = "auto", precision: str = "auto", compile: bool = True
    ) -> Self:
        """Load a model, downloading it if necessary.

        Args:
            model: A model file's path, `demo`, `lanesegnet` or `hf://owner/name`.
            device: `auto`, or a torch device such as `cpu` or `cuda:0`.
            precision: `auto`, `float32`, `bfloat16` or `float16`.
            compile: Apply torch.compile before the first frame if the model has an image backbone.
                torch caches the result in the directory that `TORCHINDUCTOR_CACHE_DIR` names.

        Raises:
            InputError: An argument is invalid, or the model cannot be downloaded or read.
        """
        choose_precision(precision, choose_device(device))  # validate both before any download
        return cls(load_model(find_model(model)), device, precision, compile)

    @property
    def precision(self) -> str:
        """The name of `dtype`, such as `bfloat16`."""
        return get_precision_name(self.dtype)

    @property
    def compiled(self) -> bool:
        """Whether the network has been compiled successfully."""
        return self._engine.compiled

    def prepare(self, cameras: int) -> None:
        """Compile and warm up for frames with this number of cameras, ahead of the first call."""
        with self._lock:
            if cameras not in self._prepared_camera_counts:
                self._engine.prepare(cameras, self._compile)
                if self._preprocesses_on_gpu:
                    warm_up_jpeg_decoder(self.device)
                self._prepared_camera_counts.add(cameras)

    def __call__(
        self,
        images: Mapping[str, Image],
        rig: Rig,
        pose: Pose | None = None,
        *,
        configured_cameras: Sequence[str] = (),
        lap: LapCallback = ignore_lap,
    ) -> LaneGraph:
        """Predict the lane graph of one frame.

        Args:
            images: JPEG or PNG bytes, or a (height, width, 3) uint8 RGB array, for each camera
                name of `rig`.
            rig: The calibration. If it has no traffic side, the model card's applies.
            pose: The transform from the vehicle to the world. Only a model with
                `lanesegnet_faults`, such as imported LaneSegNet weights, reads it.
            configured_cameras: The cameras that the vehicle normally provides; see
                `find_missing_cameras`.
            lap: A callback that receives the name of each stage as it ends, for timing.

        Returns:
            One lane segment or crossing per query, in meters in the rig's frame, by descending
            confidence. No confidence threshold is applied.

        Raises:
            InputError: An image is missing, cannot be decoded or differs in size from its
                calibration, the model does not support the rig, or the output is not finite.
        """
        if rig.traffic_side is None and self.card.traffic_side == "left":
            rig = replace(rig, traffic_side="left")
        preprocessor = self._get_preprocessor(rig)
        with self._lock:
            if self._preprocesses_on_gpu:
                inputs = get_device_preprocessor(preprocessor, self.device)(images, pose)
            else:
                inputs = preprocessor(images, pose, self._decoding_pool).to(self.device)
            lap("preprocessing")
            if not self._prepared_camera_counts:
                self.prepare(len(rig.cameras))
            detections = self._engine(inputs, lap)
        graph = to_lane_graph(detections, preprocessor.rig_from_model_m, preprocessor.mirrored)
        lap("postprocessing")
        return replace(
            graph,
            missing_cameras=self.find_missing_cameras(rig.names, configured_cameras),
            extent_m=self._compute_extent(preprocessor.mirrored),
        )

    def find_missing_cameras(
        self, used_cameras: Sequence[str], configured_cameras: Sequence[str] = ()
    ) -> tuple[str, ...]:
        """Return the expected cameras that are not used. This defines `LaneGraph.missing_cameras`.

        The expected cameras are the configured ones, followed by the model's if its encoder has
        camera embeddings. If none are configured, they are the model's, unless the rig shares
        no camera name with the model.
        """
        expected = list(configured_cameras)
        shares_a_name = not set(used_cameras).isdisjoint(self.config.cameras)
        if self.config.encoder.has_camera_embeddings or (shares_a_name and not configured_cameras):
            expected += self.config.cameras
        return tuple(name for name in dict.fromkeys(expected) if name not in used_cameras)

    def _compute_extent(self, mirrored: bool) -> Extent:
        """Return the BEV rectangle in the rig's frame."""
        (min_x, min_y, _), (length, width, _) = self.config.bev.low_m, self.config.bev.size_m
        if mirrored:
            min_y = -min_y - width
        return Extent(min_x, min_x + length, min_y, min_y + width)
