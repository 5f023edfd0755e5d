"""Bags of a known motion, imported as a user would."""

import re
import shutil
import struct

import cv2
import numpy as np
import pytest

from recorder.export.run import export_dataset
from recorder.foreign.importing.run import import_dataset
from recorder.model.stored import model_in
from recorder.ros.pictures import colour_frame, depth_image
from recorder.schema.actions import pose_distance
from recorder.schema.errors import UserError
from recorder.schema.flags import ABSENT, CLOCK_FALLBACK, HELD
from recorder.store import ReplayBuffer
from tests.foreign.bags import (
    CAMERA,
    COMMANDS,
    JOINTS,
    MS,
    STATES,
    T0,
    angles,
    frame_ns,
    jpeg,
    make,
    pixels,
    restamped,
    session,
    write_bag,
)
from tests.model import urdfs

RIG = f"""
[devices.camera_0]
driver = "ros2-camera"
topic = "{CAMERA}"
width = 32
height = 24
fps = 20
[devices.ft]
driver = "ros2-sensor"
topic = "/ft"
fields.force = ["wrench.force.x", "wrench.force.y", "wrench.force.z"]
[devices.robot]
driver = "ros2-arm"
topic = "{STATES}"
rate_hz = 100
joints = {JOINTS}
action_topic = "{COMMANDS}"
"""
GRIPPER = 'gripper_joint = "finger"\ngripper_open = 0.04\ngripper_closed = 0.0\n'
HOUR_NS = 3600 * 10**9


def imported(folder, source, rig=RIG + GRIPPER):
    """The source is a path, or the messages of a bag."""
    path = write_bag(folder / "bag", source) if isinstance(source, list) else source
    (folder / "rig.toml").write_text(rig)
    report = import_dataset(path, folder / "out", config=folder / "rig.toml", quiet=True)
    return ReplayBuffer(folder / "out"), report


def flags(buffer, column):
    return buffer.quality["flags"][:][:, buffer.quality["flags"].attrs["columns"].index(column)]


def without(messages, topic, start_s, stop_s):
    return [m for m in messages if m[0] != topic or not start_s <= (m[1] - T0) / 1e9 < stop_s]


def check_motion(buffer, atol=1e-6):
    times_ns = frame_ns(np.arange(buffer.n_steps))
    assert buffer.n_steps == 40 and buffer.episodes[0].status == "complete"
    np.testing.assert_allclose(buffer["robot_joint"][:], [angles(at) for at in times_ns], atol=atol)
    np.testing.assert_allclose(buffer["ft_force"][:][:, 2], (times_ns - T0) / 1e9, atol=10 * atol)
    # Until the first order the arm is to stay where it is, and from then on the last order holds.
    wanted = [angles(at - at % (20 * MS)) + 0.01 for at in times_ns[10:]]
    np.testing.assert_allclose(buffer["action"][10:][:, :6], wanted, atol=atol)
    np.testing.assert_allclose(buffer["action"][:10][:, :6], buffer["robot_joint"][:10], atol=1e-3)
    assert buffer.quality["control"][:].ravel().tolist() == [0] * 10 + [1] * 30


@pytest.mark.parametrize(
    ("name", "storage", "compression"),
    [("a", "MCAP", "NONE"), ("a", "SQLITE3", "MESSAGE"), ("a", "SQLITE3", "FILE"), ("a.bag", "", "")],
)
def test_steps_fall_on_the_stamps_and_jpegs_keep_their_bytes(tmp_path, name, storage, compression):
    bag = write_bag(tmp_path / name, session(ros=1 if "." in name else 2), storage, compression)
    buffer, report = imported(tmp_path, bag)
    check_motion(buffer)
    np.testing.assert_allclose(buffer["timestamp"][:], frame_ns(np.arange(40)) / 1e9, rtol=0, atol=1e-6)
    np.testing.assert_allclose([buffer["robot_gripper"][20][0], buffer["action"][20][6]], [0.25, 0.75])
    chunk = next((tmp_path / "out/replay_buffer.zarr/data/camera_0").glob("7*")).read_bytes()
    assert chunk[-400:] == jpeg(7)[-400:] and not buffer.quality["flags"][:].any()
    assert report["problems"] == [] and buffer.episodes[0].devices["ft"]["messages"] == {"/ft": 200}
    assert buffer.declarations["ft_force"].units == "" and "robot_eef_pose" not in buffer


