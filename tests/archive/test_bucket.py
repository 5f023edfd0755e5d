"""An archive in S3, through the real s3fs and botocore."""

import os
import tempfile
import time

import pytest

from recorder.archive import bucket, sealing
from recorder.archive.objects import open_objects
from recorder.archive.pulling import pull_dataset
from recorder.archive.syncing import Meter, sync_dataset
from recorder.archive.uploader import Uploader
from recorder.schema.errors import Unreachable
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.labels.editing import update_label
from tests.archive.s3_server import serving
from tests.archive.samples import assert_same_episodes, label_in
from tests.store.samples import assert_steps, record


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(bucket, "_FIRST_WAIT_S", 0)
    monkeypatch.setattr(bucket, "_CLIENTS", bucket.PerProcess())  # an earlier test's has another endpoint
    with serving(tmp_path, monkeypatch) as server:
        yield server


@pytest.fixture
def archive(server, tmp_path):
    return f"s3://lab/our {tmp_path.name}"


@pytest.fixture
def data(tmp_path):
    record(tmp_path / "data", 5, 4)
    return tmp_path / "data"


def failing(server, failures, method="PUT", ending=""):
    """Each failure is given once, in order."""
    left = list(failures)
    server.fail = lambda m, key: left.pop(0) if left and m == method and key.endswith(ending) else None
    return left


def test_episodes_and_edits_go_there_and_back(server, archive, data, tmp_path):
    first, second = ids = ReplayBuffer(data).episode_ids
    assert sorted(sync_dataset(data, archive).sent) == ids
    copy = tmp_path / "copy"
    assert pull_dataset(archive, copy).added == ids
    assert_same_episodes(data, copy)
    update_label(data, first, task="pull")
    update_label(copy, second, outcome="failure")
    assert sync_dataset(data, archive).edited == [first]
    done = sync_dataset(copy, archive)
    assert (done.sent, done.edited, done.relabelled) == ([], [second], [first])
    assert pull_dataset(archive, data).relabelled == [second]
    for place in (data, copy, archive):
        assert (label_in(place, first).task, label_in(place, second).outcome) == ("pull", "failure")

    sync_dataset(data, archive)
    server.requests.clear()
    sync_dataset(data, archive)
    assert [key for _, key, _ in server.requests if key and not key.endswith("archive.json")] == []

    whole = dict(server.objects)
    frames = next(key for key in whole if first in key and key.endswith("frames-0"))
    server.objects[frames] = bytes(len(whole[frames]))
    server.objects[next(key for key in whole if f"labels/{second}/" in key)] = b"{}"
    done = sync_dataset(data, archive, check=True)
    assert done.freeable == ids and not done.problems and "sent again" in done.notes[0]
    assert [key for key in whole if server.objects[key] != whole[key] and "episodes/" not in key] == []
    assert_steps(ReplayBuffer(archive), 0, 9)
    assert (label_in(archive, first).task, label_in(archive, second).outcome) == ("pull", "failure")


def test_new_keys_are_taken_up_with_no_restart(server, archive, data):
    uploader, keys = Uploader(archive, 100, [str(data)]), server.keys_file.read_text()
    server.keys_file.unlink()
    uploader._send_all(only_news=False)
    assert "no credentials" in uploader._error
    server.keys_file.write_text(keys)
    uploader._send_all(only_news=False)
    buffer = ReplayBuffer(archive)
    server.rotate()
    assert_steps(buffer, 0, 9)
    record(data, 3)
    server.rotate()
    uploader._send_all(only_news=True)
    assert not uploader._error and ReplayBuffer(archive).n_episodes == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [
        (400, "ExpiredToken", "has expired"),
        (403, "InvalidAccessKeyId", r"http://127.0.0.1:\d+ does not know the access key"),
        (403, "SignatureDoesNotMatch", "secret key"),
        (403, "RequestTimeTooSkewed", "clock is too far"),
        (403, "AccessDenied", "may not read"),
        (403, "InvalidObjectState", "cold storage"),
        (403, "AllAccessDisabled", "AllAccessDisabled"),
        (503, "SlowDown", "fewer requests"),
    ],
)
def test_every_command_names_the_true_cause(server, archive, data, tmp_path, status, code, cause):
    server.fail = lambda *_: (status, code)
    for use in (
        lambda: sync_dataset(data, archive),
        lambda: pull_dataset(archive, tmp_path / "copy"),
        lambda: ReplayBuffer(archive),
    ):
        with pytest.raises(Unreachable, match=cause) as caught:
            use()
        assert server.access_key not in str(caught.value) and "network" not in str(caught.value)


def test_a_plain_store_opens_where_a_missing_marker_is_forbidden(server, archive, data):
    prefix = archive.removeprefix("s3://lab/")
    files = (file for file in data.rglob("*") if file.is_file())
    server.objects |= {f"{prefix}/{file.relative_to(data)}": file.read_bytes() for file in files}
    server.fail = lambda _, key: key.endswith("archive.json") and (403, "AccessDenied")
    assert_steps(ReplayBuffer(archive), 0, 9)


