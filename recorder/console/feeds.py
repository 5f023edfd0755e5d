"""Pictures for the Record page: each camera's newest frame, and earlier first frames."""

import asyncio
import time
from pathlib import Path

import numpy as np

from recorder.bus.messages import Frame
from recorder.bus.sockets import Subscriber, device_address
from recorder.media.codecs import decode_frame, encode_frame
from recorder.store import ReplayBuffer

_POLL_S = 1 / 30
_TRANSCODE_PERIOD_S = 0.2
_LINGER_S = 2.0


class Feed:
    """One camera's live picture. It listens to the camera only while a browser keeps asking for frames."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name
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
        transcoded = False
        try:
            while time.monotonic() - self._wanted_s < _LINGER_S:
                await asyncio.sleep(_TRANSCODE_PERIOD_S if transcoded else _POLL_S)
                if frames := [m for m in subscriber.receive() if isinstance(m, Frame) and m.image]:
                    frame, transcoded = frames[-1], frames[-1].codec != "jpeg"
                    self._jpeg = await asyncio.to_thread(_transcoded, frame) if transcoded else frame.image
                    self._fresh.set()
                    self._fresh = asyncio.Event()
        finally:
            subscriber.close()


def _transcoded(frame: Frame) -> bytes:
    return encode_frame(decode_frame(frame.image, frame.codec, np.empty((*frame.size, 3), np.uint8)), "jpeg")


def first_frame(dataset: Path, camera: str, episode: str) -> bytes | None:
    """How an episode began, if it is there. `episode` is its id, or "first" or "last"."""
    buffer = ReplayBuffer(dataset)
    index = ({"first": 0, "last": -1} | {each: at for at, each in enumerate(buffer.episode_ids)}).get(episode)
    if index is None or camera not in buffer.declarations.keys_of("image"):
        return None
    return encode_frame(buffer[camera][buffer.get_episode_slice(index).start], "jpeg")
