import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from recorder.train import check_shape_meta, make_shape_meta
from tests.rig import SMALL_RIG, recorder
from tests.train.support import VECTORS, make_buffer

POSE = ["x", "y", "z", "rx", "ry", "rz"]


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs the torch extra")


def episodes(lengths, gripper=False):
    """The store of the recorded shape_meta case; noise where the frames are to be told apart."""
    start, rng = 0, np.random.default_rng(0)
    for length in lengths:
        t, start = np.arange(start, start + length, dtype=float)[:, None], start + length
        yield {
            "timestamp": t[:, 0] / 10,
            "action": t + 10 * np.arange(6 + gripper),
            "robot_eef_pose": t + 100 * np.arange(6),
            "camera_0": rng.integers(256, size=(length, 48, 64, 3), dtype=np.uint8),
            **({"robot_gripper": t % 2} if gripper else {}),
        }


@pytest.fixture
def buffer(tmp_path):
    attrs = {"action": {"columns": [*POSE, "gripper"]}, "robot_eef_pose": {"columns": POSE}}
    endings = [{}, {}, {"outcome": "failure"}, {}]
    return make_buffer(tmp_path, list(episodes([5, 6, 7, 8], gripper=True)), endings, attrs)


def test_shape_meta_is_made_from_a_dataset_and_checked_against_one(buffer):
    meta = make_shape_meta(buffer, rotation="6d")
    assert meta == {
        "obs": {
            "camera_0": {"shape": [3, 48, 64], "type": "rgb"},
            "robot_eef_pose": {"shape": [9], "type": "low_dim"},
            "robot_gripper": {"shape": [1], "type": "low_dim"},
        },
        "action": {"shape": [10]},
    }
    check_shape_meta(meta, buffer, rotation="6d")
    meta["obs"] |= {"camera_0": {"shape": [48, 64, 3], "type": "rgb"}, "camera_9": {"shape": [1]}}
    with pytest.raises(ValueError, match=r"(?s)3, height.*gives \[6\].*camera_9 is not.*gives \[7\]"):
        check_shape_meta(meta, buffer)


def test_the_sample_recorded_from_diffusion_policy(tmp_path, torch):
    from recorder.train.torch import SequenceDataset

    case = VECTORS["diffusion_policy"]["shape_meta"]
    dataset = SequenceDataset(
        make_buffer(tmp_path, list(episodes([3, 5]))), case["shape_meta"], **case["kwargs"]
    )
    sample, expected = dataset[0], case["sample0"]
    image = sample["obs"]["camera_0"]
    assert len(dataset) == case["length"] and sample["action"].tolist() == expected["action"]
    assert sample["obs"]["robot_eef_pose"].tolist() == expected["robot_eef_pose"]
    assert (list(image.shape), str(image.dtype)) == (expected["camera_0_shape"], expected["camera_0_dtype"])
    normalized = dataset.get_normalizer().normalize({"camera_0": torch.tensor([0, 0.5, 1])})
    assert normalized["camera_0"].tolist() == case["image_normalizer_of_0_half_1"]


def test_images_a_gripper_and_6d_rotations(buffer, torch):
    from recorder.train.torch import SequenceDataset

    dataset = SequenceDataset(buffer, horizon=4, rotation="6d", val_ratio=0.3, extras=["step_index"])
    validation = dataset.get_validation_dataset()
    assert (dataset.episode_mask * 1 + validation.episode_mask * 1).tolist() == [1, 1, 1]
    sample, steps = validation[1], validation[1]["step_index"].numpy()
    stored = buffer["action"][steps]
    rows = Rotation.from_rotvec(stored[:, 3:6]).as_matrix()[:, :2].reshape(-1, 6)
    np.testing.assert_allclose(sample["action"], np.hstack([stored[:, :3], rows, stored[:, 6:]]), atol=1e-5)
    pixels = buffer["camera_0"][steps[:2]].transpose(0, 3, 1, 2) / 255
    np.testing.assert_allclose(sample["obs"]["camera_0"], pixels, atol=1e-6)
    normalized = dataset.get_normalizer().normalize({"action": dataset[0]["action"]})["action"]
    assert torch.equal(normalized[:, 3:9], dataset[0]["action"][:, 3:9]) and normalized[
        0, 0
    ] == pytest.approx(-1)


def test_low_dimensional_samples_are_flat(buffer, torch):
    from recorder.train.torch import SequenceDataset

    dataset = SequenceDataset(buffer, horizon=4, low_dim=True)
    assert dataset[1]["obs"][3].tolist() == [3, 103, 203, 303, 403, 503, 1]
    assert dataset.get_normalizer().normalize(dataset[0])["obs"][0].tolist() == pytest.approx(
        [-1] * 7, abs=1e-4
    )


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_crops_are_seeded_whatever_the_workers(buffer, torch, start_method):
    from recorder.train.torch import SequenceDataset

    dataset = SequenceDataset(buffer, horizon=4, crop_size=(40, 40))
    workers = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": start_method}
    loader, epochs = torch.utils.data.DataLoader(dataset, batch_size=4, **workers), []
    for epoch in range(2):
        dataset.set_epoch(epoch)
        epochs.append(torch.cat([batch["obs"]["camera_0"] for batch in loader]))
        assert torch.equal(
            epochs[-1], torch.stack([dataset[i]["obs"]["camera_0"] for i in range(len(dataset))])
        )
    assert epochs[0].shape[1:] == (2, 3, 40, 40) and not torch.equal(*epochs)


@pytest.mark.slow
def test_the_documented_way_from_the_demo_to_a_batch(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "training.md").read_text()
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert len(code.splitlines()) < 10
    (tmp_path / "rig.toml").write_text(SMALL_RIG)
    assert (
        recorder("demo", "--config", "rig.toml", "--episodes", 1, "--seconds", 2, cwd=tmp_path).returncode
        == 0
    )
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "(8, 2, 64, 96, 3) (8, 16, 6)\n", result.stderr
