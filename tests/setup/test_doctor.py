"""`recorder doctor`, against emulated hardware and simulated faults."""

import json
import os
import shutil
import socket
import time
from pathlib import Path

import pytest

from recorder.bus.runtime import CONTROL, socket_path
from recorder.rig import arrays
from recorder.rig.file import load_rig
from recorder.setup.children import JobResult, run_jobs
from recorder.setup.doctor import checks as doctor
from recorder.setup.doctor import disk, machine
from recorder.store.format.fs import FileSystem
from recorder.store.write.writer import DatasetWriter
from recorder_drivers.ur.arm import URArm
from recorder_drivers.ur.queries import check_registers
from tests.drivers.support import make, needs, until
from tests.rig import PATIENT_DATASET, SMALL_CAMERA, Daemon, recorder
from tools.emulators.bench import Bench

realsense, ur = needs("pyrealsense2"), needs("rtde_control")
spacemouse = needs("pyspacemouse", "libhidapi-hidraw.so.0")
HEAD = f'[dataset]\npath = "data/set"\n{PATIENT_DATASET}\n'
PUCK = '[devices.teleop]\ndriver = "spacemouse"\n'
SIM_CAMERA = f"[devices.camera_0]\n{SMALL_CAMERA}\n"


def camera(name, serial, more=""):
    keys = f'driver = "realsense"\nserial = "{serial}"\nwidth = 128\nheight = 96\nfps = 15'
    return f"[devices.{name}]\n{keys}\n{more}\n"


def arm(robot):
    return (
        f'[devices.robot]\ndriver = "ur"\nhost = "{robot.host}"\nrate_hz = 125\ngripper = "robotiq"\n'
        "[devices.robot.safety]\nworkspace_min_m = [-0.4, -0.8, 0.02]\nworkspace_max_m = [0.4, -0.25, 0.5]\n"
    )


class Checkup:
    def __init__(self, folder, rig=None, *arguments, env=None):
        if rig:
            (folder / "rig.toml").write_text(rig)
        env = {"RECORDER_RUNTIME_DIR": str(folder / "run"), **(env or {})}
        self.result = recorder("doctor", "--json", *arguments, env=env, cwd=folder)
        report = json.loads(self.result.stdout or pytest.fail(self.result.stderr))
        self.checks = {f"{check['subject']} {check['check']}": check for check in report["checks"]}
        failures = [check for check in report["checks"] if check["status"] == "fail"]
        assert all(check["fix"] for check in failures)
        assert (self.result.returncode, report["ok"]) == (int(bool(failures)), not failures)

    def says(self, name, statuses, words=""):
        check = self.checks[name]
        assert check["status"] in statuses.split() and words in f"{check['text']} {check['fix']}", check


@realsense
@ur
@spacemouse
def test_a_sound_rig_passes_untouched_and_nothing_is_left_behind(tmp_path):
    with Bench() as bench:
        robot, puck, _ = bench.ur(), bench.spacemouse("receiver"), bench.realsense("1")
        puck.push(x=0.5)
        rig = HEAD + camera("camera_0", "1", "depth = true") + arm(robot) + PUCK
        checkup = Checkup(tmp_path, rig, env=bench.env())
        events = {(event.name, event.values) for event in robot.events()}
    assert events == {
        ("dashboard", "is in remote control"),
        *(("connect", p) for p in (30004, 30003, 29999, 63352)),
    }
    for name in (
        "device",
        "rate",
        "mode",
        "script_port",
        "dashboard",
        "remote_control",
        "registers",
        "gripper",
    ):
        checkup.says(f"robot {name}", "ok")
    checkup.says("camera_0 usb", "ok")
    assert "camera_0 timing" not in checkup.checks
    checkup.says("camera_0 rate", "ok warn", "of 15")
    checkup.says("teleop input", "ok", puck.path)
    checkup.says("rig dataset", "ok")
    checkup.says("rig drawing", "ok", "recorder-rig-")
    Path(checkup.checks["rig drawing"]["text"].split()[-1]).unlink()
    checkup.says("machine cpu", "ok warn", "the writer")
    checkup.says("machine disk_space", "ok warn", "minutes")
    assert "stand-ins" not in checkup.checks["machine disk_speed"]["text"]
    assert "Move the puck" in checkup.result.stderr
    assert os.listdir(tmp_path) == ["rig.toml"]


