"""A policy small enough to train on two cores. It sees one camera and the arm's pose, and nothing else.

python examples/small_policy.py train EXPORT WEIGHTS [--steps N]
python examples/small_policy.py serve WEIGHTS [--port PORT]

It knows only the export: resized pictures, and poses with 6D rotations. The runner does the rest.
"""

import argparse

import numpy as np
import torch
from torch import nn

from recorder.policy import serve
from recorder.store import ReplayBuffer

CAMERA, POSE = "camera_0", "robot_eef_pose"
CHUNK_STEPS, POSE_WIDTH, KEYPOINTS, BATCH = 12, 9, 8, 48
POSE_NOISE_M = 0.005


class Policy(nn.Module):
    """It finds keypoints in the picture, and gives the next targets as offsets from the pose."""

    def __init__(self):
        super().__init__()
        self.eye = nn.Sequential(
            nn.Conv2d(3, 12, 4, stride=2), nn.ReLU(), nn.Conv2d(12, KEYPOINTS, 3), nn.BatchNorm2d(KEYPOINTS)
        )
        self.head = nn.Sequential(
            nn.BatchNorm1d(2 * KEYPOINTS + POSE_WIDTH, eps=1e-4, affine=False),
            *(nn.Linear(2 * KEYPOINTS + POSE_WIDTH, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU()),
            nn.Linear(256, CHUNK_STEPS * POSE_WIDTH),
        )
        self.register_buffer(
            "spread", torch.ones(CHUNK_STEPS, POSE_WIDTH)
        )  # of the offsets that it was shown

    def forward(self, images, poses):
        heat = self.eye(images.permute(0, 3, 1, 2) / 128 - 1)
        weights = heat.flatten(2).softmax(-1).view_as(heat)
        keypoints = [weights.sum(5 - axis) @ torch.linspace(-1, 1, heat.shape[axis]) for axis in (2, 3)]
        return self.head(torch.cat([*keypoints, poses], 1)).view(-1, CHUNK_STEPS, POSE_WIDTH)

    @torch.no_grad()
    def act(self, request):
        image, pose = torch.tensor(request[CAMERA]), torch.tensor(request[POSE], dtype=torch.float32)
        return (pose + self(image[None], pose[None])[0] * self.spread).numpy()


def train(export, weights, steps):
    buffer = ReplayBuffer(export)
    images, poses = torch.tensor(buffer[CAMERA][:]), torch.tensor(buffer[POSE][:], dtype=torch.float32)
    lasts = np.repeat(buffer.episode_ends - 1, buffer.episode_lengths)
    ahead = np.arange(len(poses))[:, None] + np.arange(CHUNK_STEPS)
    # Steps past an episode's end are left out of the loss. As padding, they would teach it to stop short.
    chunks, is_shown = np.minimum(ahead, lasts[:, None]), torch.tensor(ahead <= lasts[:, None])
    offsets = torch.tensor(buffer["action"][:][chunks], dtype=torch.float32) - poses[:, None]
    torch.manual_seed(0)
    policy = Policy()
    policy.spread = offsets.std(0) + 1e-4  # a column that never changes must not be divided by zero
    policy.spread[:, :2] += POSE_NOISE_M
    optimizer = torch.optim.AdamW(policy.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=max(steps, 10))
    for step in range(1, steps + 1):
        rows = torch.randint(len(poses), (BATCH,))
        # A pose that is a little wrong, with the same targets, teaches it to steer by the picture.
        error = nn.functional.pad(torch.randn(BATCH, 2) * POSE_NOISE_M, (0, POSE_WIDTH - 2))
        targets = (offsets[rows] - error[:, None]) / policy.spread
        guesses, shown = policy(images[rows], poses[rows] + error), is_shown[rows]
        loss = nn.functional.smooth_l1_loss(guesses[shown], targets[shown], beta=0.3)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 2000 == 0:
            print(f"Step {step} of {steps}: loss {loss.item():.4f}", flush=True)
    torch.save(policy.state_dict(), weights)


def serve_weights(weights, port):
    torch.set_num_threads(1)  # the rig needs the other core
    policy = Policy().eval()
    policy.load_state_dict(torch.load(weights))
    serve(policy.act, port=port, metadata={"weights": weights})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    (trainer := commands.add_parser("train")).set_defaults(run=train)
    trainer.add_argument("export")
    trainer.add_argument("weights")
    trainer.add_argument("--steps", type=int, default=8000)
    (server := commands.add_parser("serve")).set_defaults(run=serve_weights)
    server.add_argument("weights")
    server.add_argument("--port", type=int, default=8000)
    arguments = vars(parser.parse_args())
    arguments.pop("run")(**arguments)
