"""Orders to the processes of arms and actuators, and the heartbeat that keeps their gates open."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from recorder.bus.bell import ring
from recorder.bus.control import ControlError
from recorder.bus.messages import MOVE_GRIPPER, Answer, Input, Order
from recorder.bus.sockets import DAEMON, Publisher, device_address
from recorder.daemon.control.server import Reply
from recorder.daemon.devices.fleet import Devices
from recorder.daemon.devices.supervisor import DriverProcess
from recorder.motion.sources.keyboard import KEYBOARD
from recorder.motion.sources.puck import Deflection
from recorder.rig.text import nearest
from recorder.schema.problems import Problem

_TIMEOUTS_S = {"enable": 27.0, "home": 65.0, "zero": 5.0}
_QUICK_TIMEOUT_S = 5.0
_SAID = {"take_hold": "take hold", "let_go": "let go"}
_MAX_REPLIES = 64
_UNCONFIRMED = "has not confirmed that it stopped"


@dataclass
class _Pending:
    name: str
    replies: list[Reply]
    arms: list[str]
    deadline_ns: int
    waiting: dict[int, str] = field(default_factory=dict)  # order number: arm
    refusals: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # the refusals that a caller can act on


class Arms:
    """Sends orders to every arm and actuator, and answers the caller once they all have."""

    def __init__(self, devices: Devices, folder: Path, clock_ns: Callable[[], int]) -> None:
        self._folder, self._clock_ns = folder, clock_ns
        self._arms = {name: p for name, p in devices.processes.items() if p.device.moves}
        self._monitors = devices.monitors
        self._publisher = Publisher(folder, DAEMON, queue_packets=100)
        self._pending: list[_Pending] = []
        self._unstopped: set[str] = set()  # those that went down while enabled, or with a stop unanswered

    def under_way(self, name: str) -> bool:
        return any(pending.name == name for pending in self._pending)

    def _send(self, name: str = "", pid: int = 0, text: str = "") -> int:
        now_ns = self._clock_ns()
        order = Order(stream=DAEMON, capture_ns=now_ns, arrival_ns=now_ns, name=name, pid=pid, text=text)
        self._publisher.send(order)
        for arm in self._arms if name else ():
            ring(self._folder, device_address(arm))
        return order.sequence

    @property
    def keyboard(self) -> bool:
        """Only on a rig in which nothing real moves."""
        return any(process.device.takes_keyboard for process in self._arms.values())

    def jog(self, axes: Sequence[float], actions: Sequence[str], now_ns: int) -> Input:
        if not self.keyboard:
            raise ControlError("Cannot jog: the keyboard drives only a simulated arm or base.")
        message = Input(
            stream=KEYBOARD,
            capture_ns=now_ns,
            arrival_ns=now_ns,
            report_ns=now_ns,
            reading=Deflection(axes),
            actions=actions,
        )
        self._publisher.send(message)
        return message

    def tell(self, name: str, text: str = "", arms: Sequence[str] | None = None) -> None:
        """Give every arm an order, or only these, without waiting."""
        for arm in self._arms if arms is None else arms:
            self._send(name, self._arms[arm].pid or 0, text)

    def _chosen(self, name: str, only: str | None) -> dict[str, DriverProcess]:
        if only is None or only in self._arms:
            return {arm: process for arm, process in self._arms.items() if only in (None, arm)}
        unknown = f"the rig has no arm or actuator `{only}`. {nearest(only, self._arms)}"
        if name == "disable":  # a slip of the finger must not leave the arm running
            self.tell(name)
            raise ControlError(f"Every arm was told to stop, since {unknown}")
        raise ControlError(f"Cannot {name}: {unknown}")

    def ask(self, name: str, reply: Reply, only: str | None = None, text: str = "") -> None:
        """Give every arm an order, or only one, and reply once they have all answered."""
        arms = self._chosen(name, only)
        rivals = (p for p in self._pending if p.name == "enable" and arms.keys() & p.arms)
        if name == "enable" and (first := next(rivals, None)):
            if first.arms != list(arms):
                raise ControlError(f"Cannot enable: wait until {' and '.join(first.arms)} has been enabled.")
            # They share one outcome. Refusing the second would disable the arm that the first had enabled.
            if len(first.replies) >= _MAX_REPLIES:
                raise ControlError("Cannot enable: too many callers are waiting for it already.")
            first.replies.append(reply)
            return
        if name == "enable":
            self._check_placed(arms)
        elif name == "zero":  # if none has a sensor, each says so
            arms = {
                arm: process for arm, process in arms.items() if process.device.description.has_wrench
            } or arms
        elif name == "home":
            arms = {arm: process for arm, process in arms.items() if process.device.has_home} or arms
        timeout_s = _TIMEOUTS_S.get(name, _QUICK_TIMEOUT_S)
        pending = _Pending(name, [reply], list(arms), self._clock_ns() + round(timeout_s * 1e9))
        down = {arm: p for arm, p in arms.items() if not p.arm.hears_daemon}
        if name in _TIMEOUTS_S:
            pending.refusals = [str(p.problem()) for p in down.values() if not p.device.settings.optional]
        for arm, process in arms.items():
            if arm not in down and not pending.refusals:
                pending.waiting[self._send(name, process.pid or 0, text)] = arm
        for arm in sorted(self._unstopped & down.keys()) if name == "disable" else ():
            self._doubt(pending, arm)
        self._pending.append(pending)
        self._settle()

    def _check_placed(self, wanted: Iterable[str]) -> None:
        """Nothing can keep two real arms apart unless both bases are known."""
        asked = {*wanted, *(arm for each in self._pending if each.name == "enable" for arm in each.arms)}
        live = [
            process.device
            for arm, process in self._arms.items()
            if process.arm.gate == "enabled" or (arm in asked and process.arm.hears_daemon)
        ]
        real = [each for each in live if each.kind == "arm" and not each.description.simulated]
        if len(real) > 1 and (unplaced := [arm.name for arm in real if arm.settings.base_pose is None]):
            raise ControlError(
                f"Cannot enable {' and '.join(arm.name for arm in real)} together: with no base_pose for "
                f"{' and '.join(unplaced)}, they could collide. Run `recorder calibrate bases --write`. "
                "Until then, use one at a time: `recorder disable`, and `recorder enable --arm NAME`."
            )

    def _doubt(self, pending: _Pending, arm: str) -> None:
        """That its driver is gone does not show that the arm stands still."""
        why = self._arms[arm].problem() or f"{arm} did not answer"
        pending.refusals.append(f"{arm} {_UNCONFIRMED}, so use its emergency stop if it moves. {why}")
        pending.problems.append(Problem("unconfirmed", f"{arm} {_UNCONFIRMED}", device=arm))

    def clutch(self, reply: Reply, only: str | None) -> None:
        """Let go of every leader if any has hold, and otherwise take hold with them all."""
        leaders = [p.arm.leader for p in self._chosen("use the clutch", only).values() if p.arm.leader]
        if not leaders:
            why = f"{only} has no leader, or is down" if only else "no arm with a leader is running"
            raise ControlError(f"Cannot use the clutch: {why}.")
        is_released = all(leader.hold == "released" for leader in leaders)
        self.ask("take_hold" if is_released else "let_go", reply, only)

    def hear(self, answer: Answer) -> None:
        for pending in self._pending:
            if (arm := pending.waiting.pop(answer.order, None)) and answer.refusal:
                pending.refusals.append(f"{arm}: {answer.refusal}")
                if answer.refusal.code == MOVE_GRIPPER:
                    pending.problems.append(msgspec.structs.replace(answer.refusal, device=arm))
        self._settle()

    def tend(self, now_ns: int) -> None:
        self._send()
        self._stop_all_if_one_hangs(now_ns)
        for arm, process in self._arms.items():
            if process.arm.hears_daemon:
                self._unstopped.discard(arm)
            elif process.health is None and process.was_enabled:
                self._unstopped.add(arm)
        for pending in self._pending:
            for number, arm in list(pending.waiting.items()):
                process = self._arms[arm]
                if process.health is None or now_ns > pending.deadline_ns:
                    del pending.waiting[number]
                    if pending.name == "disable":
                        self._unstopped.add(arm)
                        self._doubt(pending, arm)
                    else:
                        silent = f"{arm} did not answer; check `recorder status`"
                        pending.refusals.append(str(process.problem() or silent))
        self._settle()

    def _stop_all_if_one_hangs(self, now_ns: int) -> None:
        """A hung process cannot report its own latch, and the other arms must not go on without it."""
        enabled = [a for a, p in self._arms.items() if p.arm.gate == "enabled"]
        for arm in enabled if len(enabled) > 1 else ():
            monitor = self._monitors[arm]
            if (monitor.age_s(now_ns) or 0) > monitor.stream.max_age_s:
                self.tell("latch", f"{arm} went silent")

    def _settle(self) -> None:
        for pending in [pending for pending in self._pending if not pending.waiting]:
            self._pending.remove(pending)
            if pending.refusals and pending.name == "enable":
                self.tell("disable", arms=pending.arms)  # the operator hears "refused", so none may be live
            elif pending.refusals and pending.name == "take_hold":
                self.tell("let_go", arms=pending.arms)
            for reply in pending.replies:
                if pending.refusals:
                    said = _SAID.get(pending.name, pending.name)
                    reply.refuse(f"Cannot {said}: {'; '.join(pending.refusals)}", pending.problems)
                else:
                    reply.send({"arms": [arm for arm in pending.arms if self._arms[arm].health]})

    def close(self) -> None:
        self._publisher.close()
