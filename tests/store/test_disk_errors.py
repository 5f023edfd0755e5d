import errno
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.store.format.layout import Layout
from recorder.store.write.writer import DatasetWriter
from tests.store import samples as s
from tests.store.crashes import Disk
from tests.store.promises import LAYOUT, perform, read_takes

FINISH = ("finish", [], "failure")


@pytest.mark.parametrize(
    ("call", "code", "lasting"),
    [
        pytest.param(FINISH, errno.EROFS, True, marks=pytest.mark.slow),
        (FINISH, errno.EIO, False),
        pytest.param(("discard",), errno.EIO, False, marks=pytest.mark.slow),
        pytest.param(("undo",), errno.EIO, False, marks=pytest.mark.slow),
    ],
)
def test_an_error_at_any_operation_loses_nothing_and_the_writer_goes_on(folder, call, code, lasting):
    raised = 0
    for failing in itertools.count():
        shutil.rmtree(root := f"{folder}/disk", ignore_errors=True)
        disk, seen = Disk(root), itertools.count()

        def fail(seen=seen, failing=failing):
            if (n := next(seen)) == failing or (lasting and n > failing):
                raise OSError(code, os.strerror(code))

        with DatasetWriter(f"{root}/d", LAYOUT, fs=disk) as writer:
            perform(writer, "begin", "a")
            perform(writer, "checkpoint", [1, 2])
            perform(writer, "append", [3])
            if call != FINISH:
                perform(writer, *FINISH)
            if call[0] == "undo":
                writer.discard()
            disk.before = fail
            try:
                perform(writer, *call)
            except DatasetError as error:
                assert os.strerror(code) in str(error)
                raised += 1
            disk.before = lambda: None
            perform(writer, "begin", "b")
            perform(writer, "finish", [4], None)
            if any(writer.path.glob("trash/*")):
                writer.undo()
        (_, steps, status, outcome), resumed = sorted(read_takes(writer.path))
        assert resumed == ("b", (4,), "complete", None)
        assert steps in ((1, 2), (1, 2, 3)) and outcome == "failure"
        if (steps, status) != ((1, 2, 3), "complete"):
            assert (call[0], status) == ("finish", "faulted")
            assert os.strerror(code) in ReplayBuffer(writer.path).episodes[0].reason
        if next(seen) <= failing:
            break
    assert failing > 30
    assert raised > 10 or (call, lasting) == (FINISH, False)  # `finish` outlasts a single error


def fill_a_real_disk(mount):
    """Runs in a mount namespace of its own."""
    path, filler = Path(mount, "d"), Path(mount, "filler")

    def fill():
        with pytest.raises(OSError, match="No space"), open(filler, "ab", buffering=0) as file:
            while True:
                file.write(bytes(4096))

    with DatasetWriter(path, Layout(30, s.ARRAYS)) as writer:
        s.begin(writer)
        s.add(writer, range(3))
        writer.checkpoint()
        fill()
        s.add(writer, [3])
        with pytest.raises(DatasetError, match="No space"):
            writer.checkpoint()
        episode = s.finish(writer, outcome="failure")
        assert (episode.status, episode.steps, episode.outcome) == ("faulted", 3, "failure")
        assert "No space left" in episode.reason
        fill()
        with pytest.raises(DatasetError, match="No space"):
            s.begin(writer)
        assert not verify_dataset(path).problems
        filler.unlink()
        s.begin(writer)
        s.add(writer, [3])
        assert s.finish(writer).status == "complete"
    assert not verify_dataset(path).problems
    s.assert_steps(ReplayBuffer(path), 0, 4)


def test_a_really_full_disk_faults_the_episode_and_recording_resumes(tmp_path):
    mount = 'mount -t tmpfs -o size=2m tmpfs "$0" && exec "$@"'
    inside = ["unshare", "-rm", "sh", "-c", mount, str(tmp_path)]
    if not shutil.which("unshare") or subprocess.run([*inside, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs in a user namespace here")
    code = "import sys, tests.store.test_disk_errors as t; t.fill_a_real_disk(sys.argv[1])"
    command = [*inside, sys.executable, "-c", code, str(tmp_path)]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=100)
