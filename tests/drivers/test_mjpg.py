"""A webcam that sends MJPG, through OpenCV and the real daemon. Pillow makes its frames and reads ours."""

import io
import random
import shutil

import numpy as np
import pytest
from PIL import Image

from recorder.media.mjpeg import WebcamJpeg
from recorder.store.check.verify import verify_dataset
from tests.rig import PATIENT_DATASET, Daemon
from tools.emulators.pictures import colour_image, frame_number
from tools.emulators.uvc import webcam

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="the emulated webcam needs a C compiler")

RIG = f"""[dataset]
{PATIENT_DATASET}
[devices.camera_0]
driver = "opencv"
path = "/dev/zero"
width = 128
height = 96
max_age_s = 3
"""
PICTURES = [colour_image(number, 128, 96) for number in range(8)]


def whole(picture, **options):
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "jpeg", quality=70, subsampling="4:2:2", **options)
    return file.getvalue()


def as_sent(picture, note=b"AVI1"):
    """With no Huffman tables, a note of the maker's, and padding."""
    jpeg = whole(picture, comment=note, restart_marker_rows=1)
    return jpeg[: jpeg.index(b"\xff\xc4")] + jpeg[jpeg.index(b"\xff\xdd") :] + bytes(37)


def pixels(jpeg):
    return np.asarray(Image.open(io.BytesIO(jpeg)))


def filming(tmp_path, jpegs, keys="", **options):
    return Daemon(tmp_path, RIG + keys, env=webcam(tmp_path, size=(128, 96), jpegs=jpegs), **options)


def recorded(tmp_path, jpegs, keys=""):
    with filming(tmp_path, jpegs, keys) as daemon:
        daemon.record(20)
    assert not verify_dataset(daemon.dataset).problems
    return daemon.buffer()


def test_its_own_pixels_are_stored_in_a_jpeg_that_stands_alone(tmp_path):
    frames = recorded(tmp_path, [as_sent(picture) for picture in PICTURES])["camera_0"]
    for step, stored in enumerate(frames[:]):
        assert np.array_equal(stored, pixels(whole(PICTURES[frame_number(stored)])))
        assert np.array_equal(stored, pixels(frames.encoded(step)))
        assert b"\xff\xc4" in frames.encoded(step) and b"AVI1" not in frames.encoded(step)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "shape"),
    [
        ("crop = [0, 0, 128, 64]", (64, 128)),
        ("jpeg_quality = 50", (96, 128)),
        ("codec = 'lossless'", (96, 128)),
    ],
)
def test_a_rig_that_asks_for_another_picture_gets_it(tmp_path, keys, shape):
    frames = recorded(tmp_path, [as_sent(picture) for picture in PICTURES], keys)["camera_0"]
    assert frames.shape[1:3] == shape and b"\xff\xdd\x00\x04" not in frames.encoded(0)[:700]
    assert min(np.abs(frames[0] - each[: shape[0]].astype(int)).mean() for each in PICTURES) < 6


def test_a_frame_that_is_cut_short_is_counted_as_dropped_and_never_stored(tmp_path):
    jpegs = [as_sent(picture) for picture in PICTURES]
    jpegs[5] = jpegs[5][:-300]
    buffer = recorded(tmp_path, jpegs)
    assert 5 not in map(frame_number, buffer["camera_0"][:])
    assert buffer.episodes[0].counts["dropped_frames"]["camera_0"] >= 2


@pytest.mark.slow
@pytest.mark.parametrize("padding", [0, 4000])
def test_a_webcam_that_never_ends_its_frames_records_all_but_the_cut_ones(tmp_path, padding):
    jpegs = [whole(picture).removesuffix(b"\xff\xd9") for picture in PICTURES]
    jpegs[5] = jpegs[5][:-300]
    buffer = recorded(tmp_path, [jpeg + bytes(padding) for jpeg in jpegs])
    for stored in buffer["camera_0"][:]:
        assert frame_number(stored) != 5
        assert np.abs(stored - PICTURES[frame_number(stored)].astype(int)).mean() < 6
    assert buffer.episodes[0].counts["dropped_frames"]["camera_0"] >= 2


def test_a_webcam_whose_frames_cannot_be_kept_as_they_are_still_records(tmp_path):
    frames = recorded(tmp_path, [whole(picture, progressive=True) for picture in PICTURES])["camera_0"]
    assert np.abs(frames[0] - PICTURES[frame_number(frames[0])].astype(int)).mean() < 6


@pytest.mark.slow
def test_a_frozen_picture_is_noticed_though_its_notes_change(tmp_path):
    with filming(tmp_path, [as_sent(PICTURES[0], b"frame %d" % n) for n in range(8)], ready=False) as daemon:
        daemon.wait_status(lambda status: "frozen" in str(status["refusals"]))


@pytest.mark.parametrize(("black_rows", "is_black"), [(32, False), (96, True)])
def test_a_picture_is_called_black_only_if_all_of_it_is(tmp_path, black_rows, is_black):
    shaded = [np.concatenate([picture[:black_rows] * 0, picture[black_rows:]]) for picture in PICTURES]
    with filming(tmp_path, list(map(as_sent, shaded)), ready=False) as daemon:
        daemon.wait_status(
            lambda status: [each["code"] for each in status["problems"]] == ["black"] * is_black
        )


def test_whatever_is_accepted_of_garbled_frames_decodes():
    rng, accepted = random.Random(0), 0
    for _ in range(1500):
        sent = bytearray(as_sent(PICTURES[0]))
        at = rng.randrange(rng.choice([250, len(sent)]))
        sent[at : at + rng.choice([1, 2, 200])] = rng.choice([b"", b"\xff", b"\xff\xc0", rng.randbytes(1)])
        try:
            jpeg = WebcamJpeg(bytes(sent))
        except ValueError:
            continue
        if jpeg.shape == (96, 128, 3):
            accepted += jpeg.pixels().any()
    assert 100 < accepted < 1400
