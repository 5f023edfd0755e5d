"""What is sent to a robot, and what it holds once it is let go. Its calls run on a link's thread."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from recorder.device import DeviceError

from .columns import Column, agreed
from .link import Reading, in_words

_ALTERED, _AGREED = 0.005, 0.1  # radians, metres, or a share of the gripper's travel
_UNSEEN, _UNSEEN_NS = 0.1, 500_000_000


class FreezeWatch:
    """Some robots answer from a cache. An arm that is only blocked still flexes as its target moves on."""

    def __init__(self) -> None:
        self._joint: Sequence[float] = ()
        self._target: Sequence[float] = ()  # when the joints last changed
        self._left_ns: int | None = None  # since when the target has been far from that

    def is_frozen(self, time_ns: int, joint: Sequence[float], target: Sequence[float]) -> bool:
        if joint != self._joint or not (target and self._target):
            self._joint, self._target = joint, target
        if all(abs(a - b) <= _UNSEEN for a, b in zip(target, self._target, strict=True)):
            self._left_ns = None
        elif self._left_ns is None:
            self._left_ns = time_ns
        return self._left_ns is not None and time_ns - self._left_ns > _UNSEEN_NS


class Follower:
    """A target has the joints, and then any gripper. `sags` says how far from it each joint may rest."""

    def __init__(
        self, columns: Sequence[Column], sags: Sequence[float], send: Callable[[dict[str, float]], Any]
    ) -> None:
        self.held: Sequence[float] = ()  # the last target that the robot was really given
        self.refusal: str | None = None  # why it did not take the last one
        self.altered: str | None = None  # a column that its own code has changed since `begin`
        self._columns, self._sags, self._send = columns, sags, send

    def _measured(self, read: Callable[[], Reading]) -> Sequence[float]:
        return agreed(lambda: read().values[: len(self._columns)], _AGREED)

    def begin(self, read: Callable[[], Reading], held: Sequence[float]) -> None:
        """An arm that sags goes on from what it held, and one that was moved from where it is."""
        measured = self._measured(read)
        is_there = held and all(abs(a - b) <= sag * 1.1 for a, b, sag in self._joints(held, measured))
        self.held = held if is_there else measured
        self.refusal = self.altered = None

    def _joints(self, a: Sequence[float], b: Sequence[float]) -> list[tuple[float, float, float]]:
        return list(zip(a, b, self._sags, strict=False))

    def aim(self, joint: Sequence[float], gripper: float | None) -> None:
        """With no goal the gripper keeps its last, so that it goes on squeezing what it holds."""
        target = [*joint, *(self.held[len(joint) :] if gripper is None else [gripper])]
        action = {column.name: column.theirs(at) for column, at in zip(self._columns, target, strict=True)}
        try:
            sent = self._send(dict(action))
        except Exception as error:
            self.refusal = f"it did not take a target ({in_words(error)})"
            return
        self.held = target
        for column in self._columns if isinstance(sent, Mapping) else ():
            with contextlib.suppress(KeyError, TypeError, ValueError):
                if abs(float(sent[column.name]) - action[column.name]) > _ALTERED * abs(column.scale):
                    self.altered = column.name

    def draw_back(self, read: Callable[[], Reading]) -> None:
        """Bring the target to within a sag of each joint. The arm stops pushing, and stays up."""
        with contextlib.suppress(DeviceError):  # an old reading would send a joint back
            joints = self._joints(self.held, self._measured(read))
            if any(abs(goal - at) > sag for goal, at, sag in joints):
                self.aim([min(max(goal, at - sag), at + sag) for goal, at, sag in joints], None)
        self.refusal = None
