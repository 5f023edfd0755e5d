"""Lost teleop input brings the arm to rest, where it stays until the puck has been let go."""

import signal
from types import SimpleNamespace

import pytest

from recorder.device import DeviceError, TeleopReport, TrackerReport
from recorder.device.process.input_loop import run_input, run_steady_input
from recorder.motion.sources.puck import TeleopMap
from recorder.motion.sources.tracker import TrackerLink, TrackerMap
from tests.daemon.faults import NEEDS, each, run_case
from tools.emulators.spacemouse import PERIOD_S

pytestmark = NEEDS


def holds_while_the_puck_is_held(rig, target):
    """The puck reports its deflection again, and the controller goes on receiving the same target."""
    reports, sent = len(rig.puck.reports), len(rig.events("servoL"))
    rig.daemon.wait_status(lambda _: len(rig.puck.reports) > reports + 20)
    assert {event.values[:6] for event in rig.events("servoL")[sent - 1 :]} == {target}
    assert not rig.events("watchdog", "program_stopped")


def killed(rig):
    rig.begin()
    rig.signal("teleop", signal.SIGKILL)
    rig.faulted("^teleop is down: .*signal 9")
    target = rig.wait_holding()
    rig.wait_restarted("teleop")
    holds_while_the_puck_is_held(rig, target)


def hung(rig):
    rig.begin()
    rig.signal("teleop", signal.SIGSTOP)
    rig.faulted("^teleop went silent")
    target = rig.wait_holding()
    rig.wait_restarted("teleop")
    holds_while_the_puck_is_held(rig, target)


def unplugged(rig):
    rig.begin()
    rig.puck.unplug()
    rig.faulted("^teleop is down: The SpaceMouse was unplugged")
    target = rig.wait_holding()
    rig.puck.period_s = 0.06  # so that the new driver starts before it has heard of the deflection
    rig.puck.replug()
    rig.wait_restarted("teleop")
    rig.puck.period_s = PERIOD_S
    holds_while_the_puck_is_held(rig, target)


def frozen(rig):
    rig.begin()
    rig.puck.silence()
    target = rig.wait_holding()
    rig.puck.silence(False)
    holds_while_the_puck_is_held(rig, target)
    rig.completes("robot lost its teleop input once")


def slowed(rig):
    rig.begin()
    rig.puck.period_s = 1.0
    target = rig.wait_holding()
    rig.puck.period_s = PERIOD_S
    holds_while_the_puck_is_held(rig, target)
    rig.completes("robot lost its teleop input")


CASES = [hung, unplugged, killed, frozen, slowed]


@pytest.mark.slow
@each([case for case in CASES if case is not slowed])  # which differs from `frozen` only in its timing
def test_recording_survives_a_fault_of_the_puck(tmp_path, case):
    run_case(tmp_path, case, {"teleop_s": 1, "input_s": 0.5})


def test_a_held_puck_is_never_published_as_at_rest_when_its_driver_starts_or_fails(tmp_path):
    reports, sent = [None, None, TeleopReport((0.5, 0, 0, 0, 0, 0)), None], []

    def read(timeout_s):
        if not reports:
            raise DeviceError("unplugged")
        return reports.pop(0)

    publisher = SimpleNamespace(send=sent.append, flush=list)
    lifeline = SimpleNamespace(name="teleop", stopping=False, publisher=publisher, beat=lambda *_: None)
    with pytest.raises(DeviceError):
        run_input(
            SimpleNamespace(read=read, detail=dict, context=SimpleNamespace(runtime_dir=tmp_path)),
            TeleopMap(),
            lifeline,
        )
    assert [(message.reading.axes[0], message.report_ns > 0) for message in sent] == [
        (0.5, True),
        (0.5, False),
    ]


def test_losing_a_tracker_is_not_letting_go_of_its_stop(tmp_path):
    reports, sent = [TrackerReport(None, None, frozenset({"a", "b"}))], []

    def read(timeout_s):
        if not reports:
            raise DeviceError("unplugged")
        return reports.pop()

    publisher = SimpleNamespace(add=sent.append, flush=list)
    lifeline = SimpleNamespace(name="tracker", stopping=False, publisher=publisher, beat=lambda *_: None)
    keys = TrackerMap(buttons={"a": "disable", "b": "record"})
    with pytest.raises(DeviceError):
        run_steady_input(
            SimpleNamespace(read=read, detail=dict, context=SimpleNamespace(runtime_dir=tmp_path)),
            TrackerLink,
            keys,
            lifeline,
        )
    assert [(bool(m.reading), m.actions) for m in sent] == [
        (True, ["disable", "record"]),
        (False, ["disable"]),
    ]
