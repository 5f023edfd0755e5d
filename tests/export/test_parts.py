"""An arm, a hand and a base, through everything that reads a dataset."""

import json
from pathlib import Path

import numpy as np
import pytest

from recorder.console.review_plots import columns
from recorder.curate.jumps import first_jump
from recorder.curate.merge import merge_datasets
from recorder.export.formats.rlds.features import blocks_of, features_of
from recorder.export.make_plan import make_plan
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.policy.matching import read_contract
from recorder.policy.translation import Translator
from recorder.rig.arrays import part_array
from recorder.schema.action_space import ActionSpace
from recorder.schema.arrays import Declaration
from recorder.schema.errors import DatasetError, ExportError
from recorder.schema.limits import JointLimits, Limits, VelocityLimits
from recorder.schema.parts import GripperPart, JointsPart, PosePart, VelocityPart
from recorder.store import ReplayBuffer
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.rawlog import read_streams
from recorder.store.write.writer import DatasetWriter
from recorder.train import SequenceSampler

FINGERS = tuple(f"{finger}_{n}" for finger in ("index", "middle", "ring", "thumb") for n in range(4))
ARM, GRIP = PosePart("robot"), GripperPart("robot")
HAND = JointsPart("hand", "fingers", FINGERS)
# These are a pose's names, so whatever still judged by names would take them for one.
BASE = VelocityPart("base", "velocity", ("x", "y", "z", "rx", "ry", "rz"), ("m/s",) * 3 + ("rad/s",) * 3)
PARTS, STEPS, SPEEDS = (ARM, GRIP, HAND, BASE), 40, [0.1, 0, 0, 0, 0, 0.2]
OTHER_ORDER = (BASE, HAND, ARM, GRIP)
LIMITS = {
    "robot": Limits(workspace_min_m=(-1, -1, 0), workspace_max_m=(1, 1, 1)),
    HAND.slot: JointLimits(joint_min_rad=(-0.3,) * 16, joint_max_rad=(1.6,) * 16),
    BASE.slot: VelocityLimits(),
}


def steady(part):
    """Nothing changes from step to step, and yet the base drives."""
    values = {"pose": [0.3, 0.4, 0.2, 3, 0, 0], "gripper": [0.25], "velocity": SPEEDS}
    return np.tile(values.get(part.role, 0.5 + 0.01 * np.arange(part.width)), (STEPS, 1))


def make(path, parts=PARTS, values=steady):
    action = Declaration("action", (), "float64", "action").with_parts(ActionSpace(parts))
    declared = [Declaration("timestamp", (), "float64", "clock"), *map(part_array, parts), action]
    layout = Layout(30, tuple(ArraySpec(d.key, d.shape, d.dtype, attrs=d.attrs()) for d in declared))
    with DatasetWriter(path, layout) as writer:
        about = {"task": "fetch", "operator": "", "software_version": "0", "started_unix_s": 0}
        writer.begin(episode_id=path.name, rig={}, devices={"robot": {"gripper_width_m": 0.1}}, **about)
        for step in range(STEPS):
            data = {part.key: values(part)[step] for part in parts}
            writer.append(data | {"timestamp": step / 30, "action": np.hstack([*data.values()])}, {})
        writer.finish(status="complete", counts={}, warnings=())
    return path


def export(source, out, kind="zarr", **options):
    export_dataset(source, kind, out, ExportOptions(**options), quiet=True)
    return out


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return make(tmp_path_factory.mktemp("parts") / "all")


@pytest.mark.parametrize("parts", [PARTS, (HAND,), (BASE,)], ids=["all", "hand", "base"])
def test_lerobot_has_every_part_under_the_drivers_names(tmp_path, parts):
    pq = pytest.importorskip("pyarrow.parquet")
    source = make(tmp_path / "source", parts)
    assert ReplayBuffer(source).declarations.observation_keys() == [part.key for part in parts]
    out = export(source, tmp_path / "out", "lerobot")
    features = json.loads((out / "meta/info.json").read_text())["features"]
    table = pq.read_table(next(out.glob("data/*/*.parquet")))
    assert [name for name in features if name.startswith("observation")] == ["observation.state"]
    for name in ("action", "observation.state"):
        assert features[name]["names"] == [f"{p.device}_{column}" for p in parts for column in p.columns]
        np.testing.assert_allclose(table[name].to_pylist(), np.hstack([*map(steady, parts)]), rtol=1e-6)
    assert [each.part for each in read_contract(out).parts] == list(parts)


