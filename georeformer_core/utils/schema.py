"""YAML parsing and pydantic validation, with errors that name the invalid key."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from georeformer_core.utils.errors import InputError

MAX_NESTING_DEPTH = 32
_MAX_REPORTED_ERRORS = 3


class Settings(BaseModel):
    """The base of all immutable settings. An unknown key, NaN or infinity is a validation error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


@contextmanager
def translate_validation_errors(source: object, fix: str) -> Iterator[None]:
    """Convert a `ValidationError` to a one-line `InputError` about `source` that ends in `fix`."""
    try:
        yield
    except ValidationError as error:
        problems = [
            ": ".join(
                filter(
                    None, [".".join(map(str, problem["loc"])), _simplify_message(problem["msg"])]
                )
            )
            for problem in error.errors()[:_MAX_REPORTED_ERRORS]
        ]
        if error.error_count() > _MAX_REPORTED_ERRORS:
            problems.append(f"and {error.error_count() - _MAX_REPORTED_ERRORS} more")
        raise InputError(f"{source}: {'; '.join(problems)}. {fix}") from error


def parse_yaml(text: str, source: object) -> Any:
    """Parse YAML 1.2, in which `2e-4` is a number and a duplicate key raises an `InputError`."""
    try:
        content = YAML(typ="safe", pure=True).load(text)
    except RecursionError:
        raise _make_depth_error(source) from None
    except YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        location = f" at line {mark.line + 1}" if mark else ""
        cause = " ".join(str(problem).split())
        raise InputError(
            f"{source}: is not valid YAML{location}: {cause}. Correct the syntax."
        ) from error
    level = [content]
    for _ in range(MAX_NESTING_DEPTH + 1):
        # Anchors can repeat a collection, or nest it in itself.
        collections = {id(item): item for item in level if isinstance(item, (dict, list))}.values()
        level = [
            v for item in collections for v in (item.values() if isinstance(item, dict) else item)
        ]
    if level:
        raise _make_depth_error(source)
    return content


def _make_depth_error(source: object) -> InputError:
    return InputError(
        f"{source}: is nested more than {MAX_NESTING_DEPTH} levels deep. Check its indentation, "
        "brackets and anchors."
    )


def _simplify_message(message: str) -> str:
    return message.removeprefix("Value error, ").replace(
        "Extra inputs are not permitted", "unknown key"
    )
