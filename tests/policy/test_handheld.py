"""Takes of a handheld gripper, from the real daemon through an export to a simulated arm."""

import json
import threading
import time
from pathlib import Path

import msgspec
import numpy as np
import pyarrow.parquet
import pytest

from recorder.bus.control import ControlError
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.policy import PolicyEpisode, PolicyError, run_policy
from recorder.policy.matching import read_contract
from recorder.store import ReplayBuffer
from recorder.store.quality import UNTRACKED
from recorder_drivers.sim.world.handheld import carried
from tests.headset.page import AHEAD, Started, Visitor, controller
from tests.policy.support import Server, enabled
from tests.rig import (
    PATIENT,
    PATIENT_DATASET,
    PATIENT_SAFETY,
    SIM_ARM,
    SMALL_CAMERA,
    Daemon,
    recorder,
)
from tests.vision.support import matrix

DATASET = f"[dataset]\n{PATIENT_DATASET}\n"
FINGERTIPS = [0.02, 0.05, 0.1, 0, 0, 0.7]
pytestmark = pytest.mark.slow


def camera(mount, name="wrist"):
    return f'[devices.{name}]\n{SMALL_CAMERA}\nmount = "{mount}"\n'


def tracker(name, keys=""):
    return f'[devices.{name}]\ndriver = "sim-tracker"\nfingertips = {FINGERTIPS}\n{PATIENT}\n{keys}\n'


def arm(name, keys=""):
    return f"[devices.{name}]\n{SIM_ARM}\ngripper = true\n{keys}\n[devices.{name}.safety]\n{PATIENT_SAFETY}\n"


def take(daemon, steps):
    """A machine that stalls leaves a gap in the tracking, and the recorder is right to flag that."""
    for _ in range(5):
        verdict = daemon.record(steps)
        if not any("not tracked" in text for text in verdict["warnings"]):
            return verdict["id"]
        daemon.call("discard")
    raise AssertionError(verdict)


@pytest.fixture(scope="module")
def takes(tmp_path_factory):
    """A good take, one that loses its tracking, and one that is recentred."""
    folder, seen = tmp_path_factory.mktemp("handheld"), {}
    faults = ", ".join(f'{{ kind = "{k}", while_file = "{folder / k}" }}' for k in ("lost", "recentre"))
    keys = f'gripper_width_m = 0.07\nbuttons = {{ b = "disable" }}\nsim.faults = [{faults}]'
    with Daemon(folder, DATASET + tracker("hand", keys) + camera("hand")) as daemon:
        seen["good"] = take(daemon, 60)
        for fault in ("lost", "recentre"):
            seen[fault] = daemon.start()
            daemon.wait_steps(3)
            (folder / fault).touch()
            daemon.wait_status(lambda s: "not be trained on" in s["notices"][-1]["text"])
            daemon.call("stop", outcome="success")
            if fault == "lost":
                with pytest.raises(ControlError, match="hand lost its tracking"):
                    daemon.call("start")
                (folder / fault).unlink()
    return daemon.dataset, seen


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with enabled(tmp_path_factory.mktemp("arm"), DATASET + arm("robot") + camera("robot")) as both:
        yield both


def exported(dataset, out, format_name, **options):
    """The manifest, and the actions as a trainer would find them."""
    manifest = export_dataset(dataset, format_name, out, ExportOptions(**options), quiet=True)
    if format_name == "umi":
        return manifest, ReplayBuffer(out / "dataset.zarr.zip")["action"][:]
    return manifest, np.array(pyarrow.parquet.read_table(out / "data")["action"].to_pylist())


def furthest_m(points, path):
    """Of the points, from the line through a path."""
    starts, legs = path[:-1], np.diff(path, axis=0)
    offsets = points[:, None] - starts
    shares = np.clip((offsets * legs).sum(-1) / np.maximum((legs**2).sum(-1), 1e-18), 0, 1)
    return np.linalg.norm(offsets - shares[..., None] * legs, axis=-1).min(axis=1).max()


def matrices(poses):
    return np.array([matrix(pose) for pose in poses])


def served_back(daemon, client, export, actions):
    """The episode in which the arms were given the whole take at once, and the first request."""
    chunk = np.vstack([actions[[0] * 30], actions])

    def answer(_):
        return None if server.requests[1:] and server.closing.wait(30) else chunk

    with Server(answer) as server:
        verdict = run_policy(client, server.url, export=export, seconds=len(chunk) / 30 + 1)
    assert verdict["status"] == "complete", verdict
    return daemon.buffer().get_episode(-1), server.requests[0]


