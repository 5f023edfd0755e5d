"""No link of an arm hits anything, on the stepped servo loop. Distances are measured here by brute force."""

import itertools
import math

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from recorder.bus.messages import Answer, Command, Event
from recorder.model.chain import chain_of
from recorder.motion.gates.gaps import FAR_M, Gaps, Placed, box_between
from recorder.rig.file import load_rig
from recorder.rig.text import RigError
from recorder.schema.world import ORIGIN
from tests.device.stepped import Stepped, together

WIDE = "workspace_min_m = [-2, -2, 0], workspace_max_m = [2, 2, 2]"
ALONG = np.linspace(0, 1, 24)[:, None]
AS_BY_HAND = ", max_program_speed_m_s = 1, max_program_turn_rad_s = 3"
FACING = (0, -1.1, 0, 0, 0, math.pi)  # the two tools start a hand's breadth or two apart


def arm(name="robot", model="ur5e", action="joint", safety=WIDE, base=ORIGIN):
    safety += AS_BY_HAND * (action == "joint")
    return (
        f'[devices.{name}]\ndriver = "sim-arm"\nmodel = "{model}"\naction = "{action}"\nrate_hz = 125\n'
        f"gripper = true\nbase_pose = {list(base)}\nsafety = {{ {safety} }}\n"
    )


def post(low, high):
    return f"[obstacles.post]\nmin_m = {np.array(low).tolist()}\nmax_m = {np.array(high).tolist()}\n"


def balls(robot, joint, base=ORIGIN):
    """For each capsule: its link, itself, and points along its axis in the world."""
    turn, found = Rotation.from_rotvec(base[3:]).as_matrix(), []
    positions, quats = zip(*chain_of(robot).frames(joint), strict=True)
    for link, position, own in zip(
        robot.links, positions, Rotation.from_quat(quats).as_matrix(), strict=True
    ):
        for each in link.capsules:
            points = each.start_m + ALONG * np.subtract(each.end_m, each.start_m)
            found.append((link, each, (points @ own.T + position) @ turn.T + base[:3]))
    return found


def now(device):
    base = device.rig.devices[device.driver.context.name].settings.base_pose
    return balls(device.gate.shapes(device.gate.measured), device.gate.measured.joint, base)


def apart_m(these, those):
    (a, a_m), (b, b_m) = (
        (np.vstack([each[2] for each in side]), np.repeat([each[1].radius_m for each in side], len(ALONG)))
        for side in (these, those)
    )
    return (cdist(a, b) - a_m[:, None] - b_m).min()


def from_box_m(shapes, low, high):
    return min(
        np.linalg.norm(points - np.clip(points, low, high), axis=1).min() - each.radius_m
        for _, each, points in shapes
    )


def above_floor_m(robot, shapes):
    fixed = {link.name for link in robot.path_to(robot.joints[0].name)}
    return min(
        points[:, 2].min() - each.radius_m
        for link, each, points in shapes
        if link.name not in fixed and not link.is_finger
    )


def tool(device):
    return np.array(device.gate.measured.pose[:3])


def go(device, velocity, seconds, each=None):
    """Push, and then come to rest."""
    device.push(list(map(float, velocity)))
    device.run(seconds, each)
    device.push(None)
    device.run(0.3, each)


def towards(device, point):
    """Full speed, in either action space."""
    way = np.subtract(point, tool(device))
    twist = [*(way / np.linalg.norm(way) * 2).tolist(), 0, 0, 0]
    return list(device.gate.from_twist(twist))


def told(device):
    return {m.near for m in device.sent if isinstance(m, Command) and m.near}


@pytest.mark.parametrize("model", ["ur5e", "so101"])
def test_the_gaps_are_those_that_brute_force_finds(tmp_path, model):
    (tmp_path / "rig.toml").write_text(arm(model=model))
    device, rng = load_rig(tmp_path / "rig.toml", tmp_path).devices["robot"], np.random.default_rng(0)
    robot, size_m, compared = device.description.robot, 0.5 if model == "ur5e" else 0.2, 0
    low, high = np.array([[0.5, -0.5, 0.2], [0.9, 0.5, 0.9]]) * size_m
    base = (0, size_m, 0, 0.1, 0, 2)
    boxes, others = {"post": box_between(low, high, ORIGIN)}, {"right": Placed(robot, base)}
    gaps = Gaps(robot, device.settings.safety, boxes, others)
    for mine, theirs in rng.uniform(-3, 3, (25, 2, len(robot.joint_names))).tolist():
        gaps.place("right", [theirs], swell_m=0.1)
        found, shapes, other = gaps.at(mine), balls(robot, mine), balls(robot, theirs, base)
        for link in robot.joints:
            own = [each for each in shapes if each[0] is link]
            to_other = [m for words, m in found.items() if words.startswith(f"{link.name} came near right")]
            for true_m, gap_m in (
                (from_box_m(own, low, high), found.get(f"{link.name} came near the obstacle post", FAR_M)),
                (apart_m(own, other) - 0.1, min(to_other, default=FAR_M)),
            ):
                if true_m > 0:
                    assert gap_m == pytest.approx(min(true_m - 0.01, FAR_M), abs=0.001)
                    compared += gap_m < FAR_M
                else:
                    assert gap_m < 0
    assert compared > 10


