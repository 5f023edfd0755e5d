"""A disk, an encoder or a processor that cannot keep up with a take."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest

from recorder.store.check.verify import verify_dataset
from tests.rig import SMALL_CAMERA, SMALL_RIG, Daemon, wait_for

STALL = """
import os, time
real = os.fsync
def fsync(fd):
    while os.path.exists(os.environ["STALL_FILE"]):
        open(os.environ["STALL_FILE"] + ".held", "w").close()
        time.sleep(0.01)
    real(fd)
os.fsync = fsync
"""
BY_DEFAULT = SMALL_RIG.replace("max_writer_lag_s = 30", "")
VIDEO = f"[dataset]\nmin_free_gb = 0.01\n[devices.camera_0]\n{SMALL_CAMERA}\ncodec = 'h264'"


@pytest.fixture
def stall(tmp_path):
    """While this file exists, no fsync of a daemon from `stallable` returns."""
    return tmp_path / "stall"


def stallable(stall, rig, more=""):
    (stall.parent / "sitecustomize.py").write_text(STALL + more)
    return Daemon(stall.parent, rig, env={"PYTHONPATH": str(stall.parent), "STALL_FILE": str(stall)})


def not_durable_s(status):
    return status["episode"]["not_durable_s"]


@pytest.mark.slow
def test_by_default_a_take_outlasts_a_stalled_disk_and_says_how_much_is_at_risk(stall):
    with stallable(stall, BY_DEFAULT) as daemon:
        daemon.start()
        daemon.wait_status(lambda status: status["n_steps"])
        stall.touch()
        status = daemon.wait_status(lambda status: not_durable_s(status) > 2.5)
        waiting_s = (status["episode"]["steps"] - daemon.buffer().n_steps) / 30
        assert not_durable_s(status) == pytest.approx(waiting_s)
        (said,) = status["warnings"]
        assert "the disk" in said
        assert float(re.search(r"([\d.]+) s of this take", said)[1]) == pytest.approx(waiting_s, abs=0.6)
        assert "not yet durable" in daemon.log and "not yet durable" in daemon.cli("status").stdout
        stall.unlink()
        daemon.wait_status(lambda status: not status["warnings"])
        saved = daemon.call("stop")
    assert saved["status"] == "complete" and saved["steps"] > status["episode"]["steps"]
    assert not verify_dataset(daemon.dataset).problems


@pytest.mark.slow
def test_a_rigs_own_limit_faults_the_episode_but_not_the_arm_and_blames_the_disk_and_no_encoder(stall):
    rig = SMALL_RIG.replace("max_writer_lag_s = 30", "max_writer_lag_s = 3")
    with stallable(stall, rig.replace(SMALL_CAMERA, f"{SMALL_CAMERA}\ncodec = 'h264'")) as daemon:
        daemon.start()
        daemon.wait_steps(5)
        stall.touch()
        status = daemon.wait_status(lambda status: status["state"] == "idle")
        assert "disk" in status["last_episode"]["reason"] and "behind" in status["refusals"][0]
        assert status["ready"] and status["devices"]["robot"]["gate"] == "enabled"
        assert daemon.status()["episode"]["steps"] == status["episode"]["steps"]  # nothing more is queued
        stall.unlink()
        daemon.record(3)
    assert [episode.status for episode in daemon.buffer().episodes] == ["faulted", "complete"]


@pytest.mark.slow
def test_the_frames_that_wait_for_the_disk_are_bounded_and_all_of_them_are_kept(stall):
    smaller = "import recorder.daemon.episode.backlog as b; b.MAX_WAITING_BYTES = 1e6"
    with stallable(stall, VIDEO, smaller) as daemon:
        daemon.when_ready("start")
        stall.touch()
        status = daemon.wait_status(lambda status: status["state"] == "idle")
        assert "1 MB" in status["last_episode"]["reason"] and "disk" in status["last_episode"]["reason"]
        stall.unlink()
        daemon.wait_status(lambda status: not status["episode"] and not status["refusals"])
    assert daemon.buffer().n_steps == status["episode"]["steps"] > 1e6 / (96 * 64 * 1.5)


SLOW = """
import time
from recorder.media.h264 import Encoder
encode = Encoder.encode
def slowed(*arguments):
    time.sleep(0.06)
    return encode(*arguments)
