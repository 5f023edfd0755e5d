"""A webcam, or a video file played in real time. OpenCV decodes both."""

import errno
import itertools
import math
import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from recorder.device import (
    Camera,
    CameraFrame,
    CameraOptions,
    Context,
    DeviceError,
    Finding,
    Found,
    SetupError,
)
from recorder_drivers import v4l
from recorder_drivers.v4l_stream import QUEUE_FRAMES, VideoStream

RATE_TOLERANCE = 0.01  # lets 29.97 pass for 30
MISSING_GREY = 128  # what a JPEG decoder paints from where the data stops to the last pixel
SILENT_S = 10.0  # some webcams take seconds over their first frame
JPEG_FORMATS = ("MJPG", "JPEG")
# OpenCV's conversion to RGB, the bytes of a pixel in a row, and the rows of data for each row of the picture.
RAW_FORMATS = {
    "YUYV": ("COLOR_YUV2RGB_YUYV", 2, 1),
    "UYVY": ("COLOR_YUV2RGB_UYVY", 2, 1),
    "NV12": ("COLOR_YUV2RGB_NV12", 1, 1.5),
    "NV21": ("COLOR_YUV2RGB_NV21", 1, 1.5),
    "YU12": ("COLOR_YUV2RGB_I420", 1, 1.5),
    "YV12": ("COLOR_YUV2RGB_YV12", 1, 1.5),
    "GREY": ("COLOR_GRAY2RGB", 1, 1),
    "BGR3": ("COLOR_BGR2RGB", 3, 1),
    "RGB3": (None, 3, 1),
    "BA81": ("COLOR_BayerBGGR2RGB", 1, 1),
    "GBRG": ("COLOR_BayerGBRG2RGB", 1, 1),
    "GRBG": ("COLOR_BayerGRBG2RGB", 1, 1),
    "RGGB": ("COLOR_BayerRGGB2RGB", 1, 1),
}


class OpenCVOptions(CameraOptions, kw_only=True, frozen=True):
    path: Annotated[str, Meta(min_length=1)]
    loop: bool = True
    fourcc: Annotated[str, Meta(min_length=4, max_length=4)] = "MJPG"
    exposure_us: Annotated[int, Meta(ge=100)] | None = None  # None leaves the webcam as it is

    def __post_init__(self) -> None:
        if self.depth:
            raise ValueError("the opencv driver has no depth: remove `depth`")
        if self.exposure_us is not None and self.exposure_us * self.fps > 1e6:
            raise ValueError(f"exposure_us must be at most {10**6 // self.fps} to give {self.fps} fps")
        if re.fullmatch(r"(/dev/video)?\d+", self.path):
            raise ValueError(
                f"path {self.path} can name another camera after a replug: "
                "use its link in /dev/v4l/by-id/ or /dev/v4l/by-path/"
            )


def _from_bgr(bgr: Any, number: int, device_ns: int | None) -> CameraFrame:
    import cv2

    return CameraFrame(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), number, device_ns)


def _from_raw(stream: VideoStream, sent: bytes, number: int, device_ns: int | None) -> CameraFrame | None:
    """None for one that was cut short."""
    import cv2

    (width, height), (conversion, pixel_bytes, share) = stream.size, RAW_FORMATS[stream.fourcc]
    rows, row_bytes = round(height * share), max(stream.row_bytes, width * pixel_bytes)
    if len(sent) < rows * row_bytes:
        return None
    padded = np.frombuffer(sent, np.uint8, rows * row_bytes).reshape(rows, row_bytes)
    pixels = padded[:, : width * pixel_bytes].reshape(rows, width, pixel_bytes)
    rgb = cv2.cvtColor(pixels, getattr(cv2, conversion)) if conversion else pixels.copy()
    return CameraFrame(rgb, number, device_ns)


def _decode_unended(sent: bytes) -> Any:
    """The pixels of a JPEG that may lack its end marker, or None if it also lacks some of its picture."""
    import cv2

    # Padding would be decoded as pixels. One zero stays, because the coded pixels may end with it.
    ended = sent.rstrip(b"\0") + b"\0\xff\xd9"
    bgr = cv2.imdecode(np.frombuffer(ended, np.uint8), cv2.IMREAD_COLOR)
    return None if bgr is None or (bgr[-4:, -4:] == MISSING_GREY).all() else bgr


