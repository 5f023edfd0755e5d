"""Labels, corrections and discards on their way between datasets and an archive."""

import contextlib
import shutil

import pytest

from recorder.archive.pulling import pull_dataset
from recorder.archive.receipts import waiting
from recorder.archive.syncing import sync_dataset
from recorder.curate.merge import merge_datasets
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.store import ReplayBuffer
from recorder.store.check.repair import repair_dataset
from recorder.store.check.verify import verify_dataset
from recorder.store.format.paths import DatasetPaths
from recorder.store.labels.editing import update_label
from recorder.store.write.pruning import prune_dataset
from recorder.store.write.writer import DatasetWriter
from recorder.train.masks import usable_mask
from tests.archive.samples import flip_a_byte, label_in, run
from tests.export.samples import make_dataset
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
    assert pull_dataset(archive, rig).relabelled == [last]
    for dataset in (rig, desk):
        assert sync_dataset(dataset, archive, check=True).edited == []
        assert waiting(DatasetPaths(dataset), str(archive)) == (0, 0)
    for place in (rig, desk, archive):
        assert (label_in(place, last).outcome, label_in(place, last).task) == ("success", "把杯子 <b>")
        assert ReplayBuffer(place)["stage"][5:].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("field", "first", "second", "wanted"),
    [
        ("outcome", "failure", "success", "failure"),
        ("excluded", True, False, True),
        ("task", "lift", "drop", "drop"),
    ],
)
def test_of_two_unaware_edits_the_careful_or_the_later_counts_until_it_is_overruled(
    lab, field, first, second, wanted
):
    rig, desk, archive, last = lab
    update_label(rig, last, **{field: first})
    update_label(desk, last, **{field: second})
    assert sync_dataset(desk, archive).notes == []
    assert "labelled in two places at once" in sync_dataset(rig, archive).notes[0]
    assert sync_dataset(desk, archive).notes and not sync_dataset(desk, archive, check=True).notes
    assert [getattr(label_in(place, last), field) for place in (rig, desk, archive)] == [wanted] * 3
    update_label(desk, last, **{field: (other := first if wanted == second else second)})
    assert not sync_dataset(desk, archive).notes and getattr(label_in(archive, last), field) == other


def test_a_label_that_is_taken_back_is_taken_back_in_the_archive(lab):
    rig, _, archive, last = lab
    for excluded in (True, False, True):
        update_label(rig, last, excluded=excluded)
        sync_dataset(rig, archive)
        assert label_in(archive, last).excluded is excluded


def test_an_archive_that_comes_back_from_a_backup_reverses_no_label(lab):
    rig, _, archive, last = lab
    backup = shutil.copytree(archive, archive.with_name("backup"))
    update_label(rig, last, outcome="failure")
    sync_dataset(rig, archive)
    shutil.rmtree(archive)
    backup.rename(archive)
    assert pull_dataset(archive, rig).relabelled == [] and sync_dataset(rig, archive).edited == [last]
    assert label_in(archive, last).outcome == label_in(rig, last).outcome == "failure"


@pytest.mark.parametrize("folders", [["labels"], ["history"], ["labels", "history"]])
def test_lost_label_files_turn_no_failure_good_and_a_repair_erases_nothing(lab, folders):
    rig, _, archive, last = lab
    update_label(rig, last, outcome="failure", task="pull")
    sync_dataset(rig, archive)
    for folder in folders:
        (rig / folder / f"{last}.json").unlink()
    with pytest.warns(UserWarning) if folders[1:] else contextlib.nullcontext():
        assert usable_mask(ReplayBuffer(rig)).tolist() == [True, False]
    assert [flaw.episode for flaw in verify_dataset(rig).problems] == [last]
    repair_dataset(rig)
    assert not sync_dataset(rig, archive).problems and not verify_dataset(rig).problems
    for found in (label_in(rig, last), label_in(archive, last)):
        assert (found.outcome, found.task, found.excluded) == ("failure", "pull", len(folders) == 2)


def test_a_merged_copy_shares_its_layout_and_a_narrowed_one_its_labels(tmp_path):
    rig, archive = make_dataset(tmp_path / "rig"), tmp_path / "archive"
    update_label(rig, "good-a", marks=[5])
    sync_dataset(rig, archive)
    merge_datasets([rig], copy := tmp_path / "copy", roles={"robot_joint": "sensor"}, quiet=True)
    update_label(copy, "good-a", outcome="failure")
    done = sync_dataset(copy, archive, check=True)
    assert not done.problems and not done.sent and len(list(archive.glob("layout-*"))) == 1
    assert label_in(archive, "good-a").outcome == "failure"

    (episode,) = record(tmp_path / "whole", 4)
    sync_dataset(tmp_path / "whole", archive := tmp_path / "other")
    (layout,) = archive.glob("layout-*")
    merge_datasets([tmp_path / "whole"], narrow := tmp_path / "narrow", keys=["action"], quiet=True)
    update_label(narrow, episode.id, outcome="failure")
    assert sync_dataset(narrow, archive).sent == [episode.id]
    assert label_in(layout, episode.id).outcome == "failure"


def test_an_export_of_several_copies_heeds_the_labels_of_each(lab, tmp_path):
    rig, desk, _, last = lab
    first = ReplayBuffer(rig).episode_ids[0]
    update_label(desk, first, marks=[1])
    update_label(desk, last, excluded=True)
    prune_dataset(desk, [last])
    export_dataset([rig, desk], "zarr", tmp_path / "out", quiet=True)
    assert ReplayBuffer(tmp_path / "out")["stage"][:].tolist() == [0, 1, 1, 1, 1]


def test_the_marks_of_a_thinned_export_do_not_reach_the_whole_episode(lab, tmp_path):
    rig, _, archive, last = lab
    update_label(rig, last, marks=[2])
    export_dataset(rig, "zarr", tmp_path / "out", ExportOptions(rate_hz=15), quiet=True)
    (layout,) = archive.glob("layout-*")
    sync_dataset(tmp_path / "out", archive)
    sync_dataset(rig, archive)
    assert [label_in(place, last).marks for place in (tmp_path / "out", layout, rig)] == [[1], [2], [2]]


def test_a_discard_reaches_an_archive_that_gets_the_episode_only_later(lab, tmp_path):
    rig, desk, _, last = lab
    ReplayBuffer(rig, "a").drop_episode()
    sync_dataset(rig, archive := tmp_path / "second")
    assert sync_dataset(desk, archive).sent == [last]
    assert last not in ReplayBuffer(archive).episode_ids and label_in(desk, last).excluded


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


def test_an_edit_outlives_one_of_its_copies_and_without_both_its_episode_is_not_trained_on(lab):
    rig, _, archive, last = lab
    update_label(rig, last, outcome="failure")
    sync_dataset(rig, archive)
    flip_a_byte(edit := next(archive.glob("*/labels/*/*")))
    assert label_in(archive, last).outcome == "failure" and edit.name in run("verify", archive, code=1)
    flip_a_byte(*archive.glob("*/episodes/*.edit"))
    assert label_in(archive, last).excluded
    assert last in sync_dataset(rig, archive, check=True).verified
    assert label_in(archive, last).outcome == "failure" and not verify_dataset(archive).problems
