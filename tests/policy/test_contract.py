"""A policy is given what the export held, and the export's own actions make the recorded motion again."""

import json
import re
import time

import imagecodecs
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from recorder.export.options import ExportOptions
from recorder.export.run import FORMATS, export_dataset
from recorder.export.video import read_mp4
from recorder.policy import PolicyEpisode, PolicyError, run_policy
from recorder.policy.matching import read_contract
from recorder.rig import arrays as rig_arrays
from recorder.rig.file import load_rig
from recorder.store import ReplayBuffer
from recorder.store.write.writer import DatasetWriter
from tests.policy.support import RIG, Server, enabled, hold, move
from tests.rig import wait_for

pq = pytest.importorskip("pyarrow.parquet")
SIZE = {"image_size": (32, 32)}
CASES = {
    "zarr": ("zarr", dict(rotation="6d", rename={"camera_0": "front"}, **SIZE)),
    "zip": ("zip", dict(rotation="quat", rate_hz=10, action_shift=1)),
    "diffusion-policy": ("diffusion-policy", dict(rename={"camera_0": "camera_3"}, **SIZE)),
    "umi": ("umi", dict(gripper_width_m=0.14)),
    "lerobot": ("lerobot", dict(rotation="6d", **SIZE)),
    "lerobot-v2": ("lerobot-v2", dict(action="joint", rate_hz=15, **SIZE)),
    "rlds": ("rlds", dict(rate_hz=10, **SIZE)),
}


def export(sources, kind, out, **options):
    """A client draws these demonstrations, so they count as a policy's."""
    return export_dataset(sources, kind, out, ExportOptions(driven_by="any", **options), quiet=True)


def curve(start):
    """Three seconds of an arc, with a tilt and a twist of the tool, and a gripper that closes part-way."""
    share = (1 - np.cos(np.linspace(0, np.pi, 90))) / 2
    turns = Rotation.from_rotvec(np.outer(share, [0.2, -0.1, 0.4])) * Rotation.from_rotvec(start[3:6])
    way = np.c_[0.1 * share, 0.04 * np.sin(np.pi * share), 0.08 * share]
    return np.c_[start[:3] + way, turns.as_rotvec(), 0.7 * share]


def demonstrate(daemon, client):
    """Returns the dataset, in which the curve is the one episode."""
    client.take_control()
    daemon.when_ready("start", task="draw an arc")
    move(client, curve(client.observe()["robot_eef_pose"][-1]))
    assert daemon.call("stop", outcome="success")["status"] == "complete"
    client.release_control()
    return daemon.dataset


def go_back(client):
    client.home()
    client.take_control()
    move(client, [np.r_[client.observe()["action"][-1, :6], 0]])
    wait_for(lambda: client.observe()["robot_gripper"][-1] < 0.001)
    client.release_control()


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with enabled(tmp_path_factory.mktemp("rig")) as (daemon, client):
        yield daemon, client, demonstrate(daemon, client)


def read(folder, kind, episode):
    """By the name that its trainer uses, one episode of an export."""
    if kind == "rlds":
        from tests.export.test_rlds import read_episodes

        found = read_episodes(folder)[episode]
        steps, wanted = len(found["is_first"]), ("action", "observation/")
        return {
            name.removeprefix("observation/"): (
                np.stack([imagecodecs.jpeg8_decode(frame) for frame in values])
                if "camera" in name
                else values.reshape(steps, -1)
            )
            for name, values in found.items()
            if name.startswith(wanted)
        }
    if kind.startswith("lerobot"):
        tables = [pq.read_table(file).to_pydict() for file in sorted(folder.glob("data/*/*.parquet"))]
        arrays = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        videos = sorted(folder.glob("videos/**/*.mp4"))
        arrays["observation.images.camera_0"] = np.stack([f for video in videos for f in read_mp4(video)])
        return {name: values[arrays["episode_index"] == episode] for name, values in arrays.items()}
    arrays = ReplayBuffer(next(folder.glob("*.zip"), folder)).get_episode(episode)
    videos = folder.glob(f"videos/{episode}/*.mp4")
    return arrays | {f"camera_{video.stem}": np.stack(list(read_mp4(video))) for video in videos}


