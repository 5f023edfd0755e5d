"""Episodes are deleted for good, wherever the prune or its recovery stops."""

import errno
import os
import random
import shutil

import numpy as np
import pytest
import zarr

from recorder.media.h264 import Encoder
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.repair import repair_dataset
from recorder.store.check.verify import verify_dataset
from recorder.store.write.pruning import prune_dataset
from recorder.store.write.rebuilding import Rebuilder
from recorder.store.write.writer import DatasetWriter
from tests.store import samples as s
from tests.store.crashes import Disk, clone, from_image, image, killed, partly, power_cut
from tests.store.promises import LAYOUT

STEPS = {"a": [1, 2], "b": [3], "empty": [], "c": [4, 5, 6], "thrown": [7]}
BEFORE, AFTER = ["a", "b", "c"], ["a", "c"]


def add(writer, name, steps):
    s.begin(writer, name)
    encoder = Encoder((16, 16, 3), 30)
    for n in steps:
        frame = s.BLOSC.encode(np.full((1, 1), n, np.uint16))
        writer.append({"n": n, "frame": frame, "video": encoder.encode(bytes([n * 20]) * 384)}, {})
    s.finish(writer, outcome="success")


def make(path, fs):
    with DatasetWriter(path, LAYOUT, fs=fs) as writer:
        for name, steps in STEPS.items():
            add(writer, name, steps)
        writer.discard()
    return path


def prune(path, fs):
    prune_dataset(path, ["b", "empty"], ["thrown"], fs=fs)


def outcome_of(path):
    """Open it as a recorder does, and require all of the prune or none of it."""
    with DatasetWriter(path, LAYOUT, fs=s.Unsynced()) as writer:
        ids = ReplayBuffer(path).episode_ids
        assert ids in (BEFORE, AFTER)
        names = [os.path.join(top, name) for top, folders, files in os.walk(path) for name in folders + files]
        names = [name for name in names if "/history/" not in name]
        for gone in ("/b.", "/videos/b", "/empty.", "/thrown"):
            assert any(gone in name for name in names) == (ids == BEFORE)
        assert not any("prun" in name.removeprefix(str(path)) for name in names)
        add(writer, "new", [8])
    buffer, steps = ReplayBuffer(path), [*(n for name in ids for n in STEPS[name]), 8]
    assert buffer["n"][:].tolist() == buffer["frame"][:].ravel().tolist() == steps
    assert {episode.outcome for episode in buffer.episodes} == {"success"}
    assert verify_dataset(path).problems == []
    return ids


def states_during(folder, tree, run, seed):
    """Each different disk that a kill or a power cut could leave."""
    rng, found = random.Random(seed), {}

    def look():
        for survivor in (killed, power_cut, partly(rng)):
            found.setdefault(tuple(image(disk.tree, survivor)), None)

    disk = Disk(folder, clone(tree), before=look)
    run(f"{folder}/d", disk)
    look()
    shutil.rmtree(folder)
    return list(found), tuple(image(disk.tree, power_cut))


@pytest.fixture(params=["beside", "in place"])
def way(request, monkeypatch):
    """In place is how it goes once the disk has had no room for a second store."""
    run = Rebuilder.run

    def run_without_room(self, progress):
        if request.param == "in place" and not self.in_place:
            raise OSError(errno.ENOSPC, "No space left on device")
        run(self, progress)

    monkeypatch.setattr(Rebuilder, "run", run_without_room)
    return request.param


@pytest.mark.slow
def test_a_prune_happens_whole_or_not_at_all_wherever_it_or_its_recovery_stops(folder, way):
    def settled(files):
        Disk(f"{folder}/look", from_image(files))
        try:
            return outcome_of(f"{folder}/look/d")
        finally:
            shutil.rmtree(f"{folder}/look")

    make(f"{folder}/made/d", made := Disk(f"{folder}/made"))
    states, end = states_during(f"{folder}/run", from_image(image(made.tree, killed)), prune, 0)
    outcomes = list(map(settled, states))
    assert (
        settled(end) == AFTER
        and outcomes.count(BEFORE) > (20 if way == "beside" else 3)
        and outcomes.count(AFTER) > 20
    )
    storeless = [files for files in states if "d/replay_buffer.zarr" not in dict(files)]
    for files in (storeless[len(storeless) * 3 // 4], states[outcomes.index(AFTER) - 1]):
        again, _ = states_during(
            f"{folder}/run", from_image(files), lambda p, fs: repair_dataset(p, fs=fs), 1
        )
        assert {tuple(settled(each)) for each in again[::3]} == {tuple(settled(files))}


def test_a_full_disk_at_any_operation_is_a_clear_error_and_loses_nothing(folder):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    made, operation = make(f"{folder}/made", s.Unsynced()), 0
    while True:
        path = shutil.copytree(made, f"{folder}/{operation}")
        try:
            prune(path, s.Interrupted(operation, full, lasting=True))
            break
        except DatasetError as error:
            assert "No space left" in str(error)
        outcome_of(path)
        operation += 3
    assert operation > 50


def test_frames_are_linked_and_plain_zarr_reads_the_rest(tmp_path):
    first, middle, last = (episode.id for episode in s.record(tmp_path, 5, 3, 6))
    before = ReplayBuffer(tmp_path)
    inodes = [before["camera"].frame_path(step).stat().st_ino for step in (*range(5), *range(8, 14))]
    prune_dataset(tmp_path, [middle])
    with pytest.raises(DatasetError, match="pruned"):
        before["action"][:]
    after = ReplayBuffer(tmp_path)
    files = [after["camera"].frame_path(step).stat() for step in range(11)]
    assert [file.st_ino for file in files] == inodes and {file.st_nlink for file in files} == {1}
    root = zarr.open_group(tmp_path / "replay_buffer.zarr", mode="r")
    assert root["data/action"][:, 0].tolist() == [*range(1, 6), *range(9, 15)]
    assert root["meta/episode_ends"][:].tolist() == [5, 11] and after.episode_ids == [first, last]
    prune_dataset(tmp_path, [first, last])
    s.record(tmp_path, 2)
    s.assert_steps(ReplayBuffer(tmp_path), 0, 2)


def test_nothing_is_deleted_beside_a_writer_damage_or_another_programs_array(tmp_path):
    first, _ = (episode.id for episode in s.record(tmp_path, 2, 2))

    def refused(words):
        before = s.snapshot(tmp_path)
        with pytest.raises(DatasetError, match=words):
            prune_dataset(tmp_path, [first])
        assert s.snapshot(tmp_path) == before

    with DatasetWriter(tmp_path, s.LAYOUT):
        refused("Another process")
    (theirs := tmp_path / "replay_buffer.zarr/meta/notes").write_text("mine")
    refused("meta/notes is not ours")
    theirs.unlink()
    ReplayBuffer(tmp_path)["camera"].frame_path(3).unlink()
    refused("would stay is damaged")
