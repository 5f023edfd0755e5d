"""ROS 2 cameras, a sensor and a leader, from real rclpy nodes: set-up, a recording, and each fault.

python tools/interop/ros_inputs.py [setup] [recording] [CASE ...]
"""

# ruff: noqa: E402
# ROS is imported only once this script is inside its namespace.

import contextlib
import json
import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tools.interop import loopback

loopback.enter_for_ros()

import cv2
import numpy as np
import rclpy
from geometry_msgs.msg import WrenchStamped

from recorder.device import Context
from recorder.device.contract import CameraContract, LeaderContract, SensorContract
from recorder.device.settings import load_driver
from recorder.store import read_log
from recorder.store.check.verify import verify_dataset
from tests.rig import PATIENT_DATASET, PATIENT_SAFETY, Daemon, recorder, wait_for
from tools.emulators.ros_devices import FOCAL_PX, picture
from tools.interop.ros_lab import Device

WRENCH = {"kind": "wrench", "topic": "/ft", "rate_hz": 100}
# The suite tests the shipped timeouts on a clock of its own. These are longer, so that load is no fault.
RIG = f"""
[dataset]
{PATIENT_DATASET}
[devices.front]
driver = "ros2-camera"
topic = "/front/image_raw"
depth_topic = "/front/depth"
info_topic = "/front/camera_info"
codec = "lossless"
width = 160
height = 120
check_view = false
max_age_s = 1
[devices.wrist]
driver = "ros2-camera"
topic = "/wrist/compressed"
width = 160
height = 120
latency_s = 0.02
check_view = false
max_age_s = 1
[devices.ft]
driver = "ros2-sensor"
topic = "/ft"
fields.truth = ["wrench.force.x", "wrench.force.y"]
max_age_s = 1
[devices.leader]
driver = "ros2-leader"
topic = "/leader"
joints = ["j0", "j1", "j2", "j3", "j4", "j5"]
max_age_s = 1
[devices.robot]
driver = "sim-arm"
action = "joint"
rate_hz = 125
max_age_s = 3
[devices.robot.safety]
{PATIENT_SAFETY}
"""


@contextlib.contextmanager
def own_node():
    rclpy.init(args=[], signal_handler_options=rclpy.SignalHandlerOptions.NO)
    try:
        yield rclpy.create_node("lab_viewer")
    finally:
        rclpy.shutdown()


def setup(folder):
    def doctor():
        result = recorder("doctor", "--json", cwd=folder)
        checks = json.loads(result.stdout)["checks"]
        return "\n".join("{status} {subject} {check}: {text} {fix}".format(**each) for each in checks)

    def service(**env):
        arguments = "install-service", "--config", "rig.toml", "--run-as", "robot-recorder", "--dry-run"
        return recorder(*arguments, cwd=folder, env=env)

    there, rig, script = {"ROS_DOMAIN_ID": "7"}, folder / "rig.toml", folder / "rig-python"
    with (
        Device(there, kind="raw", topic="/big/image_raw", size=[1280, 720], rate_hz=5),
        Device(there, **WRENCH, reliable=False) as wrench,
    ):
        refused = recorder("init", "--ros2", cwd=folder)
        assert "has nodes in domain 7" in refused.stderr and not rig.exists(), refused.stderr
        listed = recorder("init", "--ros2", cwd=folder, env=there)
        assert "geometry_msgs/msg/WrenchStamped, at 100 Hz" in listed.stdout, listed
        assert "width = 1280" in rig.read_text(), listed
        rig.write_text(rig.read_text().replace("~/data/first-task", "data"))
        assert service().returncode == 0
        assert "without RMW_IMPLEMENTATION" in service(RMW_IMPLEMENTATION="rmw_fastrtps_cpp").stderr
        # With none of this shell's variables, as under the service.
        bare = ["env", "-i", f"RECORDER_RUNTIME_DIR={folder}/bare/run"]
        text = rig.read_text().replace('"rig-python"', f'"{script}"\nmax_age_s = 3')
        with Daemon(folder / "bare", text, prefix=bare) as daemon:
            daemon.when_ready("start")
            daemon.wait_steps(3)
            assert daemon.call("stop")["status"] == "complete"
        script.write_text(script.read_text().replace("DOMAIN_ID=7", "DOMAIN_ID=0"))
        assert "set ROS_DOMAIN_ID to 7" in (said := doctor()), said
        with Device(**WRENCH, reliable=False), own_node() as node:
            wrench.kill()
            node.create_subscription(WrenchStamped, "/ft", lambda _: None, 10)
            with Device(kind="raw", topic="/big/image_raw", size=[1280, 720], rate_hz=5):
                said = doctor()
        assert "warn ft qos: lab_viewer gets nothing from lab_wrench" in said, said
        is_small = int(Path("/proc/sys/net/core/rmem_default").read_text()) < 1280 * 720 * 3
        assert f"{'warn' if is_small else 'ok'} camera_0 buffer" in said and "ok ft rate" in said, said
        script.write_text(script.read_text().replace("export ROS_DOMAIN_ID=0", ""))
        assert "without ROS_DOMAIN_ID" in service().stderr


