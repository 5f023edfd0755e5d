"""What the Record page does for an operator on a bad day: a poor network, faults, restarts and a tablet."""

import itertools
import os
import re
import signal
import time

import pytest

from recorder.daemon.episode.description import description_of
from recorder.rig.file import load_rig
from recorder.store import ReplayBuffer
from recorder.store.labels.editing import update_label
from tests.console.support import Fingers, StallingProxy, at, hold, hold_on_layout
from tests.console.test_record import CONSOLE, press
from tests.drivers.support import needs
from tests.drivers.test_emulated_rig import CAMERA
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, SMALL_RIG, Daemon, ur_rig, wait_for
from tools.emulators.bench import Bench

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("operator"), SMALL_RIG + CONSOLE) as daemon:
        yield daemon


@pytest.fixture
def daemon(running, tmp_path):
    """In a new dataset, with the arm enabled and the scripted operator retired."""
    running.dataset = tmp_path / "dataset"
    running.call("discard")
    running.call("open", path=str(running.dataset))
    running.call("jog")
    running.call("reset")
    running.when_ready("enable")
    return running


@pytest.fixture
def proxy(daemon):
    with StallingProxy(daemon.status()["console_url"]) as proxy:
        yield proxy


def visit(page, url, state="Ready"):
    page.goto(url)
    expect(page.locator("#state")).to_have_text(state)


def gate(daemon):
    return daemon.device("robot")["gate"]


@pytest.mark.slow
def test_the_task_outlasts_a_restart_and_the_page_tells_of_the_take_that_it_cut(page, tmp_path):
    with Daemon(tmp_path, SMALL_RIG + CONSOLE) as daemon:
        visit(page, daemon.status()["console_url"], "Not ready")
        expect(page.locator("#no-task")).to_be_visible()
        page.fill("#operator", "Zoë")
        page.fill("#task", "stack the cbues")
        expect(page.locator("#no-task")).to_be_hidden()
        daemon.start()
        expect(page.locator("#state")).to_contain_text("Recording")
        page.fill("#task", "stack the cubes")  # and the field keeps the focus, as when a pedal is used
        wait_for(lambda: [e.task for e in daemon.buffer().episodes] == ["stack the cubes"], "the correction")
        settings = load_rig(daemon.rig_file, daemon.dataset).dataset
        wait_for(lambda: description_of(settings.path, settings).task == "stack the cubes", "the kept task")
        daemon.wait_steps(daemon.status()["episode"]["steps"] + 20)
        daemon.process.kill(), daemon.process.wait()
        daemon.launch()
        visit(page, daemon.wait_ready()["console_url"], "Not ready")
        expect(page.locator("#take")).to_contain_text(
            re.compile("cut short: the recorder stopped.*not be trained on")
        )
        expect(page.locator("#next")).to_have_text("Press Enable.")
        expect(page.locator("#task")).to_have_value("stack the cubes")
        daemon.record(steps=3)
    assert [(e.task, e.operator) for e in daemon.buffer().episodes] == [("stack the cubes", "Zoë")] * 2


@pytest.fixture
def alone(tmp_path):
    """A daemon and a proxy for one test. A stop never expires, so a late one would reach the next test."""
    with Daemon(tmp_path, SMALL_RIG + CONSOLE) as daemon:
        daemon.call("jog")
        daemon.when_ready("enable")
        with StallingProxy(daemon.status()["console_url"]) as proxy:
            yield daemon, proxy


