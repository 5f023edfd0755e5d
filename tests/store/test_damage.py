"""Each kind of file, damaged in each way. One bad file harms one episode, and `repair` keeps the rest."""

import json
import os
import random
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from recorder.curate.report.writing import write_report
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.schema.errors import ExportError
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.repair import repair_dataset
from recorder.store.check.verify import verify_dataset
from recorder.store.write.writer import DatasetWriter
from recorder.train import usable_mask
from recorder.train.rl import RLEpisodes
from tests.rig import recorder
from tests.store import samples as s
from tests.store import trial

STORE = "replay_buffer.zarr"
OF_EPISODE_B = [
    "episodes/b.json",
    "labels/b.json",
    "history/b.json",
    "raw/b.mcap",
    "videos/b/video.mp4",
    f"{STORE}/data/action/1.0",
    f"{STORE}/data/timestamp/1",
    f"{STORE}/data/camera/5.0.0.0",
    f"{STORE}/data/depth/6.0.0",
]
OF_THE_TRASH = ["trash/d/episodes/d.json", "trash/d/steps/data/action", "trash/d/steps/data/camera/1"]
SHARED = [
    *(f"{STORE}/{name}" for name in (".zattrs", ".zgroup", "data/.zgroup", "checksums/crc32/0.0")),
    *(f"{STORE}/data/action/{name}" for name in (".zarray", ".zattrs")),
    *(f"{STORE}/meta/{key}/{name}" for key in ("episode_ends", "episode_ids") for name in (".zarray", "0")),
    *(f"{STORE}/{name}/.zarray" for name in ("data/camera", "checksums/crc32", "quality/flags")),
    ".writer/latest.json",
]
ONLY_COPY_FOR_ALL = [f"{STORE}/quality/flags/0.0"]


def flipped(data, rng):
    """In the part of a chunk that is used. Text stops being text, since a space may change unharmed."""
    at = rng.randrange(max(len(data.rstrip(b"\0")), 1))
    return (
        data[:at] + bytes([data[at] ^ (0x80 if data[:1] == b"{" else 1 << rng.randrange(8))]) + data[at + 1 :]
    )


def wrongly_typed(data, rng):
    if data[:1] != b"{":
        return b"[1, 2]"
    value = json.loads(data)
    keys = [key for key in ("layout", "shape", "steps", "outcome", "rig") if key in value] or list(value)
    return json.dumps(value | {rng.choice(keys): [{"x": None}]} if keys else []).encode()


WAYS = {
    "deleted": lambda data, rng: None,
    "emptied": lambda data, rng: b"",
    "cut": lambda data, rng: data[: rng.randrange(1, max(len(data.rstrip(b"\0\n")), 2))],
    "zeroed": lambda data, rng: bytes(len(data)),
    "overwritten": lambda data, rng: rng.randbytes(len(data)),
    "flipped": flipped,
    "nested": lambda data, rng: b'{"a":' * 100_000 + b"1" + b"}" * 100_000,
    "wrongly typed": wrongly_typed,
}


def damage(path, way, rng):
    data = WAYS[way](path.read_bytes(), rng)
    path.unlink()  # so that a hard link to it is not harmed
    if data is not None:
        path.write_bytes(data)


def one_case(folder, file, way):
    path, commands = Path(folder, "d"), trial.Commands(Path(folder, "d"), f"{folder}/out")
    shutil.rmtree(path, ignore_errors=True)
    shutil.copytree(f"{folder}/clean", path, copy_function=os.link)
    damage(path / file, way, random.Random(f"{file} {way}"))
    found = commands.try_all()
    if file in OF_THE_TRASH:
        assert (found["export"], found["merge"], commands.refused) == ("abc", "abc", {})
    elif file in OF_EPISODE_B:
        harmless = file.startswith("raw/") or (file.startswith(("labels/", "history/")) and way == "deleted")
        assert found["export"] == found["merge"] == ("abc" if harmless else "ac"), commands.refused
        assert set(commands.refused) <= {"read_key", "read_log", "sample", "learn"}, commands.refused
        assert harmless or (found["verify"] and "unreadable" in Path(folder, "out/report.html").read_text())
        # Training looks for lost frames beforehand, and finds a changed one only as it reads it.
        assert not {"sample", "learn"} & set(commands.refused) or (way != "deleted" and "json" not in file)
    commands.repair_and_go_on("" if file in ONLY_COPY_FOR_ALL else "ac" if file in OF_EPISODE_B else "abc")


def cases(folder, way):
    trial.make(trial.make(f"{folder}/clean", "ab", trashed="d"), "c")
    for file in (*OF_EPISODE_B, *OF_THE_TRASH, *SHARED, *ONLY_COPY_FOR_ALL):
        yield f"{file} {way}", partial(one_case, folder, file, way)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_every_command_gives_right_values_or_a_clear_error_and_repair_keeps_the_sound(folder, way):
    assert trial.in_a_process(__name__, "cases", folder, way) == 27