@contextlib.contextmanager
def running(folder):
    """The front camera and the wrench share the system's clock. The wrist's is an hour off, and drifts."""
    with (
        Device(kind="rgbd", topic="/front/image_raw", delay_s=0.04) as front,
        Device(kind="jpeg", topic="/wrist/compressed", delay_s=0.02, offset_s=3600, drift=1e-4) as wrist,
        Device(**WRENCH, delay_s=0.008) as ft,
        Device(kind="joints", topic="/leader", rate_hz=100, joints=[0.0] * 6) as leader,
        Daemon(folder, RIG, ready=False) as daemon,
    ):
        home = wait_for(lambda: daemon.device("robot")["joint"])
        leader.set(joints=home, sway_rad=0.05)
        leader.keys |= {"joints": home, "sway_rad": 0.05}
        yield SimpleNamespace(daemon=daemon, front=front, wrist=wrist, ft=ft, leader=leader, home=home)
    assert not verify_dataset(daemon.dataset).problems


def begin(rig):
    rig.daemon.wait_status(lambda status: all(each["healthy"] for each in status["devices"].values()))
    rig.daemon.wait_status(lambda s: max(map(abs, s["devices"]["robot"]["leader"]["gap_rad"] or [1])) < 0.2)
    rig.daemon.start()
    rig.daemon.wait_steps(5)


def finish(rig, steps=15):
    """The episode's record."""
    rig.daemon.wait_steps(rig.daemon.status()["episode"]["steps"] + steps)
    assert (verdict := rig.daemon.call("stop"))["status"] == "complete", verdict
    return rig.daemon.buffer().episodes[-1]


def logged(rig, record, name):
    return [message for topic, message in read_log(rig.daemon.dataset, record.id) if topic == name]


