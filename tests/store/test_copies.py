"""Copies that other programs make of a dataset while it is being recorded."""

import random
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest

from recorder.store.check.repair import repair_dataset
from recorder.store.check.verify import verify_dataset
from recorder.store.write.writer import DatasetWriter
from tests.store import samples as s
from tests.store import trial


def contents(path):
    return {file.relative_to(path): data for file, data in s.snapshot(path).items()}


def history(path):
    """The dataset's files before each operation of each phase. Episodes a and b are saved throughout."""
    trial.make(path, "ab")
    moments, phase = [], ["start"]
    fs = s.Interrupted(0, lambda: moments.append((phase[0], contents(path))), lasting=True)
    with DatasetWriter(path, trial.LAYOUT, fs=fs) as writer:
        s.begin(writer, "c")
        for steps in (trial.numbers("c")[:1], trial.numbers("c")[1:]):
            phase[0] = "checkpoint"
            trial.add(writer, steps)
            writer.checkpoint()
        phase[0] = "stop"
        s.finish(writer, outcome="success")
        phase[0] = "discard"
        writer.discard()
        phase[0] = "next take"
        trial.take(writer, "d")
    # Many operations change nothing that a copy would see.
    moments.append(("end", contents(path)))
    return [
        now for now, before in zip(moments, [(None, None), *moments], strict=False) if now[1] != before[1]
    ]


def torn(moments, start, rng):
    """As `cp -r` makes it: folder by folder in any order, while the recorder goes on."""
    names = {name for _, files in moments for name in files}
    place = {part: rng.random() for name in sorted(names) for part in name.parts}
    names = sorted(names, key=lambda name: [place[part] for part in name.parts])
    stop = min(start + rng.choice([5, 40, 400]), len(moments) - 1)
    times = sorted(rng.randint(start, stop) for _ in names)
    return {
        name: moments[at][1][name] for name, at in zip(names, times, strict=True) if name in moments[at][1]
    }


def synced_twice(moments, start, rng):
    """As a second `rsync` without --delete leaves it."""
    return moments[start][1] | moments[rng.choice([-1, rng.randrange(start, len(moments))])][1]


def one_case(folder, files):
    shutil.rmtree(path := Path(folder, "copy"), ignore_errors=True)
    for name, data in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(data)
    commands = trial.Commands(path, f"{folder}/out")
    exported = commands.try_all()["export"]
    assert exported is None or exported.startswith("ab")
    commands.repair_and_go_on("ab")


def cases(folder, copier, phases):
    moments = history(Path(folder, "live"))
    starts = [at for at, (phase, _) in enumerate(moments) if phase in phases.split(",")]
    for start in starts if (copier, phases) == ("torn", "checkpoint") else starts[::4]:
        files = globals()[copier](moments, start, random.Random(start))
        yield f"{copier} from {start}, in {moments[start][0]}", partial(one_case, folder, files)


@pytest.mark.slow
@pytest.mark.parametrize("phases", ["checkpoint", "start,stop,discard"])
@pytest.mark.parametrize("copier", ["torn", "synced_twice"])
def test_a_copy_from_any_moment_reads_right_or_not_at_all_and_can_be_repaired(folder, copier, phases):
    assert trial.in_a_process(__name__, "cases", folder, copier, phases) > 10


def test_repairing_a_snapshot_of_hard_links_leaves_the_original_alone(tmp_path):
    live, snapshot = trial.make(tmp_path / "live", "a"), tmp_path / "snapshot"
    with DatasetWriter(live, trial.LAYOUT) as writer:
        s.begin(writer, "b")
        trial.add(writer, trial.numbers("b")[:2])
        writer.checkpoint()
        subprocess.run(["cp", "-al", live, snapshot], check=True)
        trial.add(writer, trial.numbers("b")[2:])
        s.finish(writer)
        before = s.snapshot(live)
        assert "Steps kept: 2" in repair_dataset(
            snapshot
        )  # even though the recorder holds the same lock file
        assert s.snapshot(live) == before
        trial.take(writer, "c")
    assert (trial.whole_episodes(live), trial.whole_episodes(snapshot)) == ("abc", "a")
    assert verify_dataset(live).problems == verify_dataset(snapshot).problems == []
