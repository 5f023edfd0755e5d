"""Rigs of the real leader and follower drivers on emulated hardware, with the real daemon."""

import contextlib
from types import SimpleNamespace

import numpy as np

from tests.drivers.support import needs
from tests.rig import PATIENT, PATIENT_DATASET, Daemon, wait_for
from tools.emulators.bench import Bench
from tools.emulators.servo_bus import TICKS_A_RAD

NEEDS = [needs("dynamixel_sdk"), needs("scservo_sdk"), needs("rtde_control")]
UR, SO101 = (1.3, -1.5, 2.0, -2.07, -1.57, 3.0), (0.2, -0.5, 0.6, 0.9, -0.3)
ZERO_TICKS = (2047, 2047, 2047, 2047, 2047.5)  # the middle of each servo's limits
RIG = """
[dataset]
{dataset}
[devices.robot]
{robot}
action = "joint"
{patient}
[devices.robot.safety]
workspace_min_m = [-1, -1, 0.02]
workspace_max_m = [1, 1, 1]
{safety}
[devices.leader]
{leader}
{patient}
"""
PATIENT_SAFETY = "state_timeout_s = 1\ndaemon_timeout_s = 5\nclient_timeout_s = 2"


class Pair(SimpleNamespace):
    """A leader, its follower and their daemon. `received()` gives the times and the targets that arrived."""

    def arm(self):
        return self.daemon.device("robot")

    def wait_hold(self, hold):
        self.daemon.wait_status(
            lambda status: (status["devices"]["robot"]["leader"] or {}).get("hold") == hold
        )

    def lead(self, joint, gripper=None, seconds=0.6):
        """Move the leader, and wait until the follower is there."""
        self.leader.move(joint, gripper, seconds=seconds)
        wait_for(lambda: not self.leader.hand, "the leader's motion")
        self.wait_at(joint)

    def wait_at(self, joint):
        wait_for(lambda: np.abs(np.subtract(self.follower.joint(), joint)).max() < 0.004, self.arm)

    def more_targets(self, count=40):
        """Wait for this many more targets, and return them."""
        before = len(self.received()[0])
        wait_for(lambda: len(self.received()[0]) >= before + count, "targets")
        return self.received()[1][before:]


@contextlib.contextmanager
def pair(
    folder,
    kind,
    *,
    gap=0.0,
    more="",
    patient=True,
    arm_keys="rate_hz = 125",
    input_timeout_s=0.5,
    **leader_settings,
):
    """`kind` is "ur" or "so101". Without `patient`, every timeout is left at its default."""
    with Bench() as bench:
        if kind == "ur":
            start, follower = np.array(UR), bench.ur(joint=UR, gripper_active=True)
            leader = bench.gello(start + gap, **{"baud": 1_000_000} | leader_settings)
            robot = f'driver = "ur"\nhost = "{follower.host}"\ngripper = "robotiq"\n{arm_keys}\n'
            robot, leader_keys = robot + "watchdog_hz = 1" * patient, f'driver = "gello"\n{leader.rig_keys()}'

            def received():
                events = follower.events("servoJ")
                return np.array([e.time_ns for e in events]), np.array(
                    [e.values[:6] for e in events]
                ).reshape(-1, 6)
        else:
            start, follower, leader = np.array(SO101), bench.so101(SO101), bench.so101(np.add(SO101, gap))
            robot = f'driver = "so101"\n{follower.rig_keys(calibrated=False)}'
            leader_keys = f'driver = "so101-leader"\n{leader.rig_keys(calibrated=False)}'

            def received():
                goals = [w for w in follower.writes.copy() if w.address == 42 and w.servo <= 5]
                goals = goals[: len(goals) // 5 * 5]
                ticks = np.array([int.from_bytes(w.data, "little") for w in goals]).reshape(-1, 5)
                return np.array([w.time_ns for w in goals[::5]]), (ticks - ZERO_TICKS) / TICKS_A_RAD

        safety = f"{PATIENT_SAFETY}\ninput_timeout_s = {input_timeout_s}"
        patience = {"dataset": PATIENT_DATASET, "patient": PATIENT, "safety": safety}
        patience = patience if patient else dict.fromkeys(patience, "")
        with Daemon(
            folder, RIG.format(robot=robot, leader=leader_keys, **patience) + more, env=bench.env()
        ) as daemon:
            yield Pair(daemon=daemon, leader=leader, follower=follower, start=start, received=received)
