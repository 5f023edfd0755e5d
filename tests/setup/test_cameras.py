"""`recorder calibrate board` and `calibrate cameras`, as a user runs them."""

import datetime
import math
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

from recorder.bus.messages import Sample
from recorder.bus.sockets import Subscriber, device_address
from recorder.client import Client
from recorder.client.playback import go_to
from recorder.rig.file import load_rig
from recorder.rig.text import RigError
from recorder.setup.cameras import tour
from recorder.vision.board import find_corners
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, SIM_ARM, Daemon, recorder, wait_for
from tests.vision.support import BOX, START, errors, placement

MOVE = ("calibrate", "cameras", "--move", "--yes")


def camera(name, seed, *, is_mounted, sim="", keys=""):
    pose, distortion = placement(seed, is_mounted=is_mounted)
    keys += '\nmount = "robot"' * is_mounted
    sim = f"sim = {{ pose = {pose}, distortion = {distortion}, noise_levels = 3, delay_s = 0.06{sim} }}"
    return f'[devices.{name}] # ours\ndriver = "sim-camera"\nfps = 6\n{PATIENT}\n{keys}\n{sim}\n'


def rig(board, *cameras, arm=""):
    safety = f"[devices.robot.safety]\n{PATIENT_SAFETY}\nhome_speed_m_s = 0.2\nhome_turn_rad_s = 0.8\n"
    robot = f'[devices.robot]\n{SIM_ARM}\n{arm}\nsim = {{ board = "{board}" }}\n{safety}'
    return f"[dataset]\n{PATIENT_DATASET}\n{''.join(cameras)}{robot}"


def settings(daemon, name):
    return load_rig(daemon.rig_file, daemon.dataset).devices[name].settings


def test_the_printed_board_has_the_stated_size_and_is_the_one_that_is_looked_for(tmp_path):
    for name in ("board.png", "board.PDF"):
        assert recorder("calibrate", "board", "--out", tmp_path / name).returncode == 0
    page = Image.open(tmp_path / "board.png")
    px_a_mm, grey = page.info["dpi"][0] / 25.4, np.array(page.convert("L"))
    assert page.width / px_a_mm <= 279.4 and page.height / px_a_mm <= 210.01
    line = np.flatnonzero(grey[round(194 * px_a_mm)] == 0)
    assert np.ptp(line) / px_a_mm == pytest.approx(175, abs=0.3)
    small = cv2.resize(grey, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    corners, pixels = find_corners(cv2.cvtColor(small, cv2.COLOR_GRAY2RGB))
    on_paper_mm = (pixels + 0.5) * 4 / px_a_mm
    assert len(corners) == 24 and np.abs(on_paper_mm - corners[:, :2] * 35 - (17, 9)).max() < 0.02
    width_pt = float((tmp_path / "board.PDF").read_bytes().split(b"/MediaBox [")[1].split()[2])
    assert width_pt / 72 * 25.4 == pytest.approx(279)
    for name, why in (("board.png", "already exists"), ("board.doc", "PDF or PNG")):
        assert why in recorder("calibrate", "board", "--out", tmp_path / name).stderr


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_fixed_camera_is_calibrated_and_then_a_bump_is_noticed_and_measured(tmp_path):
    bump = f', faults = [{{ kind = "bump", while_file = "{tmp_path}/bump" }}]'
    cameras = camera("front", 0, is_mounted=False, sim=bump), camera("eye", 0, is_mounted=True)
    with Daemon(tmp_path, rig("tool", *cameras)) as daemon:
        assert "recorder enable" in daemon.cli(*MOVE).stderr
        daemon.when_ready("enable")
        assert "--write first" in daemon.cli(*MOVE, "--check").stderr
        refused = daemon.cli(*MOVE[:-1], input="n\n")
        assert refused.returncode == 1 and daemon.device("robot")["pose"][:3] == pytest.approx(START[:3])
        done = daemon.cli(*MOVE, "--write")
        assert done.returncode == 0 and "eye needs a run of its own" in done.stdout, done.stdout + done.stderr
        assert daemon.device("robot")["pose"][:3] == pytest.approx(START[:3], abs=0.001)
    found, text = settings(daemon, "front").extrinsics, daemon.rig_file.read_text()
    metres, degrees = errors(found.pose, placement(0, is_mounted=False)[0])
    assert metres < min(0.002, 3 * found.error_m) and degrees < 0.15
    assert (
        found.frame == "base" and (datetime.date.today() - found.date).days < 2 and text.count("# ours") == 2
    )
    with Daemon(tmp_path, text) as daemon:
        assert not any("moved" in each for each in daemon.record(2)["warnings"])
        (tmp_path / "bump").touch()
        with Client(daemon.runtime) as client:
            client.observe(2, after_s=client.observe().time_s[-1] + 0.5)
        assert "front has moved since its calibration" in daemon.record(2)["warnings"][0]
        check = daemon.cli(*MOVE, "--check")
        assert check.returncode == 1 and "front: HAS MOVED" in check.stderr, check.stdout + check.stderr
        assert float(check.stderr.partition(" mm and ")[2].partition("°")[0]) == pytest.approx(1, abs=0.1)
    assert daemon.rig_file.read_text() == text


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_cropped_webcam_on_an_arm_in_joint_space_gets_its_lens_and_the_tour_keeps_its_promise(tmp_path):
    webcam = camera(
        "eye", 1, is_mounted=True, sim=", states_intrinsics = false", keys="crop = [40, 0, 600, 480]"
    )
    with Daemon(tmp_path, rig("table", webcam, arm='action = "joint"')) as daemon:
        daemon.when_ready("enable")
        inbox, poses = Subscriber(daemon.runtime, [device_address("robot")]), []
        command = [sys.executable, "-m", "recorder", *MOVE, "--write"]
        with subprocess.Popen(command, env=os.environ | daemon.env) as process:
            while process.poll() is None:
                inbox.wait(0.1)
                poses += [m.values["eef_pose"] for m in inbox.receive() if isinstance(m, Sample)]
        inbox.close()
    assert process.returncode == 0
    metres, degrees = np.transpose([errors(pose, START) for pose in poses[::5]])
    assert (
        0.05 < metres.max() < tour.REACH_M + 0.002 and 15 < degrees.max() < math.degrees(tour.TURN_RAD) + 0.1
    )
    assert min(pose[2] for pose in poses) > START[2] - 0.002
    found = settings(daemon, "eye")
    assert (found.intrinsics.fx, found.intrinsics.ppx) == pytest.approx((600, 319.5), abs=2)
    assert errors(found.extrinsics.pose, placement(1, is_mounted=True)[0])[0] < 0.002
    assert (found.extrinsics.frame, found.extrinsics.view) == ("tool", None)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_an_operator_is_told_what_is_missing_and_turns_about_one_axis_write_nothing(tmp_path):
    text = rig("table", camera("eye", 0, is_mounted=True))
    with Daemon(tmp_path, text) as daemon, Client(daemon.runtime) as operator:
        daemon.when_ready("enable")
        operator.take_control(source="replay")
        keyboard, terminal = os.openpty()
        command = [sys.executable, "-m", "recorder", "calibrate", "cameras", "--write"]
        pipes = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=os.environ | daemon.env, **pipes) as process:
            lines, here = [process.stdout.readline(), process.stdout.readline()], np.array(START)
            for step in range(1, 5):
                there = np.r_[START[:3], math.pi * math.cos(step * 0.1), math.pi * math.sin(step * 0.1), 0]
                go_to(operator, here, there)
                here = there
                lines.append(process.stdout.readline())
            os.write(keyboard, b"\n")
            assert "cannot determine its pose" in process.communicate()[1] and process.returncode == 1
        os.close(keyboard), os.close(terminal)
    assert "Views: 5. Missing: 7 more views" in lines[-1] and "a second axis: the base's x or y" in lines[-1]
    assert daemon.rig_file.read_text() == text


