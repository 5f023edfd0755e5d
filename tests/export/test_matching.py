"""Imports and other programs' stores beside a recording: their keys, units and pairing."""

import shlex

import numpy as np
import pytest

from recorder.cli.app import app
from recorder.cli.dataset import parse_units
from recorder.curate.merge import merge_datasets
from recorder.export.formats.rlds.features import blocks_of, features_of
from recorder.export.make_plan import make_plan
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.foreign.units import column_units, conversion
from recorder.schema.action_space import arm_space
from recorder.schema.arrays import Declaration
from recorder.schema.errors import ExportError, OptionError
from recorder.store import ReplayBuffer
from recorder.store.format.header import ArraySpec, read_header
from recorder.store.format.layout import Layout, meaning_of
from recorder.store.format.paths import DatasetPaths
from recorder.store.write.writer import DatasetWriter
from recorder.train.rl import RLEpisodes

SPACE = arm_space("robot", 2, gripper=True)
STATE = np.array([[0.5, -1.0, 0.0], [0.6, -1.1, 0.25], [0.7, -1.2, 0.5], [0.8, -1.3, 1.0]])
TARGETS, REWARDS = STATE + np.array([0.05, -0.05, 0]), np.array([[1.0], [2], [4], [8]])
THEIRS = "2*deg,0 closed to 100 open"
KEYS = ("robot_joint", "robot_gripper", "action", "reward")


def write(path, arrays, attrs, **ending):
    specs = tuple(ArraySpec(k, a.shape[1:], a.dtype.name, attrs=attrs[k]) for k, a in arrays.items())
    with DatasetWriter(path, Layout(10, specs)) as writer:
        for n in range(2):
            about = {"task": "", "operator": "", "rig": {}, "devices": {}, "software_version": ""}
            writer.begin(episode_id=f"{path.name}-{n}", started_unix_s=0, **about)
            for row in zip(*arrays.values(), strict=True):
                writer.append(dict(zip(arrays, row, strict=True)), {})
            writer.finish(status="complete", counts={}, warnings=(), **ending)
    return path


@pytest.fixture
def recorded(tmp_path):
    arrays = dict(zip(KEYS, (STATE[:, :2], STATE[:, 2:], TARGETS, REWARDS), strict=True))
    attrs = {
        part.key: Declaration(part.key, (), "", part.role, "robot", part.columns, part.units, "joint").attrs()
        for part in SPACE.parts
    }
    attrs["action"] = Declaration("action", (), "", "action").with_parts(SPACE).attrs()
    return write(tmp_path / "recorded", arrays, attrs | {"reward": {"units": "the client's own"}})


def in_their_units(rows):
    return np.hstack([np.degrees(rows[:, :2]), 100 - 100 * rows[:, 2:]]).astype(np.float32)


def imported(path, units=None, change=in_their_units, ending="terminated", robot=None, source=None, **stated):
    said = {"columns": ["pan.pos", "lift.pos", "gripper.pos"]}
    said |= {"units": column_units("", units, 3)} if units else {}
    arrays = {"state": change(STATE), "action": change(TARGETS), "reward": REWARDS[:, 0].astype(np.float32)}
    attrs = {"state": said | {"role": "state"}, "reward": {"role": "reward", "shift_steps": 1}}
    attrs["action"] = said | {"role": "action", "shift_steps": 1} | stated
    metadata = {"imported": {"format": "LeRobot v3.0", "source": source or str(path)}, "robot_type": robot}
    return write(path, arrays, attrs, metadata=metadata, has_rewards=True, ending=ending)


def export(sources, out, form="zarr", **options):
    return export_dataset(sources, form, out, ExportOptions(**options), quiet=True, workers=1)


def transitions(source, **options):
    steps = RLEpisodes(source, **options)[-1].read()
    return steps.action[:-1], steps.reward[:-1].tolist()


def rlds(source, **options):
    plan = make_plan(source, ExportOptions(**options))
    paths = ("steps/action", "steps/reward")
    action, reward = (next(blocks_of(plan, plan.clips[-1], p, features_of(plan)[p])) for p in paths)
    return action[:-1], reward[:-1].tolist()


@pytest.mark.parametrize("order", [1, -1])
def test_an_import_that_states_its_units_takes_the_recordings_form(recorded, tmp_path, order):
    old = imported(tmp_path / "old", THEIRS)
    manifest = export([recorded, old][::order], tmp_path / "out")
    both, own = ReplayBuffer(tmp_path / "out"), ReplayBuffer(recorded)
    assert all(both.declarations[key] == own.declarations[key] for key in KEYS[:3])
    assert manifest["policy"]["shift_steps"] == 0
    first, last = (both.get_episode(at) for at in (0, -1)[::order])
    assert all(np.array_equal(first[key], own[key][:4]) for key in KEYS)
    np.testing.assert_allclose(np.hstack([last["robot_joint"], last["robot_gripper"]]), STATE, atol=1e-6)
    np.testing.assert_allclose(last["action"], TARGETS[[0, 0, 1, 2]], atol=1e-6)
    assert last["reward"].ravel().tolist() == [0, 1, 2, 12]
    assert any("pan.pos (deg) as robot_joint_0 (rad)" in note for note in manifest["notes"])


