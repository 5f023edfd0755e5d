"""Several sources, who drove, corrections, pauses and names."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest

from recorder.daemon.episode.good_episodes import GoodEpisodes
from recorder.export.make_plan import make_plan
from recorder.export.options import ExportOptions
from recorder.export.run import FORMATS, export_dataset
from recorder.schema.errors import ExportError
from recorder.store import ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.store.labels.editing import update_label
from recorder.store.quality import CLAMPED, DARK
from recorder.store.quality import CONTROL_POLICY as P
from recorder.store.quality import CONTROL_TELEOP as T
from recorder.train import SequenceSampler, usable_mask
from recorder.train.rl import RLEpisodes
from tests.curate import samples as curate
from tests.export.samples import make_dataset, needed_by, picture

RELEASED = Path(__file__).parents[1] / "released/dataset"


def export(sources, out, form="zarr", **options):
    return export_dataset(sources, form, out, ExportOptions(**options), quiet=True)


def along(xs):
    return [[x, -0.5, 0.2, 3.1, 0, 0, 0] for x in xs]


def said(manifest):
    return "\n".join(manifest["notes"])


@pytest.mark.parametrize("form", FORMATS)
def test_several_sources_go_into_one_export_and_a_copy_counts_once(source, tmp_path, form):
    second = make_dataset(tmp_path / "second", {"excluded": {"steps": 3}, "more": {"steps": 4}})
    manifest = export([source, second], tmp_path / "out", form, **needed_by(form))
    assert [(e["id"], e["source"]) for e in manifest["episodes"][2:]] == [
        ("good-c", str(source)),
        ("more", str(second)),
    ]
    assert manifest["n_steps"] == 57 and "1 of its episodes are in an earlier source" in said(manifest)
    if form == "zarr":
        buffer = ReplayBuffer(tmp_path / "out")
        np.testing.assert_array_equal(buffer["camera_1"][53:], [picture(1, n, 1) for n in range(4)])
        assert buffer["camera_0"].frame_path(53).samefile(ReplayBuffer(second)["camera_0"].frame_path(3))


def test_sources_that_differ_are_refused_with_options_that_work(tmp_path):
    first = curate.make(tmp_path / "first", {"a": {}})
    arrays = curate.changed_arrays("camera_1", key="wrist", shape=(16, 16, 3))
    second = curate.make(tmp_path / "second", {"b": {}}, arrays=arrays, rate_hz=20, rx=3.15 - math.tau)
    with pytest.raises(
        ExportError, match=r"(?s)--rate-hz.*--rename.*--keys timestamp,camera_0,robot_eef_pose,action$"
    ):
        export([first, second], tmp_path / "out")
    options = {"rate_hz": 10, "rename": {"camera_1": "wrist"}}
    with pytest.raises(ExportError, match="Give --image-size"):
        export([first, second], tmp_path / "out", **options)
    export([first, second], tmp_path / "out", image_size=(16, 16), **options)
    buffer = ReplayBuffer(tmp_path / "out")
    assert buffer["wrist"].shape == (9, 16, 16, 3) and "camera_1" not in buffer
    assert np.ptp(buffer["action"][:, 3]) < 0.2, "both are on one branch of rotation"


@pytest.mark.parametrize(
    ("rename", "words"),
    [
        ({"nope": "x"}, "no key nope to rename"),
        ({"camera_0": "camera_1"}, "same name"),
        ({"action": "x"}, "cannot be renamed"),
        ({"robot_joint": "action"}, "cannot be called action"),
        ({"camera_0": "../x"}, "cannot give the name"),
    ],
)
def test_a_wrong_new_name_is_refused(source, tmp_path, rename, words):
    with pytest.raises(ExportError, match=words):
        export(source, tmp_path / "out", rename=rename)


def test_two_cameras_can_change_names(source, tmp_path):
    export(source, tmp_path / "out", rename={"camera_0": "camera_1", "camera_1": "camera_0"})
    np.testing.assert_array_equal(ReplayBuffer(tmp_path / "out")["camera_0"][2], picture(0, 2, 1))


def test_umi_puts_the_wrist_camera_first_or_asks_which_it_is(source, tmp_path):
    with pytest.raises(ExportError, match="--rename NAME=wrist"):
        export(source, tmp_path / "a", "umi")
    export(source, tmp_path / "b", "umi", rename={"camera_1": "wrist"})
    blue = ReplayBuffer(tmp_path / "b/dataset.zarr.zip")["camera0_rgb"][0][100, 100, 2]
    assert abs(int(blue) - 200) < 5


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """In each trial the operator takes over at step 20, moves for 25 steps and rests for 21."""
    trial = {
        "steps": 66,
        "actions": along([0.01 * min(n, 44) for n in range(66)]),
        "control": [P] * 20 + [T] * 46,
    }
    episodes = {
        "demo": {"steps": 5, "outcome": "success"},
        "bad-demo": {"steps": 5, "outcome": "failure"},
        "rollout": {"steps": 5, "control": [P] * 5},
        "saved": trial | {"outcome": "success"},
        "lost": trial | {"outcome": "failure"},
    }
    return make_dataset(tmp_path_factory.mktemp("mixed") / "set", episodes)


def test_a_rollout_is_trained_on_only_when_asked_for(mixed, tmp_path):
    def ids(**options):
        return [clip.id for clip in make_plan(mixed, ExportOptions(**options)).clips]

    assert ids() == ids(driven_by="teleop") == ["demo"] and ids(driven_by="policy") == ["rollout", "saved"]
    assert ids(driven_by="any") == ["demo", "rollout", "saved"] and ids(episodes=("rollout",)) == ["rollout"]
    assert (
        "2 driven by a policy" in (notes := said(export(mixed, tmp_path / "some")))
        and "--driven-by any" in notes
    )
    assert "1 driven by teleop, 2 by a policy" in said(export(mixed, tmp_path / "all", driven_by="any"))
    assert ids(corrections=True) == ids(corrections=True, driven_by="policy") == ["saved.c1", "lost.c1"]
    update_label(mixed, "rollout", operator="Ann")
    assert ids(operator="Ann", driven_by="any") == ["rollout"]

    buffer = ReplayBuffer(mixed)
    assert usable_mask(buffer).tolist() == [True, False, False, False, False]
    assert [len(SequenceSampler(buffer, 1, driven_by=who)) for who in ("teleop", "policy", "any")] == [
        5,
        71,
        76,
    ]
    assert [each.id for each in RLEpisodes(buffer)] == ["demo", "bad-demo", "rollout", "saved", "lost"]
    export(mixed, tmp_path / "rollouts", driven_by="policy")
    with pytest.raises(ValueError, match='give driven_by="any"'):
        SequenceSampler(tmp_path / "rollouts", 1)
    (tally := GoodEpisodes(mixed)).update()
    assert tally.good == 1


def test_a_correction_holds_only_what_a_person_commanded(mixed, tmp_path):
    export(mixed, tmp_path / "out", driven_by="teleop", corrections=True)
    assert (ReplayBuffer(tmp_path / "out").quality["control"][:] == T).all()


def test_an_earlier_releases_way_to_the_leader_is_no_correction_and_its_idle_leader_no_take(tmp_path):
    moving, flags = along([0.01 * n for n in range(30)]), np.zeros((30, 4), int)
    flags[[*range(10, 18), 25], 2] = CLAMPED
    trial = {"steps": 30, "actions": moving, "control": [P] * 10 + [T] * 20, "flags": flags}
    led = {"devices": {"leader": {"max_gap_rad": 0.3}}}
    episodes = {
        "trial": trial | {"counts": {"clamps": {"leader_gap": 130}}},
        "puck": trial | {"counts": {"clamps": {"speed": 130}}},
        "let-go": {"steps": 9, "actions": along([0] * 9), "rig": led},
        "led": {"steps": 9, "actions": moving, "rig": led},
    }
    plan = make_plan(
        make_dataset(tmp_path / "set", episodes), ExportOptions(corrections=True, driven_by="teleop")
    )
    assert [(clip.id, clip.steps.start) for clip in plan.clips] == [
        ("trial.c1", 18),
        ("puck.c1", 10),
        ("led", 0),
    ]
    assert plan.left_out == {"let-go": "with no motion"}


def test_a_take_whose_camera_was_black_is_left_out_unless_that_camera_is(tmp_path):
    def dark(n):
        return {"steps": 40, "flags": [[0, DARK * (step >= 40 - n), 0, 0] for step in range(40)]}

    dataset = make_dataset(tmp_path / "set", {"capped": dark(40), "knocked": dark(39), "drawer": dark(20)})
    manifest = export(dataset, tmp_path / "out")
    assert [each["id"] for each in manifest["episodes"]] == ["drawer"] and "2 with a black camera" in said(
        manifest
    )
    keys = said(manifest).partition("--keys ")[2].split()[0].split(",")
    assert len(make_plan(dataset, ExportOptions(keys=tuple(keys))).clips) == 3 and "camera_1" not in keys
    buffer = ReplayBuffer(dataset)
    assert usable_mask(buffer).tolist() == [False, False, True] and usable_mask(buffer, keys).all()
    assert [each.id for each in RLEpisodes(buffer)] == ["drawer"]
    (tally := GoodEpisodes(dataset)).update()
    assert tally.good == 1


@pytest.mark.parametrize(("rate_hz", "steps", "history"), [(30, [11, 53, 1], 9), (7.5, [8, 53, 4], 3)])
def test_demonstrations_and_corrections_are_one_export(mixed, tmp_path, rate_hz, steps, history):
    manifest = export(
        mixed, tmp_path / "out", driven_by="teleop", corrections=True, rate_hz=rate_hz, history_s=0.3
    )
    demo, *corrections = manifest["episodes"]
    assert [each["id"] for each in (demo, *corrections)] == ["demo", "saved.c1", "lost.c1"]
    assert [(each["source_steps"], each["history_steps"]) for each in corrections] == [(steps, history)] * 2
    buffer = ReplayBuffer(tmp_path / "out")
    assert usable_mask(buffer).all() and [e.outcome for e in buffer.episodes] == ["success", "success", None]
    assert buffer.quality["control"][buffer.get_episode_slice(2), 0][: history + 1].tolist() == [
        P
    ] * history + [T]


@pytest.mark.parametrize("form", FORMATS)
def test_a_long_pause_is_shortened_and_a_short_one_or_a_creep_is_not(tmp_path, form):
    xs = np.cumsum([0.01] * 5 + [0] * 40 + [0.01] * 5 + [0] * 5 + [0.0004] * 25)
    dataset = make_dataset(
        tmp_path / "set", {"a": {"steps": 80, "actions": along(xs), "rewards": [0] * 79 + [1]}}
    )
    update_label(dataset, "a", marks=[60])
    manifest = export(dataset, tmp_path / "out", form, **needed_by(form), max_pause_s=1 / 3, action_shift=1)
    assert manifest["episodes"][0]["dropped_steps"] == [[9, 40]] and "31 steps of pauses" in said(manifest)
    if form == "zarr":
        buffer, kept = ReplayBuffer(tmp_path / "out"), [*range(9), *range(40, 80)]
        for key in ("timestamp", "camera_0", "camera_1", "stage", "reward"):
            np.testing.assert_array_equal(buffer[key], ReplayBuffer(dataset)[key][kept])
        np.testing.assert_array_equal(buffer["action"][:, 0], xs[[*kept[1:], 79]])


@pytest.mark.parametrize(("form", "options"), [("zarr", {}), ("zip", {}), ("zarr", {"rate_hz": 5})])
def test_videos_can_stay_videos(tmp_path, form, options):
    source = shutil.copytree(RELEASED, tmp_path / "source")
    manifest = export(source, tmp_path / "out", form, keep_h264=True, **options)
    path, first = next((tmp_path / "out").glob("*.zip"), tmp_path / "out"), manifest["episodes"][0]
    found, wanted = ReplayBuffer(path)["wrist"], ReplayBuffer(source)["wrist"][slice(*first["source_steps"])]
    assert found.codec == "h264" and verify_dataset(path).problems == []
    assert np.abs(found[: len(wanted)].astype(int) - wanted).mean() <= (4 if options else 0)
    assert ("encoded again" in said(manifest)) == bool(options)
