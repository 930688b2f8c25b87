"""Builds maps, and inspects them with the Lanelet2 library."""

import lanelet2
import numpy as np
from lanelet2 import geometry, io, routing, traffic_rules
from lanelet2.core import BasicPoint2d

from georeformer_core.mapping.network import build_crossings, build_lanes
from georeformer_core.mapping.osm import write_map
from support.drives import PERIOD_NS, accumulate_drive


def build_lanelet_map(frames, output_directory, period_ns=PERIOD_NS):
    """Write the map of a drive, and return it as `load_lanelet_map` does."""
    accumulator, path = accumulate_drive(frames, period_ns), output_directory / "map.osm"
    write_map(build_lanes(accumulator), build_crossings(accumulator), (0, 0), path)
    return load_lanelet_map(path)


def load_lanelet_map(path, origin=(0, 0)):
    """Return the map and its routing graph. Assert that Lanelet2 finds no errors in either."""
    projector = lanelet2.projection.UtmProjector(io.Origin(*origin))
    road_map, errors = io.loadRobust(str(path), projector)
    assert not errors
    rules = traffic_rules.create(
        traffic_rules.Locations.Germany, traffic_rules.Participants.Vehicle
    )
    routing_graph = routing.RoutingGraph(road_map, rules)
    assert not routing_graph.checkValidity()
    return road_map, routing_graph


def get_points(line_string):
    return np.array([(point.x, point.y) for point in line_string])


def get_road_lanelets(road_map):
    return [lanelet for lanelet in road_map.laneletLayer if lanelet.attributes["subtype"] == "road"]


def find_ego_lanelets(road_map, pose):
    """Return the road lanelets within 0.3 m of the pose and within 60 degrees of its heading."""
    position, lanelets = pose.translation[:2], []
    for _, lanelet in geometry.findWithin2d(road_map.laneletLayer, BasicPoint2d(*position), 0.3):
        centerline = get_points(lanelet.centerline)
        nearest_index = np.linalg.norm(centerline[:-1] - position, axis=1).argmin()
        tangent = np.diff(centerline, axis=0)[nearest_index]
        is_aligned = tangent @ pose.rotation[:2, 0] > 0.5 * np.linalg.norm(tangent)
        if is_aligned and lanelet.attributes["subtype"] == "road":
            lanelets.append(lanelet)
    return lanelets


def find_unreachable_poses(road_map, routing_graph, poses):
    """Return the indices of the poses with no route of up to 4 lanelets from the previous pose."""

    def has_short_route(source, target):
        route = routing_graph.shortestPath(source, target)
        return route and len(route) <= 4

    sources, unreachable = find_ego_lanelets(road_map, poses[0]), []
    for index, pose in enumerate(poses[1:], start=1):
        targets = find_ego_lanelets(road_map, pose)
        reachable = [t for t in targets if any(has_short_route(s, t) for s in sources)]
        if not reachable:
            unreachable.append(index)
        sources = reachable or targets
    return unreachable
