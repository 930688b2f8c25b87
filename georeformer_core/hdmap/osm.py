"""Parses the nodes, ways and relations of an OSM XML file."""

from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from georeformer_core.utils.errors import InputError, error_context
from georeformer_core.utils.files import open_binary

_ELEMENT_TAGS = "node", "way", "relation"


class Way(NamedTuple):
    node_ids: list[str]
    tags: dict[str, str]


class Relation(NamedTuple):
    way_members: list[tuple[str, str]]  # role and way id
    tags: dict[str, str]


class OsmDocument(NamedTuple):
    """Elements by id. Values are not converted, so that unused elements cannot cause errors."""

    nodes: dict[str, dict[str, str]]  # the tags, and the attributes lat and lon
    ways: dict[str, Way]
    relations: dict[str, Relation]


def read_osm(path: Path) -> OsmDocument:
    """Read `path`, without the elements that JOSM has marked as deleted."""
    document = OsmDocument({}, {}, {})
    known_ids: dict[str, Container[str]] = dict(zip(_ELEMENT_TAGS, document, strict=True))
    with open_binary(path) as file, error_context(path):
        for element in _stream_elements(ElementTree.iterparse(file, ("start", "end"))):
            if element.get("action") == "delete" or element.get("visible") == "false":
                continue
            element_id = element.get("id", "")
            if element_id in known_ids[element.tag]:
                raise InputError(f"{element.tag} {element_id} is defined twice. Remove one.")
            tags = {tag.get("k", ""): tag.get("v", "").strip() for tag in element.findall("tag")}
            if element.tag == "node":
                tags |= {key: element.get(key, "").strip() for key in ("lat", "lon")}
                document.nodes[element_id] = tags
            elif element.tag == "way":
                node_ids = [node.get("ref", "") for node in element.findall("nd")]
                document.ways[element_id] = Way(node_ids, tags)
            else:
                members = [
                    (member.get("role", ""), member.get("ref", ""))
                    for member in element.findall("member")
                    if member.get("type") == "way"
                ]
                document.relations[element_id] = Relation(members, tags)
    return document


def _stream_elements(
    events: Iterator[tuple[str, ElementTree.Element]],
) -> Iterator[ElementTree.Element]:
    """Yield each node, way and relation, and then free it."""
    try:
        _, root = next(events)
        if root.tag != "osm":
            raise InputError(f"the root element is <{root.tag}>. Expected a Lanelet2 map's <osm>.")
        for event, element in events:
            if event == "end" and element.tag in _ELEMENT_TAGS:
                yield element
                root.clear()
    except (ElementTree.ParseError, LookupError, ValueError) as error:  # or an unknown encoding
        raise InputError(f"is not valid XML ({error}). Export the map again.") from error
