import errno
import os

import pytest

from recorder.store import DatasetError
from recorder.store.fs import FileSystem
from recorder.store.verify import verify_dataset
from recorder.store.writer import DatasetWriter
from tests.store import samples as s


class Filling(FileSystem):
    full = False

    def write(self, fd, data):
        if self.full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        super().write(fd, data)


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
    assert [(e.status, e.steps) for e in findings.episodes] == [("faulted", 3), ("complete", 1)]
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