def test_an_import_with_no_units_is_asked_about_and_a_wrong_answer_is_refused(recorded, tmp_path):
    sources = [recorded, imported(tmp_path / "old")]
    with pytest.raises(ExportError, match="does not state the units of action and state") as question:
        export(sources, tmp_path / "out")
    offered = parse_units(shlex.split(question.value.fix.partition("give ")[2].partition(" (in")[0])[1::2])
    with pytest.raises(ExportError, match="too large for its unit, rad"):
        export(sources, tmp_path / "out", units=offered)
    with pytest.raises(ExportError, match="is in mm, and robot_joint_0 in rad"):
        export(sources, tmp_path / "out", units=dict.fromkeys(offered, "mm"))
    export(sources, tmp_path / "out", units=dict.fromkeys(offered, THEIRS))
    np.testing.assert_allclose(ReplayBuffer(tmp_path / "out")["robot_joint"][-4:], STATE[:, :2], atol=1e-6)
    sources[1] = imported(tmp_path / "same", change=np.float32)
    with pytest.raises(ExportError, match="reach only"):
        export(sources, tmp_path / "same-out", units=dict.fromkeys(offered, "2*deg,0 open to 1 closed"))
    export(sources, tmp_path / "same-out", units=offered)


def test_changes_are_not_taken_for_targets(recorded, tmp_path):
    with pytest.raises(ExportError, match="holds changes"):
        export([recorded, imported(tmp_path / "old", THEIRS, absolute=False)], tmp_path / "out")
    with pytest.raises(ExportError, match="holds changes"):
        export([recorded, imported(tmp_path / "told", THEIRS)], tmp_path / "out", source_deltas=True)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("command", [["merge"], ["export", "--format", "zarr"]], ids=["merge", "export"])
def test_deltas_join_actions_that_do_not_say_only_at_the_users_word(tmp_path, command, order):
    sources = [imported(tmp_path / "a", THEIRS, absolute=False), imported(tmp_path / "b", THEIRS)][::order]
    words = list(map(str, [*command, *sources, "--workers", 1, "--out", tmp_path / "out"]))
    with pytest.raises(ExportError, match=r"/b does not say whether.*give --source-deltas"):
        app(words, standalone_mode=False)
    export(sources, tmp_path / "state", keys=("state",))
    app([*words, "--source-deltas"], standalone_mode=False)
    both = ReplayBuffer(tmp_path / "out")
    assert (both.n_episodes, both["action"].attrs["absolute"]) == (4, False)


def test_a_scripts_actions_are_not_taken_for_deltas(tmp_path):
    scripted = ReplayBuffer.create(tmp_path / "scripted", rate_hz=10)
    scripted.add_episode({"action": in_their_units(TARGETS)})
    sources = [imported(tmp_path / "a", THEIRS, absolute=False), scripted.path]
    with pytest.raises(ExportError, match="scripted does not say whether"):
        export(sources, tmp_path / "out", keys=("action",))


def test_an_archive_keeps_deltas_in_a_layout_of_their_own(tmp_path):
    sources = imported(tmp_path / "a", absolute=False), imported(tmp_path / "b")
    assert len({meaning_of(read_header(DatasetPaths(each))) for each in sources}) == 2


def test_two_imports_merge_in_one_unit_and_by_their_columns_names(tmp_path):
    first = imported(tmp_path / "a", THEIRS)
    second = imported(tmp_path / "b", "2*rad,0 open to 1 closed", np.float64)
    swapped = imported(tmp_path / "c", columns=["lift.pos", "pan.pos", "gripper.pos"])
    units = dict.fromkeys(("state", "action"), THEIRS)
    merge_datasets([first, second, swapped], tmp_path / "out", units=units, quiet=True, workers=1)
    actions = ReplayBuffer(tmp_path / "out")["action"]
    wanted = in_their_units(TARGETS)
    np.testing.assert_allclose(actions[12:20], [*wanted, *wanted[:, [1, 0, 2]]], atol=1e-4)
    assert actions.attrs["shift_steps"] == 1
    unstated = [imported(tmp_path / "d", source="a"), imported(tmp_path / "e", change=np.float32, source="a")]
    with pytest.raises(ExportError, match="state them with --units"):
        merge_datasets(unstated, tmp_path / "other", quiet=True, workers=1)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {}),
        ({"robot": "unknown"}, {"robot": "unknown"}),
        ({"robot": "so101"}, {"robot": "so101"}),  # which LeRobot records in degrees, or from -100 to 100
        ({"absolute": False}, {"absolute": False}),
    ],
)
def test_two_imports_with_no_units_are_asked_about(tmp_path, first, second):
    sources = [imported(tmp_path / "a", **first), imported(tmp_path / "b", **second)]
    with pytest.raises(ExportError, match=r"Neither .* states the units of .*--units action=UNITS"):
        export(sources, tmp_path / "out")
    units = dict.fromkeys(("state", "action"), THEIRS)
    assert export(sources, tmp_path / "out", units=units)["n_episodes"] == 4


