"""Frames and samples that are late, beside those that are lost, at the shipped limits."""

import numpy as np
import pytest

from recorder.bus.messages import Frame
from recorder.daemon.devices.monitor import Monitor
from recorder.schema.streams import Stream
from recorder.store import ReplayBuffer
from tests.daemon.stepped import TURN_S, SteppedRig

RIG = """
[dataset]
min_free_gb = 0.01
[devices]
camera = { driver = "sim-camera", width = 32, height = 32, fps = 50 }
side = { driver = "sim-camera", width = 32, height = 32, fps = 50, optional = true }
skin = { driver = "sim-sensor", rate_hz = 50 }
robot = { driver = "sim-arm", rate_hz = 50 }
"""


@pytest.fixture
def rig(tmp_path, monkeypatch):
    rig = SteppedRig(tmp_path, RIG, monkeypatch)
    rig.until(lambda: all(device["healthy"] for device in rig.status()["devices"].values()))
    rig.until(lambda: rig.status()["ready"])
    rig.start()
    yield rig
    rig.close()


def hold_up(rig, name, seconds):
    """What its driver takes meanwhile goes out only afterwards."""
    puppet = rig.puppets[name]
    puppet.flush = lambda: None
    rig.run(seconds)
    del puppet.flush


def until_ended_s(rig):
    return rig.until(lambda: rig.status()["state"] == "idle")


@pytest.mark.parametrize("name", ["camera", "side", "skin"])
def test_what_comes_late_costs_no_step(rig, name):
    hold_up(rig, name, 1.9)
    rig.run(0.5)
    saved = rig.call("stop")
    assert (saved["status"], saved["warnings"]) == ("complete", []) and saved["steps"] >= 2.9 * 50
    buffer = ReplayBuffer(rig.dataset)
    assert np.diff(buffer["timestamp"][:]) == pytest.approx(0.02, abs=1e-5)
    assert not buffer.quality["flags"][:].any() and not buffer.quality["offset_s"][:].any()


def test_a_stop_waits_for_the_frames_that_are_late(rig):
    camera = rig.puppets["camera"]
    camera.flush = lambda: None
    rig.run(0.2)
    stop = rig.ask("stop")
    hold_up(rig, "camera", 1)
    rig.until(stop.is_answered)
    assert stop.result()["status"] == "complete" and stop.result()["steps"] >= 0.7 * 50


def test_a_driver_that_wakes_before_its_library_has_a_moment_to_hear_from_it(rig):
    camera = rig.puppets["camera"]
    camera.beats, camera.flush = False, lambda: None
    rig.run(1)
    frames, camera._out._batch = camera._out._batch, []
    del camera.flush
    camera.beats, camera.sends = True, False
    rig.run(0.1)
    camera._out._batch, camera.sends = frames, True
    rig.run(0.5)
    assert rig.call("stop")["status"] == "complete"


def test_frames_that_were_lost_in_the_wait_still_fault_the_episode(rig):
    rig.puppets["camera"].sends = False
    hold_up(rig, "camera", 1)
    rig.puppets["camera"].sends = True
    assert until_ended_s(rig) <= 2 * TURN_S
    assert rig.status()["last_episode"]["reason"] == "camera had a gap for more than 0.25 s"


@pytest.mark.parametrize(("name", "limit_s"), [("camera", 2), ("skin", 2), ("robot", 0.37)])
def test_a_driver_that_says_nothing_is_waited_for_two_seconds_unless_it_is_an_arms(rig, name, limit_s):
    rig.puppets[name].hang()
    assert limit_s < until_ended_s(rig) <= limit_s + TURN_S + 1e-6
    assert rig.status()["last_episode"]["reason"].startswith(f"{name} went silent")


def test_a_camera_that_delivers_from_a_full_queue_is_called_late_and_not_silent():
    monitor = Monitor(Stream(name="camera", kind="camera", rate_hz=30, max_age_s=0.25))
    monitor.accept(Frame(stream="camera", capture_ns=0, arrival_ns=400_000_000, number=0, image=b"x"))
    assert monitor.problem(400_000_000).what == "camera comes 0.4 s late"
    assert monitor.problem(700_000_000).what == "camera has been silent for 0.7 s"


@pytest.mark.parametrize("is_heard", [True, False])
def test_after_its_own_stall_the_daemon_keeps_the_arms_waiting_only_for_a_backlog(rig, monkeypatch, is_heard):
    waits = []
    monkeypatch.setattr(rig._daemon._devices.inbox, "wait", waits.append)
    rig.puppets["camera"].sends = is_heard
    rig.run(0.4, stalled=True)
    rig.run(TURN_S)
    assert rig.heartbeats_s[-1] == rig.now_s and bool(waits) != is_heard
