"""h264 cameras through the real daemon, judged by the time that each simulated frame shows."""

import asyncio
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from recorder.client import Client
from recorder.console.feeds import Feed, first_frame
from recorder.console.review_data import ReviewedDataset
from recorder.curate.merge import merge_datasets
from recorder.curate.report.writing import write_report
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.rig.file import load_rig
from recorder.setup.calibration import Watch
from recorder.setup.doctor import disk
from recorder.store import ReplayBuffer, quality
from recorder.store.check.verify import verify_dataset
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, SIM_ARM, SMALL_CAMERA, Daemon, wait_for

RIG = f"""
[dataset]
{PATIENT_DATASET}
[devices.camera_0]
driver = "sim-camera"
codec = "h264"
width = 640
height = 48
crop = [0, 0, 512, 32]
{PATIENT}
sim = {{ truth = true, delay_s = 0, jitter_s = 0, faults = [{{ kind = "slow", while_file = "SLOW" }}] }}
[devices.small]
{SMALL_CAMERA}
depth = true
store_size = [48, 32]
[devices.robot]
{SIM_ARM}
sim = {{ truth = true, delay_s = 0, jitter_s = 0 }}
[devices.robot.safety]
{PATIENT_SAFETY}
"""


def shown_s(frames):
    return np.packbits(frames[:, 4, 4:512:8, 1] > 127, axis=1).view(">u8").ravel() / 1e9


def picture(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)[None]


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def start_durably(daemon):
    before = daemon.buffer().n_steps
    daemon.start()
    wait_for(lambda: daemon.buffer().n_steps > before, "a checkpoint")


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    """Three episodes: one with held steps, one whose encoder is killed, and one whose daemon is."""
    folder, seen = tmp_path_factory.mktemp("h264"), SimpleNamespace()
    with Daemon(folder, RIG.replace("SLOW", str(slow := folder / "slow"))) as daemon:
        seen.devices = daemon.status()["devices"]
        with Client(daemon.runtime) as client:
            observation = client.observe(5)
            seen.live, seen.live_s = observation["camera_0"], observation.time_s
        seen.preview = asyncio.run(preview(Feed(daemon.runtime, "camera_0")))
        seen.watch = watch = Watch([])
        watch.listen(daemon.runtime, ["camera_0"], 20, lambda: len(watch.series("camera_0")[1]) > 2)

        daemon.start()
        daemon.wait_steps(8)
        slow.touch()
        daemon.wait_steps(daemon.status()["episode"]["steps"] + 12)
        slow.unlink()
        daemon.wait_steps(daemon.status()["episode"]["steps"] + 5)
        daemon.call("stop")

        start_durably(daemon)  # or the writer might replace the dead encoder before it had used it
        os.kill(daemon.status()["encoder_pids"]["camera_0"], signal.SIGKILL)
        daemon.wait_status(lambda status: status["state"] == "idle")

        start_durably(daemon)
        encoder = daemon.status()["encoder_pids"]["camera_0"]
        daemon.process.kill()
        wait_for(lambda: has_ended(encoder), "the encoder to end with the daemon")
    assert daemon.cli("repair", daemon.dataset).returncode == 0
    seen.path, seen.rig_file, seen.buffer = daemon.dataset, daemon.rig_file, daemon.buffer()
    return seen


async def preview(feed):
    for _ in range(20):
        if jpeg := await feed.next_jpeg():
            return jpeg


@pytest.mark.slow
def test_frame_n_is_step_n_through_holds_a_dead_encoder_and_a_dead_daemon(session):
    buffer = session.buffer
    assert [episode.status for episode in buffer.episodes] == ["complete", "faulted", "interrupted"]
    assert buffer.episodes[1].reason == "the encoder of camera_0 died"
    assert not verify_dataset(session.path).problems
    flags, offsets_s = buffer.quality["flags"][:], buffer.quality["offset_s"][:]
    times_s = shown_s(buffer["camera_0"][:])
    held = np.flatnonzero(flags[1:, 0] & quality.HELD) + 1
    assert len(held) >= 3 and (times_s[held] == times_s[held - 1]).all()
    errors_s = times_s - offsets_s[:, 0] - buffer["robot_true_time"][:].ravel()
    judged = ~((flags & quality.CLOCK_FALLBACK).any(axis=1) | (flags[:, 2] & quality.HELD > 0))
    assert judged.mean() > 0.5 and np.abs(errors_s[judged]).max() < 1 / 60