@pytest.mark.slow
@pytest.mark.parametrize("bit", [0, 2, 20, 33, 62, 63])
@pytest.mark.parametrize("entry", [0, 2])
def test_a_flipped_bit_in_episode_ends_never_gives_wrong_rows(tmp_path, entry, bit):
    path = trial.make(tmp_path / "d")
    ends = np.memmap(path / STORE / "meta/episode_ends/0", "<u8")
    ends[entry] ^= np.uint64(1 << bit)
    ends.flush()
    commands = trial.Commands(path, tmp_path / "out")
    assert commands.try_all()["export"] != "abc" and commands.refused
    commands.repair_and_go_on("abc")


def test_a_damaged_episode_is_named_wherever_it_is_left_out(tmp_path):
    path = trial.make(tmp_path / "d")
    (path / "labels/a.json").write_text("")
    (path / STORE / "data/camera/6.0.0.0").unlink()
    for choose, wanted in ((usable_mask, [False, False, True]), (RLEpisodes, ["c"])):
        with pytest.warns(UserWarning) as said:
            chosen = choose(ReplayBuffer(path), ["camera"])
        assert [getattr(each, "id", each) for each in chosen] == wanted
        assert [str(each.message)[:20] for each in said] == ["Episode a is damaged", "Episode b is damaged"]
    assert write_report(path, tmp_path / "report.html", quiet=True)[1] >= 2
    done = recorder("export", path, "--format", "zarr", "--out", tmp_path / "all")
    assert "Episode a is damaged" in done.stderr and "Episode b is damaged" in done.stderr
    assert (
        export_dataset(path, "zarr", tmp_path / "c", ExportOptions(episodes=("c",)), quiet=True)["n_episodes"]
        == 1
    )
    with pytest.raises(ExportError, match="Episode b is damaged, so leave it out of --episodes"):
        export_dataset(path, "zarr", tmp_path / "b", ExportOptions(episodes=("b", "c")), quiet=True)


def test_the_advice_of_verify_and_of_repair_works_when_it_is_followed(tmp_path):
    path = trial.make(tmp_path / "d")
    for folder in ("labels", "history"):
        (path / folder / "a.json").write_text("")
    video = (path / "videos/b/video.mp4").read_bytes()[:-9]
    (path / "videos/b/video.mp4").write_bytes(video)
    assert "run `recorder repair`" in recorder("verify", path).stderr
    said = recorder("repair", path).stdout.splitlines()
    assert any(line.startswith("Set aside episode b") for line in said)
    assert any("`recorder label` and `recorder restore`" in line for line in said)
    assert [file.read_bytes() for file in path.glob("set-aside/*/videos/b/video.mp4")] == [video]
    assert recorder("label", path, "a", "--outcome", "success").returncode == 0
    assert recorder("restore", path, "a").returncode == recorder("verify", path).returncode == 0
    assert trial.Commands(path, tmp_path / "out").export() == "ac"


@pytest.mark.parametrize("file", OF_THE_TRASH)
def test_a_damaged_take_in_the_trash_does_not_block_the_undo_of_another(tmp_path, file):
    path = trial.make(tmp_path / "d", "a", trashed="bd")
    (path / file).unlink()
    with DatasetWriter(path, trial.LAYOUT) as writer:
        assert writer.undo().id == "b" and "trash/d" in writer.passed_over[0]
        with pytest.raises(DatasetError, match=r"Nothing to undo: .*trash/d"):
            writer.undo()
    assert trial.whole_episodes(path) == "ab"


def test_a_zipped_dataset_is_checked_as_it_is_read(tmp_path):
    path = trial.make(tmp_path / "d")
    damage(path / STORE / "data/action/1.0", "flipped", random.Random(0))
    (path / "labels/a.json").write_text("{")
    packed = shutil.make_archive(tmp_path / "packed", "zip", path)
    with pytest.raises(DatasetError, match="Episode b is damaged"):
        ReplayBuffer(packed)["action"][:]
    assert {problem.episode for problem in verify_dataset(packed).problems} == {"a", "b"}
    assert export_dataset(packed, "zarr", tmp_path / "out", quiet=True)["left_out"] == dict.fromkeys(
        "ab", "damaged"
    )


class Killed(BaseException):
    pass


def test_a_repair_that_is_killed_at_any_operation_is_finished_by_the_next(folder):
    clean, path = trial.make(Path(folder, "clean")), Path(folder, "d")
    (clean / STORE / "data/camera/5.0.0.0").unlink()

    def kill():
        raise Killed

    for operation in range(0, 10_000, 3):
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(clean, path)
        try:
            repair_dataset(path, fs=s.Interrupted(operation, kill, lasting=True))
            break
        except Killed:
            repair_dataset(path, fs=s.Unsynced())
        assert (trial.whole_episodes(path), verify_dataset(path).problems) == ("ac", []), operation
    assert operation > 100
