"""A policy gets and gives the units of its export, whatever the rig has now."""

import json
import math
import shutil

import numpy as np
import pytest

from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.media.depth import rescaled
from recorder.policy import PolicyEpisode, PolicyError
from recorder.policy.translation import ServerOptions
from tests.policy.support import RIG, enabled
from tests.store.samples import as_format_1

pytest.importorskip("pyarrow")
JOINT_RIG = RIG.replace("gripper = true", 'gripper = true\naction = "joint"')
DEPTH = "observation.images.camera_0_depth"


def recorded(folder, text):
    with enabled(folder, text) as (daemon, client):
        daemon.when_ready("start", task="wait")
        daemon.wait_steps(5)
        daemon.call("stop", outcome="success")
        yield daemon, client, shutil.copytree(daemon.dataset, folder / "shown")


@pytest.fixture(scope="module")
def ur(tmp_path_factory):
    text = JOINT_RIG.replace("[devices.robot]", "depth = true\n[devices.robot]")
    yield from recorded(tmp_path_factory.mktemp("ur"), text)


@pytest.fixture(scope="module")
def so101(tmp_path_factory):
    text = JOINT_RIG.replace("gripper = true", 'gripper = true\nmodel = "so101"')
    yield from recorded(tmp_path_factory.mktemp("so101"), text)


def export(source, out, kind, change=None, **options):
    """`change` edits the contract, to stand for another rig's or another release's."""
    manifest = export_dataset(source, kind, out, ExportOptions(all=True, **options), quiet=True)
    if change:
        change(manifest["policy"])
        (out / "manifest.json").write_text(json.dumps(manifest))
    return out


def with_facts(source, folder, device, **facts):
    shutil.copytree(source, folder)
    as_format_1(
        folder,
        lambda record: record | {"devices": record["devices"] | {device: record["devices"][device] | facts}},
    )
    return folder


def exchange(client, folder, answer=None, **told):
    """One request, the rig's own step, and the rig's action for the policy's answer. Nothing moves."""
    episode = PolicyEpisode(client, folder, server_options=ServerOptions(**told))
    seen = client.observe()
    request = episode._request(seen)
    return request, seen, answer and episode._translate(answer(request), seen)[0][0]


def as_first_version(policy):
    del policy["version"]
    joints = policy.pop("parts")[0]["part"]["columns"]
    policy["arms"] = [
        {"space": {"action": "joint", "arm": "robot", "has_gripper": True, "joints": len(joints)}}
    ]
    for entry in (*policy["inputs"].values(), *policy["observed"].values()):
        for name in ("units", "depth_scale_m"):
            entry.pop(name, None)


def test_depth_comes_in_the_unit_that_was_trained_on(ur, tmp_path):
    finer = with_facts(ur[2], tmp_path / "finer", "camera_0", depth_scale_m=0.0005)
    request, seen, _ = exchange(ur[1], export(finer, tmp_path / "zarr", "zarr"))
    depth_mm = seen["camera_0_depth"][-1]
    assert depth_mm.any() and (request["camera_0_depth"] == 2 * depth_mm).all()

    def released(policy):
        as_first_version(policy)
        policy["inputs"][DEPTH]["scale"] = 0.0005

    for name, change in {"new": None, "released": released}.items():
        folder = export(finer, tmp_path / name, "lerobot", change, keys=("action", "camera_0_depth"))
        request, seen, _ = exchange(ur[1], folder)
        np.testing.assert_allclose(request[DEPTH][..., 0], seen["camera_0_depth"][-1], rtol=1e-6)


def test_depth_beyond_the_reach_of_a_finer_unit_is_no_reading():
    assert rescaled(np.array([0, 500, 7000], np.uint16), 0.001, 0.0001).tolist() == [0, 5000, 0]


def test_an_arm_on_another_turn_looks_as_it_was_shown_and_does_not_unwind(ur, tmp_path):
    here = ur[1].observe()["robot_joint"][-1]
    turn = np.eye(6)[5] * -math.copysign(math.tau, here[5])

    def wound(policy):
        for name in ("ranges", "start_joints"):
            policy["parts"][0][name] = (policy["parts"][0][name] + turn[:, None]).tolist()

    folder = export(ur[2], tmp_path / "out", "zarr", wound)
    request, _, action = exchange(ur[1], folder, lambda _: [*(here + turn + 0.1), 0])
    np.testing.assert_allclose(request["robot_joint"], here + turn, atol=0.01)
    np.testing.assert_allclose(action[:6], here + 0.1)
    _, seen, action = exchange(ur[1], folder, lambda _: [0.1] * 6 + [0.5], relative_actions=True)
    np.testing.assert_allclose(action, [*(seen["robot_joint"][-1] + 0.1), 0.5])


def test_a_width_means_the_same_gap_on_another_gripper(ur, tmp_path):
    wider = with_facts(ur[2], tmp_path / "wider", "robot", gripper_width_m=0.14)
    pose = ur[1].observe()["robot_eef_pose"][-1]
    request, _, action = exchange(
        ur[1], export(wider, tmp_path / "out", "umi", action="pose"), lambda _: [*pose, 0.017]
    )
    assert request["robot0_gripper_width"] == pytest.approx(0.085) and action[-1] == pytest.approx(0.8)


def test_an_so101s_policy_speaks_degrees_and_one_from_the_first_version_radians(so101, tmp_path):
    _, client, shown = so101
    here = client.observe()["robot_joint"][-1]
    new, old = (
        export(shown, tmp_path / "new", "lerobot"),
        export(shown, tmp_path / "old", "lerobot", as_first_version),
    )
    for folder, state, answer in (
        (new, [*np.degrees(here), 100], [*np.degrees(here + 0.1), 30]),
        (old, [*here, 0], [*(here + 0.1), 0.7]),
    ):
        request, _, action = exchange(client, folder, lambda _, answer=answer: answer)
        np.testing.assert_allclose(request["observation.state"], state, atol=0.01)
        np.testing.assert_allclose(action, [*(here + 0.1), 0.7])
    with pytest.raises(PolicyError, match="look like radians"):
        exchange(client, new, lambda _: [*here, 0.7])


def test_a_contract_is_refused_by_a_runner_that_does_not_know_its_version(so101, tmp_path):
    def check(policy):
        assert "arms" not in policy  # which the first version's runners insist on
        policy["version"] += 1

    with pytest.raises(PolicyError, match="Upgrade robot-recorder"):
        PolicyEpisode(so101[1], export(so101[2], tmp_path / "out", "zarr", check))
