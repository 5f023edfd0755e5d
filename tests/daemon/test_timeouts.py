"""Each of the daemon's timeouts, at its shipped value and on the test's own clock."""

import concurrent.futures
import subprocess
import sys
from itertools import count, pairwise

import numpy as np
import pytest
from mcap.reader import make_reader

from recorder.bus.control import ControlError
from recorder.bus.messages import Input
from recorder.bus.runtime import CONTROL, socket_path
from recorder.daemon.control.presses import Presses
from recorder.store import ReplayBuffer
from recorder.store.check.verify import verify_dataset
from tests.daemon.stepped import SteppedRig

DEVICES = {
    "camera": 'driver = "sim-camera"\nwidth = 32\nheight = 32\nfps = 50',
    "robot": 'driver = "sim-arm"\nrate_hz = 50',
    "other": 'driver = "sim-arm"\nrate_hz = 50',
    "teleop": 'driver = "sim-teleop"',
    "slow": 'driver = "sim-camera"\nwidth = 32\nheight = 32\nfps = 5',
    "slowest": 'driver = "sim-camera"\nwidth = 32\nheight = 32\nfps = 1',
}
TEND_S = 0.04  # how often the daemon looks at its drivers


@pytest.fixture
def make(tmp_path, monkeypatch):
    rigs = []

    def make(*devices, ready=True):
        text = "[dataset]\nmin_free_gb = 0.01\n" + "".join(f"[devices.{d}]\n{DEVICES[d]}\n" for d in devices)
        rigs.append(rig := SteppedRig(tmp_path, text, monkeypatch))
        if ready:
            rig.until(lambda: rig.status()["ready"])
        return rig

    yield make
    for rig in rigs:
        rig.free_disk()
        rig.close()


def just_after(limit_s, within_s=TEND_S):
    return pytest.approx(limit_s + within_s / 2, abs=within_s / 2 + 1e-6)


def has_ended(rig):
    return lambda: rig.status()["state"] == "idle"


def silence(rig, name, seconds):
    """So that two of its messages are this far apart."""
    rig.puppets[name].sends = False
    rig.run(seconds - 0.02)
    rig.puppets[name].sends = True
    rig.run(0.5)


@pytest.mark.parametrize("name", ["camera", "robot", "teleop"])
def test_no_episode_starts_once_a_stream_is_a_quarter_of_a_second_old(make, name):
    rig = make("camera", "robot", "teleop")
    rig.call("enable")
    rig.puppets[name].sends = False
    rig.run(0.25)
    assert not rig.status()["refusals"]
    rig.run(0.001)
    with pytest.raises(ControlError, match=f"{name} has been silent"):
        rig.call("start")


@pytest.mark.parametrize("name", ["camera", "robot"])
def test_a_gap_is_held_up_to_a_quarter_of_a_second_and_a_longer_one_faults_the_episode(make, name):
    rig = make("camera", "robot")
    rig.start()
    silence(rig, name, 0.24)
    assert rig.status()["state"] == "recording"
    silence(rig, name, 0.26)
    (episode,) = ReplayBuffer(rig.dataset).episodes
    assert (episode.status, episode.reason) == ("faulted", f"{name} had a gap for more than 0.25 s")
    assert episode.counts["held_steps"] == {name: 11}


@pytest.mark.parametrize(
    ("name", "fault", "said"),
    [
        ("camera", {"sends": False}, "went silent"),
        ("camera", {"frozen": True}, "froze"),
        ("robot", {"sends": False}, "went silent"),
        ("teleop", {"sends": False}, "went silent"),
    ],
)
@pytest.mark.parametrize("is_stopped", [False, True])
def test_an_episode_and_its_stop_wait_only_a_moment_for_a_late_stream(make, name, fault, said, is_stopped):
    rig = make("camera", "robot", "teleop")
    rig.start()
    vars(rig.puppets[name]).update(fault)
    rig.run(0.1)
    stop = is_stopped and rig.ask("stop", outcome="success")
    rig.run(0.27)
    assert rig.status()["state"] == "recording" and not (stop and stop.is_answered())
    rig.run(0.001)
    status = rig.status()
    last = stop.result() if stop else status["last_episode"]
    assert last["status"] == "faulted" and last["reason"].startswith(f"{name} {said}")
    assert status["devices"]["robot"]["gate"] == "enabled" and last["steps"] >= 25
    assert not verify_dataset(rig.dataset).problems


