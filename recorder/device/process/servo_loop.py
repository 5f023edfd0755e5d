"""The arm's process: read, gate, command, publish. Nothing here waits on a disk, a camera or the daemon."""

import contextlib
import itertools
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence

from recorder.bus.clock import ClockMap
from recorder.bus.messages import ArmStatus, ClientRequest, Input, LeaderStatus, Order, Sample
from recorder.bus.sockets import DAEMON, Subscriber, client_address, device_address
from recorder.device.driver import Arm
from recorder.device.process.arm_report import ArmReport
from recorder.device.process.engagement import Engagement
from recorder.device.process.force_sensor import ForceSensor
from recorder.device.process.gripper_thread import GripperThread
from recorder.device.process.lifeline import Lifeline, say_last_words
from recorder.device.process.priority import run_in_real_time
from recorder.device.process.values import state_sizes, state_values
from recorder.device.settings import ArmSettings, Launch, action_space
from recorder.motion.gate import Gate, Measured
from recorder.motion.joint_gate import JointGate
from recorder.motion.leader import LeaderLink
from recorder.motion.pilot import Pilot
from recorder.motion.pose_gate import PoseGate, headroom
from recorder.motion.teleop import KEYBOARD
from recorder.schema.problems import Problem

_PROBE_EVERY, _PROBE_CLEARANCE_NS, _GOLDEN_RATIO = 6, 300_000, 0.618034
_ORDER_LIFE_NS = 2_000_000_000  # an order to move that was held up longer would be a surprise
_GRIPPER_DOUBT_NS = 30_000_000


