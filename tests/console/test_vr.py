"""The headset's page, in Chromium with an emulated Quest, drives two simulated arms."""

import contextlib
import time

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from recorder.console.headset.invitation import invite
from recorder.schema.actions import pose_distance
from tests.console.conftest import watched
from tests.console.headset import SIDES, Headset, needs_iwer
from tests.console.support import StallingProxy
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, SIM_ARM, SMALL_CAMERA, Daemon, wait_for

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = [pytest.mark.slow, pytest.mark.real_time, needs_iwer]

PORTS = "[console]\nport = 0\n[headset]\nport = 0"
RIG = f"[dataset]\n{PATIENT_DATASET}\n{PORTS}\n[devices.camera_0]\n{SMALL_CAMERA}\n" + "".join(
    f"""
[devices.{side}]
{SIM_ARM}
gripper = true
base_pose = [{x}, 0, 0, 0, 0, 0]
[devices.{side}.safety]
workspace_min_m = [-0.5, -0.8, 0.02]
workspace_max_m = [0.5, -0.2, 0.45]
{PATIENT_SAFETY}
[devices.{side}_hand]
driver = "webxr"
hand = "{side}"
arm = "{side}"
facing_deg = -90
buttons = {{ up = "slow" }}
{PATIENT}
"""
    for side, x in zip(SIDES, (0.8, -0.8), strict=True)
)
YAW_DEG = 40  # the way that the operator faces in the headset's room
AHEAD, LEFT, UP = Rotation.from_euler("y", YAW_DEG, degrees=True).apply([[0, 0, -1], [-1, 0, 0], [0, 1, 0]])
# They stand behind the bases, so ahead is a base's -y, and left is its +x.
TO_BASE = Rotation.from_matrix([LEFT, -AHEAD, UP])
START_MS, FAULT_MS, LIMIT_MS = 250, 400, 40


@contextlib.contextmanager
def window(browser):
    """Small, since it is drawn with no GPU."""
    yield from watched(browser.new_context(viewport={"width": 240, "height": 240}))


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("vr"), RIG, ready=False) as daemon:
        yield daemon


def address(daemon):
    (url,) = invite(daemon.runtime).urls.values()
    return url


@pytest.fixture(scope="module")
def worn(browser, daemon):
    with StallingProxy(address(daemon)) as network, window(browser) as page:
        headset = Headset(page, network.url)
        headset.network = network
        page.check("#cameras")
        yield headset


def wait_tracked(daemon):
    daemon.wait_status(lambda s: all(s["devices"][f"{side}_hand"]["tracking"] == "tracked" for side in SIDES))


def mend(headset):
    headset.network.restore()
    headset.run("mend()")
    wait_for(lambda: "Connection lost" not in headset.text(), "the page to connect again")


@pytest.fixture
def headset(worn, daemon):
    """In VR, with forward known, nothing held and the arms enabled."""
    if not worn.run("Boolean(quest.activeSession)"):
        worn.enter()
    mend(worn)
    worn.run("relax()")
    worn.frames(2)
    if "Which way" in worn.text():
        worn.show_forward(YAW_DEG)
    wait_tracked(daemon)
    daemon.enable()
    daemon.wait_ready()
    for side in SIDES:
        worn.pulses(side)
    return worn


def at_rest(daemon, side):
    """The tool's pose, once it has stood for longer than a status can be old."""
    seen = [daemon.device(side)["pose"], time.monotonic()]

    def has_stood():
        pose = daemon.device(side)["pose"]
        if max(pose_distance(pose, seen[0])) > 1e-4:
            seen[:] = pose, time.monotonic()
        return time.monotonic() - seen[1] > 0.45

    wait_for(has_stood, f"{side} to come to rest")
    return np.array(seen[0])


def wait_at(daemon, side, position):
    def miss_m():
        return np.linalg.norm(daemon.device(side)["pose"][:3] - position)

    wait_for(lambda: miss_m() < 0.002, lambda: f"{side}, which is {miss_m():.4f} m off\n{daemon.log}", 15)


