import errno
import os
from dataclasses import replace

import msgspec
import pytest

from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.store.format.rawlog import read_log
from recorder.store.write.writer import DatasetWriter
from tests.store import samples as s


def take(writer, steps, **options):
    s.begin(writer)
    s.add(writer, steps)
    return s.finish(writer, **options)


def undone(writer):
    """Without the two edits that its moves have added."""
    episode = writer.undo()
    assert [(edit.field, edit.value) for edit in episode.edits[-2:]] == [
        ("discarded", True),
        ("discarded", False),
    ]
    return unmoved(episode)


def unmoved(episode):
    return msgspec.structs.replace(episode, edits=episode.sealed)


def stages(path):
    findings = verify_dataset(path)
    assert not findings.problems
    return [findings.buffer.get_episode(n)["stage"].tolist() for n in range(findings.buffer.n_episodes)]


def test_discard_never_falls_back_to_an_earlier_take(tmp_path):
    with DatasetWriter(tmp_path, s.LAYOUT) as writer:
        assert writer.discard() is None
        take(writer, [0, 1])
        bad = take(writer, [2])
    with DatasetWriter(tmp_path, s.LAYOUT) as writer:
        assert [writer.discard(), writer.discard()] == [bad, None]
    with DatasetWriter(tmp_path, s.LAYOUT) as writer:
        assert writer.discard() is None
        take(writer, [3])
        empty = take(writer, [])
        assert [writer.discard(), writer.discard()] == [empty, None]
        assert (writer.n_episodes, writer.n_steps) == (2, 3)
        assert [undone(writer), undone(writer)] == [empty, bad]
        take(writer, [4])
        with pytest.raises(DatasetError, match="not an episode id"):
            s.begin(writer, "../x")
        assert writer.discard() is None
    assert stages(tmp_path) == [[0, 1], [3], [2], [4]]


def test_undo_brings_takes_back_whole_and_newest_first(tmp_path):
    with DatasetWriter(tmp_path, s.LAYOUT) as writer:
        first = take(writer, range(5), outcome="failure")
        inode = (tmp_path / "replay_buffer.zarr/data/camera/1.0.0.0").stat().st_ino
        writer.discard()
        assert os.listdir(tmp_path / "replay_buffer.zarr/data") == [".zgroup"]
        second = take(writer, [5, 6])
        assert [writer.discard(), undone(writer), unmoved(writer.discard())] == [second] * 3
        s.begin(writer)
        for refused in (writer.undo, writer.discard):
            with pytest.raises(DatasetError, match="still being recorded"):
                refused()
        s.add(writer, [7])
        latest = s.finish(writer)
        assert [undone(writer), undone(writer)] == [second, first]
        with pytest.raises(DatasetError, match="is empty"):
            writer.undo()
        with pytest.raises(DatasetError, match=f"Nothing was discarded.*{latest.id}"):
            writer.discard()
    assert stages(tmp_path) == [[7], [5, 6], [0, 1, 2, 3, 4]]
    assert [value["n"] for _, value in read_log(tmp_path, first.id)] == list(range(5))
    assert (tmp_path / "replay_buffer.zarr/data/camera/4.0.0.0").stat().st_ino == inode
    assert not os.listdir(tmp_path / "trash")


def test_a_stale_view_raises_though_the_ends_are_equal(tmp_path):
    with DatasetWriter(tmp_path, s.LAYOUT) as writer:
        take(writer, [0, 1])
        buffer = ReplayBuffer(tmp_path)
        stage = buffer["stage"]
        writer.set_reference_rotations({"arm": [0, 0, 1]})
        assert stage[1] == 1
        writer.discard()
        take(writer, [8, 9])
        for read in (lambda: buffer["camera"][0], lambda: buffer.episodes, lambda: buffer.episode_ids):
            with pytest.raises(DatasetError, match="refresh"):
                read()
        assert buffer.refresh()
        assert buffer["stage"][:].tolist() == [8, 9]
        with pytest.raises(DatasetError, match="refresh"):
            stage[:]
        writer.undo()
        assert buffer.refresh() and not buffer.refresh()


def test_undo_needs_the_same_arrays_in_any_order(tmp_path):
    with DatasetWriter(tmp_path, s.LAYOUT) as writer:
        take(writer, range(3))
        writer.discard()
    other = replace(s.LAYOUT, arrays=s.ARRAYS[1:])
    with DatasetWriter(tmp_path, other) as writer, pytest.raises(DatasetError, match="other arrays"):
        writer.undo()
    with DatasetWriter(tmp_path, replace(s.LAYOUT, arrays=s.ARRAYS[::-1], chunk_bytes=16)) as writer:
        writer.undo()
    assert stages(tmp_path) == [[0, 1, 2]]


def test_a_disk_without_hard_links_gets_copies(tmp_path, monkeypatch):
    def no_links(*_, **__):
        raise OSError(errno.EPERM, "no links")

    monkeypatch.setattr(os, "link", no_links)
    with DatasetWriter(tmp_path, s.LAYOUT, fs=s.Unsynced()) as writer:
        assert take(writer, range(600)) == writer.discard() == undone(writer)
    assert stages(tmp_path) == [list(range(600))]
