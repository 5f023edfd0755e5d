import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import msgspec
import numpy as np
import pytest

from recorder.device.contract import CameraContract
from recorder.device.driver import DeviceError, SetupError
from recorder_drivers.opencv import RAW_FORMATS, OpenCVCamera, _from_raw
from tests.drivers.support import make, until
from tools.emulators.pictures import colour_image, frame_number
from tools.emulators.uvc import webcam


@pytest.fixture
def clip(tmp_path):
    path = str(tmp_path / "clip.avi")
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"MJPG"), 60, (128, 96))
    for number in range(4):
        writer.write(colour_image(number, 128, 96)[..., ::-1].copy())
    writer.release()
    return {"path": path, "width": 128, "height": 96, "fps": 60}


class TestContract(CameraContract):
    @pytest.fixture
    def driver(self, clip):
        return make(OpenCVCamera, **clip)


def test_a_file_loops_in_rgb_and_no_faster_than_real_time(clip):
    with closing(make(OpenCVCamera, **clip)) as driver:
        started = time.monotonic()
        driver.open()
        for _ in range(10):
            frame = until(lambda: driver.read(0.1))
            assert np.abs(frame.rgb - colour_image(frame.number % 4, 128, 96).astype(int)).mean() < 4
            assert frame_number(frame.rgb) == frame.number % 4
            assert time.monotonic() - started >= frame.number / 60
        assert not driver.has_noise()


def test_a_file_that_does_not_loop_falls_silent(clip):
    with closing(make(OpenCVCamera, **clip, loop=False)) as driver:
        driver.open()
        assert [until(lambda: driver.read(0.1)).number for _ in range(4)] == [0, 1, 2, 3]
        assert driver.read(0.1) is None


def test_a_wrong_file_or_mode_is_refused_with_the_fix(clip, tmp_path):
    (tmp_path / "notes.txt").write_text("no video")
    for options, message in (
        ({"fps": 30}, "128x96 at 60 fps"),
        ({"width": 640}, "128x96 at 60 fps"),
        ({"path": str(tmp_path / "absent.mp4")}, "no video file"),
        ({"path": str(tmp_path / "notes.txt")}, "not a video"),
    ):
        with pytest.raises(SetupError, match=message):
            make(OpenCVCamera, **clip | options).open()


def test_an_absent_webcam_is_worth_retrying_and_a_numbered_one_is_refused():
    with pytest.raises(DeviceError, match="Plug it in") as absent:
        make(OpenCVCamera, path="/dev/v4l/by-id/no-such-camera").open()
    assert absent.type is DeviceError
    with pytest.raises(msgspec.ValidationError, match="by-id"):
        make(OpenCVCamera, path="/dev/video0")


FFMPEG_NAMES = {
    **{"YUYV": "yuyv422", "UYVY": "uyvy422", "NV12": "nv12", "NV21": "nv21", "YU12": "yuv420p"},
    **{"GREY": "gray", "BGR3": "bgr24", "RGB3": "rgb24", "BA81": "bayer_bggr8"},
    **{"GBRG": "bayer_gbrg8", "GRBG": "bayer_grbg8", "RGGB": "bayer_rggb8"},
}


