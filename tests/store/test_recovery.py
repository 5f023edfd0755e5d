import errno
import os
import shutil

import pytest

from recorder.store import DatasetError, ReplayBuffer
from recorder.store.fs import FileSystem
from recorder.store.rawlog import read_log
from recorder.store.verify import verify_dataset
from recorder.store.writer import DatasetWriter
from tests.store import samples as s


class Unsynced(FileSystem):
    """A killed process loses nothing that the kernel has, so these tests need not wait for the disk."""

    def start_sync(self, fd):
        pass

    def sync(self, fd):
        pass

    def sync_dir(self, path):
        pass


class Copying(Unsynced):
    """Keeps what a kill would leave before each rename."""

    def __init__(self, dataset, copies):
        self.dataset, self.copies, self.states, self.promised = dataset, copies, [], (0, 0)

    def rename(self, source, target):
        copy = shutil.copytree(self.dataset, self.copies / str(len(self.states)))
        self.states.append((copy, *self.promised))
        super().rename(source, target)


class Filling(FileSystem):
    full = False

    def write(self, fd, data):
        if self.full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        super().write(fd, data)


def test_a_kill_before_any_rename_keeps_what_was_committed(tmp_path):
    fs = Copying(tmp_path / "data", tmp_path)
    with DatasetWriter(fs.dataset, s.LAYOUT, fs=fs) as writer:
        s.begin(writer)
        s.add(writer, range(3))
        writer.checkpoint()
        fs.promised = (3, 0)
        s.add(writer, range(3, 5))
        s.finish(writer, outcome="failure")
        fs.promised = (5, 1)
        s.begin(writer)
        s.add(writer, range(5, 6))
        s.finish(writer)
    assert len(fs.states) > 40
    for path, steps, finished in fs.states:
        with DatasetWriter(path, s.LAYOUT, fs=Unsynced()) as writer:
            kept = writer.n_steps
            assert kept >= steps
            assert len(list(path.glob("*.zarr/data/camera/[0-9]*"))) == kept
            assert kept or os.listdir(path / "replay_buffer.zarr/data") == [".zgroup"]
            findings = verify_dataset(path)
            assert not findings.problems
            statuses = [episode.status for episode in findings.episodes]
            assert statuses == ["complete"] * finished + ["interrupted"] * (len(statuses) - finished)
            logged = [value["n"] for e in findings.episodes for _, value in read_log(path, e.id)]
            assert logged[:kept] == list(range(kept))
            s.begin(writer)
            s.add(writer, [kept])
        s.assert_steps(ReplayBuffer(path), 0, kept + 1)


@pytest.mark.parametrize("room_to_finish", [True, False])
def test_a_full_disk_keeps_committed_steps_and_recording_resumes(tmp_path, room_to_finish):
    fs = Filling()
    with DatasetWriter(tmp_path, s.LAYOUT, fs=fs) as writer:
        s.begin(writer)
        s.add(writer, range(3))
        writer.checkpoint()
        s.add(writer, range(3, 5))
        fs.full = True
        with pytest.raises(DatasetError, match="No space"):
            s.add(writer, [5])
        if room_to_finish:
            fs.full = False
            assert "No space" in s.finish(writer).reason
        else:
            with pytest.raises(DatasetError, match="No space"):
                s.finish(writer)
            fs.full = False
        s.begin(writer)
        s.add(writer, [3])
        s.finish(writer)
    findings = verify_dataset(tmp_path)
    assert not findings.problems
    first = "faulted" if room_to_finish else "interrupted"
    assert [(e.status, e.steps) for e in findings.episodes] == [(first, 3), ("complete", 1)]
    s.assert_steps(findings.buffer, 0, 4)


@pytest.mark.parametrize(("count", "why"), [(0, "damaged"), (1, "damaged"), (3, "does not increase")])
def test_damaged_ends_are_refused_and_nothing_is_cut(tmp_path, count, why):
    s.record(tmp_path, 2, 2)
    zarray = tmp_path / "replay_buffer.zarr/meta/episode_ends/.zarray"
    zarray.write_text(zarray.read_text().replace('"shape":[2]', f'"shape":[{count}]'))
    before = s.snapshot(tmp_path)
    with pytest.raises(DatasetError, match=why):
        DatasetWriter(tmp_path, s.LAYOUT)
    assert s.snapshot(tmp_path) == before
