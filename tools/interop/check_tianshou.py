"""Real Tianshou buffers on our datasets, and real collectors on running daemons."""

import sys
from pathlib import Path

import numpy as np
import torch
from tianshou import data
from tianshou.algorithm import Algorithm

sys.path.append(str(Path(__file__).parents[2]))

from examples.collect_with_tianshou import STEPS, one_rig, several_rigs
from recorder.train.rl import RLEpisodes, transitions
from recorder.train.tianshou import fill, to_batch
from tests.rig import SMALL_RIG, Daemon, wait_for
from tests.train.support import VECTORS, make_buffer
from tools.interop.snippets import run_python

equal = np.testing.assert_array_equal


def numbered(folder, episodes):
    """As the vectors: obs = 100i + t + 1, act = 100i + t + 11 and rew = t + 1 for transition t."""
    rows = [np.arange(length + 1.0) for length, _ in episodes]
    arrays = [{"x": 100 * i + t + 1, "action": 100 * i + t + 10, "reward": t} for i, t in enumerate(rows)]
    endings = [{"has_rewards": True, "ending": e if e == "terminated" else "truncated"} for _, e in episodes]
    return RLEpisodes(make_buffer(folder, arrays, endings), ["x"])


def refused(words, *arguments, **options):
    try:
        fill(*arguments, **options)
    except ValueError as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"not refused: {words}")


def check_vectors(workdir):
    case = VECTORS["tianshou"]["buffer"]
    episodes, buffer = numbered(workdir / "rows", case["episodes"]), data.ReplayBuffer(case["size"])
    assert fill(buffer, episodes, flatten=True) == 6
    # The vectors' last episode is left open. One of ours always ends.
    expected = case["rows"] | {"truncated": [0, 0, 0, 1, 0, 1], "done": [0, 0, 1, 1, 0, 1]}
    for key, values in expected.items():
        equal(buffer[:][key].ravel(), values, key)
    equal(buffer.next(np.arange(6)), case["next"])
    refused("does not fit", small := data.ReplayBuffer(4), episodes)
    assert len(small) == 0 and fill(small, episodes, overwrite=True) == 6
    refused("ignore_obs_next", data.ReplayBuffer(9, ignore_obs_next=True), episodes)
    refused("goal_fn", data.HERReplayBuffer(9, np.equal, 3), episodes)

    case = VECTORS["tianshou"]["vector"]
    buffer = data.VectorReplayBuffer(case["total_size"], case["buffer_num"])
    fill(buffer, numbered(workdir / "vector", case["episodes"]))
    batch, indices = buffer.sample(0)
    equal((indices, batch.obs.x), (case["indices"], case["obs"]))


def check_n_step_returns(workdir):
    compared = 0
    for index, case in enumerate(VECTORS["tianshou"]["nstep"]):
        episodes, n, gamma = numbered(workdir / f"n{index}", case["episodes"]), case["n_step"], case["gamma"]
        buffer = data.ReplayBuffer(50)
        fill(buffer, episodes)
        batch, indices = buffer.sample(0)
        value = lambda buffer, at: torch.tensor(10 * buffer[at].obs_next.x)  # noqa: E731
        theirs = Algorithm.compute_nstep_return(batch, buffer, indices, value, gamma, n).returns.ravel()
        longest = {}
        for step in sorted(
            transitions(episodes, n_step=n, gamma=gamma), key=lambda t: t.next_observation["x"]
        ):
            longest[float(step.observation["x"])] = (
                step.reward + gamma * step.discount * 10 * step.next_observation["x"]
            )
        np.testing.assert_allclose([longest[x] for x in sorted(longest)], theirs, rtol=1e-6)
        if all(ending != "open" for _, ending in case["episodes"][:-1]):  # else upstream merged two episodes
            np.testing.assert_allclose(theirs, case["returns"], rtol=1e-6)
            compared += 1
    assert compared >= 6


