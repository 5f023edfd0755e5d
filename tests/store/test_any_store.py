import http.server
import json
import multiprocessing
import pickle
import shutil
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import av
import fsspec
import numpy as np
import pytest
import zarr

from recorder.media.images import as_rgb, image_keys
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.summary import summarize
from recorder.store.check.verify import verify_dataset
from tests.store import samples as s

IMG = np.random.default_rng(0).integers(0, 256, (8, 9, 10, 3), np.uint8)
X = np.arange(16.0).reshape(8, 2)
ZARR_3 = zarr.__version__ >= "3"
INDICES = (3, -1, np.s_[2:7], np.s_[::-3], [7, 0, 7], [], np.s_[1:5, 1])


def make(path, ends=(3, 4, 8), version=2, options=(), **arrays):
    if version == 3 and not ZARR_3:
        pytest.skip("writing format 3 needs zarr 3")
    root = zarr.open_group(str(path), mode="w", **({"zarr_format": version} if ZARR_3 else {}))
    named = {f"data/{key}": values for key, values in {"img": IMG, "obs/x": X, **arrays}.items()}
    for name, values in {**named, "meta/episode_ends": np.array(ends, np.uint16)}.items():
        extra = dict(options) if name == "data/img" else {}
        create = root.create_array if ZARR_3 else root.create_dataset
        chunks = (3, 4, 10, 3)[: values.ndim]
        create(name, shape=values.shape, dtype=values.dtype, chunks=chunks, **extra)[:] = values
    return path


def edit(file, **changes):
    file.write_text(json.dumps({**json.loads(file.read_text()), **changes}))


def problems(path):
    return " ".join(map(str, verify_dataset(path).problems))


@pytest.mark.parametrize("container", ["store", "parent", "zip", "top", "url", "url.zip"])
@pytest.mark.parametrize("version, options", [(2, {"order": "F"}), (3, {}), (3, {"shards": (6, 8, 10, 3)})])
def test_every_layout_reads_alike_and_is_untouched(tmp_path, container, version, options):
    path = store = make(tmp_path / "d/replay_buffer.zarr", version=version, options=options)
    if container == "parent":
        path = store.parent
    if container in ("zip", "top", "url.zip"):
        path = shutil.make_archive(
            tmp_path / "a", "zip", *((store,) if container == "zip" else (tmp_path, "d"))
        )
    if container.startswith("url"):
        url = f"memory://{tmp_path.name}/{container}"
        fsspec.filesystem("memory").put(str(path), url, recursive=True)
        path = url
    before, buffer = s.snapshot(tmp_path), ReplayBuffer(path)
    buffer["img"][0]
    buffer = pickle.loads(pickle.dumps(buffer))
    for index in INDICES:
        assert np.array_equal(buffer["img"][index], IMG[index])
        assert np.array_equal(buffer["obs/x"][index], X[index])
    assert (buffer.episode_ids, buffer.rate_hz, image_keys(buffer)) == (["0", "1", "2"], None, ["img"])
    assert not problems(path)
    with pytest.raises(DatasetError, match="convert"):
        ReplayBuffer(path, "a")
    assert s.snapshot(tmp_path) == before


