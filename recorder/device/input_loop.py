"""Publish an input device's state: at once on a report, and on a steady clock while it is silent."""

import time

from recorder.bus.messages import Input
from recorder.device.driver import Teleop, TeleopReport
from recorder.device.lifeline import Lifeline
from recorder.motion.teleop import TeleopMap

PERIOD_S = 0.02
_MAX_DRAIN = 4096


def run_input(device: Teleop, mapping: TeleopMap, lifeline: Lifeline) -> None:
    state, report_ns = TeleopReport(), 0

    def publish() -> None:
        now_ns = time.monotonic_ns()
        lifeline.publisher.send(
            Input(
                stream=lifeline.name,
                capture_ns=now_ns,
                arrival_ns=now_ns,
                axes=[float(value) for value in state.axes],
                report_ns=report_ns,
                actions=sorted({mapping.buttons.get(button, "none") for button in state.buttons} - {"none"}),
            )
        )

    try:
        while not lifeline.stopping:
            # Drain the backlog, so that only the newest deflection counts, yet keep every click in it.
            for index in range(_MAX_DRAIN):
                report = device.read(0.0 if index else PERIOD_S)
                if report is None:
                    break
                if index and report.buttons != state.buttons:
                    publish()
                state, report_ns = report, time.monotonic_ns()
            publish()
            lifeline.beat(time.monotonic_ns(), device.detail)
    finally:
        state = TeleopReport()
        publish()
