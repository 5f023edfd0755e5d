"""Pass the frames of the page that has control on to the drivers. `recorder.bus.headset` has the rules."""

import contextlib
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace
from starlette.websockets import WebSocket

from recorder.bus.headset import CONTROLLER_BUTTONS, Hand, HeadsetFrame, Relayed, frame_socket
from recorder.console.record import GONE, send_json

_SILENCE_S = 2.0  # far longer than the arms take to let go
_TAKEN = "Another page has control. Leave VR there, and then enter it here again."
_AWAY = HeadsetFrame(active=False)


@dataclass
class _Connection:
    socket: WebSocket
    page: str
    active_s: float
    id: int = field(default_factory=lambda: secrets.randbits(63))
    frames: int = 0


class Relay:
    """Gives control to the first page, and to another only once that one has left or fallen silent."""

    def __init__(
        self, runtime_dir: Path, hands: dict[str, Hand], clock_s: Callable[[], float] = time.monotonic
    ) -> None:
        self._hands, self._clock_s = hands, clock_s
        self._out = frame_socket(runtime_dir, sends=True)
        self._holder: _Connection | None = None
        self._decoder = msgspec.json.Decoder(HeadsetFrame)

    async def serve(self, websocket: WebSocket) -> None:
        await websocket.accept()
        new = _Connection(websocket, websocket.query_params.get("page", ""), self._clock_s())
        old = self._holder
        # A page that has lost its link is back long before its old connection is seen to be dead.
        if old and not (new.page and new.page == old.page) and new.active_s - old.active_s < _SILENCE_S:
            return await _refuse(websocket, _TAKEN)
        self._holder = new
        try:
            await send_json(websocket, {"hands": self._hands})
            refusal = await self._listen(new)
        finally:
            if self._holder is new:
                self._holder = None
                self._pass_on(new, _AWAY)
        if refusal:
            await _refuse(websocket, refusal)

    async def _listen(self, connection: _Connection) -> str | None:
        while (message := await connection.socket.receive())["type"] == "websocket.receive":
            if self._holder is not connection:
                return _TAKEN
            try:
                frame = self._decoder.decode(message.get("text") or "")
            except msgspec.DecodeError as error:
                return f"The page sent a bad message ({error}). Load it again."
            if frame.active:
                connection.active_s = self._clock_s()
            self._pass_on(connection, _with_spare_stop(frame, self._hands))
        return None

    def _pass_on(self, connection: _Connection, frame: HeadsetFrame) -> None:
        connection.frames += 1
        self._out.send(msgspec.msgpack.encode(Relayed(connection.id, connection.frames, frame)))


def _with_spare_stop(frame: HeadsetFrame, hands: dict[str, Hand]) -> HeadsetFrame:
    """No driver hears a controller that the rig leaves out, so its stop button presses the other one's."""
    for side, other in (("left", "right"), ("right", "left")):
        used, spare = getattr(frame, side), getattr(frame, other)
        if used and spare and side in hands and other not in hands and "b" in spare.buttons:
            stops = {button for button, action in hands[side].buttons.items() if action == "disable"}
            pressed = used.buttons | stops.intersection(CONTROLLER_BUTTONS)
            return replace(frame, **{side: replace(used, buttons=pressed)})
    return frame


async def _refuse(websocket: WebSocket, why: str) -> None:
    await send_json(websocket, {"refusal": why})
    with contextlib.suppress(*GONE):
        await websocket.close(1008)
