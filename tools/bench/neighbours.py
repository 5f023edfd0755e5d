"""Other work on a lab's computer: `browse`, or `train DATASET`. It prints a dot for each browser or batch."""

import shutil
import sys

from tools.interop import loopback


def browse():
    from playwright.sync_api import sync_playwright

    from tests.console.conftest import OFFLINE

    with sync_playwright() as playwright:
        while True:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
            browser.new_page().set_content("<p>A page</p>" * 1000, timeout=0)
            browser.close()
            yield


def train(path):
    import torch
    from torch import nn

    from recorder.train.torch import SequenceDataset

    dataset = SequenceDataset(path, image_size=(224, 224))
    loader = torch.utils.data.DataLoader(dataset, 16, shuffle=True, num_workers=2)
    network = nn.Sequential(nn.Conv2d(3, 32, 7, 2), nn.ReLU(), nn.Conv2d(32, 64, 3, 2), nn.ReLU())
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-3)
    while True:
        for batch in loader:
            optimizer.zero_grad()
            network(batch["obs"]["camera_0"].flatten(0, 1)).mean().backward()
            optimizer.step()
            yield


if __name__ == "__main__":
    loopback.enter()
    for _ in {"browse": browse, "train": train}[sys.argv[1]](*sys.argv[2:]):
        print(end=".", flush=True)
