"""Recording through the real leader and follower drivers, and the faults of either."""

import os
import signal

import numpy as np
import pytest

from recorder.client import Client
from recorder.export.make_plan import make_plan
from recorder.export.options import ExportOptions
from recorder.store import read_log
from recorder.store.check.verify import verify_dataset
from recorder.train import usable_mask
from tests.daemon.faults import each
from tests.daemon.leaders import NEEDS, ZERO_TICKS, pair
from tests.rig import wait_for
from tools.emulators.servo_bus import TICKS_A_RAD

pytestmark = NEEDS
NEAR_NS = 250_000_000
ROUNDING_RAD = 1e-12


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "exact_rad"), [("ur", 1e-12), ("so101", 0.51 / TICKS_A_RAD)])
def test_the_stored_actions_are_those_that_the_follower_received(tmp_path, kind, exact_rad):
    with pair(tmp_path, kind, gap=0.1) as rig:
        daemon, joints = rig.daemon, len(rig.start)
        assert not len(rig.received()[0])
        assert daemon.cli("enable").stdout.count("robot: ") == 2
        wait_for(lambda: len(rig.received()[0]), "the first target")  # a busy servo bus skips goals
        daemon.when_ready("clutch")
        rig.wait_hold("tracking")
        times_ns, targets = rig.received()
        # The driver's zero is the middle of the wrist's limits, which is half a count from the true one.
        counted_rad = np.subtract(ZERO_TICKS, 2047) / TICKS_A_RAD if kind == "so101" else 0
        assert targets[0] + counted_rad == pytest.approx(rig.start, abs=0.001)
        closing = np.abs(targets - targets[0]).max(axis=1)
        assert (closing <= 0.2 * (times_ns - times_ns[0]) / 1e9 + 0.002).all() and closing[-1] > 0.08
        started = daemon.when_ready("start")
        end = rig.start + 0.1 + np.linspace(-0.3, 0.3, joints) * [1, 0.3, 1, 1, 1, 1][:joints]
        rig.lead(end, 0.6, seconds=1.5)
        wait_for(lambda: daemon.status()["episode"]["elapsed_s"] > 2, "two seconds of steps")
        assert daemon.call("stop")["status"] == "complete"
        times_ns, targets = rig.received()
        if kind == "ur":
            grips = [
                event.values["POS"] / 255 for event in rig.follower.events("gripper") if "POS" in event.values
            ]
        else:
            grips = [
                (2747 - int.from_bytes(w.data, "little")) / 1400
                for w in rig.follower.writes.copy()
                if w[1:3] == (6, 42)
            ]
    buffer = daemon.buffer()
    actions, steps_ns = (
        buffer["action"][:],
        started["start_ns"] + (buffer["timestamp"][:] - buffer.episodes[0].started_unix_s) * 1e9,
    )
    assert actions.shape[1] == joints + 1 and actions[-1] == pytest.approx([*end, 0.6], abs=0.004)
    # From the last target before the window, since a step in a stall of the machine holds that one.
    firsts, ends = (np.searchsorted(times_ns, steps_ns + side * NEAR_NS) for side in (-1, 1))
    errors = [
        np.abs(targets[max(first - 1, 0) : end] - action[:joints]).max(axis=1).min()
        for action, first, end in zip(actions, firsts, ends, strict=True)
    ]
    # A servo bus that is held up sends only the newest goal, so on a busy machine a few never go out.
    assert np.percentile(errors, 100 if kind == "ur" else 80) <= exact_rad
    assert (
        len(set(grips)) > 10 and grips[-1] == pytest.approx(0.6, abs=0.005) and len(set(actions[:, -1])) > 10
    )
    assert ("robot_wrench" in buffer) == (kind == "ur") and buffer["robot_joint"].shape[1] == joints
    own = [message for topic, message in read_log(daemon.dataset, started["id"]) if topic == "leader"]
    assert np.cos(np.subtract(own[-1]["joint"], end)) == pytest.approx(1) and own[-1]["gripper"] > 0.59
    assert not verify_dataset(daemon.dataset).problems


def stands_still(rig):
    wait_for(lambda: not np.ptp(rig.more_targets(), axis=0).any(), "the target to stand still")
    return rig.received()[1][-1]


def resumes_only_by_the_clutch(rig):
    """The leader comes back a little way off, where it would be followed at once if that were allowed."""
    target = stands_still(rig)
    rig.leader.hand = None
    rig.leader.place(target + 0.05)
    rig.daemon.wait_ready()
    wait_for(lambda: rig.arm()["leader"]["gap_rad"], "the leader's angles")
    assert (rig.more_targets(150) == target).all() and rig.arm()["leader"]["hold"] == "released"
    rig.daemon.when_ready("clutch")
    rig.wait_at(target + 0.05)


