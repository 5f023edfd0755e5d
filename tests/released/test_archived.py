"""The release with format 1 of both kinds made `archived/`. Never remake it.

`rig` recorded episodes 0 to 5 and synced. `copy` is a merge of its first four, which recorded episode 6 and
synced too, and that split the archive's layout in two. The values here are those that the release reads.
"""

import itertools
import json
import os
import shutil
import zlib
from pathlib import Path

import pytest

from recorder.archive.pulling import pull_dataset
from recorder.archive.syncing import sync_dataset
from recorder.schema.episodes.selection import Selection
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.store.format.fs import FileSystem
from recorder.store.format.locks import FileLock
from recorder.store.format.paths import DatasetPaths
from recorder.store.labels.editing import update_label
from recorder.store.labels.upgrade import ensure_upgraded
from recorder.store.write.pruning import prune_dataset
from tests.rig import Daemon
from tests.store.crashes import Disk, from_image
from tests.store.samples import Unsynced, snapshot
from tests.store.test_pruning import states_during

HERE = Path(__file__).with_name("archived")
IDS = [
    f"20261231T0510{rest}"
    for rest in (
        "04-815354-1826",
        "05-312724-754d",
        "05-812673-b38f",
        "06-313033-6062",
        "08-194780-ab12",
        "10-073511-da85",
        "15-814416-4986",
    )
]
CHECKSUMS = [150016363, 930254304, 1591130874, 3927177805, None, 844969575, 3761938357]
GOOD, FAILED = ("success", False, "push the cube", "", None), ("failure", False, "push the cube", "", None)
CORRECTED, EXCLUDED = ("success", False, "pull the cube", "first", [2]), ("success", True, *GOOD[2:])
# The rig has sent 1 as a failure and taken that back since, has excluded and pruned 2, and has discarded 4.
RIG = {0: CORRECTED, 1: GOOD, 3: GOOD, 5: FAILED}
COPY = {0: GOOD, 1: GOOD, 2: GOOD, 3: FAILED, 6: GOOD}
ARCHIVE = {0: CORRECTED, 1: FAILED, 2: GOOD, 3: FAILED, 6: GOOD}
AGREED = {0: CORRECTED, 1: GOOD, 2: EXCLUDED, 3: FAILED, 5: FAILED, 6: GOOD}


@pytest.fixture
def lab(tmp_path):
    shutil.copytree(HERE, tmp_path / "lab")
    return [tmp_path / "lab" / name for name in ("rig", "copy", "archive")]


def labels(path):
    found = verify_dataset(path)
    assert not found.problems
    for at, episode in enumerate(found.episodes):
        steps = found.buffer.get_episode(at, keys=["timestamp", "robot_joint"])
        wanted = CHECKSUMS[IDS.index(episode.id)] if episode.id in IDS else None
        assert wanted in (None, zlib.crc32(b"".join(each.tobytes() for each in steps.values())))
    known = (each for each in found.episodes if each.id in IDS)
    return {IDS.index(e.id): (e.outcome, e.excluded, e.task, e.operator, e.marks) for e in known}


def version_of(file):
    return json.loads(file.read_text())["format_version"]


def test_they_open_unchanged_and_the_split_archive_reads_as_one(lab):
    rig, _, archive = lab
    before, layouts = snapshot(rig.parent), sorted(archive.glob("layout-*"))
    assert [labels(path) for path in lab] == [RIG, COPY, ARCHIVE]
    assert len(layouts) == 2 and [labels(each) for each in layouts] == [ARCHIVE] * 2
    assert ReplayBuffer(archive)["stage"][:4].tolist() == [0, 0, 1, 1]
    pull_dataset(archive, out := rig.parent.with_name("out"), Selection(episodes=tuple(IDS[:5] + IDS[6:])))
    assert labels(out) == ARCHIVE | {4: EXCLUDED}
    assert snapshot(rig.parent) == before


