"""Text that is typed with no box focused gives no order on either page, and a gripper is asked about."""

import pytest

from tests.console.support import at, hold
from tests.console.test_record import CONSOLE, press
from tests.drivers.support import needs
from tests.rig import SMALL_RIG, Daemon, ur_rig, wait_for
from tools.emulators.bench import Bench

expect = pytest.importorskip("playwright.sync_api").expect
PROSE = "empty the box, fix unjam zinc\npush it\n"
ORDERS = """
window.orders = [];
const sendOrder = WebSocket.prototype.send;
WebSocket.prototype.send = function (text) {
  if (text) orders.push(JSON.parse(text).command);
  sendOrder.call(this, text);
};
"""


@pytest.mark.slow
def test_text_gives_no_order_on_either_page(page, tmp_path):
    with Daemon(tmp_path, SMALL_RIG + CONSOLE) as daemon:
        daemon.record(steps=20)
        url = daemon.status()["console_url"]
        page.add_init_script(ORDERS)
        page.goto(url)
        expect(page.locator("#state")).to_have_text("Ready")
        page.keyboard.type(PROSE, delay=20)
        expect(page.locator("#hint")).to_contain_text("Hold a key")
        page.keyboard.insert_text(PROSE)
        page.keyboard.type("a")
        hold(page, "Space")  # a thumb that rests after a word
        for action in ("enable", "discard", "home"):  # Tab can reach them
            page.focus(f"[data-action={action}]")
            page.keyboard.type(" a b\n")
        assert page.evaluate("orders") == []
        page.keyboard.press("Escape")
        expect(page.locator("#state")).to_have_text("Not ready")
        page.focus("[data-action=enable]")
        press(page, "Enter", "Ready")

        labels = []
        page.on("request", lambda request: request.method == "POST" and labels.append(request.url))
        page.goto(at(url, "review"))
        expect(page.locator("#position")).to_contain_text("step 0")
        page.keyboard.press("ArrowRight")
        page.keyboard.type(PROSE, delay=20)
        page.focus("#failure")
        page.keyboard.type(" a b\n")
        expect(page.locator("#hint")).to_be_visible()
        assert labels == [] and page.locator("#editor").is_hidden()
        wait_for(lambda: hold(page, "f") or daemon.buffer().episodes[0].outcome == "failure", "a held key")


@pytest.mark.slow
@needs("rtde_control")
def test_the_page_asks_before_a_gripper_moves_to_activate(page, tmp_path):
    with Bench() as bench:
        robot = bench.ur(gripper_active=False)
        rig = ur_rig(robot.host, 'gripper = "robotiq"\nrate_hz = 125').partition("[devices.teleop]")[0]
        with Daemon(tmp_path, rig + CONSOLE, env=bench.env()) as daemon:
            page.goto(daemon.status()["console_url"])
            expect(page.locator("#state")).to_have_text("Not ready")
            for _ in range(2):
                hold(page, "e")
                expect(page.locator("#refusal")).to_contain_text("The gripper of robot will open and close")
            assert not robot.events("gripper")
            page.get_by_text("Enable, and move the gripper").click()
            expect(page.locator("#state")).to_have_text("Ready")
            assert robot.events("gripper")
