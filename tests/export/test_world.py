"""Two arms in one frame, against matrices that scipy makes."""

import numpy as np
import pytest
from numcodecs import Blosc

from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.rig.bases import read_bases
from recorder.rig.text import RigError
from recorder.schema.action_space import ActionSpace
from recorder.schema.actions import POSE_COLUMNS, POSE_UNITS
from recorder.schema.arrays import Declaration
from recorder.schema.errors import ExportError
from recorder.schema.parts import PosePart
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout
from recorder.store.write.writer import DatasetWriter
from tests.rig import recorder
from tests.vision.support import matrix

STEPS, SIZE = 6, (24, 32)
BASES = {"left": [0.1, 0.2, 0.0, 0.0, 0.0, 0.3], "right": [0.2, -1.0, 0.05, 0.01, 0.0, 3.0]}
MOVED = BASES | {"right": [0.5, -1.0, 0.05, 0.01, 0.0, 3.0]}
ABOVE = [0.0, -0.5, 0.6, np.pi, 0.0, 0.0]  # each arm's camera, which sees a plane 10 cm above its base
BOX = {"workspace_min_m": [-0.4, -0.8, 0.02], "workspace_max_m": [0.4, -0.25, 0.5]}
LENS = {"fx": 60.0, "fy": 60.0, "ppx": 15.5, "ppy": 11.5}


def tool(step, lead_m=0.0):
    """It tilts through half a turn, where a rotation vector is apt to jump."""
    return [0.01 * step + lead_m, -0.5, 0.2, 3.1 + 0.02 * step, 0.0, 0.0]


def make(path, *takes, arms=("left", "right")):
    """An episode for each of `takes`, which gives the base poses that it stores."""
    space = ActionSpace(tuple(map(PosePart, arms)))
    declared = [
        Declaration("timestamp", (), "float64", "clock"),
        Declaration("action", (), "float64", "action").with_parts(space),
    ]
    settings, facts, encode = {}, {}, Blosc("zstd", 1).encode
    frames = {}
    for arm, camera in ((arm, f"{arm}_top") for arm in arms):
        declared += [
            Declaration(f"{arm}_eef_pose", (6,), "float64", "pose", arm, POSE_COLUMNS, POSE_UNITS),
            Declaration(camera, (*SIZE, 3), "uint8", "image", camera),
            Declaration(f"{camera}_depth", SIZE, "uint16", "depth", camera),
        ]
        settings[camera] = {"extrinsics": {"pose": ABOVE, "frame": f"{arm} base"}}
        facts[camera] = {"depth_scale_m": 0.001, "intrinsics": LENS}
        frames[camera] = encode(np.full((*SIZE, 3), 90 + 100 * arms.index(arm), np.uint8))
        frames[f"{camera}_depth"] = encode(np.full(SIZE, 500, np.uint16))
    specs = (
        ArraySpec(d.key, d.shape, d.dtype, "lossless" if d.shape[1:] else "rows", d.attrs()) for d in declared
    )
    with DatasetWriter(path, Layout(30, tuple(specs))) as writer:
        for number, bases in enumerate(takes):
            devices = settings | {arm: {"safety": BOX, "base_pose": bases.get(arm)} for arm in arms}
            texts = {"episode_id": f"take-{number}", "task": "", "operator": "", "software_version": "0"}
            writer.begin(rig={"devices": devices}, devices=facts, started_unix_s=number, **texts)
            for step in range(STEPS):
                rows = {"timestamp": number + step / 30, "action": tool(step, 0.02) * len(arms)}
                writer.append(frames | rows | {f"{arm}_eef_pose": tool(step) for arm in arms}, {})
            writer.finish(status="complete", counts={}, warnings=())
    return path


def export(source, out, format_name="zarr", **options):
    manifest = export_dataset(source, format_name, out, ExportOptions(**options), quiet=True)
    return ReplayBuffer(next(out.glob("*.zip"), out)), manifest


def assert_placed(poses, base, own):
    np.testing.assert_allclose(list(map(matrix, poses)), [matrix(base) @ matrix(p) for p in own], atol=1e-6)


UMI = {"format_name": "umi", "rename": {"left_top": "left_wrist"}}


