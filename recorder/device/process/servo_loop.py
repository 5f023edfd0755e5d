"""An arm's or an actuator's process: read, gate, command, publish. Nothing here waits on anything else."""

import contextlib
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

from recorder.bus.bell import Bell, ring
from recorder.bus.messages import ArmStatus, ClientRequest, Input, LeaderStatus, Order, Whereabouts
from recorder.bus.sockets import (
    DAEMON,
    Publisher,
    Subscriber,
    client_address,
    device_address,
    neighbour_address,
)
from recorder.device.driver import Arm, MovingDriver, gripper_of
from recorder.device.pace import Pace
from recorder.device.process.arm_report import ArmReport
from recorder.device.process.bodies import ArmBody, body_of
from recorder.device.process.engagement import Engagement
from recorder.device.process.lifeline import Lifeline, say_last_words
from recorder.device.process.neighbours import Neighbours
from recorder.device.process.priority import run_in_real_time
from recorder.device.settings import Launch
from recorder.device.state_clock import StateClock, gripper_sample
from recorder.motion.pilot import Pilot
from recorder.motion.sources.keyboard import KEYBOARD, Keyboard
from recorder.schema.problems import Problem

_ORDER_LIFE_NS = 2_000_000_000  # an order to move that was held up longer would be a surprise
_GRIPPER_DOUBT_NS = 30_000_000


def run_servo(driver: MovingDriver, launch: Launch, lifeline: Lifeline) -> None:
    folder, neighbours = driver.context.runtime_dir, launch.other_bases
    # The daemon comes last, so that an order is judged by all that the inputs have said.
    addresses = [*map(device_address, launch.inputs), *map(neighbour_address, neighbours), DAEMON]
    inbox = Subscriber(folder, addresses, bind=client_address(launch.name))
    bell = Bell(folder, device_address(launch.name))
    to_neighbours = Publisher(folder, neighbour_address(launch.name), queue_packets=8) if neighbours else None
    loop = ServoLoop(
        driver, launch, lifeline, inbox, time.monotonic_ns, to_neighbours, partial(ring, folder, DAEMON)
    )
    if loop.body.gripper:
        loop.body.gripper.start()
    sys.setswitchinterval(0.0002)
    run_in_real_time()
    gripper = gripper_of(driver) if isinstance(driver, Arm) else None
    rates_hz = driver.options.rate_hz, gripper.rate_hz if gripper else math.inf
    pace = Pace(*rates_hz, launch.settings["max_age_s"], time.monotonic_ns())
    try:
        while not lifeline.stopping:
            loop.tick()
            now_ns = time.monotonic_ns()
            loop.is_resting = pace.rests(
                now_ns, is_needed=loop.is_needed or lifeline.publisher.subscribers > 1
            )
            if loop.is_resting:
                until_ns = loop.rest_until_ns(min(now_ns + pace.rest_ns, lifeline.due_ns))
                bell.wait((until_ns - now_ns) / 1e9)
                continue
            due_ns = pace.next_tick_ns(now_ns)
            if probe_ns := pace.probe_ns(now_ns, due_ns):
                time.sleep((probe_ns - now_ns) / 1e9)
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
            loop.body.release()


