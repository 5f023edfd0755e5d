"""Tasks, operators and stages are corrected afterwards, and episodes are deleted, as a user does it."""

import json
import pickle
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr

from recorder.curate.merge import merge_datasets
from recorder.export.formats.rlds import records
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.store.labels.editing import update_label
from tests.curate.samples import files, run
from tests.export.samples import make_dataset
from tests.rig import recorder

TASK, STAGES = 'Räum "auf", <b>', ["reach", "grasp, gently", "lift"]


@pytest.fixture
def dataset(tmp_path):
    return make_dataset(tmp_path / "set")


def correct(dataset):
    run("label", dataset, "--of-task", "pick", "--task", TASK, *(f"--stage={name}" for name in STAGES))
    run("label", dataset, "good-a", "--operator", "Zoë", "--marks", "20, 3")


def test_a_correction_changes_only_labels_and_can_be_taken_back(dataset):
    before = {
        path: data for path, data in files(dataset).items() if path.parent.name not in ("labels", "history")
    }
    correct(dataset)
    buffer = pickle.loads(pickle.dumps(ReplayBuffer(dataset)))
    assert [e.task for e in buffer.episodes] == [TASK, TASK, "place", TASK, TASK, TASK]
    assert (buffer.episodes[0].operator, buffer.episodes[0].outcome, buffer.episodes[3].excluded) == (
        "Zoë",
        "success",
        True,
    )
    assert buffer["stage"][:26].tolist() == [0] * 3 + [1] * 17 + [2] * 4 + [0, 0]
    assert buffer["stage"][[43, 3, 2]].tolist() == [1, 1, 0]
    assert before.items() <= files(dataset).items() and verify_dataset(dataset).problems == []
    run("label", dataset, "good-a", "--marks", "none")
    assert not ReplayBuffer(dataset)["stage"][:24].any()
    run("label", dataset, "good-a", "--marks", "recorded")
    assert ReplayBuffer(dataset)["stage"][:24].tolist() == [step // 10 for step in range(24)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["good-a", "failed", "--marks", "9"], "failed has no step 9"),
        (["good-a", "--marks", "0,5"], "Stage 0 of good-a would have no steps"),
        (["good-a", "--marks", "5,5"], "Stage 1 of good-a would have no steps"),
        (["good-a", "--task", " \u200b "], "cannot be blank"),
        (["good-a", "--marks", "1.5"], "steps such as"),
        (["--of-task", "pik", "--task", "x"], "Did you mean 'pick'"),
        (["good-a", "--task", "x" * 4001], "length <= 4000"),
    ],
)
def test_a_wrong_correction_changes_nothing(dataset, arguments, words):
    before = files(dataset)
    with pytest.raises(DatasetError, match=words):
        run("label", dataset, *arguments)
    assert files(dataset) == before


def test_a_new_task_does_not_make_a_damaged_failure_good(dataset):
    run("label", dataset, "good-a", "good-b", "--outcome", "failure")
    for name in ("labels/good-a", "labels/good-b", "history/good-b"):
        (dataset / f"{name}.json").write_text("{")
    run("label", dataset, "good-a", "good-b", "--task", "new")
    found = [(each.outcome, each.excluded, each.damage) for each in ReplayBuffer(dataset).episodes]
    assert (found[0], found[2]) == (("failure", False, ""), (None, True, ""))


@pytest.mark.parametrize("form", ["zarr", "zip", "diffusion-policy", "umi", "lerobot", "rlds"])
def test_every_export_carries_the_task_and_the_stages(dataset, tmp_path, form):
    correct(dataset)
    wrist = ["--rename", "camera_0=wrist"] * (form == "umi")
    run("export", dataset, "--format", form, "--out", out := tmp_path / "out", "--rate-hz", 15, *wrist)
    stages = [0] * 2 + [1] * 8 + [2] * 2
    first = json.loads((out / "manifest.json").read_text())["episodes"][0]
    assert (first["task"], first["operator"], first["stages"]) == (TASK, "Zoë", STAGES)
    if form == "lerobot":
        assert pq.read_table(out / "meta/tasks.parquet")["task"].to_pylist() == [TASK, "place"]
        assert json.loads((out / "meta/stages.json").read_text()) == [STAGES, [], STAGES]
        assert pq.read_table(next(out.glob("data/*/*.parquet")))["stage"].to_pylist()[:12] == stages
    elif form == "rlds":
        with next(out.glob("*.tfrecord*")).open("rb") as file:
            place = next(records.read_records(file))["steps/stage_name"][1]
            assert [name.decode() for name in records.read_values(file, place)] == [STAGES[n] for n in stages]
    else:
        buffer = ReplayBuffer(next(out.glob("*.zip"), out))
        assert [(e.task, e.stages) for e in buffer.episodes] == [
            (TASK, STAGES),
            ("place", []),
            (TASK, STAGES),
        ]
        assert form == "umi" or buffer["stage"][:12].tolist() == stages
    if form in ("zarr", "diffusion-policy"):
        assert zarr.open_array(out / "replay_buffer.zarr/data/stage", mode="r")[:12].tolist() == stages


