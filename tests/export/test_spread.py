"""Every statistic that a trainer gets from us is safe to divide by."""

import json

import numpy as np
import pytest

from recorder.export.formats.lerobot.stats import Stats
from recorder.export.formats.lerobot.widening import Widened
from recorder.export.run import export_dataset
from recorder.store import ReplayBuffer
from recorder.train import LinearNormalizer
from tests.export.test_lerobot_v2 import constants

NOISE = np.random.default_rng(0).normal(0, 2e-5, 1000)
COLUMNS = {
    "moving": np.linspace(0, 1, 1000),
    "rare": np.r_[np.zeros(998), 0.1, 0.5] + NOISE,
    "seldom": np.r_[np.zeros(950), np.ones(50)],
    "noisy": 3 + NOISE,
    "constant": np.full(1000, 0.25),
}
ROWS = np.column_stack(list(COLUMNS.values()))
SEEN = np.vstack([ROWS, ROWS[0] + [0, 0, 0, 0.01, 0.01]])  # a running arm never rests quite where it did


def export(tmp_path, kind):
    pytest.importorskip("pyarrow", reason="needs the lerobot extra")
    buffer = ReplayBuffer.create(tmp_path / "in", rate_hz=10)
    for _ in range(2):
        buffer.add_episode({"action": ROWS, "state": ROWS}, task="rest")
    return " ".join(export_dataset(tmp_path / "in", kind, tmp_path / "out", quiet=True)["notes"])


def assert_safe(stats):
    stats = {name: np.array(values) for name, values in stats.items()}
    assert np.abs((SEEN - stats["mean"]) / stats["std"]).max() < 10.01
    for low, high in (("min", "max"), ("q01", "q99"), ("q10", "q90")):
        if low in stats:
            assert np.abs(2 * (SEEN - stats[low]) / (stats[high] - stats[low]) - 1).max() < 1.3
    np.testing.assert_allclose(stats["mean"], ROWS.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(stats["std"][0], ROWS[:, 0].std(), rtol=1e-6)


@pytest.mark.parametrize("kind", ["lerobot", "lerobot-v2"])
def test_lerobots_statistics_keep_every_normalised_value_small(tmp_path, kind):
    notes, meta = export(tmp_path, kind), tmp_path / "out/meta"
    whole = json.loads((meta / "stats.json").read_text())
    assert whole["action"]["q10"][0] == pytest.approx(0.1, abs=1e-3)
    assert "In action, these columns hardly move: 1, 3, 4." in notes
    for name in ("action", "observation.state"):
        assert_safe(whole[name])
    # LeRobot makes the whole's statistics again from each episode's.
    if kind == "lerobot-v2":
        first = json.loads((meta / "episodes_stats.jsonl").read_text().splitlines()[0])["stats"]["action"]
    else:
        row = (
            pytest.importorskip("pyarrow.parquet").read_table(next(meta.glob("episodes/*/*"))).to_pylist()[0]
        )
        first = {name: row[f"stats/action/{name}"] for name in whole["action"]}
    assert_safe(first)


def test_one_move_in_many_episodes_is_safe_once_lerobot_has_merged_their_statistics(tmp_path):
    pytest.importorskip("pyarrow", reason="needs the lerobot extra")
    buffer, rows = ReplayBuffer.create(tmp_path / "in", rate_hz=10), np.zeros((40, 50, 2))
    rows[0, -1, 0], rows[::2, :, 1] = 0.5, 1
    for episode in rows:
        buffer.add_episode(
            {"action": episode, "state": episode, "top": np.full((50, 16, 16, 3), 90, np.uint8)}
        )
    export_dataset(tmp_path / "in", "lerobot-v2", out := tmp_path / "out", quiet=True)
    lines = (out / "meta/episodes_stats.jsonl").read_text().splitlines()
    mean, std, top = (
        np.array([json.loads(line)["stats"]["action"][name] for line in lines])
        for name in ("mean", "std", "max")
    )
    merged = np.sqrt((std**2).mean(axis=0) + mean.var(axis=0))
    assert 0.5 / merged[0] < 10.1
    # The other column rests in each episode, but moves between them.
    assert (merged[1], top[:, 1].max()) == (0.5, 1)
    assert constants(out, "REACHES") == {"state": (0.5, 0), "actions": (0.5, 0)}


def test_a_resting_column_in_degrees_gets_the_same_angle_of_room():
    (stats := Stats(2, random=np.random.default_rng(0))).add(np.c_[NOISE, np.degrees(NOISE)])
    whole = Widened({"action": stats.summary()}, {"action": (1, np.degrees(1))}).whole["action"]
    for name in ("min", "max", "std", "q01", "q99"):
        assert whole[name][1] == pytest.approx(np.degrees(whole[name][0]))


def test_the_column_that_diffusion_policy_would_stretch_is_named(tmp_path):
    assert "only noise: action[3], state[3]." in export(tmp_path, "diffusion-policy")


@pytest.mark.parametrize("options", [{}, {"mode": "gaussian"}, {"mode": "gaussian", "fit_offset": False}])
def test_our_normalizer_keeps_every_value_small(options):
    rows = np.c_[ROWS, 3 + 10 * NOISE]
    normalizer = LinearNormalizer().fit(rows, **options)
    seen = np.c_[SEEN, np.r_[rows[:, -1], 3]]
    assert np.abs(normalizer.normalize(seen)).max() < 10.01
    np.testing.assert_allclose(normalizer.unnormalize(normalizer.normalize(seen)), seen, atol=1e-5)
