import pytest

from recorder_drivers.sim.scene import SceneReader, SceneWriter, Snapshot


def snapshot(n, placed=0):
    return Snapshot(n * 1000, (n,) * 6, (n,) * 3, (n, n), (0, 0), -1, 0, placed, 0, False)


def test_history_is_interpolated_and_bounded(tmp_path):
    reader = SceneReader(tmp_path, "robot")
    assert reader.at(0) is None
    (tmp_path / "scene-robot.tmp").touch()
    assert reader.at(0) is None
    writer = SceneWriter(tmp_path, "robot")
    assert reader.at(0) is None
    for n in range(5000):
        writer.write(snapshot(n, placed=n > 4500))
    assert reader.at(4_000_250).joint == pytest.approx((4000.25,) * 6)
    assert reader.at(4_500_900).block == (4500, 4500)  # a block that is placed anew does not glide there
    assert reader.at(5_001_000).tool == pytest.approx((5001,) * 3)
    assert reader.at(0) == snapshot(5000 - 2048)


def test_a_torn_record_is_never_believed(tmp_path):
    writer = SceneWriter(tmp_path, "robot")
    writer.write(snapshot(1))
    writer.write(snapshot(2))
    with (tmp_path / "scene-robot.tmp").open("r+b") as file:
        file.seek(len(file.read().rstrip(b"\0")) - 80)
        file.write(b"torn")
    assert SceneReader(tmp_path, "robot").latest() == snapshot(1)
