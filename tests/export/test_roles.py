"""Other programs' stores: what is guessed, what is said about it, and how the user overrules it."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr

from recorder.store import DatasetError, ReplayBuffer, image_keys
from recorder.train import check_shape_meta, make_shape_meta
from recorder.train.rl import RLEpisodes
from tests.rig import recorder

RANDOM = np.random.default_rng(0)
STEPS = 20
GRID = (STEPS, 10, 14, 3)
LEVELS = RANDOM.integers(0, 256, GRID)
UNIX_S = 1.7e9 + np.arange(STEPS) / 10


def store(folder, **arrays):
    """Written by zarr itself."""
    root = zarr.open_group(folder / "in.zarr", mode="w", zarr_format=2)
    root.create_group("meta").create_array("episode_ends", data=np.array([STEPS]))
    data = root.create_group("data")
    for key, values in ({"action": RANDOM.normal(size=(STEPS, 2))} | arrays).items():
        if values is not None:
            data.create_array(key, data=np.asarray(values))
    return folder / "in.zarr"


def export(source, *options, form="zarr"):
    out = source.with_name("out")
    return recorder("export", source, "--format", form, "--source-rate-hz", 10, "--out", out, *options), out


@pytest.mark.parametrize(
    ("key", "values", "role"),
    [
        ("front", LEVELS.astype("u1"), "image"),
        ("front", LEVELS.astype("f4"), "image"),
        ("front", (LEVELS / 255).astype("f2"), "image"),
        ("front", (LEVELS / 255).astype("f4").transpose(0, 3, 1, 2), "image"),
        ("tactile", RANDOM.uniform(0, 0.02, GRID).astype("f4"), "numbers"),
        ("tactile", RANDOM.normal(0, 0.3, GRID), "numbers"),
        ("tactile", np.zeros(GRID), "numbers"),
        ("points", RANDOM.uniform(0.2, 0.9, GRID), "numbers"),
        ("wrist_depth", RANDOM.random(GRID[:3]), "depth"),
        ("arm_timestamp", np.arange(STEPS) / 10, "clock"),
        ("received_at", UNIX_S, "clock"),
        ("sent", (UNIX_S * 1e9).astype("i8")[:, None], "clock"),
        ("points", np.arange(STEPS), "numbers"),
        ("done", np.zeros(STEPS, bool), "bookkeeping"),
    ],
)
def test_the_guess(tmp_path, key, values, role):
    buffer = ReplayBuffer(store(tmp_path, **{key: values}))
    assert buffer.roles == {"action": "action", key: role}
    assert (key in make_shape_meta(buffer)["obs"]) == (role in ("image", "numbers"))


@pytest.mark.parametrize("key", ["tactile", "img"])
@pytest.mark.parametrize(
    "values", [RANDOM.uniform(0, 0.02, GRID), RANDOM.integers(0, 255, (STEPS, 8, 8, 4), "u1")]
)
def test_nothing_is_converted_with_loss_on_a_guess(tmp_path, key, values):
    result, out = export(store(tmp_path, **{key: values}))
    assert f"guessed: action=action, {key}=numbers" in result.stderr and "--role" in result.stderr
    assert np.array_equal(ReplayBuffer(out)[key][:], values)


def test_a_loss_that_the_first_look_missed_is_refused_and_the_advice_works(tmp_path):
    values = LEVELS.astype("f4")
    values[1, 0, 0, 0] = 0.5
    result, out = export(source := store(tmp_path, front=values))
    assert result.returncode == 1 and "--role front=image" in result.stderr and not out.exists()
    result, out = export(source, "--role", "front=image")
    assert result.returncode == 0 and ReplayBuffer(out)["front"].dtype == np.uint8


def test_a_role_that_the_user_gives_is_obeyed_and_stays_with_the_export(tmp_path):
    source = store(
        tmp_path,
        action=None,
        act=RANDOM.random((STEPS, 2)),
        skin=LEVELS.astype("u1"),
        t=np.arange(STEPS) / 10,
    )
    roles = "--role", "skin=sensor,t=clock", "--role", "act=action"
    result, out = export(source, *roles)
    assert result.returncode == 0 and "guessed" not in result.stderr, result.stderr
    assert ReplayBuffer(out).roles == {"action": "action", "skin": "sensor", "t": "clock"}
    assert recorder("merge", source, *roles, "--out", tmp_path / "merged").returncode == 0
    assert image_keys(ReplayBuffer(tmp_path / "merged")) == []
    described = json.loads(recorder("inspect", source, "--json", *roles).stdout)
    assert (described["rate_hz"], described["arrays"]["skin"]["role"]) == (10, "sensor")
    assert recorder("report", source, *roles, "--out", tmp_path / "r.html").returncode == 0
    assert "<td>skin highest" in (tmp_path / "r.html").read_text()
    assert recorder("verify", source, *roles).returncode == 0
    buffer = ReplayBuffer(source, roles={"skin": "sensor", "t": "clock", "act": "action"})
    assert make_shape_meta(buffer) == {
        "obs": {"skin": {"shape": [10, 14, 3], "type": "low_dim"}},
        "action": {"shape": [2]},
    }
    assert np.allclose(RLEpisodes(buffer, pairing="previous")[0].read().action[:-1], buffer["act"][1:])


def test_a_shape_meta_that_asks_for_a_picture_overrules_the_guess(tmp_path):
    source = store(tmp_path, front=RANDOM.random(GRID))
    assert make_shape_meta(source)["obs"]["front"]["type"] == "low_dim"
    check_shape_meta(
        {"obs": {"front": {"shape": [3, 8, 8], "type": "rgb"}}, "action": {"shape": [2]}}, source
    )


@pytest.mark.parametrize(
    ("role", "words"),
    [
        ("force=sensor", "the keys are: action, x"),
        ("x=picture", "The roles are: image"),
        ("x=image", "cannot be image"),
        ("x=action", "both have the role"),
        ("x", "KEY=ROLE"),
    ],
)
def test_a_wrong_role_is_refused(tmp_path, role, words):
    result, out = export(store(tmp_path, x=np.zeros((STEPS, 3))), "--role", role)
    assert result.returncode and words in result.stderr and not out.exists()


def test_a_second_clock_keeps_its_precision_and_stays_out_of_the_state(tmp_path):
    source = store(tmp_path, joints=RANDOM.random((STEPS, 7)), timestamp=UNIX_S, arm_timestamp=UNIX_S - 0.004)
    table = pq.read_table(export(source, form="lerobot")[1] / "data/chunk-000/file-000.parquet")
    assert table["clock.arm_timestamp"].to_pylist() == (UNIX_S - 0.004).tolist()
    assert [name for name in table.column_names if name.startswith("observation")] == ["observation.state"]
    assert table["observation.state"].type.list_size == 7


@pytest.mark.slow
@pytest.mark.parametrize(("form", "name"), [("lerobot", "LeRobot"), ("rlds", "RLDS")])
def test_a_neighbouring_format_is_refused_by_its_name(tmp_path, form, name):
    _, out = export(store(tmp_path, x=RANDOM.random((STEPS, 3))), "--source-pairing", "next", form=form)
    before = sorted(out.rglob("*"))
    for arguments in (["inspect", out], ["repair", out], ["run", "--sim", "--dataset", out], ["view", out]):
        result = recorder(*arguments, env={"RECORDER_RUNTIME_DIR": str(tmp_path / "run")})
        assert result.returncode == 1 and name in result.stderr, result.stderr
    assert sorted(out.rglob("*")) == before
    (tmp_path / "episode_0.hdf5").write_bytes(b"\x89HDF\r\n")
    with pytest.raises(DatasetError, match="holds HDF5"):
        ReplayBuffer(tmp_path / "episode_0.hdf5")
