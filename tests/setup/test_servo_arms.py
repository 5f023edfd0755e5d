"""`init`, `calibrate` and `doctor` on servo arms, as an operator at a terminal would use them."""

import json
import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from recorder.model.bundled import FR3, SO101
from recorder.model.ur import UR5E
from recorder.rig.file import load_rig
from recorder_drivers.servos.calibration import turn_in_words
from recorder_drivers.servos.gello import Gello
from tests.drivers.support import make, needs
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, recorder, wait_for
from tests.setup.buses import NEEDS_UNSHARE, init
from tools.emulators.bench import Bench
from tools.emulators.servo_bus import SO101_RANGES_RAD

pytestmark = [needs("dynamixel_sdk"), needs("scservo_sdk")]
SQUARE = math.pi / 2
UR_POSE, FRANKA_POSE = (0, -SQUARE, SQUARE, -SQUARE, -SQUARE, 0), (0, 0, 0, -SQUARE, 0, SQUARE, 0)
BOX = "[devices.robot.safety]\nworkspace_min_m = [0, -0.4, 0]\nworkspace_max_m = [0.5, 0.4, 0.5]\n"


def guided(arm, pose, ranges, *arguments, sloppy=0.08):
    """Does what each instruction says, a little inexactly. Returns the exit code and the output."""
    pose, printed = np.array(pose, float), ""
    command = [sys.executable, "-m", "recorder", "calibrate", *map(str, arguments)]

    def move(joint=None, gripper=None):
        arm.move(joint, gripper, seconds=0.25)
        wait_for(lambda: not arm.hand or process.poll(), "the motion")
        count = len(arm.samples)
        wait_for(lambda: len(arm.samples) > count + 2 or process.poll(), "readings")
        assert not process.returncode, printed + process.stdout.read()

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as process:
        for line in process.stdout:
            printed += line
            if turn := re.search(r"Turn .* \(servo (\d)\)", line):
                move(pose + np.eye(len(pose))[int(turn[1]) - 1] * 0.5)
            elif "each joint" in line:
                for end in np.transpose(ranges):
                    for share in (0.3, 0.6, 1):
                        move(pose + (end - pose) * share)
                    move((pose + end) / 2), move(pose)
            elif "Open the" in line or "Close it" in line:
                move(gripper=float("Close it" in line))
            elif "like this" in line or "first pose" in line:
                move(pose + sloppy)
            if "press Enter" in line:
                print(file=process.stdin, flush=True)
    return process.returncode, printed


@pytest.mark.slow
@pytest.mark.parametrize("pose", [UR_POSE, FRANKA_POSE], ids=["ur", "franka"])
def test_calibrating_a_gello_finds_its_offsets_signs_and_ranges_and_keeps_the_comments(tmp_path, pose):
    file, ranges = tmp_path / "rig.toml", np.transpose([np.subtract(pose, 1.2), np.add(pose, 1.5)])
    with Bench() as bench:
        arm = bench.gello(np.add(pose, 0.3), baud=1_000_000)
        file.write_text(
            f'# mine\n[devices.leader]\ndriver = "gello"\njoints = {len(pose)}\n{arm.rig_keys(False)}'
        )
        code, printed = guided(arm, pose, ranges, "leader", "--config", file, "--write")
    assert code == 0 and not arm.writes, printed
    options = load_rig(file, tmp_path).devices["leader"].launch().driver().options
    assert options.signs == arm.signs and file.read_text().startswith("# mine")
    assert np.cos(np.subtract(options.offsets_rad, arm.offsets_rad)) == pytest.approx(1)
    assert np.array(options.ranges_rad) == pytest.approx(ranges, abs=0.002)
    assert [
        options.closed_share(rad) for rad in (*arm.gripper_rad, np.mean(arm.gripper_rad))
    ] == pytest.approx([0, 1, 0.5], abs=0.01)


