"""Small maps with known geometry, and a Lanelet2 writer that shares no code with the reader."""

from itertools import count

import numpy as np

from georeformer_core.geometry.polyline import compute_left_normals, compute_length, resample
from georeformer_core.geometry.pose import Pose
from georeformer_core.hdmap.vector_map import MapLane, VectorMap
from georeformer_core.lane_graph import LineType

_LINE_TAGS = {
    LineType.NONE: {"type": "virtual"},
    LineType.SOLID: {"type": "line_thin", "subtype": "solid"},
    LineType.DASHED: {"type": "line_thin", "subtype": "dashed"},
}


def make_lane(*waypoints, width_m=3.5, **attributes):
    """Return a lane through `waypoints`, which are (x, y) or (x, y, z)."""
    line = np.array(waypoints, float)
    line = resample(line, 1 + round(compute_length(line)))
    offsets = np.pad(compute_left_normals(line) * width_m / 2, ((0, 0), (0, line.shape[1] - 2)))
    return MapLane(line + offsets, line - offsets, **attributes)


def make_map(*lanes, crossings=()):
    return VectorMap(
        "test", list(lanes), [np.array(corners, float) for corners in crossings], [], []
    )


def make_two_way_road(traffic_side="right"):
    """Return a flat road along x from 0 to 100. The eastbound lane's centerline is y = 0."""
    y = 3.5 if traffic_side == "right" else -3.5
    return make_map(make_lane((0, 0), (100, 0)), make_lane((100, y), (0, y)))


def make_pose(x, y, z=0.0, yaw=0.0, pitch=0.0):
    """Return a world-from-ego pose. A positive `pitch` points the x axis upward."""
    cos, sin = np.cos(pitch), np.sin(pitch)
    tilt = np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]])
    return Pose.planar(x, y, yaw) @ Pose(tilt, np.array([0, 0, z]))


class OsmBuilder:
    """Ids count from 1 in the order of creation. Nodes at the same position are shared."""

    def __init__(self):
        self._ids, self._node_ids = count(1), {}
        self._nodes, self._ways, self._relations = [], [], []

    def add_way(self, points, **tags):
        references = "".join(f'<nd ref="{self._add_node(point)}"/>' for point in points)
        way_id = next(self._ids)
        self._ways.append(f'<way id="{way_id}">{references}{_format_tags(tags)}</way>')
        return way_id

    def add_lanelet(self, left, right, left_tags=None, right_tags=None, **tags):
        left_id = self.add_way(left, **left_tags or {})
        right_id = self.add_way(right, **right_tags or {})
        self._relations.append(
            f'<relation id="{next(self._ids)}"><member type="way" role="left" ref="{left_id}"/>'
            f'<member type="way" role="right" ref="{right_id}"/>'
            f"{_format_tags({'type': 'lanelet', 'subtype': 'road'} | tags)}</relation>"
        )
        return self

    def write_file(self, path):
        lines = ['<?xml version="1.0" encoding="UTF-8"?>', '<osm version="0.6">']
        lines += [*self._nodes, *self._ways, *self._relations, "</osm>\n"]
        path.write_text("\n".join(lines))
        return path

    def _add_node(self, point):
        position = tuple(round(float(value), 3) + 0.0 for value in point)
        if position not in self._node_ids:
            self._node_ids[position] = node_id = next(self._ids)
            tags = _format_tags(dict(zip(("local_x", "local_y", "ele"), position, strict=False)))
            self._nodes.append(f'<node id="{node_id}" lat="" lon="">{tags}</node>')
        return self._node_ids[position]


def write_lanelet2_map(vector_map, path):
    """Write each lane and each crossing as one lanelet, with `local_x` and `local_y`."""
    boundaries = {lane: np.array([lane.left, lane.right]) for lane in vector_map.lanes}
    for lane in vector_map.lanes:  # Lanelet2 connects lanelets only through shared corners
        for successor in lane.successors:
            boundaries[successor][:, 0] = boundaries[lane][:, -1]
    for lane in vector_map.lanes:
        for successor in lane.successors:
            boundaries[lane][:, -1] = boundaries[successor][:, 0]
    builder = OsmBuilder()
    for lane, (left, right) in boundaries.items():
        tags = {"turn_direction": "straight"} if lane.in_junction else {}
        line_tags = _LINE_TAGS[lane.left_type], _LINE_TAGS[lane.right_type]
        builder.add_lanelet(left, right, *line_tags, **tags)
    for corners in vector_map.crossings:
        builder.add_lanelet(corners[:2], corners[:1:-1], subtype="crosswalk")
    return builder.write_file(path)


def _format_tags(tags):
    return "".join(f'<tag k="{key}" v="{value}"/>' for key, value in tags.items())
