"""A sensor is recorded by the real daemon, and its values are followed into every reader and export."""

import json
import runpy
import zipfile
from types import SimpleNamespace

import jsonschema
import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr
from mcap.reader import SeekingReader

from recorder.client import Client
from recorder.console.review_data import ReviewedDataset
from recorder.export.formats.rlds import records
from recorder.store import ReplayBuffer, read_log
from recorder.store.quality import ABSENT, HELD
from recorder.train import make_shape_meta
from recorder.train.rl import RLEpisodes
from tests.rig import PATIENT, SMALL_RIG, Daemon, recorder

SENSOR = f'[devices.skin]\ndriver = "sim-sensor"\nrate_hz = 500\ngrid = [10, 14]\n{PATIENT}\n'
KEYS = ["skin_force", "skin_contact", "skin_count", "skin_tactile"]
PATTERN = np.linspace(0.001, 0.02, 420, dtype=np.float32).reshape(10, 14, 3)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    rig = SMALL_RIG + SENSOR + "sim = { truth = true, drift_ppm = 80 }"
    with Daemon(tmp_path_factory.mktemp("sensor"), rig) as daemon, Client(daemon.runtime) as client:
        episode_id, live = daemon.record(45)["id"], client.observe(2)
    buffer = daemon.buffer()
    log = [message for topic, message in read_log(daemon.dataset, episode_id) if topic == "skin"]
    steps = buffer.get_episode(0)
    return SimpleNamespace(path=daemon.dataset, id=episode_id, buffer=buffer, steps=steps, log=log, live=live)


def test_its_arrays_say_what_they_are(recorded):
    roles = recorded.buffer.roles
    assert [roles[key] for key in (*KEYS, "skin_true_time")] == ["sensor"] * 4 + ["clock"]
    stored = zarr.open_group(recorded.path / "replay_buffer.zarr", mode="r")["data"]
    assert dict(stored["skin_force"].attrs) == {
        "columns": ["fx", "fy", "fz"],
        "units": "N",
        "role": "sensor",
        "device": "skin",
        "interpolation": "linear",
    }
    assert [stored[key].dtype.name for key in KEYS] == ["float32", "bool", "int64", "float32"]
    assert list(make_shape_meta(recorded.path)["obs"]) == ["camera_0", "robot_eef_pose", *KEYS]
    assert list(RLEpisodes(recorded.path).spec["observation"]) == ["camera_0", "robot_eef_pose", *KEYS]


def test_the_raw_log_has_every_sample(recorded):
    values = {name: np.array([m["values"][name] for m in recorded.log]) for name in recorded.log[0]["values"]}
    assert len(recorded.log) > 700 and (np.diff(values["count"].ravel()) == 1).all()
    wave = np.sin(2 * np.pi * values["true_time"])
    np.testing.assert_allclose(values["tactile"], wave * PATTERN.ravel(), atol=1e-7)
    np.testing.assert_allclose(values["force"][:, :1], 10 * wave, atol=1e-5)


def test_floats_are_interpolated_to_each_step_and_the_rest_are_held(recorded):
    steps, record = recorded.steps, recorded.buffer.episodes[0]
    start_ns = next(
        m["capture_ns"] for _, m in read_log(recorded.path, recorded.id) if m.get("kind") == "start"
    )
    steps_s = steps["timestamp"] - record.started_unix_s
    times_s = (np.array([m["capture_ns"] for m in recorded.log]) - start_ns) / 1e9
    column = recorded.buffer.quality["flags"].attrs["columns"].index("skin")
    blended = recorded.buffer.quality["flags"][:, column] & HELD == 0
    before = np.searchsorted(times_s, steps_s) - 1
    blended &= np.minimum(steps_s - times_s[before], times_s[before + 1] - steps_s) > 2e-6  # Unix times round
    assert blended.sum() > 20
    for name in ("force", "tactile"):
        logged = np.array([m["values"][name][0] for m in recorded.log])
        wanted = np.interp(steps_s, times_s, logged)[blended]
        found = steps[f"skin_{name}"].reshape(len(steps_s), -1)[blended, 0]
        np.testing.assert_allclose(found, wanted, atol=np.abs(np.diff(logged)).max() / 50)
    for name in ("count", "contact"):
        logged = np.array([m["values"][name][0] for m in recorded.log])
        assert np.array_equal(steps[f"skin_{name}"][blended, 0], logged[before][blended])


def test_a_client_sees_it_live(recorded):
    wave = np.sin(2 * np.pi * recorded.live["skin_true_time"])
    np.testing.assert_allclose(recorded.live["skin_tactile"], wave[..., None, None] * PATTERN, atol=1e-5)
    assert recorded.live["skin_contact"].dtype == bool


def test_mcap_tools_can_seek_in_the_log_and_every_message_fits_its_schema(recorded):
    with open(recorded.path / f"raw/{recorded.id}.mcap", "rb") as file:
        reader = SeekingReader(file, validate_crcs=True)
        summary, middle_ns = reader.get_summary(), recorded.log[400]["arrival_ns"]
        assert all(chunk.message_index_offsets for chunk in summary.chunk_indexes)
        _, _, found = next(reader.iter_messages(topics=["skin"], start_time=middle_ns))
        assert json.loads(found.data)["values"]["count"] == recorded.log[400]["values"]["count"]
        (metadata,) = reader.iter_metadata()
        assert {"skin", "robot/command"} < {each["name"] for each in json.loads(metadata.metadata["streams"])}
        last = {channel.topic: (schema, message) for schema, channel, message in reader.iter_messages()}
    assert len(last) >= 6
    for schema, message in last.values():
        described, value = json.loads(schema.data), json.loads(message.data)
        jsonschema.validate(value, described | {"additionalProperties": False})
    arrays = json.loads(last["skin"][0].data)["properties"]["values"]["properties"]
    assert arrays["force"]["items"] == {"type": "number"} and arrays["tactile"]["contentEncoding"] == "base64"


