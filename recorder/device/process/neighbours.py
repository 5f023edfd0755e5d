"""An arm's word to the other arms of where it is, and theirs to it. It never goes through the daemon."""

import math

import msgspec

from recorder.bus.messages import Whereabouts
from recorder.bus.sockets import Publisher
from recorder.device.process.bodies import ArmBody
from recorder.model.robot import Robot
from recorder.motion.gates.stance import STANCE_PERIOD_NS, Stance

_ENCODE, _DECODE = msgspec.msgpack.encode, msgspec.msgpack.Decoder(Robot | None).decode


class Neighbours:
    """Each message has the arm's whole description, so that an arm that restarts needs no greeting."""

    def __init__(self, name: str, body: ArmBody, publisher: Publisher) -> None:
        self._name, self._body, self._out = name, body, publisher
        self._own: tuple[Robot | None, bytes] = (None, _ENCODE(None))
        self._theirs: dict[str, tuple[bytes, Robot | None]] = {}
        self._due_ns = 0

    def next_word_ns(self, now_ns: int) -> int:
        """One that had nothing to say tries again after a period."""
        return self._due_ns if self._due_ns > now_ns else now_ns + STANCE_PERIOD_NS

    def tell(self, now_ns: int) -> None:
        gate = self._body.gate
        if now_ns < self._due_ns or (arm := gate.measured) is None or not self._body.driver.knows_model:
            return
        if not math.isfinite(sum(arm.joint) + sum(arm.joint_vel) + sum(arm.pose)):
            return
        self._due_ns = now_ns + STANCE_PERIOD_NS - round(0.5e9 / self._body.driver.options.rate_hz)
        if (robot := gate.shapes(arm)) is not self._own[0]:
            self._own = robot, _ENCODE(robot)
        self._out.send(
            Whereabouts(
                stream=f"{self._name}/whereabouts",
                capture_ns=arm.capture_ns,
                arrival_ns=now_ns,
                robot=self._own[1],
                **gate.stance(now_ns, arm)._asdict(),
            )
        )

    def hear(self, word: Whereabouts) -> None:
        name, clearance = word.stream.partition("/")[0], self._body.gate.clearance
        if self._theirs.get(name, (b"",))[0] != word.robot:
            self._theirs[name] = word.robot, _DECODE(word.robot)
        if clearance:
            stance = Stance(word.joint, word.target, word.end, word.velocity, word.accel_m_s2)
            clearance.hear(name, self._theirs[name][1], stance, word.capture_ns, word.arrival_ns)
