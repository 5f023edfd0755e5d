"""Rows are checked and read many at a time, which must find what one at a time would, and no more."""

import zlib

import numpy as np
import pytest

from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.store.format.checksums import rows_match
from recorder.store.format.header import read_header
from recorder.store.format.paths import DatasetPaths
from recorder.work import Progress, progress

EPISODES, STEPS = 12, 40


@pytest.mark.parametrize("width", [1, 3, 8, 28, 1000])
def test_one_crc_over_all_rows_sees_what_zlib_sees_in_each(width):
    random = np.random.default_rng(width)
    rows = random.integers(0, 256, (50, width), np.uint8)
    rows[:3] = rows[-3:] = 0  # a plain remainder takes no notice of zeros
    crcs = np.array([zlib.crc32(row.tobytes()) for row in rows], np.uint32)
    assert rows_match(rows, crcs)
    for _ in range(200):
        changed = rows.copy()
        changed[random.integers(50), random.integers(width)] ^= 1 << int(random.integers(8))
        assert not rows_match(changed, crcs)
    assert not rows_match(np.roll(rows, 1, axis=0), crcs)
    assert not rows_match(np.zeros_like(rows), np.zeros_like(crcs))  # as a disk that lost both would give
    assert not rows_match(rows[:-1], crcs)


@pytest.fixture
def numbers(tmp_path):
    """Short episodes with no frames, whose times begin again in each. They all share one chunk."""
    buffer = ReplayBuffer.create(tmp_path / "d", rate_hz=10)
    for first in range(0, EPISODES * STEPS, STEPS):
        actions = np.arange(first, first + STEPS, dtype=np.float32)[:, None]
        buffer.add_episode({"action": actions, "timestamp": np.arange(STEPS) / 10})
    return tmp_path / "d"


def damage(dataset, step):
    paths = DatasetPaths(dataset)
    (array,) = (each for each in read_header(paths).layout if each.name == "data/action")
    with open(array.chunk_path(paths, 0), "r+b") as file:
        file.seek(step * array.step_bytes)
        file.write(b"\x01")


def test_damage_ahead_of_a_reader_costs_only_its_own_episode(numbers):
    damage(numbers, 5 * STEPS + 7)
    actions = ReplayBuffer(numbers)["action"]
    for first in range(0, EPISODES * STEPS, STEPS):
        if first == 5 * STEPS:
            with pytest.raises(DatasetError, match=f"step {first + 7} does not match"):
                actions[first : first + STEPS]
        else:
            assert actions[first : first + STEPS].ravel().tolist() == list(range(first, first + STEPS))


def test_rows_that_were_read_ahead_are_given_as_copies(numbers):
    actions = ReplayBuffer(numbers)["action"]
    for first in range(0, 200, 10):
        actions[first : first + 10][:] = -1
        assert actions[first : first + 10].min() == first


def test_verify_and_export_name_the_one_damaged_episode_of_a_batch(numbers, tmp_path):
    assert verify_dataset(numbers).problems == []
    damage(numbers, step := 8 * STEPS - 1)
    broken = ReplayBuffer(numbers).episode_ids[7]
    assert [(each.episode, each.step) for each in verify_dataset(numbers).problems] == [(broken, step)]
    manifest = export_dataset(numbers, "zarr", tmp_path / "out", ExportOptions(), quiet=True)
    assert (manifest["left_out"], manifest["n_episodes"]) == ({broken: "damaged"}, EPISODES - 1)


def test_a_long_verify_says_in_a_log_how_far_it_has_come(numbers, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LOG_EVERY_S", -1)
    shown = Progress()
    verify_dataset(numbers)
    shown.close()
    assert {"Reading the records: 50%", "Verifying: 100%"} <= set(capsys.readouterr().err.splitlines())
    verify_dataset(numbers)  # a program that calls it is told nothing
    assert capsys.readouterr().err == ""
