"""Whether the dataset's disk is quick and large enough, found by running the real writer on it."""

import itertools
import json
import math
import os
import pickle
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from recorder.device.driver import Finding
from recorder.media.codecs import encode_frame, frame_codec
from recorder.media.h264 import GROUP_FRAMES, Encoder
from recorder.rig import arrays
from recorder.rig.file import Rig
from recorder.schema.problems import Problem
from recorder.schema.streams import Stream
from recorder.setup.children import JobResult, run_jobs
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import ArraySpec
from recorder.store.write.room import SPARE_FILES, Room
from recorder.store.write.writer import DatasetWriter

_REHEARSAL_S = 2.0
_SLOW_CHECKPOINT_S = 2
_LESS_DATA = "or record less: fewer or smaller images, a lower rate_hz, or the jpeg codec."


def existing_folder(path: str) -> Path:
    return next(folder for folder in (Path(path), *Path(path).parents) if os.path.isdir(folder))


def measure(rig: Rig, folder: Path) -> JobResult:
    """`folder` may hold a frame from each camera, as `<array>.frame`."""
    try:
        scratch = tempfile.mkdtemp(prefix=".recorder-doctor-", dir=existing_folder(rig.dataset.path))
    except OSError as error:
        return JobResult(error=Problem("disk", f"cannot write there ({error.strerror})"))
    try:
        (loaded := folder / "rig.pickle").write_bytes(pickle.dumps(rig))  # reading it again could take long
        job = {"do": "disk", "rig": loaded, "scratch": scratch}
        return run_jobs({"disk.0": job}, folder, 30)["disk.0"]
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _value(spec: ArraySpec, frames: Path) -> Any:
    if spec.codec == "rows":
        return np.zeros(spec.shape, spec.dtype)
    if (sample := frames / f"{spec.key}.frame").exists():
        return sample.read_bytes()
    grain = np.random.default_rng(0).integers(112, 144, spec.shape, dtype=np.uint8).astype(spec.dtype)
    return encode_frame(grain, frame_codec(spec.codec), spec.jpeg_quality)


def _packets(spec: ArraySpec, yuv420p: bytes, rate_hz: float) -> list[bytes]:
    """One group of frames, made by panning across one."""
    encoder, planes = Encoder(spec.shape, rate_hz), np.frombuffer(yuv420p, np.uint8)
    return [encoder.encode(np.roll(planes, 2 * n)) for n in range(GROUP_FRAMES)]


def _numbers(stream: Stream) -> int:
    """How many random numbers take as much of the raw log as one message. Each takes about 8 bytes."""
    size = sum(each.n_bytes for each in stream.values.values())
    return size // 8 + (stream.action.width if stream.action else 0) + 2


