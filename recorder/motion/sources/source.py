"""What the pilot knows of a source of goals, and what every input device has in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import msgspec

from recorder.motion.buttons import ButtonMap
from recorder.motion.gates.gate import Gate, GoalForm

BRIEF_LOSS_NS = 250_000_000  # shorter than any restart of an input's driver
GRIP = "grip"  # pressed along with an input's buttons when a hand closes on it
_NONE = frozenset[str]()


class Goal(NamedTuple):
    """What a source wants on one tick."""

    velocity: Sequence[float] = ()  # to ask of the gate; empty if it wants no motion
    gripper: float | None = None
    clamps: Sequence[str] = ()  # why this is not simply what was asked of the source


NO_GOAL = Goal()


class Clutch(NamedTuple):
    """How a device stands to an input that `recorder clutch` engages."""

    hold: str
    gap_rad: Sequence[float]
    text: str


class Word(Protocol):
    """One message from an input device."""

    capture_ns: int
    arrival_ns: int
    report_ns: int
    sequence: int
    actions: Sequence[str]
    reading: Any  # None in the last word of a device that has gone


class GoalSource(ABC):
    """A person, a program or homing, which may want the device that a gate guards."""

    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self.events: list[tuple[str, str]] = []  # (kind, text); the pilot gives all its sources one list

    @abstractmethod
    def engaged(self, now_ns: int) -> bool:
        """Whether it wants the device now, even if only to keep it still."""

    @abstractmethod
    def goal(self, now_ns: int, gripper: float, permitted: bool) -> Goal:
        """Given the gripper's present goal. Unless it is `permitted`, its velocity will be ignored."""

    @abstractmethod
    def let_go(self, why: str) -> None:
        """Stop wanting the device, until it is engaged anew."""


class InputSource(GoalSource):
    """An input device. A subclass says what its readings are, and turns them into goals."""

    kind: ClassVar[str]  # as its drivers name it
    keys_type: ClassVar[type[ButtonMap]]  # its keys in the rig file
    reading_type: ClassVar[type[msgspec.Struct]]  # what its messages carry, and so what the raw log holds
    form: ClassVar[GoalForm]
    took: ClassVar[str] = "took hold"  # how it comes to be engaged, for messages
    has_clutch: ClassVar[bool] = False  # whether it is engaged by `recorder clutch`, and not by a touch

    def __init__(self, name: str, keys: Any, gate: Gate, *, scripted: bool = False) -> None:
        super().__init__(gate)
        self.name, self.keys, self.scripted = name, keys, scripted
        self.parts = gate.steered_by(self.form)
        self.actions = _NONE  # what its held buttons are mapped to
        self.slow = False
        self._timeout_ns = gate.limits.input_timeout_s * 1e9
        self._capture_ns = -(2**62)
        self._sequence = 0
        self._is_heard = self._is_live = False

    @staticmethod
    @abstractmethod
    def reading_of(report: Any) -> msgspec.Struct | None:
        """In the input's own process: a driver's report as it is sent, or None if it is no use."""

    @staticmethod
    def fault_of(reading: Any) -> str:
        """What makes one reading impossible, in words that follow the device's name."""
        return ""

    @abstractmethod
    def _take(self, reading: Any, word: Word, now_ns: int) -> bool:
        """False if the reading does not count as word from the device."""

    def hear(self, word: Word, now_ns: int) -> frozenset[str]:
        """Take a message, and return the actions that it newly presses."""
        # A driver's last word can die with it, but its successor always counts from 1 again.
        if word.reading is None or 0 < word.sequence <= self._sequence:
            self._lose("it was lost" if word.reading is None else "its driver restarted")
        self._sequence = word.sequence
        if word.reading is None or word.capture_ns < self._capture_ns:
            return _NONE
        if not self._take(msgspec.convert(word.reading, self.reading_type), word, now_ns):
            return _NONE
        actions = frozenset(word.actions)
        # After a silence, a button that is down may have been down all along.
        pressed = actions - self.actions if self.fresh(word.capture_ns) else _NONE
        self._capture_ns, self.actions, self._is_heard = word.capture_ns, actions, True
        return pressed if self.fresh(now_ns) else _NONE

    def _lose(self, why: str) -> None:
        self.let_go(why)

    def fresh(self, now_ns: int) -> bool:
        return abs(now_ns - self._capture_ns) <= self._timeout_ns

    def loss(self, now_ns: int) -> str | None:
        """Called once a tick. What to tell the operator, if the device was lost just now."""
        was_live, self._is_live = self._is_live, self.fresh(now_ns)
        return f"{self.name} went silent" if was_live and not self._is_live else None

    def touch(self, now_ns: int) -> str | None:
        """How a hand is on it, which must come off before anything else is given the device."""
        return None

    def refusal(self, now_ns: int) -> str | None:
        """Why it forbids `enable`."""
        is_pressed = self.fresh(now_ns) and self.actions & {"gripper", "hold_to_move"}
        return self.touch(now_ns) or (
            f"a button of {self.name} is held; let go of it" if is_pressed else None
        )

    def objection(self, now_ns: int) -> str | None:
        """Why it forbids a client's control, which is given only while a takeover would be seen."""
        if self._is_heard and not self.fresh(now_ns):
            return f"{self.name} is silent, so nobody could take over; plug it in"
        return self.touch(now_ns)

    @property
    def is_apart(self) -> bool:
        """With `has_clutch`: whether the device is not yet following it."""
        raise NotImplementedError

    def take_hold(self, now_ns: int) -> str | None:
        """With `has_clutch`: engage, or say why not."""
        raise NotImplementedError

    def clutch(self, now_ns: int) -> Clutch:
        """With `has_clutch`: for the operator."""
        raise NotImplementedError