@pytest.mark.parametrize(("fourcc", "name"), FFMPEG_NAMES.items())
def test_a_raw_frame_has_the_colours_that_ffmpeg_sees_in_it(fourcc, name):
    frame, sent = av.VideoFrame(128, 96, name), b""
    for index, plane in enumerate(frame.planes):
        pattern = [[100, 150], [150, 200]] if fourcc[0] in "BGR" else [[100 + 25 * index, 150]] * 2
        rows = np.tile(np.uint8(pattern), (plane.height // 2, plane.line_size // 2))
        if name.endswith("24"):
            rows = np.tile(np.uint8([100, 150, 200]), (plane.height, plane.line_size // 3))
        plane.update(rows.tobytes())
        sent += rows.tobytes()
    stream = SimpleNamespace(size=(128, 96), fourcc=fourcc, row_bytes=128 * RAW_FORMATS[fourcc][1])
    ours, theirs = _from_raw(stream, sent, 1, None).rgb, frame.to_ndarray(format="rgb24")
    assert ours.mean((0, 1)) == pytest.approx(theirs.mean((0, 1)), abs=4)
    assert _from_raw(stream, sent[:-1], 1, None) is None


FILM = """
import json, sys
from recorder.device import DeviceError
from recorder.device.process.camera_loop import CameraReader
from recorder.device.settings import CameraSettings
from recorder_drivers.opencv import OpenCVCamera
from tests.drivers.support import make, until
options, settings = json.loads(sys.argv[1])
camera = make(OpenCVCamera, path="/dev/zero", width=128, height=96, fourcc="YUYV", **options)
reader = CameraReader(camera, CameraSettings(driver="opencv", **settings))
try:
    facts = camera.open()
    facts["colour"] = until(lambda: camera.read(0.1)).rgb.mean((0, 1)).tolist()
    frames = [until(lambda: reader.read(0.1)) for _ in range(25)]
except DeviceError as error:
    facts, frames = {"error": str(error)}, []
print(json.dumps([facts, [(frame.number, frame.device_ns, frame.capture_ns) for frame in frames]]))
camera.close()
"""
MODE, EXPOSURE, DYNAMIC_RATE = "9a0901", "9a0902", "9a0903"


@pytest.fixture
def film(tmp_path):
    """Run the driver on an emulated webcam. Gives its facts, its frames and the controls that it set."""
    if not shutil.which("cc"):
        pytest.skip("the emulated webcam needs a C compiler")
    root, log = Path(__file__).parents[2], tmp_path / "controls"

    def run(faults=None, settings=None, **options):
        env, keys = os.environ | webcam(tmp_path, **faults or {}), json.dumps([options, settings or {}])
        output = subprocess.check_output([sys.executable, "-c", FILM, keys], env=env, cwd=root)
        return (*json.loads(output), dict(line.split() for line in log.read_text().splitlines()))

    return run


def test_a_webcam_keeps_its_rate_in_dim_light_and_a_frame_that_the_kernel_lost_leaves_a_gap(film):
    facts, frames, controls = film({"drop": 6})
    numbers, times_ns, _ = np.array(frames).T
    assert controls == {DYNAMIC_RATE: "0"} and facts["exposure_us"] is None
    assert np.diff(times_ns) / np.diff(numbers) == pytest.approx([1e9 / 30] * 24, abs=2000)
    assert np.diff(numbers).max() >= 2
    assert facts["colour"] == pytest.approx([255, 0, 0], abs=3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "early_ms"),
    [({}, 0), ({"latency_s": 0.0}, 0), ({"latency_s": 0.02, "latency_from": "stamp"}, 20)],
)
def test_a_webcam_is_timed_from_the_kernels_stamp(film, settings, early_ms):
    assert {stamp - capture for _, stamp, capture in film(settings=settings)[1]} == {early_ms * 10**6}


def test_a_webcams_latency_that_counts_from_arrival_is_not_taken_off_its_stamp_too(film):
    """Its transfer takes 25 ms, so a frame that arrives after 45 ms was exposed 20 ms before its stamp."""
    frames = film(settings={"latency_s": 0.045})[1]
    assert max(stamp - capture for _, stamp, capture in frames) / 1e6 == pytest.approx(20, abs=5)


def test_a_frame_that_the_kernel_flags_as_damaged_is_dropped(film):
    numbers = [number for number, *_ in film({"damage": 6})[1]]
    assert 6 not in numbers and min(numbers) < 6 < max(numbers)


def test_a_bus_with_no_bandwidth_left_is_named(film):
    assert "USB bandwidth" in film({"bus_full": True})[0]["error"]


@pytest.mark.parametrize(("asked_us", "given_us"), [(8000, 8000), (100, 300)])
def test_a_webcams_exposure_is_set_and_what_it_became_is_stored(film, asked_us, given_us):
    facts, _, controls = film(exposure_us=asked_us)
    assert (controls[MODE], controls[EXPOSURE], facts["exposure_us"]) == ("1", str(given_us // 100), given_us)
