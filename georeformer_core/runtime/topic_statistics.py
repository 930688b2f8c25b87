"""The arrival rate, age and loss of one camera's images."""

import math
from collections import deque
from itertools import pairwise
from typing import NamedTuple

from georeformer_core.runtime.trigger_phase import estimate_period_ns

_WINDOW_S = 10.0  # for the rate and the loss
_HISTORY_SIZE = 300
_FROZEN_STAMP_COUNT = 3  # two equal stamps in a row may be a duplicate message
_MIN_RATE_SPAN_S = 1e-3
_MIN_INTERVAL_COUNT = 5  # for a loss estimate
_MIN_INTERVAL_NS = 4_000_000  # a shorter interval is one image that was sent twice
_MAX_INTERVAL_NS = 2_000_000_000  # a longer interval is a pause or a seek
# Above this fraction of received images, the stamps alone give a reliable loss estimate.
_REGULAR_DELIVERY_RATIO = 0.85


class _Arrival(NamedTuple):
    time_s: float
    stamp_ns: int


class TopicStatistics:
    """Statistics of one camera's image and `CameraInfo` topics. `now_s` is the steady clock.

    Attributes:
        first_arrival_s: When the first image arrived, or infinity if none has.
    """

    def __init__(self) -> None:
        self.first_arrival_s = math.inf
        self._arrivals: deque[_Arrival] = deque(maxlen=_HISTORY_SIZE)
        self._info_arrivals_s: deque[float] = deque(maxlen=_HISTORY_SIZE)

    def record_image(self, stamp_ns: int, now_s: float) -> None:
        self._arrivals.append(_Arrival(now_s, stamp_ns))
        self.first_arrival_s = min(self.first_arrival_s, now_s)

    def record_info(self, now_s: float) -> None:
        self._info_arrivals_s.append(now_s)

    @property
    def last_stamp_ns(self) -> int:
        """The stamp of the image that arrived last. There must be one."""
        return self._arrivals[-1].stamp_ns

    @property
    def has_frozen_stamps(self) -> bool:
        return (
            len(self._arrivals) >= _FROZEN_STAMP_COUNT
            and self._arrivals[-_FROZEN_STAMP_COUNT].stamp_ns == self.last_stamp_ns
        )

    def get_image_age_s(self, now_s: float) -> float:
        """Return the time since the last image arrived, or infinity if none has."""
        return now_s - self._arrivals[-1].time_s if self._arrivals else math.inf

    def get_info_age_s(self, now_s: float) -> float:
        """Return the time since the last `CameraInfo` arrived, or infinity if none has."""
        return now_s - self._info_arrivals_s[-1] if self._info_arrivals_s else math.inf

    def compute_rate_hz(self, now_s: float) -> float:
        """Return the recent image rate. It decays once the next image is overdue."""
        times_s = [arrival.time_s for arrival in self._get_recent_arrivals(now_s)]
        if len(times_s) < 2 or now_s == times_s[0]:
            return 0.0
        span_s = max(times_s[-1] - times_s[0], now_s - times_s[1], _MIN_RATE_SPAN_S)
        return (len(times_s) - 1) / span_s

    def estimate_loss_ratio(self, now_s: float) -> float:
        """Return the fraction of recent images that were lost, from 0 to 1.

        The gaps between stamps give the number of expected images. Under heavy loss they
        overestimate the period, so the number of `CameraInfo` messages is considered too.
        """
        stamps_ns = sorted(arrival.stamp_ns for arrival in self._get_recent_arrivals(now_s))
        intervals_ns = sorted(
            later - earlier
            for earlier, later in pairwise(stamps_ns)
            if _MIN_INTERVAL_NS < later - earlier < _MAX_INTERVAL_NS
        )
        if len(intervals_ns) < _MIN_INTERVAL_COUNT:
            return 0.0
        intervals_ns.pop()  # a single long interval is an outage, not transport loss
        period_ns = estimate_period_ns(intervals_ns)
        expected_count = sum(max(1, round(interval / period_ns)) for interval in intervals_ns)
        delivery_ratio = len(intervals_ns) / expected_count
        if len(intervals_ns) > _REGULAR_DELIVERY_RATIO * expected_count:
            return 1 - delivery_ratio
        info_count = sum(now_s - time_s <= _WINDOW_S for time_s in self._info_arrivals_s)
        return 1 - min(delivery_ratio, len(stamps_ns) / max(1, info_count))

    def _get_recent_arrivals(self, now_s: float) -> list[_Arrival]:
        return [arrival for arrival in self._arrivals if now_s - arrival.time_s <= _WINDOW_S]
