"""A lab's own driver, as the recorder meets one: it plays episodes of the Push-T demonstrations."""

import time
from pathlib import Path

import numpy as np

from recorder.device import Camera, CameraFrame, CameraOptions, Extra

SHAPES = {"action": (2,), "state": (5,), "keypoint": (9, 2), "n_contacts": (1,)}


class PushTOptions(CameraOptions, kw_only=True, frozen=True):
    store: str
    episodes: tuple[int, ...]
    cues: str  # a folder: an episode plays once when a file with its number appears there


class PushTCamera(Camera):
    """Between episodes it sends grey frames whose `row` is -1."""

    options_type = PushTOptions

    def open(self):
        import zarr

        root = zarr.open_group(self.options.store, mode="r")
        bounds = [0, *root["meta/episode_ends"][:].tolist()]
        self.unplayed = {}
        for episode in self.options.episodes:
            first, end = bounds[episode : episode + 2]
            images = root["data/img"][first:end].astype(np.uint8)
            values = {key: root["data"][key][first:end].reshape(end - first, -1) for key in SHAPES}
            values["row"] = np.arange(first, end)[:, None]
            self.unplayed[episode] = [
                (image, {key: rows[i] for key, rows in values.items()}) for i, image in enumerate(images)
            ]
        blank = {key: np.zeros(shape).ravel() for key, shape in SHAPES.items()}
        self.idle = (np.full((96, 96, 3), 128, np.uint8), {**blank, "row": [-1]})
        self.playing = []
        self.start_ns, self.number = time.monotonic_ns(), 0
        return {"source": "Push-T, from Diffusion Policy (Columbia Artificial Intelligence and Robotics Lab)"}

    def read(self, timeout_s):
        device_ns = (self.number + 1) * 10**9 // self.options.fps
        wait_s = (self.start_ns + device_ns - time.monotonic_ns()) / 1e9
        time.sleep(max(0, min(wait_s, timeout_s)))
        if wait_s > timeout_s:
            return None
        for episode in list(self.unplayed):
            if not self.playing and Path(self.options.cues, str(episode)).exists():
                self.playing = self.unplayed.pop(episode)
        rgb, extras = self.playing.pop(0) if self.playing else self.idle
        self.number += 1
        return CameraFrame(rgb, self.number, device_ns, extras=extras)

    def extras(self):
        return [*(Extra(key, shape, "float32") for key, shape in SHAPES.items()), Extra("row", (1,), "int64")]

    def has_noise(self):
        return False

    def close(self):
        pass
