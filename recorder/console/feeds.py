"""Pictures for the Record page: each camera's newest frame, and earlier first frames."""

import asyncio
import time
from pathlib import Path
from typing import Any

from recorder.bus.messages import Frame
from recorder.bus.sockets import Subscriber, device_address

_POLL_S = 1 / 30
_TRANSCODE_PERIOD_S = 0.2
_LINGER_S = 2.0


class Feed:
    """Subscribed to the camera only while a browser keeps asking for frames."""

    def __init__(self, folder: Path, name: str, device: dict[str, Any]) -> None:
        self._folder, self._name, self._device = folder, name, device
        self._jpeg = b""
        self._fresh = asyncio.Event()
        self._wanted_s = 0.0
        self._pump: asyncio.Task[None] | None = None

    async def next_jpeg(self) -> bytes:
        """Empty if the camera stays silent."""
        self._wanted_s = time.monotonic()
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._run())
        try:
            await asyncio.wait_for(self._fresh.wait(), _LINGER_S / 2)
        except asyncio.TimeoutError:
            return b""
        return self._jpeg

    async def _run(self) -> None:
        subscriber = Subscriber(self._folder, [device_address(self._name)], queue_packets=32)
        transcoded = self._device["codec"] != "jpeg"
        try:
            while time.monotonic() - self._wanted_s < _LINGER_S:
                await asyncio.sleep(_TRANSCODE_PERIOD_S if transcoded else _POLL_S)
                if frames := [m for m in subscriber.receive() if isinstance(m, Frame) and m.image]:
                    image = frames[-1].image
                    self._jpeg = await asyncio.to_thread(self._transcode, image) if transcoded else image
                    self._fresh.set()
                    self._fresh = asyncio.Event()
        finally:
            subscriber.close()

    def _transcode(self, image: bytes) -> bytes:
        import cv2
        import numpy as np
        from numcodecs import Blosc

        if self._device["codec"] == "h264":  # raw yuv420p on the bus
            planes = np.frombuffer(image, np.uint8).reshape(-1, self._device["width"])
            return _to_jpeg(cv2.cvtColor(planes, cv2.COLOR_YUV2RGB_I420))
        pixels = np.frombuffer(Blosc().decode(image), np.uint8)
        return _to_jpeg(pixels.reshape(self._device["height"], self._device["width"], 3))


def first_frame(dataset: Path, camera: str, *, oldest: bool) -> bytes | None:
    """How the oldest or the newest episode began, if there is one."""
    from recorder.store import ReplayBuffer

    buffer = ReplayBuffer(dataset)
    if camera not in buffer:
        return None
    pixels = buffer[camera][buffer.get_episode_slice(0 if oldest else -1).start]
    return _to_jpeg(pixels) if pixels.ndim == 3 else None


def _to_jpeg(rgb: Any) -> bytes:
    import cv2

    cv2.setNumThreads(0)
    return cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()