def replaying(actions, rate_hz):
    started_s = []

    def answer(_):
        started_s[:] = started_s or [time.monotonic()]
        step = round((time.monotonic() - started_s[0]) * rate_hz)
        return actions[np.minimum(step + np.arange(round(1.5 * rate_hz)), len(actions) - 1)]

    return answer


def distance_m(points, path):
    """From each point to the nearest place on a path."""
    fine = np.linspace(path[:-1], path[1:], 20).reshape(-1, 3)
    return np.linalg.norm(points[:, None] - fine, axis=2).min(axis=1)


def assert_same_motion(shown, done):
    a, b = shown["robot_eef_pose"], done["robot_eef_pose"]
    assert distance_m(b[:, :3], a[:, :3]).max() < 0.002 and distance_m(a[:, :3], b[:, :3]).max() < 0.002
    assert (Rotation.from_rotvec(a[-1, 3:]).inv() * Rotation.from_rotvec(b[-1, 3:])).magnitude() < 0.005
    assert done["robot_gripper"][-1] == pytest.approx(0.7, abs=0.01)


def on_the_other_branch(daemon, shown, path):
    """A new dataset, in which the same rotations are written with the opposite sign."""
    first = ReplayBuffer(shown)["robot_eef_pose"][0, 3:]
    with DatasetWriter(path, rig_arrays.layout(load_rig(daemon.rig_file, path))) as writer:
        writer.set_reference_rotations({"robot": (-first).tolist()})
    daemon.call("open", path=str(path))


def test_every_format_has_a_case():
    assert CASES.keys() == FORMATS.keys()


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_server_gets_the_exports_steps_and_its_actions_repeat_the_motion(rig, tmp_path, case):
    (daemon, client, shown), (kind, options) = rig, CASES[case]
    manifest = export(shown, kind, tmp_path / "export", **options)
    actions = read(tmp_path / "export", kind, 0)["action"]
    go_back(client)
    on_the_other_branch(daemon, shown, tmp_path / "rollout")
    with Server(replaying(actions, manifest["rate_hz"])) as server:
        seconds = len(actions) / manifest["rate_hz"] + 1.5
        verdict = run_policy(client, server.url, export=tmp_path / "export", seconds=seconds)
    assert verdict["status"] == "complete", verdict
    a, b = ReplayBuffer(shown).get_episode(0), ReplayBuffer(tmp_path / "rollout").get_episode(0)
    assert a["robot_eef_pose"][0, 3] * b["robot_eef_pose"][0, 3] < -9
    assert_same_motion(a, b)

    # The rollout is exported after the demonstration, which brings it to the branch that training saw.
    export([shown, tmp_path / "rollout"], kind, tmp_path / "both", **options)
    exported = read(tmp_path / "both", kind, 1)
    assert len(server.requests) >= 4
    for request in server.requests:
        assert request.pop("prompt") == "draw an arc"
        pictures = [name for name, value in request.items() if value.ndim == 3]
        numbers = [name for name in request if name not in pictures]
        assert len(pictures) == 1 and len(numbers) >= 4
        misfits = sum(np.abs(exported[n].reshape(-1, *request[n].shape) - request[n]).max(1) for n in numbers)
        assert misfits.min() < 1e-5, {name: request[name] for name in numbers}
        frames = exported[pictures[0]][misfits < 1e-5]
        assert frames.shape[1:] == request[pictures[0]].shape and request[pictures[0]].dtype == np.uint8
        assert np.abs(frames - request[pictures[0]].astype(float)).mean(axis=(1, 2, 3)).min() < 5


@pytest.mark.slow
def test_a_policy_of_poses_runs_on_a_rig_that_takes_joints(tmp_path):
    rig = RIG.replace("gripper = true", 'gripper = true\naction = "joint"')
    with enabled(tmp_path / "pose") as (daemon, client):
        shown = demonstrate(daemon, client)
    export(shown, "zarr", tmp_path / "export", rotation="6d")
    actions = ReplayBuffer(tmp_path / "export")["action"][:]
    with enabled(tmp_path / "joint", rig) as (daemon, client), Server(replaying(actions, 30)) as server:
        run_policy(client, server.url, export=tmp_path / "export", seconds=len(actions) / 30 + 1.5)
    assert_same_motion(ReplayBuffer(shown).get_episode(0), daemon.buffer().get_episode(0))