def test_the_rig_file_that_is_written_asks_what_the_bag_does_not_say_and_then_imports(tmp_path):
    bag, out, rig = write_bag(tmp_path / "bag", session()), tmp_path / "out", tmp_path / "out.toml"
    with pytest.raises(UserError, match=r"(?s)/ft +geometry_msgs/msg/WrenchStamped, 200 .*100 Hz.*--config"):
        import_dataset(bag, out, quiet=True)
    with pytest.raises(UserError, match="give gripper_open and gripper_closed"):
        import_dataset(bag, out, config=rig, quiet=True)
    rig.write_text(
        text := re.sub(r"# gripper_open.*\n.*", "gripper_open = 0.04\ngripper_closed = 0", rig.read_text())
    )
    with pytest.raises(UserError, match="left as it is"):
        import_dataset(bag, out, quiet=True)
    assert rig.read_text() == text
    with pytest.raises(UserError, match="another order") as refusal:  # the states are in alphabetical order
        import_dataset(bag, out, config=rig, quiet=True)
    assert not out.exists()
    rig.write_text(re.sub(r"joints = .*", re.search(r"joints = \[.*\]", str(refusal.value))[0], text))
    import_dataset(bag, out, config=rig, task="push", quiet=True)
    check_motion(buffer := ReplayBuffer(out))
    assert buffer.declarations["ft_force"].units == "N" and buffer.episodes[0].task == "push"
    export_dataset(out, "lerobot", tmp_path / "lerobot", quiet=True, workers=1)


@pytest.mark.parametrize("topics", [(CAMERA,), (CAMERA, STATES, "/ft")])
def test_a_clock_that_is_an_hour_off_changes_nothing(tmp_path, topics):
    messages = [(t, at, restamped(m, HOUR_NS) if t in topics else m) for t, at, m in session()]
    # Only a camera on a clock of its own needs its fixed delay stated.
    buffer, report = imported(tmp_path, messages, RIG.replace("fps = 20", "fps = 20\nlatency_s = 0.06"))
    check_motion(buffer)
    assert not (flags(buffer, "camera_0") & CLOCK_FALLBACK).any()
    assert any("another clock" in guess for guess in report["guesses"]) == (len(topics) == 1)


def test_the_spare_bytes_that_rclpy_leaves_do_no_harm(tmp_path):
    check_motion(imported(tmp_path, write_bag(tmp_path / "bag", session(), spare_bytes=8))[0])


def test_a_short_gap_and_a_nan_are_flagged_and_counted(tmp_path):
    messages = without(session(), STATES, 1.0, 1.1)
    messages.append(
        (
            "/ft",
            T0 + 905 * MS,
            make("geometry_msgs/WrenchStamped", T0 + 903 * MS, wrench={"force": {"x": np.nan}}),
        )
    )
    messages.append(("/ft", T0 + 906 * MS, b"\0\1\0\0cut"))
    messages.append((STATES, T0 + 905 * MS, make("sensor_msgs/JointState", T0, name=["wheel"], position=[1])))
    buffer, report = imported(tmp_path, messages)
    assert np.flatnonzero(flags(buffer, "robot") & HELD).tolist() == [20, 21]
    assert buffer.episodes[0].counts["malformed_messages"] == {"ft": 2}
    assert "bag: robot held its last value on 2 steps." in report["problems"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda all_: without(all_, CAMERA, 1, 9), "camera_0 went silent"),
        (lambda all_: without(all_, STATES, 1, 1.5), "robot.* max_age_s"),
        (
            lambda all_: [
                (t, at, restamped(m, -(10**9)) if t == "/ft" and at > T0 + 10**9 else m) for t, at, m in all_
            ],
            "go back",
        ),
    ],
)
def test_a_bag_that_breaks_off_is_faulted_and_keeps_its_good_steps(tmp_path, change, reason):
    episode = imported(tmp_path, change(session(3)))[0].episodes[0]
    assert episode.status == "faulted" and re.search(reason, episode.reason) and 18 <= episode.steps <= 21


def test_a_sensor_never_stores_another_joints_number_when_their_order_changes(tmp_path):
    messages = session()
    for at_ns in range(T0, T0 + 2000 * MS, 10 * MS):
        efforts = [("left", 1.0), ("right", 2.0)]
        names, values = zip(*efforts[:: -1 if 1000 * MS <= at_ns - T0 < 1100 * MS else 1], strict=True)
        state = make("sensor_msgs/JointState", at_ns, name=list(names), effort=values)
        messages.append(("/fingers", at_ns + MS, state))
    sensor = '[devices.left]\ndriver = "ros2-sensor"\ntopic = "/fingers"\nfields.effort = ["effort[0]"]\n'
    buffer, _ = imported(tmp_path, messages, RIG + GRIPPER + sensor)
    assert set(buffer["left_effort"][:, 0]) == {1.0}
    assert buffer.episodes[0].counts["malformed_messages"] == {"left": 10}