@pytest.mark.slow
@realsense
@ur
@spacemouse
def test_each_hardware_fault_is_named_with_its_fix(tmp_path):
    with Bench() as bench:
        robot, _ = bench.ur(), bench.spacemouse()
        robot.local_mode(), robot.hold_registers(), robot.protective_stop(), robot.power_gripper(False)
        robot.switch_service(30003, False), robot.set_slider(0.4)
        bench.realsense("1", usb="2.1").half_rate()
        bench.realsense("2").repeat_pixels()
        cameras = camera("slow", "1") + camera("frozen", "2") + camera("absent", "3", "optional = true")
        checkup = Checkup(tmp_path, HEAD + cameras + arm(robot) + PUCK, "--wait", "1", env=bench.env())
    checkup.says("slow usb", "fail", "USB 3")
    checkup.says("slow rate", "fail", "exposure")
    checkup.says("frozen picture", "fail", "Replug")
    checkup.says("absent device", "warn", "not connected")
    checkup.says("robot mode", "fail", "protective stop")
    checkup.says("robot remote_control", "fail", "Remote Control")
    checkup.says("robot registers", "fail", "EtherNet/IP")
    checkup.says("robot script_port", "fail", "Real-Time Client Interface")
    checkup.says("robot speed_slider", "warn", "40%")
    checkup.says("robot device", "fail", "Robotiq")
    checkup.says("teleop input", "fail", "no movement")


@ur
def test_a_running_program_is_neither_stopped_nor_probed():
    with Bench() as bench:
        robot = bench.ur()
        assert check_registers(robot.host).status == "ok"
        with socket.create_connection((robot.host, 30003)) as link:
            link.sendall(b"def theirs():\nend\n")
            until(robot.program_running)
        robot.hold_registers()  # a probe would say "fail"
        driver = make(URArm, host=robot.host, rate_hz=125)
        try:
            driver.open()
            assert {finding.check: finding.status for finding in driver.diagnose()}["registers"] == "warn"
        finally:
            driver.close()
        assert robot.program_running()


@spacemouse
def test_with_no_rig_it_checks_libraries_and_permissions(tmp_path):
    (tmp_path / "rtde_receive.py").write_text("raise ModuleNotFoundError(name='rtde_receive')")
    with Bench() as bench:  # `python -m` looks in the current folder first
        bench.spacemouse().replug(permitted=False)
        checkup = Checkup(tmp_path, env=bench.env())
    checkup.says("rig file", "skip", "recorder init")
    checkup.says("ur library", "warn", "pip install '.[ur]'")
    checkup.says("spacemouse library", "ok")
    checkup.says("spacemouse device", "fail", "udev rule")
    checkup.says("machine user", "ok warn", "runs as")


def test_a_missing_library_another_rigs_dataset_and_a_full_disk_fail(tmp_path):
    (tmp_path / "rig.toml").write_text(HEAD + SIM_CAMERA)
    rig = load_rig(tmp_path / "rig.toml")
    Path(rig.dataset.path).mkdir(parents=True)
    disk.rehearse(rig, Path(rig.dataset.path), tmp_path)
    DatasetWriter(rig.dataset.path, arrays.layout(rig)).close()
    (tmp_path / "pyrealsense2.py").write_text("raise ModuleNotFoundError(name='pyrealsense2')")
    checkup = Checkup(tmp_path, HEAD.replace("0.01", "1e9") + camera("camera_0", "1", "optional = true"))
    checkup.says("camera_0 device", "fail", "pip install '.[realsense]'")
    checkup.says("rig dataset", "fail", "new folder")
    checkup.says("machine disk_space", "fail", "min_free_gb")
    checkup.says("machine disk_speed", "skip")


def test_a_camera_that_the_cpu_cannot_encode_in_time_fails(tmp_path):
    heavy = 'driver = "sim-camera"\nwidth = 1920\nheight = 1080\nfps = 300'
    rig = HEAD.replace("0.01", "1e9") + f"[devices.camera_0]\n{heavy}\n"  # too full for the disk trial
    Checkup(tmp_path, rig).says("machine cpu", "fail", "longer than its period")