@pytest.mark.parametrize("per_step", [1, 3])
def test_videos_are_cameras_also_after_a_fork_and_a_short_one_raises(tmp_path, per_step):
    make(tmp_path / "d/replay_buffer.zarr", timestamp=1.7e9 + np.arange(8) / 10)
    for episode, (start, stop) in enumerate([(0, 3), (3, 4), (4, 7)]):
        (folder := tmp_path / f"d/videos/{episode}").mkdir(parents=True)
        with av.open(str(folder / "0.mp4"), "w") as out:
            stream = out.add_stream("h264", 10 * per_step, options={"g": "4", "crf": "5"})
            stream.width = stream.height = 32
            for n in range(start * per_step, stop * per_step):
                grey = np.full((32, 32, 3), n * 30 // per_step, np.uint8)
                out.mux(stream.encode(av.VideoFrame.from_ndarray(grey)))
            out.mux(stream.encode())
    for path in (tmp_path / "d", shutil.make_archive(tmp_path / "a", "zip", tmp_path, "d")):
        buffer = ReplayBuffer(path)

        def check(steps, camera=buffer["camera_0"]):
            assert all(abs(camera[step].mean() - 30 * step) < 4 for step in steps)

        check([2, 0])
        (
            child := multiprocessing.get_context("fork").Process(target=check, args=([1, 3],), daemon=True)
        ).start()
        child.join(15)
        assert (child.exitcode, buffer.rate_hz) == (0, 10)
        with pytest.raises(DatasetError, match="not padded"):
            buffer["camera_0"][4]
        assert "episode 2: videos/2/0.mp4 has" in problems(path).replace("d/videos", "videos")


@pytest.mark.parametrize("index_location", ["start", "end"])
def test_a_shard_that_is_cut_short_is_not_filled_in(tmp_path, index_location):
    make(tmp_path, version=3, options={"shards": {"shape": (6, 8, 10, 3), "index_location": index_location}})
    shard = tmp_path / "data/img/c/0/0/0/0"
    shard.write_bytes(shard.read_bytes()[:100])
    assert "data/img: the chunk from step 0 does not decode" in problems(tmp_path)
    with pytest.raises(DatasetError, match="does not decode"):
        ReplayBuffer(tmp_path)["img"][4]


def test_format_3_gives_text_and_fill_values_also_after_a_fork(tmp_path):
    root = zarr.open_group(make(tmp_path, version=3, gaps=np.zeros(8)))
    root.create_array("data/note", shape=(8,), dtype=str)[:] = list("abcdefgh")
    root.create_array("meta/seed", shape=(), dtype="i4")[()] = 7
    buffer = ReplayBuffer(tmp_path)
    assert (buffer["note"][6:].tolist(), buffer.meta["seed"]) == (["g", "h"], 7)
    assert not buffer["gaps"][:].any()
    assert "data/gaps has no file for 3 of its chunks" in " ".join(verify_dataset(tmp_path).advice)
    fork = multiprocessing.get_context("fork")
    (
        child := fork.Process(target=lambda: np.testing.assert_equal(buffer["img"][:], IMG), daemon=True)
    ).start()
    child.join(15)
    assert child.exitcode == 0


def test_format_3_is_refused_with_the_fix_where_only_zarr_2_is_installed(tmp_path, monkeypatch):
    make(tmp_path, version=3)
    monkeypatch.delitem(sys.modules, "recorder.foreign.zarr_3", raising=False)
    monkeypatch.setitem(sys.modules, "zarr.abc.store", None)
    with pytest.raises(DatasetError, match=r"format 3.*Python 3\.11.*zarr>=3"):
        ReplayBuffer(tmp_path)


def test_our_dataset_in_a_zip_keeps_its_records_and_checksums(tmp_path):
    records = s.record(tmp_path / "d", 3, 4)
    buffer = ReplayBuffer(path := shutil.make_archive(tmp_path / "a", "zip", tmp_path, "d"))
    s.assert_steps(buffer, 0, 7)
    assert (buffer.episodes, list(buffer.quality), problems(path)) == (records, ["flags"], "")
    assert buffer["camera"].encoded(5) == ReplayBuffer(tmp_path / "d")["camera"].frame_path(5).read_bytes()
    (tmp_path / "d/replay_buffer.zarr/data/action/0.0").write_bytes(bytes(32))
    assert "step 0 does not match" in problems(shutil.make_archive(tmp_path / "b", "zip", tmp_path / "d"))


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"compressor": {"id": "nosuch"}}, "nosuch is not available"),
        ({"dtype": "|O", "filters": [{"id": "pickle"}]}, "never loaded"),
        ({"shape": [10**15, 9, 10, 3]}, "absurd"),
        ({"shape": [5, 9, 10, 3]}, "5"),
        ({"chunks": "x"}, "damaged"),
    ],
)
def test_one_bad_key_is_explained_and_hides_no_other(tmp_path, changes, message):
    edit(make(tmp_path) / "data/img/.zarray", **changes)
    assert message in summarize(tmp_path)["problems"][0]
    assert np.array_equal(ReplayBuffer(tmp_path)["obs/x"], X)
    with pytest.raises(DatasetError, match=message):
        ReplayBuffer(tmp_path)["img"][:]