@pytest.mark.slow
def test_a_new_so101_follower_is_calibrated_by_hand_and_only_goes_limp_after_a_warning(tmp_path):
    file = tmp_path / "rig.toml"
    with Bench() as bench:
        arm = bench.so101([0.0] * 5, lerobot_calibrated=False)
        for servo in arm.servos:
            servo.write(42, round(servo.ticks).to_bytes(2, "little"))
        arm.move = (lambda move: lambda *a, **k: (wait_for(lambda: not arm.servos[0].stiff), move(*a, **k)))(
            arm.move
        )
        file.write_text(f'[devices.robot]\ndriver = "so101"\n{arm.rig_keys(False)}{BOX}')
        code, printed = guided(arm, [0.0] * 5, SO101_RANGES_RAD, "follower", "--config", file, "--write")
    assert code == 0 and printed.startswith("Hold the arm up"), printed
    assert {(write.address, write.data) for write in arm.writes} == {(40, b"\0")}
    offsets = load_rig(file, tmp_path).devices["robot"].options.offsets_rad
    assert offsets[:4] == pytest.approx(arm.offsets_rad[:4], abs=0.002)
    assert offsets[4] == pytest.approx(arm.offsets_rad[4] + 0.08, abs=0.002)


def test_a_calibration_in_which_nothing_moves_or_the_input_ends_changes_nothing(tmp_path):
    file = tmp_path / "rig.toml"
    with Bench() as bench:
        file.write_text(
            text := f'[devices.leader]\ndriver = "so101-leader"\n{bench.so101([0] * 5).rig_keys(False)}'
        )
        idle, ended = (
            recorder("calibrate", "leader", "--write", input=keys, cwd=tmp_path) for keys in ("\n" * 9, "\n")
        )
    assert idle.returncode == 1 and "Servo 1 hardly turned" in idle.stderr and "this very arm" in idle.stderr
    assert ended.returncode == 1 and "input ended" in ended.stderr and file.read_text() == text


def test_the_words_for_each_turn_match_what_the_arm_does():
    def words(joints, at):
        return turn_in_words(make(Gello, port="x", joints=joints).posture(), at)

    def rise_m(model, pose, at):
        return model.forward(np.add(pose, np.eye(len(pose))[at] * 0.01))[2] - model.forward(pose)[2]

    # Seen from its left side an arm points to the left, so an anticlockwise turn there lowers the tool.
    assert words(6, 0) == words(7, 0) == "anticlockwise, as seen from above"
    assert (
        words(6, 1) == "anticlockwise, as seen from the left side of the arm" and rise_m(UR5E, UR_POSE, 1) < 0
    )
    assert (
        words(7, 3) == "clockwise, as seen from the left side of the arm" and rise_m(FR3, FRANKA_POSE, 3) > 0
    )
    assert SO101.forward([0] * 5)[0] > 0.3  # its first pose does point ahead


@NEEDS_UNSHARE
@pytest.mark.parametrize("kind", ["gello", "so101"])
def test_init_finds_the_buses_and_moves_nothing(tmp_path, kind):
    with Bench() as bench:
        if kind == "gello":
            arms = [bench.gello(FRANKA_POSE, baud=1_000_000)]
        else:
            arms = [bench.so101([0] * 5, volts=5), bench.so101([0] * 5, volts=12)]
            arms[0].servos[0].memory[40] = arms[0].servos[0].blocked = 1
        code, printed = init(bench, tmp_path)
    assert code == 0 and not any(arm.writes for arm in arms), printed
    devices = load_rig(tmp_path / "rig.toml").devices
    assert devices["leader"].options.port == f"/dev/serial/by-id/{Path(arms[0].port).name}"
    if kind == "gello":
        assert (devices["leader"].options.baud, devices["leader"].options.joints) == (1_000_000, 7)
    else:
        assert Path(devices["robot"].options.port).name == Path(arms[1].port).name
        assert devices["robot"].settings.action == "joint" and "Enter" not in printed


