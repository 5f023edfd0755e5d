import time
from contextlib import closing

import msgspec
import numpy as np
import pytest

from recorder.device.contract import CameraContract
from recorder.device.driver import DeviceError, SetupError
from recorder_drivers import realsense
from tests.drivers.support import make, needs, until
from tools.emulators.bench import Bench
from tools.emulators.pictures import colour_image, depth_image, frame_number

pytestmark = needs("pyrealsense2")
SMALL = {"serial": "012345678901", "width": 128, "height": 96, "fps": 60}


@pytest.fixture
def bench():
    with Bench() as bench:
        bench.attach("pyrealsense2")
        yield bench


def opened(bench, **options):
    driver = bench.enter_context(closing(make(realsense.RealSenseCamera, **SMALL | options)))
    return driver, driver.open()


def next_frame(driver):
    return until(lambda: driver.read(0.1))


class TestContract(CameraContract):
    @pytest.fixture
    def driver(self, bench):
        bench.realsense()
        return make(realsense.RealSenseCamera, **SMALL, depth=True)


@pytest.mark.parametrize(("model", "scale_m"), [("D435", 0.001), ("D405", 0.0001)])
def test_pixels_times_and_settings_come_through(bench, model, scale_m):
    bench.realsense("000000000001", usb=None)
    camera = bench.realsense(model=model)
    driver, info = opened(bench, depth=True, exposure_us=8000, gain=20, white_balance_k=4000)
    offsets_ns = []
    for _ in range(5):
        frame = next_frame(driver)
        assert np.array_equal(frame.rgb, colour_image(frame.number, 128, 96))
        assert np.array_equal(frame.depth, depth_image(frame.number, 128, 96))
        offsets_ns.append(frame.device_ns - frame.number * 10**9 // 60)
    assert offsets_ns == pytest.approx([100e9 - 4e6] * 5, abs=2000)  # mid-exposure, not readout
    assert frame.number in [sent.number for sent in camera.frames()]
    assert (info["depth_scale_m"], info["usb"], info["intrinsics"]["fx"]) == (scale_m, "3.2", 128)
    assert (info["exposure_us"], info["gain"], info["white_balance_k"]) == (8000, 20, 4000)


def test_depth_is_aligned_to_the_colour_lens(bench):
    bench.realsense(baseline_m=0.05)
    depth = next_frame(opened(bench, depth=True)[0]).depth
    assert not depth[:, :2].any() and depth[:-1, 20:].all()  # the depth lens cannot see the left edge


def test_a_stalled_depth_stream_is_not_repeated_and_ends_in_an_error(bench, monkeypatch):
    monkeypatch.setattr(realsense, "SILENT_S", 0.4)
    camera = bench.realsense()
    driver, _ = opened(bench, depth=True)
    next_frame(driver)
    camera.freeze_depth()
    with pytest.raises(DeviceError, match="stopped sending"):
        for _ in range(200):
            if frame := driver.read(0.1):
                assert np.array_equal(frame.depth, depth_image(frame.number, 128, 96))


def test_an_unplugged_camera_is_an_error_until_it_is_replugged(bench, monkeypatch):
    camera = bench.realsense()
    camera.unplug()
    with pytest.raises(DeviceError, match="not connected") as absent:
        opened(bench)
    assert absent.type is DeviceError
    camera.replug()
    driver, _ = opened(bench)
    monkeypatch.setattr(realsense, "SILENT_S", 0.1)
    next_frame(driver)
    camera.unplug()
    with pytest.raises(DeviceError, match="stopped sending"):
        until(lambda: driver.read(0.05) and False)


def test_the_clock_runs_on_through_its_wrap_and_names_its_domain(bench):
    camera = bench.realsense()
    driver, _ = opened(bench)
    camera.jump_clock(2**32 / 1e6 - next_frame(driver).device_ns / 1e9 - 0.2)
    deadline = time.monotonic() + 20
    while (frame := next_frame(driver)).device_ns < 2**32 * 1000:
        assert time.monotonic() < deadline, "the clock wrapped"
    assert frame.clock_domain == "hardware_clock"
    camera.set_domain("system_time")
    until(lambda: next_frame(driver).clock_domain == "system_time")


def test_global_time_is_off_on_the_object_that_streams_and_is_warned_of_if_seen(bench):
    camera = bench.realsense()
    driver, _ = opened(bench, depth=True)
    assert [next_frame(driver).clock_domain for _ in range(10)][-1] == "hardware_clock"
    assert not driver.live_findings()
    camera.set_domain("global_time")
    until(lambda: next_frame(driver).clock_domain == "global_time")
    assert "global_time" in driver.live_findings()[0].text


@pytest.mark.slow
def test_a_wedged_camera_is_reset_once_and_a_sound_one_never(bench, monkeypatch):
    camera = bench.realsense()
    driver, _ = opened(bench)
    next_frame(driver), driver.close()
    assert camera.resets() == 0
    monkeypatch.setattr(realsense, "FIRST_FRAME_S", 1.5)
    camera.wedge()
    driver, _ = opened(bench)
    next_frame(driver), driver.close()
    assert camera.resets() == 1
    camera.freeze()
    with pytest.raises(DeviceError, match=r"even after a reset.*Replug"):
        opened(bench)
    assert camera.resets() == 2


def test_the_emulator_repeats_pixels_and_halves_its_rate(bench):
    camera = bench.realsense()
    driver, _ = opened(bench)
    camera.repeat_pixels()
    camera.half_rate()
    until(lambda: frame_number((frame := next_frame(driver)).rgb) < frame.number - 2)
    before, after = camera.frames()[-2:]
    assert after.exposure_ns - before.exposure_ns >= 10**9 // 30


@pytest.mark.parametrize(
    ("options", "message"),
    [({"fps": 25}, "128x96 at 15, 30, 60 fps.*USB 2.1"), ({"white_balance_k": 100}, "from 2800 to 6500")],
)
def test_what_the_camera_cannot_do_is_refused_with_what_it_can(bench, options, message):
    bench.realsense(usb="2.1")
    with pytest.raises(SetupError, match=message):
        opened(bench, **options)


def test_an_exposure_that_would_lower_the_rate_is_refused():
    with pytest.raises(msgspec.ValidationError, match="at most 16666"):
        make(realsense.RealSenseCamera, **SMALL, exposure_us=20000)
