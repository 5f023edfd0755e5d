import math

import cv2
import numpy as np
import pytest

from recorder.vision.bumps import KnownView
from recorder_drivers.sim.world.render import Renderer
from tests.marks import quick_only
from tests.vision.support import RAISED, SIZE, UR, picture, scene

KNOCKS = np.vstack([np.diag([0.01] * 3 + [math.radians(1)] * 3) * sign for sign in (1, -1)])


def any_scene(rng):
    tool = (*rng.uniform([-0.3, -0.7, 0.03], [0.3, -0.35, 0.3]), math.pi, 0, 0)
    block, goal = map(tuple, rng.uniform([-0.3, -0.7], [0.3, -0.35], (2, 2)))
    return scene(UR.joints_for(tool, RAISED), block, goal)


def cluttered(rgb, rng):
    """Busy things over much of the table."""
    for _ in range(8):
        x, y = rng.integers([0, 200], [540, 400])
        rgb[y : y + 80, x : x + 100] = cv2.resize(rng.integers(256, size=(8, 10, 3), dtype="u1"), (100, 80))
    return rgb


@pytest.mark.parametrize("stand", quick_only(range(3), 0))
def test_a_degree_or_a_centimetre_along_any_axis_is_seen_whatever_else_has_moved(stand):
    renderer, rng = Renderer(SIZE, stand, 1, False, 0), np.random.default_rng(stand)
    known = KnownView(picture(renderer, scene(RAISED, board="tool")))
    for knock in (*KNOCKS, *KNOCKS[[0, 3, 4]] * 3, *KNOCKS[[0, 3, 4]] * 8):
        renderer.optics.knock = knock.tolist()
        assert known.compare(picture(renderer, any_scene(rng))).state == "moved", knock


@pytest.mark.parametrize("stand", range(3))
def test_a_rearranged_table_and_other_light_are_no_bump(stand):
    renderer, rng = Renderer(SIZE, stand, 1, False, 0), np.random.default_rng(stand)
    known = KnownView(cluttered(picture(renderer, any_scene(rng)), rng))
    for gain in (1, 0.5, 1.15, 0.8, 1, 1):
        rgb = cv2.convertScaleAbs(cluttered(picture(renderer, any_scene(rng)), rng), alpha=gain)
        assert known.compare(rgb).state == "still"


@pytest.mark.parametrize("degrees", [5, 15])
def test_a_hard_knock_is_seen_in_a_busy_room(degrees):
    rng, lens = np.random.default_rng(0), np.array([[600, 0, 320], [0, 600, 240], [0, 0, 1.0]])
    room = cv2.resize(rng.integers(256, size=(60, 80, 3), dtype="u1"), SIZE, interpolation=cv2.INTER_CUBIC)
    known = KnownView(cluttered(room.copy(), rng))
    for turn in np.eye(3) * math.radians(degrees):
        rgb = cv2.warpPerspective(room, lens @ cv2.Rodrigues(turn)[0] @ np.linalg.inv(lens), SIZE)
        assert known.compare(cluttered(rgb, rng)).state == "moved"


def test_a_large_tray_that_has_slid_does_not_outvote_the_room():
    renderer, rng = Renderer(SIZE, 0, 1, False, 0), np.random.default_rng(0)
    tray, pictures = cv2.resize(rng.integers(256, size=(25, 45, 3), dtype="u1"), (450, 250)), []
    for left in (90, 96):
        pictures.append(picture(renderer, scene(RAISED)))
        pictures[-1][170:420, left : left + 450] = tray
    assert KnownView(pictures[0]).compare(pictures[1]).state == "still"


@pytest.mark.parametrize("size", [(8, 8), (96, 64), (160, 120), (320, 240), (1280, 720)])
def test_no_size_of_picture_gives_a_false_alarm(size):
    renderer, rng = Renderer(size, 0, 1, False, 0), np.random.default_rng(0)
    first = any_scene(rng)
    known = KnownView(picture(renderer, first))
    nudged = [first._replace(joint=tuple(np.add(first.joint, 0.01 * n))) for n in range(1, 6)]
    states = {known.compare(picture(renderer, each)).state for each in (*nudged, any_scene(rng))}
    assert "moved" not in states and (size[0] < 320 or states == {"still"})


@pytest.mark.parametrize("stand", range(3))
def test_two_arms_that_move_alike_in_a_small_picture_are_no_bump_and_a_knock_is_one(stand):
    renderer, rng = Renderer((160, 120), stand, 2, False, 0), np.random.default_rng(stand)
    first = any_scene(rng)
    known = KnownView(renderer.draw([first] * 2)[0])
    for nudge in rng.normal(0, 0.06, (30, 6)):
        nudged = first._replace(joint=tuple(first.joint + nudge))
        assert known.compare(renderer.draw([nudged] * 2)[0]).state != "moved", nudge
    for knock in KNOCKS[[3, 4, 9, 10]] * 2:
        renderer.optics.knock = knock.tolist()
        assert known.compare(renderer.draw([first] * 2)[0]).state == "moved", knock


def test_a_picture_with_nothing_in_common_is_not_judged():
    known = KnownView(picture(Renderer(SIZE, 0, 1, False, 0), scene(RAISED)))
    noise = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype="u1")
    assert [known.compare(rgb).state for rgb in (noise, noise * 0, noise[:9])] == ["unknown"] * 3
