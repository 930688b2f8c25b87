import numpy as np
import pytest

from georeformer_core.hdmap.lanelet2 import read_lanelet2_map
from georeformer_core.hdmap.projection import Projection, parse_origin, read_projection
from georeformer_core.utils.errors import InputError
from support.reference import get_reference_path

# With a point across a zone border, and origins in the south and in the zones' exceptions.
ORIGINS = [(49.0, 11.999), (-33.9, 151.2), (60.4, 5.3), (78.2, 20.0)]
ORIGIN_YAML = "map_origin: {latitude: 49.0, longitude: 8.4, altitude: 250.0}\n"
MAP_XML = """<osm>
<node id="1" lat="49.0" lon="8.4"><tag k="ele" v="5"/>{}</node>
<node id="2" lat="49.001" lon="8.4"><tag k="ele" v="5"/>{}</node>
<node id="3" lat="49.0" lon="8.40005"><tag k="ele" v="5"/>{}</node>
<node id="4" lat="49.001" lon="8.40005"><tag k="ele" v="6"/>{}</node>
<way id="5"><nd ref="1"/><nd ref="2"/></way><way id="6"><nd ref="3"/><nd ref="4"/></way>
<relation id="7"><member type="way" role="left" ref="5"/><member type="way" role="right" ref="6"/>
<tag k="type" v="lanelet"/></relation></osm>"""
LOCAL_TAGS = [
    f'<tag k="local_x" v="{x}"/><tag k="local_y" v="{y}"/>' for x in (20, 23) for y in (30, 140)
]
MERIDIAN_STEP_M = 111.2097  # 0.001 degrees of latitude at 49 degrees north, on WGS 84


def read_boundary(directory, projector_yaml=None, has_local=True, projection=None):
    (directory / "map.osm").write_text(MAP_XML.format(*(LOCAL_TAGS if has_local else [""] * 4)))
    if projector_yaml is not None:
        (directory / "map_projector_info.yaml").write_text(projector_yaml)
    return read_lanelet2_map(directory / "map.osm", projection).lanes[0].left


@pytest.mark.parametrize("origin", ORIGINS)
@pytest.mark.parametrize(
    ("projector_type", "class_name"),
    [("LocalCartesianUTM", "UtmProjector"), ("LocalCartesian", "LocalCartesianProjector")],
)
def test_coordinates_equal_lanelet2s(origin, projector_type, class_name):
    lanelet2 = pytest.importorskip("lanelet2")
    geodetic = origin[0] + 0.02, origin[1] + 0.03, 40.0
    projector = getattr(lanelet2.projection, class_name)(lanelet2.io.Origin(*origin))
    expected = projector.forward(lanelet2.core.GPSPoint(*geodetic))
    projection = Projection(
        projector_type=projector_type, map_origin={"latitude": origin[0], "longitude": origin[1]}
    )
    (actual,) = projection.project_points(np.array([geodetic]))
    np.testing.assert_allclose(actual, [expected.x, expected.y, expected.z], atol=1e-3)


@pytest.mark.parametrize(("line", "scale"), [("", 0.9996), ("scale_factor: 0.9999", 0.9999)])
def test_transverse_mercator_scales_the_meridian(tmp_path, line, scale):
    left = read_boundary(tmp_path, f"projector_type: TransverseMercator\n{ORIGIN_YAML}{line}")
    np.testing.assert_allclose(left[-1, :2], [0, scale * MERIDIAN_STEP_M], atol=1e-3)


@pytest.mark.parametrize("name", ["LocalCartesianUTM", "LocalCartesian", "TransverseMercator"])
def test_origin_altitude_is_ignored_as_in_autoware(tmp_path, name):
    left = read_boundary(tmp_path, f"projector_type: {name}\n{ORIGIN_YAML}")
    np.testing.assert_allclose(left[0], [0, 0, 5], atol=1e-3)


@pytest.mark.parametrize("projector_yaml", [None, "projector_type: Local", "projector_type: local"])
def test_local_tags_are_used_without_a_geodetic_projection(tmp_path, projector_yaml):
    assert read_boundary(tmp_path, projector_yaml)[0].tolist() == [20, 30, 5]


def test_map_with_only_latitude_and_longitude_defaults_to_mgrs(tmp_path):
    default = read_boundary(tmp_path, has_local=False)
    utm = read_boundary(tmp_path, has_local=False, projection=parse_origin("utm"))
    np.testing.assert_allclose(utm[0] - default[0], [400_000, 5_400_000, 0])


def test_origin_overrides_the_projector_file(tmp_path):
    left = read_boundary(tmp_path, "projector_type: Local", projection=parse_origin("49,8.4"))
    np.testing.assert_allclose(left[0], [0, 0, 5], atol=1e-6)


def test_mgrs_equals_the_local_tags_of_autowares_editor():
    path = get_reference_path("data/lanelet2_maps/autoware_right_hand.osm")
    local, mgrs = (
        np.array([lane.left[0] for lane in read_lanelet2_map(path, projection).lanes])
        for projection in (None, Projection(projector_type="MGRS"))
    )
    np.testing.assert_allclose(mgrs, local, atol=1e-3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("projector_type: Mercator", "projector_type: Input should be 'Local'"),
        ("projector_type: LocalCartesian", "needs map_origin"),
        (f"projector_type: TransverseMercator\n{ORIGIN_YAML}scale_factor: 0", "scale_factor"),
        ("projector_type: [", "is not valid YAML"),
    ],
)
def test_invalid_projector_file_error_names_the_file(tmp_path, content, message):
    (tmp_path / "map_projector_info.yaml").write_text(content)
    with pytest.raises(InputError, match=f"map_projector_info.yaml: .*{message}"):
        read_projection(tmp_path / "map.osm")


@pytest.mark.parametrize("text", ["49", "north,east", "139,35", "nan,8"])
def test_invalid_origin_is_rejected(text):
    with pytest.raises(InputError, match=f"--origin {text}: expected"):
        parse_origin(text)
