import cv2
import msgspec
import numpy as np
import pytest

from recorder_drivers.sim.arm import SimArm
from recorder_drivers.sim.camera import SimCamera
from recorder_drivers.sim.world.render import Renderer
from recorder_drivers.sim.world.scene import SceneReader


def jpeg(rgb):
    return cv2.imdecode(cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, 90])[1], cv2.IMREAD_COLOR)


def true_ns(rgb):
    return int.from_bytes(np.packbits(rgb[4, 4:512:8, 1] > 127).tobytes(), "big")


def block_pixels(rgb):
    return rgb[..., 0].astype(int) - rgb[..., 1] > 80


@pytest.mark.parametrize(("delay_s", "jitter_s"), [(0, 0), (0.04, 0.003)])
def test_frames_arrive_after_the_delay_and_carry_their_true_time(start, now, delay_s, jitter_s):
    sim = {"truth": True, "delay_s": delay_s, "jitter_s": jitter_s, "drift_ppm": 100}
    camera = start(SimCamera, "camera", width=512, height=16, sim=sim)
    rows = []
    while len(rows) < 300:
        if frame := camera.read(0.007):
            rows.append((true_ns(jpeg(frame.rgb)), frame.device_ns, now.ns, frame.number))
    exposure, device, arrival, number = np.transpose(rows)
    extra_s = (arrival - exposure) / 1e9 - delay_s
    assert number.tolist() == list(range(300))
    assert 0 <= extra_s.min() < 1e-4
    assert extra_s.mean() == pytest.approx(jitter_s, rel=0.2, abs=1e-4)
    assert np.ptp(device) / np.ptp(exposure) == pytest.approx(1.0001, abs=1e-8)
    assert np.diff(device) == pytest.approx(1e9 / 30, abs=2)
    assert abs(device[0] - exposure[0]) > 1e9


def test_a_late_frame_shows_the_scene_at_its_exposure(start, now, tmp_path):
    arm = start(SimArm)
    camera = start(SimCamera, "camera", sim={"truth": True, "delay_s": 0.08})
    arm.engage()
    for step in range(150):
        arm.servo((-0.13, -0.52, 0.03 + step * 0.002, np.pi, 0, 0))
        now.sleep(0.002)
    for _ in range(4):
        rgb = camera.read(1).rgb
    scene, renderer = SceneReader(camera.context, "robot"), Renderer((640, 480), 0, 1, False, 0)

    def differing(offset_ns):
        expected = renderer.draw([scene.at(true_ns(rgb) + offset_ns)])[0]
        return (cv2.absdiff(expected, rgb)[8:] > 8).sum()

    assert differing(0) == 0
    assert differing(2_000_000) > 100 and differing(-2_000_000) > 100


def test_a_stalled_reader_gets_the_last_16_frames_at_once(start, now):
    camera = start(SimCamera, "camera", width=64, height=48)
    camera.read(1)
    now.sleep(1.01)
    assert [frame.number for frame in iter(lambda: camera.read(0), None)] == list(range(15, 31))


@pytest.mark.parametrize(("width", "height"), [(8, 8), (64, 64), (161, 97)])
def test_a_still_scene_never_gives_the_same_jpeg_twice(start, width, height):
    camera = start(SimCamera, "camera", arms=(), width=width, height=height)
    assert len({jpeg(camera.read(1).rgb).tobytes() for _ in range(200)}) == 200


def test_each_camera_sees_every_block_from_its_own_place_whatever_starts_first(start, now):
    arms = ("left", "right")
    cameras = [start(SimCamera, f"c{i}", arms, i, width=320, height=240, depth=True) for i in range(4)]
    empty = [camera.read(1) for camera in cameras]
    assert not any(block_pixels(frame.rgb).any() for frame in empty)
    table_mm = [frame.depth.copy() for frame in empty]
    for name in arms:
        arm = start(SimArm, name, arms)
        now.sleep(0.01)
        arm.read()
    views = set()
    for camera, behind_mm in zip(cameras, table_mm, strict=True):
        frame = camera.read(1)
        blocks = block_pixels(frame.rgb)
        assert cv2.connectedComponents(blocks.astype(np.uint8))[0] - 1 == 2
        assert 10 < np.median(behind_mm[blocks].astype(int) - frame.depth[blocks]) < 200
        views.add(blocks.tobytes())
    assert len(views) == 4


def test_truth_is_refused_where_its_cells_do_not_fit():
    with pytest.raises(msgspec.ValidationError, match="width of at least 512"):
        msgspec.convert({"width": 320, "sim": {"truth": True}}, SimCamera.options_type)
