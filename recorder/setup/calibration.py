"""Listen to a running rig while the operator moves the arm."""

import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np

from recorder.bus.messages import Frame, Sample
from recorder.bus.sockets import Subscriber, device_address
from recorder.media.codecs import decode_frame
from recorder.schema.cameras import Timing
from recorder.schema.streams import Stream
from recorder.setup.latency import Delay, TooLittleMotion, estimate_delay, path_seen

_SMALL = (64, 48)
_MIN_SIZE_M = 0.02


class Watch:
    """Each arm's path, and how much each camera's image changes from frame to frame."""

    def __init__(self, streams: Iterable[Stream], mounted: Container[str] = ()) -> None:
        self._mounted = mounted
        self._poses = {
            s.name: name for s in streams for name, each in s.values.items() if each.role == "pose"
        }
        self._times_s: dict[str, list[float]] = defaultdict(list)
        self._values: dict[str, list[Any]] = defaultdict(list)
        self._last_image: dict[str, Any] = {}

    def listen(self, folder: Path, names: Iterable[str], seconds: float, done: Callable[[], bool]) -> None:
        inbox = Subscriber(folder, map(device_address, names))
        deadline_s = time.monotonic() + seconds
        while time.monotonic() < deadline_s and not done():
            inbox.wait(0.1)
            for message in inbox.receive():
                self.add(message)
        inbox.close()

    def add(self, message: Any) -> None:
        if isinstance(message, Frame) and not message.clock_fallback:
            self._see(message)
        elif isinstance(message, Sample) and message.stream in self._poses and not message.lost:
            self._times_s[message.stream].append(message.capture_ns / 1e9)
            self._values[message.stream].append(message.values[self._poses[message.stream]])

    def _see(self, frame: Frame) -> None:
        name, rgb = frame.stream, decode_frame(frame.image, frame.codec, np.empty((*frame.size, 3), np.uint8))
        grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        grey = grey[len(grey) // 20 :].astype(np.float32)  # clocks get drawn along the top
        # The change follows the motion only while that is within the blur, and a wrist camera's is larger.
        blur_px = 3.0 if name in self._mounted else 1.0
        image = cv2.GaussianBlur(cv2.resize(grey, _SMALL, interpolation=cv2.INTER_AREA), (0, 0), blur_px)
        if name in self._last_image:
            change = np.mean((image - self._last_image[name]) ** 2)
            if name in self._mounted:  # how much there is to see in it changes as it goes
                change /= np.mean(np.square(np.gradient(image + self._last_image[name]))) + 1e-6
            self._values[name].append(float(change))
        self._last_image[name] = image
        self._times_s[name].append(frame.capture_ns / 1e9)

    def series(self, name: str) -> tuple[Any, Any]:
        return np.array(self._times_s[name]), np.array(self._values[name])

    def latency(self, camera: str, arm: str, facts: Mapping[str, Any]) -> tuple[dict[str, Any], Delay]:
        """The camera's rig keys, and how late its frames' times are without them. Raises TooLittleMotion."""
        if "timing" not in facts:
            raise TooLittleMotion("it is not running.", fix="See `recorder status`.")
        timing, (arm_s, poses) = msgspec.convert(facts["timing"], Timing), self.series(arm)
        path = path_seen(poses.reshape(-1, 6), is_mounted=camera in self._mounted)
        frame_s, changes = self.series(camera)
        found = estimate_delay(frame_s, changes, arm_s, path, before_s=timing.latency_s)
        return {"latency_s": round(timing.latency_s + found.delay_s, 3), "latency_from": timing.by}, found


def workspace(poses: Any) -> tuple[dict[str, list[float]], list[str]]:
    """The box around a path with its last pose as home, and the axes that were widened for want of motion."""
    low, high = poses[:, :3].min(axis=0), poses[:, :3].max(axis=0)
    flat = high - low < _MIN_SIZE_M
    # Upwards only in z, since the lowest point shown may be the table.
    low = np.where(flat & [True, True, False], (low + high - _MIN_SIZE_M) / 2, low)
    high = np.where(flat, low + _MIN_SIZE_M, high)
    low, high = np.ceil(low * 1e4) / 1e4, np.floor(high * 1e4) / 1e4
    home = [*np.clip(poses[-1, :3].round(4), low, high), *poses[-1, 3:].round(4)]
    values = {"workspace_min_m": low, "workspace_max_m": high, "home_pose": home}
    widened = [axis for axis, is_flat in zip("xyz", flat, strict=True) if is_flat]
    return {key: [float(number) for number in value] for key, value in values.items()}, widened
