"""Pulling from an archive, and reading one in place."""

import itertools
import json
import os
import pickle
import shutil
import zlib

import numpy as np
import pytest

from recorder.archive.objects import FolderObjects
from recorder.archive.pulling import pull_dataset
from recorder.archive.syncing import sync_dataset
from recorder.curate.merge import merge_datasets
from recorder.export.options import ExportOptions
from recorder.export.run import FORMATS, export_dataset
from recorder.media.h264 import Encoder
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.store.format.fs import FileSystem
from recorder.store.write.writer import DatasetWriter
from tests.archive.samples import assert_same_episodes, flip_a_byte, run
from tests.export.samples import EPISODES, USABLE, make_dataset, needed_by
from tests.store import test_recorded_video as video
from tests.store.samples import LAYOUT, assert_steps, begin, finish, record, snapshot


@pytest.fixture(scope="module")
def synced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    make_dataset(folder / "data")
    sync_dataset(folder / "data", folder / "archive")
    return folder / "data", folder / "archive"


@pytest.mark.parametrize(
    ("filters", "wanted"),
    [
        ([], USABLE),
        (["--all"], EPISODES),
        (["--task", "pick"], ["good-a", "good-c"]),
        (["--outcome", "failure"], ["failed"]),
        (["--episodes", "faulted,good-b"], ["faulted", "good-b"]),
    ],
)
def test_a_pull_takes_what_an_export_would(synced, tmp_path, filters, wanted):
    run("pull", synced[1], "--out", tmp_path / "out", *filters)
    assert ReplayBuffer(tmp_path / "out").episode_ids == sorted(wanted)
    assert_same_episodes(tmp_path / "out", synced[0])
    assert not verify_dataset(tmp_path / "out").problems


def test_a_pull_chooses_by_what_drove(synced, tmp_path):
    assert pull_dataset(synced[1], tmp_path / "out", ExportOptions(driven_by="policy")).added == []
    assert pull_dataset(synced[1], tmp_path / "out", ExportOptions(driven_by="teleop")).added == USABLE


def test_a_pulled_dataset_is_brought_up_to_date_and_takes_episodes_of_its_own(tmp_path):
    rig, archive, out = tmp_path / "rig", tmp_path / "archive", tmp_path / "out"
    for length in (700, 5):
        (episode,) = record(rig, length)
        sync_dataset(rig, archive)
        assert pull_dataset(archive, out).added == [episode.id]
    (own,) = record(out, 3)
    assert sync_dataset(out, archive).sent == [own.id]
    assert_steps(ReplayBuffer(out), 0, 708)
    assert not verify_dataset(out).problems


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_pull_that_is_killed_anywhere_is_finished_by_the_next(tmp_path):
    record(tmp_path / "rig", 5, 3)
    sync_dataset(tmp_path / "rig", tmp_path / "archive")
    for last in itertools.count():
        if (child := os.fork()) == 0:
            calls = itertools.count()
            FileSystem.sync = FileSystem.sync_dir = lambda *_: next(calls) == last and os._exit(9)  # noqa: B023
            try:
                pull_dataset(tmp_path / "archive", tmp_path / f"{last}")
            finally:
                os._exit(0)
        was_killed = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
        assert not pull_dataset(tmp_path / "archive", tmp_path / f"{last}").problems
        assert_same_episodes(tmp_path / "rig", tmp_path / f"{last}")
        assert not verify_dataset(tmp_path / f"{last}").problems
        if not was_killed:
            break
    assert last > 20


def test_a_damaged_episode_is_not_pulled_or_exported_and_the_rest_are(synced, tmp_path):
    archive = shutil.copytree(synced[1], tmp_path / "archive")
    flip_a_byte(*archive.glob("*/objects/good-b/*.frames-0"))
    assert "good-b is damaged" in run("pull", archive, "--out", tmp_path / "out", code=1)
    assert ReplayBuffer(tmp_path / "out").episode_ids == ["good-a", "good-c"]
    assert not verify_dataset(tmp_path / "out").problems
    assert export_dataset(archive, "zarr", tmp_path / "export", quiet=True)["left_out"]["good-b"] == "damaged"


def test_a_pull_refuses_a_folder_or_a_dataset_that_is_something_else(synced, tmp_path):
    record(tmp_path / "other", 3)
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/thesis.tex").write_text("x")
    before = snapshot(tmp_path)
    assert "another layout" in run("pull", synced[1], "--out", tmp_path / "other", code=1)
    assert "neither empty nor" in run("pull", synced[1], "--out", tmp_path / "papers", code=1)
    assert "no archive at" in run("pull", synced[0], "--out", tmp_path / "new", code=1)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("format_name", FORMATS)
def test_an_export_from_the_archive_equals_one_from_the_dataset(synced, tmp_path, format_name):
    files, options = [], ExportOptions(**needed_by(format_name))
    for source in synced:
        manifest = export_dataset(source, format_name, out := tmp_path / source.name, options, quiet=True)
        assert [each["id"] for each in manifest["episodes"]] == USABLE
        files.append({f.relative_to(out): data for f, data in snapshot(out).items() if f.stem != "manifest"})
    assert files[0].keys() == files[1].keys()
    for name in files[0]:
        if name.suffix == ".zip":  # which holds the time of day
            assert_same_episodes(tmp_path / "data" / name, tmp_path / "archive" / name)
        elif name.suffix not in (".yaml", ".md"):
            assert files[0][name] == files[1][name], name


