"""The Franka Hand's driver, on a stand-in for franky."""

import sys
import threading

import pytest

from recorder.device import DeviceError
from recorder_drivers.franka import hand as module
from tests.drivers import franky_mock
from tests.rig import wait_for


@pytest.fixture
def hand(monkeypatch):
    hand = franky_mock.Hand()
    monkeypatch.setitem(sys.modules, "franky", franky_mock.franky(hand))
    yield hand
    hand.freed.set()


def enabled():
    driver = module.FrankaHand("mock", 40.0)
    driver.open()
    driver.activate()
    return driver


def follow(driver, *goals):
    for goal in goals:
        driver.move(goal)
        driver.read()
        for thread in threading.enumerate():
            if thread.name == "franka-hand":
                thread.join(10)
    return driver.read()


@pytest.mark.parametrize("object_m", [0.0, 0.01, 0.04, 0.06, 0.078])
def test_a_slow_trigger_grasps_once_and_opens_once(hand, object_m):
    driver, hand.object_m = enabled(), object_m
    squeeze = [0.03 + 0.97 * step / 20 for step in range(21)]  # a trigger may rest a little above zero
    assert follow(driver, *squeeze) == pytest.approx(1 - object_m / 0.08) and hand.now.is_grasped
    assert follow(driver, *reversed(squeeze)) == 0
    assert hand.commands == ["grasp", "move"]


def test_a_trigger_that_wavers_about_halfway_keeps_its_grip(hand):
    driver, hand.object_m = enabled(), 0.01
    follow(driver, 0.65, 0.45, 0.62, 0.43, 1.0, 0.5)
    assert hand.commands == ["grasp"] and hand.now.is_grasped


@pytest.mark.parametrize("object_m", [0.01, 0.04, 0.06, 0.078])
def test_a_grasp_outlasts_enabling_and_a_restart(hand, object_m):
    hand.hold(object_m)
    driver = enabled()
    for _ in range(2):
        position = driver.read()
        follow(driver, position, position * 0.92, position + 0.03, 1.0)
        driver.activate()
    assert hand.commands == []
    assert follow(driver, 0.0) == 0


@pytest.mark.parametrize("width_m", [0.02, 0.06])
def test_idle_fingers_that_are_told_to_stay_do_so(hand, width_m):
    hand.now.width = width_m
    driver = enabled()
    follow(driver, driver.read() + 0.01, driver.read() - 0.01)
    assert hand.commands == []


def test_a_failed_grasp_is_reported_and_can_be_tried_again(hand):
    driver, hand.grasps_fail, hand.object_m = enabled(), True, 0.04
    with pytest.raises(DeviceError, match="failed to grasp"):
        follow(driver, 1.0)
    driver.close()
    driver.open()
    driver.activate()
    hand.grasps_fail = False
    follow(driver, 1.0)
    assert hand.now.is_grasped


def test_a_stalled_command_is_reported_until_it_ends_and_nothing_queues_behind_it(hand, monkeypatch):
    hand.hold(0.02)
    driver, hand.is_obstructed = enabled(), True
    driver.move(0.0)
    driver.read()
    driver.move(1.0)
    monkeypatch.setattr(module, "_OVERDUE_S", 0.0, raising=False)
    with pytest.raises(DeviceError, match="still trying to open"):
        driver.read()
    driver.close()
    with pytest.raises(DeviceError, match="still trying to open"):
        driver.open()
    hand.freed.set()
    wait_for(lambda: all(thread.name != "franka-hand" for thread in threading.enumerate()), "its end")
    driver.open()
    assert driver.read() == 0 and hand.commands == ["move"]


def test_it_says_when_it_would_home_and_never_homes_while_it_holds_something(hand):
    hand.now.max_width = 0.0
    hand.hold(0.04)
    driver = enabled()
    assert not driver.moves_to_activate() and hand.commands == []
    follow(driver, 0.0)
    assert driver.moves_to_activate()
    driver.activate()
    assert hand.commands == ["move", "homing"] and not driver.moves_to_activate()
