"""The ROS 2 drivers' logic, on messages of the rosbags library. `make interop` has the rest, with rclpy."""

import math
import os
import random
import socket
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from recorder.device import Context, Extra, Sensor, SensorOptions, SensorSample
from recorder.device.process.sensor_loop import SensorReader
from recorder.device.settings import Settings
from recorder.ros import advice
from recorder.ros.arrivals import Arrivals, Exposures, Received
from recorder.ros.draft import Topic, draft_rig
from recorder.ros.joints import measured
from recorder.setup.ros import launcher
from recorder_drivers.ros2.leader import RosLeaderOptions
from tests.foreign.bags import MS, T0, make
from tests.rig import recorder

HOUR = 3600 * 10**9
no_ros = pytest.mark.skipif(bool(find_spec("rclpy")), reason="it would join a real ROS network")


def state(at_ns, **joints):
    return make("sensor_msgs/JointState", at_ns, name=list(joints), position=list(joints.values()))


def test_raw_pictures_are_recorded_as_any_cameras_and_imported_unchanged():
    data = np.zeros(8 * 8 * 3, np.uint8)
    image = make("sensor_msgs/Image", width=8, height=8, step=24, encoding="rgb8", data=data)
    topics = [Topic("/image", "sensor_msgs/msg/Image", [image], [0, 33 * MS, 66 * MS])]
    assert "ros2-camera" in draft_rig(topics) and "codec" not in draft_rig(topics)
    assert 'codec = "lossless"' in draft_rig(topics, keeps_pixels=True)


def arrivals(**how):
    return Arrivals(partial(measured, joints=["a"]), **how)


def timed(stamp_of, clock_of, age_ns=40 * MS, seconds=20, **how):
    """Each message's true time, and the one that it was given. Delivery takes from 0.2 to 10 ms."""
    topic, rng = arrivals(**how), random.Random(0)
    for true_ns in range(10**9, seconds * 10**9, 20 * MS):
        arrival_ns = true_ns + age_ns + 200_000 + round(rng.random() ** 3 * 10 * MS)
        info = {"source_timestamp": clock_of(true_ns + age_ns)}
        yield true_ns, topic.add(state(stamp_of(true_ns), a=0), info, arrival_ns).host_ns


@pytest.mark.parametrize("step_ns", [0, HOUR, -HOUR, 200 * MS, -200 * MS])
def test_stamps_are_true_though_the_other_computers_clock_is_far_off_drifts_and_steps(step_ns):
    def clock(ns):
        return T0 + HOUR + round(ns * 1.0001) + step_ns * (ns > 10_010 * MS)

    times = list(timed(clock, clock))
    known = [(true_ns, ns) for true_ns, ns in times if ns is not None]
    # A clock that falls back by less than the messages' age is late for a while, and is then learned again.
    assert len(known) > 0.9 * len(times) and known[-1] == times[-1]
    assert max(abs(ns - true_ns) for true_ns, ns in known) < MS


@pytest.mark.parametrize(
    "stamp_of, how",
    [
        (lambda ns: ns, {}),  # a simulator's
        (lambda ns: T0 + HOUR + ns, {}),
        (lambda ns: T0 + ns + 39 * MS, {"least_age_ns": 3 * MS}),  # stamped as it is published
        (lambda ns: T0 + ns - 200 * MS * (ns > 3e9), {}),  # a device's own clock, which is set back
    ],
)
def test_a_stamp_that_is_not_a_measurement_on_the_senders_clock_is_not_believed(stamp_of, how):
    times = timed(stamp_of, lambda ns: T0 + ns, seconds=6, **how)
    assert {ns for true_ns, ns in times if true_ns > 3e9} == {None}


def test_a_message_with_no_stamp_is_timed_by_its_sending():
    assert arrivals().add(state(None, a=0), {"source_timestamp": T0}, 5).device_ns == T0


def test_each_publishers_losses_are_counted_and_anothers_joints_are_none():
    topic = arrivals()

    def add(who, number, **joints):
        info = {"publication_sequence_number": number, "publisher_gid": {"data": who}}
        received = topic.add(state(T0 + number, **joints), info, 0)
        return received and received.number

    numbers = [add(b"arm", 7, a=0), add(b"hand", 90, b=0), add(b"arm", 8, a=0), add(b"hand", 99, b=0)]
    numbers += [add(b"arm", 11, a=0), add(b"arm", 12, a=math.nan), add(b"arm", 13, a=0), add(b"new", 1, a=0)]
    assert numbers == [1, None, 2, None, 5, None, 7, 8]
    assert topic.counts == {"lost": 2, "unusable": 1}
    said = [each.text for each in advice.troubles("/t", topic, 10**9, is_reliable=True)]
    assert len(said) == 2 and "NaN" in said[1]
    assert not list(advice.troubles("/t", topic, 3 * 10**9, is_reliable=True))


def test_the_numbers_of_publishers_that_cannot_be_told_apart_are_not_used():
    topic = arrivals()
    topic.has_one_publisher = False
    got = [topic.add(state(T0 + n, a=0), {"publication_sequence_number": n}, 0) for n in (1, 50)]
    assert not topic.counts and not got[1].is_counted