@pytest.mark.slow
def test_the_tour_stops_for_good_when_the_arm_is_disabled_and_never_starts_without_a_board(tmp_path):
    text = rig(
        "table",
        camera("eye", 0, is_mounted=True),
        camera("front", 0, is_mounted=False, keys="crop = [0, 0, 32, 32]"),
    )
    with Daemon(tmp_path, text) as daemon:
        daemon.when_ready("enable")
        assert "Nothing was moved: no camera sees the board" in daemon.cli(*MOVE, "--camera", "front").stderr
        assert "Did you mean `eye`" in daemon.cli(*MOVE, "--camera", "eyes").stderr
        command = [sys.executable, "-m", "recorder", *MOVE, "--write"]
        with subprocess.Popen(command, env=os.environ | daemon.env) as process:
            wait_for(lambda: math.dist(daemon.device("robot")["pose"][:3], START[:3]) > 0.01)
            daemon.call("disable")
        assert process.returncode == 1 and daemon.device("robot")["gate"] == "disabled"
    assert daemon.rig_file.read_text() == text


@pytest.mark.parametrize("carries_camera", [True, False])
def test_every_stop_of_the_tour_is_near_and_in_the_box(carries_camera):
    rng = np.random.default_rng(0)
    for _ in range(30):
        start = (*rng.uniform(BOX.workspace_min_m, BOX.workspace_max_m), *rng.uniform(-2, 2, 3))
        for stop in tour.stops(start, BOX, carries_camera=carries_camera):
            metres, degrees = errors(stop, start)
            assert metres <= 0.120001 and degrees <= 25 and stop[2] >= start[2] and not BOX.outside_m(stop)


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ('mount = "robt"', "Did you mean `robot`"),
        (
            'mount = "robot"\nextrinsics = { pose = [0, 0, 0, 0, 0, 0], view = "a.png" }',
            "while the camera was fixed",
        ),
        ("intrinsics = { width = 64, height = 48, fx = 60, fy = 60, ppx = 32, ppy = 24 }", "are for 64x48"),
        ('sync = "follower"', "has one master, and the rig has 0"),
        ('sync = "master"\n[devices.b]\ndriver = "sim-camera"\nsync = "master"', "the rig has 2"),
        ('sync = "master"\n[devices.b]\ndriver = "sim-camera"\nsync = "follower"\nfps = 15', "Set it to 30"),
    ],
)
def test_camera_keys_that_cannot_be_true_are_refused(tmp_path, keys, why):
    (tmp_path / "rig.toml").write_text(
        f'[devices.robot]\ndriver = "sim-arm"\n[devices.a]\ndriver = "sim-camera"\n{keys}'
    )
    with pytest.raises(RigError, match=why):
        load_rig(tmp_path / "rig.toml", tmp_path)
