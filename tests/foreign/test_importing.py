"""What every import shares: whole or nothing, faults that stay in their episode, and pictures' bytes."""

import errno
import io
import json
import shlex

import numpy as np
import pytest
from PIL import Image

from recorder.foreign.importing import run
from recorder.foreign.importing.source import (
    ImportSource,
    SourceEpisode,
    SourceStep,
    picture_bytes,
    picture_spec,
)
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import ArraySpec, read_header
from recorder.store.format.layout import Layout
from recorder.store.format.paths import DatasetPaths

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)
DEPTH = PIXELS[..., 0].astype(np.uint16) * 200
NUMBER = ArraySpec("x", (), "float32")


def open_source(path, options):
    return open_source.given


@pytest.fixture
def imported(tmp_path, monkeypatch):
    def import_episodes(episodes, spec=NUMBER, **options):
        open_source.given = ImportSource("a test", Layout(10, (spec,)), episodes, guesses=["x is a number."])
        monkeypatch.setitem(run.SOURCES, "hdf5", (__name__, "hdf5"))
        (tmp_path / "a.h5").touch()
        return run.import_dataset(tmp_path / "a.h5", tmp_path / "out", quiet=True, **options)

    return import_episodes


def episode(name, values, **fields):
    return SourceEpisode(name, (SourceStep({"x": value}) for value in values), **fields)


def encoded(pixels, form, mode=None):
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), form)
    return file.getvalue()


def test_a_fault_harms_only_its_episode_and_is_recorded(imported, tmp_path):
    episodes = [episode("a", [1, np.nan, 3]), episode("b", [4, 5], task="own", outcome="success")]
    report = imported(episodes, task="given")
    buffer = ReplayBuffer(tmp_path / "out")
    assert buffer["x"][:].tolist() == [1, 4, 5] and not verify_dataset(buffer.path).problems
    found = [(e.status, e.task, e.outcome, e.metadata["imported"]["episode"]) for e in buffer.episodes]
    assert found == [("faulted", "given", None, "a"), ("complete", "own", "success", "b")]
    assert report == json.loads((tmp_path / "out/import.json").read_text())
    assert report["guesses"] == ["x is a number."] and "a is faulted at its step 1" in report["problems"][0]


@pytest.mark.parametrize("trouble", ["interrupt", "full disk", "no steps"])
def test_a_failed_import_leaves_nothing(imported, tmp_path, monkeypatch, trouble):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def values():
        yield 1
        if trouble == "interrupt":
            raise KeyboardInterrupt
        monkeypatch.setattr(FileSystem, "write", full)

    with pytest.raises(KeyboardInterrupt if trouble == "interrupt" else DatasetError):
        imported([episode("a", [np.nan] if trouble == "no steps" else values())])
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]


@pytest.mark.parametrize(
    ("pixels", "form", "mode", "is_kept"),
    [
        (PIXELS, "JPEG", None, True),
        (PIXELS, "PNG", None, True),
        (DEPTH, "PNG", None, True),
        (PIXELS, "PNG", "RGBA", False),
        (PIXELS, "BMP", None, False),
    ],
)
def test_a_picture_keeps_its_bytes_or_else_its_pixels(imported, tmp_path, pixels, form, mode, is_kept):
    frame = encoded(pixels, form, mode)
    spec = picture_spec("x", frame + bytes(9), {"role": "image" if pixels.ndim == 3 else "depth"})
    imported([episode("a", [picture_bytes(spec, frame + bytes(9))])], spec)
    stored = ReplayBuffer(tmp_path / "out")["x"]
    assert (stored.encoded(0) == frame) == is_kept and not verify_dataset(tmp_path / "out").problems
    assert np.array_equal(stored[0], np.asarray(Image.open(io.BytesIO(frame))) if form == "JPEG" else pixels)
    for wrong in (frame[: len(frame) // 2], encoded(pixels[:4], form, mode)):
        with pytest.raises(DatasetError, match="x: a frame"):
            picture_bytes(spec, wrong)


@pytest.mark.parametrize(
    ("file", "given"),
    [
        ("my set/meta/info.json", "my set"),
        ("task/episode_0.hdf5", "task"),
        ("demo.hdf5", "demo.hdf5"),
        ("take.bag", "take.bag"),
        ("take/take_0.db3", "take"),
    ],
)
def test_other_commands_give_the_one_that_imports(tmp_path, file, given):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("{}")
    for opening in (ReplayBuffer, lambda path: read_header(DatasetPaths(path))):
        with pytest.raises(DatasetError) as refusal:
            opening(tmp_path / given)
        assert shlex.split(refusal.value.fix)[1:5] == ["recorder", "import", str(tmp_path / given), "--out"]
