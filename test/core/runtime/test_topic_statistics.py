import random

import pytest

from georeformer_core.runtime.topic_statistics import TopicStatistics


@pytest.mark.parametrize(
    ("count_copies", "expected_ratio"),
    [
        pytest.param(lambda i, rng: 1, 0, id="jitter"),
        pytest.param(lambda i, rng: 2, 0, id="duplicates"),
        pytest.param(lambda i, rng: i % 3 == 0, 0, id="throttled"),
        pytest.param(lambda i, rng: i % 3 == 0 and i not in (30, 90), 0, id="throttled with gaps"),
        pytest.param(lambda i, rng: rng.random() > 0.3, 0.3, id="moderate loss"),
        pytest.param(lambda i, rng: rng.random() > 0.85, 0.85, id="heavy loss"),
    ],
)
def test_loss_ratio_counts_only_lost_images(count_copies, expected_ratio):
    statistics, rng = TopicStatistics(), random.Random(0)
    for index in range(140):
        stamp_ns, now_s = round((50 * index + rng.uniform(-8, 8)) * 1e6), index / 20
        statistics.record_info(now_s)
        for copy in range(count_copies(index, rng)):
            statistics.record_image(stamp_ns + copy * 10**6, now_s)
    assert statistics.estimate_loss_ratio(7.0) == pytest.approx(expected_ratio, abs=0.08)
