"""Camera extrinsics, from `/tf_static` and `/tf` or from a rig file."""

from collections import OrderedDict, deque
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from georeformer_core.geometry.camera import MAX_CAMERAS
from georeformer_core.geometry.pose import Pose
from georeformer_core.ros_io.messages import Message, read_stamp_ns
from georeformer_core.utils.errors import error_context
from georeformer_core.utils.files import read_text
from georeformer_core.utils.schema import Settings, parse_yaml, translate_validation_errors

_HISTORY_SIZE = 64  # transforms per frame on /tf, which covers the wait of an image set
_MAX_FRAME_COUNT = 512  # an object tracker may publish an unbounded number of frames on /tf


class TransformTree:
    """A minimal tf2 buffer. It uses the last transform before a stamp, without interpolation."""

    def __init__(self) -> None:
        # Both hold `TransformStamped` messages by child frame. The second is an LRU cache.
        self._static: dict[str, Message] = {}
        self._dynamic: OrderedDict[str, deque[Message]] = OrderedDict()

    def add_static(self, message: Message) -> None:
        """Add a `TFMessage` from `/tf_static`. It replaces its frames' earlier transforms."""
        for transform in message.transforms:
            frame = _get_child_frame(transform)
            self._static[frame] = transform
            self._dynamic.pop(frame, None)

    def add_dynamic(self, message: Message) -> None:
        """Add a `TFMessage` from `/tf`. Each transform is valid from its stamp on."""
        for transform in message.transforms:
            frame = _get_child_frame(transform)
            self._dynamic.setdefault(frame, deque(maxlen=_HISTORY_SIZE)).append(transform)
            self._dynamic.move_to_end(frame)
            if len(self._dynamic) > _MAX_FRAME_COUNT:
                self._dynamic.popitem(last=False)

    def add_fallback(self, message: Message) -> None:
        """Add a `TFMessage` read ahead in a bag, for the frames that have no transform yet."""
        for transform in message.transforms:
            if len(self._static) < _MAX_FRAME_COUNT:
                self._static.setdefault(_get_child_frame(transform), transform)

    def lookup_transform(self, target_frame: str, source_frame: str, stamp_ns: int) -> Pose | None:
        """Return target-from-source at `stamp_ns`, or None if the frames are not connected.

        The result is cached, so it is the same object while the transforms are unchanged.

        Raises:
            InputError: If a transform between the frames is invalid.
        """
        target_chain = self._get_chain_to_root(target_frame, stamp_ns)
        source_chain = self._get_chain_to_root(source_frame, stamp_ns)
        ancestor = next((frame for frame in source_chain if frame in target_chain), None)
        if ancestor is None:
            return None
        return _compute_target_from_source(
            _get_edges_below(target_chain, ancestor), _get_edges_below(source_chain, ancestor)
        )

    def _get_chain_to_root(self, frame: str, stamp_ns: int) -> dict[str, Message]:
        """Return the transform of `frame` and of each ancestor. The root's is None."""
        chain, frame = {}, frame.lstrip("/")
        while frame not in chain:
            chain[frame] = transform = self._get_transform(frame, stamp_ns)
            if transform is not None:
                frame = transform.header.frame_id.lstrip("/")
        return chain

    def _get_transform(self, frame: str, stamp_ns: int) -> Message:
        if frame not in self._dynamic:
            return self._static.get(frame)
        self._dynamic.move_to_end(frame)
        history = self._dynamic[frame]
        for transform in reversed(history):
            if read_stamp_ns(transform.header) <= stamp_ns:
                return transform
        return history[-1]


def _get_child_frame(transform: Message) -> str:
    return str(transform.child_frame_id).lstrip("/")


class _Edge(NamedTuple):
    """A parent-from-child transform, hashable so that it can be a cache key."""

    child_frame: str
    rotation_xyzw: tuple[float, ...]
    translation: tuple[float, ...]


def _get_edges_below(chain: dict[str, Message], ancestor: str) -> tuple[_Edge, ...]:
    edges = []
    for frame in takewhile(lambda frame: frame != ancestor, chain):
        q, t = chain[frame].transform.rotation, chain[frame].transform.translation
        edges.append(_Edge(frame, (q.x, q.y, q.z, q.w), (t.x, t.y, t.z)))
    return tuple(edges)


@lru_cache(maxsize=4 * MAX_CAMERAS)
def _compute_target_from_source(
    target_edges: tuple[_Edge, ...], source_edges: tuple[_Edge, ...]
) -> Pose:
    return _compose_edges(target_edges).inverse() @ _compose_edges(source_edges)


def _compose_edges(edges: tuple[_Edge, ...]) -> Pose:
    """Return ancestor-from-frame for the edges that lead from a frame up to an ancestor."""
    pose = Pose()
    for child_frame, rotation_xyzw, translation in edges:
        with error_context(f"the transform of {child_frame}"):
            pose = Pose.from_quaternion(rotation_xyzw, translation) @ pose
    return pose


class _CameraPose(Settings):
    translation: tuple[float, float, float]
    rotation_xyzw: tuple[float, float, float, float]


class _RigFile(Settings):
    cameras: dict[str, _CameraPose]


def read_rig_file(path: Path) -> dict[str, Pose]:
    """Return base-from-camera by camera name, from a file like `config/rig.yaml`.

    Raises:
        InputError: If the file is unreadable or invalid.
    """
    with translate_validation_errors(path, "See config/rig.yaml for an example."):
        rig_file = _RigFile.model_validate(parse_yaml(read_text(path), path))
    poses = {}
    for name, camera in rig_file.cameras.items():
        with error_context(f"{path}: camera {name}"):
            poses[name] = Pose.from_quaternion(camera.rotation_xyzw, camera.translation)
    return poses
