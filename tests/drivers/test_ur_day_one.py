"""What a first day on a real UR brings, through the daemon and the real drivers."""

import contextlib
import math
import time
from types import SimpleNamespace

import numpy as np
import pytest

from recorder.bus.control import ControlError
from tests.drivers.support import needs
from tests.rig import Daemon, ur_rig, wait_for
from tools.emulators.bench import Bench

pytestmark = [needs("rtde_control"), needs("pyspacemouse", "libhidapi-hidraw.so.0")]
PAYLOAD = "payload_kg = 1.0\npayload_cog_m = [0, 0, 0]"


@contextlib.contextmanager
def running(folder, keys="", *, prepare=lambda robot: None, edit=lambda rig: rig, **robot):
    with Bench() as bench:
        robot, puck = bench.ur(**robot), bench.spacemouse()
        prepare(robot)
        with Daemon(folder, edit(ur_rig(robot.host, f"rate_hz = 125\n{keys}")), env=bench.env()) as daemon:
            yield SimpleNamespace(robot=robot, puck=puck, daemon=daemon)


def wide_box(rig):
    return rig.replace("[-0.4, -0.8, 0.02]", "[-2, -2, -2]").replace("[0.4, -0.25, 0.5]", "[2, 2, 2]")


def wait_gate(daemon, state):
    return daemon.wait_status(lambda s: s["devices"]["robot"]["gate"] == state)["devices"]["robot"]


def mean_force(daemon):
    daemon.record(steps=15)
    buffer = daemon.buffer()
    return buffer.get_episode(buffer.n_episodes - 1)["robot_wrench"][:, :3].mean(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "push", "words"),
    [
        ({"pose": (0.4, -0.6, 0.5, 0, math.pi, 0)}, {"y": -1}, "edge of its reach"),
        ({"joint": (math.pi / 2, -1.5, 2.0, -0.48, 0.4, 0)}, {"yaw": 1}, "wrist 2"),
        ({"joint": (1.3, -1.5, 2.0, -2.07, -1.57, 6.0)}, {"yaw": -1}, "wrist 3"),
    ],
    ids=["reach", "singularity", "joint limit"],
)
def test_the_puck_stops_short_says_why_and_backs_out(tmp_path, start, push, words):
    with running(tmp_path, edit=wide_box, **start) as rig:
        robot, daemon = rig.robot, rig.daemon
        daemon.start()
        rig.puck.push(**push)
        daemon.wait_status(
            lambda s: robot.events("protective_stop", "program_stopped") or words in str(s["notices"])
        )
        assert not robot.events("protective_stop", "program_stopped")
        wait_for(lambda: max(map(abs, robot.velocity())) < 0.002, "the arm to stop")
        assert words in daemon.device("robot")["limited_by"]
        stopped = np.array(robot.joint())
        rig.puck.push(**{axis: -value for axis, value in push.items()})
        wait_for(lambda: np.abs(robot.joint() - stopped).max() > 0.2, "the arm to back out")
        assert daemon.call("stop")["status"] == "complete"
        assert np.abs([state.joint_vel for state in robot.states()]).max() < 1.5
        assert not robot.events("protective_stop", "program_stopped")


def test_an_arm_that_stands_on_a_singularity_is_not_enabled(tmp_path):
    with running(tmp_path, edit=wide_box, joint=(1.3, -1.5, 2.0, -2.07, 0.002, 0)) as rig:
        with pytest.raises(ControlError, match=r"wrist 2.*pendant"):
            rig.daemon.call("enable")
        assert not rig.robot.events("servoL")


@pytest.mark.slow
def test_enabling_under_load_moves_neither_the_force_limit_nor_the_stored_wrench(tmp_path):
    with running(tmp_path, PAYLOAD, prepare=lambda robot: robot.set_wrench((90, 0, 0, 0, 0, 0))) as rig:
        assert mean_force(rig.daemon) == pytest.approx((90, 0, 0), abs=1)
        assert "recorder zero" in str(rig.daemon.status()["notices"])
        rig.daemon.call("disable")
        rig.daemon.when_ready("enable")
        assert len(rig.robot.events("setPayload")) == 1  # the controller already has it the second time
        rig.robot.set_wrench((110, 0, 0, 0, 0, 0))
        assert "over max_force_n" in wait_gate(rig.daemon, "latched")["gate_reason"]


def test_a_centre_of_gravity_of_zero_reaches_the_controller(tmp_path):
    with running(tmp_path, PAYLOAD, prepare=lambda robot: robot.mount_payload(1, (1, 0, 0, 0.1))) as rig:
        rig.daemon.record(steps=3)
        stored = rig.daemon.buffer().episodes[0].devices["robot"]["controller"]
    assert (stored["payload_kg"], stored["payload_cog_m"]) == (1, [0, 0, 0])


