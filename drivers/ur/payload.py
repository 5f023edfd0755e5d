"""Undoes a side effect of setting a UR's payload: an e-Series then zeroes its force sensor.

Whatever pressed on the tool at that moment would vanish from the wrench, and so from the force limit.
"""

import contextlib
from collections.abc import Sequence

import msgspec

from recorder.device import Context
from recorder.model.ur import UR5E
from recorder.pose import rotated


def _flange_rotation(joint: Sequence[float]) -> Sequence[float]:
    return UR5E.forward(joint)[3:]  # it is the same on every model


class LostReading:
    """What the controller has taken off the sensor's reading. A file keeps it across a driver's restart."""

    def __init__(self, context: Context) -> None:
        self._file = context.runtime_dir / f"wrench-{context.name}.tmp"
        self._daemon = context.started_ns
        self._lost: Sequence[float] = ()  # with the flange's axes, since it turns with the sensor

    def load(self) -> None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            daemon, lost = msgspec.json.decode(self._file.read_bytes(), type=tuple[int, list[float]])
            self._lost = lost if daemon == self._daemon else ()

    def add(self, wrench: Sequence[float], joint: Sequence[float]) -> None:
        own = rotated([-value for value in _flange_rotation(joint)], wrench)
        self._lost = [a + b for a, b in zip(own, self._lost or [0.0] * 6, strict=True)]
        with contextlib.suppress(OSError):
            self._file.write_bytes(msgspec.json.encode([self._daemon, self._lost]))

    def restore(self, wrench: Sequence[float], joint: Sequence[float]) -> Sequence[float]:
        if not self._lost:
            return wrench
        return [a + b for a, b in zip(wrench, rotated(_flange_rotation(joint), self._lost), strict=True)]
