"""No text that is typed or pasted into a terminal gives an order, and whatever moves an arm asks first."""

import random
import subprocess

import pytest

from recorder.client.terminal import HeldKeys
from tests.rig import Daemon
from tests.terminal import PROSE, Terminal


def orders(reads):
    """`reads` are the pause before each, and what it gave."""
    held, now_s, found = HeldKeys(), 0.0, []
    for pause_s, typed in reads:
        found.append(held.hear(typed, now_s := now_s + pause_s))
    return [key for key in found if key]


def holding(key, after_s=2.0, delay_s=0.5, period_s=0.033):
    return [(after_s, key), (delay_s, key), *[(period_s, key)] * 20]


def test_no_typist_and_no_paste_passes_for_a_held_key():
    rng = random.Random(0)
    for _ in range(500):
        slowest_s = rng.choice([0.01, 0.1, 0.3, 2])
        assert not orders((rng.uniform(0, slowest_s), key) for key in PROSE + "see    hmmmm\n\n\n")
    assert not orders([(2, "e"), (0.5, "e" * 4096), *[(0, "e" * 4096)] * 9])
    assert not orders([(0.2, "e")] * 30)
    assert not orders([(0.03, "e")] * 9 + holding("e", after_s=0.03))  # still held from the last question
    assert not orders([(2, "a"), *holding(" ", after_s=0.2)])  # a thumb that rests after a word


@pytest.mark.parametrize(("delay_s", "period_s"), [(0.25, 0.033), (0.66, 0.04), (0.5, 0.083), (1, 0.1)])
def test_a_held_key_counts_once_however_the_keyboard_repeats(delay_s, period_s):
    assert orders(holding("e", 2, delay_s, period_s) + holding(" ", 0.1, delay_s, period_s)) == ["e", " "]
    assert orders(holding("t") + holding("t", after_s=0.03, delay_s=0.3)) == ["t"]  # the network stalled
    assert orders(holding("t") + holding("t", after_s=0.8)) == ["t", "t"]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("terminal")) as daemon:
        daemon.call("jog")  # which retires the scripted operator
        daemon.record(steps=3)
        yield daemon


@pytest.mark.slow
def test_text_gives_no_order_in_a_session_and_escape_stops_in_the_midst_of_it(daemon):
    daemon.call("disable")
    with Terminal(daemon, "session") as terminal:
        terminal.wait("NOT READY")
        terminal.type(PROSE)
        terminal.paste(PROSE)
        status = daemon.status()
        assert (status["devices"]["robot"]["gate"], status["n_episodes"]) == ("disabled", 1)
        episode = daemon.start()
        terminal.type(PROSE)
        terminal.paste("\x1b[A")
        daemon.wait_steps(daemon.status()["episode"]["steps"] + 5)
        assert daemon.status()["episode"]["stage"] == 0 and terminal.process.poll() is None
        terminal.paste("the\x1be")
        last = daemon.wait_status(lambda status: not status["episode"])["last_episode"]
        assert (last["id"], last["outcome"], daemon.device("robot")["gate"]) == (episode, None, "disabled")


def test_replay_asks_and_takes_neither_a_pipe_nor_other_words_for_a_yes(daemon):
    replay = ("replay", daemon.dataset, daemon.buffer().episode_ids[0])
    daemon.enable()
    for stdin in ({"input": "y\n"}, {"stdin": subprocess.DEVNULL}):
        refused = daemon.cli(*replay, **stdin)
        assert refused.returncode == 1 and "add --yes" in refused.stderr
    with Terminal(daemon, *replay) as terminal:
        terminal.paste("y\n")  # before the question
        terminal.answer("Go on?", "yesterday")
        assert terminal.exit_code() == 1
    assert not any("replay" in notice["text"] for notice in daemon.status()["notices"])
    with Terminal(daemon, *replay) as terminal:
        terminal.answer("Go on?", "y")
        assert terminal.exit_code() == 0 and "tracking error" in terminal.shown
