"""Record demonstrations on the simulated rig, export them, train a policy from images, and evaluate it.

python examples/close_the_loop.py [--demonstrations N] [--trials N] [--out DIR]

The policy is in small_policy.py. It is served from another process, beside an untrained copy of itself.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from recorder.client import Client, ControlError
from recorder.policy import evaluate

RIG = """
[dataset]
[devices.camera_0]
driver = "sim-camera"
width = 320
height = 240
crop = [64, 128, 192, 96]
max_age_s = 2
[devices.robot]
driver = "sim-arm"
rate_hz = 125
max_age_s = 2
safety = {{ home_speed_m_s = 0.25, state_timeout_s = 2, daemon_timeout_s = 3, client_timeout_s = 2 }}
sim = {{ scene = true, seed = {seed} }}
"""
OPERATOR = '[devices.teleop]\ndriver = "sim-teleop"\nmax_age_s = 2\n'
# The block's and the goal's true places are recorded too, but only the judge below may see them.
EXPORT = [
    "--keys",
    "camera_0,robot_eef_pose,action",
    "--image-size",
    "96x48",
    "--rotation",
    "6d",
    "--trim-idle",
]
RECORDER, POLICY = (
    [sys.executable, "-m", "recorder"],
    [sys.executable, Path(__file__).with_name("small_policy.py")],
)
TRIAL_S, TOLERANCE_M = 7.0, 0.025


@contextlib.contextmanager
def running(command, **options):
    process = subprocess.Popen(command, text=True, **options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def when_ready(call):
    """Devices take a moment to start, and to come back after `disable`. The last refusal is raised."""
    deadline_s = time.monotonic() + 30
    while True:
        try:
            return call()
        except ControlError:
            if time.monotonic() > deadline_s:
                raise
            time.sleep(0.1)


def new_scene(client):
    """The simulator puts the block somewhere new whenever the arm is enabled."""
    client.disable()
    when_ready(client.enable)


def judge(seen):
    return (
        "success" if np.linalg.norm(seen["robot_goal_xy"] - seen["robot_block_xy"]) <= TOLERANCE_M else None
    )


@contextlib.contextmanager
def rig(out, name, text):
    """A daemon of our own, which records into the dataset of this name, and a client with its arm enabled."""
    (out / f"{name}.toml").write_text(text)
    command = [*RECORDER, "run", "--config", out / f"{name}.toml", "--dataset", out / name]
    with (
        tempfile.TemporaryDirectory() as runtime,
        open(out / f"{name}.log", "w") as log,
        running(command, env={**os.environ, "RECORDER_RUNTIME_DIR": runtime}, stderr=log),
        when_ready(lambda: Client(runtime)) as client,
    ):
        when_ready(client.enable)
        yield client


def demonstrate(client):
    """The scripted operator does the task once, from home, where the trials will start too."""
    client.take_control()  # which has the operator rest until the next `enable`
    client.release_control()
    client.home()
    new_scene(client)
    when_ready(lambda: client.start_episode("push the block to the goal"))
    deadline_s = time.monotonic() + 2 * TRIAL_S
    while not (outcome := judge(client.observe(after_s=time.monotonic()))) and time.monotonic() < deadline_s:
        pass
    verdict = client.stop_episode(outcome or "failure")
    print(f"{verdict['id']}: {verdict['steps']} steps, {verdict['status']}, {verdict['outcome']}", flush=True)


def compare(out, trials):
    with contextlib.ExitStack() as stack:
        servers = {}
        for name in ("trained", "untrained"):
            command = [*POLICY, "serve", out / f"{name}.pt", "--port", "0"]
            server = stack.enter_context(running(command, stdout=subprocess.PIPE))
            servers[name] = server.stdout.readline().split()[-1]
        # Another seed gives unseen starts.
        client = stack.enter_context(rig(out, "trials", RIG.format(seed=1)))
        options = {"export": out / "export", "out": out / "trials", "seconds": TRIAL_S}
        return evaluate(client, servers, trials, reset_fn=new_scene, outcome_fn=judge, **options)


def main(out, demonstrations, trials, steps):
    if out.exists() and any(out.iterdir()):
        sys.exit(f"{out} holds an earlier run. Remove it, or name another folder with --out.")
    out.mkdir(parents=True, exist_ok=True)
    with rig(out, "demonstrations", RIG.format(seed=0) + OPERATOR) as client:
        for _ in range(demonstrations):
            demonstrate(client)
    for command in (
        [*RECORDER, "export", out / "demonstrations", "--format", "zarr", "--out", out / "export", *EXPORT],
        [*POLICY, "train", out / "export", out / "trained.pt", "--steps", steps],
        [*POLICY, "train", out / "export", out / "untrained.pt", "--steps", 0],
    ):
        subprocess.run(list(map(str, command)), check=True)
    print(f"Running {trials} trials of each policy", flush=True)
    print(compare(out, trials))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--demonstrations", type=int, default=50)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--steps", type=int, default=2000, help="of training")
    parser.add_argument("--out", type=Path, default=Path("recorder-demo-loop"))
    main(**vars(parser.parse_args()))
