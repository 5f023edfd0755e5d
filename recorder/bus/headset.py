"""The messages between a headset's page and the `webxr` drivers.

    page --WebSocket--> the headset's server --ZeroMQ--> a driver for each hand --bus--> its arm

That server is a console of its own, at a normal priority and with no Review page, so that no pose waits for
a report or a picture of an old episode.

When its session starts, the page opens `/api/xr?page=ID`. It makes that ID up, and keeps it if it has to
connect again. The server answers once, with `{"hands": {"left": Hand, ...}}` or with `{"refusal": text}`. A
refusal may also come later, for a bad message or because another page has taken over from a silent one. It
ends the connection, and the page must then stay away until its operator asks again.

The page sends a `HeadsetFrame` as JSON for every frame that it draws. When it is hidden, loses the focus or
ends its session, it sends `{"active": false}`. Positions and directions are in its reference space, as WebXR
gives them: in metres, with y up.
"""

import math
import os
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
import zmq

from recorder.bus.runtime import socket_path

Side = Literal["left", "right"]
# "a" is the lower button, which is marked X on a left controller, and "b" is the upper one, or Y. "stick" is
# a press on the thumbstick, and the last four are pushes of it.
ControllerButton = Literal["grip", "a", "b", "stick", "up", "down", "left", "right"]
CONTROLLER_BUTTONS = get_args(ControllerButton)
_Number = Annotated[float, msgspec.Meta(ge=-1000, le=1000)]
_QUEUE_FRAMES = 256
_LEAST_LEVEL = 0.2  # of a direction's length; one that is steeper points nowhere on the floor


class HandController(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """One controller's `gripSpace` and buttons."""

    position: tuple[_Number, _Number, _Number] | None = None  # None if there is no pose, or it is emulated
    orientation: tuple[_Number, _Number, _Number, _Number] | None = None  # x, y, z, w
    trigger: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    buttons: frozenset[ControllerButton] = frozenset()  # those that are held

    def __post_init__(self) -> None:
        if self.position and not (self.orientation and abs(math.hypot(*self.orientation) - 1) < 0.01):
            raise ValueError("a position needs an orientation, which is a quaternion of length 1")


class HeadsetFrame(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """Both controllers at one instant. One that is not connected is None."""

    active: bool = True
    time_ms: Annotated[float, msgspec.Meta(ge=0, le=1e12)] | None = None  # on the page's own clock
    resets: Annotated[int, msgspec.Meta(ge=0, le=2**31)] = 0  # counts the reference space's `reset` events
    # Away from the operator; its height is ignored. None until they have shown it, and again after a reset.
    forward: tuple[_Number, _Number, _Number] | None = None
    left: HandController | None = None
    right: HandController | None = None

    def __post_init__(self) -> None:
        if self.active and self.time_ms is None:
            raise ValueError("an active frame needs time_ms")
        if (way := self.forward) and math.hypot(way[0], way[2]) <= _LEAST_LEVEL * math.hypot(*way):
            raise ValueError("forward must point along the floor")


class Hand(msgspec.Struct, frozen=True):
    """What the rig does with one controller."""

    device: str
    arm: str | None
    buttons: dict[str, str]  # the action of each


class Relayed(msgspec.Struct, array_like=True, frozen=True):
    """One frame on its way to the drivers, as MessagePack."""

    connection: int  # differs for each of a page's connections
    number: int  # counts its frames, so that a driver can tell that it has missed one
    frame: HeadsetFrame


def frame_socket(runtime_dir: Path, *, sends: bool) -> "zmq.Socket[bytes]":
    """The server's end, or a driver's. One that is far behind misses frames, and so lets go."""
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.PUB if sends else zmq.SUB)
    socket.hwm, socket.linger, path = _QUEUE_FRAMES, 0, socket_path(runtime_dir, "headset-frames")
    if sends:
        socket.bind(f"ipc://{path}")
        os.chmod(path, 0o660)
    else:
        socket.subscribe(b"")
        socket.connect(f"ipc://{path}")
    return socket
