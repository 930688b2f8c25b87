from dataclasses import replace

import numpy as np

from georeformer_core.inference.predictor import PredictorCard
from georeformer_core.planning.path import plan_path
from support.examples import make_graph, make_segment

CARD = PredictorCard(
    name="", training_data="", license="", min_confidence=0.45, min_route_confidence=0.15
)


def make_low_confidence_street(ego_confidence=0.2):
    """The ego lane (0), two candidate successors (1, 2), an oncoming (3) and a right lane (4)."""
    segments = [
        make_segment(0, (-20, 0), (10, 0), confidence=ego_confidence),
        make_segment(1, (10, 0), (45, 0), confidence=0.3),
        make_segment(2, (10, 0), (20, 0.5), confidence=0.2),
        make_segment(3, (45, 3.5), (-20, 3.5), confidence=0.3),
        make_segment(4, (-20, -3.5), (45, -3.5), confidence=0.9),
    ]
    return make_graph(segments, [(0, 1, 1), (0, 2, 1)])


def select_ids(confidence_filter, graph):
    return [segment.id for segment in confidence_filter.select(graph).segments]


def test_route_threshold_applies_only_to_the_best_route():
    graph = make_low_confidence_street()
    assert select_ids(CARD.trust(), graph) == [0, 1, 4]
    np.testing.assert_allclose(plan_path(CARD.trust().select(graph))[-1], [40, 0, 0], atol=1e-6)


def test_route_below_the_route_threshold_is_removed():
    assert select_ids(CARD.trust(), make_low_confidence_street(ego_confidence=0.14)) == [4]


def test_route_threshold_is_disabled_while_a_camera_is_missing():
    graph = replace(make_low_confidence_street(), missing_cameras=("front",))
    assert select_ids(CARD.trust(), graph) == [4]


def test_route_threshold_is_disabled_if_all_confidences_are_low():
    graph = make_graph([make_segment(0, (-20, 0), (45, 0), confidence=0.3)])
    assert select_ids(CARD.trust(), graph) == []


def test_explicit_threshold_disables_the_route_threshold():
    assert select_ids(CARD.trust(0.45), make_low_confidence_street()) == [4]
    assert select_ids(CARD.trust(0.25), make_low_confidence_street()) == [1, 3, 4]


def test_model_without_a_route_threshold_uses_one_threshold():
    card = CARD.model_copy(update={"min_route_confidence": None})
    assert select_ids(card.trust(), make_low_confidence_street()) == [4]