def rehearse(rig: Rig, scratch: Path, frames: Path, fs: FileSystem | None = None) -> dict[str, float]:
    """Record into `scratch` as fast as it goes, with the rig's checkpoints and raw log."""
    layout, settings, random = arrays.layout(rig), rig.dataset, np.random.default_rng(0)
    values = {spec.key: _value(spec, frames) for spec in layout.arrays}
    data, quality = (
        {a.key: values[a.key] for a in layout.arrays if a.group == g} for g in ("data", "quality")
    )
    encoding_s = time.process_time()
    videos = {a.key: _packets(a, values[a.key], layout.rate_hz) for a in layout.arrays if a.codec == "h264"}
    encoding_cores = (time.process_time() - encoding_s) / GROUP_FRAMES * layout.rate_hz
    packets = {key: itertools.cycle(group) for key, group in videos.items()}
    steps = max(1, round(min(settings.checkpoint_s, _REHEARSAL_S) * layout.rate_hz))
    round_s = steps / layout.rate_hz
    rounds = math.ceil(_REHEARSAL_S / round_s)
    messages = [
        [
            (stream.name, json.dumps(random.random(_numbers(stream)).tolist()).encode())
            for stream in arrays.streams(rig)
            for _ in range(round(stream.rate_hz * round_s))
        ]
        for _ in range(rounds + 1)
    ]
    writer = DatasetWriter(scratch, layout, fs=fs)
    try:
        facts: dict[str, Any] = {"task": None, "operator": None, "rig": {}, "devices": {}}
        writer.begin(episode_id="doctor", software_version="", started_unix_s=time.time(), **facts)
        times_s, cpu_s = [], time.process_time()
        for batch in messages:
            start_s = time.monotonic()
            writer.log((topic, body, n, n, n, None) for n, (topic, body) in enumerate(batch))
            for _ in range(steps):
                writer.append(data | {key: next(group) for key, group in packets.items()}, quality)
            writer.checkpoint()
            times_s.append(time.monotonic() - start_s)
            if sum(times_s[1:]) > 2 * _REHEARSAL_S:
                break
        cpu_s = time.process_time() - cpu_s
    finally:
        writer.close()
    room = Room.of(scratch)
    step_bytes = (
        sum(
            room.file_bytes(len(value)) if isinstance(value, bytes) else value.nbytes
            for key, value in values.items()
            if key not in videos
        )
        + sum(len(packet) for group in videos.values() for packet in group) / GROUP_FRAMES
    )
    log_bytes = sum(file.stat().st_size for file in (scratch / "raw").iterdir())
    written_s, steady_s = len(times_s) * round_s, times_s[1:]  # the first round also makes the folders
    images = [spec.key for spec in layout.arrays if spec.codec != "rows"]
    return {
        "speed": round_s * len(steady_s) / sum(steady_s),
        "slowest_s": max(steady_s),
        "cores": cpu_s / written_s + encoding_cores,
        "bytes_s": step_bytes * layout.rate_hz + log_bytes / written_s,
        "files_s": sum(spec.codec not in ("rows", "h264") for spec in layout.arrays) * layout.rate_hz,
        "stand_ins": sum(not (frames / f"{key}.frame").exists() for key in images),
    }


def judge_speed(rig: Rig, report: JobResult) -> Finding:
    if report.error:
        fix = "Check the disk's room, health and permissions, or change dataset.path."
        return Finding("disk_speed", "fail", f"the trial recording failed: {report.error}", fix)
    figures, fix = report.figures, f"Put dataset.path on a local SSD, {_LESS_DATA}"
    text = (
        f"writes this rig's {figures['bytes_s'] / 1e6:.2f} MB/s at {figures['speed']:.1f} times real time, "
        f"with fsync; the slowest checkpoint took {figures['slowest_s']:.2f} s"
    )
    text += " (with stand-ins for the cameras' images)" if figures["stand_ins"] else ""
    if figures["speed"] < 1 or figures["slowest_s"] > rig.dataset.max_writer_lag_s:
        return Finding("disk_speed", "fail", text, fix)
    return (
        Finding("disk_speed", "warn", text, fix)
        if figures["speed"] < 2 or figures["slowest_s"] > _SLOW_CHECKPOINT_S
        else Finding("disk_speed", "ok", text)
    )


def judge_space(path: str, min_free_gb: float, bytes_s: float | None, files_s: float = 0) -> Finding:
    folder = existing_folder(path)
    room = Room.of(folder)
    free, files = room.free_bytes, room.free_files - SPARE_FILES
    spare, text = free - min_free_gb * 1e9, f"{free / 1e9:.1f} GB free in {folder}"
    fix = "Make room, or put dataset.path on a larger disk."
    if spare <= 0:
        return Finding("disk_space", "fail", f"{text}, under min_free_gb ({min_free_gb:g})", fix)
    if files < 0:
        return Finding("disk_space", "fail", f"{text}, but only {room.free_files:.0f} free inodes", fix)
    if not bytes_s:
        return Finding("disk_space", "ok", text)
    minutes = spare / bytes_s / 60
    if files_s and files / files_s / 60 < minutes:
        minutes, text = files / files_s / 60, f"{text}, but inodes for only {files:,.0f} files"
    text += f": about {minutes:,.0f} minutes of recording"
    if minutes < 60:
        return Finding("disk_space", "fail" if minutes < 5 else "warn", text, fix)
    return Finding("disk_space", "ok", text)