@pytest.mark.parametrize("is_order", [False, True])
def test_a_repeated_stamp_is_silence_unless_it_is_an_order(is_order):
    topic = arrivals(is_order=is_order)
    assert [bool(topic.add(state(T0, a=0), {}, n)) for n in range(2)] == [True, is_order]


def frame(number, at_ms, *, is_counted=True, sent_ms=None):
    return Received(at_ms, number, is_counted, T0 + at_ms * MS, (sent_ms or at_ms) * MS, None)


def drained(exposures):
    return [(number, *(part.value for part in parts)) for number, parts in iter(exposures.next, None)]


def test_a_picture_gets_the_depth_of_its_own_moment_or_is_dropped():
    exposures = Exposures(25, has_depth=True)
    for number in range(4):
        exposures.add(frame(number, number * 40), None)
    for at_ms in (-35, 5, 85, 125):
        exposures.add(None, frame(0, at_ms))
    assert drained(exposures) == [(1, 0, 5), (3, 80, 85), (4, 120, 125)]
    exposures.add(None, frame(0, 165))  # and then the clock steps back
    exposures.add(frame(5, -9000), frame(0, -9000))
    assert drained(exposures) == [(6, -9000, -9000)]


def test_with_no_sequence_numbers_the_stamps_count_the_drops():
    exposures = Exposures(25, has_depth=False)
    for number, (at_ms, sent_ms) in enumerate([(1, 1), (60, 60), (80, 80), (200, 200), (9000, 240)]):
        exposures.add(frame(number, at_ms, is_counted=False, sent_ms=sent_ms))
    assert [number for number, _ in drained(exposures)] == [1, 2, 3, 6, 7]


def test_a_leader_goes_by_name_and_gives_no_nan():
    options = RosLeaderOptions(
        topic="/t", joints=("a", "b"), gripper_joint="g", gripper_open=4, gripper_closed=0
    )
    report = options.report(state(T0, g=1, b=0.2, a=0.1))
    assert (report.joint, report.gripper) == ([0.1, 0.2], 0.75)
    with pytest.raises(ValueError, match="NaN"):
        options.report(state(T0, g=math.nan, b=0.2, a=0.1))
    with pytest.raises(ValueError, match="gripper_open"):
        RosLeaderOptions(topic="/t", joints=("a",), gripper_joint="g", gripper_open=1, gripper_closed=1)


@pytest.mark.parametrize("latency_s, age_ns", [(0, 30 * MS), (0.1, 100 * MS)])
def test_a_sensors_stamp_times_it_unless_the_rig_states_a_latency(tmp_path, monkeypatch, latency_s, age_ns):
    class Stamped(Sensor):
        open = close = dict

        def extras(self):
            return [Extra("x")]

        def read(self, timeout_s):
            return SensorSample({"x": [0]}, host_ns=HOUR - 30 * MS)

    monkeypatch.setattr("time.monotonic_ns", lambda: HOUR)
    sensor = Stamped(SensorOptions(), Context("s", tmp_path))
    assert SensorReader(sensor, Settings(driver="", latency_s=latency_s)).read(0).capture_ns == HOUR - age_ns


def test_a_wrong_domain_is_told_from_the_ports_in_use():
    with socket.socket(type=socket.SOCK_DGRAM) as bound:
        bound.bind(("127.0.0.1", 0))
        port, lines = bound.getsockname()[1], Path("/proc/net/udp").read_text().splitlines()
    row = next(line for line in lines if f"0100007F:{port:04X} " in line)
    table = "\n".join(row.replace(f":{port:04X} ", f":{each:04X} ") for each in (53, 7400, 9162, 9163, 8000))
    assert advice.domains_in(table) == {0, 7}
    assert "ROS_DOMAIN_ID to 7 " in advice.absence("/ft", [], 0, {0, 7}).fix
    assert "/wrist/ft meant" in advice.absence("/wrist/tf", ["/wrist/ft"], 0, {0, 7}).fix


def test_the_launcher_gives_a_bare_process_this_shells_ros_and_nothing_else(tmp_path):
    shell = {"CYCLONEDDS_URI": "<a b='$(x)'>\n</a>", "PYTHONPATH": "/opt/ros", "EDITOR": "vi"}
    (script := tmp_path / "python").write_text(launcher(shell))
    code = (
        "import os; print(*map(os.environ.get, ['CYCLONEDDS_URI', 'PYTHONPATH', 'EDITOR', 'ROS_DOMAIN_ID']))"
    )
    said = subprocess.check_output(["/bin/sh", script, "-c", code], env={"ROS_DOMAIN_ID": "9"}, text=True)
    assert said == f"{shell['CYCLONEDDS_URI']} /opt/ros None 0\n"


@no_ros
def test_without_ros_init_and_the_service_say_what_to_do(tmp_path):
    result = recorder("init", "--ros2", cwd=tmp_path)
    assert result.returncode == 1 and "Source ROS 2" in result.stderr and not os.listdir(tmp_path)
    rig = '[dataset]\npath = "d"\n[devices.cam]\ndriver = "ros2-camera"\ntopic = "/a"\n'
    (tmp_path / "rig.toml").write_text(rig)
    result = recorder("install-service", "--config", "rig.toml", "--dry-run", cwd=tmp_path)
    assert result.returncode == 1 and f"{sys.executable} cannot import rclpy" in result.stderr
    assert "devices.cam.python" in result.stderr
