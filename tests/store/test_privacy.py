"""Who may read what we write."""

import os
import stat

import pytest

from recorder.archive.syncing import sync_dataset
from recorder.curate.merge import merge_datasets
from recorder.curate.report.writing import write_report
from recorder.export.run import export_dataset
from recorder.rig.edit import set_values
from recorder.store import ReplayBuffer
from recorder.store.labels.editing import update_label
from tests.curate.samples import make, run
from tests.rig import Daemon


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield os.umask
    os.umask(before)


def modes(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")}


@pytest.mark.parametrize("mask", [0o077, 0o022, 0o002], ids=oct)
def test_everything_that_is_written_follows_the_umask(tmp_path, umask, mask):
    umask(mask)
    dataset = make(tmp_path / "dataset", {"a": {}, "none": {"steps": 0}})
    update_label(dataset, "a", outcome="success")
    export_dataset(dataset, "zarr", tmp_path / "export", workers=1)
    export_dataset(dataset, "zip", tmp_path / "export.zip", workers=1)
    merge_datasets([dataset], tmp_path / "merged", workers=1)
    sync_dataset(str(dataset), str(tmp_path / "archive"), new=True)
    write_report(dataset, tmp_path / "report.html")
    assert modes(tmp_path) == {0o777 & ~mask, 0o666 & ~mask}


def test_the_daemon_keeps_the_umask_that_it_was_given(tmp_path, umask):
    umask(0o077)
    with Daemon(tmp_path) as daemon:
        daemon.record()
        assert modes(daemon.dataset) == {0o700, 0o600}


def test_an_export_into_a_private_folder_stays_private(tmp_path, umask):
    (out := tmp_path / "out").mkdir(0o700)
    export_dataset(make(tmp_path / "dataset", {"a": {}}), "zarr", out, workers=1)
    assert stat.S_IMODE(out.stat().st_mode) == 0o700


def test_a_rewritten_rig_file_keeps_its_owner_group_mode_and_link(tmp_path):
    (file := tmp_path / "rig.toml").write_text(
        '[dataset]\npath = "d"\n[devices.cam]\ndriver = "sim-camera"\n'
    )
    (link := tmp_path / "link.toml").symlink_to(file)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), max([os.getegid(), *os.getgroups()]))
    os.chown(file, *owner)
    file.chmod(0o640)
    set_values(link, {("devices", "cam", "latency_s"): 0.05})
    found = file.stat()
    assert link.is_symlink() and "0.05" in file.read_text()
    assert (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)) == (*owner, 0o640)


def owners(folder):
    return {(path.stat().st_uid, path.stat().st_gid) for path in folder.rglob("*")}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_dataset_that_root_changes_is_still_its_owners_and_its_groups(tmp_path, umask):
    umask(0o002)
    dataset = make(tmp_path / "dataset", {"a": {}, "b": {}, "c": {}})
    for path in (dataset, *dataset.rglob("*")):
        os.chown(path, 1234, 5678)
    umask(0o077)
    update_label(dataset, "a", excluded=True)
    sync_dataset(str(dataset), str(tmp_path / "archive"), new=True)
    ReplayBuffer(dataset, "a").drop_episode()
    run("prune", dataset, "--excluded", "--yes")
    (dataset / "replay_buffer.zarr/.zattrs").unlink()
    run("repair", dataset)
    assert ReplayBuffer(dataset).episode_ids == ["b"] and owners(dataset) == {(1234, 5678)}
    assert {mode & 0o060 for mode in modes(dataset)} == {0o060}
