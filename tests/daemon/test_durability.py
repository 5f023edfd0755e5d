"""Kills, discards and failing disks, through the real daemon."""

import subprocess
from pathlib import Path

import pytest

from recorder.bus.control import ControlError
from recorder.store import ReplayBuffer
from recorder.store.check.verify import verify_dataset
from tests.rig import PATIENT_DATASET, SMALL_CAMERA, Daemon, recorder, wait_for
from tools import crash_run

CAMERA_RIG = f"[dataset]\n{PATIENT_DATASET}\n[devices.camera_0]\n{SMALL_CAMERA}"


@pytest.mark.slow
def test_random_kills_lose_no_acknowledged_episode(tmp_path):
    result = crash_run.run(tmp_path, kills=4, seed=1)  # which asserts the promises after each kill
    assert sum(result["killed_during"].values()) == 4


@pytest.mark.slow
def test_discard_takes_one_take_and_undo_brings_it_back_after_later_ones(tmp_path):
    with Daemon(tmp_path, CAMERA_RIG) as daemon:
        first, second = daemon.record(3)["id"], daemon.record(4)["id"]
        pixels = daemon.buffer().get_episode(1)["camera_0"]
        assert second in daemon.cli("discard").stdout
        assert daemon.cli("discard").stdout == "Nothing to discard.\n"
        third = daemon.record(3)["id"]
        assert second in daemon.cli("undo").stdout
        running = daemon.start()
        daemon.wait_steps(3)
        with pytest.raises(ControlError, match="while recording"):
            daemon.call("undo")
        assert daemon.call("discard")["id"] == running and daemon.status()["state"] == "idle"
        assert daemon.call("discard")["id"] is None

        env = {"RECORDER_RUNTIME_DIR": str(tmp_path / "other")}
        for command in (["run", "--config", daemon.rig_file, "--dataset"], ["repair"]):
            refused = recorder(*command, daemon.dataset, env=env)
            assert refused.returncode == 1 and str(daemon.process.pid) in refused.stderr
    buffer = daemon.buffer()
    assert buffer.episode_ids == [first, third, second] and verify_dataset(daemon.dataset).problems == []
    assert (buffer.get_episode(2)["camera_0"] == pixels).all() and buffer.episodes[2].outcome == "success"


@pytest.mark.skipif(
    subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode != 0,
    reason="needs a private mount namespace (unshare -rm)",
)
def test_a_disk_that_fills_or_turns_read_only_keeps_what_was_committed(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=24m none "$0" && exec "$@"', disk]
    with Daemon(tmp_path, CAMERA_RIG, dataset=disk / "data", prefix=mount) as daemon:
        inside = Path(f"/proc/{daemon.process.pid}/root{disk}")
        kept = [daemon.record(5)["id"], daemon.start()]
        wait_for(lambda: ReplayBuffer(inside / "data").n_episodes == 2, "a checkpoint")
        with pytest.raises(OSError), open(inside / "filler", "wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        last = daemon.wait_status(lambda status: status["state"] == "idle")["last_episode"]
        assert last["status"] == "faulted" and "No space left" in last["reason"]
        daemon.wait_status(lambda status: any("min_free_gb" in reason for reason in status["refusals"]))
        (inside / "filler").unlink()
        kept.append(daemon.record(5)["id"])

        def remount(mode):
            enter = ["nsenter", "-t", str(daemon.process.pid), "-U", "-m", "--preserve-credentials"]
            # Over the top, since the writer's open lock keeps the mount itself writable.
            cover = 'mkdir "$0-ro" && mount -o bind,ro "$0" "$0-ro" && mount --move "$0-ro" "$0"'
            script = cover if mode == "ro" else 'umount -l "$0"'
            subprocess.run([*enter, "sh", "-c", script, disk], check=True)

        kept.append(daemon.start())
        wait_for(lambda: ReplayBuffer(inside / "data").n_episodes == 4, "a checkpoint")
        remount("ro")
        last = daemon.wait_status(lambda status: status["state"] == "idle")["last_episode"]
        assert last["status"] == "faulted" and "read-only" in last["reason"].lower()
        daemon.wait_status(lambda status: any("read-only" in reason for reason in status["refusals"]))
        remount("rw")
        kept.append(daemon.record(5)["id"])
        buffer = ReplayBuffer(inside / "data")
        assert buffer.episode_ids == kept and verify_dataset(inside / "data").problems == []
        assert [e.status == "complete" for e in buffer.episodes] == [True, False, True, False, True]
