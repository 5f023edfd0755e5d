"""A trigger cable: a file in which the master says when its pulses come."""

import os
import struct

from recorder.device import Context

from .clock import DeviceClock

_PULSES = struct.Struct("<qqd")  # the master's process, one pulse's time, and the period


class Cable:
    def __init__(self, context: Context) -> None:
        self._path = context.runtime_dir / "trigger.tmp"

    def drive(self, clock: DeviceClock) -> None:
        draft = self._path.with_suffix(".draft.tmp")
        draft.write_bytes(_PULSES.pack(os.getpid(), clock.tick_ns(0), clock.period_ns))
        draft.replace(self._path)

    def let_go(self) -> None:
        self._path.unlink(missing_ok=True)

    def pulses(self) -> tuple[int, float] | None:
        """The time of one pulse and their period, or None while no master runs."""
        try:
            pid, first_ns, period_ns = _PULSES.unpack(self._path.read_bytes())
        except FileNotFoundError:
            return None
        return (first_ns, period_ns) if os.path.exists(f"/proc/{pid}") else None
