"""Stop latency, teleop latency and servo jitter, with three cameras recording.

The real `ur` and `spacemouse` drivers run against emulated hardware.

python -m tools.bench.control [TRIALS]
python -m tools.bench.control two-arms [SECONDS]
"""

import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter

import numpy as np

from recorder.client import Client
from recorder.model.ur import UR5E
from recorder.store.format.rawlog import read_log
from tests.rig import Daemon
from tools.emulators.bench import Bench

from .rigs import cpu_s, daemon_on

PERIOD_NS = 2_000_000
RIG = """
[devices]
camera_0.driver = "sim-camera"
camera_1.driver = "sim-camera"
camera_2.driver = "sim-camera"
teleop.driver = "spacemouse"
[devices.robot]
driver = "ur"
host = "HOST"
safety = { workspace_min_m = [-0.4, -0.8, 0.02], workspace_max_m = [0.4, -0.25, 0.5] }
"""
# They face each other, and their tools circle over the table, from 13 to 37 cm apart.
BASES = {"left": [0, 0, 0, 0, 0, 0], "right": [0, -1.25, 0, 0, 0, np.pi]}
ARM = """
[devices.{name}]
driver = "{driver}"
host = "{host}"
action = "{action}"
base_pose = {base}
safety = {{ workspace_min_m = [-0.4, -0.8, 0.02], workspace_max_m = [0.4, -0.25, 0.5] }}
"""
POST = "[obstacles.post]\nmin_m = [0.2, -0.7, 0]\nmax_m = [0.3, -0.5, 0.4]\n"
TOOL_M, TIP = 0.15, (0, -0.5, 0.04, 0, np.pi, 0)


def show(what, values_ns, target_ms):
    median, p99, worst = np.percentile(values_ns, [50, 99, 100]) / 1e6
    print(
        f"{what} (n={len(values_ns)}): "
        f"median {median:.2f}, p99 {p99:.2f} (target {target_ms}), worst {worst:.2f} ms"
    )
    return p99 <= target_ms


def trial(index, puck, teleop_pid, rng):
    """Push, then lose the input. Returns the times of the first and the last report."""
    first = len(puck.reports)
    puck.push(x=0.5 * (-1) ** index)
    time.sleep(0.15 + rng.random() * 0.01)
    os.kill(teleop_pid, signal.SIGSTOP)
    lost_ns = time.monotonic_ns()
    time.sleep(0.13)
    puck.release()
    os.kill(teleop_pid, signal.SIGCONT)
    time.sleep(0.25 + rng.random() * 0.01)
    return puck.reports[first].time_ns, lost_ns


