import json
import math
import re
import socket
import subprocess
import sys
import time
from contextlib import closing

import msgspec
import pytest
from scipy.spatial.transform import Rotation

from recorder.device.contract import ArmContract
from recorder.device.driver import Context, DeviceError, SetupError
from recorder_drivers.ur.arm import URArm
from recorder_drivers.ur.options import UROptions
from recorder_drivers.ur.tool import Tool
from tests.drivers.support import make, needs, until
from tools.emulators.bench import Bench

pytestmark = needs("rtde_control")


@pytest.fixture
def bench():
    with Bench() as bench:
        yield bench


def opened(bench, robot, **options):
    arm = bench.enter_context(closing(make(URArm, **{"host": robot.host, "watchdog_hz": 1} | options)))
    arm.open()
    return arm


def opened_in_daemon(bench, robot, folder, started_ns):
    options = UROptions(host=robot.host, watchdog_hz=1)
    arm = bench.enter_context(closing(URArm(options, Context("robot", folder, started_ns))))
    arm.open()
    return arm


def servo_until(arm, pose, condition):
    def tick():
        arm.servo(pose)
        state = arm.read()
        return state and condition(state) and state

    return until(tick)


class TestContract(ArmContract):
    @pytest.fixture
    def driver(self, bench):
        return make(URArm, host=bench.ur().host, gripper="robotiq", watchdog_hz=1)


def test_a_script_left_by_a_dead_process_is_stopped_but_no_other_program(bench, tmp_path):
    robot, mark = bench.ur(), tmp_path / "script-robot.tmp"
    arm = opened_in_daemon(bench, robot, tmp_path, started_ns=1)
    arm.engage()
    left = mark.read_text()
    arm.release()
    until(lambda: arm.read() and not mark.exists())
    arm.close()
    robot.run_program()
    mark.write_text(left)
    opened_in_daemon(bench, robot, tmp_path, started_ns=2)
    assert robot.program_running()
    mark.write_text(left)
    opened_in_daemon(bench, robot, tmp_path, started_ns=1)
    assert not robot.program_running()


def test_a_new_tool_moves_nothing_even_when_the_state_stream_lags(bench):
    robot = bench.ur(pendant_tcp=(0.02, 0, 0.05, 0, 0, 0))
    robot.mount_payload(1.2, (1.2, 0, 0, 0))
    robot.leave_tool((0, 0.1, 0, 0, 0, 0))
    tool = [0, 0, 0.2, 0, 0, 0.5]
    arm = opened(bench, robot, tcp_offset=tool, payload_kg=1.2, payload_cog_m=[0, 0, 0.06], gain=500)
    assert {event.values for event in robot.events()} == {30004}  # no script, and no dashboard
    flange = robot.flange()
    robot.delay_stream(0.2)
    arm.engage()
    pose = arm.read().pose
    assert pose[:3] == pytest.approx((flange[0], flange[1], flange[2] - 0.2))
    assert (Rotation.from_rotvec(flange[3:]).inv() * Rotation.from_rotvec(pose[3:])).as_rotvec() == (
        pytest.approx(tool[3:])
    )
    servo_until(arm, pose, lambda _: len(robot.events("servoL")) > 20)
    assert robot.flange()[:3] == pytest.approx(flange[:3], abs=1e-9)
    assert [(e.name, e.values) for e in robot.events("setTcp", "setPayload", "setWatchdog")] == [
        ("setPayload", (1.2, 0, 0, 0.06)),
        ("setWatchdog", (1,)),
    ]

    robot.restore_link()
    target = (pose[0] + 0.01, *pose[1:])
    state = servo_until(arm, target, lambda state: state.pose[0] > target[0] - 0.001)
    sent = next(s for s in robot.states() if round(s.device_s * 1e9) == state.device_ns)
    assert (tuple(state.joint), tuple(state.joint_vel)) == sent[4:6]
    assert state.wrench[2] == pytest.approx(sent.wrench[2], abs=0.5)
    assert robot.flange()[:3] == pytest.approx((flange[0] + 0.01, *flange[1:3]), abs=0.001)
    assert robot.events("servoL")[-1].values[6:] == (0, 0, 0.002, 0.1, 500)
    for bad in ((math.nan, *target[1:]), target[:5]):
        with pytest.raises(DeviceError, match="six finite"):
            arm.servo(bad)
    arm.release()
    until(lambda: not robot.program_running())
    assert [e.name for e in robot.events("servoL", "servoStop", "watchdog")][-2:] == ["servoL", "servoStop"]


def test_the_watchdog_waits_for_the_first_servo_then_stops_a_hung_loop(bench):
    robot = bench.ur()
    arm = opened(bench, robot, watchdog_hz=3)
    arm.engage()
    time.sleep(0.5)  # longer than the watchdog's period
    state = arm.read()
    assert state.stop is None and not robot.events("watchdog")
    arm.servo(state.pose)
    until(lambda: robot.events("watchdog"))
    until(lambda: (state := arm.read()) and "protective stop" in (state.stop or ""))


