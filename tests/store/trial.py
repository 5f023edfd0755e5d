"""A dataset whose every value is known, and every command tried on it once it has been harmed."""

import functools
import os
import resource
import shutil
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np

from recorder.curate.merge import merge_datasets
from recorder.curate.report.writing import write_report
from recorder.export.run import export_dataset
from recorder.media.h264 import Encoder
from recorder.store import DatasetError, ReplayBuffer, read_log
from recorder.store.check.repair import repair_dataset
from recorder.store.check.summary import summarize
from recorder.store.check.verify import verify_dataset
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout
from recorder.store.write import crash_recovery, reserve
from recorder.store.write.writer import DatasetWriter
from recorder.train import SequenceSampler
from recorder.train.rl import RLEpisodes
from tests.store import samples as s

STEPS = 4  # of each episode, and of each chunk in data/, so that such a chunk belongs to one episode
ARRAYS = (*s.ARRAYS, ArraySpec("video", (16, 16, 3), "uint8", codec="h264"))
LAYOUT = Layout(30, ARRAYS, chunk_steps=dict.fromkeys(("timestamp", "action", "stage"), STEPS))
MEMORY_BYTES, CPU_S = 1500 << 20, 60


@functools.cache
def packet(n):
    return Encoder((16, 16), 30).encode(bytes([16 + round(n % 32 * 8 * 219 / 255)] * 256 + [128] * 128))


def numbers(name):
    """The step numbers of episode "a", "b" and so on."""
    return range(first := STEPS * (ord(name) - ord("a")), first + STEPS)


def add(writer, steps):
    for n in steps:
        data, quality = s.step(n)
        writer.append(data | {"video": packet(n)}, quality)
        writer.log([("arm", b'{"n":%d}' % n, n, n, n, None)])


def take(writer, name):
    s.begin(writer, name)
    add(writer, numbers(name))
    s.finish(writer, outcome="success")


def make(path, names="abc", *, trashed=""):
    with DatasetWriter(path, LAYOUT, fs=s.Unsynced()) as writer:
        for name in names:
            take(writer, name)
        for name in trashed:
            take(writer, name)
            writer.discard()
    return path


def assert_right(key, values, steps):
    wanted = {
        "timestamp": lambda n: 1.7e9 + n / 30,
        "action": lambda n: [n + 1, -n],
        "stage": lambda n: n,
        "depth": s.depth,
        "camera": s.image,
        "video": lambda n: np.full((16, 16, 3), n % 32 * 8),
    }[key]
    slack = 3 if key in ("camera", "video") else 0
    assert np.abs(values - np.array([wanted(n) for n in steps], float)).max() <= slack, (key, steps)


def whole_episodes(path):
    """The ids of a dataset that must be sound, after checking each value."""
    buffer = ReplayBuffer(path)
    for index, name in enumerate(buffer.episode_ids):
        for key, values in buffer.get_episode(index).items():
            assert_right(key, values, numbers(name)[: len(values)])
    return "".join(e.id for e in buffer.episodes if e.status == "complete" and e.steps == STEPS)


class Commands:
    """Each must give right values or a DatasetError. `refused` holds those errors, by command."""

    def __init__(self, path, scratch):
        self.path, self.scratch, self.refused = path, Path(scratch), {}
        shutil.rmtree(scratch, ignore_errors=True)

    def attempt(self, name, *arguments):
        try:
            with warnings.catch_warnings(record=True) as self.warned:
                warnings.simplefilter("always")
                return getattr(self, name)(*arguments)
        except DatasetError as error:
            assert str(error).endswith((".", "?")) or ": " in str(error), error
            self.refused[name] = str(error)
            return None

    def read(self):
        buffer = ReplayBuffer(self.path)
        for index, name in enumerate(buffer.episode_ids):
            self.attempt("read_log", name)
            for key in buffer:
                self.attempt("read_key", buffer, index, key)

    def read_key(self, buffer, index, key):
        values = buffer[key][buffer.get_episode_slice(index)]
        assert_right(key, values, numbers(buffer.episode_ids[index])[: len(values)])

    def read_log(self, name):
        found = [message["n"] for _, message in read_log(self.path, name)]
        assert found == list(numbers(name))[: len(found)]

    def inspect(self):
        return summarize(self.path)

    def verify(self):
        return verify_dataset(self.path).problems

    def report(self):
        return write_report(self.path, self.scratch / "report.html", quiet=True)

    def sample(self):
        sampler = SequenceSampler(self.path, STEPS)
        for batch in sampler.batches(1):
            for key, values in batch.items():
                assert_right(key, values[0], batch["stage"][0].tolist())

    def learn(self):
        if ReplayBuffer(self.path).n_steps:
            for episode in RLEpisodes(self.path, ["camera"]):
                assert_right(
                    "camera", episode.read().observation["camera"], numbers(episode.id)[: len(episode)]
                )

    def export(self, name="export"):
        export_dataset(self.path, "zarr", self.scratch / name, quiet=True)
        return whole_episodes(self.scratch / name)

    def merge(self):
        merge_datasets([self.path], self.scratch / "merged", quiet=True)
        return whole_episodes(self.scratch / "merged")

    def try_all(self):
        names = ("read", "inspect", "verify", "report", "sample", "learn", "export", "merge")
        return {name: self.attempt(name) for name in names}

    def record_on(self, path):
        with DatasetWriter(path, LAYOUT, fs=s.Unsynced()) as writer:
            take(writer, "y")
        return "y"

    def record_on_a_snapshot(self, sound):
        """A recorder may refuse it, but must cost it no sound episode, nor touch the files that it shares."""
        before = s.snapshot(self.path)
        shutil.copytree(self.path, snapshot := self.scratch / "snapshot", copy_function=os.link)
        added = self.attempt("record_on", snapshot) or ""
        said = repair_dataset(snapshot, fs=s.Unsynced())
        assert set(sound + added) <= set(whole_episodes(snapshot)), said
        assert s.snapshot(self.path) == before

    def repair_and_go_on(self, sound):
        """What every error advises must leave a dataset that verifies, exports and takes episodes."""
        self.record_on_a_snapshot(sound)
        said = repair_dataset(self.path, fs=s.Unsynced())
        assert verify_dataset(self.path).problems == [], said
        assert set(sound) <= set(kept := whole_episodes(self.path)), said
        assert "nothing to recover" in (again := repair_dataset(self.path, fs=s.Unsynced())), again
        make(self.path, "z")
        assert set(sound) | {"z"} <= set(self.export("repaired")) <= {*kept, "z"}
        return said


def within_limits(cases):
    """Run each `(name, function)`, in a process whose memory is capped, with a cap on each one's CPU time."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    crash_recovery.MAX_PENDING_STEPS, reserve._SMALL_FILES_BYTES = 8, 0
    count = 0
    for name, case in cases:
        print(name, flush=True)
        signal.setitimer(signal.ITIMER_PROF, CPU_S)  # whose signal ends the process
        case()
        count += 1
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(f"passed {count}")


def in_a_process(module, function, *arguments):
    """Returns how many of `function`'s cases passed."""
    code = f"import sys, {module} as t, {__name__} as u; u.within_limits(t.{function}(*sys.argv[1:]))"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=1500
    )
    assert done.returncode == 0, f"{done.stdout.splitlines()[-1:]}\n{done.stderr[-5000:]}"
    return int(done.stdout.split()[-1])