Encoder.encode = slowed
"""


@pytest.mark.slow
def test_a_fault_names_the_encoder_that_took_the_time(stall):
    # With no fsync at all, the host's own disk cannot be the cause.
    more = f"{SLOW}\nos.fsync = lambda fd: None"
    with stallable(stall, VIDEO.replace("min_free", "max_writer_lag_s = 2\nmin_free"), more) as daemon:
        # In the first take, the time may truly go to an encoder process that is still starting.
        for _ in range(2):
            take = daemon.when_ready("start")["id"]
            ended = daemon.wait_status(lambda s, take=take: (s["last_episode"] or {}).get("id") == take)
    reason = ended["last_episode"]["reason"]
    assert "the encoder of camera_0" in reason and "disk" not in reason


@pytest.mark.slow
def test_an_encoder_that_fell_behind_hurries_and_says_so_and_its_video_stays_one_stream(tmp_path):
    with Daemon(tmp_path, VIDEO) as daemon:
        daemon.when_ready("start")
        daemon.wait_status(lambda status: status["n_steps"])
        os.kill(encoder := daemon.status()["encoder_pids"]["camera_0"], signal.SIGSTOP)
        status = daemon.wait_status(lambda status: not_durable_s(status) > 3)
        os.kill(encoder, signal.SIGCONT)
        assert "the encoder of camera_0" in status["warnings"][0]
        daemon.wait_status(lambda now: now["n_steps"] > status["episode"]["steps"] + 70)
        saved = daemon.call("stop")
    buffer = daemon.buffer()
    hurried = buffer.episodes[0].counts["hurried_frames"]["camera_0"]
    assert saved["status"] == "complete" and 30 <= hurried < saved["steps"]
    assert any(f"camera_0 had {hurried} frames" in warning for warning in saved["warnings"])
    (file,) = daemon.dataset.glob("videos/*/*.mp4")
    data = file.read_bytes()
    assert b"rc=cqp" in data and b"rc=crf" in data  # x264 writes its own settings into the stream
    with av.open(file) as video:
        setup = video.streams.video[0].codec_context.extradata
        packets = [packet for packet in video.demux() if packet.size]
        # A player may read the parameter sets from the header alone, so no later ones may differ from them.
        sps_bytes = setup[7]
        for packet in filter(lambda packet: packet.is_keyframe, packets):
            assert setup[8 : 8 + sps_bytes] in bytes(packet) and setup[11 + sps_bytes :] in bytes(packet)
    with av.open(file) as video:
        theirs = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode()])
    assert np.abs(theirs - buffer["camera_0"][:].astype(int)).mean(axis=(1, 2, 3)).max() < 2
    assert not verify_dataset(daemon.dataset).problems


@pytest.mark.slow
@pytest.mark.parametrize("move", ["discard", "undo"])
def test_the_next_take_starts_while_the_last_one_is_still_being_moved(stall, move):
    with stallable(stall, SMALL_RIG) as daemon, ThreadPoolExecutor(1) as pool:
        first = daemon.record(5)["id"]
        if move == "undo":
            daemon.call("discard")
        stall.touch()
        moving = pool.submit(daemon.call, move)
        wait_for(stall.with_suffix(".held").exists)
        second = daemon.when_ready("start")["id"]
        daemon.wait_steps(5)
        assert not moving.done()
        stall.unlink()
        assert moving.result()["id"] == first and daemon.call("stop")["status"] == "complete"
    assert daemon.buffer().episode_ids == ([first, second] if move == "undo" else [second])
    assert not verify_dataset(daemon.dataset).problems