def test_shifted_actions_are_due_that_much_later(rig, tmp_path):
    daemon, client, shown = rig
    export(shown, "zarr", tmp_path / "export", action_shift=30)
    daemon.call("open", path=str(tmp_path / "rollout"))
    episode = PolicyEpisode(client, tmp_path / "export")
    episode.start("shifted")
    assert episode.act(hold(episode.observe(after_s=0)))
    due_s = episode.planned_until_s - episode.seen.time_s[-1]
    episode.stop()
    assert due_s == pytest.approx((30 + 59) / 30)


def test_a_history_is_padded_with_the_first_step_and_spaced_as_the_export_is(rig, tmp_path):
    daemon, client, shown = rig
    export(shown, "zarr", tmp_path / "export", rate_hz=15)
    daemon.call("open", path=str(tmp_path / "rollout"))
    still = np.tile(client.observe()["action"][-1], (10, 1))
    server_options = {"recorder": {"history": 3, "history_stride": 8, "keys": ["robot_wrench", "camera_0"]}}
    with Server(lambda _: still, server_options) as server:
        run_policy(client, server.url, export=tmp_path / "export", seconds=3)
    stored = ReplayBuffer(tmp_path / "rollout").get_episode(0)
    lasts = []
    for request in server.requests:
        assert request.keys() == {"robot_wrench", "camera_0", "prompt"}
        # The wrench has noise, so only steps that hold it are alike.
        fitting = [
            last
            for last in range(0, len(stored["robot_wrench"]), 2)
            if all(
                np.array_equal(request[key], stored[key][np.maximum([last - 32, last - 16, last], 0)])
                for key in ("robot_wrench", "camera_0")
            )
        ]
        assert fitting
        lasts.append(fitting[0])
    assert lasts[0] < 32 < lasts[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("camera_0", "side", "it has no camera_0"),
        ("width = 96", "width = 128", r"shape \(64, 128, 3\)"),
        ("gripper = true", "", "robot has no gripper"),
        ("devices.robot", "devices.left", "its arms are left, and the policy moves robot"),
        ('operator = "Ada"', "rate_hz = 10", "must be a multiple of 30"),
        ("gripper = true", 'gripper = true\nmodel = "fr3"', "the joint angles of a UR5e"),
    ],
)
def test_a_rig_that_does_not_match_is_refused(rig, tmp_path, old, new, says):
    export(rig[2], "lerobot", tmp_path / "export", action="joint")
    with enabled(tmp_path, RIG.replace(old, new)) as (daemon, _), Server(hold) as server:
        done = daemon.cli("policy", "run", "--server", server.url, "--export", tmp_path / "export", "--yes")
    assert done.returncode == 1 and "Nothing was moved" in done.stderr, done.stderr
    assert re.search(says, done.stderr), done.stderr
    assert not server.requests and not daemon.buffer().n_episodes


@pytest.mark.slow
def test_a_changed_camera_tool_or_task_is_a_warning_that_the_episode_keeps(rig, tmp_path):
    export(rig[2], "zarr", tmp_path / "export")
    assert PolicyEpisode(rig[1], tmp_path / "export").warnings == []
    manifest = json.loads((tmp_path / "export/manifest.json").read_text())
    manifest["policy"]["setups"]["robot"][0]["tool"] = 0.125
    (tmp_path / "export/manifest.json").write_text(json.dumps(manifest), encoding="utf-8-sig")
    moved = RIG.replace("width = 96\nheight = 64", "width = 128\nheight = 64\ncrop = [8, 0, 96, 64]")
    with enabled(tmp_path, moved) as (daemon, _), Server(hold) as server:
        options = ["--export", tmp_path / "export", "--task", "juggle", "--seconds", 1, "--yes"]
        done = daemon.cli("policy", "run", "--server", server.url, *options)
    assert done.returncode == 0, done.stderr
    for text in (
        "its crop was None, and is [8, 0, 96, 64]",
        "its tool was 0.125",
        "not trained on this task",
    ):
        assert text in done.stderr and text in " ".join(daemon.buffer().episodes[0].warnings)


