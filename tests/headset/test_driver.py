"""The `webxr` driver: its frames, what lets go, and its keys in the rig file."""

import itertools
import json
import math
import threading
from pathlib import Path

import msgspec
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from recorder.bus.headset import HeadsetFrame, Relayed, frame_socket
from recorder.device import Context
from recorder.device.contract import TrackerContract
from recorder.rig.file import load_rig
from recorder.rig.text import RigError
from recorder_drivers.webxr import Reports, WebXR, WebXROptions
from tests.headset.page import AHEAD, controller
from tests.motion.test_gate import PERIOD_S
from tests.motion.test_tracker import REAL, Room

EXAMPLE = Path(__file__).parents[2] / "config/vr.toml"


def frame(**fields):
    return msgspec.json.decode(json.dumps(fields), type=HeadsetFrame)


class Headset:
    """A page whose right controller drives an arm, through the real driver's logic, pilot and gate."""

    def __init__(self, forward=AHEAD):
        self.room, self.reports = Room(REAL, gripped=False), Reports("right")
        self.position, self.rotation = np.array([0.2, 1.1, -0.3]), Rotation.from_rotvec([0.4, -1.0, 0.2])
        self.connection, self.number, self.buttons, self.trigger = 1, 0, [], 0.0
        self.page = {"forward": forward, "resets": 0}
        self.grip()

    def send(self, **changes):
        self.number += 1
        hand = controller(tuple(self.position), self.rotation.as_quat(), self.buttons, self.trigger)
        fields = {"time_ms": self.room.rig.now_ns / 1e6, "right": hand} | self.page | changes
        report = self.reports.add(Relayed(self.connection, self.number, frame(**fields)))
        self.room.tick(*([REAL.TrackerLink.reading_of(report)] if report else ()))
        return report

    def grip(self):
        for self.buttons in ([], ["grip"]):
            self.move((0, 0, 0), seconds=0.04)

    def move(self, metres, turn=(0, 0, 0), seconds=0.4):
        """Returns how far the tool has gone once it rests."""
        before, ticks = self.room.tool, round(seconds / PERIOD_S)
        for _ in range(ticks):
            self.position = self.position + np.divide(metres, ticks)
            self.rotation = Rotation.from_rotvec(np.divide(turn, ticks)) * self.rotation
            self.send()
        for _ in range(ticks):
            self.send()
        return (self.room.tool - before)[:3]


@pytest.mark.parametrize("heading_rad", [0, 1, math.pi, -2.2])
def test_forward_left_and_up_become_x_y_and_z_for_shifts_and_turns(heading_rad):
    # WebXR is right-handed with y up, so left is up crossed with forward.
    up, forward = np.array([0, 1, 0]), Rotation.from_rotvec((0, heading_rad, 0)).apply(AHEAD)
    axes = np.array([forward, np.cross(up, forward), up])
    headset = Headset((3 * forward - 2 * up).tolist())  # the operator looks down at the table
    before, shift, turn = Rotation.from_rotvec(headset.room.tool[3:]), (0.03, -0.02, 0.01), (0.05, 0.1, -0.15)
    assert headset.move(shift @ axes, turn @ axes) == pytest.approx(shift, abs=1e-4)
    made = Rotation.from_rotvec(headset.room.tool[3:]) * before.inv()
    assert made.as_rotvec() == pytest.approx(turn, abs=1e-3)


def test_nothing_moves_until_forward_is_known_but_the_stop_works():
    headset = Headset(None)
    assert not headset.move((0, 0.03, 0)).any() and headset.reports.state == "no_forward"
    headset.buttons = ["grip", "b"]
    assert headset.send().buttons == {"clutch", "b"}
    headset.page["forward"] = AHEAD
    assert not headset.move((0, 0.03, 0)).any()
    headset.grip()
    assert headset.move((0, 0.03, 0))[2] == pytest.approx(0.03, abs=1e-4)


