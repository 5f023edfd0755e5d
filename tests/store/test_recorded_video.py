"""h264 arrays: reading them from anywhere, and noticing damage."""

import multiprocessing
import pickle
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import zarr

from recorder.media.h264 import Encoder
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout
from recorder.store.write.writer import DatasetWriter
from tests.store import samples as s

LAYOUT = Layout(29.97, (ArraySpec("n", (), "int64"), ArraySpec("eye", (16, 64, 3), "uint8", "h264")))


def add(writer, encoder, steps):
    for n in steps:
        luma = np.tile(np.repeat(16 + 219 * np.unpackbits(np.uint8([n])), 8), 16).astype(np.uint8)
        writer.append({"n": n, "eye": encoder.encode(luma.tobytes() + b"\x80" * 512)}, {})


def numbers(frames):
    return np.packbits(frames[:, 8, 4::8, 1] > 127, axis=1).ravel().tolist()


@pytest.fixture
def path(tmp_path):
    with DatasetWriter(tmp_path / "d", LAYOUT, fs=s.Unsynced()) as writer:
        for name, steps in (("a", range(40)), ("b", range(40, 60))):
            s.begin(writer, name)
            add(writer, Encoder((16, 64), 30), steps)
            s.finish(writer)
    return tmp_path / "d"


@pytest.mark.parametrize("zipped", [False, True])
def test_any_order_of_reads_gives_each_step_its_frame(path, zipped):
    where = shutil.make_archive(str(path), "zip", path.parent, "d") if zipped else path
    video = ReplayBuffer(where)["eye"]
    for step in np.random.default_rng(0).permutation(60).tolist():
        assert numbers(video[[step]]) == [step]
    assert numbers(pickle.loads(pickle.dumps(video))[::-1]) == list(range(60))[::-1]
    assert not verify_dataset(where).problems


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_loader_reads_after_its_parent_has(path):
    video, context = ReplayBuffer(path)["eye"], multiprocessing.get_context("fork")
    video[3]
    results = context.Queue()
    child = context.Process(target=lambda: results.put(numbers(video[[4, 50]])), daemon=True)
    child.start()
    assert results.get(timeout=60) == [4, 50] and numbers(video[4:6]) == [4, 5]
    child.join()


def test_other_programs_read_the_store_and_the_videos(path):
    assert list(zarr.open_group(str(path / "replay_buffer.zarr"), mode="r")["data"]) == ["n"]
    with av.open(str(path / "videos/a/eye.mp4")) as container:
        frames = list(container.decode(video=0))
    assert numbers(np.stack([frame.to_ndarray(format="rgb24") for frame in frames])) == list(range(40))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(40) / 29.97)


def test_a_growing_video_shows_its_committed_steps_until_it_is_discarded(path):
    with DatasetWriter(path, LAYOUT, fs=s.Unsynced()) as writer:
        s.begin(writer, "c")
        add(writer, encoder := Encoder((16, 64), 30), range(60, 63))
        writer.checkpoint()
        add(writer, encoder, range(63, 66))
        buffer = ReplayBuffer(path)
        assert numbers(buffer["eye"][58:]) == [58, 59, 60, 61, 62] and not verify_dataset(path).problems
        s.finish(writer)
        buffer.refresh()
        assert numbers(buffer["eye"][-2:]) == [64, 65]
        writer.discard()
    with pytest.raises(DatasetError, match="discarded"):
        buffer["eye"][-1]


@pytest.mark.parametrize(
    ("damage", "words", "unreadable"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-3]), "from frame 19 on", True),
        (lambda file: file.write_bytes(b"not a video"), "from frame 0 on", True),
        (Path.unlink, "cannot be read", True),
        (lambda file: file.write_bytes(file.read_bytes()[:-1] + b"\0"), "step 59 does not match", False),
        (lambda file: file.write_bytes(file.read_bytes() + b"more"), "4 bytes after", False),
    ],
)
def test_verify_names_a_damaged_video(path, damage, words, unreadable):
    damage(path / "videos/b/eye.mp4")
    problem = verify_dataset(path).problems[0]
    assert (problem.episode, problem.key) == ("b", "data/eye") and words in problem.message
    if unreadable:
        with pytest.raises(DatasetError, match=r"b/eye\.mp4"):
            ReplayBuffer(path)["eye"][59]


def test_an_episode_must_start_on_a_key_frame(path):
    encoder = Encoder((16, 64), 30)
    _, second = (encoder.encode(bytes(1536)) for _ in range(2))
    with DatasetWriter(path, LAYOUT, fs=s.Unsynced()) as writer:
        s.begin(writer, "c")
        for value, words in ((second, "not a key frame"), (b"text", "Annex B"), (3, "as bytes")):
            with pytest.raises(DatasetError, match=words):
                writer.append({"n": 0, "eye": value}, {})
