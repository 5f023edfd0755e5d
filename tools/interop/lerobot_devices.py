"""Record through LeRobot's own classes and through plug-ins, and then break each of them.

It runs in our Python, as a daemon does, and is given LeRobot's for the devices' `python`.
"""

import json
import os
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import numpy as np

from recorder.client import Client
from recorder.store.check.verify import verify_dataset
from tests.daemon import test_leaders as cases
from tests.daemon.leaders import pair
from tests.model import urdfs
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, Daemon, recorder, wait_for
from tools.emulators.servo_bus import TICKS_A_RAD
from tools.interop import loopback
from tools.interop.lerobot_rigs import COLOUR, CameraServer, interpreter, lerobot_pair

POSES = (((0.4, -0.7, 0.75, 1.0, -0.5), 0.4), ((0.25, -0.6, 0.55, 1.15, -0.4), 0.2))


def export(daemon, out):
    done = recorder("export", daemon.dataset, "--format", "lerobot", "--driven-by", "any", "--out", out)
    assert not done.returncode, done.stderr


def visit_poses(rig):
    """What is stored at rest in each pose: the action, and then the joints and the gripper."""
    rig.daemon.start()
    rig.wait_hold("tracking")
    steps = []
    for joint, gripper in POSES:
        rig.lead(joint, gripper, seconds=1.5)
        rig.daemon.wait_steps(rig.daemon.status()["episode"]["steps"] + 20)
        steps.append(rig.daemon.status()["episode"]["steps"] - 1)
        rig.daemon.wait_steps(steps[-1] + 3)
    verdict = rig.daemon.call("stop", outcome="success")
    assert verdict["status"] == "complete", verdict
    episode = rig.daemon.buffer().get_episode(0)
    return np.hstack([episode[key] for key in ("action", "robot_joint", "robot_gripper")])[steps]


def faulted(rig, device, words=""):
    last = rig.daemon.wait_status(lambda status: not status["episode"])["last_episode"]
    assert last["status"] == "faulted" and device in last["reason"], last
    wait_for(lambda: words in last["reason"] + rig.daemon.log, words)


def leader_dead(rig):
    cases.under_way(rig)
    rig.leader.power(False)
    faulted(rig, "leader", "leader is down: It cannot be read")
    rig.leader.power(True)
    cases.resumes_only_by_the_clutch(rig)


def follower_dead(rig):
    pid, rig.follower.lost = rig.arm()["pid"], 10**9
    faulted(rig, "robot", "robot is down: It cannot be read")
    rig.follower.lost = 0
    cases.stays_put_until_enabled(rig, old_pid=pid)


def stops_pushing(rig):
    """A blocked joint's goal is drawn back by `disable`, and the next `enable` goes on from there."""
    servo, joint = rig.follower.servos[0], np.array(rig.follower.joint())
    servo.blocked = True
    rig.leader.move(joint + np.array([0.25, 0, 0, 0, 0.2]), seconds=1.5)
    wait_for(lambda: (servo.goal - servo.ticks) / TICKS_A_RAD > 0.2, "a far goal")
    rig.daemon.call("disable")
    wait_for(lambda: abs((servo.goal - servo.ticks) / TICKS_A_RAD - 0.1) < 0.004, "a goal within the sag")
    target = rig.received()[1][-1]
    rig.daemon.when_ready("enable")
    assert (rig.more_targets() == target).all()
    print("ok  stops_pushing", flush=True)


def camera_frozen(rig):
    rig.camera.fault = "frozen"
    faulted(rig, "front", "front froze")
    rig.camera.fault = ""


def camera_dead(rig):
    rig.camera.fault = "dead"
    faulted(rig, "front")
    rig.camera.fault = ""


