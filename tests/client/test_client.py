"""The client, against the real daemon."""

import re
import subprocess
import sys
import time

import numpy as np
import pytest

from recorder.client import ActionRefused, Client, ControlError
from recorder.store.format.rawlog import read_log
from recorder.store.quality import CONTROL_POLICY, CONTROL_TELEOP
from tests.drivers.support import needs
from tests.rig import SMALL_RIG, Daemon, ur_rig, wait_for
from tools.emulators.bench import Bench


def shifted(action, x_m):
    return action + np.eye(len(action))[0] * x_m


def test_it_sees_the_recorded_steps_acts_rewards_and_labels(tmp_path):
    rig = SMALL_RIG.replace("[dataset]", "[dataset]\nrate_hz = 10").replace(
        "width = 96", "width = 96\ndepth = true"
    )
    with Daemon(tmp_path, rig) as daemon, Client(daemon.runtime) as client, Client(daemon.runtime) as other:
        assert client.observe(2)["camera_0"].shape == (2, 64, 96, 3)
        with pytest.raises(ControlError, match="enable it first"):
            client.take_control()
        daemon.when_ready("enable")
        client.take_control()
        with pytest.raises(ControlError, match="another client"):
            other.take_control()
        daemon.wait_status(lambda status: not status["refusals"])
        episode_id = client.start_episode("reach", rewards=True)
        here = client.observe(after_s=time.monotonic() + 0.3)["action"][-1]
        for action, ahead_s, kind in [
            (here * np.nan, 1, "malformed"),
            (here, -1, "late"),
            (here + 0.9, 1, "far"),
        ]:
            with pytest.raises(ActionRefused) as refusal:
                client.schedule(action, time.monotonic() + ahead_s)
            assert refusal.value.kind == kind
        now_s = time.monotonic()
        assert client.schedule([here, shifted(here, 0.02)], [now_s - 1, now_s + 0.8], skip_late=True) == 1
        seen = client.observe(3, after_s=now_s + 1.2)
        assert client.reward(0.5, seen.time_s[0]) and client.reward(2, seen.time_s[2])
        client.observe(after_s=seen.time_s[2])
        verdict = client.stop_episode(terminated=True, last_step_s=seen.time_s[2])
        assert "robot refused 3 chunks of actions" in verdict["warnings"]
        client.label(episode_id, "failure")
        client.start_episode()
        client.observe(2)
    buffer = daemon.buffer()
    stored, (first, abandoned) = buffer.get_episode(0), buffer.episodes
    assert set(seen) == set(stored) - {"timestamp", "stage", "reward"}
    for key in seen:
        np.testing.assert_array_equal(seen[key], stored[key][-3:], err_msg=key)
    assert stored["action"][-1] == pytest.approx(shifted(here, 0.02), abs=1e-4)
    assert stored["reward"][-4:, 0].tolist() == [0, 0.5, 0, 2] and stored["reward"].sum() == 2.5
    assert (first.outcome, first.ending, first.has_rewards) == ("failure", "terminated", True)
    assert abandoned.status == "interrupted" and set(buffer.quality["control"][: first.steps, 0]) == {
        CONTROL_POLICY
    }
    assert sum(topic == "robot/plan" for topic, _ in read_log(daemon.dataset, episode_id)) == 4


POLICY = """
import sys, time
from recorder.client import Client, ControlError
client = Client(sys.argv[1])
client.take_control()
for tries_left in reversed(range(400)):  # a busy machine can leave a stream below its rate for a moment
    try:
        client.start_episode()
        break
    except ControlError:
        if not tries_left:
            raise
    time.sleep(0.1)
action = client.observe()["action"][-1]
action[0] += 0.2
client.schedule(action, time.monotonic() + 9.5)
time.sleep(200)
"""