@pytest.mark.slow
@pytest.mark.parametrize("program", ["paused", "playing"])
def test_after_a_protective_stop_the_old_target_is_forgotten(bench, program):
    robot = bench.ur()
    arm = opened(bench, robot)
    arm.engage()
    pose = arm.read().pose
    robot.delay_stream(0.04)  # so that the control link knows first
    servo_until(arm, pose, lambda _: len(robot.events("servoL")) > 20)
    robot.protective_stop(program)
    assert "protective stop" in servo_until(arm, pose, lambda state: state.stop).stop
    robot.restore_link()
    arm.release()
    until(lambda: robot.events("program_stopped"))
    with pytest.raises(DeviceError, match="protective stop"):
        arm.engage()
    robot.clear_stop()
    moved = (0.1, *pose[1:])
    robot.move_by_hand(moved)
    until(lambda: (state := arm.read()) and not state.stop)
    arm.engage()
    assert arm.read().stop is None
    assert robot.flange()[:3] == pytest.approx(moved[:3], abs=1e-9)
    assert len(robot.events("script")) == len(robot.events("setWatchdog")) == 2
    assert not [event for event in robot.events("dashboard") if "unlock" in event.values]


def test_a_script_that_refused_a_target_is_sent_no_more_even_if_it_plays_on(bench):
    robot = bench.ur()
    arm = opened(bench, robot)
    arm.engage()
    pose = arm.read().pose
    robot.protective_stop("paused")
    until(lambda: arm.servo(pose) or arm._program_lost_s is not None)
    robot.clear_stop()
    robot.run_program()
    since_ns = time.monotonic_ns()
    servo_until(arm, pose, lambda state: "program stopped" in (state.stop or ""))
    assert not robot.events("servoL", since_ns=since_ns)


def test_a_refused_enable_says_what_to_do(bench):
    robot = bench.ur()
    arm = opened(bench, robot)
    for cause, cure, message in (
        (robot.emergency_stop, robot.clear_stop, "emergency stop"),
        (lambda: robot.power(False), lambda: robot.power(True), "power it on"),
        (robot.local_mode, lambda: robot.local_mode(False), "Remote Control"),
        (robot.hold_registers, lambda: robot.hold_registers(False), "EtherNet/IP"),
        (lambda: robot.switch_service(29999, False), lambda: robot.switch_service(29999, True), "Dashboard"),
    ):
        cause()
        for _ in range(3):
            until(arm.read)
        with pytest.raises(DeviceError, match=message):
            arm.engage()
        cure()
    assert not robot.events("script")
    for _ in range(3):
        until(arm.read)
    arm.engage()
    assert robot.program_running()


ENGAGED_LOOP = """
import os, signal, sys, time
from pathlib import Path
from recorder.device.driver import Context, DeviceError
from recorder_drivers.ur.arm import URArm, UROptions
options = UROptions(host=sys.argv[1], watchdog_hz=1, tcp_offset=(0, 0, 0.1, 0, 0, 0))
arm = URArm(options, Context("robot", Path(sys.argv[2]), 1))
arm.open()
arm.engage()
pose = arm.read().pose
try:
    while True:
        signal.alarm(8)  # in place of the supervisor, which ends a driver that hangs
        arm.read()
        arm.servo(pose)
        time.sleep(0.002)
except DeviceError as error:
    print(error, flush=True)
    arm.close()
    os._exit(3)
"""


def engaged_process(bench, robot, folder):
    command = [sys.executable, "-c", ENGAGED_LOOP, robot.host, folder]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    bench.callback(process.kill)
    until(lambda: robot.events("servoL"))
    return process


def test_the_watchdog_alone_stops_the_robot_when_its_process_is_killed(bench, tmp_path):
    robot = bench.ur()
    engaged_process(bench, robot, tmp_path).kill()
    assert [event.values for event in until(lambda: robot.events("program_stopped"))] == ["watchdog"]


def test_a_silent_link_is_an_error_and_moves_nothing(bench, tmp_path):
    robot = bench.ur()
    flange, process = robot.flange(), engaged_process(bench, robot, tmp_path)
    robot.go_silent()
    assert f"robot at {robot.host}" in process.communicate(timeout=40)[0]
    until(lambda: not robot.program_running())
    assert robot.flange()[:3] == pytest.approx(flange[:3], abs=1e-9)


def test_a_dropped_link_moves_nothing_and_leaves_no_script_running(bench, tmp_path):
    robot = bench.ur()
    flange, process = robot.flange(), engaged_process(bench, robot, tmp_path)
    robot.drop_link()
    output = process.communicate(timeout=40)[0]
    assert process.returncode < 0 or f"robot at {robot.host}" in output  # ur-rtde may crash or hang first
    assert len(robot.events("script")) == 1  # a second one would have no watchdog
    opened_in_daemon(bench, robot, tmp_path, started_ns=1)
    until(lambda: not robot.program_running())
    assert robot.flange()[:3] == pytest.approx(flange[:3], abs=1e-9)


def test_the_emulator_outlives_a_client_that_sends_out_of_turn(bench):
    robot = bench.ur()
    for frame in (b"\0\4U\1", b"\0\0U", b"\0\3O"):  # data before its recipe; too short twice
        with socket.create_connection((robot.host, 30004), 20) as link:
            link.sendall(frame)
            assert link.recv(1) == b""
    assert len(robot.events("bad_request")) == 3 and until(opened(bench, robot).read)


