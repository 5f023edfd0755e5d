"""The zarr and zip formats, and what every export promises."""

import errno
import hashlib
import json
import os
import signal
import subprocess
import sys
import zipfile

import imagecodecs.numcodecs
import numpy as np
import pytest
import typer
import zarr
from typer.testing import CliRunner

from recorder.cli.export import export
from recorder.export.formats import zarr as snapshot
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.export.video import check_mp4, read_mp4, write_mp4
from recorder.schema.errors import ExportError
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.store.read.provenance import completed_episodes
from recorder.store.whole.bulk import staged
from recorder.store.write.writer import DatasetWriter
from tests.drivers.test_pusht import STORE as PUSHT
from tests.export.samples import USABLE, layout, picture, record

KEPT = np.r_[0:24, 32:49, 60:72]
FRAMES = "replay_buffer.zarr/data/camera_0"


def run(source, out, *arguments, form="zarr"):
    app = typer.Typer()
    app.command()(export)
    return CliRunner().invoke(app, [str(source), "--format", form, "--out", str(out), *arguments])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def after_writing(monkeypatch, action):
    write = snapshot.write
    monkeypatch.setattr(
        snapshot, "write", lambda plan, folder, bar: (write(plan, folder, bar), action(folder))
    )


def assert_plain_zarr_reads(root, source):
    imagecodecs.numcodecs.register_codecs(verbose=False)
    before = ReplayBuffer(source)
    assert root["meta/episode_ends"][:].tolist() == [24, 41, 53]
    assert set(root["data"].keys()) == set(before)
    for key in before:
        np.testing.assert_array_equal(root["data"][key][:], before[key][KEPT])


def test_a_snapshot_links_frames_and_keeps_records_and_labels(source, tmp_path):
    out = tmp_path / "new" / "out"
    result = run(source, out)
    assert result.exit_code == 0 and "3 episodes, 53 steps" in result.output and "1 faulted" in result.output
    assert verify_dataset(out).problems == []
    assert_plain_zarr_reads(zarr.open_group(str(out / "replay_buffer.zarr"), mode="r"), source)
    assert (out / FRAMES / "24.0.0.0").samefile(source / FRAMES / "32.0.0.0")
    assert ReplayBuffer(out).episodes == [
        e for e in completed_episodes(ReplayBuffer(source)) if e.id in USABLE
    ]
    manifest = json.loads((out / "manifest.json").read_text())
    assert [episode["source_id"] for episode in manifest["episodes"]] == USABLE
    assert manifest["options"]["trim_idle"] is False and manifest["left_out"]["failed"] == "failed"
    assert os.listdir(out.parent) == ["out"]


@pytest.mark.parametrize(("out", "file"), [("out", "out/replay_buffer.zarr.zip"), ("a.ZIP", "a.ZIP")])
def test_a_zip_has_the_store_at_its_top(source, tmp_path, out, file):
    export_dataset(source, "zip", tmp_path / out, quiet=True)
    assert os.listdir(tmp_path) == [out]
    with zipfile.ZipFile(tmp_path / file) as archive:
        assert {".zgroup", "manifest.json", "labels/good-a.json"} <= set(archive.namelist())
    with zarr.storage.ZipStore(str(tmp_path / file), mode="r") as store:
        assert_plain_zarr_reads(zarr.open_group(store, mode="r"), source)
    export_dataset(tmp_path / file, "zarr", tmp_path / "back", ExportOptions(outcome="success"), quiet=True)
    assert ReplayBuffer(tmp_path / "back").episode_ids == ["good-a", "good-c"]


