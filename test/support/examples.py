"""Factories for small lane graphs, rigs, models and message headers."""

import json
from types import SimpleNamespace

import numpy as np
import torch

from georeformer_core.geometry.camera import Rig
from georeformer_core.inference.model_file import Model, ModelCard
from georeformer_core.inference.predictor import Predictor
from georeformer_core.lane_graph import Boundary, Crossing, LaneGraph, LaneSegment, LineType
from georeformer_core.model.config import ModelConfig
from georeformer_core.model.network import GeoReFormer
from georeformer_core.simulation.rigs import sample_rig

SOLID, DASHED, NONE = LineType.SOLID, LineType.DASHED, LineType.NONE


def make_segment(id, start, end, left=SOLID, right=SOLID, confidence=1.0, points=10):
    """Return a straight lane segment, 3.5 m wide, between two (x, y) positions at z = 0."""
    centerline = np.linspace([*start, 0], [*end, 0], points)
    direction = (centerline[-1] - centerline[0]) / np.linalg.norm(centerline[-1] - centerline[0])
    half_width = np.cross([0, 0, 1.75], direction)
    boundaries = Boundary(centerline + half_width, left), Boundary(centerline - half_width, right)
    return LaneSegment(id, centerline, *boundaries, confidence)


def lift_segment(segment, height_m):
    """Return `segment` translated upward by `height_m`."""
    return segment.map_lines(lambda line: line + np.array([0, 0, height_m]))


def make_graph(segments, connections=(), crossings=()):
    """Return a lane graph. Each connection is (source index, target index, confidence)."""
    topology = np.zeros((len(segments), len(segments)), np.float32)
    for source, target, confidence in connections:
        topology[source, target] = confidence
    return LaneGraph(tuple(segments), tuple(crossings), topology)


def make_street():
    """Return a graph of two forward lanes that merge, an oncoming lane and a crossing."""
    segments = [
        make_segment(10, (-20, 0), (0, 0), SOLID, DASHED),
        make_segment(11, (0, 0), (30, 0), SOLID, SOLID, confidence=0.75),
        make_segment(12, (-20, -3.5), (0, -3.5), DASHED, NONE, confidence=0.5),
        make_segment(13, (30, 3.5), (-20, 3.5), SOLID, NONE, confidence=0.25),
    ]
    corners = np.array([[32, -5, 0], [32, 5, 0], [35, 5, 0], [35, -5, 0]], float)
    return make_graph(segments, [(0, 1, 0.875), (2, 1, 0.625)], [Crossing(20, corners)])


def make_arc(id, start_x, radius_m, sweep_rad):
    """Return a circular segment that leaves (start_x, 0) along x. A positive radius turns left."""
    angles = np.linspace(0, sweep_rad, 10)

    def bend_line(line):
        line_radius_m = radius_m - line[0, 1]
        x = start_x + np.sign(radius_m) * line_radius_m * np.sin(angles)
        return np.column_stack([x, radius_m - line_radius_m * np.cos(angles), np.zeros_like(x)])

    return make_segment(id, (0, 0), (1, 0)).map_lines(bend_line)


def make_junction(x):
    """Return a graph in which the ego lane forks left, straight and right, `x` meters ahead."""
    segments = [
        make_segment(0, (x - 30, 0), (x, 0)),
        make_segment(1, (x, 0), (x + 40, 0)),
        make_arc(2, x, 12, np.pi / 2),
        make_arc(3, x, -8, np.pi / 2),
        make_segment(4, (x + 12, 12), (x + 12, 40)),
        make_segment(5, (x + 8, -8), (x + 8, -40)),
        make_segment(6, (x, 3.5), (x - 30, 3.5)),
    ]
    return make_graph(segments, [(0, 1, 1), (0, 2, 1), (0, 3, 1), (2, 4, 1), (3, 5, 1)])


def make_small_rig(seed=0, downscale=8):
    """Return a simulated seven-camera rig whose image sizes are divided by `downscale`."""
    cameras = sample_rig(np.random.default_rng(seed)).cameras
    return Rig(
        tuple(
            camera.resize(camera.width_px // downscale, camera.height_px // downscale)
            for camera in cameras
        )
    )


def make_noise_images(rig, seed=0):
    """Return a uniformly random uint8 RGB array for each camera name of `rig`."""
    rng = np.random.default_rng(seed)
    return {
        camera.name: rng.integers(256, size=(camera.height_px, camera.width_px, 3), dtype=np.uint8)
        for camera in rig.cameras
    }


def make_tiny_config(encoder="bevformer", faults=False, **decoder):
    """Return a minimal config. `encoder` is a key below, and `decoder` overrides decoder keys."""
    encoder_configs = {
        "bevformer": {"resnet_channels": 4, "layers": 1},
        "ground": {"kind": "ground", "channels": (8, 8, 8, 8)},
        "ground+backbone": {"kind": "ground", "channels": (8, 8, 8, 8), "backbone": "test_resnet"},
    }
    return ModelConfig(
        images={"height_px": 64, "width_px": 64},
        bev={"rows": 8, "columns": 16},
        encoder=encoder_configs[encoder],
        decoder={"layers": 2, "queries": 12, "points": 8} | decoder,
        width=32,
        ffn_width=32,
        lanesegnet_faults=faults,
    )


def make_random_network(config):
    """Return a seeded network with noise on every parameter, so that no layer outputs zero."""
    torch.manual_seed(0)
    network = GeoReFormer(config).eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    if config.decoder.geometric_priors:
        network.decoder.priors.uniform_()
    return network


def make_tiny_model(encoder="bevformer", faults=False, **card):
    """Return a random network of `make_tiny_config`. `card` overrides the model card's fields."""
    card = {"name": "tiny", "training_data": "none", "license": "none"} | card
    return Model(make_random_network(make_tiny_config(encoder, faults)), ModelCard(**card))


def make_tiny_predictor(
    encoder="bevformer", faults=False, device="cpu", precision="float32", compile=False
):
    return Predictor(make_tiny_model(encoder, faults), device, precision, compile)


def make_test_header(stamp_ns=0, frame_id=""):
    """Return an object with the fields of `std_msgs/Header`."""
    stamp = SimpleNamespace(sec=stamp_ns // 10**9, nanosec=stamp_ns % 10**9)
    return SimpleNamespace(stamp=stamp, frame_id=frame_id)


def collect_points(graph):
    """Return all points of `graph` as one (points, 3) array, ordered by element id."""
    elements = sorted([*graph.segments, *graph.crossings], key=lambda element: element.id)
    return np.concatenate(
        [
            element.outline if isinstance(element, Crossing) else np.concatenate(element.lines)
            for element in elements
        ]
    )


def write_rig_file(rig, path):
    """Write the extrinsics of `rig` as a rig file."""
    cameras = {
        camera.name: {
            "translation": camera.ego_from_camera.translation.tolist(),
            "rotation_xyzw": camera.ego_from_camera.quaternion.tolist(),
        }
        for camera in rig.cameras
    }
    path.write_text(json.dumps({"cameras": cameras}))
