"""Nothing moves that was not asked for: bad replays, half-taken chunks, absurd numbers and races."""

import json
import math
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from mcap.reader import make_reader

from recorder.client import ActionRefused, Client, ControlError
from recorder.client.playback import play
from recorder.store.format.fs import FileSystem
from recorder.store.format.paths import DatasetPaths
from recorder.store.write.latches import MAX_LOGS, write_latch_log
from tests.drivers.support import needs
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, SIM_ARM, Daemon, ur_rig, wait_for
from tools.emulators.bench import Bench

emulated = [needs("rtde_control"), needs("pyspacemouse", "libhidapi-hidraw.so.0")]


def arms(*names, keys=""):
    tables = (
        f"[devices.{name}]\n{SIM_ARM}\n{keys}\n[devices.{name}.safety]\n{PATIENT_SAFETY}\n" for name in names
    )
    return f"[dataset]\n{PATIENT_DATASET}\n" + "".join(tables)


def test_a_replay_is_checked_whole_before_anything_moves(tmp_path):
    with Daemon(tmp_path, arms("robot")) as daemon:
        episode_id = daemon.record()["id"]
        shutil.copytree(daemon.dataset, tmp_path / "copy")
        chunk = tmp_path / "copy/replay_buffer.zarr/data/action/0.0"
        chunk.write_bytes(bytes(chunk.stat().st_size))
        before = daemon.device("robot")["pose"]
        refused = daemon.cli("replay", tmp_path / "copy", episode_id, "--yes")
        assert refused.returncode == 1 and "checksum" in refused.stderr
        with Client(daemon.runtime) as client:
            here, times_s = client.observe()["action"][-1], np.arange(150) / 30
            start = here + np.eye(6)[2] * 0.02
            for end, times, why in [
                ((0.5, *here[1:]), times_s, "outside the workspace"),
                ((0.39, -0.79, 0.45, *here[3:]), times_s, "reach"),
                ((0.39, *here[1:]), times_s / 10, "faster than"),
                ((math.nan, *here[1:]), times_s, "not finite"),
                (start, times_s[::-1], "do not rise"),
            ]:
                actions = np.linspace(start, end, len(times))
                with pytest.raises(ControlError, match=f"Nothing was moved.*{why}"):
                    play(client, times, actions, {"robot": actions})
        assert daemon.device("robot")["pose"][:3] == before[:3]


@emulated[0]
@emulated[1]
def test_a_replay_with_another_tool_is_refused(tmp_path):
    with Bench() as bench:
        robot, _ = bench.ur(), bench.spacemouse()
        with Daemon(tmp_path, ur_rig(robot.host, "rate_hz = 125"), env=bench.env()) as daemon:
            episode_id, flange = daemon.record()["id"], robot.flange()
            daemon.call("disable")
            wait_for(lambda: not robot.program_running())
            robot.set_pendant_tool((0, 0, 0.1, 0, 0, 0))
            daemon.when_ready("enable")
            assert "recorded with the tool" in daemon.cli("replay", daemon.dataset, episode_id).stderr
            assert robot.flange()[:3] == pytest.approx(flange[:3], abs=1e-6)


@pytest.mark.slow
def test_two_arms_both_take_a_chunk_or_both_keep_to_the_old_one(tmp_path):
    with Daemon(tmp_path, arms("left", "right")) as daemon, Client(daemon.runtime) as client:
        daemon.when_ready("enable")
        client.take_control()
        here, x = client.observe()["action"][-1], np.eye(12)[0] + np.eye(12)[6]
        end_s = time.monotonic() + 3
        client.schedule(here + 0.05 * x, end_s)
        for spoilt in (0, 6):
            with pytest.raises(ActionRefused, match=r"^far"):
                client.schedule(here - 0.02 * x + 9 * np.eye(12)[spoilt], time.monotonic() + 1.5)
        assert client.observe(after_s=end_s + 0.5)["action"][-1] == pytest.approx(here + 0.05 * x, abs=1e-4)


@pytest.mark.slow
@emulated[1]
def test_when_one_arm_drops_its_plan_the_other_does_too(tmp_path):
    rig = arms("left", "right") + f'[devices.teleop]\ndriver = "spacemouse"\narm = "left"\n{PATIENT}\n'
    with Bench() as bench:
        puck = bench.spacemouse()
        with Daemon(tmp_path, rig, env=bench.env()) as daemon, Client(daemon.runtime) as client:
            daemon.when_ready("enable")
            client.take_control()
            here, end_s = client.observe()["action"][-1], time.monotonic() + 6
            client.schedule(here + 0.2 * (np.eye(12)[2] + np.eye(12)[8]), end_s)
            puck.unplug()
            moved = client.observe(after_s=end_s)["action"][-1] - here
    assert moved[2] < 0.15 and moved[8] == pytest.approx(moved[2], abs=0.03)