def test_nothing_moves_until_a_level_steady_gesture_has_said_which_way_is_forward(worn, daemon):
    worn.enter()
    mend(worn)
    daemon.enable()
    before = at_rest(daemon, "right")
    worn.grip("right")
    worn.push("right", 0, -1)
    worn.glide(12, right=0.05 * UP)  # a push while driving is no gesture
    worn.point("right", 0, -70)
    worn.grip("right", 0)
    worn.frames(12)  # nor is one that points at the floor
    worn.run("sweep(12)")  # nor one that turns
    assert "Which way is forward?" in worn.text()
    assert max(pose_distance(at_rest(daemon, "right"), before)) < 0.001
    worn.show_forward(YAW_DEG)
    wait_tracked(daemon)
    assert not daemon.device("right")["slow"]  # the rig's action for that push
    for is_slow in (True, False):
        worn.push("right", 0, -1)
        worn.push("right", 0, 0)
        daemon.wait_status(lambda status, is_slow=is_slow: status["devices"]["right"]["slow"] == is_slow)


def test_two_controllers_drive_two_arms_through_a_take(headset, daemon):
    headset.read("Press A to start a take.")
    headset.tap("right", "a-button")
    headset.read("Recording")
    tools, hands = {side: at_rest(daemon, side) for side in SIDES}, {s: headset.pose(s) for s in SIDES}
    for side in SIDES:
        headset.feel(side, START_MS)
        headset.grip(side)
    headset.glide(
        12,
        left=(*0.06 * AHEAD + 0.03 * LEFT + 0.05 * UP, 0.2, 0, 0.1),
        right=(*-0.04 * AHEAD - 0.05 * LEFT + 0.07 * UP, 0, -0.25, 0),
    )
    for value in (0.08, 0.16, 0.24, 0.32):
        headset.set("left", "trigger", value)
    wanted = {}
    for side in SIDES:
        (start, first), (end, last) = hands[side], headset.pose(side)
        wanted[side] = tools[side][:3] + TO_BASE.apply(end - start)
        turned = TO_BASE * last * first.inv() * TO_BASE.inv() * Rotation.from_rotvec(tools[side][3:])
        wait_at(daemon, side, wanted[side])
        tool = at_rest(daemon, side)
        assert np.linalg.norm(tool[:3] - wanted[side]) < 0.002
        assert (Rotation.from_rotvec(tool[3:]) * turned.inv()).magnitude() < 0.01
    headset.tap("left", "x-button")
    headset.read("The last take: success")
    buffer = daemon.buffer()
    assert (buffer.episodes[-1].status, buffer.episodes[-1].outcome) == ("complete", "success")
    left, right = buffer["action"][-1].reshape(2, 7)
    assert np.linalg.norm([left[:3] - wanted["left"], right[:3] - wanted["right"]], axis=1).max() < 0.002
    assert (left[6], right[6]) == pytest.approx((0.32, 0), abs=0.01)

    headset.set("right", "thumbstick", 1)
    headset.read("The last take was discarded. Hold the stick back to bring it back.")
    headset.set("right", "thumbstick", 0)
    assert daemon.status()["in_hand"]["discarded"]


