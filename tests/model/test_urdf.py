"""Reading a URDF. The kinematics are judged by scipy, joint by joint as the format defines them."""

import math

import numpy as np
import pytest
import yourdfpy
from scipy.spatial.transform import Rotation

from recorder.device import Kinematics
from recorder.model.bundled import FR3, MODELS, SO101
from recorder.model.chain import Chain
from recorder.model.singular import singular_angles
from recorder.model.stored import model_facts, model_in
from recorder.model.tracing import traced
from recorder.model.urdf import UrdfError, read_urdf
from recorder.pose import displacement, to_rotvec
from tests.model.urdfs import SIX, SIX_JOINTS, joint, link, odd, six, written


def placed(file, name, positions):
    """A link's matrix in the root's frame."""
    joints = {
        each.child: each for each in yourdfpy.URDF.load(str(file), build_scene_graph=False).robot.joints
    }
    matrix = np.eye(4)
    while each := joints.get(name):
        motion, way = np.eye(4), each.axis / np.linalg.norm(each.axis) * positions.get(each.name, 0)
        if each.type == "prismatic":
            motion[:3, 3] = way
        else:
            motion[:3, :3] = Rotation.from_rotvec(way).as_matrix()
        matrix, name = each.origin @ motion @ matrix, each.parent
    return matrix


@pytest.mark.parametrize("base", [None, "beside"])
def test_every_kind_of_joint_moves_each_link_as_the_format_says(base, tmp_path):
    robot, _ = read_urdf(file := odd(tmp_path), "tip", base)
    assert robot.joint_names == ("rail", "spin", "lift")
    assert robot.joint_limits == ((-0.4, 0.6), (-math.inf, math.inf), (-2.8, 2.8))
    fingers = {each.name: each.is_finger for each in robot.links}
    assert "head" not in fingers and [name for name in fingers if fingers[name]] == ["jaw", "pad"]
    chain, from_root = Chain(robot), np.linalg.inv(placed(file, base or "world", {}))
    for rail, spin, lift in np.random.default_rng(0).uniform(-2, 2, (2, 3)).tolist():
        positions = dict(rail=rail, spin=spin, lift=lift, level=0.2 - lift, second=0.5 * (0.2 - lift) + 0.1)
        frames = dict(zip(fingers, chain.frames(at := (rail, spin, lift)), strict=True))
        for name, (position, turn) in frames.items():
            expected = from_root @ placed(file, name, positions)
            assert position == pytest.approx(expected[:3, 3])
            assert Rotation.from_quat(turn).as_matrix() == pytest.approx(expected[:3, :3])
        assert chain.forward(at) == pytest.approx((*frames["tip"][0], *to_rotvec(frames["tip"][1])))
        assert np.allclose(chain.jacobian(at), Kinematics.jacobian(chain, at), atol=1e-5)
        assert model_in(model_facts(robot)).forward(at) == chain.forward(at)


def test_a_straight_elbow_and_wrist_are_found(tmp_path):
    chain = Chain(read_urdf(six(tmp_path), "tip")[0])
    assert chain.joint_names == SIX_JOINTS and chain.speed_ranges_rad_s([0] * 6) == [(-3, 3)] * 6
    expected = {"reach": 0.4, "elbow": math.pi - 0.4, "pitch": 0.1}
    assert chain.singularities((1, 1, 0.4, 1, -0.1, 1)) == pytest.approx(expected, abs=1e-3)
    for bundled in (SO101.robot, FR3.robot):  # theirs are worked out by hand
        (reach,) = (each for each in singular_angles(bundled) if each.part == "reach")
        assert reach.angle_rad == pytest.approx(bundled.singular_angles[0].angle_rad, abs=1e-3)


def with_mesh(name, tag="collision"):
    return [link("base", inside=f'<{tag}><geometry><mesh filename="{name}"/></geometry></{tag}>'), *SIX[1:]]


@pytest.mark.parametrize(
    ("urdf", "name", "mesh", "variable"),
    [
        ("ws/arm/urdf", "package://arm/meshes/a.stl", "ws/arm/meshes/a.stl", None),
        ("ws/cell/urdf", "package://arm/meshes/a.stl", "ws/arm/meshes/a.stl", None),
        ("arm-main/urdf", "package://arm/meshes/a.stl", "arm-main/meshes/a.stl", None),
        ("rig", "package://arm/a.stl", "ros/arm/a.stl", "ROS_PACKAGE_PATH"),
        ("rig", "package://arm/a.stl", "ros/share/arm/a.stl", "AMENT_PREFIX_PATH"),
        ("rig", "meshes/a.stl", "rig/meshes/a.stl", None),
        ("rig", "file://TMP/a.stl", "a.stl", None),
    ],
)
def test_a_mesh_is_found_or_named(urdf, name, mesh, variable, tmp_path, monkeypatch):
    file = written(tmp_path / urdf / "arm.urdf", with_mesh(name.replace("TMP", str(tmp_path))))
    with pytest.raises(UrdfError, match=r"a\.stl of `base` was not found\. Put "):
        read_urdf(file, "tip")
    (tmp_path / mesh).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / mesh).touch()
    if variable:
        monkeypatch.setenv(variable, f"{tmp_path}/none:{tmp_path}/ros")
    assert read_urdf(file, "tip")[1]["base"][0].file == str(tmp_path / mesh)


