"""A whole rig of rclpy nodes whose clock is an hour off and drifts, and the bag of the same run."""

import contextlib
import json
import pickle
import time

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from rosbags import rosbag2, typesys

from recorder.client import Client
from recorder.foreign.importing.run import import_dataset
from recorder.policy import run_policy
from recorder.ros.fields import stamp_ns
from recorder.ros.pictures import colour_frame
from recorder.schema.flags import HELD
from recorder.store import ReplayBuffer
from tests.policy.support import Server
from tests.rig import PATIENT, wait_for
from tools.emulators.bench import Bench
from tools.interop.ros_arm_lab import GRIPPER, ORDER, POSITIONS, SAFETY, Program, Robot, daemon_of, ros_python

CLOCK = {"offset_s": 3600, "drift": 1e-4}
FPS, WIDTH, DELAY_S, MOST_SKEW_S = 30, 160, 0.04, 0.002
CAMERAS = {"camera_0": ("jpeg", "/front/image/compressed"), "camera_1": ("raw", "/side/image")}
TYPES = {
    "/front/image/compressed": "sensor_msgs/msg/CompressedImage",
    "/side/image": "sensor_msgs/msg/Image",
    "/ft": "geometry_msgs/msg/WrenchStamped",
    "/joint_states": "sensor_msgs/msg/JointState",
    "/arm/commands": "std_msgs/msg/Float64MultiArray",
}
STORE = typesys.get_typestore(typesys.Stores.ROS2_KILTED)


def sensors():
    shared = f'python = "{ros_python()}"\n{PATIENT}'
    camera = f'driver = "ros2-camera"\nwidth = {WIDTH}\nheight = 120\nlatency_s = {DELAY_S}\n{shared}'
    return f"""
[devices.camera_0]
{camera}
topic = "{CAMERAS["camera_0"][1]}"
[devices.camera_1]
{camera}
topic = "{CAMERAS["camera_1"][1]}"
codec = "lossless"
[devices.ft]
driver = "ros2-sensor"
topic = "/ft"
fields.force = ["wrench.force.x", "wrench.force.y"]
{shared}
"""


def number_of(rgb, about):
    """A picture shows its number, less whole widths, as a white column."""
    column = rgb[1:].mean(axis=(0, 2)).argmax()
    return column + WIDTH * round((about - column) / WIDTH)


def first_exposure_s(logged, topic, spawned_s):
    """On the monotonic clock, from one picture's stamp."""
    message = STORE.deserialize_cdr(next(data for _, name, data in logged if name == topic), TYPES[topic])
    stamp_s = (stamp_ns(message) - time.time_ns() + time.monotonic_ns()) / 1e9 - CLOCK["offset_s"]
    number = number_of(colour_frame(message).rgb, (stamp_s - spawned_s - 2) * FPS)
    return stamp_s - number / FPS * (1 + CLOCK["drift"])


def exposures_s(steps, camera, first_s):
    pairs = zip(steps[camera], steps["robot_joint_effort"][:, 0], strict=True)
    return first_s + np.array([number_of(rgb, (at_s - first_s) * FPS) for rgb, at_s in pairs]) / FPS


def write_bag(folder, logged):
    with rosbag2.Writer(folder, version=9) as writer:
        connections = {
            topic: writer.add_connection(topic, kind, typestore=STORE) for topic, kind in TYPES.items()
        }
        for at_ns, topic, data in logged:
            writer.write(connections[topic], at_ns, data)
    return folder


def by_puck(daemon, puck):
    start_m = daemon.device("robot")["pose"][2]
    daemon.start()
    puck.push(z=0.3)
    wait_for(lambda: daemon.device("robot")["pose"][2] > start_m + 0.05, "the tool to rise")
    puck.release()
    daemon.wait_steps(5 * FPS)
    daemon.call("stop", outcome="success")


def by_policy(daemon, robot):
    goal = robot.joints() + np.linspace(0.05, 0.2, 6)
    with Client(daemon.runtime) as client, Server(lambda _: np.tile([*goal, 1.0], (30, 1))) as server:
        run_policy(client, server.url, seconds=5)
    assert_allclose(robot.joints(), goal, atol=0.002)
    assert robot.set()["at"]["grip"] < 0.001


def is_clean(buffer):
    """A step in a stall of the machine is flagged as held, and claims nothing."""
    clean = ~(buffer.quality["flags"][:] & HELD).any(axis=1)
    assert clean.mean() > 0.9, f"{(~clean).sum()} of {len(clean)} steps are held; the machine is too busy"
    return clean


