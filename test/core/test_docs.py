"""The manual: its generated tables, its links and its Python examples."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from georeformer_core.runtime.settings import NodeSettings
from georeformer_core.training.recipe import Recipe

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(?P<language>\w*)\n(?P<code>.*?)^```$", re.DOTALL | re.MULTILINE)


def read_file(path):
    return path.read_text(encoding="utf-8")


def read_prose(page):
    return CODE_BLOCK.sub("", read_file(page))


def find_anchors(page):
    """Return the anchors that GitHub derives from the page's headings."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def is_valid_link(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in find_anchors(target))


def find_python_examples(page):
    """Return each example, padded so that a traceback shows its line numbers in the page."""
    text = read_file(page)
    return [
        "\n" * text.count("\n", 0, block.start("code")) + block["code"]
        for block in CODE_BLOCK.finditer(text)
        if block["language"] == "python"
    ]


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def generator():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "docs/generate_tables.py")))


@pytest.fixture(scope="module")
def tables(generator):
    return generator.generate_tables()


@parametrize_pages([page for page in PAGES if "<!-- begin generated" in read_file(page)])
def test_generated_tables_are_current(page, generator, tables):
    text = read_file(page)
    assert text == generator.insert_tables(text, tables), "run `python docs/generate_tables.py`"


def test_every_generated_table_appears_exactly_once(generator, tables):
    manual = "".join(map(read_file, PAGES))
    names = [block["name"] for block in generator.GENERATED_BLOCK.finditer(manual)]
    assert sorted(names) == sorted(tables)


@pytest.mark.parametrize("model", [NodeSettings, Recipe])
def test_every_setting_has_a_description(model, generator):
    assert [key for key, field in generator.list_fields(model) if not field.description] == []


@parametrize_pages(PAGES)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page))
    assert [link for link in links if not is_valid_link(page, link)] == []


def test_cited_tests_exist():
    sources = "".join(map(read_file, (ROOT / "test").rglob("test_*.py")))
    names = re.findall(r"`(test_\w+)`", "".join(map(read_file, PAGES)))
    assert [name for name in names if f"def {name}(" not in sources] == []


@parametrize_pages([page for page in PAGES if find_python_examples(page)])
def test_python_examples_run(page, simulated_root, frame, tmp_path, monkeypatch):
    (tmp_path / "sim").symlink_to(simulated_root)
    (tmp_path / "front.jpg").symlink_to(frame.sensors["ring_front_center"].image_path)
    monkeypatch.chdir(tmp_path)
    namespace = {}  # a page's examples build on one another
    for example in find_python_examples(page):
        exec(compile(example, str(page), "exec"), namespace)
