"""Importing LeRobot's formats. `make interop` compares with LeRobot's own writer and loader."""

import io
import json
import os
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from recorder.archive.syncing import sync_dataset
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.foreign.importing.lerobot_depth import millimetres_from
from recorder.foreign.importing.run import import_dataset
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.verify import verify_dataset

FPS, LENGTHS, CAMERA = 10, (9, 12, 7), "observation.images.top"
ENDS = np.cumsum(LENGTHS)
STATE = np.random.default_rng(0).random((ENDS[-1], 2), np.float32)
X264 = "libx264", {"x264-params": "keyint=6:bframes=2:b-adapt=0:scenecut=0"}
ENCODERS = {
    "h264 with B-frames": X264,
    "hevc with open groups": (
        "libx265",
        {"x265-params": "keyint=4:bframes=2:b-adapt=0:log-level=none:pools=none"},
    ),
    "av1": ("libsvtav1", {"g": "2", "preset": "12"}),
    "mpeg4": ("mpeg4", {}),
}
REAL = Path(os.environ.get("LEROBOT_DATASET", "absent"))


def pixels(step):
    image = np.full((64, 64, 3), (200, 9 * step, 30), np.uint8)
    image[:, 2 * step : 2 * step + 4] = 255
    return image


def write_video(path, steps, encoder=X264, keys=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            encoder[0], rate=FPS, options=encoder[1] | {"forced-idr": "1"} if keys else encoder[1]
        )
        stream.width = stream.height = 64
        for step in steps:
            frame = av.VideoFrame.from_ndarray(pixels(step), format="rgb24")
            frame.pict_type = av.video.frame.PictureType["I" if step in keys else "NONE"]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def decoded(root, camera=CAMERA):
    for path in sorted(root.glob(f"videos/**/{camera}/**/*.mp4")):
        with av.open(str(path)) as container:
            yield from (frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))


