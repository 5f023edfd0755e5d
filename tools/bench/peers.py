"""The bare codecs and the peers, on the same frames in the same run."""

import contextlib
import itertools
import json
import subprocess
import threading
import time
from pathlib import Path

import av
import cv2
import numpy as np
from mcap.writer import CompressionType, Writer

from tools.interop.environments import CACHE as ENVIRONMENTS

from .workload import FPS, clip, clip_path

JPEG_90 = [cv2.IMWRITE_JPEG_QUALITY, 90]


def frames():
    return [frame for index in range(3) for frame in clip(index)]


def psnr_db(pairs):
    return float(10 * np.log10(255**2 / np.mean([cv2.norm(a, b, cv2.NORM_L2SQR) / a.size for a, b in pairs])))


@contextlib.contextmanager
def paced_jpeg():
    """The bare encoder, with no conversion from RGB, at a camera's pace for as long as the block lasts.

    It wakes with cold caches as a camera's process does, and shares the machine with what is being measured.
    The table that it yields has the figures once the block has ended.
    """
    cv2.setNumThreads(0)
    clips, figures, done = [np.asarray(clip(index)) for index in range(3)], {}, threading.Event()
    for each in clips:
        each.max()  # page it in
    source = [frame for together in zip(*clips, strict=True) for frame in together]

    def encode():
        sizes, start_s, before_s = [], time.monotonic(), time.thread_time()
        for frame in itertools.cycle(source):
            sizes.append(len(cv2.imencode(".jpg", frame, JPEG_90)[1]))
            time.sleep(max(start_s + len(sizes) / FPS - time.monotonic(), 0))
            if done.is_set():
                break
        figures.update(cpu_ms=(time.thread_time() - before_s) / len(sizes) * 1e3, bytes=np.mean(sizes))

    thread = threading.Thread(target=encode)
    thread.start()
    try:
        yield figures
    finally:
        done.set()
        thread.join()


def mcap_jpeg(folder):
    source, path, start_s = frames(), Path(folder) / "peer.mcap", time.process_time()
    with open(path, "wb") as file:
        writer = Writer(file, compression=CompressionType.NONE)
        writer.start()
        channel = writer.register_channel("camera", "jpeg", 0)
        for index, frame in enumerate(source):
            encoded = cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), JPEG_90)[1]
            writer.add_message(channel, index, encoded.tobytes(), index)
        writer.finish()
    return {
        "cpu_ms": (time.process_time() - start_s) / len(source) * 1e3,
        "bytes": path.stat().st_size / len(source),
    }


def x264_as_diffusion_policy(folder):
    """crf 21 at the default preset."""
    paths, start_s = [Path(folder) / f"peer-{index}.mp4" for index in range(3)], time.process_time()
    for index, path in enumerate(paths):
        with av.open(str(path), "w") as container:
            stream = container.add_stream("libx264", rate=FPS, options={"crf": "21"})
            stream.width, stream.height, stream.pix_fmt = 640, 480, "yuv420p"
            stream.codec_context.thread_count = 1
            for frame in clip(index):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(frame), format="rgb24")))
            container.mux(stream.encode())
    cpu_s, count = time.process_time() - start_s, 3 * len(clip(0))

    def pairs():
        for index, path in enumerate(paths):
            with av.open(str(path)) as container:
                for decoded, frame in zip(container.decode(video=0), clip(index), strict=True):
                    yield decoded.to_ndarray(format="rgb24"), frame

    size = sum(path.stat().st_size for path in paths)
    return {"cpu_ms": cpu_s / count * 1e3, "bytes": size / count, "psnr_db": psnr_db(pairs())}


def lerobot(folder, *, tuned):
    """None unless `make interop` has built its environment."""
    python = ENVIRONMENTS / "lerobot/bin/python"
    if not python.exists():
        return None
    command = [
        *("unshare", "-r", "-n"),  # so that it has no network
        python,
        Path(__file__).with_name("with_lerobot.py"),
        Path(folder) / f"lerobot-{tuned}",
        "tuned" if tuned else "default",
        *map(clip_path, range(3)),
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=1800)
    if result.returncode:
        raise RuntimeError(result.stderr[-2000:])
    return json.loads(result.stdout.splitlines()[-1])
