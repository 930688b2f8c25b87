"""Estimation of the cameras' frame period and trigger phases from their image stamps.

A stamp tolerance alone cannot group cameras whose triggers are spread over 40 ms of a 50 ms
period: the last image of one trigger cycle is closer to the next cycle than to its own. So the
triggers are placed on a circle whose circumference is the period, and the circle is cut at the
widest gap between two triggers. A camera's phase offset is its position after that cut, and

    cycle time = stamp - phase offset

is the same, up to jitter, for all images of one cycle.
"""

from collections import defaultdict, deque
from collections.abc import Collection
from itertools import pairwise
from statistics import median_low

_INTERVAL_HISTORY_SIZE = 16  # per camera
_TIME_SCALE_HISTORY_SIZE = 32  # for all cameras together
# The interval at the 1/6 quantile serves as a first estimate of the period.
_PERIOD_QUANTILE_DIVISOR = 6
# An interval that spans a lost image is twice the period. This limit leaves room for jitter.
_MAX_SINGLE_INTERVAL_RATIO = 1.75
# With a period above this many tolerances, the tolerance alone separates the cycles.
_MAX_AMBIGUOUS_PERIOD_TOLERANCES = 2
# Over more periods than this, an error in the period would accumulate into a phase error.
_MAX_PHASE_AGE_PERIODS = 4
# The hysteresis of the cut is a constant plus a multiple of the jitter, which is capped at a
# fraction of the period.
_MIN_HYSTERESIS_NS = 1_000_000
_HYSTERESIS_JITTER_FACTOR = 2
_HYSTERESIS_PERIOD_DIVISOR = 8
# In units of the hysteresis. It exceeds 1, so that the reference camera wins a tie against the
# current cut.
_REFERENCE_BONUS = 1.5