def recording(rig):
    begin(rig)
    record, buffer = finish(rig, 90), rig.daemon.buffer()
    equal = np.testing.assert_array_equal
    numbers = [int(rgb[0, 0, 0]) + 256 * int(rgb[0, 0, 1]) for rgb in buffer["front"][:]]
    equal(np.diff(numbers), 1)
    equal(buffer["front"][:], [picture(number) for number in numbers])
    equal(buffer["front_depth"][:].reshape(len(numbers), -1)[:, 0], np.add(numbers, 1))
    assert record.devices["front"]["intrinsics"]["fx"] == FOCAL_PX
    assert record.devices["front"]["timing"]["by"] == "stamp"
    quality = [cv2.IMWRITE_JPEG_QUALITY, 90]
    sent = (cv2.imencode(".jpg", picture(n)[..., ::-1], quality)[1].tobytes() for n in range(2000))
    ends = {jpeg[jpeg.index(b"\xff\xda") :] for jpeg in sent}  # the coded pixels
    stored = [file.read_bytes() for file in rig.daemon.dataset.glob("replay_buffer.zarr/data/wrist/[0-9]*")]
    assert len(stored) == len(numbers) and all(jpeg[jpeg.index(b"\xff\xda") :] in ends for jpeg in stored)
    assert not any(record.counts.get(key) for key in ("dropped_frames", "lost_samples")), record.counts
    wall_ns = time.time_ns() - time.monotonic_ns()
    errors_ms = {
        "front": [(m["capture_ns"] + wall_ns - m["device_ns"]) / 1e6 for m in logged(rig, record, "front")],
        "ft": [m["capture_ns"] / 1e6 - m["values"]["truth"][0] * 1e3 for m in logged(rig, record, "ft")],
    }
    for name, errors in errors_ms.items():
        print(f"  {name}, with no latency_s: {(p99 := np.percentile(np.abs(errors), 99)):.2f} ms off at p99")
        assert p99 < 2
    with own_node() as node:
        wait_for(lambda: sum(name.startswith("recorder_") for name in node.get_node_names()) == 4)
        for name in (name for name in node.get_node_names() if name.startswith("recorder_")):
            assert not node.get_publisher_names_and_types_by_node(name, "/")
            assert not node.get_service_names_and_types_by_node(name, "/")


def faulted(rig, name, cause, cure):
    """The episode ends, names the device and keeps its steps, and the next one is whole."""
    begin(rig)
    cause()
    last = rig.daemon.wait_status(lambda status: not status["episode"])["last_episode"]
    record = rig.daemon.buffer().episodes[-1]
    assert last["status"] == "faulted" and name in record.reason and record.steps >= 5, last
    warnings = " ".join(each["what"] for each in rig.daemon.device(name)["warnings"])
    cure()
    begin(rig)
    finish(rig, 5)
    return warnings


def dead_camera(rig):
    faulted(rig, "wrist", rig.wrist.kill, rig.wrist.start)


def dead_sensor_comes_back_as_best_effort(rig):
    faulted(rig, "ft", rig.ft.kill, lambda: rig.ft.start(reliable=False))


def frozen(rig, name, fault):
    device = getattr(rig, name)
    return faulted(rig, name, lambda: device.set(fault=fault), lambda: device.set(fault=None))


def camera_repeats_its_message(rig):
    assert "is frozen" in frozen(rig, "front", "stuck")


def camera_repeats_its_picture(rig):
    frozen(rig, "wrist", "still")


def sensor_repeats_its_message(rig):
    assert "is frozen" in frozen(rig, "ft", "stuck")


def killed_drivers(rig):
    for name in ("front", "ft"):
        pid = rig.daemon.device(name)["pid"]
        faulted(rig, name, lambda pid=pid: os.kill(pid, signal.SIGKILL), lambda: None)


def nan_and_cut_pictures(rig):
    begin(rig)
    rig.ft.set(spoil=3), rig.front.set(spoil=2), rig.wrist.set(spoil=1)
    record = finish(rig)
    assert record.counts["lost_samples"] == {"ft": 3}, record.counts
    assert record.counts["dropped_frames"] == {"front": 2, "wrist": 1}, record.counts
    assert "NaN" in " ".join(record.warnings) and np.isfinite(rig.daemon.buffer()["ft_truth"][:]).all()


def queue_overflows(rig):
    """What was sent is what was recorded and what was counted."""
    begin(rig)
    os.kill(pid := rig.daemon.device("wrist")["pid"], signal.SIGSTOP)
    time.sleep(0.7)  # its queue holds 0.53 s
    os.kill(pid, signal.SIGCONT)
    record = finish(rig, 30)
    stamps_ns = [message["device_ns"] for message in logged(rig, record, "wrist")]
    missing = round((stamps_ns[-1] - stamps_ns[0]) * 30e-9) + 1 - len(stamps_ns)
    assert record.counts["dropped_frames"] == {"wrist": missing} and missing, record.counts


