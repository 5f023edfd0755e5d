import io
import json

import pytest
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer

from recorder.store import DatasetError
from recorder.store.check.repair import repair_dataset
from recorder.store.format.fs import FileSystem
from recorder.store.format.rawlog import LogWriter, is_whole, read_log, read_messages, seal_cut_log
from tests.store import samples as s

MESSAGES = [(("arm", "puck é")[n % 2], {"n": n}, n, 100 + n, 200 + n) for n in range(6)]


def read_with_mcap(path):
    with open(path, "rb") as file:
        return [
            (channel.topic, json.loads(m.data), m.sequence, m.publish_time, m.log_time)
            for _, channel, m in make_reader(file, validate_crcs=True).iter_messages()
        ]


@pytest.fixture
def log(tmp_path):
    (tmp_path / "raw").mkdir()
    path, sizes = tmp_path / "raw/a.mcap", []
    writer = LogWriter(FileSystem(), str(path))
    for topic, value, *envelope in MESSAGES:
        writer.add(topic, json.dumps(value).encode(), *envelope)
        writer.sync()
        sizes.append(path.stat().st_size)
    writer.seal()
    writer.close()
    return path, sizes


def test_the_mcap_library_reads_the_log_as_we_do(tmp_path, log):
    assert read_with_mcap(log[0]) == list(read_messages(tmp_path, "a")) == MESSAGES


def test_a_cut_log_keeps_every_synced_message(tmp_path, log):
    path, sizes = log
    whole = path.read_bytes()
    for cut in range(0, len(whole), 17):
        path.write_bytes(whole[:cut])
        found, synced = list(read_log(tmp_path, "a")), sum(size <= cut for size in sizes)
        assert len(found) in (synced, synced + 1)  # a chunk is whole a little before its sync ends
        kept = MESSAGES[: len(found)]
        assert found == [message[:2] for message in kept]
        seal_cut_log(FileSystem(), str(path))
        assert read_with_mcap(path) == kept
        with open(path, "rb") as file:
            assert make_reader(file).get_summary().statistics.message_count == len(kept)


def test_the_streams_are_declared_before_the_first_message_and_outlast_a_kill(tmp_path):
    writer = LogWriter(FileSystem(), path := str(tmp_path / "a.mcap"), "[]")
    writer.sync()
    writer.close()
    seal_cut_log(FileSystem(), path)
    with open(path, "rb") as file:
        assert [each.metadata for each in make_reader(file).iter_metadata()] == [{"streams": "[]"}]


def test_any_flipped_bit_of_a_finished_log_is_noticed(log):
    whole = log[0].read_bytes()
    assert is_whole(io.BytesIO(whole))
    for at in range(len(whole)):
        assert not is_whole(io.BytesIO(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])), at


def test_damage_inside_a_finished_log_raises(tmp_path, log):
    path, sizes = log
    data = bytearray(path.read_bytes())
    data[sizes[2] - 3] ^= 1
    path.write_bytes(data)
    with pytest.raises(DatasetError, match="damaged"):
        list(read_log(tmp_path, "a"))


@pytest.mark.parametrize("options", [{}, {"use_chunking": False}, {"compression": CompressionType.LZ4}])
def test_a_log_that_another_tool_has_rewritten_is_read_and_is_never_cut(tmp_path, options):
    (record,) = s.record(tmp_path, 2)
    with open(log := tmp_path / f"raw/{record.id}.mcap", "wb") as file:
        writer = Writer(file, **options)
        writer.start(library="robot-recorder")
        writer.add_message(writer.register_channel("arm", "json", 0), 5, b'{"n": 7}', 4)
        writer.finish()
    written = log.read_bytes()
    assert list(read_log(tmp_path, record.id)) == [("arm", {"n": 7})]
    assert "nothing to recover" in repair_dataset(tmp_path) and log.read_bytes() == written
    log.write_bytes(written[:-20])
    with pytest.raises(DatasetError, match="cut or damaged"):
        list(read_log(tmp_path, record.id))
