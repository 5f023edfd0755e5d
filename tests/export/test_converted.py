"""Episodes that a script wrote, beside a recording whose keys they use."""

import numpy as np
import pytest

from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.schema.errors import ExportError
from recorder.store import ReplayBuffer
from tests.curate.samples import POSE, make

KEYS = ("timestamp", "camera_0", "robot_eef_pose", "action")


@pytest.fixture
def recorded(tmp_path):
    return make(tmp_path / "recorded", {"a": {}})


def scripted(recorded, keys=KEYS, **changes):
    steps = ReplayBuffer(recorded).get_episode(0, keys=keys)
    buffer = ReplayBuffer.create(recorded.with_name("scripted"), rate_hz=10)
    buffer.add_episode(steps | {key: change(steps[key]) for key, change in changes.items()}, task="pick")
    return buffer.path


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("rotation", [None, "6d"])
def test_they_are_exported_as_the_recording_is_whichever_comes_first(recorded, tmp_path, order, rotation):
    sources = [recorded, scripted(recorded, action=np.float32)][::order]
    options = ExportOptions(keys=KEYS, rotation=rotation)
    manifest = export_dataset(sources, "zarr", tmp_path / "out", options, workers=1)
    export_dataset(recorded, "zarr", tmp_path / "alone", options, workers=1)
    both, alone = ReplayBuffer(tmp_path / "out"), ReplayBuffer(tmp_path / "alone")
    for key in ("action", "robot_eef_pose"):
        assert both[key].attrs == alone[key].attrs
        np.testing.assert_allclose(both[key][:], np.tile(alone[key][:], (2, 1)), atol=1e-6)
    assert rotation or both["robot_eef_pose"].attrs["columns"] == POSE
    assert any("does not say what robot_eef_pose, action" in note for note in manifest["notes"])


@pytest.mark.parametrize("keys", [KEYS, KEYS[1:], ("camera_0", "action")], ids=len)
def test_the_keys_that_are_advised_work(recorded, tmp_path, keys):
    sources = [recorded, scripted(recorded, keys)]
    with pytest.raises(ExportError) as refusal:
        export_dataset(sources, "zarr", tmp_path / "out", workers=1)
    assert "--action" not in refusal.value.fix
    options = ExportOptions(keys=tuple(refusal.value.fix.rpartition("--keys ")[2].split(",")))
    assert export_dataset(sources, "zarr", tmp_path / "out", options, workers=1)["n_episodes"] == 2


def test_an_action_of_another_width_is_not_sent_to_an_option_that_cannot_convert_it(recorded, tmp_path):
    sources = [recorded, scripted(recorded, action=lambda poses: poses[:, :2])]
    with pytest.raises(ExportError, match="action: shape") as refusal:
        export_dataset(sources, "zarr", tmp_path / "out", ExportOptions(keys=KEYS), workers=1)
    assert refusal.value.fix == "Leave out with --keys any array that still differs."


def in_mm(poses):
    return poses * [1000, 1000, 1000, 1, 1, 1]


def in_degrees(poses):
    return np.hstack([poses[:, :3], np.degrees(poses[:, 3:])])


@pytest.mark.parametrize(
    "changes",
    [
        {"action": in_mm, "robot_eef_pose": in_mm},
        {"robot_eef_pose": in_degrees},
        {"action": lambda poses: np.gradient(poses, axis=0)},
    ],
    ids=["millimetres", "degrees", "deltas"],
)
def test_values_that_cannot_mean_the_same_are_refused_unless_left_out(recorded, tmp_path, changes):
    sources = [recorded, scripted(recorded, **changes)]
    with pytest.raises(ExportError, match="cannot mean what it does in"):
        export_dataset(sources, "zarr", tmp_path / "out", ExportOptions(keys=KEYS), workers=1)
    export_dataset(sources, "zarr", tmp_path / "out", ExportOptions(keys=("camera_0",)), workers=1)
