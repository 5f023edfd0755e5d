"""From a tracker's reports to a handheld gripper's steps, on made-up times."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from recorder.align.aligner import Aligner
from recorder.bus.messages import Input
from recorder.device.handheld import HandheldStates
from recorder.motion.sources.tracker import TrackedPose
from recorder.pose import compose
from recorder.rig import arrays
from recorder.rig.file import load_rig
from recorder.rig.text import RigError
from recorder.schema.flags import UNTRACKED
from tests.vision.support import matrix

MS = 1_000_000
FINGERTIPS = [0.02, -0.05, 0.15, 0.4, -0.9, 0.3]
SIM = '[devices.hand]\ndriver = "sim-tracker"\n'
REAL = '[devices.hand]\ndriver = "webxr"\n'
CAMERA = '[devices.wrist]\ndriver = "sim-camera"\n'
START_MS = 1005


def rig_of(tmp_path, text):
    (tmp_path / "rig.toml").write_text(text)
    return load_rig(tmp_path / "rig.toml", tmp_path / "dataset")


def hand(ms):
    """A brisk hand, whose rotation vector wraps round at half a turn."""
    s = ms / 1e3
    turn = Rotation.from_rotvec([0, 0.5 * np.sin(2 * s), 1.5 * s]) * Rotation.from_rotvec([2.9, 0.3, 0])
    return [0.3 * np.sin(3 * s), 0.2 * s, 1 + 0.1 * np.cos(2 * s), *turn.as_rotvec()]


def steps_of(tmp_path, change=lambda ms, reading: reading, keys=""):
    rig = rig_of(tmp_path, f"{SIM}fingertips = {FINGERTIPS}\n{keys}")
    states = HandheldStates("hand", rig.devices["hand"].settings)
    aligner = Aligner(arrays.streams(rig)[:1], rate_hz=20, reference=None, start_ns=START_MS * MS)
    for ms in range(0, 3000, 10):
        if reading := change(ms, TrackedPose(False, hand(ms), ms / 3000, (ms + 777) * MS)):
            times = dict.fromkeys(("capture_ns", "arrival_ns", "report_ns"), ms * MS)
            aligner.add(states.sample(Input(stream="hand/input", reading=reading, **times)))
    return aligner.poll(2900 * MS), aligner


def flagged_ms(steps):
    return [step.time_ns // MS for step in steps if step.flags["hand"] & UNTRACKED]


@pytest.mark.parametrize(("keys", "late_ms"), [("", 0), ("latency_s = 0.03", 30)])
def test_an_action_is_the_fingertips_pose_from_their_start_and_the_opening(tmp_path, keys, late_ms):
    steps, aligner = steps_of(tmp_path, keys=keys)
    start = matrix(hand(START_MS + late_ms)) @ matrix(FINGERTIPS)
    assert len(steps) == 38 and flagged_ms(steps) == []
    np.testing.assert_allclose(matrix(aligner.starts["hand"]), start, atol=1e-4)
    for step in steps:
        ms, action = step.time_ns / MS + late_ms, step.values["action"]
        tips = matrix(hand(ms)) @ matrix(FINGERTIPS)
        np.testing.assert_allclose(matrix(action[:6]), np.linalg.inv(start) @ tips, atol=2e-4)
        assert action == [*step.values["hand_eef_pose"], *step.values["hand_gripper"]]
        assert action[6] == pytest.approx(ms / 3000) and step.sources == {"hand": "teleop"}
    assert np.abs(np.diff([step.values["action"] for step in steps], axis=0)).max() < 0.15


def during(first_ms, last_ms, made):
    return lambda ms, reading: made(reading) if first_ms <= ms <= last_ms else reading


def lost(reading):
    return TrackedPose(False, None, reading.gripper, reading.device_ns)


def moved(by):
    return lambda reading: TrackedPose(False, compose(reading.pose, by), 0.5, reading.device_ns)


@pytest.mark.parametrize(
    ("change", "flagged"),
    [
        (during(1500, 1600, lost), [1505, 1555, 1605]),
        (during(1520, 1520, lost), [1555]),
        (during(1510, 1510, lost), [1505, 1555]),
        (during(900, 950, lost), []),
        (during(1520, 9999, moved([0.5, 0, 0, 0, 0, 0])), [1555]),
        (during(1520, 9999, moved([0, 0, 0, 0, 0, 1.0])), [1555]),
        (during(1500, 1640, lambda _: None), [1505, 1555, 1605]),
        (during(1500, 1530, lambda _: None), []),
        (during(1520, 1520, lambda r: TrackedPose(False, r.pose, None, r.device_ns)), [1555]),
        (during(1520, 1520, lambda r: TrackedPose(False, r.pose, 40.0, r.device_ns)), [1555]),
    ],
    ids=[
        *("lost", "lost between two steps", "lost just after a step", "lost before the take"),
        *("recentred", "turned", "a long gap", "a short gap", "no trigger", "a trigger in percent"),
    ],
)
def test_steps_that_were_not_tracked_are_flagged(tmp_path, change, flagged):
    steps, aligner = steps_of(tmp_path, change)
    assert flagged_ms(steps) == flagged and len(steps) == 38 and not aligner.fault


def test_a_tool_with_no_fingers_has_no_opening(tmp_path):
    steps, _ = steps_of(tmp_path, lambda _, r: TrackedPose(False, r.pose), keys="gripper_width_m = 0")
    assert len(steps[0].values["action"]) == 6 and flagged_ms(steps) == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (REAL, "fingertips: is needed"),
        (f"{REAL}fingertips = {FINGERTIPS}", "gripper_width_m: is needed"),
        (f"{SIM}fingertips = [0, 0, 150, 0, 0, 0]", "within 1 m"),
        (f"{SIM}fingertips = [0, 0, 0.1, 90, 0, 0]", "radians"),
        (f"{SIM}fingertips = [0, 0, nan, 0, 0, 0]", "fingertips"),
        (f"{SIM}gripper_width_m = 85", "gripper_width_m"),
        (f"{SIM}scale = 0.5", "scale: has no effect"),
        (f'{SIM}fingertips = {FINGERTIPS}\n[devices.robot]\ndriver = "sim-arm"', "is for a handheld gripper"),
        (f'{SIM}{CAMERA}mount = "hnad"', "no tracker `hnad`.*hand"),
        (
            f'{SIM}{CAMERA}mount = "hand"\nextrinsics = {{ pose = {FINGERTIPS} }}',
            "extrinsics: have no effect",
        ),
    ],
)
def test_a_rig_that_would_record_the_wrong_thing_is_refused(tmp_path, text, words):
    with pytest.raises(RigError, match=words):
        rig_of(tmp_path, text)