@pytest.mark.parametrize(("busy", "limit_s"), [(False, 3), (True, 25)])
def test_a_hung_driver_is_killed_and_no_other(make, busy, limit_s):
    rig = make("camera", "teleop")
    camera = rig.puppets["camera"]
    camera.busy = busy
    rig.run(0.2, turn_s=0.1)
    camera.hang()
    rig.run(limit_s, turn_s=0.1)
    assert camera.poll() is None
    assert rig.until(camera.poll) <= TEND_S
    rig.run(TEND_S)
    assert f"its driver hung for {limit_s} s" in rig.device("camera")["problem"]
    assert rig.puppets["teleop"].poll() is None and rig.device("teleop")["restarts"] == 0


def test_a_driver_has_25_seconds_to_open_and_the_daemon_then_starts_without_it(make):
    rig = make("camera", ready=False)
    rig.puppets["camera"].hang()
    rig.run(25, turn_s=0.1)
    assert rig.status()["state"] == "starting"
    assert rig.until(has_ended(rig)) <= 0.1 + 2 * TEND_S
    assert "hung for 25 s" in rig.status()["refusals"][0]


def test_a_device_that_is_up_but_sends_nothing_holds_the_start_for_five_seconds(make):
    rig = make("camera", ready=False)
    rig.puppets["camera"].sends = False
    assert rig.until(has_ended(rig)) == just_after(5, 3 * TEND_S)
    assert "no usable data" in rig.status()["refusals"][0]


def test_a_clock_that_does_not_lock_is_waited_for_three_seconds(make):
    rig = make("camera", ready=False)
    rig.puppets["camera"].clock_fallback = True
    assert rig.until(lambda: rig.device("camera")["healthy"]) == just_after(3)


def test_restarts_back_off_to_five_seconds_until_a_driver_has_lasted_ten(make):
    rig = make("teleop")
    teleop = rig.puppets["teleop"]

    def pause_after(lasted_s):
        rig.run(lasted_s, turn_s=0.2)
        teleop.kill()
        return rig.until(lambda: teleop.poll() is None)

    pauses_s = [pause_after(lasted_s) for lasted_s in (1, 1, 1, 1, 1, 1, 9.9, 10.1)]
    assert pauses_s == [just_after(s, 2 * TEND_S) for s in (0.25, 0.5, 1, 2, 4, 5, 5, 0.25)]


def test_the_daemons_own_stall_is_blamed_on_no_driver(make):
    rig = make("camera")
    camera = rig.puppets["camera"]
    camera.hang()  # as it seems when the whole machine stands still
    rig.run(30, stalled=True)
    assert rig.until(camera.poll) == just_after(3, 2 * TEND_S)


def test_a_stall_of_the_daemon_alone_loses_no_step(make):
    rig = make("camera")
    rig.start()
    rig.run(4, stalled=True)
    rig.run(0.5)
    saved = rig.call("stop")
    assert (saved["status"], saved["steps"], saved["warnings"]) == ("complete", 251, [])


def test_the_arms_hear_from_the_daemon_25_times_a_second(make):
    rig = make("robot")
    rig.run(1)
    assert [b - a for a, b in pairwise(rig.heartbeats_s[-26:])] == pytest.approx([0.04] * 25)


@pytest.mark.parametrize(("command", "limit_s"), [("enable", 27), ("home", 65), ("zero", 5), ("reset", 5)])
def test_an_order_that_an_arm_never_answers_is_refused_in_the_end(make, command, limit_s):
    rig = make("robot")
    robot = rig.puppets["robot"]
    robot.answers = False
    caller = rig.ask(command)
    rig.run(limit_s, turn_s=0.25)
    assert not caller.is_answered()
    rig.run(TEND_S)
    with pytest.raises(ControlError, match="robot did not answer"):
        caller.result()
    assert [name for _, name, _ in robot.orders] == [command] + ["disable"] * (command == "enable")


