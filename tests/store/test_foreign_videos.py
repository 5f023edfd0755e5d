"""Another program's videos: which frame each step shows, and what the file says about its pictures."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
import zarr

from recorder.curate.merge import merge_datasets
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.schema.errors import ExportError
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.train import SequenceSampler, usable_mask


def write_video(file, frames, fps=30, prepare=lambda stream: None):
    file.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(file), "w") as out:
        stream = out.add_stream("libx264", rate=fps, options={"crf": "1"})
        stream.width, stream.height, stream.pix_fmt = frames[0].width, frames[0].height, "yuv420p"
        prepare(stream)
        for frame in [*frames, None]:
            out.mux(stream.encode(frame))


def make(folder, lengths, frames, times=None, fps=30):
    """A frame's brightness is four times its number."""
    root = zarr.open_group(str(folder / "replay_buffer.zarr"), mode="w", zarr_format=2)
    root.create_group("meta").create_array("episode_ends", data=np.cumsum(lengths))
    root.create_group("data").create_array("action", data=np.arange(sum(lengths) * 2.0).reshape(-1, 2))
    if times:
        root["data"].create_array("timestamp", data=times(np.arange(sum(lengths))))
    for episode, count in enumerate(frames):
        greys = [av.VideoFrame.from_ndarray(np.full((32, 32, 3), 4 * n, np.uint8)) for n in range(count)]
        write_video(folder / f"videos/{episode}/0.mp4", greys, fps)
    return folder


def shown(buffer):
    return np.rint(buffer["camera_0"][:].mean(axis=(1, 2, 3)) / 4).astype(int).tolist()


TIMES = {
    "seconds": lambda n: 1.7e9 + n / 10,
    "seconds from zero": lambda n: n / 10,
    "float milliseconds": lambda n: 1.7e12 + n * 100.0,
    "milliseconds from zero": lambda n: n * 100.0,
    "microseconds": lambda n: 17 * 10**14 + n * 10**5,
    "nanoseconds": lambda n: 17 * 10**17 + n * 10**8,
    "nanoseconds since boot": lambda n: 17 * 10**11 + n * 10**8,
    "seconds that jitter": lambda n: 1.7e9 + n / 10 + 0.002 * (n % 3),
}


@pytest.mark.parametrize("unit", TIMES)
def test_frames_are_placed_by_time_in_any_unit_and_in_every_episode(tmp_path, unit):
    buffer = ReplayBuffer(make(tmp_path, [1, 20, 8], [1, 60, 25], TIMES[unit]))
    assert shown(buffer) == [0, *range(0, 60, 3), *range(0, 24, 3)]
    assert buffer.rate_hz == pytest.approx(10, rel=0.01)


def test_a_step_that_was_dropped_does_not_shift_the_later_frames(tmp_path):
    buffer = ReplayBuffer(make(tmp_path, [10], [36], lambda n: 1.7e9 + (n + 2 * (n > 4)) / 10))
    assert shown(buffer) == [0, 3, 6, 9, 12, 21, 24, 27, 30, 33]


@pytest.mark.parametrize("times", [None, lambda n: n])
def test_with_no_times_it_refuses_to_guess_and_then_respects_the_given_rate(tmp_path, times):
    source = make(tmp_path / "source", [20, 10], [60, 30], times)
    assert ReplayBuffer(source).rate_hz is None
    with pytest.raises(DatasetError, match="60 frames for 20 steps"):
        ReplayBuffer(source)["camera_0"][0]
    with pytest.raises(ExportError, match="--source-rate-hz"):
        export_dataset(source, "zarr", tmp_path / "out", quiet=True)
    export_dataset(source, "zarr", tmp_path / "out", ExportOptions(source_rate_hz=10), quiet=True)
    merge_datasets([source], tmp_path / "merged", source_rate_hz=10, quiet=True)
    for buffer in (
        ReplayBuffer(source, rate_hz=10),
        *map(ReplayBuffer, (tmp_path / "out", tmp_path / "merged")),
    ):
        assert shown(buffer) == [*range(0, 60, 3), *range(0, 30, 3)]


def test_a_frame_for_each_step_is_believed_over_the_rate_in_the_file(tmp_path):
    buffer = ReplayBuffer(make(tmp_path, [20, 20], [20, 21], TIMES["seconds"]))
    assert shown(buffer) == 2 * list(range(20))


def test_a_slower_video_is_held_and_says_so(tmp_path):
    source = make(tmp_path, [12], [4], lambda n: 1.7e9 + n / 30, fps=10)
    assert shown(ReplayBuffer(source)) == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert "repeat them" in verify_dataset(source).advice[0]


def test_one_short_video_costs_one_episode(tmp_path):
    source = make(tmp_path / "source", [20] * 3, [20, 19, 20], lambda n: 1.7e9 + n / 30)
    with pytest.warns(UserWarning, match="Episode 1 is damaged.*has 19 frames"):
        assert usable_mask(ReplayBuffer(source)).tolist() == [True, False, True]
    with pytest.warns(UserWarning):
        assert len(list(SequenceSampler(source, 20).batches(1))) == 2
    assert export_dataset(source, "zarr", tmp_path / "out", quiet=True)["left_out"] == {"1": "damaged"}
    assert merge_datasets([source], tmp_path / "merged", quiet=True)["n_episodes"] == 2


def one_frame(folder, frame, prepare):
    write_video(make(folder, [1], []) / "videos/0/0.mp4", [frame], prepare=prepare)
    return ReplayBuffer(folder)["camera_0"][0].astype(int)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_phones_rotation_is_honoured_as_opencv_does(tmp_path, degrees):
    rgb = np.zeros((32, 64, 3), np.uint8)
    rgb[:16, :16] = 255
    found = one_frame(tmp_path, av.VideoFrame.from_ndarray(rgb), lambda s: s.set_display_rotation(degrees))
    theirs = cv2.VideoCapture(str(tmp_path / "videos/0/0.mp4")).read()[1]
    assert found.shape == theirs.shape and np.abs(found - theirs).mean() < 2
    assert np.abs(found - np.rot90(rgb, degrees // 90)).mean() < 2


@pytest.mark.parametrize(
    ("colorspace", "color_range", "yuv"),
    [(1, 1, (85, 111, 195)), (1, 2, (81, 109, 204)), (6, 1, (98, 101, 194)), (6, 2, (96, 98, 203))],
)
def test_the_colour_matrix_and_range_are_honoured(tmp_path, colorspace, color_range, yuv):
    """Each is (200, 50, 45) by the formulas of BT.709 or BT.601, in the limited or the full range."""

    def tag(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = colorspace, color_range

    planes = np.repeat(np.array(yuv, np.uint8), [1024, 256, 256]).reshape(48, 32)
    frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
    frame.colorspace, frame.color_range = colorspace, color_range
    assert np.abs(one_frame(tmp_path, frame, tag) - (200, 50, 45)).max() <= 5


def test_what_is_not_honoured_is_reported(tmp_path):
    def tag(stream):
        stream.codec_context.sample_aspect_ratio, stream.codec_context.color_trc = Fraction(4, 3), 16

    one_frame(tmp_path / "d", av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8)), tag)
    notes = " ".join(export_dataset(tmp_path / "d", "zarr", tmp_path / "out", quiet=True)["notes"])
    assert "not square (4/3)" in notes and "HDR" in notes
