from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from recorder.bus import direct
from recorder.bus.messages import Frame
from recorder.bus.sockets import Publisher, Subscriber
from recorder.device import CameraOptions
from recorder.device.framing import Framing
from recorder.device.process.camera_loop import outlet_for
from recorder.device.settings import CameraSettings
from recorder.media.codecs import encode_frame
from recorder.media.resizing import resize
from recorder.rig.file import load_rig
from recorder.rig.text import RigError


def framing(**keys):
    return Framing.of(CameraSettings(driver="", **keys), SimpleNamespace(width=160, height=120))


@pytest.mark.parametrize("size", [(80, 60), (50, 50), (100, 31)])
def test_a_smaller_image_is_the_one_that_an_export_would_make(size):
    rng = np.random.default_rng(0)
    for image in (
        rng.integers(256, size=(120, 160, 3), dtype="u1"),
        rng.integers(9000, size=(120, 160), dtype="u2"),
    ):
        np.testing.assert_array_equal(
            framing(store_size=size).apply(image), resize(image[None], size[::-1])[0]
        )


@pytest.mark.parametrize("centre", ["c", "pp"])
def test_the_stored_intrinsics_project_a_point_to_where_the_stored_image_has_it(centre):
    image = np.zeros((120, 160, 3), np.uint8)
    image[56:64, 96:104] = 255
    lens = {"fx": 200, "fy": 100, f"{centre}x": 79.5, f"{centre}y": 49.5}
    cut = framing(crop=(40, 20, 100, 80), store_size=(20, 20))
    stored, moments = cut.describe({"intrinsics": lens})["intrinsics"], cv2.moments(cut.apply(image)[..., 0])
    for axis, moment in (("x", "m10"), ("y", "m01")):
        projected = stored[f"f{axis}"] * 0.1 + stored[centre + axis]
        assert projected == pytest.approx(moments[moment] / moments["m00"], abs=0.01)


@pytest.mark.parametrize("colour", [(255, 0, 0), (0, 255, 0), (0, 0, 255), (200, 150, 30)])
def test_raw_frames_keep_their_colours(colour):
    image = np.full((4, 6, 3), colour, np.uint8)
    planes = np.frombuffer(encode_frame(image, "yuv420p"), np.uint8).reshape(-1, 6)
    assert cv2.absdiff(cv2.cvtColor(planes, cv2.COLOR_YUV2RGB_I420), image).max() <= 2


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("crop = [600, 0, 100, 100]", r"eye\.crop: .* outside the 640x480"),
        ("crop = [0, 0, 0, 100]", r"eye\.crop"),
        ("crop = [0, 0, 100, 100]\nstore_size = [200, 50]", r"eye\.store_size: .* larger than the 100x100"),
        ("codec = 'h264'\nstore_size = [225, 224]", r"eye\.codec: h264 needs even sides.*225x224"),
    ],
)
def test_a_rig_with_an_impossible_image_is_refused(tmp_path, keys, words):
    (file := tmp_path / "rig.toml").write_text(f"[devices.eye]\ndriver = 'sim-camera'\n{keys}")
    with pytest.raises(RigError, match=words):
        load_rig(file, tmp_path / "data")


@pytest.mark.parametrize(
    ("options", "settings", "is_direct"),
    [
        ({}, {}, True),
        ({"width": 1280, "height": 960}, {"store_size": (640, 480)}, True),
        ({"width": 320, "height": 240, "fps": 120}, {}, True),
        ({"width": 1280, "height": 720, "fps": 10}, {}, False),
        ({"fps": 60}, {}, False),
        ({"depth": True}, {}, False),
        ({}, {"jpeg_quality": 100}, False),
        ({}, {"codec": "h264"}, False),
    ],
)
def test_a_camera_sends_directly_only_if_a_socket_carries_pure_noise(
    tmp_path, monkeypatch, options, settings, is_direct
):
    monkeypatch.setattr(direct, "_KERNEL_BYTES", 212_992)  # all that most kernels allow
    camera = SimpleNamespace(options=CameraOptions(**options), extras=tuple)
    settings = CameraSettings(driver="any", **settings)
    outlet = outlet_for(camera, settings)
    assert ("bulky" not in outlet) == is_direct
    if is_direct:
        shape = (*Framing.of(settings, camera.options).size[::-1], 3)
        noise = encode_frame(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8), "jpeg")
        publisher, subscriber, count = Publisher(tmp_path, "x", **outlet), Subscriber(tmp_path, ["x"]), 0
        for number in range(frames := 2 * camera.options.fps):
            publisher.send(Frame(stream="camera", capture_ns=1, arrival_ns=2, number=number, image=noise))
            if number * 25 % camera.options.fps < 25:  # the daemon's turn
                count += len(subscriber.receive())
        assert count >= frames - camera.options.fps // 10