def reordered(rig):
    rig.fault("robot", "reordered"), rig.fault("leader", "reordered")
    rig.lead(end := np.add(rig.follower.joint(), [0.05, -0.05, 0.03, 0, -0.03]), seconds=1)
    rig.daemon.wait_steps(rig.daemon.status()["episode"]["steps"] + 10)
    assert rig.daemon.call("stop")["status"] == "complete"
    assert np.abs(rig.daemon.buffer()["robot_joint"][-1] - end).max() < 0.005


def leader_nan(rig):
    cases.under_way(rig)
    rig.fault("leader", "nan")
    faulted(rig, "leader", "elbow_flex.pos was nan")
    rig.fault("leader", "")
    cases.resumes_only_by_the_clutch(rig)


def follower_nan(rig):
    pid = rig.arm()["pid"]
    rig.fault("robot", "nan")
    faulted(rig, "robot", "robot is down: It cannot be read: elbow_flex.pos was nan")
    rig.fault("robot", "")
    cases.stays_put_until_enabled(rig, old_pid=pid)


def follower_blocked(rig):
    """The gate must latch, and answer an order, while the call has still not returned."""
    pid = rig.arm()["pid"]
    rig.fault("robot", "blocked")
    faulted(rig, "robot", "stale")
    rig.daemon.call("reset")
    wait_for(lambda: rig.arm()["gate"] == "disabled", rig.arm)
    assert rig.arm()["pid"] == pid
    rig.fault("robot", "")
    cases.stays_put_until_enabled(rig)


def leader_frozen(rig):
    """It cannot be told from a hand that is still, but the leap as it comes back must not be followed."""
    target = cases.stands_still(rig)
    rig.fault("leader", "frozen")
    rig.more_targets()
    rig.leader.place(target + 0.25)
    rig.more_targets()
    rig.fault("leader", "")
    rig.wait_hold("released")
    rig.daemon.call("stop")
    cases.resumes_only_by_the_clutch(rig)


def run_faults(rig, faults):
    since_ns = time.monotonic_ns()
    for fault in faults:
        rig.daemon.wait_ready()
        rig.daemon.enable()
        rig.wait_hold("tracking")
        rig.start = np.array(rig.follower.joint())
        rig.daemon.when_ready("start")
        rig.daemon.wait_steps(3)
        rig.follower.share(), rig.leader.share()
        fault(rig)
        print(f"ok  {fault.__name__}", flush=True)
    rig.daemon.wait_ready()
    rig.daemon.record(steps=3)
    # No fault asks for more than 0.2 rad/s, so any faster target is a jump.
    times_ns, targets = rig.received()
    steps_rad, gaps_s = np.abs(np.diff(targets, axis=0)).max(axis=1), np.diff(times_ns) / 1e9
    assert (steps_rad <= 0.02 + 0.2 * np.minimum(gaps_s, 0.1))[times_ns[1:] > since_ns].all()
    assert np.isfinite(rig.daemon.buffer()["robot_joint"][:]).all()
    assert not verify_dataset(rig.daemon.dataset).problems


def enable_in_place(rig):
    """Each servo's goal is 0 from its power-on, which LeRobot's own `connect` would send it to."""
    assert not rig.follower.writes, "the follower was written to before `enable`"
    rig.daemon.when_ready("enable")
    rig.more_targets()
    assert np.abs(rig.received()[1] - rig.start).max() < 0.004
    assert np.abs(rig.follower.joint() - rig.start).max() < 0.004
    assert (1, 21, b"\x10") in [write[1:] for write in rig.follower.writes.copy()], "it was not configured"
    switched_on = [w.time_ns for w in rig.follower.writes.copy() if w[2:] == (40, b"\x01")]
    assert min(switched_on) > rig.received()[0][0], "the torque came before the first goal"
    return time.monotonic_ns()


def never_dropped(rig, since_ns):
    """Once the daemon has gone."""
    assert not [w for w in rig.follower.writes if w[2:] == (40, b"\x00") and w.time_ns > since_ns]
    assert all(servo.stiff for servo in rig.follower.servos)


