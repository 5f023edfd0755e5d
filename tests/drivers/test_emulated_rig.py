"""The real daemon, drivers and vendor libraries together, over emulated hardware."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.drivers.support import needs
from tests.rig import PATIENT, Daemon, ur_rig, wait_for
from tools.emulators.bench import Bench
from tools.emulators.pictures import colour_image, depth_image, frame_number

pytestmark = [needs("pyrealsense2"), needs("rtde_control"), needs("pyspacemouse", "libhidapi-hidraw.so.0")]

NEAR_NS = 250_000_000  # loose enough for a busy machine: skew has a benchmark of its own
WRENCH = (1.0, -2.0, 3.0, 0.1, -0.2, 0.3)
CAMERA = f"""
[devices.camera_0]
driver = "realsense"
serial = "012345678901"
width = 128
height = 96
depth = true
{PATIENT}
"""


@pytest.fixture
def take(tmp_path):
    with Bench() as bench:
        robot, camera, puck = bench.ur(), bench.realsense(), bench.spacemouse("receiver")
        robot.set_wrench(WRENCH)
        flanges = [robot.flange()]
        rig = CAMERA + ur_rig(robot.host, 'gripper = "robotiq"')
        with Daemon(tmp_path, rig, env=bench.env()) as daemon:
            before_enable = robot.events("script", "dashboard", "gripper", "servoL")
            daemon.start()
            daemon.wait_steps(5)
            flanges.append(robot.flange())
            puck.push(x=0.6, z=0.3, yaw=0.4)
            wait_for(lambda: robot.flange()[0] > 0.04, "the arm to move")
            puck.release()
            puck.click("left")
            wait_for(lambda: 255 in (e.values.get("POS") for e in robot.events("gripper")), "it to close")
            daemon.wait_steps(daemon.status()["episode"]["steps"] + 25)
            verdict = daemon.call("stop", outcome="success")
            assert verdict["status"] == "complete", verdict
            flanges.append(robot.flange())
            daemon.call("disable")
            wait_for(lambda: not robot.program_running(), "the control script to end")
        stored = daemon.buffer().get_episode(0)
        numbers = [frame_number(image) for image in stored["camera_0"]]
        exposures_ns = {frame.number: frame.exposure_ns for frame in camera.frames()}
        return SimpleNamespace(
            daemon=daemon,
            stored=stored,
            numbers=numbers,
            times_ns=[exposures_ns[number] for number in numbers],
            flanges=np.array(flanges),
            before_enable=before_enable,
            states=robot.states(),
            targets=robot.events("servoL"),
            ending=[event.name for event in robot.events("servoL", "servoStop", "watchdog")][-2:],
        )


def near(log, time_ns):
    """With one more entry on each side, since a step in a stall of the machine is made from those."""
    first, end = np.searchsorted([entry.time_ns for entry in log], [time_ns - NEAR_NS, time_ns + NEAR_NS])
    return log[max(first - 1, 0) : end + 1]


def as_numbers(poses):
    """Position and rotation matrix, which are the same on every branch of the rotation vector."""
    poses = np.array(poses, float, ndmin=2)
    return np.hstack([poses[:, :3], Rotation.from_rotvec(poses[:, 3:6]).as_matrix().reshape(-1, 9)])


def distance_to_chords(point, rows):
    """To the nearest line between any two rows, since ur-rtde keeps only the newest packet."""
    first, second = np.triu_indices(len(rows), 1)
    starts, steps = rows[first], rows[second] - rows[first]
    along = ((point - starts) * steps).sum(1) / np.maximum((steps**2).sum(1), 1e-30)
    return np.abs(starts + along.clip(0, 1)[:, None] * steps - point).max(1).min()


def check_only_the_puck_moved_the_arm(take):
    at_start, enabled, pushed = take.flanges
    assert not take.before_enable
    assert as_numbers(enabled) == pytest.approx(as_numbers(at_start), abs=1e-9)
    x, y, z = pushed[:3] - enabled[:3]
    assert x > 0.04 and abs(y) < 1e-6 and 0.01 < z < x
    turn = (Rotation.from_rotvec(pushed[3:]) * Rotation.from_rotvec(enabled[3:]).inv()).as_rotvec()
    assert turn[2] > 0.05 and turn[:2] == pytest.approx(0, abs=1e-6)
    assert take.ending == ["servoL", "servoStop"]


def check_pixels_are_those_sent(take):
    assert take.numbers == sorted(take.numbers) and len(set(take.numbers)) > 20
    for step, number in enumerate(take.numbers):
        error = take.stored["camera_0"][step].astype(int) - colour_image(number, 128, 96)
        assert np.abs(error).mean() < 2
        assert np.array_equal(take.stored["camera_0_depth"][step], depth_image(number, 128, 96))


def check_states_lie_between_those_sent(take):
    stored = take.stored
    assert np.ptp(stored["robot_eef_pose"][:, 0]) > 0.04
    assert np.allclose(stored["robot_wrench"].mean(0), WRENCH, atol=0.15)
    assert (stored["robot_gripper"][0, 0], stored["robot_gripper"][-1, 0]) == (0, 1)
    for step, time_ns in enumerate(take.times_ns):
        sent = near(take.states, time_ns)
        pose = stored["robot_eef_pose"][step]
        assert distance_to_chords(as_numbers(pose)[0], as_numbers([state.pose for state in sent])) < 1e-3
        others = [stored[f"robot_{key}"][step] for key in ("eef_pose_vel", "joint", "joint_vel")]
        rows = np.array([(*s.pose[:3], *s.pose_vel, *s.joint, *s.joint_vel) for s in sent])
        assert distance_to_chords(np.hstack([pose[:3], *others]), rows) < 1e-6


def check_actions_are_those_received(take):
    actions = take.stored["action"]
    assert np.ptp(actions[:, 0]) > 0.04
    assert (actions[0, 6], actions[-1, 6]) == (0, 1)
    for action, time_ns in zip(actions, take.times_ns, strict=True):
        received = as_numbers([event.values[:6] for event in near(take.targets, time_ns)])
        assert np.abs(received - as_numbers(action)).max(1).min() < 1e-6


# One test, so that parallel workers do not each record the episode.
@pytest.mark.slow
def test_the_puck_moves_the_arm_and_the_dataset_holds_what_the_devices_sent_and_received(take):
    check_only_the_puck_moved_the_arm(take)
    check_pixels_are_those_sent(take)
    check_states_lie_between_those_sent(take)
    check_actions_are_those_received(take)
    verified = take.daemon.cli("verify", take.daemon.dataset)
    assert verified.returncode == 0, verified.stdout + verified.stderr
