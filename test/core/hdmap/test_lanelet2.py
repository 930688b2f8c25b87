import re

import numpy as np
import pytest

from georeformer_core.hdmap.lane_matching import LaneMatcher
from georeformer_core.hdmap.lanelet2 import read_lanelets
from georeformer_core.hdmap.map_files import read_map
from georeformer_core.hdmap.projection import parse_origin
from georeformer_core.lane_graph import LineType
from georeformer_core.utils.errors import InputError
from support.reference import get_reference_path
from support.vector_maps import OsmBuilder, make_lane

LEFT, RIGHT = [(0, 3), (10, 3)], [(0, 0), (10, 0)]
NEXT_LEFT, NEXT_RIGHT = [(10, 3), (20, 3)], [(10, 0), (20, 0)]
SOLID = {"type": "line_thin", "subtype": "solid"}
DASHED = {"type": "line_thin", "subtype": "dashed"}
REAL_MAPS = {  # an origin near each, and its traffic side
    "autoware_intersection": ((35.22, 138.8), "left"),
    "autoware_right_hand": ((35.22, 138.8), "right"),
    "karlsruhe": ((49.0, 8.4), "right"),
}


@pytest.fixture
def write_and_read(tmp_path):
    return lambda builder: read_map(builder.write_file(tmp_path / "map.osm"))


def make_road(**tags):
    """Nodes 1 and 2 form way 3, nodes 4 and 5 form way 6, and the lanelet is relation 7."""
    return OsmBuilder().add_lanelet(LEFT, RIGHT, **tags)


@pytest.mark.parametrize("left_step", [1, -1])
@pytest.mark.parametrize("right_step", [1, -1])
def test_roles_give_the_direction_whatever_the_node_order(write_and_read, left_step, right_step):
    (lane,) = write_and_read(OsmBuilder().add_lanelet(LEFT[::left_step], RIGHT[::right_step])).lanes
    np.testing.assert_allclose([lane.left[[0, -1]], lane.right[[0, -1]]], [LEFT, RIGHT])


def test_two_way_lanelet_gives_an_opposite_lane_with_swapped_types(write_and_read):
    forward, backward = write_and_read(make_road(left_tags=SOLID, one_way="no")).lanes
    np.testing.assert_allclose(backward.right, forward.left[::-1])
    assert (backward.left_type, backward.right_type) == (LineType.NONE, LineType.SOLID)


def test_tapered_two_way_lanelet_has_no_u_turn_onto_itself(write_and_read):
    builder = OsmBuilder().add_lanelet([(0, 3), (10, 0)], RIGHT, one_way="no")
    assert [lane.successors for lane in write_and_read(builder).lanes] == [[], []]


def test_chain_with_equal_attributes_is_merged(write_and_read):
    (lane,) = write_and_read(make_road().add_lanelet(NEXT_LEFT, NEXT_RIGHT)).lanes
    np.testing.assert_allclose(lane.centerline[[0, -1]], [(0, 1.5), (20, 1.5)])


@pytest.mark.parametrize("change", [{"left_tags": DASHED}, {"turn_direction": "left"}])
def test_segment_ends_where_an_attribute_changes(write_and_read, change):
    first, second = write_and_read(make_road().add_lanelet(NEXT_LEFT, NEXT_RIGHT, **change)).lanes
    assert first.successors == [second]


def test_turn_direction_marks_a_junction(write_and_read):
    assert write_and_read(make_road(turn_direction="straight")).lanes[0].in_junction


def test_lanelet_on_another_level_is_not_a_successor(write_and_read):
    builder = make_road().add_lanelet([(10, 3, 6), (20, 3, 6)], [(10, 0, 6), (20, 0, 6)])
    assert [lane.successors for lane in write_and_read(builder).lanes] == [[], []]


@pytest.mark.parametrize(
    ("height_m", "grade", "is_flat"), [(0, 0, True), (100, 0, True), (12, 0.1, False)]
)
def test_map_is_flat_unless_its_heights_vary(write_and_read, height_m, grade, is_flat):
    sides = ([(x, y, height_m + grade * x) for x, y in side] for side in (LEFT, RIGHT))
    assert write_and_read(OsmBuilder().add_lanelet(*sides)).is_flat == is_flat


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (SOLID, LineType.SOLID),
        (DASHED, LineType.DASHED),
        ({"type": "line_thick", "subtype": "dashed_solid"}, LineType.SOLID),
        ({"type": "virtual", "subtype": "solid"}, LineType.NONE),
        ({"type": "curbstone"}, LineType.NONE),
    ],
)
def test_line_type_follows_the_paint(write_and_read, tags, expected):
    assert write_and_read(make_road(left_tags=tags)).lanes[0].left_type == expected


def test_painted_ways_become_markings(write_and_read):
    (marking,) = write_and_read(make_road(left_tags=DASHED | {"color": "yellow"})).markings
    assert (marking.line.tolist(), marking.yellow) == ([[0, 3], [10, 3]], True)


@pytest.mark.parametrize(
    ("tags", "is_lane"),
    [
        ({"subtype": "highway"}, True),
        ({"subtype": "bus_lane"}, True),
        ({"subtype": "walkway"}, False),
        ({"subtype": "bicycle_lane"}, False),
        ({"subtype": "road_shoulder", "participant:vehicle": "yes"}, False),
        ({"participant:bicycle": "yes"}, False),
        ({"participant:vehicle": "no"}, False),
    ],
)
def test_only_vehicle_lanelets_are_lanes(write_and_read, tags, is_lane):
    builder = make_road().add_lanelet([(0, 9), (10, 9)], [(0, 6), (10, 6)], **tags)
    assert len(write_and_read(builder).lanes) == 1 + is_lane