def test_a_take_holds_the_fingertips_motion_and_only_a_tracked_one_is_exported(takes, tmp_path):
    buffer, ids = ReplayBuffer(takes[0]), takes[1]
    truth = matrices([carried(at_s)[0] for at_s in np.arange(0, 3.81, 0.01)]) @ matrix(FINGERTIPS)
    start = matrix(buffer.episodes[0].metadata["handheld_starts"]["hand"])
    stored = start @ matrices(buffer.get_episode(0)["action"][:, :6])
    assert (
        furthest_m(stored[:, :3, 3], truth[:, :3, 3]) < 2e-4 and np.ptp(stored[:, :3, 3], axis=0).max() > 0.04
    )
    column = buffer.quality["flags"].attrs["columns"].index("hand")
    flags = [buffer.quality["flags"][buffer.get_episode_slice(at)][:, column] & UNTRACKED for at in range(3)]
    assert [each.any() for each in flags] == [False, True, True]
    manifest, _ = exported(takes[0], tmp_path, "umi")
    assert manifest["left_out"] == dict.fromkeys([ids["lost"], ids["recentre"]], "with lost tracking")
    assert recorder("verify", takes[0]).returncode == 0


def test_aligning_again_keeps_the_frame(takes, tmp_path):
    _, before = exported(takes[0], tmp_path / "before", "umi")
    _, after = exported(takes[0], tmp_path / "after", "umi", latency_s={"wrist": -0.3})
    assert furthest_m(after[:-10, :3], before[:, :3]) < 5e-4


@pytest.mark.parametrize("format_name", ["umi", "lerobot"])
def test_a_take_that_is_served_back_is_reproduced_from_where_the_arm_stands(
    takes, rig, tmp_path, format_name
):
    shown = ReplayBuffer(takes[0]).get_episode(0)["action"]
    ran, request = served_back(*rig, tmp_path, exported(takes[0], tmp_path, format_name)[1])
    tools = matrices(ran["robot_eef_pose"])
    wanted = tools[0] @ matrices(shown[:, :6])
    paths = tools[:, :3, 3], wanted[:, :3, 3]
    assert max(furthest_m(*paths), furthest_m(*paths[::-1])) < 0.002
    np.testing.assert_allclose(tools[-1], wanted[-1], atol=0.002)
    np.testing.assert_allclose(tools[:20], tools[[0] * 20], atol=2e-4)  # no jump at the start
    assert (1 - ran["action"][-1, 6]) * 0.085 == pytest.approx((1 - shown[-1, 6]) * 0.07, abs=1e-4)
    names = ["robot0_eef_pos", "robot0_eef_rot_axis_angle"] if format_name == "umi" else ["observation.state"]
    np.testing.assert_allclose(np.hstack([request[name] for name in names])[:6], 0, atol=1e-3)
    rig[1].home()
    rig[0].wait_status(lambda status: not status["devices"]["robot"]["homing"])


def test_an_arm_is_not_moved_by_what_does_not_fit_it(takes, rig, tmp_path):
    daemon, client = rig
    _, actions = exported(takes[0], tmp_path, "umi")
    contract, before = read_contract(tmp_path), daemon.device("robot")["pose"]
    level = {"hand": msgspec.structs.replace(contract.handheld["hand"], start_ups=((1.0, 0.0, 0.0),))}
    with pytest.raises(PolicyError, match="robot is tilted 90° from how any take began"):
        PolicyEpisode(client, msgspec.structs.replace(contract, handheld=level)).start("tilted")
    with Server(lambda _: actions + np.eye(7)[0] * 0.6) as server:
        assert (
            "far outside all that the export holds"
            in run_policy(client, server.url, export=tmp_path, seconds=3)["reason"]
        )
    assert "count from its own start" in daemon.cli("replay", takes[0], takes[1]["good"], "--yes").stderr
    np.testing.assert_allclose(daemon.device("robot")["pose"][:3], before[:3], atol=1e-4)
    client.settings["wrist"]["mount"] = None
    with pytest.raises(PolicyError, match='must be on the arm, with mount = "robot"'):
        PolicyEpisode(client, contract)
    client.settings["wrist"]["mount"] = "robot"


def test_a_report_says_which_takes_an_arm_could_not_follow(takes, rig, tmp_path):
    """The arm is read through a daemon that holds it, or else directly."""
    page, slow = tmp_path / "report.html", tmp_path / "slow.toml"
    said = rig[0].cli("report", takes[0], "--out", page, "--config", rig[0].rig_file)
    assert "could follow 1 of 1 tracked take" in said.stdout, said.stderr
    slow.write_text(arm("robot") + "max_speed_m_s = 0.02\n")
    said = recorder(
        "report", takes[0], "--out", page, "--config", slow, env={"RECORDER_RUNTIME_DIR": str(tmp_path)}
    )
    assert f"{takes[1]['good']}: robot could not follow from step" in said.stdout, said.stderr
    assert "faster than its 0.02 m/s" in page.read_text()


