"""Time synchronization. Each test image is the index of its trigger cycle."""

import random
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pytest

from georeformer_core.runtime.synchronizer import Synchronizer

NS_PER_MS = 1_000_000
TRIGGER_OFFSETS_MS = {"a": 0, "b": -12, "c": 27}


class Capture(NamedTuple):
    camera: str
    stamp_ns: int
    cycle: int


def make_captures(cycles, period_ms=100, start_ms=10_000):
    """Return the images of the cameras a, b and c, ordered by stamp."""
    captures = [
        Capture(camera, (start_ms + cycle * period_ms + offset_ms) * NS_PER_MS, cycle)
        for cycle in cycles
        for camera, offset_ms in TRIGGER_OFFSETS_MS.items()
    ]
    return sorted(captures, key=attrgetter("stamp_ns"))


def make_synchronizer(cameras="abc", tolerance_s=0.05, timeout_s=1.0, **options):
    return Synchronizer(list(cameras), tolerance_s, timeout_s, **options)


def synchronize(captures, synchronizer=None, delay_s=0.0, get_stamp_ns=attrgetter("stamp_ns")):
    """Return the sets if each image arrives `delay_s` after capture, stamped by `get_stamp_ns`."""
    synchronizer = synchronizer or make_synchronizer()
    return [
        image_set.images
        for capture in captures
        for image_set in synchronizer.add(
            capture.camera, get_stamp_ns(capture), capture.cycle, capture.stamp_ns / 1e9 + delay_s
        )
    ]


def synchronize_arrivals(arrivals, synchronizer):
    """Return the sets for (arrival time in seconds, capture) pairs."""
    return [
        image_set.images
        for now_s, capture in sorted(arrivals)
        for image_set in synchronizer.add(*capture, now_s)
    ]


def make_sets(cycles, cameras="abc"):
    return [dict.fromkeys(cameras, cycle) for cycle in cycles]


def has_no_mixed_cycles(sets):
    return all(len(set(images.values())) == 1 for images in sets)


@pytest.mark.parametrize("period_ms", [500, 100, 66])
def test_healthy_cameras_give_every_set(period_ms):
    assert synchronize(make_captures(range(20), period_ms)) == make_sets(range(20))


def test_arrival_order_does_not_affect_the_sets():
    rng = random.Random(0)
    captures = make_captures(range(30))
    captures.sort(key=lambda capture: capture.stamp_ns + rng.uniform(0, 90) * NS_PER_MS)
    assert synchronize(captures) == make_sets(range(30))


def test_lost_image_gives_one_incomplete_set():
    captures = [c for c in make_captures(range(10)) if (c.camera, c.cycle) != ("b", 4)]
    expected = make_sets(range(4)) + make_sets([4], "ac") + make_sets(range(5, 10))
    assert synchronize(captures) == expected


@pytest.mark.parametrize("period_ms", [100, 50, 33])
@pytest.mark.parametrize("stagger_ms", [0, 1, 2])
@pytest.mark.parametrize("lost_indices", [(0, 1, 2), (0, 1, 2, 3, 4), (35,), (41,), (35, 36, 37)])
def test_loss_or_mid_cycle_start_does_not_mix_cycles(period_ms, stagger_ms, lost_indices):
    cameras = "abcdefg"
    captures = [
        Capture(camera, (cycle * period_ms + index * stagger_ms) * NS_PER_MS, cycle)
        for cycle in range(30)
        for index, camera in enumerate(cameras)
    ]
    received = [capture for index, capture in enumerate(captures) if index not in lost_indices]
    sets = synchronize(received, make_synchronizer(cameras))
    assert has_no_mixed_cycles(sets)
    assert sets[-24:] == make_sets(range(6, 30), cameras)


def test_argoverse_triggers_at_20_hz_with_jitter_give_every_set():
    rng = random.Random(0)
    offsets_ms = dict(zip("abcdefg", (0, 5, 12.5, 20, 25, 35, 40), strict=True))
    captures = [
        Capture(camera, round((cycle * 50 + offset_ms + rng.uniform(-0.5, 0.5)) * NS_PER_MS), cycle)
        for cycle in range(100)
        for camera, offset_ms in offsets_ms.items()
    ]
    assert synchronize(captures, make_synchronizer(offsets_ms)) == make_sets(range(100), offsets_ms)


def test_looping_bag_of_one_frame_gives_a_set_per_loop():
    synchronizer = make_synchronizer("a")
    for loop in range(3):
        released = synchronizer.add("a", 7, loop, loop / 2) + synchronizer.poll(loop / 2 + 0.3)
        assert [image_set.images for image_set in released] == [{"a": loop}]


