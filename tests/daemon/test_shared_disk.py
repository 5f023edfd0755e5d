"""The running daemon, when other programs touch its dataset and its clients misbehave."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from recorder.bus.control import ControlError
from recorder.store import ReplayBuffer
from tests.rig import Daemon, recorder
from tests.store.samples import snapshot


def notices(status):
    return " ".join(notice["text"] for notice in status["notices"])


def test_a_dataset_that_appears_at_its_path_is_never_written_over(tmp_path):
    path = tmp_path / "disk/sets/pick"
    with Daemon(tmp_path, dataset=path) as daemon:
        daemon.record()
        shutil.copytree(path, tmp_path / "backup")
        daemon.record()
        path.rename(tmp_path / "ours")
        assert "moved or deleted" in daemon.wait_status(lambda status: not status["ready"])["refusals"][-1]
        (tmp_path / "backup").rename(path)
        before = snapshot(path)
        daemon.wait_status(lambda status: "was replaced" in notices(status))
        for command in ("start", "discard", "undo"):
            with pytest.raises(ControlError, match="was replaced"):
                daemon.call(command)
        assert snapshot(path) == before and not daemon.status()["ready"]
        path.rename(tmp_path / "backup")
        (tmp_path / "ours").rename(path)
        daemon.wait_ready()
        daemon.record()
        (path / f"labels/{daemon.buffer().episode_ids[0]}.json").unlink()
        (path / f"labels/{daemon.buffer().episode_ids[0]}.json").write_text("")
        status = daemon.wait_status(lambda status: "is damaged" in notices(status))
        assert (status["n_episodes"], status["good_episodes"]) == (3, 2)


def test_a_second_stop_with_another_outcome_is_refused_with_a_command_that_works(tmp_path):
    with Daemon(tmp_path) as daemon, ThreadPoolExecutor() as pool:
        daemon.start()
        daemon.wait_steps(5)
        # The take waits for its last steps while its arm stands still, so both stops find it.
        os.kill(pid := daemon.device("robot")["pid"], signal.SIGSTOP)
        try:
            first = pool.submit(daemon.call, "stop", outcome="success")
            daemon.wait_status(lambda status: not status["episode"] or status["episode"]["saving"])
            with pytest.raises(ControlError, match="already stopped as a success") as refusal:
                daemon.call("stop", outcome="failure")
        finally:
            os.kill(pid, signal.SIGCONT)
        assert first.result()["outcome"] == "success"
        assert recorder(*shlex.split(str(refusal.value).partition("run: recorder ")[2])).returncode == 0
    assert ReplayBuffer(daemon.dataset).episodes[0].outcome == "failure"


@pytest.mark.slow
def test_the_episode_of_a_killed_client_ends_even_if_it_held_no_arm(tmp_path):
    script = (
        "import sys; from recorder.client import Client; from tests.rig import wait_for\n"
        "client = Client()\n"
        "wait_for(lambda: not client.status()['refusals']); client.start_episode(); sys.stdin.read()"
    )
    with Daemon(tmp_path) as daemon:
        daemon.when_ready("enable")
        command, env = [sys.executable, "-c", script], {**os.environ, **daemon.env}
        with subprocess.Popen(command, env=env, stdin=subprocess.PIPE) as client:
            daemon.wait_status(lambda status: status["episode"] and status["episode"]["steps"] > 3)
            client.kill()
            last = daemon.wait_status(lambda status: status["state"] == "idle")["last_episode"]
    assert (last["status"], last["reason"]) == ("interrupted", "the process of its client ended")
