"""Reproducible full-size camera frames for benchmarks and load tests."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from georeformer_core.geometry.camera import Rig
from georeformer_core.hdmap.labeling import label_frame
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.simulation.ground import GroundTexture, Palette
from georeformer_core.simulation.rendering import render_flat_ground
from georeformer_core.simulation.rigs import sample_rig
from georeformer_core.simulation.towns import generate_town
from georeformer_core.simulation.trajectories import sample_trajectory
from georeformer_core.utils.images import encode_image
from georeformer_core.utils.types import Pixels

# In 8-bit levels. Without sensor noise, the JPEGs would decode faster than a real camera's.
_NOISE_STD = 3.0


class BenchmarkFrame(NamedTuple):
    """One JPEG for each camera name, with the rig and the ground truth."""

    images: dict[str, bytes]
    rig: Rig
    labels: LaneGraph


def render_benchmark_frames(frame_count: int) -> Iterator[BenchmarkFrame]:
    """Yield frames of the seven ring cameras at 1 s intervals. The seed is fixed."""
    rng = np.random.default_rng(0)
    town, rig = generate_town(rng), sample_rig(rng)
    poses = sample_trajectory(town, np.arange(float(frame_count)), rng)
    ground = GroundTexture(town, Palette.sample(rng))

    def encode_with_noise(image: Pixels) -> bytes:
        noise = rng.normal(0, _NOISE_STD, (*image.shape[:2], 1))
        return encode_image((image + noise).clip(0, 255).astype(np.uint8))

    for pose in poses:
        jpegs = map(encode_with_noise, render_flat_ground(ground, pose, rig.cameras))
        yield BenchmarkFrame(dict(zip(rig.names, jpegs, strict=True)), rig, label_frame(town, pose))