@pytest.mark.parametrize(
    ("version", "message"),
    [((3, 15, 0, 0), "rate_hz = 125"), ((5, 3, 0, 0), "5.4"), ((10, 10, 0, 0), "10.11 or later")],
)
def test_a_controller_that_cannot_serve_the_rig_is_refused(bench, version, message):
    with pytest.raises(SetupError, match=message):
        opened(bench, bench.ur(version=version))


def test_a_robot_that_is_off_is_worth_retrying(bench):
    robot = bench.ur()
    robot.drop_link(stay_down=True)
    with pytest.raises(DeviceError, match="No UR controller answers") as off:
        opened(bench, robot)
    assert off.type is DeviceError


@pytest.mark.parametrize(
    "options",
    [
        {"rate_hz": 250},
        {"payload_kg": 1},
        {"tcp_offset": [0, 0, 150, 0, 0, 0]},
        {"tcp_offset": [0, 0, 0, 1e308, 0, 0]},
        {"gain": 50},
        {"lengths_m": [162.5, -425, -392.2, 133.3, 99.7, 99.6]},
    ],
)
def test_wrong_options_are_named(options):
    with pytest.raises(msgspec.ValidationError, match=next(iter(options))):
        make(URArm, host="unused", **options)


def test_the_tool_moves_at_the_speed_of_its_own_tip():
    tool = Tool(active_offset=(0, 0, 0.05, 0, 0, 0), rig_offset=(0, 0, 0.25, 0, 0, 0))
    pose, velocity = tool.measured((0, 0, 1, math.pi / 2, 0, 0), (0, 0.1, 0, 0, 0, 2))
    assert pose == pytest.approx((0, -0.2, 1, math.pi / 2, 0, 0))
    assert velocity == pytest.approx((0.4, 0.1, 0, 0, 0, 2))
    assert tool.target(pose) == pytest.approx((0, 0, 1, math.pi / 2, 0, 0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "version", "error", "named"),
    [
        ("ur10", (3, 10, 0, 0), {"base_m": (0, 0, 0.0147)}, "UR10"),
        ("ur10", (3, 10, 0, 0), {"joint_rad": (0.02, 0.01, -0.01, 0, 0, 0)}, "UR10"),
        ("ur20", (5, 4, 0, 0), {}, "UR20"),
    ],
)
def test_the_model_is_found_whatever_the_tool_and_the_calibration(bench, model, version, error, named):
    robot = bench.ur(model=model, version=version, pendant_tcp=(0.02, 0, 0.15, 0, 0.2, 0))
    robot.miscalibrate(**error)
    arm = opened(bench, robot, rate_hz=125, payload_kg=0, payload_cog_m=[0, 0, 0.1])
    arm.engage()
    assert not arm.live_findings() and arm.controller_settings()["model"] == named


def test_an_unknown_model_is_refused_until_the_rig_states_its_true_lengths(bench):
    robot = bench.ur(model="ur5", version=(5, 11, 0, 0))  # no e-Series has these lengths

    def refusal(**options):
        with closing(opened(bench, robot, **options)) as arm, pytest.raises(DeviceError) as refused:
            arm.engage()
        until(lambda: not robot.program_running())
        return str(refused.value)

    text = refusal()
    assert "no model that the recorder knows" in text
    lengths_m = json.loads(re.search(r"lengths_m = (\[.*?\])", text)[1])
    assert "lengths_m is not this arm's" in refusal(lengths_m=[lengths_m[0] + 0.05, *lengths_m[1:]])
    arm = opened(bench, robot, lengths_m=lengths_m)
    assert list(arm.kinematic_model().lengths_m) == lengths_m  # doctor asks a driver that it never enables
    arm.engage()
    assert math.dist(arm.kinematic_model().forward(robot.joint())[:3], robot.flange()[:3]) < 0.003


def test_enable_ends_a_running_program_and_no_script_comes_back_by_itself(bench):
    robot = bench.ur()
    robot.run_program()
    arm = opened(bench, robot)
    arm.engage()
    assert [event.name for event in robot.events("program_stopped", "script")] == [
        "program_stopped",
        "script",
    ]
    robot.stop_program()
    library = arm._control._rtde
    library.disconnect()
    library.reconnect()  # which it also does unasked, when its link breaks
    assert len(robot.events("script")) == 1


def test_a_restarted_driver_still_reports_the_load_that_setting_the_payload_zeroed(bench, tmp_path):
    robot = bench.ur()
    robot.set_wrench((0, 60, 0, 0, 0, 0))
    options = UROptions(host=robot.host, watchdog_hz=1, payload_kg=1, payload_cog_m=(0, 0, 0.1))
    for _ in range(2):
        with closing(URArm(options, Context("robot", tmp_path, 1))) as arm:
            arm.open()
            arm.engage()
            assert arm.read().wrench[1] == pytest.approx(60, abs=2)
    assert robot.states()[-1].wrench[1] == pytest.approx(0, abs=2)
