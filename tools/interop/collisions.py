"""Pinocchio and Coal, on the makers' meshes, judge our collision shapes and the gates that use them.

The gates measure with MuJoCo on our own capsules and kinematics, so the two share nothing.
"""

import sys
import sysconfig
import tempfile
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

import coal
import numpy as np
import pinocchio as pin
from pytest import MonkeyPatch

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from recorder.model.bundled import MODELS
from recorder.model.chain import Chain
from recorder.model.fitting import gaps_to, rows_of
from recorder.model.measured import FRANKA_HAND, measured
from recorder.model.shapes import with_solids
from recorder.model.surfaces import placed
from recorder.model.urdf import read_urdf
from recorder.pose import displacement
from tests.device.stepped import together

PACKAGES = Path(sysconfig.get_path("purelib"))
ROBOTS, AIRO = PACKAGES / "cmeel.prefix/share/example-robot-data/robots", PACKAGES / "airo_models/arms"
# The description, the frame that is our base, and the number of the arm's joints.
MAKERS = {
    "UR3": (ROBOTS / "ur_description/urdf/ur3_robot.urdf", "base", 6),
    "UR10": (ROBOTS / "ur_description/urdf/ur10_robot.urdf", "base", 6),
    "UR5": (ROBOTS / "ur_description/urdf/ur5_robot.urdf", "base", 6),
    "UR5e": (AIRO / "ur5e/ur5e.urdf", "base_link_inertia", 6),
    "Panda": (ROBOTS / "panda_description/urdf/panda.urdf", "panda_link0", 7),
    "SO-101": (ROBOTS / "so_arm_description/urdf/so101.urdf", "base_link", 5),
    "xArm 7": (ROBOTS / "xarm_description/urdf/xarm7.urdf", "link_base", 7),
}


class Driven(NamedTuple):
    maker: str
    keys: str  # that make a `sim-arm` of it
    reach_m: float
    fingers: tuple[str, ...] = ()  # words in the names of the parts that may touch the table
    is_bare: bool = False  # simulated without the hand that its description has, and facing along -y
    floor_m: float = 0.0  # raised for an arm whose box alone would keep it off the table


def from_urdf(maker, tool_link):
    return f'urdf = "{MAKERS[maker][0]}"\ntool_link = "{tool_link}"'


DRIVEN = {
    "UR5e": Driven("UR5e", 'model = "ur5e"', 0.85, is_bare=True),
    "Panda": Driven("Panda", 'model = "panda"', 0.85, is_bare=True),
    "SO-101": Driven("SO-101", 'model = "so101"', 0.4, ("gripper", "jaw"), floor_m=0.05),
    "xArm 7's URDF": Driven("xArm 7", from_urdf("xArm 7", "link_eef"), 0.7, ("link7",)),
    "Panda's URDF": Driven("Panda", from_urdf("Panda", "panda_hand_tcp"), 0.85, ("finger",)),
}
POSTURES, SEEDS, GOALS, GOAL_S = 1000, 2, 3, 2.0
_CORNERS = np.array(list(product((-1, 1), repeat=3)))
_REVISIONS_M = 0.001  # these packages have older meshes than those that were fitted
# Their spans, as shares of the reach.
_OBSTACLES = (
    ((-0.6, -0.58), (-0.7, -0.3), (0.0, 0.8)),
    ((0.35, 0.37), (-0.6, -0.58), (0.0, 1.0)),
    ((-0.5, 0.5), (-0.9, -0.55), (0.95, 0.97)),
)


class Meshes:
    """One arm as its maker describes it."""

    def __init__(self, name, *, with_hand=True):
        file, base, self.joints = MAKERS[name]
        self.model = pin.buildModelFromUrdf(str(file))
        folders = [str(ROBOTS.parents[1]), str(file.parent)]
        self.shapes = pin.buildGeomFromUrdf(self.model, str(file), pin.COLLISION, package_dirs=folders)
        self.data = self.model.createData()
        pin.framesForwardKinematics(self.model, self.data, pin.neutral(self.model))
        self._to_base = self.data.oMf[self.model.getFrameId(base)].inverse()
        if file.is_relative_to(AIRO):  # it has put two spheres in the place of UR's mesh of the base
            mesh = coal.MeshLoader().load(str(file.parent / "collision/base.obj"))
            self.shapes.addGeometryObject(pin.GeometryObject("base", 0, pin.SE3.Identity(), mesh))
        self.placed = self.shapes.createData()
        left_out = ("ee_link",) if with_hand else ("ee_link", "hand", "finger")  # the first marks a frame
        self.parts = [
            (at, each, min(each.parentJoint, self.joints))
            for at, each in enumerate(self.shapes.geometryObjects)
            if not isinstance(each.geometry, coal.Sphere) and not any(word in each.name for word in left_out)
        ]

    def at(self, joint, base_pose=(0.0,) * 6, opening=0.0):
        """Each part's name, the number of its link, its geometry and its place in the world."""
        model, angles = self.model, np.zeros(self.model.nv)
        angles[: self.joints] = joint
        if fingers := model.nv - self.joints:
            low, high = model.lowerPositionLimit[-fingers:], model.upperPositionLimit[-fingers:]
            angles[self.joints :] = low + opening * (high - low)
        positions = pin.integrate(model, pin.neutral(model), angles)
        pin.updateGeometryPlacements(model, self.data, self.shapes, self.placed, positions)
        base = pin.SE3(pin.exp3(np.array(base_pose[3:])), np.array(base_pose[:3])) * self._to_base
        places = [base * self.placed.oMg[at] for at, _, _ in self.parts]
        return [
            (each.name, link, each.geometry, coal.Transform3s(place.rotation, place.translation))
            for (_, each, link), place in zip(self.parts, places, strict=True)
        ]


