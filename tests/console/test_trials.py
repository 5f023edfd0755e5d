"""A blind evaluation from the page and by pedal, on a real daemon, with real servers."""

import contextlib
import os
import re

import pytest

from recorder.store import ReplayBuffer
from tests.console.support import Fingers, at, hold
from tests.console.test_record import CONSOLE
from tests.daemon.test_no_browser import KEY_A, KEY_B, KEY_C, Pedal
from tests.policy.support import RIG, Server, creep, trials_beside
from tests.rig import PATIENT, Daemon, wait_for
from tests.terminal import PROSE, Terminal

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow
SECRETS = re.compile("alpha|bravo|ckpt|ws://", re.I)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    pedal = Pedal(folder := tmp_path_factory.mktemp("trials"))
    buttons = 'buttons = { key_a = "record", key_b = "discard", key_c = "pause" }'
    rig = f'{RIG}[devices.pedal]\ndriver = "evdev"\npath = "{pedal.path}"\n{buttons}\n{PATIENT}\n{CONSOLE}'
    with Daemon(folder, rig) as daemon:
        daemon.pedal = pedal
        yield daemon
    os.close(pedal.descriptor)


@pytest.fixture
def daemon(running, tmp_path):
    """In a new dataset that has one demonstration."""
    running.dataset = tmp_path / "dataset"
    running.wait_status(lambda status: not (status["evaluation"] or {}).get("home"))
    running.call("open", path=str(running.dataset))
    running.record(steps=2)
    return running


@contextlib.contextmanager
def evaluation(daemon, trials, seconds, answer=creep):
    """The terminal gets its one yes, and is then left alone."""
    with Server(answer) as one, Server(answer) as other:
        servers = ["--server", f"alpha={one.url}", "--server", f"bravo={other.url}"]
        options = ["--trials", trials, "--seconds", seconds]
        with Terminal(daemon, "policy", "evaluate", *servers, *options) as terminal:
            terminal.answer("Go on?", "y")
            yield terminal


def shows(page, state, words):
    expect(page.locator("#state")).to_have_text(state)
    expect(page.locator(".story")).to_contain_text(words)


def test_a_whole_blind_evaluation_by_touch(tablet, daemon):
    page, heard, broken = tablet, [], []
    page.on("websocket", lambda s: "live" in s.url and s.on("framereceived", lambda text: heard.append(text)))
    fingers, url = Fingers(page), daemon.status()["console_url"]

    def tap(act, label=None):
        expect(page.locator(f"[data-act={act}]")).to_be_enabled()
        if label:
            assert page.inner_text(f"[data-act={act}]").split() == label.split()
        fingers.tap(0, f"[data-act={act}]")

    def begin(number, scene):
        shows(page, f"Trial {number} of 4", "Press Go home")
        tap("go_on", "Go home")
        shows(page, f"Trial {number} of 4", scene)
        expect(page.locator("figure img")).to_be_visible(visible="ghost" in scene)
        tap("go_on", "Start trial")

    def judge(act):
        expect(page.locator("#tally")).to_have_text(re.compile(r"\d:\d\d left"))
        daemon.wait_steps(3)
        tap(act)

    page.goto(url)
    with evaluation(daemon, 2, 60, lambda r: "alpha.ckpt is broken" if broken else creep(r)) as terminal:
        shows(page, "Trial 1 of 4", "Press Go home")
        expect(page.locator("#task")).to_be_disabled()
        expect(page.locator("#dataset")).to_be_disabled()
        expect(page.locator("#no-task")).to_be_hidden()
        begin(1, "Set a new scene")
        judge("success")
        shows(page, "Trial 2 of 4", "Trial 1 was a success")
        tap("void", "Void trial 1")
        shows(page, "Trial 1 of 4", "Trial 1 is void")
        begin(1, "Set a new scene")
        judge("failure")
        shows(page, "Trial 2 of 4", "Trial 1 was a failure")

        broken.append(True)
        begin(2, "match the ghost")
        shows(page, "Trial 2 of 4", "will be done again: the policy's server failed")
        broken.clear()
        begin(2, "match the ghost")
        judge("pause")
        shows(page, "Paused", "Press Resume")
        expect(page.locator("[data-act=go_on]")).to_be_disabled()
        tap("pause", "Resume")
        begin(2, "match the ghost")
        judge("success")

        begin(3, "Set a new scene")
        daemon.wait_status(lambda status: status["episode"] and status["episode"]["steps"] > 3)
        fingers.tap(0, "#stop-motion")
        shows(page, "Trial 4 of 4", "press Enable")
        tap("go_on")
        expect(page.locator("#refusal")).to_contain_text("robot is not enabled")
        fingers.tap(0, "[data-action=enable]")
        begin(4, "match the ghost")
        judge("success")
        shows(page, "All trials done", "Trial 4 was a success")

        table = page.request.get(at(url, "api/review/episodes")).json()
        opened = [
            page.request.get(at(url, f"api/review/episodes/{e['id']}")).text() for e in table["episodes"]
        ]
        assert len(opened) == 7 and len(heard) > 50
        assert SECRETS.findall("".join([*heard, str(table), *opened, terminal.shown, daemon.log])) == []
        tap("go_on", "Show result")
        expect(page.locator("#result td:first-child")).to_have_text(["alpha", "bravo"])
        assert terminal.exit_code() == 0
    rows = [row.split("\t") for row in page.locator("#result tr").all_inner_texts()]
    totals = {name: int(a) + int(b) for name, a, b in list(zip(*rows, strict=True))[1:-1]}
    assert totals == dict(Trials=4, Success=2, Assisted=0, Latched=1, Failure=1, Void=3, Discarded=0)
    withheld = [each.metadata.get("withheld") for each in ReplayBuffer(trials_beside(daemon)).episodes]
    assert "alpha.ckpt is broken" in withheld[2][0]
    tap("go_on", "Close")
    expect(page.locator("#state")).to_have_text("Ready")
    expect(page.locator("#dataset")).to_have_text("dataset")
    expect(page.locator("[data-action=discard]")).to_be_disabled()


