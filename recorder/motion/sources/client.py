"""A client's hold on a device: who has it, whether a person has taken over, and what it may ask."""

from collections.abc import Mapping, Sequence

from recorder.motion.gates.gate import Gate
from recorder.motion.sources.source import Goal, GoalSource
from recorder.motion.sources.trajectory import Trajectory, Waypoint
from recorder.schema.action_space import ActionSpace
from recorder.schema.actions import MAX_ACTIONS
from recorder.schema.problems import Problem
from recorder.schema.targets import impossible, long_way

_HORIZON_S = 10
_COMMIT_GRACE_NS = 100_000_000
_MIN_STEP_NS = 1_000_000
_TAKEN_OVER = Problem("taken over", "the operator has the arm until it is handed back")


class Lease(GoalSource):
    """Lets one client at a time plan an arm's motion. A refusal's code is the `kind` that the client sees."""

    def __init__(self, gate: Gate, space: ActionSpace) -> None:
        super().__init__(gate)
        self.holder: str | None = None
        self.source = "policy"
        self.taken_over = False
        self.trajectory = Trajectory(space.places, gate)
        self.rehearsed_joints: list[Sequence[float]] = []  # at each target of the last rehearsal
        self._space = space
        self._offer: list[Waypoint] = []  # a chunk that was found good, until the other arms have agreed
        self._rehearsed: Sequence[float] = ()
        self._heard_ns = 0
        self._since_ns = 0  # actions sent before this were planned for another state of the world
        self._ended = ("", "")  # the last holder, and why it lost control

    def claim(self, client: str, source: str, sent_ns: int, now_ns: int) -> Problem | None:
        if self.gate.state != "enabled":
            return Problem(
                "no control",
                f"the {self.gate.noun} is {self.gate.state} ({self.gate.reason})",
                "enable it first",
            )
        if self.holder not in (None, client):
            return Problem("no control", f"another client ({self.holder}) has control")
        if self._is_old(sent_ns, now_ns):
            return Problem("late", "the request was held up")
        if self.holder is None:
            self.holder, self.source, self._heard_ns, self._since_ns = client, source, sent_ns, now_ns
        return None

    def _is_old(self, sent_ns: int, now_ns: int) -> bool:
        return now_ns - sent_ns > self.gate.limits.client_timeout_s * 1e9

    def hear(self, client: str, sent_ns: int) -> None:
        if client == self.holder:
            self._heard_ns = max(self._heard_ns, sent_ns)

    def expired(self, now_ns: int) -> bool:
        return self.holder is not None and self._is_old(self._heard_ns, now_ns)

    def engaged(self, now_ns: int) -> bool:
        return self.holder is not None and not self.taken_over

    def goal(self, now_ns: int, gripper: float, permitted: bool) -> Goal:
        passed, wanted, is_clamped = self.trajectory.pass_waypoints(now_ns), None, False
        if self.gate.has_gripper and passed:
            wanted = min(max(passed.target[-1], 0.0), 1.0)
            is_clamped = wanted != passed.target[-1]
        elif self.gate.has_gripper and (awaited := self.trajectory.awaited):
            is_clamped = awaited.target[-1] != gripper
        return Goal(self.trajectory.velocity(now_ns), wanted, ("gripper",) if is_clamped else ())

    def release(self, client: str) -> None:
        if client == self.holder:
            self.let_go("it gave up control")

    def let_go(self, why: str) -> None:
        self.end("released", why)

    def end(self, event: str, why: str) -> None:
        if self.holder:
            self.events.append((event, f"{self.source} {self.holder}: {why}"))
            self._ended, self.holder, self.taken_over = (self.holder, why), None, False
            self._forget_plan()

    def interrupt(self, now_ns: int) -> None:
        self._since_ns = now_ns
        self._forget_plan()

    def _forget_plan(self) -> None:
        self.trajectory.clear()
        self._offer = []

    def _cannot_act(self, client: str) -> Problem | None:
        if client != self.holder:
            why = f" ({self._ended[1]})" if self._ended[0] == client else ""
            return Problem("no control", f"this client does not have it{why}")
        return _TAKEN_OVER if self.taken_over else None

    def offer(
        self,
        client: str,
        sent_ns: int,
        now_ns: int,
        times_ns: Sequence[int],
        targets: Sequence[Sequence[float]],
    ) -> Problem | None:
        """Check a whole chunk, and keep it for `commit`. An empty one drops what was planned."""
        if refusal := self._cannot_act(client):
            return refusal
        self._offer = []
        if not times_ns and not targets:
            self.trajectory.clear()
            return None
        if len(times_ns) != len(targets) or len(targets) > MAX_ACTIONS:
            return Problem("malformed", f"expected a time for each action, and at most {MAX_ACTIONS}")
        if sent_ns < self._since_ns:
            return Problem("late", "the chunk was sent before control last changed hands")
        if times_ns[0] <= now_ns:
            return Problem(
                "late", f"the chunk came {(now_ns - times_ns[0]) / 1e6:.0f} ms after its first time"
            )
        here = Waypoint(now_ns, self.gate.target)
        points = [Waypoint(*pair) for pair in zip(times_ns, targets, strict=True)]
        before = self.trajectory.last_before(points) or here
        for index, point in enumerate(points):
            if index and point.time_ns - points[index - 1].time_ns < _MIN_STEP_NS:
                return Problem("malformed", f"times must rise by 1 ms or more (action {index})")
            if fault := self._fault(points[index - 1] if index else before, point, now_ns):
                return Problem(fault.code, f"{fault.what} (action {index})")
        self._offer = points
        return None

    def commit(self, client: str, now_ns: int) -> Problem | None:
        """Follow the chunk that was last offered."""
        if refusal := self._cannot_act(client):
            return refusal
        points, self._offer = self._offer, []
        if not points or now_ns > points[0].time_ns + _COMMIT_GRACE_NS:
            return Problem("late", "the chunk was held up or interrupted before every arm had taken it")
        self.trajectory.extend(Waypoint(now_ns, self.gate.target), points)
        return None

    def rehearse(
        self,
        client: str,
        targets: Sequence[Sequence[float]],
        others: Mapping[str, Sequence[Sequence[float]]] | None = None,
    ) -> Problem | None:
        """Say why the gate would stop short on a path, without moving.

        Each call goes on from the last, and one with no targets starts again from where the arm is.
        `others` has the joints that other arms would have at each target.
        """
        gate, arm, self.rehearsed_joints = self.gate, self.gate.measured, []
        if (refusal := self._cannot_act(client)) or arm is None:
            return refusal
        if not targets or not self._rehearsed:
            self._rehearsed = gate.target
            gate.begin_rehearsal(arm)
        for index, target in enumerate(targets[:MAX_ACTIONS]):
            if problem := self._nonsense(target):
                return problem
            if fault := self.long_way(self._rehearsed, target) or gate.rehearse(target[: len(gate.still)]):
                return Problem("far", fault)
            beside = {name: path[index] for name, path in (others or {}).items() if index < len(path)}
            if fault := gate.rehearse_links(beside):
                return Problem("far", fault)
            self._rehearsed = target
            self.rehearsed_joints.append(gate.rehearsed_joint)
        return None

    def _nonsense(self, target: Sequence[float]) -> Problem | None:
        if fault := self._space.fault(target):
            return Problem("malformed", fault)
        here, ranges = self.gate.target, self.gate.ranges
        faults = (impossible(part, target[at], here[at], ranges[at]) for part, at in self._space.places)
        return next((Problem("far", fault) for fault in faults if fault), None)

    def long_way(self, start: Sequence[float], end: Sequence[float]) -> str | None:
        gate = self.gate
        faults = (
            long_way(part, start[at], end[at], gate.ranges[at], gate.joint_names if part.is_arm else ())
            for part, at in self._space.places
        )
        return next(filter(None, faults), None)

    def _fault(self, before: Waypoint, point: Waypoint, now_ns: int) -> Problem | None:
        if problem := self._nonsense(point.target):
            return problem
        if point.time_ns - now_ns > _HORIZON_S * 1e9:
            return Problem("malformed", f"times must lie within the next {_HORIZON_S} s")
        if fault := self.long_way(before.target, point.target):
            return Problem("far", fault)
        span_s = (point.time_ns - before.time_ns) / 1e9
        for part, at in self._space.places:
            if step := part.too_far(before.target[at], point.target[at], span_s, self.gate.limits_of(part)):
                return Problem("far", f"{step} is beyond the speed limits")
        return None
