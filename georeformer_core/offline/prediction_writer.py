"""The output of `predict`: the prediction file, and optionally one visualization per frame."""

import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from georeformer_core.data.frame_lists import FrameKey
from georeformer_core.data.predictions import (
    PredictionRecord,
    is_submission,
    read_submission_metadata,
    write_predictions,
)
from georeformer_core.geometry.camera import Rig
from georeformer_core.lane_graph import LaneGraph
from georeformer_core.planning.postprocess import PostprocessConfig
from georeformer_core.planning.tracking import FIRST_FRAME
from georeformer_core.utils.errors import InputError
from georeformer_core.utils.files import atomic_directory, check_paths_differ, to_file_name
from georeformer_core.utils.images import Image
from georeformer_core.utils.parallel import show_progress
from georeformer_core.visualization.overlay import draw_overlay


class FrameOutput(NamedTuple):
    """What `PredictionWriter` writes for one frame."""

    record: PredictionRecord
    png: bytes | None  # the visualization
    reset_reason: str  # why the graph is untracked although the mode is `tracked`, or ""


def get_postprocess_fields(graph: LaneGraph, filtered_graph: LaneGraph) -> dict[str, object]:
    """Return the keys that a repaired or tracked graph adds to OpenLane-V2's format.

    Args:
        graph: The post-processed graph, without a confidence threshold.
        filtered_graph: Its confident part, among whose segments `neighbors` are listed.
    """
    neighbors = zip(filtered_graph.segments, filtered_graph.neighbors, strict=True)
    return {
        "tracked": graph.tracked,
        "remembered": [element.id for element in graph.elements if element.remembered],
        "neighbors": [
            {"id": segment.id, "left": [*map(asdict, left)], "right": [*map(asdict, right)]}
            for segment, (left, right) in neighbors
        ],
    }


class PredictionWriter:
    """Streams predictions to a file. If an error occurs, it leaves no partial output."""

    def __init__(
        self, output_path: Path, image_directory: Path | None, team_path: Path | None
    ) -> None:
        """Validate the paths. Nothing is written yet.

        Args:
            output_path: The prediction file, ending in `.pkl` or `.jsonl`.
            image_directory: The directory for visualizations, or None to render none.
            team_path: A YAML file with the header of a `.pkl` submission, or None.

        Raises:
            InputError: If a path or the team file is invalid.
        """
        if not is_submission(output_path) and team_path is not None:
            raise InputError(
                f"{output_path}: --team applies only to a submission file. End --out in .pkl, or "
                "remove --team."
            )
        check_paths_differ(output_path, image_directory)
        self._output_path = output_path
        self._image_directory = image_directory
        self._team = read_submission_metadata(team_path) if team_path else None
        self._frame_count = 0
        self._untracked_count = 0
        self._first_untracked = ""

    @property
    def writes_images(self) -> bool:
        """Whether an image directory was given."""
        return self._image_directory is not None

    def render_frame(
        self,
        key: FrameKey,
        images: Mapping[str, Image],
        rig: Rig,
        filtered_graph: LaneGraph,
        labels: LaneGraph | None,
        model_name: str,
        config: PostprocessConfig,
    ) -> bytes | None:
        """Return the frame's visualization as a PNG, or None if there is no image directory."""
        if self._image_directory is None:
            return None
        thresholds = config.confidence_filter
        caption = f"{key}, model {model_name}, confidence >= {thresholds.min_confidence:g}"
        if thresholds.min_route_confidence is not None:
            caption += f" ({thresholds.min_route_confidence:g} on routes)"
        image = draw_overlay(
            images,
            rig,
            filtered_graph,
            labels,
            caption,
            min_connection_confidence=config.min_connection_confidence,
        )
        buffer = io.BytesIO()
        image.save(buffer, "PNG", compress_level=1)
        return buffer.getvalue()

    def write_frames(
        self, outputs: Iterable[FrameOutput], estimated_count: int, model_name: str
    ) -> None:
        """Write `outputs` one at a time, and print a summary.

        Args:
            outputs: The frames, in order.
            estimated_count: The total for the progress bar.
            model_name: A submission's `method`, unless the team file sets one.
        """
        with ExitStack() as stack:
            staging_directory = None
            if self._image_directory is not None:
                staging_directory = stack.enter_context(atomic_directory(self._image_directory))
                staging_directory.mkdir()
            outputs = show_progress(outputs, "predicting", estimated_count)
            records = self._stream_records(outputs, staging_directory)
            write_predictions(records, self._output_path, model_name, self._team)

        suffix = f", and images to {self._image_directory}" if self._image_directory else ""
        print(f"Wrote {self._frame_count} frames to {self._output_path}{suffix}")
        if self._untracked_count:
            print(
                f"{self._untracked_count} of {self._frame_count} frames are not tracked. "
                f"The first is {self._first_untracked}"
            )

    def _stream_records(
        self, outputs: Iterable[FrameOutput], image_directory: Path | None
    ) -> Iterator[PredictionRecord]:
        """Yield each frame's record, after counting the frame and writing its visualization."""
        for record, png, reset_reason in outputs:
            key = record.key
            if image_directory is not None and png is not None:
                file_name = to_file_name(f"{key.segment}_{key.timestamp}.png")
                (image_directory / file_name).write_bytes(png)
            self._frame_count += 1
            if reset_reason not in ("", FIRST_FRAME):
                self._untracked_count += 1
                self._first_untracked = self._first_untracked or f"{key}: {reset_reason}"
            yield record
