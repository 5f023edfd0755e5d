"""The files themselves. `make interop` loads them with LeRobot."""

import json
import sys

import cv2
import msgspec
import numpy as np
import pytest

from recorder.export.formats.lerobot.stats import SAMPLE_VALUES, Stats
from recorder.export.make_plan import make_plan
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.export.video import read_mp4
from recorder.schema.action_space import arm_space
from recorder.schema.actions import GRIPPER_UNITS, joint_columns
from recorder.schema.arrays import Declaration
from recorder.schema.errors import ExportError
from recorder.schema.policy_contract import Contract
from recorder.store import ReplayBuffer
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout
from recorder.store.write.writer import DatasetWriter
from tests.export.samples import RIG, USABLE, picture

pq = pytest.importorskip("pyarrow.parquet", reason="needs the lerobot extra")
from recorder.export.formats.lerobot import dataset as lerobot  # noqa: E402
from recorder.export.formats.lerobot import files as lerobot_files  # noqa: E402

CAMERA = "observation.images.camera_1"


def export(source, out, **options):
    return export_dataset(source, "lerobot", out, ExportOptions(**options), quiet=True)


def table(out, folder):
    return [row for path in sorted(out.glob(f"{folder}/*/*")) for row in pq.read_table(path).to_pylist()]


def column(out, name):
    return np.array([row[name] for row in table(out, "data")])


def meta(out, name):
    return json.loads((out / f"meta/{name}.json").read_text())


def recorded(source, key):
    buffer = ReplayBuffer(source)
    return np.concatenate(
        [buffer.get_episode(n, keys=[key])[key] for n, e in enumerate(buffer.episodes) if e.id in USABLE]
    )


@pytest.fixture(scope="module")
def out(source, tmp_path_factory):
    export(source, out := tmp_path_factory.mktemp("lerobot") / "out")
    return out


def test_state_is_pose_and_gripper_named_like_the_action(source, out):
    state = np.hstack([recorded(source, "robot_eef_pose"), recorded(source, "robot_gripper")])
    np.testing.assert_array_equal(column(out, "observation.state"), state.astype(np.float32))
    np.testing.assert_array_equal(column(out, "action"), recorded(source, "action").astype(np.float32))
    features = meta(out, "info")["features"]
    assert features["observation.state"]["names"] == features["action"]["names"]
    stats = meta(out, "stats")["observation.state"]
    moves = np.ptp(state, axis=0) > 0
    for name, exact in (("std", state.std(axis=0)), ("q90", np.quantile(state, 0.9, axis=0))):
        np.testing.assert_allclose(np.array(stats[name])[moves], exact[moves], atol=1e-6)


def test_timestamps_are_a_grid_and_capture_times_are_kept(source, out):
    grid = np.concatenate([np.arange(n) / 30 for n in (24, 17, 12)])
    np.testing.assert_array_equal(column(out, "timestamp"), grid.astype(np.float32))
    times_s = column(out, "capture_time_ns") / 1e9
    np.testing.assert_allclose(times_s, recorded(source, "timestamp"), rtol=0, atol=1e-6)


def test_each_step_points_at_its_task(out):
    tasks = pq.read_table(out / "meta/tasks.parquet")["task"].to_pylist()
    assert [tasks[n] for n in column(out, "task_index")] == ["pick"] * 24 + ["place"] * 17 + ["pick"] * 12


@pytest.mark.parametrize(
    ("limits", "places"),
    [
        ({}, [(0, 0, 0), (0, 0, 0.8), (0, 0, 41 / 30)]),
        ({"VIDEO_FILE_S": 1}, [(0, 0, 0), (0, 1, 0), (0, 1, 17 / 30)]),
        (
            {"VIDEO_FILE_MB": 1e-6, "DATA_FILE_MB": 1e-6, "FILES_A_CHUNK": 2},
            [(0, 0, 0), (0, 1, 0), (1, 0, 0)],
        ),
    ],
)
def test_episodes_share_a_file_until_it_is_full(source, tmp_path, monkeypatch, limits, places):
    for name, limit in limits.items():
        monkeypatch.setattr(lerobot_files, name, limit)
    export(source, out := tmp_path / "out", keys=("action", "camera_1"))
    fields = ("chunk_index", "file_index", "from_timestamp")
    assert [
        tuple(row[f"videos/{CAMERA}/{f}"] for f in fields) for row in table(out, "meta/episodes")
    ] == places
    for number, (chunk, file, from_s) in zip((0, 2, 5), places, strict=True):
        frames = list(read_mp4(out / f"videos/{CAMERA}/chunk-{chunk:03d}/file-{file:03d}.mp4"))
        assert (
            np.abs(frames[round(from_s * 30) + 5][-1, -1] - picture(number, 5, 1)[-1, -1].astype(int)).max()
            < 5
        )
    assert len(list(out.glob("data/*/*"))) == (3 if "DATA_FILE_MB" in limits else 1)
    assert column(out, "index").tolist() == list(range(53))
    assert sorted(path.name for path in out.iterdir()) == ["data", "manifest.json", "meta", "videos"]


