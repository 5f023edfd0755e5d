"""Train ACT for a few steps with stock `lerobot-train`, and run it on the rig with stock `lerobot-rollout`.

It shows that the parts fit, and not that the policy is any good.
"""

import os
import subprocess
import sys
from pathlib import Path

import loopback

loopback.enter()
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import numpy as np  # noqa: E402

from recorder.store.quality import CONTROL_POLICY  # noqa: E402
from tests.rig import Daemon  # noqa: E402

WORKDIR = Path(sys.argv[1])
EXPORT, TRAINED = WORKDIR / "exports/lerobot-small", WORKDIR / "act"
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": str(WORKDIR / "huggingface")}
TRAIN = f"""--dataset.repo_id=local/export --dataset.root={EXPORT} --dataset.video_backend=pyav
    --policy.type=act --policy.device=cpu --policy.push_to_hub=false --policy.pretrained_backbone_weights=null
    --policy.dim_model=64 --policy.dim_feedforward=128 --policy.n_encoder_layers=1
    --policy.n_vae_encoder_layers=1 --policy.chunk_size=10 --policy.n_action_steps=10 --trackio.enable=false
    --steps=10 --batch_size=4 --num_workers=0 --output_dir={TRAINED}"""
# The export is at 10 Hz, and LeRobot is left at its own 30.
ROLLOUT = f"""--robot.type=recorder --robot.export={EXPORT} --robot.policy=act --device=cpu
    --policy.path={TRAINED}/checkpoints/last/pretrained_model --duration=6
    --play_sounds=false --robot.yes=true"""


def lerobot(command, arguments, **env):
    program = Path(sys.executable).with_name(f"lerobot-{command}")
    subprocess.run([program, *arguments.split()], env=os.environ | OFFLINE | env, check=True, timeout=400)


def main():
    lerobot("train", TRAIN)
    rig = (WORKDIR / "rig.toml").read_text().partition("[devices.teleop]")[0]  # nobody but the policy drives
    with Daemon(WORKDIR / "rollout", rig) as daemon:
        daemon.when_ready("enable")
        lerobot("rollout", ROLLOUT, OMP_NUM_THREADS="1", **daemon.env)
    buffer = daemon.buffer()
    (episode,), moved_m = buffer.episodes, np.ptp(buffer["robot_eef_pose"][:, :3], axis=0).max()
    assert (episode.status, episode.policy, episode.operator) == ("complete", "act", ""), episode.reason
    assert (buffer.quality["control"][:] == CONTROL_POLICY).all() and episode.steps > 100
    assert moved_m > 0.02, moved_m
    assert np.ptp(buffer["timestamp"][:]) < 8.5, "LeRobot's 3 s of driving back were recorded"
    print(f"lerobot-rollout moved the arm {moved_m:.2f} m in {episode.steps} steps. {episode.warnings}")


if __name__ == "__main__":
    main()