@pytest.mark.parametrize(
    ("model", "action"), [("ur5e", "joint"), ("ur5e", "pose"), ("fr3", "pose"), ("so101", "joint")]
)
def test_at_full_speed_it_stops_short_of_an_obstacle_and_the_floor(tmp_path, monkeypatch, model, action):
    rng, small = np.random.default_rng(1), model == "so101"
    low, high = ([0.15, -0.2, 0], [0.3, -0.12, 0.2]) if small else ([0.2, -0.7, 0], [0.21, -0.3, 0.4])
    robot = Stepped(tmp_path, monkeypatch, arm(model=model, action=action) + post(low, high))
    shapes, least, ticks = robot.gate.shapes(robot.gate.measured), [], itertools.count()

    def watch():
        if next(ticks) % 8 == 0:
            least.append((from_box_m(seen := now(robot), low, high), above_floor_m(shapes, seen)))

    for stroke in range(6):
        aim = towards(robot, rng.uniform(low, high))
        go(robot, rng.normal(0, 3, len(aim)) if stroke % 3 == 2 else aim, 0.9, watch)
    to_post_m, to_floor_m = np.min(least, axis=0)
    assert robot.gate.state == "enabled"
    assert 0.005 < to_post_m < 0.02 and to_floor_m > 0
    assert any(words.endswith("came near the obstacle post") for words in told(robot))


@pytest.mark.parametrize(
    ("first", "velocity", "words"),
    [
        ((0, -1.5, 0, 0, 0, 0), (0, 0, 3, 0, 0, 0), "came near its own"),
        ((0, 0, -3, 0, 0, 0), (0, 3, -1.5, 0, 0, 0), "came near the floor"),
    ],
)
def test_it_stops_short_says_why_and_backs_out(tmp_path, monkeypatch, first, velocity, words):
    robot = Stepped(tmp_path, monkeypatch, arm())
    go(robot, first, 0.7)
    robot.push(velocity)
    speeds = []
    robot.until(lambda: robot.gate.blockage, lambda: speeds.append(robot.gate._velocity), most_s=5)
    robot.run(0.6)
    assert np.abs(np.diff(speeds, axis=0)).max() <= 10 / 125 * 1.001
    assert words in robot.arm_status().limited_by and words in robot.events["near"]
    assert robot.command.clamps[-1] == "collision" and words in robot.command.near
    assert above_floor_m(robot.gate.shapes(robot.gate.measured), now(robot)) > 0
    stopped, robot.sent = robot.gate.target, []
    go(robot, np.negative(velocity), 0.5)
    assert math.dist(stopped, robot.gate.target) > 0.3 and not told(robot)
    robot.run(0.5)
    assert robot.arm_status().limited_by is None


@pytest.mark.parametrize("action", ["pose", "joint"])
def test_the_status_tells_of_a_wall_while_the_tool_is_pushed_against_it(tmp_path, monkeypatch, action):
    box = "workspace_min_m = [-2, -2, 0.15], workspace_max_m = [2, 2, 2]"
    robot = Stepped(tmp_path, monkeypatch, arm(action=action, safety=box))
    downwards = (0, 0, -0.2, 0, 0, 0) if action == "pose" else (0, 0.5, 0, 0, 0, 0)
    robot.push(downwards)
    robot.until(lambda: "workspace" in robot.gate.clamps, most_s=5)
    robot.run(0.5)
    assert robot.arm_status().limited_by == "the tool is at a wall of its workspace"
    go(robot, np.negative(downwards), 0.3)
    assert robot.arm_status().limited_by is None


