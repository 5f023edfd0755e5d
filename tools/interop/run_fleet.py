"""Three rigs, one real bucket and a real Ray cluster: `python run_fleet.py WORKDIR`."""

# ruff: noqa: E402

import contextlib
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[2])  # for the tests' helpers

import numpy as np
import psutil

from recorder.archive.syncing import sync_dataset
from recorder.media.codecs import encode_frame
from recorder.store import ReplayBuffer
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout
from recorder.store.labels.editing import update_label
from recorder.store.quality import HELD
from recorder.store.write.writer import DatasetWriter
from tests.archive.samples import assert_same_episodes, label_in, run
from tests.rig import SMALL_RIG, Daemon, wait_for
from tests.store.samples import begin, finish, snapshot
from tools.interop import sandbox

WORKDIR = Path(sys.argv[1]) / "fleet"
ARCHIVE, KILLS, OUTAGES = "s3://lab/our archive", 50, 3


def kill_uploaders(daemons, server):
    """Each kill comes at a seeded moment while its uploader has something to send."""
    rng, killed = random.Random(0), set()

    def busy_uploader():
        states = (daemon.status()["sync"] for daemon in rng.sample(daemons, len(daemons)))
        return next((s["pid"] for s in states if s["waiting_episodes"] and s["pid"] not in killed), None)

    for number in range(KILLS):
        killed.add(pid := wait_for(busy_uploader, "an uploader with work", timeout_s=120))
        time.sleep(rng.uniform(0, 1))
        os.kill(pid, signal.SIGKILL)
        if number % (KILLS // OUTAGES) == 8:
            server.kill()
            wait_for(
                lambda: any("Cannot reach" in d.status()["sync"]["error"] for d in daemons), timeout_s=120
            )
            server.start()


def record_through_trouble(server):
    rig, over = f'{SMALL_RIG}\n[sync]\nto = "{ARCHIVE}"\n', threading.Event()

    def record(daemon):
        verdicts = []
        while not over.is_set():
            verdicts.append(daemon.record(90, task="push"))
        return verdicts

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        daemons = [stack.enter_context(Daemon(WORKDIR / f"rig{n}", rig)) for n in range(3)]
        takes = pool.map(record, daemons)
        try:
            kill_uploaders(daemons, server)
        finally:
            over.set()
            # This raises a rig's own failure, which may be why no uploader had work.
            verdicts = [verdict for each in takes for verdict in each]
        ids = sorted(verdict["id"] for verdict in verdicts)
        wait_for(lambda: ReplayBuffer(ARCHIVE).episode_ids == ids, "every episode, once", timeout_s=240)
        for daemon in daemons:
            daemon.wait_status(lambda status: status["sync"]["waiting_episodes"] == 0, timeout_s=120)
    for daemon in daemons:
        assert_same_episodes(daemon.dataset, ARCHIVE)
        files = snapshot(daemon.folder).values()
        assert not any(key.encode() in data for data in files for key in sandbox.KEYS.values())
    buffer = ReplayBuffer(ARCHIVE)
    held = np.count_nonzero(buffer.quality["flags"][:] & HELD)
    print(f"{len(ids)} episodes arrived through {KILLS} kills; {held} holds in {buffer.n_steps} steps.")
    return daemons[0].dataset


def use_the_bucket(dataset):
    buffer = ReplayBuffer(ARCHIVE)
    steps = np.random.default_rng(0).choice(buffer.n_steps, 100, replace=False)
    with sandbox.counting_requests() as requests:
        for step in steps:
            buffer["camera_0"][step]
    assert requests == ["GET"] * len(steps), requests
    update_label(dataset, first := ReplayBuffer(dataset).episode_ids[0], task="pull")
    assert sync_dataset(dataset, ARCHIVE).edited == [first] and label_in(ARCHIVE, first).task == "pull"
    run("pull", ARCHIVE, "--out", WORKDIR / "pulled", "--task", "pull")
    assert ReplayBuffer(WORKDIR / "pulled").episode_ids == [first]
    assert_same_episodes(WORKDIR / "pulled", dataset)
    no_keys = dict.fromkeys(sandbox.KEYS, "")
    assert "no credentials" in run("sync", dataset, ARCHIVE, env=no_keys, code=1)
    said = run("sync", dataset, ARCHIVE, env={"AWS_SECRET_ACCESS_KEY": "wrong"}, code=1)
    assert "Check the keys" in said and sandbox.KEYS["AWS_ACCESS_KEY_ID"] not in said
    assert "no bucket" in run("sync", dataset, "s3://absent/x", code=1)
    rng = np.random.default_rng(0)
    layout = Layout(30, (ArraySpec("noise", (1024, 1024), "uint8", "lossless"),))
    with DatasetWriter(WORKDIR / "large", layout) as writer:  # an object of 40 MB
        begin(writer)
        for _ in range(40):
            noise = rng.integers(256, size=(1024, 1024), dtype=np.uint8)
            writer.append({"noise": encode_frame(noise, "lossless")}, {})
        finish(writer)
    assert sync_dataset(WORKDIR / "large", "s3://lab/large", check=True).verified
    assert_same_episodes(WORKDIR / "large", "s3://lab/large")


def stop_a_task(node):
    """Returns a worker that stands still in the middle of a task, if the node had one."""

    def is_busy(worker):
        return "ray::_run" in " ".join(worker.cmdline())

    for worker in psutil.Process(node.all_processes["raylet"][0].process.pid).children():
        with contextlib.suppress(psutil.Error):
            if is_busy(worker):
                worker.suspend()
                if is_busy(worker):
                    return worker
                worker.resume()


def verify_from_a_workstation(head):
    """With processes of its own, it sees no raylet. It follows the advice that it is given."""
    apart = ["unshare", "-p", "--fork", "--mount-proc", sys.executable, "-m", "recorder", "verify", ARCHIVE]
    refused = subprocess.run([*apart, "--ray", head], capture_output=True, text=True, timeout=50)
    advised = re.search(r"ray://[\w.]+:\d+", refused.stderr)
    assert advised, refused.stderr
    done = subprocess.run([*apart, "--ray", advised[0]], capture_output=True, text=True, timeout=200)
    assert "OK" in done.stdout, done.stderr


def lose_a_node(cluster, node, export):
    with open(log := WORKDIR / "export.log", "w") as file:
        process = subprocess.Popen([sys.executable, "-m", "recorder", *export], stdout=file, stderr=file)
    try:
        wait_for(lambda: "Writing" in log.read_text(), "the export to begin", timeout_s=120)
        worker = wait_for(lambda: stop_a_task(node), "a task on the second node", timeout_s=120)
        cluster.remove_node(node, allow_graceful=False)
        with contextlib.suppress(psutil.NoSuchProcess):  # it may have gone with its node
            worker.kill()
        assert not (WORKDIR / "ray").exists()
        assert process.wait(400) == 0
    except BaseException:
        process.kill()
        print(log.read_text(), file=sys.stderr)
        raise


def export_on_ray():
    export = ["export", ARCHIVE, "--format", "lerobot", "--out"]
    run(*export, WORKDIR / "local")
    assert "not the address" in run("verify", ARCHIVE, "--ray", "local", code=1)
    assert "No Ray cluster answers" in run("verify", ARCHIVE, "--ray", "127.0.0.1:1", code=1)
    with sandbox.two_ray_nodes() as (cluster, node):
        assert "OK" in run("verify", ARCHIVE, "--ray", cluster.address)
        verify_from_a_workstation(cluster.address)
        lose_a_node(cluster, node, [*export, WORKDIR / "ray", "--ray", cluster.address])
    local, ray = (
        {f.relative_to(WORKDIR / n): d for f, d in snapshot(WORKDIR / n).items()} for n in ("local", "ray")
    )
    assert local == ray
    buffer = ReplayBuffer(ARCHIVE)
    steps = np.random.default_rng(1).choice(buffer.n_steps, 20)
    wanted = {"action": buffer["action"][steps], "images": buffer["camera_0"][steps]}
    np.savez(WORKDIR / "wanted.npz", steps=steps, ends=buffer.episode_ends, **wanted)
    print("The export on Ray lost a node, and equals the local one byte for byte.")


if __name__ == "__main__":
    sandbox.enter(WORKDIR / "home")
    use_the_bucket(record_through_trouble(sandbox.S3Server(WORKDIR / "s3")))
    export_on_ray()