def test_keys_and_a_pedal_judge_a_trial_that_timed_out_and_reach_no_demonstration(page, daemon):
    def offers(act):
        return daemon.wait_status(lambda s: act in (s["evaluation"] or {}).get("acts", ()))["evaluation"]

    def key(name, act):
        expect(page.locator(f"[data-act={act}]")).to_be_enabled()
        hold(page, name)

    def pedal(code, act):
        offers(act)
        daemon.pedal.send(code, 1, 0)

    page.goto(daemon.status()["console_url"])
    with evaluation(daemon, 1, 0.5) as terminal:
        shows(page, "Trial 1 of 2", "Hold Space")
        before = offers("go_on")
        page.keyboard.type(f"swap {PROSE}", delay=10)
        page.wait_for_timeout(1000)  # until the page takes no key for a part of that text
        assert offers("go_on") == before
        key("Space", "go_on")
        shows(page, "Trial 1 of 2", "Set a new scene")
        key("Space", "go_on")
        shows(page, "Trial 1 of 2", "no verdict yet")
        before = offers("success")
        page.keyboard.type("so far it was fixed ", delay=10)
        page.wait_for_timeout(1000)
        assert offers("success") == before
        key("f", "failure")
        shows(page, "Trial 2 of 2", "Trial 1 was a failure")
        daemon.call("discard")
        shows(page, "Trial 1 of 2", "Hold Space")

        for number in (1, 2):
            pedal(KEY_A, "go_on")
            shows(page, f"Trial {number} of 2", "Then keep clear")
            pedal(KEY_C, "pause")
            shows(page, "Paused", "Hold W")
            pedal(KEY_A, "resume")
            expect(page.locator("#notices li").first).to_contain_text("the evaluation is paused")
            key("w", "pause")
            pedal(KEY_A, "go_on")
            shows(page, f"Trial {number} of 2", "no verdict yet")
            pedal(KEY_A, "success")
            expect(page.locator("#take")).to_have_text(f"Trial {number} was a success.")
        pedal(KEY_A, "go_on")
        expect(page.locator("#result")).to_contain_text("not significant")
        assert terminal.exit_code() == 0
    hold(page, "x")
    expect(page.locator("#refusal")).to_contain_text("the evaluation is over")
    pedal(KEY_B, "close")
    pedal(KEY_A, "close")
    expect(page.locator("#state")).to_have_text("Ready")
    hold(page, "x")
    expect(page.locator("#refusal")).to_contain_text("no take to discard")
    assert daemon.call("discard") == {"id": None} and daemon.buffer().n_episodes == 1
    assert [each.outcome for each in ReplayBuffer(trials_beside(daemon)).episodes] == ["success"] * 2


@pytest.mark.parametrize("how", ["ended", "killed"])
def test_the_recorder_goes_back_when_an_evaluation_is_cut_short(tablet, daemon, how):
    tablet.goto(daemon.status()["console_url"])
    with evaluation(daemon, 1, 60) as terminal:
        shows(tablet, "Trial 1 of 2", "Go home")
        if how == "killed":
            terminal.process.kill()
        else:
            tablet.tap("[data-act=pause]")
            tablet.tap("[data-act=end]")
            assert terminal.exit_code() == 1 and "ended after 0 of 2" in terminal.shown
        shows(tablet, "Evaluation stopped", "again to go on")
    tablet.tap("[data-act=go_on]")
    tablet.tap("[data-action=start]")
    wait_for(lambda: daemon.status()["episode"], "a take")
    daemon.wait_steps(2)
    daemon.call("stop")
    assert daemon.buffer().n_episodes == 2
