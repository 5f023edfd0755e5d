"""One unit, one turn and one meaning in an export, whatever its episodes were recorded with."""

import json
import math

import numpy as np
import pytest
from numcodecs import Blosc

from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.pose.turns import turns_to_agree
from recorder.schema.action_space import arm_space
from recorder.schema.actions import (
    GRIPPER_UNITS,
    POSE_COLUMNS,
    POSE_UNITS,
    joint_columns,
)
from recorder.schema.arrays import Declaration
from recorder.schema.errors import ExportError
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout
from recorder.store.write.writer import DatasetWriter

STEPS, SIZE, HOME = 4, (48, 64), (0.3, -1.2, 1.5, -1.9, -1.5, 0.7)
LENS = {"width": 64, "height": 48, "fx": 60.0, "fy": 61.0, "ppx": 30.0, "ppy": 25.0}
SPOT = 20, 44  # the first row and column of a white square that is 4 pixels wide
PLACE = {"pose": [0.3, -1.3, 0.8, -2.3, -0.4, 0.15]}


def make(path, *takes, joints=False):
    """Each take is a dict of what differs from the usual. The camera sees a wall at 0.5 m."""
    count = len(takes[0].get("joint", HOME))
    space = arm_space("robot", count, gripper=True) if joints else arm_space("robot", gripper=True)
    declared = [
        Declaration("timestamp", (), "float64", "clock"),
        Declaration("front", (*SIZE, 3), "uint8", "image", "front"),
        Declaration("side", (*SIZE, 3), "uint8", "image", "side"),
        Declaration("front_depth", SIZE, "uint16", "depth", "front"),
        Declaration("robot_eef_pose", (6,), "float64", "pose", "robot", POSE_COLUMNS, POSE_UNITS),
        Declaration("robot_joint", (count,), "float64", "joints", "robot", joint_columns(count), "rad"),
        Declaration("robot_gripper", (1,), "float64", "gripper", "robot", ("gripper",), (GRIPPER_UNITS,)),
        Declaration("action", (space.width,), "float64", "action", "", space.columns, space.units),
    ]
    specs = [
        ArraySpec(d.key, d.shape, d.dtype, "lossless" if d.shape[1:] else "rows", d.attrs()) for d in declared
    ]
    encode, image = Blosc("zstd", 1, Blosc.BITSHUFFLE).encode, np.full((*SIZE, 3), 40, np.uint8)
    image[SPOT[0] : SPOT[0] + 4, SPOT[1] : SPOT[1] + 4] = 255
    with DatasetWriter(path, Layout(30, tuple(specs))) as writer:
        for number, take in enumerate(takes):
            scale_m, serials = take.get("scale_m", 0.001), take.get("serials", "AB")
            front = {
                "depth_scale_m": scale_m,
                "intrinsics": LENS,
                "view": {"state": take.get("view", "still")},
            }
            robot = {"controller": {"model": take.get("model", "UR5e"), "tool": take.get("tool")}}
            settings = {
                "front": {"extrinsics": take.get("place", PLACE), "mount": take.get("mount")},
                "robot": {"driver": take.get("driver", "ur"), "safety": {"workspace_min_m": [0, 0, 0]}},
            }
            writer.begin(
                episode_id=f"{path.name}{number}",
                task="",
                operator="",
                rig={"devices": settings},
                devices={
                    "front": front | {"serial": serials[0]},
                    "side": {"serial": serials[1]},
                    "robot": robot | take.get("facts", {}),
                },
                software_version="0",
                started_unix_s=0,
            )
            for step in range(STEPS):
                joint, pose = np.add(take.get("joint", HOME), 0.01 * step), [0.01 * step, 0.4, 0.2, 3, 0, 0]
                data = {
                    "timestamp": number + step / 30,
                    "front": encode(image),
                    "side": encode(image),
                    "front_depth": encode(np.full(SIZE, round(0.5 / (scale_m or 0.001)), np.uint16)),
                    "robot_eef_pose": pose,
                    "robot_joint": joint,
                    "robot_gripper": [0.25],
                    "action": [*(joint + 0.01 if joints else pose), 0.25],
                }
                writer.append(data, {})
            writer.finish(status="complete", counts={}, warnings=())
    return path


@pytest.fixture(params=["one dataset", "two datasets"])
def both(request, tmp_path):
    def sources(first, second, **options):
        if request.param == "one dataset":
            return [make(tmp_path / "a", first, second, **options)]
        return [make(tmp_path / "a", first, **options), make(tmp_path / "b", second, **options)]

    return sources


def export(sources, out, kind="zarr", **options):
    return export_dataset(sources, kind, out, ExportOptions(**options), quiet=True)


def column(out, name):
    pq = pytest.importorskip("pyarrow.parquet")
    return np.array(
        [row for f in sorted(out.glob("data/*/*.parquet")) for row in pq.read_table(f)[name].to_pylist()]
    )


