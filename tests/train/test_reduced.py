"""Small pictures from large JPEGs. Every way to training, and the policy runner, gives the same pixels."""

import io
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.media.codecs import encode_frame
from recorder.media.reduced import decode_reduced, reduction
from recorder.media.resizing import resize
from recorder.policy.matching import read_contract
from recorder.policy.pictures import ReadyPictures
from recorder.store import DatasetError, ReplayBuffer
from recorder.train import SequenceSampler, make_shape_meta
from recorder.train.rl import RLEpisodes
from tests.export import samples

SIZE = 20, 20


def texture(height, width, seed=0):
    coarse = np.random.default_rng(seed).integers(256, size=(height // 6, width // 6, 3), dtype=np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


@pytest.fixture
def buffer(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "picture", lambda _, step, camera: texture(48, 64, step))
    samples.make_dataset(tmp_path / "dataset", {"a": dict(steps=12, outcome="success", task="pick")})
    return ReplayBuffer(tmp_path / "dataset")


def small(buffer):
    return SequenceSampler(buffer, 12, keys=["camera_0"], image_size=SIZE).sample_sequence(0)["camera_0"]


@pytest.mark.parametrize(
    ("shape", "size", "by"),
    [
        ((480, 640), (224, 224), 2),
        ((480, 640), (96, 96), 4),
        ((480, 640), (48, 64), 8),
        ((720, 1280), (224, 224), 2),
        ((480, 640), (256, 256), 1),
        ((480, 642), (96, 96), 1),  # the middle square starts at an odd column
    ],
)
def test_it_shows_what_pillow_shows_of_the_middle(shape, size, by):
    assert reduction(shape, size) == by
    if by > 1:
        rows, columns = np.mgrid[: shape[0], : shape[1]]
        waves = np.stack([np.sin(rows / 25), np.sin(columns / 25), np.sin((rows + columns) / 40)], axis=-1)
        jpeg = encode_frame((128 + 120 * waves).astype(np.uint8), "jpeg")
        left = (shape[1] - shape[0] * size[1] / size[0]) / 2
        theirs = Image.open(io.BytesIO(jpeg)).resize(size[::-1], box=(left, 0, shape[1] - left, shape[0]))
        assert np.abs(decode_reduced(jpeg, shape, size) - np.asarray(theirs, int)).mean() < 1.5


def test_training_and_the_runner_get_the_same_pixels(buffer, tmp_path):
    expected = small(buffer)
    assert not np.array_equal(resize(buffer["camera_0"][:], SIZE), expected)

    options = ExportOptions(image_size=SIZE)
    export_dataset(buffer.path, "zarr", tmp_path / "out", options, quiet=True)
    stored = ReplayBuffer(tmp_path / "out")["camera_0"]
    assert [stored.encoded(step) for step in range(12)] == [encode_frame(f, "jpeg") for f in expected]

    arrays = {"camera_0": {"codec": "jpeg", "shape": (48, 64, 3), "dtype": "uint8"}}
    live = [SimpleNamespace(values={"camera_0": buffer["camera_0"].encoded(step)}) for step in range(12)]
    assert np.array_equal(
        ReadyPictures(read_contract(tmp_path / "out"), arrays).of(live)["camera_0"], expected
    )

    episode = next(iter(RLEpisodes(buffer, image_size=SIZE)))
    assert np.array_equal(episode.read().observation["camera_0"], expected)

    pytest.importorskip("torch", reason="needs the torch extra")
    from recorder.train.torch import SequenceDataset

    shapes = make_shape_meta(buffer, image_size=SIZE)
    dataset = SequenceDataset(buffer, shapes, horizon=12, n_obs_steps=12)
    sample = dataset[[dataset.sampler.steps(n)[:2].tolist() for n in range(len(dataset))].index([0, 1])]
    assert np.array_equal(np.rint(sample["obs"]["camera_0"].numpy().transpose(0, 2, 3, 1) * 255), expected)


def test_a_damaged_frame_is_still_refused(buffer):
    file = buffer["camera_0"].frame_path(3)
    damaged = bytearray(file.read_bytes())
    damaged[-40] ^= 1
    file.write_bytes(damaged)
    with pytest.raises(DatasetError, match="camera_0"):
        small(ReplayBuffer(buffer.path))


def test_a_batch_that_is_kept_is_not_overwritten_by_later_ones(buffer):
    frames, steps = buffer["camera_0"], np.arange(200) % 12  # over a megabyte, so its memory is reused
    expected = frames[:][steps]
    kept = [frames[np.roll(steps, shift)][5:] for shift in range(4)]
    for shift in range(4, 8):
        frames[np.roll(steps, shift)]
    assert all(np.array_equal(part, np.roll(expected, n, axis=0)[5:]) for n, part in enumerate(kept))