def test_ragged_ends_are_no_fault_and_an_optional_device_may_be_missing(tmp_path):
    messages = without(without(without(session(), "/ft", 0, 9), CAMERA, 1.4, 9), STATES, 0, 0.3)
    buffer, _ = imported(tmp_path, messages, RIG.replace('"/ft"', '"/ft"\noptional = true'))
    assert (buffer.episodes[0].status, buffer.episodes[0].absent, buffer.n_steps) == ("complete", ["ft"], 21)
    assert (flags(buffer, "ft") == ABSENT).all()


def test_messages_are_counted_against_the_bags_own_count(tmp_path):
    metadata = write_bag(tmp_path / "bag", session()) / "metadata.yaml"
    # rosbags would skip each topic whose quality of service is not written as its file has it.
    qos = "[{history: 1, depth: 7, reliability: 1, durability: 2, liveliness: 1, "
    qos += "avoid_ros_namespace_conventions: false, "
    qos += ", ".join(
        f"{key}: {{sec: 0, nsec: 0}}" for key in ("deadline", "lifespan", "liveliness_lease_duration")
    )
    text, changes = re.subn(r"(offered_qos_profiles:).*", rf"\1 '{qos}}}]'", metadata.read_text())
    metadata.write_text(text.replace("message_count: 40", "message_count: 45"))
    episode = imported(tmp_path, metadata.parent)[0].episodes[0]
    assert changes and (episode.status, episode.steps) == ("faulted", 40) and "40 of the 45" in episode.reason


def test_a_folder_has_an_episode_for_each_bag_and_a_bad_one_harms_no_other(tmp_path):
    (folder := tmp_path / "bags").mkdir()
    messages = session(ros=1)
    for number, (start_s, stop_s) in enumerate([(0, 1), (1, 9)]):
        write_bag(
            folder / f"split_{number}.bag", [m for m in messages if start_s <= (m[1] - T0) / 1e9 < stop_s]
        )
    for name, kept in (
        ("take_10", session(1)),
        ("take_9", session(1.5)),
        ("take_8", without(session(), "/ft", 0, 9)),
    ):
        write_bag(folder / name, kept)
    file = next(shutil.copytree(folder / "take_9", folder / "cut").glob("*.mcap"))
    file.write_bytes(file.read_bytes()[:-99])
    buffer, report = imported(tmp_path, folder)
    assert buffer.episode_lengths.tolist() == [30, 20, 40]
    assert "mcap recover" in report["problems"][0] and "no message on /ft" in report["problems"][1]


def test_depth_a_lens_and_raw_pictures_keep_their_values(tmp_path):
    depths = np.random.default_rng(0).integers(0, 5000, (6, 24, 32), np.uint16)
    pngs = [cv2.imencode(".png", depth)[1].tobytes() for depth in depths]
    lens = {"width": 32, "height": 24, "distortion_model": "plumb_bob", "d": [0.1, 0, 0, 0, 0]}
    info = make("sensor_msgs/CameraInfo", T0, k=[30, 0, 16, 0, 31, 12, 0, 0, 1], **lens)
    messages = [("/cam/camera_info", T0, info)]
    for n, at_ns in enumerate(map(frame_ns, range(6))):
        padded = np.pad(pixels(n)[..., ::-1].reshape(24, -1), ((0, 0), (0, 4)))
        raw = make("sensor_msgs/Image", at_ns, width=32, height=24, step=100, encoding="bgr8", data=padded)
        depth = make(
            "sensor_msgs/CompressedImage", at_ns, format="16UC1; compressedDepth", data=bytes(12) + pngs[n]
        )
        messages += [
            ("/cam/image", at_ns, raw),
            *[("/cam/depth/compressedDepth", at_ns + MS, depth)] * (n != 3),
        ]
    with pytest.raises(UserError, match="has been written"):
        import_dataset(bag := write_bag(tmp_path / "bag", messages), tmp_path / "out", quiet=True)
    buffer, _ = imported(tmp_path, bag, (tmp_path / "out.toml").read_text())
    np.testing.assert_array_equal(buffer["camera_0"][:], [pixels(n) for n in range(6)])
    np.testing.assert_array_equal(buffer["camera_0_depth"][:], depths[[0, 1, 2, 2, 4, 5]])
    assert flags(buffer, "camera_0").tolist() == [0, 0, 0, HELD, 0, 0]
    assert next((tmp_path / "out/replay_buffer.zarr/data/camera_0_depth").glob("1*")).read_bytes() == pngs[1]
    facts = buffer.episodes[0].devices["camera_0"]
    assert (facts["depth_scale_m"], facts["intrinsics"]["fy"], facts["intrinsics"]["ppx"]) == (0.001, 31, 16)