def estimate_period_ns(intervals_ns: Collection[int]) -> int:
    """Return the frame period from the intervals between stamps, even if most images are lost.

    It is the median of the intervals that are too short to span a lost image.
    """
    short_interval_ns = sorted(intervals_ns)[len(intervals_ns) // _PERIOD_QUANTILE_DIVISOR]
    limit_ns = _MAX_SINGLE_INTERVAL_RATIO * short_interval_ns
    return median_low(interval_ns for interval_ns in intervals_ns if interval_ns < limit_ns)


class TriggerPhaseEstimator:
    """Estimates the period and each camera's phase offset online.

    Args:
        reference_camera: If two gaps are equally wide, a cycle starts with this camera.
        tolerance_ns: The maximum stamp spread of one image set.

    Attributes:
        period_ns: The period of the fastest camera, or None until a camera has sent two images.
        latest_stamps_ns: The largest stamp of each camera.
        time_scale: Steady-clock seconds per second of stamp time: 10 for a bag at rate 0.1.
    """

    def __init__(self, reference_camera: str, tolerance_ns: int) -> None:
        self.period_ns: int | None = None
        self.latest_stamps_ns: dict[str, int] = {}
        self.time_scale = 1.0
        self._reference_camera = reference_camera
        self._tolerance_ns = tolerance_ns
        self._time_scales: deque[float] = deque(maxlen=_TIME_SCALE_HISTORY_SIZE)
        self._intervals_ns: dict[str, deque[int]] = defaultdict(
            lambda: deque(maxlen=_INTERVAL_HISTORY_SIZE)
        )
        self._periods_ns: dict[str, int] = {}
        self._offsets_ns: dict[str, int] = {}

    @property
    def steady_period_s(self) -> float:
        """The period on the steady clock, or 0 while it is unknown."""
        return self.time_scale * (self.period_ns or 0) / 1e9

    def update(self, camera: str, stamp_ns: int, arrival_interval_s: float) -> None:
        """Add the stamp of an image that arrived `arrival_interval_s` after the camera's last."""
        interval_ns = stamp_ns - self.latest_stamps_ns.setdefault(camera, stamp_ns)
        if interval_ns > 0:
            self.latest_stamps_ns[camera] = stamp_ns
            self._intervals_ns[camera].append(interval_ns)
            self._periods_ns[camera] = estimate_period_ns(self._intervals_ns[camera])
            self.period_ns = min(self._periods_ns.values())
            self._time_scales.append(arrival_interval_s * 1e9 / interval_ns)
            self.time_scale = median_low(self._time_scales)
        max_ambiguous_period_ns = _MAX_AMBIGUOUS_PERIOD_TOLERANCES * self._tolerance_ns
        if self.period_ns is None or self.period_ns > max_ambiguous_period_ns:
            self._offsets_ns.clear()
        elif interval_ns >= 0:
            self._update_offsets(stamp_ns, self.period_ns)
            self._cut_at_widest_gap(self.period_ns)

    def forget_latest_stamp(self, camera: str) -> None:
        """Accept the camera's next stamp as its latest, after its time has jumped backward."""
        del self.latest_stamps_ns[camera]

    def get_cycle_time_ns(self, camera: str, stamp_ns: int) -> int:
        """Return the stamp minus the camera's phase offset."""
        return stamp_ns - self._offsets_ns.get(camera, 0)

    def _update_offsets(self, now_ns: int, period_ns: int) -> None:
        """Track phase drift. A silent camera keeps its offset, so that the cut does not move."""
        recent_stamps_ns = {
            camera: stamp_ns
            for camera, stamp_ns in self.latest_stamps_ns.items()
            if abs(stamp_ns - now_ns) < _MAX_PHASE_AGE_PERIODS * period_ns
        }
        anchor = next((camera for camera in recent_stamps_ns if camera in self._offsets_ns), None)
        if anchor:
            origin_ns = self.get_cycle_time_ns(anchor, recent_stamps_ns[anchor])
        else:
            origin_ns = next(iter(recent_stamps_ns.values()))
        mid_cycle_ns = min(self._offsets_ns.values(), default=0) + period_ns // 2
        for camera, stamp_ns in recent_stamps_ns.items():
            expected_ns = self._offsets_ns.get(camera, mid_cycle_ns)
            drift_ns = _wrap_phase_ns(stamp_ns - origin_ns - expected_ns, period_ns)
            self._offsets_ns[camera] = expected_ns + drift_ns

    def _cut_at_widest_gap(self, period_ns: int) -> None:
        """Move the cut to a clearly wider gap, or to an equal one before the reference camera."""
        jitter_ns = max(
            abs(_wrap_phase_ns(interval_ns, period_ns))
            for intervals_ns in self._intervals_ns.values()
            for interval_ns in intervals_ns
        )
        hysteresis_ns = _MIN_HYSTERESIS_NS + min(
            _HYSTERESIS_JITTER_FACTOR * jitter_ns, period_ns // _HYSTERESIS_PERIOD_DIVISOR
        )
        trigger_order = sorted(self._offsets_ns, key=self._offsets_ns.__getitem__)
        offsets_ns = [self._offsets_ns[camera] for camera in trigger_order]
        # gaps_ns[i] precedes trigger_order[i], so gaps_ns[0] is the current cut.
        gaps_ns = [b - a for a, b in pairwise([offsets_ns[-1] - period_ns, *offsets_ns])]
        gaps_ns[0] += hysteresis_ns
        if self._reference_camera in trigger_order[1:]:
            reference_index = trigger_order.index(self._reference_camera)
            gaps_ns[reference_index] += int(_REFERENCE_BONUS * hysteresis_ns)
        for camera in trigger_order[: gaps_ns.index(max(gaps_ns))]:
            self._offsets_ns[camera] += period_ns


def _wrap_phase_ns(phase_ns: int, period_ns: int) -> int:
    """Wrap a phase to [-period / 2, period / 2)."""
    return (phase_ns + period_ns // 2) % period_ns - period_ns // 2
