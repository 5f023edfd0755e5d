"""Decides which faults are in force, and acts out those that are the same for every device."""

import os
import signal
import time
from collections.abc import Sequence

from recorder.device import Context, DeviceError

from .options import Fault

_ONE_SHOT = ("crash", "hang", "clock_jump")
_POLL_NS = 5_000_000
_UNMOVED = (0.0,) * 6


class Faults:
    def __init__(self, faults: Sequence[Fault], context: Context) -> None:
        self._faults = faults
        self._context = context
        self._next_poll_ns = 0
        self._fired: dict[int, str] = {}
        self._dropping = 0
        self.active: frozenset[str] = frozenset()
        self.jump_ns = 0
        self.knock: Sequence[float] = _UNMOVED

    def poll(self, now_ns: int) -> None:
        """Update `active`, `jump_ns` and `knock`. May raise DeviceError, block, or end the process."""
        if self._faults and now_ns >= self._next_poll_ns:
            self._next_poll_ns = now_ns + _POLL_NS
            active, self.knock = set(), _UNMOVED
            for index, fault in enumerate(self._faults):
                if (occasion := self._occasion(fault, now_ns)) is None:
                    continue
                if fault.kind == "bump":
                    self.knock = fault.by
                elif fault.kind not in _ONE_SHOT:
                    active.add(fault.kind)
                elif self._is_new(index, occasion):
                    self._fire(fault)
            self.active = frozenset(active)
        if "unplug" in self.active:
            raise DeviceError(f"{self._context.name} is unplugged (a simulated fault)")

    def loses(self, tick: int) -> bool:
        """Whether this sample never reaches the host. Ask once for each."""
        self._dropping = self._dropping + 1 if "drop" in self.active else 0
        return "silence" in self.active or self._dropping % 3 == 1 or self.skips(tick)

    def skips(self, tick: int) -> bool:
        """Whether a slowed device takes no sample at this tick."""
        return "slow" in self.active and tick % 2 == 1

    def _occasion(self, fault: Fault, now_ns: int) -> str | None:
        """None while the fault is off; else a text that differs each time it comes on."""
        if fault.while_file is None:
            elapsed_s = (now_ns - self._context.started_ns) / 1e9
            # A short window must not let an instant fault slip between two polls.
            instant = fault.kind in ("crash", "clock_jump") and elapsed_s >= (fault.at_s or 0)
            return "scheduled" if instant or fault.covers(elapsed_s) else None
        try:
            return str(os.stat(os.path.expanduser(fault.while_file)).st_mtime_ns)
        except (OSError, ValueError):
            return None

    def _is_new(self, index: int, occasion: str) -> bool:
        if self._fired.get(index) == occasion:
            return False
        self._fired[index] = occasion
        # On disk, so that the restarted process does not meet the same fault again.
        marker = self._context.runtime_dir / f"fault-{self._context.name}-{index}-{occasion}.tmp"
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def _fire(self, fault: Fault) -> None:
        if fault.kind == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault.kind == "hang":
            while self._occasion(fault, time.monotonic_ns()) is not None:
                time.sleep(0.01)
        else:
            self.jump_ns += round(fault.jump_s * 1e9)
