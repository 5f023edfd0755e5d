"""Camera poses and point clouds, from a real recording of a wrist camera and two fixed ones."""

import json
import shutil

import numpy as np
import pytest
import zarr
from scipy.spatial import cKDTree

from recorder.export.options import ExportOptions
from recorder.export.run import FORMATS, export_dataset
from recorder.policy import run_policy
from recorder.pose import compose
from recorder.schema.errors import ExportError
from recorder.store import DatasetError, ReplayBuffer
from tests.policy.support import Server, enabled, move
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, SMALL_RIG, Daemon, recorder
from tests.vision.support import errors

pytest.importorskip("pyarrow")
EYE = [0.0, 0.06, -0.11, 0.15, 0.0, 0.0]
TABLE = (-0.4, -0.8, -0.05, 0.4, -0.25, 0.5)


def camera(pose, distortion, sim="", size=(160, 120), fps=10):
    keys = f'driver = "sim-camera"\nwidth = {size[0]}\nheight = {size[1]}\nfps = {fps}\n{PATIENT}\n'
    truth = f"sim = {{ pose = {pose}, distortion = {distortion}, delay_s = 0.08{sim} }}"
    return f"{keys}depth = true\nlatency_s = 0.08\nextrinsics = {{ pose = {pose} }}\n{truth}"


RIG = f"""
[dataset]
{PATIENT_DATASET}
[devices.front]
{camera([0.3, -1.3, 0.8, -2.3, -0.4, 0.15], [-0.2, 0.05])}
[devices.side]
{camera([-0.1, -1.1, 1.0, -2.6, 0.1, 0.0], [0.1])}
[devices.eye]
mount = "robot"
{camera(EYE, [-0.1], ", truth = true, seed = 3", (512, 64), fps=15)}
[devices.robot]
driver = "sim-arm"
gripper = true
{PATIENT}
[devices.robot.safety]
{PATIENT_SAFETY}
"""


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with enabled(tmp_path_factory.mktemp("rig"), RIG) as (daemon, client):
        for sign in (1, -1):
            start = client.observe()["action"][-1]
            client.take_control()
            daemon.when_ready("start", task="rise")
            move(client, start + np.outer(np.linspace(0, 1, 12), [-0.1 * sign, 0, 0.1, 0, 0.5, 0, 0]))
            daemon.call("stop", outcome="success")
        client.release_control()
        yield daemon, client


@pytest.fixture(scope="module")
def dataset(rig, tmp_path_factory):
    return shutil.copytree(rig[0].dataset, tmp_path_factory.mktemp("copy") / "dataset")


def export(sources, out, format_name="zarr", **options):
    return export_dataset(sources, format_name, out, ExportOptions(driven_by="any", **options), quiet=True)


def misses_m(poses, true):
    return np.array([errors(a, b)[0] for a, b in zip(poses, true, strict=True)])


@pytest.mark.slow
def test_a_wrist_cameras_pose_is_that_of_its_own_exposure(dataset):
    buffer = ReplayBuffer(dataset)
    poses = np.vstack([buffer.get_camera_poses(index, "eye") for index in (0, -1)])
    true, at_the_step = (
        buffer["eye_true_pose"][:],
        [compose(tool, EYE) for tool in buffer["robot_eef_pose"][:]],
    )
    assert np.percentile(misses_m(poses, true), 90) < 0.0005 < 0.001 < misses_m(at_the_step, true).max()
    assert (
        buffer.get_camera_poses(0, "side").tolist()
        == [[-0.1, -1.1, 1.0, -2.6, 0.1, 0.0]] * buffer.episode_lengths[0]
    )
    with pytest.raises(DatasetError, match="the cameras are"):
        buffer.get_camera_poses(0, "robot")


@pytest.mark.slow
@pytest.mark.parametrize("format_name", FORMATS)
def test_every_format_carries_a_wrist_cameras_pose_and_gives_it_to_no_policy(dataset, tmp_path, format_name):
    manifest = export(dataset, tmp_path / "out", format_name, rate_hz=5, image_size=(32, 32))
    buffer = ReplayBuffer(dataset)
    wanted = np.vstack([buffer.get_camera_poses(index, "eye")[::2] for index in (0, 1)])
    assert manifest["keys"]["eye_pose"]["role"] == "camera_pose" and "side_pose" not in manifest["keys"]
    assert not any("eye_pose" in name for name in manifest["policy"]["inputs"])
    if format_name.startswith("lerobot"):
        import pyarrow.parquet as pq

        files = sorted(tmp_path.glob("out/data/*/*.parquet"))
        found = [row for file in files for row in pq.read_table(file)["camera_pose.eye_pose"].to_pylist()]
    elif format_name == "rlds":
        assert "eye_pose" in next(tmp_path.glob("out/**/features.json")).read_text()
        return
    else:
        found = ReplayBuffer(next(tmp_path.glob("out/*.zip"), tmp_path / "out"))["eye_pose"][:]
    assert np.max([errors(a, b) for a, b in zip(found, wanted, strict=True)]) < 1e-4
    assert np.abs(np.diff(found, axis=0)).max() < 1  # on one branch throughout
    if format_name == "umi":
        assert "eye is camera0_rgb" in "".join(manifest["notes"])


