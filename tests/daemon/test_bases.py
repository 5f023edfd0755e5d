"""Where the rig puts its arms, and which of them may be enabled together."""

import pytest

from recorder.bus.control import ControlError
from recorder.rig.file import load_rig
from recorder.rig.text import RigError
from tests.daemon.stepped import SteppedRig
from tests.plugins import JointsArm, installed

BOX = "safety = { workspace_min_m = [-0.4, -0.8, 0.02], workspace_max_m = [0.4, -0.25, 0.5] }"
SIM, REAL = 'driver = "sim-arm"', f'driver = "ur"\nhost = "127.0.0.1"\n{BOX}'
TURNED = "\nbase_pose = [0, 2, 0, 0, 0, 1.5707963267948966]"


def stored_bases(folder, *arms):
    (file := folder / "rig.toml").write_text("".join(f"[devices.a{n}]\n{a}\n" for n, a in enumerate(arms)))
    return [arm["base_pose"] for arm in load_rig(file, folder).resolved()["devices"].values()]


@pytest.mark.parametrize(
    ("arms", "places"),
    [
        ([REAL], [(0, 0)]),
        ([SIM, SIM], [(0, 0), (1, 0)]),
        ([SIM + TURNED, SIM], [(0, 2), (0, 3)]),
        ([REAL, REAL], [None, None]),
        ([REAL, REAL + TURNED], [None, (0, 2)]),
    ],
)
def test_a_base_is_stored_only_where_it_is_known(tmp_path, arms, places):
    found = [pose and tuple(round(value, 9) for value in pose[:2]) for pose in stored_bases(tmp_path, *arms)]
    assert found == places


@pytest.mark.parametrize(
    ("pose", "said"),
    [
        ("[900, 0, 0, 0, 0, 0]", "millimetres"),
        ("[1, 0, 0, 0, 0, 180]", "degrees"),
        ("[nan, 0, 0, 0, 0, 0]", "finite"),
    ],
)
def test_a_base_pose_that_nobody_could_mean_is_refused(tmp_path, pose, said):
    with pytest.raises(RigError, match=said):
        stored_bases(tmp_path, f"{SIM}\nbase_pose = {pose}")


@pytest.fixture
def stepped(tmp_path, monkeypatch):
    rigs = []

    def make(left, right):
        text = f"[devices.left]\n{left}\nrate_hz = 125\n[devices.right]\n{right}\nrate_hz = 125\n"
        rigs.append(rig := SteppedRig(tmp_path, text, monkeypatch))
        rig.until(lambda: rig.status()["state"] != "starting")
        return rig

    yield make
    for rig in rigs:
        rig.close()


def gates(rig):
    return [puppet.gate for puppet in rig.puppets.values()]


def test_two_real_arms_that_are_not_placed_are_enabled_only_in_turn(stepped):
    rig = stepped(REAL + TURNED, REAL)
    with pytest.raises(ControlError, match=r"no base_pose for right.*calibrate bases"):
        rig.call("enable")
    assert gates(rig) == ["disabled", "disabled"]
    under_way = rig.ask("enable", arm="left")
    for _ in range(2):  # while the first is being enabled, and once it is
        with pytest.raises(ControlError, match="together"):
            rig.call("enable", arm="right")
        rig.until(under_way.is_answered)
    assert gates(rig) == ["enabled", "disabled"]
    rig.call("disable")
    rig.call("enable", arm="right")
    assert gates(rig) == ["disabled", "enabled"]


@pytest.mark.parametrize("other", [SIM, REAL + "\nbase_pose = [0, 0, 0, 0, 0, 0]"], ids=["simulated", "real"])
def test_placed_arms_are_enabled_together(stepped, other):
    rig = stepped(REAL + TURNED, other)
    rig.call("enable")
    assert gates(rig) == ["enabled", "enabled"]


BARE = f'driver = "JointsArm"\nurdf = false\nbase_pose = [0, 1, 0, 0, 0, 0]\n{BOX}'


@pytest.fixture
def bare_driver(tmp_path, monkeypatch):
    """That of a real arm which takes poses, and whose links nothing describes."""
    installed(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "plugins")
    monkeypatch.setattr(JointsArm, "servo", lambda *_: None)


@pytest.mark.parametrize(
    ("arms", "said"),
    [
        ([REAL + TURNED, BARE], r'devices\.a1: .*collide with a0.*out_of_reach = \["a0"\]'),
        ([BARE + '\nout_of_reach = ["a1"]', REAL, REAL], r'with a2.*out_of_reach = \["a1", "a2"\]'),
        ([BARE + '\nout_of_reach = ["a0"]', SIM], "a0 is no other arm"),
        ([REAL + '\nout_of_reach = ["a1"]', REAL], "has no effect"),
    ],
)
def test_an_arm_with_no_model_must_be_said_to_be_out_of_each_others_reach(tmp_path, bare_driver, arms, said):
    with pytest.raises(RigError, match=said):
        stored_bases(tmp_path, *arms)


@pytest.mark.parametrize(
    ("left", "right"),
    [(BARE + '\nout_of_reach = ["right"]', REAL + TURNED), (BARE, SIM)],
    ids=["said", "sim"],
)
def test_an_arm_with_no_model_is_enabled_beside_one_that_it_cannot_hit(bare_driver, stepped, left, right):
    rig = stepped(left, right)
    rig.call("enable")
    assert gates(rig) == ["enabled", "enabled"]
