"""Pictures of the simulated rig, drawn in this process, and places to put a camera."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from recorder.media.codecs import decode_frame, encode_frame
from recorder.schema.cameras import Intrinsics
from recorder.schema.limits import Limits
from recorder.setup.cameras import tour
from recorder.vision.board import find_corners
from recorder.vision.coverage import BoardView
from recorder_drivers.sim.world.bodies import BODIES
from recorder_drivers.sim.world.render import Optics, Renderer
from recorder_drivers.sim.world.scene import Snapshot

UR, SIZE = BODIES["ur5e"], (640, 480)
RAISED = UR.first_joints(raised=True)
START = UR.tool_pose(RAISED)
BOX = Limits(workspace_min_m=(-0.4, -0.8, 0.02), workspace_max_m=(0.4, -0.25, 0.5))


def placement(seed, *, is_mounted):
    """The true pose and distortion of a camera that somebody has put up to see the board."""
    rng = np.random.default_rng([seed, is_mounted])
    roll = Rotation.from_rotvec([0, 0, rng.uniform(-1, 1) * (math.pi if is_mounted else 0.3)])
    if is_mounted:
        angle = rng.uniform(0, math.tau)
        eye = np.r_[
            rng.uniform(0.05, 0.08) * np.array([math.cos(angle), math.sin(angle)]), rng.uniform(-0.13, -0.05)
        ]
        aim, down = np.r_[rng.uniform(-0.03, 0.03, 2), 0.28], [0, 1, 0]
    else:
        bearing, elevation = np.radians([rng.uniform(-35, 35), rng.uniform(25, 60)])
        back = np.array([math.sin(bearing), -math.cos(bearing), math.tan(elevation)]) * math.cos(elevation)
        aim, down = np.array([0, -0.66, 0.32]) + rng.uniform(-0.04, 0.04, 3), [0, 0, -1]
        eye = aim + back * rng.uniform(0.55, 0.9)
    turn = Rotation.align_vectors([aim - eye, down], [[0, 0, 1], [0, 1, 0]], weights=[np.inf, 1])[0] * roll
    distortion = rng.uniform([-0.2, -0.05, -0.002, -0.002], [0.1, 0.08, 0.002, 0.002])
    return np.r_[eye, turn.as_rotvec()].round(6).tolist(), distortion.round(5).tolist()


def matrix(pose):
    turn = Rotation.from_rotvec(np.array(pose[3:], float)).as_matrix()
    return np.block([[turn, np.reshape(pose[:3], (3, 1))], [0, 0, 0, 1]])


def errors(found, true):
    """In metres and degrees, by scipy and not by our own maths."""
    turn = Rotation.from_rotvec(found[3:]) * Rotation.from_rotvec(true[3:]).inv()
    return math.dist(found[:3], true[:3]), math.degrees(turn.magnitude())


def scene(joint, block=(0.0, -0.52), goal=(0.17, -0.52), board="", square_m=0.035):
    return Snapshot(0, tuple(joint), (0, 0, 0), block, goal, -1, 0, 0, 0, False, square_m, "ur5e", board)


def picture(renderer, snapshot):
    rgb = renderer.draw([snapshot])[0]
    return decode_frame(encode_frame(rgb, "jpeg"), "jpeg", np.empty_like(rgb))


def views_of(seed, *, is_mounted, poses=None, square_m=0.035, spoil=np.asarray):
    """The views from these poses of the tool, or from the tour's. Also the true lens and pose."""
    pose, distortion = placement(seed, is_mounted=is_mounted)
    renderer = Renderer(SIZE, 0, 1, False, seed, Optics(pose, 0 if is_mounted else None, distortion, 3))
    views = []
    for tool in poses or tour.stops(START, BOX, carries_camera=is_mounted):
        board = "table" if is_mounted else "tool"
        rgb = picture(renderer, scene(UR.joints_for(tool, RAISED), board=board, square_m=square_m))
        if found := find_corners(spoil(rgb)):
            views.append(BoardView(tool, *found))
    return views, Intrinsics(**renderer.view.intrinsics() | {"coeffs": tuple(distortion)}), pose