def test_bad_stores_are_explained(tmp_path):
    assert "entry 1 is 2, after 3" in problems(make(tmp_path / "a", (3, 2, 8)))
    assert "length 8, and episode_ends gives 4" in problems(make(tmp_path / "b", (3, 4)))
    assert "episode 2: data/y holds NaN" in problems(make(tmp_path / "c", y=np.where(X == 9, np.nan, X)))
    cut = Path(shutil.make_archive(tmp_path / "c", "zip", tmp_path / "c"))
    cut.write_bytes(cut.read_bytes()[:-40])
    shutil.rmtree(tmp_path / "b/meta")
    for path, message in ((cut, "truncated"), (tmp_path / "a", "increase"), (tmp_path / "b", "not a Replay")):
        with pytest.raises(DatasetError, match=message):
            ReplayBuffer(path)


@pytest.mark.parametrize("codec", ["jpegxl", "jpeg2k"])
def test_a_saved_copy_takes_chunks_and_image_codecs(tmp_path, codec):
    buffer = ReplayBuffer(make(tmp_path / "a", note=np.array(list("abcdefgh"))))
    lossless = {"id": f"imagecodecs_{codec}", **({"lossless": True} if codec == "jpegxl" else {})}
    path = buffer.save_to_path(
        tmp_path / "b.zip", compressors={"img": ReplayBuffer.resolve_compressor(lossless)}
    )
    assert np.array_equal(ReplayBuffer(path)["img"], IMG)
    root = zarr.open_group(str(buffer.save_to_path(tmp_path / "c", {"img": (3, 5, 4, 3)}, "disk")), mode="r")
    assert np.array_equal(root["data/img"][:], IMG) and root["data/note"][7] == "h"
    (tmp_path / "a/data/obs/x/2.0").write_bytes(b"cut")
    with pytest.raises(DatasetError, match="does not decode"):
        ReplayBuffer(tmp_path / "a").save_to_path(tmp_path / "d")
    assert sorted(p.name for p in tmp_path.iterdir()) == ["a", "b.zip", "c"]


@pytest.mark.parametrize("backend", ["numpy", "zarr"])
def test_scripts_get_the_upstream_values_without_its_faults(tmp_path, backend):
    vectors = json.loads((Path(__file__).parents[1] / "vectors.json").read_text())["diffusion_policy"]
    case = vectors["replay_buffer"][backend]
    buffer = ReplayBuffer.create(tmp_path if backend == "zarr" else None, rate_hz=10)
    for n, length in enumerate(case["lengths"], 1):
        buffer.add_episode({"x": 10 * n + np.arange(length)})
    for bad in ({"x": [1], "y": [7]}, {"y": [7]}, {"x": [[1, 1]]}, {"x": []}, {"x": [1.9]}):
        with pytest.raises(DatasetError):
            buffer.add_episode(bad)
    assert buffer.episode_ends.tolist() == case["episode_ends"]
    assert buffer.get_episode_idxs().tolist() == case["get_episode_idxs"]
    assert buffer.get_episode_slice(-1) == slice(*case["get_episode_slice(2)"])
    assert buffer.load().get_steps_slice(1, 7, 2)["x"].tolist() == case["get_steps_slice(1,7,2)"]["x"]
    assert buffer.pop_episode()["x"].tolist() == case["pop_episode"]["x"]
    assert buffer.episode_ends.tolist() == case["ends_after_pop"]
    buffer.drop_episode(), buffer.drop_episode()
    with pytest.raises(DatasetError, match="no episode"):
        buffer.drop_episode()
    buffer.add_episode({"img": (frames := np.tile(IMG, (1, 4, 4, 1)))})
    assert np.array_equal(buffer["img"], frames)
    assert backend == "numpy" or not problems(tmp_path)
    for name, config in vectors["compressors"].items():
        assert buffer.resolve_compressor(name).get_config().items() >= config.items()