class ServoLoop:
    """One device's tick: read its state, hear orders and inputs, pass the gate, command it, and publish.

    It reads no clock, opens no socket and starts no thread but those that it is given.
    """

    def __init__(
        self,
        driver: MovingDriver,
        launch: Launch,
        lifeline: Lifeline,
        inbox: Subscriber,
        clock_ns: Callable[[], int],
        to_neighbours: Publisher | None = None,
        wake_daemon: Callable[[], None] = lambda: None,
    ) -> None:
        self._driver, self._inbox, self._clock_ns = driver, inbox, clock_ns
        self._wake_daemon = wake_daemon
        self._lifeline, self._out, self._name = lifeline, lifeline.publisher, launch.name
        self.body = body = body_of(driver, launch, clock_ns)
        self._gate, self._gripper, self._force = body.gate, body.gripper, body.force
        inputs = [each.source(name, body.gate) for name, each in launch.inputs.items()]
        self._pilot = Pilot(body.gate, body.space, inputs)
        self._keyboard = Keyboard(body.gate) if launch.takes_keyboard else None
        self._report = ArmReport(self._name, self._out, self._pilot, clock_ns)
        self._engagement = Engagement(body, self._pilot, self._report, lifeline, clock_ns)
        self._state_clock = StateClock(self._name, launch.settings["latency_s"])
        self._homing: Order | None = None
        self._neighbours: Neighbours | None = None
        if to_neighbours and isinstance(body, ArmBody):
            self._neighbours = Neighbours(self._name, body, to_neighbours)
        lifeline.arm_status = self._status
        self.is_resting = False  # set by whoever paces it
        self._was_asked = False
        self._gives_every_state = type(driver).read_all is not MovingDriver.read_all

    @property
    def is_needed(self) -> bool:
        """Whether the last tick had any use for the full rate. A driver's queue of states always has."""
        gate = self._gate
        return (
            gate.state == "enabled"
            or self._was_asked
            or self._engagement.order is not None
            or gate.daemon_ns is None
            or self._gives_every_state
        )

    def rest_until_ns(self, latest_ns: int) -> int:
        """Other arms must hear from one that rests as often as ever."""
        return (
            min(latest_ns, self._neighbours.next_word_ns(self._clock_ns())) if self._neighbours else latest_ns
        )

    def tick(self) -> None:
        self.sense()
        now_ns, pilot = self._listen(), self._pilot
        if self._gripper:
            self._watch_gripper(now_ns)
        if self._force:
            for order, refusal in self._force.tend(now_ns):
                self._report.answer(order, refusal)
        if self._engagement.order:
            pilot.gripper = self.body.rest_gripper()
            self._engagement.go_on(now_ns)
        asked = pilot.steer(now_ns)
        target = self._gate.step(now_ns, asked)
        if target is not None:
            self.body.servo(target, pilot.gripper)
        else:
            pilot.gripper = self.body.rest_gripper()  # so that enabling asks for nothing new
            if not self._engagement.order:
                self._engagement.release()
        if self._neighbours:
            self._neighbours.tell(now_ns)
        self._publish(now_ns, target, asked)

    def fail(self, why: str) -> None:
        """Tell the daemon why this process is about to end."""
        self._gate.latch(why)
        self._engagement.end(why)
        self._report.urgent = True
        self._publish(self._clock_ns(), None, ())

    def sense(self) -> None:
        if self.is_resting and self._force:
            self._force.filter.forget()  # or it would lag by several rests
        for state in self._driver.read_all():
            sample = self._state_clock.sample(state, self._clock_ns())
            sample.values = self.body.measure(state, sample.capture_ns)
            sample.resting = self.is_resting
            self._out.add(sample)

    def _listen(self) -> int:
        messages = self._inbox.receive()
        now_ns, self._was_asked = self._clock_ns(), False
        for m in messages:
            if isinstance(m, Input):
                if m.stream == KEYBOARD and self._keyboard:
                    self._pilot.admit(self._keyboard)
                # A press has not gone stale merely because it waited out a rest.
                self._pilot.hear(m.stream, m, min(m.arrival_ns, now_ns) if self.is_resting else now_ns)
            elif isinstance(m, Order):
                self._gate.daemon_ns = m.capture_ns
                if m.pid == os.getpid():
                    self._was_asked = True
                    self._obey(m, now_ns)
            elif isinstance(m, ClientRequest):
                self._was_asked = True
                self._serve(m, now_ns)
            elif isinstance(m, Whereabouts) and self._neighbours:
                self._neighbours.hear(m)
        return now_ns

    def _serve(self, plan: ClientRequest, now_ns: int) -> None:
        pilot, refusal = self._pilot, None
        pilot.lease.hear(plan.client, plan.capture_ns)
        if plan.verb == "alive":
            return
        if plan.verb == "claim":
            refusal = pilot.claim(plan.client, plan.source, plan.capture_ns, now_ns)
        elif plan.verb == "release":
            pilot.lease.release(plan.client)
        elif plan.verb == "rehearse":
            refusal = pilot.lease.rehearse(plan.client, plan.targets, plan.others)
        elif plan.verb == "commit":
            refusal = pilot.lease.commit(plan.client, now_ns)
            self._report.echo(plan, refusal, now_ns)
        else:
            chunk = plan.times_ns, plan.targets
            refusal = pilot.schedule(
                plan.client, plan.capture_ns, now_ns, *chunk, commit=plan.verb == "actions"
            )
            self._report.echo(plan, refusal, now_ns)
        self._report.answer(plan, refusal, pilot.lease.rehearsed_joints if plan.verb == "rehearse" else ())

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
        elif order.name == "zero" and self._force:
            self._force.begin_zeroing(order, now_ns)
        elif order.name == "zero":
            self._report.answer(order, "it has no force sensor")
        elif order.name == "drop_plan":  # another device has stopped following the client
            self._pilot.lease.interrupt(now_ns)
        elif order.name == "take_over":  # a person who has one device should not have to watch the others
            self._pilot.take_over(order.text, now_ns)
        elif order.name == "hand_back":
            self._report.answer(order, self._pilot.hand_back(now_ns))
        elif order.name == "take_hold":
            self._report.answer(order, self._pilot.take_hold(now_ns))
        else:
            if order.name == "reset":
                gate.reset()
            elif order.name == "let_go":
                if clutched := self._pilot.clutched:
                    clutched.let_go("the clutch has let go")
            else:
                gate.latch(order.text) if order.name == "latch" else gate.disable()
                self._engagement.end("it was stopped meanwhile")
            self._report.answer(order)

    def _begin_homing(self, order: Order, now_ns: int) -> None:
        if isinstance(home := self.body.home(), str):
            self._report.answer(order, home)
        elif self._gate.state != "enabled":
            self._report.answer(order, f"it is {self._gate.state}; run `recorder enable` first")
        elif self._homing:
            self._report.answer(order, "it is already on its way")
        elif refusal := self._pilot.go_home(now_ns, home):
            self._report.answer(order, refusal)
        else:
            self._homing = order

    def _watch_gripper(self, now_ns: int) -> None:
        gripper, gate = self._gripper, self._gate
        assert gripper is not None
        if gripper.fatal:
            raise gripper.fatal
        while gripper.samples:
            self._out.add(gripper_sample(self._name, *gripper.samples.popleft()))
        if (failed_ns := gripper.failed_ns) is None:
            return
        # An emergency stop or a lost link takes the gripper with it, so a later state names the cause.
        cause = gate.hazard(now_ns)
        if cause is None and gate.measured and gate.measured.capture_ns > failed_ns + _GRIPPER_DOUBT_NS:
            cause = gripper.problem
        self._engagement.end(cause or gripper.problem or "")
        if cause:
            gate.latch(cause)
            gripper.retry(now_ns)

    def _publish(self, now_ns: int, target: Sequence[float] | None, asked: Sequence[float]) -> None:
        report = self._report
        for kind, text in report.events(now_ns):
            if kind == "home_ended" and self._homing:
                report.answer(self._homing, text)
                self._homing = None
        report.command(now_ns, target, asked)
        self._lifeline.beat(now_ns, at_once=report.urgent)
        report.flush(now_ns)
        if report.has_news:  # such as a latch, which must reach the other arms at once
            report.has_news = False
            self._wake_daemon()

    def _status(self) -> ArmStatus:
        gate, pilot, now_ns = self._gate, self._pilot, self._clock_ns()
        measured = gate.measured
        wall = "the tool is at a wall of its workspace" if "workspace" in gate.clamps else None
        return ArmStatus(
            gate=gate.state,
            gate_reason=gate.reason,
            enable_refusal=self._engagement.refusal(now_ns),
            hears_daemon=gate.daemon_ns is not None,
            robot_stop=measured.stop if measured else None,
            gripper_problem=self._gripper.problem if self._gripper else None,
            pose=list(measured.pose) or None if measured else None,
            joint=list(measured.joint) or None if measured else None,
            leader=LeaderStatus(*pilot.clutched.clutch(now_ns)) if pilot.clutched else None,
            limited_by=gate.near or gate.obstacle or wall,
            controller=self._driver.controller_settings(),
            wrench_offset=tuple(self._force.offset) if self._force else (0.0,) * 6,
            was_enabled=gate.was_enabled,
            driven=gate.moving and pilot.source == "teleop",
            homing=self._homing is not None,
            control=pilot.source,
            taken_over=pilot.lease.taken_over,
            slow=pilot.slow,
            realtime=os.sched_getparam(0).sched_priority > 0,
        )
