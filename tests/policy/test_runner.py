"""The runner against the real daemon, with servers that behave and servers that do not."""

import http
import itertools
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from recorder.client import Client
from recorder.policy import PolicyError, run_policy, runner
from recorder.policy.episode import PolicyEpisode
from recorder.store.quality import CONTROL_POLICY, CONTROL_TELEOP
from tests.policy.support import RIG, Server, creep, enabled, here, hold, lift_by_hand, packed
from tests.rig import wait_for
from tests.terminal import Terminal


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with enabled(tmp_path_factory.mktemp("rig")) as rig:
        yield rig


@pytest.fixture
def rig(shared):
    shared[1].home()
    return shared


def last(daemon):
    buffer = daemon.buffer()
    return buffer.episodes[-1], buffer.get_episode(buffer.n_episodes - 1)


def assert_holding(client):
    """For longer than any test's chunk has left to run, it stays put. It is still enabled."""
    seen = client.observe(20, after_s=time.monotonic() + 1)
    assert np.ptp(seen["action"], axis=0).max() < 1e-6
    assert client.status()["devices"]["robot"]["gate"] == "enabled" and "policy" not in seen.control.values()


@pytest.mark.slow
def test_the_command_asks_and_then_records_a_named_policy(rig):
    daemon, _ = rig
    daemon.call("set", task="the operator's own")
    with Server(creep, {"checkpoint": "step 9", "pose": np.arange(2)}) as server:
        arguments = ["policy", "run", "--server", f"mine={server.url}", "--task", "creep", "--seconds", 2]
        before = daemon.buffer().n_episodes
        assert "add --yes" in daemon.cli(*arguments, input="y\n").stderr
        with Terminal(daemon, *arguments) as terminal:
            terminal.answer("Go on?", "n")
            assert terminal.exit_code() == 1
        assert not server.requests and daemon.buffer().n_episodes == before
        with Terminal(daemon, *arguments, "--meta", "lr=1e-4") as terminal:
            terminal.answer("Go on?", "y")
            assert terminal.exit_code() == 0, terminal.shown
    episode, steps = last(daemon)
    assert (episode.policy, episode.task, episode.operator, episode.status) == (
        "mine",
        "creep",
        "",
        "complete",
    )
    assert episode.metadata["lr"] == "1e-4" and episode.metadata["server"] == server.url
    assert episode.metadata["server_metadata"] == {"checkpoint": "step 9", "pose": [0, 1]}
    assert episode.control_steps == {"policy": episode.steps} and episode.takeovers == 0
    assert np.ptp(steps["robot_eef_pose"][:, 0]) > 0.01
    request = server.requests[-1]
    assert request.keys() == {*steps, "prompt"} - {"action", "timestamp", "stage", "reward"}
    assert request["prompt"] == "creep" and request["camera_0"].shape == (64, 96, 3)
    assert (daemon.status()["task"], daemon.status()["operator"]) == ("the operator's own", "Ada")


def test_inference_overlaps_motion(rig):
    """Each answer takes 0.3 s and is timed from its observation, yet the arm never pauses."""
    daemon, client = rig
    start = client.observe()["action"][-1]
    with Server(lambda request: time.sleep(0.3) or creep(request, speed_m_s=0.03)) as server:
        run_policy(client, server.url, seconds=4)
    episode, steps = last(daemon)
    x = steps["action"][:, 0]
    moving = x[np.argmax(x > start[0] + 0.002) :]
    assert len(server.requests) >= 3 and len(moving) > 30 and (moving[6:] > moving[:-6]).all()
    assert not episode.counts["ran_dry"].get("policy")


def test_a_policy_that_gives_one_step_at_a_time_is_followed(rig):
    daemon, client = rig
    goal = client.observe()["action"][-1] + np.eye(7)[2] * 0.03
    with Server(lambda _: goal) as server:
        run_policy(client, server.url, seconds=2)
    assert last(daemon)[1]["action"][-1] == pytest.approx(goal, abs=1e-3)


def test_a_far_target_is_approached_within_the_limits_and_counted(rig):
    daemon, client = rig
    start = client.observe()["action"][-1]
    goal = start + np.r_[0.3, 0, 0.25, 0, 0, 0, 1]
    with Server(lambda _: np.tile(goal, (20, 1))) as server:
        verdict = run_policy(
            client,
            server.url,
            outcome_fn=lambda seen: "success" if seen["robot_gripper"][-1, 0] > 0.9 else None,
            seconds=60,
        )
    episode, steps = last(daemon)
    assert episode.outcome == "success" and episode.counts["approached"]["policy"] > 0
    assert any("far targets" in warning for warning in verdict["warnings"])
    places, times_s = steps["action"][:, :3], steps["timestamp"]
    assert (np.linalg.norm(places[10:] - places[:-10], axis=1) / (times_s[10:] - times_s[:-10])).max() < 0.3
    assert np.linalg.norm(places[np.argmax(steps["action"][:, 6] > 0)] - goal[:3]) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("asked", [1.9, -1.5])
