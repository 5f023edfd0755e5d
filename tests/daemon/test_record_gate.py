"""What may start, what ends an episode, and the verdict on it."""

from contextlib import closing

import numpy as np
import pytest

from recorder.bus.control import ControlError
from recorder.daemon.devices.fleet import Devices
from recorder.rig.file import load_rig
from recorder.store.check.verify import verify_dataset
from recorder.store.quality import ABSENT, DARK, HELD
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, SIM_ARM, SMALL_CAMERA, Daemon, wait_for


def faults(folder, device, *kinds):
    listed = ", ".join(f'{{ kind = "{kind}", while_file = "{folder}/{device}-{kind}" }}' for kind in kinds)
    return f"sim.faults = [{listed}]"


def arm(name, more=""):
    return f"[devices.{name}]\n{SIM_ARM}\n{more}\n[devices.{name}.safety]\n{PATIENT_SAFETY}\n"


@pytest.mark.slow
def test_start_is_refused_with_every_reason(tmp_path):
    rig = f"""
        [dataset]
        min_free_gb = 1e9
        [devices.gone]
        {SMALL_CAMERA}
        sim.faults = [{{ kind = "unplug", at_s = 0 }}]
        [devices.slow]
        {SMALL_CAMERA}
        sim.faults = [{{ kind = "slow", at_s = 0 }}]
        {arm("robot")}
    """
    with Daemon(tmp_path, rig, ready=False) as daemon, pytest.raises(ControlError) as refusal:
        assert not daemon.status()["ready"]
        daemon.call("start")
    for reason in ["gone is down", "Hz of 30; check its exposure", "robot is not enabled", "min_free_gb"]:
        assert reason in str(refusal.value)


@pytest.mark.slow
def test_the_verdict_names_holds_drops_black_images_and_absent_devices(tmp_path):
    rig = f"""
        [dataset]
        {PATIENT_DATASET}
        [devices.spare]
        {SMALL_CAMERA}
        optional = true
        {faults(tmp_path, "spare", "unplug")}
        [devices.main]
        {SMALL_CAMERA}
        {faults(tmp_path, "main", "drop", "black")}
    """
    with Daemon(tmp_path, rig) as daemon:
        daemon.wait_status(lambda status: status["devices"]["spare"]["healthy"])
        daemon.start()
        daemon.wait_steps(5)
        for name in ("main-drop", "main-black", "spare-unplug"):
            (tmp_path / name).touch()
        daemon.wait_status(lambda status: status["devices"]["spare"]["restarts"])
        daemon.wait_steps(daemon.status()["episode"]["steps"] + 20)
        verdict = daemon.cli("stop")
        assert verdict.returncode == 0
        for words in ("main held", "main dropped", "main was black", "spare was absent"):
            assert words in verdict.stdout
        (tmp_path / "main-drop").unlink()
        daemon.wait_status(lambda status: [problem["code"] for problem in status["problems"]] == ["black"])
        assert "main shows only black" in daemon.cli("start").stderr
        (tmp_path / "main-black").unlink()
        daemon.record(3)
    buffer = daemon.buffer()
    spare, main = buffer.quality["flags"][buffer.get_episode_slice(0)].T
    assert buffer.episodes[0].counts["held_steps"]["main"] == np.count_nonzero(main & HELD) > 0
    assert main[-1] & DARK and (spare[0] & ABSENT, spare[-1]) == (0, ABSENT)
    assert [episode.absent for episode in buffer.episodes] == [["spare"], ["spare"]]
    assert not buffer["spare"][-1].any() and verify_dataset(daemon.dataset).problems == []


def test_the_room_left_allows_for_a_camera_that_is_down(tmp_path):
    (tmp_path / "rig.toml").write_text('[devices.camera_0]\ndriver = "sim-camera"\nwidth = 640\nheight = 480')
    with closing(Devices(load_rig(tmp_path / "rig.toml", tmp_path / "data"), tmp_path, 0)) as devices:
        assert 60_000 < sum(map(sum, devices.step_bytes())) < 100_000  # about what such a JPEG takes


def test_one_arms_latch_stops_both_and_only_reset_then_enable_resumes(tmp_path):
    rig = f"[dataset]\n{PATIENT_DATASET}\n" + arm("left", faults(tmp_path, "left", "force")) + arm("right")
    with Daemon(tmp_path, rig) as daemon:
        daemon.start()
        daemon.wait_steps(3)
        (tmp_path / "left-force").touch()
        status = daemon.wait_status(
            lambda s: s["state"] == "idle" and s["devices"]["right"]["gate"] == "latched"
        )
        assert (
            status["last_episode"]["status"] == "faulted"
            and "max_force_n" in status["last_episode"]["reason"]
        )
        assert any(notice["kind"] == "fault" for notice in status["notices"])
        (tmp_path / "left-force").unlink()
        with pytest.raises(ControlError, match="recorder reset"):
            daemon.call("enable")
        daemon.call("reset")
        assert {device["gate"] for device in daemon.status()["devices"].values()} == {"disabled"}
        daemon.record(3)


def test_home_goes_through_the_gate_and_is_not_recorded(tmp_path):
    home = [0.05, -0.5, 0.15, 3.1416, 0, 0]
    rig = f"""
        [dataset]
        {PATIENT_DATASET}
        {arm("robot")}
        home_pose = {home}
        home_speed_m_s = 0.2
        home_turn_rad_s = 1
        [devices.teleop]
        driver = "sim-teleop"
        sim.script = false
        {PATIENT}
    """
    with Daemon(tmp_path, rig) as daemon:
        assert "recorder enable" in daemon.cli("home").stderr
        daemon.start()
        daemon.wait_steps(2)
        with pytest.raises(ControlError, match="not recorded"):
            daemon.call("home")
        steps = daemon.call("stop")["steps"]
        daemon.call("home")
        wait_for(lambda: daemon.device("robot")["pose"][:3] == pytest.approx(home[:3], abs=0.002))
    assert daemon.buffer().n_steps == steps