class _Mjpg:
    """Makes frames of the JPEGs that a webcam sends."""

    _sends_whole = False

    def frame(self, sent: bytes, number: int, device_ns: int | None) -> CameraFrame | None:
        """None for one that was damaged on its way. The gap in the numbers then counts it as dropped."""
        from recorder.device.jpeg_frame import JpegFrame
        from recorder.media.mjpeg import WebcamJpeg

        try:
            frame = JpegFrame(WebcamJpeg(sent), number, device_ns)
        except ValueError:
            # Some webcams never end a frame properly, or use a rare kind of JPEG. Theirs are decoded here.
            bgr = None if self._sends_whole else _decode_unended(sent)
            return None if bgr is None else _from_bgr(bgr, number, device_ns)
        self._sends_whole = True
        return frame


class OpenCVCamera(Camera):
    options_type = OpenCVOptions
    options: OpenCVOptions
    stamps_exposure = False  # the kernel stamps a frame's first packet

    def __init__(self, options: OpenCVOptions, context: Context) -> None:
        super().__init__(options, context)
        self._path = os.path.expanduser(options.path)
        self._is_file = not self._path.startswith("/dev/") or os.path.isfile(self._path)
        self._thread: threading.Thread | None = None
        self._closed, self._changed = threading.Event(), threading.Condition()
        self._frames: deque[CameraFrame] = deque(maxlen=QUEUE_FRAMES)
        self._error: Exception | None = None

    @classmethod
    def discover(cls, host: str | None) -> list[Found]:
        denied = f"This user may not open it. {v4l.ACCESS_FIX}"
        return [
            Found(node.name, {"path": link}, "" if node.permitted else denied) for node, link in v4l.webcams()
        ]

    def diagnose(self) -> list[Finding]:
        device = os.path.realpath(self._path)
        speed = next((node.usb_mbit_s for node in v4l.nodes() if str(node.device) == device), None)
        if speed is None:
            return []
        if speed < 480:
            fix = "Plug it straight into a USB 2 or 3 port, with another cable."
            return [Finding("usb", "fail", f"connected at {speed:g} Mbit/s, too slow for video", fix)]
        return [Finding("usb", "ok", f"{speed:g} Mbit/s")]

    def has_noise(self) -> bool:
        return not self._is_file

    def open(self) -> dict[str, Any]:
        import cv2

        options = self.options
        if self._is_file:
            capture = self._open_file()
            size = round(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), round(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
            fps = capture.get(cv2.CAP_PROP_FPS)
        else:
            capture = self._open_webcam()
            size, fps = capture.size, capture.fps
        fps = fps if fps > 0 else options.fps  # some do not say
        if size != (options.width, options.height) or not math.isclose(
            fps, options.fps, rel_tol=RATE_TOLERANCE
        ):
            capture.release()
            others = (
                "" if self._is_file else f" To list its modes: v4l2-ctl -d {self._path} --list-formats-ext"
            )
            raise SetupError(
                f"{self._path} cannot give {options.width}x{options.height} at {options.fps} fps.",
                fix=f"It offers {size[0]}x{size[1]} at {fps:.4g} fps: set width, height and fps to "
                f"match.{others}",
            )
        try:
            exposure = {} if self._is_file else self._start_webcam(capture)
        except DeviceError:
            capture.release()
            raise
        self._closed.clear()
        self._frames.clear()
        self._error = None
        frames = self._play(capture, fps) if self._is_file else self._film(capture, fps)
        # A thread of its own keeps the kernel's few buffers free, and paces a file.
        self._thread = threading.Thread(target=self._pump, args=(capture, frames), daemon=True)
        self._thread.start()
        return {"path": self._path, "source": "file" if self._is_file else "webcam", "fps": fps, **exposure}

    def _start_webcam(self, stream: VideoStream) -> dict[str, Any]:
        if stream.fourcc not in (formats := (*JPEG_FORMATS, *RAW_FORMATS)):
            raise SetupError(
                f"{self._path} sends {stream.fourcc}, which this driver cannot decode.",
                fix=f"Set fourcc to one that it offers of: {', '.join(formats)}.",
            )
        exposure = self._set_exposure()
        try:
            stream.start()
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise self._cannot_open(error) from error
            raise DeviceError(
                f"There is not enough USB bandwidth left for {self._path}.",
                fix="Move it to a port on another USB controller (see `lsusb -t`), or give the webcams that "
                'share its own fourcc = "MJPG" and a smaller size or fps.',
            ) from error
        return exposure

    def _set_exposure(self) -> dict[str, Any]:
        v4l.set_control(self._path, v4l.DYNAMIC_FRAME_RATE, 0)  # else dim light lowers the rate
        if (wanted_us := self.options.exposure_us) is None:
            return {"exposure_us": None}
        v4l.set_control(self._path, v4l.EXPOSURE_MODE, v4l.MANUAL_EXPOSURE)
        if (taken := v4l.set_control(self._path, v4l.EXPOSURE_100_US, wanted_us // 100)) is None:
            raise SetupError(f"{self._path} has no manual exposure.", fix="Remove exposure_us.")
        return {"exposure_us": taken * 100}

    def _open_file(self) -> Any:
        import cv2

        if not os.path.isfile(self._path):
            raise SetupError(f"There is no video file at {self._path}.", fix="Correct `path`.")
        capture = cv2.VideoCapture(os.path.abspath(self._path))
        if not capture.isOpened():
            raise SetupError(
                f"{self._path} is not a video that OpenCV can read.", fix="Convert it to H.264 MP4."
            )
        return capture

    def _open_webcam(self) -> Any:
        options = self.options
        if not os.path.exists(self._path):
            raise DeviceError(f"No camera is at {self._path}.", fix="Plug it in, or see: ls /dev/v4l/by-id/")
        try:
            return VideoStream(self._path, options.width, options.height, options.fps, options.fourcc)
        except OSError as error:
            raise self._cannot_open(error) from error

    def _cannot_open(self, error: OSError) -> DeviceError:
        return DeviceError(
            f"Cannot open {self._path} ({error.strerror}).",
            fix="Close any other program that uses it, use its `index0` link, "
            "and check that this user is in the `video` group.",
        )

    def _film(self, stream: VideoStream, fps: float) -> Iterator[CameraFrame | None]:
        """Frames are numbered from their stamps, since the kernel cannot count one that never reached it."""
        as_frame = _Mjpg().frame if stream.fourcc in JPEG_FORMATS else partial(_from_raw, stream)
        number, last_ns, heard_s = 0, None, time.monotonic()
        while time.monotonic() - heard_s < SILENT_S:
            try:
                sent = stream.read(0.2)
            except OSError as error:
                raise DeviceError(
                    f"{self._path} failed ({error.strerror}).", fix="Check its cable."
                ) from error
            frame = None
            if sent:
                stamp_ns = sent.stamp_ns or None
                number += max(round((stamp_ns - last_ns) * fps / 1e9), 1) if stamp_ns and last_ns else 1
                last_ns, heard_s = stamp_ns, time.monotonic()
                frame = None if sent.is_damaged else as_frame(sent.data, number, stamp_ns)
                if frame and sent.is_monotonic:
                    frame.host_ns = stamp_ns
            yield frame
        raise DeviceError(f"{self._path} stopped sending frames.", fix="Check its cable.")

    def _play(self, capture: Any, fps: float) -> Iterator[CameraFrame]:
        import cv2

        due_ns, numbers = time.monotonic_ns(), itertools.count()
        while True:
            played = False
            while (result := capture.read())[0]:
                self._closed.wait(max(0, due_ns - time.monotonic_ns()) / 1e9)
                frame = _from_bgr(result[1], next(numbers), due_ns)
                frame.host_ns = due_ns
                yield frame
                played, due_ns = True, due_ns + round(1e9 / fps)
            if not played:
                raise DeviceError(f"{self._path} has no frame that OpenCV can decode.")
            if not self.options.loop:
                return  # silence, since an error would restart the driver and play the file again
            capture.set(cv2.CAP_PROP_POS_FRAMES, 0)

    def _pump(self, capture: Any, frames: Iterator[CameraFrame | None]) -> None:
        """A damaged frame or a pause comes as None, so that neither can keep `close` waiting."""
        import cv2

        try:
            for frame in frames:
                if self._closed.is_set():
                    break
                if frame is None:
                    continue
                with self._changed:
                    self._frames.append(frame)
                    self._changed.notify()
        except (DeviceError, cv2.error) as error:
            with self._changed:
                self._error = error
                self._changed.notify()
        finally:
            capture.release()

    def read(self, timeout_s: float) -> CameraFrame | None:
        with self._changed:
            self._changed.wait_for(lambda: self._frames or self._error, timeout_s)
            if self._frames:
                return self._frames.popleft()
            if self._error:
                raise self._error if isinstance(self._error, DeviceError) else DeviceError(str(self._error))
            return None

    def close(self) -> None:
        self._closed.set()
        if self._thread is not None:
            self._thread.join(1.0)
            self._thread = None