@pytest.mark.parametrize("cycle_count", [2, 20])
def test_looping_bag_gives_every_set_in_each_loop(cycle_count):
    synchronizer, cycles = make_synchronizer(), range(cycle_count)
    for loop in range(3):
        delay_s = loop * (cycle_count / 10 + 0.5)
        assert synchronize(make_captures(cycles), synchronizer, delay_s) == make_sets(cycles)


def test_silent_camera_does_not_stall_the_others_and_is_readmitted():
    captures = [c for c in make_captures(range(60)) if c.camera != "c" or not 10 <= c.cycle < 40]
    sets = synchronize(captures)
    assert sets[:40] == make_sets(range(10)) + make_sets(range(10, 40), "ab")
    assert sets[41:] == make_sets(range(41, 60))


def test_silent_camera_is_not_expected_after_consecutive_misses():
    synchronizer = make_synchronizer()
    synchronize(
        [c for c in make_captures(range(15)) if c.camera != "c" or c.cycle < 10], synchronizer
    )
    next_cycle = [capture for capture in make_captures([15]) if capture.camera != "c"]
    assert synchronize(next_cycle, synchronizer) == make_sets([15], "ab")


def test_camera_that_lags_by_a_second_is_excluded():
    arrivals = [(c.stamp_ns / 1e9 + (c.camera == "c"), c) for c in make_captures(range(30))]
    assert synchronize_arrivals(arrivals, make_synchronizer()) == make_sets(range(30), "ab")


@pytest.mark.parametrize("offset_s", [-1000, 1000])
def test_camera_on_another_clock_is_excluded(offset_s):
    sets = synchronize(
        make_captures(range(30)),
        get_stamp_ns=lambda c: c.stamp_ns + (c.camera == "c") * offset_s * 10**9,
    )
    assert sets == make_sets(range(30), "ab")


def test_majority_displaces_a_camera_that_started_first_on_a_later_clock():
    captures = [c for c in make_captures(range(30)) if c.camera == "c" or c.cycle >= 10]
    sets = synchronize(captures, get_stamp_ns=lambda c: c.stamp_ns + (c.camera == "c") * 10**12)
    assert sets[-19:] == make_sets(range(11, 30), "ab")


def test_camera_with_frozen_stamps_is_excluded():
    sets = synchronize(
        make_captures(range(20)), get_stamp_ns=lambda c: 7 if c.camera == "c" else c.stamp_ns
    )
    assert sets == make_sets(range(20), "ab")


def test_small_backward_clock_step_costs_at_most_one_set():
    sets = synchronize(
        make_captures(range(20)),
        get_stamp_ns=lambda c: c.stamp_ns - (c.cycle >= 10) * 450 * NS_PER_MS,
    )
    assert sets[-9:] == make_sets(range(11, 20))


def test_poll_releases_an_incomplete_set_after_the_maximum_wait():
    synchronizer = make_synchronizer("ab")
    assert synchronizer.add("a", 0, "image", 5.0) == synchronizer.poll(5.1) == []
    assert [image_set.images for image_set in synchronizer.poll(5.3)] == [{"a": "image"}]


def test_cameras_at_10_and_20_hz_are_grouped_by_cycle():
    captures = [
        Capture(camera, cycle * 50 * NS_PER_MS, cycle)
        for cycle in range(40)
        for camera in "abc"
        if camera != "a" or cycle % 2 == 0
    ]
    sets = synchronize(captures, make_synchronizer(tolerance_s=0.06))
    assert has_no_mixed_cycles(sets)
    assert [images for images in sets if "a" in images] == make_sets(range(0, 40, 2))


def sample_trigger_offsets_ms(rng, camera_count, period_ms):
    """Return random offsets whose widest gap is clearly the one between two cycles."""
    offsets_ms = [0, period_ms]
    while period_ms - offsets_ms[-1] < max(np.diff(offsets_ms)) + 6:
        spread_ms = rng.uniform(0, min(50, period_ms))
        inner_offsets_ms = [rng.uniform(0, spread_ms) for _ in range(camera_count - 2)]
        offsets_ms = sorted([0, spread_ms, *inner_offsets_ms])
    rng.shuffle(offsets_ms)
    return offsets_ms


