"""An address's password and signature open the store, and go nowhere else."""

import json
import traceback

import pytest

from recorder.export.run import export_dataset
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.format.layout import Layout
from recorder.store.write.writer import DatasetWriter
from tests.curate.samples import make
from tests.rig import recorder
from tests.store import samples
from tests.store.test_remote import server  # noqa: F401


@pytest.fixture
def signed(server, tmp_path):  # noqa: F811
    export_dataset(make(tmp_path / "dataset", {"a": {}}), "zip", tmp_path / "a.zip", workers=1)
    ReplayBuffer(tmp_path / "dataset").save_to_path(tmp_path / "plain.zip")
    return lambda name: f"{server.url.replace('//', '//ada:SECRET@')}/{name}?X-Amz-Signature=SECRET"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("export a.zip --format zarr --out OUT", 0),
        ("merge plain.zip --out OUT", 0),
        ("report a.zip --out OUT/report.html", 0),
        ("inspect a.zip --json", 0),
        ("export missing.zip --format zarr --out OUT", 1),
        ("exclude a.zip a", 1),
        ("repair a.zip", 1),
    ],
)
def test_no_command_prints_or_writes_a_secret(signed, tmp_path, arguments, code):
    out = tmp_path / "out"
    words = [signed(w) if w.endswith(".zip") else w.replace("OUT", str(out)) for w in arguments.split()]
    done = recorder(*words)
    assert done.returncode == code, done.stderr
    assert "SECRET" not in done.stdout + done.stderr
    assert not [file for file in out.rglob("*") if file.is_file() and b"SECRET" in file.read_bytes()]


def test_a_traceback_names_the_store_without_its_secrets(server, signed):  # noqa: F811
    buffer = ReplayBuffer(signed("a.zip"))
    assert buffer.path == f"{server.url}/a.zip" and "SECRET" not in repr(buffer)
    (server.root / "data/action/c").mkdir(parents=True)
    server.failure, server.methods = 403, ("GET", "HEAD")
    with pytest.raises(DatasetError, match=r"action/c/a\.zip: 403") as raised:
        ReplayBuffer(signed("data/action/c/a.zip"))
    assert "SECRET" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("https://ada:p@ss@host/a.zip?who=a@b&sig=1#key", "https://host/a.zip"),
        ("s3://KEY:se/cr+et@bucket/a", "s3://bucket/a"),
        ("https://token@host/a", "https://host/a"),
        ("zip://a::https://ada:pass@host/a.zip?sig=1", "zip://a::https://host/a.zip"),
        ("http://[::1]:80/a?who=a@b&sig=1", "http://[::1]:80/a"),
        ("http://host:80/a@main/b.zip", "http://host:80/a@main/b.zip"),
        ("/data/what?/a@b#1", "/data/what?/a@b#1"),
    ],
)
def test_an_error_keeps_the_rest_of_an_address_and_of_its_sentence(given, shown):
    assert str(DatasetError(f"Cannot read {given}: 403.", fix=f"See '{given}'.")) == (
        f"Cannot read {shown}: 403. See '{shown}'."
    )


def test_a_record_holds_no_secret_of_a_devices_address(tmp_path):
    url = "rtsp://ada:SECRET@camera/stream"
    with DatasetWriter(tmp_path, Layout(30, samples.ARRAYS)) as writer:
        facts = {"rig": {"devices": {"camera": {"urls": [url]}}}, "devices": {"camera": {"url": url}}}
        writer.begin(episode_id="a", task="", operator="", software_version="", started_unix_s=1, **facts)
        samples.add(writer, range(2))
        samples.finish(writer, status="faulted", reason=f"{url} is down", warnings=[f"{url} is slow"])
    text = (tmp_path / "episodes/a.json").read_text()
    assert "SECRET" not in text and json.loads(text)["reason"] == "rtsp://camera/stream is down"