def test_the_upstream_constructors_work(tmp_path):
    made = ReplayBuffer.create_empty_numpy()
    made.add_episode({"x": np.arange(3), "y": np.ones(3)})
    path = made.save_to_path(tmp_path / "a.zarr", chunks={"x": 2})
    lazy, copied = ReplayBuffer.create_from_path(path), ReplayBuffer.copy_from_path(path, keys=["x"])
    assert (made.backend, lazy.backend, copied.backend) == ("numpy", "zarr", "numpy")
    assert lazy.get_chunks()["x"] == (2,)
    assert list(copied) == ["x"] and copied["x"][:].tolist() == [0, 1, 2]


def test_frames_become_rgb_and_an_open_scale_is_refused():
    for frames in (IMG, IMG / 255, IMG.astype(np.float32), IMG.transpose(0, 3, 1, 2) / 255):
        assert np.array_equal(as_rgb(frames), IMG)
    for frames in (np.ones((9, 9, 3)), IMG / 127.5 - 1, IMG[:, :3], np.full((9, 9, 3), np.nan)):
        with pytest.raises(DatasetError):
            as_rgb(frames)


def test_push_t_verifies_in_bounded_memory():
    from tests.drivers.test_pusht import STORE

    if not STORE.exists():
        pytest.skip(f"no Push-T store at {STORE}")
    script = """import hashlib, sys
from recorder.store.check.verify import verify_dataset
found = verify_dataset(sys.argv[1]); b = found.buffer
assert not found.problems and "data/img is slow" in found.advice[0]
assert (b.n_episodes, b.n_steps, b.episode_ends[:3].tolist()) == (206, 25650, [161, 279, 420])
assert hashlib.sha256(b["action"][:].tobytes()).hexdigest().startswith("6691b085749144b8")
assert hashlib.sha256(b["state"][:].tobytes()).hexdigest().startswith("dcdc539bfdba9fc0")
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""
    assert int(subprocess.check_output([sys.executable, "-c", script, STORE])) < 500_000


def test_a_web_server_is_read_like_a_folder(tmp_path):
    pytest.importorskip("aiohttp", reason="fsspec reads HTTP with aiohttp")
    make(tmp_path / "a.zarr")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            buffer = ReplayBuffer(f"http://127.0.0.1:{server.server_port}/a.zarr")
            assert np.array_equal(buffer["img"], IMG) and np.array_equal(buffer["obs/x"], X)
        finally:
            server.shutdown()


def test_a_script_killed_while_adding_loses_no_episode(tmp_path):
    ReplayBuffer.create(tmp_path, rate_hz=10).add_episode({"x": X})
    script = """import os, sys, numpy as np
from recorder.store import ReplayBuffer
from recorder.store.write import writer
writer.DatasetWriter.finish = lambda *a, **k: os.kill(os.getpid(), 9)
ReplayBuffer(sys.argv[1], "a").add_episode({"x": np.ones((600, 2))})"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -9
    (buffer := ReplayBuffer(tmp_path, "a")).add_episode({"x": X + 1})
    assert [e.status for e in buffer.episodes] == ["complete", "interrupted", "complete"]
    assert np.array_equal(buffer["x"][:8], X) and np.array_equal(buffer["x"][-8:], X + 1)
    assert not problems(tmp_path)
