"""The first release recorded `dataset/` from `rig.toml`, and its daemon was then killed. Never remake it.

It has a JPEG camera with depth, an `h264` camera, an episode in the trash and an unfinished one. The values
here are those that the release itself reads from it.
"""

import json
import shutil
import zlib
from pathlib import Path

import pytest

from recorder.store import ReplayBuffer, read_log
from recorder.train import make_shape_meta
from tests.rig import Daemon, recorder

HERE = Path(__file__).parent
IDS = ["20261226T083833-265525-8723", "20261226T083834-124678-c4f3", "20261226T083834-906428-826e"]
TRASHED = "20261226T083834-486836-7a9d"
CHECKSUMS = {
    "timestamp": 1972334771,
    "stage": 4109972522,
    "reward": 3265854109,
    "front_depth": 1108867721,
    "robot_eef_pose": 1800033721,
    "robot_eef_pose_vel": 3054438671,
    "robot_joint": 3090673250,
    "robot_joint_vel": 4137651550,
    "robot_wrench": 1651843471,
    "robot_gripper": 3265854109,
    "action": 4129485818,
}


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(HERE / "dataset", tmp_path / "dataset")


def check_released_steps(path):
    buffer = ReplayBuffer(path)
    assert (buffer.episode_ids[:3], buffer.episode_ends[:3].tolist()) == (IDS, [8, 11, 16])
    assert {key: zlib.crc32(buffer[key][:16].tobytes()) for key in CHECKSUMS} == CHECKSUMS
    assert buffer["front"][:16].mean((0, 1, 2)) == pytest.approx([152.5, 155.6, 157.4], abs=1)
    assert buffer["wrist"][:16].mean((0, 1, 2)) == pytest.approx([146.3, 149.8, 153.9], abs=1)


def test_it_reads_as_the_release_read_it(copy):
    check_released_steps(copy)
    check_released_steps(shutil.make_archive(str(copy), "zip", copy))
    assert [episode.status for episode in ReplayBuffer(copy).episodes] == [
        "complete",
        "complete",
        "recording",
    ]
    assert [len(list(read_log(copy, episode_id))) for episode_id in IDS] == [280, 156, 203]
    assert list(make_shape_meta(copy)["obs"]) == ["front", "wrist", "robot_eef_pose", "robot_gripper"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["zarr", "zip", "diffusion-policy", "umi", "lerobot", "rlds"])
@pytest.mark.parametrize("options", [(), ("--latency", "wrist=0.01")])
def test_it_exports(copy, tmp_path, name, options):
    result = recorder("export", copy, "--format", name, "--out", tmp_path / "out", *options)
    assert result.returncode == 0, result.stderr
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert [episode["id"] for episode in manifest["episodes"]] == IDS[:1]
    assert manifest["n_steps"] == 8 or (options and manifest["n_steps"] == 7)
    assert set(manifest["keys"]) == {*CHECKSUMS, "front", "wrist"}


@pytest.mark.slow
def test_its_unchanged_rig_recovers_it_and_records_on(copy, tmp_path):
    with Daemon(tmp_path, (HERE / "rig.toml").read_text()) as daemon:
        assert daemon.call("undo")["id"] == TRASHED
        new = daemon.record(3)["id"]
    check_released_steps(copy)
    buffer = ReplayBuffer(copy)
    assert buffer.episode_ids == [*IDS, TRASHED, new]
    assert [e.status for e in buffer.episodes] == [
        "complete",
        "complete",
        "interrupted",
        "complete",
        "complete",
    ]
    assert len(list(read_log(copy, IDS[2]))) == 203
    assert recorder("verify", copy).returncode == 0
    with Daemon(tmp_path / "new", (HERE / "rig.toml").read_text()) as daemon:
        daemon.record(3)
    merged = recorder("merge", copy, daemon.dataset, "--out", tmp_path / "merged")
    assert merged.returncode == 0, merged.stderr
    check_released_steps(tmp_path / "merged")
