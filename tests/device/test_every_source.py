"""Every kind of source against every kind of part, through the rig loader and the servo loop."""

import itertools
import random
import re
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest

from recorder.device import Actuator, ActuatorState, Part, settings
from recorder.device.driver import InputDriver
from recorder.motion import sources
from recorder.motion.sources import input_kinds
from recorder.motion.sources.keyboard import KEYBOARD
from recorder.pose import displacement
from recorder.rig import arrays, describing
from recorder.rig.text import RigError
from recorder.schema.parts import KINDS
from tests.device.stepped import Stepped

DRIVERS = {"teleop": "spacemouse", "leader": "sim-leader", "tracker": "sim-tracker"}
BODIES = {
    "pose": ('driver = "sim-arm"\ngripper = true', ("teleop", "leader", "tracker")),
    "joint": ('driver = "sim-arm"\naction = "joint"', ("teleop", "leader", "tracker")),
    "hand": ('driver = "sim-hand"', ("leader",)),
    "base": ('driver = "sim-base"', ("teleop",)),
    "trolley": ('driver = "Trolley"\nsafety.home_joint_rad = [0.1, 0]', ("teleop", "leader")),
}
CASES = [(body, kind) for body, (_, kinds) in BODIES.items() for kind in kinds]


class Trolley(Actuator):
    """One of each kind of part, which are all at their targets at once."""

    simulated = True

    def parts(self):
        return [
            Part("jaw", "gripper"),
            Part("neck", "joints", ("pan", "tilt"), limits_rad=[(-1, 1), (-0.5, 0.5)]),
            Part("wheels", "velocity", ("forward", "turn"), ("m/s", "rad/s")),
        ]

    def open(self):
        self.values = {"jaw": [0.4], "neck": [0.2, -0.1], "wheels": [0, 0]}
        return {}

    def read(self):
        return ActuatorState(self.values)

    def servo(self, targets):
        self.values = targets

    def engage(self):
        pass

    release = close = engage


class Dial(InputDriver):
    input_kind = "dial"

    def open(self):
        return {}

    read = close = open


@pytest.fixture
def start(tmp_path, monkeypatch):
    own, load, names = {"Trolley": Trolley, "Dial": Dial}, settings.load_driver, settings.driver_names()
    for module in (settings, describing):
        monkeypatch.setattr(module, "load_driver", lambda name: own.get(name) or load(name))
    monkeypatch.setattr(describing, "driver_names", lambda: [*names, *own])

    def start(robot, **inputs):
        tables = "".join(f'\n[devices.{name}]\ndriver = "{driver}"' for name, driver in inputs.items())
        return Stepped(tmp_path, monkeypatch, f"[devices.robot]\nrate_hz = 100\n{robot}{tables}")

    return start


class Operator:
    """Works an input at random: it rests, moves, leaps, and falls silent. A client and orders join in."""

    def __init__(self, rig, kind, seed):
        self.rig, self.kind, self.rng = rig, kind, random.Random(seed)
        self.joint, self.pose, self.trigger = np.array(rig.arm_status().joint or ()), np.zeros(6), 0.0
        self.pace, self.is_silent, self.uses_keyboard = np.zeros(16), False, False

    def __call__(self):
        rig, rng = self.rig, self.rng
        if (chance := rng.random()) < 0.04:
            self.pace = np.array([rng.gauss(0, 0.5) for _ in range(16)]).clip(-1, 1) * (rng.random() < 0.5)
            self.is_silent, self.uses_keyboard = rng.random() < 0.1, rng.random() < 0.15
            if not self.pace.any():
                self.joint = np.array(rig.arm_status().joint or ())
        leap = rng.gauss(0, 1) * (rng.random() < 0.005)
        self.joint = self.joint + self.pace[: len(self.joint)] * 0.01 + leap
        self.pose = self.pose + self.pace[:6] * 0.002 + leap
        self.trigger = min(max(self.trigger + self.pace[0] * 0.05, 0), 1)
        readings = {
            "teleop": {"axes": self.pace[:6].tolist()},
            "leader": {"joint": self.joint.tolist(), "gripper": float(self.trigger)},
            "tracker": {
                "pose": self.pose.tolist(),
                "clutch": bool(self.pace.any()),
                "gripper": float(self.trigger),
            },
        }
        if not self.is_silent:
            rig.say("input", readings[self.kind])
        rig.say(KEYBOARD, {"axes": (self.pace[:6] * self.uses_keyboard).tolist()})
        rig.alive()
        if 0.04 < chance < 0.1:
            rig.order(rng.choice(["take_hold", "take_hold", "hand_back", "hand_back", "home"]))
        elif chance > 0.9:
            target = [value + rng.gauss(0, 0.02) for value in rig.target]
            verb = rng.choice(["claim", "claim", "actions", "actions", "actions", "release"])
            rig.request(verb, times_ns=[rig.now_ns + 150_000_000], targets=[target])


def speeds(part, rows, period_s):
    """By the keys that limit them and their change: a part's speeds on each tick."""
    if part.is_rate:
        return {
            ("max_speed_m_s", "max_accel_m_s2"): rows[:, np.equal(part.units, "m/s")],
            ("max_turn_rad_s", "max_turn_accel_rad_s2"): rows[:, np.equal(part.units, "rad/s")],
        }
    if part.role == "joints":
        return {
            ("max_joint_speed_rad_s", "max_joint_accel_rad_s2"): np.diff(rows, axis=0)[..., None] / period_s
        }
    moved = np.array([displacement(a, b) for a, b in itertools.pairwise(rows)]) / period_s
    return {
        ("max_speed_m_s", "max_accel_m_s2"): moved[:, :3],
        ("max_turn_rad_s", "max_turn_accel_rad_s2"): moved[:, 3:],
    }


