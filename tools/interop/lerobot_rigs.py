"""Rigs of LeRobot's own classes on emulated servo buses, with the real daemon."""

import base64
import contextlib
import json
import shlex
import shutil
import subprocess
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import zmq

from recorder.model.bundled import SO101 as MODEL
from tests.daemon.leaders import PATIENT_SAFETY, RIG, SO101, ZERO_TICKS, Pair
from tests.model import urdfs
from tests.rig import PATIENT, PATIENT_DATASET, Daemon
from tools.emulators.bench import Bench
from tools.emulators.servo_bus import TICKS_A_RAD
from tools.interop.environments import CACHE

MOTORS = (*MODEL.joint_names, "gripper")
COLOUR = (200, 90, 30)


def so101_urdf(folder):
    """The joints of an SO-101 on a thin mast, which is all that a rig of a plug-in needs here."""
    parts = [urdfs.link("link0")]
    for at, name in enumerate(MODEL.joint_names):
        axis = "0 1 0" if 0 < at < 4 else "0 0 1"
        parts += [urdfs.link(f"link{at + 1}", 0.05)]
        parts += [urdfs.joint(name, "revolute", f"link{at}", f"link{at + 1}", "0 0 0.15", axis)]
    return f'urdf = "{urdfs.written(folder / "arm.urdf", parts)}"\ntool_link = "link5"\n'


def interpreter(folder, python):
    """One for which LeRobot finds the faulty plug-in, which it does by the name of a distribution.

    The environment is installed with no bytecode, and a driver has no time to compile torch as it starts.
    """
    (info := folder / "site/lerobot_robot_faulty-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: lerobot_robot_faulty\nVersion: 1\n")
    shutil.copy(Path(__file__).with_name("lerobot_robot_faulty.py"), info.parent)
    script = folder / "python"
    variables = f"PYTHONPATH={info.parent}", f"PYTHONPYCACHEPREFIX={CACHE / 'lerobot-bytecode'}"
    command = shlex.join(["env", "-u", "PYTHONDONTWRITEBYTECODE", *variables, str(python)])
    script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    script.chmod(0o755)
    subprocess.run(
        [script, "-c", "import lerobot_robot_dummy, lerobot_robot_faulty"], check=True, timeout=300
    )
    return script


def device_keys(folder, python, driver, kind, arm):
    """It also writes the file that `lerobot-calibrate` would have left."""
    calibration = {
        motor: {"id": servo.number, "drive_mode": 0, "homing_offset": servo.homing}
        | dict(zip(("range_min", "range_max"), servo.limits, strict=True))
        for motor, servo in zip(MOTORS, arm.servos, strict=True)
    }
    (folder / f"{driver}.json").write_text(json.dumps(calibration))
    (folder / f"{driver}.fault").write_text("")
    keys = f'driver = "lerobot-{driver}"\npython = "{python}"\ntype = "{kind}"\n'
    keys += f'config = {{ port = "{arm.port}", id = "{driver}", calibration_dir = "{folder}" }}\n'
    return keys + 'units = "deg"\ngripper_range = [100, 0]\nconnects_still = true\n' * ("faulty" in kind)


@contextlib.contextmanager
def lerobot_pair(folder, python, kind, more=""):
    """`kind` is "so101" or "faulty"."""
    folder.mkdir()
    with Bench() as bench:
        follower, leader = bench.so101(SO101), bench.so101(SO101)

        def received():
            goals = [w for w in follower.writes.copy() if w.address == 42 and w.servo <= 5]
            goals = goals[: len(goals) // 5 * 5]
            ticks = np.array([int.from_bytes(w.data, "little") for w in goals]).reshape(-1, 5)
            return np.array([w.time_ns for w in goals[::5]]), (ticks - ZERO_TICKS) / TICKS_A_RAD

        def fault(driver, name):
            (folder / "draft").write_text(name)
            (folder / "draft").replace(folder / f"{driver}.fault")

        robot = device_keys(folder, python, "robot", f"{kind}_follower", follower)
        rig = RIG.format(
            robot=robot + so101_urdf(folder) * (kind == "faulty"),
            leader=device_keys(folder, python, "leader", f"{kind}_leader", leader),
            dataset=PATIENT_DATASET,
            patient=PATIENT,
            safety=f"{PATIENT_SAFETY}\ninput_timeout_s = 0.5",
        )
        with Daemon(folder, rig + more) as daemon:
            yield Pair(
                daemon=daemon,
                leader=leader,
                follower=follower,
                start=np.array(SO101),
                received=received,
                fault=fault,
            )


class CameraServer(threading.Thread):
    """Sends what LeRobot's `zmq` camera reads. Its `fault` is "", "frozen" or "dead"."""

    def __init__(self, python):
        super().__init__(daemon=True)
        self.fault, self._socket = "", zmq.Context.instance().socket(zmq.PUB)
        port = self._socket.bind_to_random_port("tcp://127.0.0.1")
        self.table = (
            f'[devices.front]\ndriver = "lerobot-camera"\npython = "{python}"\ntype = "zmq"\n{PATIENT}\n'
            f"width = 96\nheight = 64\nlatency_s = 0\n"
            f'config = {{ server_address = "127.0.0.1", port = {port} }}\n'
        )
        self.start()

    def run(self):
        random, rgb = np.random.default_rng(0), np.full((64, 96, 3), COLOUR, np.uint8)
        while True:
            time.sleep(1 / 30 - time.monotonic() % (1 / 30))
            if not self.fault:
                rgb[:16] = random.integers(0, 256, (16, 96, 3))
            if self.fault != "dead":  # LeRobot's server, too, encodes RGB as if it were BGR
                jpeg = base64.b64encode(cv2.imencode(".jpg", rgb)[1]).decode()
                self._socket.send_json({"images": {"zmq_camera": jpeg}})