@pytest.mark.parametrize("kind", ["zarr", "diffusion-policy"])
def test_one_wall_is_one_number_and_the_export_says_in_what_unit(both, tmp_path, kind):
    manifest = export(both({"scale_m": 0.0001}, {}), tmp_path / "out", kind)
    buffer = ReplayBuffer(tmp_path / "out")
    assert (buffer["front_depth"][:] == 500).all()
    assert manifest["keys"]["front_depth"]["depth_scale_m"] == 0.001
    assert manifest["keys"]["robot_eef_pose"]["units"] == list(POSE_UNITS)
    if kind == "zarr":
        assert [each.devices["front"]["depth_scale_m"] for each in buffer.episodes] == [0.001] * 2
        assert not verify_dataset(tmp_path / "out").problems
    else:
        assert buffer["front_depth"].attrs["depth_scale_m"] == 0.001


def test_a_single_fine_unit_loses_nothing_and_an_unknown_one_is_not_mixed_in(both, tmp_path):
    sources = both({"scale_m": 0.0001}, {"scale_m": None})
    manifest = export(sources, tmp_path / "out", episodes=("a0",))
    assert (ReplayBuffer(tmp_path / "out")["front_depth"][:] == 5000).all()
    assert manifest["keys"]["front_depth"]["units"].startswith("0.0001 m")
    with pytest.raises(ExportError, match="an unknown unit"):
        export(sources, tmp_path / "no")


@pytest.mark.parametrize("joints", [False, True])
def test_a_joint_that_was_a_turn_away_is_exported_on_one_turn(both, tmp_path, joints):
    wound = np.add(HOME, [0, 0, 0, math.tau, 0, -math.tau])
    manifest = export(both({}, {"joint": wound}, joints=joints), tmp_path / "out")
    first, second = map(ReplayBuffer(tmp_path / "out").get_episode, (0, 1))
    for key in ("robot_joint", "action"):
        np.testing.assert_allclose(second[key], first[key], atol=1e-9)
    assert np.ptp(manifest["policy"]["parts"][0]["ranges"], axis=1).max() < 0.1


def test_joints_that_cannot_go_round_are_left_where_they_were(tmp_path):
    takes = [{"model": "FR3", "joint": (angle, 0, 0, -1.5, 0, 1.5, 0)} for angle in (-2.7, 2.7)]
    export(make(tmp_path / "a", *takes), tmp_path / "out")
    assert ReplayBuffer(tmp_path / "out")["robot_joint"][::STEPS][:, 0].tolist() == [-2.7, 2.7]


@pytest.mark.parametrize(
    ("starts", "turns"),
    [
        ([0.7, -5.5, 0.6, -5.7], [0, 1, 0, 1]),
        ([3.1, -3.1], [0, 1]),
        ([-2, 2], [0, 0]),
        ([-3, 3, -2, 2, -1, 1, 0], [0] * 7),
        ([0, 3, 3 - math.tau], [0, 0, 1]),
    ],
)
def test_only_starts_that_are_alike_but_for_whole_turns_are_moved(starts, turns):
    assert turns_to_agree(starts) == turns


@pytest.mark.parametrize(
    ("first", "second", "says"),
    [
        (
            {},
            {"model": "UR10e"},
            "robot_joint would have two meanings: the model of robot is UR5e in episode a0",
        ),
        ({"tool": [0] * 6}, {"tool": [0, 0, 0.15, 0, 0, 0]}, "action and robot_eef_pose would have two"),
        ({}, {"serials": "BA"}, "changed places: camera serial A is front in episode a0, and side"),
        ({"place": PLACE | {"view": "front.png"}}, {"mount": "robot"}, "fixed in episode a0, and on robot"),
    ],
)
def test_a_column_with_two_meanings_is_refused(both, tmp_path, first, second, says):
    sources = both(first, second)
    with pytest.raises(ExportError, match=says):
        export(sources, tmp_path / "out")
    assert export(sources, tmp_path / "out", mixed_setups=True)["n_episodes"] == 2


def test_a_new_camera_or_a_tool_measured_again_means_the_same(both, tmp_path):
    sources = both({"tool": [0, 0, 0.15, 0, 0, 0]}, {"tool": [0, 0, 0.153, 0, 0, 0], "serials": "CB"})
    assert export(sources, tmp_path / "out")["n_episodes"] == 2


@pytest.mark.parametrize("size", [(32, 24), (24, 24), (32, 12)])
def test_a_resized_pictures_lens_puts_a_point_where_the_picture_has_it(tmp_path, size):
    export(make(tmp_path / "a", {}), tmp_path / "out", image_size=size)
    buffer = ReplayBuffer(tmp_path / "out")
    facts, brightness = buffer.episodes[0].devices["front"], buffer["front"][0][..., 0] - 40.0
    seen = [np.average(axis, weights=brightness) for axis in np.indices(brightness.shape)[::-1]]
    lens, middle = facts["intrinsics"], {"x": SPOT[1] + 1.5, "y": SPOT[0] + 1.5}
    rays = {axis: (at - LENS[f"pp{axis}"]) / LENS[f"f{axis}"] for axis, at in middle.items()}
    assert [ray * lens[f"f{axis}"] + lens[f"pp{axis}"] for axis, ray in rays.items()] == pytest.approx(
        seen, abs=0.02
    )
    assert (lens["width"], lens["height"]) == size and facts["captured_intrinsics"] == LENS