def test_a_recording_daemon_is_asked_and_left_undisturbed(tmp_path):
    flag = tmp_path / "fault"
    spare = f'[devices.spare]\n{SMALL_CAMERA}\noptional = true\n[[devices.spare.sim.faults]]\nkind = "unplug"'
    flag.touch()
    rig = f'{HEAD}{SIM_CAMERA}{spare}\nwhile_file = "{flag}"\n'
    with Daemon(tmp_path, rig) as daemon:
        episode = daemon.when_ready("start")["id"]
        checkup = Checkup(tmp_path)
        assert daemon.status()["episode"]["id"] == episode
    checkup.says("daemon status", "ok")
    checkup.says("machine priority", "warn", "ahead of")
    checkup.says("spare device", "warn", "unplugged")
    checkup.says("machine disk_speed", "skip", "episode")
    assert "camera_0 device" in checkup.checks and "camera_0 rate" not in checkup.checks
    assert "the daemon" in checkup.checks["machine cpu"]["text"]


def test_no_device_is_opened_under_a_daemon_that_does_not_answer(tmp_path, monkeypatch):
    (tmp_path / "rig.toml").write_text(HEAD + SIM_CAMERA)
    monkeypatch.setenv("RECORDER_RUNTIME_DIR", str(tmp_path))
    monkeypatch.setattr(doctor, "STATUS_TIMEOUT_S", 0.05)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as hung:
        hung.bind(socket_path(tmp_path, CONTROL))
        hung.listen()
        results = doctor.examine(tmp_path / "rig.toml", wait_s=0, say=print)
    assert [finding.status for subject, finding in results if subject in ("daemon", "camera_0")] == ["fail"]


def test_a_bad_rig_file_is_a_failure_in_plain_text(tmp_path):
    env = {"RECORDER_RUNTIME_DIR": str(tmp_path / "run")}
    result = recorder("doctor", "--config", "absent.toml", env=env, cwd=tmp_path)
    assert result.returncode == 1 and "fail  rig file: absent.toml" in result.stdout
    assert "      fix: " in result.stdout


def test_a_library_that_hangs_is_ended(tmp_path, monkeypatch):
    (tmp_path / "pyrealsense2.py").write_text("import time; time.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    reports = run_jobs({"job": {"do": "discover", "driver": "realsense", "host": None}}, tmp_path, 0.5)
    assert "hung" in reports["job"].error.what


def test_a_disk_with_a_slow_fsync_fails(tmp_path):
    class Slow(FileSystem):
        def sync(self, fd):
            super().sync(fd)
            if os.readlink(f"/proc/self/fd/{fd}").endswith(".mcap"):
                time.sleep(0.15)

    (tmp_path / "rig.toml").write_text(f"{HEAD}checkpoint_s = 0.1\n{SIM_CAMERA}")
    rig = load_rig(tmp_path / "rig.toml")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(disk, "_REHEARSAL_S", 0.2)
        figures = disk.rehearse(rig, tmp_path / "trial", tmp_path, Slow())
    assert disk.judge_speed(rig, JobResult(figures=figures)).status == "fail"
    assert disk.judge_speed(rig, JobResult(figures=figures | {"speed": 5.0})).status == "ok"


@pytest.mark.parametrize(("minutes", "status"), [(2, "fail"), (30, "warn"), (600, "ok")])
def test_space_is_judged_by_the_minutes_that_it_holds(tmp_path, minutes, status):
    bytes_s = shutil.disk_usage(tmp_path).free / 60 / minutes
    assert disk.judge_space(str(tmp_path / "new/set"), 0, bytes_s).status == status


@pytest.mark.parametrize(
    ("cores", "missing", "status"),
    [(0.3, [], "ok"), (0.7, [], "warn"), (0.9, [], "fail"), (0.3, ["c"], "skip")],
)
def test_the_cpu_is_judged_by_the_whole_rig(cores, missing, status):
    assert machine.judge_cpu({"a": {"cores": cores}, "b": {"cores": cores}}, 2, missing).status == status


def test_trying_real_time_priority_leaves_this_process_as_it_was():
    before = os.sched_getscheduler(0)
    machine.may_run_in_real_time()
    assert os.sched_getscheduler(0) == before
    assert "rtprio 40" in machine.judge_realtime(False).fix and machine.judge_realtime(True).status == "ok"
    assert "CPUWeight=" in machine.judge_realtime(False, is_weighted=True).fix
