"""Regenerate the manual's reference tables from the code: `python docs/generate_tables.py`.

A page marks the position of a table with `<!-- begin generated: NAME -->` and
`<!-- end generated -->`. The text between the two markers is overwritten.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python
from typer.core import TyperArgument, TyperGroup
from typer.main import get_command

from georeformer_core.cli.main import app
from georeformer_core.runtime.settings import NodeSettings
from georeformer_core.training.recipe import Recipe

DOCS_DIRECTORY = Path(__file__).parent
GENERATED_BLOCK = re.compile(
    r"(?P<begin><!-- begin generated: (?P<name>.+?) -->\n).*?(?P<end><!-- end generated -->)",
    re.DOTALL,
)


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(map(escape_cell, row)) for row in [header, ["---"] * len(header), *rows]]
    return "".join(f"| {line} |\n" for line in lines)


def escape_cell(text: str) -> str:
    """Escape the column separator, and any `<` outside a code span, which would open a tag."""
    parts = text.replace("|", r"\|").split("`")
    parts[::2] = [part.replace("<", "&lt;") for part in parts[::2]]
    return "`".join(parts)


def format_default(value: object) -> str:
    """Format a value as the user would type it in YAML."""
    value = to_jsonable_python(value)
    text = json.dumps(value).replace('"', "") if value != "" else '""'
    return f"`{text}`"


def walk_annotation(annotation: Any) -> Iterator[Any]:
    """Yield a type annotation and everything nested in it."""
    yield annotation
    for argument in get_args(annotation):
        yield from walk_annotation(argument)


def describe_parameter(parameter: Any, annotation: Any) -> tuple[str, str, str]:
    """Return the syntax, the default and the help text of a Typer argument or option."""
    if isinstance(parameter, TyperArgument):
        syntax = f"`{str(parameter.name).upper()}{'' if parameter.nargs == 1 else '...'}`"
    else:
        literals = [part for part in walk_annotation(annotation) if get_origin(part) is Literal]
        choices = "|".join(choice for literal in literals for choice in get_args(literal))
        value = parameter.metavar or choices or parameter.name.split("_")[-1].upper()
        suffix = "" if parameter.is_flag else f" {value}"
        names = [*parameter.opts, *parameter.secondary_opts]
        syntax = ", ".join(f"`{name}{suffix}`" for name in names)

    if parameter.required:
        default = "required"
    elif isinstance(parameter.show_default, str):
        default = parameter.show_default
    elif parameter.default is None or parameter.default is False or parameter.default == "":
        default = ""
    elif parameter.default is True:
        default = f"`{parameter.opts[0]}`"
    elif isinstance(parameter.default, tuple):
        default = f"`{' '.join(map(str, parameter.default))}`"
    else:
        default = format_default(parameter.default)
    return syntax, default, parameter.help or ""


def format_command(command: Any) -> str:
    annotations = get_type_hints(command.callback)
    rows = [describe_parameter(option, annotations[option.name]) for option in command.params]
    return f"{command.help}\n\n{format_table(['Option', 'Default', 'Description'], rows)}"


def list_fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield the dotted key and the definition of each field, descending into nested models."""
    for name, field in model.model_fields.items():
        sections = [
            part
            for part in walk_annotation(field.annotation)
            if isinstance(part, type) and issubclass(part, BaseModel)
        ]
        if not sections or field.default is None:  # an optional section has a row of its own
            yield prefix + name, field
        wildcard = "<name>." if get_origin(field.annotation) is dict else ""
        for section in sections:
            yield from list_fields(section, f"{prefix}{name}.{wildcard}")


def format_fields(key_header: str, fields: Iterable[tuple[str, FieldInfo]]) -> str:
    rows = []
    for key, field in fields:
        if field.is_required():
            default = ""
        else:
            value = field.get_default(call_default_factory=True)
            default = "unset" if value is None else format_default(value)
        rows.append((f"`{key}`", default, field.description or ""))
    return format_table([key_header, "Default", "Description"], rows)


def generate_tables() -> dict[str, str]:
    """Return the Markdown of each table, by the name in its marker."""
    group = get_command(app)
    assert isinstance(group, TyperGroup)
    summaries = [
        (f"[`{name}`](#{name})", " ".join((command.help or "").split("\n\n")[0].split()))
        for name, command in group.commands.items()
    ]
    return {
        "commands": format_table(["Command", "Purpose"], summaries),
        **{f"command {name}": format_command(command) for name, command in group.commands.items()},
        "node parameters": format_fields("Parameter", list_fields(NodeSettings)),
        "recipe keys": format_fields("Key", list_fields(Recipe)),
    }


def insert_tables(text: str, tables: dict[str, str]) -> str:
    return GENERATED_BLOCK.sub(
        lambda block: f"{block['begin']}\n{tables[block['name']]}\n{block['end']}", text
    )


def main() -> None:
    tables = generate_tables()
    for page in sorted(DOCS_DIRECTORY.glob("*.md")):
        text = page.read_text(encoding="utf-8")
        if (updated_text := insert_tables(text, tables)) != text:
            page.write_text(updated_text, encoding="utf-8")
            print(f"Updated {page}")


if __name__ == "__main__":
    main()
