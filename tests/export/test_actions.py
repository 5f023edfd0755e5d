"""`export --action` and `--action-shift`, judged by kinematics that the export does not use."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

from recorder.export.options import ExportOptions
from recorder.export.run import FORMATS, export_dataset
from recorder.model.bundled import MODELS
from recorder.pose import compose, displacement
from recorder.schema.errors import ExportError
from recorder.store import ReplayBuffer
from tests.daemon.test_joint_space import arm_table, input_table, rig
from tests.drivers.support import needs
from tests.rig import SMALL_CAMERA, Daemon, recorder, ur_rig, wait_for
from tests.store.samples import as_format_1
from tools.emulators.bench import Bench
from tools.emulators.ur_arm import Mechanics

RELEASED = Path(__file__).parents[1] / "released/dataset"


def exported(source, out, format_name="zarr", **options):
    manifest = export_dataset(source, format_name, out, ExportOptions(**options), quiet=True)
    return ReplayBuffer(out) if format_name == "zarr" else None, manifest


def worst_error(poses, others):
    errors = np.array([displacement(a, b) for a, b in zip(poses, others, strict=True)])
    return max(np.linalg.norm(errors[:, :3], axis=1).max(), np.linalg.norm(errors[:, 3:], axis=1).max() / 10)


@pytest.mark.slow
@needs("rtde_control")
@needs("pyspacemouse", "libhidapi-hidraw.so.0")
def test_a_puck_on_a_real_ur10_becomes_joints_that_its_own_calibration_turns_back_into_the_poses(tmp_path):
    tool, joint = (0.02, 0.03, 0.18, 0.1, 0.0, 0.3), (1.3, -1.2, 2.5, -2.87, -1.57, 5.9)
    with Bench() as bench:
        robot, puck = bench.ur(model="ur10e", joint=joint, pendant_tcp=tool), bench.spacemouse()
        text = ur_rig(robot.host, "rate_hz = 125").replace("[-0.4, -0.8, 0.02]", "[-1, -1, -1]")
        with Daemon(tmp_path, text, env=bench.env()) as daemon:
            daemon.start()
            puck.push(x=1.0, z=0.6, yaw=1.0)
            wait_for(lambda: robot.joint()[5] < 5.2, "the wrist to turn")
            puck.release()
            daemon.call("stop")
    poses = daemon.buffer()["action"][:]
    buffer, manifest = exported(daemon.dataset, tmp_path / "joint", action="joint")
    joints, true_arm = buffer["action"][:], Mechanics("ur10e")
    assert worst_error([compose(true_arm.forward(each), tool) for each in joints], poses) < 0.0002
    assert (
        np.abs(np.diff(joints, axis=0)).max() < 0.3 and np.abs(joints - buffer["robot_joint"][:]).max() < 0.3
    )
    how = manifest["action"]["arms"]["robot"]
    assert (how["from"], how["to"], how["model"]) == ("pose", "joint", "UR10e") and "inverse" in how["method"]

    def as_the_first_release_wrote_it(record):
        del record["devices"]["robot"]["controller"]
        return record

    as_format_1(daemon.dataset, as_the_first_release_wrote_it)
    again, manifest = exported(daemon.dataset, tmp_path / "fitted", action="joint")
    assert (again["action"][:] == joints).all() and "fitted" in manifest["action"]["arms"]["robot"][
        "model_from"
    ]


@needs("ur_analytic_ik")
def test_the_released_dataset_converts_and_converts_back(tmp_path):
    import ur_analytic_ik

    shutil.copytree(RELEASED, tmp_path / "source")
    result = recorder(
        "export",
        tmp_path / "source",
        "--format",
        "zarr",
        "--all",
        "--action",
        "JOINT",
        "--out",
        tmp_path / "joint",
    )
    assert result.returncode == 0 and "UR5e" in result.stdout + result.stderr, result.stderr
    buffer = ReplayBuffer(tmp_path / "joint")
    poses = ReplayBuffer(RELEASED)["action"][: buffer.n_steps]  # its last episode was never finished
    tips = [
        (ur_analytic_ik.ur5e.forward_kinematics(*row[:6]) @ [0, 0, 0.12, 1])[:3]
        for row in buffer["action"][:]
    ]
    assert np.abs(tips - poses[:, :3]).max() < 1e-5 and (buffer["action"][:][:, 6] == poses[:, 6]).all()
    assert (
        buffer["action"].attrs["columns"][0] == "robot_joint_0"
        and buffer["action"].attrs["units"][0] == "rad"
    )
    back, _ = exported(tmp_path / "joint", tmp_path / "back", all=True, action="pose")
    assert back["action"][:] == pytest.approx(poses, abs=1e-6)
    with pytest.raises(ExportError, match="original dataset"):
        exported(tmp_path / "joint", tmp_path / "late", latency_s={"front": 0.01})


@pytest.fixture(scope="module")
def two_arms(tmp_path_factory):
    """An SO-101 under a leader in joint space, beside a Panda under a puck in pose space."""
    tables = arm_table("left", "so101"), input_table("sim-leader", "left")
    tables += arm_table("right", "panda", "pose"), input_table("sim-teleop", "right")
    with Daemon(
        tmp_path_factory.mktemp("two"), rig(f"[devices.camera_0]\n{SMALL_CAMERA}\n", *tables)
    ) as daemon:
        daemon.record(steps=80)
        daemon.record(steps=20)
    return daemon.dataset


@pytest.mark.slow
def test_each_arm_is_converted_by_itself_and_every_format_takes_the_result(two_arms, tmp_path):
    stored = ReplayBuffer(two_arms)["action"][:]
    joints, manifest = exported(two_arms, tmp_path / "joint", action="joint")
    poses, _ = exported(two_arms, tmp_path / "pose", action="pose")
    joints, poses = joints["action"][:], poses["action"][:]
    assert np.ptp(stored[:, 0]) > 0.05 and np.ptp(stored[:, 6]) > 0.03
    assert (joints[:, :6] == stored[:, :6]).all() and (poses[:, 7:] == stored[:, 6:]).all()
    assert manifest["action"]["arms"]["left"]["method"] == "as recorded"
    assert worst_error(map(MODELS["SO-101"].forward, stored[:, :5]), poses[:, :6]) < 0.0001
    tips = [compose(MODELS["Panda"].forward(row), (0, 0, 0.12, 0, 0, 0)) for row in joints[:, 6:13]]
    assert worst_error(tips, stored[:, 6:12]) < 0.0001
    assert np.abs(np.diff(joints[:80, 6:13], axis=0)).max() < 0.2
    assert np.abs(np.diff(poses[:80, 3:6], axis=0)).max() < math.pi / 2
    for name in FORMATS:
        action = "pose" if name == "umi" else "joint"
        assert exported(two_arms, tmp_path / name, name, action=action)[1]["keys"]["action"]["shape"] == (14,)
    with pytest.raises(ExportError, match="--action pose"):
        exported(two_arms, tmp_path / "no", "umi")
    features = json.loads((tmp_path / "lerobot/meta/info.json").read_text())["features"]
    names = features["action"]["names"]
    assert names == features["observation.state"]["names"]
    assert [names[at] for at in (0, 5, 6, 13)] == [
        *("left_shoulder_pan.pos", "left_gripper.pos", "right_joint_1.pos", "right_gripper.pos")
    ]


@pytest.mark.parametrize("options", [{}, {"rate_hz": 10}, {"action": "pose", "rotation": "6d"}])
def test_a_shift_gives_each_step_a_later_target_of_its_own_episode(two_arms, tmp_path, options):
    plain, _ = exported(two_arms, tmp_path / "plain", **options)
    shifted, manifest = exported(two_arms, tmp_path / "shifted", action_shift=2, **options)
    assert manifest["action"]["shift_steps"] == 2 and (shifted.episode_ends == plain.episode_ends).all()
    for index in range(2):
        before, after = plain.get_episode(index), shifted.get_episode(index)
        assert (after["action"][:-2] == before["action"][2:]).all() and (
            after["left_joint"] == before["left_joint"]
        ).all()
        assert (after["action"][-2] == after["action"][-1]).all()
        assert options.get("rate_hz") or (after["action"][-1] == before["action"][-1]).all()
    merged = recorder("merge", tmp_path / "plain", tmp_path / "shifted", "--out", tmp_path / "mixed")
    assert merged.returncode == 1 and "shift_steps" in merged.stderr


def test_what_cannot_be_converted_is_refused_with_the_reason(two_arms, tmp_path):
    exported(two_arms, tmp_path / "few", keys=("action", "left_joint"))
    exported(two_arms, tmp_path / "shifted", action_shift=1)
    for source, options, message in [
        (tmp_path / "few", {"action": "joint"}, "measured joints and pose of right"),
        (tmp_path / "shifted", {"action": "joint"}, "Shifted actions"),
        (two_arms, {"action": "joint", "keys": ("left_joint",)}, "none are exported"),
        (two_arms, {"action": "joints"}, "pose or joint"),
        (two_arms, {"action_shift": -1}, "from 0 to"),
    ]:
        with pytest.raises(ExportError, match=message):
            exported(source, tmp_path / "out", **options)
    shutil.copytree(two_arms, tmp_path / "other")
    as_format_1(
        tmp_path / "other", lambda record: json.loads(json.dumps(record).replace('"Panda"', '"UR5e"'))
    )
    with pytest.raises(ExportError, match="fit no arm"):
        exported(tmp_path / "other", tmp_path / "out", action="joint")
    assert not (tmp_path / "out").exists()
