"""The fault matrix of `ros2-arm`, against controllers that are real rclpy nodes."""

import contextlib
import os
import signal
import time

import numpy as np
from numpy.testing import assert_allclose

from recorder.bus.control import ControlError
from recorder.client import Client
from tests.model.urdfs import SIX_JOINTS
from tests.rig import wait_for
from tools.interop.ros_arm_lab import GRIPPER, OPEN_M, ORDER, POSITIONS, SAFETY, Robot, daemon_of

RATE_HZ = 100
STEP = np.linspace(0.02, 0.07, 6)  # another for each joint, so that no two can be mistaken
HAND = {"hand": {"joints": ["grip"], "interface_name": "position"}}


def refusal(daemon):
    try:
        daemon.when_ready("enable")
    except ControlError as error:
        return str(error)
    raise AssertionError("enable was not refused")


def enable(daemon):
    """A node that has come or gone is seen a moment later."""

    def is_enabled():
        with contextlib.suppress(ControlError):
            return daemon.when_ready("enable")

    daemon.call("reset")
    wait_for(is_enabled, lambda: daemon.call("enable"), 5)


def move(daemon, robot, step, gripper=0.0):
    goal = robot.joints() + step
    with Client(daemon.runtime) as client:
        client.take_control()
        client.schedule([[*goal, gripper]], [time.monotonic() + 0.6])
        robot.wait_at(goal)
        wait_for(lambda: abs(robot.set()["at"]["grip"] - OPEN_M * (1 - gripper)) < 0.001, "the gripper", 5)


def assert_silent(robot):
    heard = robot.set()["heard"]
    for _ in range(10):  # each answer takes a fiftieth of a second
        assert robot.set()["heard"] == heard


def latches(daemon, robot, cause, **fault):
    enable(daemon)
    daemon.when_ready("start")
    daemon.wait_steps(5)
    robot.set(**fault)
    status = daemon.wait_status(lambda s: s["devices"]["robot"]["gate"] == "latched" and not s["episode"], 10)
    assert cause in status["devices"]["robot"]["gate_reason"], status["devices"]["robot"]
    assert daemon.buffer().episodes[-1].status == "faulted"


def refused_controllers(daemon, robot):
    for parameters, cause in (
        (POSITIONS | {"interface_name": "velocity"}, "interface_name of /arm is velocity"),
        (POSITIONS | {"joints": [*ORDER[1:], "other"]}, "/arm commands waist"),
        ({"interface_name": "position"}, "order of the joints cannot be confirmed"),
    ):
        robot.set(controllers={"arm": parameters, **HAND})
        assert cause in (said := refusal(daemon)), said
    report = robot.set(controllers={"arm": POSITIONS, **HAND})
    assert report["heard"] == report["publishers"] == 0


def enabling_moves_nothing(daemon, robot):
    before = robot.joints()
    enable(daemon)
    wait_for(lambda: robot.set()["heard"] > 10, "commands")
    assert_allclose(robot.joints("target"), before, atol=1e-9)
    move(daemon, robot, STEP, gripper=1.0)


def reordered_states(daemon, robot):
    daemon.when_ready("start")
    robot.set(fault="reversed")
    move(daemon, robot, -STEP)
    assert daemon.call("stop")["status"] == "complete"
    assert_allclose(daemon.buffer()["robot_joint"][-1], robot.joints(), atol=0.003)


def reordered_controller(daemon, robot):
    before = robot.joints()
    latches(
        daemon,
        robot,
        "/arm has stopped or restarted",
        controllers={"arm": POSITIONS | {"joints": ORDER[::-1]}, **HAND},
    )
    assert_allclose(robot.joints("target"), before, atol=0.003)
    enable(daemon)
    move(daemon, robot, STEP)


def another_node(daemon, robot):
    latches(daemon, robot, "/lab_teleop also publishes /arm/commands", teleop="arm")
    daemon.call("reset")
    assert "/lab_teleop also publishes" in refusal(daemon)
    robot.set(teleop=None)


def nan(daemon, robot):
    latches(daemon, robot, "its position is NaN", fault="nan")
    assert_silent(robot)
    assert np.isfinite([robot.joints("target"), *daemon.buffer()["robot_joint"][:]]).all()
    robot.set(fault=None)


def frozen_publisher(daemon, robot):
    latches(daemon, robot, "stale", fault="stuck")
    assert_silent(robot)
    robot.set(fault=None)


def slow_arm_stops_at_disable(daemon, robot):
    enable(daemon)
    robot.set(speed=0.05)
    with Client(daemon.runtime) as client:
        client.take_control()
        client.schedule([[*(robot.joints() + np.eye(6)[0] * 0.2), 0.0]], [time.monotonic() + 0.6])
        wait_for(lambda: (robot.joints("target") - robot.joints())[0] > 0.1, "a lead", 5)
        daemon.call("disable")
    wait_for(robot.set, "the last target")
    assert np.abs(robot.joints("target") - robot.joints()).max() < 0.03
    assert_silent(robot)
    robot.wait_at(robot.set(speed=9.0) and robot.joints("target"))