def test_crosswalk_starts_with_its_long_edge(write_and_read):
    builder = make_road().add_lanelet([(0, 9), (3, 9)], [(0, -1), (3, -1)], subtype="crosswalk")
    (corners,) = write_and_read(builder).crossings
    assert np.linalg.norm(corners[1] - corners[0]) == pytest.approx(10)


def test_lanelet_that_josm_deleted_is_ignored(tmp_path):
    path = make_road().add_lanelet(NEXT_LEFT, NEXT_RIGHT).write_file(tmp_path / "map.osm")
    path.write_text(
        path.read_text().replace('<relation id="7"', '<relation id="7" action="delete"')
    )
    assert read_map(path).lanes[0].left[0].tolist() == [10, 3]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('<way id="3"', '<way id="3" action="delete"', "lanelet 7: way 3 is missing"),
        ('<nd ref="2"', '<nd ref="99"', "lanelet 7: way 3: node 99 is missing"),
        ('<nd ref="1"/><nd ref="2"/>', "", "lanelet 7: way 3 has no nodes"),
        ('role="right"', 'role="other"', "lanelet 7: has 0 ways with the role right"),
        ('role="right" ref="6"', 'role="right" ref="3"', "lanelet 7: its left and right"),
        ('v="10.0"', 'v="10,0"', "node 2: local_x is '10,0'"),
        ('v="10.0"', 'v="nan"', "node 2: local_x is 'nan'"),
        ('v="10.0"', 'v="90000"', "lanelet 7: nodes 1 and 2 of one way are 90,000 m apart"),
        ('<tag k="local_y" v="3.0"/>', "", "node 1: has no local_y"),
        ('<node id="2"', '<node id="1"', "node 1 is defined twice"),
        ('v="road"/>', 'v="road"/><tag k="one_way" v="maybe"/>', "lanelet 7: one_way is 'maybe'"),
        ('v="road"', 'v="walkway"', "none of its 1 relations is a lanelet for vehicles"),
        ("</osm>", "", "is not valid XML"),
        ("osm", "OpenDRIVE", "the root element is <OpenDRIVE>"),
    ],
)
def test_invalid_map_error_names_the_element(tmp_path, old, new, message):
    path = make_road().write_file(tmp_path / "map.osm")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=re.escape(f"{path}: {message}")):
        read_map(path)


@pytest.mark.parametrize("name", REAL_MAPS)
def test_traffic_side_of_a_real_map_is_inferred(name):
    vector_map = read_map(get_reference_path(f"data/lanelet2_maps/{name}.osm"))
    assert LaneMatcher(vector_map).infer_traffic_side() == REAL_MAPS[name][1]


@pytest.fixture(scope="module", params=REAL_MAPS)
def lanes_and_reference(request):
    """Our lanes, Lanelet2's lanelets, each by id and direction, and Lanelet2's routing graph."""
    lanelet2 = pytest.importorskip("lanelet2")
    path = get_reference_path(f"data/lanelet2_maps/{request.param}.osm")
    origin, _ = REAL_MAPS[request.param]
    projector = lanelet2.projection.UtmProjector(lanelet2.io.Origin(*origin))
    reference_map, _ = lanelet2.io.loadRobust(str(path), projector)
    rules = lanelet2.traffic_rules.create("de", "vehicle")
    directed = (
        lanelet for forward in reference_map.laneletLayer for lanelet in (forward, forward.invert())
    )
    lanelets, _ = read_lanelets(path, parse_origin("{},{}".format(*origin)))
    return (
        {(int(lanelet.id), lanelet.is_reversed): lanelet.lane for lanelet in lanelets},
        {
            (lanelet.id, lanelet.inverted()): lanelet
            for lanelet in directed
            if rules.canPass(lanelet)
        },
        lanelet2.routing.RoutingGraph(reference_map, rules),
    )


def test_drivable_directions_equal_lanelet2s(lanes_and_reference):
    lanes, references, _ = lanes_and_reference
    assert lanes.keys() == references.keys()


def test_boundary_endpoints_equal_lanelet2s(lanes_and_reference):
    lanes, references, _ = lanes_and_reference
    for key, lane in lanes.items():
        bounds = references[key].leftBound, references[key].rightBound
        expected = [[(line[i].x, line[i].y, line[i].z) for i in (0, -1)] for line in bounds]
        actual = np.array([lane.left[[0, -1]], lane.right[[0, -1]]])
        np.testing.assert_allclose(actual, np.array(expected)[..., : actual.shape[-1]], atol=1e-3)


def test_successors_equal_lanelet2s(lanes_and_reference):
    lanes, references, graph = lanes_and_reference
    for key, lane in lanes.items():
        expected = {
            lanes[lanelet.id, lanelet.inverted()] for lanelet in graph.following(references[key])
        }
        assert set(lane.successors) == expected


def test_map_written_by_the_map_command_reads_back(tmp_path):
    pytest.importorskip("lanelet2")
    from georeformer_core.mapping.network import Lane
    from georeformer_core.mapping.osm import write_map

    first, second = make_lane((0, 0, 0), (20, 0, 1)), make_lane((20, 0, 1), (40, 0, 2))
    lanes = [
        Lane(np.array([first.left, first.right]), (LineType.SOLID,) * 2, (0, 1), False),
        Lane(np.array([second.left, second.right]), (LineType.DASHED,) * 2, (1, 2), False),
    ]
    write_map(lanes, [], (49.0, 8.4), tmp_path / "map.osm")
    (start,) = (lane for lane in read_map(tmp_path / "map.osm").lanes if lane.successors)
    endpoints = start.centerline[0], start.successors[0].centerline[-1]
    np.testing.assert_allclose(endpoints, [(0, 0, 0), (40, 0, 2)], atol=1e-3)
