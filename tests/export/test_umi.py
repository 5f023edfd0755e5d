import zipfile

import numpy as np
import pytest

from recorder.export.formats import umi
from recorder.export.make_plan import make_plan
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.schema.errors import ExportError
from recorder.schema.world import ORIGIN
from recorder.store import ReplayBuffer
from tests.export.samples import picture
from tests.export.trainer_samples import make_rig_dataset


def export(source, out, **options):
    manifest = export_dataset(source, "umi", out, ExportOptions(**options), quiet=True)
    return ReplayBuffer(out / "dataset.zarr.zip"), " ".join(manifest["notes"])


@pytest.fixture(scope="module")
def out(source, tmp_path_factory):
    path = tmp_path_factory.mktemp("umi") / "out"
    export(source, path, rename={"camera_0": "wrist"})
    return path


def test_the_zip_has_no_top_folder_and_flat_groups(out):
    with zipfile.ZipFile(out / "dataset.zarr.zip") as archive:
        names = archive.namelist()
    assert len(names) == len(set(names))
    assert {name for name in names if name.endswith(".zgroup")} == {".zgroup", "data/.zgroup", "meta/.zgroup"}


def test_poses_widths_and_targets_have_umis_names_and_units(source, out):
    buffer, recorded = ReplayBuffer(out / "dataset.zarr.zip"), ReplayBuffer(source).get_episode(2)
    assert buffer.episode_ends.tolist() == [24, 41, 53]
    found, pose = buffer.get_episode(1), recorded["robot_eef_pose"]
    width_m = np.maximum(0, 0.085 - 0.0085 * np.arange(17))[:, None]
    for key, wanted in {
        "robot0_eef_pos": pose[:, :3],
        "robot0_eef_rot_axis_angle": pose[:, 3:],
        "robot0_gripper_width": width_m,
        "robot0_demo_start_pose": np.tile(pose[0], (17, 1)),
        "robot0_demo_end_pose": np.tile(pose[-1], (17, 1)),
        "action": np.hstack([recorded["action"][:, :6], width_m]),
    }.items():
        np.testing.assert_allclose(found[key], wanted, atol=1e-6, err_msg=key)


def test_images_are_the_middle_square_at_224(out):
    image = ReplayBuffer(out / "dataset.zarr.zip")["camera1_rgb"][24 + 5]
    assert image.shape == (224, 224, 3)
    np.testing.assert_allclose(image[200, 200], picture(2, 5, 1)[40, 40], atol=3)
    assert (image[10, :, 0] > 150).sum() == 37  # 8 of the white corner's 16 columns, times 224 / 48


def test_a_given_size_is_kept_and_action_can_be_left_to_umi(source, tmp_path):
    keys = ("camera_1", "robot_eef_pose", "robot_gripper")
    buffer, notes = export(source, tmp_path / "out", keys=keys, image_size=(32, 24))
    assert buffer["camera0_rgb"].shape == (53, 24, 32, 3) and "action" not in buffer
    assert "camera_1 is camera0_rgb" in notes and "0.085 m" in notes


def test_arms_keep_the_rigs_order_and_a_missing_gripper_is_declared(tmp_path):
    source = make_rig_dataset(tmp_path / "source", {"right": False, "left": True}, ["right_wrist"])
    buffer, notes = export(
        source, tmp_path / "out", gripper_width_m=0.14, bases=dict.fromkeys(("left", "right"), ORIGIN)
    )
    wanted = [*np.arange(6) / 100, 0, *np.arange(6, 12) / 100, 0.88 * 0.14]
    np.testing.assert_allclose(buffer["action"][0], wanted, atol=1e-7)
    assert [buffer[f"robot{n}_eef_pos"][0][0] for n in (0, 1)] == [1, 2]
    np.testing.assert_allclose([buffer[f"robot{n}_gripper_width"][0][0] for n in (0, 1)], [0, 0.07])
    assert "right has no gripper" in notes and "no name for them: wrist_depth" in notes


@pytest.mark.parametrize(
    "options, message",
    [
        ({"rotation": "6d"}, "Leave out --rotation"),
        ({"keys": ("action",)}, "needs an arm's pose"),
        ({"keys": ("action", "robot_eef_pose")}, "Add robot_gripper"),
    ],
)
def test_what_umi_cannot_take_is_refused(source, tmp_path, options, message):
    with pytest.raises(ExportError, match=message):
        export(source, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_reading_back_notices_another_cameras_frames(source, out):
    plan = make_plan(source, ExportOptions(keys=("camera_1", "robot_eef_pose", "robot_gripper")))
    with pytest.raises(ExportError, match="camera0_rgb differs"):
        umi.check(plan, out)
