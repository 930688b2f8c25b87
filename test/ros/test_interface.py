"""The message definitions, the markers and the package metadata. No node runs."""

from itertools import pairwise

import numpy as np
import pytest
from rclpy.serialization import deserialize_message
from visualization_msgs.msg import Marker

import georeformer_core
from georeformer_core.lane_graph import LineType
from georeformer_core.ros_io.bag_writer import load_typestore
from georeformer_core.ros_io.messages import (
    Status,
    graph_from_message,
    graph_to_message,
    make_header,
)
from georeformer_ros.conversions import graph_to_markers
from georeformer_ros.msg import LaneBoundary, LaneGraph
from georeformer_ros.utils import get_message_class
from support.examples import collect_points, make_street
from support.reference import ROOT


def make_message(get_type=get_message_class, **options):
    header = make_header(get_type, 315969117549927221, "base_link")
    return graph_to_message(make_street(), get_type, header, "model", **options)


@pytest.fixture(scope="module")
def markers():
    header = make_header(get_message_class, 0, "base_link")
    return graph_to_markers(make_street(), header, 0.5, lifetime_s=2.0).markers


def test_graph_round_trips_through_the_message():
    restored, expected = graph_from_message(make_message()), make_street()
    np.testing.assert_allclose(collect_points(restored), collect_points(expected), atol=1e-5)
    np.testing.assert_array_equal(restored.topology, expected.topology)
    assert restored.extent_m == (-50, 50, -25, 25)


def test_connections_are_symmetric_and_sorted_by_confidence():
    first, second, third, _ = make_message().segments
    assert [(c.id, c.confidence) for c in second.predecessors] == [(10, 0.875), (12, 0.625)]
    assert [connection.id for connection in (*first.successors, *third.successors)] == [11, 11]


def test_connections_below_the_threshold_are_omitted():
    segment = make_message(min_connection_confidence=0.7).segments[1]
    assert [connection.id for connection in segment.predecessors] == [10]


def test_message_lists_neighbors():
    neighbors = make_message().segments[0].right_neighbors
    assert [(neighbor.id, neighbor.lane_change_allowed) for neighbor in neighbors] == [(12, True)]


def test_rclpy_deserializes_what_the_bag_writer_serializes():
    message = make_message(load_typestore().types.get)
    serialized = load_typestore().serialize_cdr(message, "georeformer_ros/msg/LaneGraph")
    assert deserialize_message(bytes(serialized), LaneGraph) == make_message()


def test_message_constants_equal_the_library_enums():
    assert all(getattr(LaneGraph, status.name) == status for status in Status)
    assert all(getattr(LaneBoundary, line_type.name) == line_type for line_type in LineType)


def test_default_message_is_unavailable():
    assert LaneGraph().status == LaneGraph.UNAVAILABLE


@pytest.mark.parametrize("path", sorted(ROOT.glob("msg/*.msg")), ids=lambda path: path.stem)
def test_every_message_field_has_a_comment(path):
    pairs = pairwise(["", *path.read_text().splitlines()])
    assert [line for above, line in pairs if line[:1].isalpha() and not above.startswith("#")] == []


def test_markers_start_with_delete_all(markers):
    assert (markers[0].action, markers[0].ns) == (Marker.DELETEALL, "")


def test_markers_have_one_expiring_line_list_per_element_kind(markers):
    assert sorted(marker.ns for marker in markers[1:]) == [
        "centerlines",
        "connections",
        "crossings",
        "dashed lines",
        "directions",
        "solid lines",
        "unmarked edges",
    ]
    for marker in markers[1:]:
        assert marker.lifetime.sec == 2
        assert marker.points and len(marker.points) % 2 == 0


def test_package_xml_has_the_library_version():
    manifest = (ROOT / "package.xml").read_text()
    assert f"<version>{georeformer_core.__version__}</version>" in manifest
