"""Against outputs recorded from Diffusion Policy's own code."""

import numpy as np
import pytest

from recorder.train import LinearNormalizer, SequenceSampler, downsample_mask, get_val_mask, usable_mask
from tests.train.support import VECTORS, make_buffer

DP = VECTORS["diffusion_policy"]


def close(actual, expected):
    np.testing.assert_allclose(actual, np.array(expected, float), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("case", DP["sampler"])
def test_sampler_vectors(case, tmp_path):
    dtype = case.get("dtype", "float32")
    episodes = [{"x": np.arange(n, dtype=dtype) + 10 * (i + 1)} for i, n in enumerate(case["lengths"])]
    buffer = make_buffer(tmp_path, episodes)
    options = {
        k: case[k] for k in ("sequence_length", "pad_before", "pad_after", "episode_mask") if k in case
    }
    if "error" in case:
        with pytest.raises(ValueError, match=r"window|sequence_length"):
            SequenceSampler(buffer, **options)
        return
    sampler = SequenceSampler(
        buffer, key_first_k={"x": case["first_k"]} if "first_k" in case else None, **options
    )
    assert sampler.indices.tolist() == case["indices"]
    close([sample["x"] for sample in sampler], case["samples"])
    close(sampler.sample_batch(range(len(sampler)))["x"].ravel(), np.array(case["samples"], float).ravel())


def test_mask_vectors():
    for case in DP["get_val_mask"]:
        arguments = case["n_episodes"], case["val_ratio"], case["seed"]
        if "error" in case["true_at"]:
            with pytest.raises(ValueError, match="no episodes"):
                get_val_mask(*arguments)
        else:
            assert np.flatnonzero(get_val_mask(*arguments)).tolist() == case["true_at"]
    for case in DP["downsample_mask"]:
        assert (
            np.flatnonzero(downsample_mask(case["mask"], case["max_n"], case["seed"])).tolist()
            == case["true_at"]
        )


# Where upstream gives NaN or zeros for all, by case: our result, or None for a refusal.
DELIBERATE = {9: [[0, 0]], 10: [-1, 0, 1], 14: None}


@pytest.mark.parametrize("index", range(len(DP["normalizer"])))
def test_normalizer_vectors(index):
    case = DP["normalizer"][index]
    data = np.array(case["data"], np.float32)
    if DELIBERATE.get(index, ()) is None:
        with pytest.raises(ValueError, match="NaN"):
            LinearNormalizer().fit(data, **case["kwargs"])
        return
    normalizer = LinearNormalizer().fit({"x": data}, **case["kwargs"])
    normalized = normalizer.normalize({"x": data})
    close(normalized["x"], DELIBERATE.get(index, case["normalized"]))
    close(normalizer.unnormalize(normalized)["x"], data)
    if index not in DELIBERATE:
        close(normalizer.params["x"]["scale"], case["scale"])
        close(normalizer.params["x"]["offset"], case["offset"])
        for name, values in case["stats"].items():
            close(normalizer.params["x"][f"input_stats.{name}"], [value or 0 for value in values])


def test_a_normalizer_is_saved_under_upstreams_names_and_refuses_what_it_was_not_fitted_on(tmp_path):
    case = DP["normalizer_misc"]
    LinearNormalizer().fit(case["fit_on"]).save(tmp_path / "saved")
    normalizer = LinearNormalizer.load(tmp_path / "saved")
    assert sorted(normalizer.state_dict()) == case["state_dict_keys"]
    close(normalizer.normalize({"action": case["outside_input"]})["action"], case["outside_output"])
    for wrong in ({"other": [1, 2, 3]}, [1, 2, 3]):
        with pytest.raises(KeyError, match="action"):
            normalizer.normalize(wrong)
    with pytest.raises(ValueError, match="3 channels"):
        normalizer.normalize({"action": np.zeros((3, 2))})


def test_unix_times_keep_their_precision():
    times = np.array([[1700000000.0], [1700000010.0]])
    close(LinearNormalizer().fit(times).normalize(times), [[-1], [1]])


def test_only_usable_episodes_are_sampled_unless_asked(tmp_path):
    episodes = [{"cam": np.full((3, 40, 40, 3), i, np.uint8), "x": np.full(3, i)} for i in range(4)]
    buffer = make_buffer(
        tmp_path, episodes, [{}, {"outcome": "failure"}, {"status": "faulted"}, {"absent": ["cam"]}]
    )
    assert usable_mask(buffer, ["x"], keep_failures=True).tolist() == [True, True, False, True]
    assert not next(SequenceSampler(tmp_path, 2, pad_before=1).batches(9))["cam"].any()
    sampler = SequenceSampler(buffer, 2, episode_mask=[True] * 4, key_first_k={"cam": 1})
    batches = list(sampler.batches(3, seed=5))
    seen = np.concatenate([batch["x"] for batch in batches])[:, 0]
    assert sorted(seen) == [0, 0, 1, 1, 2, 2, 3, 3] and list(seen) != sorted(seen)
    assert (batches[0]["cam"][:, :, 0, 0, 0] == batches[0]["x"] * [1, 0]).all()
    short = SequenceSampler(buffer, 3, pad_before=1, episode_mask=[0, 1, 0, 0], key_length={"cam": 2})[0]
    assert (short["cam"].shape, short["x"].shape) == ((2, 40, 40, 3), (3,)) and (short["cam"] == 1).all()
    with pytest.raises(ValueError, match="Did you mean 'cam'"):
        SequenceSampler(buffer, 2, keys=["cams"])