def test_a_visual_mesh_is_needed_only_where_a_link_has_no_other_shape(tmp_path):
    with pytest.raises(UrdfError, match="was not found"):
        read_urdf(written(tmp_path / "a.urdf", parts := with_mesh("a.dae", "visual")), "tip")
    parts[0] = link("base", 0.15, parts[0].removeprefix('<link name="base">').removesuffix("</link>"))
    assert read_urdf(written(tmp_path / "a.urdf", parts), "tip")[1]["base"][0].size == (0.02, 0.15)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<link ", '<xacro:include filename="x"/><link ', "Run `xacro six.urdf > six-expanded.urdf`"),
        ('"0 0 0.35"', '"0 0 ${upper}"', "has xacro macros"),
        ("</robot>", "", "no valid URDF"),
        ('"0 0 0.35"', '"0 0 long"', "no valid URDF"),
        ('"0 0 0.35"', '"0 0 350"', "`elbow` must be in metres"),
        ('"0 0 0.35"', '"0 0 nan"', "`elbow` must be in metres"),
        ('lower="-2.8" upper="2.8"', 'lower="-160" upper="160"', "`waist` is -160 to 160"),
        ('lower="-2.8" upper="2.8"', "", "`waist` is 0 to 0"),
        ('<axis xyz="0 0 1"', '<axis xyz="0 0 0"', "`waist` has no direction"),
        ('type="revolute"', 'type="floating"', "`waist` is floating.*set base_link"),
        ('<child link="a"', '<child link="z"', "names the link `z`"),
        ('name="elbow"', 'name="waist"', "more than one joint is called `waist`"),
        ("<link ", '<link name="stray"/><link ', "one tree"),
        ("<limit ", '<mimic joint="waist"/><limit ', "<mimic> of `waist` leads to no joint"),
        ('name="tip"', 'name="tip"><visual/></link><link name="z"', "no valid URDF"),
    ],
)
def test_a_wrong_file_is_refused_with_its_fix(old, new, message, tmp_path):
    file = six(tmp_path)
    file.write_text(file.read_text().replace(old, new, 1))
    with pytest.raises(UrdfError, match=message):
        read_urdf(file, "tip")


@pytest.mark.parametrize(
    ("tool", "base", "message"),
    [
        (None, None, "needs a tool_link.*It ends in jaw, tip"),
        ("tool0", None, "no link `tool0`"),
        ("tip", "foot", "Set base_link to one of base, a"),
        ("base", None, "no joints lead from `base` out to `base`"),
        ("a", "c", "no joints lead"),
    ],
)
def test_a_wrong_link_is_refused(tool, base, message, tmp_path):
    with pytest.raises(UrdfError, match=message):
        read_urdf(six(tmp_path), tool, base)


def test_base_link_leaves_out_what_carries_the_arm(tmp_path):
    parts = [*SIX, link("floor"), joint("wheels", "planar", "floor", "base", "1 2 3")]
    carried, _ = read_urdf(written(tmp_path / "cart.urdf", parts), "tip", "base")
    assert carried == read_urdf(six(tmp_path), "tip")[0]


class Own(Kinematics):
    def __init__(self, joints, forward):
        self.joint_names, self._forward = [f"the axis {at}" for at in range(joints)], forward

    def forward(self, joint):
        return self._forward(*joint)


def palletiser(waist, shoulder, elbow, wrist):
    out, up = (0.3 * f(shoulder) + 0.25 * f(shoulder + elbow) for f in (math.cos, math.sin))
    return (out * math.cos(waist), out * math.sin(waist), 0.2 + up, 0, 0, waist + wrist)


def scara(a, b, down):
    return (
        0.3 * math.cos(a) + 0.2 * math.cos(a + b),
        0.3 * math.sin(a) + 0.2 * math.sin(a + b),
        -down,
        0,
        0,
        a + b,
    )


@pytest.mark.parametrize(
    "own",
    [
        Own(4, palletiser),
        Own(3, scara),
        Own(6, lambda *joint: np.array(MODELS["UR10e"].forward(joint))),
        Own(7, lambda *joint: FR3.forward(joint)),
    ],
)
def test_a_drivers_own_kinematics_are_stored_as_links_that_move_alike(own):
    joints = len(own.joint_names)
    stored = model_in(model_facts(traced(own, [(-1, 2.5)] * (joints - 1) + [(-math.inf, math.inf)])))
    assert stored.joint_names[0] == "axis_0"
    for at in np.random.default_rng(0).uniform(-3, 3, (20, joints)).tolist():
        assert math.hypot(*displacement(stored.forward(at), own.forward(at))) < 1e-9


def test_a_traced_arms_lines_run_from_its_shoulder_by_its_elbow_to_its_tool():
    chain = Chain(traced(Own(4, palletiser), [(-2, 3)] * 4))
    frames = zip(chain.robot.links, chain.frames((0, math.pi / 2, -math.pi / 2, 0)), strict=True)
    ends = [
        at + Rotation.from_quat(turn).apply(end)
        for each, (at, turn) in frames
        for line in each.capsules
        for end in (line.start_m, line.end_m)
    ]
    assert np.allclose(ends, [(0, 0, 0.2), (0, 0, 0.5), (0, 0, 0.5), (0.25, 0, 0.5)])


@pytest.mark.parametrize("height", [lambda a, b: math.sin(a * b), lambda a, b: math.sqrt(a - b)])
def test_kinematics_that_no_links_in_a_row_have_are_not_guessed_at(height):
    assert traced(Own(2, lambda a, b: (a, b, height(a, b), 0, 0, 0)), [(-1, 1)] * 2) is None