def first_contact(pairs):
    request = coal.CollisionRequest()
    for a, b in pairs:
        if coal.collide(a[2], a[3], b[2], b[3], request, coal.CollisionResult()):
            return f"{a[0]} touches {b[0]}"
    return None


def own_pairs(parts):
    return [(a, b) for a, b in combinations(parts, 2) if abs(a[1] - b[1]) > 1]


def block(name, low, high):
    return (
        name,
        0,
        coal.Box(np.subtract(high, low, dtype=float)),
        coal.Transform3s(np.eye(3), (low + high) / 2),
    )


def any_joints(chain, draw):
    low, high = np.clip(chain.joint_limits_rad, -np.pi, np.pi).T
    return draw.uniform(low, high)


def capsules_at(chain, joint):
    """Rows of a start, an end and a radius, in the base frame."""
    rows = []
    for link, frame in zip(chain.robot.links, chain.frames(joint.tolist()), strict=True):
        if link.capsules:
            own = rows_of(link.capsules)
            rows.append(np.hstack([placed(own[:, :6].reshape(-1, 3), frame).reshape(-1, 6), own[:, 6:]]))
    return np.vstack(rows)


def outside_m(chain, meshes, draw):
    """How far any corner of any mesh is from our capsules, at some joints and openings."""
    gaps_m = []
    for opening in (0.0, 1.0, *draw.uniform(size=3)):
        joint = any_joints(chain, draw)
        for _, _, shape, place in meshes.at(joint, opening=opening):
            corners = _CORNERS * shape.halfSide if isinstance(shape, coal.Box) else shape.vertices()
            points = corners @ place.getRotation().T + place.getTranslation()
            gaps_m.append(gaps_to(capsules_at(chain, joint), points).min(axis=0).max())
    return max(gaps_m)


def check_shapes(name):
    """The capsules contain the meshes, and wherever those meet, so do two capsules that are checked."""
    meshes, draw = Meshes(name), np.random.default_rng(0)
    chain = MODELS.get(name) or Chain(with_solids(*read_urdf(MAKERS[name][0], "link_eef", MAKERS[name][1])))
    chain = chain.carrying(measured()[FRANKA_HAND]) if name == "Panda" else chain
    own = [(link.name, each) for link in chain.robot.links for each in link.capsules]
    unchecked = set(map(frozenset, chain.robot.unchecked_pairs))

    def is_checked(a, first, b, second):
        return a != b and {a, b} not in unchecked and a not in second.clear_of and b not in first.clear_of

    checked, results = np.array([[is_checked(*a, *b) for b in own] for a in own]), []
    for _ in range(POSTURES):
        rows = capsules_at(chain, joint := any_joints(chain, draw))
        axes = np.linspace(rows[:, :3], rows[:, 3:6], 20).reshape(-1, 3)
        gaps_m = gaps_to(rows, axes).reshape(len(rows), 20, -1).min(axis=1) - rows[:, 6]
        touches = first_contact(own_pairs(meshes.at(joint, opening=draw.uniform())))
        results.append((bool(touches), gaps_m[checked].min()))
    missed = sum(touches and gap_m > 0 for touches, gap_m in results)
    free = [gap_m < 0.01 for touches, gap_m in results if not touches]
    worst_m = outside_m(chain, meshes, draw)
    print(
        f"{name}: its meshes reach {1000 * worst_m:+.2f} mm past its capsules; of {POSTURES - len(free)} "
        f"contacts {missed} were missed; {np.mean(free):.0%} of free postures are within the clearance",
        flush=True,
    )
    return worst_m <= _REVISIONS_M and not missed


