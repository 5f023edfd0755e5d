"""When a camera's frames are said to have been exposed, against an emulator's truth."""

import random
import time
from contextlib import closing

import msgspec
import numpy as np
import pytest

from recorder.bus.control import ControlError
from recorder.device import CameraFrame
from recorder.device.process.camera_loop import CameraReader
from recorder.device.process.frame_clock import FrameClock
from recorder.device.settings import CameraSettings
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.store import ReplayBuffer
from recorder_drivers.polled_clock import PolledClock
from recorder_drivers.realsense import RealSenseCamera
from tests.drivers.support import make, needs, until
from tests.rig import PATIENT, SMALL_CAMERA, SMALL_RIG, Daemon
from tools.emulators.bench import Bench

pytestmark = needs("pyrealsense2")
SMALL = {"serial": "012345678901", "width": 128, "height": 96}
REALSENSE = f'driver = "realsense"\nserial = "012345678901"\nwidth = 128\nheight = 96\n{PATIENT}\n'


@pytest.fixture
def bench():
    with Bench() as bench:
        bench.attach("pyrealsense2")
        yield bench


def reader_of(bench, **settings):
    driver = bench.enter_context(closing(make(RealSenseCamera, **SMALL)))
    reader = CameraReader(driver, msgspec.convert({"driver": "realsense", **settings}, CameraSettings))
    driver.open()
    return reader


def errors_ms(reader, camera, count):
    """Of the next frames that are not flagged."""
    frames = [until(lambda: (f := reader.read(0.1)) and not f.clock_fallback and f) for _ in range(count)]
    exposures_ns = {sent.number: sent.exposure_ns for sent in camera.frames()}
    return np.array([frame.capture_ns - exposures_ns[frame.number] for frame in frames]) / 1e6


@pytest.mark.parametrize(
    ("settings", "error_ms"),
    [
        ({}, 0),
        ({"latency_s": 0.0}, 0),
        ({"latency_s": 0.044}, 0),  # as measured from arrival
        ({"latency_s": 0.01, "latency_from": "stamp"}, -10),
    ],
)
def test_a_realsense_is_timed_at_mid_exposure_whatever_its_delay_and_exposure(bench, settings, error_ms):
    camera = bench.realsense(delay_s=0.04, drift=1e-4)
    reader = reader_of(bench, **settings)
    for exposure_us in (32000, 4000):
        camera.expose_for(exposure_us)
        assert np.median(errors_ms(reader, camera, 15)) == pytest.approx(error_ms, abs=2)


def test_no_frame_is_mistimed_and_unflagged_when_the_clock_wraps_or_jumps(bench):
    camera = bench.realsense(delay_s=0.04, clock_s=2**32 / 1e6 - 1.5)
    reader = reader_of(bench)
    for jump_s, count in ((0, 50), (-0.3, 5), (0.02, 5)):
        camera.jump_clock(jump_s)
        assert np.abs(errors_ms(reader, camera, count)).max() < 5


def test_a_library_that_cannot_read_the_clock_leaves_the_delay_to_the_rig(bench, monkeypatch):
    camera = bench.realsense(delay_s=0.04)
    with monkeypatch.context() as patch:
        patch.delattr("pyrealsense2.device.get_device_time_ms")
        reader = reader_of(bench, latency_s=0.044)
        assert np.median(errors_ms(reader, camera, 10)) == pytest.approx(0, abs=5)
    assert (reader.timing.by, reader.timing.is_known) == ("arrival", True)


def test_a_polled_clock_stays_within_its_quickest_round_trips_though_most_are_slow():
    rng, wrap_ns = random.Random(0), 20 * 10**9
    for drift in (-2e-4, 0, 2e-4):
        clock = PolledClock(wrap_ns)
        for at_ns in range(10**9, 60 * 10**9, 10**8):
            slow_ns = 0 if at_ns % 10**9 == 0 else rng.randrange(40_000_000)
            device_ns = round(at_ns * (1 + drift))
            clock.add(at_ns - 500_000, device_ns % wrap_ns, at_ns + 500_000 + slow_ns)
            host_ns = clock.host_ns((device_ns - 50_000_000) % wrap_ns)
            assert host_ns == pytest.approx(at_ns - 50_000_000, abs=1e6)


def test_a_stamp_that_is_not_on_the_monotonic_clock_is_not_believed():
    clock, now_ns = FrameClock(CameraSettings(driver="any"), stamps_exposure=True), time.monotonic_ns()
    assert clock.map(CameraFrame(None, 1, host_ns=time.time_ns()), now_ns)[0] == now_ns
    assert not clock.timing.is_known


@pytest.mark.parametrize(
    ("keys", "has_arm", "timing"),
    [
        ("", True, None),
        ('latency_s = 0.01\nlatency_from = "stamp"', True, None),
        ("latency_s = 0", True, {"by": "arrival", "latency_s": 0, "is_known": True}),
        ("", False, {"by": "arrival", "latency_s": 0, "is_known": False}),
    ],
)
@pytest.mark.slow
def test_an_unknown_delay_refuses_a_start_beside_an_arm(tmp_path, keys, has_arm, timing):
    rig = SMALL_RIG if has_arm else SMALL_RIG.partition("[devices.robot]")[0]
    with Bench() as bench:
        bench.realsense().set_domain("system_time")
        with Daemon(tmp_path, rig.replace(SMALL_CAMERA, REALSENSE + keys), env=bench.env(), ready=False) as d:
            if has_arm:
                d.enable()
            if timing is None:
                d.wait_status(lambda status: "calibrate" in str(status["refusals"]))
                with pytest.raises(ControlError, match=r"camera_0.*`recorder calibrate latency --write`"):
                    d.call("start")
                return
            d.when_ready("start"), d.wait_steps(3), d.call("stop")
    assert d.buffer().episodes[0].devices["camera_0"]["timing"] == timing


def test_an_exports_latency_counts_from_the_stamp_where_the_rigs_was_not_used(tmp_path):
    with Bench() as bench:
        bench.realsense(delay_s=0.04)
        with Daemon(
            tmp_path, SMALL_RIG.replace(SMALL_CAMERA, f"{REALSENSE}latency_s = 0.044"), env=bench.env()
        ) as d:
            d.record(10)
    export_dataset(
        d.dataset, "zarr", tmp_path / "out", ExportOptions(latency_s={"camera_0": 0.005}), quiet=True
    )
    before, after = (ReplayBuffer(path)["timestamp"][:].ravel() for path in (d.dataset, tmp_path / "out"))
    assert np.abs(before - 0.005 - after[3]).min() < 1e-4
