import math
import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from recorder.curate.merge import merge_datasets
from recorder.export.formats import zarr as snapshot
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.store.format.layout import Layout
from recorder.store.write.writer import DatasetWriter
from tests.curate.samples import ARRAYS, POSE, changed_arrays, files, make, make_foreign, run, take


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    episodes = {"a": {"outcome": "success"}, "none": {"steps": 0}, "b": {"status": "faulted", "steps": 4}}
    return make(
        tmp_path_factory.mktemp("merge") / "first", episodes, serials={"camera_0": "1", "camera_1": "2"}
    )


def test_everything_is_kept_and_the_result_can_be_recorded_into(first, tmp_path):
    second = make(tmp_path / "second", {"c": {"flags": {2: [1, 0]}}}, arrays=(*ARRAYS[:3], *ARRAYS[:2:-1]))
    run("exclude", second, "c")
    out = tmp_path / "out"
    assert "3 episodes, 16 steps" in run("merge", first, second, "--out", out).output
    a, b, merged = map(ReplayBuffer, (first, second, out))
    assert merged.episodes == a.episodes + b.episodes
    for key in merged:
        np.testing.assert_array_equal(merged[key], np.concatenate([a[key], b[key]]))
    assert merged.quality["flags"][:, 0].nonzero()[0].tolist() == [12]
    assert merged["camera_0"].frame_path(10).samefile(b["camera_0"].frame_path(0))
    for source, name in ((first, "raw/a.mcap"), (second, "raw/c.mcap"), (first, "episodes/none.json")):
        assert (out / name).read_bytes() == (source / name).read_bytes()
    with DatasetWriter(out, Layout(10, ARRAYS)) as writer:
        take(writer, "d")
    assert verify_dataset(out).problems == verify_dataset(second).problems == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rate_hz": 30}, "rate_hz is 10 in the first and 30 in the second"),
        (
            {"arrays": changed_arrays("camera_1", key="wrist")},
            "data/wrist is in the second but not in the first",
        ),
        ({"arrays": changed_arrays("camera_0", shape=(16, 16, 3))}, r"camera_0: shape \(24, 32, 3\)"),
        ({"arrays": changed_arrays("robot_eef_pose", attrs={"columns": POSE, "units": "mm"})}, "rx is in mm"),
        ({"serials": {"camera_0": "2", "camera_1": "1"}}, "serial 1 is camera_0 in the first, camera_1"),
    ],
)
def test_a_difference_is_refused_by_name(first, tmp_path, options, words):
    second = make(tmp_path / "second", {"c": {"steps": 1}}, **options)
    with pytest.raises(DatasetError, match=words):
        merge_datasets([first, second], tmp_path / "out")
    assert list(tmp_path.iterdir()) == [second]


def test_a_replaced_camera_is_noted_and_a_renamed_one_can_be_allowed(first, tmp_path):
    second = make(tmp_path / "second", {"c": {}}, serials={"camera_0": "3"})
    assert "serials 1, 3" in run("merge", first, second, "--out", tmp_path / "out").output
    third = make(tmp_path / "third", {"d": {}}, serials={"camera_0": "2"})
    assert "OK" in run("merge", first, third, "--out", tmp_path / "forced", "--ignore-serials").output


def test_the_same_id_is_taken_once_unless_the_copies_disagree(first, tmp_path):
    copy = shutil.copytree(first, tmp_path / "copy")
    run("exclude", copy, "b")
    merge_datasets([first, copy, first], tmp_path / "out")
    assert [(e.id, e.excluded) for e in ReplayBuffer(tmp_path / "out").episodes] == [
        ("a", False),
        ("b", True),
    ]
    run("label", copy, "a", "--outcome", "failure")
    merge_datasets([first, copy], tmp_path / "later")
    assert ReplayBuffer(tmp_path / "later").episodes[0].outcome == "failure"
    with pytest.raises(DatasetError, match="different steps"):
        merge_datasets([first, make(tmp_path / "other", {"a": {"idle": 2}})], tmp_path / "no")


def test_rotations_move_to_one_branch_and_stay_the_same_rotations(first, tmp_path):
    second = make(tmp_path / "second", {"c": {}}, rx=3.15 - math.tau)
    manifest = merge_datasets([first, second], tmp_path / "out")
    assert [episode["turned_arms"] for episode in manifest["episodes"]] == [[], [], ["robot"]]
    merged, source = ReplayBuffer(tmp_path / "out"), ReplayBuffer(second)
    for key in ("action", "robot_eef_pose"):
        assert np.abs(np.diff(merged[key], axis=0)).max() < 0.2
        np.testing.assert_array_equal(merged[key][10:, :3], source[key][:, :3])
        between = Rotation.from_rotvec(merged[key][10:, 3:]) * Rotation.from_rotvec(source[key][:, 3:]).inv()
        assert between.magnitude().max() < 1e-9
    assert merge_datasets([second, tmp_path / "out"], tmp_path / "again")["n_episodes"] == 3


