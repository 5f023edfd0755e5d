"""Cameras on a trigger cable: simulated ones, and the real RealSense driver on emulated ones."""

import json
import os
import signal
from contextlib import closing

import numpy as np
import pytest

from recorder.align.trigger import gap_s, offsets_ns, out_of_step
from recorder.device import SetupError
from recorder_drivers.realsense import RealSenseCamera
from recorder_drivers.sim.world.render import Renderer
from tests.drivers.support import make, needs
from tests.rig import PATIENT, PATIENT_DATASET, Daemon, recorder, wait_for
from tools.emulators.bench import Bench

PERIOD_NS = 1e9 / 30
ROLES = {"second": "follower", "first": "master", "loose": "follower"}


def rig(keys_of):
    tables = (
        f'[devices.{name}]\nsync = "{role}"\n{PATIENT}\n{keys_of(name)}\n' for name, role in ROLES.items()
    )
    return f"[dataset]\n{PATIENT_DATASET}\n{''.join(tables)}"


def simulated(name):
    sim = (
        "drift_ppm = 300"
        if name == "second"
        else 'faults = [{ kind = "cable", at_s = 0 }]'
        if name == "loose"
        else "seed = 0"
    )
    # The loose one's own rate is so far off that it cannot stay in step by luck.
    drift = ", drift_ppm = 10000" * (name == "loose")
    return f'driver = "sim-camera"\nwidth = 512\nheight = 16\nsim = {{ truth = true, {sim}{drift} }}'


def restart(daemon, name):
    before = daemon.device(name)
    os.kill(before["pid"], signal.SIGKILL)
    daemon.wait_status(lambda s: s["devices"][name]["restarts"] > before["restarts"] and s["ready"])


def in_step(daemon, name):
    daemon.wait_status(lambda status: abs(status["devices"][name]["sync_s"] or 1) < 0.001)


def take(daemon):
    """On a busy machine, a clock that has only just been learned can be a millisecond off."""
    daemon.when_ready("start")
    daemon.wait_steps(45)
    return daemon.cli("stop").stdout


def test_a_follower_is_not_started_until_its_master_is_up(tmp_path):
    (hang := tmp_path / "hang").touch()
    slow = f'sim = {{ faults = [{{ kind = "hang", while_file = "{hang}" }}] }}'
    daemon = Daemon(tmp_path, rig(lambda name: 'driver = "sim-camera"\n' + slow * (name == "first")))
    daemon.launch()
    try:
        assert daemon.wait_status(lambda s: s["devices"]["first"]["pid"])["devices"]["second"]["pid"] is None
        hang.unlink()
        daemon.wait_status(lambda status: status["devices"]["second"]["pid"])
    finally:
        daemon.__exit__()


@pytest.mark.slow
def test_a_follower_is_in_step_again_after_the_masters_restart(tmp_path):
    with Daemon(tmp_path, rig(simulated)) as daemon:
        follower = daemon.device("second")["pid"]
        for _ in range(2):
            in_step(daemon, "second")
            said = wait_for(lambda: "second: its exposures coincide" in (text := take(daemon)) and text)
            assert "loose: its exposures are" in said
            restart(daemon, "first")
        assert daemon.device("second")["pid"] == follower
    buffer = daemon.buffer()
    true_ns = {name: np.array([Renderer.read_stamp(rgb) for rgb in buffer[name][:]]) for name in ROLES}
    assert np.abs(true_ns["second"] - true_ns["first"]).max() < 1000
    assert np.abs(true_ns["loose"] - true_ns["first"]).max() > 5e6
    assert abs(buffer.episodes[-1].sync_s["second"]) <= 0.001 < abs(buffer.episodes[-1].sync_s["loose"])