def test_two_datasets_of_one_import_need_no_units(tmp_path):
    sources = [imported(tmp_path / name, source="one") for name in "ab"]
    assert export(sources, tmp_path / "out")["n_episodes"] == 4


def test_the_torch_dataset_converts_stated_units_and_asks_for_others(recorded, tmp_path):
    pytest.importorskip("torch", reason="needs the torch extra")
    from recorder.train.torch import SequenceDataset

    def last(sources, **options):
        return SequenceDataset(sources, horizon=4, n_obs_steps=4, pad_before=0, **options)[-1]

    stated, unstated = imported(tmp_path / "a", THEIRS), imported(tmp_path / "b")
    for sources in ([recorded, unstated], [unstated, stated], [unstated, imported(tmp_path / "c")]):
        with pytest.raises(ValueError, match=r"in Python, units=\{"):
            last(sources)
    units = dict.fromkeys(("state", "action"), THEIRS)
    for sample in (last([recorded, stated]), last([ReplayBuffer(recorded), unstated], units=units)):
        np.testing.assert_allclose(sample["action"], TARGETS[[0, 0, 1, 2]], atol=1e-6)
        np.testing.assert_allclose(sample["obs"]["robot_joint"], STATE[:, :2], atol=1e-6)
        np.testing.assert_allclose(sample["obs"]["robot_gripper"], STATE[:, 2:], atol=1e-6)
    sample = last([imported(tmp_path / "d", "2*rad,0 open to 1 closed", np.float32), stated])
    np.testing.assert_allclose([sample["obs"]["state"], sample["action"]], [STATE, TARGETS], atol=1e-6)
    deltas = [stated, imported(tmp_path / "e", THEIRS, absolute=False)]
    with pytest.raises(ValueError, match="in Python, source_deltas=True"):
        last(deltas)
    np.testing.assert_allclose(last(deltas, source_deltas=True)["action"], in_their_units(TARGETS))


@pytest.mark.parametrize("read", [transitions, rlds])
@pytest.mark.parametrize(("ending", "rewards"), [("terminated", [1, 2, 12]), ("truncated", [1, 2, 4])])
def test_an_imports_transitions_have_the_action_of_their_own_row(tmp_path, read, ending, rewards):
    found = read(imported(tmp_path / "old", change=np.float32, ending=ending))
    assert np.array_equal(found[0], np.float32(TARGETS[:-1])) and found[1] == rewards


def test_a_shifted_export_gives_the_transitions_of_its_recording(recorded, tmp_path):
    export(recorded, tmp_path / "out", action_shift=1)
    np.testing.assert_equal(transitions(tmp_path / "out"), transitions(recorded))
    np.testing.assert_equal(rlds(tmp_path / "out"), transitions(recorded))


def test_a_lower_rate_gives_an_imports_step_the_rewards_after_it(tmp_path):
    export(imported(tmp_path / "old"), tmp_path / "out", rate_hz=5)
    assert ReplayBuffer(tmp_path / "out")["reward"][:2].tolist() == [3, 12]


def test_another_programs_pairing_is_asked_for_even_in_a_copy(tmp_path):
    buffer = ReplayBuffer.create()
    buffer.add_episode({"state": STATE, "action": np.float32(TARGETS), "reward": REWARDS})
    store = buffer.save_to_path(tmp_path / "other.zarr")
    export(store, copy := tmp_path / "copy", source_rate_hz=10)
    for source in (store, copy, ReplayBuffer.copy_from_path(store)):
        with pytest.raises(ValueError, match='pairing="next"'):
            RLEpisodes(source)
        np.testing.assert_equal(transitions(source, pairing="next"), (np.float32(TARGETS[:-1]), [1, 2, 4]))
    for form in ("rlds", "lerobot"):
        with pytest.raises(ExportError, match="--source-pairing next"):
            export(copy, tmp_path / form, form)
    np.testing.assert_equal(rlds(store, source_pairing="previous"), (np.float32(TARGETS[1:]), [2, 4, 8]))
    export(store, tmp_path / "told", source_pairing="next")
    np.testing.assert_equal(transitions(tmp_path / "told"), (np.float32(TARGETS[:-1]), [1, 2, 4]))


def test_push_t_is_known_to_store_the_next_action(tmp_path):
    buffer = ReplayBuffer.create()
    buffer.add_episode(dict.fromkeys(("state", "keypoint", "n_contacts"), STATE) | {"action": TARGETS})
    assert np.allclose(transitions(buffer.save_to_path(tmp_path / "pusht.zarr"))[0], TARGETS[:-1])


def test_units_are_converted_only_within_their_kind():
    assert conversion("mm/s", "m/s") == (0.001, 0) and conversion("Degrees", "deg") == (1, 0)
    assert conversion("0.08 open to 0 closed", "0 open to 1 closed") == (-12.5, 1)
    assert not any(conversion(unit, "rad") for unit in ("m", "rad/s", "ticks", "1 open to 1 closed"))
    with pytest.raises(OptionError, match="has 3 columns"):
        column_units("state", "2*deg", 3)
