"""A policy that was trained in the world frame is served and obeyed in it."""

import json

import numpy as np
import pytest

from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.policy import PolicyError, run_policy
from recorder.store import ReplayBuffer
from tests.policy.support import Server, enabled
from tests.rig import PATIENT_DATASET, PATIENT_SAFETY, SIM_ARM, SMALL_CAMERA
from tests.vision.support import matrix

BASES = {"left": [0.3, 0.1, 0.0, 0.0, 0.0, 0.0], "right": [0.3, -1.5, 0.0, 0.0, 0.0, 2.5]}
EYE, ABOVE = [0.0, 0.06, -0.11, 0.15, 0.0, 0.0], [0.0, -0.8, 1.5, 3.14, 0.0, 0.0]
RIG = f"[dataset]\n{PATIENT_DATASET}\n" + "".join(
    f"[devices.{name}]\n{SMALL_CAMERA}\nfps = 10\ndepth = true\nlatency_s = 0\n"
    f"{keys}\nsim = {{ pose = {pose} }}\n"
    for name, pose, keys in (
        ("top", ABOVE, f'extrinsics = {{ pose = {ABOVE}, frame = "left base" }}'),
        ("eye", EYE, f'extrinsics = {{ pose = {EYE} }}\nmount = "right"'),
    )
)
RIG += "".join(
    f"[devices.{arm}]\n{SIM_ARM}\nbase_pose = {base}\n[devices.{arm}.safety]\n{PATIENT_SAFETY}\n"
    for arm, base in BASES.items()
)
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with enabled(tmp_path_factory.mktemp("rig"), RIG) as (daemon, client):
        yield daemon, client, daemon.record(3)["id"]


def export(rig, out, format_name, episode=None, **options):
    options = ExportOptions(episodes=(episode or rig[2],), **options)
    export_dataset(rig[0].dataset, format_name, out, options, quiet=True)
    return ReplayBuffer(next(out.glob("*.zip"), out))


def tools(client):
    seen = client.observe()
    return np.array([matrix(base) @ matrix(seen[f"{arm}_eef_pose"][-1]) for arm, base in BASES.items()])


def test_umis_poses_and_targets_are_in_the_world_on_the_rig_too(rig, tmp_path):
    client, shown = rig[1], export(rig, tmp_path, "umi")
    wanted, target = tools(client), shown["action"][0]
    np.testing.assert_allclose(matrix(shown["eye_pose"][0]), wanted[1] @ matrix(EYE), atol=1e-4)
    wanted[:, :3, 3] += (0.03, 0, 0.02)
    target[[0, 7, 2, 9]] += (0.03, 0.03, 0.02, 0.02)
    with Server(lambda _: np.tile(target, (10, 1))) as server:

        def outcome(_):
            return "success" if np.abs(tools(client) - wanted).max() < 0.001 else None

        assert (
            run_policy(client, server.url, export=tmp_path, outcome_fn=outcome, seconds=20)["outcome"]
            == "success"
        )
    for name in ("robot0_eef_pos", "robot1_eef_pos", "robot1_eef_rot_axis_angle", "robot1_demo_start_pose"):
        np.testing.assert_allclose(server.requests[0][name], shown[name][0], atol=1e-3)


def test_a_policy_is_refused_once_a_base_is_elsewhere(rig, tmp_path):
    export(rig, tmp_path, "umi")
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    manifest["policy"]["setups"]["right"][0]["base_pose"][0] += 0.05
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with (
        Server(lambda _: None) as server,
        pytest.raises(PolicyError, match=r"wrong place:\s+- right.*base_pose"),
    ):
        run_policy(rig[1], server.url, export=tmp_path)


def test_a_live_cloud_is_the_exports_and_has_one_table(rig, tmp_path):
    options = {"points": 256, "points_box_m": (-1, -2, -0.05, 1.5, 1, 0.01)}
    export(rig, tmp_path / "trained", "zarr", **options)
    with Server(
        lambda r: np.tile(r["state"], (10, 1)), {"recorder": {"keys": ["point_cloud", "state"]}}
    ) as server:
        verdict = run_policy(
            rig[1],
            server.url,
            export=tmp_path / "trained",
            outcome_fn=lambda _: "success" if server.requests[2:] else None,
        )
    clouds, live = (
        export(rig, tmp_path / "ran", "zarr", verdict["id"], **options)["point_cloud"][:],
        server.requests[-1]["point_cloud"],
    )
    assert np.abs(clouds - live).max(axis=(1, 2)).min() < 1e-4 and np.median(np.abs(live[:, 2])) < 0.002