class Trial:
    """One or two arms, sent at full speed to one seeded place after another at which their meshes meet."""

    def __init__(self, driven, meshes, kind, action, seed):
        self.meshes, self.kind, self.action = meshes, kind, action
        self.draw, (_, keys, reach_m, self.fingers, is_bare, floor_m) = np.random.default_rng(seed), driven
        self.opening, self.blocks = self.draw.uniform(), []
        self.bases = {"a": [0.0] * 6}
        if kind == "the floor" and floor_m:
            keys += '\nsim.board = "table"'  # with which it starts raised
        if kind == "each other":  # beside it, so that both start apart
            side = [1.1 * reach_m, 0.0] if is_bare else [0.0, 0.9 * reach_m]
            self.bases["b"] = [*side, 0.0, 0.0, 0.0, self.draw.uniform(-0.3, 0.3)]
        self.rig = "".join(
            f'[devices.{arm}]\ndriver = "sim-arm"\n{keys}\naction = "{action}"\nrate_hz = 125\n'
            f"base_pose = {base}\n[devices.{arm}.safety]\n"
            "workspace_min_m = [-1.5, -1.5, 0.005]\nworkspace_max_m = [1.5, 1.5, 1.5]\nmax_speed_m_s = 1.0\n"
            f"max_turn_rad_s = 3.0\nfloor_m = {floor_m if kind == 'the floor' else -1.5}\n"
            for arm, base in self.bases.items()
        )
        if kind == "the floor":
            self.blocks = [block("the floor", np.array([-3, -3, -1]), np.array([3, 3, floor_m]))]
        if kind == "obstacles":  # a thin post on each side, and a shelf above
            for at, spans in enumerate(_OBSTACLES):
                low, high = (np.array(spans).T + self.draw.uniform(-0.03, 0.03, 3)) * reach_m
                if not is_bare:  # it faces along x
                    low, high = np.array([-high[1], low[0], low[2]]), np.array([-low[1], high[0], high[2]])
                self.blocks.append(block(f"obstacle {at}", low, high))
                self.rig += f"[obstacles.box_{at}]\nmin_m = {low.tolist()}\nmax_m = {high.tolist()}\n"

    def contact(self, joints):
        arms = [self.meshes.at(*each, self.opening) for each in zip(joints, self.bases.values(), strict=True)]
        if self.kind == "itself":
            return first_contact(own_pairs(arms[0]))
        if self.kind == "each other":
            return first_contact(product(*arms))
        parts = arms[0]
        if self.kind == "the floor":  # the first two links stand on it, and cannot rise or fall
            parts = [each for each in parts if each[1] > 1 and not any(w in each[0] for w in self.fingers)]
        return first_contact(product(parts, self.blocks))

    def goals(self, arms, joints):
        """The nearest of some, so that it is reached in time. The simulated table would stop a lower tool."""
        found = []
        for spread in np.linspace(0.3, 2.5, 3000):
            goals = [
                np.clip(
                    joint + self.draw.normal(0, spread, len(joint)), *np.array(arm.driver.joint_limits_rad).T
                )
                for arm, joint in zip(arms, joints, strict=True)
            ]
            poses = [arm.driver._body.tool_pose(goal) for arm, goal in zip(arms, goals, strict=True)]
            if all(pose[2] > 0.01 for pose in poses) and self.contact(goals):
                found.append((np.abs(np.subtract(goals, joints)).max(), goals, poses))
                if len(found) == 3:
                    break
        return min(found, key=lambda each: each[0])[1:] if found else (joints, None)

    def run(self, *, guarded):
        """The first contact, if there is one, and the number of ticks at which the guard slowed an arm."""
        with tempfile.TemporaryDirectory() as folder, MonkeyPatch.context() as patch:
            arms, slowed = together(Path(folder), patch, self.rig, *self.bases), 0
            for arm in () if guarded else arms:
                arm.gate.clearance = None
            assert not self.contact([arm.driver._joint for arm in arms]), "it starts in contact"
            for _ in range(GOALS):
                goals, poses = self.goals(arms, [np.array(arm.driver._joint) for arm in arms])
                for _ in range(round(GOAL_S * 125) if poses else 0):
                    for arm, goal, pose in zip(arms, goals, poses, strict=True):
                        now = arm.gate.measured
                        way = goal - now.joint if self.action == "joint" else displacement(now.pose, pose)
                        arm.push((50 * np.array(way)).tolist())
                    arms[0].tick()
                    slowed += any("collision" in arm.gate.clamps for arm in arms)
                    if found := self.contact([arm.driver._joint for arm in arms]):
                        return found, slowed
        return None, slowed


def check_gates(name):
    """With the guard off, the same trials must end in contact, or they would show nothing."""
    driven, is_sound = DRIVEN[name], True
    meshes = Meshes(driven.maker, with_hand=not driven.is_bare)
    for kind in ("itself", "the floor", "obstacles", "each other"):
        cases = list(product(("joint",) if name == "SO-101" else ("joint", "pose"), range(SEEDS)))
        on, off = (
            [Trial(driven, meshes, kind, *case).run(guarded=guarded) for case in cases]
            for guarded in (True, False)
        )
        contacts = [f"{case}: {found}" for case, (found, _) in zip(cases, on, strict=True) if found]
        slowed, unguarded = sum(ticks > 0 for _, ticks in on), sum(bool(found) for found, _ in off)
        print(
            f"{name} at {kind}: of {len(cases)} trials, {slowed} were slowed and {len(contacts)} touched; "
            f"with no guard, {unguarded} touched",
            *contacts,
            flush=True,
        )
        is_sound &= not contacts and unguarded > 0
    return is_sound


if __name__ == "__main__":
    results = [*map(check_shapes, MAKERS), *map(check_gates, DRIVEN)]
    sys.exit(not all(results))
