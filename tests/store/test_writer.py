import json
import os
import subprocess
import sys
from dataclasses import replace

import imagecodecs.numcodecs
import numcodecs
import numpy as np
import pytest
import zarr

from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.store.format.header import MAX_PENDING_STEPS, ArraySpec
from recorder.store.format.layout import Layout, check_layout
from recorder.store.format.records import new_episode_id
from recorder.store.labels.editing import update_label
from recorder.store.write.writer import DatasetWriter
from tests.store import samples as s


def open_zarr(path):
    numcodecs.register_codec(imagecodecs.numcodecs.Jpeg)
    return zarr.open_group(str(path / "replay_buffer.zarr"), mode="r")


def test_zarr_reads_an_appended_dataset_as_we_do(tmp_path):
    records = s.record(tmp_path, 5, 3) + s.record(tmp_path, 6, layout=Layout(30, s.ARRAYS, chunk_bytes=8))
    root, buffer = open_zarr(tmp_path), ReplayBuffer(tmp_path / "replay_buffer.zarr")
    assert root["meta/episode_ends"][:].tolist() == [5, 8, 14]
    assert [i.decode() for i in root["meta/episode_ids"][:]] == [r.id for r in records]
    s.assert_steps(root["data"], 0, 14)
    assert set(root["data"].array_keys()) == set(buffer)
    for group, arrays in (("data", buffer), ("quality", buffer.quality)):
        for key, ours in arrays.items():
            theirs = root[group][key]
            assert (ours.shape, ours.dtype, ours.chunks) == (theirs.shape, theirs.dtype, theirs.chunks)
            assert ours.attrs == dict(theirs.attrs)
            assert np.array_equal(ours[:], theirs[:])
    assert buffer["action"].chunks == (4, 2)
    assert (tmp_path / "replay_buffer.zarr/data/camera/3.0.0.0").read_bytes() == s.step(3)[0]["camera"]


def test_an_episode_without_steps_leaves_no_entry_and_no_arrays(tmp_path):
    (empty,) = s.record(tmp_path, 0)
    assert empty.steps == 0
    assert os.listdir(tmp_path / "replay_buffer.zarr/data") == [".zgroup"]
    assert open_zarr(tmp_path)["meta/episode_ends"].shape == (0,)
    assert not dict(ReplayBuffer(tmp_path))
    first, _, second = s.record(tmp_path, 2, 0, 1, layout=replace(s.LAYOUT, rate_hz=10))
    buffer = ReplayBuffer(tmp_path)
    assert (buffer.rate_hz, buffer.episodes) == (10, [first, second])


def test_records_labels_and_rotations_are_kept(tmp_path):
    with DatasetWriter(tmp_path, s.LAYOUT) as writer:
        writer.set_reference_rotations({"left": [0, 3.1, 0]})
        writer.set_reference_rotations({"right": np.ones(3)})
        done = s.begin(writer)
        s.add(writer, range(2))
        update_label(tmp_path, done, excluded=True)
        with pytest.raises(DatasetError, match="outcome"):
            s.finish(writer, outcome="great")
        s.finish(writer, outcome="failure", ending="terminated", counts={"clamps": {"a": np.int64(2)}})
        with pytest.raises(DatasetError, match="already has"):
            s.begin(writer, done)
        with pytest.raises(DatasetError, match="not an episode id"):
            s.begin(writer, "../x")
        s.begin(writer)
        s.add(writer, [2])
    first, second = ReplayBuffer(tmp_path).episodes
    assert (first.outcome, first.excluded, first.ending) == ("failure", True, "terminated")
    assert (first.counts, first.operator) == ({"clamps": {"a": 2}}, "ada")
    assert (second.status, second.steps) == ("interrupted", 1)
    with DatasetWriter(tmp_path, s.LAYOUT) as writer:
        assert writer.reference_rotations == {"left": [0, 3.1, 0], "right": [1, 1, 1]}


def test_ids_sort_by_age():
    first = new_episode_id()
    assert first < [new_episode_id() for _ in range(100)][-1]


