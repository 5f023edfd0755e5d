"""`recorder init`, with the real libraries over emulated hardware."""

import re

import pytest

from recorder.device import Found
from recorder.rig.file import load_rig
from recorder.setup.new_rig import compose
from recorder_drivers import v4l
from recorder_drivers.opencv import OpenCVCamera
from tests.drivers.support import make, needs
from tests.rig import recorder
from tools.emulators.bench import Bench

HARDWARE = [needs("pyrealsense2"), needs("rtde_control"), needs("pyspacemouse", "libhidapi-hidraw.so.0")]


def emulated(test):
    for mark in HARDWARE:
        test = mark(test)
    return test


@emulated
def test_it_writes_what_is_connected_and_a_small_box_round_the_tool(tmp_path):
    with Bench() as bench:
        robot = bench.ur(pose=(0.3, -0.4, 0.2, 0, 3.14, 0), version=(3, 15, 0, 0))
        bench.realsense("012345678901"), bench.realsense("000000000007"), bench.spacemouse("receiver")
        result = recorder("init", "--robot", robot.host, env=bench.env(), cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        assert {(event.name, event.values) for event in robot.events()} == {("connect", 30004)}
    rig = load_rig(tmp_path / "rig.toml")
    serials = [c.options.serial for c in rig.of_kind("camera") if c.settings.driver == "realsense"]
    assert serials == ["000000000007", "012345678901"]
    assert rig.devices["teleop"].options.path is None
    arm = rig.devices["robot"]
    assert (arm.options.host, arm.options.rate_hz) == (robot.host, 125)
    assert arm.settings.safety.workspace_min_m == (0.25, -0.45, 0.198)
    assert arm.settings.safety.workspace_max_m == (0.35, -0.35, 0.3)
    assert "recorder calibrate workspace" in result.stdout
    assert [file.name for file in tmp_path.iterdir()] == ["rig.toml"]


@emulated
def test_force_replaces_the_file_and_a_robot_that_is_off_stays_as_comments(tmp_path):
    (tmp_path / "rig.toml").write_text("old")
    with Bench() as bench:
        robot, first, _ = bench.ur(), bench.spacemouse(), bench.spacemouse()
        robot.power(False)
        first.replug(permitted=False)
        result = recorder("init", "--force", "--robot", robot.host, env=bench.env(), cwd=tmp_path)
    assert result.returncode == 1
    assert "power it on" in result.stderr and "udev rule" in result.stderr
    rig = load_rig(tmp_path / "rig.toml")
    assert not rig.of_kind("arm") and f'# host = "{robot.host}"' in rig.file.read_text()
    assert [puck.options.path for puck in rig.of_kind("teleop") if puck.steers] == [first.path]


def test_it_says_what_it_could_not_look_for_and_writes_no_empty_rig(tmp_path):
    if v4l.webcams():
        pytest.skip("this machine has a webcam")
    (tmp_path / "pyrealsense2.py").write_text("raise ModuleNotFoundError(name='pyrealsense2')")
    (tmp_path / "pyspacemouse.py").write_text("import os; os.kill(os.getpid(), 9)")
    result = recorder("init", env={"PYTHONPATH": str(tmp_path)}, cwd=tmp_path)
    assert result.returncode == 1 and not (tmp_path / "rig.toml").exists()
    assert "pip install '.[realsense]'" in result.stderr
    assert "spacemouse devices: it crashed" in result.stderr and "No device was found" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ([], 1, "--force"),
        (["--out", ".", "--force"], 1, "not a file"),
        (["--out", "absent/rig.toml"], 1, "not a folder"),
        (["--robot", "my robot"], 2, "one address"),
    ],
)
def test_a_refusal_leaves_the_old_file_alone(tmp_path, arguments, code, words):
    (tmp_path / "rig.toml").write_text("mine")
    result = recorder("init", *arguments, cwd=tmp_path)
    assert (result.returncode, (tmp_path / "rig.toml").read_text()) == (code, "mine")
    assert words in result.stderr and "Traceback" not in result.stderr


def test_every_commented_example_loads_once_uncommented(tmp_path):
    odd = Found('Cam\n[devices.x]\x00"', {"path": '/dev/v4l/by-id/usb-"é\\-video-index0'})
    text = compose([("opencv", odd)], [], [], None)
    (tmp_path / "rig.toml").write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", text))
    rig = load_rig(tmp_path / "rig.toml")
    assert list(rig.devices) == ["camera_0", "robot", "teleop"]
    assert rig.devices["camera_0"].options.path == odd.options["path"]
    assert rig.dataset.goal == 500 and rig.devices["teleop"].mapping.buttons["right_long"] == "discard"


def test_webcams_go_by_a_stable_link_and_leave_out_realsense_and_metadata_nodes(tmp_path, monkeypatch):
    nodes = [("Desk", 0, 12), ("Desk", 1, 12), ("Intel(R) RealSense(TM) Depth Ca", 0, 5000)]
    nodes += [("Twin", 0, 480), ("Twin", 0, 480)]
    monkeypatch.setattr(v4l, "SYS", tmp_path / "sys")
    monkeypatch.setattr(v4l, "DEV", dev := tmp_path / "dev")
    for n, (name, index, speed) in enumerate(nodes):
        folder, usb = v4l.SYS / f"video{n}", tmp_path / f"usb{n}"
        for made in (folder, usb / "interface", dev / "v4l/by-id", dev / "v4l/by-path"):
            made.mkdir(parents=True, exist_ok=True)
        for file, text in ((folder / "name", name), (folder / "index", index), (usb / "speed", speed)):
            file.write_text(f"{text}\n")
        (folder / "device").symlink_to(usb / "interface")
        (dev / f"video{n}").touch()
        for links in ("by-id", "by-path"):
            (dev / "v4l" / links / f"link{n}").symlink_to(f"../../video{n}")
    paths = [found.options["path"] for found in OpenCVCamera.discover(None)]
    assert paths == [f"{dev}/v4l/{link}" for link in ("by-id/link0", "by-path/link3", "by-path/link4")]
    assert [make(OpenCVCamera, path=path).diagnose()[0].status for path in paths] == ["fail", "ok", "ok"]
