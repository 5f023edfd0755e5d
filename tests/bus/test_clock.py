import numpy as np
import pytest

from recorder.bus.clock import ClockMap

MS = 10**6


def run(
    seconds, device_time=lambda true_ns: true_ns, domain=lambda true_ns: "", late_ns=lambda true_ns: 0, seed=0
):
    """A 30 Hz camera, 40 ms late with 3 ms of jitter. Returns errors in ms, flags and capture times."""
    rng, clock, rows, arrival_ns = np.random.default_rng(seed), ClockMap(40 * MS), [], 0
    for index in range(seconds * 30):
        true_ns = 10**12 + index * 10**9 // 30
        since_ns = true_ns - 10**12
        arrival_ns = max(arrival_ns + 1, true_ns + 40 * MS + int(rng.exponential(3 * MS)) + late_ns(since_ns))
        capture_ns, fallback = clock.map(device_time(since_ns) + 17 * 10**17, arrival_ns, domain(since_ns))
        rows.append(((capture_ns - true_ns) / MS, fallback, capture_ns))
    return (np.array(column) for column in zip(*rows, strict=True))


@pytest.mark.parametrize("drift_ppm", [-300, 0, 100])
def test_jitter_and_drift_are_removed(drift_ppm):
    error_ms, fallback, _ = run(120, lambda ns: round(ns * (1 + drift_ppm / 1e6)))
    assert not fallback[30:].any()
    assert np.percentile(np.abs(error_ms[30:]), 99) < 0.8
    assert np.abs(error_ms[900:]).max() < 0.2


@pytest.mark.parametrize("jump_ms", [30, -25, 500, -500, 10**12, -(2**32) // 1000])
def test_a_jump_falls_back_flags_and_locks_on_again(jump_ms):
    error_ms, fallback, capture_ns = run(20, lambda ns: ns + jump_ms * MS * (ns > 10**10))
    assert fallback[300:360].any() and not fallback[380:].any()
    assert np.abs(error_ms[30:]).max() < 30
    assert np.abs(error_ms[400:]).max() < 1
    assert (np.diff(capture_ns) > 0).all()


def test_a_change_of_domain_is_flagged():
    _, fallback, _ = run(5, domain=lambda ns: "global" if ns >= 2 * 10**9 else "hardware")
    assert fallback[60] and not fallback[59] and not fallback[-1]


def test_a_stall_of_the_host_does_not_move_capture_times():
    error_ms, fallback, _ = run(10, late_ns=lambda ns: 400 * MS * (ns == 5 * 10**9))
    assert not fallback[30:].any() and np.abs(error_ms[60:]).max() < 1


def test_a_backlog_that_builds_and_drains_is_not_a_jump():
    error_ms, fallback, _ = run(12, late_ns=lambda ns: max(0, 200 * MS - abs(ns - 6_200 * MS) // 10))
    assert not fallback[30:].any() and np.abs(error_ms[60:]).max() < 1


def test_a_device_with_no_clock_is_timed_by_arrival_less_latency():
    assert ClockMap(5).map(None, 100) == (95, False)
