"""A rig with an arm, a hand and a base, from recording to a served policy."""

import json
import time

import numpy as np
import pytest

from recorder.client.rollout import Rollout
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.policy import evaluate, run_policy
from recorder.store import ReplayBuffer
from tests.policy.support import RIG, Server, enabled
from tests.rig import PATIENT, PATIENT_SAFETY, wait_for

pq = pytest.importorskip("pyarrow.parquet")
pytestmark = pytest.mark.slow
ACTUATORS = "".join(
    f'[devices.{name}]\ndriver = "sim-{name}"\n{PATIENT}\n[devices.{name}.safety]\n{PATIENT_SAFETY}\n'
    for name in ("hand", "base")
)
HAND, BASE = slice(7, 23), slice(23, 26)
GRASP, SPEEDS = np.linspace(0.1, 0.4, 16), np.array([0.1, -0.05, 0.2])


def episode(daemon, index=-1):
    buffer = ReplayBuffer(daemon.dataset)
    return buffer.get_episode(index % buffer.n_episodes)


def way_of(steps):
    """How far the base went on each of its axes."""
    return np.diff(steps["timestamp"]) @ steps["base_velocity"][1:]


def wait_until_the_base_stands(client):
    wait_for(lambda: np.abs(client.observe()["base_velocity"]).max() < 1e-3, "the base to stop")


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """In its one episode the arm rises, the hand closes, and the base is still driving at the end."""
    folder = tmp_path_factory.mktemp("parts")
    with enabled(folder, RIG + ACTUATORS) as (daemon, client):
        start = client.observe(after_s=time.monotonic())["action"][-1]
        end = start + np.r_[0, 0, 0.03, 0, 0, 0, 0, GRASP, SPEEDS]
        daemon.wait_status(lambda status: not status["refusals"])
        client.take_control()
        client.start_episode("fetch")
        actions = np.vstack([np.linspace(start, end, 30), np.tile(end, (180, 1))])
        times_s = time.monotonic() + 0.5 + np.arange(len(actions)) / 30
        client.schedule(actions, times_s, skip_late=True)
        client.observe(after_s=times_s[60])
        client.stop_episode("success")
        wait_until_the_base_stands(client)  # once the plan has run out, although the client has control
        client.release_control()
        options = ExportOptions(driven_by="any")
        export_dataset(daemon.dataset, "lerobot", folder / "export", options, quiet=True)
        yield daemon, client, folder / "export", end


def test_it_records_each_part_and_no_invented_array(shown):
    daemon, _, _, end = shown
    steps = episode(daemon, 0)
    assert {key for key in steps if key.startswith(("hand", "base"))} == {"hand_fingers", "base_velocity"}
    assert steps["action"][-1] == pytest.approx(end, abs=1e-3)
    assert steps["hand_fingers"][-1] == pytest.approx(GRASP, abs=1e-3)
    assert steps["base_velocity"][-1] == pytest.approx(SPEEDS, abs=1e-3)
    parts = ReplayBuffer(daemon.dataset)["action"].attrs["parts"]
    assert [part["kind"] for part in parts] == ["pose", "gripper", "joints", "velocity"]


def test_lerobot_gets_the_recorded_values_under_the_drivers_names(shown):
    daemon, _, export, _ = shown
    steps, table = episode(daemon, 0), pq.read_table(next(export.glob("data/*/*.parquet")))
    state = np.hstack(
        [steps[k] for k in ("robot_eef_pose", "robot_gripper", "hand_fingers", "base_velocity")]
    )
    features = json.loads((export / "meta/info.json").read_text())["features"]
    for name, values in (("action", steps["action"]), ("observation.state", state)):
        np.testing.assert_array_equal(table[name].to_pylist(), values.astype(np.float32))
        names = features[name]["names"]
        assert names[6:9] == ["robot_gripper", "hand_index_0", "hand_index_1"]
        assert names[22:] == ["hand_thumb_3", "base_x", "base_y", "base_yaw"]


