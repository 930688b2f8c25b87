"""Reads and writes prediction files. The file name's suffix selects the format.

`.pkl` is OpenLane-V2's submission format, a pickled dictionary:

    {"method": ..., "team": ..., "results": {(split, segment_id, timestamp): {"predictions": ...}}}

`.jsonl` (JSON Lines) has one frame on each line:

    {"split": ..., "segment_id": ..., "timestamp": ..., "predictions": ...}

`georeformer_core.data.openlane_schema` describes the value of `predictions`.
"""

import gc
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from georeformer_core.data.frame_lists import FrameKey
from georeformer_core.data.lane_table import LaneTable
from georeformer_core.data.openlane_schema import PredictionsField, serialize_predictions
from georeformer_core.data.safe_pickle import dump_streaming, load_restricted
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.utils.errors import InputError, error_context
from georeformer_core.utils.files import atomic_file, open_binary, read_text
from georeformer_core.utils.parallel import map_frames
from georeformer_core.utils.schema import Settings, parse_yaml, translate_validation_errors

_ERROR_HINT = "The format is described in docs/commands.md."
_JSON_DECIMALS = 6


class PredictionRecord(NamedTuple):
    """One frame of a prediction file."""

    key: FrameKey
    graph: LaneGraph
    extra_fields: Mapping[str, object] = {}  # additional keys, stored next to `predictions`


class SubmissionMetadata(Settings):
    """The header of a submission. The aliases are the official kit's keys."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    method: str = ""
    team: str = ""
    authors: list[str] = []  # noqa: RUF012
    email: str = Field("", alias="e-mail")
    institution: str = Field("", alias="institution / company")
    country: str = Field("", alias="country / region")


class _FrameResultSchema(BaseModel):
    predictions: PredictionsField


class _JsonLineSchema(_FrameResultSchema):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    split: str
    segment_id: str
    timestamp: str  # a string, because many JSON parsers round integers above 2**53


class _SubmissionSchema(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    results: dict[tuple[str, str, str], Any]


def read_submission_metadata(path: Path) -> SubmissionMetadata:
    """Read the `--team` YAML file. Raises `InputError` if it is unreadable or malformed."""
    with translate_validation_errors(path, _ERROR_HINT):
        return SubmissionMetadata.model_validate(parse_yaml(read_text(path), path))


def is_submission(path: Path) -> bool:
    """Return True for `.pkl` and False for `.jsonl`. Raises `InputError` for other suffixes."""
    suffix = path.suffix.lower()
    if suffix not in (".pkl", ".jsonl"):
        raise InputError(f"{path}: the name of a prediction file must end in .pkl or .jsonl.")
    return suffix == ".pkl"


def write_predictions(
    records: Iterable[PredictionRecord],
    path: Path,
    method: str,
    metadata: SubmissionMetadata | None = None,
) -> None:
    """Write a prediction file atomically, with one frame in memory at a time.

    Args:
        records: The frames.
        path: The `.pkl` or `.jsonl` file to create or replace.
        method: The submission's method name, if `metadata` has none. Unused for `.jsonl`.
        metadata: The submission's header. Unused for `.jsonl`.

    Raises:
        InputError: `path` has another suffix or is not writable.
    """
    is_pickle = is_submission(path)
    results = (
        (key, {**extra_fields, "predictions": serialize_predictions(graph)})
        for key, graph, extra_fields in records
    )
    with atomic_file(path) as temporary_path, temporary_path.open("wb") as file:
        if is_pickle:
            header = (metadata or SubmissionMetadata()).model_dump(by_alias=True)
            header["method"] = header["method"] or method
            items = ((tuple(key), result) for key, result in results)
            dump_streaming(header, "results", items, file)
        else:
            for key, result in results:
                line = {"split": key.split, "segment_id": key.segment, "timestamp": key.timestamp}
                file.write(f"{json.dumps(line | result, default=_to_rounded_list)}\n".encode())


def read_predictions(path: Path) -> dict[FrameKey, LaneGraph]:
    """Like `read_prediction_tables`, but convert each frame to a `LaneGraph`."""
    return {key: table.to_graph() for key, table in read_prediction_tables(path).items()}


def read_prediction_tables(path: Path) -> dict[FrameKey, LaneTable]:
    """Read the frames of a `.pkl` or `.jsonl` prediction file, in file order.

    Raises:
        InputError: The file is unreadable or malformed, or contains a frame twice.
    """
    frames = _read_submission(path) if is_submission(path) else _read_json_lines(path)
    tables = {}
    for key, table in frames:
        if key in tables:
            raise InputError(f"{path}: contains frame {key} twice. Remove the duplicate.")
        tables[key] = table
    return tables


def _read_submission(path: Path) -> Iterator[tuple[FrameKey, LaneTable]]:
    # The cyclic garbage collector would repeatedly traverse millions of newly unpickled objects.
    with _disable_garbage_collection():
        with open_binary(path) as file, error_context(path):
            submission = load_restricted(file)
        with translate_validation_errors(path, _ERROR_HINT):
            results = _SubmissionSchema.model_validate(submission).results
        del submission  # `results` holds the last reference, so `pop` frees each parsed frame
        for key_fields in list(results):
            key = FrameKey(*key_fields)
            with translate_validation_errors(f"{path}: frame {key}", _ERROR_HINT):
                table: Any = _FrameResultSchema.model_validate(results.pop(key_fields)).predictions
            yield key, table


def _read_json_lines(path: Path) -> Iterator[tuple[FrameKey, LaneTable]]:
    def parse_line(numbered_line: tuple[int, str]) -> tuple[FrameKey, LaneTable]:
        line_number, text = numbered_line
        with translate_validation_errors(f"{path}, line {line_number}", _ERROR_HINT):
            line: Any = _JsonLineSchema.model_validate_json(text)
        return FrameKey(line.split, line.segment_id, line.timestamp), line.predictions

    numbered_lines = enumerate(read_text(path).split("\n"), start=1)
    nonblank_lines = [(number, text) for number, text in numbered_lines if text.strip()]
    return map_frames(parse_line, nonblank_lines, "reading")


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _to_rounded_list(array: np.ndarray) -> Any:
    return array.astype(np.float64).round(_JSON_DECIMALS).tolist()
