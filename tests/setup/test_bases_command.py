"""`recorder calibrate bases`, as a user runs it."""

import math
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from recorder.client import Client
from recorder.client.playback import go_to
from recorder.rig.file import load_rig
from tests.rig import PATIENT_DATASET, PATIENT_SAFETY, SIM_ARM, Daemon
from tests.vision.support import errors

RIGHT = [0.1, -1.15, 0.01, 0.0, 0.0, 3.0]
MARKS = [(-0.1, -0.52, 0.05), (-0.1, -0.66, 0.05), (0.0, -0.68, 0.05), (0.06, -0.6, 0.05), (0.03, -0.5, 0.05)]
ASIDE = (-0.4, -0.35, 0.05)
QUICK = f"{PATIENT_SAFETY}\nmax_speed_m_s = 0.5\nhome_speed_m_s = 0.4"


def rig(left="", right=""):
    arms = (
        f"[devices.{n}]\n{SIM_ARM}\n{keys}\n[devices.{n}.safety]\n{QUICK}\n"
        for n, keys in (("left", left), ("right", right))
    )
    return f"[dataset]\n{PATIENT_DATASET}\n{''.join(arms)}"


def reach(operator, arm, point):
    for _ in range(5):  # the gate may fall behind a quick plan, and stops when that ends
        here = operator.observe()["action"][-1]
        go_to(operator, here, np.r_[point, here[3:]])
        tip = operator.observe(after_s=time.monotonic() + 0.25)[f"{arm}_eef_pose"][0, :3]
        if math.dist(tip, point) < 0.0002:
            return
    raise AssertionError(f"{arm} stopped at {tip}, short of {point}: {operator.status()['devices'][arm]}")


@pytest.mark.slow
def test_the_arms_touch_the_marks_in_turn_and_the_first_keeps_its_place(tmp_path):
    (written := tmp_path / "other.toml").write_text(rig(left="base_pose = [2, 0, 0.5, 0, 0, 0]"))
    command = [
        sys.executable,
        "-m",
        "recorder",
        "calibrate",
        "bases",
        "--points=5",
        "--write",
        f"--config={written}",
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with (
        Daemon(tmp_path, rig(right=f"base_pose = {RIGHT}")) as daemon,
        subprocess.Popen(command, env=os.environ | daemon.env, **pipes) as process,
    ):

        def said():
            text = process.stdout.readline()
            return text if "Touch point" in text or not text else text + said()

        def enter(line=""):
            print(line, file=process.stdin)
            return said()

        said()
        assert "until it has been enabled" in enter()
        as_right = Rotation.from_rotvec(RIGHT[3:]).inv().apply(np.subtract(MARKS, RIGHT[:3]))
        for arm, marks in (("left", MARKS), ("right", as_right)):
            daemon.call("disable")
            daemon.when_ready("enable", arm=arm)
            with Client(daemon.runtime, only=arm) as operator:
                operator.take_control(source="replay")
                for number, mark in enumerate(marks):
                    reach(operator, arm, mark)
                    text = enter()
                    if (arm, number) == ("left", 0):
                        assert "is at point 1" in enter()
                        assert "point 1 of 5" in enter("u") and "point 2 of 5" in enter()
                reach(operator, arm, ASIDE if arm == "left" else mark)
    assert process.returncode == 0 and "from 5 points" in text
    left, right = (arm.settings.base_pose for arm in load_rig(written, tmp_path).devices.values())
    assert left == (2, 0, 0.5, 0, 0, 0)
    metres, degrees = errors(right, np.add(RIGHT, left))
    assert metres < 0.0005 and degrees < 0.05
