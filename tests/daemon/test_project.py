"""A dataset through a project, on the real daemon: a changed rig, a second task, restarts and deletions."""

import json
import re
import shlex
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

from recorder.bus.control import ControlError
from recorder.daemon.devices.unrecorded_driving import UnrecordedDriving
from recorder.store import ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.store.quality import ABSENT
from recorder.train import usable_mask
from tests.released.test_dataset import IDS, check_released_steps
from tests.rig import PATIENT_SAFETY, SIM_ARM, SMALL_CAMERA, SMALL_RIG, Daemon, recorder

RELEASED = Path(__file__).parents[1] / "released"


def succeeds(*arguments, **options):
    done = recorder(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done


def restart(daemon, *, kill):
    daemon.process.kill() if kill else daemon.process.terminate()
    daemon.process.wait()
    daemon.launch()
    return daemon.wait_ready()


def cameras_of(*sources, out, more=()):
    succeeds("export", *sources, "--format", "diffusion-policy", "--all", "--out", out, *more)
    return json.loads(re.search("source_cameras: (.*)", (out / "task/recorded.yaml").read_text())[1])


@pytest.mark.slow
def test_a_released_dataset_takes_a_new_camera_by_the_commands_that_are_printed(tmp_path):
    old = shutil.copytree(RELEASED / "dataset", tmp_path / "my data")
    succeeds("repair", old)
    rig = f'[devices.above]\n{SMALL_CAMERA}\ncodec = "h264"\n[devices.aside]\n{SMALL_CAMERA}\ndepth = true\n'
    rig = (RELEASED / "rig.toml").read_text() + rig
    (tmp_path / "rig.toml").write_text(rig)
    refusal = recorder(
        "run",
        "--config",
        tmp_path / "rig.toml",
        "--dataset",
        old,
        env={"RECORDER_RUNTIME_DIR": str(tmp_path / "run")},
    )
    go_on, join = (shlex.split(command)[1:] for command in re.findall(r": (recorder .*)", refusal.stderr))
    assert go_on[:4] == ["run", "--config", str(tmp_path / "rig.toml"), "--dataset"]
    with Daemon(tmp_path, rig, dataset=Path(go_on[4])) as daemon:
        added = daemon.record(steps=3)["id"]
        assert join[:3] == ["merge", str(old), go_on[4]]
        assert "has no above, aside" in succeeds(*join).stderr
        succeeds("open", both := Path(join[-1]), env=daemon.env)
        later = daemon.record(steps=3)["id"]
        assert f"recorder open {shlex.quote(go_on[4])}" in daemon.cli("open", old).stderr
        assert daemon.status()["dataset"] == str(both)
    buffer = ReplayBuffer(both)
    assert buffer.episode_ids == [*IDS, added, later] and verify_dataset(both).problems == []
    check_released_steps(both)
    assert (both / f"raw/{IDS[0]}.mcap").samefile(old / f"raw/{IDS[0]}.mcap")
    flags = buffer.quality["flags"]
    for camera in ("above", "aside"):
        absent = flags[:, flags.attrs["columns"].index(camera)] & ABSENT > 0
        assert absent[:16].all() and not absent[16:].any()
        assert buffer[camera][:16].max() <= 2 and buffer[camera][16:].mean() > 50
    assert usable_mask(buffer).tolist() == [False] * 3 + [True] * 2
    advice = succeeds("export", both, "--format", "zarr", "--out", tmp_path / "new").stderr
    keys = re.search(r"--keys (\S+)", advice)[1]
    succeeds("export", both, "--format", "zarr", "--keys", keys, "--out", tmp_path / "every")
    assert ReplayBuffer(tmp_path / "every").episode_ids[0] == IDS[0]
    before = cameras_of(old, out=tmp_path / "dp-old")
    assert before == {"camera_0": "front", "camera_1": "wrist"}
    for name, source in (("dp-both", both), ("dp-new", go_on[4])):
        assert cameras_of(source, out=tmp_path / name) == before | {"camera_2": "above", "camera_3": "aside"}

    succeeds("merge", old, go_on[4], "--keys", keys, "--out", tmp_path / "common")
    succeeds("prune", tmp_path / "common", IDS[1], "--yes")
    with Daemon(tmp_path, (RELEASED / "rig.toml").read_text(), dataset=tmp_path / "common") as daemon:
        last = daemon.record(steps=3)["id"]
    assert daemon.buffer().episode_ids == [IDS[0], IDS[2], added, last]
    assert daemon.buffer()["wrist"].codec == "h264" and verify_dataset(daemon.dataset).problems == []


@pytest.mark.slow
def test_a_union_makes_room_for_a_gripper_and_a_second_arm(tmp_path):
    def rig(gripper, more=""):
        arm = SMALL_RIG.replace(SIM_ARM, f"{SIM_ARM}\ngripper = {gripper}")
        return more + arm + 'arm = "robot"\n'

    left = f"[devices.left]\n{SIM_ARM}\n[devices.left.safety]\n{PATIENT_SAFETY}\n"
    with Daemon(tmp_path / "one", rig("false")) as first:
        first.record(steps=3)
    with Daemon(tmp_path / "two", rig("true", left)) as second:
        second.record(steps=3)
        assert (
            "Give --union"
            in recorder("merge", first.dataset, second.dataset, "--out", tmp_path / "all").stderr
        )
        succeeds("merge", first.dataset, second.dataset, "--union", "--out", tmp_path / "all")
        second.call("open", path=str(tmp_path / "all"))
        second.record(steps=3)
    buffer, old = ReplayBuffer(tmp_path / "all"), first.buffer()
    columns, action = buffer["action"].attrs["columns"], buffer["action"][: old.n_steps]
    own = [columns.index(name) for name in old["action"].attrs["columns"]]
    np.testing.assert_array_equal(action[:, own], old["action"])
    assert not np.delete(action, own, axis=1).any() and buffer.episodes[0].absent == ["left", "robot_gripper"]
    assert usable_mask(buffer, keys=["camera_0", "robot_eef_pose"]).all()
    assert usable_mask(buffer).tolist() == [False, True, True]


@pytest.mark.slow
def test_a_second_task_needs_no_restart_and_a_restart_forgets_nothing(tmp_path):
    rig = SMALL_RIG.replace("[dataset]", '[dataset]\ntask = "pick"\nstages = ["reach", "lift"]')
    with Daemon(tmp_path, rig) as daemon:
        daemon.call("set", operator="Ann")
        first, pid = daemon.record(steps=3, task="pick it"), daemon.device("robot")["pid"]
        other = tmp_path / "stack"
        assert "it has no task yet" in succeeds("open", other, env=daemon.env).stdout
        assert (daemon.device("robot")["gate"], daemon.device("robot")["pid"]) == ("enabled", pid)
        assert daemon.call("discard") == {"id": None}, "the other dataset's take is out of reach"
        assert "no task" in succeeds("start", env=daemon.env).stderr
        daemon.call("set", task="stack", episode=daemon.status()["episode"]["id"])
        with pytest.raises(ControlError, match="Stop the episode first"):
            daemon.call("open", path=str(daemon.dataset))
        daemon.wait_status(lambda status: status["n_steps"] and not status["refusals"])

        status = restart(daemon, kill=True)
        assert (status["dataset"], status["task"], status["operator"]) == (str(other), "stack", "Ann")
        [cut] = ReplayBuffer(other).episodes
        assert (cut.status, cut.task, cut.stages) == ("interrupted", "stack", ["reach", "lift"])
        assert status["in_hand"]["id"] == cut.id

        status = restart(daemon, kill=False)
        assert (status["dataset"], status["task"], status["in_hand"]["id"]) == (
            str(daemon.dataset),
            "pick it",
            first["id"],
        )
        assert any(f"no longer to {other}" in notice["text"] for notice in status["notices"])
        daemon.rig_file.write_text(rig.replace('"pick"', '"place"'))
        assert restart(daemon, kill=False)["task"] == "place", "an edit of the rig file wins"
        for path, words in (("relative", "whole path"), (str(daemon.rig_file), "is a file")):
            with pytest.raises(ControlError, match=words):
                daemon.call("open", path=path)
        daemon.record(steps=3)
    assert daemon.buffer().n_episodes == 2


def test_orders_name_their_episode_and_a_running_daemon_prunes(tmp_path):
    with Daemon(tmp_path) as daemon:
        old = daemon.record(steps=3)["id"]
        daemon.call("discard")
        first, second = (daemon.record(steps=3)["id"] for _ in range(2))
        with pytest.raises(ControlError, match="no longer the last"):
            daemon.call("discard", episode=first)
        with pytest.raises(ControlError, match="came late"):
            daemon.call("discard", expires_ns=time.monotonic_ns())
        running = daemon.start()
        for command in ("discard", "mark", "stop"):
            with pytest.raises(ControlError, match="another is running"):
                daemon.call(command, episode=second)
        assert "Stop the episode first" in daemon.cli("prune", daemon.dataset, first, "--yes").stderr
        daemon.wait_steps(3)
        daemon.call("discard", episode=running)
        assert daemon.call("undo", episode=old)["id"] == old
        assert old in succeeds("discard", old, env=daemon.env).stdout

        succeeds("prune", daemon.dataset, first, "--trash", "--yes", env=daemon.env)
        status = daemon.status()
        assert (status["n_episodes"], status["good_episodes"], status["newest_in_trash"]) == (1, 1, None)
        assert status["devices"]["robot"]["gate"] == "enabled"
        third = daemon.record(steps=3)["id"]
    assert daemon.buffer().episode_ids == [second, third] and verify_dataset(daemon.dataset).problems == []


def test_the_warning_of_unrecorded_driving_ends_with_the_driving():
    watch, second_ns = UnrecordedDriving(), 10**9

    def run(start_s, stop_s, driven):
        told = sum(
            watch.update(s * second_ns, second_ns, driven=driven, recording=False)
            for s in range(start_s, stop_s)
        )
        return told, watch.warning

    assert [run(0, 8, True), run(8, 10, False), run(10, 20, True)] == [(0, False), (0, False), (1, True)]
    assert [run(20, 24, False), run(24, 25, True), run(25, 60, False)] == [(0, False), (0, True), (0, False)]
    assert run(60, 65, True) == (0, False)