def test_groot_is_told_of_every_part(dataset, tmp_path):
    pytest.importorskip("pyarrow")
    told = json.loads((export(dataset, tmp_path / "out", "lerobot-v2") / "meta/modality.json").read_text())
    assert told["state"] == told["action"]
    spans = [told["action"][name] for name in ("robot_gripper", "hand_fingers", "base_velocity")]
    assert [(span["start"], span["end"]) for span in spans] == [(6, 7), (7, 23), (23, 29)]


def test_umi_refuses_what_it_cannot_hold(dataset, tmp_path):
    with pytest.raises(ExportError, match="no place for `fingers` of hand, `velocity` of base"):
        export(dataset, tmp_path / "refused", "umi")


def test_only_a_pose_has_a_rotation_and_a_shifted_velocity_ends_at_zero(dataset, tmp_path):
    written = ReplayBuffer(export(dataset, tmp_path / "out", rotation="quat", action_shift=2))
    actions = written["action"][:]
    assert actions.shape == (STEPS, 7 + 1 + 16 + 6) and (actions[:, 8:24] == steady(HAND)).all()
    assert (actions[:-2, 24:] == SPEEDS).all() and not actions[-2:, 24:].any()
    assert written.declarations.stored_space.rate_columns == list(range(24, 30))


def test_padding_has_no_velocity(dataset):
    sampler = SequenceSampler(dataset, 4, pad_before=1, pad_after=2)
    first, last = sampler.sample_batch([0, len(sampler) - 1])["action"]
    assert first[:, 23].tolist() == [0, 0.1, 0.1, 0.1] and last[:, 23].tolist() == [0.1, 0.1, 0, 0]
    assert (last[:, 7:23] == steady(HAND)[:4]).all() and (sampler[len(sampler) - 1]["action"] == last).all()
    plan = make_plan(dataset)
    (actions,) = blocks_of(plan, plan.clips[0], "steps/action", features_of(plan)["steps/action"])
    assert actions[-2:, 23] == pytest.approx([0.1, 0]) and actions[-1, 7] == 0.5


@pytest.mark.slow  # it imports torch
def test_a_torch_dataset_pads_with_no_velocity(dataset):
    samples = pytest.importorskip("recorder.train.torch").SequenceDataset(
        dataset, horizon=4, pad_after=2, rotation="6d"
    )
    last = samples[len(samples) - 1]
    assert list(last["obs"]) == [part.key for part in PARTS]
    assert last["action"][:, 26].tolist() == pytest.approx([0.1, 0.1, 0, 0])


def test_diffusion_policys_loader_pads_with_no_velocity(tmp_path):
    pytest.importorskip("zarr")
    from recorder.export.formats.diffusion_policy.dataset import RecordedDataset

    out = export(make(tmp_path / "source", (BASE,)), tmp_path / "out", "diffusion-policy")
    config = (out / "task/recorded.yaml").read_text()
    assert "RecordedDataset" in config and "velocity_columns: [0, 1, 2, 3, 4, 5]" in config
    shapes = {"obs": {}, "action": {"shape": [6]}}
    samples = RecordedDataset(shapes, str(out), horizon=3, pad_after=1, velocity_columns=range(6))
    assert samples[len(samples) - 1]["action"][:, 0] == pytest.approx([0.1, 0.1, 0])


def test_a_steady_velocity_is_motion_and_so_is_one_finger(dataset, tmp_path):
    (clip,) = make_plan(dataset, ExportOptions(trim_idle=True, max_pause_s=0.2)).clips
    assert len(clip) == STEPS

    def one_finger(part):
        values = steady(part) * (not part.is_rate)
        values[20:, -1] += 0.02 * (part is HAND)
        return values

    (clip,) = make_plan(make(tmp_path / "a", values=one_finger), ExportOptions(trim_idle=True)).clips
    assert clip.steps == range(19 - 8, 21 + 8)