def lateness_ns(log, arm):
    commands = [m for topic, m in log if topic == f"{arm}/command"]
    ticks_ns = np.array([m["capture_ns"] for m in commands])
    asked = np.array(["asked" in m for m in commands])
    late_ns = ticks_ns % PERIOD_NS  # ticks are due at whole periods of the monotonic clock
    steering = asked[1:] & asked[:-1]  # every tick is logged then, so a gap is a missed tick
    missed = np.diff(ticks_ns // PERIOD_NS) - 1
    return (late_ns[1:] + missed.clip(0) * PERIOD_NS)[steering]


def circle(start, action, times_s):
    """At 0.15 m/s."""
    angles = 2.5 * times_s
    poses = np.tile(TIP, (len(angles), 1))
    poses[:, :2] += 0.06 * np.c_[np.sin(angles), np.cos(angles) - 1] + (0, 0.06)
    poses[:, :2] -= (poses[0, :2] - TIP[:2]) * np.clip(1 - times_s, 0, 1)[:, None]
    return poses if action == "pose" else [UR5E.inverse(pose, start, TOOL_M) for pose in poses]


def circling(driver, action, seconds):
    """Each arm's share of a core, the lateness of all their ticks, and the clamps."""
    with tempfile.TemporaryDirectory() as folder, Bench() as bench:
        rig = POST
        for name, base in BASES.items():
            host = bench.ur(pose=TIP, pendant_tcp=(0, 0, TOOL_M, 0, 0, 0)).host
            rig += ARM.format(name=name, driver=driver, host=host, action=action, base=base)
        with daemon_on(folder, rig) as daemon, Client(daemon.runtime) as client:
            episode = daemon.start()
            client.take_control(source="replay")
            starts = np.split(client.observe()["action"][-1], 2)
            times_s = np.arange(1, seconds * 30) / 30
            rows = np.hstack([circle(start, action, times_s) for start in starts])
            pids, start_s = [daemon.device(name)["pid"] for name in BASES], time.monotonic() + 0.2
            before_s = np.array([cpu_s(pid) for pid in pids])
            for at in range(0, len(rows), 60):
                time.sleep(max(start_s + times_s[at] - 0.5 - time.monotonic(), 0))
                client.schedule(rows[at : at + 60], start_s + times_s[at : at + 60])
            time.sleep(start_s + seconds - time.monotonic())
            cores = ([cpu_s(pid) for pid in pids] - before_s) / (seconds + 0.2)
            daemon.call("stop")
        log = list(read_log(daemon.dataset, episode))
    clamps = Counter(clamp for _, m in log for clamp in m.get("clamps", ()))
    return cores, np.concatenate([lateness_ns(log, name) for name in BASES]), dict(clamps)


def two_arms(seconds=20):
    """What the check for collisions costs."""
    met = []
    for action in ("pose", "joint"):
        (before, late_before_ns, _), (after, late_ns, clamps) = (
            circling(driver, action, seconds) for driver in ("unchecked-ur", "ur")
        )
        added = (after / before - 1).max()
        print(f"{action}: cores {before.round(3)} unchecked and {after.round(3)} checked; clamps {clamps}")
        print(f"added by the check: {added:.0%} (target 25%)")
        show("servo tick lateness, unchecked", late_before_ns, 1)
        met += [added <= 0.25, "collision" not in clamps, show("servo tick lateness", late_ns, 1)]
    return 0 if all(met) else 1


def main(trials=100):
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as folder, Bench() as bench:
        robot, puck = bench.ur(), bench.spacemouse()
        with Daemon(folder, RIG.replace("HOST", robot.host), env=bench.env()) as daemon:
            episode = daemon.start()
            print("real-time priority:", daemon.device("robot")["realtime"])
            times = [trial(index, puck, daemon.device("teleop")["pid"], rng) for index in range(trials)]
            print("episode:", daemon.call("stop")["status"])
            received = robot.events("servoL")
        log = list(read_log(daemon.dataset, episode))
    received_ns, x = np.array([e.time_ns for e in received]), np.array([e.values[0] for e in received])
    step_m = np.abs(np.diff(x, prepend=x[0]))
    inputs_ns = np.array([m["capture_ns"] for topic, m in log if topic == "teleop"])
    commands = [m for topic, m in log if topic == "robot/command"]
    ticks_ns = np.array([m["capture_ns"] for m in commands])
    asked = np.array(["asked" in m for m in commands])
    starts, stops = [], []
    for pushed_ns, lost_ns in times:
        starts.append(received_ns[(received_ns > pushed_ns) & (step_m > 1e-9)][0] - pushed_ns)
        stops.append(ticks_ns[(ticks_ns > lost_ns) & ~asked][0] - inputs_ns[inputs_ns < lost_ns][-1])
    met = [
        show("last teleop message to the start of braking", stops, 100),
        show("puck report to its servoL at the controller", starts, 10),
        show("servo tick lateness", lateness_ns(log, "robot"), 1),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    is_pair = sys.argv[1:2] == ["two-arms"]
    sys.exit((two_arms if is_pair else main)(*map(int, sys.argv[1 + is_pair :])))
