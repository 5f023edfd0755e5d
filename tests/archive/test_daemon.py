"""`[sync] to`: the daemon's uploader, on a running rig."""

import os
import signal

import pytest

from recorder.rig.file import load_rig
from recorder.rig.text import RigError
from recorder.store import ReplayBuffer
from tests.archive.samples import assert_same_episodes, label_in, run
from tests.rig import SMALL_RIG, Daemon, wait_for


def sent(daemon, archive, n_episodes):
    wait_for(lambda: len(list(archive.glob("*/episodes/*.json"))) == n_episodes, timeout_s=90)
    idle = {"waiting_episodes": 0, "waiting_edits": 0, "error": ""}
    return daemon.wait_status(lambda status: idle.items() <= status["sync"].items())["sync"]


def is_gone(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.slow
def test_takes_arrive_through_an_outage_a_kill_and_a_change_of_dataset(tmp_path):
    archive = tmp_path / "nas"
    with Daemon(tmp_path, f'{SMALL_RIG}\n[sync]\nto = "{archive}"\n') as daemon:
        daemon.record()
        pid = sent(daemon, archive, 1)["pid"]
        assert os.getpriority(os.PRIO_PROCESS, pid) >= 10
        archive.rename(tmp_path / "away")
        daemon.record()
        daemon.wait_status(
            lambda s: s["sync"]["waiting_episodes"] == 1 and "longer there" in s["sync"]["error"]
        )
        assert "1 episode and 0 edits waiting" in daemon.cli("status").stdout
        assert daemon.status()["ready"] and not archive.exists()
        os.kill(pid, signal.SIGKILL)
        (tmp_path / "away").rename(archive)
        assert sent(daemon, archive, 2)["pid"] != pid
        assert_same_episodes(daemon.dataset, archive)
        first = daemon.buffer().episode_ids[0]
        daemon.call("open", path=str(tmp_path / "second"))
        run("exclude", daemon.dataset, first)
        daemon.record()
        wait_for(lambda: label_in(archive, first).excluded)
        pid = sent(daemon, archive, 3)["pid"]
        assert all("nas" not in str(each.rig) for each in ReplayBuffer(archive).episodes)
        run("export", archive, "--format", "zarr", "--out", tmp_path / "out", "--latency", "camera_0=0.03")
        daemon.process.kill()
        wait_for(lambda: is_gone(pid), "the uploader to end with its daemon")


@pytest.mark.parametrize("table", ['to = "s3://me:hunter2@bucket"', 'to = ""', "max_mb_per_s = 1", "too = 1"])
def test_a_wrong_sync_table_is_refused_without_repeating_a_key(tmp_path, table):
    (tmp_path / "rig.toml").write_text(f"{SMALL_RIG}\n[sync]\n{table}\n")
    with pytest.raises(RigError, match="sync") as caught:
        load_rig(tmp_path / "rig.toml", tmp_path / "data")
    assert "hunter2" not in str(caught.value)


def test_a_relative_archive_is_beside_the_rig_file(tmp_path):
    (tmp_path / "rig.toml").write_text(f'{SMALL_RIG}\n[sync]\nto = "nas/"\n')
    assert load_rig(tmp_path / "rig.toml", tmp_path / "data").sync.to == str(tmp_path / "nas")
