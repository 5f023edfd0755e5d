"""A LeRobot camera. It gives no time and no count of frames, so the rig must state its `latency_s`."""

import contextlib
import time
from typing import Any

import numpy as np

from recorder.device import Camera, CameraFrame, Context, DeviceError, SetupError

from .library import CAMERAS, make, unattended, version
from .link import in_words
from .options import LeRobotCameraOptions

_AT_ONCE_S, _SILENT_S = 0.001, 3.0


class LeRobotCamera(Camera):
    options_type = LeRobotCameraOptions
    options: LeRobotCameraOptions

    def __init__(self, options: LeRobotCameraOptions, context: Context) -> None:
        super().__init__(options, context)
        self._camera: Any = None
        self._last: Any = None
        self._number, self._last_s = 0, 0.0

    def open(self) -> dict[str, Any]:
        options = self.options
        size = {"width": options.width, "height": options.height, "fps": options.fps}
        camera = make(CAMERAS, options.type, options.config | size)
        if getattr(getattr(camera, "config", camera), "color_mode", "rgb") != "rgb":
            raise SetupError("Its colours are not in RGB order.", fix='Set config.color_mode = "rgb".')
        with unattended(DeviceError, f"{options.type} did not connect", "Check its cable and `config`."):
            camera.connect()
        self._camera, self._last_s = camera, time.monotonic()
        return {"model": options.type, "lerobot_version": version()}

    def close(self) -> None:
        camera, self._camera = self._camera, None
        if camera is not None:
            with contextlib.suppress(Exception):  # it raises if it has already gone
                camera.disconnect()

    def read(self, timeout_s: float) -> CameraFrame | None:
        asked_s = time.monotonic()
        try:
            rgb = self._camera.async_read(timeout_ms=timeout_s * 1000)
        except TimeoutError:
            rgb = None
        except Exception as error:
            raise DeviceError(f"It cannot be read: {in_words(error)}.", fix="Check its cable.") from error
        now_s = time.monotonic()
        if rgb is None and now_s - self._last_s > _SILENT_S:
            raise DeviceError(f"It has sent no frame for {_SILENT_S:g} s.", fix="Check its cable.")
        # Some plug-ins do not wait, and give their last frame again. One that goes on doing so is frozen.
        is_early = now_s - asked_s < _AT_ONCE_S and now_s - self._last_s < 1.5 / self.options.fps
        if rgb is None or (is_early and np.array_equal(rgb, self._last)):
            time.sleep(_AT_ONCE_S)
            return None
        self._last, self._last_s, self._number = np.array(rgb), now_s, self._number + 1
        return CameraFrame(self._last, self._number)
