import math

import numpy as np
import pytest
import trimesh
from msgspec.structs import replace

from recorder.model.bundled import FR3, MODELS
from recorder.model.chain import Chain
from recorder.model.fitting import fit_capsules
from recorder.model.measured import FRANKA_HAND, measured
from recorder.model.robot import IDENTITY, Link, Mimic, Robot, Solid, origin_of
from recorder.model.shapes import shaped
from recorder.model.surfaces import link_surfaces, placed
from recorder.model.ur import LENGTHS_M, estimated_shapes
from recorder.schema.errors import UserError


def outside_m(capsules, points):
    """For each point, how far it is outside them all."""
    gaps = []
    for each in capsules:
        start, axis = np.array(each.start_m), np.subtract(each.end_m, each.start_m)
        share = ((points - start) @ axis / (axis @ axis + 1e-18)).clip(0, 1)
        gaps.append(np.linalg.norm(points - start - share[:, None] * axis, axis=1) - each.radius_m)
    return np.min(gaps, axis=0)


def skin(mesh):
    return np.vstack([mesh.vertices, trimesh.sample.sample_surface(mesh, 20_000, seed=0)[0]])


def box(size, at=(0, 0, 0)):
    return Solid("box", origin_of(at), size)


def test_capsules_contain_a_bent_link_and_leave_its_corner_free():
    sides = ((0.4, 0.05, 0.05), (0.2, 0, 0)), ((0.05, 0.3, 0.05), (0, 0.15, 0))
    mesh = trimesh.util.concatenate([trimesh.creation.box(size).apply_translation(at) for size, at in sides])
    capsules = fit_capsules(mesh.triangles)
    assert outside_m(capsules, skin(mesh)).max() <= 0
    assert outside_m(capsules, np.array([(0.08, 0.08, 0.0)])) > 0.02


@pytest.mark.parametrize(
    "solid, mesh",
    [
        (Solid("sphere", IDENTITY, (0.3,)), trimesh.creation.icosphere(4, 0.3)),
        (Solid("cylinder", IDENTITY, (0.2, 0.9)), trimesh.creation.cylinder(0.2, 0.9, sections=200)),
        (box((0.1, 0.2, 0.0)), trimesh.creation.box((0.1, 0.2, 1e-9))),
    ],
)
def test_capsules_contain_a_primitive(solid, mesh):
    assert outside_m(fit_capsules(link_surfaces({"a": [solid]})["a"]), skin(mesh)).max() <= 0


def test_a_mesh_is_scaled_and_one_in_millimetres_or_unreadable_is_refused(tmp_path):
    trimesh.creation.box((100, 20, 20)).export(file := tmp_path / "link.stl")
    solid = Solid("mesh", origin_of((1, 0, 0)), (0.001,) * 3, str(file))
    assert link_surfaces({"a": [solid]})["a"][..., 0].max() == pytest.approx(1.05)
    with pytest.raises(UserError, match=r'100 m long.*scale="0\.001'):
        link_surfaces({"a": [replace(solid, size=(1, 1, 1))]})
    file.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(UserError, match="Export it again"):
        link_surfaces({"a": [solid]})


def test_fingers_are_held_at_any_opening_and_only_links_that_cannot_meet_are_excused():
    hinge = {"kind": "revolute", "axis": (0, 1, 0)}
    slide = {"kind": "prismatic", "axis": (0, 1, 0), "limits": (0, 0.06), "is_finger": True}
    links = (
        Link("base"),
        Link("turret", "base", kind="continuous", joint="pan"),
        Link("boom", "turret", origin_of((0, 0, 0.115)), joint="lift", limits=(-0.5, 0), **hinge),
        Link("jib", "boom", origin_of((0.3, 0, 0)), joint="fold", limits=(0, 3.1), **hinge),
        Link("left", "jib", origin_of((0.3, 0, 0)), joint="grip", **slide),
        Link("right", "jib", origin_of((0.3, 0, 0)), joint="other", mimic=Mimic("grip", -1), **slide),
        Link("tip", "jib", origin_of((0.35, 0, 0))),
    )
    bar, finger = [box((0.3, 0.04, 0.04), (0.15, 0, 0))], [box((0.05, 0.01, 0.01), (0.025, 0, 0))]
    solids = {"base": [box((0.1, 0.1, 0.08), (0, 0, 0.04))], "boom": bar, "jib": bar}
    surfaces = link_surfaces(solids | {"left": finger, "right": finger})
    robot = shaped(Robot("crane", links, ("pan", "lift", "fold"), "tip"), surfaces)
    by_name = {link.name: link for link in robot.links}
    tips = np.array([(0.35, y, 0.005) for y in np.linspace(-0.065, 0.065, 27)])
    assert by_name["jib finger"].is_finger and outside_m(by_name["jib finger"].capsules, tips).max() <= 0
    assert ("boom", "jib") in robot.unchecked_pairs and ("base", "jib") not in robot.unchecked_pairs
    assert any("base" in capsule.clear_of for capsule in by_name["boom"].capsules)
    assert not all("base" in capsule.clear_of for capsule in by_name["jib"].capsules)


@pytest.mark.parametrize("name", MODELS)
def test_every_link_of_a_bundled_arm_has_shapes_that_reach_to_the_next(name):
    chain = MODELS[name]
    links, frames = chain.robot.links, chain.frames([0.3] * len(chain.joint_names))
    for at, link in enumerate(links[: len(chain.joint_names)]):
        ends = [end for each in links[at + 1].capsules for end in (each.start_m, each.end_m)]
        position, (x, y, z, w) = frames[at]
        within = placed(placed(np.array(ends), frames[at + 1]) - position, ((0, 0, 0), (-x, -y, -z, w)))
        assert outside_m(link.capsules, within).min() < max(each.radius_m for each in links[at + 1].capsules)


def test_an_estimate_from_one_ur_covers_the_axes_of_anothers_measured_shapes():
    for estimate, true in zip(estimated_shapes("UR20", LENGTHS_M["UR30"]), measured()["UR30"], strict=True):
        ends = np.array([end for each in true.capsules for end in (each.start_m, each.end_m)])
        assert outside_m(estimate.capsules, ends).max() < 0, true.name


def test_a_gripper_adds_shapes_and_changes_no_kinematics():
    laden, joint = FR3.carrying(measured()[FRANKA_HAND]), (0, 0, 0, -math.pi / 2, 0, math.pi / 2, 0)
    assert laden.forward(joint) == FR3.forward(joint) and laden.joint_names == FR3.joint_names
    assert laden.frames(joint) == Chain(laden.robot).frames(joint)
    finger = laden.robot.links[-1]
    assert finger.is_finger and outside_m(finger.capsules, np.array([(0, 0, 0.1034)])) < 0
    assert ("link5", "gripper") not in laden.robot.unchecked_pairs