@pytest.mark.slow
def test_doctor_says_which_exposures_coincide_with_a_daemon_and_without(tmp_path):
    def verdicts(env):
        checks = json.loads(recorder("doctor", "--config", file, "--json", env=env).stdout)["checks"]
        return {each["subject"]: each["status"] for each in checks if each["check"] == "sync"}

    (file := tmp_path / "own.toml").write_text(
        rig(simulated).replace("[dataset]", '[dataset]\npath = "dataset"')
    )
    with Daemon(tmp_path, rig(simulated)) as daemon:
        in_step(daemon, "second")
        wait_for(lambda: verdicts(daemon.env) == {"second": "ok", "loose": "warn"}, timeout_s=100)
    wait_for(lambda: verdicts(daemon.env) == {"second": "ok", "loose": "warn"}, timeout_s=100)


def test_a_gap_is_measured_across_lost_frames_and_its_fix_closes_it():
    master = [n * 10**9 // 30 for n in range(40) if n % 7]
    follower = [n * 10**9 // 30 + 4_000_000 for n in range(-3, 50)]
    assert (gap := gap_s(offsets_ns(follower, master), 30)) == pytest.approx(0.004)
    assert "4.0 ms after those of m" in (text := str(out_of_step("f", "m", gap))) and "add 0.0040" in text
    assert gap_s(offsets_ns(follower, []), 30) is None


def truly_apart_ns(camera, master):
    ahead_ns = camera.frames()[-1].exposure_ns - master.frames()[-1].exposure_ns
    return abs((ahead_ns + PERIOD_NS / 2) % PERIOD_NS - PERIOD_NS / 2)


@pytest.mark.slow
@needs("pyrealsense2")
@pytest.mark.parametrize(("model", "mode"), [("D415", 2), ("D455", 3)])
def test_realsenses_follow_their_master_through_its_restart(tmp_path, model, mode):
    with Bench() as bench:
        cameras = {name: bench.realsense(name, model=model) for name in ROLES}
        cameras["loose"].cut_cable()
        text = rig(lambda name: f'driver = "realsense"\nserial = "{name}"\nwidth = 128\nheight = 96')
        with Daemon(tmp_path, text, env=bench.env()) as daemon:
            for _ in range(2):
                restart(daemon, "first")
                wait_for(lambda: truly_apart_ns(cameras["second"], cameras["first"]) < 1000)
            daemon.when_ready("start")
            daemon.wait_steps(10)
            daemon.call("stop")
        assert truly_apart_ns(cameras["loose"], cameras["first"]) > 1000
    (episode,) = daemon.buffer().episodes
    assert [episode.devices[name]["sync_mode"] for name in ROLES] == [mode, 1, mode]
    assert "second_depth" not in daemon.buffer() and episode.sync_s.keys() == {"second", "loose"}


@needs("pyrealsense2")
def test_the_rig_chooses_a_followers_mode_among_those_that_the_camera_has():
    with Bench() as bench:
        bench.attach("pyrealsense2")
        small = {"width": 128, "height": 96}
        master, follower = (bench.realsense(name, model="D455", colour_mode=2) for name in "ab")
        bench.realsense("c", model="D415")
        bench.enter_context(closing(make(RealSenseCamera, serial="a", sync="master", **small))).open()
        with closing(make(RealSenseCamera, serial="b", sync="follower", sync_mode=2, **small)) as driver:
            assert driver.open()["sync_mode"] == 2
            wait_for(lambda: truly_apart_ns(follower, master) < 1000)
        with (
            closing(make(RealSenseCamera, serial="c", sync="follower", sync_mode=3)) as driver,
            pytest.raises(SetupError, match="no mode 3"),
        ):
            driver.open()


@needs("pyrealsense2")
def test_a_d435_warns_that_its_colour_runs_freely_and_a_d405_refuses():
    with Bench() as bench:
        bench.attach("pyrealsense2")
        bench.realsense("a", model="D435"), bench.realsense("b", model="D405")
        with closing(make(RealSenseCamera, serial="a", sync="follower")) as driver:
            assert driver.open()["sync_mode"] == 2
            assert "colour runs freely" in driver.live_findings()[0].text
        with (
            closing(make(RealSenseCamera, serial="b", sync="master")) as driver,
            pytest.raises(SetupError, match="no trigger"),
        ):
            driver.open()