def test_the_cases_have_every_kind_of_input_and_of_part(start):
    roles = {part.role for robot, _ in BODIES.values() for part in start(robot).loop.body.space.parts}
    assert roles == set(KINDS) and {kind for _, kind in CASES} == set(input_kinds())


@pytest.mark.slow
@pytest.mark.parametrize(("body", "kind"), CASES)
def test_whoever_steers_no_part_breaks_a_limit_and_all_rest_when_nobody_does(start, body, kind):
    rig = start(BODIES[body][0], input=DRIVERS[kind])
    operator, rows, controls = Operator(rig, kind, 1), [], set()
    for tick in range(1700):
        rig.tick(operator if tick < 1500 else None)
        rows.append(rig.target)
        controls |= {rig.command.source} if rig.command.asked else set()
    assert rig.gate.state == "enabled", rig.gate.reason
    assert {"teleop", "policy"} <= controls and ("home" in controls or body == "base")
    rows, space = np.array(rows), rig.loop.body.space
    assert (rows[-50:] == space.held(rows[-1])).all()
    for part, span in space:
        limits = part.limits_from(rig.rig.resolved()["devices"]["robot"]["safety"])
        for at, (low, high) in enumerate(part.bounds(limits)):
            assert low - 1e-9 <= rows[:, span][:, at].min() and rows[:, span][:, at].max() <= high + 1e-9
        for (top, accel), speed in speeds(part, rows[:, span], 0.01).items() if limits else ():
            assert np.linalg.norm(speed, axis=-1).max() <= getattr(limits, top) + 1e-6
            assert (
                np.linalg.norm(np.diff(speed, axis=0), axis=-1).max() <= getattr(limits, accel) * 0.01 + 1e-6
            )


def test_a_puck_and_a_leader_each_steer_their_own_part_at_once(start):
    rig, joint, axes = (
        start(BODIES["trolley"][0], puck="spacemouse", leader="sim-leader"),
        [0.2, -0.1],
        [0] * 6,
    )

    def work():
        joint[0] += 0.003 * axes[0]
        rig.say("leader", {"joint": joint})
        rig.say("puck", {"axes": axes})

    rig.tick(work)
    assert rig.ask("take_hold", work) is None and rig.run(0.1, work) == [0.2, -0.1, 0, 0, 0.4]
    axes[0], axes[5] = 1, -0.525
    assert rig.run(1, work) == pytest.approx([0.5, -0.1, 0.15, -0.3, 0.4], abs=0.01)
    stored = {
        each.key: each.attrs["columns"] for each in arrays.layout(rig.rig).arrays if "robot_" in each.key
    }
    assert {key: tuple(columns) for key, columns in stored.items()} == {
        "robot_neck": ("pan", "tilt"),
        "robot_wheels": ("forward", "turn"),
        "robot_jaw": ("jaw",),
    }


DIAL = """
import msgspec

from recorder.motion.buttons import ButtonMap
from recorder.motion.sources.source import NO_GOAL, Goal, InputSource


class DialKeys(ButtonMap, kw_only=True, frozen=True):
    turn_rad_s: float = 0.1


class Angle(msgspec.Struct):
    turns: float


class DialSource(InputSource):
    kind, keys_type, reading_type, form = "dial", DialKeys, Angle, "twist"
    turns = 0

    @staticmethod
    def reading_of(report):
        return Angle(report.turns)

    def _take(self, reading, word, now_ns):
        self.turns = reading.turns
        return True

    def engaged(self, now_ns):
        return bool(self.turns) and self.fresh(now_ns)

    def goal(self, now_ns, gripper, permitted):
        twist = (0, 0, 0, 0, 0, self.turns * self.keys.turn_rad_s)
        return Goal(self.gate.from_twist(twist)) if self.engaged(now_ns) else NO_GOAL

    def let_go(self, why):
        pass
"""


def test_a_new_kind_of_input_is_one_module_and_a_driver(start, tmp_path, monkeypatch, request):
    with pytest.raises(RigError, match="one of these kinds"):
        start('driver = "sim-base"', dial="Dial")
    (tmp_path / "more").mkdir()
    (tmp_path / "more/dial.py").write_text(DIAL)
    monkeypatch.setattr(sources, "__path__", [*sources.__path__, str(tmp_path / "more")])
    request.addfinalizer(lambda: (input_kinds.cache_clear(), sys.modules.pop(f"{sources.__name__}.dial")))
    input_kinds.cache_clear()
    rig = start('driver = "sim-base"\n[devices.dial]\ndriver = "Dial"\nturn_rad_s = 0.2')
    assert msgspec.to_builtins(arrays.streams(rig.rig)[-1])["kind"] == "input" and rig.client("claim") is None
    assert rig.run(0.5, lambda: (rig.say("dial", {"turns": 2}), rig.alive())) == pytest.approx([0, 0, 0.4])
    assert "dial took over" in rig.events["taken_over"]
    assert rig.run(0.6) == [0, 0, 0] and "input_lost" in rig.events


def test_what_moves_a_part_goes_by_its_traits_so_that_a_new_kind_is_one_class():
    root, names = (
        Path(sources.__file__).parents[2],
        "|".join(KINDS[each].__name__ for each in KINDS if each != "gripper"),
    )
    files = [
        file for folder in ("motion", "device", "rig", "daemon") for file in (root / folder).rglob("*.py")
    ]
    assert files and [file for file in files if re.search(names, file.read_text())] == []
