"""What recording costs, and how many cameras two cores carry."""

import random
import time

import numpy as np

from . import peers
from .filling import fill
from .rigs import daemon_on, record, rig_text
from .stalls import watch_stalls
from .workload import FPS, SECONDS, clip


def _run_w(folder, cameras, codec):
    with daemon_on(folder, rig_text(cameras, codec)) as daemon:
        shares, _, verdict = record(daemon, SECONDS)
    assert verdict["status"] == "complete", verdict
    print(
        f"  {cameras} cameras, {codec}: " + ", ".join(f"{name} {share:.3f}" for name, share in shares.items())
    )
    return sum(shares.values()), daemon


def _frame_ms(with_cameras, without):
    return (with_cameras - without) / (3 * FPS) * 1e3


def cpu(folder, report):
    rounds = []
    for index in range(3):  # side by side, since the machine's speed drifts
        without, _ = _run_w(folder / f"none-{index}", 0, "jpeg")
        whole, _ = _run_w(folder / f"jpeg-{index}", 3, "jpeg")
        bare = peers.bare_jpeg()
        rounds.append(
            (_frame_ms(whole, without) / bare["cpu_ms"], _frame_ms(whole, without), whole, bare["cpu_ms"])
        )
    ratio, frame_ms, whole, bare_ms = np.median(rounds, axis=0)
    print(f"  ours {frame_ms:.2f} ms a frame; bare JPEG {bare_ms:.2f} ms, {bare['bytes']:.0f} bytes")
    print(f"  bare JPEG at 30 Hz: {peers.paced_jpeg_ms():.2f} ms")
    print(f"  mcap with JPEG: {peers.mcap_jpeg(folder)}")
    report("CPU a frame over the bare JPEG encode", ratio, most=1.6)
    report("cores for the whole rig", whole, most=0.5)


def h264(folder, report):
    without, _ = _run_w(folder / "none", 0, "h264")
    whole, daemon = _run_w(folder / "h264", 3, "h264")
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


def _carry(folder, report, what, rig, seconds):
    with daemon_on(folder, rig) as daemon, watch_stalls() as stalls:
        shares, memory, verdict = record(daemon, seconds)
    counts = daemon.buffer().episodes[0].counts
    print(f"  {what}: {verdict}; {sum(shares.values()):.2f} cores")
    print(f"  stalls of the machine itself (core, seconds): {stalls}")
    troubles = sum(sum(counts[name].values()) for name in ("held_steps", "dropped_frames", "lost_messages"))
    report(f"{what}: seconds recorded", verdict["duration_s"], least=seconds - 1)
    report(f"{what}: frames dropped and steps held", troubles, most=0)
    report(f"{what}: the largest process, MB", max(map(max, memory.values())), most=200)
    return memory if verdict["status"] == "complete" else None


def eight(folder, report):
    for cameras in (8, 5, 3):  # a slower machine still shows what it can carry, and its memory
        what = f"{cameras} cameras"
        if memory := _carry(folder / str(cameras), report, what, rig_text(cameras), 600):
            sizes = (f"{name} {mb[1]:.0f} {mb[-1]:.0f}" for name, mb in memory.items())
            print(f"  MB after 2 and 10 minutes: {', '.join(sizes)}")
            growth_mb = max(mb[-1] - mb[1] for mb in memory.values())
            report(f"{what}: the largest growth from minute 2 to 10, MB", growth_mb, most=5)
            return


def depth(folder, report):
    _carry(folder, report, "3 at 1280x720 with depth", rig_text(3, width=1280, height=720, depth=True), 60)


def stops(folder, report):
    rng, rig = random.Random(0), rig_text(3)
    for episodes in (0, 1000):
        daemon = daemon_on(folder / str(episodes), rig)
        fill(daemon.rig_file, daemon.dataset, episodes, steps=1)
        durable_s, restarted_s = [], []
        with daemon:
            daemon.start()
            for _ in range(100):
                time.sleep(rng.uniform(0.3, 0.8))  # any moment between two checkpoints
                start_s = time.monotonic()
                assert daemon.call("stop")["status"] == "complete"
                durable_s.append(time.monotonic() - start_s)
                daemon.insist("start")
                restarted_s.append(time.monotonic() - start_s)
        print(f"  from episode {episodes}: stop to durable, median {np.median(durable_s) * 1e3:.0f} ms")
        report(
            f"stop to durable from episode {episodes}, p99 ms", np.percentile(durable_s, 99) * 1e3, most=250
        )
        report(
            f"stop to the next start from episode {episodes}, p99 ms",
            np.percentile(restarted_s, 99) * 1e3,
            most=250,
        )
