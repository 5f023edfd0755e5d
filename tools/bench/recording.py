"""The CPU that recording costs."""

import time
from typing import Any, NamedTuple

import cv2
import numpy as np

from tools.emulators.uvc import webcam

from . import peers
from .reading import filmed, image_sampler, per_cpu_s
from .rigs import ARM, cpu_s, daemon_on, names, record, rig_text
from .workload import CACHE, FPS, SECONDS, clip

ROUNDS = 5


def _listed(shares):
    return ", ".join(f"{name} {share:.3f}" for name, share in shares.items())


class Take(NamedTuple):
    cores: float
    daemon: Any
    bare_ms: float  # a bare encode at a camera's pace, over the same seconds


def _cores(folder, rig, **options):
    with daemon_on(folder, rig, **options) as daemon, peers.paced_jpeg() as bare:
        shares, _, verdict = record(daemon, SECONDS)
    assert verdict["status"] == "complete", verdict
    print(f"  {folder.name}: {_listed(shares)}")
    return Take(sum(shares.values()), daemon, bare["cpu_ms"])


def _run_w(folder, cameras, codec):
    return _cores(folder, rig_text(cameras, codec))


def _frame_ms(with_cameras, without):
    return (with_cameras - without) / (3 * FPS) * 1e3


def cpu(folder, report):
    rounds = []
    for index in range(ROUNDS):  # side by side, since the machine's speed drifts
        without = _run_w(folder / f"none-{index}", 0, "jpeg").cores
        whole, _, bare_ms = _run_w(folder / f"jpeg-{index}", 3, "jpeg")
        rounds.append((_frame_ms(whole, without) / bare_ms, _frame_ms(whole, without), whole, bare_ms))
    ratio, frame_ms, whole, bare_ms = np.median(rounds, axis=0)
    print(f"  ours {frame_ms:.2f} ms a frame; bare JPEG at {FPS} Hz {bare_ms:.2f} ms")
    print(f"  mcap with JPEG, in a tight loop: {peers.mcap_jpeg(folder)}")
    report("CPU a frame over the paced JPEG encode", ratio, most=1.25)
    report("cores for the whole rig", whole, most=0.5)


def idle(folder, report):
    """The rig with no cameras, while its arm moves and an episode is recorded. Nothing is left out."""
    takes = [_cores(folder / str(index), ARM) for index in range(ROUNDS)]
    print(f"  {np.median([take.cores for take in takes]):.3f} core")
    ratio = np.median([_frame_ms(take.cores, 0) / take.bare_ms for take in takes])
    report("the rig with no cameras, recording, over 90 paced encodes a second", ratio, most=1.15)


def night(folder, report):
    """The same rig as the service stands all night: disabled, and asked nothing."""
    with daemon_on(folder, ARM) as daemon:
        processes = names(daemon)
        time.sleep(3)  # an arm stays at its full rate for a moment after it starts
        with peers.paced_jpeg() as bare:
            start_s, before_s = time.monotonic(), {pid: cpu_s(pid) for pid in processes}
            time.sleep(SECONDS)
            elapsed_s = time.monotonic() - start_s
            shares = {name: (cpu_s(pid) - before_s[pid]) / elapsed_s for pid, name in processes.items()}
        assert daemon.status()["ready"]
    print(f"  {sum(shares.values()):.3f} core: {_listed(shares)}; a paced encode {bare['cpu_ms']:.2f} ms")
    ratio = _frame_ms(sum(shares.values()), 0) / bare["cpu_ms"]
    report("the rig with no cameras, disabled, over 90 paced encodes a second", ratio, most=0.23)


def mjpg(folder, report):
    """The real `opencv` driver on three emulated webcams, which all send the first clip."""
    options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_422, *peers.JPEG_90]
    jpegs = [cv2.imencode(".jpg", frame, options)[1].tobytes() for frame in clip(0)]
    env = webcam(folder, size=(640, 480), jpegs=jpegs)
    rig = "".join(
        f'[devices.camera_{n}]\ndriver = "opencv"\npath = "/dev/{"./" * n}zero"\ncheck_view = false\n'
        for n in range(3)
    )
    rounds = []
    for index in range(ROUNDS):
        without = _cores(folder / f"none-{index}", ARM)[0]
        whole, _, bare_ms = _cores(folder / f"mjpg-{index}", rig + ARM, env=env)
        rounds.append((_frame_ms(whole, without) / bare_ms, _frame_ms(whole, without)))
    ratio, frame_ms = np.median(rounds, axis=0)
    print(f"  {frame_ms:.2f} ms a frame of {np.mean(list(map(len, jpegs))):.0f} bytes")
    report("CPU an MJPG frame over the paced JPEG encode", ratio, most=0.5)


def sim(folder, report):
    """All the processes of `recorder run --sim`, drawing included."""
    rig = (CACHE.parent / "config/sim.toml").read_text()
    rounds = [_frame_ms(_cores(folder / f"sim-{index}", rig)[0], 0) for index in range(ROUNDS)]
    print(f"  {np.median(rounds):.1f} ms of CPU a frame")


def lerobot(folder, report):
    """At its defaults, and with its streaming encoder tuned for speed. We are compared with the better."""
    if not (theirs := [peers.lerobot(folder, tuned=tuned) for tuned in (False, True)])[0]:
        return print("  lerobot is not installed; run `make interop` first")
    print(f"  at its defaults: {theirs[0]}\n  streaming, tuned: {theirs[1]}")
    ours_ms = _frame_ms(_run_w(folder / "jpeg", 3, "jpeg")[0], _run_w(folder / "none", 0, "jpeg")[0])
    report("LeRobot's least CPU a frame over ours", min(t["cpu_ms"] for t in theirs) / ours_ms, least=1)
    sampler = image_sampler(filmed(folder))
    ours = per_cpu_s(sampler.sample_sequence, np.random.default_rng(0).integers(len(sampler), size=100))
    report("image samples over LeRobot's best", ours / max(t["samples_per_s"] for t in theirs), least=4)


def h264(folder, report):
    without = _run_w(folder / "none", 0, "h264").cores
    whole, daemon, _ = _run_w(folder / "h264", 3, "h264")
    buffer, theirs = daemon.buffer(), peers.x264_as_diffusion_policy(folder)

    def pairs():
        for index in range(3):
            source, stored = clip(index), buffer[f"camera_{index}"]
            small = source[:, ::16, ::16].astype(np.int16)
            for step in range(buffer.n_steps):
                frame = stored[step]
                yield frame, source[np.abs(small - frame[::16, ::16]).sum(axis=(1, 2, 3)).argmin()]

    size = sum(file.stat().st_size for file in daemon.dataset.glob("videos/*/*.mp4"))
    ours = {
        "cpu_ms": _frame_ms(whole, without),
        "bytes": size / 3 / buffer.n_steps,
        "psnr_db": peers.psnr_db(pairs()),
    }
    print(f"  ours: {ours}\n  x264 at Diffusion Policy's settings: {theirs}")
    report("h264 CPU over Diffusion Policy's", ours["cpu_ms"] / theirs["cpu_ms"], most=0.45)
    report("h264 bytes over Diffusion Policy's", ours["bytes"] / theirs["bytes"], most=2)
    report("h264 PSNR less Diffusion Policy's, dB", ours["psnr_db"] - theirs["psnr_db"], least=-0.5)