def test_umi_has_every_pose_and_target_in_each_episodes_own_world(tmp_path):
    buffer, manifest = export(make(tmp_path / "in", BASES, MOVED), tmp_path / "out", **UMI)
    assert manifest["policy"]["in_world"] and [e["base_poses"] for e in manifest["episodes"]] == [
        BASES,
        MOVED,
    ]
    for index, bases in enumerate((BASES, MOVED)):
        found = buffer.get_episode(index)
        for n, base in enumerate(bases.values()):
            poses = np.c_[found[f"robot{n}_eef_pos"], found[f"robot{n}_eef_rot_axis_angle"]]
            assert_placed(poses, base, map(tool, range(STEPS)))
            assert_placed(found["action"][:, 7 * n :][:, :6], base, (tool(at, 0.02) for at in range(STEPS)))
            assert_placed(found[f"robot{n}_demo_start_pose"][:1], base, [tool(0)])
            assert_placed(found[f"robot{n}_demo_end_pose"][:1], base, [tool(STEPS - 1)])
            assert np.abs(np.diff(poses, axis=0)).max() < 0.1


def test_cameras_of_two_arms_make_one_cloud_in_the_box_round_both(tmp_path):
    source = make(tmp_path / "in", BASES)
    buffer, manifest = export(source, tmp_path / "out", points=256, camera_poses=True)
    cloud = buffer["point_cloud"][0]
    assert manifest["policy"]["cloud"]["frame"] == buffer["right_top_pose"].attrs["frame"] == "world"
    for grey, (arm, base) in zip((90, 190), BASES.items(), strict=True):
        own = (
            np.c_[cloud[cloud[:, 3] == grey, :3], np.ones((cloud[:, 3] == grey).sum())]
            @ np.linalg.inv(matrix(base)).T
        )
        assert len(own) > 64 and np.abs(own[:, 2] - 0.1).max() < 1e-5 and np.abs(own[:, 1] + 0.5).max() < 0.1
        assert_placed(buffer[f"{arm}_top_pose"][:1], base, [ABOVE])
        assert_placed(ReplayBuffer(source).get_camera_poses(0, f"{arm}_top")[:1], base, [ABOVE])


def test_a_cloud_is_refused_where_an_arm_has_been_moved(tmp_path):
    source = make(tmp_path / "in", BASES, MOVED)
    with pytest.raises(ExportError, match="two places for right"):
        export(source, tmp_path / "out", points=8)
    export(source, tmp_path / "out", points=8, mixed_setups=True)


@pytest.mark.parametrize(
    "options", [UMI, {"points": 8}, {"camera_poses": True}], ids=["umi", "cloud", "poses"]
)
def test_episodes_with_no_bases_are_refused_until_they_are_given(tmp_path, options):
    source = make(tmp_path / "in", {}, BASES)
    with pytest.raises(ExportError, match=r"take-0 does not say where the base of left stood.*--bases RIG"):
        export(source, tmp_path / "out", **options)
    with pytest.raises(ExportError, match="no base_pose for right"):
        export(source, tmp_path / "out", bases={"left": BASES["left"]}, **options)
    manifest = export(source, tmp_path / "out", bases=MOVED, mixed_setups=True, **options)[1]
    assert [each["base_poses"] for each in manifest["episodes"]] == [MOVED, BASES]


def test_a_copy_keeps_the_bases_that_a_rig_file_gave_it(tmp_path):
    source, file = make(tmp_path / "in", {}), tmp_path / "rig.toml"
    export(source, tmp_path / "plain")
    with pytest.raises(DatasetError, match="--bases RIG"):
        ReplayBuffer(source).get_camera_poses(0, "right_top")
    file.write_text("".join(f'[devices.{a}]\ndriver = "gone"\nbase_pose = {p}\n' for a, p in BASES.items()))
    done = recorder("export", source, "--format", "zarr", "--bases", file, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert_placed(
        ReplayBuffer(tmp_path / "out").get_camera_poses(0, "right_top")[:1], BASES["right"], [ABOVE]
    )


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ("", "has no base_pose"),
        ("base_pose = [900, 0, 0, 0, 0, 0]", "millimetres"),
        ("base_pose = [1, 0, 0]", "length 6"),
        ("base_pose = [inf, 0, 0, 0, 0, 0]", "finite"),
    ],
)
def test_a_file_with_no_bases_to_believe_is_refused(tmp_path, keys, why):
    (tmp_path / "rig.toml").write_text(f"[devices.left]\n{keys}")
    with pytest.raises(RigError, match=why):
        read_bases(tmp_path / "rig.toml")


@pytest.mark.parametrize(
    ("base", "frame"), [(None, "left base"), ([0] * 6, "left base"), (BASES["left"], "world")]
)
def test_a_lone_arms_base_is_the_world_unless_it_is_placed(tmp_path, base, frame):
    source = make(tmp_path / "in", {"left": base}, arms=("left",))
    buffer = export(source, tmp_path / "out", "umi", camera_poses=True)[0]
    assert buffer["left_top_pose"].attrs["frame"] == frame
    assert_placed(buffer["left_top_pose"][:1], base or [0] * 6, [ABOVE])
    assert_placed(buffer["robot0_demo_start_pose"][:1], base or [0] * 6, [tool(0)])
