"""A real recording with a wrong latency_s, judged by the simulated devices' truth marks."""

import numpy as np
import pytest

from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.schema.errors import ExportError
from recorder.store import ReplayBuffer
from recorder.store.quality import HELD
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, SIM_ARM, Daemon

DELAY_S = 0.1


def camera(name, fps, delay_s):
    return f"""
        [devices.{name}]
        driver = "sim-camera"
        width = 512
        height = 32
        fps = {fps}
        {PATIENT}
        sim = {{ truth = true, delay_s = {delay_s}, jitter_s = 0 }}
    """


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    rig = f"""
        [dataset]
        rate_hz = 15
        {PATIENT_DATASET}
        {camera("camera_0", 15, DELAY_S)}
        {camera("camera_1", 45, DELAY_S)}
        [devices.robot]
        {SIM_ARM}
        sim = {{ truth = true, delay_s = 0, jitter_s = 0 }}
        [devices.robot.safety]
        {PATIENT_SAFETY}
        [devices.teleop]
        driver = "sim-teleop"
        {PATIENT}
    """
    with Daemon(tmp_path_factory.mktemp("realign"), rig) as daemon:
        daemon.start()
        daemon.wait_steps(10)
        daemon.call("mark")
        daemon.wait_steps(30)
        daemon.call("stop")
    return daemon.dataset


def corrected(source, out, **latency_s):
    notes = export_dataset(source, "zarr", out, ExportOptions(latency_s=latency_s), quiet=True)["notes"]
    return ReplayBuffer(out), notes


def skew_s(buffer, key):
    bits = buffer[key][:][:, 4, 4:512:8, 0] > 127
    return np.packbits(bits, axis=1).view(">u8").ravel() / 1e9 - buffer["robot_true_time"][:].ravel()


def test_a_corrected_latency_removes_the_skew_and_flags_what_is_held(recorded, tmp_path):
    before = ReplayBuffer(recorded)
    assert np.median(skew_s(before, "camera_0")) == pytest.approx(-DELAY_S, abs=0.02)
    after, _ = corrected(recorded, tmp_path / "a", camera_0=DELAY_S, camera_1=DELAY_S)
    assert after.n_steps >= before.n_steps - 4
    assert abs(np.median(skew_s(after, "camera_0"))) < 0.02
    assert abs(np.median(skew_s(after, "camera_1"))) < 0.03
    assert after.episodes[0].rig["devices"]["camera_0"]["latency_s"] == DELAY_S

    # camera_1 stored every third frame, and this shift asks for those in between.
    held, notes = corrected(recorded, tmp_path / "b", camera_0=DELAY_S, camera_1=DELAY_S + 1.5 / 45)
    column = held.quality["flags"].attrs["columns"].index("camera_1")
    flagged, offsets_s = (
        held.quality["flags"][:][:, column] & HELD > 0,
        held.quality["offset_s"][:][:, column],
    )
    assert flagged.mean() > 0.5 and (offsets_s[flagged] < 0).all()
    assert (np.abs(offsets_s[~flagged]) < 0.6 / 45).all()
    assert held.episodes[0].counts["held_steps"]["camera_1"] == flagged.sum()
    assert any("camera_1 holds" in note for note in notes)

    # The recorded latency gives the recorded steps again, even from a corrected export.
    for name, source in (("c", recorded), ("d", tmp_path / "a")):
        same, _ = corrected(source, tmp_path / name, camera_0=0.0, camera_1=0.0)
        assert same.n_steps >= before.n_steps - 6
        steps = np.abs(before["timestamp"][:] - same["timestamp"][:][:, None]).argmin(axis=1)
        for key in before.keys() - {"camera_1"}:
            np.testing.assert_allclose(same[key][:], before[key][steps], rtol=0, atol=1e-4, err_msg=key)
        assert set(same["stage"][:]) == {0, 1}

    with pytest.raises(ExportError, match="camera_0, camera_1"):
        corrected(recorded, tmp_path / "e", robot=0.1)