def read_export(name, out):
    """By each format's own reader where the tests have one. `make interop` runs the trainers' loaders."""
    if name == "lerobot":
        table = pq.read_table(out / "data/chunk-000/file-000.parquet")
        assert table["observation.state"].type.list_size == 6
        names = {key: f"observation.{key}" for key in KEYS} | {"skin_true_time": "clock.skin_true_time"}
        return {key: np.array(table[column].to_pylist()) for key, column in names.items()}
    if name == "rlds":
        with open(next(out.glob("*.tfrecord-*")), "rb") as file:
            features = next(records.read_records(file))
            raw = {path: b"".join(records.read_values(file, place)) for path, (_, place) in features.items()}
        found = {key: np.frombuffer(raw[f"steps/observation/{key}"], "<f4") for key in KEYS[::3]}
        found["skin_contact"] = np.frombuffer(raw["steps/observation/skin_contact"], np.uint8)
        assert "steps/observation/skin_count" in raw and "steps/observation/skin_true_time" not in raw
        return found | {"skin_true_time": np.frombuffer(raw["steps/skin_true_time"], "<f8")}
    for packed in out.glob("*.zip"):
        zipfile.ZipFile(packed).extractall(out / "replay_buffer.zarr")
    return {
        key: zarr.open_array(out / f"replay_buffer.zarr/data/{key}", mode="r")[:]
        for key in [*KEYS, "skin_true_time"]
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", ["zarr", "zip", "diffusion-policy", "umi", "lerobot", "rlds"])
def test_it_arrives_by_value_in_every_export(recorded, tmp_path, name):
    result = recorder("export", recorded.path, "--format", name, "--out", tmp_path / "out")
    assert result.returncode == 0 and "guessed" not in result.stderr, result.stderr
    for key, values in read_export(name, tmp_path / "out").items():
        assert np.array_equal(values.ravel(), recorded.steps[key].ravel()), key


def test_diffusion_policy_is_offered_the_sensor_and_no_picture_of_it(recorded, tmp_path):
    recorder(
        "export", recorded.path, "--format", "diffusion-policy", "--out", out := tmp_path / "out", check=True
    )
    lines = (out / "task/recorded.yaml").read_text().partition("  obs:\n")[2].partition("  action")[0]
    obs = json.loads("{" + ",".join(lines.splitlines()) + "}")
    assert list(obs) == ["camera_0", "robot_eef_pose", *KEYS]
    assert obs["skin_tactile"] == {"shape": [420], "type": "low_dim"}
    dataset = runpy.run_path(out / "recorded_dataset.py")["RecordedDataset"](
        {"obs": obs, "action": {"shape": [6]}}, out
    )
    assert np.array_equal(dataset[7]["obs"]["skin_tactile"][0], recorded.steps["skin_tactile"][7].ravel())


def test_aligning_again_gives_the_same_values_from_the_log(recorded, tmp_path):
    options = "--format", "zarr", "--latency", "camera_0=0", "--out", tmp_path / "out"
    assert (result := recorder("export", recorded.path, *options)).returncode == 0, result.stderr
    again = ReplayBuffer(tmp_path / "out").get_episode(0)
    for key in KEYS:
        np.testing.assert_allclose(again[key], recorded.steps[key][: len(again[key])], atol=1e-6)


def test_it_is_plotted_in_the_console_and_the_report(recorded, tmp_path):
    plots = {plot["name"]: plot for plot in ReviewedDataset(recorded.path).episode(recorded.id)["plots"]}
    assert plots["skin_force fx"]["units"] == "N"
    np.testing.assert_allclose(
        plots["skin_force fx"]["state"]["values"], recorded.steps["skin_force"][:, 0], atol=1e-6
    )
    highest = recorded.steps["skin_tactile"].max(axis=(1, 2, 3))
    np.testing.assert_allclose(plots["skin_tactile highest"]["state"]["values"], highest, atol=1e-6)
    recorder("report", recorded.path, "--out", tmp_path / "report.html", check=True)
    assert "<td>skin_force fz<td>N<td>5<td>5<td>5" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("optional", [False, True])
def test_a_silent_sensor_is_gated_and_flagged(tmp_path, optional):
    fault = f'sim = {{ faults = [{{ kind = "silence", while_file = "{tmp_path / "silent"}" }}] }}'
    with Daemon(tmp_path, f"{SMALL_RIG}{SENSOR}optional = {str(optional).lower()}\n{fault}") as daemon:
        daemon.wait_status(lambda status: status["devices"]["skin"]["healthy"])
        daemon.start()
        daemon.wait_steps(5)
        (tmp_path / "silent").touch()
        if optional:
            daemon.wait_steps(daemon.status()["episode"]["steps"] + 60)
            assert "skin was absent, so zeros are stored" in daemon.call("stop")["warnings"]
        else:
            status = daemon.wait_status(lambda status: status["state"] == "idle")
            assert status["last_episode"]["reason"] == "skin went silent for more than 3 s"
            assert [(each["code"], each["device"]) for each in status["problems"]] == [("silent", "skin")]
    buffer = daemon.buffer()
    absent = buffer.quality["flags"][:, -1] & ABSENT > 0
    assert absent.any() == optional and np.array_equal(buffer["skin_force"][:, 2], np.where(absent, 0, 5))
    result = recorder("export", daemon.dataset, "--format", "zarr", "--out", tmp_path / "out")
    assert ("with an absent device" if optional else "1 faulted") in result.stderr
