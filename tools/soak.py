"""Record many episodes with injected faults, and watch each process's memory and file descriptors.

python -m tools.soak [MINUTES]
"""

import contextlib
import os
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from recorder.bus.control import ControlError
from recorder.store.check.verify import verify_dataset
from tests.rig import Daemon

FAULTS = {
    "camera_0": ["freeze", "drop", "clock_jump", "black"],
    "camera_1": ["unplug", "crash", "hang"],
    "robot": ["protective_stop", "force", "blocked", "clock_jump"],
    "teleop": ["freeze", "unplug"],
}
DRIVERS = {
    "camera_0": 'driver = "sim-camera"\nwidth = 160\nheight = 120',
    "camera_1": 'driver = "sim-camera"\nwidth = 160\nheight = 120\ndepth = true',
    "robot": 'driver = "sim-arm"\nrate_hz = 125\ngripper = true',
    "teleop": 'driver = "sim-teleop"',
}
MAX_GROWTH_MB, MAX_GROWTH_FDS = 5, 2


def rig_text(folder):
    text = ""
    for name, kinds in FAULTS.items():
        faults = ", ".join(f'{{ kind = "{kind}", while_file = "{folder}/{name}-{kind}" }}' for kind in kinds)
        text += f"[devices.{name}]\n{DRIVERS[name]}\nsim.faults = [{faults}]\n"
    return text


def usage(pid):
    """Resident megabytes and open descriptors."""
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6, len(os.listdir(f"/proc/{pid}/fd"))


def attempt(daemon, refused, command, **arguments):
    try:
        daemon.call(command, **arguments)
    except ControlError:
        refused[command] += 1


def one_episode(daemon, folder, rng, refused):
    daemon.wait_ready()
    daemon.call("reset")
    daemon.start()
    time.sleep(rng.uniform(1, 5))
    if rng.random() < 0.3:
        name = rng.choice(list(FAULTS))
        switch = Path(folder, f"{name}-{rng.choice(FAULTS[name])}")
        switch.touch()
        time.sleep(1)
        switch.unlink()
    attempt(daemon, refused, "stop", outcome="success")  # a fault may have ended it
    status = daemon.wait_status(lambda status: status["state"] == "idle")["last_episode"]["status"]
    if rng.random() < 0.1:
        daemon.call("discard")
        if rng.random() < 0.5:
            attempt(daemon, refused, "undo")  # the discarded take may have had no steps
    return status


def main(minutes=30):
    rng, endings, samples = random.Random(0), Counter(), defaultdict(list)
    refused = Counter()
    with tempfile.TemporaryDirectory() as folder, Daemon(folder, rig_text(folder)) as daemon:
        deadline_s = time.monotonic() + minutes * 60
        while time.monotonic() < deadline_s:
            endings[one_episode(daemon, folder, rng, refused)] += 1
            status = daemon.wait_ready()
            pids = {"daemon": status["pid"]} | {name: d["pid"] for name, d in status["devices"].items()}
            for name, pid in pids.items():
                with contextlib.suppress(OSError):
                    samples[name].append(usage(pid))
        problems = verify_dataset(daemon.dataset).problems
    restarts = sum(device["restarts"] for device in status["devices"].values())
    print(f"{minutes} minutes: {dict(endings)}, {restarts} driver restarts, {len(problems)} problems")
    print(f"Refused requests: {dict(refused)}")
    flat = not problems
    for name, rows in samples.items():
        fifth = max(len(rows) // 5, 1)
        # The first fifth is warm-up.
        early, late = (
            [max(column) for column in zip(*part, strict=True)]
            for part in (rows[fifth : 2 * fifth], rows[-fifth:])
        )
        print(f"{name}: {early[0]:.1f} to {late[0]:.1f} MB, {early[1]} to {late[1]} descriptors")
        flat &= late[0] - early[0] <= MAX_GROWTH_MB and late[1] - early[1] <= MAX_GROWTH_FDS
    return 0 if flat else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
