"""Read, timestamp, encode and publish a camera's frames."""

import time
from typing import Any

import msgspec
import numpy as np

from recorder.bus.messages import Frame
from recorder.device.driver import Camera, CameraFrame, SetupError
from recorder.device.framing import Framing
from recorder.device.jpeg_frame import JpegFrame
from recorder.device.process.frame_clock import FrameClock
from recorder.device.process.lifeline import Lifeline
from recorder.device.process.values import pack
from recorder.device.settings import USUAL_JPEG_QUALITY, CameraSettings
from recorder.media.codecs import encode_frame, frame_codec
from recorder.media.images import DARK_LEVEL
from recorder.schema.cameras import Timing


class CameraReader:
    """Turns a camera's frames into messages, for its process and for `recorder doctor`."""

    def __init__(self, camera: Camera, settings: CameraSettings) -> None:
        self.framing = Framing.of(settings, camera.options)
        self._camera, self._quality, self._codec = camera, settings.jpeg_quality, frame_codec(settings.codec)
        self._clock = FrameClock(settings, stamps_exposure=camera.stamps_exposure)
        self._extras = {extra.name: extra for extra in camera.extras()}
        self._size = (camera.options.height, camera.options.width)
        self._last: Frame | None = None
        self._keeps_jpegs = keeps_jpegs(settings, self.framing)
        encode_frame(self.framing.apply(np.zeros((*self._size, 3), np.uint8)), self._codec)  # loads the codec

    @property
    def timing(self) -> Timing:
        """A simulated camera has no delay but the one that its rig gives it."""
        timing = self._clock.timing
        return msgspec.structs.replace(timing, is_known=True) if self._camera.simulated else timing

    def read(self, timeout_s: float) -> Frame | None:
        camera, last = self._camera, self._last
        if (frame := camera.read(timeout_s)) is None or (last and frame.number == last.number):
            return None
        arrival_ns = time.monotonic_ns()
        if camera.options.depth:
            _require(frame.depth, self._size, "uint16", "depth image")
        capture_ns, fallback = self._clock.map(frame, arrival_ns)
        image, dark = self._encoded(frame)
        self._last = Frame(
            stream=camera.context.name,
            capture_ns=capture_ns,
            arrival_ns=arrival_ns,
            number=frame.number,
            image=image,
            codec=self._codec,
            size=self.framing.size[::-1],
            depth=encode_frame(self.framing.apply(frame.depth), "lossless") if camera.options.depth else b"",
            values=pack(frame.extras, self._extras),
            device_ns=frame.device_ns,
            clock_domain=frame.clock_domain,
            clock_fallback=fallback,
            # Black frames are often identical, so they are reported as black and not as frozen.
            frozen=last is not None and image == last.image and not dark and camera.has_noise(),
            dark=dark,
        )
        return self._last

    def _encoded(self, frame: CameraFrame) -> tuple[bytes, bool]:
        """The bytes to store, and whether they show only darkness."""
        sent = frame.untouched if self._keeps_jpegs and isinstance(frame, JpegFrame) else None
        if sent and sent.shape == (*self._size, 3):
            return sent.data, is_dark(sent.top) and is_dark(sent.pixels())
        _require(frame.rgb, (*self._size, 3), "uint8", "image")
        rgb = self.framing.apply(frame.rgb)
        return encode_frame(rgb, self._codec, self._quality), is_dark(rgb)


def run_camera(camera: Camera, settings: CameraSettings, lifeline: Lifeline) -> None:
    reader = CameraReader(camera, settings)
    lifeline.info = reader.framing.describe(lifeline.info)
    timing = None
    while not lifeline.stopping:
        if frame := reader.read(0.1):
            lifeline.publisher.add(frame)
        if has_changed := reader.timing != timing:
            timing = reader.timing
            lifeline.info = lifeline.info | {"timing": msgspec.to_builtins(timing)}
        lifeline.beat(time.monotonic_ns(), at_once=has_changed)
        lifeline.publisher.flush()


def keeps_jpegs(settings: CameraSettings, framing: Framing) -> bool:
    """Whether a camera's own JPEGs are stored as they come."""
    is_usual = settings.codec == "jpeg" and settings.jpeg_quality == USUAL_JPEG_QUALITY
    return is_usual and framing.size == framing.captured


def is_dark(rgb: Any) -> bool:
    grid = rgb[len(rgb) // 16 :: 32, ::32]
    return grid.item(0) < DARK_LEVEL and bool(grid.max() < DARK_LEVEL)  # one pixel usually settles it


def _require(array: Any, shape: tuple[int, ...], dtype: str, what: str) -> None:
    if array is None or array.shape != shape or array.dtype != dtype:
        got = "nothing" if array is None else f"{array.shape} {array.dtype}"
        raise SetupError(
            f"expected a {shape} {dtype} {what} but got {got}.", fix="Set width and height to match."
        )
