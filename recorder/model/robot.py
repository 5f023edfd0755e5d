"""An arm's description as plain data, which crosses processes and is stored with episodes."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Literal

import msgspec
from msgspec.structs import replace

from recorder.pose import Vec3, multiply, to_quat, to_rotvec

Origin = tuple[float, float, float, float, float, float]  # a position and a rotation vector
IDENTITY: Origin = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
FLANGE = "flange"
JointKind = Literal["fixed", "revolute", "continuous", "prismatic"]


def origin_of(xyz_m: Vec3, rpy_rad: Vec3 = (0.0, 0.0, 0.0)) -> Origin:
    """From a position, and a roll, pitch and yaw about fixed axes, as a URDF has them."""
    (x, y, z), (roll, pitch, yaw) = xyz_m, rpy_rad
    turn = multiply(to_quat((0, 0, yaw)), multiply(to_quat((0, pitch, 0)), to_quat((roll, 0, 0))))
    return (float(x), float(y), float(z), *to_rotvec(turn))


class Capsule(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that lies within a radius of a line in its link's frame. A sphere's ends are the same."""

    start_m: Vec3
    end_m: Vec3
    radius_m: float
    clear_of: tuple[str, ...] = ()  # links that it comes near, though the part within it cannot meet them


class Solid(msgspec.Struct, frozen=True):
    """One piece of a link's geometry, as its URDF gives it."""

    kind: Literal["box", "cylinder", "sphere", "mesh"]
    origin: Origin  # in its link's frame
    size: tuple[float, ...]  # a box's sides, a cylinder's radius and length, a radius, or a mesh's scales
    file: str = ""  # a mesh's


class Mimic(msgspec.Struct, frozen=True):
    """A joint's position is another's times the multiplier, plus the offset."""

    joint: str
    multiplier: float = 1.0
    offset: float = 0.0


class Link(msgspec.Struct, frozen=True, omit_defaults=True):
    """A rigid body, and the joint by which it hangs on its parent. A prismatic joint counts in metres."""

    name: str
    parent: str | None = None  # None for the first, whose origin is in the base frame
    origin: Origin = IDENTITY  # in its parent's frame, with the joint at 0
    kind: JointKind = "fixed"
    axis: Vec3 = (0.0, 0.0, 1.0)  # of length 1, in its own frame
    joint: str = ""
    limits: tuple[float, float] | None = None  # None if the joint has no ends
    max_speed: float | None = None
    mimic: Mimic | None = None
    capsules: tuple[Capsule, ...] = ()  # together they contain all of it
    is_finger: bool = False  # a joint that is not the arm's moves it, or it holds the tool's point


class SingularAngle(msgspec.Struct, frozen=True):
    """An angle of one joint at which the tool loses a direction of motion, wherever the others stand."""

    part: str  # as the operator knows it; full stretch is "reach"
    joint: int
    angle_rad: float


class Robot(msgspec.Struct, frozen=True, omit_defaults=True):
    """Links that hang on each other. A joint that the arm does not drive, such as a finger's, stands at 0."""

    name: str
    links: tuple[Link, ...]  # parents come first
    joint_names: tuple[str, ...]  # those that are measured and commanded, in that order
    tool_link: str
    unchecked_pairs: tuple[tuple[str, str], ...] = ()  # links that always touch, or never can
    singular_angles: tuple[SingularAngle, ...] = ()
    is_skeleton: bool = False  # only its kinematics were known, so its capsules are thin lines

    @property
    def joints(self) -> list[Link]:
        """The link that each of the arm's joints moves."""
        by_joint = {link.joint: link for link in self.links}
        return [by_joint[name] for name in self.joint_names]

    @property
    def joint_limits(self) -> tuple[tuple[float, float], ...]:
        return tuple(link.limits or (-math.inf, math.inf) for link in self.joints)

    @property
    def joint_units(self) -> tuple[str, ...]:
        return tuple("m" if link.kind == "prismatic" else "rad" for link in self.joints)

    def path_to(self, name: str) -> list[Link]:
        """The links from the first to this one."""
        by_name = {link.name: link for link in self.links}
        path = [by_name[name]]
        while path[0].parent is not None:
            path.insert(0, by_name[path[0].parent])
        return path


def joints_between(robot: Robot) -> dict[tuple[str, str], int]:
    """For each pair of links that have capsules, how many of the arm's joints move one against the other."""
    moved_by = {
        link.name: {each.name for each in robot.path_to(link.name) if each.kind != "fixed"}
        for link in robot.links
        if link.capsules
    }
    return {(a, b): len(moved_by[a] ^ moved_by[b]) for a, b in combinations(moved_by, 2)}


def with_links(robot: Robot, shapes: Sequence[Link]) -> Robot:
    """A link that it already has takes only the capsules. Neighbours always touch, so they go unchecked."""
    links = {link.name: link for link in robot.links}
    for link in shapes:
        links[link.name] = replace(links.get(link.name, link), capsules=link.capsules)
    robot = replace(robot, links=tuple(links.values()))
    neighbours = [pair for pair, joints in joints_between(robot).items() if joints <= 1]
    return replace(robot, unchecked_pairs=tuple(neighbours))


def serial_links(
    names: Sequence[str],
    origins: Sequence[Origin],
    joint_names: Sequence[str],
    limits: Sequence[tuple[float, float] | None],
    max_speeds: Sequence[float] = (),
) -> tuple[Link, ...]:
    """A base, then a link for each joint, which turns about its own z axis, and then the link `flange`."""
    links = [Link(names[0])]
    for at, (joint, ends) in enumerate(zip(joint_names, limits, strict=True)):
        kind: JointKind = "revolute" if ends else "continuous"
        speed = max_speeds[at] if max_speeds else None
        links.append(
            Link(names[at + 1], names[at], origins[at], kind, joint=joint, limits=ends, max_speed=speed)
        )
    return (*links, Link(FLANGE, names[-1], origins[-1]))