@pytest.mark.slow
@pytest.mark.parametrize("path", ["", "review"])
def test_a_stop_that_is_not_confirmed_is_loud_until_it_is(page, alone, path):
    daemon, proxy = alone
    page.clock.install()
    page.goto(at(proxy.url, path))
    expect(page.locator("#stop-motion")).to_be_visible()
    page.clock.pause_at(time.time() + 1000)
    place = page.locator("#stop-motion").bounding_box()
    proxy.stall()
    page.keyboard.press("Escape")
    page.clock.run_for(700)
    alarm = page.locator("#alarm")
    assert alarm.is_visible() and alarm.bounding_box()["width"] == 1366
    assert page.locator("#stop-motion").bounding_box() == place
    assert alarm.bounding_box()["y"] > place["y"] + place["height"]
    page.clock.run_for(20_000)
    looks = alarm.evaluate(
        """alarm => {
            const size = (each) => parseFloat(getComputedStyle(each).fontSize);
            const style = getComputedStyle(alarm);
            const others = [...document.querySelectorAll("header *, main *")].map(size);
            return [style.opacity, style.filter, style.color, size(alarm.firstChild) > Math.max(...others)];
        }"""
    )
    assert (
        alarm.is_visible()
        and looks == ["1", "none", "rgb(255, 255, 255)", True]
        and gate(daemon) == "enabled"
    )
    page.clock.resume()
    proxy.restore()
    expect(alarm).to_be_hidden()
    assert gate(daemon) == "disabled"


@pytest.mark.slow
@pytest.mark.parametrize("key", ["x", "f", "m"])
def test_an_order_held_up_by_the_network_never_reaches_a_newer_take(page, daemon, proxy, key):
    first = daemon.start()
    visit(page, proxy.url, re.compile("Recording"))
    daemon.wait_steps(2)
    proxy.up.clear()
    hold(page, key)
    daemon.call("stop", outcome="success")
    second = daemon.start()
    proxy.restore()
    expect(page.locator("#refusal")).to_contain_text(
        re.compile("another is running|came late|connection was lost")
    )
    daemon.wait_steps(daemon.status()["episode"]["steps"] + 10)
    daemon.call("stop", outcome="success")
    assert daemon.buffer().episode_ids == [first, second] and not daemon.buffer()["stage"][:].any()


def test_an_order_expires_and_a_line_that_stalls_one_way_is_noticed(page, daemon, proxy):
    only = daemon.record(steps=2)["id"]
    visit(page, proxy.url)
    proxy.up.clear()
    hold(page, "x")
    hold(page, "Space")
    expect(page.locator("#state")).to_have_text("Connection lost")
    expect(page.locator("#refusal")).to_contain_text("will not be carried out later")
    proxy.restore()
    expect(page.locator("#state")).to_have_text("Ready")
    assert daemon.buffer().episode_ids == [only] and not daemon.status()["episode"]


def test_a_second_undo_asks_and_discard_takes_back_what_it_brought(page, daemon):
    rejected = daemon.record(steps=2)["id"]
    daemon.call("discard")
    last = daemon.record(steps=2)["id"]
    visit(page, daemon.status()["console_url"])
    page.dblclick("[data-action=discard]")
    expect(page.locator("#take")).to_contain_text("discarded")
    page.dblclick("[data-action=undo]")
    expect(page.locator("#take")).to_contain_text("brought back")
    page.click("[data-action=undo]")
    expect(page.locator("#refusal")).to_contain_text(rejected)
    assert daemon.buffer().episode_ids == [last]
    page.get_by_text("Bring that one back").click()
    expect(page.locator("#tally")).to_have_text("2 good")
    expect(page.locator("#notices")).to_contain_text(f"Brought back episode {rejected}")  # and so is in hand
    hold(page, "x")
    expect(page.locator("#tally")).to_have_text("1 good")
    assert daemon.buffer().episode_ids == [last]


def test_the_ghost_stands_still_during_a_take_and_is_never_of_a_discarded_one(page, daemon):
    first = daemon.record(steps=2)["id"]
    visit(page, daemon.status()["console_url"])
    ghost, asked = page.locator("figure img"), []
    page.on("request", lambda request: "ghost" in request.url and asked.append(request.url))
    hold(page, "g")
    expect(ghost).to_be_visible()
    second = daemon.start()
    daemon.wait_steps(60)
    expect(page.locator("#state")).to_contain_text("Recording")
    assert len(asked) == 1 and first in asked[0]
    daemon.call("stop")
    expect(ghost).to_have_attribute("src", re.compile(second))
    daemon.call("discard")
    expect(ghost).to_have_attribute("src", re.compile(first))
    hold(page, "g")
    daemon.call("discard", episode=first)
    expect(ghost).to_be_hidden()