@pytest.mark.slow
def test_another_tool_is_refused_until_it_is_said_to_be_meant(rig, tmp_path):
    export(rig[2], "zarr", tmp_path / "export")
    manifest = json.loads((tmp_path / "export/manifest.json").read_text())
    manifest["policy"]["setups"]["robot"][0]["tool"] = 0.27
    (tmp_path / "export/manifest.json").write_text(json.dumps(manifest))
    with enabled(tmp_path) as (daemon, _), Server(hold) as server:
        options = ["--server", f"a={server.url}", "--export", tmp_path / "export", "--seconds", 0.5, "--yes"]
        for command in (["run"], ["evaluate", "--trials", 1]):
            asked = len(server.requests)
            done = daemon.cli("policy", *command, *options)
            assert "Nothing was moved" in done.stderr and "its tool was 0.27" in done.stderr, done.stderr
            assert done.returncode == 1 and len(server.requests) == asked
            done = daemon.cli("policy", *command, *options, "--changed-rig")
            assert done.returncode == 0 and "WARNING: robot has changed" in done.stderr, done.stderr


def test_cameras_that_changed_places_are_refused_and_a_replaced_one_is_not(rig, tmp_path, monkeypatch):
    export(rig[2], "zarr", tmp_path / "export")
    contract, client, call = read_contract(tmp_path / "export"), rig[1], rig[1].request
    contract.setups["camera_0"][0]["serial"] = "1"
    contract.setups["wrist"] = ({"serial": "2"},)

    def episode_with(serial):
        facts = call("facts")
        facts["camera_0"]["serial"] = serial  # a simulated camera has none
        monkeypatch.setattr(
            client, "request", lambda name, **keys: facts if name == "facts" else call(name, **keys)
        )
        return PolicyEpisode(client, contract)

    assert "its serial was 1, and is 3" in episode_with("3").warnings[0]
    with pytest.raises(PolicyError, match=r"(?s)Nothing was moved.*its serial was 1, and is 2"):
        episode_with("2")


def test_an_export_that_cannot_be_deployed_says_why(rig, tmp_path):
    _, client, shown = rig
    export(shown, "zip", tmp_path / "one.zip")
    assert PolicyEpisode(client, tmp_path / "one.zip").task == "draw an arc"
    export(shown, "zarr", tmp_path / "blind", keys=("camera_0",))
    for name, text in {"old": '{"format": "zarr"}', "cut": '{"format": "za'}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "manifest.json").write_text(text)
    for path, says in {
        tmp_path / "blind": "with `action` among its keys",
        tmp_path / "old": "Export again with the same options",
        tmp_path / "cut": "Cannot read the manifest.json",
        shown: "Give the folder that `recorder export` wrote",
    }.items():
        with pytest.raises(PolicyError, match=says):
            PolicyEpisode(client, path)


@pytest.mark.parametrize("kind", ["zarr", "umi"])
def test_a_target_far_outside_the_export_moves_nothing_though_the_arm_could_take_it(rig, tmp_path, kind):
    daemon, client, dataset = rig
    go_back(client)
    first = dict(episodes=(ReplayBuffer(dataset).episode_ids[0],), gripper_width_m=0.1)
    export(dataset, kind, tmp_path / "out", **first)
    start = client.observe()["action"][-1]
    with Server(lambda _: np.tile(start + np.eye(7)[2] * 0.42, (30, 1))) as server:
        verdict = run_policy(client, server.url, export=tmp_path / "out", seconds=30)
    assert (
        verdict["cause"] == "policy_server" and "far outside all that the export holds" in verdict["reason"]
    )
    assert daemon.device("robot")["pose"][:3] == pytest.approx(start[:3], abs=1e-3)
