import codecs
import itertools
import os
import re
import subprocess
import sys
import time

import numpy as np
import pytest

from recorder.rig.edit import set_values
from recorder.rig.file import load_rig
from recorder.rig.text import RigError
from recorder.setup.latency import TooLittleMotion, estimate_delay
from tests.rig import PATIENT, PATIENT_SAFETY, SIM_ARM, Daemon

DELAYS_S = {"a": 0.020, "b": 0.045, "c": 0.080}
RIG = f"# my rig\n[devices.robot]\n{SIM_ARM}\n[devices.robot.safety]\n{PATIENT_SAFETY}\n" + "".join(
    f'[devices.{name}]\ndriver = "sim-camera"\nwidth = 256\nheight = 192\n{PATIENT}\n'
    f"latency_s = 0.01 # a guess\nsim = {{ delay_s = {delay_s}, jitter_s = 0.003 }}\n"
    for name, delay_s in DELAYS_S.items()
)


def calibrate(daemon, *arguments, way=(1, 0.5, 0, 0, 0, 0)):
    """Run the command while an operator drives to and fro, with stops."""
    command = [sys.executable, "-m", "recorder", "calibrate", *arguments]
    process = subprocess.Popen(command, env={**os.environ, **daemon.env}, stdin=subprocess.DEVNULL)
    for tick in itertools.count():
        if process.poll() is not None:
            return process.returncode
        push = 0.8 * (1, 0, -1, 0)[tick // 9 % 4]
        daemon.call("jog", axes=[push * share for share in way])
        time.sleep(0.04)


@pytest.mark.slow
def test_calibration_recovers_the_delays_and_the_box_and_keeps_the_files_comments(tmp_path):
    with Daemon(tmp_path, RIG) as daemon:
        still = daemon.cli("calibrate", "latency", "--seconds", 1, "--write")
        assert still.returncode == 1 and still.stderr.count("too little motion") == 3
        assert daemon.rig_file.read_text() == RIG
        daemon.when_ready("enable")
        start = daemon.device("robot")["pose"]
        assert calibrate(daemon, "latency", "--write") == 0
        assert calibrate(daemon, "workspace", "--seconds", "3", "--write") == 0
    devices = load_rig(daemon.rig_file, tmp_path).devices
    assert {name: devices[name].settings.latency_s for name in DELAYS_S} == pytest.approx(DELAYS_S, abs=0.005)
    safety = devices["robot"].settings.safety
    size = np.subtract(safety.workspace_max_m, safety.workspace_min_m)
    assert 0.02 < size[0] < 0.2 and safety.workspace_min_m[2] == pytest.approx(start[2], abs=0.001)
    assert not safety.outside_m(safety.home_pose) and safety.state_timeout_s == 3
    text = daemon.rig_file.read_text()
    assert text.startswith("# my rig") and text.count("# a guess") == 3


@pytest.mark.slow
@pytest.mark.parametrize(("fps", "way"), [(30, (0, 0, 0, 0.3, 0.1, 0)), (10, (1, 0.5, 0, 0, 0, 0))])
def test_a_wrist_cameras_delay_is_found_from_turns_or_from_moves(tmp_path, fps, way):
    rig = RIG.partition("[devices.b]")[0].replace("[devices.a]", f'[devices.a]\nmount = "robot"\nfps = {fps}')
    with Daemon(tmp_path, rig.replace(SIM_ARM, f'{SIM_ARM}\nsim = {{ board = "table" }}')) as daemon:
        daemon.when_ready("enable")
        assert calibrate(daemon, "latency", "--write", way=way) == 0
    assert load_rig(daemon.rig_file, tmp_path).devices["a"].settings.latency_s == pytest.approx(
        0.02, abs=0.005
    )


def test_an_estimate_that_is_too_rough_is_shown_with_its_error_and_what_to_change():
    """At 10 fps, with each start and stop seen up to 30 ms early or late."""
    arm_s, frame_s = np.arange(0, 10, 0.002), np.arange(100) / 10
    path_m = np.outer(np.cumsum(arm_s // 1 % 2) * 0.0002, [1, 0, 0])
    wobble_s = np.random.default_rng(0).uniform(-0.03, 0.03, 11)[np.rint(frame_s).astype(int)]
    changes = np.diff(np.interp(frame_s - 0.05 - wobble_s, arm_s, path_m[:, 0])) ** 2
    with pytest.raises(TooLittleMotion) as refusal:
        estimate_delay(frame_s, changes, arm_s, path_m, before_s=0.1)
    said = re.match(
        r"latency_s is about (\S+) \(± (\S+) ms\), from (\d+) .* about (\d+) of them", str(refusal.value)
    )
    latency_s, error_ms, found, needed = map(float, said.groups())
    assert abs(latency_s - 0.15) < 2 * error_ms / 1000 and error_ms > 4 and 4 <= found < needed
    assert re.search(r"--seconds \d+.*30 fps", refusal.value.fix) and "too little" not in str(refusal.value)


def test_image_motion_that_does_not_follow_the_arm_gives_no_figure():
    rng, times_s = np.random.default_rng(0), np.arange(600) / 30
    positions_m = np.outer(np.cumsum(np.arange(600) // 17 % 2) * 0.004, [1, 0, 0])
    for changes in (rng.random(599), rng.integers(2, size=60).repeat(10)[:599] * 1.0, np.zeros(599)):
        with pytest.raises(TooLittleMotion):
            estimate_delay(times_s, changes, times_s, positions_m)


def test_an_edit_keeps_the_files_comments_and_a_bad_one_changes_nothing(tmp_path):
    file = tmp_path / "rig.toml"
    before = codecs.BOM_UTF8 + b'[devices.Cam]\r\ndriver = "sim-camera"\r\nlatency_s = 0.0 # old\r\n'
    file.write_bytes(before)
    with pytest.raises(RigError):
        set_values(file, {("devices", "Cam", "latency_s"): 99})
    assert list(tmp_path.iterdir()) == [file] and file.read_bytes() == before
    set_values(file, {("devices", "Cam", "latency_s"): 0.25})
    assert file.read_bytes() == b'[devices.Cam]\ndriver = "sim-camera"\nlatency_s = 0.25 # old\n'