@pytest.mark.slow
def test_zeroing_is_deliberate_is_stored_and_turns_with_the_sensor(tmp_path):
    with running(tmp_path, prepare=lambda robot: robot.drift_sensor((120, 0, 0, 0, 0, 0))) as rig:
        robot, daemon = rig.robot, rig.daemon
        with pytest.raises(ControlError, match="recorder zero"):
            daemon.call("enable")
        zeroed = daemon.cli("zero")
        assert zeroed.returncode == 0 and "120" in zeroed.stdout, zeroed.stderr
        daemon.start()
        assert "Stop the episode" in daemon.cli("zero").stderr
        start_rad = robot.joint()[5]
        rig.puck.push(yaw=1)
        wait_for(lambda: abs(robot.joint()[5] - start_rad) > 0.7, "the tool to turn")
        daemon.call("stop")
        assert "moving" in daemon.cli("zero").stderr
        rig.puck.release()
        daemon.call("disable")
        wait_for(lambda: not robot.program_running())
        pid = daemon.device("robot")["pid"]
        robot.drop_link()
        daemon.wait_status(lambda s: s["ready"] and s["devices"]["robot"]["pid"] != pid)
        assert mean_force(daemon) == pytest.approx((0, 0, 0), abs=1)
    first = daemon.buffer().get_episode(0)["robot_wrench"]
    assert np.abs(first).max() < 2
    for episode in daemon.buffer().episodes:
        assert episode.devices["robot"]["wrench_offset"] == pytest.approx((120, 0, 0, 0, 0, 0), abs=1)
        assert "flange" in episode.devices["robot"]["wrench_at"]


@pytest.mark.slow
def test_the_noise_of_a_cb3_does_not_latch_but_a_real_push_does(tmp_path):
    with running(tmp_path, model="ur10") as rig:
        since_ns = time.monotonic_ns()
        rig.daemon.record(steps=75)
        assert max(math.hypot(*state.wrench[:3]) for state in rig.robot.states(since_ns)) > 100
        rig.robot.set_wrench((0, 0, 130, 0, 0, 0))
        assert "over max_force_n" in wait_gate(rig.daemon, "latched")["gate_reason"]


def test_a_closed_script_port_is_named(tmp_path):
    with running(tmp_path, prepare=lambda robot: robot.switch_service(30003, False)) as rig:
        with pytest.raises(ControlError, match="Real-Time Client Interface"):
            rig.daemon.call("enable")
        rig.robot.switch_service(30003, True)
        rig.daemon.when_ready("enable")


@pytest.mark.slow
@pytest.mark.parametrize("how", ["disable", "latch"])
def test_stopping_from_full_speed_leaves_the_watchdog_half_its_period(tmp_path, how):
    """The controller's own stop is timed on its own terms, so that a slow host cannot change the result."""

    def fastest(rig):
        return wide_box(rig).replace('"spacemouse"', '"spacemouse"\nspeed_m_s = 0.25\nturn_rad_s = 1')

    with running(
        tmp_path, edit=lambda rig: fastest(rig).replace("watchdog_hz = 1", "watchdog_hz = 2")
    ) as rig:
        robot = rig.robot
        rig.daemon.when_ready("enable")
        rig.puck.push(z=0.3, yaw=1)
        wait_for(lambda: robot.velocity()[5] > 0.9, "full speed")
        rig.daemon.call("disable") if how == "disable" else robot.set_wrench((0, 0, 200, 0, 0, 0))
        assert wait_for(lambda: robot.events("program_stopped"))[0].values == "stopScript"
        [stop] = robot.events("servoStop")
        speed = math.hypot(*robot.states(stop.time_ns)[0].pose_vel[3:])
        assert speed / stop.values[0] < 0.05 and not robot.events("protective_stop")


@pytest.mark.slow
def test_a_paused_script_that_cannot_be_stopped_is_reported_until_it_is(tmp_path):
    with running(tmp_path) as rig:
        robot, daemon = rig.robot, rig.daemon
        daemon.when_ready("enable")
        rig.puck.push(x=1)
        wait_for(lambda: robot.flange()[0] > 0.02, "the arm to move")
        robot.local_mode(), robot.safeguard_stop()
        wait_gate(daemon, "latched")
        rig.puck.release()
        robot.clear_stop()
        daemon.wait_status(lambda s: "press Stop" in (s["devices"]["robot"]["problem"] or ""))
        assert robot.program_paused()
        robot.local_mode(False)
        daemon.wait_ready()
        assert not robot.program_paused() and not robot.program_running()


@pytest.mark.slow
def test_the_controllers_settings_are_stored_and_changes_are_named(tmp_path):
    with running(tmp_path) as rig:
        robot, daemon = rig.robot, rig.daemon
        assert not [w for w in daemon.record(steps=3)["warnings"] if "slider" in w or "earlier" in w]
        daemon.start()
        robot.set_slider(0.3), robot.reduced_mode()
        daemon.wait_status(
            lambda s: "slider is at 30%" in str(s["warnings"]) and "reduced" in str(s["warnings"])
        )
        assert "slider is at 30%" in daemon.cli("status").stdout
        robot.set_slider(1), robot.clear_stop()
        daemon.wait_status(lambda s: not s["warnings"])
        assert "slider is at 30%" in str(daemon.call("stop")["warnings"])
        daemon.call("disable")
        wait_for(lambda: not robot.program_running())
        robot.set_pendant_tool((0, 0, 0.1, 0, 0, 0))
    # The earlier episodes are read from the dataset, so a new daemon knows them too.
    with running(tmp_path, pendant_tcp=(0, 0, 0.1, 0, 0, 0)) as rig:
        for _ in range(2):
            assert "tool is [0.0, 0.0, 0.1" in str(rig.daemon.record(steps=3)["warnings"])
    first, *_, last = (episode.devices["robot"]["controller"] for episode in daemon.buffer().episodes)
    assert (first["model"], first["speed_slider"], first["speed_scaling"]) == ("UR5e", 1, 1)
    assert (first["tool"], last["tool"]) == ([0] * 6, [0, 0, 0.1, 0, 0, 0])
