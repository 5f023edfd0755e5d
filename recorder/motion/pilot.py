"""Who steers: the pilot ranks the sources of goals, and knows nothing of how any of them works."""

from collections.abc import Iterable, Sequence

from recorder.motion.gates.gate import Gate
from recorder.motion.shaping import stepped
from recorder.motion.sources.client import Lease
from recorder.motion.sources.homing import Homing
from recorder.motion.sources.source import GRIP, NO_GOAL, Goal, InputSource, Word
from recorder.schema.action_space import ActionSpace
from recorder.schema.problems import Problem
from recorder.schema.targets import nearest_turn

_NO_PARTS = frozenset[str]()


class Pilot:
    """Chooses who steers a device. A person's hand outranks homing, and homing outranks a client.

    Of two inputs that want the same part, the one that was engaged last has it. A scripted input gives way to
    anyone.
    """

    def __init__(self, gate: Gate, space: ActionSpace, inputs: Iterable[InputSource] = ()) -> None:
        self.gate, self.space, gate.has_gripper = gate, space, space.places != space
        self.events: list[tuple[str, str]] = []  # (kind, text), for the caller to empty
        self.lease, self._homing = Lease(gate, space), Homing(gate)
        self._inputs = {source.name: source for source in inputs}
        self._obeyed = self._inputs  # while a client has control, the scripted ones rest
        for source in (self.lease, self._homing, *self._inputs.values()):
            source.events = self.events
        self.clutched = next((each for each in self._inputs.values() if each.has_clutch), None)
        self.source = "none"
        self.gripper = 0.0
        self.slow = False
        self._clamps: Sequence[str] = ()
        self._needs_hold = any("hold_to_move" in each.keys.buttons.values() for each in self._inputs.values())
        self._has_guest = False
        self._obstacle: str | None = None
        self._near: str | None = None

    def admit(self, guest: InputSource) -> None:
        """Obey an input that is not in the rig from now on, and scripted ones never again."""
        if guest.name not in self._inputs:
            guest.events, guest.slow, self._has_guest = self.events, self.slow, True
            self._obeyed = self._inputs = self._unscripted() | {guest.name: guest}

    def _unscripted(self) -> dict[str, InputSource]:
        return {name: each for name, each in self._inputs.items() if not each.scripted or each.has_clutch}

    def hear(self, name: str, word: Word, now_ns: int) -> None:
        if (source := self._obeyed.get(name)) is None:
            return
        pressed = source.hear(word, now_ns)
        if source.engaged(now_ns):  # a touch counts even if it is over by the next tick
            self._yield_to(source, now_ns)
        if not pressed:
            return
        if pressed & {"gripper", GRIP}:
            self.take_over(name, now_ns)
        if "slow" in pressed:
            self.slow = not self.slow
            for each in self._inputs.values():
                each.slow = self.slow
        if "gripper" in pressed and self.gate.state == "enabled" and self._permitted(now_ns):
            self.gripper = 1.0 if self.gripper < 0.5 else 0.0

    def _yield_to(self, source: InputSource, now_ns: int) -> None:
        if len(self._inputs) == 1 and self.lease.holder is None and not self._homing.engaged(now_ns):
            return  # it has no rival
        why = f"{source.name} {source.took}"
        self._homing.let_go(why)
        self.take_over(source.name, now_ns)
        for other in self._inputs.values():
            if other is not source and other.parts & source.parts:
                other.let_go(why)

    def take_hold(self, now_ns: int) -> str | None:
        """Engage the input that has a clutch, whoever has the device now. Or say why not."""
        if self.clutched is None:
            return None
        if self.gate.state != "enabled":
            return f"it is {self.gate.state}; run `recorder enable` first"
        if not (refusal := self.clutched.take_hold(now_ns)):
            self._yield_to(self.clutched, now_ns)
        return refusal

    def let_go(self, why: str) -> None:
        """Ignore the inputs until each is engaged anew."""
        for source in self._inputs.values():
            source.let_go(why)

    def refusal(self, now_ns: int) -> str | None:
        """Why the inputs forbid `enable`."""
        return next(filter(None, (source.refusal(now_ns) for source in self._obeyed.values())), None)

    def _objection(self, now_ns: int) -> str | None:
        return next(filter(None, (source.objection(now_ns) for source in self._unscripted().values())), None)

    def go_home(self, now_ns: int, place: Sequence[float]) -> str | None:
        """Set off, or say why not."""
        if fault := self.lease.long_way(self.gate.target, place):
            same = [round(angle, 3) for angle in nearest_turn(place, self.gate.target)]
            is_allowed = all(a <= angle <= b for angle, (a, b) in zip(same, self.gate.ranges, strict=True))
            other_fix = f", or set home_joint_rad = {same}, which is the same place" * is_allowed
            return f"{fault}; turn it back with the pendant{other_fix}"
        self._homing.set_off(place, now_ns)
        self.let_go("it was sent home")
        self.lease.interrupt(now_ns)
        return None

    def claim(self, client: str, source: str, sent_ns: int, now_ns: int) -> Problem | None:
        """Give a client control, or say why not. Scripted inputs then rest until the next `enable`."""
        is_new = self.lease.holder is None
        if is_new and (why := self._objection(now_ns)):
            return Problem("no control", why)
        if refusal := self.lease.claim(client, source, sent_ns, now_ns):
            return refusal
        if is_new:
            self._obeyed = self._unscripted()
            self.let_go(f"a {source} was given control")
            self.events.append(("claimed", f"{source} {client} has control"))
        return None

    def schedule(
        self,
        client: str,
        sent_ns: int,
        now_ns: int,
        times_ns: Sequence[int],
        targets: Sequence[Sequence[float]],
        *,
        commit: bool = True,
    ) -> Problem | None:
        """Take a whole chunk, or none of it and say why. With several arms, the commit comes separately."""
        if client == self.lease.holder and self._homing.engaged(now_ns):
            return Problem("busy", f"the {self.gate.noun} is on its way home")
        if client == self.lease.holder and not self._permitted(now_ns):
            return Problem("busy", "the hold-to-move button is not held")
        refusal = self.lease.offer(client, sent_ns, now_ns, times_ns, targets)
        return self.lease.commit(client, now_ns) if commit and targets and not refusal else refusal

    def hand_back(self, now_ns: int) -> str | None:
        if self.lease.taken_over:
            if refusal := self._objection(now_ns):
                return refusal
            self.lease.taken_over = False
            self.let_go("it was handed back")
            self.lease.interrupt(now_ns)
            self.events.append(("handed_back", f"the {self.lease.source} has control again"))
        return None

    def take_over(self, name: str, now_ns: int) -> None:
        if self.lease.engaged(now_ns):
            self.lease.taken_over = True
            self.lease.interrupt(now_ns)
            self.events.append(("taken_over", f"{name} took over; `recorder hand-back` returns control"))

    @property
    def commander(self) -> str:
        """Who meant the last target. Nobody did while the device stood for its clutch."""
        is_unled = self.clutched and self.clutched.is_apart and not self._has_guest
        return "none" if is_unled and self.source == "teleop" else self.source

    @property
    def clamps(self) -> list[str]:
        """The limits that changed the last step."""
        return [*self.gate.clamps, *self._clamps]

    def steer(self, now_ns: int) -> Sequence[float]:
        """The velocity to ask of the gate."""
        gate, lease, self._clamps = self.gate, self.lease, ()
        for source in self._obeyed.values():
            if (loss := source.loss(now_ns)) and gate.state == "enabled":
                self.events.append(("input_lost", loss))
                self._homing.let_go(f"{source.name} went silent")
                lease.end("client_lost", f"{source.name} went silent, so nobody could take over")
            if source.engaged(now_ns):
                self._yield_to(source, now_ns)
        if gate.state != "enabled":
            self._homing.let_go(gate.reason)
            lease.let_go(f"the {gate.noun} was {gate.state}: {gate.reason}")
            self.let_go("it is not enabled")
            self.source, self._obeyed = "none", self._inputs
            return gate.still
        if lease.expired(now_ns):
            lease.end("client_lost", "it went silent")
        if not (permitted := self._permitted(now_ns)):
            if lease.trajectory.active:
                self.events.append(("plan_dropped", "the hold-to-move button was let go"))
            lease.interrupt(now_ns)
        if (obstacle := gate.obstacle) and obstacle != self._obstacle:
            self.events.append(("limited", f"{obstacle}; move back the way you came"))
        if (near := gate.near) and near != self._near:
            self.events.append(("near", near))
        self._obstacle, self._near = obstacle, near
        self.source, velocity = "teleop" if self._obeyed else "none", self._by_hand(now_ns, permitted)
        if self._homing.engaged(now_ns):
            self.source, velocity = "home", self._obey(self._homing.goal(now_ns, self.gripper, permitted))
        elif lease.engaged(now_ns):
            self.source, velocity = lease.source, self._obey(lease.goal(now_ns, self.gripper, permitted))
        gate.by_hand = self.source == "teleop"
        return velocity if velocity and permitted else gate.still

    def _by_hand(self, now_ns: int, permitted: bool) -> Sequence[float]:
        """Each input asks nothing of the parts that it does not steer, so those of different parts add up."""
        velocity: Sequence[float] = ()
        taken = _NO_PARTS
        for source in reversed(self._obeyed.values()):
            goal = source.goal(now_ns, self.gripper, permitted)
            if goal is not NO_GOAL and (asked := self._obey(goal)) and not source.parts & taken:
                velocity, taken = stepped(velocity, asked, 1.0) if velocity else asked, taken | source.parts
        return velocity

    def _obey(self, goal: Goal) -> Sequence[float]:
        if goal.gripper is not None:
            self.gripper = goal.gripper
        if goal.clamps:
            self._clamps = (*self._clamps, *goal.clamps)
        return goal.velocity

    def _permitted(self, now_ns: int) -> bool:
        return not self._needs_hold or any(
            "hold_to_move" in source.actions and source.fresh(now_ns) for source in self._obeyed.values()
        )