@pytest.mark.parametrize("action", ["pose", "joint"])
@pytest.mark.parametrize("depth_m", [0.005, 0.09])
def test_from_a_start_inside_the_clearance_it_can_only_back_out(tmp_path, monkeypatch, action, depth_m):
    free = Stepped(tmp_path, monkeypatch, arm(action=action))
    x, y, _ = tool(free)
    wall_m = min(points[:, 1].min() - each.radius_m for _, each, points in now(free)) - 0.01 + depth_m
    (tmp_path / "next").mkdir()
    robot = Stepped(tmp_path / "next", monkeypatch, arm(action=action) + post([-1, -2, 0], [1, wall_m, 1]))
    go(robot, towards(robot, tool(robot) - (0, 1, 0)), 0.3)
    assert tool(robot)[1] > y - 0.0025 and "post" in robot.gate.near
    for _ in range(6):
        robot.push(towards(robot, tool(robot) + np.array((0, 1, 0))))
        robot.run(0.1)
    assert tool(robot)[1] > y + 0.1 and abs(tool(robot)[0] - x) < 0.02


def test_enabling_it_again_and_again_lets_it_no_nearer_to_itself(tmp_path, monkeypatch):
    robot = Stepped(tmp_path, monkeypatch, arm())
    go(robot, (0, -1.5, 0, 0, 0, 0), 0.7)
    go(robot, (0, 0, 3, 0, 0, 0), 1.5)
    assert robot.ask("disable") is None
    gaps, words, widths_m = robot.gate.clearance._gaps, robot.command.near or told(robot).pop(), []
    while gaps.at(robot.driver._joint)[words] >= 0:  # by hand, as sag or a graze might leave it
        robot.driver._joint = np.add(robot.driver._joint, (0, 0, 0.001, 0, 0, 0)).tolist()
    for _ in range(5):
        robot.run(0.05)
        assert robot.ask("enable") is None
        go(robot, (0, 0, 3, 0, 0, 0), 0.2)
        assert robot.ask("disable") is None
        widths_m.append(gaps.at(robot.gate.measured.joint)[words])
    assert widths_m[0] < 0 and widths_m[-1] == pytest.approx(widths_m[0], abs=0.0005)


def test_an_arm_that_is_stopped_at_speed_keeps_the_room_that_it_slides_into(tmp_path, monkeypatch):
    robot = Stepped(tmp_path, monkeypatch, arm())
    robot.push((1, 0, 0, 0, 0, 0))
    robot.run(0.5)
    before = robot.gate.stance(robot.now_ns, robot.gate.measured)
    robot.gate.latch("the daemon is silent")
    after = robot.gate.stance(robot.now_ns, robot.gate.measured)
    assert after.end[0] >= before.end[0] > before.joint[0] + 0.05


@pytest.mark.parametrize("model", ["ur5e", "fr3", "so101"])
def test_fingers_touch_the_table_and_slide_on_it(tmp_path, monkeypatch, model):
    robot = Stepped(tmp_path, monkeypatch, arm(model=model))
    for twist in [(0, 0, -0.1, 0, 0, 0), (0.05, 0, -0.02, 0, 0, 0)]:
        start = tool(robot)
        robot.run(0.8, lambda twist=twist: robot.push(robot.gate.from_twist(twist)))
        assert tool(robot)[2] < 0.001
    assert tool(robot)[0] > start[0] + 0.025


def pair(folder, monkeypatch, action, base=FACING, model="ur5e"):
    rig = arm("left", action=action) + arm("right", model, action, base=base)
    return together(folder, monkeypatch, rig, "left", "right")


def facing(point):
    """From one's base frame to the other's."""
    return (-point[0], FACING[1] - point[1], point[2])


@pytest.mark.parametrize("action", ["pose", "joint"])
def test_two_arms_that_go_for_each_other_never_meet(tmp_path, monkeypatch, action):
    left, right = arms = pair(tmp_path, monkeypatch, action)
    rng, least_m, ticks = np.random.default_rng(2), [], itertools.count()

    def watch():
        if next(ticks) % 8 == 0:
            least_m.append(apart_m(now(left), now(right)))

    for stroke in range(8):
        for one, other in (arms, arms[::-1]):
            aim = towards(one, facing(tool(other)) + rng.normal(0, 0.03, 3))
            one.push([-each for each in aim] if stroke % 3 == 2 else aim)
        left.run(0.6, watch)
    assert 0.002 < min(least_m) < 0.03
    assert any("came near right's" in words for words in told(left))
    assert any("came near left's" in words for words in told(right))


def test_it_stops_while_the_other_arm_is_not_heard(tmp_path, monkeypatch):
    left, right = pair(tmp_path, monkeypatch, "pose", base=(1.2, 0, 0, 0, 0, 0))
    left.push((0, 0, 0.1, 0, 0, 0))
    left.run(0.3)
    assert not told(left)
    right.heard = False
    assert left.until(lambda: not left.gate.moving) < 0.12 + 0.1 / 2 + 0.02
    assert left.run(0.3) == left.run(0.3) and left.gate.near == "right's state is stale"
    right.heard = True
    left.until(lambda: left.gate.moving, most_s=0.05)


