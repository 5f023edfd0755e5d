"""Who steers: each tick's wanted velocity comes from a puck, a leader arm, homing or a client."""

import math
from collections.abc import Collection, Mapping, Sequence

from recorder.motion.gate import Gate
from recorder.motion.leader import Hold, LeaderLink
from recorder.motion.lease import Lease
from recorder.motion.shaping import STILL
from recorder.motion.teleop import KEYBOARD, InputWatch, TeleopMap
from recorder.schema.action_space import ActionSpace
from recorder.schema.problems import Problem
from recorder.schema.targets import nearest_turn

_KEYBOARD_TIMEOUT_S = 0.3  # a browser keeps time less well than a puck
_WILDEST_AXIS = 2  # a hard push can read somewhat over 1, but more than this is in another unit
_HOME_TIMEOUT_NS = 60_000_000_000


class Pilot:
    """Chooses who steers an arm. A person's hand outranks homing, and homing outranks a client.

    A `scripted` input gives way to anyone. A leader arm is a hand only while its clutch has hold, since it
    has a place even when nobody touches it.
    """

    def __init__(
        self,
        gate: Gate,
        space: ActionSpace,
        inputs: Mapping[str, TeleopMap],
        *,
        scripted: Collection[str] = (),
        leader: LeaderLink | None = None,
    ) -> None:
        self.gate, self.space, self.leader = gate, space, leader
        if leader:  # its buttons and its silence count as a puck's do
            inputs = {**inputs, leader.name: TeleopMap(buttons=leader.mapping.buttons)}
        gripper = space.gripper_of(space.parts[0].device)
        self.gripper_at = space.span_of(gripper).start if gripper else None
        self.lease = Lease(gate, self.space)
        self.source = "none"
        self.gripper = 0.0
        self._gripper_clamped = False
        self.slow = False
        self.events: list[tuple[str, str]] = []  # (kind, text), for the caller to take
        self._watches = {name: InputWatch(m, gate.limits.input_timeout_s) for name, m in inputs.items()}
        self._inputs = self._watches  # those that are obeyed
        self._scripted = scripted
        self._needs_hold = any("hold_to_move" in m.buttons.values() for m in inputs.values())
        self._home: Sequence[float] | None = None
        self._home_deadline_ns = 0
        self._obstacle: str | None = None
        self._hold: Hold = "released"  # as it was last announced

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
        if not all(abs(value) <= _WILDEST_AXIS for value in axes):
            self.gate.latch(f"{name} gave {list(axes)}, but its axes run from -1 to 1; correct its driver")
        watch.trusted |= not watch.deflected  # a rest counts even if the next push arrives in the same tick
        if watch.deflected or "gripper" in pressed:
            self.take_over(name, now_ns)
        if "slow" in pressed:
            self.slow = not self.slow
        if "gripper" in pressed and self.gate.state == "enabled" and self._permitted(now_ns):
            self.gripper = 1.0 if self.gripper < 0.5 else 0.0

    def hear_leader(
        self,
        now_ns: int,
        capture_ns: int,
        joint: Sequence[float],
        gripper: float | None,
        actions: Sequence[str],
    ) -> None:
        """A report with no joints is the last word of a leader that has gone."""
        if self.leader and not joint:
            self.leader.release("it was lost")
        elif self.leader and self.leader.readings.add(capture_ns, joint, gripper):
            self.hear(self.leader.name, now_ns, capture_ns, capture_ns, (), actions)

    def take_hold(self, now_ns: int) -> str | None:
        """Have the arm follow its leader again, whoever has it now. Or say why not."""
        if self.leader is None:
            return None
        if self.gate.state != "enabled":
            return f"it is {self.gate.state}; run `recorder enable` first"
        if not self.leader.is_fresh(now_ns):
            return f"{self.leader.name} {self.leader.readings.fault or 'is silent; plug it in'}"
        self._end_home(f"{self.leader.name} took hold")
        self.take_over(self.leader.name, now_ns)
        self.leader.take_hold()
        return None

    def let_go(self, why: str) -> None:
        """Ignore the leader until the operator takes hold again."""
        if self.leader:
            self.leader.release(why)

    def _unscripted(self) -> dict[str, InputWatch]:
        return {name: watch for name, watch in self._watches.items() if name not in self._scripted}

    def take_keyboard(self) -> None:
        """Obey the keyboard from now on, and scripted inputs never again."""
        if KEYBOARD not in self._watches:
            self._watches[KEYBOARD] = InputWatch(TeleopMap(dead_zone=0), _KEYBOARD_TIMEOUT_S)
            self._inputs = self._watches = self._unscripted()

    def refusal(self, now_ns: int) -> str | None:
        """Why the inputs forbid `enable`."""
        if self.leader and self.gate.measured and (joint := self.leader.readings.joint):
            has, needs = len(joint), len(self.gate.measured.joint)
            if has != needs:
                return f"{self.leader.name} has {has} joints and the arm has {needs}; correct the rig file"
        for name, watch in self._inputs.items():
            if watch.fresh(now_ns) and (watch.deflected or watch.actions & {"gripper", "hold_to_move"}):
                return f"{name} is deflected or a button is held; let go of it"
        return None

    def go_home(self, now_ns: int, place: Sequence[float]) -> str | None:
        """Set off, or say why not."""
        if fault := self.lease.long_way(self.gate.target, place):
            same = [round(angle, 3) for angle in nearest_turn(place, self.gate.target)]
            is_allowed = all(a <= angle <= b for angle, (a, b) in zip(same, self.gate.ranges, strict=True))
            other_fix = f", or set home_joint_rad = {same}, which is the same place" * is_allowed
            return f"{fault}; turn it back with the pendant{other_fix}"
        self._home, self._home_deadline_ns = place, now_ns + _HOME_TIMEOUT_NS
        self.let_go("the arm was sent home")
        self.lease.interrupt(now_ns)
        return None

    def claim(self, client: str, source: str, sent_ns: int, now_ns: int) -> Problem | None:
        """Give a client control, or say why not. Scripted inputs then rest until the next `enable`."""
        is_new = self.lease.holder is None
        if is_new and (why := self._cannot_take_over(now_ns)):
            return Problem("no control", why)
        if refusal := self.lease.claim(client, source, sent_ns, now_ns):
            return refusal
        if is_new:
            self._inputs = self._unscripted()
            self.let_go(f"a {source} was given control")
            self.events.append(("claimed", f"{source} {client} has control"))
        return None

    def _cannot_take_over(self, now_ns: int) -> str | None:
        """A client gets the arm only while a touch would be seen as a takeover."""
        for name, watch in self._unscripted().items():
            if watch.fresh(now_ns) and watch.deflected:
                return f"{name} is deflected; let go of it"
            if watch.heard and name != KEYBOARD and not watch.fresh(now_ns):
                return f"{name} is silent, so nobody could take over; plug it in"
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
        if client == self.lease.holder and self._home is not None:
            return Problem("busy", "the arm is on its way home")
        if client == self.lease.holder and not self._permitted(now_ns):
            return Problem("busy", "the hold-to-move button is not held")
        refusal = self.lease.offer(client, sent_ns, now_ns, times_ns, targets)
        return self.lease.commit(client, now_ns) if commit and targets and not refusal else refusal

    def release(self, client: str) -> None:
        if client == self.lease.holder:
            self._end_lease("released", "it gave up control")

    def hand_back(self, now_ns: int) -> str | None:
        if self.lease.taken_over:
            if refusal := self._cannot_take_over(now_ns):
                return refusal
            self.lease.taken_over = False
            self.let_go("the arm was handed back")
            self.lease.interrupt(now_ns)
            self.events.append(("handed_back", f"the {self.lease.source} has control again"))
        return None

    def take_over(self, name: str, now_ns: int) -> None:
        if self.lease.holder and not self.lease.taken_over:
            self.lease.taken_over = True
            self.lease.interrupt(now_ns)
            self.events.append(("taken_over", f"{name} took over; `recorder hand-back` returns control"))

    def _end_lease(self, kind: str, why: str) -> None:
        if self.lease.holder:
            self.events.append((kind, f"{self.lease.source} {self.lease.holder}: {why}"))
            self.lease.end(why)

    @property
    def commander(self) -> str:
        """Who meant the last target. Nobody did while the arm stood for its leader, or went to meet it."""
        is_unled = self.leader and self.leader.hold != "tracking" and KEYBOARD not in self._inputs
        return "none" if self.source == "teleop" and is_unled else self.source

    @property
    def clamps(self) -> list[str]:
        """The limits that changed the last step."""
        return [
            *self.gate.clamps,
            *["gripper"] * self._gripper_clamped,
            *(self.leader.clamps if self.leader else ()),
        ]

    def steer(self, now_ns: int) -> Sequence[float]:
        """The velocity to ask of the gate."""
        gate, twist, self._gripper_clamped = self.gate, self._steer_by_puck(now_ns), False
        if gate.state != "enabled":
            self._end_home(gate.reason)
            self._end_lease("released", f"the arm was {gate.state}: {gate.reason}")
            self.let_go("the arm is not enabled")
            self.source, self._inputs, self._hold = "none", self._watches, "released"
            return gate.still
        if self.lease.expired(now_ns):
            self._end_lease("client_lost", "it went silent")
        permitted = self._permitted(now_ns)
        if not permitted:
            if self.lease.trajectory.active:
                self.events.append(("plan_dropped", "the hold-to-move button was let go"))
            self.lease.interrupt(now_ns)
        self._report_obstacle()
        was_homing, self.source = self.source == "home", "teleop" if self._inputs else "none"
        velocity = self._steer_by_leader(now_ns, permitted) or gate.from_twist(twist)
        if self._home is not None:
            self.source, velocity = "home", self._steer_home(now_ns, self._home, was_homing)
        elif self.lease.holder and not self.lease.taken_over:
            passed = self.lease.trajectory.pass_waypoints(now_ns)
            if passed and self.gripper_at:
                asked = passed.target[self.gripper_at]
                self.gripper = min(max(asked, 0.0), 1.0)
                self._gripper_clamped = self.gripper != asked
            elif (awaited := self.lease.trajectory.awaited) and self.gripper_at:
                self._gripper_clamped = awaited.target[self.gripper_at] != self.gripper
            self.source, velocity = self.lease.source, self.lease.trajectory.velocity(now_ns)
        gate.by_hand = self.source == "teleop"
        return velocity if permitted else gate.still

    def _report_obstacle(self) -> None:
        obstacle = self.gate.obstacle
        if obstacle and obstacle != self._obstacle:
            self.events.append(("limited", f"{obstacle}; move back the way you came"))
        self._obstacle = obstacle

    def _steer_by_puck(self, now_ns: int) -> Sequence[float]:
        twist: Sequence[float] = STILL
        for name, watch in self._inputs.items():
            # The keyboard speaks only while a key is down, so its silence at rest is no loss.
            lost = watch.check(now_ns) and (name != KEYBOARD or watch.deflected)
            if lost and self.gate.state == "enabled":
                is_leader = self.leader and name == self.leader.name
                self.events.append(
                    ("input_lost", f"{name} went silent" + "; let go of it to go on" * (not is_leader))
                )
                self._end_home(f"{name} went silent")
                self._end_lease("client_lost", f"{name} went silent, so nobody could take over")
            if watch.deflected and watch.fresh(now_ns):
                self._end_home(f"{name} was touched")
                self.let_go(f"{name} was touched")
            if watch.trusted and watch.deflected:
                twist = [v * watch.mapping.slow_factor for v in watch.twist] if self.slow else watch.twist
        return twist

    def _steer_by_leader(self, now_ns: int, permitted: bool) -> Sequence[float]:
        """Empty unless the arm is following its leader."""
        gate, leader, arm = self.gate, self.leader, self.gate.measured
        if leader is None or arm is None:
            return ()
        goal = leader.goal(now_ns, gate.target_joints(arm), may_start=not gate.moving, may_go=permitted)
        if self.gripper_at:
            self.gripper = leader.gripper(self.gripper)
        if leader.hold != self._hold:
            gaps_rad, text = self.leader_summary(now_ns)
            fell_back = (self._hold, leader.hold) == ("tracking", "waiting") and gaps_rad and permitted
            fell_back = fell_back or (leader.hold == "released" and leader.failed)
            self.events.append(("left_behind" if fell_back else "leader", text))
            self._hold = leader.hold
        if not goal:
            return ()
        # With no guess at the leader's speed, the follower trails it a little and never overshoots it.
        place = gate.place_at(goal, arm)
        return gate.follow(place, place, 1.0, place, stops=True)

    def leader_summary(self, now_ns: int) -> tuple[Sequence[float], str]:
        """How far the leader is ahead on each joint, and a sentence about that."""
        gate, arm = self.gate, self.gate.measured
        if not (self.leader and arm and gate.kinematics):
            return (), ""
        gaps_rad = self.leader.gaps_rad(
            gate.target_joints(arm) if gate.state == "enabled" else arm.joint, now_ns
        )
        return gaps_rad, self.leader.summary(gate.kinematics.joint_names, gaps_rad)

    def _permitted(self, now_ns: int) -> bool:
        return not self._needs_hold or any(
            "hold_to_move" in watch.actions and watch.fresh(now_ns) for watch in self._inputs.values()
        )

    def _steer_home(self, now_ns: int, home: Sequence[float], under_way: bool) -> Sequence[float]:
        velocity = self.gate.homewards(home)
        if math.hypot(*velocity) < 1e-3:
            self._end_home("")
        elif under_way and (blockage := self.gate.blockage):
            self._end_home(f"{blockage}; steer round it by hand")
        elif now_ns > self._home_deadline_ns:
            self._end_home("the arm did not get there in 60 s")
        return self.gate.still if self._home is None else velocity

    def _end_home(self, why_not_there: str) -> None:
        if self._home is not None:
            self._home = None
            self.events.append(("home_ended", why_not_there))
