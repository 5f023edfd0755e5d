import numpy as np
import pytest

from recorder.bus.messages import Sample
from recorder.daemon.devices.monitor import Monitor
from recorder.schema.arrays import Declaration
from recorder.schema.streams import Stream

TICKS = np.arange(3000)
KEPT = np.setdiff1d(TICKS, [100, 200, 201, *range(300, 340), *range(500, 800, 3)])


def counted(fields, role="sensor"):
    values = {"v": Declaration("s_v", (1,), "float64", role, "s")}
    monitor = Monitor(Stream(name="s", kind="state", rate_hz=100, max_age_s=1, values=values))
    for n, each in enumerate(fields):
        assert monitor.accept(Sample(stream="s", capture_ns=n, arrival_ns=n, values={"v": [0]}, **each))
    return monitor.lost_samples.total


def stamped(times_s):
    return [{"device_ns": round(time_s * 1e9), "clock_fallback": n < 50} for n, time_s in enumerate(times_s)]


@pytest.mark.parametrize("true_hz", [100, 90, 104])
def test_gaps_in_the_devices_clock_are_counted_whatever_its_true_rate(true_hz):
    jitter = np.random.default_rng(0).normal(0, 0.01, len(KEPT))
    assert counted(stamped((KEPT + jitter) / true_hz)) == len(TICKS) - len(KEPT)


def test_stamps_that_are_late_and_catch_up_are_no_loss():
    late = TICKS + np.random.default_rng(0).exponential(0.05, len(TICKS))
    late[100::100] += 4.5
    assert counted(stamped(np.maximum.accumulate(late) / 100 + TICKS * 1e-6)) == 0


def test_a_clock_that_jumps_is_no_loss():
    fields = stamped(TICKS / 100) + stamped(TICKS / 100 + 3600) + stamped(TICKS / 100)
    assert counted(fields) == 0


def test_a_counter_needs_no_clock_and_may_wrap():
    assert counted([{"number": int(tick) % 1024} for tick in KEPT]) == len(TICKS) - len(KEPT)


def test_an_arm_is_read_at_its_own_pace_and_loses_nothing():
    assert counted(stamped(KEPT / 100), role="joints") == 0


@pytest.mark.parametrize("times_s", [TICKS // 8 * 0.08 + TICKS * 1e-6, TICKS / 1000], ids=["batches", "fast"])
def test_samples_that_come_close_together_are_no_loss(times_s):
    assert counted(stamped(times_s)) == 0
