"""Lane merging, the lane network and shared boundaries, tested on the written map."""

from collections import Counter

import numpy as np
import pytest

from georeformer_core import Pose
from georeformer_core.geometry.overlap import project_onto_line
from georeformer_core.geometry.polyline import compute_length
from georeformer_core.hdmap.map_files import find_maps, read_map
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.simulation.towns import generate_town
from support.drives import add_drive_noise, make_highway_drive, simulate_labeled_drive
from support.examples import lift_segment, make_graph
from support.lanelets import (
    build_lanelet_map,
    find_ego_lanelets,
    find_unreachable_poses,
    get_points,
    get_road_lanelets,
)
from support.reference import get_reference_path


def get_centerlines(road_map):
    return [get_points(lanelet.centerline) for lanelet in get_road_lanelets(road_map)]


def compute_total_length(road_map):
    return sum(map(compute_length, get_centerlines(road_map)))


@pytest.fixture(scope="module", params=range(3))
def town_map(request, tmp_path_factory):
    """A town, a labeled drive in it, and the map and routing graph from noisy detections."""
    town = generate_town(np.random.default_rng(request.param))
    frames = simulate_labeled_drive(request.param, 80, town)
    output_directory = tmp_path_factory.mktemp("town")
    return town, frames, *build_lanelet_map(add_drive_noise(frames), output_directory)


def test_town_map_is_routable_along_the_drive(town_map):
    _, frames, road_map, routing_graph = town_map
    assert find_unreachable_poses(road_map, routing_graph, [pose for pose, _ in frames]) == []


def test_town_map_centerlines_are_close_to_the_ground_truth(town_map):
    town, _, road_map, _ = town_map
    points = np.concatenate(get_centerlines(road_map))
    distances_m = [project_onto_line(points, lane.centerline).distance_m for lane in town.lanes]
    assert np.percentile(np.min(distances_m, axis=0), 95) < 0.4


def test_town_map_has_one_crosswalk_per_observed_crossing(town_map):
    _, frames, road_map, _ = town_map
    frame_counts = Counter(crossing.id for _, labels in frames for crossing in labels.crossings)
    well_observed_count = sum(count > 10 for count in frame_counts.values())
    crosswalk_count = len(road_map.laneletLayer) - len(get_road_lanelets(road_map))
    assert well_observed_count <= crosswalk_count <= len(frame_counts)


@pytest.mark.parametrize("map_index", [0, 7, 14])
def test_map_of_an_argoverse_layout_is_routable_along_the_drive(map_index, tmp_path):
    layout = read_map(find_maps(get_reference_path("data/argoverse_maps"))[map_index]).flatten()
    frames = simulate_labeled_drive(map_index, 60, layout)
    road_map, routing_graph = build_lanelet_map(add_drive_noise(frames), tmp_path)
    assert find_unreachable_poses(road_map, routing_graph, [pose for pose, _ in frames]) == []


@pytest.fixture(scope="module")
def highway_map(tmp_path_factory):
    """The poses of a 900 m drive with one lane change, its map, and its routing graph."""
    xs = np.arange(0, 900, 4.0)
    ys = np.interp(xs, [400, 460], [0, -3.5])
    poses = list(map(Pose.planar, xs, ys, np.gradient(ys, xs)))
    return poses, *build_lanelet_map(make_highway_drive(poses), tmp_path_factory.mktemp("highway"))


def test_lane_change_is_routable_without_a_connector(highway_map):
    poses, road_map, routing_graph = highway_map
    assert find_unreachable_poses(road_map, routing_graph, poses) == []
    assert {lanelet.attributes["source"] for lanelet in get_road_lanelets(road_map)} == {"seen"}


def test_long_road_is_mapped_once(highway_map):
    _, road_map, _ = highway_map
    assert 3 * 940 < compute_total_length(road_map) < 3 * 1000


def test_boundaries_have_the_detected_types(highway_map):
    poses, road_map, _ = highway_map
    (ego_lanelet,) = find_ego_lanelets(road_map, poses[20])
    assert ego_lanelet.leftBound.attributes["subtype"] == "solid"
    assert ego_lanelet.rightBound.attributes["subtype"] == "dashed"


def test_adjacent_lanes_share_their_boundary(highway_map):
    poses, road_map, routing_graph = highway_map
    (ego_lanelet,) = find_ego_lanelets(road_map, poses[20])
    assert routing_graph.right(ego_lanelet).leftBound.id == ego_lanelet.rightBound.id
    # The oncoming lane uses the left boundary in reverse, and is not a lane change target.
    assert len(road_map.laneletLayer.findUsages(ego_lanelet.leftBound.invert())) == 1
    assert routing_graph.left(ego_lanelet) is None


def test_road_driven_forward_and_in_reverse_is_mapped_once(tmp_path):
    poses = [Pose.planar(x, 0, 0) for x in 50 - 50 * np.cos(np.linspace(0, 2 * np.pi, 120))]
    road_map, _ = build_lanelet_map(make_highway_drive(poses), tmp_path)
    assert compute_total_length(road_map) < 3 * 200


def test_gap_in_the_detections_is_filled_with_a_driven_lanelet(tmp_path):
    poses = [Pose.planar(x, 0, 0) for x in range(0, 400, 4)]
    frames = [
        (pose, graph if abs(pose.translation[0] - 200) > 90 else LaneGraph())
        for pose, graph in make_highway_drive(poses)
    ]
    road_map, routing_graph = build_lanelet_map(frames, tmp_path)
    assert find_unreachable_poses(road_map, routing_graph, poses) == []
    sources = [find_ego_lanelets(road_map, poses[i])[0].attributes["source"] for i in (5, 50, 95)]
    assert sources == ["seen", "driven", "seen"]


def test_elevated_lane_is_not_merged_with_the_lane_below(tmp_path):
    frames = [
        (pose, make_graph([*graph.segments, lift_segment(graph.segments[0], 7)]))
        for pose, graph in make_highway_drive([Pose.planar(x, 0, 0) for x in range(0, 40, 2)])
    ]
    road_map, _ = build_lanelet_map(frames, tmp_path)
    heights_m = [round(lanelet.leftBound[0].z) for lanelet in get_road_lanelets(road_map)]
    assert sorted(heights_m) == [0, 0, 0, 7]