def make(
    root, version="v3.0", *, encoder=X264, columns=None, features=None, row=lambda each: each, keys=ENDS
):
    v3, spans = version == "v3.0", [range(end - n, end) for end, n in zip(ENDS, LENGTHS, strict=True)]
    columns = {
        "observation.state": STATE.tolist(),
        "action": pa.array((2 * STATE).tolist(), pa.list_(pa.float32(), 2)),
        "timestamp": np.concatenate([np.arange(n, dtype=np.float32) / FPS for n in LENGTHS]),
        "episode_index": np.repeat(range(3), LENGTHS),
        "task_index": np.repeat([0, 1, 0], LENGTHS),
    } | (columns or {})
    place = "chunk-{chunk_index:03d}/file-{file_index:03d}" if v3 else "episode_{episode_index:06d}"
    info = {
        "codebase_version": version,
        "fps": FPS,
        "total_episodes": 3,
        "data_path": f"data/{place}.parquet",
        "video_path": f"videos/{{video_key}}/{place}.mp4",
        "features": {name: {"dtype": "float32", "shape": [1]} for name in columns}
        | {
            "observation.state": {"dtype": "float32", "shape": [2], "names": {"motors": ["a", "b"]}},
            "action": {"dtype": "float32", "shape": [2], "names": [["a", "b"]], "units": "deg"},
            CAMERA: {"dtype": "video", "shape": [3, 64, 64]},
        }
        | (features or {}),
    }
    for folder in ("meta/episodes/chunk-000", "data/chunk-000"):
        (root / folder).mkdir(parents=True)
    (root / "meta/info.json").write_text(json.dumps(info))
    table, listed = pa.table(columns), [{"episode_index": n, "length": len(s)} for n, s in enumerate(spans)]
    if v3:
        pq.write_table(table, root / "data/chunk-000/file-000.parquet", row_group_size=5)
        write_video(root / f"videos/{CAMERA}/chunk-000/file-000.mp4", range(ENDS[1]), encoder, list(keys))
        write_video(root / f"videos/{CAMERA}/chunk-000/file-001.mp4", spans[2], encoder)
        for each, file, first in zip(listed, (0, 0, 1), (0, LENGTHS[0], 0), strict=True):
            times = {"from_timestamp": first / FPS, "to_timestamp": (first + each["length"]) / FPS}
            each |= {
                f"videos/{CAMERA}/{k}": v for k, v in ({"chunk_index": 0, "file_index": file} | times).items()
            }
        pq.write_table(
            pa.Table.from_pylist(list(map(row, listed))), root / "meta/episodes/chunk-000/f.parquet"
        )
        pq.write_table(
            pa.table({"task_index": [1, 0], "__index_level_0__": ["b", "a"]}), root / "meta/tasks.parquet"
        )
    else:
        for n, span in enumerate(spans):
            pq.write_table(table[span.start : span.stop], root / f"data/episode_{n:06d}.parquet")
            write_video(root / f"videos/{CAMERA}/episode_{n:06d}.mp4", span, encoder)
        tasks = [{"task_index": 0, "task": "a"}, {"task_index": 1, "task": "b"}]
        for name, lines in (("episodes", map(row, listed)), ("tasks", tasks)):
            (root / f"meta/{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return root


def imported(root):
    report = import_dataset(root, out := root.with_name(f"{root.name}-imported"), quiet=True)
    assert not verify_dataset(out).problems
    return ReplayBuffer(out), "\n".join(report["problems"])


@pytest.mark.parametrize(
    ("version", "codec"), [("v3.0", "h264 with B-frames"), *(("v2.1", c) for c in ENCODERS)]
)
def test_every_value_and_pixel_is_the_sources_in_any_order(tmp_path, version, codec):
    buffer, problems = imported(root := make(tmp_path / "set", version, encoder=ENCODERS[codec]))
    assert not problems and list(buffer) == ["state", "action", "top"] and buffer.rate_hz == FPS
    assert np.array_equal(buffer["state"][:], STATE) and np.array_equal(buffer["action"][:], 2 * STATE)
    assert [(e.task, e.steps) for e in buffer.episodes] == list(zip("aba", LENGTHS, strict=True))
    assert buffer["state"].attrs == {"columns": ["a", "b"], "role": "state"}
    assert buffer["action"].attrs == {
        "columns": ["a", "b"],
        "role": "action",
        "units": ["deg"] * 2,
        "shift_steps": 1,
    }
    frames = np.stack(list(decoded(root)))
    assert np.array_equal(ReplayBuffer(buffer.path)["top"][:], frames)
    for step in np.random.default_rng(0).permutation(ENDS[-1]).tolist():
        assert np.array_equal(buffer["top"][step], frames[step])
    players = [av.open(str(buffer.path / f"videos/{e.id}/top.mp4")) for e in buffer.episodes]
    assert np.array_equal([f.to_ndarray(format="rgb24") for each in players for f in each.decode()], frames)


def test_an_imported_video_reads_the_same_from_an_archive(tmp_path):
    buffer, _ = imported(make(tmp_path / "set"))
    (tmp_path / "archive").mkdir()
    sync_dataset(buffer.path, tmp_path / "archive")
    assert np.array_equal(ReplayBuffer(tmp_path / "archive")["top"][:], buffer["top"][:])


def test_av1_goes_back_into_lerobots_format_as_it_came_unless_it_is_changed(tmp_path):
    buffer, _ = imported(root := make(tmp_path / "set", "v2.1", encoder=ENCODERS["av1"]))
    for codec, options in (("av1", ExportOptions()), ("h264", ExportOptions(rate_hz=5))):
        export_dataset(buffer.path, "lerobot", tmp_path / codec, options, quiet=True)
        info = json.loads((tmp_path / codec / "meta/info.json").read_text())
        assert info["features"][CAMERA]["info"]["video.codec"] == codec
    assert np.array_equal(list(decoded(tmp_path / "av1")), list(decoded(root)))


def test_an_episode_that_starts_between_key_frames_is_encoded_again_in_its_place(tmp_path):
    buffer, problems = imported(make(tmp_path / "set", keys=()))
    assert "episode 1: observation.images.top was encoded again" in problems and "episode 2" not in problems
    wanted = np.stack([pixels(step) for step in range(ENDS[-1])]).astype(int)
    assert [np.abs(wanted - frame).sum(axis=(1, 2, 3)).argmin() for frame in buffer["top"][:]] == [
        *range(ENDS[-1])
    ]


def cut(path):
    path.write_bytes(path.read_bytes()[:-40])


def scramble(path):
    with av.open(str(path)) as container:
        at = [packet.pos for packet in container.demux()][6]
    data = bytearray(path.read_bytes())
    data[at : at + 8] = b"\xff" * 8
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (Path.unlink, "episode_000001.mp4 is missing"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (lambda path: write_video(path, range(10)), "no frame for 2 steps"),
        (scramble, "does not decode"),
    ],
)
def test_a_wrong_video_harms_only_that_camera_in_that_episode(tmp_path, harm, words):
    harm((root := make(tmp_path / "set", "v2.0")) / f"videos/{CAMERA}/episode_000001.mp4")
    buffer, problems = imported(root)
    assert words in problems and np.array_equal(buffer["state"][:], STATE)
    assert [(e.status, e.absent) for e in buffer.episodes] == [("complete", a) for a in ([], ["top"], [])]