def test_a_camera_that_has_moved_has_no_pose_until_it_is_back_or_calibrated(tmp_path):
    views = [{"view": view} for view in ("still", "moved", "unknown", "still", "moved")]
    source = make(tmp_path / "a", *views, {"view": "unknown", "place": {"pose": [1, 0, 0, 0, 0, 0]}})
    options = {"keys": ("action", "front"), "camera_poses": True}
    for stale in (1, 2, 4):
        with pytest.raises(DatasetError, match="front had moved"):
            ReplayBuffer(source).get_camera_poses(stale, "front")
        with pytest.raises(ExportError, match=f"front had moved since its calibration in episode a{stale}"):
            export(source, tmp_path / "no", episodes=(f"a{stale}",), **options)
    export(source, tmp_path / "posed", episodes=("a0", "a3", "a5"), **options)
    assert ReplayBuffer(tmp_path / "posed")["front_pose"][::STEPS][:, 0].tolist() == [0.3, 0.3, 1]
    manifest = export(source, tmp_path / "plain", episodes=("a2",))
    assert manifest["policy"]["setups"]["front"][0]["extrinsics"] is None
    with pytest.raises(DatasetError, match="its pose is not known"):
        ReplayBuffer(tmp_path / "plain").get_camera_poses(0, "front")


def test_a_cameras_pose_is_on_one_branch_in_every_source(tmp_path):
    sources = [
        make(tmp_path / n, {"place": {"pose": [0, 0, 1, rx, 0, 0]}}) for n, rx in (("a", 3.14), ("b", -3.14))
    ]
    export(sources, tmp_path / "out", keys=("action", "front"), camera_poses=True)
    assert np.ptp(ReplayBuffer(tmp_path / "out")["front_pose"][:][:, 3]) < 0.01


def test_umi_gets_the_width_of_each_episodes_own_gripper(both, tmp_path):
    manifest = export(
        both({"driver": "franka"}, {"facts": {"gripper_width_m": 0.12}}),
        tmp_path / "out",
        "umi",
        rename={"front": "wrist"},
    )
    buffer = ReplayBuffer(tmp_path / "out/dataset.zarr.zip")
    for widths_m in (buffer["robot0_gripper_width"][:][:, 0], buffer["action"][:][:, 6]):
        np.testing.assert_allclose(widths_m, [0.06] * STEPS + [0.09] * STEPS, rtol=1e-6)
    assert manifest["keys"]["wrist"]["shape"] == buffer["camera0_rgb"].shape[1:]
    assert manifest["keys"]["action"]["units"][-1] == "m"


def test_umi_asks_for_a_width_that_nobody_has_stated(tmp_path):
    source = make(tmp_path / "a", {})
    with pytest.raises(ExportError, match="Give --gripper-width-m"):
        export(source, tmp_path / "out", "umi", rename={"front": "wrist"})
    export(source, tmp_path / "out", "umi", rename={"front": "wrist"}, gripper_width_m=0.14)
    assert ReplayBuffer(tmp_path / "out/dataset.zarr.zip")["action"][0][6] == pytest.approx(0.105)


@pytest.mark.parametrize("kind", ["lerobot", "lerobot-v2"])
def test_an_so101_has_lerobots_units_with_its_names(tmp_path, kind):
    pytest.importorskip("pyarrow")
    degrees, out = [10, -90, 80, 45, -30], tmp_path / "out"
    manifest = export(
        make(tmp_path / "a", {"model": "SO-101", "joint": np.radians(degrees)}, joints=True), out, kind
    )
    np.testing.assert_allclose(column(out, "observation.state")[0], [*degrees, 75], rtol=1e-6)
    np.testing.assert_allclose(column(out, "action")[0], [*np.add(degrees, 0.573), 75], atol=1e-3)
    assert json.loads((out / "meta/stats.json").read_text())["observation.state"]["min"][1] == pytest.approx(
        -90
    )
    assert manifest["keys"]["action"]["units"] == ["deg"] * 5 + ["0 closed to 100 open"]
    assert manifest["keys"]["robot_joint"]["units"] == ["deg"] * 5


def test_an_arm_that_lerobot_does_not_record_keeps_radians(tmp_path):
    pytest.importorskip("pyarrow")
    export(make(tmp_path / "a", {}, joints=True), tmp_path / "out", "lerobot")
    np.testing.assert_allclose(column(tmp_path / "out", "observation.state")[0], [*HOME, 0.25], rtol=1e-6)
