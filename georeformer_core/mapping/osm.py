"""Writes lanes and crossings as a Lanelet2 map in OSM format."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from lanelet2 import io
from lanelet2.core import AttributeMap, Lanelet, LaneletMap, LineString3d, Point3d, getId
from lanelet2.projection import UtmProjector

from georeformer_core.lane_graph import LineType
from georeformer_core.mapping.network import Lane
from georeformer_core.mapping.shared_boundaries import MapBoundary, VertexId, share_boundaries
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.files import atomic_file
from georeformer_core.utils.traffic_side import TrafficSide
from georeformer_core.utils.types import Floats

_BOUNDARY_TAGS = {
    LineType.NONE: {"type": "virtual"},
    LineType.SOLID: {"type": "line_thin", "subtype": "solid"},
    LineType.DASHED: {"type": "line_thin", "subtype": "dashed"},
}
_ROAD_TAGS = {"type": "lanelet", "subtype": "road", "location": "urban", "one_way": "yes"}
_CROSSWALK_TAGS = _ROAD_TAGS | {
    "subtype": "crosswalk",
    "one_way": "no",
    "participant:pedestrian": "yes",
}


def write_map(
    lanes: Sequence[Lane],
    crossings: Sequence[Floats],
    origin: tuple[float, float],
    path: Path,
    traffic_side: TrafficSide | None = None,
) -> None:
    """Write a Lanelet2 map atomically.

    Args:
        lanes: The result of `build_lanes`. It must not be empty.
        crossings: The result of `build_crossings`.
        origin: The latitude and longitude of the world origin, in degrees. x is east and y is
            north, in the origin's UTM zone.
        path: The output file, ending in .osm.
        traffic_side: A tag for each road lanelet, since Lanelet2 has no map-level tags.

    Raises:
        InputError: If a point cannot be projected, or if the file cannot be written.
    """
    vertices: dict[VertexId, Point3d] = {}

    @cache
    def get_line_string(boundary: MapBoundary) -> LineString3d:
        first, *interior, last = map(_make_point, boundary.points)
        start, end = map(vertices.setdefault, boundary.vertex_ids, (first, last))
        tags = AttributeMap(_BOUNDARY_TAGS[boundary.type])
        return LineString3d(getId(), [start, *interior, end], tags)

    lanelet_map = LaneletMap()
    road_tags = _ROAD_TAGS | ({"traffic_side": traffic_side} if traffic_side else {})
    for lane, references in zip(lanes, share_boundaries(lanes), strict=True):
        lines = (
            get_line_string(boundary).invert() if is_reversed else get_line_string(boundary)
            for boundary, is_reversed in references
        )
        lane_tags = road_tags | {"source": "driven" if lane.driven else "seen"}
        lanelet_map.add(Lanelet(getId(), *lines, AttributeMap(lane_tags)))
    for edges in crossings:
        edge_tags = AttributeMap({"type": "pedestrian_marking"})
        lines = (LineString3d(getId(), [*map(_make_point, edge)], edge_tags) for edge in edges)
        lanelet_map.add(Lanelet(getId(), *lines, AttributeMap(_CROSSWALK_TAGS)))

    with atomic_file(path) as temporary_path:
        projector = UtmProjector(io.Origin(*origin))
        try:
            errors = io.writeRobust(str(temporary_path), lanelet_map, projector)
        except RuntimeError as error:
            raise InputError(
                f"{path}: cannot be written ({error}). Check that the disk is not full."
            ) from error
        if errors:
            raise InputError(
                f"{path}: cannot be written with the origin {origin[0]},{origin[1]} "
                f"({errors[-1].strip()}). Check --origin."
            )


def _make_point(xyz: Floats) -> Point3d:
    x, y, z = xyz.round(3).tolist()
    # Lanelet2 omits the `ele` tag if z is 0, but Autoware requires it.
    tags = {"local_x": f"{x:.3f}", "local_y": f"{y:.3f}"} | ({} if z else {"ele": "0"})
    return Point3d(getId(), x, y, z, AttributeMap(tags))