def test_a_corrected_latency_moves_the_pose_and_an_export_answers_as_its_source(dataset, tmp_path):
    export(dataset, tmp_path / "late", latency_s={"eye": 0.13})
    late = ReplayBuffer(tmp_path / "late")
    assert 0.004 < misses_m(late["eye_pose"][:], late["eye_true_pose"][:]).max() < 0.02
    export(dataset, tmp_path / "a.zip", "zip", camera_poses=True)
    packed = ReplayBuffer(tmp_path / "a.zip")
    assert np.array_equal(packed.get_camera_poses(1, "side"), packed.get_episode(1)["side_pose"])
    assert (
        misses_m(packed.get_camera_poses(1, "eye"), ReplayBuffer(dataset).get_camera_poses(1, "eye")).max()
        < 1e-9
    )


def test_clouds_are_laid_out_for_3d_diffusion_policy_and_the_table_is_flat(dataset, tmp_path):
    box = "--points-box=" + ",".join(map(str, TABLE))
    done = recorder(
        "export",
        dataset,
        "--format",
        "zarr",
        "--out",
        tmp_path / "out",
        "--points",
        1024,
        box,
        "--driven-by=any",
    )
    assert done.returncode == 0, done.stderr
    data, source = (
        zarr.open_group(tmp_path / "out/replay_buffer.zarr", mode="r")["data"],
        ReplayBuffer(dataset),
    )
    clouds, steps = data["point_cloud"][:], source.n_steps
    assert (clouds.shape, clouds.dtype, data["img"].shape) == (
        (steps, 1024, 6),
        np.float32,
        (steps, 84, 84, 3),
    )
    assert np.allclose(
        data["state"][:], np.c_[source["robot_eef_pose"][:], source["robot_gripper"][:]], atol=1e-6
    )
    assert (clouds[..., :3] >= np.float32(TABLE[:3])).all() and (
        clouds[..., :3] <= np.float32(TABLE[3:])
    ).all()
    points = clouds.reshape(-1, 6)
    is_table = (points[:, 3] > 150) & (points[:, 3] - points[:, 5] > 12) & (points[:, 3] - points[:, 4] < 12)
    assert (
        is_table.mean() > 0.5
        and np.percentile(np.abs(points[is_table & (points[:, 2] < 0.02), 2]), 99) < 0.003
    )
    block = points[points[:, 3] - points[:, 4] > 100]
    assert (
        len(block)
        and np.median(block[:, 2]) > 0.01
        and np.median(block[:, 1]) == pytest.approx(-0.52, abs=0.1)
    )
    # The wrist camera sees a small patch in great detail, and must not crowd out the rest.
    gaps_m = cKDTree(clouds[0, :, :3]).query(clouds[0, :, :3], 2)[0][:, 1]
    assert np.median(gaps_m) > 0.012 and gaps_m.min() > 0


def test_the_workspace_crops_by_default_and_too_few_points_are_said(dataset, tmp_path):
    manifest = export([dataset, dataset], tmp_path / "out", points=8192, keys=("side", "action"))
    cloud = ReplayBuffer(tmp_path / "out")["point_cloud"][0]
    assert cloud[:, 2].min() >= 0.02 and len(np.unique(cloud, axis=0)) < 8192
    assert "fused from side," in (notes := " ".join(manifest["notes"])) and "points repeat" in notes
    with pytest.raises(ExportError, match="no depth falls in"):
        export(dataset, tmp_path / "empty", points=8, points_box_m=(5, 5, 5, 6, 6, 6))


def test_a_policy_is_sent_the_cloud_that_an_export_of_its_episode_holds(rig, dataset, tmp_path):
    daemon, client = rig
    options = dict(points=256, points_box_m=TABLE, rotation="6d")
    export(dataset, tmp_path / "trained", **options)

    def sink(request):
        return request["state"][-1] - np.outer(np.arange(8) * 0.005, np.eye(10)[2])

    with Server(sink, {"recorder": {"keys": ["point_cloud", "state"], "history": 2}}) as server:
        verdict = run_policy(
            client,
            server.url,
            export=tmp_path / "trained",
            outcome_fn=lambda _: "success" if server.requests[3:] else None,
        )
    export(daemon.dataset, tmp_path / "ran", episodes=(verdict["id"],), **options)
    ran = ReplayBuffer(tmp_path / "ran")
    for request in server.requests:
        steps = np.flatnonzero((ran["state"][:] == request["state"][-1]).all(axis=1))
        assert (
            min(np.abs(ran["point_cloud"][int(at)] - request["point_cloud"][-1]).max() for at in steps) < 1e-4
        )


def test_what_was_never_calibrated_is_said_and_never_made_up(tmp_path):
    with Daemon(
        tmp_path, SMALL_RIG.replace("height = 64", 'height = 64\nmount = "robot"\ndepth = true')
    ) as daemon:
        daemon.record()
    with pytest.raises(DatasetError, match="had no extrinsics"):
        daemon.buffer().get_camera_poses(0, "camera_0")
    export(daemon.dataset, tmp_path / "out")
    assert "its pose is left out" in json.loads((tmp_path / "out/manifest.json").read_text())["notes"][0]
    for options, why in (
        (dict(points=64), "calibrate cameras"),
        (dict(camera_poses=True), "calibrate cameras"),
        (dict(points=0), "from 1 to"),
        (dict(points=8, points_box_m=(1, 1, 1, 0, 0, 0)), "the low x"),
        (dict(points=8, format_name="lerobot"), "has no clouds"),
    ):
        with pytest.raises(ExportError, match=why):
            export(daemon.dataset, tmp_path / "refused", **options)