def under_way(rig):
    rig.leader.move(rig.start + np.eye(len(rig.start))[0] * 0.5, seconds=6)
    wait_for(lambda: rig.follower.joint()[0] > rig.start[0] + 0.01, "the follower to move")


def faulted(rig, reason):
    """At the default timeouts the silence ends the episode first, and the device then gives its cause."""
    last = rig.daemon.wait_status(lambda status: not status["episode"])["last_episode"]
    assert last["status"] == "faulted"
    if reason not in last["reason"]:
        assert last["reason"].startswith("leader ")
        wait_for(lambda: reason in str(rig.daemon.device("leader")["problem"]), reason)


def leader_unplugged(rig):
    under_way(rig)
    rig.leader.unplug()
    faulted(rig, "was unplugged")
    rig.leader.replug()
    resumes_only_by_the_clutch(rig)


def leader_switched_off_and_its_turns_forgotten(rig):
    rig.leader.place(rig.start + 2 * np.pi)
    rig.leader.power(False)
    faulted(rig, "No servo answers")
    rig.leader.power(True)
    assert stands_still(rig) == pytest.approx(rig.start, abs=0.002)
    resumes_only_by_the_clutch(rig)


def leader_killed(rig):
    under_way(rig)
    os.kill(rig.daemon.device("leader")["pid"], signal.SIGKILL)
    faulted(rig, "leader is down")
    resumes_only_by_the_clutch(rig)


def leader_hung(rig):
    under_way(rig)
    os.kill(rig.daemon.device("leader")["pid"], signal.SIGSTOP)
    faulted(rig, "leader")
    resumes_only_by_the_clutch(rig)


def one_leader_servo_silent(rig):
    under_way(rig)
    rig.leader.servos[2].silent = True
    faulted(rig, "Servo 3 does not answer")
    rig.leader.servos[2].silent = False
    resumes_only_by_the_clutch(rig)


def lost_garbled_and_wild_replies(rig):
    target, servo = stands_still(rig), rig.leader.servos[1]
    since_ns = rig.received()[0][-1]
    for _ in range(3):
        rig.leader.lost = rig.leader.garbled = 1
        wait_for(lambda: not rig.leader.garbled, "a garbled reply")
        rig.more_targets(20)
        servo.wild_ticks = [0, 0, 700, 0, 0]
        wait_for(lambda: not servo.wild_ticks, "a wild reply")
    rig.more_targets()
    times_ns, targets = rig.received()
    assert np.abs(targets[times_ns > since_ns] - target).max() < ROUNDING_RAD
    rig.daemon.call("stop")
    episode = rig.daemon.buffer().episodes[-1]
    assert episode.status == "complete" and episode.counts["clamps"]["wild_sample"] >= 1


def follower_stopped(rig):
    under_way(rig)
    if hasattr(rig.follower, "servos"):
        rig.follower.servos[0].error = 32
        faulted(rig, "shoulder_pan is overloaded")
        rig.follower.servos[0].error = 0
    else:
        rig.follower.protective_stop()
        faulted(rig, "protective stop")
        rig.follower.clear_stop()
    stays_put_until_enabled(rig)


def follower_killed(rig):
    under_way(rig)
    pid = rig.arm()["pid"]
    os.kill(pid, signal.SIGKILL)
    faulted(rig, "robot is down")
    if not hasattr(rig.follower, "servos"):
        wait_for(lambda: not rig.follower.program_running(), "the program to end")
        rig.follower.clear_stop()
    stays_put_until_enabled(rig, old_pid=pid)


def stays_put_until_enabled(rig, old_pid=None):
    # A driver ends the episode a moment before its process does, so the rig can look ready in between.
    rig.daemon.wait_status(lambda status: status["ready"] and status["devices"]["robot"]["pid"] != old_pid)
    rig.daemon.call("reset")
    rig.daemon.wait_status(lambda status: status["devices"]["robot"]["gate"] == "disabled")
    rig.leader.hand, sent, target = None, len(rig.received()[0]), rig.received()[1][-1]
    rig.leader.place(target + 0.05)
    wait_for(lambda: np.mean(rig.arm()["leader"]["gap_rad"] or 0) > 0.04, "the leader's angles")
    assert len(rig.received()[0]) == sent and rig.follower.joint() == pytest.approx(target, abs=0.04)
    rig.daemon.enable()
    rig.wait_at(target + 0.05)


def follower_unplugged(rig):
    under_way(rig)
    pid = rig.arm()["pid"]
    if hasattr(rig.follower, "servos"):
        rig.follower.unplug()
        faulted(rig, "was unplugged")
        rig.follower.replug()
    else:
        rig.follower.drop_link()
        faulted(rig, "robot")
        wait_for(lambda: not rig.follower.program_running(), "the program to end")
        rig.follower.clear_stop()
    stays_put_until_enabled(rig, old_pid=pid)


