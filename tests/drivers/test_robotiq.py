from contextlib import closing

import pytest

from recorder.device.driver import DeviceError
from recorder_drivers.ur.robotiq import RobotiqGripper
from tests.drivers.support import until
from tools.emulators.ur import UREmulator


@pytest.fixture
def rig():
    with closing(UREmulator()) as robot, closing(RobotiqGripper(robot.host, 1.0, 0.2)) as gripper:
        gripper.open()
        yield robot, gripper


def test_it_moves_only_once_activated_and_is_activated_only_once(rig):
    robot, gripper = rig
    robot.power_gripper(True)
    assert gripper.read() == 0 and gripper.moves_to_activate()
    assert not robot.events("gripper")
    gripper.activate()
    gripper.move(0.6)
    until(lambda: gripper.read() == 0.6)
    assert not gripper.moves_to_activate()
    gripper.activate()
    assert [event.values for event in robot.events("gripper")] == [
        {"ACT": 0},
        {"ATR": 0},
        {"ACT": 1},
        {"POS": 153, "SPE": 255, "FOR": 51, "GTO": 1},
    ]


def test_faults_are_errors_and_never_positions(rig):
    robot, gripper = rig
    robot.set_gripper(STA=3, FLT=14, POS="?")
    with pytest.raises(DeviceError, match="fault 14"):
        gripper.move(1)
    with pytest.raises(DeviceError, match="cannot report POS"):
        gripper.read()
    assert gripper.moves_to_activate()
    gripper.activate()
    gripper.move(1)
    robot.drop_link()
    with pytest.raises(DeviceError, match="Lost"):
        gripper.read()