@pytest.mark.slow
def test_a_tablet_obeys_a_second_finger_and_shows_driving_beside_the_scene(tablet, daemon):
    visit(tablet, daemon.status()["console_url"])
    fingers = Fingers(tablet)
    fingers.press(0, "[data-drive=z]")
    expect(tablet.locator("#slow")).to_be_visible()
    keys = itertools.cycle(["pageup", "pagedown"])

    def drive_to_and_fro():
        fingers.press(1, f"[data-drive={next(keys)}]")
        tablet.wait_for_timeout(700)
        fingers.lift(1)
        return tablet.locator("#unrecorded").is_visible()

    wait_for(drive_to_and_fro, "the warning", 90)
    warning, scene = (tablet.locator(each).bounding_box() for each in ("#unrecorded", "#cameras"))
    assert warning["y"] + warning["height"] <= scene["y"]
    fingers.lift(0)
    expect(tablet.locator("#unrecorded")).to_be_hidden()

    fingers.tap(0, "[data-action=start]")
    expect(tablet.locator("#state")).to_contain_text("Recording")
    fingers.tap(0, "[data-action=mark]")
    expect(tablet.locator("#detail")).to_contain_text("stage 1")
    fingers.press(0, "[data-drive=pagedown]")
    fingers.tap(1, "[data-action=mark]")
    expect(tablet.locator("#detail")).to_contain_text("stage 2")
    daemon.wait_steps(daemon.status()["episode"]["steps"] + 5)
    fingers.tap(1, "[data-action=success]")
    expect(tablet.locator("#tally")).to_have_text("1 good")
    fingers.lift(0)
    assert daemon.buffer()["stage"][-1] == 2


def test_space_presses_the_focused_stop_and_keys_work_on_any_layout(page, daemon):
    def stop_with(key):
        """A stop goes by two routes, and the later one would undo an enable that came between."""
        with page.expect_response("**/api/stop-motion"):
            page.keyboard.press(key)

    visit(page, daemon.status()["console_url"])
    page.focus("#stop-motion")
    stop_with("Space")
    expect(page.locator("#state")).to_have_text("Not ready")
    assert gate(daemon) == "disabled" and daemon.status()["in_hand"] is None
    wait_for(lambda: hold_on_layout(page, "\u0443", "KeyE") or gate(daemon) == "enabled", "the Russian E")
    daemon.start()
    expect(page.locator("#state")).to_contain_text("Recording")
    daemon.wait_steps(3)
    stop_with("Escape")
    expect(page.locator("#take")).to_contain_text(
        re.compile("cut short: .*by the operator.*not be trained on")
    )
    expect(page.locator("#next")).to_have_text("Press Enable.")


@pytest.mark.slow
def test_the_page_switches_datasets_and_review_follows(page, daemon):
    daemon.record(steps=2, task="first")
    visit(page, daemon.status()["console_url"])

    def switch(name):
        page.click("#dataset") if page.locator("#opener").is_hidden() else None
        page.locator("#dataset-name").select_text()
        page.keyboard.type(name)
        page.keyboard.press("Enter")

    switch("../elsewhere")
    expect(page.locator("#refusal")).to_contain_text("no slash")
    place = page.locator("#stop-motion").bounding_box()
    switch("datsaet")
    expect(page.locator("#refusal")).to_contain_text('There is no dataset named "datsaet"')
    first_question = page.get_by_text("Make it").element_handle()
    page.keyboard.press("Enter")
    first_question.wait_for_element_state("hidden")  # it is asked again, with new buttons
    page.get_by_text('Open "dataset"').click()
    expect(page.locator("#opener")).to_be_hidden()
    assert page.locator("#stop-motion").bounding_box() == place
    assert not daemon.dataset.with_name("datsaet").exists()
    switch("second täsk")
    page.get_by_text("Make it").click()
    expect(page.locator("#dataset")).to_have_text("second täsk")
    expect(page.locator("#no-task")).to_be_visible()
    added = daemon.record(steps=2)["id"]
    assert (
        ReplayBuffer(daemon.dataset.with_name("second täsk")).episode_ids == [added]
        and gate(daemon) == "enabled"
    )
    page.click("#dataset")
    expect(page.locator("#dataset-names option")).to_have_text(["dataset", "second täsk"])
    page.get_by_role("link", name="Review").click()
    expect(page.locator("#rows a")).to_have_text([added])
    daemon.call("open", path=str(daemon.dataset))
    expect(page.locator("#title")).to_have_text("#0 first")


