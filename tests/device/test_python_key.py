"""A driver that exists only in another Python environment, which the device's `python` names."""

import dataclasses
import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import msgspec
import numpy as np
import pytest

from recorder import child
from recorder.model.bundled import MODELS
from recorder.rig import arrays, describing
from recorder.rig.file import load_rig
from recorder.rig.text import RigError
from recorder.setup import service
from recorder.setup.kinematics import kinematics_of
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, Daemon, recorder, wait_for

HEAD = f'[dataset]\npath = "data"\n{PATIENT_DATASET}\n'
PYTHON = 'python = "env/bin/python"'
ARM = f"""{HEAD}[devices.robot]\ndriver = "lab-arm"\n{PYTHON}\naction = "joint"\nrate_hz = 125\n{PATIENT}
[devices.robot.safety]\n{PATIENT_SAFETY}\n"""
LEADER = f'{HEAD}[devices.leader]\ndriver = "lab-leader"\n{PYTHON}\n'


def environment(folder, *, ours=True, drivers=True):
    """Makes `folder/env`, whose `python` is a link. Returns its site-packages."""
    venv.create(folder / "env", symlinks=True)
    site = next(folder.glob("env/lib/python*/site-packages"))
    if ours:
        (site / "ours.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    if drivers:
        shutil.copy(Path(__file__).with_name("lab_drivers.py"), site)
        (info := site / "lab-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: lab\nVersion: 1\n")
        points = "lab-arm = lab_drivers:LabArm\nlab-leader = lab_drivers:LabLeader\n"
        (info / "entry_points.txt").write_text(f"[recorder.drivers]\n{points}")
    return site


def written(folder, text):
    (folder / "rig.toml").write_text(text)
    return folder / "rig.toml"


def refusal(folder, text=LEADER):
    with pytest.raises(RigError) as caught:
        load_rig(written(folder, text))
    return str(caught.value)


def script(folder, text):
    (folder / "wrapper").write_text(f"#!/bin/sh\n{text}\n")
    (folder / "wrapper").chmod(0o755)
    return LEADER.replace("env/bin/python", "wrapper")


def copy_of_ours(site):
    ours = Path(child.__file__).parents[1]
    return shutil.copytree(ours, site / "recorder", ignore=shutil.ignore_patterns("static", "*.html"))


def test_every_kind_describes_itself_there_as_it_does_here(tmp_path):
    environment(tmp_path, drivers=False)
    tables = [
        '[devices.eye]\ndriver = "sim-camera"\ndepth = true\nsim.truth = true',
        '[devices.robot]\ndriver = "sim-arm"\nmodel = "fr3"\ngripper = true\nsim.truth = true',
        '[devices.skin]\ndriver = "sim-sensor"\ngrid = [2, 3]',
        '[devices.puck]\ndriver = "sim-teleop"',
    ]
    here = load_rig(written(tmp_path, HEAD + "\n".join(tables)))
    there = load_rig(written(tmp_path, HEAD + "".join(f"{table}\n{PYTHON}\n" for table in tables)))
    assert arrays.layout(there) == arrays.layout(here)
    for name, device in there.devices.items():
        assert msgspec.structs.replace(device.description, files=()) == here.devices[name].description
    robot = there.devices["robot"].description
    assert (robot.kinematics, robot.joint_limits_rad) == ("FR3", MODELS["FR3"].joint_limits_rad)


def test_it_records_with_none_of_the_daemons_packages_and_is_not_restarted_on_other_code(tmp_path):
    site = environment(tmp_path)
    (wrong := tmp_path / "wrong").mkdir()
    (wrong / "lab_drivers.py").write_text("raise ImportError('the wrong one')")
    env = {"PYTHONPATH": str(wrong), "VIRTUAL_ENV": sys.prefix, "PYTHONUNBUFFERED": ""}
    with Daemon(tmp_path, ARM, env=env) as daemon:
        daemon.record(3)
        with open(copy_of_ours(site) / "device/driver.py", "a") as file:
            file.write("# changed\n")
        os.kill(daemon.device("robot")["pid"], signal.SIGKILL)
        daemon.wait_status(lambda status: "another release" in str(status["devices"]["robot"]["problem"]))
    facts = daemon.buffer().episodes[0].devices["robot"]
    assert (facts["host"], facts["environment"]) == (str(tmp_path / "env"), None)
    assert daemon.buffer()["robot_joint"].shape[1] == 6 and "robot says: opened" in daemon.log


@pytest.mark.parametrize("is_traced", [True, False])
def test_a_drivers_own_kinematics_are_traced_or_else_worked_out_there(is_traced, tmp_path):
    environment(tmp_path)
    arm = load_rig(written(tmp_path, ARM)).devices["robot"]
    assert arm.description.robot.is_skeleton
    if not is_traced:
        arm = dataclasses.replace(arm, description=msgspec.structs.replace(arm.description, robot=None))
    theirs, joint = kinematics_of(arm, {"controller": {}}), np.array([0.1, -1.2, 1.3, -1.4, -1.5, 0.6])
    assert list(theirs.joint_names) == list("abcdef")
    assert theirs.forward(joint) == pytest.approx(MODELS["UR5e"].forward(joint))
    np.testing.assert_allclose(theirs.jacobian(joint), MODELS["UR5e"].jacobian(joint), atol=1e-9)


@pytest.mark.slow
def test_doctor_opens_and_moves_it_there(tmp_path):
    environment(tmp_path)
    env = {"RECORDER_RUNTIME_DIR": str(written(tmp_path, ARM).parent / "run")}
    result = recorder("doctor", "--json", "--move", "--yes", env=env, cwd=tmp_path)
    checks = {f"{each['subject']} {each['check']}": each for each in json.loads(result.stdout)["checks"]}
    assert str(tmp_path / "env") in checks["robot device"]["text"]
    assert checks["robot tracking"]["status"] == "ok", checks


def test_its_calibration_has_the_terminal_and_its_errors_keep_their_fix(tmp_path):
    environment(tmp_path)
    file = written(tmp_path, LEADER)
    result = recorder("calibrate", "leader", "--config", file, "--write", input="\n")
    assert "Hold it straight. Then press Enter.\nclosed" in result.stdout, result.stderr
    assert file.read_text() == f"{LEADER}zero_rad = 0.25\n"
    result = recorder(
        "calibrate", "leader", "--config", written(tmp_path, LEADER + 'fails = "so"'), input="\n"
    )
    assert (result.returncode, result.stderr) == (1, "error: It is bent. Straighten it.\n")


def test_ctrl_c_in_a_calibration_closes_the_device(tmp_path):
    environment(tmp_path)
    command = [sys.executable, "-m", "recorder", "calibrate", "leader", "--config", written(tmp_path, LEADER)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        wait_for(lambda: "Enter" in process.stdout.readline())
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.read() == "closed\n" and "Traceback" not in process.stderr.read()


def test_the_service_is_told_if_its_account_cannot_reach_the_environment(tmp_path):
    site, nobody = environment(tmp_path), pwd.getpwnam("nobody")
    (tmp_path / "env").chmod(0o700)
    account, file = service.Account("nobody", tmp_path, nobody.pw_uid), written(tmp_path, LEADER)
    file.write_text(LEADER.replace("env/bin", "~/env/bin"))
    problems = "\n".join(service.access_problems(account, file, service.needs_of(file, account, None)))
    assert f"unable to run {tmp_path}/env/bin/python" in problems
    assert f"unable to read {site}/lab_drivers.py" in problems


@pytest.mark.parametrize(
    ("value", "words"),
    [('"envv/bin/python"', "was not found"), ('"."', "is no program"), ("3.12", "a path in quotes")],
)
def test_a_wrong_path_is_refused(tmp_path, value, words):
    said = refusal(tmp_path, LEADER.replace('"env/bin/python"', value))
    assert "devices.leader.python" in said and words in said and "bin/python" in said


def test_an_interpreter_without_our_package_finds_none_of_ours(tmp_path, monkeypatch):
    environment(tmp_path, ours=False)
    monkeypatch.chdir(checkout := Path(child.__file__).parents[2])
    monkeypatch.setenv("PYTHONPATH", str(checkout))
    said = refusal(tmp_path)
    assert "no robot-recorder installed" in said and f"{tmp_path}/env/bin/python -m pip install ." in said


def test_an_interpreter_without_the_driver_is_named(tmp_path):
    environment(tmp_path, drivers=False)
    assert f"no driver is called 'lab-leader' in {tmp_path}/env/bin/python" in refusal(tmp_path)


def test_another_release_is_told_by_its_code_and_not_by_its_version(tmp_path):
    theirs = copy_of_ours(environment(tmp_path))
    (theirs / "left_by_an_old_build.py").touch()
    assert load_rig(written(tmp_path, LEADER)).devices["leader"].kind == "leader"
    with open(theirs / "schema/limits.py", "a") as file:
        file.write("# changed\n")
    assert "another release of robot-recorder" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("zero = 1", "devices.leader.zero: unknown key. Did you mean `zero_rad`?"),
        ('fails = "with a bug"', "KeyError: 'no such servo'"),
        ('fails = "with a crash"', "was ended by signal 9"),
    ],
)
def test_what_goes_wrong_there_is_said_here(tmp_path, keys, words):
    environment(tmp_path)
    assert words in refusal(tmp_path, LEADER + keys)


def test_a_hang_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(describing, "BLOCKING_CALL_S", 0.2)
    assert "gave no answer in 0.2 s" in refusal(tmp_path, script(tmp_path, "exec sleep 600"))


def test_a_script_may_set_up_the_environment_if_it_ends_in_exec(tmp_path, monkeypatch):
    site = environment(tmp_path)
    (tmp_path / "sourced").mkdir()
    shutil.move(site / "lab_drivers.py", tmp_path / "sourced")
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin:{tmp_path}/env/bin")
    setup = f"export PYTHONPATH={tmp_path}/sourced"
    assert load_rig(written(tmp_path, script(tmp_path, f'{setup}\nexec python3 "$@"'))).devices
    assert "End that script with: exec" in refusal(
        tmp_path, script(tmp_path, f'{setup}\npython3 "$@"\nexit $?')
    )
