"""Fit the bundled arms' and grippers' collision shapes again, from a folder of the makers' descriptions.

It holds NAME.urdf for each name in recorder/model/measured.json that is to be fitted. A Robotiq gripper's
has it on a UR, with the fingers opening along the flange's x axis, and the Franka Hand's has it on an FR3.
"""

import sys
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from recorder.model.bundled import MODELS
from recorder.model.chain import Chain
from recorder.model.fitting import fit_capsules
from recorder.model.measured import FILE, measured
from recorder.model.robot import FLANGE, Link
from recorder.model.shapes import shaped, swept
from recorder.model.surfaces import link_surfaces, placed
from recorder.model.urdf import read_urdf

ENDS = {  # the makers' names for the flange and the base
    "UR": ("tool0", "base_link_inertia"),
    "Robotiq": ("tool0", "base_link_inertia"),
    "FR3": ("fr3_link8", "fr3_link0"),
    "Franka": ("fr3_link8", "fr3_link0"),
    "Panda": ("fer_link8", "fer_link0"),
    "SO-101": ("gripper_frame_link", "base_link"),
}


def arm_links(name, robot, surfaces):
    """The makers' links and ours have the same frames, and the same order."""
    ours = MODELS[name].robot
    names = [robot.joints[0].parent, *(link.name for link in robot.joints)]
    renamed = dict(zip(names, (link.name for link in ours.links), strict=False))
    fingers = [replace(link, parent=renamed[link.parent]) for link in robot.links if link.is_finger]
    bare = [replace(link, capsules=()) for link in ours.links if not link.is_finger]
    surfaces = {renamed.get(link, link): each for link, each in surfaces.items()}
    fitted = shaped(replace(ours, links=(*bare, *fingers)), surfaces, has_tool=bool(fingers))
    return [
        link if link.is_finger else Link(link.name, capsules=link.capsules)
        for link in fitted.links
        if link.capsules
    ]


def gripper_links(robot, surfaces):
    names = [link.name for link in robot.links]
    frames = dict(zip(names, Chain(robot).frames([0.0] * len(robot.joint_names)), strict=True))
    beyond = [name for name in names if robot.tool_link in (link.name for link in robot.path_to(name))]
    at, (x, y, z, w) = frames[robot.tool_link]
    links = []
    for link, parts in zip(
        (Link("gripper", FLANGE), Link("finger", FLANGE, is_finger=True)), swept(robot, surfaces), strict=True
    ):
        in_base = np.concatenate([placed(parts[name], frames[name]) for name in beyond if name in parts])
        on_flange = placed(in_base - at, ((0, 0, 0), (-x, -y, -z, w)))
        links.append(replace(link, capsules=fit_capsules(on_flange)))
    return links


def main(folder):
    shapes = dict(measured())
    for file in sorted(folder.glob("*.urdf")):
        name = file.stem
        robot, solids = read_urdf(file, *next(ends for key, ends in ENDS.items() if name.startswith(key)))
        surfaces = link_surfaces(solids)
        shapes[name] = arm_links(name, robot, surfaces) if name in MODELS else gripper_links(robot, surfaces)
        print(name, [len(link.capsules) for link in shapes[name]], flush=True)
    entries = (
        f'"{name}": [\n' + ",\n".join(msgspec.json.encode(link).decode() for link in links) + "\n]"
        for name, links in sorted(shapes.items())
    )
    FILE.write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