def simulate_arrivals(rng, cameras, period_ms, fault):
    """Simulate 90 cycles with random triggers and latencies, starting in the middle of a cycle."""
    offsets_ms = sample_trigger_offsets_ms(rng, len(cameras), period_ms)
    arrivals, start_ms = [], rng.uniform(0, period_ms)
    for camera, offset_ms in zip(cameras, offsets_ms, strict=True):
        latency_ms, arrival_ms = rng.uniform(0, 100), 0
        for cycle in range(90):
            trigger_ms = cycle * period_ms + offset_ms + rng.uniform(-0.5, 0.5)
            is_faulty = camera == "b" and 20 <= cycle < 40
            lag_ms = 700 * (is_faulty and fault == "lag")
            arrival_ms = max(arrival_ms + 0.1, trigger_ms + latency_ms + lag_ms)
            is_lost = (is_faulty and fault == "outage") or (
                fault == "loss" and cycle < 60 and rng.random() < 0.05
            )
            stamp_ms = trigger_ms - 30 * period_ms * (fault == "loop" and cycle >= 30)
            if arrival_ms > start_ms and not is_lost:
                capture = Capture(camera, round(stamp_ms * NS_PER_MS), cycle)
                arrivals.append((arrival_ms / 1000, capture))
    return arrivals


@pytest.mark.parametrize("fault", ["none", "loss", "outage", "lag", "loop"])
@pytest.mark.parametrize("period_ms", [33, 50, 100, 500])
def test_random_rigs_recover_without_mixing_cycles(period_ms, fault):
    for seed in range(12):
        rng = random.Random(seed)
        cameras = "abcdefgh"[: rng.choice([3, 6, 7, 8])]
        arrivals = simulate_arrivals(rng, cameras, period_ms, fault)
        sets = synchronize_arrivals(arrivals, make_synchronizer(cameras, 0.06))
        assert has_no_mixed_cycles(sets), seed
        assert sets[-20:] == make_sets(range(70, 90), cameras), seed


@pytest.mark.parametrize("cameras", ["ab", "abcdefg"])
@pytest.mark.parametrize("loss_ratio", [0.3, 0.6])
def test_bag_mode_gives_one_set_for_each_cycle_with_an_image(cameras, loss_ratio):
    rng = random.Random(0)
    captures = [
        Capture(camera, (100 * cycle + 3 * index) * NS_PER_MS, cycle)
        for cycle in range(200)
        for index, camera in enumerate(cameras)
        if cycle < 5 or cycle > 190 or rng.random() > loss_ratio
    ]
    expected = [
        {capture.camera: cycle for capture in captures if capture.cycle == cycle}
        for cycle in sorted({capture.cycle for capture in captures})
    ]
    assert synchronize(captures, make_synchronizer(cameras, 0.06, low_latency=False)) == expected


def test_out_of_phase_camera_forms_no_sets():
    captures = [
        Capture(camera, (200 * cycle + 90 * (camera == "c")) * NS_PER_MS, cycle)
        for cycle in range(20)
        for camera in "abc"
    ]
    assert synchronize(captures, make_synchronizer(tolerance_s=0.06)) == make_sets(range(20), "ab")


@pytest.mark.parametrize("seed", range(6))
def test_cycle_starts_at_the_reference_camera_if_two_gaps_are_equal(seed):
    rng = random.Random(seed)
    captures = [
        Capture(
            camera, round((100 * cycle + offset_ms + rng.uniform(-0.5, 0.5)) * NS_PER_MS), cycle
        )
        for cycle in range(60)
        for camera, offset_ms in {"a": 0, "b": 0, "c": 50, "d": 50}.items()
    ]
    captures.sort(key=attrgetter("stamp_ns"))
    sets = synchronize(captures[seed:], make_synchronizer("abcd", 0.06))
    assert sets[-50:] == make_sets(range(10, 60), "abcd")


def test_bag_at_a_tenth_of_real_time_gives_complete_sets():
    synchronizer, released = make_synchronizer(timeout_s=3.0), []
    for capture in make_captures(range(10)):
        now_s = capture.stamp_ns / 1e8
        released += synchronizer.poll(now_s) + synchronizer.add(*capture, now_s)
    assert [image_set.images for image_set in released[-8:]] == make_sets(range(2, 10))


def test_healthy_sets_equal_those_of_message_filters():
    message_filters = pytest.importorskip("message_filters")
    from rclpy.time import Time
    from sensor_msgs.msg import Image

    filters = {camera: message_filters.SimpleFilter() for camera in TRIGGER_OFFSETS_MS}
    expected = []
    reference = message_filters.ApproximateTimeSynchronizer(list(filters.values()), 10, 0.05)
    reference.registerCallback(
        lambda *images: expected.append(
            {camera: image.width for camera, image in zip(filters, images, strict=True)}
        )
    )
    for camera, stamp_ns, cycle in make_captures(range(20)):
        image = Image(width=cycle)
        image.header.stamp = Time(nanoseconds=stamp_ns).to_msg()
        filters[camera].signalMessage(image)
    assert synchronize(make_captures(range(20))) == expected
