"""What LeRobot's devices need that is not LeRobot. `make interop` runs them with the library itself."""

import math
import threading
from importlib.util import find_spec

import msgspec
import pytest

from recorder.device import DeviceError, SetupError
from recorder.model.bundled import SO101
from recorder.rig.file import load_rig
from recorder.rig.text import RigError
from recorder_drivers.lerobot.columns import Column, columns_of, values_of
from recorder_drivers.lerobot.follower import Follower, FreezeWatch
from recorder_drivers.lerobot.leader import LeRobotLeader
from recorder_drivers.lerobot.link import BLOCKED_S, FAILING_S, Link, Reading
from recorder_drivers.lerobot.options import JointOptions
from tests.drivers.support import make, until
from tests.model import urdfs

STATED = {"type": "lab", "units": "deg", "gripper_range": [70, 10], "connects_still": True}
PLUG_IN = 'type = "lab"\nunits = "deg"\ngripper = false\nconnects_still = true\n'
URDF = 'urdf = "six.urdf"\ntool_link = "tip"\n'
FEATURES = ("gripper.pos", "b.pos", "a.pos", "a.vel")


def robot(folder, keys):
    urdfs.six(folder)
    text = f'[devices.robot]\ndriver = "lerobot-robot"\n{keys}\n[devices.robot.safety]\n{urdfs.BOX}'
    (folder / "rig.toml").write_text(text)
    return load_rig(folder / "rig.toml", folder / "dataset").devices["robot"]


def columns(joints=(), **keys):
    return columns_of(msgspec.convert(STATED | keys, JointOptions), FEATURES, joints, None)


def test_an_so101_needs_only_its_type_and_any_other_arm_its_urdf(tmp_path):
    known = robot(tmp_path, 'type = "so101_follower"\nconfig = { port = "/dev/ttyACM0" }')
    assert (known.description.kinematics, known.action_space.width) == (SO101.model, 6)
    assert robot(tmp_path, PLUG_IN + URDF).description.robot.joint_names == urdfs.SIX_JOINTS


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (PLUG_IN, "Give it a `urdf`"),
        (PLUG_IN.replace('units = "deg"\n', "") + URDF, "which units lab counts in"),
        (PLUG_IN.replace("gripper = false\n", "") + URDF, "set gripper_range"),
        (PLUG_IN.replace("connects_still = true\n", "") + URDF, "Read its `connect`"),
        (PLUG_IN.replace('"deg"', '"mm"') + URDF, "waist cannot count in mm"),
        (PLUG_IN.replace('"deg"', '["deg"]') + URDF, "one for each of 6 joints"),
        (PLUG_IN.replace('"lab"', '"yam_follower"') + "config.use_degrees = false", "counts in rad"),
        ('type = "so101_follower"\nunits = "rad"', "come from its calibration"),
        ('type = "so101_follower"\njoints = ["a", "a", "b", "c", "d"]', "each joint once"),
        ('type = "so101_follower"\nconfig.disable_torque_on_disconnect = true', "never switched off"),
        ('type = "so101_follower"\nconfig.cameras = {}', "lerobot-camera"),
    ],
)
def test_nothing_is_guessed(tmp_path, keys, words):
    with pytest.raises(RigError, match=words):
        robot(tmp_path, keys)


@pytest.mark.skipif(find_spec("lerobot") is not None, reason="LeRobot is installed")
def test_a_missing_library_names_the_python_key():
    with pytest.raises(SetupError, match=r"LeRobot is not installed.*`python`"):
        make(LeRobotLeader, type="so101_leader").open()


def test_values_go_by_name_into_our_units_and_back():
    found = columns(("a", "b"), units=["deg", 0.01], signs=[1, -1], offsets_rad=[0, 0.5])
    theirs = {"b.pos": 20, "gripper.pos": 25, "a.pos": 90}
    ours = values_of(found, theirs)
    assert ours == pytest.approx([math.pi / 2, 0.3, 0.75])
    assert {each.name: each.theirs(at) for each, at in zip(found, ours, strict=True)} == pytest.approx(theirs)
    assert [each.name for each in columns()] == ["b.pos", "a.pos", "gripper.pos"]
    with pytest.raises(SetupError, match=r"no `c`, but only gripper\.pos, b\.pos"):
        columns(("a", "c"))


