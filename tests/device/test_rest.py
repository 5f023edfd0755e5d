"""A disabled arm rests, and nobody can tell but by what it costs."""

import math
import re
import time
from itertools import groupby, pairwise
from pathlib import Path

import pytest

from recorder.bus.bell import Bell
from recorder.bus.messages import Sample
from recorder.bus.sockets import DAEMON
from recorder.client import Client
from recorder.daemon.devices.monitor import Monitor
from recorder.device.pace import Pace
from recorder.device.process.input_loop import _Ringer
from recorder.rig import arrays
from tests.device.stepped import MS, Stepped
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, Daemon, wait_for

ARM = '[devices.robot]\ndriver = "sim-arm"\n'
PUCK = '[devices.teleop]\ndriver = "sim-teleop"\n'


class Paced:
    """A stepped arm that ticks as its process would, and the daemon's monitor of its states."""

    def __init__(self, folder, monkeypatch, rig):
        self.arm = arm = Stepped(folder, monkeypatch, rig, enabled=False)
        self.pace, self.monitor = Pace(500, math.inf, 0.25, arm.now_ns), Monitor(arrays.streams(arm.rig)[0])
        self.ticks, self.problems = [], []

    def run(self, seconds):
        arm, end_ns = self.arm, self.arm.now_ns + seconds * 1e9
        while arm.now_ns < end_ns:
            # No real sleep is exact, and the clock map needs the phases that this gives.
            arm.now_ns += (self.pace.rest_ns - arm.period_ns + 370_000) * arm.loop.is_resting
            self.problems.append(self.monitor.problem(arm.now_ns))
            arm.sent.clear()
            arm.tick()
            self.samples = [each for each in arm.sent if isinstance(each, Sample)]
            assert all(map(self.monitor.accept, self.samples))
            arm.loop.is_resting = self.pace.rests(arm.now_ns, is_needed=arm.loop.is_needed)
            self.ticks.append(arm.loop.is_resting)


@pytest.mark.parametrize("sim", ["", "sim = { delay_s = 0.03, jitter_s = 0.0005, truth = true }"])
def test_a_resting_arm_stays_healthy_and_on_time_with_a_twentieth_of_the_ticks(tmp_path, monkeypatch, sim):
    paced = Paced(tmp_path, monkeypatch, f"{ARM}{sim}\n")
    paced.run(1.9)
    assert not any(paced.ticks)
    paced.ticks, paced.problems = [], []
    paced.run(40)
    assert len(paced.ticks) < 40 * 25 and not any(paced.problems)
    assert paced.monitor.rate_hz() == pytest.approx(500, rel=0.01)
    assert [len(list(run)) for rests, run in groupby(paced.ticks) if not rests][1:-1] == [40] * 8
    newest = paced.monitor.recent[-1]
    assert not any(each.clock_fallback for each in paced.monitor.recent)
    if sim:
        assert newest.capture_ns / 1e9 - newest.values["true_time"][0] == pytest.approx(0.03, abs=0.001)


@pytest.mark.parametrize(("gripper_hz", "max_age_s"), [(50, 0.25), (10, 0.25), (5, 0.3), (2, 0.75)])
def test_a_rest_leaves_a_slow_gripper_most_of_its_time_to_spare(gripper_hz, max_age_s):
    assert Pace(500, gripper_hz, 0.25, 0).rest_ns / 1e9 < (max_age_s - 1 / gripper_hz) / 2


def test_a_link_that_slows_during_a_rest_is_found_and_so_is_its_recovery(tmp_path, monkeypatch):
    paced = Paced(tmp_path, monkeypatch, ARM + 'sim.faults = [{ kind = "slow", at_s = 3, for_s = 8 }]\n')
    paced.run(20)
    codes = [code for code, _ in groupby(each and each.code for each in paced.problems[500:])]
    assert codes == [None, "slow", None]


@pytest.mark.parametrize("order", ["enable", "zero", "reset"])
def test_any_order_ends_a_rest_and_an_enabled_arm_never_rests(tmp_path, monkeypatch, order):
    paced = Paced(tmp_path, monkeypatch, ARM)
    paced.run(3)
    assert paced.ticks[-1]
    paced.arm.order(order)
    paced.ticks = []
    paced.run(2)
    assert not any(paced.ticks)
    paced.run(1)
    assert any(paced.ticks) == (order != "enable")


def test_a_press_and_a_force_during_a_rest_are_seen_at_the_next_tick(tmp_path, monkeypatch):
    fault = f'sim.faults = [{{ kind = "force", while_file = "{tmp_path}/force" }}]\n'
    paced = Paced(tmp_path, monkeypatch, ARM + fault + PUCK)
    paced.run(3)
    for actions in ([], ["slow"]):
        paced.arm.say("teleop", {"axes": [0.0] * 6}, actions)
    paced.arm.fault("force")
    paced.run(0.001)
    status = paced.arm.arm_status()
    assert status.slow and "max_force_n" in status.enable_refusal


def test_resting_arms_tell_each_other_where_they_are_as_often_as_ever(tmp_path, monkeypatch):
    other = '[devices.other]\ndriver = "sim-arm"\nbase_pose = [0, -1.2, 0, 0, 0, 0]\n'
    arm = Stepped(tmp_path, monkeypatch, f"{ARM}base_pose = [0, 0, 0, 0, 0, 0]\n{other}", enabled=False)
    told_ns = []
    arm.send = lambda word: told_ns.append(word.arrival_ns)
    for _ in range(10):
        arm.now_ns = arm.loop.rest_until_ns(arm.now_ns + 100 * MS)
        arm.loop.tick()
    assert len(told_ns) == 10 and max(b - a for a, b in pairwise(told_ns)) <= 20 * MS


def test_the_daemon_is_woken_for_a_latch_an_answer_and_a_button_and_for_nothing_else(tmp_path, monkeypatch):
    arm, rings = Stepped(tmp_path, monkeypatch, ARM), []
    arm.loop._wake_daemon = lambda: rings.append(arm.now_ns)
    arm.run(0.1)
    assert not rings
    arm.ask("reset")
    arm.gate.latch("a test")
    arm.tick()
    assert rings == [arm.now_ns - arm.period_ns, arm.now_ns]
    bell, ringer = Bell(tmp_path, DAEMON), _Ringer(arm.driver)
    for actions, is_rung in (([], False), (["disable"], True), (["disable"], False)):
        ringer.sent(actions)
        assert bool(bell._poll.poll(0)) == is_rung
        bell.silence()


def _wakes_a_second(pid):
    def count():
        return int(
            re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
        )

    before, start_s = count(), time.monotonic()
    time.sleep(0.3)
    return (count() - before) / (time.monotonic() - start_s)


@pytest.mark.slow
def test_a_real_process_rests_unless_a_client_listens_and_can_record_at_once(tmp_path):
    rig = f"[dataset]\n{PATIENT_DATASET}\n{ARM}{PATIENT}\n[devices.robot.safety]\n{PATIENT_SAFETY}\n"
    with Daemon(tmp_path, rig) as daemon:
        pid = daemon.device("robot")["pid"]
        wait_for(lambda: _wakes_a_second(pid) < 20, "a rest")
        with Client(daemon.runtime) as client:
            wait_for(lambda: not any(client.observe(30).flags["robot"]), "a second with no held step")
        wait_for(lambda: _wakes_a_second(pid) < 20, "another rest")
        daemon.call("enable")
        daemon.call("start")
        daemon.wait_steps(5)
        assert daemon.call("stop")["status"] == "complete"