def test_frames_in_cold_storage_are_not_taken_for_damage(server, archive, data):
    sync_dataset(data, archive)
    server.fail = lambda _, key: ".frames-" in key and (403, "InvalidObjectState")
    server.requests.clear()
    with pytest.raises(Unreachable, match="frames-0 is in cold storage"):
        sync_dataset(data, archive, check=True)
    assert {method for method, _, _ in server.requests} == {"GET"}


def test_a_passing_fault_is_tried_again_with_the_whole_object(server, archive, data):
    faults = [(409, "ConditionalRequestConflict"), (503, "SlowDown"), (None, ""), (500, "InternalError")]
    left = failing(server, faults, ending="frames-0")
    assert len(sync_dataset(data, archive, in_background=True).sent) == 2 and not left
    assert_same_episodes(data, archive)


@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [
        (501, "NotImplemented", "If-None-Match"),
        (409, "ConditionalRequestConflict", "Another writer"),
        (403, "AccessDenied", "may not write"),
        (507, "XMinioStorageFull", "507 XMinioStorageFull"),
    ],
)
def test_a_write_that_is_always_refused_has_its_own_cause(server, archive, data, status, code, cause):
    failing(server, [(status, code)] * 99)
    with pytest.raises(Unreachable, match=cause):
        sync_dataset(data, archive)


@pytest.mark.parametrize("refusal", [(400, "EntityTooLarge"), (413, "")])
def test_an_episode_that_is_too_large_does_not_hold_up_the_others(server, archive, data, refusal):
    first, second = ReplayBuffer(data).episode_ids
    failing(server, [refusal], ending=".mcap")
    done = sync_dataset(data, archive, in_background=True)
    assert done.sent == [second] and "too large" in done.problems[first]


def test_a_large_object_is_one_request_that_needs_no_disk_and_is_metered_as_it_goes(
    server, archive, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", "/nonexistent")
    blocks, counts, objects = [os.urandom(1 << 20)] * 40, [], open_objects(archive)
    assert objects.put("large", blocks, on_bytes=lambda size: counts.append((size, len(server.requests))))
    assert [(method, query) for method, _, query in server.requests] == [("PUT", {})]
    assert list(server.objects.values()) == [b"".join(blocks)]
    assert sum(size for size, _ in counts) == 40 << 20 and max(counts) <= (1 << 20, 0)
    assert not objects.put("large", [b"other"]) and objects.put("empty", [])


def test_an_upload_may_take_longer_than_the_wait_for_an_answer(server, archive):
    objects = open_objects(archive, {"config_kwargs": {"read_timeout": 0.5}})
    assert objects.put("slow", [bytes(1 << 17)] * 4, on_bytes=lambda _: time.sleep(0.25))


def test_a_source_that_fails_during_an_upload_leaves_nothing_and_is_named(server, archive):
    sent = []

    class Discarded:
        def __iter__(self):
            yield bytes(1 << 20)
            if sent:
                raise DatasetError("its frame is missing")
            yield b"the last frame"

    with pytest.raises(DatasetError, match=r"^its frame is missing$"):
        open_objects(archive).put("cut", Discarded(), on_bytes=sent.append)
    assert sum(sent) == 1 << 20 and not server.objects


@pytest.mark.parametrize("in_bucket", [True, False])
def test_parts_fit_one_request_and_those_of_another_size_are_not_reused(
    server, archive, tmp_path, monkeypatch, in_bucket
):
    record(data := tmp_path / "data", 40)
    to = archive if in_bucket else tmp_path / "nas"

    def frames():
        files = {str(file): file.read_bytes() for file in tmp_path.glob("nas/*/objects/*/*")}
        return [len(body) for name, body in (server.objects | files).items() if "frames" in name]

    class Failing(Meter):
        def take(self, size_bytes):
            if frames():
                raise Unreachable("The cable is out.")

    with pytest.raises(Unreachable, match="cable"):
        sync_dataset(data, to, meter=Failing())
    (whole_bytes,) = frames()
    monkeypatch.setattr(sealing, "MAX_OBJECT_BYTES", whole_bytes // 10)
    assert sync_dataset(data, to).sent
    assert max(frames()) <= whole_bytes // 10 and sum(frames()) == whole_bytes
    assert_steps(ReplayBuffer(to), 0, 40)


def test_a_missing_bucket_and_a_missing_profile_are_named(server, data, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "typo")
    with pytest.raises(DatasetError, match=r"typo.*\.aws/config"):
        sync_dataset(data, "s3://lab/x")
    monkeypatch.delenv("AWS_PROFILE")
    with pytest.raises(DatasetError, match="no bucket absent"):
        sync_dataset(data, "s3://absent/x")
