"""An operator in an emulated Quest 3: Meta's iwer, in a real browser."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.rig import wait_for

IWER = Path(__file__).parents[2] / ".venv" / "iwer.js"
needs_iwer = pytest.mark.skipif(not IWER.exists(), reason="run `make .venv/iwer.js`, which needs npm")
SIDES = ("left", "right")


class Headset:
    """Positions and turns are WebXR's: y is up."""

    def __init__(self, page, url):
        self.page, self.run = page, page.evaluate
        page.add_init_script(f"{IWER.read_text()};\n{Path(__file__).with_suffix('.js').read_text()}")
        page.goto(url)

    def leave(self):
        self.run("quest.activeSession?.end()")

    def enter(self):
        self.leave()
        self.run("forgetTexts()")
        self.page.click("#enter")
        self.read("Which way is forward?")

    def text(self):
        return self.run("written()")

    def read(self, words):
        wait_for(lambda: words in self.text(), lambda: f"{words!r} in the view, which has {self.text()!r}")

    def frames(self, count):
        self.run(f"glide({{}}, {count})")

    def set(self, side, button, value):
        self.run(f"quest.controllers.{side}.updateButtonValue('{button}', {value})")
        self.frames(2)

    def push(self, side, x, y):
        """The thumbstick, on which forward is -y."""
        self.run(f"quest.controllers.{side}.updateAxes('thumbstick', {x}, {y})")
        self.frames(2)

    def tap(self, side, button):
        """For one frame, since a slow machine would make a long press of two."""
        press = f"quest.controllers.{side}.updateButtonValue('{button}', "
        self.run(f"async () => {{ {press}1); await frame(); {press}0); await frame(); }}")

    def grip(self, side, value=1):
        self.set(side, "squeeze", value)

    def point(self, side, yaw_deg, pitch_deg=0):
        turn = Rotation.from_euler("YX", [yaw_deg, pitch_deg], degrees=True).as_quat().tolist()
        self.run(f"void quest.controllers.{side}.quaternion.set(...{turn})")

    def show_forward(self, yaw_deg):
        self.read("Which way is forward?")
        self.point("right", yaw_deg, -20)
        self.push("right", 0, -1)
        wait_for(lambda: "Which way" not in self.text(), "the gesture to be taken")
        self.push("right", 0, 0)

    def glide(self, frames=5, **moves):
        """Each side's move is a shift, and perhaps a rotation vector in the controller's own frame."""
        steps = {}
        for side, move in moves.items():
            shift, turn = np.resize([*move, 0, 0, 0], (2, 3)) / frames
            steps[side] = shift.tolist(), Rotation.from_rotvec(turn).as_quat().tolist()
        self.run("([steps, frames]) => glide(steps, frames)", [steps, frames])

    def pose(self, side):
        position, quaternion = self.run(f"gripOf('{side}')")
        return np.array(position), Rotation.from_quat(quaternion)

    def pulses(self, side):
        """The length in milliseconds of each since the last call."""
        return self.run(f"pulses.{side}.splice(0)")

    def feel(self, side, length_ms):
        wait_for(lambda: length_ms in self.pulses(side), f"a buzz of {length_ms} ms in the {side} hand")