FAULTS = {
    "recentring by half a metre": "quest.position.set(0.5, 1.6, 0), quest.recenter()",
    "recentring by less than a hand's step": "quest.position.set(0.005, 1.6, 0), quest.recenter()",
    "a controller out of sight": "track(quest.controllers.right.inputSource.gripSpace, false)",
    "a headset that has lost the room": "window.isRoomLost = true",
    "a controller asleep": "quest.controllers.right.connected = false",
    "a removed headset": "quest.updateVisibilityState('hidden')",
    "the system's menu": "quest.updateVisibilityState('visible-blurred')",
    "a hidden page": "document.dispatchEvent(new Event('visibilitychange'))",
    "a dropped link": None,
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_lets_go_and_only_a_new_grip_goes_on(headset, daemon, name):
    start, step = at_rest(daemon, "right"), 0.015 * AHEAD
    headset.grip("right")
    headset.glide(3, right=step)
    wait_at(daemon, "right", start[:3] + TO_BASE.apply(step))
    headset.glide(3, right=step)
    headset.run(FAULTS[name]) if FAULTS[name] else headset.network.stall()  # while the tool is under way
    headset.glide(3, right=0.01 * LEFT)
    if not FAULTS[name]:
        headset.read("Connection lost")
        headset.feel("left", FAULT_MS)
    mend(headset)
    headset.glide(5, right=0.02 * UP)
    stopped = at_rest(daemon, "right")
    ahead_m, left_m, up_m = np.array([AHEAD, LEFT, UP]) @ TO_BASE.inv().apply(stopped[:3] - start[:3])
    assert 0.013 < ahead_m < 0.031 and abs(left_m) < 0.001 and abs(up_m) < 0.001

    headset.grip("right", 0)
    if name.startswith("recentring"):
        headset.show_forward(YAW_DEG)
    wait_tracked(daemon)
    headset.grip("right")
    headset.glide(4, right=-ahead_m * AHEAD)
    wait_at(daemon, "right", start[:3])
    assert daemon.device("right")["gate"] == "enabled"


def test_a_wall_is_felt_in_the_hand_that_meets_it(headset, daemon):
    headset.grip("right")
    headset.grip("left")
    headset.glide(10, left=-daemon.device("left")["pose"][2] * UP)
    headset.read("left: the tool is at a wall of its workspace")
    headset.feel("left", LIMIT_MS)
    assert LIMIT_MS not in headset.pulses("right")


def test_a_stop_is_felt_and_the_operator_goes_on_with_the_headset_on(headset, daemon):
    daemon.start()
    daemon.wait_steps(2)
    headset.tap("left", "y-button")
    headset.read("Motion is stopped.")
    for side in SIDES:
        headset.feel(side, FAULT_MS)
    daemon.wait_status(lambda status: all(status["devices"][side]["gate"] == "disabled" for side in SIDES))
    assert "Hold the stick right: Enable" in headset.text()
    headset.push("right", 1, 0)
    headset.read("All is well again.")
    headset.push("right", 0, 0)


def test_a_finger_that_rests_on_the_grip_does_not_take_hold_and_a_tired_one_keeps_it(headset, daemon):
    start = at_rest(daemon, "right")[:3]
    headset.grip("right", 0.5)
    headset.glide(3, right=0.015 * LEFT)
    headset.grip("right")
    headset.grip("right", 0.5)
    headset.glide(3, right=0.015 * AHEAD)
    wait_at(daemon, "right", start + TO_BASE.apply(0.015 * AHEAD))


def test_the_state_and_the_camera_stand_round_a_clear_middle(headset):
    wait_for(lambda: "camera_0" in headset.text().splitlines(), "the camera's picture")
    assert headset.run("pixel(0.5, 0.5)") == [0, 0, 0, 0]
    assert headset.run("pixel(0.5, 0.74)")[3] > 200
    *colour, alpha = headset.run("pixel(0.8, 0.56)")
    assert alpha == 255 and max(colour) > 40


def test_a_second_page_is_told_that_the_first_has_control(headset, daemon, browser):
    with window(browser) as page:
        second = Headset(page, address(daemon))
        page.click("#enter")
        expect(page.locator("#problem")).to_contain_text("Another page has control")
        assert not second.run("Boolean(quest.activeSession)")
    wait_tracked(daemon)


def test_leaving_vr_lets_go_and_forward_is_asked_again(headset, daemon):
    headset.grip("right")
    headset.leave()
    daemon.wait_status(lambda status: status["devices"]["right_hand"]["tracking"] == "absent")
    headset.enter()
    daemon.wait_status(lambda status: status["devices"]["right_hand"]["tracking"] == "no_forward")


def test_a_browser_with_no_passthrough_says_so_and_can_still_stop(headset, daemon, page):
    page.goto(address(daemon))
    expect(page.locator("#problem")).to_contain_text("cannot show the room")
    expect(page.locator("#enter")).to_be_disabled()
    page.click("#stop-motion")
    daemon.wait_status(lambda status: all(status["devices"][side]["gate"] == "disabled" for side in SIDES))
