"""A wrist camera stays on the flange when the tool's offset is changed after its calibration."""

import numpy as np
import pytest
import tomlkit
from scipy.spatial.transform import Rotation

from recorder.rig.file import load_rig
from recorder.setup.cameras import results
from recorder.vision.hand_eye import CameraFit
from tests.drivers.support import needs
from tests.rig import PATIENT, Daemon, ur_rig
from tests.vision.support import matrix
from tools.emulators.bench import Bench

pytestmark = [needs("pyrealsense2"), needs("rtde_control"), needs("pyspacemouse", "libhidapi-hidraw.so.0")]
THEN, NOW, EYE = [0, 0, 0.1, 0, 0, 0], [0.02, 0, 0.18, 0, 0, 0.5], [0, 0.06, -0.05, 0.15, 0, 0]
CAMERA = f"""[devices.eye]
driver = "realsense"
serial = "012345678901"
width = 128
height = 96
mount = "robot"
{PATIENT}
"""


def fit_at(pose):
    return CameraFit(tuple(pose), 3e-4, 5e-4, 3e-4, None, 20, 0.0, None)


def camera_in(folder, table):
    (folder / "rig.toml").write_text(table + ur_rig("127.0.0.1"))
    return load_rig(folder / "rig.toml", folder / "data").devices["eye"]


@pytest.fixture
def calibrated(tmp_path):
    keys = results.rig_keys(camera_in(tmp_path, CAMERA), fit_at(EYE), "tool", THEN, with_lens=False)
    return CAMERA + tomlkit.dumps({"devices": {"eye": keys}})


def test_a_check_does_not_take_the_new_tool_for_a_bump(tmp_path, calibrated):
    seen = np.linalg.inv(matrix(NOW)) @ matrix(THEN) @ matrix(EYE)
    pose, camera = (
        [*seen[:3, 3], *Rotation.from_matrix(seen[:3, :3]).as_rotvec()],
        camera_in(tmp_path, calibrated),
    )
    assert results.checked(camera, fit_at(pose), NOW)[0]
    assert not results.checked(camera, fit_at(EYE), NOW)[0]


def test_its_recorded_pose_is_where_it_really_is(tmp_path, calibrated):
    with Bench() as bench:
        robot, _, _ = bench.ur(), bench.realsense(), bench.spacemouse("receiver")
        with Daemon(
            tmp_path, calibrated + ur_rig(robot.host, f"tcp_offset = {NOW}"), env=bench.env()
        ) as daemon:
            daemon.record()
            true = matrix(robot.flange()) @ matrix(THEN) @ matrix(EYE)
    np.testing.assert_allclose(matrix(daemon.buffer().get_camera_poses(0, "eye")[-1]), true, atol=1e-3)
