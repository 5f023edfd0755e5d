"""Publish what an input device reports, as soon as it does."""

import time
from typing import Any

from recorder.bus.bell import ring
from recorder.bus.clock import ClockMap
from recorder.bus.messages import Input
from recorder.bus.sockets import DAEMON
from recorder.device.driver import InputDriver, Teleop, TeleopReport, Tracker
from recorder.device.handheld import HandheldStates
from recorder.device.process.lifeline import Lifeline
from recorder.motion.buttons import ButtonMap, Buttons
from recorder.motion.sources.puck import Puck, TeleopMap
from recorder.motion.sources.source import InputSource

PERIOD_S = 0.02
BESIDE_STATES = "input"  # the part of a handheld gripper's stream that has its tracker's own reports
_MAX_DRAIN = 4096
_FIRST_REPORT_NS = 250_000_000


class _Ringer:
    """Wakes the daemon once a change of the buttons has gone out, since it may be resting."""

    def __init__(self, device: InputDriver) -> None:
        self._folder, self._actions = device.context.runtime_dir, list[str]()

    def sent(self, actions: list[str]) -> None:
        if actions != self._actions:
            self._actions = actions
            ring(self._folder, DAEMON)


def run_input(device: Teleop, mapping: TeleopMap, lifeline: Lifeline) -> None:
    """A puck at rest is silent, so its state also goes out on a steady clock."""
    state, report_ns, opened_ns = TeleopReport(), 0, time.monotonic_ns()
    state_known, ringer = False, _Ringer(device)
    stops = {name: action for name, action in mapping.buttons.items() if action == "disable"}
    found_down = frozenset[str]()  # nobody has just pressed these, so only a stop among them counts
    buttons, last_pressed = Buttons(mapping.buttons), list[str]()
    lifeline.detail = lambda: {**device.detail(), "last_pressed": last_pressed}

    def publish() -> None:
        now_ns = time.monotonic_ns()
        # A puck held through a restart must not pass for one that was let go, or the arm would set off.
        if not state_known and now_ns - opened_ns < _FIRST_REPORT_NS:
            return
        actions = buttons.update(state.buttons - found_down, now_ns)
        lifeline.publisher.send(
            Input(
                stream=lifeline.name,
                capture_ns=now_ns,
                arrival_ns=now_ns,
                reading=Puck.reading_of(state),
                report_ns=report_ns,
                actions=actions,
            )
        )
        ringer.sent(actions)

    try:
        while not lifeline.stopping:
            # Drain the backlog, so that only the newest deflection counts, yet keep every click in it.
            for index in range(_MAX_DRAIN):
                report = device.read(0.0 if index else PERIOD_S)
                if report is None:
                    break
                if index and report.buttons != state.buttons:
                    publish()
                if not state_known and time.monotonic_ns() - opened_ns < _FIRST_REPORT_NS:
                    found_down = frozenset(report.buttons).difference(stops)
                found_down &= report.buttons
                state, report_ns, state_known = report, time.monotonic_ns(), True
                last_pressed[:] = sorted(state.buttons) or last_pressed
            publish()
            lifeline.beat(time.monotonic_ns())
            lifeline.publisher.flush()
    finally:
        buttons = Buttons(stops)  # losing the device is not letting go of a button, least of all a stop
        report_ns = 0  # a deflection with no report is lost input at once
        publish()


def run_steady_input(
    device: InputDriver,
    source: type[InputSource],
    mapping: ButtonMap,
    lifeline: Lifeline,
    handheld: HandheldStates | None = None,
) -> None:
    """Only a good reading goes out, so a failed one is seen as silence and never as the old one."""
    buttons, last_pressed, actions = Buttons(mapping.buttons), list[str](), list[str]()
    lifeline.detail = lambda: {**device.detail(), "last_pressed": last_pressed}

    # A tracker's reports may cross a network, which holds some up and then delivers them together.
    clock, has_clock, ringer = ClockMap(), isinstance(device, Tracker), _Ringer(device)

    def add(capture_ns: int, now_ns: int, **fields: Any) -> Input:
        fields |= {"capture_ns": capture_ns, "arrival_ns": now_ns, "report_ns": capture_ns}
        stream = f"{lifeline.name}/{BESIDE_STATES}" if handheld else lifeline.name
        lifeline.publisher.add(word := Input(stream=stream, **fields))
        return word

    try:
        while not lifeline.stopping:
            report, now_ns = device.read(PERIOD_S), time.monotonic_ns()
            if report and (reading := source.reading_of(report)) is not None:
                last_pressed[:] = sorted(report.buttons) or last_pressed
                device_ns = int(report.device_ns) if has_clock and report.device_ns is not None else None
                capture_ns, is_guess = clock.map(device_ns, now_ns)
                actions = buttons.update(report.buttons, capture_ns)
                word = add(capture_ns, now_ns, reading=reading, actions=actions, clock_fallback=is_guess)
                if handheld:
                    lifeline.publisher.add(handheld.sample(word, clock_fallback=is_guess))
            lifeline.beat(now_ns)
            lifeline.publisher.flush()
            ringer.sent(actions)
    finally:  # losing the device is not letting go of its stop
        now_ns = time.monotonic_ns()
        add(now_ns, now_ns, actions=[action for action in actions if action == "disable"])
        lifeline.publisher.flush()