def test_a_hung_arm_stops_the_other_after_a_quarter_of_a_second(make):
    rig = make("robot", "other")
    rig.call("enable")
    rig.puppets["robot"].hang()
    other = rig.puppets["other"]
    assert rig.until(lambda: other.gate == "latched") == just_after(0.25)
    assert other.orders[-1][1:] == ("latch", "robot went silent") and rig.puppets["robot"].poll() is None


@pytest.mark.parametrize(("action", "pause_s"), [("mark", 0.25), ("undo", 2)])
def test_a_second_press_counts_only_after_a_pause_and_none_after_a_second_unheard(action, pause_s):
    presses, sequence = Presses(), count(1)

    def hear(at_s, *actions, late_s=0):
        times = dict.fromkeys(("capture_ns", "arrival_ns", "report_ns"), round(at_s * 1e9))
        message = Input(stream="pedal", sequence=next(sequence), actions=actions, **times)
        return bool(presses.requests(message, round((at_s + late_s) * 1e9), recording=True))

    def press(at_s, late_s=0):
        hear(at_s - 0.001)
        return hear(at_s, action, late_s=late_s)

    assert press(10) and not press(10 + pause_s) and press(10.002 + pause_s)
    assert press(20, late_s=0.999) and not press(30, late_s=1.001)


def test_a_late_request_is_refused_unless_it_is_a_stop(make):
    rig = make("robot")
    with pytest.raises(ControlError, match="came late"):
        rig.call("enable", expires_ns=rig.now_ns - 1)
    rig.call("enable", expires_ns=rig.now_ns)
    rig.call("disable", expires_ns=rig.now_ns - 1)
    assert [name for _, name, _ in rig.puppets["robot"].orders] == ["enable", "disable"]


def test_a_caller_that_says_nothing_is_dropped_after_ten_seconds(make):
    rig = make("teleop")
    assert rig.until(rig.connect().is_answered, turn_s=0.25) == 10


CLIENT = """
import socket, sys
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as own:
    own.connect(sys.argv[1])
    own.send(b'{"command": "start", "by_client": true}')
    print(flush=True)
    sys.stdin.read()
"""


def test_the_episode_of_a_killed_client_ends_once_its_arm_has_had_time_to_stop(make):
    popen = subprocess.Popen  # the rig replaces it
    rig = make("robot")
    rig.call("enable")
    command = [sys.executable, "-S", "-c", CLIENT, socket_path(rig.runtime, CONTROL)]
    with popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        client.stdout.readline()
        rig.run(3)
        assert rig.status()["state"] == "recording"
        client.kill()
    assert rig.until(has_ended(rig)) == just_after(0.3 + 0.5)
    last = rig.status()["last_episode"]
    assert (last["status"], last["reason"]) == ("interrupted", "the process of its client ended")


def test_a_forgotten_episode_ends_after_a_quarter_of_an_hour(make):
    rig = make("slowest")
    rig.call("start")
    rig.run(899, turn_s=1, stalled=True)
    rig.run(1)
    assert rig.status()["state"] == "recording"
    rig.run(0.001)
    last = rig.status()["last_episode"]
    assert (last["status"], last["reason"]) == ("interrupted", "it reached max_episode_s (900)")
    assert last["steps"] == 900


def test_a_step_waits_four_tenths_of_a_second_for_its_reward(make):
    rig = make("camera")
    first_ns = rig.call("start", rewards=True)["start_ns"]
    rig.run(0.38)
    assert rig.call("reward", reward=1, at_ns=first_ns) is True
    rig.run(0.04)
    assert rig.call("reward", reward=2, at_ns=first_ns + 20_000_000) is False
    rig.call("stop")
    buffer = ReplayBuffer(rig.dataset)
    assert np.ravel(buffer["reward"][:4]).tolist() == [1, 0, 2, 0]
    assert buffer.episodes[0].counts["late_rewards"] == {"client": 1}


def test_steps_become_durable_every_half_second(make):
    rig = make("camera")
    rig.start()
    at_risk_s = [rig.run(0.02) or rig.status()["episode"]["not_durable_s"] for _ in range(100)]
    assert max(at_risk_s) == pytest.approx(0.5, abs=0.021)