@emulated[1]
def test_a_pedal_that_only_starts_takes_is_not_needed_for_a_takeover(tmp_path):
    os.mkfifo(pedal := tmp_path / "pedal")
    held = os.open(pedal, os.O_RDWR)
    keys = f'driver = "evdev"\npath = "{pedal}"\noptional = true\nbuttons = {{ key_a = "record" }}'
    rig = arms("robot") + f'[devices.teleop]\ndriver = "spacemouse"\n{PATIENT}\n[devices.pedal]\n{keys}\n'
    with Bench() as bench:
        bench.spacemouse()
        with Daemon(tmp_path, rig, env=bench.env()) as daemon, Client(daemon.runtime) as client:
            daemon.wait_status(lambda status: status["devices"]["pedal"]["healthy"])
            daemon.when_ready("enable")
            client.take_control()
            here, end_s = client.observe()["action"][-1], time.monotonic() + 3
            client.schedule(here + 0.02 * np.eye(6)[2], end_s)
            pedal.unlink(), os.close(held)
            last = client.observe(after_s=end_s + 0.5)
            assert not daemon.device("pedal")["healthy"] and last.control == {"robot": "policy"}
            assert last["action"][-1, 2] == pytest.approx(here[2] + 0.02, abs=1e-4)


def test_an_absurd_rotation_is_refused_and_the_driver_lives(tmp_path):
    with Daemon(tmp_path, arms("robot")) as daemon, Client(daemon.runtime) as client:
        daemon.when_ready("enable")
        client.take_control()
        here, pid = client.observe()["action"][-1], daemon.device("robot")["pid"]
        for size in (1e4, 1e200, 1e308):
            for rotation in ((size, 0, 0), (size, -size, size)):
                with pytest.raises(ActionRefused, match=r"^malformed"):
                    client.schedule((*here[:3], *rotation), time.monotonic() + 9)
        with pytest.raises(ActionRefused, match=r"^far"):
            client.schedule((1e308, *here[1:]), time.monotonic() + 9)
        assert (daemon.device("robot")["pid"], daemon.device("robot")["gate"]) == (pid, "enabled")


def test_enables_that_come_at_once_all_tell_the_truth(tmp_path):
    with Daemon(tmp_path, arms("robot", keys="gripper = true")) as daemon, ThreadPoolExecutor() as pool:
        for _ in range(10):
            daemon.call("disable")
            assert list(pool.map(daemon.call, ["enable"] * 3)) == [{"arms": ["robot"]}] * 3
            assert daemon.device("robot")["gate"] == "enabled"


@pytest.mark.slow
def test_a_latch_outside_an_episode_keeps_the_moments_before_it(tmp_path):
    fault = f'sim = {{ faults = [{{ kind = "force", while_file = "{tmp_path}/push" }}] }}'
    with Daemon(tmp_path, arms("robot", keys=fault)) as daemon, Client(daemon.runtime) as client:
        daemon.when_ready("enable")
        client.observe(after_s=time.monotonic() + 0.5)
        (tmp_path / "push").touch()
        status = daemon.wait_status(lambda s: "moments before the latch are in" in str(s["notices"]))
        assert daemon.cli("verify", daemon.dataset).returncode == 0
    [log] = (daemon.dataset / "latches").iterdir()
    with log.open("rb") as file:
        messages = [json.loads(message.data) for *_, message in make_reader(file).iter_messages()]
    [latch] = [message for message in messages if message.get("kind") == "latched"]
    states = [message for message in messages if message["stream"] == "robot"]
    assert str(log) in str(status["notices"]) and "max_force_n" in latch["text"]
    assert 0.5 < (latch["capture_ns"] - states[0]["capture_ns"]) / 1e9 <= 10
    assert states[0]["values"]["wrench"][2] < 1 < 199 < states[-1]["values"]["wrench"][2]


def test_only_the_newest_latch_logs_are_kept(tmp_path):
    entries = [("robot", b"{}", 1, 1, 1)]
    written = [write_latch_log(FileSystem(), DatasetPaths(tmp_path), entries) for _ in range(MAX_LOGS + 3)]
    assert sorted(map(str, (tmp_path / "latches").iterdir())) == written[3:]