def test_a_replay_drives_as_far_and_then_stops(shown):
    daemon, client, _, end = shown
    daemon.when_ready("start")
    replayed = daemon.cli("replay", daemon.dataset, ReplayBuffer(daemon.dataset).episode_ids[0], "--yes")
    assert replayed.returncode == 0, replayed.stderr
    wait_until_the_base_stands(client)
    daemon.call("stop")
    assert [line.partition(":")[0] for line in replayed.stdout.splitlines()[1:]] == ["robot", "hand", "base"]
    first, again = episode(daemon, 0), episode(daemon)
    assert again["action"][-1] == pytest.approx([*end[:23], 0, 0, 0], abs=2e-3)
    assert again["hand_fingers"].min(axis=0) == pytest.approx(0, abs=0.01), "it went to the start first"
    # The episode ends at speed, so the replay adds the way that the base needs to stop.
    assert way_of(again) == pytest.approx(way_of(first), rel=0.3)


def test_a_served_policy_moves_every_part_and_the_base_stops_with_it(shown):
    daemon, client, export, end = shown
    goal = end + np.r_[0.02, [0] * 6, GRASP[::-1] - GRASP, -SPEEDS / 2]

    def has_arrived(seen):
        state = np.r_[seen["robot_eef_pose"][-1, :3], seen["hand_fingers"][-1], seen["base_velocity"][-1]]
        return "success" if np.abs(state - np.r_[goal[:3], goal[7:]]).max() < 2e-3 else None

    with Server(lambda _: np.tile(goal, (20, 1))) as server:
        verdict = run_policy(client, server.url, export=export, outcome_fn=has_arrived, seconds=30)
    assert verdict["outcome"] == "success"
    assert server.requests[0]["observation.state"][HAND] == pytest.approx(
        episode(daemon)["hand_fingers"][0], abs=0.01
    )
    wait_until_the_base_stands(client)
    assert client.observe()["action"][-1, HAND] == pytest.approx(GRASP[::-1], abs=2e-3)


def test_a_policy_that_turns_the_base_in_degrees_moves_nothing(shown):
    _, client, export, end = shown
    wait_until_the_base_stands(client)
    with Server(lambda _: [np.r_[end[:25], 11.5]]) as server:
        verdict = run_policy(client, server.url, export=export, seconds=30)
        assert "yaw is 11.5" in verdict["reason"] and "degrees a second" in verdict["reason"]
    assert not client.observe()["action"][-1, BASE].any()


def test_each_trial_begins_with_the_hand_as_it_was_shown(shown, tmp_path):
    daemon, client, export, end = shown
    with Server(lambda _: np.tile(np.r_[end[:23], 0, 0, 0], (20, 1))) as server:
        began = []
        evaluate(
            client,
            {"a": server.url},
            1,
            export=export,
            out=tmp_path / "trials",
            reset_fn=lambda _: began.append(client.observe()["action"][-1, HAND]),
            outcome_fn=lambda seen: "success" if seen["hand_fingers"][-1, -1] > 0.1 else None,
        )
    assert began[0] == pytest.approx(episode(daemon, 0)["hand_fingers"][0], abs=0.01)


def test_an_environment_drives_a_base_with_no_arm_one_step_at_a_time(tmp_path):
    with enabled(tmp_path, RIG[: RIG.index("[devices.robot]")] + ACTUATORS) as (daemon, client):
        rollout = Rollout(daemon.runtime, record=False)
        low, high = rollout.action_bounds()
        assert low == pytest.approx([*[-0.3] * 16, *-high[16:]]) and high[:16] == pytest.approx(1.6)
        rollout.reset()
        wait_for(lambda: rollout.step([*[0] * 16, *SPEEDS]).observation["base_velocity"][0] > 0.099)
        rollout.close()
        wait_until_the_base_stands(client)
