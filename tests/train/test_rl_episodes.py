import json
import subprocess
import sys
import threading
import tracemalloc
from functools import partial

import numpy as np
import pytest

from recorder.store import ReplayBuffer
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout
from recorder.store.labels.editing import update_label
from recorder.store.write.writer import DatasetWriter
from recorder.train import rl
from tests.train.support import make_buffer


def arrays(n, first=0):
    return {"x": np.arange(first, first + n, dtype=float)[:, None], "action": np.ones((n, 2))}


def test_selection_rewards_and_endings_follow_the_records(tmp_path):
    endings = [
        {},
        {"outcome": "failure", "ending": "terminated"},
        {"outcome": "success", "has_rewards": True},
        {},
        {"status": "faulted", "outcome": "success"},
        {"status": "interrupted"},
        {},
        {},
    ]
    data = [{**arrays(n), "reward": np.zeros((n, 1))} for n in [3] * 7 + [1]]
    make_buffer(tmp_path, data, endings)
    update_label(tmp_path, "e3", outcome="success")
    update_label(tmp_path, "e6", excluded=True)
    assert [
        (e.id, e.reward_source, e.rewards.tolist(), e.discounts.tolist()) for e in rl.RLEpisodes(tmp_path)
    ] == [
        ("e0", "none", [0, 0], [1, 1]),
        ("e1", "outcome", [0, 0], [1, 0]),
        ("e2", "stored", [0, 0], [1, 1]),
        ("e3", "outcome", [0, 1], [1, 0]),
    ]
    assert [e.truncated for e in rl.RLEpisodes(tmp_path, keep=lambda r: r.status == "faulted")] == [True]


def test_a_foreign_store_keeps_its_rewards_and_takes_the_users_functions(tmp_path):
    buffer = ReplayBuffer.create()
    buffer.add_episode({**arrays(3), "reward": [9.0, 2, 3]})
    path = buffer.save_to_path(tmp_path / "other.zarr")
    episodes = partial(rl.RLEpisodes, path, pairing="previous")
    assert [(e.rewards.tolist(), e.terminated) for e in episodes()] == [([2, 3], False)]
    (mine,) = episodes(reward=lambda a, record: -a["x"][1:], terminated=lambda record: True)
    assert (mine.rewards.tolist(), mine.discounts.tolist()) == ([-1, -2], [1, 0])
    for reward, message in ((lambda a, r: a["x"], "needs 2 rewards"), (lambda a, r: [0, np.nan], "NaN")):
        with pytest.raises(ValueError, match=message):
            list(episodes(reward=reward)[0])


def test_steps_fit_the_spec_and_stream_in_bounded_memory():
    buffer, n = ReplayBuffer.create(), 200
    buffer.add_episode({**arrays(n), "cam": np.zeros((n, 480, 480, 3), np.uint8)})
    small = rl.RLEpisodes(buffer, image_size=(8, 10))
    seen = small[0].read(0, 1).observation
    assert small.spec["observation"] == {k: rl.Spec(v.shape[1:], v.dtype) for k, v in seen.items()}
    assert (seen["cam"].shape, seen["x"].dtype) == ((1, 8, 10, 3), np.float32)
    tracemalloc.start()
    try:
        order = [t.next_observation["x"].item() for t in rl.transitions(rl.RLEpisodes(buffer))]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert order == list(range(1, n))
    assert peak < 50e6  # the episode is 138 MB


def test_following_gives_each_finished_episode_once_across_discards(tmp_path):
    layout = Layout(10, tuple(ArraySpec(k, v.shape[1:], "float64", "rows", {}) for k, v in arrays(1).items()))
    with DatasetWriter(tmp_path, layout) as writer:

        def begin(name, first):
            about = {"task": "", "operator": "", "rig": {}, "devices": {}, "software_version": ""}
            writer.begin(episode_id=name, started_unix_s=0, **about)
            for x in range(first, first + 3):
                writer.append({"x": np.array([x], float), "action": np.ones(2)}, {})
            writer.checkpoint()

        def finish():
            writer.finish(status="complete", counts={}, warnings=())

        episodes, stop = rl.RLEpisodes(tmp_path), threading.Event()
        live = episodes.follow(stop=stop, idle_s=5, poll_s=0.01)
        begin("a", 0)
        assert list(episodes.follow(idle_s=0)) == []
        finish()
        a = next(live)
        begin("b", 10)
        finish()
        b = next(live)
        writer.discard()
        begin("c", 20)
        finish()
        with pytest.warns(UserWarning, match="b was discarded"):
            assert [t.observation["x"].item() for t in rl.transitions([a, b, next(live)])] == [0, 1, 20, 21]
        with pytest.warns(UserWarning, match="b was discarded"):
            assert set(next(rl.batches(rl.sample_transitions([a, b]), 20)).observation["x"].flat) == {0, 1}
        writer.undo()
        assert b.read().observation["x"].ravel().tolist() == [10, 11, 12]
        stop.set()
        assert list(live) == []


def inspect(*arguments):
    command = [sys.executable, "-c", "from recorder.cli import main; main()", "inspect", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_inspect_compares_the_structure_by_field(tmp_path):
    data, wanted = tmp_path / "data", tmp_path / "wanted.json"
    make_buffer(data, [arrays(3)], [{"outcome": "success"}])
    printed = inspect(data, "--spec", "--json").stdout
    assert json.loads(printed)["spec"]["observation"] == {"x": {"shape": [1], "dtype": "float32"}}
    wanted.write_bytes(printed.replace("\n", "\r\n").encode("utf-8-sig"))
    done = inspect(data, "--spec", "--expect", wanted)
    assert done.returncode == 0 and "matches" in done.stdout and "whole_episodes(episodes, 3)" in done.stdout
    other = {"observation": {"y": {"shape": [None]}}, "action": {"shape": [7], "dtype": "Float64"}}
    wanted.write_text(json.dumps(other))
    done = inspect(data, "--spec", "--expect", wanted)
    assert done.returncode == 1
    assert done.stderr.splitlines()[1:] == [
        "  observation/y: expected, but missing",
        "  observation/x: in the dataset, but not expected",
        "  action: shape is [2], expected [7]",
        "  action: dtype is float32, expected float64",
    ]


def test_inspect_takes_an_image_size_as_export_does(tmp_path):
    make_buffer(tmp_path, [arrays(3) | {"camera_0": np.zeros((3, 16, 16, 3), np.uint8)}], [{}])
    spec = json.loads(inspect(tmp_path, "--spec", "--json", "--image-size", "12x8").stdout)["spec"]
    assert spec["observation"]["camera_0"]["shape"] == [8, 12, 3]
    for wrong, message in (("12", "WIDTHxHEIGHT"), ("0x9", "4096")):
        done = inspect(tmp_path, "--spec", "--image-size", wrong)
        assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not JSON"),
        ('{"obs": {}}', "some of observation"),
        ('{"action": [7]}', "action must be a field"),
        ('{"action": {"shape": 7}}', "list of sizes"),
        ('{"action": {"dtype": "real"}}', "unknown dtype"),
    ],
)
def test_a_bad_structure_file_is_explained(tmp_path, text, message):
    from recorder.store import DatasetError
    from recorder.train.rl.describe import read_expected

    (tmp_path / "wanted.json").write_text(text)
    with pytest.raises(DatasetError, match=message):
        read_expected(tmp_path / "wanted.json")
