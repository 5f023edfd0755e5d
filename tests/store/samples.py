"""A small dataset whose every value follows from its step number."""

import json
import shutil

import cv2
import numpy as np
from numcodecs import Blosc

from recorder.store.format.fs import FileSystem
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout
from recorder.store.format.records import new_episode_id
from recorder.store.write.writer import DatasetWriter

BLOSC = Blosc("zstd", 1, Blosc.BITSHUFFLE)
ARRAYS = (
    ArraySpec("timestamp", (), "float64", attrs={"units": "s"}),
    ArraySpec("action", (2,), "float32", attrs={"columns": ("x", "y"), "units": "µm"}),
    ArraySpec("stage", (), "int64"),
    ArraySpec("camera", (16, 24, 3), "uint8", codec="jpeg"),
    ArraySpec("depth", (16, 24), "uint16", codec="lossless"),
    ArraySpec("flags", (1,), "uint8", attrs={"columns": ["camera"]}, group="quality"),
)
LAYOUT = Layout(30, ARRAYS, chunk_steps={"action": 4})


class Unsynced(FileSystem):
    """A killed process loses nothing that the kernel has, so these tests need not wait for the disk."""

    def start_sync(self, fd):
        pass

    def sync(self, fd):
        pass

    def sync_dir(self, path):
        pass


class Interrupted(Unsynced):
    """Calls `event` at the operation with this number, and with `lasting` at each later one too."""

    def __init__(self, operation, event, *, lasting=False):
        self.arm(operation, event, lasting=lasting)

    def arm(self, operation, event, *, lasting=False, after_proof=False):
        self._left, self._event, self._lasting, self._after_proof = operation, event, lasting, after_proof

    def _count(self):
        if self._left is not None:
            self._left -= 1
            if self._left == -1 or (self._lasting and self._left < 0):
                self._event()

    def _at(self, path):
        place = super()._at(path) if self._after_proof else None
        self._count()
        return place or super()._at(path)

    def write(self, fd, data):
        self._count()
        super().write(fd, data)


def image(n):
    return np.full((16, 24, 3), (200, n * 7 % 256, 30), np.uint8)


def depth(n):
    return (np.arange(16 * 24).reshape(16, 24) + n).astype(np.uint16)


def jpeg(rgb):
    return cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()


def step(n):
    data = {
        "timestamp": 1.7e9 + n / 30,
        "action": [n + 1, -n],
        "stage": n,
        "camera": jpeg(image(n)),
        "depth": BLOSC.encode(depth(n)),
    }
    return data, {"flags": [n % 2]}


def begin(writer, episode_id=None, task="push"):
    episode_id = episode_id or new_episode_id()
    writer.begin(
        episode_id=episode_id,
        task=task,
        operator="ada",
        rig={"rate_hz": 30},
        devices={"camera": {"serial": "01"}},
        software_version="1",
        started_unix_s=1.7e9,
    )
    return episode_id


def add(writer, steps):
    for n in steps:
        writer.append(*step(n))
        writer.log([("arm", b'{"n":%d}' % n, n, 10 * n, 10 * n + 3, None)])


def finish(writer, **options):
    return writer.finish(**{"status": "complete", "counts": {}, "warnings": [], **options})


def record(path, *lengths, layout=LAYOUT):
    records = []
    with DatasetWriter(path, layout) as writer:
        for length in lengths:
            begin(writer)
            add(writer, range(writer.n_steps, writer.n_steps + length))
            records.append(finish(writer))
    return records


def assert_steps(arrays, start, stop):
    """`arrays` is our reader or a zarr group."""
    steps = range(start, stop)
    assert arrays["stage"][start:stop].tolist() == list(steps)
    assert arrays["timestamp"][start:stop].tolist() == [1.7e9 + n / 30 for n in steps]
    assert arrays["action"][start:stop].tolist() == [[n + 1, -n] for n in steps]
    assert np.array_equal(arrays["depth"][start:stop], [depth(n) for n in steps])
    assert np.abs(arrays["camera"][start:stop].astype(int) - [image(n) for n in steps]).max() <= 3


def snapshot(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file() and file.name != "lock"}


def as_format_1(path, change=lambda record: record):
    """Make a dataset's records and labels what that format stored, with a change to each record."""
    shutil.rmtree(path / "history")
    for file in [*path.glob("episodes/*.json"), *path.glob("labels/*.json"), *path.glob("*.zarr/.zattrs")]:
        stored = json.loads(file.read_text())
        stored = {key: stored[key] for key in stored if key not in ("crc32", "sealed", "edits", "discarded")}
        stored |= {"format_version": 1} if file.name == ".zattrs" else {}
        file.write_text(json.dumps(change(stored) if file.parent.name == "episodes" else stored))