CASES = [
    *(leader_unplugged, leader_switched_off_and_its_turns_forgotten, leader_killed, leader_hung),
    *(
        one_leader_servo_silent,
        lost_garbled_and_wild_replies,
        follower_stopped,
        follower_killed,
        follower_unplugged,
    ),
]


def run_case(folder, kind, case, **settings):
    with pair(folder, kind, **settings) as rig:
        rig.daemon.enable()
        rig.wait_hold("tracking")
        rig.daemon.when_ready("start")
        rig.daemon.wait_steps(3)
        case(rig)
        # No case asks for more than 0.2 rad/s, so any faster target is a jump.
        times_ns, targets = rig.received()
        steps_rad, gaps_s = np.abs(np.diff(targets, axis=0)).max(axis=1), np.diff(times_ns) / 1e9
        assert (steps_rad <= 0.02 + 0.2 * np.minimum(gaps_s, 0.1)).all()
        assert all(servo.stiff for servo in getattr(rig.follower, "servos", ())) and not rig.leader.writes
        rig.daemon.record(steps=3)
        assert not verify_dataset(rig.daemon.dataset).problems


@pytest.mark.slow
@each(CASES)
@pytest.mark.parametrize("kind", ["ur", "so101"])
def test_no_fault_makes_the_follower_jump_and_recording_goes_on(tmp_path, kind, case):
    run_case(tmp_path, kind, case)


@pytest.mark.slow
def test_a_leader_that_restarts_sooner_than_a_long_timeout_is_not_followed_either(tmp_path):
    run_case(tmp_path, "so101", leader_killed, input_timeout_s=2)


def test_enable_leaves_a_near_leader_alone_and_says_how_to_take_hold(tmp_path):
    with pair(tmp_path, "so101", gap=0.1) as rig:
        for command in ("enable", "status"):
            said = rig.daemon.cli(command).stdout
            assert "the clutch has not taken hold" in said and "run `recorder clutch`" in said
        assert np.abs(rig.more_targets(100) - rig.start).max() < 0.002
        assert "recorder clutch" not in rig.daemon.cli("clutch").stdout
        rig.wait_at(rig.start + 0.1)


def test_the_clutch_takes_over_from_a_policy_once_the_leader_has_come_near(tmp_path):
    with pair(tmp_path, "so101", gap=0.6) as rig, Client(rig.daemon.runtime) as client:
        assert "shoulder_pan +34°" in rig.daemon.cli("enable").stdout
        client.take_control()
        client.start_episode()
        there, seen = rig.start - 0.1, client.observe()
        client.schedule([[*there, 0]], [seen.time_s[-1] + 1])
        rig.wait_at(there)
        assert "waiting" in rig.daemon.cli("clutch").stdout and rig.arm()["taken_over"]
        assert np.ptp(rig.more_targets(), axis=0).max() == 0
        rig.lead(there + 0.1)
        rig.wait_hold("tracking")
        client.hand_back()
        rig.leader.place(there)
        client.observe(after_s=client.observe().time_s[-1] + 0.5)
        client.stop_episode("success")
        assert rig.follower.joint() == pytest.approx(there + 0.1, abs=0.004)
    control = rig.daemon.buffer().quality["control"][:, 0]
    assert control[np.flatnonzero(np.diff(control, prepend=-1))].tolist() == [2, 0, 1, 2]
    (correction,) = make_plan(rig.daemon.dataset, ExportOptions(corrections=True)).clips
    actions = rig.daemon.buffer()["action"][correction.steps.start : correction.steps.stop]
    assert (control[correction.kept] == 1).all() and np.abs(actions[0, :5] - there).max() > 0.01


def test_a_take_needs_the_clutch_and_does_not_count_if_it_let_go_before_any_motion(tmp_path):
    with pair(tmp_path, "so101") as rig:
        daemon = rig.daemon
        daemon.when_ready("enable")
        daemon.wait_status(lambda status: [problem["code"] for problem in status["problems"]] == ["clutch"])
        assert "run `recorder clutch --arm robot`" in daemon.cli("start").stderr
        for moves in (False, True):
            daemon.start()
            if moves:
                rig.lead(rig.start + 0.1)
            daemon.call("clutch")
            rig.wait_hold("released")
            daemon.wait_steps(daemon.status()["episode"]["steps"] + 10)
            assert "was not following its leader" in str(daemon.call("stop", outcome="success")["warnings"])
        daemon.wait_status(lambda status: status["good_episodes"] == 1)
    assert usable_mask(daemon.buffer()).tolist() == [False, True]