@pytest.mark.slow
@needs("pyrealsense2")
@needs("rtde_control")
@needs("pyspacemouse", "libhidapi-hidraw.so.0")
def test_the_banner_follows_the_real_drivers_through_an_unplug_and_a_protective_stop(page, tmp_path):
    def shows(state, *lines):
        expect(page.locator("#state")).to_have_text(state)
        for name, words in zip(("#detail", "#take", "#next"), lines, strict=True):
            expect(page.locator(name)).to_contain_text(re.compile(words))
        assert "`" not in page.inner_text("#banner")

    with Bench() as bench:
        robot, camera, _ = bench.ur(), bench.realsense(), bench.spacemouse("receiver")
        with Daemon(
            tmp_path, CAMERA + ur_rig(robot.host, "rate_hz = 125") + CONSOLE, env=bench.env()
        ) as daemon:
            visit(page, daemon.status()["console_url"], "Not ready")
            daemon.start()
            daemon.wait_steps(5)
            camera.unplug()
            shows(
                "Fault",
                "camera_0 is down: .*012345678901",
                r"cut short\. It keeps its \d+ steps",
                "[Pp]lug|cable",
            )
            camera.replug()
            shows("Ready", "^$", "cut short: camera_0.*not be trained on", "record it anew")

            daemon.start()
            daemon.wait_steps(5)
            robot.protective_stop()
            shows(
                "Fault",
                "protective stop.*pendant",
                "cut short",
                "on the robot. Then press Reset, then Enable",
            )
            robot.clear_stop()
            shows(
                "Fault",
                "was stopped by: .*protective stop",
                "cut short",
                "ready again.*press Reset, then Enable",
            )
            press(page, "r", "Not ready")
            press(page, "e", "Ready")


def test_the_page_shows_a_leaders_state_and_has_its_clutch(page, tmp_path):
    rig = SMALL_RIG.replace('"sim-arm"', '"sim-arm"\naction = "joint"').replace("sim-teleop", "sim-leader")
    with Daemon(tmp_path, rig + CONSOLE) as daemon:
        visit(page, daemon.status()["console_url"], "Not ready")
        press(page, "e", "Hold T to take hold")
        expect(page.locator("#detail")).to_contain_text("the elbow")
        page.click("[data-action=clutch]")
        expect(page.locator("#gates")).to_contain_text("following teleop")
        expect(page.locator("#state")).to_have_text("Ready")


def test_the_page_shows_drives_and_stops_an_actuator(page, tmp_path):
    rig = f'[dataset]\n{PATIENT_DATASET}\n[devices.base]\ndriver = "sim-base"\n{PATIENT}\n'
    with Daemon(tmp_path, f"{rig}[devices.base.safety]\n{PATIENT_SAFETY}\n{CONSOLE}") as daemon:
        visit(page, daemon.status()["console_url"], "Not ready")
        press(page, "e", "Ready")
        expect(page.locator("#gates")).to_contain_text("base enabled 3 speeds")
        expect(page.locator("[data-axis]:visible span")).to_have_text(["x", "y", "yaw", "slow"])
        expect(page.locator("[data-action=home]")).to_be_hidden()
        page.keyboard.down("ArrowUp")
        daemon.wait_status(lambda status: any(status["devices"]["base"]["odometry"]))
        page.keyboard.press("Escape")
        expect(page.locator("#gates")).to_contain_text("base disabled")


