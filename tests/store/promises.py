"""Stop the writer, and then its recovery, at every file-system operation, and check what it promised."""

import functools
import os
import random
import re
import shutil
from typing import NamedTuple

import numpy as np
import zarr

from recorder.media.h264 import Encoder
from recorder.store import DatasetError
from recorder.store.check.verify import verify_dataset
from recorder.store.episodes import read_episode
from recorder.store.format.header import ArraySpec, read_header
from recorder.store.format.layout import Layout
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.rawlog import read_log
from recorder.store.write import trash
from recorder.store.write.writer import DatasetWriter
from tests.store import samples as s
from tests.store.crashes import Disk, clone, from_image, image, killed, partly, power_cut

ARRAYS = (
    ArraySpec("n", (), "int64"),
    ArraySpec("frame", (1, 1), "uint16", codec="lossless"),
    ArraySpec("video", (16, 16, 3), "uint8", codec="h264"),
)
LAYOUT = Layout(30, ARRAYS, chunk_steps={"n": 2})
SCRIPT = [  # the phase, the call and its arguments
    ("create", "open"),
    ("first", "begin", "a"),
    ("first", "checkpoint", [1]),
    ("checkpoint", "checkpoint", [2, 3]),
    ("checkpoint", "finish", [], None),
    ("discard the only", "discard"),
    ("undo into empty", "undo"),
    ("stop", "begin", "b"),
    ("stop", "finish", [4, 5], "failure"),
    ("discard", "discard"),
    (None, "begin", "c"),
    (None, "finish", [6], None),
    ("undo", "undo"),
    (None, "begin", "z"),
    (None, "finish", [], None),
    ("no steps", "discard"),
    ("no steps", "undo"),
]
PHASES = list(dict.fromkeys(phase for phase, *_ in SCRIPT if phase))


class Promise(NamedTuple):
    episodes: tuple = ()  # of (id, steps, status, outcome)
    trash: tuple = ()
    generation: int = 0
    latest: str | None = None  # what discard would take


def outcomes(was, call, *arguments):
    """What a crash during a call may leave. The last is what must be there once it has returned."""
    if call == "open":
        return [was]
    if call == "begin":
        started = was._replace(episodes=(*was.episodes, (arguments[0], (), "interrupted", None)))
        return [was, was._replace(latest=None), started._replace(latest=arguments[0])]
    if call in ("discard", "undo"):
        both = was.episodes + was.trash
        kept = len(was.episodes) + (1 if call == "undo" else -1)
        return [was, Promise(both[:kept], both[kept:], was.generation + 1, was.latest)]
    name, steps, *_ = was.episodes[-1]
    ends = [("interrupted", None)]
    if call == "finish":
        ends += [("interrupted", arguments[1]), ("complete", arguments[1])]
    takes = [(name, (*steps, *arguments[0]), *end) for end in ends]
    return [was, *(was._replace(episodes=(*was.episodes[:-1], take)) for take in takes)]


@functools.cache
def packet(n):
    """A key frame whose grey level is 16 times n, modulo 16."""
    return Encoder((16, 16), 30).encode(bytes([16 + round(n % 16 * 16 * 219 / 255)] * 256 + [128] * 128))


_SHOWN = {}  # by a file's bytes: decoding is most of the cost of a check


def shown(buffer, index, episode_id):
    with open(f"{buffer.path}/videos/{episode_id}/video.mp4", "rb") as file:
        data = file.read()
    if data not in _SHOWN:
        _SHOWN[data] = [
            round(frame.mean() / 16) for frame in buffer["video"][buffer.get_episode_slice(index)]
        ]
    return _SHOWN[data]


def perform(writer, call, *arguments):
    if call == "begin":
        return s.begin(writer, *arguments)
    for n in arguments[0] if arguments else ():
        frame = s.BLOSC.encode(np.full((1, 1), n, np.uint16))
        writer.append({"n": n, "frame": frame, "video": packet(n)}, {})
        writer.log([("arm", b'{"n":%d}' % n, n, n, n, None)])
    if call == "finish":
        return s.finish(writer, outcome=arguments[1])
    return None if call == "append" else getattr(writer, call)()


def read_takes(path):
    findings = verify_dataset(path)
    assert not findings.problems
    takes = []
    for index, episode in enumerate(findings.episodes):
        data = findings.buffer.get_episode(index, keys=["n", "frame"])
        steps = data["n"].tolist()
        assert data["frame"].ravel().tolist() == steps
        assert shown(findings.buffer, index, episode.id) == [n % 16 for n in steps]
        assert [value["n"] for _, value in read_log(path, episode.id)][: len(steps)] == steps
        takes.append((episode.id, tuple(steps), episode.status, episode.outcome))
    videos = os.listdir(f"{path}/videos") if os.path.isdir(f"{path}/videos") else []
    assert sorted(videos) == sorted(take[0] for take in takes)
    for name in sorted({name[0] for name in os.listdir(f"{path}/episodes")} - {take[0] for take in takes}):
        episode = read_episode(DatasetPaths(path), name)
        assert episode.steps == 0
        takes.append((name, (), episode.status, episode.outcome))
    return tuple(takes)