@pytest.mark.parametrize("first", [0, 1])
def test_every_edit_that_was_not_yet_sent_arrives_everywhere(lab, first):
    rig, copy, archive = lab
    for dataset in (lab[first], lab[1 - first], lab[first]):
        done = sync_dataset(dataset, archive, check=True)
        assert not done.problems
    for dataset in (rig, copy):
        pull_dataset(archive, dataset, Selection(all=True))
        assert sync_dataset(dataset, archive).edited == []
    assert [labels(path) for path in lab] == [AGREED] * 3
    markers = [*archive.rglob("archive.json"), *rig.parent.glob("*/replay_buffer.zarr/.zattrs")]
    assert list(map(version_of, markers)) == [2] * 5


def test_a_dataset_that_an_earlier_recorder_holds_is_sent_as_it_is(lab):
    rig, _, archive = lab
    lock = FileLock(FileSystem(), DatasetPaths(rig).lock, what="", wait_s=0)
    try:
        assert sync_dataset(rig, archive).sent == [IDS[5]]
        with pytest.raises(DatasetError, match="earlier release"):
            update_label(rig, IDS[0], outcome="failure")
    finally:
        lock.release()
    assert labels(archive) == AGREED and version_of(rig / "replay_buffer.zarr/.zattrs") == 1


def test_a_prune_before_the_upgrade_loses_no_edit(lab):
    rig, _, archive = lab
    prune_dataset(rig, [IDS[1]], [IDS[4]])
    sync_dataset(rig, archive)
    assert labels(archive) == AGREED


def test_both_go_on_taking_episodes(lab, tmp_path):
    rig, _, archive = lab
    with Daemon(tmp_path, (HERE / "rig.toml").read_text(), dataset=rig) as daemon:
        assert daemon.call("undo")["id"] == IDS[4]
        new = daemon.record(3)["id"]
    assert labels(rig) == RIG | {4: GOOD}
    assert sorted(sync_dataset(rig, archive).sent) == sorted([IDS[5], new])
    assert labels(archive) == AGREED | {4: GOOD} and len(list(archive.glob("layout-*"))) == 2


@pytest.mark.slow
def test_a_datasets_upgrade_survives_a_kill_or_a_power_cut_at_each_operation(lab, tmp_path):
    rig, _, archive = lab
    files = [("d", None)] + [
        (f"d/{each.relative_to(rig)}", each.read_bytes() if each.is_file() else None)
        for each in sorted(rig.rglob("*"))
    ]
    states, _ = states_during(
        tmp_path / "run", from_image(files), lambda path, fs: ensure_upgraded(fs, DatasetPaths(path)), 0
    )
    states = {tuple(file for file in state if not file[0].endswith(".new")) for state in states}
    assert len(states) > 30
    for number, state in enumerate(states):
        Disk(place := tmp_path / str(number), from_image(state))
        assert labels(place / "d") == RIG
        ensure_upgraded(Unsynced(), DatasetPaths(place / "d"))
        (place / f"d/labels/{IDS[5]}.json").unlink()
        sync_dataset(place / "d", shutil.copytree(archive, place / "archive"), in_background=True)
        assert labels(place / "archive") == AGREED


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_archives_upgrade_survives_a_kill_at_each_write(lab, tmp_path):
    ensure_upgraded(Unsynced(), DatasetPaths(lab[0]))
    for last in itertools.count():
        rig, archive = (shutil.copytree(lab[at], tmp_path / f"{last}-{at}") for at in (0, 2))
        if (child := os.fork()) == 0:
            calls = itertools.count()
            FileSystem.sync = FileSystem.sync_dir = lambda *_: next(calls) == last and os._exit(9)  # noqa: B023
            try:
                sync_dataset(rig, archive, in_background=True)
            finally:
                os._exit(0)
        was_killed = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
        assert all(label in (ARCHIVE.get(n), AGREED[n]) for n, label in labels(archive).items())
        sync_dataset(rig, archive, in_background=True)
        assert labels(archive) == AGREED
        if not was_killed:
            break
    assert last > 20