def so101(workdir, python):
    with pair(workdir / "own", "so101") as rig:
        own = visit_poses(rig)
    camera = CameraServer(python)
    with lerobot_pair(workdir / "so101", python, "so101", camera.table) as rig:
        rig.camera, enabled_ns = camera, enable_in_place(rig)
        apart = np.abs(visit_poses(rig) - own)
        ticks = [round(servo.ticks) for servo in rig.follower.servos]
        print(f"Beside our own drivers: actions within {apart[:, :6].max():.1e}, states {apart.max():.1e}")
        # LeRobot rounds a goal down, where we round it to the nearest tick.
        assert apart[:, :6].max() < 1e-5 and apart.max() < 1.01 / TICKS_A_RAD
        assert np.abs(rig.daemon.buffer()["front"][5][-1, -1] - np.array(COLOUR)).max() < 6
        export(rig.daemon, workdir / "so101/export")
        (workdir / "so101/last-ticks.json").write_text(json.dumps(ticks))
        faults = [leader_dead, cases.leader_killed, follower_dead, cases.follower_killed]
        run_faults(rig, [*faults, camera_frozen, camera_dead])
        stops_pushing(rig)
    never_dropped(rig, enabled_ns)


def faulty(workdir, python):
    with lerobot_pair(workdir / "faulty", python, "faulty") as rig:
        enabled_ns = enable_in_place(rig)
        run_faults(rig, [reordered, leader_nan, follower_nan, follower_blocked, leader_frozen])
    never_dropped(rig, enabled_ns)


def dummy(workdir, python):
    """lerobot-robot-dummy opens nothing. It prints what it is sent, and always reads 0, as if frozen."""
    names = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_yaw", "wrist_roll"]
    rig = f"""
        [dataset]
        {PATIENT_DATASET}
        [devices.robot]
        driver = "lerobot-robot"
        python = "{python}"
        type = "dummy_follower"
        urdf = "{urdfs.six(workdir / "dummy")}"
        tool_link = "tip"
        joints = {names}
        units = "deg"
        signs = [-1, 1, 1, 1, 1, 1]
        offsets_rad = {[-angle for angle in urdfs.START]}
        gripper_range = [0, -270]
        connects_still = true
        observed = ["gripper.pos"]
        rate_hz = 30
        {PATIENT}
        [devices.robot.safety]
        {urdfs.BOX}
        {PATIENT_SAFETY}
    """
    with Daemon(workdir / "dummy", rig) as daemon, Client(daemon.runtime) as client:
        assert "Received Action" not in daemon.log
        daemon.enable()
        client.take_control()
        client.start_episode()
        client.schedule([[0.05, *urdfs.START[1:], 0.5]], [client.observe().time_s[-1] + 0.5])
        wait_for(lambda: "shoulder_pan.pos: -2.86" in daemon.log, "its target in degrees")
        wait_for(lambda: "gripper.pos: -135.0" in daemon.log, "its gripper's target")
        daemon.wait_steps(daemon.status()["episode"]["steps"] + 10)
        client.stop_episode("success")
        assert np.allclose(daemon.buffer()["robot_joint"][:], urdfs.START)
        client.schedule([[1.0, *urdfs.START[1:], 0.5]], [client.observe().time_s[-1] + 2])
        wait_for(lambda: "frozen" in daemon.device("robot")["gate_reason"], "a frozen arm's latch")
    export(daemon, workdir / "dummy/export")
    print("ok  lerobot-robot-dummy, which is a frozen follower too")


if __name__ == "__main__":
    loopback.enter()
    folder = Path(sys.argv[1]) / "lerobot-devices"
    folder.mkdir(exist_ok=True)
    os.environ.update(HF_HOME=str(folder / "hub"), HF_HUB_OFFLINE="1")
    python = interpreter(folder, sys.argv[2])
    for part in (so101, faulty, dummy):
        if part.__name__ in sys.argv[3:] or not sys.argv[3:]:
            part(folder, python)