def test_an_arm_that_was_never_heard_stops_it_and_one_out_of_reach_does_not(tmp_path, monkeypatch):
    rig = arm("left", action="pose") + arm("right", action="pose", base=(5, 0, 0, 0, 0, 0))
    left = Stepped(tmp_path, monkeypatch, rig, name="left")
    go(left, (0, 0, 0.1, 0, 0, 0), 0.1)
    assert told(left) == {"right has not said where it is; start it, and enable it once"}
    right = Stepped(tmp_path, monkeypatch, rig, name="right", beside=left, enabled=False)
    right.heard, left.sent = False, []
    go(left, (0, 0, 0.1, 0, 0, 0), 0.5)
    assert not told(left)


def test_homing_gives_up_and_a_rehearsal_refuses(tmp_path, monkeypatch):
    home = [0.35, -0.5, 0.03, math.pi, 0, 0]
    rig = arm(action="pose", safety=f"{WIDE}, home_pose = {home}, home_speed_m_s = 0.25")
    robot = Stepped(tmp_path, monkeypatch, rig + post([0.2, -0.7, 0], [0.201, -0.3, 0.1]))
    assert robot.client("claim") is None
    assert robot.client("rehearse", targets=[[0, -0.5, 0.03, *home[3:], 0]]) is None
    assert "came near the obstacle post" in robot.client("rehearse", targets=[[*home, 0]])
    assert "came near the obstacle post; steer round it by hand" in robot.ask("home")


def test_a_rehearsal_meets_the_other_arm_where_it_would_be(tmp_path, monkeypatch):
    left, right = pair(tmp_path, monkeypatch, "pose")

    def refusal(lefts, rights):
        paths = [
            np.linspace(each.target, [*end, *each.target[3:]], 30).tolist()
            for each, end in ((left, lefts), (right, rights))
        ]
        for each in (left, right):
            assert each.client("claim") is None and each.client("rehearse") is None
        assert left.client("rehearse", targets=paths[0]) is None
        joints = next(m.joints for m in reversed(left.sent) if isinstance(m, Answer))
        return right.client("rehearse", targets=paths[1], others={"left": joints})

    assert "came near left's" in refusal((0, -0.55, 0.2), (0, -0.55, 0.2))
    # The right arm goes to where the left one stands now, but that has left by then.
    assert refusal((-0.55, -0.3, 0.05), facing(tool(left))) is None


def test_most_ticks_measure_nothing_and_a_resting_arm_never_does(tmp_path, monkeypatch):
    robot, calls, at = Stepped(tmp_path, monkeypatch, arm(action="pose")), set(), Gaps.at
    monkeypatch.setattr(Gaps, "at", lambda *args: (calls.add(robot.now_ns), at(*args))[1])
    robot.run(0.5)
    assert not calls
    go(robot, (0.1, 0, 0.1, 0, 0, 0), 1)
    assert 0 < len(calls) < 125 / 4
    assert not [m for m in robot.sent if isinstance(m, Event) and m.kind == "near"]


@pytest.mark.parametrize(
    ("rig", "words"),
    [
        (arm(safety="clearance_m = 10"), "Set clearance_m = 0.01"),
        (arm(safety="clearance_m = 2"), "Set clearance_m = 0.02"),
        (arm(safety="floor_m = -50"), "Set floor_m = -0.05"),
        (arm(safety="floor_m = 1"), "below the top of the workspace"),
        (arm(safety="floor_m = nan"), "floor_m must be a height"),
        (arm() + post([200, 0, 0], [300, 100, 400]), r"obstacles.post.min_m: 200 looks like millimetres"),
        (arm() + post([0, 0, 1], [1, 1, 0]), "but z is 1.0 to 0.0"),
        (arm() + "[obstacles.post]\nmin = [0, 0, 0]", "min_m"),
        ('[devices.camera]\ndriver = "sim-camera"\n' + post([0, 0, 0], [1, 1, 1]), "have no effect"),
        (
            "".join(f'[devices.{n}]\ndriver = "ur"\nhost = "{n}"\nsafety = {{ {WIDE} }}\n' for n in "ab")
            + post([0, 0, 0], [1, 1, 1]),
            "Give it a base_pose",
        ),
    ],
)
def test_keys_that_cannot_be_meant_are_refused(tmp_path, rig, words):
    (tmp_path / "rig.toml").write_text(rig)
    with pytest.raises(RigError, match=words):
        load_rig(tmp_path / "rig.toml", tmp_path)