@pytest.mark.parametrize(
    ("episode", "times_s", "harmed"),
    [(2, (2.1, 2.8), ["", "", "top"]), (1, (0.5, 1.7), ["faulted", "faulted", ""])],
    ids=["counted from the first file", "overlapping"],
)
def test_wrong_video_times_never_shift_frames_in_silence(tmp_path, episode, times_s, harmed):
    wrong = dict(zip((f"videos/{CAMERA}/{end}_timestamp" for end in ("from", "to")), times_s, strict=True))
    buffer, _ = imported(
        make(tmp_path / "set", row=lambda r: r | wrong if r["episode_index"] == episode else r)
    )
    assert ["".join(e.absent) or e.status.replace("complete", "") for e in buffer.episodes] == harmed


def test_wrong_features_and_files_are_named_and_the_rest_is_kept(tmp_path):
    effort = np.where(np.arange(ENDS[-1]) == 3, np.nan, 1.0)
    features = {
        "observation.images.side": {"dtype": "video"},
        "action": {"shape": [7]},
        "gone": {"shape": [1]},
    }
    root = make(tmp_path / "set", "v2.1", columns={"observation.effort": effort}, features=features)
    cut(root / "data/episode_000001.parquet")
    buffer, problems = imported(root)
    for words in ("side is left out", "gone is left out", "info.json says [7]", "000001.parquet", "step 3"):
        assert words in problems
    assert [(e.steps, e.absent) for e in buffer.episodes] == [(9, ["effort"]), (7, [])]
    assert np.array_equal(buffer["action"][9:], 2 * STATE[-7:])


def test_outcomes_rewards_stages_times_and_pictures_are_kept_and_exported_again(tmp_path):
    steps, files = np.arange(ENDS[-1]), [io.BytesIO() for _ in range(ENDS[-1])]
    for step, file in enumerate(files):
        Image.fromarray(pixels(step)).save(file, "PNG")
    columns = {
        "next.success": steps == ENDS[1] - 1,
        "next.reward": (steps / 7).astype(np.float32),
        "task_index": (steps > 3).astype(int),
        "timestamp": np.concatenate([np.arange(n) / FPS + 0.01 * (np.arange(n) % 2) for n in LENGTHS]),
        "wrist_image": [{"bytes": file.getvalue(), "path": "a.png"} for file in files],
    }
    buffer, problems = imported(
        make(tmp_path / "set", columns=columns, features={"wrist_image": {"dtype": "image"}})
    )
    assert not problems and [e.outcome for e in buffer.episodes] == ["failure", "success", "failure"]
    assert buffer.episodes[0].stages == ["a", "b"] and buffer["stage"][3:5].tolist() == [0, 1]
    assert np.array_equal(buffer["timestamp"][:], columns["timestamp"])
    assert buffer["wrist_image"].encoded(5) == files[5].getvalue()
    export_dataset(buffer.path, "lerobot", tmp_path / "again", ExportOptions(all=True), quiet=True)
    table = pq.read_table(tmp_path / "again/data/chunk-000/file-000.parquet")
    for name in ("next.success", "next.reward"):
        assert table[name].to_pylist() == columns[name].tolist()
    back, problems = imported(tmp_path / "again")
    assert not problems and back.episodes[0].stages == ["a", "b"]
    for key in ("action", "reward", "state"):
        assert np.allclose(back[key][:], buffer[key][:]) and back[key].attrs == buffer[key].attrs