def test_a_gripper_target_past_an_end_is_clamped_and_counted(rig, asked):
    """Diffusion Policy leaves a column that never changed unscaled, and so can miss it by a whole unit."""
    daemon, client = rig
    with Server(lambda request: np.c_[hold(request)[:, :6], np.full(60, asked)]) as server:
        run_policy(client, server.url, outcome_fn=lambda _: "success" if server.requests[1:] else None)
    episode, steps = last(daemon)
    assert episode.status == "complete" and episode.counts["gripper_overshoots"] == {"policy": 120}
    assert steps["action"][-1, 6] == (asked > 1)


def test_a_target_beyond_a_wall_does_not_delay_the_way_back(rig):
    daemon, client = rig
    start, turn = client.observe()["action"][-1], threading.Event()

    def outcome(seen):
        if seen["robot_eef_pose"][-1, 2] < 0.021 and len(server.requests) > 20:
            turn.set()
        return "success" if turn.is_set() and seen["robot_eef_pose"][-1, 2] > 0.028 else None

    with Server(lambda _: np.tile(start - np.eye(7)[2] * 0.9 * (not turn.is_set()), (10, 1))) as server:
        assert run_policy(client, server.url, outcome_fn=outcome, seconds=60)["outcome"] == "success"
    # Left to run on, the plan would have been a metre under the table, and 25 requests from the surface.
    assert len(server.requests) < 35 and last(daemon)[1]["action"][:, 2].min() > 0.0199


