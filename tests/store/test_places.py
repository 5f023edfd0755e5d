"""Where a dataset may be made, and disks that are full, read-only or not mounted. Those are real mounts."""

import contextlib
import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest

from recorder.archive.syncing import sync_dataset
from recorder.bus.control import ControlError
from recorder.curate.merge import merge_datasets
from recorder.curate.pruning import carry_out, choose
from recorder.store import DatasetError, ReplayBuffer, places
from recorder.store.check.verify import verify_dataset
from recorder.store.labels.editing import update_label
from recorder.store.places import check_new_dataset, remember_place, share_a_disk
from recorder.store.write.pruning import prune_dataset
from recorder.store.write.rebuilding import Rebuilder
from tests.rig import Daemon, recorder
from tests.store import samples as s

CAMERA_RIG = '[dataset]\nmin_free_gb = 0.01\n[devices.eye]\ndriver = "sim-camera"\nwidth = 32\nheight = 24'


def with_mounts(function, folder, *arguments):
    """Run a function of this module in a mount namespace that ends with it."""
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "tmpfs", folder]).returncode:
        pytest.skip("this account cannot make a mount namespace")
    code = f"import sys, {__name__} as t; t.{function.__name__}(t.Path(sys.argv[1]), *sys.argv[2:])"
    command = ["unshare", "-rm", sys.executable, "-c", code, folder, *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def mounted(folder, options="size=3m"):
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=True)
    return folder


