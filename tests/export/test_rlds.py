"""The records are read here by our own parser. `python -m tools.interop acme` reads them with TFDS."""

import json

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("google_crc32c", reason="needs the rlds extra")

from recorder.export.formats.rlds import records
from recorder.export.formats.rlds import shards as rlds
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.schema.errors import ExportError
from recorder.store import ReplayBuffer
from tests.export.samples import USABLE, make_dataset, picture


def export(source, out, **options):
    export_dataset(source, "rlds", out, ExportOptions(**options), quiet=True)
    return read_episodes(out)


def read_episodes(out):
    episodes = []
    for shard in sorted(out.glob("*.tfrecord-*")):
        with open(shard, "rb") as file:
            for record in records.read_records(file):
                episode = {}
                for path, (kind, place) in record.items():
                    values = list(records.read_values(file, place))
                    if kind != records.BYTES:  # an integer below 128 takes one byte
                        values = np.frombuffer(values[0], "<f4" if kind == records.FLOATS else "u1")
                    episode[path.partition("/")[2]] = values
                episodes.append(episode)
    return episodes


def test_each_step_holds_the_action_that_follows_its_observation(source, tmp_path):
    episodes, buffer = export(source, tmp_path / "out"), ReplayBuffer(source)
    assert [episode["episode_id"][0].decode() for episode in episodes] == USABLE
    found, stored = episodes[0], buffer.get_episode(0)
    assert_allclose(found["action"].reshape(24, 7), stored["action"][[*range(1, 24), 23]], rtol=1e-6)
    assert_allclose(found["observation/robot_joint"].reshape(24, 6), stored["robot_joint"], rtol=1e-6)
    assert_array_equal(np.frombuffer(b"".join(found["timestamp"])), stored["timestamp"])
    assert found["language_instruction"] == [b"pick"] * 24
    assert found["observation/camera_0"] == [buffer["camera_0"].encoded(step) for step in range(24)]
    assert_array_equal(imagecodecs.png_decode(found["observation/camera_1"][5]), picture(0, 5, 1))


def test_rewards_and_endings_follow_rlds(tmp_path):
    given = {
        "ended": dict(steps=4, rewards=[9, 1, 2, 3], has_rewards=True, ending="terminated"),
        "success": dict(steps=3, outcome="success"),
        "unlabelled": dict(steps=3),
        "single": dict(steps=1, outcome="success"),
    }
    episodes = export(make_dataset(tmp_path / "source", given), tmp_path / "out")
    for name, wanted in {
        "reward": [[1, 2, 3, 0], [0, 1, 0], [0, 0, 0], [0]],
        "discount": [[1, 1, 0, 0], [1, 0, 0], [1, 1, 0], [0]],
        "is_first": [[1, 0, 0, 0], [1, 0, 0], [1, 0, 0], [1]],
        "is_last": [[0, 0, 0, 1], [0, 0, 1], [0, 0, 1], [1]],
        "is_terminal": [[0, 0, 0, 1], [0, 0, 1], [0, 0, 0], [1]],
    }.items():
        assert [episode[name].tolist() for episode in episodes] == wanted, name


def test_options_apply_and_shards_keep_the_order(source, tmp_path, monkeypatch):
    monkeypatch.setattr(rlds, "SHARD_BYTES", 1)
    episodes = export(source, tmp_path / "out", image_size=(32, 24), rate_hz=10)
    assert [len(episode["reward"]) for episode in episodes] == [8, 6, 4]
    assert episodes[0]["action"][0] == pytest.approx(0.035)  # of the next step kept
    frame = imagecodecs.jpeg8_decode(episodes[0]["observation/camera_0"][2])
    assert frame.shape == (24, 32, 3)
    assert_allclose(frame[-1, -1], picture(0, 6, 0)[-1, -1], atol=3)
    [split] = json.loads((tmp_path / "out/dataset_info.json").read_text())["splits"]
    assert split["shardLengths"] == ["1", "1", "1"]


@pytest.mark.parametrize("fault", ["flipped bit", "lost episode", "other values"])
def test_an_export_that_reads_back_wrong_leaves_nothing(source, tmp_path, monkeypatch, fault):
    write = rlds.write

    def faulty(plan, folder, progress):
        with monkeypatch.context() as patch:
            if fault == "other values":
                patch.setattr(records, "pack", lambda kind, values, pack=records.pack: pack(kind, values * 0))
            write(plan, folder, progress)
        [shard] = folder.glob("*.tfrecord-*")
        data = bytearray(shard.read_bytes())
        data[-1] ^= fault == "flipped bit"
        shard.write_bytes(data[: 16 + int.from_bytes(data[:8], "little")] if "lost" in fault else data)

    monkeypatch.setattr(rlds, "write", faulty)
    with pytest.raises(ExportError, match=r"tfrecord.* did not read back"):
        export(source, tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("keys", "message"),
    [(("camera_0",), "needs an `action`"), (("action",), "needs an observation"), (None, "--image-size")],
)
def test_what_rlds_cannot_hold_is_refused(source, tmp_path, monkeypatch, keys, message):
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 1000)
    with pytest.raises(ExportError, match=message):
        export(source, tmp_path / "out", keys=keys)
    assert not list(tmp_path.iterdir())


def test_integers_are_packed_as_protobuf_documents_them():
    """150 and -2 are the examples in protobuf's guide to its encoding."""
    packed = records.pack(records.INTEGERS, np.array([[0, 150], [-2, 127], [128, 2**35]]))
    assert packed.hex(" ") == "00 96 01 fe ff ff ff ff ff ff ff ff 01 7f 80 01 80 80 80 80 80 01"