@pytest.mark.slow
@needs("rtde_control")
@needs("pyspacemouse", "libhidapi-hidraw.so.0")
def test_a_takeover_makes_no_jump_and_a_killed_policy_leaves_the_arm_still(tmp_path):
    with Bench() as bench:
        robot, puck = bench.ur(), bench.spacemouse()
        with Daemon(tmp_path, ur_rig(robot.host, "rate_hz = 125"), env=bench.env()) as daemon:
            daemon.when_ready("enable")
            with Client(daemon.runtime) as client:
                client.take_control()
                daemon.wait_status(lambda status: not status["refusals"])
                client.start_episode()
                here = client.observe()["action"][-1]
                client.schedule(shifted(here, 0.35), time.monotonic() + 6)
                wait_for(lambda: robot.flange()[0] > here[0] + 0.01, "the policy to move the arm")
                puck.push(y=0.5)
                wait_for(lambda: robot.flange()[1] > here[1] + 0.02, "the puck to move the arm")
                assert daemon.cli("hand-back").returncode == 1
                puck.release()
                rest = client.observe(after_s=time.monotonic() + 0.5)
                with pytest.raises(ActionRefused, match="taken over"):
                    client.schedule(rest["action"], time.monotonic() + 1)
                assert rest.control == {"robot": "teleop"} and rest["action"][-1, 0] < here[0] + 0.3
                daemon.when_ready("hand_back")
                wait_for(lambda: client.observe(3).control == {"robot": "policy"})
                client.stop_episode("success")
            sent = np.array([event.values[:3] for event in robot.events("servoL")])
            # The emulator may miss a target, but a jump would be far longer than a few ticks' travel.
            assert np.linalg.norm(np.diff(sent, axis=0), axis=1).max() < 0.005

            policy, start_m = (
                subprocess.Popen([sys.executable, "-c", POLICY, daemon.runtime]),
                robot.flange()[0],
            )
            try:
                wait_for(lambda: robot.flange()[0] > start_m + 0.005, "the policy to move the arm")
            finally:
                policy.kill()
            last = daemon.wait_status(lambda status: status["state"] == "idle")["last_episode"]
            assert last["status"] == "interrupted" and "went silent" in last["reason"]
            count = len(robot.events("servoL"))
            wait_for(lambda: len(robot.events("servoL")) > count + 100)
            held = np.array([event.values[:3] for event in robot.events("servoL")[-50:]])
            assert np.ptp(held, axis=0).max() == 0 and held[0, 0] < start_m + 0.19
    buffer = daemon.buffer()
    control = buffer.quality["control"][buffer.get_episode_slice(0)][:, 0]
    assert control[np.flatnonzero(np.diff(control, prepend=99))].tolist() == [
        CONTROL_POLICY,
        CONTROL_TELEOP,
        CONTROL_POLICY,
    ]


@pytest.mark.slow
def test_replay_approaches_slowly_and_follows_the_episode(tmp_path):
    with Daemon(tmp_path) as daemon:
        episode_id = daemon.record(45)["id"]
        daemon.call("disable")
        assert "enable it first" in daemon.cli("replay", daemon.dataset, episode_id, "--yes").stderr
        assert f"Did you mean {episode_id}" in daemon.cli("replay", daemon.dataset, episode_id[:-1]).stderr
        daemon.call("jog")  # retires the scripted operator
        daemon.start()
        result = daemon.cli("replay", daemon.dataset, episode_id, "--yes")
        daemon.call("stop")
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"([\d.]+) mm RMS", result.stdout)[1]) < 10
    original, played = (
        daemon.buffer().get_episode(index, keys=["action"])["action"][:, :3] for index in (0, 1)
    )
    at_start = np.linalg.norm(played - original[0], axis=1).argmin()
    assert (
        np.linalg.norm(played[0] - original[0])
        > 0.03
        > 0.001
        > np.linalg.norm(played[at_start] - original[0])
    )
    assert np.percentile(np.linalg.norm(np.diff(played[:at_start], axis=0), axis=1), 90) * 30 < 0.09
    assert played[-1] == pytest.approx(original[-1], abs=0.005)