def test_refused_links_become_copies_and_it_says_so(source, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    assert "Frames were copied" in run(source, tmp_path).output
    assert (tmp_path / FRAMES / "24.0.0.0").read_bytes() == (source / FRAMES / "32.0.0.0").read_bytes()


def test_recording_may_go_on_and_a_later_discard_does_no_harm(own_source, tmp_path, monkeypatch):
    with DatasetWriter(own_source, layout()) as writer:
        record(writer, "live", 7, 3, finish=False)
        after_writing(monkeypatch, lambda _: writer.finish(status="complete", counts={}, warnings=()))
        manifest = export_dataset(own_source, "zarr", tmp_path / "a", ExportOptions(all=True), quiet=True)
        assert manifest["left_out"] == {"live": "still recording"}
        monkeypatch.undo()
        export_dataset(own_source, "zarr", tmp_path / "b", quiet=True)
        writer.discard()
        record(writer, "other", 8, 3)
    assert verify_dataset(tmp_path / "b").problems == []
    np.testing.assert_array_equal(ReplayBuffer(tmp_path / "b")["camera_1"][-1], picture(7, 2, 1))


def test_a_discard_during_the_export_cancels_it(own_source, tmp_path, monkeypatch):
    with DatasetWriter(own_source, layout()) as writer:
        after_writing(monkeypatch, lambda _: (writer.discard(), record(writer, "same-length", 9, 12)))
        with pytest.raises(ExportError, match="discarded, pruned or brought back"):
            export_dataset(own_source, "zarr", tmp_path / "out", quiet=True)
    assert os.listdir(tmp_path) == ["source"]


def test_an_export_that_does_not_read_back_never_appears(source, tmp_path, monkeypatch):
    after_writing(monkeypatch, lambda folder: (folder / FRAMES / "7.0.0.0").unlink())
    with pytest.raises(ExportError, match="does not verify"):
        export_dataset(source, "zarr", tmp_path / "new" / "out", quiet=True)
    assert os.listdir(tmp_path) == []


def test_damage_in_the_source_is_not_given_new_checksums(own_source, tmp_path):
    chunk = own_source / "replay_buffer.zarr/data/action/0.0"
    chunk.write_bytes(b"\x01" + chunk.read_bytes()[1:])
    manifest = export_dataset(own_source, "zarr", tmp_path / "out", quiet=True)
    assert ReplayBuffer(tmp_path / "out").episode_ids == ["good-b", "good-c"]
    assert "good-a is damaged, and is left out: data/action: step 0 does not" in " ".join(manifest["notes"])


def test_a_killed_export_leaves_no_output_and_the_next_clears_up(source, tmp_path):
    script = (
        "import os, sys; from recorder.export import run\n"
        "from recorder.export.formats import zarr as snapshot\n"
        "snapshot.check = lambda *_: os.kill(os.getpid(), 9)\n"
        "run.export_dataset(sys.argv[1], 'zarr', sys.argv[2])"
    )
    killed = subprocess.run([sys.executable, "-c", script, source, tmp_path / "out"], timeout=100)
    assert killed.returncode == -signal.SIGKILL and os.listdir(tmp_path) == [".out.partial"]
    export_dataset(source, "zarr", tmp_path / "out", ExportOptions(keys=("action",)), quiet=True)
    assert os.listdir(tmp_path) == ["out"] and not (tmp_path / "out" / FRAMES).exists()


def test_two_exports_to_one_place_do_not_mix(source, tmp_path):
    with staged(tmp_path / "out", list) as folder:
        (folder / "first").touch()
        with pytest.raises(DatasetError, match="Another command"):
            export_dataset(source, "zarr", tmp_path / "out", quiet=True)
    assert os.listdir(tmp_path / "out") == ["first"]


def test_bad_input_changes_no_byte(own_source, tmp_path):
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / "mine").write_text("keep")
    before, new = contents(tmp_path), tmp_path / "new" / "out"
    refusals = {
        "--episodes good-a,nope": "no episode nope",
        "--keys action,camera_9": "no key camera_9",
        "--task dance": "6 of another task",
        "--rate-hz 20": "30, 15, 10",
        "--rate-hz 60": "does not divide",
        "--source-rate-hz 10": "recorded at 30 Hz",
        "--corrections": "3 without corrections",
        "--latency camera_0=0.1": "does not list its streams",
        "--keys action --image-size 8x8": "no exported key is an image",
        "--keys robot_joint --rotation 6d": "no exported key holds a rotation",
    }
    for arguments, message in refusals.items():
        error = run(own_source, new, *arguments.split()).exception
        assert isinstance(error, DatasetError) and message in str(error), arguments
    misuses = "--image-size 64|--image-size 0x9|--rate-hz nan|--rotation euler|--latency camera_0|--keys ,"
    for arguments in [*misuses.split("|"), "--latency camera_0=40", "--outcome ok", "--format hdf5"]:
        assert run(own_source, new, *arguments.split()).exit_code == 2, arguments
    inside = own_source / "replay_buffer.zarr/data/x"
    for out in (tmp_path / "full", tmp_path / "full/mine", tmp_path / "full/mine/x", own_source, inside):
        assert isinstance(run(own_source, out).exception, DatasetError), out
    assert isinstance(run(tmp_path / "missing", new).exception, DatasetError)
    assert contents(tmp_path) == before