def observe(path):
    """A recovered dataset as a user finds it, down to what discard and undo then do."""
    paths, episodes = DatasetPaths(path), read_takes(path)
    steps = [n for take in episodes for n in take[1]]
    root = zarr.open_group(paths.store, mode="r")
    assert [0, *root["meta/episode_ends"][:]][-1] == len(steps)
    arrays = dict(root["data"].arrays())
    assert sorted(arrays) == (["frame", "n"] if steps else [])
    assert all(array[:].ravel().tolist() == steps for array in arrays.values())
    assert not steps or len(os.listdir(f"{paths.store}/data/frame")) == len(steps) + 2
    generation = read_header(paths).generation
    with DatasetWriter(path, LAYOUT, fs=s.Unsynced()) as writer:
        try:
            latest = writer.discard()
            latest = latest and writer.undo().id
        except DatasetError as error:
            if not (refusal := re.search(r"the latest episode, (\w)", str(error))):
                raise
            latest = refusal[1]
        undone = []
        while trash.newest(paths)[0]:
            undone.append(writer.undo().id)
    assert not os.path.isdir(paths.trash) or not os.listdir(paths.trash)
    after = {take[0]: take for take in read_takes(path)}
    assert set(episodes) <= set(after.values())
    return Promise(episodes, tuple(after[name] for name in undone), generation, latest)


def essence(files):
    """Crashes that differ only in files that nothing reads need one check between them."""
    return tuple(file for file in files if not re.search(r"staging/|lock$|reserve$|\.new$", file[0]))


class Explorer:
    def __init__(self, folder, *, skip=lambda path: False, draws=1, nested=True, seed=0):
        self.folder, self.skip, self.draws, self.nested = folder, skip, draws, nested
        self.rng, self.operations = random.Random(seed), 0
        self.recovered, self.observed, self.resumed = {}, {}, set()

    def crashes(self, tree):
        self.operations += 1
        ways = [killed, power_cut, *[partly(self.rng)] * self.draws]
        return [image(tree, way) for way in ways]

    def recover(self, tree, watch=False):
        """Returns what recovery leaves, and what stopping it at each operation would."""
        shutil.rmtree(root := f"{self.folder}/recovering", ignore_errors=True)
        disk, crashes = Disk(root, tree, skip=self.skip), []
        if watch:
            disk.before = lambda: crashes.extend(self.crashes(tree))
        DatasetWriter(f"{root}/d", LAYOUT, fs=disk).close()
        disk.before()
        if (key := essence(image(tree, killed))) not in self.observed:
            self.observed[key] = observe(f"{root}/d")
        return self.observed[key], crashes

    def check(self, files, allowed):
        if (key := essence(files)) not in self.recovered:
            self.recovered[key] = self.recover(from_image(files))[0]
        assert self.recovered[key] in allowed

    def stop_here(self, tree, allowed):
        allowed = [p._replace(latest=None) if p.latest in [t[0] for t in p.trash] else p for p in allowed]
        crashes = self.crashes(tree)
        for files in crashes:
            self.check(files, allowed)
        # After a kill, what the writer had not synced is still at risk during recovery.
        if self.nested and (key := tuple(map(essence, crashes[:2]))) not in self.resumed:
            self.resumed.add(key)
            found, again = self.recover(clone(tree), watch=True)
            assert found in allowed
            for files in again:
                self.check(files, allowed)
            for files in again[-2 - self.draws :]:  # what a finished recovery shows is there to stay
                self.check(files, [found])

    def run(self, phase):
        disk, promise, writer = Disk(f"{self.folder}/live", skip=self.skip), Promise(), None
        last = max(n for n, (name, *_) in enumerate(SCRIPT) if name == phase)
        try:
            for name, call, *arguments in SCRIPT[: last + 1]:
                allowed = outcomes(promise, call, *arguments)
                stops = []
                if name == phase:
                    disk.before = lambda stops=stops: stops.append(clone(disk.tree))
                if call == "open":
                    writer = DatasetWriter(f"{disk.root}/d", LAYOUT, fs=disk)
                else:
                    perform(writer, call, *arguments)
                promise = allowed[-1]
                if name == phase:
                    self.stop_here(disk.tree, [promise])
                # Not from inside the writer, which would take a failed check for a disk error.
                for stop in reversed(stops):
                    self.stop_here(stop, allowed)
        finally:
            disk.before = lambda: None
            if writer:
                writer.close()