def check_timing(buffer, firsts_s):
    """A camera that runs freely is judged at the offset that it is stored with."""
    steps, clean = {key: buffer[key][:] for key in buffer}, is_clean(buffer)
    offsets, true_s = buffer.quality["offset_s"], {"ft": steps["ft_force"][:, 0]}
    for name in CAMERAS:
        stated_s = offsets[:][:, offsets.attrs["columns"].index(name)]
        true_s[name] = exposures_s(steps, name, firsts_s[name]) - stated_s
    state_s = steps["robot_joint_effort"][:, 0]
    skews_s = {name: np.quantile(np.abs(at_s - state_s)[clean], 0.99) for name, at_s in true_s.items()}
    print(f"Skew at p99 over {clean.sum()} of {len(clean)} steps:")
    print(*(f"  {name}: {skew_s * 1e3:.2f} ms" for name, skew_s in skews_s.items()), sep="\n")
    assert max(skews_s.values()) <= MOST_SKEW_S


def check_against_bag(buffer, imported, first_s):
    """The two may differ by the motion of as long as the skew may be, and an action by its delivery too."""
    assert {*buffer} == {*imported}, {*buffer} ^ {*imported}
    driven = slice(buffer.episode_ends[0], buffer.episode_ends[-2])  # the bag's ends are in the other two
    driven = np.arange(buffer.n_steps)[driven][is_clean(buffer)[driven]]
    live, bag = {key: buffer[key][:][driven] for key in buffer}, {key: imported[key][:] for key in imported}
    numbers = [np.rint((exposures_s(each, "camera_0", first_s) - first_s) * FPS) for each in (live, bag)]
    rows = np.searchsorted(numbers[1], numbers[0])
    assert_array_equal(numbers[1][rows], numbers[0])
    assert_array_equal(bag["camera_0"][rows], live["camera_0"])
    assert_allclose(bag["robot_joint_effort"][rows], live["robot_joint_effort"], rtol=0, atol=MOST_SKEW_S)
    assert_allclose(bag["ft_force"][rows, 0], live["ft_force"][:, 0], rtol=0, atol=MOST_SKEW_S)
    gaps = {
        key: np.abs(bag[key][rows] - live[key])[:, :6].max()
        for key in ("robot_joint", "robot_eef_pose", "action")
    }
    print(
        f"The bag has the same {len(rows)} steps, to within",
        ", ".join(f"{gap:.4f} in {key}" for key, gap in gaps.items()),
    )
    assert max(gaps["robot_joint"], gaps["robot_eef_pose"]) < 1.5 * MOST_SKEW_S and gaps["action"] < 0.02
    assert (np.abs(bag["action"][rows, 6] - live["action"][:, 6]) > 0.01).sum() <= 2  # its thread is slower


def check(folder):
    with contextlib.ExitStack() as stack:
        enter, spawned_s = stack.enter_context, time.monotonic()
        for kind, topic in CAMERAS.values():
            enter(Program("ros_devices", kind=kind, topic=topic, delay_s=DELAY_S, **CLOCK))
        enter(Program("ros_devices", kind="wrench", topic="/ft", rate_hz=100, **CLOCK))
        robot = enter(Robot(controllers={"arm": POSITIONS | {"joints": ["grip", *ORDER]}}, **CLOCK))
        puck = (bench := enter(Bench())).spacemouse()
        keys = (
            f'effort = true\ncommand_topic = "/arm/commands"\ntarget_order = {json.dumps(["grip", *ORDER])}'
        )
        more = f'{SAFETY}{sensors()}[devices.puck]\ndriver = "spacemouse"\n{PATIENT}'
        daemon = enter(daemon_of(folder, f"{keys}\n{GRIPPER}", more, env=bench.env()))
        bag = enter(Program("ros_bag", **TYPES))
        daemon.record(steps=3 * FPS)  # meanwhile the bag's node finds its topics
        by_puck(daemon, puck)
        by_policy(daemon, robot)
        daemon.record(steps=10)
        topics = [
            topic
            for device in daemon.status()["devices"].values()
            for topic in device.get("topics", {}).items()
        ]
        logged = pickle.loads(bag.process.communicate()[0])
    bag, buffer = write_bag(folder / "bag", logged), daemon.buffer()
    firsts_s = {name: first_exposure_s(logged, topic, spawned_s) for name, (_, topic) in CAMERAS.items()}
    for episode, who in zip(buffer.episodes, ("teleop", "teleop", "policy", "teleop"), strict=True):
        assert episode.status == "complete" and episode.control_steps.keys() == {who}, episode
        for kind in ("lost_samples", "dropped_frames", "lost_messages", "malformed_messages"):
            assert not any(episode.counts[kind].values()), episode.counts
    print("No message was lost in a take. Since the drivers began:", dict(topics))
    check_timing(buffer, firsts_s)
    import_dataset(bag, folder / "imported", config=daemon.rig_file, quiet=True)
    check_against_bag(buffer, ReplayBuffer(folder / "imported"), firsts_s["camera_0"])