def test_a_finger_can_jump_and_a_velocity_cannot(dataset):
    buffer, gaps_s = ReplayBuffer(dataset), np.full(STEPS - 1, 1 / 30)
    actions, space = buffer["action"][:], buffer.declarations.action_space
    actions[10:, 23:] *= -10
    assert first_jump(actions, gaps_s, space, buffer.episodes[0]) is None
    actions[30:, 9] += 1
    assert first_jump(actions, gaps_s, space, buffer.episodes[0]) == (30, "1.00 rad of a joint in 0.033 s")


def test_every_column_of_two_large_hands_is_plotted_beside_its_state(tmp_path):
    hands = [JointsPart(side, "fingers", tuple(f"f{n}" for n in range(33))) for side in ("left", "right")]
    buffer = ReplayBuffer(make(tmp_path / "a", (*hands, BASE)))
    plots = columns(buffer.declarations, lambda key: buffer[key][:])
    assert [plot.name for plot in plots] == list(buffer["action"].attrs["columns"])
    assert all((plot.traces["action"] == plot.traces["state"]).all() for plot in plots)


def test_a_union_has_every_part_and_knows_what_each_episode_lacked(dataset, tmp_path):
    merge_datasets([make(tmp_path / "less", (BASE, ARM)), dataset], tmp_path / "both", union=True, quiet=True)
    both = ReplayBuffer(tmp_path / "both")
    assert both.declarations.action_space.parts == PARTS
    assert both["action"][0].tolist() == [*steady(ARM)[0], *[0] * 17, *SPEEDS]
    assert [list(episode.absent) for episode in both.episodes] == [["hand", "robot_gripper"], []]
    other = make(tmp_path / "other", (JointsPart("hand", "fingers", FINGERS[::-1]),))
    with pytest.raises(DatasetError, match="Cannot merge"):
        merge_datasets([other, dataset], tmp_path / "refused", union=True, quiet=True)


@pytest.fixture(scope="module")
def translate(dataset, tmp_path_factory):
    """For a rig that has the same devices in another order."""
    buffer, contract = ReplayBuffer(dataset), read_contract(export(dataset, tmp_path_factory.mktemp("out")))
    translator = Translator(contract, buffer.declarations, ActionSpace(OTHER_ORDER), {}, LIMITS)

    def translate(changed=None, values=None):
        row = np.hstack([values if part is changed else steady(part)[0] for part in PARTS])
        return translator.actions(row[None], {part.key: steady(part) for part in PARTS})[0][0]

    return translate


def test_a_policys_parts_go_to_the_devices_of_their_names(translate):
    assert translate() == pytest.approx(np.hstack([steady(part)[0] for part in OTHER_ORDER]))
    assert not translate(BASE, np.zeros(6))[:6].any(), "it may stop, although no demonstration did"


@pytest.mark.parametrize(
    ("part", "values", "said"),
    [
        (HAND, np.degrees(steady(HAND)[0]), "for hand, index_0 is 28.65.*like degrees"),
        (BASE, [100, 0, 0, 0, 0, 0.2], "for base, x is 100.*like millimetres a second"),
        (BASE, [0.1, 0, 0, 0, 0, 11.5], "for base, rz is 11.5.*like degrees a second"),
        (BASE, [0.1, -0.9, 0, 0, 0, 0.2], "for base, y is -0.9.*still normalised"),
        (GRIP, [25], "for robot, the gripper runs from 0 to 1.*percent"),
    ],
)
def test_a_policy_in_other_units_is_refused(translate, part, values, said):
    with pytest.raises(ValueError, match=said):
        translate(part, values)


def test_a_releases_raw_log_and_arrays_describe_the_same_arm():
    folder = Path(__file__).parents[1] / "released/archived/rig"
    buffer = ReplayBuffer(folder)
    (command,) = (each for each in read_streams(DatasetPaths(folder), buffer.episode_ids[0]) if each.action)
    assert "parts" not in buffer["action"].attrs and command.action == buffer.declarations.action_space
    assert list(command.action.columns) == buffer["action"].attrs["columns"]
