"""The main job on an SO-101 pair, from `recorder init` to verified episodes, with every default."""

import numpy as np
import pytest

from recorder.model.bundled import SO101
from tests.drivers.support import needs
from tests.rig import Daemon, wait_for
from tests.setup.buses import NEEDS_UNSHARE, init, with_serial
from tools.emulators.bench import Bench

pytestmark = [needs("scservo_sdk"), needs("pyrealsense2"), NEEDS_UNSHARE]
RESTING, REACHING = (-0.14, -1.74, 1.685, 1.6, -1.65), (-0.4, -0.5, 0.6, 0.9, -1.2)


@pytest.mark.slow
def test_the_rig_that_init_writes_records_episodes_that_verify(tmp_path):
    assert SO101.forward(RESTING)[2] < -0.02
    with Bench() as bench:
        leader, follower = bench.so101(RESTING, volts=5), bench.so101(RESTING, volts=5)
        bench.realsense()
        code, printed = init(bench, tmp_path, lambda: leader.place(REACHING))
        assert code == 0, printed
        leader.place(RESTING)
        rig, prefix = (tmp_path / "rig.toml").read_text(), with_serial(bench, tmp_path)
        with Daemon(tmp_path, rig, env=bench.env(), prefix=prefix) as daemon:
            daemon.when_ready("enable")
            daemon.when_ready("clutch")
            daemon.wait_status(lambda status: status["devices"]["robot"]["leader"]["hold"] == "tracking")
            for _ in range(2):
                daemon.when_ready("start")
                for joint, gripper in ((REACHING, 0.8), (RESTING, 0.0)):
                    leader.move(joint, gripper, seconds=1.2)
                    wait_for(
                        lambda at=joint: not leader.hand and np.allclose(follower.joint(), at, atol=0.01),
                        daemon.status,
                    )
                verdict = daemon.call("stop", outcome="success")
                assert verdict["status"] == "complete", verdict
        assert not leader.writes
    verified, buffer = daemon.cli("verify", daemon.dataset), daemon.buffer()
    assert verified.returncode == 0, verified.stdout + verified.stderr
    assert len(buffer.episodes) == 2 and len(buffer["camera_0"]) == len(buffer["action"])
    actions, joints = buffer["action"][:], buffer["robot_joint"][:]
    assert actions[:, 5].max() == pytest.approx(0.8, abs=0.02)
    for stored in (actions[:, :5], joints):
        assert all(np.abs(stored - pose).max(axis=1).min() < 0.03 for pose in (RESTING, REACHING))
    assert not any("workspace" in episode.counts["clamps"] for episode in buffer.episodes)