def test_merge_and_report_read_it(synced, tmp_path):
    run("merge", synced[1], "--out", tmp_path / "merged")
    assert_same_episodes(synced[0], tmp_path / "merged")
    run("report", synced[1], "--out", tmp_path / "report.html")
    assert "good-b" in (tmp_path / "report.html").read_text()
    assert json.loads(run("inspect", synced[1], "--json"))["n_episodes"] == len(EPISODES)


def test_a_frame_takes_one_ranged_read_in_any_process(synced, monkeypatch):
    buffer, reads, get = pickle.loads(pickle.dumps(ReplayBuffer(synced[1]))), [], FolderObjects.get
    monkeypatch.setattr(FolderObjects, "get", lambda *given: reads.append(got := get(*given)) or got)
    for step in (60, 3, 41):
        buffer["camera_0"][step]
    assert reads[:] == [buffer["camera_0"].encoded(step) for step in (60, 3, 41)]


def test_videos_are_read_pulled_and_exported_without_being_encoded_again(tmp_path):
    with DatasetWriter(tmp_path / "rig", video.LAYOUT) as writer:
        for steps in (70, 330):
            begin(writer)
            video.add(writer, Encoder((16, 64), 30), [n % 256 for n in range(steps)])
            finish(writer)
    sync_dataset(tmp_path / "rig", tmp_path / "archive")
    assert_same_episodes(tmp_path / "rig", tmp_path / "archive")
    steps = np.random.default_rng(0).integers(400, size=30)
    rig, archive = (ReplayBuffer(tmp_path / name)["eye"] for name in ("rig", "archive"))
    assert all(np.array_equal(rig[step], archive[step]) for step in steps)
    pull_dataset(tmp_path / "archive", tmp_path / "pulled")
    export_dataset(tmp_path / "archive", "zarr", tmp_path / "kept", ExportOptions(keep_h264=True), quiet=True)
    videos = [sorted(snapshot(tmp_path / name / "videos").values()) for name in ("rig", "pulled", "kept")]
    assert len(videos[0]) == 2 and videos[0] == videos[1] == videos[2]


def test_an_archive_cannot_be_changed_as_a_dataset(synced):
    before = snapshot(synced[1])
    with pytest.raises(DatasetError, match="archive"):
        DatasetWriter(synced[1], LAYOUT)
    with pytest.raises(DatasetError, match="archive"):
        ReplayBuffer(synced[1], mode="a")
    assert "recorder pull" in run("exclude", synced[1], "good-a", code=1)
    assert "archive" in run("repair", synced[1], code=1)
    assert snapshot(synced[1]) == before


@pytest.mark.slow
def test_torch_workers_get_the_datasets_own_samples_from_it(synced):
    torch = pytest.importorskip("torch")
    from recorder.train import make_shape_meta
    from recorder.train.torch import SequenceDataset

    def samples(path, workers):
        dataset = SequenceDataset(path, make_shape_meta(path), horizon=4)
        return list(torch.utils.data.DataLoader(dataset, batch_size=16, num_workers=workers))

    data, archive = synced
    wanted = samples(data, 0)
    assert wanted and any(value.ndim == 5 for value in wanted[0]["obs"].values())
    torch.testing.assert_close(samples(archive, 2), wanted, rtol=0, atol=0)


def claiming(**claims):
    def change(file):
        manifest = json.loads(file.read_text())["content"]
        manifest = manifest | claims | {"record": manifest["record"] | claims.get("record", {})}
        content = json.dumps(manifest).encode()
        file.write_bytes(b'{"crc32":%d,"content":%s}' % (zlib.crc32(content), content))

    return change


@pytest.mark.parametrize(
    "harm",
    [
        lambda file: os.truncate(file, 100),
        lambda file: os.truncate(file, 8 << 30),
        claiming(record={"steps": 10**15}),
        claiming(record={"steps": 25}),
        claiming(part_steps=0),
    ],
)
def test_an_episode_with_a_damaged_or_absurd_manifest_is_named_by_every_reader(synced, tmp_path, harm):
    archive = shutil.copytree(synced[1], tmp_path / "archive")
    harm(*archive.glob("*/episodes/good-a.json"))
    for manifest in (
        export_dataset(archive, "zarr", tmp_path / "export", quiet=True),
        merge_datasets([archive], tmp_path / "merged", quiet=True),
    ):
        assert manifest["left_out"]["good-a"] == "damaged" and "good-a is damaged" in str(manifest["notes"])
    assert list(pull_dataset(archive, tmp_path / "out").problems) == ["good-a"]
    with pytest.raises(DatasetError, match="good-a is damaged"):
        export_dataset(archive, "zarr", tmp_path / "one", ExportOptions(episodes=("good-a",)), quiet=True)