def test_a_stalled_disk_brings_a_warning_and_after_a_minute_faults_the_episode_but_not_the_arm(make):
    rig = make("slow", "robot")
    rig.start()
    rig.stall_disk()
    stalled_s = rig.now_s
    rig.until(lambda: rig.status()["warnings"])
    assert rig.status()["episode"]["not_durable_s"] == just_after(0.5 + 0.2 + 1.5, 0.2)
    rig.run(stalled_s + 60 - rig.now_s)
    assert rig.status()["state"] == "recording"
    rig.run(0.001)
    status = rig.status()
    assert status["last_episode"]["reason"].startswith("the writer is 60.0 s behind")
    assert "disk" in status["last_episode"]["reason"] and "behind" in status["refusals"][0]
    assert status["state"] == "idle" and status["ready"] and status["devices"]["robot"]["gate"] == "enabled"
    rig.run(1)
    assert rig.status()["episode"]["steps"] == status["episode"]["steps"] > 300  # nothing more is queued
    rig.free_disk()
    rig.run(0.1)
    rig.start()
    rig.call("stop")
    first, second = ReplayBuffer(rig.dataset).episodes
    assert (first.status, first.steps, second.status) == ("faulted", status["episode"]["steps"], "complete")


def test_the_daemons_own_stall_is_not_blamed_on_the_disk(make):
    rig = make("slowest")
    rig.start()
    rig.stall_disk()
    rig.run(70, turn_s=0.5, stalled=True)
    rig.run(1)
    assert rig.status()["state"] == "recording"


def test_ten_seconds_of_driving_with_nothing_recording_bring_a_warning(make):
    rig = make("robot")
    robot = rig.puppets["robot"]

    def is_warned():
        return rig.status()["unrecorded_driving"]

    def drive(seconds, then_rest_s):
        robot.driven = True
        rig.run(seconds, turn_s=TEND_S)
        robot.driven = False
        rig.run(then_rest_s, turn_s=0.2)

    rig.call("enable")
    drive(9, then_rest_s=30.4)  # which is long enough for that to be forgotten
    drive(9, then_rest_s=29.6)
    assert "nothing is being recorded" not in rig.notices()
    robot.driven = True
    assert rig.until(is_warned) == pytest.approx(1, abs=0.2) and "nothing is being recorded" in rig.notices()
    robot.driven = False
    assert rig.until(lambda: not is_warned()) == pytest.approx(3, abs=0.15)


def test_a_latch_log_has_the_ten_seconds_before_it_and_half_a_second_after(make):
    rig = make("robot")
    rig.call("enable")
    rig.run(11)
    rig.puppets["robot"].become("latched")
    latch_ns = rig.now_ns
    rig.until(lambda: "moments before the latch are in" in rig.notices())
    (log,) = (rig.dataset / "latches").iterdir()
    with log.open("rb") as file:
        times_ns = [message.log_time for *_, message in make_reader(file).iter_messages()]
    assert (min(times_ns) - latch_ns, max(times_ns) - latch_ns) == (-10e9, 0.5e9)


def test_a_shutdown_stops_the_arm_and_gives_a_driver_a_second_and_a_half_to_end(make):
    rig = make("robot")
    robot = rig.puppets["robot"]
    robot.obeys_sigterm = False
    rig.start()
    rig.close()
    assert robot.orders[-1][1] == "disable" and robot.poll() == -9
    assert robot.waited_s == pytest.approx(1.5, abs=0.5)
    assert ReplayBuffer(rig.dataset).episodes[0].reason == "the daemon shut down"


def test_a_shutdown_waits_a_minute_for_the_steps_that_the_disk_has_not_taken(make, monkeypatch):
    waits_s, real_wait = [], concurrent.futures.wait

    def wait(jobs, timeout_s):
        waits_s.append(timeout_s)
        rig.free_disk()
        return real_wait(jobs, timeout_s)

    rig = make("camera")
    rig.start()
    rig.stall_disk()
    rig.run(2)
    steps = rig.status()["episode"]["steps"]
    monkeypatch.setattr(concurrent.futures, "wait", wait)
    rig.close()
    assert waits_s == [60.5] and ReplayBuffer(rig.dataset).n_steps == steps