def test_a_fractional_rate_and_other_options_apply(source, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "recorder.export.formats.lerobot.rows.BLOCK_BYTES", 200
    )  # several row groups an episode
    export(source, out := tmp_path / "out", rate_hz=7.5, rotation="6d", image_size=(32, 24))
    info = meta(out, "info")
    assert (info["fps"], info["total_frames"], info["features"][CAMERA]["shape"]) == (7.5, 14, [24, 32, 3])
    assert column(out, "observation.state").shape == (14, 10)


@pytest.mark.parametrize("damage", ["rows", "video"])
def test_reading_back_notices_damage(source, tmp_path, damage):
    options = {"keys": ("action", "camera_0", "camera_1"), "episodes": ("good-c",)}
    export(source, out := tmp_path / "out", **options)
    if damage == "rows":
        rows = pq.read_table(path := next(out.glob("data/*/*")))
        pq.write_table(rows.take(list(range(12))[::-1]), path)
    else:
        first, second = out.glob("videos/*/*/*")
        first.write_bytes(second.read_bytes())
    with pytest.raises(ExportError, match="did not read back"):
        lerobot.check(make_plan(source, ExportOptions(**options)), out)


@pytest.mark.parametrize(
    ("scale_m", "unit", "factor"), [(0.001, "mm", 1), (0.0001, "m", 0.0001), (None, None, 1)]
)
def test_depth_is_kept_only_when_named(tmp_path, scale_m, unit, factor):
    depth = np.random.default_rng(0).integers(0, 2**16, (4, 6), np.uint16)
    arrays = (ArraySpec("timestamp", (), "float64"), ArraySpec("camera_0_depth", (4, 6), "uint16"))
    with DatasetWriter(tmp_path / "source", Layout(30, arrays)) as writer:
        devices = {"camera_0": {"depth_scale_m": scale_m}}
        writer.begin(
            episode_id="a",
            task="",
            operator="",
            rig=RIG,
            devices=devices,
            software_version="0",
            started_unix_s=1.0,
        )
        writer.append({"timestamp": 1.0, "camera_0_depth": depth}, {})
        writer.finish(status="complete", counts={}, warnings=())
    name = "observation.images.camera_0_depth"
    assert "camera_0_depth is left out" in " ".join(export(tmp_path / "source", tmp_path / "plain")["notes"])
    assert name not in meta(tmp_path / "plain", "info")["features"]
    export(tmp_path / "source", out := tmp_path / "out", keys=("camera_0_depth",))
    assert meta(out, "info")["features"][name]["info"].get("depth_unit") == unit
    found = cv2.imdecode(np.frombuffer(column(out, name)[0]["bytes"], np.uint8), cv2.IMREAD_UNCHANGED)
    np.testing.assert_allclose(found, depth * factor, rtol=1e-6)


def test_odd_sides_are_refused_before_writing(source, tmp_path):
    with pytest.raises(ExportError, match="even sides"):
        export(source, tmp_path / "out", image_size=(33, 24))
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_names_its_install(source, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "recorder.export.formats.lerobot.dataset")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ExportError, match=r"needs pyarrow.*\[lerobot\]"):
        export(source, tmp_path / "out")


