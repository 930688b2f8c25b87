"""Post-processing of predicted graphs. The node and all offline commands use `postprocess`."""

from dataclasses import dataclass
from functools import cached_property

from georeformer_core.geometry.pose import Pose
from georeformer_core.lane_graph import DEFAULT_MIN_CONNECTION_CONFIDENCE, LaneGraph
from georeformer_core.planning import PostprocessMode
from georeformer_core.planning.confidence_filter import ConfidenceFilter
from georeformer_core.planning.repair import repair
from georeformer_core.planning.tracking import Tracker
from georeformer_core.utils.errors import InputError


@dataclass(frozen=True)
class PostprocessConfig:
    """All post-processing settings.

    Attributes:
        mode: `raw` leaves a graph unchanged, `repaired` suppresses duplicates and snaps endpoints,
            and `tracked` also fuses the graph with earlier frames.
        confidence_filter: The thresholds for `PostprocessResult.filtered_graph`.
        min_connection_confidence: The threshold for snapping endpoints and for following routes.
    """

    mode: PostprocessMode
    confidence_filter: ConfidenceFilter
    min_connection_confidence: float = DEFAULT_MIN_CONNECTION_CONFIDENCE


@dataclass(frozen=True)
class PostprocessResult:
    """One post-processed frame.

    Attributes:
        graph: All elements, without a confidence threshold, as scoring needs them.
        config: The settings that produced it.
        reset_reason: Why the graph is untracked although the mode is `tracked`, or "".
    """

    graph: LaneGraph
    config: PostprocessConfig
    reset_reason: str = ""

    @cached_property
    def filtered_graph(self) -> LaneGraph:
        """The confident part of `graph`, which is published, drawn and driven on."""
        config = self.config
        return config.confidence_filter.select(self.graph, config.min_connection_confidence)


def postprocess(
    graph: LaneGraph,
    config: PostprocessConfig,
    tracker: Tracker,
    world_from_ego: Pose | None,
    stamp_ns: int,
) -> PostprocessResult:
    """Repair or track one predicted graph, as `config.mode` selects.

    Args:
        graph: The predictor's unthresholded output.
        config: The settings. They may change between frames.
        tracker: The state of this drive, which the mode `tracked` updates.
        world_from_ego: The odometry pose at `stamp_ns`, or None if there is none.
        stamp_ns: The capture time of the frame's images.
    """
    match config.mode:
        case "raw":
            return PostprocessResult(graph, config)
        case "repaired":
            return PostprocessResult(repair(graph, config.min_connection_confidence), config)
        case "tracked":
            graph = tracker(graph, world_from_ego, stamp_ns, config.min_connection_confidence)
            return PostprocessResult(graph, config, tracker.reset_reason)
    raise InputError(f"the mode is {config.mode!r}, expected raw, repaired or tracked.")
