import numpy as np
import pytest

from recorder.pose import rotated
from recorder.rig.file import load_rig
from recorder.rig.text import RigError
from recorder_drivers.sim.world import scene
from recorder_drivers.sim.world.render import Renderer
from tests.device.stepped import Stepped
from tests.model import urdfs

RIG = '[devices.robot]\ndriver = "sim-arm"\nurdf = "{}.urdf"\ntool_link = "tip"\nrate_hz = 125\n'


def picture(arm, monkeypatch):
    """As another process sees it, which knows only the bundled bodies."""
    monkeypatch.delitem(scene.BODIES, arm.driver._model, raising=False)
    seen = scene.SceneReader(arm.driver.context, "robot").latest()
    return Renderer((320, 240), 0, 1, True, 0).draw([seen])[1].astype(int)


def test_it_starts_pointing_down_at_the_task_and_a_camera_sees_it_move(tmp_path, monkeypatch):
    urdfs.six(tmp_path)
    arm = Stepped(tmp_path, monkeypatch, RIG.format("six"))
    start = arm.gate.measured.pose
    assert rotated(start[3:], (0, 0, 1)) == pytest.approx((0, 0, -1), abs=0.01)
    assert start[0] > 0.3 and 0.01 < start[2] < 0.05
    before = picture(arm, monkeypatch)
    assert arm.client("claim", source="policy") is None
    assert arm.plan({1.0: (*start[:2], 0.2, *start[3:])}) is None
    arm.run(1.5, arm.alive)
    assert arm.gate.measured.pose[2] == pytest.approx(0.2, abs=0.001)
    assert np.count_nonzero(np.abs(picture(arm, monkeypatch) - before) > 50) > 500


def test_its_own_shapes_stop_it_short_of_itself(tmp_path, monkeypatch):
    urdfs.six(tmp_path)
    box = "safety = { workspace_min_m = [-1, -1, -1], workspace_max_m = [1, 1, 1] }"
    arm = Stepped(tmp_path, monkeypatch, RIG.format("six") + f'action = "joint"\n{box}')
    for velocity in ((0, -1, 0, 0, 0, 0), (0, 0, 0, 0, 2, 0), (0, 0, 2, 0, 0, 0)):
        arm.push(velocity)
        arm.run(1.2)
    arm.until(lambda: arm.gate.near, most_s=3)
    assert "came near its own" in arm.gate.near


def test_an_arm_that_cannot_point_at_the_task_starts_in_its_box_and_is_drawn(tmp_path, monkeypatch):
    urdfs.odd(tmp_path)
    arm = Stepped(tmp_path, monkeypatch, RIG.format("odd") + 'base_link = "foot"')
    assert not arm.gate.limits.outside_m(arm.gate.measured.pose)
    empty = Renderer((320, 240), 0, 1, True, 0).draw([None])[1]
    assert np.count_nonzero(picture(arm, monkeypatch) != empty) > 500


def test_a_model_beside_a_urdf_is_refused(tmp_path):
    urdfs.six(tmp_path)
    (tmp_path / "rig.toml").write_text(RIG.format("six") + 'model = "fr3"')
    with pytest.raises(RigError, match="Remove `model`"):
        load_rig(tmp_path / "rig.toml", tmp_path / "dataset")
