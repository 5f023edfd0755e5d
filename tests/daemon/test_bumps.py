"""A knocked camera, with no calibration, through the real daemon."""

import os
import time

import pytest

from recorder.client import Client
from recorder.daemon.episode.bump_watch import BumpWatch
from recorder.rig.file import load_rig
from tests.rig import PATIENT, PATIENT_DATASET, SMALL_RIG, Daemon, recorder


@pytest.mark.slow
def test_a_take_is_compared_with_the_datasets_start_and_a_bump_shows_everywhere(tmp_path):
    fault = f'{{ kind = "bump", by = [0.01, 0, 0, 0, 0, 0], while_file = "{tmp_path}/bump" }}'
    camera = f'driver = "sim-camera"\nfps = 10\n{PATIENT}\nsim = {{ faults = [{fault}] }}\n'
    rig = (
        f'{SMALL_RIG}[devices.side]\n{camera}codec = "h264"\n[devices.panning]\n{camera}check_view = false\n'
    )

    def take(daemon):
        with Client(daemon.runtime) as client:
            client.observe(after_s=time.monotonic() + 0.3)
        verdict = daemon.record(30)
        return verdict["id"], [each for each in verdict["warnings"] if "moved" in each]

    with Daemon(tmp_path, rig) as daemon:
        first, _ = take(daemon)
        assert take(daemon)[1] == []
    (tmp_path / "bump").touch()
    with Daemon(tmp_path, rig) as daemon:
        _, (warning,) = take(daemon)
        assert warning.startswith(f"side has moved since episode {first}")
        status = daemon.wait_status(lambda status: warning in status["warnings"])
        assert warning in [notice["text"] for notice in status["notices"]]
        (tmp_path / "bump").unlink()
        assert take(daemon)[1] == []
        daemon.wait_status(lambda status: warning not in status["warnings"])
    views = [episode.devices["side"].get("view", {}).get("state") for episode in daemon.buffer().episodes]
    assert views == [None, "still", "moved", "still"]
    assert recorder("report", daemon.dataset, "--out", tmp_path / "report.html").returncode == 0
    assert "camera moved 1" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_check_that_hangs_costs_no_take(tmp_path):
    """The first episode's frame is a pipe that nobody writes to, as if its disk had stalled."""
    with Daemon(tmp_path, SMALL_RIG.replace(PATIENT_DATASET, "max_writer_lag_s = 8")) as daemon:
        daemon.record()
        (frame := daemon.dataset / "replay_buffer.zarr/data/camera_0/0.0.0.0").unlink()
        os.mkfifo(frame)
        daemon.record(), daemon.record()
    assert [each.status for each in daemon.buffer().episodes] == ["complete"] * 3


def test_a_lost_picture_of_the_calibration_is_said_and_stops_nothing(tmp_path):
    rig = SMALL_RIG.replace(
        "height = 64", 'height = 64\nextrinsics = { pose = [0, 0, 0, 0, 0, 0], view = "gone.png" }'
    )
    with Daemon(tmp_path, rig) as daemon:
        daemon.record()
        assert any("gone.png, is missing" in warning for warning in daemon.status()["warnings"])


def test_only_a_mount_says_that_an_arm_carries_a_camera(tmp_path):
    cameras = (
        '[devices.wrist]\ndriver = "sim-camera"\n[devices.eye]\ndriver = "sim-camera"\nmount = "robot"\n'
    )
    (tmp_path / "rig.toml").write_text(f'{cameras}[devices.robot]\ndriver = "sim-arm"\n')
    assert list(BumpWatch(load_rig(tmp_path / "rig.toml", tmp_path)).cameras) == ["wrist"]
