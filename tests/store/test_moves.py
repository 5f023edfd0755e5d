"""Another program moves, replaces or relinks the dataset, at each operation of each change."""

import errno
import fcntl
import itertools
import os
import random
import shutil
from pathlib import Path

import pytest

from recorder.store import DatasetError
from recorder.store.check.verify import verify_dataset
from recorder.store.write.room import Room
from recorder.store.write.writer import DatasetWriter
from tests.store import samples as s
from tests.store import trial


def moved(top):
    (top / "ours").rename(top / "away")
    return top / "away", top / "other"


def replaced(top):
    (top / "ours").rename(top / "away")
    (top / "other").rename(top / "ours")
    return top / "away", top / "ours"


def relinked(top):
    (top / "path").unlink()
    (top / "path").symlink_to("other")
    return top / "ours", top / "other"


def start(writer, committed=trial.STEPS):
    s.begin(writer, "c")
    trial.add(writer, trial.numbers("c")[:committed])
    writer.checkpoint()
    trial.add(writer, trial.numbers("c")[committed:])


# What comes first, the change, and the episodes that were saved and are not being changed.
CHANGES = {
    "start": (lambda writer: None, start, "ab"),
    "stop": (
        lambda writer: start(writer, committed=2),
        lambda writer: s.finish(writer, outcome="success"),
        "ab",
    ),
    "discard": (lambda writer: trial.take(writer, "c"), DatasetWriter.discard, "ab"),
    "undo": (lambda writer: (trial.take(writer, "c"), writer.discard()), DatasetWriter.undo, "ab"),
}


def files(path):
    return {file.relative_to(path): data for file, data in s.snapshot(path).items()}


@pytest.mark.slow
@pytest.mark.parametrize("way", [moved, replaced, relinked])
@pytest.mark.parametrize("change", CHANGES)
def test_no_saved_episode_changes_on_either_side(folder, change, way):
    prepare, act, saved = CHANGES[change]
    clean, top, rng, refused = Path(folder, "clean"), Path(folder, "top"), random.Random(change), 0
    trial.make(clean / "ours", "ab")
    theirs = files(trial.make(clean / "other", "efg", trashed="h"))
    for operation in itertools.count():
        shutil.rmtree(top, ignore_errors=True)
        shutil.copytree(clean, top)
        (top / "path").symlink_to("ours")
        places, fs = [], s.Interrupted(None, None)
        with DatasetWriter(top / "path", trial.LAYOUT, fs=fs) as writer:
            prepare(writer)
            # Either just before the writer's proof, or in the instant between that and its write.
            fs.arm(operation, lambda places=places: places.extend(way(top)), after_proof=rng.random() < 0.5)
            try:
                act(writer)
            except DatasetError:
                refused += 1
            fs.arm(None, None)
            if places:
                for attempt in (writer.discard, writer.undo, lambda writer=writer: trial.take(writer, "d")):
                    with pytest.raises(DatasetError):
                        attempt()
                if (
                    writer._open_episode or writer._unsaved
                ):  # it cannot be finished, so it is left for recovery
                    with pytest.raises(DatasetError):
                        writer.close()
        if not places:
            break
        ours, other = places
        assert files(other) == theirs, operation
        assert way is not moved or not os.path.lexists(top / "ours")
        with DatasetWriter(ours, trial.LAYOUT, fs=s.Unsynced()) as writer:
            if change in ("discard", "undo") and writer.n_episodes == 2:
                writer.undo()
        assert trial.whole_episodes(ours) in (saved + "c", saved if change in ("start", "stop") else None)
        assert verify_dataset(ours).problems == [], operation
    assert operation > 10 and refused >= operation - 2


def test_a_restore_into_the_same_folders_is_noticed_and_a_dataset_that_comes_back_goes_on(tmp_path):
    path, other = trial.make(tmp_path / "d", "a"), trial.make(tmp_path / "other", "efg")
    with DatasetWriter(path, trial.LAYOUT) as writer:
        path.rename(tmp_path / "away")
        with pytest.raises(DatasetError, match="Put it back, or restart the recorder"):
            trial.take(writer, "b")
        (tmp_path / "away").rename(path)
        trial.take(writer, "b")
        assert trial.whole_episodes(path) == "ab"
        shutil.copytree(other, path, dirs_exist_ok=True)  # writes into the files that are there
        with pytest.raises(DatasetError, match="replaced or changed by another program"):
            trial.take(writer, "c")
    assert trial.whole_episodes(trial.make(path, "h")) == "efgh"


def test_a_restore_that_comes_while_a_checkpoint_writes_its_frames_keeps_its_own(tmp_path):
    path, other, fs = tmp_path / "d", tmp_path / "other", s.Interrupted(None, None)
    s.record(path, 1), s.record(other, 5)
    writer = DatasetWriter(path, s.LAYOUT, fs=fs)
    s.begin(writer)
    for number in (100, 101):
        writer.append(*s.step(number))
    # After the raw log's write, and the first frame's two operations.
    fs.arm(3, lambda: shutil.copytree(other, path, dirs_exist_ok=True))
    with pytest.raises(DatasetError, match="replaced or changed by another program"):
        writer.checkpoint()
    with pytest.raises(DatasetError):
        writer.close()
    theirs = files(other / "replay_buffer.zarr")
    assert {name: (path / "replay_buffer.zarr" / name).read_bytes() for name in theirs} == theirs


def test_a_file_system_with_no_locks_is_named(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", no_locks)
    with pytest.raises(DatasetError, match=r"file system.*lock"):
        DatasetWriter(tmp_path / "d", trial.LAYOUT)


def test_room_is_counted_in_clusters_and_inodes():
    def takes(room):
        return room.episodes(600, [9000], [], 0, 0)

    assert takes(Room(10**10)) == 10**10 // (600 * 12288 + 4 * 4096)
    assert takes(Room(10**10, cluster_bytes=131072)) == 10**10 // (604 * 131072)
    assert takes(Room(10**10, free_files=7040)) == 10
