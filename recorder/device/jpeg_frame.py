"""A camera's frame that arrived as a JPEG, and is decoded only if its pixels are asked for."""

from typing import Any

from recorder.device.driver import CameraFrame
from recorder.media.mjpeg import WebcamJpeg


class JpegFrame(CameraFrame):
    _rgb: Any

    def __init__(self, jpeg: WebcamJpeg, number: int, device_ns: int | None) -> None:
        self._jpeg = jpeg
        super().__init__(None, number, device_ns)

    @property
    def rgb(self) -> Any:
        if self._rgb is None:
            self._rgb = self._jpeg.pixels()
        return self._rgb

    @rgb.setter
    def rgb(self, pixels: Any) -> None:
        self._rgb = pixels

    @property
    def untouched(self) -> WebcamJpeg | None:
        """None once anyone has had the pixels, since they may have changed them."""
        return self._jpeg if self._rgb is None else None