@pytest.mark.parametrize("given", [{}, {"a": math.nan}, {"a": math.inf}, {"a": None}, {"a": "text"}])
def test_nothing_stands_in_for_a_number(given):
    with pytest.raises(DeviceError, match="a was"):
        values_of([Column("a", "rad")], given)


def test_a_failed_read_gives_nothing_and_a_second_of_them_ends_the_link():
    now_ns, values = [0], [[1.0]]
    link = Link(values.pop, 0.01, lambda: now_ns[0])
    assert link.take().values == [1.0]
    now_ns[0] = round(FAILING_S * 1e9)
    link.turn()
    assert link.take() is None and link.failed_reads == 1
    now_ns[0] += 1
    link.turn()
    with pytest.raises(DeviceError, match="cannot be read: pop from empty list"):
        link.take()


def test_a_blocked_read_blocks_nobody_and_only_the_newest_job_runs_after_it():
    now_ns, done, entered, free = [0], [], threading.Event(), threading.Event()

    def read():
        entered.set()
        return [float(free.wait(30))]

    free.set()
    link = Link(read, 0.01, lambda: now_ns[0])
    link.take(), entered.clear(), free.clear(), link.start()
    until(entered.is_set)
    link.post(lambda: done.append("target"))
    link.post(lambda: done.append("stop"))
    assert link.take() is None
    now_ns[0] = round(BLOCKED_S * 1e9) + 1
    with pytest.raises(DeviceError, match="has not returned"):
        link.take()
    free.set()
    until(link.close)
    assert done == ["stop"]


def readings(*rows):
    """The last goes on for ever."""
    rows = list(rows)
    return lambda: Reading(0, rows.pop(0) if rows[1:] else rows[0])


def follower(send):
    return Follower([Column("a", "rad"), Column("gripper", "", 100)], [0.1], send)


def test_a_stop_draws_the_target_back_and_keeps_the_grip_whatever_one_reading_says():
    arm = follower((sent := []).append)
    arm.begin(readings([0.0, 0.0]), ())
    arm.aim([0.5], 1.0)
    arm.draw_back(readings([0.45, 0.6]))
    arm.draw_back(readings([-3.0, 0.6], [0.1, 0.6]))
    arm.draw_back(readings(*[[-3.0, 0.6], [3.0, 0.6]] * 3))
    assert sent == [{"a": 0.5, "gripper": 100}, {"a": pytest.approx(0.2), "gripper": 100}]


@pytest.mark.parametrize(("measured", "start"), [([0.45, 0.6], [0.5, 1.0]), ([0.2, 0.6], [0.2, 0.6])])
def test_an_arm_that_sagged_goes_on_from_its_target_and_one_that_was_moved_does_not(measured, start):
    arm = follower(print)
    arm.begin(readings(measured), [0.5, 1.0])
    assert arm.held == start


@pytest.mark.parametrize(
    ("flex", "travel", "is_frozen"), [(0, 0.2, True), (1e-3, 0.2, False), (0, 0.05, False)]
)
def test_readings_are_frozen_only_if_none_changes_while_the_target_moves_far(flex, travel, is_frozen):
    watch = FreezeWatch()
    seen = [watch.is_frozen(n * 10**8, [0, flex * (n % 2)], [travel * (n > 0), 0]) for n in range(8)]
    assert seen == [False] * 7 + [is_frozen]


def test_a_target_that_is_changed_or_refused_is_reported():
    arm = follower(lambda action: action | {"a": min(action["a"], 0.3) / bool(action["gripper"])})
    arm.aim([0.3], 1.0)
    assert (arm.altered, arm.refusal) == (None, None)
    arm.aim([0.4], 1.0)
    arm.aim([0.2], 0.0)
    assert arm.altered == "a" and "did not take a target" in arm.refusal and arm.held == [0.4, 1.0]
