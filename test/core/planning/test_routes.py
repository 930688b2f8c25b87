import numpy as np

from georeformer_core.lane_graph import LaneGraph
from georeformer_core.planning.routes import routes_ahead
from support.examples import make_junction, make_segment


def test_routes_start_in_the_ego_lane_and_cover_every_branch():
    routes = routes_ahead(make_junction(10))
    segment_ids = {tuple(segment.id for segment in route.segments) for route in routes}
    assert segment_ids == {(0, 1), (0, 2, 4), (0, 3, 5)}


def test_route_count_is_bounded_in_a_fully_connected_graph():
    segments = [make_segment(i, (-1, i / 100), (1, i / 100)) for i in range(60)]
    assert 0 < len(routes_ahead(LaneGraph(tuple(segments), (), np.ones((60, 60))))) < 200
