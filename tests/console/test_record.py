"""The Record page, in a real browser, on a real daemon."""

import contextlib
import json
import os
import re
import signal
import socket
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
from websockets.sync.client import connect

from recorder.client import Client
from tests.console.support import at, hold
from tests.rig import PATIENT_DATASET, SMALL_CAMERA, SMALL_RIG, Daemon, wait_for

expect = pytest.importorskip("playwright.sync_api").expect
TASK = '<img src=x onerror="document.title=1"> <b>stack</b>'
CONSOLE = "[console]\nport = 0\n"
SPY = """
window.jogs = []; window.tones = [];
const send = WebSocket.prototype.send, start = OscillatorNode.prototype.start;
WebSocket.prototype.send = function (text) {
  if (text.includes('"jog"')) jogs.push(JSON.parse(text).axes);
  send.call(this, text);
};
OscillatorNode.prototype.start = function (at) { tones.push(this.frequency.value); start.call(this, at); };
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    rig = f"""{SMALL_RIG.replace("[dataset]", "[dataset]" + os.linesep + "goal = 500")}
[devices.robot.sim]
faults = [{{ kind = "protective_stop", while_file = "{folder / "fault"}" }}]
[devices.camera_1]
{SMALL_CAMERA}
codec = "lossless"
{CONSOLE}"""
    with Daemon(folder, rig) as daemon:
        yield daemon


def consoles(daemon):
    found = []
    for children in Path(f"/proc/{daemon.process.pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += [int(pid) for pid in children.read_text().split() if b"recorder.console" in command(pid)]
    return found


def command(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    return b""


def visit(page, daemon):
    daemon.call("disable")
    page.add_init_script(SPY)
    page.goto(daemon.status()["console_url"])
    expect(page.locator("#state")).to_have_text("Not ready")


def press(page, key, state):
    """Again if need be: on a busy machine, a request can be refused for a moment."""

    def attempt():
        hold(page, key)
        with contextlib.suppress(AssertionError):
            expect(page.locator("#state")).to_contain_text(state, timeout=3000)
            return True

    wait_for(attempt, lambda: f"{state}: {page.inner_text('main')}")


def x_m(daemon):
    return daemon.device("robot")["pose"][0]


def drive(page, daemon, key, sign):
    """Leaves the key down."""
    start_m = x_m(daemon)

    def moved():
        page.keyboard.up(key)
        page.keyboard.down(key)
        page.wait_for_timeout(200)
        return sign * (x_m(daemon) - start_m) > 0.01

    wait_for(moved, "the arm to move")


def wait_still(daemon):
    daemon.wait_status(lambda status: not status["devices"]["robot"]["driven"])


@pytest.mark.slow
def test_a_session_from_the_first_key_to_review(page, daemon):
    visit(page, daemon)
    expect(page.locator("figcaption")).to_have_text(["camera_0", "camera_1"])
    assert page.eval_on_selector_all("canvas", "all => all.map(canvas => canvas.width)") == [96, 96]
    hold(page, "Space")
    expect(page.locator("#refusal")).to_contain_text("robot is not enabled; press Enable")
    page.locator("#task").fill(TASK)
    page.locator("#operator").press_sequentially("she x")  # all of them are keys elsewhere
    page.keyboard.press("Enter")
    page.keyboard.press("Control+e")
    status = daemon.wait_status(lambda status: status["operator"] == "she x")
    assert status["devices"]["robot"]["gate"] == "disabled"

    press(page, "e", "Ready")
    press(page, "Space", "Recording")
    drive(page, daemon, "ArrowRight", +1)
    page.keyboard.up("ArrowRight")
    page.keyboard.down("m")
    expect(page.locator("#detail")).to_contain_text("stage 1")
    hold(page, "m")  # auto-repeat
    daemon.wait_steps(daemon.status()["episode"]["steps"] + 5)
    hold(page, "s")
    tally = page.locator("#tally")
    expect(tally).to_have_text("1 of 500 good")
    buffer = daemon.buffer()
    assert [(e.task, e.operator, e.outcome) for e in buffer.episodes] == [(TASK, "she x", "success")]
    assert buffer["action"][-1][0] - buffer["action"][0][0] > 0.009
    assert buffer["stage"][-1] == 1

    hold(page, "x")
    expect(tally).to_have_text("0 of 500 good")
    expect(page.locator("#take")).to_contain_text("discarded")  # which follows the tally
    assert daemon.buffer().n_episodes == 0
    hold(page, "u")
    expect(tally).to_have_text("1 of 500 good")
    hold(page, "g")
    expect(page.locator("figure img").first).to_be_visible()

    press(page, "Space", "Recording")
    daemon.wait_steps(3)
    (daemon.folder / "fault").touch()
    expect(page.locator("#state")).to_have_text("Fault")
    expect(page.locator("#gates")).to_contain_text(re.compile("latched.*protective"))
    wait_for(lambda: {880, 1320, 220} <= set(page.evaluate("tones")), "the start, saved and fault sounds")
    (daemon.folder / "fault").unlink()
    press(page, "r", "Not ready")
    press(page, "e", "Ready")
    page.locator("#task").focus()
    press(page, "Escape", "Not ready")
    assert daemon.device("robot")["gate"] == "disabled"

    page.get_by_role("link", name="Review").click()
    row = page.locator("#rows tr", has_text=re.compile("success", re.I))
    expect(row).to_contain_text(TASK)
    row.click()
    expect(page.locator("#scrubber")).to_have_attribute("max", str(buffer.n_steps - 1))
    expect(page.locator("img[src=x]")).to_have_count(0)
    hold(page, "f")
    wait_for(lambda: daemon.buffer().episodes[0].outcome == "failure", "the new label")


@pytest.mark.slow
def test_the_arm_stops_when_the_page_loses_focus_or_its_connection(page, daemon):
    visit(page, daemon)
    press(page, "e", "Ready")
    drive(page, daemon, "ArrowLeft", -1)
    count = page.evaluate("dispatchEvent(new Event('blur')), jogs.length")
    page.keyboard.down("ArrowLeft")  # auto-repeat must not take the key up again
    wait_still(daemon)
    assert page.evaluate("jogs")[count - 1 :] == [[0] * 6]

    drive(page, daemon, "ArrowRight", +1)
    os.kill(*consoles(daemon), signal.SIGKILL)
    expect(page.locator("#state")).to_have_text("Connection lost")
    count = page.evaluate("jogs.length")
    wait_still(daemon)
    expect(page.locator("#state")).to_have_text("Ready")
    expect(page.locator("figcaption")).to_have_text(["camera_0", "camera_1"])
    assert page.evaluate("jogs.length") == count


def test_a_key_takes_over_from_a_policy_and_another_hands_back(page, daemon):
    visit(page, daemon)
    daemon.call("reset")
    press(page, "e", "Ready")
    with Client(daemon.runtime) as client:
        client.take_control()
        expect(page.locator("#gates")).to_contain_text("a policy has control")
        page.keyboard.down("PageUp")
        expect(page.locator("#gates")).to_contain_text("taken over")
        page.keyboard.up("PageUp")
        wait_for(lambda: hold(page, "b") or not daemon.device("robot")["taken_over"])
        expect(page.get_by_text("Hand back")).to_be_hidden()


def test_late_and_malformed_orders_move_nothing(daemon):
    daemon.call("disable")
    with connect(at(daemon.status()["console_url"], "api/live").replace("http", "ws"), proxy=None) as live:
        for order, why in [
            ({"command": "enable", "seen_s": time.monotonic() - 10}, "came late"),
            ({"command": "discard"}, "came late"),
            ({"command": "shutdown"}, "Bad request"),
            ({"command": "jog", "axes": [2] * 6}, "Bad request"),
        ]:
            live.send(json.dumps(order))
            assert why in wait_for(lambda: json.loads(live.recv(40)).get("refusal"))
        daemon.wait_status(lambda status: status["devices"]["robot"]["gate"] == "disabled")

        def jog(x, late_s):
            seen_s = wait_for(lambda: json.loads(live.recv(40)).get("clock_s")) - late_s
            for axes in ([0] * 6, [x, 0, 0, 0, 0, 0]):
                live.send(json.dumps({"command": "jog", "axes": axes, "seen_s": seen_s}))
            return x_m(daemon)

        daemon.call("jog")
        daemon.when_ready("enable")
        start_m = x_m(daemon)
        assert [jog(-1, late_s=10) for _ in range(6)] == pytest.approx([start_m] * 6, abs=0.001)
        wait_for(lambda: jog(-1, late_s=0) < start_m - 0.005, "the same jog, on time, to move the arm")


def test_a_stalled_browser_or_a_frozen_console_costs_no_frame(daemon):
    address = at(daemon.status()["console_url"], "api/camera?name=camera_0").replace("http", "ws")
    options = {"proxy": None, "max_queue": 1, "close_timeout": 0}
    with connect(address, **options) as stalled, connect(address, **options) as watcher:
        for _ in range(2000):
            stalled.send("")  # and it never reads
        daemon.start()
        daemon.wait_steps(15)
        picture = wait_for(lambda: watcher.send("") or watcher.recv(40), "a frame")  # empty means none yet
        assert picture.startswith(b"\xff\xd8")
        (console,) = consoles(daemon)
        os.kill(console, signal.SIGSTOP)
        try:
            daemon.wait_steps(daemon.status()["episode"]["steps"] + 30)
            assert daemon.call("stop", outcome="success")["status"] == "complete"
        finally:
            os.kill(console, signal.SIGCONT)
    assert daemon.device("camera_0")["lost_messages"] == 0


def test_the_console_starts_on_demand_and_dies_with_the_daemon(tmp_path):
    with Daemon(tmp_path, f'{SMALL_RIG}{CONSOLE}token = "hush-hush"') as daemon:
        assert consoles(daemon) == []
        address = daemon.status()["console_url"].partition("?")[0]
        with pytest.raises(OSError, match="401"):
            build_opener(ProxyHandler({})).open(address, timeout=40)
        (console,) = consoles(daemon)
        assert b"hush" not in command(console)
        assert os.getpriority(os.PRIO_PROCESS, console) > os.getpriority(os.PRIO_PROCESS, daemon.process.pid)
        daemon.process.kill()
        wait_for(lambda: not command(console), "the console to end")


@pytest.mark.slow
def test_a_token_is_made_kept_from_others_and_lets_a_page_outlast_a_restart(page, tmp_path):
    def restart():
        daemon.process.terminate(), daemon.process.wait()
        expect(page.locator("#state")).to_have_text("Connection lost")
        daemon.launch()
        return daemon.wait_ready()["console_url"]

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "daemon.log").touch()
    (tmp_path / "daemon.log").chmod(0o644)
    with Daemon(
        tmp_path,
        f"[dataset]\n{PATIENT_DATASET}\n[devices.camera_0]\n{SMALL_CAMERA}\n[console]\nport = {port}",
    ) as daemon:
        url = daemon.status()["console_url"]
        address, token = url.split("?token=")
        assert len(token) == 48 and page.request.get(address).status == 401
        page.goto(url)
        daemon.record(steps=2)
        holders = [
            file for file in tmp_path.rglob("*") if file.is_file() and token.encode() in file.read_bytes()
        ]
        assert [(file.name, file.stat().st_mode & 0o777) for file in holders] == [("console.token", 0o600)]
        assert address in daemon.log and token.encode() not in command(*consoles(daemon))
        (tmp_path / "daemon.log").chmod(0o600)
        assert restart() == url and url in daemon.log
        expect(page.locator("#state")).to_have_text("Ready")
        holders[0].chmod(0o644)  # others may have read it
        assert restart() != url
        expect(page.locator("#detail")).to_contain_text("has a new token")


@pytest.mark.slow
def test_the_banner_shows_what_waits_for_the_archive_and_why(page, tmp_path):
    share = tmp_path / "<b>share"
    with Daemon(tmp_path, f'{SMALL_RIG}\n{CONSOLE}[sync]\nto = "{share}/archive"\n') as daemon:
        daemon.record()
        visit(page, daemon)
        expect(page.locator("#archive")).to_have_text("Archive: 1 episode waiting")
        expect(page.locator("#warnings")).to_contain_text(f"There is no folder {share}.")
        page.set_viewport_size({"width": 768, "height": 1024})
        badge, state, tally = map(page.locator, ("#unsent", "#state", ".tally"))
        expect(badge).to_have_css("background-color", "rgb(255, 194, 75)")
        expect(page.locator("#warnings")).to_be_in_viewport(ratio=1)
        assert state.bounding_box()["x"] + state.bounding_box()["width"] <= tally.bounding_box()["x"]
        share.mkdir()
        expect(page.locator("#archive")).to_have_text("Archive: nothing waiting", timeout=90_000)
        expect(badge).to_be_hidden()
