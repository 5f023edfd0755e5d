"""Kill the real daemon and its drivers at random moments, and check what each kill cost.

python -m tools.crash_run [KILLS] [SEED]
"""

import contextlib
import hashlib
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter

import imagecodecs.numcodecs
import zarr

from recorder.bus.control import ControlError, NoDaemon
from recorder.store import ReplayBuffer
from recorder.store.check.verify import verify_dataset
from tests.rig import Daemon


def digests(buffer, ids):
    result = {}
    for index, episode_id in enumerate(buffer.episode_ids):
        if episode_id in ids:
            arrays = buffer.get_episode(index).values()
            result[episode_id] = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
    return result


class Operator:
    """Records, discards and undoes until the daemon dies, and remembers what it was promised."""

    def __init__(self, daemon, rng):
        self.daemon, self.rng = daemon, rng
        self.kept, self.trashed = {}, {}  # id: digest
        self.latest = self.recording = None
        self.doing = "starting"
        self.changed = threading.Event()

    def ask(self, command, **arguments):
        self.doing = command
        self.changed.set()
        result = self.daemon.call(command, **arguments)
        self.doing = "recording" if command == "start" else "idle"
        return result

    def work(self):
        while True:
            try:
                self.one_take()
            except NoDaemon:
                return
            except ControlError:
                time.sleep(0.05)

    def one_take(self):
        self.daemon.call("enable")
        self.latest = self.ask("start")["id"]
        self.recording = (self.latest, time.time())
        time.sleep(self.rng.choice([0.1, 0.3, 0.8, 1.6]))
        verdict, self.recording = self.ask("stop", outcome="success"), None
        if verdict["saved"]:
            self.kept |= digests(self.daemon.buffer(), {verdict["id"]})
        if self.rng.random() < 0.4:
            self.ask("discard")
            self.move(self.latest, self.kept, self.trashed)
        if self.trashed and self.rng.random() < 0.4:
            self.move(self.ask("undo")["id"], self.trashed, self.kept)

    @staticmethod
    def move(episode_id, source, target):
        if episode_id in source:
            target[episode_id] = source.pop(episode_id)

    def audit(self, killed_unix_s):
        """After recovery. Returns the seconds lost from the episode that was running, if one was."""
        buffer = ReplayBuffer(self.daemon.dataset)
        ids = buffer.episode_ids
        # A discard or an undo that was cut short may have gone either way, but only for one episode.
        if self.doing == "discard" and self.latest not in ids:
            assert (self.daemon.dataset / "trash" / self.latest).is_dir() or self.latest not in self.kept
            self.move(self.latest, self.kept, self.trashed)
        if self.doing == "undo" and (newest := list(self.trashed)[-1]) in ids:
            self.move(newest, self.trashed, self.kept)
        assert digests(buffer, self.kept) == self.kept, "an acknowledged episode was lost or changed"
        assert not self.trashed.keys() & set(ids), "a discarded episode came back"
        assert all(episode.status != "recording" for episode in buffer.episodes)
        assert verify_dataset(self.daemon.dataset).problems == []
        plain = zarr.open(str(self.daemon.dataset / "replay_buffer.zarr"), mode="r")
        assert {plain["data"][key].shape[0] for key in plain["data"]} <= {buffer.n_steps}
        if self.doing != "recording" or not self.recording:
            return None
        episode_id, last_unix_s = self.recording
        if episode_id in ids:
            last_unix_s = buffer["timestamp"][buffer.episode_ends[ids.index(episode_id)] - 1]
        return float(killed_unix_s - last_unix_s)


def kill(daemon, operator, pids, rng):
    if rng.random() < 0.5:
        time.sleep(rng.uniform(0, 2.5))
    else:  # aimed inside a save, a discard or an undo, which chance would seldom hit
        aim, deadline_s = rng.choice(["stop", "discard", "undo"]), time.monotonic() + 4
        while operator.doing != aim and operator.changed.wait(max(deadline_s - time.monotonic(), 0)):
            operator.changed.clear()
        time.sleep(rng.uniform(0, 0.05 if aim == "stop" else 0.02))
    killed_unix_s = time.time()
    for pid in rng.sample(pids, rng.randint(0, len(pids))):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    daemon.process.kill()
    daemon.process.wait()
    return killed_unix_s, operator.doing


def run(folder, kills, seed):
    imagecodecs.numcodecs.register_codecs(verbose=False)
    rng, losses_s, moments = random.Random(seed), [0.0], Counter()
    with Daemon(folder) as daemon:
        operator = Operator(daemon, random.Random(seed + 1))
        for _ in range(kills):
            pids = [device["pid"] for device in daemon.status()["devices"].values()]
            thread = threading.Thread(target=operator.work)
            thread.start()
            killed_unix_s, moment = kill(daemon, operator, pids, rng)
            thread.join()
            # The operator finds out only with its next request, which the daemon never saw.
            operator.doing = moment if moment == "recording" else operator.doing
            moments[moment] += 1
            ReplayBuffer(daemon.dataset)  # it opens even before recovery
            if rng.random() < 0.2:  # and the next start may be killed too
                daemon.launch()
                time.sleep(rng.uniform(0.1, 0.6))
                daemon.process.kill()
                daemon.process.wait()
            daemon.launch()
            daemon.wait_ready()
            losses_s.append(operator.audit(killed_unix_s) or 0.0)
            # The next kill may come before the next take, and must not be charged with this one's loss.
            operator.doing, operator.recording = "starting", None
    return {"acknowledged": len(operator.kept), "worst_loss_s": max(losses_s), "killed_during": dict(moments)}


def main(kills=200, seed=0):
    with tempfile.TemporaryDirectory() as folder:
        result = run(folder, kills, seed)
    print(f"{kills} kills: no acknowledged episode lost or changed, and every store opened. {result}")
    return 0 if result["worst_loss_s"] <= 1 else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