def fill(disk):
    with pytest.raises(OSError, match="No space"), open(disk / "filler", "ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def on_a_full_disk(folder, age):
    data = mounted(folder / "disk") / "data"
    first, middle, last = (each.id for each in s.record(data, 30, 60, 30))
    if age == "format 1":
        s.as_format_1(data)
        (data / ".writer/reserve").unlink()
    fill(data.parent)
    prune_dataset(data, [middle])
    buffer = ReplayBuffer(data)
    assert buffer.episode_ids == [first, last] and not verify_dataset(data).problems
    assert buffer["stage"][:].tolist() == [*range(30), *range(90, 120)]
    fill(data.parent)
    done = recorder("sync", data, folder / "archive", "--free", "--yes")
    assert done.returncode == 0, done.stderr
    assert not ReplayBuffer(data).n_episodes and ReplayBuffer(folder / "archive").n_steps == 60


@pytest.mark.parametrize("age", ["format 1", "today's"])
def test_a_disk_without_one_free_byte_is_freed(tmp_path, age):
    with_mounts(on_a_full_disk, tmp_path, age)


def on_a_read_only_disk(folder):
    first, _ = s.record(data := mounted(folder / "disk") / "data", 3, 4)
    update_label(data, first.id, outcome="failure")
    subprocess.run(["mount", "-o", "remount,bind,ro", data.parent], check=True)
    assert len(sync_dataset(data, folder / "archive").sent) == 2
    assert ReplayBuffer(folder / "archive").episodes[0].outcome == "failure"
    again = sync_dataset(data, folder / "archive", check=True)
    assert (again.sent, again.edited, again.problems, len(again.verified)) == ([], [], {}, 2)


def test_a_read_only_disk_is_archived(tmp_path):
    with_mounts(on_a_read_only_disk, tmp_path)


def after_an_unmount(folder):
    s.record(data := folder / "data", 2)
    sync_dataset(data, (nas := mounted(folder / "nas")) / "archive")
    assert not share_a_disk(str(data), str(nas / "archive"))
    check_new_dataset(str(nas / "never/seen"))
    subprocess.run(["umount", nas], check=True)
    assert share_a_disk(str(data), str(nas / "archive"))
    for make in (
        lambda: check_new_dataset(str(nas / "never/seen")),
        lambda: sync_dataset(data, nas / "other"),
    ):
        with pytest.raises(DatasetError, match="no disk is mounted"):
            make()
    assert not os.listdir(nas)
    mounted(Path("/mnt"))
    os.makedirs("/mnt/usb")
    check_new_dataset("/mnt/usb/data")  # which is on the disk that is mounted at /mnt itself


def test_nothing_new_is_made_under_a_disk_that_was_mounted_before(tmp_path):
    with_mounts(after_an_unmount, tmp_path)


def test_a_mount_point_is_known_from_fstab_or_by_its_place_the_first_time(tmp_path, monkeypatch):
    (tmp_path / "fstab").write_text(f"# disks\n\n/dev/sdb1 {tmp_path}/my\\040disk/ ext4 nofail 0 2\n")
    monkeypatch.setattr(places, "_FSTAB", str(tmp_path / "fstab"))
    monkeypatch.setattr(places, "_MOUNT_BASES", (str(tmp_path / "media"),))
    (tmp_path / "media/ann").mkdir(parents=True)
    for path in ("my disk/data", "media/ann/SSD/data"):
        with pytest.raises(DatasetError, match="no disk is mounted"):
            check_new_dataset(str(tmp_path / path))
    check_new_dataset(str(tmp_path / "new/data"))


def test_a_known_dataset_whose_folder_has_gone_is_not_recorded_anew(tmp_path):
    with Daemon(tmp_path / "rig", CAMERA_RIG, dataset=(data := tmp_path / "usb/data")) as daemon:
        daemon.call("open", path=str(tmp_path / "other"))
        data.parent.rename(tmp_path / "unplugged")
        data.parent.mkdir()
        assert "no longer there" in daemon.cli("open", data).stderr
        refused = recorder("run", "--config", daemon.rig_file, "--dataset", data)
        assert "give --new" in refused.stderr and not os.listdir(data.parent)
        assert daemon.cli("open", data, "--new").returncode == 0
        assert "begins again, empty" in daemon.log


def test_a_dataset_that_was_deleted_from_its_folder_may_begin_again(tmp_path):
    remember_place(data := str(tmp_path / "data"))
    assert places.is_known(data) and check_new_dataset(data) is None


def test_a_dataset_is_not_made_inside_another_or_among_other_files(tmp_path):
    s.record(data := tmp_path / "data", 2)
    sync_dataset(data, tmp_path / "archive")
    (photos := tmp_path / "photos").mkdir()
    (photos / "wedding.jpg").touch()
    before = s.snapshot(tmp_path)
    for path, why in {
        data / "second": "inside the dataset",
        data / "trash/a/b": "inside the dataset",
        tmp_path / "archive/pulled": "inside the archive",
        photos: "it holds wedding.jpg",
    }.items():
        with pytest.raises(DatasetError, match=why):
            s.record(path, 1)
    with pytest.raises(DatasetError, match="inside the dataset"):
        merge_datasets([data], data / "copy")
    assert s.snapshot(tmp_path) == before
    (photos / "wedding.jpg").rename(photos / "Thumbs.db")
    s.record(photos, 1)


def test_a_restore_during_a_prune_saves_the_episode_or_is_refused(tmp_path, monkeypatch):
    first, _ = s.record(tmp_path, 2, 2)
    update_label(tmp_path, first.id, excluded=True)
    with monkeypatch.context() as patch:
        run = Rebuilder.run
        patch.setattr(
            Rebuilder, "run", lambda *a: (run(*a), update_label(tmp_path, first.id, excluded=False))
        )
        with pytest.raises(DatasetError, match="labelled meanwhile"):
            carry_out(choose(str(tmp_path), [], excluded=True, trash=False))
    assert ReplayBuffer(tmp_path).n_episodes == 2

    def restore_too_late():
        if (
            (tmp_path / ".writer/pruning.json").exists()
            and (tmp_path / ".pruned.zarr").exists()
            and not refusals
        ):
            with contextlib.suppress(BlockingIOError), open(tmp_path / "labels/.lock") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                lock.close()
                with pytest.raises(DatasetError, match="being deleted") as refused:
                    update_label(tmp_path, first.id, excluded=False)
                refusals.append(refused)

    refusals = []
    prune_dataset(tmp_path, [first.id], fs=s.Interrupted(0, restore_too_late, lasting=True))
    assert refusals and ReplayBuffer(tmp_path).n_episodes == 1


def test_a_long_prune_through_the_daemon_is_all_or_none(tmp_path, monkeypatch):
    monkeypatch.setattr("recorder.curate.pruning._IDS_A_REQUEST", 1)
    monkeypatch.setenv("RECORDER_RUNTIME_DIR", str(tmp_path / "run"))
    with Daemon(tmp_path, CAMERA_RIG + "\nmax_age_s = 3") as daemon:
        ids = []
        for _ in range(3):
            ids.append(daemon.when_ready("start")["id"])
            daemon.wait_steps(1)
            daemon.call("stop")
        chosen = choose(str(daemon.dataset), ids, excluded=False, trash=False)
        update_label(daemon.dataset, ids[-1], outcome="success")
        with pytest.raises(ControlError, match="Nothing was deleted"):
            carry_out(chosen)
        assert len(list(daemon.dataset.glob("episodes/*"))) == 3
        carry_out(choose(str(daemon.dataset), ids, excluded=False, trash=False))
        assert not list(daemon.dataset.glob("episodes/*"))