def test_video_frame_n_is_step_n(tmp_path):
    frames = [picture(1, step, 0) for step in range(20)]
    assert write_mp4(tmp_path / "a.mp4", frames, 7.5) == 20
    reds = [frame[-1, -1, 0] for frame in read_mp4(tmp_path / "a.mp4")]
    np.testing.assert_allclose(reds, 10 * np.arange(20), atol=4.5)
    check_mp4(tmp_path / "a.mp4", frames)
    for wrong in (frames[:-1], frames + frames[-1:], frames[::-1]):
        with pytest.raises(ExportError, match="did not read back"):
            check_mp4(tmp_path / "a.mp4", wrong)


@pytest.mark.parametrize(("rate_hz", "scale"), [(None, 1), (10, 255)])
def test_another_programs_store_exports_with_uint8_images(tmp_path, rate_hz, scale):
    images = np.array([picture(0, step, 0) for step in range(9)])
    actions = np.arange(18, dtype="f4").reshape(9, 2)
    stored = images if scale == 1 else images.transpose(0, 3, 1, 2)
    arrays = {
        "data/obs/img": stored.astype("f4") / scale,
        "data/action": actions,
        "meta/episode_ends": [4, 9],
    }
    root = zarr.open_group(str(tmp_path / "theirs.zarr"), mode="w")
    for name, values in arrays.items():
        root[name] = np.asarray(values)
    options = ExportOptions(source_rate_hz=rate_hz)
    export_dataset(tmp_path / "theirs.zarr", "zarr", tmp_path / "out", options, quiet=True)
    buffer = ReplayBuffer(tmp_path / "out")
    assert (buffer.rate_hz, buffer.episode_ends.tolist(), set(buffer)) == (
        rate_hz,
        [4, 9],
        {"obs_img", "action"},
    )
    assert buffer["obs_img"].dtype == np.uint8
    np.testing.assert_array_equal(buffer["obs_img"][:], images)
    np.testing.assert_array_equal(buffer["action"][:], actions)
    with pytest.raises(ExportError, match="--source-rate-hz"):
        export_dataset(tmp_path / "theirs.zarr", "zarr", tmp_path / "b", ExportOptions(rate_hz=5), quiet=True)


@pytest.mark.skipif(not PUSHT.is_dir(), reason="no Push-T data: set PUSHT_STORE to pusht_cchi_v7_replay.zarr")
def test_push_t_exports_with_its_published_values(tmp_path):
    export_dataset(PUSHT, "zarr", tmp_path / "all", ExportOptions(keys=("action", "state")), quiet=True)
    buffer = ReplayBuffer(tmp_path / "all")
    assert (buffer.n_episodes, buffer.n_steps, *buffer.episode_ends[:3]) == (206, 25650, 161, 279, 420)
    digests = [hashlib.sha256(buffer[key][:].tobytes()).hexdigest()[:16] for key in ("action", "state")]
    assert digests == ["6691b085749144b8", "dcdc539bfdba9fc0"]
    second = ExportOptions(episodes=(ReplayBuffer(PUSHT).episode_ids[1],))
    export_dataset(PUSHT, "zarr", tmp_path / "one", second, quiet=True)
    images = zarr.open_group(str(PUSHT), mode="r")["data/img"][161:279]
    np.testing.assert_array_equal(ReplayBuffer(tmp_path / "one")["img"][:], images)
