"""Run the real daemon, in its own process and runtime folder, for tests and tools."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

from recorder.bus.control import NoDaemon, call
from recorder.store import ReplayBuffer
from tests import warm

# For rigs that are not about timeouts, so that a stall of a busy machine is not a fault.
PATIENT = "max_age_s = 3"
PATIENT_SAFETY = "state_timeout_s = 3\ndaemon_timeout_s = 5\ninput_timeout_s = 1\nclient_timeout_s = 2"
PATIENT_DATASET = "max_writer_lag_s = 30\nmin_free_gb = 0.01\nreward_wait_s = 10"

SMALL_CAMERA = f'driver = "sim-camera"\nwidth = 96\nheight = 64\n{PATIENT}'
SIM_ARM = f'driver = "sim-arm"\nrate_hz = 125\n{PATIENT}'
SMALL_RIG = f"""
[dataset]
{PATIENT_DATASET}
[devices.camera_0]
{SMALL_CAMERA}
[devices.robot]
{SIM_ARM}
[devices.robot.safety]
{PATIENT_SAFETY}
[devices.teleop]
driver = "sim-teleop"
{PATIENT}
"""


def ur_rig(host, arm_keys=""):
    """A patient rig of the real `ur` and `spacemouse` drivers, for emulated hardware."""
    return f"""
[dataset]
{PATIENT_DATASET}
[devices.robot]
driver = "ur"
host = "{host}"
watchdog_hz = 1
{arm_keys}
{PATIENT}
[devices.robot.safety]
workspace_min_m = [-0.4, -0.8, 0.02]
workspace_max_m = [0.4, -0.25, 0.5]
{PATIENT_SAFETY}
[devices.teleop]
driver = "spacemouse"
{PATIENT}
"""


def wait_for(condition, what="a condition", timeout_s=40):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline_s:
            raise AssertionError(f"timed out waiting for {what() if callable(what) else what}")
        time.sleep(0.02)
    return result


def recorder(*arguments, env=None, **options):
    """Run the command line."""
    command = [sys.executable, "-m", "recorder", *map(str, arguments)]
    env = {**os.environ, **(env or {})}
    if warm.suits(env) and options.keys() <= {"cwd", "input", "check"}:
        return warm.run(arguments, env=env, timeout=200, **options)
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=200, **options)


def _arms(status, only):
    """Those that an order would reach: an optional one that is down is passed over."""
    arms = (d for name, d in status["devices"].items() if "gate" in d and only in (None, name))
    return [arm for arm in arms if arm["hears_daemon"] or not arm["optional"]]


_OBSTACLES = {
    "enable": lambda _, arms: (arm["enable_refusal"] for arm in arms if arm["gate"] != "enabled"),
    "hand_back": lambda _, arms: (arm["enable_refusal"] for arm in arms),  # such as a hand on the puck
    "clutch": lambda _, arms: (not arm["leader"]["gap_rad"] for arm in arms if arm["leader"]),
    "start": lambda status, _: (status["episode"], *status["refusals"]),
}


class Daemon:
    """`with Daemon(tmp_path, rig_text) as daemon:` waits until it is ready, and ends it afterwards."""

    def __init__(self, folder, rig=SMALL_RIG, *, env=None, ready=True, dataset=None, prefix=()):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.rig_file = self.folder / "rig.toml"
        self.rig_file.write_text(rig)
        self.dataset = dataset or self.folder / "dataset"
        self.runtime = self.folder / "run"
        self.env = {"RECORDER_RUNTIME_DIR": str(self.runtime), **(env or {})}
        self.process = None
        self._ready, self._prefix = ready, prefix

    def __enter__(self):
        self.launch()
        try:
            self.wait_ready() if self._ready else self.wait_status(lambda s: s["state"] != "starting")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(15)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def launch(self):
        arguments = ["run", "--config", self.rig_file, "--dataset", self.dataset]
        env = {**os.environ, **self.env}
        with open(self.folder / "daemon.log", "a") as log:
            if warm.suits(env) and not self._prefix:
                self.process = warm.Process(arguments, env=env, stderr=log.fileno())
            else:
                command = [*self._prefix, sys.executable, "-m", "recorder", *arguments]
                self.process = subprocess.Popen(command, env=env, stderr=log)

    @property
    def log(self):
        return (self.folder / "daemon.log").read_text()

    def call(self, command, **arguments):
        if command == "enable":  # an emulated gripper holds nothing
            arguments.setdefault("move_gripper", True)
        return call(command, self.runtime, timeout_s=90, **arguments)

    def cli(self, *arguments, **options):
        return recorder(*arguments, env=self.env, **options)

    def status(self):
        return self.call("status")

    def device(self, name):
        return self.status()["devices"][name]

    def wait_status(self, test, timeout_s=40):
        seen = [None]

        def check():
            assert self.process.poll() is None, f"the daemon exited:\n{self.log}"
            with contextlib.suppress(NoDaemon):
                seen[0] = self.status()
                return test(seen[0]) and seen[0]

        return wait_for(check, lambda: f"a status; the last was {seen[0]}\n{self.log}", timeout_s)

    def wait_ready(self):
        return self.wait_status(lambda status: status["ready"])

    def when_ready(self, command, **arguments):
        """Wait until the status shows nothing in this request's way, and then ask once."""
        obstacles, only = _OBSTACLES[command], arguments.get("arm")
        self.wait_status(lambda s: s["state"] != "starting" and not any(obstacles(s, _arms(s, only))))
        return self.call(command, **arguments)

    def enable(self):
        """Enable the arms, and take hold with their leaders if they have any."""
        self.when_ready("enable")
        leaders = [device["leader"] for device in self.status()["devices"].values() if device.get("leader")]
        if leaders and all(leader["hold"] == "released" for leader in leaders):
            self.when_ready("clutch")

    def start(self, **arguments):
        """Enable the arms and start an episode. Returns its id."""
        self.enable()
        return self.when_ready("start", **arguments)["id"]

    def wait_steps(self, steps):
        status = self.wait_status(lambda s: not s["episode"] or s["episode"]["steps"] >= steps)
        assert status["episode"], status["last_episode"]

    def record(self, steps=10, outcome="success", **arguments):
        """Record a whole episode. Returns `stop`'s verdict."""
        self.start(**arguments)
        self.wait_steps(steps)
        verdict = self.call("stop", outcome=outcome)
        assert verdict["status"] == "complete", verdict
        return verdict

    def buffer(self):
        return ReplayBuffer(self.dataset)