def check_recorded(workdir):
    expected, episodes = np.load(workdir / "expected.npz"), RLEpisodes(workdir / "dataset")
    ends = expected["episode_ends"]
    rows = np.delete(np.arange(ends[-1]), ends - 1)
    size = 2 * len(rows)
    for buffer in (
        data.ReplayBuffer(size),
        data.VectorReplayBuffer(size * 2, 2),
        data.PrioritizedReplayBuffer(size, 0.6, 0.4),
    ):
        assert fill(buffer, episodes) == len(rows)
        batch = buffer[buffer.sample_indices(0)]
        equal(batch.obs.camera_0, expected["camera_0"][rows])
        equal(batch.obs_next.robot_eef_pose, expected["robot_eef_pose"][rows + 1].astype(np.float32))
        equal(batch.act, expected["action"][rows + 1].astype(np.float32))
        equal(batch.terminated, np.isin(rows + 2, ends))
        assert not batch.truncated.any() and batch.rew.sum() == len(ends) and len(buffer.sample(8)[0]) == 8
    assert not to_batch(episodes[0]).hasnull()

    def reward(achieved, desired):
        return -1.0 * (np.linalg.norm(achieved - desired, axis=-1) > 0.005)

    np.random.seed(0)
    buffer = data.HERReplayBuffer(size, reward, horizon=int(np.diff(ends, prepend=0).max()))
    goals = lambda seen: (seen["robot_eef_pose"][:, :2], [9, 9])  # noqa: E731
    fill(buffer, RLEpisodes(workdir / "dataset", ["robot_eef_pose"]), flatten=True, goal_fn=goals)
    assert set(buffer.rew[: len(rows)]) == {-1}
    batch, _ = buffer.sample(0)
    assert (batch.obs.desired_goal != 9).any() and (batch.rew == 0).any()
    equal(batch.rew, reward(batch.obs_next.achieved_goal, batch.obs.desired_goal))


def until_ready(client):
    wait_for(lambda: not client.status()["refusals"])


def check_collectors(workdir):
    rig, options = SMALL_RIG.replace("[dataset]", "[dataset]\nrate_hz = 10"), {"reset_fn": until_ready}
    with Daemon(workdir / "a", rig) as first, Daemon(workdir / "b", rig) as second:
        for daemon in (first, second):
            daemon.call("jog")  # retires the scripted operator
            daemon.when_ready("enable")
        steps, lengths = [], []
        hooks = {
            "on_step_hook": lambda _, batch: steps.append(batch),
            "on_episode_done_hook": lambda e: lengths.append(len(e)),
        }
        collector = one_rig(first.runtime, options, **hooks)
        assert collector.collect(n_step=STEPS).n_collected_steps == STEPS
        stats = collector.collect(n_episode=2)
        collector.env.close()
        assert (len(steps), lengths, list(stats.lens)) == (3 * STEPS, [STEPS] * 3, [STEPS] * 2)
        recorded, collected = RLEpisodes(first.dataset, ["robot_eef_pose"]), collector.buffer[:]
        assert [episode.truncated for episode in recorded] == [True] * 3
        np.testing.assert_allclose(
            [episode.rewards.sum() for episode in recorded][1:], stats.returns, rtol=1e-5
        )
        stored = data.Batch.cat([to_batch(episode, flatten=True) for episode in recorded])
        stored = stored[stored.rew != 0]  # on a slow day the dataset also has steps between the collector's
        equal(stored.obs_next, collected.obs_next)
        equal(stored.act, collected.info.action.astype(np.float32))
        equal(stored.truncated, collected.truncated)
        assert (np.diff(stored.act[:, 2]) > 0).all()

        collector = several_rigs([first.runtime, second.runtime], options)
        stats = collector.collect(n_episode=4)
        collector.env.close()
        assert stats.n_collected_episodes >= 4 and set(stats.lens) == {STEPS}
        assert collector.buffer.act.shape[1:] == (6,) and all(len(ring) for ring in collector.buffer.buffers)
        assert len(RLEpisodes(first.dataset)) > 3 and len(RLEpisodes(second.dataset)) > 0


def check_manual(workdir):
    names = run_python("docs/tianshou.md", workdir / "home")
    assert len(names["buffer"]) == names["episodes"].n_transitions > 0


if __name__ == "__main__":
    for check in (check_vectors, check_n_step_returns, check_recorded, check_collectors, check_manual):
        check(Path(sys.argv[1]))
        print(f"{check.__name__}: OK")