def run_arm(arm: Arm, settings: ArmSettings, launch: Launch, lifeline: Lifeline) -> None:
    loop = ServoLoop(arm, settings, launch, lifeline)
    sys.setswitchinterval(0.0002)
    run_in_real_time()
    period_ns = round(1e9 / arm.options.rate_hz)
    due_ns = time.monotonic_ns() // period_ns * period_ns  # so that the raw log shows how late each tick was
    try:
        for count in itertools.count():
            if lifeline.stopping:
                break
            loop.tick()
            now_ns = time.monotonic_ns()
            due_ns += period_ns * (1 + max(now_ns - due_ns, 0) // period_ns)  # skip missed ticks
            if count % _PROBE_EVERY == 0:
                # Polled at its own rate, a controller's packets would all look late by the same part of a
                # period. An extra look at an ever different moment shows the clock map when they really come.
                share = count // _PROBE_EVERY * _GOLDEN_RATIO % 1
                time.sleep(max(due_ns - now_ns - _PROBE_CLEARANCE_NS, 0) * share / 1e9)
                loop.sense()
            time.sleep(max(due_ns - time.monotonic_ns(), 0) / 1e9)
    except Exception as error:
        # Neither blocks, whereas releasing a lost arm may hang or crash and take the cause with it.
        say_last_words(error)
        loop.fail(str(Problem.of(error, "down")))
        raise
    finally:
        signal.alarm(2)
        with contextlib.suppress(Exception):  # the first error is the one to report
            arm.release()


def _gate_for(arm: Arm, settings: ArmSettings) -> tuple[Gate, Callable[[Sequence[float]], None]]:
    """The gate of the rig's action space, and the driver's method that takes its targets."""
    limits, period_s, kinematics = settings.safety, 1 / arm.options.rate_hz, arm.kinematic_model()
    if settings.action == "joint":
        assert kinematics is not None  # the rig was refused otherwise
        return JointGate(
            limits, period_s, kinematics, arm.joint_limits_rad, sag_rad=arm.sag_rad
        ), arm.servo_joint
    gate = PoseGate(limits, period_s, sag_rad=arm.sag_rad)
    if kinematics:
        gate.use_geometry(kinematics, arm.joint_limits_rad)
    return gate, arm.servo


class ServoLoop:
    """One arm's tick: read its state, hear orders and inputs, pass the gate, command it, and publish."""

    def __init__(self, arm: Arm, settings: ArmSettings, launch: Launch, lifeline: Lifeline):
        self._arm, self._lifeline, self._out, self._name = arm, lifeline, lifeline.publisher, lifeline.name
        self._gate, self._servo = _gate_for(arm, settings)
        timeout_s = settings.safety.input_timeout_s
        leader = next(
            (LeaderLink(name, mapping, timeout_s) for name, mapping in launch.leaders.items()), None
        )
        space = action_space(arm, settings.action)
        self._pilot = Pilot(self._gate, space, launch.inputs, scripted=launch.scripted, leader=leader)
        self._report = ArmReport(self._name, self._out, self._pilot)
        self._sizes, self._extras = state_sizes(arm), {extra.name: extra for extra in arm.extras()}
        lifeline.arm_status = self._status
        self._takes_keyboard = arm.simulated and launch.index == 0
        self._clock = ClockMap(round(settings.latency_s * 1e9))
        self._inbox = Subscriber(
            arm.context.runtime_dir,
            [DAEMON, *map(device_address, (*launch.inputs, *launch.leaders))],
            bind=client_address(self._name),
        )
        self._gripper = GripperThread(gripper) if (gripper := arm.gripper()) else None
        self._gripper_rest = 0.0
        self._force = ForceSensor(arm, launch.wrench_offset, self._report)
        self._engagement = Engagement(arm, self._gripper, self._pilot, self._report, lifeline)
        self._first_place: Sequence[float] = ()  # a simulated arm's home, unless the rig gives one
        self._homing: Order | None = None
        self._leader_sequence = 0

    def tick(self) -> None:
        self.sense()
        now_ns = self._listen()
        self._watch_gripper(now_ns)
        self._force.tend(now_ns)
        self._engagement.go_on(now_ns)
        asked = self._pilot.steer(now_ns)
        target = self._gate.step(now_ns, asked)
        if target is not None:
            self._servo(target)
        elif not self._engagement.order:
            self._engagement.release()
        self._drive_gripper(enabled=target is not None)
        self._publish(now_ns, target, asked)

    def fail(self, why: str) -> None:
        """Tell the daemon why this process is about to end."""
        self._gate.latch(why)
        self._engagement.end(why)
        self._report.urgent = True
        self._publish(time.monotonic_ns(), None, ())

    def sense(self) -> None:
        state = self._arm.read()
        if state is None:
            return
        arrival_ns = time.monotonic_ns()
        capture_ns, fallback = self._clock.map(state.device_ns, arrival_ns)
        values = state_values(state, self._sizes, self._extras)
        gate, arm, pose, joint = self._gate, self._arm, values["eef_pose"], values["joint"]
        measured = Measured(capture_ns, pose, values["eef_pose_vel"], (), state.stop, 1.0, joint)
        measured.joint_vel, measured.holding = values["joint_vel"], state.holding
        if arm.has_wrench:
            values["wrench"] = self._force.read(state, values["wrench"])
            measured.wrench = self._force.filter.add(values["wrench"], capture_ns)
        if gate.kinematics is None:
            ranges, margin_rad = gate.limits.joint_ranges(arm.joint_limits_rad), gate.limits.joint_margin_rad
            measured.headroom = headroom(joint, ranges, margin_rad, arm.singularity_margin(joint))
        gate.observe(measured)
        if arm.simulated and not (self._first_place or gate.limits.home_pose):
            self._first_place = tuple(gate.place_of(measured))
        self._out.add(
            Sample(
                stream=self._name,
                capture_ns=capture_ns,
                arrival_ns=arrival_ns,
                values=values,
                device_ns=state.device_ns,
                clock_fallback=fallback,
            )
        )

    def _listen(self) -> int:
        messages = self._inbox.receive()
        now_ns = time.monotonic_ns()
        for m in messages:
            if isinstance(m, Input) and self._pilot.leader and m.stream == self._pilot.leader.name:
                # A driver's last word can die with it, but its successor always counts from 1 again.
                if m.sequence <= self._leader_sequence:
                    self._pilot.leader.release("its driver restarted")
                self._leader_sequence = m.sequence
                self._pilot.hear_leader(now_ns, m.capture_ns, m.joint, m.gripper, m.actions)
            elif isinstance(m, Input):
                if m.stream == KEYBOARD and self._takes_keyboard:
                    self._pilot.take_keyboard()
                self._pilot.hear(m.stream, now_ns, m.capture_ns, m.report_ns, m.axes, m.actions)
            elif isinstance(m, Order):
                self._gate.daemon_ns = m.capture_ns
                if m.pid == os.getpid():
                    self._obey(m, now_ns)
            elif isinstance(m, ClientRequest):
                self._serve(m, now_ns)
        return now_ns

    def _serve(self, plan: ClientRequest, now_ns: int) -> None:
        pilot, refusal = self._pilot, None
        pilot.lease.hear(plan.client, plan.capture_ns)
        if plan.verb == "alive":
            return
        if plan.verb == "claim":
            refusal = pilot.claim(plan.client, plan.source, plan.capture_ns, now_ns)
        elif plan.verb == "release":
            pilot.release(plan.client)
        elif plan.verb == "rehearse":
            refusal = pilot.lease.rehearse(plan.client, plan.targets)
        elif plan.verb == "commit":
            refusal = pilot.lease.commit(plan.client, now_ns)
            self._report.echo(plan, refusal, now_ns)
        else:
            chunk = plan.times_ns, plan.targets
            refusal = pilot.schedule(
                plan.client, plan.capture_ns, now_ns, *chunk, commit=plan.verb == "actions"
            )
            self._report.echo(plan, refusal, now_ns)
        self._report.answer(plan, refusal)

    def _obey(self, order: Order, now_ns: int) -> None:
        gate = self._gate
        if (
            order.name in ("enable", "home", "hand_back", "take_hold", "zero")
            and now_ns - order.capture_ns > _ORDER_LIFE_NS
        ):
            self._report.answer(order, "the order arrived too late; give it again")
        elif order.name == "enable":
            self._engagement.begin(order, now_ns)
        elif order.name == "home":
            self._begin_homing(order, now_ns)
        elif order.name == "zero":
            self._force.begin_zeroing(order, now_ns)
        elif order.name == "drop_plan":  # another arm has stopped following the client
            self._pilot.lease.interrupt(now_ns)
        elif order.name == "take_over":  # a person who has one arm should not have to watch the other
            self._pilot.take_over(order.text, now_ns)
        elif order.name == "hand_back":
            self._report.answer(order, self._pilot.hand_back(now_ns))
        elif order.name == "take_hold":
            self._report.answer(order, self._pilot.take_hold(now_ns))
        else:
            if order.name == "reset":
                gate.reset()
            elif order.name == "let_go":
                self._pilot.let_go("the clutch has let go")
            else:
                gate.latch(order.text) if order.name == "latch" else gate.disable()
                self._engagement.end("it was stopped meanwhile")
            self._report.answer(order)

    def _begin_homing(self, order: Order, now_ns: int) -> None:
        gate, limits = self._gate, self._gate.limits
        home = gate.measured and (gate.home(gate.measured) or self._first_place)
        if not (limits.home_pose or home):
            key = "home_joint_rad" if isinstance(gate, JointGate) else "home_pose"
            self._report.answer(
                order, f"it has no home; set devices.{self._name}.safety.{key} in the rig file"
            )
        elif gate.state != "enabled":
            self._report.answer(order, f"it is {gate.state}; run `recorder enable` first")
        elif not home:
            self._report.answer(order, "its joints cannot reach home_pose from here; set home_joint_rad")
        elif self._homing:
            self._report.answer(order, "it is already on its way")
        elif refusal := self._pilot.go_home(now_ns, home):
            self._report.answer(order, refusal)
        else:
            self._homing = order

    def _watch_gripper(self, now_ns: int) -> None:
        gripper, gate = self._gripper, self._gate
        if gripper and gripper.fatal:
            raise gripper.fatal
        if gripper is None or (failed_ns := gripper.failed_ns) is None:
            return
        # An emergency stop or a lost link takes the gripper with it, so a later state names the cause.
        cause = gate.hazard(now_ns)
        if cause is None and gate.measured and gate.measured.capture_ns > failed_ns + _GRIPPER_DOUBT_NS:
            cause = gripper.problem
        self._engagement.end(cause or gripper.problem or "")
        if cause:
            gate.latch(cause)
            gripper.retry()

    def _drive_gripper(self, *, enabled: bool) -> None:
        gripper = self._gripper
        if gripper is None:
            return
        if not enabled:
            # The target follows the fingers, so that enabling asks for nothing new.
            gripper.goal = None
            self._pilot.gripper = self._gripper_rest = gripper.position
        elif gripper.goal is not None or self._pilot.gripper != self._gripper_rest:
            gripper.goal = self._pilot.gripper
        while gripper.samples:
            at_ns, position = gripper.samples.popleft()
            stream = f"{self._name}/gripper"
            self._out.add(
                Sample(stream=stream, capture_ns=at_ns, arrival_ns=at_ns, values={"gripper": [position]})
            )

    def _publish(self, now_ns: int, target: Sequence[float] | None, asked: Sequence[float]) -> None:
        report = self._report
        for kind, text in report.events(now_ns):
            if kind == "home_ended" and self._homing:
                report.answer(self._homing, text)
                self._homing = None
        report.command(now_ns, target, asked)
        self._lifeline.beat(now_ns, at_once=report.urgent)
        report.flush(now_ns)

    def _status(self) -> ArmStatus:
        gate, leader = self._gate, self._pilot.leader
        now_ns = time.monotonic_ns()
        summary = self._pilot.leader_summary(now_ns)
        return ArmStatus(
            gate=gate.state,
            gate_reason=gate.reason,
            enable_refusal=self._engagement.refusal(now_ns),
            hears_daemon=gate.daemon_ns is not None,
            robot_stop=gate.measured.stop if gate.measured else None,
            gripper_problem=self._gripper.problem if self._gripper else None,
            pose=list(gate.measured.pose) if gate.measured else None,
            joint=list(gate.measured.joint) if gate.measured else None,
            leader=LeaderStatus(leader.hold, *summary) if leader else None,
            limited_by=gate.obstacle,
            controller=self._arm.controller_settings(),
            wrench_offset=tuple(self._force.offset),
            was_enabled=bool(gate.target),
            driven=gate.moving and self._pilot.source == "teleop",
            homing=self._homing is not None,
            control=self._pilot.source,
            taken_over=self._pilot.lease.taken_over,
            slow=self._pilot.slow,
            realtime=os.sched_getparam(0).sched_priority > 0,
        )