def test_live_readers_and_records_use_the_stored_image(session):
    assert [(d["width"], d["height"]) for d in map(session.devices.get, ("camera_0", "small"))] == [
        (512, 32),
        (48, 32),
    ]
    assert np.median(np.abs(shown_s(session.live) - session.live_s)) < 1 / 60
    assert 0 <= shown_s(picture(session.preview))[0] - shown_s(session.live)[0] < 60
    assert len(session.watch.series("camera_0")[1]) > 2
    assert session.buffer["small_depth"][0].shape == (32, 48)
    facts = session.buffer.episodes[0].devices["small"]
    assert facts["intrinsics"]["fx"] == pytest.approx(facts["captured_intrinsics"]["fx"] / 2)
    assert (facts["intrinsics"]["ppx"], facts["intrinsics"]["width"]) == (23.5, 48)


def test_the_console_report_and_doctor_take_videos(session, tmp_path):
    buffer, times_s = session.buffer, shown_s(session.buffer["camera_0"][:])
    assert shown_s(picture(first_frame(session.path, "camera_0", "first"))) == times_s[0]
    jpeg, _ = ReviewedDataset(session.path).frame(buffer.episode_ids[0], "camera_0", 17)
    assert shown_s(picture(jpeg)) == times_s[17]
    write_report(session.path, tmp_path / "report.html")
    assert "data:image/jpeg" in (tmp_path / "report.html").read_text()
    figures = disk.rehearse(load_rig(session.rig_file, tmp_path / "unused"), tmp_path / "trial", tmp_path)
    assert figures["bytes_s"] > 0 and ReplayBuffer(tmp_path / "trial")["camera_0"][20].any()


@pytest.mark.parametrize("name", ["zarr", "zip"])
def test_a_snapshot_holds_arrays_that_trainers_read(session, tmp_path, name):
    out = tmp_path / ("out.zip" if name == "zip" else "out")
    notes = export_dataset(session.path, name, out, ExportOptions(all=True), quiet=True)["notes"]
    frames = ReplayBuffer(out)["camera_0"]
    assert frames.codec == "jpeg" and any("JPEG arrays" in note for note in notes)
    np.testing.assert_array_equal(shown_s(frames[:]), shown_s(session.buffer["camera_0"][:]))


@pytest.mark.parametrize(("rate_hz", "links"), [(None, True), (15, False)])
def test_diffusion_policy_links_the_videos_that_nothing_changes(session, tmp_path, rate_hz, links):
    export_dataset(
        session.path, "diffusion-policy", tmp_path / "out", ExportOptions(rate_hz=rate_hz), quiet=True
    )
    recorded = session.path / "videos" / session.buffer.episode_ids[0] / "camera_0.mp4"
    assert (tmp_path / "out/videos/0/0.mp4").samefile(recorded) == links
    wanted = shown_s(session.buffer.get_episode(0, keys=["camera_0"])["camera_0"])[:: 1 if links else 2]
    np.testing.assert_array_equal(shown_s(ReplayBuffer(tmp_path / "out")["camera_0"][:]), wanted)


def test_a_merge_keeps_the_videos(session, tmp_path):
    merge_datasets([session.path], tmp_path / "out", quiet=True)
    for name in (f"videos/{episode_id}/camera_0.mp4" for episode_id in session.buffer.episode_ids):
        assert (tmp_path / "out" / name).samefile(session.path / name)


@pytest.mark.slow
def test_a_stalled_encoder_faults_the_episode_and_is_replaced(tmp_path):
    limits = "min_free_gb = 0.01\nmax_writer_lag_s = 2"
    rig = f"[dataset]\n{limits}\n[devices.camera_0]\n{SMALL_CAMERA}\ncodec = 'h264'"
    with Daemon(tmp_path, rig) as daemon:
        daemon.when_ready("start")
        daemon.wait_steps(3)
        os.kill(stalled := daemon.status()["encoder_pids"]["camera_0"], signal.SIGSTOP)
        last = daemon.wait_status(lambda s: not s["episode"] and s["last_episode"])["last_episode"]
        assert last["status"] == "faulted" and "the encoder of camera_0" in last["reason"]
        daemon.when_ready("start")
        daemon.wait_steps(3)
        assert daemon.call("stop")["status"] == "complete" and has_ended(stalled)
    assert not verify_dataset(daemon.dataset).problems
