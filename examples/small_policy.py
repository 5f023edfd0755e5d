"""A policy small enough to train on two cores. It sees one camera and the tool's position, and nothing else.

python examples/small_policy.py train EXPORT WEIGHTS [--steps N]
python examples/small_policy.py serve WEIGHTS [--port PORT]

It knows only the export: resized pictures, and poses with 6D rotations. The runner does the rest.
"""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, RandomSampler

from recorder.policy import serve
from recorder.train.torch import SequenceDataset

CAMERA, POSE = "camera_0", "robot_eef_pose"
CHUNK_STEPS, KEYPOINTS, BATCH, STEPS = 12, 4, 48, 2000
STAY = torch.tensor([0.0, 0, 0, 1, 0, 0, 0, 1, 0])  # the relative action with no shift and no turn
POSITION_NOISE_M = 0.003


class Policy(nn.Module):
    """It finds the middles of patches of colour, and gives the next targets relative to the pose.

    A pixel is about 8 mm of the table, but the middle of a whole patch is known to a small part of one.
    """

    def __init__(self):
        super().__init__()
        self.colours, self.contrast = nn.Conv2d(3, KEYPOINTS, 2, bias=False), nn.BatchNorm2d(KEYPOINTS)
        self.head = nn.Sequential(
            nn.BatchNorm1d(2 * KEYPOINTS + 3, eps=1e-6, affine=False),
            *(nn.Linear(2 * KEYPOINTS + 3, 128), nn.GELU(), nn.Linear(128, 128), nn.GELU()),
            nn.Linear(128, CHUNK_STEPS * len(STAY)),
        )
        self.register_buffer("spread", torch.ones(len(STAY)))  # of the actions that it was shown

    def forward(self, images, positions):
        # Blind to grey, and so to shadows.
        hues = self.colours.weight - self.colours.weight.mean(1, keepdim=True)
        heat = self.contrast(nn.functional.conv2d(images.float(), hues / 64, stride=2).contiguous())
        masks = torch.sigmoid(2 * heat - 6)
        middles = [
            masks.sum(5 - axis) @ torch.linspace(-1, 1, masks.shape[axis]) / masks.sum((2, 3))
            for axis in (2, 3)
        ]
        return self.head(torch.cat([*middles, positions], 1)).view(-1, CHUNK_STEPS, len(STAY))

    @torch.no_grad()
    def act(self, request):
        image, position = (
            torch.tensor(request[CAMERA]).permute(2, 0, 1),
            torch.tensor(request[POSE][:3]).float(),
        )
        return (STAY + self(image[None], position[None])[0] * self.spread).numpy()


def train(export, weights, steps):
    dataset = SequenceDataset(
        export,
        horizon=CHUNK_STEPS,
        n_obs_steps=1,
        pad_after=CHUNK_STEPS - 1,
        image_dtype="uint8",
        relative_actions=True,
        extras=["action_is_pad"],
    )
    torch.manual_seed(0)
    policy = Policy()
    # A column that never changes must not be divided by zero.
    policy.spread = torch.tensor(dataset.get_normalizer()["action"].get_input_stats()["std"]) + 1e-4
    policy.spread[:3] += POSITION_NOISE_M
    optimizer = torch.optim.AdamW(policy.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=max(steps, 10))
    batches = steps and DataLoader(dataset, BATCH, sampler=RandomSampler(dataset, num_samples=steps * BATCH))
    for step, batch in enumerate(batches or (), 1):
        policy.train(step < 0.75 * steps)  # it ends on the fixed statistics that it will be served with
        # A position that is a little wrong, with the same targets, teaches it to steer back to them.
        error = torch.randn(BATCH, 3) * POSITION_NOISE_M
        targets = batch["action"] - STAY
        targets[..., :3] -= error[:, None]
        guesses = policy(batch["obs"][CAMERA][:, 0], batch["obs"][POSE][:, 0, :3] + error)
        shown = ~batch["action_is_pad"]  # padding would teach it to stop short
        loss = nn.functional.smooth_l1_loss(guesses[shown], (targets / policy.spread)[shown], beta=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 500 == 0:
            print(f"Step {step} of {steps}: loss {loss.item():.4f}", flush=True)
    torch.save(policy.state_dict(), weights)


def serve_weights(weights, port):
    policy = Policy().eval()
    policy.load_state_dict(torch.load(weights))
    serve(policy.act, port=port, metadata={"weights": weights, "recorder": {"relative_actions": True}})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    (trainer := commands.add_parser("train")).set_defaults(run=train)
    trainer.add_argument("export")
    trainer.add_argument("weights")
    trainer.add_argument("--steps", type=int, default=STEPS)
    (server := commands.add_parser("serve")).set_defaults(run=serve_weights)
    server.add_argument("weights")
    server.add_argument("--port", type=int, default=8000)
    arguments = vars(parser.parse_args())
    torch.set_num_threads(1)  # more are no quicker on so small a network, and the rig needs the other core
    arguments.pop("run")(**arguments)
