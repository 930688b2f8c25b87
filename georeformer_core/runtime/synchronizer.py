"""Time synchronization of the cameras: groups images into one set per trigger cycle.

It replaces `message_filters.ApproximateTimeSynchronizer`, which stalls while a camera is silent.
Two clocks are involved. Image stamps decide which images belong together. The steady clock
(`now_s`) decides how long a set waits for missing images.

Algorithm. `add` stores an image as pending, and `poll` then does the following:

1. Group. Sort the pending images by cycle time, which is the stamp minus the camera's trigger
   phase offset (see `trigger_phase`), and split them greedily into candidate sets. The groups are
   recomputed in every call, so the order of arrival does not matter.
2. Reject stale candidates, whose cycle is not later than the last released set's. If most of the
   active cameras are stale because time jumped backward, as in a looping bag, reset instead.
3. Vote. A candidate must have more cameras than there are cameras whose stamps conflict with it,
   so a camera that lags or uses another clock cannot displace the others.
4. Release a candidate once it has every expected camera or has waited for `MAX_WAIT_S`. Older
   incomplete candidates are released just before it. A candidate that is stale or has lost the
   vote is dropped after the same wait.

A camera is expected until it misses two sets in a row, and again as soon as one of its images is
in a set or arrives within the wait of the set that it belongs to.

Invariants:

- A set has at most one image per camera. Its stamps span at most the tolerance, and its cycle
  times lie within half a period of its first image's.
- An image is in at most one set. Between resets, sets are released in order of cycle time.
- No camera delays a set for longer than the maximum wait, provided that `poll` is called.
- At most `_MAX_PENDING_SETS` candidates stay pending after a call, which bounds the memory.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from georeformer_core.runtime.trigger_phase import TriggerPhaseEstimator

MAX_WAIT_S = 0.25  # how long an incomplete set waits for its missing images
MAX_CLOCK_OFFSET_NS = 5_000_000_000  # a larger stamp offset means another clock, not latency
_MAX_REORDERING_NS = 500_000_000  # a stamp further behind its camera's latest is a time jump
_MAX_CONSECUTIVE_MISSES = 1  # a camera that misses more sets is no longer expected
_MAX_PENDING_SETS = 32
_HISTORY_SIZE = 32  # of released sets, and of each camera's stamps
_MIN_PAUSE_PERIODS = 2  # a longer silence of all cameras is a pause
# A camera whose last image is further behind a set is lagging: it did not just lose two images.
_MAX_LAG_PERIODS = 2.5
# A camera with an image this close to a set's cycle time, but not in the set, is out of phase.
# If it had lost its image, the nearest would be a whole period away.
_OUT_OF_PHASE_PERIODS = 0.6


@dataclass(eq=False)
class ImageSet[T]:
    """The images of one trigger cycle.

    Attributes:
        arrival_s: The steady-clock time at which the earliest image arrived.
        images: The images by camera name.
        stamps_ns: Their stamps by camera name.
    """

    arrival_s: float
    images: dict[str, T] = field(default_factory=dict)
    stamps_ns: dict[str, int] = field(default_factory=dict)

    @property
    def min_stamp_ns(self) -> int:
        return min(self.stamps_ns.values())

    @property
    def stamp_spread_ns(self) -> int:
        return max(self.stamps_ns.values()) - self.min_stamp_ns


class _ImageKey(NamedTuple):
    camera: str
    stamp_ns: int


class _PendingImage[T](NamedTuple):
    image: T
    arrival_s: float


class Synchronizer[T]:
    """Groups images of type `T` into `ImageSet`s. It is not thread-safe.

    Args:
        cameras: The camera names. Earlier ones win ties, and the first is the reference camera.
        tolerance_s: The maximum stamp spread of a set.
        timeout_s: The silence after which a camera no longer counts as active.
        low_latency: If False, as for a bag, every camera is always expected, and a set waits for
            `timeout_s` instead of `MAX_WAIT_S`.

    Attributes:
        dropped_counts: The number of images per camera that were in no released set.
        reset_count: The number of resets after backward time jumps.
    """

    def __init__(
        self,
        cameras: Sequence[str],
        tolerance_s: float,
        timeout_s: float,
        low_latency: bool = True,
    ) -> None:
        self.dropped_counts = Counter[str]()
        self.reset_count = 0
        self._cameras = tuple(cameras)
        self._tolerance_ns = round(tolerance_s * 1e9)
        self._timeout_s = timeout_s
        self._base_wait_s = MAX_WAIT_S if low_latency else timeout_s
        self._max_misses = _MAX_CONSECUTIVE_MISSES if low_latency else math.inf
        self._phases = TriggerPhaseEstimator(self._cameras[0], self._tolerance_ns)
        self._pending: dict[_ImageKey, _PendingImage[T]] = {}
        self._released: deque[ImageSet[T]] = deque(maxlen=_HISTORY_SIZE)  # stamps only
        self._stamp_history_ns: dict[str, deque[int]] = defaultdict(
            lambda: deque(maxlen=_HISTORY_SIZE)
        )
        self._last_arrival_s: dict[str, float] = {}
        self._last_time_jump_s: dict[str, float] = {}
        self._miss_counts = Counter[str]()  # consecutive sets without each camera

    def add(self, camera: str, stamp_ns: int, image: T, now_s: float) -> list[ImageSet[T]]:
        """Add an image that arrived at `now_s`, and return the released sets, oldest first."""
        silence_s = now_s - max(self._last_arrival_s.values(), default=now_s)
        if silence_s > max(MAX_WAIT_S, _MIN_PAUSE_PERIODS * self._phases.steady_period_s):
            self._miss_counts.clear()  # after a pause, every camera is expected again
        arrival_interval_s = now_s - self._last_arrival_s.get(camera, now_s)
        self._last_arrival_s[camera] = now_s
        follows_pause = arrival_interval_s > MAX_WAIT_S

        history_ns = self._stamp_history_ns[camera]
        if history_ns and stamp_ns == history_ns[-1] and not follows_pause:
            self.dropped_counts[camera] += 1  # a duplicate, or the camera's stamps are frozen
            return self.poll(now_s)
        if self._is_backward_jump(camera, stamp_ns, follows_pause):
            self._last_time_jump_s[camera] = now_s
            history_ns.clear()
            self._phases.forget_latest_stamp(camera)
        history_ns.append(stamp_ns)
        self._phases.update(camera, stamp_ns, arrival_interval_s)
        self._pending[_ImageKey(camera, stamp_ns)] = _PendingImage(image, now_s)
        return self.poll(now_s)

    def poll(self, now_s: float, flush: bool = False) -> list[ImageSet[T]]:
        """Return the sets that are complete or have waited long enough, oldest first.

        With `flush`, for the end of the input, no set waits.
        """
        released: list[ImageSet[T]] = []
        incomplete: list[ImageSet[T]] = []
        candidates = self._group_pending_images()
        for index, candidate in enumerate(candidates):
            is_expired = (
                flush
                or len(candidates) - index > _MAX_PENDING_SETS
                or now_s - candidate.arrival_s >= self._max_wait_s
            )
            if self._is_stale(candidate):
                if self._requires_reset(candidate, now_s):
                    self._reset(candidate, candidates[index + 1 :])
                    return released + self.poll(now_s, flush)
                self._readmit_cameras(candidate)
            elif self._wins_vote(candidate):
                if is_expired or self._is_complete(candidate):
                    # Older sets would be stale after this one, so they are released first.
                    released += [self._release(older) for older in [*incomplete, candidate]]
                    incomplete = []
                else:
                    incomplete.append(candidate)
                continue
            if is_expired:
                self._remove_pending(candidate)
                self.dropped_counts.update(candidate.stamps_ns.keys())
        return released

    @property
    def _max_wait_s(self) -> float:
        """The wait for missing images. A slowed bag also stretches the spread of the triggers."""
        return self._base_wait_s + self._tolerance_ns / 1e9 * max(0, self._phases.time_scale - 1)

    def _get_expected_cameras(self) -> set[str]:
        return {name for name in self._cameras if self._miss_counts[name] <= self._max_misses}

    def _select_recent_cameras(self, times_s: dict[str, float], now_s: float) -> set[str]:
        return {camera for camera, time_s in times_s.items() if now_s - time_s <= self._timeout_s}

    def _is_backward_jump(self, camera: str, stamp_ns: int, follows_pause: bool) -> bool:
        """Distinguish a backward jump of the camera's time from one image out of order."""
        history_ns = self._stamp_history_ns[camera]
        if stamp_ns in history_ns:
            return True
        latest_ns = self._phases.latest_stamps_ns.get(camera, stamp_ns)
        if stamp_ns >= latest_ns:
            return False
        is_second_behind_latest = history_ns[-1] < stamp_ns
        return follows_pause or is_second_behind_latest or latest_ns - stamp_ns > _MAX_REORDERING_NS

    # Step 1: grouping.

    def _group_pending_images(self) -> list[ImageSet[T]]:
        candidates: list[ImageSet[T]] = []
        for key in sorted(self._pending, key=lambda key: self._phases.get_cycle_time_ns(*key)):
            image, arrival_s = self._pending[key]
            if (
                not candidates
                or key.camera in candidates[-1].images
                or not self._belongs_to_set(key, candidates[-1])
            ):
                candidates.append(ImageSet(arrival_s))
            candidate = candidates[-1]
            candidate.images[key.camera] = image
            candidate.stamps_ns[key.camera] = key.stamp_ns
            candidate.arrival_s = min(candidate.arrival_s, arrival_s)
        return candidates

    def _belongs_to_set(self, key: _ImageKey, image_set: ImageSet[T]) -> bool:
        stamps_ns = [key.stamp_ns, *image_set.stamps_ns.values()]
        distance_ns = abs(self._phases.get_cycle_time_ns(*key) - self._get_cycle_time_ns(image_set))
        is_same_cycle = 2 * distance_ns < (self._phases.period_ns or math.inf)
        return is_same_cycle and max(stamps_ns) - min(stamps_ns) <= self._tolerance_ns

    def _get_cycle_time_ns(self, image_set: ImageSet[T]) -> int:
        return self._phases.get_cycle_time_ns(*_get_first_key(image_set))

    # Step 2: stale candidates and resets.

    def _is_stale(self, candidate: ImageSet[T]) -> bool:
        """Return whether the candidate's cycle, or a later one, has already been released."""
        if not self._released:
            return False
        last_set, key = self._released[-1], _get_first_key(candidate)
        if key.camera in last_set.stamps_ns:
            return key.stamp_ns <= last_set.stamps_ns[key.camera]
        is_older = self._get_cycle_time_ns(candidate) < self._get_cycle_time_ns(last_set)
        return is_older or self._belongs_to_set(key, last_set)

    def _requires_reset(self, stale_set: ImageSet[T], now_s: float) -> bool:
        """Return whether most active cameras have jumped back, or are on an earlier clock."""
        jumped_cameras = set(stale_set.images)
        if self._released[-1].min_stamp_ns - stale_set.min_stamp_ns <= MAX_CLOCK_OFFSET_NS:
            jumped_cameras &= self._select_recent_cameras(self._last_time_jump_s, now_s)
        active_cameras = self._select_recent_cameras(self._last_arrival_s, now_s)
        return 2 * len(jumped_cameras) > len(active_cameras)

    def _reset(self, first_set: ImageSet[T], later_sets: Sequence[ImageSet[T]]) -> None:
        for candidate in later_sets:
            if not self._is_stale(candidate):  # its images are from before the jump
                self._remove_pending(candidate)
        self._released.clear()
        for camera in first_set.images:
            self._miss_counts[camera] = 0
        self.reset_count += 1

    def _readmit_cameras(self, stale_set: ImageSet[T]) -> None:
        """Expect a camera again if its image would have been in time, had its set waited."""
        for key in map(_ImageKey._make, stale_set.stamps_ns.items()):
            if self._miss_counts[key.camera] and any(
                self._pending[key].arrival_s - released.arrival_s < self._max_wait_s
                and self._belongs_to_set(key, released)
                for released in reversed(self._released)
            ):
                self._miss_counts[key.camera] = 0

    # Step 3: voting.

    def _wins_vote(self, candidate: ImageSet[T]) -> bool:
        """Return whether the candidate's cameras outnumber those that conflict with it."""
        since_s = candidate.arrival_s - self._phases.steady_period_s
        voters = {camera for camera, time_s in self._last_arrival_s.items() if time_s >= since_s}
        voters -= candidate.images.keys()
        expected_cameras = self._get_expected_cameras()
        if expected_cameras & candidate.images.keys():
            voters &= expected_cameras
        opponents = [camera for camera in voters if self._conflicts_with_set(camera, candidate)]
        return self._count_votes(candidate.images) > self._count_votes(opponents)

    def _count_votes(self, cameras: Collection[str]) -> tuple[int, int]:
        """Return a sort key: the camera count, with ties won by the camera listed first."""
        return len(cameras), -min(map(self._cameras.index, cameras), default=0)

    def _conflicts_with_set(self, camera: str, candidate: ImageSet[T]) -> bool:
        """Return False if the camera is in phase with the candidate and only lacks its image."""
        period_ns, cycle_time_ns = self._phases.period_ns or 0, self._get_cycle_time_ns(candidate)
        offsets_ns = [
            self._phases.get_cycle_time_ns(camera, stamp_ns) - cycle_time_ns
            for stamp_ns in self._stamp_history_ns[camera]
        ]
        is_current = -_MAX_LAG_PERIODS * period_ns < offsets_ns[-1] < MAX_CLOCK_OFFSET_NS
        return not is_current or min(map(abs, offsets_ns)) < _OUT_OF_PHASE_PERIODS * period_ns

    # Step 4: releasing.

    def _is_complete(self, candidate: ImageSet[T]) -> bool:
        if self._phases.period_ns is None:  # the candidate could still mix two cycles
            return False
        return self._get_expected_cameras() <= candidate.images.keys()

    def _release(self, image_set: ImageSet[T]) -> ImageSet[T]:
        self._released.append(ImageSet(image_set.arrival_s, stamps_ns=image_set.stamps_ns))
        for camera in self._cameras:
            is_present = camera in image_set.images
            self._miss_counts[camera] = 0 if is_present else self._miss_counts[camera] + 1
        self._remove_pending(image_set)
        return image_set

    def _remove_pending(self, image_set: ImageSet[T]) -> None:
        for camera, stamp_ns in image_set.stamps_ns.items():
            del self._pending[_ImageKey(camera, stamp_ns)]


def _get_first_key[T](image_set: ImageSet[T]) -> _ImageKey:
    """Return the key of the image with the earliest cycle time when the set was grouped."""
    return _ImageKey(*next(iter(image_set.stamps_ns.items())))
