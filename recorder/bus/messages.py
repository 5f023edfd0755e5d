"""The typed messages and their wire format. Times are integer nanoseconds on the host's monotonic clock."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from recorder.schema.problems import Problem
from recorder.schema.streams import Values

WIRE_VERSION = 1
MOVE_GRIPPER = "move_gripper"  # the text of an `enable` that may do so, and the code of the refusal if not


class Message(msgspec.Struct, tag_field="type", kw_only=True, omit_defaults=True, gc=False):
    stream: str  # `<device>`, or `<device>/<part>`
    capture_ns: int
    arrival_ns: int
    sequence: int = 0  # set by the publisher; counts from 1 in each process


class Frame(Message, tag="frame", kw_only=True):
    """One exposure of a camera."""

    number: int
    image: bytes = b""  # already encoded: these bytes become the zarr chunk
    codec: str = ""  # of `image`: jpeg, lossless or yuv420p
    size: tuple[int, int] = (0, 0)  # height and width
    depth: bytes = b""  # always lossless
    values: dict[str, Values] = {}
    device_ns: int | None = None
    clock_domain: str = ""
    clock_fallback: bool = False
    frozen: bool = False  # the very pixels of the frame before
    dark: bool = False


class Sample(Message, tag="sample", kw_only=True):
    """The arrays of an arm, a gripper or a sensor at one instant."""

    values: dict[str, Values]
    device_ns: int | None = None
    clock_fallback: bool = False
    number: int | None = None  # a sensor's own counter
    lost: str = ""  # why a handheld gripper's values cannot be believed, in words that follow its name
    resting: bool = False  # its device is read at less than its rate, as nobody needs every state


class Command(Message, tag="command", kw_only=True):
    """The target in force, after the motion gate."""

    target: Sequence[float]  # a pose or the joints, then the gripper if there is one
    asked: Sequence[float] = ()  # the velocity wanted, before the gate
    source: str = "none"
    clamps: Sequence[str] = ()
    near: str = ""  # with the clamp `collision`: what came near what


class Whereabouts(Message, tag="whereabouts", kw_only=True):
    """From one arm to the others. `capture_ns` is that of its state, and `arrival_ns` is when it was sent."""

    robot: bytes  # its description, packed, so that only one that has changed need be read
    joint: Sequence[float]
    target: Sequence[float]
    end: Sequence[float]
    velocity: Sequence[float]
    accel_m_s2: float


class Input(Message, tag="input", kw_only=True):
    """An input device's state, sent on every report and on a steady clock between them."""

    report_ns: int  # when the device itself last spoke
    actions: Sequence[str] = ()  # what the held buttons are mapped to
    reading: Any = None  # a table whose keys are its kind's own; None in the last word of one that has gone
    clock_fallback: bool = False  # timed by its arrival, as its device's clock is not yet trusted


class Event(Message, tag="event", kw_only=True):
    kind: str
    text: str = ""


class LeaderStatus(msgspec.Struct):
    """How an arm stands to its leader."""

    hold: str  # released, waiting, closing or tracking
    gap_rad: Sequence[float]  # the leader's angles less the arm's; empty while the leader is silent
    text: str


class ArmStatus(msgspec.Struct, kw_only=True):
    """The state of an arm's gate and controller. The defaults describe an arm whose driver is down."""

    gate: str = "disabled"  # or "enabled", or "latched"
    gate_reason: str = "its driver is down"
    enable_refusal: str | None = "its driver is down"  # what now stands in the way of `enable`
    hears_daemon: bool = False
    robot_stop: str | None = None
    gripper_problem: str | None = None
    pose: Sequence[float] | None = None
    joint: Sequence[float] | None = None
    leader: LeaderStatus | None = None
    limited_by: str | None = None
    controller: dict[str, Any] = {}
    wrench_offset: tuple[float, ...] = (0.0,) * 6
    was_enabled: bool = False  # at any time since its process started
    driven: bool = False  # by the operator's hand, at this moment
    homing: bool = False
    control: str = "none"
    taken_over: bool = False
    slow: bool = False
    realtime: bool | None = None


class Health(Message, tag="health", kw_only=True):
    """A driver process's heartbeat."""

    pid: int
    busy: bool = False  # about to make a call that may block for seconds
    info: dict[str, Any] = {}  # what the driver's `open` returned
    detail: dict[str, Any] = {}  # what its `detail` returns
    arm: ArmStatus | None = None
    warnings: Sequence[Problem] = ()  # each has the name of its check as its code


class Order(Message, tag="order", kw_only=True):
    """From the daemon to one arm process; with no name, only a sign that the daemon lives."""

    name: str = ""
    pid: int = 0  # a restarted process must not obey what its predecessor was told
    text: str = ""


class ClientRequest(Message, tag="plan", kw_only=True):
    """From a client straight to one arm process. `actions` with no targets clears what was planned.

    With several arms, a chunk is an `offer` to each, and then a `commit` to each if all have agreed.
    `rehearse` only asks whether a path could be followed.
    """

    client: str
    verb: Literal["alive", "claim", "actions", "offer", "commit", "rehearse", "release"]
    source: Literal["policy", "replay"] = "policy"
    times_ns: Sequence[int] = ()
    targets: Sequence[Sequence[float]] = ()
    others: dict[str, Sequence[Sequence[float]]] = {}  # the `joints` of the arms that have rehearsed before


class Answer(Message, tag="answer", kw_only=True):
    order: int  # the order's sequence number
    refusal: Problem | None = None
    client: str = ""  # empty for the daemon
    joints: Sequence[Sequence[float]] = ()  # at each target of a rehearsal


AnyMessage = Frame | Sample | Command | Whereabouts | Input | Event | Health | Order | ClientRequest | Answer

_HEADER = bytes([WIRE_VERSION])
_encoder = msgspec.msgpack.Encoder()
_decoder = msgspec.msgpack.Decoder(list[AnyMessage])


class MalformedPacket(ValueError):
    pass


def encode(messages: Sequence[Message]) -> bytearray:
    """A packet is the version byte, then a MessagePack list of messages."""
    packet = bytearray(_HEADER)
    _encoder.encode_into(messages, packet, 1)
    return packet


def decode(packet: bytes | bytearray) -> list[AnyMessage]:
    if packet[:1] != _HEADER:
        raise MalformedPacket(f"not wire version {WIRE_VERSION}")
    try:
        return _decoder.decode(memoryview(packet)[1:])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise MalformedPacket(str(error)) from error


def without_pictures(message: Any) -> Any:
    return msgspec.structs.replace(message, image=b"", depth=b"") if type(message) is Frame else message
