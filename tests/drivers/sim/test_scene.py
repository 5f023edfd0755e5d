import pytest

from recorder.device import Context
from recorder_drivers.sim.world.scene import SceneReader, SceneWriter, Snapshot


def snapshot(n, placed=0):
    return Snapshot(n * 1000, (n,) * 6, (n,) * 3, (n, n), (0, 0), -1, 0, placed, 0, False)


def test_history_is_interpolated_and_bounded(tmp_path):
    reader = SceneReader(Context("camera", tmp_path), "robot")
    assert reader.at(0) is None
    (tmp_path / "scene-robot.0.tmp").touch()
    assert reader.at(0) is None
    writer = SceneWriter(Context("robot", tmp_path))
    assert reader.at(0) is None
    for n in range(5000):
        writer.write(snapshot(n, placed=n > 4500))
    assert reader.at(4_000_250).joint == pytest.approx((4000.25,) * 6)
    assert reader.at(4_500_900).block == (4500, 4500)  # a block that is placed anew does not glide there
    assert reader.at(5_001_000).tool == pytest.approx((5001,) * 3)
    assert reader.at(0) == snapshot(5000 - 2048)


def test_a_torn_record_is_never_believed(tmp_path):
    writer = SceneWriter(Context("robot", tmp_path))
    writer.write(snapshot(1))
    writer.write(snapshot(2))
    with (tmp_path / "scene-robot.0.tmp").open("r+b") as file:
        file.seek(len(file.read().rstrip(b"\0")) - 80)
        file.write(b"torn")
    assert SceneReader(Context("camera", tmp_path), "robot").latest() == snapshot(1)


def test_a_new_daemon_starts_a_new_scene(tmp_path):
    SceneWriter(Context("robot", tmp_path, started_ns=1)).write(snapshot(1))
    assert SceneReader(Context("camera", tmp_path, started_ns=2), "robot").latest() is None
    SceneWriter(Context("robot", tmp_path, started_ns=2))
    assert [file.name for file in tmp_path.iterdir()] == ["scene-robot.2.tmp"]
