"""What an SO-101's leader and follower have in common: their servos, and the calibration kept in those."""

import math
from typing import NamedTuple

from recorder.device import DeviceError, Found, SetupError
from recorder.pose.models import SO101

from .bus import RAD_A_TICK, FeetechBus
from .calibration import Posture
from .discovery import search
from .mounting import Mounting

IDS, JOINTS = range(1, 7), 5
LAST_TICK = 4095
# It is light, and its servos are slower to answer than an industrial arm's.
SAFETY_DEFAULTS = {
    "max_joint_speed_rad_s": 3.0,
    "max_joint_accel_rad_s2": 30.0,
    "max_turn_rad_s": 6.0,
    "max_lead_rad": 0.5,
}
POSTURE = Posture(
    SO101,
    (0.0,) * JOINTS,
    "the upper arm straight up, the forearm and the hand level and pointing ahead, the moving jaw on top",
    centred=4,
)
_ADAPTERS = ("usb-1a86_USB_Single_Serial",)  # the CH343 of the bus boards that come with the arm
_STS3215 = 777
_MODEL, _LIMITS, _HOMING, _TORQUE, _VOLTS = 3, 9, 31, 40, 62  # addresses in a servo
_HOMING_SIGN_BIT = 11


class Memory(NamedTuple):
    """The settings that one servo keeps through a power-off. They are never written here."""

    low: int  # the goals that it accepts, in ticks as it reports them
    high: int
    homing: int  # it reports its encoder less this
    mode: int  # 0 is position


def read_memories(bus: FeetechBus) -> list[Memory]:
    for servo, reply in zip(IDS, bus.insist(IDS, _MODEL, 2), strict=True):
        if (model := bus.number(reply.data)) != _STS3215:
            raise SetupError(
                f"Servo {servo} on {bus.port.path} is model {model}, not an STS3215.", fix="Correct `port`."
            )
    limits, settings = bus.insist(IDS, _LIMITS, 4), bus.insist(IDS, _HOMING, 3)
    return [
        Memory(
            bus.number(ends.data[:2]),
            bus.number(ends.data[2:]),
            bus.number(rest.data[:2], _HOMING_SIGN_BIT),
            rest.data[2],
        )
        for ends, rest in zip(limits, settings, strict=True)
    ]


def mounting_of(options: Mounting, memories: list[Memory]) -> Mounting:
    """The rig's calibration, or else the one that LeRobot left in the servos. It is empty with neither.

    The rig's offsets are those of the bare encoders, so they stay true if a servo's homing is changed.
    """
    *joints, wrist, gripper = memories
    if options.signs or any(
        (each.low, each.high) == (0, LAST_TICK) or each.low >= each.high for each in (*joints, gripper)
    ):
        return options
    halves_rad = [(each.high - each.low) / 2 * RAD_A_TICK for each in (*joints, wrist)]
    return Mounting(
        offsets_rad=tuple(
            ((each.low + each.high) / 2 + each.homing) * RAD_A_TICK % math.tau for each in (*joints, wrist)
        ),
        signs=(1, 1, 1, 1, 1),
        ranges_rad=tuple((-half, half) for half in halves_rad),
        gripper_rad=(
            (gripper.high + gripper.homing) * RAD_A_TICK,
            (gripper.low + gripper.homing) * RAD_A_TICK,
        ),
    )


def find_arms(*, followers: bool) -> list[Found]:
    """A leader and a follower answer alike, so which is which is a guess, and its reason is given."""
    ranks: dict[str, tuple[bool, int]] = {}

    def describe(bus: FeetechBus) -> Found | None:
        try:
            read_memories(bus)
            stiff = any(reply.data[0] for reply in bus.insist(IDS, _TORQUE, 1))
            ranks[bus.port.path] = stiff, round(bus.insist(IDS, _VOLTS, 1)[0].data[0] / 10)
        except DeviceError as error:
            return Found("A Feetech bus", {"port": bus.port.path}, error.what, fix=error.fix)
        return Found("", {"port": bus.port.path, "baud": bus.port.baud})

    found = search(FeetechBus, _ADAPTERS, describe)
    order = sorted(ranks, key=ranks.__getitem__, reverse=True)
    half = (len(order) + 1) // 2
    told_apart = len(order) > 1 and ranks[order[half - 1]] != ranks[order[half]]
    why = "by its servos' torque and voltage" if told_apart else "only by the order of the ports"
    description = f"SO-101, taken for a {'follower' if followers else 'leader'} {why}; check that"
    ours = order[:half] if followers else order[half:]
    arms = [Found(description, each.options) for each in found if each.options["port"] in ours]
    return arms + [each for each in found if each.problem and followers]