def test_the_trigger_is_continuous():
    headset = Headset()
    for headset.trigger in np.linspace(0, 0.37, 10).tolist():
        headset.send()
    assert headset.room.pilot.gripper == 0.37


def _reconnect(headset):
    headset.connection += 1


def _miss_a_frame(headset):
    headset.number += 1


FAULTS = {
    "recentred": lambda headset: headset.page.update(resets=1, forward=(0.01, 0, -1)),
    "a new forward": lambda headset: headset.page.update(forward=(0.01, 0, -1)),
    "lost tracking": lambda headset: headset.send(right=controller(None, buttons=["grip"])),
    "a sleeping controller": lambda headset: headset.send(right=None),
    "hidden or removed": lambda headset: headset.send(active=False),
    "a new connection": _reconnect,
    "a missed frame": _miss_a_frame,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_lets_go_however_brief_and_small_it_is(fault):
    headset = Headset()
    FAULTS[fault](headset)
    headset.position += 0.005  # too little to pass for a leap
    assert not headset.move((0, 0.03, 0)).any()
    headset.grip()
    assert headset.move((0, 0.03, 0))[2] == pytest.approx(0.03, abs=1e-4)


def test_a_forward_from_before_a_recentring_is_not_believed():
    headset = Headset()
    headset.page["resets"] = 1
    headset.grip()
    assert not headset.move((0, 0, -0.03)).any()
    headset.page["forward"] = (1, 0, 0)
    headset.grip()
    assert headset.move((0.03, 0, 0)) == pytest.approx((0.03, 0, 0), abs=1e-4)


def test_a_hidden_page_is_silent_and_releases_no_button():
    headset = Headset()
    headset.buttons = ["a"]
    seen_ns = headset.send().device_ns
    last = headset.send(active=False)
    assert (last.pose, last.buttons, last.device_ns) == (None, {"a"}, seen_ns + 1)
    assert headset.send(active=False) is None


def test_a_frame_is_never_repeated():
    assert Headset().send(time_ms=1) is None


class TestWebXR(TrackerContract):
    @pytest.fixture
    def driver(self, tmp_path):
        done = threading.Event()

        def send():
            with frame_socket(tmp_path, sends=True) as out:
                for number in itertools.takewhile(lambda _: not done.wait(0.01), itertools.count()):
                    sent = Relayed(1, number, frame(time_ms=number * 10, forward=AHEAD, right=controller()))
                    out.send(msgspec.msgpack.encode(sent))

        (page := threading.Thread(target=send)).start()
        yield WebXR(WebXROptions(), Context("hand", tmp_path))
        done.set()
        page.join()


def rig_with(tmp_path, old, new):
    text = EXAMPLE.read_text()
    assert old in text
    (tmp_path / "rig.toml").write_text(text.replace(old, new))
    return load_rig(tmp_path / "rig.toml")


def test_the_rigs_buttons_leave_the_stop_in_place(tmp_path):
    rig = rig_with(tmp_path, 'hand = "left"', 'hand = "left"\nbuttons = { A = "mark", up_long = "enable" }')
    buttons = rig.hands["left"].mapping.buttons
    assert (buttons["a"], buttons["up_long"], buttons["b"]) == ("mark", "enable", "disable")
    assert rig.hands["right"].mapping.buttons["a"] == "record" and rig.headset.address == "127.0.0.1"


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ('hand = "left"', "", "left_hand is already the right controller"),
        ('hand = "left"', 'hand = "left"\nbuttons.y = "disable"', "no free button `y`"),
        ('hand = "left"', 'hand = "left"\nbuttons.b_long = "undo"', "must act at once"),
        ('link = "usb"', 'host = "0.0.0.0"', "host is only for link"),
    ],
)
def test_a_wrong_rig_is_refused(tmp_path, old, new, error):
    with pytest.raises(RigError, match=error):
        rig_with(tmp_path, old, new)
