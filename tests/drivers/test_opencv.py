import time
from contextlib import closing

import cv2
import msgspec
import numpy as np
import pytest

from recorder.device.contract import CameraContract
from recorder.device.driver import DeviceError, SetupError
from recorder_drivers.opencv import OpenCVCamera
from tests.drivers.support import make, until
from tools.emulators.pictures import colour_image, frame_number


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
