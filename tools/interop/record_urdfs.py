"""Record public arms on `sim-arm` from their URDFs, and judge our kinematics and exports with Pinocchio."""

import sys
from importlib.metadata import distribution
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import numpy as np
import pinocchio

from recorder.client import Client
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.model.chain import Chain
from recorder.model.urdf import read_urdf
from recorder.pose import displacement, to_rotvec
from recorder.store import ReplayBuffer
from tests.rig import PATIENT_DATASET, PATIENT_SAFETY, SIM_ARM, Daemon, wait_for

ROBOTS = Path(distribution("example-robot-data").locate_file("cmeel.prefix/share/example-robot-data/robots"))
ARMS = {  # each one's file and its tool
    "so100": (ROBOTS / "so_arm_description/urdf/so100.urdf", "gripper"),
    "jaco": (ROBOTS / "kinova_description/robots/kinova.urdf", "j2s6s200_end_effector"),
    "xarm7": (ROBOTS / "xarm_description/urdf/xarm7.urdf", "link_eef"),
}
STEP_M, STEP_RAD = (0.03, 0.04, 0.05, 0.1, 0.0, 0.1), 0.12


class Judge:
    def __init__(self, file, tool_link):
        self.chain, self.tool_link = Chain(read_urdf(file, tool_link)[0]), tool_link
        self.model = pinocchio.buildModelFromUrdf(str(file))
        self.data = self.model.createData()
        self.columns = [self.model.joints[self.model.getJointId(n)].idx_v for n in self.chain.joint_names]

    def configuration(self, joint):
        """Pinocchio keeps a continuous joint as a cosine and a sine."""
        motion = np.zeros(self.model.nv)
        motion[self.columns] = joint
        return pinocchio.integrate(self.model, pinocchio.neutral(self.model), motion)

    def pose(self, joint, link=None):
        pinocchio.framesForwardKinematics(self.model, self.data, self.configuration(joint))
        placed = self.data.oMf[self.model.getFrameId(link or self.tool_link, pinocchio.BODY)]
        return (*placed.translation, *pinocchio.log3(placed.rotation))

    def jacobian(self, joint):
        tool = self.model.getFrameId(self.tool_link, pinocchio.BODY)
        arguments = (self.model, self.data, self.configuration(joint), tool, pinocchio.LOCAL_WORLD_ALIGNED)
        return pinocchio.computeFrameJacobian(*arguments)[:, self.columns].T


def worst(poses, others):
    """In metres or radians."""
    return np.abs([displacement(a, b) for a, b in zip(poses, others, strict=True)]).max()


def check_kinematics(name, judge):
    chain, errors = judge.chain, []
    assert chain.joint_names == tuple(judge.model.names)[1 : 1 + len(judge.columns)]
    lows, highs = np.clip(chain.joint_limits_rad, -7, 7).T
    for joint in np.random.default_rng(0).uniform(lows, highs, (100, len(lows))).tolist():
        ours = [(*position, *to_rotvec(turn)) for position, turn in chain.frames(joint)]
        errors.append(worst(ours, [judge.pose(joint, link.name) for link in chain.robot.links]))
        errors.append(np.abs(chain.jacobian(joint) - judge.jacobian(joint)).max())
    print(f"{name}: its {len(lows)} joints' links and Jacobian are within {max(errors):.1e} of Pinocchio's.")
    assert max(errors) < 1e-9


def record(folder, file, tool_link, action):
    arm = f'{SIM_ARM}\nurdf = "{file}"\ntool_link = "{tool_link}"\naction = "{action}"'
    rig = f"[dataset]\n{PATIENT_DATASET}\n[devices.robot]\n{arm}\n[devices.robot.safety]\n{PATIENT_SAFETY}"
    with Daemon(folder, rig) as daemon, Client(daemon.runtime) as client:
        daemon.when_ready("enable")
        client.take_control()
        client.start_episode()
        seen = client.observe(after_s=client.observe().time_s[-1] + 0.1)
        target = seen["action"][-1] + (STEP_M if action == "pose" else -STEP_RAD)
        client.schedule([target], [client.observe().time_s[-1] + 1])
        wait_for(lambda: np.allclose(client.observe()["action"][-1], target, atol=1e-3), daemon.status, 10)
        assert client.stop_episode("success")["status"] == "complete"
    return daemon.dataset


def check_exports(name, judge, dataset):
    actions, stored = {}, ReplayBuffer(dataset)
    for action in ("joint", "pose"):
        out = dataset.with_name(f"as-{action}")
        export_dataset(dataset, "zarr", out, ExportOptions(action=action, driven_by="any"), quiet=True)
        actions[action] = ReplayBuffer(out)["action"][:]
    error = worst(map(judge.pose, actions["joint"]), actions["pose"])
    measured = worst(map(judge.pose, stored["robot_joint"][:]), stored["robot_eef_pose"][:])
    moved_m = np.linalg.norm(actions["pose"][-1, :3] - actions["pose"][0, :3])
    print(f"{name}: over {moved_m:.2f} m, the exports differ by {error:.1e}, and states by {measured:.1e}.")
    assert moved_m > 0.02 and max(error, measured) < 1e-3


def main():
    for name in sys.argv[2:] or ARMS:
        judge = Judge(*ARMS[name])
        check_kinematics(name, judge)
        for action in ("joint", "pose") if len(judge.columns) >= 6 else ("joint",):
            dataset = record(Path(sys.argv[1]) / f"{name}-{action}", *ARMS[name], action)
            check_exports(f"{name}, recorded as {action}", judge, dataset)


if __name__ == "__main__":
    main()
