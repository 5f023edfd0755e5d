"""The console's keys, which only a simulated device obeys."""

from recorder.motion.gates.gate import Gate
from recorder.motion.sources.puck import Puck, TeleopMap

KEYBOARD = "daemon/keyboard"  # the name of its stream
_TIMEOUT_NS = 300_000_000  # a browser keeps time less well than a puck


class Keyboard(Puck):
    """It speaks only while a key is down, so its silence at rest is no loss."""

    def __init__(self, gate: Gate) -> None:
        super().__init__(KEYBOARD, TeleopMap(dead_zone=0), gate)
        self._timeout_ns = _TIMEOUT_NS

    def loss(self, now_ns: int) -> str | None:
        loss = super().loss(now_ns)
        return loss if self._is_deflected else None

    def objection(self, now_ns: int) -> str | None:
        return self.touch(now_ns)