@pytest.mark.parametrize(
    "change",
    [
        {"action": [1, np.nan]},
        {"action": [1, 1e300]},
        {"action": [1, 2, 3]},
        {"timestamp": None},
        {"stage": 1.9},
        {"camera": s.image(0)},
        {"camera": s.jpeg(s.image(0))[:-9]},
        {"camera": s.jpeg(s.image(0)[:8])},
        {"depth": s.BLOSC.encode(s.depth(0)[:8])},
        {"extra": 1},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_refused_step_changes_nothing(tmp_path, change):
    with DatasetWriter(tmp_path, s.LAYOUT) as writer:
        s.begin(writer)
        data, quality = s.step(9)
        with pytest.raises(DatasetError, match=next(iter(change))):
            writer.append(data | change, quality)
        s.add(writer, range(2))
        assert s.finish(writer).steps == 2
    s.assert_steps(ReplayBuffer(tmp_path), 0, 2)


def test_a_different_rig_is_refused_with_every_difference(tmp_path):
    s.record(tmp_path, 1)
    before = s.snapshot(tmp_path)
    timestamp, action, _, camera, depth, flags = s.ARRAYS
    arrays = (
        replace(timestamp, dtype="float32"),
        replace(action, attrs={"columns": ["y", "x"], "units": "m"}),
        replace(camera, codec="lossless"),
        replace(depth, shape=(8, 8)),
        ArraySpec("wrench", (6,), "float64"),
        flags,
    )
    with pytest.raises(DatasetError, match="new folder") as refusal:
        DatasetWriter(tmp_path, Layout(15, arrays))
    for part in (
        "rate_hz",
        "timestamp: dtype",
        "columns",
        "units",
        "codec",
        "depth: shape",
        "stage",
        "wrench",
    ):
        assert part in str(refusal.value)
    assert s.snapshot(tmp_path) == before


def test_only_our_own_datasets_and_new_folders_are_written(tmp_path):
    check_layout(tmp_path / "a/b", s.LAYOUT)
    assert not os.listdir(tmp_path)
    (tmp_path / "file").touch()
    zarr.open_group(str(tmp_path / "theirs/replay_buffer.zarr"), mode="w")
    s.record(tmp_path / "ours", 1)
    s.record(tmp_path / "newer", 1)
    attrs = tmp_path / "newer/replay_buffer.zarr/.zattrs"
    attrs.write_text(json.dumps(json.loads(attrs.read_text()) | {"format_version": 3}))
    before = s.snapshot(tmp_path)
    for name, why in {
        "file": "is a file",
        "file/below": "is a file",
        "theirs": "not written by",
        "theirs/replay_buffer.zarr": "not written by",
        "ours/replay_buffer.zarr": "inside a dataset",
        "newer": "Upgrade",
    }.items():
        with pytest.raises(DatasetError, match=why):
            DatasetWriter(tmp_path / name, s.LAYOUT)
    assert s.snapshot(tmp_path) == before


def test_a_second_writer_is_told_the_pid_of_the_first(tmp_path):
    with DatasetWriter(tmp_path, s.LAYOUT), pytest.raises(DatasetError, match=f"pid {os.getpid()}\\)"):
        DatasetWriter(tmp_path, s.LAYOUT)
    DatasetWriter(tmp_path, s.LAYOUT).close()


def test_uncommitted_steps_are_bounded(tmp_path):
    with DatasetWriter(tmp_path, Layout(30, (ArraySpec("x", (1,), "int64"),))) as writer:
        s.begin(writer)
        for n in range(MAX_PENDING_STEPS + 3):
            writer.append({"x": n}, {})
        assert ReplayBuffer(tmp_path)["x"][:, 0].tolist() == list(range(MAX_PENDING_STEPS))
    assert not verify_dataset(tmp_path).problems


def test_a_checkpoint_never_changes_a_hard_linked_file(tmp_path):
    s.record(tmp_path / "data", 2)
    before = s.snapshot(tmp_path / "data")
    for n, file in enumerate(before):
        os.link(file, tmp_path / str(n))
    s.record(tmp_path / "data", 3)
    assert [(tmp_path / str(n)).read_bytes() for n in range(len(before))] == list(before.values())


def test_importing_the_writer_loads_no_codec():
    code = "import sys, recorder.store.write.writer, recorder.store.buffer; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"zarr", "cv2", "imagecodecs", "scipy", "numcodecs"} & set(loaded)