@pytest.mark.parametrize(
    ("use_log", "wanted_mm"), [(True, [0, 1000, 3000, 7000]), (False, [0, 2333, 4667, 7000])]
)
def test_a_video_of_depths_becomes_millimetres(tmp_path, use_log, wanted_mm):
    name, codes = "observation.images.far", np.tile(np.uint16([0, 1365, 2730, 4095]), (64, 17))
    info = {"video.depth_min": 0.0, "video.depth_max": 7, "video.shift": 1, "video.use_log": use_log}
    features = {name: {"dtype": "video", "info": info | {"is_depth_map": True}}}
    root = make(tmp_path / "set", "v2.1", features=features)
    (root / f"videos/{name}").mkdir()
    for n, length in enumerate(LENGTHS):
        with av.open(str(root / f"videos/{name}/episode_{n:06d}.mp4"), "w") as container:
            options = {"x265-params": "lossless=1:log-level=none:pools=none"}
            stream = container.add_stream("libx265", FPS, options, width=68, height=64, pix_fmt="gray12le")
            for step in range(length):
                frame = av.VideoFrame(68, 64, "gray12le")
                np.frombuffer(frame.planes[0], "<u2").reshape(64, -1)[:, :68] = np.roll(codes, step, 1)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    buffer, problems = imported(root)
    assert not problems and buffer.episodes[0].devices["far"] == {"depth_scale_m": 0.001}
    wanted = [np.roll(np.tile(wanted_mm, (64, 17)), step, 1) for n in LENGTHS for step in range(n)]
    assert buffer.roles["far"] == "depth" and np.array_equal(buffer["far"][:], wanted)


def test_no_reading_is_not_the_nearest_depth_and_a_range_is_never_guessed():
    info = {"video.depth_min": 0.2, "video.depth_max": 7, "video.shift": 1, "video.use_log": True}
    frame = av.VideoFrame(2, 1, "gray12le")
    np.frombuffer(frame.planes[0], "<u2")[:2] = 0, 1
    assert millimetres_from(info)(frame).tolist() == [[0, 201]]
    with pytest.raises(DatasetError, match="does not say which depths"):
        millimetres_from({"is_depth_map": True})


def test_each_change_of_a_text_is_kept_up_to_a_limit(tmp_path):
    columns = {
        "hint": [f"part {step // 6}" for step in range(ENDS[-1])],
        "language_events": [[{"content": "now"}] * (step == 2) for step in range(ENDS[-1])],
        "essay": [str(step) * 20_000 for step in range(ENDS[-1])],
    }
    features = {name: {"dtype": "language" if "language" in name else "string"} for name in columns}
    buffer, problems = imported(make(tmp_path / "set", columns=columns, features=features))
    assert buffer.episodes[0].metadata["texts"] == {
        "hint": [[0, "part 0"], [6, "part 1"]],
        "language_events": [[0, []], [2, [{"content": "now"}]], [3, []]],
        "essay": [[0, "0" * 20_000], [1, None]],
    }
    assert buffer.episodes[1].metadata["texts"]["hint"] == [[0, "part 1"], [3, "part 2"], [9, "part 3"]]
    assert "episode 0: essay is too long, and is left out from step 1" in problems and "hint" not in problems


def test_a_column_of_successes_that_is_never_true_makes_no_failures(tmp_path):
    buffer, _ = imported(make(tmp_path / "set", columns={"next.success": np.zeros(ENDS[-1], bool)}))
    assert {e.outcome for e in buffer.episodes} == {None}


def test_an_unknown_version_is_refused(tmp_path):
    with pytest.raises(DatasetError, match=r"format v1\.6"):
        imported(make(tmp_path / "set", "v1.6"))


@pytest.mark.slow
@pytest.mark.skipif(
    not REAL.is_dir(), reason="no real data: set LEROBOT_DATASET to a LeRobot folder with videos"
)
def test_a_real_dataset_keeps_its_pixels_and_its_size(tmp_path):
    import_dataset(REAL, tmp_path / "out", quiet=True)
    buffer = ReplayBuffer(tmp_path / "out")
    for key in buffer.declarations.keys_of("image"):
        for step, frame in zip(
            range(buffer.n_steps), decoded(REAL, f"observation.images.{key}"), strict=True
        ):
            assert np.array_equal(buffer[key][step], frame)
    ours, theirs = (
        sum(f.stat().st_size for f in each.rglob("*") if f.is_file()) for each in (buffer.path, REAL)
    )
    assert ours <= 1.5 * theirs
