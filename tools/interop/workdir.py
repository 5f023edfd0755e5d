"""What every script is given.

dataset/            a real recording of the simulated rig
exports/<format>/   its export in every format, and in the variants below
joint-dataset/      a simulated SO-101 under a leader; exports/lerobot-joint and joint.npz are made from it
home/               the same under the names that the manual uses
expected.npz        our reader's values of every key for the exported episodes, and their episode_ends
"""

import sys
from pathlib import Path

import numpy as np

from recorder.export.run import FORMATS
from recorder.schema.episodes.selection import is_usable
from recorder.store import ReplayBuffer
from recorder.store.labels.editing import update_label
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, SIM_ARM, SMALL_CAMERA

from .environments import run

RIG = f"""
[dataset]
{PATIENT_DATASET}
stages = ["reach", "push"]
[devices.camera_0]
{SMALL_CAMERA}
[devices.camera_1]
{SMALL_CAMERA}
depth = true
[devices.robot]
{SIM_ARM}
gripper = true
[devices.robot.safety]
{PATIENT_SAFETY}
[devices.teleop]
driver = "sim-teleop"
{PATIENT}
"""
JOINT_RIG = RIG.replace("gripper = true", 'gripper = true\nmodel = "so101"\naction = "joint"').replace(
    "sim-teleop", "sim-leader"
)
VARIANTS = {"lerobot-depth": ["--format", "lerobot", "--keys", "action,camera_1_depth"]}
VARIANTS["umi"] = ["--format", "umi", "--rename", "camera_0=wrist"]
VARIANTS["lerobot-small"] = ["--format", "lerobot", "--image-size", "48x48", "--rate-hz", "10"]
VARIANTS["rlds-small"] = ["--format", "rlds", "--image-size", "32x24", "--rate-hz", "10"]


def prepare(workdir: Path) -> None:
    dataset, rig = workdir / "dataset", workdir / "rig.toml"
    rig.write_text(RIG)
    _recorder("demo", "--config", rig, "--out", dataset, "--episodes", "3")
    # So that a reader which ignores the selection, or an export which does, is caught.
    update_label(dataset, ReplayBuffer(dataset).episodes[1].id, excluded=True)
    update_label(dataset, ReplayBuffer(dataset).episodes[0].id, marks=[30])
    for name, arguments in ({name: ["--format", name] for name in FORMATS} | VARIANTS).items():
        _recorder("export", dataset, *arguments, "--out", workdir / "exports" / name)
    (workdir / "home/data").mkdir(parents=True)
    links = {"recorder-demo": dataset, "data/pick-cube": dataset}
    for name, target in (links | {"data/pick-cube-lerobot": workdir / "exports/lerobot"}).items():
        (workdir / "home" / name).symlink_to(target)
    buffer = ReplayBuffer(dataset)
    chosen = [n for n, episode in enumerate(buffer.episodes) if is_usable(episode, buffer)]
    episodes = [buffer.get_episode(n) for n in chosen]
    values = {key: np.concatenate([episode[key] for episode in episodes]) for key in buffer}
    np.savez(workdir / "expected.npz", episode_ends=np.cumsum(buffer.episode_lengths[chosen]), **values)
    _prepare_joint_space(workdir)


def _prepare_joint_space(workdir: Path) -> None:
    dataset, rig = workdir / "joint-dataset", workdir / "joint-rig.toml"
    rig.write_text(JOINT_RIG)
    _recorder("demo", "--config", rig, "--out", dataset, "--episodes", "1", "--seconds", "2.5")
    _recorder("export", dataset, "--format", "lerobot", "--out", workdir / "exports/lerobot-joint")
    np.savez(workdir / "joint.npz", **ReplayBuffer(dataset).get_episode(0))


def _recorder(*arguments: str | Path) -> None:
    run([sys.executable, "-m", "recorder", *arguments], timeout_s=300)
