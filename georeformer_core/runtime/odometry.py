"""The vehicle's pose at an image stamp, interpolated from odometry."""

from bisect import bisect_left, insort
from operator import attrgetter
from typing import NamedTuple

from georeformer_core.geometry.pose import Pose
from georeformer_core.ros_io.messages import Message, read_pose, read_stamp_ns
from georeformer_core.runtime.transforms import TransformTree
from georeformer_core.utils.errors import InputError

_BUFFER_SIZE = 1000
_MAX_TIME_OFFSET_NS = 500_000_000  # between a query and the nearest message
_MAX_LEAD_NS = 10_000_000  # by which a query may precede the first message
_MIN_INTERPOLATION_NS = 1_000_000  # a message closer than this is used as it is
_EXTRAPOLATION_BASELINE_NS = 100_000_000  # the velocity is measured over at least this interval
_MAX_REORDERING_NS = 200_000_000  # a message further behind the latest is a backward time jump
_BY_STAMP = attrgetter("stamp_ns")


class _Sample(NamedTuple):
    stamp_ns: int
    message: Message


class OdometryBuffer:
    """The recent `nav_msgs/Odometry` messages, sorted by stamp.

    Args:
        base_frame: The vehicle frame whose pose is returned.
        transforms: Relates the messages' child frame to `base_frame`. If it does not connect
            them, they are taken to be the same frame.
    """

    def __init__(self, base_frame: str, transforms: TransformTree) -> None:
        self._base_frame = base_frame
        self._transforms = transforms
        self._samples: list[_Sample] = []

    def add_message(self, message: Message) -> None:
        """Insert a message. A backward time jump clears the buffer."""
        stamp_ns = read_stamp_ns(message.header)
        if self._samples and stamp_ns < self._samples[-1].stamp_ns - _MAX_REORDERING_NS:
            self._samples.clear()
        insort(self._samples, _Sample(stamp_ns, message), key=_BY_STAMP)
        del self._samples[:-_BUFFER_SIZE]

    def interpolate_pose(self, stamp_ns: int) -> Pose | None:
        """Return world-from-base at `stamp_ns`, or None if no valid message is near that time.

        After the latest message, the pose is extrapolated at constant velocity. Before the first
        message there is no pose, because that message is already ahead of the vehicle.
        """
        samples = self._samples
        index = bisect_left(samples, stamp_ns, key=_BY_STAMP)
        neighbors = samples[max(0, index - 1) : index + 1]
        neighbors.sort(key=lambda sample: abs(sample.stamp_ns - stamp_ns))
        if not neighbors or abs(neighbors[0].stamp_ns - stamp_ns) > _MAX_TIME_OFFSET_NS:
            return None
        if stamp_ns < samples[0].stamp_ns - _MAX_LEAD_NS:
            return None
        nearest, other = neighbors[0], neighbors[-1]
        if index == len(samples):
            baseline_start_ns = nearest.stamp_ns - _EXTRAPOLATION_BASELINE_NS
            other = samples[max(0, bisect_left(samples, baseline_start_ns, key=_BY_STAMP) - 1)]
        offset_ns, interval_ns = stamp_ns - nearest.stamp_ns, other.stamp_ns - nearest.stamp_ns
        try:
            pose = self._read_base_pose(nearest.message, stamp_ns)
            if abs(offset_ns) < _MIN_INTERPOLATION_NS or interval_ns == 0:
                return pose
            other_pose = self._read_base_pose(other.message, stamp_ns)
            return pose.interpolate(other_pose, offset_ns / interval_ns)
        except InputError:  # odometry is optional, and some sources publish only a velocity
            return None

    def _read_base_pose(self, message: Message, stamp_ns: int) -> Pose:
        world_from_child = read_pose(message.pose.pose.position, message.pose.pose.orientation)
        child_from_base = self._transforms.lookup_transform(
            message.child_frame_id, self._base_frame, stamp_ns
        )
        return world_from_child if child_from_base is None else world_from_child @ child_from_base
