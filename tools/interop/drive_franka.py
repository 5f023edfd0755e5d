"""Record through the `franka` driver against franky-sim, and check our FR3 against Pinocchio.

The simulator runs slower than real time and enforces no limits, so this proves function and not timing.
"""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import loopback

loopback.enter()  # the simulator binds a socket on every interface
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import franky_sim  # noqa: E402
import numpy as np  # noqa: E402
import pinocchio  # noqa: E402
from numpy.testing import assert_allclose  # noqa: E402

from recorder.client import Client  # noqa: E402
from recorder.model.bundled import FR3  # noqa: E402
from recorder.pose import displacement  # noqa: E402
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, Daemon, wait_for  # noqa: E402

WORKDIR, HOST = Path(sys.argv[1]), "127.0.0.1"
MODEL = pinocchio.buildModelFromUrdf(str(Path(franky_sim.__file__).parent / "assets/fr3.urdf"))
RIG = f"""
[dataset]
{PATIENT_DATASET}
[devices.robot]
driver = "franka"
host = "{HOST}"
action = "ACTION"
rate_hz = 50
realtime = false
{PATIENT}
[devices.robot.safety]
workspace_min_m = [0.2, -0.5, 0.1]
workspace_max_m = [0.8, 0.5, 0.9]
{PATIENT_SAFETY}
"""


def pose_of(joint, frame):
    data, angles = MODEL.createData(), np.pad(joint, (0, MODEL.nq - 7))
    pinocchio.framesForwardKinematics(MODEL, data, angles)
    placed = data.oMf[MODEL.getFrameId(frame)]
    return (*placed.translation, *pinocchio.log3(placed.rotation))


def check_kinematics():
    lows, highs = np.transpose(FR3.joint_limits_rad)
    assert (lows >= MODEL.lowerPositionLimit[:7]).all() and (highs <= MODEL.upperPositionLimit[:7]).all()
    for joint in np.random.default_rng(0).uniform(lows, highs, (500, 7)):
        assert_allclose(displacement(FR3.forward(joint), pose_of(joint, "fr3_link8")), 0, atol=1e-9)


def go(client, key, target, tolerance):
    client.schedule([target], [client.observe().time_s[-1] + 2])
    wait_for(
        lambda: np.abs(client.observe()[key][-1] - target[:-1]).max() < tolerance,
        lambda: client.observe()[key],
    )
    wait_for(lambda: abs(client.observe()["robot_gripper"][-1, 0] - target[-1]) < 0.05, "the hand")


def record(action, key, step, tolerance):
    (info := WORKDIR / "plugin/on_host_time-0.dist-info").mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: on-host-time\nVersion: 0\n")
    (info / "entry_points.txt").write_text(
        "[recorder.drivers]\non-host-time = franka_on_host_time:OnHostTime\n"
    )
    rig = RIG.replace('"franka"', '"on-host-time"')
    env = {"PYTHONPATH": f"{info.parent}:{Path(__file__).parent}"}
    with Daemon(WORKDIR / f"franka-{action}", rig.replace("ACTION", action), env=env) as daemon:
        rested = daemon.device("robot")["joint"]
        with Client(daemon.runtime) as client:
            daemon.when_ready("enable")
            client.take_control()
            client.start_episode()
            start = client.observe(after_s=client.observe().time_s[-1] + 0.5)["action"][-1]
            assert_allclose(daemon.device("robot")["joint"], rested, atol=0.01, err_msg="enabling moved it")
            go(client, key, np.r_[start[:-1] + step, 1.0], tolerance)
            go(client, key, np.r_[start[:-1], 0.0], tolerance)
            assert client.stop_episode("success")["status"] == "complete"
            check_stops(daemon, client, np.r_[start[:-1] + step, 0.0], by_kill=action == "pose")
    stored = daemon.buffer().get_episode(0)
    for joint, pose in zip(stored["robot_joint"], stored["robot_eef_pose"], strict=True):
        assert_allclose(displacement(pose_of(joint, "fr3_hand_tcp"), pose), 0, atol=0.002)
    assert_allclose(np.ptp(stored["action"][:, :-1], axis=0), np.abs(step), atol=0.002)
    print(f"franka recorded {len(stored['action'])} steps of {action} actions against franky-sim.")


def check_stops(daemon, client, target, *, by_kill):
    """In mid-move it is disabled, or its driver is killed. It must stay where it is, and enable again."""
    start = daemon.device("robot")["joint"]
    client.schedule([target], [client.observe().time_s[-1] + 9])
    wait_for(lambda: np.abs(np.subtract(daemon.device("robot")["joint"], start)).max() > 0.02, "motion")
    before = daemon.device("robot")
    os.kill(before["pid"], signal.SIGKILL) if by_kill else daemon.call("disable")
    daemon.wait_status(lambda status: status["ready"] and status["devices"]["robot"]["gate"] == "disabled")
    daemon.record(steps=30)
    assert_allclose(daemon.device("robot")["joint"], before["joint"], atol=0.05)


def check_a_lost_link(simulator):
    """The robot vanishes in mid-episode. The episode keeps its steps, and the cause is named."""
    with Daemon(WORKDIR / "franka-lost", RIG.replace("ACTION", "joint")) as daemon:
        daemon.when_ready("enable")
        daemon.when_ready("start")
        daemon.wait_steps(10)
        simulator.kill()
        wait_for(
            lambda: f"No link to the robot at {HOST}" in str(daemon.device("robot")),
            lambda: daemon.device("robot"),
        )
        assert not daemon.wait_status(lambda status: not status["episode"])["ready"]
    [episode] = daemon.buffer().episodes
    assert episode.status == "faulted" and episode.steps >= 10


def is_listening(port):
    table = Path("/proc/self/net/tcp").read_text()
    return f"{int.from_bytes(socket.inet_aton(HOST), 'little'):08X}:{port:04X} 00000000:0000 0A" in table


def main():
    check_kinematics()
    loopback.require()
    command = [Path(sys.executable).with_name("franky-sim"), "--simulator", "mujoco", "--hostname", HOST]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as simulator:
        try:
            wait_for(lambda: is_listening(1337) and is_listening(1338), "the simulator", 120)
            record("joint", "robot_joint", [0.3, 0.1, -0.1, -0.2, 0.2, 0.2, 0.4], 0.03)
            record("pose", "robot_eef_pose", [-0.05, 0.1, -0.08, 0, 0, 0], 0.03)
            check_a_lost_link(simulator)
        finally:
            simulator.kill()


if __name__ == "__main__":
    main()
