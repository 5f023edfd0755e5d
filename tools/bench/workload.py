"""Workload W: photographs with a slow pan, a moving textured disc and sensor noise, made beforehand."""

from pathlib import Path

import numpy as np

CACHE = Path(__file__).resolve().parents[2] / ".bench"
FPS, SECONDS, NOISE_SIGMA = 30, 20, 2
PHOTOGRAPHS = ("astronaut", "coffee", "chelsea")  # public domain or CC0, shipped with scikit-image


def clip_path(index, width=640, height=480, *, depth=False):
    """Raw frames, end to end. Larger sizes get a shorter clip, which loops."""
    name = PHOTOGRAPHS[index % len(PHOTOGRAPHS)]
    path = CACHE / f"{name}-{width}x{height}{'-depth' * depth}.raw"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        with open(path.with_suffix(".new"), "wb") as file:
            for frame in _draw(name, width, height, FPS * (SECONDS if width <= 640 else 3), depth):
                file.write(frame.tobytes())
        path.with_suffix(".new").rename(path)
    return path


def clip(index):
    return np.memmap(clip_path(index), np.uint8, "r").reshape(-1, 480, 640, 3)


def _draw(name, width, height, count, depth):
    import cv2
    from skimage import data

    cv2.setRNGSeed(PHOTOGRAPHS.index(name))
    scene = cv2.resize(
        getattr(data, name)(), (width * 5 // 4, height * 5 // 4), interpolation=cv2.INTER_CUBIC
    )
    radius = height // 8
    texture = cv2.resize(cv2.cvtColor(data.brick(), cv2.COLOR_GRAY2RGB), (2 * radius, 2 * radius))
    inside = np.hypot(*np.mgrid[-radius:radius, -radius:radius]) < radius
    for turn in np.arange(count) / count * 2 * np.pi:  # a closed path, so that the loop has no cut
        pan = np.array([[1, 0, -width / 8 * (1 + np.sin(turn))], [0, 1, -height / 8 * (1 + np.cos(turn))]])
        frame = cv2.warpAffine(scene, pan, (width, height))
        top = round(height / 2 - radius + height / 4 * np.sin(3 * turn))
        left = round(width / 2 - radius + width / 3 * np.cos(2 * turn))
        frame[top : top + 2 * radius, left : left + 2 * radius][inside] = texture[inside]
        if depth:  # a surface shaped like the picture, in millimetres
            frame = 600 + 4 * cv2.blur(frame[..., 1], (15, 15)).astype(np.float32)
        noise = np.empty(frame.size, np.float32)
        cv2.randn(noise, 0, NOISE_SIGMA)
        noisy = np.rint(frame + noise.reshape(frame.shape))
        yield noisy.astype(np.uint16) if depth else noisy.clip(0, 255).astype(np.uint8)