def test_a_trajectory_is_followed_by_name_and_a_urdf_gives_poses(tmp_path):
    points = [{"positions": angles(T0)[::-1] + s, "time_from_start": {"sec": s}} for s in (0, 1)]
    trajectory = make("trajectory_msgs/JointTrajectory", joint_names=JOINTS[::-1], points=points)
    messages = [*without(session(), COMMANDS, 0, 9), (COMMANDS, T0 + 500 * MS, trajectory)]
    rig = (
        RIG.replace("fps = 20", 'fps = 20\ncodec = "h264"')
        + f'urdf = "{urdfs.six(tmp_path)}"\ntool_link = "tip"'
    )
    buffer, _ = imported(tmp_path, messages, rig)
    np.testing.assert_allclose(buffer["action"][[20, 35]], [angles(T0) + 0.5, angles(T0) + 1])
    pose = model_in(buffer.episodes[0].devices["robot"]).forward(tuple(angles(frame_ns(20))))
    assert max(pose_distance(buffer["robot_eef_pose"][20], pose)) < 1e-5
    assert buffer["camera_0"][:].shape == (40, 24, 32, 3)


def test_poses_are_actions_too(tmp_path):
    turn = {"z": np.sin(0.25), "w": np.cos(0.25)}
    pose = make("geometry_msgs/PoseStamped", T0, pose={"position": {"x": 0.4}, "orientation": turn})
    messages = [*without(session(0.3), COMMANDS, 0, 9), (COMMANDS, T0, pose)]
    rig = RIG + f'urdf = "{urdfs.six(tmp_path)}"\ntool_link = "tip"\naction = "pose"'
    np.testing.assert_allclose(
        imported(tmp_path, messages, rig)[0]["action"][3], [0.4, 0, 0, 0, 0, 0.5], atol=1e-9
    )


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"/ft"', '"/fts"', "no message on /fts. Did you mean `/ft`"),
        ("force.x", "force.q", "no number at wrench.force.q"),
        ("force.x", "force x", "is no path"),
        ("'elbow'", "'knee'", "lacks knee, and names elbow, finger"),
        ("width = 32", "width = 64", "it is 32x24"),
        ("fps = 20", "fsp = 20", "unknown key. Did you mean `fps`"),
        ("rate_hz = 100", "effort = true", "Set effort = false"),
        ("gripper_open = 0.04", "gripper_open = 0.001", "far outside gripper_open"),
        (f'action_topic = "{COMMANDS}"', 'action_topic = "/ft"', "holds no targets"),
    ],
)
def test_a_wrong_mapping_is_named_and_leaves_nothing(tmp_path, old, new, said):
    with pytest.raises(UserError, match=said):
        imported(tmp_path, session(0.6), (RIG + GRIPPER).replace(old, new))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_a_bayer_pattern_gives_its_colours(pattern):
    levels = {"r": 200, "g": 100, "b": 30}
    mosaic = np.tile(np.reshape([levels[colour] for colour in pattern], (2, 2)), (4, 4))
    image = make("sensor_msgs/Image", width=8, height=8, step=8, encoding=f"bayer_{pattern}8", data=mosaic)
    assert colour_frame(image).rgb[4, 4].tolist() == [200, 100, 30]


def test_depth_in_metres_becomes_millimetres():
    data = np.array([1.5, np.nan, np.inf, 70], ">f4").tobytes()
    image = make("sensor_msgs/Image", width=4, height=1, step=16, encoding="32FC1", is_bigendian=1, data=data)
    assert depth_image(image).tolist() == [[1500, 0, 0, 0]]
    data = struct.pack("<iff", 0, 1000, -100) + cv2.imencode(".png", np.uint16([[400, 0]]))[1].tobytes()
    image = make("sensor_msgs/CompressedImage", format="32FC1; compressedDepth png", data=data)
    assert depth_image(image).tolist() == [[2000, 0]]
