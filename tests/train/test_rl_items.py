import numpy as np
import pytest

from recorder.train import rl
from tests.train.support import VECTORS, make_buffer

ACME = VECTORS["acme"]
FIELDS = rl.Step._fields[:5]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The vectors' episodes, through a real dataset. Row 0's action and reward must never show."""
    cases = {name: case for name, case in ACME["episodes"].items() if name != "T4_soft"}
    arrays = [
        {
            "x": np.float32(case["observation"]),
            "action": np.float32([-9, *case["action"]]),
            "reward": np.float32([-9, *case["reward"]]),
            "extra": np.arange(len(case["observation"])) + 49,
        }
        for case in cases.values()
    ]
    endings = [{"has_rewards": True, "ending": "truncated" if "trunc" in n else "terminated"} for n in cases]
    buffer = make_buffer(tmp_path_factory.mktemp("rl") / "data", arrays, endings)
    episodes = dict(zip(cases, rl.RLEpisodes(buffer, ["x"], extras=["extra"]), strict=True))
    # A dataset has no discounts between 0 and 1.
    soft = [*ACME["episodes"]["T4_soft"]["discount"], 0]
    episodes["T4_soft"] = [s._replace(discount=d) for s, d in zip(episodes["T4_term"], soft, strict=True)]
    return lambda case: [episodes[name] for name in case["episodes"]]


def plain(item):
    return {f: (item.observation["x"] if f == "observation" else getattr(item, f)).tolist() for f in FIELDS}


def row(t):
    return [t.observation["x"], t.action, t.reward, t.discount, t.next_observation["x"]]


def test_n_step_transitions_match_acme(stored):
    for case in ACME["nstep"]:
        items = rl.transitions(stored(case), case["n_step"], case["gamma"])
        assert [row(t) + [t.extras["extra"]] * ("extras" in case) for t in items] == case["items"], case


def test_sequences_match_acme(stored):
    for case in ACME["sequence"]:
        settings = case["sequence_length"], case["period"], case["end"]
        if case["period"] > case["sequence_length"] and case["end"] in ("ZERO_PAD", "TRUNCATE"):
            with pytest.raises(ValueError, match="Lower the period"):
                rl.sequences(stored(case), *settings)
        else:
            assert [plain(i) for i in rl.sequences(stored(case), *settings)] == case["items"], case


def test_whole_episodes_match_acme(stored):
    for case in ACME["episode"]:
        items = rl.whole_episodes(stored(case), case["max_sequence_length"], pad=bool(case["padding"]))
        if "error" in case:
            with pytest.raises(ValueError, match="Raise max_length"):
                list(items)
        else:
            assert [plain(i) for i in items] == case["items"], case


def test_n_step_patterns_match_acme(stored):
    for case in ACME["structured_nstep"]:
        items = rl.structured(stored(case), rl.Pattern.n_step("t", case["n_step"]))
        assert [plain(i) for _, i in items] == case["items"], case
        assert [row(t) for t in rl.transitions(stored(case), case["n_step"], case["gamma"])] == case[
            "reduced"
        ]


def test_sequence_patterns_match_acme(stored):
    for case in ACME["structured_sequence"]:
        settings = case["sequence_length"], case["period"], case["end"]
        if "error" in case:
            with pytest.raises(ValueError, match=r"use sequences|Lower the period"):
                rl.Pattern.sequence("t", *settings)
        else:
            items = rl.structured(stored(case), rl.Pattern.sequence("t", *settings))
            assert [plain(i) for _, i in items] == case["items"], case


def test_patterns_fill_several_tables(stored):
    case = ACME["structured_custom"]
    patterns = [
        rl.Pattern("a", lambda s: {"observation": s.observation["x"][-3:], "action": s.action[-1]}),
        rl.Pattern("b", lambda s: s.observation["x"][-1], when=lambda index, is_last: is_last),
    ]
    items = list(rl.structured(stored(case), patterns))
    assert [{k: v.tolist() for k, v in i.items()} for t, i in items if t == "a"] == case["table_a_items"]
    assert [i for t, i in items if t == "b"] == case["table_b_items"]


def test_returns_agree_with_tianshou():
    # Its last case is two episodes that merge for want of a flag, which cannot happen here.
    for case in VECTORS["tianshou"]["nstep"][:-1]:
        episodes = [
            [
                rl.Step(100 * i + t + 1, 0, t + 1, not (t == n - 1 and end == "terminated"), t == 0)
                for t in range(n + 1)
            ]
            for i, (n, end) in enumerate(case["episodes"])
        ]
        items = rl.transitions(episodes, case["n_step"], case["gamma"], short_starts=False)
        returns = [t.reward + case["gamma"] * t.discount * 10 * t.next_observation for t in items]
        assert returns == case["returns"]


def test_samples_are_seeded_and_cover_every_transition(stored):
    episodes = stored({"episodes": ["T5_term", "T2_second"]})

    def draw(seed):
        batch = next(rl.batches(rl.sample_transitions(episodes, 3, 0.5, seed=seed), 60))
        return list(map(tuple, np.transpose(row(batch)).tolist()))

    every = {tuple(map(float, row(t))) for t in rl.transitions(episodes, 3, 0.5, short_starts=False)}
    assert set(draw(0)) == every
    assert draw(0) == draw(0) != draw(1)


def test_shuffling_is_seeded_and_loses_nothing():
    def order(**options):
        return np.concatenate(list(rl.batches(range(50), 8, shuffle=10, **options))).tolist()

    assert order(seed=1) == order(seed=1) != order(seed=2)
    assert sorted(order()) == list(range(50))
    assert len(order(drop_last=True)) == 48


@pytest.mark.parametrize("shared", [False, True])
def test_shifts_move_depth_with_colour_and_are_shared_on_request(shared):
    depth = np.arange(256, dtype=np.uint16).reshape(16, 16)
    seen = {"cam": np.repeat(depth[..., None], 3, -1).astype(np.uint8), "cam_depth": depth, "q": np.ones(3)}
    batch = next(rl.batches([rl.Transition(seen, 0, 0, 1, seen)] * 300, 300, shift=1, shared=shared))
    images = batch.observation["cam"]
    padded = np.pad(depth, 1, "edge")
    allowed = {padded[y : y + 16, x : x + 16].tobytes() for y in range(3) for x in range(3)}
    assert {image.tobytes() for image in batch.observation["cam_depth"]} == allowed
    assert (images[..., 0] == batch.observation["cam_depth"]).all()
    assert (images == batch.next_observation["cam"]).all() == shared
    assert (batch.observation["q"] == 1).all()


def test_a_sequence_has_one_crop_for_all_its_frames():
    frames = np.tile(np.arange(256, dtype=np.uint8).reshape(16, 16, 1), (4, 1, 1, 3))
    batch = next(rl.batches([rl.Step({"cam": frames}, 0, 0, 0, 0)] * 8, 8, crop_size=(10, 12)))
    images = batch.observation["cam"]
    assert images.shape == (8, 4, 10, 12, 3)
    assert (images == images[:, :1]).all() and (images != images[:1]).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rl.transitions([], 0), "n_step"),
        (lambda: rl.transitions([], 1, float("nan")), "gamma"),
        (lambda: rl.sequences([], 3, 1, "pad"), "zero_pad"),
        (lambda: rl.sample_transitions([]), "no episodes"),
        (lambda: rl.Pattern("t", lambda s: s.action[0]), "Count back"),
        (lambda: rl.Pattern("t", lambda s: s.action), "indexed"),
        (lambda: next(rl.batches([np.ones(1), np.ones(2)], 2)), "different shapes"),
        (lambda: next(rl.batches([rl.Step({"q": np.ones(3)}, 0, 0, 0, 0)], 1, shift=2)), "need images"),
    ],
)
def test_bad_settings_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
