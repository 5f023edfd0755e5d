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

_UINT8, _UINT16 = np.dtype(np.uint8), np.dtype(np.uint16)
# A socket holds at least 400 kB, and the daemon empties it 25 times a second. That carries JPEGs of this many
# pixels 30 times a second, even of pure noise.
_DIRECT_PIXELS, _DIRECT_FPS = 640 * 480, 30


class CameraReader:
    """Turns a camera's frames into messages, for its process and for `recorder doctor`.

    Each frame finds the processor's caches cold, so any line costs about ten times what it would in a loop.
    Whatever can be settled beforehand is.
    """

    def __init__(self, camera: Camera, settings: CameraSettings) -> None:
        self.framing = Framing.of(settings, camera.options)
        self._camera, self._quality, self._codec = camera, settings.jpeg_quality, frame_codec(settings.codec)
        self._clock = FrameClock(settings, stamps_exposure=camera.stamps_exposure)
        self._extras = {extra.name: extra for extra in camera.extras()}
        self._shape = (camera.options.height, camera.options.width, 3)
        self._name, self._has_depth = camera.context.name, camera.options.depth
        self._stored_size, self._is_whole = (
            self.framing.size[::-1],
            self.framing.size == self.framing.captured,
        )
        self._last: Frame | None = None
        self._keeps_jpegs = keeps_jpegs(settings, self.framing)
        encode_frame(self.framing.apply(np.zeros(self._shape, np.uint8)), self._codec)  # loads the codec

    @property
    def timing(self) -> Timing:
        """A simulated camera has no delay but the one that its rig gives it."""
        timing = self._clock.timing
        is_unsaid = not timing.is_known and self._camera.simulated
        return msgspec.structs.replace(timing, is_known=True) if is_unsaid else timing

    def read(self, timeout_s: float) -> Frame | None:
        camera, last = self._camera, self._last
        if (frame := camera.read(timeout_s)) is None or (last and frame.number == last.number):
            return None
        arrival_ns = time.monotonic_ns()
        if self._has_depth:
            _require(frame.depth, self._shape[:2], _UINT16, "depth image")
        capture_ns, fallback = self._clock.map(frame, arrival_ns)
        image, dark = self._encoded(frame)
        self._last = Frame(
            stream=self._name,
            capture_ns=capture_ns,
            arrival_ns=arrival_ns,
            number=frame.number,
            image=image,
            codec=self._codec,
            size=self._stored_size,
            depth=encode_frame(self.framing.apply(frame.depth), "lossless") if self._has_depth else b"",
            values=pack(frame.extras, self._extras) if frame.extras else {},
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
        if sent and sent.shape == self._shape:
            return sent.data, is_dark(sent.top) and is_dark(sent.pixels())
        _require(frame.rgb, self._shape, _UINT8, "image")
        rgb = frame.rgb if self._is_whole else self.framing.apply(frame.rgb)
        return encode_frame(rgb, self._codec, self._quality), is_dark(rgb)


def run_camera(camera: Camera, settings: CameraSettings, lifeline: Lifeline) -> None:
    reader = CameraReader(camera, settings)
    lifeline.info = reader.framing.describe(lifeline.info)
    timing = None
    while not lifeline.stopping:
        if frame := reader.read(0.1):
            lifeline.publisher.add(frame)
        if has_changed := (latest := reader.timing) is not timing and latest != timing:
            timing = latest
            lifeline.info = lifeline.info | {"timing": msgspec.to_builtins(timing)}
        lifeline.beat(time.monotonic_ns(), at_once=has_changed)
        lifeline.publisher.flush()


def outlet_for(camera: Camera, settings: CameraSettings) -> dict[str, Any]:
    """The options of its `Publisher`. Frames that are sure to fit go directly, which wakes no thread."""
    (width, height), options = Framing.of(settings, camera.options).size, camera.options
    is_usual = settings.codec == "jpeg" and settings.jpeg_quality <= USUAL_JPEG_QUALITY
    is_small = width * height * max(options.fps / _DIRECT_FPS, 1) <= _DIRECT_PIXELS
    if is_usual and is_small and not options.depth and not camera.extras():
        return {"queue_packets": 192, "patience_s": 0.003}
    return {"queue_packets": 64, "bulky": True}  # its subscriber queues 128 more


def keeps_jpegs(settings: CameraSettings, framing: Framing) -> bool:
    """Whether a camera's own JPEGs are stored as they come."""
    is_usual = settings.codec == "jpeg" and settings.jpeg_quality == USUAL_JPEG_QUALITY
    return is_usual and framing.size == framing.captured


def is_dark(rgb: Any) -> bool:
    top = len(rgb) // 16  # one pixel usually settles it
    return rgb.item(top, 0, 0) < DARK_LEVEL and bool(rgb[top::32, ::32].max() < DARK_LEVEL)


def _require(array: Any, shape: tuple[int, ...], dtype: np.dtype[Any], what: str) -> None:
    if array is None or array.shape != shape or array.dtype != dtype:
        got = "nothing" if array is None else f"{array.shape} {array.dtype}"
        raise SetupError(
            f"expected a {shape} {dtype} {what} but got {got}.", fix="Set width and height to match."
        )
