import cv2
import numpy as np

from recorder.rig.file import load_rig
from recorder.setup.doctor.world import drawing

RIG = """
[devices.left]
driver = "sim-arm"
[devices.right]
driver = "sim-arm"
base_pose = [1, 0, 0, 0, 0, {yaw}]
[obstacles.post]
min_m = [0.45, -0.1, 0]
max_m = [0.55, 0, 0.6]
"""
STATE = {"joint": [1.57, -1.0, 1.5, -2.0, -1.57, 0.0], "controller": {"model": "UR5e"}}
LEFT, RIGHT, OBSTACLE = (227, 192, 152), (162, 207, 157), (196, 196, 242)


def from_above(folder, yaw, states):
    """The columns and rows of the pixels of each colour."""
    (folder / "rig.toml").write_text(RIG.format(yaw=yaw))
    found = drawing(load_rig(folder / "rig.toml", folder / "data"), states, folder / "rig.png")
    assert found.status == "ok" and str(folder / "rig.png") in found.text
    image = cv2.imread(str(folder / "rig.png"))[:560, :800].astype(int)
    return [np.argwhere(np.abs(image - each).max(axis=2) < 2)[:, ::-1] for each in (LEFT, RIGHT, OBSTACLE)]


def test_a_wrong_base_pose_shows(tmp_path):
    left, right, post = (
        np.median(at, axis=0) for at in from_above(tmp_path, 0, dict(left=STATE, right=STATE))
    )
    assert left[0] < post[0] < right[0] and abs(left[1] - right[1]) < 3
    left, right, _ = from_above(tmp_path, 3.14, dict(left=STATE, right=STATE))
    assert np.median(right[:, 1]) < np.median(left[:, 1]) - 80


def test_an_arm_that_was_not_read_is_given_no_posture(tmp_path):
    left, right, _ = from_above(tmp_path, 0, {"left": STATE})
    assert len(right) < len(left) / 50


def test_a_file_that_cannot_be_written_is_a_warning(tmp_path):
    (tmp_path / "rig.toml").write_text(RIG.format(yaw=0))
    found = drawing(load_rig(tmp_path / "rig.toml", tmp_path / "data"), {}, tmp_path / "absent/rig.png")
    assert found.status == "warn" and "--drawing" in found.fix
