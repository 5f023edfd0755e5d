import json

import pytest
import typer
from typer.testing import CliRunner

from recorder.cli import dataset
from recorder.store import DatasetError
from recorder.store.check.verify import verify_dataset
from recorder.store.write.writer import DatasetWriter
from tests.store import samples as s


def run(*arguments):
    app = typer.Typer()
    app.command()(dataset.inspect)
    app.command()(dataset.verify)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def flip(file, at):
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)


def test_verify_names_the_episode_key_and_step(tmp_path):
    first, second = s.record(tmp_path, 5, 3)
    assert run("verify", tmp_path).exit_code == 0
    data = tmp_path / "replay_buffer.zarr/data"
    flip(data / "camera/2.0.0.0", 400)
    flip(data / "action/1.0", 2 * 8)  # a chunk that both episodes share
    (data / "depth/7.0.0").unlink()
    assert [(p.episode, p.key, p.step) for p in verify_dataset(tmp_path).problems] == [
        (first.id, "data/camera", 2),
        (second.id, "data/action", 6),
        (second.id, "data/depth", 7),
    ]
    result = run("verify", tmp_path)
    assert result.exit_code == 1
    assert f"{second.id}: data/action: step 6" in result.output


@pytest.mark.parametrize(
    ("pattern", "damage", "expected"),
    [
        ("raw/*", lambda data: data[:-4], "cut or damaged"),
        ("episodes/*", lambda data: data[:-9], "is damaged"),
        ("episodes/*", lambda data: data.replace(b'"steps": 2', b'"steps": 3'), "match its checksum"),
        ("episodes/*", lambda data: data.replace(b"push", b"posh"), "match its checksum"),
        ("labels/*.json", lambda data: data.replace(b"false", b"true", 1), "match its checksum"),
        ("history/*.json", lambda data: data.replace(b"crc32", b"crc33"), "match its checksum"),
        ("*/data/stage/.zarray", lambda data: data.replace(b"[2]", b"[3]"), "data/stage has length 3"),
        ("*/data/stage/.zarray", lambda data: data.replace(b"i8", b"f8"), "disagrees"),
        ("*/checksums/crc32/0.0", lambda data: bytes(len(data)), "does not match the episode's record"),
    ],
)
def test_verify_finds_damage_outside_the_steps(tmp_path, pattern, damage, expected):
    s.record(tmp_path, 2)
    (file,) = tmp_path.glob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    assert expected in str(verify_dataset(tmp_path).problems[0])


def test_verify_notices_the_loss_of_any_file(tmp_path):
    s.record(tmp_path, 2, 3)
    unopened = set()
    for file, data in s.snapshot(tmp_path).items():
        if ".writer" in file.parts or file.name == ".lock":
            continue
        file.unlink()
        try:
            assert verify_dataset(tmp_path).problems, file
        except DatasetError:
            unopened.add(file.name)
        file.write_bytes(data)
    assert not verify_dataset(tmp_path).problems
    assert unopened == {".zattrs", ".zarray", "0"}  # the header, and the files of the index


def test_verify_matches_records_with_entries(tmp_path):
    first, second = s.record(tmp_path, 2, 2)
    ids = tmp_path / "replay_buffer.zarr/meta/episode_ids/0"
    ids.write_bytes(ids.read_bytes().replace(second.id.encode(), first.id.encode()))
    twice, unlisted, *_ = verify_dataset(tmp_path).problems
    assert (twice.episode, twice.key, unlisted.episode) == (first.id, "meta/episode_ids", second.id)


def test_timestamps_must_increase_only_within_an_episode(tmp_path):
    with DatasetWriter(tmp_path, s.LAYOUT) as writer:
        for steps in ([5, 6], [1, 2, 2]):
            s.begin(writer)
            s.add(writer, steps)
            s.finish(writer)
    assert [(p.key, p.step) for p in verify_dataset(tmp_path).problems] == [("data/timestamp", 4)]


def test_inspect_shows_arrays_and_episodes_with_text_as_typed(tmp_path):
    with DatasetWriter(tmp_path, s.LAYOUT) as writer:
        episode_id = s.begin(writer, task="[/bold] cube\x1b[2J")
        s.add(writer, range(3))
        s.finish(writer, outcome="success")
    summary = json.loads(run("inspect", tmp_path, "--json", "--max-keys", 2).output)
    assert (summary["n_episodes"], summary["n_steps"], summary["problems"]) == (1, 3, [])
    assert list(summary["arrays"]) == ["timestamp", "action"]
    assert summary["arrays"]["action"].items() >= dict(shape=[3, 2], dtype="float32", chunks=[4, 2]).items()
    expected = dict(id=episode_id, steps=3, status="complete", outcome="success", excluded=False)
    assert summary["episodes"][0].items() >= expected.items()
    assert "[/bold] cube\\x1b[2J" in run("inspect", tmp_path).output
    (tmp_path / f"episodes/{episode_id}.json").unlink()
    result = run("inspect", tmp_path)
    assert result.exit_code == 1
    assert "is missing" in result.output
