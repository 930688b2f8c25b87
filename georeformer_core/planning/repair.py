"""Single-frame repair: turns a model's overlapping polylines into a consistent lane graph."""

from georeformer_core.lane_graph import DEFAULT_MIN_CONNECTION_CONFIDENCE, LaneGraph
from georeformer_core.planning.endpoint_snapping import snap_endpoints
from georeformer_core.planning.lane_arrays import LaneArrays
from georeformer_core.planning.nms import merge_clusters, non_maximum_suppression


def repair(
    graph: LaneGraph, min_connection_confidence: float = DEFAULT_MIN_CONNECTION_CONFIDENCE
) -> LaneGraph:
    """Apply cluster merging, non-maximum suppression and endpoint snapping.

    Args:
        graph: A model's unthresholded output, or any other graph.
        min_connection_confidence: The threshold above which two lanes are connected.

    Returns:
        A graph without duplicates, with 10 points per line, in which every successor starts exactly
        where its predecessor ends. Low-confidence elements are kept, since scoring needs them.
        These properties also hold after `LaneGraph.confident`, at any threshold.

    Raises:
        InputError: If a point is NaN or infinite.
    """
    elements = non_maximum_suppression(merge_clusters(LaneArrays.from_graph(graph)))
    return connect_lanes(elements, min_connection_confidence).to_graph(graph)


def connect_lanes(elements: LaneArrays, min_connection_confidence: float) -> LaneArrays:
    """Snap the endpoints, then suppress any lane that snapping has moved onto another."""
    snapped = snap_endpoints(elements, min_connection_confidence)
    return non_maximum_suppression(snapped, transfer_connections=False)
