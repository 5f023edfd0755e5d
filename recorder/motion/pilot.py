"""Who steers: chooses each tick's wanted velocity from teleop input and homing."""

import math
from collections.abc import Mapping, Sequence

from recorder.motion.gate import Gate
from recorder.motion.shaping import STILL, towards
from recorder.motion.teleop import KEYBOARD, InputWatch, TeleopMap

_KEYBOARD_TIMEOUT_S = 0.3  # a browser keeps time less well than a puck
_HOME_TIMEOUT_NS = 60_000_000_000


class Pilot:
    def __init__(self, gate: Gate, inputs: Mapping[str, TeleopMap]) -> None:
        self.gate = gate
        self.source = "none"
        self.gripper = 0.0
        self.slow = False
        self.events: list[tuple[str, str]] = []  # (kind, text), for the caller to take
        self._inputs = {name: InputWatch(m, gate.limits.input_timeout_s) for name, m in inputs.items()}
        self._needs_hold = any("hold_to_move" in m.buttons.values() for m in inputs.values())
        self._home: Sequence[float] | None = None
        self._home_deadline_ns = 0

    def hear(
        self,
        name: str,
        now_ns: int,
        capture_ns: int,
        report_ns: int,
        axes: Sequence[float],
        actions: Sequence[str],
    ) -> None:
        if (watch := self._inputs.get(name)) is None:
            return
        pressed = watch.update(capture_ns, report_ns, axes, actions)
        if not watch.fresh(now_ns):
            return
        watch.trusted |= not watch.deflected  # a rest counts even if the next push arrives in the same tick
        if "slow" in pressed:
            self.slow = not self.slow
        if "gripper" in pressed and self.gate.state == "enabled" and self._permitted(now_ns):
            self.gripper = 1.0 if self.gripper < 0.5 else 0.0

    def take_keyboard(self, retire: Sequence[str]) -> None:
        """Obey the keyboard from now on, instead of these scripted inputs."""
        if KEYBOARD not in self._inputs:
            self._inputs[KEYBOARD] = InputWatch(TeleopMap(dead_zone=0), _KEYBOARD_TIMEOUT_S)
            self._inputs = {name: watch for name, watch in self._inputs.items() if name not in retire}

    def refusal(self, now_ns: int) -> str | None:
        """Why the inputs forbid `enable`."""
        for name, watch in self._inputs.items():
            if watch.fresh(now_ns) and (watch.deflected or watch.actions & {"gripper", "hold_to_move"}):
                return f"{name} is deflected or a button is held; let go of it"
        return None

    def go_home(self, now_ns: int, pose: Sequence[float]) -> None:
        self._home, self._home_deadline_ns = pose, now_ns + _HOME_TIMEOUT_NS

    def steer(self, now_ns: int) -> Sequence[float]:
        twist: Sequence[float] = STILL
        for name, watch in self._inputs.items():
            # The keyboard speaks only while a key is down, so its silence at rest is no loss.
            lost = watch.check(now_ns) and (name != KEYBOARD or watch.deflected)
            if lost and self.gate.state == "enabled":
                self.events.append(("input_lost", f"{name} went silent; let go of it to go on"))
                self._end_home(f"{name} went silent")
            if watch.deflected and watch.fresh(now_ns):
                self._end_home(f"{name} was touched")
            if watch.trusted and watch.deflected:
                twist = [v * watch.mapping.slow_factor for v in watch.twist] if self.slow else watch.twist
        if self.gate.state != "enabled":
            self._end_home(self.gate.reason)
            self.source = "none"
            return STILL
        self.source = "teleop" if self._inputs else "none"
        if self._home is not None:
            self.source, twist = "home", self._steer_home(now_ns, self._home)
        return twist if self._permitted(now_ns) else STILL

    def _permitted(self, now_ns: int) -> bool:
        return not self._needs_hold or any(
            "hold_to_move" in watch.actions and watch.fresh(now_ns) for watch in self._inputs.values()
        )

    def _steer_home(self, now_ns: int, home: Sequence[float]) -> Sequence[float]:
        limits = self.gate.limits
        twist = towards(self.gate.target, home, limits.home_speed_m_s, limits.home_turn_rad_s)
        if math.hypot(*twist) < 1e-3:
            self._end_home("")
        elif now_ns > self._home_deadline_ns:
            self._end_home("the arm did not get there in 60 s")
        return STILL if self._home is None else twist

    def _end_home(self, why_not_there: str) -> None:
        if self._home is not None:
            self._home = None
            self.events.append(("home_ended", why_not_there))
