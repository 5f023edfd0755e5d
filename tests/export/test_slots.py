"""Trainers know a camera or an arm by its place, so each must get the place of its kind."""

import json

import numpy as np
import pytest
from numcodecs import Blosc

from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.schema.errors import ExportError
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout
from recorder.store.write.writer import DatasetWriter
from tests.export.samples import POSE
from tests.export.test_lerobot_v2 import constants, export

BASE, LEFT, RIGHT = "base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb"


def make(path, arms, *mounts):
    """An episode for each of `mounts`, which gives by camera the arm that carries it, or None."""
    specs = [ArraySpec("action", (6 * len(arms),), "float64", attrs={"columns": columns_of(arms)})]
    specs += [ArraySpec(f"{arm}_eef_pose", (6,), "float64", attrs={"columns": POSE}) for arm in arms]
    data = {spec.key: np.zeros(spec.shape) for spec in specs}
    specs += [ArraySpec(camera, (16, 16, 3), "uint8", "lossless") for camera in mounts[0]]
    data |= dict.fromkeys(mounts[0], Blosc("zstd", 1).encode(np.full((16, 16, 3), 90, np.uint8)))
    with DatasetWriter(path, Layout(30, (*specs, ArraySpec("timestamp", (), "float64")))) as writer:
        for number, each in enumerate(mounts):
            rig = {"devices": {camera: {"mount": arm} for camera, arm in each.items()}}
            texts = {"episode_id": f"take-{number}", "task": "", "operator": "", "software_version": "0"}
            writer.begin(rig=rig, devices={}, started_unix_s=number, **texts)
            for step in range(3):
                writer.append(data | {"timestamp": number + step / 30}, {})
            writer.finish(status="complete", counts={}, warnings=())
    return path


def columns_of(arms):
    return [f"{arm}_{column}" for arm in arms for column in POSE]


def slots(out):
    return {slot: name.rpartition(".")[2] for slot, name in constants(out, "CAMERAS").items()}


@pytest.mark.parametrize(
    ("arms", "mounts", "wanted"),
    [
        (["robot"], {"camera_0": "robot", "camera_1": None}, {BASE: "camera_1", LEFT: "camera_0"}),
        (["robot"], {"camera_0": "robot"}, {LEFT: "camera_0"}),
        (["robot"], {"stool": None, "handover": None}, {BASE: "stool"}),
        (["robot"], {"eye_in_hand": None, "top": None}, {BASE: "top", LEFT: "eye_in_hand"}),
        (["robot"], {"right_wrist": None, "left_wrist": None}, {LEFT: "left_wrist", RIGHT: "right_wrist"}),
        (["robot"], {"a": "robot", "left": "robot"}, {LEFT: "left", RIGHT: "a"}),
        (["right", "left"], {"a": "right", "b": "left"}, {LEFT: "b", RIGHT: "a"}),
        (["left", "right"], {"left_wrist": "right"}, {RIGHT: "left_wrist"}),
        (["one", "left"], {"a": "one"}, {RIGHT: "a"}),
        (["one", "two"], {"a": "two", "b": "one"}, {LEFT: "b", RIGHT: "a"}),
        (["arm", "arm_2"], {"arm_2_wrist": None}, {RIGHT: "arm_2_wrist"}),
        (["one", "two"], {"wrist_right": None, "left": None}, {BASE: "left", RIGHT: "wrist_right"}),
    ],
)
def test_openpis_slots_go_by_the_mount_and_the_arm(tmp_path, arms, mounts, wanted):
    notes = export(make(tmp_path / "in", arms, mounts), tmp_path / "out")["notes"]
    assert slots(tmp_path / "out") == wanted
    for camera in mounts.keys() - wanted.values():
        assert any(f"leaves out {camera}" in note for note in notes)


def test_a_wrist_camera_of_no_known_arm_is_refused_and_the_fix_works(tmp_path):
    source = make(tmp_path / "in", ["one", "two"], {"wrist": None})
    with pytest.raises(ExportError, match="--rename wrist=two_wrist"):
        export(source, tmp_path / "out")
    export(source, tmp_path / "out", rename={"wrist": "two_wrist"})
    assert slots(tmp_path / "out") == {RIGHT: "two_wrist"}


def test_every_episodes_mount_counts(tmp_path):
    source = make(tmp_path / "in", ["left", "right"], {"a": None}, {"a": "right"}, {"a": "left"})
    with pytest.raises(ExportError, match="a is on right in episode take-1, and on left in take-2"):
        export(source, tmp_path / "out")
    export(source, tmp_path / "out", episodes=("take-0", "take-1"))
    assert slots(tmp_path / "out") == {RIGHT: "a"}


def test_the_left_arm_comes_first_for_openpi_and_the_fixed_camera_for_groot(tmp_path):
    source = make(tmp_path / "in", ["right", "left"], {"a": "right", "b": "left", "c": None})
    export(source, out := tmp_path / "out")
    for name in ("STATE_ORDER", "ACTION_ORDER"):
        assert [columns_of(["right", "left"])[at] for at in constants(out, name)] == columns_of(
            ["left", "right"]
        )
    assert list(json.loads((out / "meta/modality.json").read_text())["video"]) == ["c", "b", "a"]


def test_umi_pairs_each_camera_with_its_arm_by_the_same_rules(tmp_path):
    mounts = [{"a": None, "b": None, "stool": None}, {"a": "left", "b": "right", "stool": None}]
    source = make(tmp_path / "in", ["right", "left"], *mounts)
    options = ExportOptions(bases=dict.fromkeys(("left", "right"), (0.0,) * 6))
    notes = " ".join(export_dataset(source, "umi", tmp_path / "out", options, quiet=True)["notes"])
    assert (
        "right is robot0, left is robot1, b is camera0_rgb, a is camera1_rgb, stool is camera2_rgb" in notes
    )
