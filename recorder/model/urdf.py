"""Read an arm's description from a URDF file. yourdfpy parses it, and this keeps what the arm needs."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args
from xml.parsers import expat

import numpy as np
import yourdfpy
from msgspec.structs import replace
from scipy.spatial.transform import Rotation

from recorder.model.robot import IDENTITY, JointKind, Link, Mimic, Origin, Robot, Solid
from recorder.model.singular import singular_angles
from recorder.pose import compose, invert
from recorder.schema.errors import UserError

_LONGEST_LINK_M, _WIDEST_LIMIT_RAD = 10.0, 4 * math.tau


class UrdfError(UserError):
    """The file, or what the rig says of it, does not describe an arm."""


def read_urdf(
    file: Path, tool_link: str | None, base_link: str | None = None
) -> tuple[Robot, dict[str, list[Solid]]]:
    """The arm from `base_link` to `tool_link`, with no capsules yet, and the geometry of each link."""
    parsed = _parsed(file)
    whole = Robot(parsed.name, tuple(_tree(parsed)), (), "")
    robot = _arm(whole, tool_link, base_link or whole.links[0].name)
    kept = {link.name for link in robot.links}
    solids = {
        link.name: [_solid(each, link.name, file) for each in link.collisions or link.visuals]
        for link in parsed.links
        if link.name in kept and (link.collisions or link.visuals)
    }
    return replace(robot, singular_angles=singular_angles(robot)), solids


def _parsed(file: Path) -> Any:
    """yourdfpy would make what it could of a broken file, or of one with macros, and leave links out."""

    def refuse_macros(tag: str, attributes: dict[str, str]) -> None:
        if tag.startswith("xacro:") or any("${" in value for value in attributes.values()):
            plain = file.name.removesuffix(".xacro").removesuffix(".urdf")
            plain += ".urdf" if file.suffix == ".xacro" else "-expanded.urdf"
            raise UrdfError(
                f"{file} has xacro macros.",
                fix=f"Run `xacro {file.name} > {plain}` in its folder, and name that file. The command "
                "comes with ROS, or from `pip install xacro`.",
            )

    parser = expat.ParserCreate()
    parser.StartElementHandler = refuse_macros
    try:
        parser.Parse(file.read_bytes(), True)
        parsed = yourdfpy.URDF.load(str(file), load_meshes=False, build_scene_graph=False).robot
    except OSError as error:
        raise UrdfError(
            f"cannot read {file}: {error.strerror}.", fix="Give its path, relative to the rig file."
        ) from error
    except (expat.ExpatError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise _invalid(f"{file} is no valid URDF ({type(error).__name__}: {error})") from error
    return parsed


def _invalid(what: str) -> UrdfError:
    return UrdfError(f"{what}.", fix="Correct the file, or get it again from the arm's maker.")


def _origin(matrix: Any, owner: str) -> Origin:
    if matrix is None:
        return IDENTITY
    if not np.isfinite(matrix).all() or np.linalg.norm(matrix[:3, 3]) > _LONGEST_LINK_M:
        raise _invalid(f"an <origin> of `{owner}` must be in metres, and within {_LONGEST_LINK_M:g}")
    return (*matrix[:3, 3].tolist(), *Rotation.from_matrix(matrix[:3, :3]).as_rotvec().tolist())


def _tree(parsed: Any) -> Iterator[Link]:
    """Every link, parents first."""
    names, children = [link.name for link in parsed.links], [joint.child for joint in parsed.joints]
    for joint in parsed.joints:
        if unknown := {joint.parent, joint.child} - {*names}:
            raise _invalid(f"the joint `{joint.name}` names the link `{unknown.pop()}`, which is not there")
    for kind, each in (("link", names), ("joint", [joint.name for joint in parsed.joints])):
        if twice := [name for name in each if each.count(name) > 1]:
            raise _invalid(f"more than one {kind} is called `{twice[0]}`")
    roots = [name for name in names if name not in children]
    if len(roots) != 1 or len(children) != len({*children}):
        raise _invalid(f"its links must form one tree, but {len(roots)} have no parent, or one has two")
    yield Link(roots[0])
    by_name = {joint.name: joint for joint in parsed.joints}
    for parent in roots:  # which grows
        for joint in (joint for joint in parsed.joints if joint.parent == parent):
            roots.append(joint.child)
            yield _link(joint, by_name)


def _link(joint: Any, joints: dict[str, Any]) -> Link:
    link = Link(joint.child, joint.parent, _origin(joint.origin, joint.name), joint=joint.name)
    if joint.type == "fixed":
        return link
    length = float(np.linalg.norm(joint.axis)) if len(joint.axis) == 3 else 0.0
    if not 0 < length < math.inf:
        raise _invalid(f"the <axis> of `{joint.name}` has no direction")
    limit = joint.limit or yourdfpy.Limit()
    return replace(
        link,
        kind=joint.type,
        axis=tuple((joint.axis / length).tolist()),
        limits=None if joint.type == "continuous" else (limit.lower or 0.0, limit.upper or 0.0),
        max_speed=limit.velocity if 0 < (limit.velocity or 0) < math.inf else None,
        mimic=_mimic(joint, joints),
    )


def _mimic(joint: Any, joints: dict[str, Any]) -> Mimic | None:
    """Of the joint that moves by itself, where one mimic joint follows another."""
    found, name = Mimic(joint.name), joint.name
    for _ in joints:
        if not (mimic := joint.mimic):
            return found if found.joint != name else None
        if mimic.joint not in joints or joints[mimic.joint].type == "fixed":
            break
        offset = found.offset + found.multiplier * mimic.offset
        found, joint = Mimic(mimic.joint, found.multiplier * mimic.multiplier, offset), joints[mimic.joint]
    raise _invalid(f"the <mimic> of `{name}` leads to no joint that moves by itself")


def _arm(whole: Robot, tool_link: str | None, base_link: str) -> Robot:
    """Other limbs of a larger robot are left out, since nothing tells us where they are."""
    names, parents = [link.name for link in whole.links], {link.parent for link in whole.links}
    if tool_link is None or tool_link not in names:
        ends = ", ".join(name for name in names if name not in parents)
        what = "it needs a tool_link" if tool_link is None else f"it has no link `{tool_link}`"
        raise UrdfError(f"{what}.", fix=f"Set tool_link to the link that is the tool. It ends in {ends}.")
    if base_link not in names:
        raise UrdfError(f"it has no link `{base_link}`.", fix=f"Set base_link to one of {', '.join(names)}.")
    # The base may be a frame beside the arm, as a UR's `base` is. So we start at what both are fixed to.
    above, to_base = whole.path_to(base_link), IDENTITY
    while len(above) > 1 and above[-1].kind == "fixed":
        to_base = _composed(above.pop().origin, to_base)
    path = whole.path_to(tool_link)
    moving = [link for link in path[len(above) :] if link.kind != "fixed"]
    if path[: len(above)] != above or not moving:
        raise UrdfError(
            f"no joints lead from `{base_link}` out to `{tool_link}`.",
            fix="Set tool_link to a link at the arm's end, and any base_link to one at its foot.",
        )
    joint_names = tuple(dict.fromkeys(link.mimic.joint if link.mimic else link.joint for link in moving))
    links = {above[-1].name: Link(above[-1].name, origin=_composed(invert(to_base), IDENTITY))}
    beyond_wrist = {moving[-1].name}
    for link in (link for link in whole.links if link.parent in links):
        assert link.parent is not None
        is_loose = (
            link.kind != "fixed" and (link.mimic.joint if link.mimic else link.joint) not in joint_names
        )
        if link.parent in beyond_wrist:
            beyond_wrist.add(link.name)
        if not is_loose or link.name in beyond_wrist:
            links[link.name] = replace(link, is_finger=is_loose or links[link.parent].is_finger)
    _check_joints(list(links.values()), joint_names)
    return Robot(whole.name, tuple(links.values()), joint_names, tool_link)


def _composed(a: Sequence[float], b: Sequence[float]) -> Origin:
    x, y, z, rx, ry, rz = compose(a, b)
    return x, y, z, rx, ry, rz


def _check_joints(links: Sequence[Link], joint_names: Sequence[str]) -> None:
    if lost := {*joint_names} - {link.joint for link in links}:
        raise _invalid(f"one of the arm's joints mimics `{lost.pop()}`, which is not on the arm")
    for link in links:
        if link.kind not in get_args(JointKind):
            raise UrdfError(
                f"the joint `{link.joint}` is {link.kind}, and ours are {', '.join(get_args(JointKind))}.",
                fix="If that joint carries the whole arm, set base_link to a link beyond it.",
            )
        if link.limits and link.joint in joint_names:
            low, high = link.limits
            is_degrees = link.kind == "revolute" and _WIDEST_LIMIT_RAD < max(-low, high) <= 360
            if not -math.inf < low < high < math.inf or is_degrees:
                raise _invalid(
                    f"the <limit> of `{link.joint}` is {low:g} to {high:g}, and needs a lower and a greater "
                    "upper, in radians or metres"
                )


def _solid(piece: Any, link: str, urdf: Path) -> Solid:
    origin, shape = _origin(piece.origin, link), piece.geometry
    if shape.mesh:
        scale = np.ravel(1.0 if shape.mesh.scale is None else shape.mesh.scale).tolist()
        sizes = tuple(scale * 3 if len(scale) == 1 else scale)
        solid = Solid("mesh", origin, sizes, str(_mesh_file(shape.mesh.filename or "", link, urdf)))
    elif shape.box:
        solid = Solid("box", origin, tuple(shape.box.size.tolist()))
    elif shape.cylinder:
        solid = Solid("cylinder", origin, (shape.cylinder.radius, shape.cylinder.length))
    else:
        solid = Solid("sphere", origin, (shape.sphere.radius,))
    if (
        len(solid.size) != {"cylinder": 2, "sphere": 1}.get(solid.kind, 3)
        or not np.isfinite(solid.size).all()
    ):
        raise _invalid(f"the {solid.kind} of `{link}` has the wrong size or scale, {list(solid.size)}")
    return solid


def _mesh_file(name: str, link: str, urdf: Path) -> Path:
    if not name.startswith("package://"):
        places = [urdf.parent / name.removeprefix("file://")]
        fix = f"Put it at {places[0]}, or correct the URDF."
    else:
        package, _, inside = name.removeprefix("package://").partition("/")
        places = [folder / inside for folder in _packages(package, urdf)]
        fix = (
            f"Put the folder `{package}` beside the URDF or a folder above it, or add the folder that "
            "holds it to ROS_PACKAGE_PATH."
        )
    if found := next(filter(os.path.isfile, places), None):
        return found
    raise UrdfError(f"the mesh {name} of `{link}` was not found.", fix=fix)


def _packages(name: str, urdf: Path) -> Iterator[Path]:
    """Where a ROS package may be, the likeliest first."""
    folders = urdf.resolve().parents
    yield from (folder / name for folder in folders)
    for variable, inside in (("ROS_PACKAGE_PATH", ""), ("AMENT_PREFIX_PATH", "share")):
        for entry in filter(None, os.environ.get(variable, "").split(os.pathsep)):
            yield Path(entry, inside, name)
            if Path(entry).name == name:
                yield Path(entry)
    yield from list(folders)[:2]  # a download's own folder often has another name, such as `name-main`
