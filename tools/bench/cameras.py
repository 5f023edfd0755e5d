"""Calibration, bumps, a wrist camera's pose and point clouds, through the real daemon and commands."""

import math
import time
from functools import partial

import numpy as np

from recorder.client import Client
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.rig.file import load_rig
from recorder.store import ReplayBuffer
from tests.policy.support import move
from tests.rig import PATIENT, PATIENT_DATASET, Daemon
from tests.setup.test_cameras import MOVE, camera, rig
from tests.vision.support import errors, placement
from tests.vision.test_base_poses import by_board, by_points

PLACEMENTS, AT_ONCE, TAKES = 20, 5, 100
KNOCKS = np.vstack([np.diag([0.01] * 3 + [math.radians(1)] * 3) * sign for sign in (1, -1)]).tolist()
TASK = '[devices.robot]\ndriver = "sim-arm"\n[devices.teleop]\ndriver = "sim-teleop"\n'


def calibrated(folder, seeds, is_mounted, **keys):
    cameras = [camera(f"c{seed}", seed, is_mounted=is_mounted, **keys) for seed in seeds]
    with Daemon(folder, rig("table" if is_mounted else "tool", *cameras)) as daemon:
        daemon.when_ready("enable")
        print(daemon.cli(*MOVE, "--write").stderr, end="")
    devices = load_rig(daemon.rig_file, folder).devices
    return {seed: devices[f"c{seed}"].settings.extrinsics for seed in seeds}


def calibration(folder, report):
    for kind, is_mounted in (("fixed", False), ("wrist", True)):
        found = {}
        for first in range(0, PLACEMENTS, AT_ONCE):
            found |= calibrated(folder / f"{kind}{first}", range(first, first + AT_ONCE), is_mounted)
        report(f"{kind}: refused, of {PLACEMENTS}", list(found.values()).count(None), most=0)
        rows = [
            (
                *errors(each.pose, placement(seed, is_mounted=is_mounted)[0]),
                each.error_m,
                math.degrees(each.error_rad),
            )
            for seed, each in found.items()
            if each
        ]
        metres, degrees, said_m, said_degrees = np.transpose(rows)
        print(f"{kind}: the median reported error is {np.median(said_m) * 1e3:.2f} mm")
        report(f"{kind}: median error in mm", np.median(metres) * 1e3, most=1)
        report(f"{kind}: median error in degrees", np.median(degrees), most=0.15)
        report(f"{kind}: worst error in mm", metres.max() * 1e3, most=3)
        report(
            f"{kind}: true over reported, at worst", np.max([metres / said_m, degrees / said_degrees]), most=3
        )


def bases(folder, report):
    for kind, find in (
        ("points", by_points),
        ("fixed", partial(by_board, is_mounted=False)),
        ("wrist", partial(by_board, is_mounted=True)),
    ):
        fits = list(map(find, range(PLACEMENTS)))
        metres, degrees = np.max([errors(fit.pose, true) for fit, true in fits], axis=0)
        said_m, said_rad = np.median([(fit.error_m, fit.error_rad) for fit, _ in fits], axis=0)
        print(f"{kind}: the median reported error is {said_m * 1e3:.1f} mm and {math.degrees(said_rad):.2f}°")
        report(f"{kind}: worst error in mm", metres * 1e3, most=2)
        report(f"{kind}: worst error in degrees", degrees, most=0.2)


def bumps(folder, report):
    """The scripted operator never rests, so each take starts somewhere else in the task."""
    faults = (f'{{ kind = "bump", by = {by}, while_file = "{folder}/{n}" }}' for n, by in enumerate(KNOCKS))
    keys = f'driver = "sim-camera"\n{PATIENT}\nsim = {{ noise_levels = 3, faults = [{", ".join(faults)}] }}\n'
    text = f"[dataset]\n{PATIENT_DATASET}\n" + "".join(f"[devices.c{n}]\n{keys}" for n in range(3)) + TASK
    with Daemon(folder, text) as daemon, Client(daemon.runtime) as client:
        for _ in range(1 + TAKES):
            daemon.record(20)
        for n in range(len(KNOCKS)):
            (folder / str(n)).touch()
            client.observe(after_s=time.monotonic() + 0.2)
            daemon.record(5)
            (folder / str(n)).unlink()
    episodes = daemon.buffer().episodes[1:]
    states = np.array([[each.devices[f"c{n}"]["view"]["state"] for n in range(3)] for each in episodes])
    report(f"false alarms in {TAKES} takes of three cameras", (states[:TAKES] == "moved").sum(), most=0)
    report("of those, not judged", (states[:TAKES] == "unknown").sum(), most=0)
    report(f"bumps missed, of {states[TAKES:].size}", (states[TAKES:] != "moved").sum(), most=0)


def geometry(folder, report):
    """Each camera has the pose that calibration found, and the errors include that one's."""
    text = f"[dataset]\n{PATIENT_DATASET}\n"
    for name, seeds, is_mounted in (("fixed", [0, 1], False), ("wrist", [0], True)):
        for seed, found in calibrated(folder / name, seeds, is_mounted).items():
            keys = f"depth = true\nlatency_s = 0.06\nextrinsics = {{ pose = {list(found.pose)} }}"
            table = camera(f"{name}{seed}", seed, is_mounted=is_mounted, keys=keys, sim=", truth = true")
            text += table.replace("fps = 6", "fps = 30")
    with Daemon(folder, f'{text}[devices.robot]\ndriver = "sim-arm"\n{PATIENT}') as daemon:
        daemon.when_ready("enable")
        with Client(daemon.runtime) as client:
            client.take_control()
            start, wave = client.observe()["action"][-1], (1 - np.cos(np.arange(240) / 12)) / 2
            daemon.when_ready("start")
            move(client, start + np.outer(wave, [-0.12, 0, 0.12, 0, 0.5, 0]))
            daemon.call("stop")
    start_s, options = (
        time.monotonic(),
        ExportOptions(driven_by="any", points=1024, points_box_m=(-0.4, -0.8, -0.05, 0.4, -0.25, 0.5)),
    )
    export_dataset(daemon.dataset, "zarr", folder / "export", options, quiet=True)
    each_ms, export = (time.monotonic() - start_s) * 1e3, ReplayBuffer(folder / "export")
    print(f"exporting took {each_ms / export.n_steps:.0f} ms a step")
    offsets = export.quality["offset_s"]
    offset_s = np.median(offsets[:][:, offsets.attrs["columns"].index("wrist0")])
    print(f"the wrist camera exposed {offset_s * 1e3:.1f} ms from the step")
    misses_m = np.linalg.norm(export["wrist0_pose"][:][:, :3] - export["wrist0_true_pose"][:][:, :3], axis=1)
    report("a moving wrist camera's exported pose, worst error in mm", misses_m.max() * 1e3, most=0.5)
    points = export["point_cloud"][:].reshape(-1, 6)
    red, green, blue = points[:, 3:].T
    heights_m = np.abs(
        points[(red > 150) & (red - blue > 12) & (red - green < 12) & (points[:, 2] < 0.02), 2]
    )
    print(f"{len(heights_m)} points of the table: median {np.median(heights_m) * 1e3:.2f} mm from its plane")
    report("the same at p99.9, in mm", np.percentile(heights_m, 99.9) * 1e3, most=3)