def test_damage_or_a_discard_meanwhile_leaves_nothing(tmp_path, monkeypatch):
    source, check = make(tmp_path / "source", {"a": {}, "b": {}}), snapshot.check

    def discard_first(plan, folder):
        ReplayBuffer(source, "a").drop_episode()
        check(plan, folder)

    monkeypatch.setattr(snapshot, "check", discard_first)
    with pytest.raises(DatasetError, match="discarded"):
        merge_datasets([source], tmp_path / "out")
    frames = ReplayBuffer(source)["camera_0"]
    frames.frame_path(1).write_bytes(frames.encoded(0))
    with pytest.raises(DatasetError, match="Episode a is damaged"):
        merge_datasets([source], tmp_path / "out")
    assert list(tmp_path.iterdir()) == [source]


def test_an_existing_folder_is_never_overwritten(first):
    before = files(first)
    with pytest.raises(DatasetError, match="already exists"):
        merge_datasets([first], first)
    assert files(first) == before


@pytest.mark.parametrize("rate_hz", [None, 10])
def test_foreign_stores_keep_their_exact_values(tmp_path, rate_hz):
    stores = [make_foreign(tmp_path / "one.zarr", 1), make_foreign(tmp_path / "two.zip", 2)]
    merge_datasets(stores, tmp_path / "out", source_rate_hz=rate_hz)
    merged = ReplayBuffer(tmp_path / "out")
    assert (len(set(merged.episode_ids)), merged.rate_hz, merged.is_native) == (6, rate_hz, bool(rate_hz))
    for key in ("img", "action"):
        np.testing.assert_array_equal(merged[key], np.concatenate([ReplayBuffer(s)[key] for s in stores]))
    assert verify_dataset(tmp_path / "out").problems == []


@pytest.mark.parametrize("blank", ["narrow", "filled"])
@pytest.mark.parametrize("blank_is_first", [True, False])
def test_a_union_takes_the_copy_that_has_the_pictures_and_the_labels_of_both(
    first, tmp_path, blank, blank_is_first
):
    merge_datasets([first], tmp_path / "narrow", keys=["action", "robot_eef_pose"])
    merge_datasets([tmp_path / "narrow", make(tmp_path / "c", {"c": {}})], tmp_path / "filled", union=True)
    run("exclude", tmp_path / blank, "b")
    merge_datasets([tmp_path / blank, first][:: 1 if blank_is_first else -1], tmp_path / "out", union=True)
    merged = ReplayBuffer(tmp_path / "out")
    np.testing.assert_array_equal(merged["camera_0"][:10], ReplayBuffer(first)["camera_0"][:])
    assert [(e.absent, e.excluded) for e in merged.episodes[:2]] == [([], False), ([], True)]


def test_copies_that_each_lack_something_need_one_that_has_it_all(first, tmp_path):
    halves = [tmp_path / camera for camera in ("camera_0", "camera_1")]
    for half in halves:
        merge_datasets([first], half, keys=["action", "robot_eef_pose", half.name])
    with pytest.raises(DatasetError, match=r"camera_0 lacks camera_1.*camera_1 lacks camera_0"):
        merge_datasets(halves, tmp_path / "out", union=True)
    merge_datasets([*halves, first], tmp_path / "out", union=True)
    assert not any(episode.absent for episode in ReplayBuffer(tmp_path / "out").episodes)


def test_marks_that_were_corrected_in_a_narrowed_copy_reach_the_union(tmp_path):
    whole = ReplayBuffer.create(tmp_path / "whole", rate_hz=10)
    episode = whole.add_episode({"action": np.ones((4, 1)), "force": np.ones(4), "stage": np.zeros(4, int)})
    merge_datasets([whole.path], tmp_path / "narrow", keys=["action"])
    run("label", tmp_path / "narrow", episode, "--marks", "2")
    merge_datasets([whole.path, tmp_path / "narrow"], tmp_path / "out", union=True)
    merged = ReplayBuffer(tmp_path / "out")
    assert (merged["stage"][:].tolist(), merged["force"][:].tolist()) == ([0, 0, 1, 1], [1] * 4)
