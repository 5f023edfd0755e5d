import json
import os
import shutil

import numpy as np
import pytest
import typer
import zarr
from typer.testing import CliRunner

from recorder.cli import dataset
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.repair import repair_dataset
from recorder.store.check.verify import verify_dataset
from recorder.store.format.rawlog import read_log
from recorder.store.labels.editing import update_label
from recorder.store.write.writer import DatasetWriter
from tests.store import samples as s

ACTION = np.arange(22.0).reshape(11, 2)
FORMAT_2 = {"zarr_format": 2} if zarr.__version__ >= "3" else {}


def repair(*arguments):
    app = typer.Typer()
    app.command()(dataset.repair)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def foreign(store, ends):
    for group in ("", "data", "meta"):
        zarr.open_group(str(store / group), mode="a", **FORMAT_2)
    arrays = {"data/action": ACTION, "data/stage": np.arange(6), "meta/episode_ends": np.array(ends)}
    for name, value in arrays.items():
        options = dict(shape=value.shape, chunks=(4, *value.shape[1:]), dtype=value.dtype, **FORMAT_2)
        zarr.open_array(str(store / name), mode="w", **options)[:] = value


def test_repair_waits_for_the_writer_and_then_recovers(tmp_path):
    with DatasetWriter(tmp_path / "live", s.LAYOUT) as writer:
        s.begin(writer, "cut")
        s.add(writer, range(3))
        writer.checkpoint()
        s.add(writer, [3])
        with pytest.raises(DatasetError, match=f"pid {os.getpid()}"):
            repair(writer.path)
        crashed = shutil.copytree(writer.path, tmp_path / "crashed")
    assert "recorder repair" in str(verify_dataset(crashed).problems[0])
    assert repair(crashed) == "Recovered episode cut as interrupted. Steps kept: 3.\n"
    assert not verify_dataset(crashed).problems
    assert "nothing to recover" in repair(crashed, "--cut")


def test_another_programs_store_is_cut_only_when_asked_and_the_rest_is_kept(tmp_path):
    foreign(store := tmp_path / "pusht.zarr", [2, 6])
    before = s.snapshot(tmp_path)
    with pytest.raises(DatasetError, match=r"step 6, but data/action has 11\..*--cut"):
        repair(store)
    assert s.snapshot(tmp_path) == before
    said = repair(store, "--cut")
    (kept,) = set(tmp_path.iterdir()) - {store}
    assert str(kept) in said
    assert np.array_equal(zarr.open_array(str(store / "data/action"), mode="r")[:], ACTION[:6])
    assert np.array_equal(zarr.open_array(str(kept / "data/action"), mode="r")[6:], ACTION[6:])
    assert "nothing to cut" in repair(store, "--cut")


@pytest.mark.parametrize(
    ("ends", "why"), [([2, 6, 0], "does not increase"), ([2, 8], "stage has 6"), (None, "not a ReplayBuffer")]
)
def test_what_cutting_cannot_mend_is_left_alone(tmp_path, ends, why):
    foreign(tmp_path / "replay_buffer.zarr", ends or [1])
    if not ends:
        shutil.rmtree(tmp_path / "replay_buffer.zarr/meta")
    (tmp_path / "photos").mkdir()
    before = s.snapshot(tmp_path)
    for path, message in ((tmp_path, why), (tmp_path / "photos", "holds no"), (tmp_path / "x", "not exist")):
        with pytest.raises(DatasetError, match=message):
            repair(path, "--cut")
    assert s.snapshot(tmp_path) == before
    assert not list(tmp_path.rglob(".writer"))


def test_a_newer_format_is_refused_everywhere(tmp_path):
    (episode,) = s.record(tmp_path, 1)
    attrs = tmp_path / "replay_buffer.zarr/.zattrs"
    attrs.write_text(json.dumps(json.loads(attrs.read_text()) | {"format_version": 3}))
    before = s.snapshot(tmp_path)
    for use in (
        ReplayBuffer,
        verify_dataset,
        dataset.inspect,
        repair_dataset,
        lambda path: DatasetWriter(path, s.LAYOUT),
        lambda path: update_label(path, episode.id, excluded=True),
        lambda path: list(read_log(path, episode.id)),
    ):
        with pytest.raises(DatasetError, match=r"format version 3.*Upgrade"):
            use(tmp_path)
    assert s.snapshot(tmp_path) == before