BABBLE = {
    "text": (lambda _: "Traceback:\n\x1b[31mValueError: out of memory", "ValueError: out of memory"),
    "traceback": (
        lambda _: (
            'Traceback (most recent call last):\n  File "a.py", line 8\n    f()\n    ^^^\nKeyError: 1\n'
        ),
        "failed: KeyError: 1",
    ),
    "noise": (lambda _: b"\xc1\x00", "does not speak openpi's protocol"),
    "no actions": (lambda _: packed({"action": 1}), "no `actions`"),
    "cut array": (
        lambda _: packed(
            {"actions": {b"__ndarray__": True, b"data": b"12", b"dtype": "<f8", b"shape": [9, 7]}}
        ),
        "does not speak openpi's protocol",
    ),
    "words": (lambda _: ["up", "down"], "not an array of numbers"),
    "width": (lambda _: np.zeros((5, 32)), "must be (steps, 7)"),
    "empty": (lambda _: np.zeros((0, 7)), "must be (steps, 7)"),
    "nan": (lambda request: hold(request) * np.nan, "NaN"),
    "percent": (lambda request: hold(request) + np.eye(7)[6] * 100, "the gripper runs from 0 to 1"),
    "millimetres": (lambda request: hold(request) * [1000, 1000, 1000, 1, 1, 1, 1], "look like millimetres"),
    "huge": (lambda _: bytes(17 << 20), "connection was lost"),
    "dead": (lambda _: None, "connection was lost"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", BABBLE)
def test_a_server_that_babbles_or_dies_leaves_the_arm_holding_and_the_episode_says_why(rig, case):
    (daemon, client), (babble, says), calls = rig, BABBLE[case], itertools.count()
    with Server(lambda request: babble(request) if next(calls) else creep(request)) as server:
        verdict = run_policy(client, server.url, seconds=60)
        episode = last(daemon)[0]
        assert (episode.status, episode.cause, verdict["id"]) == ("interrupted", "policy_server", episode.id)
        assert says in episode.reason and episode.reason.isprintable()
        assert_holding(client)


@pytest.mark.slow
@pytest.mark.parametrize("delay_s", [0.8, 600])
def test_a_slow_or_hung_server_leaves_the_arm_holding_and_the_episode_says_why(rig, monkeypatch, delay_s):
    (daemon, client), calls = rig, itertools.count()
    monkeypatch.setattr(runner, "REPLY_S", 3)
    start = client.observe()["action"][-1]

    def answer(request):
        if not next(calls):
            return hold(request)[:30]
        server.closing.wait(delay_s)
        return hold(request)[:3] + np.eye(7)[2] * 0.05

    with Server(answer) as server:
        run_policy(client, server.url)
    episode, steps = last(daemon)
    assert episode.cause == "policy_server" and "no answer in time" in episode.reason
    assert bool(episode.counts["late_replies"]["policy"]) == (delay_s < 1)
    assert np.abs(steps["action"] - start)[:, :3].max() < 0.001


def test_a_server_that_never_answers_is_blamed_when_the_time_is_up(rig):
    daemon, _ = rig
    with Server(lambda _: server.closing.wait(600) and None) as server:
        done = daemon.cli("policy", "run", "--server", server.url, "--seconds", 1, "--yes")
    assert done.returncode == 1 and "no answer in time" in done.stderr
    assert last(daemon)[0].cause == "policy_server"


@pytest.mark.slow
@pytest.mark.parametrize("how", ["stop", "discard", "ctrl-c", "kill"])
def test_the_arm_stops_with_the_episode_even_while_the_server_thinks(rig, how):
    daemon, client = rig
    start = client.observe()["action"][-1]

    def answer(request):
        if len(server.requests) > 1:
            server.closing.wait(600)
        return here(request) + np.outer(np.arange(256) / 2000, np.eye(7)[2])

    with Server(answer) as server:
        command = [sys.executable, "-m", "recorder", "policy", "run", "--server", server.url, "--yes"]
        with subprocess.Popen(command, env=os.environ | daemon.env) as process:
            wait_for(lambda: client.observe()["action"][-1, 2] > start[2] + 0.003, "motion")
            if how in ("stop", "discard"):
                daemon.call(how, **({"outcome": "success"} if how == "stop" else {}))
            else:
                process.send_signal(signal.SIGINT if how == "ctrl-c" else signal.SIGKILL)
            assert (process.wait(60) == 0) == (how == "stop")
        daemon.wait_status(lambda s: not s["episode"] and s["devices"]["robot"]["control"] != "policy")
    assert_holding(client)
    assert client.observe()["action"][-1, 2] < start[2] + 0.11
    assert daemon.status()["last_episode"]["status"] == ("complete" if how == "stop" else "interrupted")


@pytest.mark.slow
def test_a_person_takes_over_and_an_answer_from_before_is_dropped(tmp_path):
    thinking, go_on = threading.Event(), threading.Event()

    def answer(request):
        if len(server.requests) != 2:
            return hold(request)
        thinking.set()
        go_on.wait(100)
        return np.tile(here(request) + np.eye(7)[0] * 0.1, (256, 1))

    def operator():
        thinking.wait(100)
        lift_by_hand(daemon, 0.05)
        daemon.when_ready("hand_back")
        go_on.set()

    with enabled(tmp_path) as (daemon, client), Server(answer) as server:
        (thread := threading.Thread(target=operator)).start()
        run_policy(client, server.url, outcome_fn=lambda _: "success" if len(server.requests) > 3 else None)
        thread.join()
    episode, steps = last(daemon)
    control = daemon.buffer().quality["control"][:, 0]
    assert [code for code, _ in itertools.groupby(control)] == [
        CONTROL_POLICY,
        CONTROL_TELEOP,
        CONTROL_POLICY,
    ]
    assert episode.takeovers == 1 and episode.control_steps["teleop"] == (control == CONTROL_TELEOP).sum()
    assert np.ptp(steps["action"][:, 0]) < 0.001 and steps["action"][-1, 2] > 0.05


def test_only_the_given_address_is_contacted_and_no_secret_is_stored(rig, monkeypatch):
    daemon, client = rig

    def redirect(connection, _):
        response = connection.respond(http.HTTPStatus.FOUND, "")
        response.headers["Location"] = other.url
        return response

    with Server(hold) as other, Server(hold, process_request=redirect) as moved, Server(hold) as server:
        for name in ("ws_proxy", "http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.setenv(name, other.url.replace("ws:", "http:"))
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("RECORDER_POLICY_API_KEY", "sesame")
        with pytest.raises(PolicyError, match="Cannot use the policy server"):
            run_policy(client, moved.url, seconds=1)
        assert run_policy(client, server.url + "/?token=sesame", seconds=1)["status"] == "complete"
    assert not other.headers and server.headers[0]["Authorization"] == "Api-Key sesame"
    assert "sesame" not in str(last(daemon)[0])
    with pytest.raises(PolicyError, match="Check that it is running"):
        run_policy(client, server.url)
    with pytest.raises(PolicyError, match="ws://HOST:PORT"):
        run_policy(client, "http://127.0.0.1:1")


def test_an_outcome_given_after_a_latch_is_kept_and_a_client_is_nobody(tmp_path):
    fault = f'[[devices.robot.sim.faults]]\nkind = "force"\nwhile_file = "{tmp_path}/hit"\n'
    with enabled(tmp_path, RIG + fault) as (daemon, client):
        client.take_control()
        daemon.wait_status(lambda status: not status["refusals"])
        client.start_episode("reach", metadata={"seed": 3})
        daemon.wait_steps(5)
        (tmp_path / "hit").touch()
        daemon.wait_status(lambda status: not status["episode"])
        verdict = client.stop_episode("failure")
        assert (verdict["status"], verdict["outcome"], verdict["cause"]) == ("faulted", "failure", "latched")
        (tmp_path / "hit").unlink()
        client.release_control()
        daemon.call("reset")
        daemon.when_ready("enable")
        with Client(daemon.runtime) as watcher:  # it only records, so a person may well be driving
            daemon.wait_status(lambda status: not status["refusals"])
            watcher.start_episode()
            watcher.observe(3)
    hit, watched = daemon.buffer().episodes
    assert (hit.outcome, hit.operator, hit.metadata, watched.operator) == ("failure", "", {"seed": 3}, "Ada")


def test_an_observation_is_never_given_before_it_is_due_though_its_pictures_are_begun_sooner(rig):
    episode = PolicyEpisode(rig[1])
    episode.start("patient")
    try:
        episode.observe(after_s=0)
        for wait_s in np.arange(0.02, 0.07, 0.003):  # so that some steps are made just before that moment
            due_s = time.monotonic() + wait_s
            assert episode.observe(after_s=due_s) and time.monotonic() >= due_s
    finally:
        episode.stop()