def test_two_grippers_share_a_frame_for_umi_and_run_on_two_arms(tmp_path):
    cameras = camera("left", "left_wrist") + camera("right", "right_wrist")
    with Daemon(tmp_path / "hands", DATASET + tracker("left") + tracker("right") + cameras) as hands:
        take(hands, 30)
    _, actions = exported(hands.dataset, tmp_path / "umi", "umi")
    starts, own = hands.buffer().episodes[0].metadata["handheld_starts"], hands.buffer()["action"][:]
    left, right = (
        matrix(starts[name]) @ matrices(own[:, at : at + 6]) for name, at in (("left", 0), ("right", 7))
    )
    between = np.linalg.inv(matrices(actions[:, :6])) @ matrices(actions[:, 7:13])  # as UMI's loader has it
    np.testing.assert_allclose(between, np.linalg.inv(left) @ right, atol=1e-5)
    arms = arm("left", "base_pose = [0, 0, 0, 0, 0, 0]") + arm("right", "base_pose = [1.2, 0, 0, 0, 0, 0.5]")
    with enabled(tmp_path / "arms", DATASET + arms + cameras) as (daemon, client):
        with pytest.raises(PolicyError, match=r"beside left, the tool of right is [\d.]+ m from where"):
            PolicyEpisode(client, tmp_path / "umi").start("apart")
        episode = PolicyEpisode(client, tmp_path / "umi", changed_rig=True)
        episode.start("apart")
        seen, tools = (
            episode.observe(),
            [matrix(episode.seen[f"{n}_eef_pose"][-1]) for n in ("left", "right")],
        )
        episode.stop()
        np.testing.assert_allclose(
            matrix(np.r_[seen["robot1_eef_pos"], seen["robot1_eef_rot_axis_angle"]]),
            np.linalg.inv(tools[0]) @ matrix([1.2, 0, 0, 0, 0, 0.5]) @ tools[1],
            atol=1e-3,
        )
        ran, _ = served_back(
            daemon, client, tmp_path / "own", exported(hands.dataset, tmp_path / "own", "lerobot")[1]
        )
    for name, at in (("left", 0), ("right", 7)):
        first, last = matrices(ran[f"{name}_eef_pose"][[0, -1]])
        np.testing.assert_allclose(last, first @ matrix(own[-1, at : at + 6]), atol=0.002)


def test_a_headsets_controller_is_a_handheld_gripper(tmp_path):
    """It rises steadily, and its frames come in bursts, 150 ms apart, as over Wi-Fi."""
    rig = (Path(__file__).parents[2] / "config/handheld.toml").read_text().partition("[devices.hand]")[2]
    rig = rig.replace('"sim-tracker"', f'"webxr"\n{PATIENT}').replace('driver = "sim-camera"', SMALL_CAMERA)
    done, resets = threading.Event(), [0]

    def wear(link):
        began_s, number = time.monotonic(), 0
        while not done.wait(0.15 if number % 40 < 2 else 0.005):
            while (at_s := number / 90) < time.monotonic() - began_s:
                hand, number = controller((0, 1 + 0.1 * at_s, 0), trigger=0.25), number + 1
                link.send(
                    json.dumps({"time_ms": at_s * 1e3, "resets": resets[0], "forward": AHEAD, "right": hand})
                )

    with (
        Started(tmp_path, f"{DATASET}[headset]\nport = 0\n[devices.hand]{rig}") as daemon,
        Visitor(daemon).connect() as link,
    ):
        (wearer := threading.Thread(target=wear, args=[link])).start()
        try:
            take(daemon, 45)
            daemon.start()
            daemon.wait_steps(3)
            resets[0] = 1
            daemon.wait_status(lambda status: "not be trained on" in json.dumps(status["notices"]))
            daemon.call("stop")
        finally:
            done.set()
            wearer.join()
    first = daemon.buffer().get_episode(0)
    risen_m = 0.1 * (first["timestamp"] - first["timestamp"][0])
    np.testing.assert_allclose(
        first["action"], np.outer(risen_m, np.eye(7)[2]) + np.eye(7)[6] / 4, atol=0.002
    )
    assert daemon.buffer().episodes[1].counts["untracked_steps"]["hand"]
