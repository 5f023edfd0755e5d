"""Exports and verification in a pool of processes. `make interop` does the same on Ray."""

import os
import signal
import zipfile

import pytest

from recorder.export import work
from recorder.export.options import ExportOptions
from recorder.export.run import FORMATS, export_dataset
from recorder.store import DatasetError
from recorder.store.check.verify import verify_dataset
from recorder.work import by_episode, on_workers, shared_folder
from recorder.work.episodes import POOL_STEPS
from recorder.work.processes import Processes
from tests.archive.samples import flip_a_byte, run
from tests.export.samples import make_dataset, needed_by
from tests.marks import quick_only
from tests.store.samples import record, snapshot


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    make_dataset(path := tmp_path_factory.mktemp("source") / "data")
    return path


def contents(out):
    found = {str(file.relative_to(out)): data for file, data in snapshot(out).items()}
    for name in [name for name in found if name.endswith(".zip")]:  # a zip holds the time of day
        with zipfile.ZipFile(out / name) as packed:
            found[name] = {inner: packed.read(inner) for inner in packed.namelist()}
    return found


@pytest.mark.parametrize("format_name", quick_only(FORMATS, "zarr", "lerobot"))
def test_processes_that_do_every_episode_twice_write_what_one_process_does(
    dataset, tmp_path, monkeypatch, format_name
):
    results, jobs = Processes.results, []

    def twice(self, job):
        jobs.append(list(results(self, job)))
        return results(self, job)

    options = ExportOptions(**needed_by(format_name))
    export_dataset(dataset, format_name, tmp_path / "one", options, workers=1, quiet=True)
    monkeypatch.setattr(Processes, "results", twice)
    export_dataset(dataset, format_name, tmp_path / "two", options, workers=2, quiet=True)
    assert len(jobs) >= 3 and contents(tmp_path / "one") == contents(tmp_path / "two")


@pytest.mark.parametrize("format_name", ["zarr", "umi", "lerobot"])
def test_rows_too_long_to_hand_over_come_out_the_same(dataset, tmp_path, monkeypatch, format_name):
    options = ExportOptions(**needed_by(format_name))
    export_dataset(dataset, format_name, tmp_path / "short", options, quiet=True)
    monkeypatch.setattr(work, "MAX_CARRIED_STEPS", 15)
    export_dataset(dataset, format_name, tmp_path / "long", options, quiet=True)
    assert contents(tmp_path / "short") == contents(tmp_path / "long")


def test_several_sources_go_to_processes_and_their_notes_come_back(tmp_path):
    for name in "ab":
        (episode,) = record(tmp_path / name, 6)
    (tmp_path / f"b/raw/{episode.id}.mcap").unlink()
    sources = [tmp_path / "a", tmp_path / "b"]
    manifest = export_dataset(sources, "zarr", tmp_path / "out", ExportOptions(), workers=2, quiet=True)
    assert sum(f"raw log of {episode.id} is cut" in note for note in manifest["notes"]) == 1


def test_a_large_job_goes_to_processes_by_default_and_a_small_one_does_not():
    with on_workers():
        assert set(by_episode(lambda _: os.getpid(), range(4), 10)) == {os.getpid()}
        pids = set(by_episode(lambda _: os.getpid(), range(4), POOL_STEPS))
    assert (os.getpid() not in pids) == (len(os.sched_getaffinity(0)) > 1)


def test_a_killed_workers_episodes_are_done_again_but_not_for_ever(tmp_path):
    def square(n):
        if n == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return n * n

    with on_workers(2):
        assert list(by_episode(square, range(20), 0)) == [n * n for n in range(20)]
        with pytest.raises(DatasetError, match="killed 4 times"):
            list(by_episode(lambda _: os.kill(os.getpid(), signal.SIGKILL), range(2), 0))
    assert (tmp_path / "died").exists()


def test_a_worker_that_cannot_see_the_output_says_so(tmp_path):
    with on_workers(2), shared_folder(tmp_path / "unseen"), pytest.raises(DatasetError, match="every node"):
        list(by_episode(str, range(2), 0))


def test_verify_finds_the_same_damage_in_processes(tmp_path):
    record(tmp_path / "data", 5, 9, 3)
    flip_a_byte(tmp_path / "data/replay_buffer.zarr/data/camera/6.0.0.0")
    (flaw,) = verify_dataset(tmp_path / "data").problems
    assert str(flaw) in run("verify", tmp_path / "data", "--workers", 2, code=1)


def test_workers_and_ray_together_are_refused(dataset):
    assert "not both" in run("verify", dataset, "--workers", 2, "--ray", "auto", code=1)
