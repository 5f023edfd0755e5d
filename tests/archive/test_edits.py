"""Labels, corrections and discards on their way between datasets and an archive."""

import shutil

import pytest

from recorder.archive.local import waiting
from recorder.archive.pulling import pull_dataset
from recorder.archive.syncing import sync_dataset
from recorder.store import DatasetPaths, DatasetWriter, ReplayBuffer, update_label, verify_dataset
from tests.archive.samples import flip_a_byte, label_in, run
from tests.store.samples import LAYOUT, record


@pytest.fixture
def lab(tmp_path):
    rig, desk, archive = tmp_path / "rig", tmp_path / "desk", tmp_path / "archive"
    ids = [each.id for each in record(rig, 5, 4)]
    sync_dataset(rig, archive)
    pull_dataset(archive, desk)
    return rig, desk, archive, ids[-1]


def test_two_peoples_edits_of_one_episode_both_stand_everywhere(lab):
    rig, desk, archive, last = lab
    update_label(rig, last, outcome="success")
    update_label(desk, last, task="把杯子 <b>", marks=[2])
    assert waiting(DatasetPaths(rig), str(archive)) == (0, 1)
    assert sync_dataset(rig, archive).edited == sync_dataset(desk, archive).edited == [last]
    for dataset in (rig, desk):
        assert sync_dataset(dataset, archive, check=True).edited == []
        assert pull_dataset(archive, dataset).relabelled == [last]
        assert waiting(DatasetPaths(dataset), str(archive)) == (0, 0)
    for place in (rig, desk, archive):
        assert (label_in(place, last).outcome, label_in(place, last).task) == ("success", "把杯子 <b>")
        assert ReplayBuffer(place)["stage"][5:].tolist() == [0, 0, 1, 1]


def test_of_two_edits_of_one_field_the_later_counts_and_its_author_is_told(lab):
    rig, desk, archive, last = lab
    update_label(rig, last, outcome="success")
    update_label(desk, last, outcome="failure")
    assert sync_dataset(rig, archive).notes == []
    assert pull_dataset(archive, desk).relabelled == []  # the unsent edit is kept
    assert "somebody else made its outcome 'success'" in run("sync", desk, archive)
    sync_dataset(rig, archive, check=True)
    assert label_in(archive, last).outcome == "failure"
    assert len(list(archive.glob(f"*/labels/{last}/*.json"))) == 2


def test_a_label_that_is_taken_back_is_taken_back_in_the_archive(lab):
    rig, _, archive, last = lab
    for excluded in (True, False, True):
        update_label(rig, last, excluded=excluded)
        sync_dataset(rig, archive)
        assert label_in(archive, last).excluded is excluded


def test_a_stale_copy_with_no_ledger_does_not_undo_a_later_edit(lab):
    rig, desk, archive, last = lab
    update_label(rig, last, outcome="success")
    sync_dataset(rig, archive)
    update_label(desk, last, outcome="failure")
    sync_dataset(desk, archive)
    shutil.rmtree(rig / ".writer/archives")
    update_label(rig, last, operator="new")
    pull_dataset(archive, rig)
    sync_dataset(rig, archive)
    for place in (rig, archive):
        assert (label_in(place, last).outcome, label_in(place, last).operator) == ("failure", "new")


def test_a_discard_and_its_undo_follow(lab):
    rig, desk, archive, last = lab
    with DatasetWriter(rig, LAYOUT) as writer:
        writer.discard()
    sync_dataset(rig, archive)
    assert last not in ReplayBuffer(archive).episode_ids and list(archive.glob(f"*/objects/{last}/*"))
    pull_dataset(archive, desk)
    assert label_in(desk, last).excluded
    assert sync_dataset(desk, archive, check=True).edited == []
    with DatasetWriter(rig, LAYOUT) as writer:
        writer.undo()
    sync_dataset(rig, archive)
    pull_dataset(archive, desk)
    assert not label_in(archive, last).excluded and not label_in(desk, last).excluded


def test_a_prune_deletes_nothing_there_and_what_was_said_before_it_still_arrives(lab):
    rig, _, archive, last = lab
    first = ReplayBuffer(rig).episode_ids[0]
    with DatasetWriter(rig, LAYOUT) as writer:
        writer.discard()
    run("exclude", rig, first)
    run("prune", rig, "--excluded", "--trash", "--yes")
    assert sorted(sync_dataset(rig, archive).edited) == sorted([first, last])
    assert ReplayBuffer(archive).episode_ids == [first] and label_in(archive, first).excluded
    assert not verify_dataset(archive).problems


def test_a_damaged_edit_keeps_its_episode_from_training_and_from_being_freed(lab):
    rig, _, archive, last = lab
    update_label(rig, last, outcome="failure")
    sync_dataset(rig, archive)
    flip_a_byte(edit := next(archive.glob("*/labels/*/*")))
    assert label_in(archive, last).excluded and edit.name in run("verify", archive, code=1)
    assert last not in sync_dataset(rig, archive, check=True).verified
    edit.unlink()
    assert sync_dataset(rig, archive, check=True).edited == [last]
    assert label_in(archive, last).outcome == "failure"