def test_the_banner_follows_a_label_that_is_changed_elsewhere(page, daemon):
    take = daemon.record(steps=2)["id"]
    visit(page, daemon.status()["console_url"])
    expect(page.locator("#take")).to_contain_text("success")
    update_label(daemon.dataset, take, outcome="failure", excluded=True)
    expect(page.locator("#take")).to_contain_text("failure, excluded")
    daemon.call("label", episode=take, outcome=None)
    assert daemon.status()["in_hand"]["outcome"] is None
    expect(page.locator("#take")).to_contain_text("unlabelled")


def test_a_tablet_names_no_key_and_shows_the_datasets_whole_name(tablet, daemon):
    daemon.call("open", path=str(daemon.dataset.with_name("stack-the-red-cubes")))
    visit(tablet, daemon.status()["console_url"])
    expect(tablet.locator("#next")).to_have_text("Press Start to start a take.")
    daemon.record(steps=2)
    expect(tablet.locator("#take")).to_contain_text("success")
    Fingers(tablet).tap(0, "[data-action=discard]")
    expect(tablet.locator("#take")).to_contain_text("Press Undo to bring it back.")
    assert not re.search(r"\b(Space|Esc|ESC|PgUp|[B-Z])\b(?<!GB)", tablet.inner_text("body"))
    for width, height in ((1024, 768), (768, 1024)):
        tablet.set_viewport_size({"width": width, "height": height})
        assert tablet.locator("#dataset").evaluate("name => name.scrollWidth <= name.clientWidth")
        assert tablet.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.slow
def test_the_alarm_stays_while_a_hung_arm_has_not_answered(tablet, tmp_path):
    fault = f'[[devices.robot.sim.faults]]\nkind = "unplug"\nwhile_file = "{tmp_path}/gone"\n'
    with Daemon(tmp_path, SMALL_RIG + CONSOLE + fault) as daemon:
        daemon.when_ready("enable")
        visit(tablet, daemon.status()["console_url"])
        os.kill(daemon.device("robot")["pid"], signal.SIGSTOP)
        (tmp_path / "gone").touch()
        Fingers(tablet).tap(0, "#stop-motion")
        expect(tablet.locator("#alarm")).to_contain_text("No answer from robot")
        daemon.wait_status(lambda status: status["devices"]["robot"]["restarts"] > 3)
        assert tablet.locator("#alarm").is_visible()
        assert "has not confirmed that it stopped" in daemon.cli("disable").stderr
        tablet.get_by_text("I see that it has stopped").tap()
        expect(tablet.locator("#alarm")).to_be_hidden()
        tablet.keyboard.press("Escape")
        expect(tablet.locator("#alarm")).to_be_visible()
        (tmp_path / "gone").unlink()
        expect(tablet.locator("#alarm")).to_be_hidden()


@pytest.mark.slow
def test_an_operator_who_was_entered_in_a_second_dataset_outlasts_a_restart(page, tmp_path):
    def enter(name):
        page.locator("#operator").select_text()
        page.keyboard.type(f"{name}\n")
        daemon.wait_status(lambda status: status["operator"] == name)

    with Daemon(tmp_path, SMALL_RIG + CONSOLE) as daemon:
        visit(page, daemon.status()["console_url"], "Not ready")
        enter("Ann")
        daemon.call("open", path=str(tmp_path / "second"))
        expect(page.locator("#dataset")).to_have_text("second")
        enter("Ben")
        daemon.process.terminate(), daemon.process.wait()
        daemon.launch()
        visit(page, daemon.wait_ready()["console_url"], "Not ready")
        page.click("#dataset")
        page.keyboard.type("second\n")
        expect(page.locator("#dataset")).to_have_text("second")
        daemon.record(steps=2)
    assert [each.operator for each in ReplayBuffer(tmp_path / "second").episodes] == ["Ben"]