def test_a_merge_with_an_older_backup_keeps_the_corrections(dataset, tmp_path):
    backup = shutil.copytree(dataset, tmp_path / "backup")
    correct(dataset)
    merge_datasets([backup, dataset], tmp_path / "once")
    merge_datasets([backup, tmp_path / "once"], tmp_path / "twice")
    merged, wanted = ReplayBuffer(tmp_path / "twice"), ReplayBuffer(dataset)
    assert [(e.task, e.operator, e.stages) for e in merged.episodes] == [
        (e.task, e.operator, e.stages) for e in wanted.episodes
    ]
    np.testing.assert_array_equal(merged["stage"], wanted["stage"])
    run("label", backup, "good-a", "--task", "other")
    assert "good-a was labelled in two places" in str(
        merge_datasets([dataset, backup], tmp_path / "both")["notes"]
    )
    assert ReplayBuffer(tmp_path / "both").episodes[0].task == "other"


def test_prune_says_what_will_go_and_deletes_only_that_once_told_to(dataset):
    ReplayBuffer(dataset, "a").drop_episode()
    (dataset / "labels/good-a.json").write_text("{")
    before, arguments = files(dataset), ["prune", dataset, "faulted", "--excluded", "--trash"]
    for answer in ("n\n", ""):
        asked = recorder(*arguments, input=answer)
        assert asked.returncode == 1 and files(dataset) == before
    assert [line.split(":")[0].strip() for line in asked.stdout.splitlines()[:3]] == [
        "excluded",
        "faulted",
        "good-c",
    ]
    assert "3 episodes frees 0." in asked.stdout and "leaves 3" in asked.stdout
    assert "did you mean faulted" in recorder("prune", dataset, "falted", "--yes").stderr
    assert recorder(*arguments, input="y\n").returncode == 0
    assert ReplayBuffer(dataset).episode_ids == ["good-a", "failed", "good-b"]
    left = {path.parent.name for path in files(dataset) if path.stem in ("excluded", "faulted", "good-c")}
    assert left == {"history"}
    assert "Nothing to delete" in recorder("prune", dataset, "--trash").stdout


def named_steps(dataset):
    """What an export calls each stage of the first episode, and the step at which that begins."""
    buffer = ReplayBuffer(dataset)
    stages, names = buffer["stage"][:24], dict(enumerate(buffer.episodes[0].stages))
    return {int(at): names.get(stages[at], "") for at in np.flatnonzero(np.diff(stages, prepend=-1))}


@pytest.mark.parametrize(
    ("names", "commands", "wanted"),
    [
        ("abc", ["20"], {0: "a", 20: "c"}),
        ("abc", ["10"], {0: "a", 10: "b"}),
        ("abc", ["10,15,20"], {0: "a", 10: "b", 15: "", 20: "c"}),
        ("abc", ["8,22"], {0: "a", 8: "b", 22: "c"}),
        ("abc", ["none", "5,9"], {0: "a", 5: "b", 9: "c"}),
        ("abc", ["10", "4,9"], {0: "a", 4: "b", 9: "c"}),
        ("abc", ["20", "recorded"], {0: "a", 10: "", 20: "c"}),
        ("ab", ["20"], {0: "a", 20: ""}),
        ("abcd", ["20", "20,22"], {0: "a", 20: "c", 22: "d"}),
    ],
)
def test_names_follow_their_marks(dataset, names, commands, wanted):
    run("label", dataset, "good-a", *(f"--stage={name}" for name in names))
    for marks in commands:
        run("label", dataset, "good-a", "--marks", marks)
    assert named_steps(dataset) == wanted


def test_marks_that_leave_the_names_in_doubt_need_names(dataset):
    run("label", dataset, "good-a", "--stage=reach", "--stage=grasp", "--stage=lift")
    with pytest.raises(DatasetError, match="--stage"):
        run("label", dataset, "good-a", "--marks", "15")
    run("label", dataset, "good-a", "--marks", "15", "--stage=reach", "--stage=lift")
    assert named_steps(dataset) == {0: "reach", 15: "lift"}


def test_a_stored_stage_with_no_steps_keeps_its_meaning_and_its_neighbours_can_move(dataset):
    update_label(dataset, "good-a", marks=[10, 10, 20], stages=list("abcd"))
    assert named_steps(dataset) == {0: "a", 10: "c", 20: "d"}
    run("label", dataset, "good-a", "--marks", "10,10,22")
    run("label", dataset, "good-a", "--marks", "10,22")
    assert named_steps(dataset) == {0: "a", 10: "c", 22: "d"}
