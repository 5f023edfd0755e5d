"""Image-to-state skew on the demo rig, measured from the simulated devices' truth marks.

python -m tools.bench.alignment [SECONDS]

It records once with cameras that run freely, and once with them on a trigger cable.
"""

import sys
import tempfile

import numpy as np

from recorder.cli.run import bundled
from recorder.rig.file import load_rig
from recorder.setup.alignment import true_skew_s
from tests.rig import Daemon

PERIOD_MS = 1000 / 30


def main(seconds=60):
    free = cabled = bundled("demo.toml").read_text()
    for number, role in enumerate(("master", "follower", "follower")):
        cabled = cabled.replace(f"[devices.camera_{number}]", f'[devices.camera_{number}]\nsync = "{role}"')
    return max(measure(free, seconds, 0.6 * PERIOD_MS), measure(cabled, seconds, 1.0))


def measure(rig, seconds, others_ms):
    with tempfile.TemporaryDirectory() as folder:
        with Daemon(folder, rig) as daemon:
            daemon.start()
            daemon.wait_status(
                lambda s: not s["episode"] or s["episode"]["steps"] >= seconds * 30, seconds + 40
            )
            verdict = daemon.call("stop")
        buffer, met = daemon.buffer(), True
        print(f"{buffer.n_steps} steps; warnings: {verdict['warnings']}; sync_s: {verdict['sync_s']}")
        for camera, target_ms in [
            ("camera_0", 1.0),
            ("camera_1", others_ms),
            ("camera_2", others_ms),
        ]:
            skew_ms = (
                np.abs(
                    true_skew_s(
                        buffer, load_rig(daemon.rig_file, daemon.dataset), camera, np.arange(buffer.n_steps)
                    )
                )
                * 1e3
            )
            median, p99, worst = np.percentile(skew_ms, [50, 99, 100])
            print(
                f"{camera}: median {median:.2f}, p99 {p99:.2f} (target {target_ms:g}), worst {worst:.2f} ms"
            )
            met &= p99 <= target_ms
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