def test_merged_statistics_weigh_long_and_short_episodes_fairly():
    values = np.arange(4.0 * SAMPLE_VALUES)[:, None]
    total = Stats(1, random=np.random.default_rng(0))
    for seed, part in enumerate(np.split(values, [10, 1000, 3 * SAMPLE_VALUES])):
        (own := Stats(1, random=np.random.default_rng(seed))).add(part)
        total.merge(own)
    found = total.summary()
    assert (found["count"], found["max"]) == ([len(values)], [len(values) - 1])
    assert found["std"][0] == pytest.approx(values.std())
    assert found["q50"][0] == pytest.approx(len(values) / 2, rel=0.01)


def test_a_key_that_is_no_picture_never_has_image_in_its_name(tmp_path):
    rows = np.arange(12.0).reshape(6, 2)
    data = {"action": rows, "state": rows, "image_coords": rows + 1}
    ReplayBuffer.create(tmp_path / "d", rate_hz=10).add_episode(data)
    export(tmp_path / "d", tmp_path / "out")
    assert not [name for name in meta(tmp_path / "out", "stats") if "image" in name]
    np.testing.assert_array_equal(column(tmp_path / "out", "observation.img_coords"), rows + 1)
    ReplayBuffer.create(tmp_path / "both", rate_hz=10).add_episode(data | {"img_coords": rows})
    with pytest.raises(ExportError, match=r"would both be observation\.img_coords"):
        export(tmp_path / "both", tmp_path / "clash")


def test_an_arm_that_lerobot_drove_has_its_own_type_names_and_newest_units(tmp_path):
    space, row = arm_space("robot", 2, gripper=True), [0.5, -0.25, 0.75]
    declared = (
        Declaration("timestamp", (), "float64", "clock"),
        Declaration("action", (), "float64", "action").with_parts(space),
        Declaration("robot_joint", (2,), "float64", "joints", "robot", joint_columns(2), "rad"),
        Declaration("robot_gripper", (1,), "float64", "gripper", "robot", ("gripper",), GRIPPER_UNITS),
    )
    arrays = tuple(ArraySpec(each.key, each.shape, each.dtype, attrs=each.attrs()) for each in declared)
    with DatasetWriter(tmp_path / "source", Layout(30, arrays)) as writer:
        for number, scale in enumerate((50, 60)):
            own = (("waist.pos", scale, 0), ("lift.pos", -2, 1), ("claw", -270, 0))
            columns = [{"name": n, "unit": "its own", "scale": s, "offset": o} for n, s, o in own]
            facts = {"robot": {"lerobot": {"robot_type": "lab", "columns": columns}}}
            texts = {"episode_id": f"e{number}", "task": "", "operator": "", "software_version": "0"}
            writer.begin(**texts, rig=RIG, devices=facts, started_unix_s=1.0 + number)
            step = {
                "timestamp": 1.0 + number,
                "action": row,
                "robot_joint": row[:2],
                "robot_gripper": row[2:],
            }
            writer.append(step, {})
            writer.finish(status="complete", counts={}, warnings=())
    manifest = export(tmp_path / "source", out := tmp_path / "out", all=True)
    assert meta(out, "info")["robot_type"] == "lab"
    for name in ("action", "observation.state"):
        assert meta(out, "info")["features"][name]["names"] == ["waist.pos", "lift.pos", "claw"]
        assert column(out, name).tolist() == [[30, 1.5, -202.5]] * 2
    # A policy's actions are converted back by these.
    parts = msgspec.convert(manifest["policy"], Contract).parts
    assert [scale for part in parts for scale in part.units.scales] == [60, -2, -270]


@pytest.mark.parametrize(("seconds", "keys"), [(2048, None), (2400, ("action",)), (2400, None)])
def test_an_episode_whose_frames_lerobot_would_not_find_is_refused(tmp_path, seconds, keys):
    rows = np.zeros((int(0.21 * seconds), 1))
    frames = np.zeros((len(rows), 16, 16, 3), np.uint8)
    buffer = ReplayBuffer.create_empty_numpy()
    buffer.add_episode({"action": rows, "camera": frames})
    buffer.save_to_path(tmp_path / "source")
    plan = make_plan(tmp_path / "source", ExportOptions(keys=keys, source_rate_hz=0.21))
    if seconds > 2048 and not keys:
        with pytest.raises(ExportError, match="too coarse after 2,"):
            lerobot.validate(plan)
    else:
        lerobot.validate(plan)
