"""Synthetic drives: lists of (pose, graph) frames, with ground truth or simulated detections."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from georeformer_core.geometry.polyline import resample
from georeformer_core.hdmap.labeling import label_frame
from georeformer_core.lane_graph import Crossing, LaneGraph
from georeformer_core.mapping.accumulator import Observation, accumulate_observations
from georeformer_core.simulation.towns import generate_town
from georeformer_core.simulation.trajectories import sample_trajectory
from support.examples import DASHED, SOLID, make_graph, make_segment

PERIOD_NS = 200_000_000


def simulate_labeled_drive(seed, frame_count, road_map=None, period_ns=PERIOD_NS):
    """Return the pose and the labels of each frame, in `road_map` or in a generated town."""
    rng = np.random.default_rng(seed)
    road_map = road_map or generate_town(rng)
    poses = sample_trajectory(road_map, np.arange(frame_count) * period_ns / 1e9, rng)
    return [(pose, label_frame(road_map, pose)) for pose in poses]


def make_highway_drive(poses):
    """Return a frame for each pose, on an endless road along x: two lanes and an oncoming one."""
    highway = make_graph(
        [
            make_segment(0, (-50, 0), (50, 0), SOLID, DASHED),
            make_segment(1, (-50, -3.5), (50, -3.5), DASHED, SOLID),
            make_segment(2, (50, 3.5), (-50, 3.5)),
        ]
    )

    def observe_highway(pose):
        offset_m = [pose.translation[0], 0, 0]
        return highway.map_lines(lambda line: pose.inverse().apply(line + offset_m))

    return [(pose, observe_highway(pose)) for pose in poses]


def add_detection_noise(labels, rng, noise_m=0.3, miss_rate=0.05, duplicate_rate=0.3):
    """Simulate a model's output: displaced, missed and duplicated elements with arbitrary ids."""

    def sample_indices(elements):
        probabilities = [miss_rate, 1 - miss_rate - duplicate_rate, duplicate_rate]
        copy_counts = rng.choice(3, len(elements), p=probabilities)
        return rng.permutation(np.repeat(np.arange(len(elements)), copy_counts))

    def sample_displacement():
        offsets_m = np.linspace(*rng.normal(0, noise_m, (2, 3)), 10) * [1, 1, 0]
        return lambda line: resample(line, 10) + offsets_m

    segment_indices, segments, crossings = sample_indices(labels.segments), [], []
    for new_id, index in enumerate(segment_indices):
        segment = labels.segments[index].map_lines(sample_displacement())
        segments.append(replace(segment, id=new_id, confidence=rng.uniform(0.6, 1)))
    for new_id, index in enumerate(sample_indices(labels.crossings), start=len(segments)):
        first_edge, second_edge = map(sample_displacement(), labels.crossings[index].edges)
        outline = np.concatenate([first_edge, second_edge[::-1]])
        outline = np.roll(outline, rng.choice([0, 10]), axis=0)  # either direction
        crossings.append(Crossing(new_id, outline, rng.uniform(0.6, 1)))
    topology = 0.1 + 0.8 * labels.topology[np.ix_(segment_indices, segment_indices)]
    return LaneGraph(tuple(segments), tuple(crossings), topology)


def add_drive_noise(frames):
    """Apply `add_detection_noise` to every frame, with a fixed seed."""
    rng = np.random.default_rng(0)
    return [(pose, add_detection_noise(labels, rng)) for pose, labels in frames]


def accumulate_drive(frames, period_ns=PERIOD_NS):
    observations = (
        Observation(f"frame {index}", graph, pose, index * period_ns, 0.0)
        for index, (pose, graph) in enumerate(frames)
    )
    return accumulate_observations(Path("drive"), observations, 0.3)
