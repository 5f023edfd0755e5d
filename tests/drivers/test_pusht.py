"""Real demonstrations go through the bus, the aligner and the store, and come out unchanged.

The Push-T data was published with Diffusion Policy by the Columbia Artificial Intelligence and Robotics Lab.
It is read in place, from $PUSHT_STORE.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import zarr

from tests.rig import PATIENT, PATIENT_DATASET, Daemon

HERE = Path(__file__).resolve().parent
STORE = Path(os.environ.get("PUSHT_STORE") or "pusht_cchi_v7_replay.zarr").resolve()


def install_plugin(site):
    """Leave what `pip install` would. Returns the path on which Python finds it."""
    info = site / "pusht_camera-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: pusht-camera\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[recorder.drivers]\npusht = pusht_camera:PushTCamera\n")
    return os.pathsep.join([str(site), str(HERE / "pusht_plugin")])


@pytest.mark.skipif(not STORE.is_dir(), reason="no Push-T data: set PUSHT_STORE to pusht_cchi_v7_replay.zarr")
def test_lossless_recordings_of_whole_episodes_equal_the_source(tmp_path):
    source = zarr.open_group(str(STORE), mode="r")
    bounds = np.array([0, *source["meta/episode_ends"][:]])
    episodes = [0, int(np.diff(bounds).argmin())]
    rig = f"""
        [dataset]
        {PATIENT_DATASET}
        [devices.pusht]
        driver = "pusht"
        width = 96
        height = 96
        fps = 60
        codec = "lossless"
        store = {json.dumps(str(STORE))}
        episodes = {episodes}
        cues = {json.dumps(str(tmp_path))}
        {PATIENT}
    """
    with Daemon(tmp_path, rig, env={"PYTHONPATH": install_plugin(tmp_path / "site")}) as daemon:
        for episode in episodes:
            daemon.when_ready("start")
            daemon.wait_steps(1)
            (tmp_path / str(episode)).touch()
            last_row = bounds[episode + 1] - 1
            daemon.wait_status(lambda s, row=last_row: not s["episode"] or row in recorded_rows(daemon))
            assert daemon.status()["episode"], daemon.log
            assert daemon.call("stop", outcome="success")["status"] == "complete"
        verified = daemon.cli("verify", daemon.dataset)
        assert verified.returncode == 0, verified.stdout + verified.stderr

    recorded = zarr.open_group(str(daemon.dataset / "replay_buffer.zarr"), mode="r")
    ends = recorded["meta/episode_ends"][:].tolist()
    for episode, start, end in zip(episodes, [0, *ends[:-1]], ends, strict=True):
        rows = recorded["data/pusht_row"][start:end, 0]
        wanted = range(bounds[episode], bounds[episode + 1])
        first = start + int(np.argmax(rows >= 0))
        assert rows[rows >= 0].tolist() == list(wanted)
        for key in ("img", "action", "state", "keypoint", "n_contacts"):
            got = recorded["data/pusht" if key == "img" else f"data/pusht_{key}"][first : first + len(wanted)]
            assert got.dtype == (np.uint8 if key == "img" else np.float32)
            np.testing.assert_array_equal(got, source["data"][key][wanted.start : wanted.stop], key)


def recorded_rows(daemon):
    buffer = daemon.buffer()
    return buffer["pusht_row"][:] if buffer.n_steps else []