def clock_steps(rig):
    begin(rig)
    rig.wrist.set(offset_s=-7200)
    record = finish(rig, 45)
    frames = logged(rig, record, "wrist")
    assert any(each.get("clock_fallback") for each in frames) and not frames[-1].get("clock_fallback")
    assert all(0 < each["arrival_ns"] - each["capture_ns"] < 0.5e9 for each in frames)


def leader_reorders_its_joints(rig):
    begin(rig)
    rig.leader.set(fault="reversed")
    joints = [message["joint"] for message in logged(rig, finish(rig), "leader")]
    assert joints and np.abs(np.subtract(joints, rig.home)).max() <= 0.05 + 1e-9
    assert rig.daemon.device("robot")["leader"]["hold"] == "tracking"


def leader_is_lost(rig):
    """Each time the arm lets go of it, and does not take hold again by itself."""
    daemon, leader = rig.daemon, rig.leader
    for cause, cure in (
        (lambda: leader.set(spoil=10**9), lambda: leader.set(spoil=0)),
        (lambda: leader.set(fault="stuck"), lambda: leader.set(fault=None)),
        (leader.kill, leader.start),
        (lambda: os.kill(daemon.device("leader")["pid"], signal.SIGKILL), lambda: None),
    ):
        begin(rig)
        cause()
        daemon.wait_status(lambda status: status["devices"]["robot"]["leader"]["hold"] == "released")
        cure()
        daemon.wait_status(lambda status: status["devices"]["robot"]["leader"]["gap_rad"])
        assert daemon.device("robot")["leader"]["hold"] == "released"
        if daemon.status()["episode"]:
            daemon.call("stop")
        assert np.abs(daemon.buffer()["action"][:][:, :6] - rig.home).max() < 0.06


def opened(name, **keys):
    kind = load_driver(f"ros2-{name}")
    return contextlib.closing(kind(kind.options_type(**keys), Context(name, Path())))


def leader_is_held_up(rig):
    with opened("leader", topic="/leader", joints=("j0",)) as leader:
        leader.open()
        for _ in range(100):  # its clock is learned
            leader.read(0.1)
        time.sleep(0.1)
        rig.leader.set(fault="silent")
        time.sleep(0.5)
        assert leader.read(0) is None
        rig.leader.set(fault=None)
        wait_for(lambda: leader.read(0.1))


def contracts(_):
    size = {"width": 160, "height": 120}
    for contract, name, keys in (
        (CameraContract(), "camera", {"topic": "/front/image_raw", "depth_topic": "/front/depth", **size}),
        (SensorContract(), "sensor", {"topic": "/ft", "fields": {"force": ["wrench.force.x"]}}),
        (LeaderContract(), "leader", {"topic": "/leader", "joints": ("j0", "j1")}),
    ):
        for test in (test for test in dir(contract) if test.startswith("test_")):
            with opened(name, **keys) as driver:
                getattr(contract, test)(driver)


CASES = (
    contracts,
    leader_is_held_up,
    recording,
    nan_and_cut_pictures,
    queue_overflows,
    clock_steps,
    leader_reorders_its_joints,
    leader_is_lost,
    camera_repeats_its_message,
    camera_repeats_its_picture,
    sensor_repeats_its_message,
    dead_camera,
    dead_sensor_comes_back_as_best_effort,
    killed_drivers,
)


def main():
    known = {case.__name__: case for case in (setup, *CASES)}
    chosen = [known[name] for name in sys.argv[1:] if not os.path.isdir(name)] or list(known.values())
    with tempfile.TemporaryDirectory(prefix="ros-") as scratch:
        if setup in chosen:
            setup(Path(scratch))
            print("init, doctor and the service's environment: OK", flush=True)
        if cases := [case for case in chosen if case is not setup]:
            with running(Path(scratch) / "rig") as rig:
                for case in cases:
                    case(rig)
                    print(f"{case.__name__.replace('_', ' ')}: OK", flush=True)


if __name__ == "__main__":
    main()
