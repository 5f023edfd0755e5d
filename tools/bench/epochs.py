"""Times a DataLoader with its workers. `python epochs.py EXPORT` does so for LeRobot's own Dataset."""

import multiprocessing
import os
import sys
import time
from pathlib import Path

from torch.utils.data import DataLoader, Subset, default_collate

BATCH, WORKERS, PAGE_BYTES = 64, 2, 4096


def cpu_s():
    stats = [Path(f"/proc/{child.pid}/stat").read_text() for child in multiprocessing.active_children()]
    ticks = sum(int(field) for stat in stats for field in stat.rpartition(")")[2].split()[11:13])
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


def epoch_rates(dataset, pictures_of, **options):
    """Samples a CPU second in each epoch after the first. It reads every page of the pictures."""
    loader = DataLoader(dataset, BATCH, shuffle=True, num_workers=WORKERS, persistent_workers=True, **options)
    for epoch in range(sys.maxsize):
        start_s = cpu_s()
        for batch in loader:
            for pictures in pictures_of(batch):
                memory = pictures.as_strided((pictures.numel(),), (1,)).numpy()
                memory[:: PAGE_BYTES // memory.itemsize].max()
        if epoch:
            yield len(dataset) / (cpu_s() - start_s)


def lerobot_rate(export):
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HOME=f"{export}-home")
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    cameras = [f"observation.images.camera_{index}" for index in range(3)]
    windows = {key: [-1 / 30, 0] for key in cameras} | {"action": [step / 30 for step in range(-1, 15)]}
    dataset = LeRobotDataset(
        "local/w", root=export, delta_timestamps=windows, video_backend="pyav", return_uint8=True
    )
    rates = epoch_rates(
        Subset(dataset, range(0, len(dataset), 4)),  # a whole epoch would take too long
        lambda batch: [batch[key] for key in cameras],
        collate_fn=lambda samples: default_collate([{key: each[key] for key in windows} for each in samples]),
    )
    return next(rates)


if __name__ == "__main__":
    print(lerobot_rate(sys.argv[1]))
