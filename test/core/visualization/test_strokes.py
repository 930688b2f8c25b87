import numpy as np

from georeformer_core.visualization.strokes import build_strokes
from support.examples import DASHED, make_graph, make_segment


def build_pieces(segments, stroke_name):
    strokes = {stroke.name: stroke for stroke in build_strokes(make_graph(segments))}
    return strokes[stroke_name].pieces


def test_arrows_point_in_direction_of_travel():
    oncoming_lane = make_segment(0, (20, 0), (0, 0))
    tips, tails = build_pieces([oncoming_lane], "directions").swapaxes(0, 1)
    assert len(tips) > 0
    assert (tips[:, 0] < tails[:, 0]).all()


def test_shared_dashed_boundary_is_drawn_once():
    adjacent_lanes = [
        make_segment(0, (0, 0), (30, 0), right=DASHED),
        make_segment(1, (1.5, -3.5), (28.5, -3.5), left=DASHED),
    ]
    dashes = build_pieces(adjacent_lanes, "dashed lines")
    total_length_m = np.linalg.norm(dashes[:, 1] - dashes[:, 0], axis=1).sum()
    assert 9 < total_length_m < 11  # a third of 30 m