def killed_driver(daemon, robot):
    enable(daemon)
    daemon.when_ready("start")
    daemon.wait_steps(5)
    pid, before = daemon.device("robot")["pid"], robot.joints("target")
    os.kill(pid, signal.SIGKILL)
    status = daemon.wait_status(lambda s: s["ready"] and s["devices"]["robot"]["pid"] != pid)
    assert (
        status["devices"]["robot"]["gate"] == "disabled" and daemon.buffer().episodes[-1].status == "faulted"
    )
    assert_silent(robot)
    assert_allclose(robot.joints("target"), before, atol=1e-9)
    daemon.when_ready("enable")  # though its last process's publisher is still in the graph
    move(daemon, robot, -STEP)


def dead_publisher(daemon, robot):
    daemon.when_ready("start")
    daemon.wait_steps(5)
    robot.process.kill()
    daemon.wait_status(lambda s: s["devices"]["robot"]["gate"] == "latched" and not s["episode"], 10)
    assert daemon.buffer().episodes[-1].status == "faulted"


def position_controller(folder):
    keys = f'rate_hz = {RATE_HZ}\ncommand_topic = "/arm/commands"\ngripper_command_topic = "/hand/commands"'
    with (
        Robot(rate_hz=RATE_HZ, controllers={"arm": POSITIONS, **HAND}) as robot,
        daemon_of(folder, f"{keys}\n{GRIPPER}", SAFETY) as daemon,
    ):
        for case in (
            refused_controllers,
            enabling_moves_nothing,
            reordered_states,
            reordered_controller,
            another_node,
            nan,
            frozen_publisher,
            slow_arm_stops_at_disable,
            killed_driver,
            dead_publisher,
        ):
            case(daemon, robot)
            print(f"ros2-arm, {case.__name__.replace('_', ' ')}: OK", flush=True)


def trajectory_controller(folder):
    """The gripper is one of its joints, and the states' velocities are not used."""
    keys = f'rate_hz = {RATE_HZ}\ncommand_topic = "/arm/joint_trajectory"\nvelocity = false\n{GRIPPER}'
    with (
        Robot(rate_hz=RATE_HZ, controllers={"arm": {"joints": [*ORDER, "grip"]}}, has_goal=True) as robot,
        daemon_of(folder, keys, SAFETY) as daemon,
    ):
        assert "another node has given /arm a goal" in refusal(daemon)
        assert robot.set(has_goal=False)["heard"] == 0
        enabling_moves_nothing(daemon, robot)
        latches(daemon, robot, "a goal", has_goal=True)
        assert_silent(robot)
        assert "robot_joint_vel" not in daemon.buffer()
    print("ros2-arm, a trajectory controller: OK", flush=True)


def listening(folder):
    """A take needs no `enable`, and its actions are the lab's own, in the order that the controller names."""
    keys = f'rate_hz = {RATE_HZ}\naction_topic = "/arm/commands"\n{GRIPPER}'
    controllers = {"arm": POSITIONS | {"joints": ["grip", *ORDER]}}
    with (
        Robot(rate_hz=RATE_HZ, controllers=controllers, teleop="arm") as robot,
        daemon_of(folder, keys, has_urdf=False) as daemon,
    ):
        daemon.when_ready("start")
        daemon.wait_steps(60)
        assert daemon.call("stop")["status"] == "complete"
        steps, episode = daemon.buffer().get_episode(0), daemon.buffer().episodes[0]
        assert episode.control_steps == {"teleop": episode.steps} and np.ptp(steps["action"][:, 0]) > 0.03
        assert_allclose(steps["action"], np.c_[steps["robot_joint"], steps["robot_gripper"]], atol=0.01)
        assert np.abs(steps["action"][:, : len(SIX_JOINTS)] - steps["robot_joint"]).max() > 0.0005
        assert "cannot stop one that another program drives" in daemon.cli("disable").stdout
        with Client(daemon.runtime) as client:
            assert_allclose(client.observe()["action"][-1, :6], robot.joints(), atol=0.2)
        daemon.call("enable")
        assert robot.set()["publishers"] == 1
        daemon.when_ready("start")
        robot.set(teleop=None)
        daemon.wait_status(lambda status: not status["episode"], 10)
        assert "nobody publishes /arm/commands" in daemon.buffer().episodes[-1].reason
    print("ros2-arm, listening: OK", flush=True)


def doctor(folder):
    """It names a controller that `enable` would refuse, and publishes nothing."""
    keys = f'rate_hz = {RATE_HZ}\ncommand_topic = "/arm/commands"'
    with Robot(rate_hz=RATE_HZ, controllers={"arm": POSITIONS | {"interface_name": "effort"}}) as robot:
        daemon = daemon_of(folder, keys, SAFETY)
        said = daemon.cli("doctor", "--config", daemon.rig_file)
        assert said.returncode and "interface_name of /arm is effort" in " ".join(said.stdout.split()), said
        assert robot.set()["heard"] == 0
    print("ros2-arm, doctor: OK", flush=True)
