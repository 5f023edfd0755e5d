"""Sending a dataset to a folder: what arrives, and what a kill, an outage or damage does."""

import itertools
import json
import os
import shutil
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from recorder.archive.objects import FolderObjects
from recorder.archive.pulling import pull_dataset
from recorder.archive.receipts import waiting
from recorder.archive.syncing import Meter, sync_dataset
from recorder.schema.errors import Unreachable
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.store.format.fs import FileSystem
from recorder.store.format.layout import Layout
from recorder.store.format.paths import DatasetPaths
from recorder.store.labels.editing import update_label
from recorder.store.places import share_a_disk
from recorder.store.write.pruning import prune_dataset
from recorder.store.write.writer import DatasetWriter
from tests.archive.samples import assert_same_episodes, flip_a_byte, run
from tests.store.samples import ARRAYS, LAYOUT, add, assert_steps, begin, finish, record, snapshot


@pytest.fixture
def data(tmp_path):
    record(tmp_path / "data", 5, 9, 3)
    return tmp_path / "data"


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "an archive"


@pytest.fixture
def nas(tmp_path):
    """An archive's place on another disk than the tests' own."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        if share_a_disk(str(tmp_path), folder):
            pytest.skip("this machine has only one disk")
        yield Path(folder, "archive")


def test_episodes_arrive_equal_and_a_second_sync_changes_nothing(data, archive):
    assert "Sent 3 episodes" in run("sync", data, archive)
    assert_same_episodes(data, archive)
    assert_steps(ReplayBuffer(archive), 0, 17)
    before = snapshot(archive)
    assert "Sent 0 episodes (0.0 MB) and 0 edits" in run("sync", data, archive)
    assert snapshot(archive) == before
    record(data, 4)
    assert len(sync_dataset(data, archive).sent) == 1
    assert before.items() < snapshot(archive).items()


def test_a_long_episode_is_ten_objects_that_the_formats_page_is_enough_to_read(tmp_path, archive):
    (episode,) = record(tmp_path / "data", 2200)
    sync_dataset(tmp_path / "data", archive)
    assert len([file for file in archive.rglob("*") if file.is_file() and episode.id in str(file)]) == 10
    (layout,) = archive.glob("layout-*")
    text = (layout / f"episodes/{episode.id}.json").read_bytes()
    manifest = json.loads(text)["content"]
    assert json.loads(text)["crc32"] == zlib.crc32(text.partition(b'"content":')[2][:-1])
    (second,) = layout.glob(f"objects/{episode.id}/*.frames-1")
    stored = (tmp_path / f"data/replay_buffer.zarr/data/camera/{manifest['part_steps']}.0.0.0").read_bytes()
    assert second.read_bytes().startswith(stored)
    assert_steps(ReplayBuffer(archive), 0, 2200)


def test_the_take_in_hand_waits_until_it_is_finished(data, archive):
    with DatasetWriter(data, LAYOUT) as writer:
        latest = begin(writer)
        add(writer, range(17, 22))
        writer.checkpoint()
        assert waiting(DatasetPaths(data), str(archive)) == (3, 0)
        done = sync_dataset(data, archive)
        assert len(done.sent) == 3 and latest not in done.sent and not done.problems
        finish(writer)
        assert waiting(DatasetPaths(data), str(archive)) == (1, 0)
        assert sync_dataset(data, archive).sent == [latest]


def test_a_discard_and_a_new_take_during_an_upload_do_not_pass_for_the_old_one(data, archive):
    ids = ReplayBuffer(data).episode_ids

    class Meddling(Meter):
        def take(self, size_bytes):
            if len(list(archive.glob("*/episodes/*"))) == 2 and not (data / "trash" / ids[2]).exists():
                writer.discard()
                begin(writer, "other")
                add(writer, range(100, 103))
                finish(writer)

    with DatasetWriter(data, LAYOUT) as writer:
        done = sync_dataset(data, archive, meter=Meddling(), in_background=True)
    assert not done.problems and done.sent == [*ids[:2], "other"]
    assert_same_episodes(data, archive)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_kill_at_any_write_leaves_whole_episodes_and_the_next_sync_ends_the_work(tmp_path):
    record(tmp_path / "clean", 4, 3)
    for last in itertools.count():
        data, archive = shutil.copytree(tmp_path / "clean", tmp_path / f"data{last}"), tmp_path / f"to{last}"
        if (child := os.fork()) == 0:
            calls = itertools.count()
            FileSystem.sync = FileSystem.sync_dir = lambda *_: next(calls) == last and os._exit(9)  # noqa: B023
            try:
                sync_dataset(data, archive, in_background=True)
            finally:
                os._exit(0)
        was_killed = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
        if list(archive.glob("*/episodes/*.json")):
            assert not verify_dataset(archive).problems
        assert not sync_dataset(data, archive).problems
        assert ReplayBuffer(archive).episode_ids == ReplayBuffer(data).episode_ids
        assert_steps(ReplayBuffer(archive), 0, 7)
        assert not list(archive.glob("*/objects/*/.*")) and not list(archive.glob("*/labels/*"))
        if not was_killed:
            break
    assert last > 20


def test_a_resumed_sync_does_not_send_the_finished_parts_again(tmp_path, archive):
    record(tmp_path / "data", 650)
    whole = sync_dataset(tmp_path / "data", tmp_path / "other").sent_bytes

    class Failing(Meter):
        def take(self, size_bytes):
            if list(archive.glob("*/objects/*/*.frames-1")):
                raise Unreachable("The cable is out.")

    with pytest.raises(Unreachable):
        sync_dataset(tmp_path / "data", archive, meter=Failing())
    there = sum(file.stat().st_size for file in archive.glob("*/objects/*/*"))
    assert sync_dataset(tmp_path / "data", archive).sent_bytes == whole - there < whole / 2
    assert_steps(ReplayBuffer(archive), 0, 650)


def test_rigs_that_come_at_once_share_one_new_archive(tmp_path, archive):
    rigs = [tmp_path / f"rig{n}" for n in range(6)]
    ids = [each.id for rig in rigs for each in record(rig, 3, 4)]
    rigs.append(shutil.copytree(rigs[0], tmp_path / "copy"))
    with ThreadPoolExecutor(len(rigs)) as pool:
        done = list(pool.map(lambda rig: sync_dataset(rig, archive), rigs))
    assert sorted(i for each in done for i in each.sent) == sorted(ids) == ReplayBuffer(archive).episode_ids
    assert not any(each.problems for each in done)


def test_other_layouts_and_other_rotation_branches_are_listed_apart(tmp_path, data, archive):
    record(tmp_path / "slow", 4, layout=replace(LAYOUT, rate_hz=10))
    record(tmp_path / "rechunked", 2, layout=Layout(30, ARRAYS[::-1]))
    record(tmp_path / "turned", 6)
    for name, rotation in (("data", [3.1, 0, 0]), ("turned", [-3.1, 0, 0])):
        with DatasetWriter(tmp_path / name, LAYOUT) as writer:
            writer.set_reference_rotations({"arm": rotation})
    for name in ("data", "slow", "rechunked", "turned"):
        sync_dataset(tmp_path / name, archive)
    layouts = json.loads(run("inspect", archive, "--json"))["layouts"]
    assert sorted((each["rate_hz"], each["n_steps"]) for each in layouts) == [(10, 4), (30, 6), (30, 19)]
    assert run("verify", archive).count("OK") == 3
    with pytest.raises(DatasetError, match=r"(?s)holds 3 layouts.*begin near \(-3.1, "):
        ReplayBuffer(archive)
    assert_same_episodes(tmp_path / "rechunked", max(layouts, key=lambda each: each["n_steps"])["path"])


@pytest.mark.parametrize("pattern", ["replay_buffer.zarr/data/camera/6.*", "raw/{}.mcap", "episodes/{}.json"])
def test_a_damaged_episode_is_named_and_the_others_are_sent(data, archive, pattern):
    ids = ReplayBuffer(data).episode_ids
    (file,) = data.glob(pattern.format(ids[1]))
    flip_a_byte(file) if "camera" in pattern else file.write_bytes(file.read_bytes()[:40])
    assert ids[1] in run("sync", data, archive, code=1)
    assert ReplayBuffer(archive).episode_ids == [ids[0], ids[2]]


@pytest.mark.parametrize("lose", [flip_a_byte, os.unlink])
@pytest.mark.parametrize(
    "pattern", ["objects/{}/*.rows", "objects/{}/*-0", "objects/{}/*.mcap", "episodes/{}*"]
)
def test_damage_in_the_archive_is_found_and_a_check_mends_it(data, archive, pattern, lose):
    victim = sorted(sync_dataset(data, archive).sent)[1]
    lose(*archive.glob(f"*/{pattern.format(victim)}"))
    if "objects" in pattern or lose is flip_a_byte:
        assert [flaw.episode for flaw in verify_dataset(archive).problems] == [victim]
    assert len(sync_dataset(data, archive, check=True).verified) == 3
    assert not verify_dataset(archive).problems
    assert_same_episodes(data, archive)


def test_other_steps_under_the_same_id_are_refused_and_never_freed(tmp_path, nas):
    archive = nas
    for name, steps in (("first", 3), ("second", 4)):
        with DatasetWriter(tmp_path / name, LAYOUT) as writer:
            begin(writer, "same")
            add(writer, range(steps))
            finish(writer)
    sync_dataset(tmp_path / "first", archive)
    assert "other steps under this id" in run("sync", tmp_path / "second", archive, "--free", "--yes", code=1)
    assert (ReplayBuffer(archive).n_steps, ReplayBuffer(tmp_path / "second").n_steps) == (3, 4)


def test_space_is_freed_only_when_asked_and_only_after_reading_back(data, nas):
    ids, archive = ReplayBuffer(data).episode_ids, nas
    sync_dataset(data, archive)
    run("sync", data, archive, "--free", input="n\n", code=1)
    assert ReplayBuffer(data).n_episodes == 3
    flip_a_byte(*archive.glob(f"*/objects/{ids[1]}/*.frames-0"))
    flip_a_byte(*data.glob("replay_buffer.zarr/data/camera/6.*"))
    run("sync", data, archive, "--free", "--yes", code=1)
    assert ReplayBuffer(data).episode_ids == [ids[1]]
    sync_dataset(data, archive)
    assert ReplayBuffer(archive).episode_ids == ids


def test_free_never_counts_a_copy_on_the_datasets_own_disk(data, archive):
    assert "own disk" in run("sync", data, archive, "--free", "--yes", code=1)
    assert ReplayBuffer(data).n_episodes == 3 and not archive.exists()


def test_free_keeps_what_the_archive_hides_and_a_pull_by_name_gets_that_back(tmp_path, data, nas):
    last, copy = ReplayBuffer(data).episode_ids[-1], shutil.copytree(data, tmp_path / "copy")
    sync_dataset(data, nas)
    ReplayBuffer(data, "a").drop_episode()
    sync_dataset(data, nas)
    assert f"{last} stays" in run("sync", copy, nas, "--free", "--yes")
    assert ReplayBuffer(copy).episode_ids == [last] and last in verify_dataset(nas).advice[0]
    run("pull", nas, "--out", out := tmp_path / "out", "--episodes", last)
    assert ReplayBuffer(out).episodes[0].excluded
    run("restore", out, last)
    sync_dataset(out, nas)
    assert pull_dataset(nas, data).added == [last]
    assert_same_episodes(data, nas)


def test_a_free_that_was_killed_is_finished_by_the_next(data, nas, monkeypatch):
    ids = sync_dataset(data, nas).sent
    monkeypatch.setattr("recorder.store.write.pruning.finish_pruning", lambda *_: "")
    prune_dataset(data, ids)
    assert "Finished an earlier prune" in run("sync", data, nas, "--free", "--yes")
    assert not list(data.rglob("*.0.0.0")) and not verify_dataset(data).problems


def test_an_unmounted_archive_is_not_begun_again_on_the_disk_below(tmp_path, data, archive):
    sync_dataset(data, archive)
    archive.rename(tmp_path / "unplugged")
    archive.mkdir()
    assert "no longer there" in run("sync", data, archive, code=1)
    record(tmp_path / "second", 2)
    assert "no longer there" in run("sync", tmp_path / "second", archive, code=1)
    assert not list(archive.iterdir())
    assert "Sent 3 episodes" in run("sync", data, archive, "--new")
    assert sync_dataset(data, tmp_path / "unplugged").sent == []


@pytest.mark.parametrize(
    ("to", "cause"),
    [
        ("{data}/inside", "is inside the dataset"),
        ("{data}/../no/such", "There is no folder"),
        ("gs://bucket/x", "folder, or s3://"),
        ("s3://key:hunter2@bucket/x", "holds no keys"),
        ("", "folder, or s3://"),
    ],
)
def test_a_wrong_archive_is_refused_with_its_cause(data, to, cause):
    said = run("sync", data, to.format(data=data), code=1)
    assert cause in said and "hunter2" not in said


def test_a_newer_archive_is_neither_read_nor_written(data, archive):
    sync_dataset(data, archive)
    marker = json.loads((archive / "archive.json").read_text())
    (archive / "archive.json").write_text(json.dumps(marker | {"format_version": 3}))
    for use in (lambda: ReplayBuffer(archive), lambda: sync_dataset(data, archive)):
        with pytest.raises(DatasetError, match="Upgrade"):
            use()


def test_the_cap_holds_the_sender_back(monkeypatch):
    clock = [1000.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    monkeypatch.setattr("time.sleep", lambda seconds: clock.__setitem__(0, clock[0] + seconds))
    meter = Meter(max_mb_per_s=2)
    for _ in range(100):
        meter.take(200_000)
    assert clock[0] == pytest.approx(1010, abs=0.11)


def test_the_uploaders_quick_look_lists_only_new_ids_and_its_full_one_finds_a_loss(
    data, archive, monkeypatch
):
    first, *_ = sync_dataset(data, archive).sent
    next(archive.glob(f"*/episodes/{first}.json")).unlink()
    (new,) = record(data, 5)
    listed, names = [], FolderObjects.names
    monkeypatch.setattr(FolderObjects, "names", lambda self, *a: listed.append(a) or names(self, *a))
    assert sync_dataset(data, archive, only_news=True).sent == [new.id]
    assert {*listed} == {(f"objects/{new.id}",), *((f, new.id, f"{new.id}~") for f in ("episodes", "labels"))}
    assert sync_dataset(data, archive).sent == [first]


def test_a_sync_with_nothing_new_reads_no_manifest(data, archive, monkeypatch):
    first, *_ = sync_dataset(data, archive).sent
    update_label(data, first, outcome="failure")
    sync_dataset(data, archive)
    read, get = [], FolderObjects.get
    monkeypatch.setattr(FolderObjects, "get", lambda self, name, *a: read.append(name) or get(self, name, *a))
    sync_dataset(data, archive)
    assert set(read) == {"archive.json"}


def test_a_nas_index_and_a_desktops_files_change_nothing(data, archive):
    first, *_ = sync_dataset(data, archive).sent
    ReplayBuffer(data, "a").drop_episode()
    for folder in [each for top in (data, archive) for each in (top, *top.rglob("*")) if each.is_dir()]:
        (folder / "@eaDir").mkdir()
        for name in ("@eaDir/index@SynoEAStream", "Thumbs.db", ".DS_Store", "._a.json"):
            (folder / name).write_bytes(bytes(16))
    assert not sync_dataset(data, archive, check=True).problems
    assert not verify_dataset(data).problems and not verify_dataset(archive).problems
    ReplayBuffer(data, "a").drop_episode()
    run("prune", data, first, "--trash", "--yes")
    assert not verify_dataset(data).problems
