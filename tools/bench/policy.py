"""Our share of a policy's loop, with three 640x480 cameras recording and pictures sent at 224x224."""

import subprocess
import sys
import time

import numpy as np

from recorder.client import Client
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.policy import run_policy, serve
from recorder.store import read_log

from .rigs import daemon_on, rig_text

SECONDS, CHUNK_STEPS, STEP_M = 90, 8, 0.002


def stamping_server(path):
    """It asks for a small step at each request, so that the first command that obeys it can be told."""
    with open(path, "w", buffering=1) as file:
        targets = []

        def policy(request):
            asked_ns, pose = time.monotonic_ns(), request["observation.state"]
            targets.append(targets[-2] if targets[1:] else pose + np.eye(6)[2] * STEP_M * len(targets))
            file.write(f"{asked_ns} {time.monotonic_ns()}\n")
            return np.tile(targets[-1], (CHUNK_STEPS, 1))

        serve(policy, port=0)


def policy(folder, report):
    command = [sys.executable, "-m", __name__, folder / "stamps"]
    with (
        daemon_on(folder, rig_text(3)) as daemon,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            daemon.record(10)
            options = ExportOptions(image_size=(224, 224))
            export_dataset(daemon.dataset, "lerobot", folder / "export", options, quiet=True)
            with Client(daemon.runtime) as client:
                url = server.stdout.readline().split()[-1]
                verdict = run_policy(client, url, export=folder / "export", seconds=SECONDS)
        finally:
            server.terminate()
        buffer = daemon.buffer()
    print(f"episode: {verdict['status']}, {verdict['warnings']}")
    log = list(read_log(daemon.dataset, verdict["id"]))
    asked_ns, replied_ns = np.loadtxt(folder / "stamps", np.int64)[3:-1].T
    # A step can be sent only once the last of its frames has come, so the clock starts there.
    part, columns = buffer.get_episode_slice(1), buffer.quality["offset_s"].attrs["columns"]
    steps_ns = np.array([m["capture_ns"] for topic, m in log if topic == "camera_0"])
    first = np.searchsorted(steps_ns, next(m["capture_ns"] for topic, m in log if m.get("kind") == "start"))
    offsets_ns = buffer.quality["offset_s"][part].astype(float) * 1e9
    steps_ns, arrivals_ns = steps_ns[first:][: len(offsets_ns)], []
    for camera in ("camera_0", "camera_1", "camera_2"):
        frames = np.array([(m["capture_ns"], m["arrival_ns"]) for topic, m in log if topic == camera])
        taken_ns = steps_ns + offsets_ns[: len(steps_ns), columns.index(camera)]
        arrivals_ns.append(frames[np.searchsorted(frames[:, 0], taken_ns - 1e6), 1])
    whole_ns = np.max(arrivals_ns, axis=0)
    inward_ns = asked_ns - whole_ns[np.searchsorted(whole_ns, asked_ns - 1_000_000) - 1]
    commands = [(m["capture_ns"], m["target"][2]) for topic, m in log if topic == "robot/command"]
    plans_ns = np.array([m["arrival_ns"] for topic, m in log if topic == "robot/plan" and m.get("targets")])
    ticks_ns, heights_m = np.transpose(commands)
    moves_ns = ticks_ns[1:][np.diff(heights_m) != 0]
    outward_ns = (
        moves_ns[np.searchsorted(moves_ns, plans_ns[np.searchsorted(plans_ns, replied_ns)])] - replied_ns
    )
    for what, values_ns in (("frame to request", inward_ns), ("reply to servo command", outward_ns)):
        median_ms, p99_ms = np.percentile(values_ns, [50, 99]) / 1e6
        print(f"{what}: median {median_ms:.1f}, p99 {p99_ms:.1f} ms")
    total_ms = np.percentile(inward_ns + outward_ns, 99) / 1e6
    report(f"both, p99 of {len(inward_ns)} requests, in ms", total_ms, most=7)


if __name__ == "__main__":
    stamping_server(sys.argv[1])