@NEEDS_UNSHARE
@pytest.mark.parametrize("leads", [0, 1])
@pytest.mark.slow
def test_init_takes_the_arm_that_is_moved_for_the_leader_even_if_it_was_stiff(tmp_path, leads):
    with Bench() as bench:
        arms = [bench.so101([0] * 5, volts=5), bench.so101([0] * 5, volts=5)]
        leader, follower = arms[leads], arms[1 - leads]
        leader.servos[0].memory[40] = leader.servos[0].blocked = 1

        def only_a_wild_sample():
            follower.servos[2].wild_ticks = [700]
            wait_for(lambda: not follower.servos[2].wild_ticks, "a wild reply")

        def released_and_moved():
            leader.power(True)
            leader.place([0, 0, 0.5, 0, 0])

        code, printed = init(bench, tmp_path, only_a_wild_sample, released_and_moved)
    assert code == 0 and not any(arm.writes for arm in arms), printed
    assert "0 of the 2 arms moved" in printed and "If a leader is stiff" in printed
    devices = load_rig(tmp_path / "rig.toml").devices
    assert {name: Path(device.options.port).name for name, device in devices.items()} == {
        "leader": Path(leader.port).name,
        "robot": Path(follower.port).name,
    }


@NEEDS_UNSHARE
def test_init_never_guesses_which_arm_leads_and_names_an_arm_that_is_switched_off(tmp_path):
    with Bench() as bench:
        arms = [bench.so101([0] * 5, volts=5), bench.so101([0] * 5, volts=7.4)]
        code, printed = init(bench, tmp_path)
        assert code == 1 and "Run this in a terminal" in printed and not (tmp_path / "rig.toml").exists()
        arms[0].power(False)
        code, printed = init(bench, tmp_path)
    assert code == 1 and f"No SO-101 answers on /dev/serial/by-id/{Path(arms[0].port).name}" in printed


@pytest.mark.slow
def test_the_doctor_checks_the_buses_and_proves_an_arm_in_joint_space(tmp_path):
    start = (0.2, -0.3, 0.5, 0.9, -0.3)
    with Bench() as bench:
        leader, follower = bench.so101(np.add(start, 0.6)), bench.so101(start)
        leader.adapter_s = 0.016
        rig = f'[dataset]\npath = "data"\n{PATIENT_DATASET}\n'
        rig += f'[devices.leader]\ndriver = "so101-leader"\n{PATIENT}\n'
        rig += f'{leader.rig_keys(False)}[devices.robot]\ndriver = "so101"\nrate_hz = 50\n{PATIENT}\n'
        (tmp_path / "rig.toml").write_text(f"{rig}{follower.rig_keys(False)}{BOX}{PATIENT_SAFETY}")
        env = {"RECORDER_RUNTIME_DIR": str(tmp_path / "run")}
        result = recorder("doctor", "--move", "--yes", "--json", env=env, cwd=tmp_path)
    checks = {(each["subject"], each["check"]): each for each in json.loads(result.stdout)["checks"]}
    assert (
        checks["leader", "adapter_latency"]["status"] == "warn"
        and "latency_timer" in checks["leader", "adapter_latency"]["fix"]
    )
    assert checks["leader", "baud"]["status"] == checks["robot", "baud"]["status"] == "ok"
    assert all(checks["robot", name]["status"] != "skip" for name in ("lag", "tracking", "stop")), checks
    ticks = np.array([sample.encoders[:5] for sample in follower.samples])
    tips = np.array([SO101.forward(follower.angles([*row * math.tau / 4096, 0])[:5])[:3] for row in ticks])
    assert 0.008 < np.abs(tips - tips[0]).max() < 0.032 and (tips[:, 2] > tips[0, 2] - 0.001).all()


@pytest.mark.parametrize("name", ["gello-ur", "so101-pair", "franka"])
def test_each_example_rig_loads_and_its_home_is_in_its_box(name):
    arm = load_rig(Path(__file__).parents[2] / f"config/{name}.toml").devices["robot"]
    limits = arm.settings.safety
    assert arm.settings.action == "joint"
    assert not limits.outside_m(
        arm.launch().driver().kinematic_model().forward(limits.home_joint_rad or [0] * 5)
    )
